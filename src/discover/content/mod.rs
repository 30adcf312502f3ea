//! What sampled values say about a column. Values are counted and dropped, so none can reach the output.

mod checksum;
mod patterns;
mod people;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use patterns::Found;

use super::category::Category;

/// From this many words on, a value is prose.
const PROSE_WORDS: usize = 6;

#[derive(Default)]
pub struct Tally {
    /// The values seen, other than NULL and blanks.
    pub values: usize,
    /// How many values are, as a whole, of each category.
    whole: BTreeMap<Category, usize>,
    /// How many values have each category somewhere in them.
    inside: BTreeMap<Category, usize>,
    /// Long numbers of no known kind. Among many of those, some pass for a card or a national id by chance.
    other_long_numbers: usize,
    shaped_like_names: usize,
    prose: usize,
}

impl Tally {
    pub fn add(&mut self, value: &str) {
        let value = value.trim();
        if value.is_empty() {
            return;
        }
        self.values += 1;
        self.prose += usize::from(value.split_whitespace().nth(PROSE_WORDS - 1).is_some());
        self.shaped_like_names += usize::from(people::has_shape_of_name(value));
        let mut inside = match patterns::find(value) {
            Found::Whole(category) => return *self.whole.entry(category).or_default() += 1,
            Found::Inside(inside) => inside,
        };
        if let Some(name) = people::name_in_whole(value) {
            return *self.whole.entry(name).or_default() += 1;
        }
        inside.extend(people::mentions_name(value).then_some(Category::FullName));
        inside.into_iter().for_each(|category| *self.inside.entry(category).or_default() += 1);
        self.other_long_numbers +=
            usize::from(value.len() >= 14 && value.bytes().all(|byte| byte.is_ascii_digit()));
    }

    fn whole(&self) -> impl Iterator<Item = (Category, usize)> {
        let by_chance = |category, count| {
            matches!(category, Category::Card | Category::Identifier) && count <= self.other_long_numbers
        };
        self.whole
            .iter()
            .map(|(category, count)| (*category, *count))
            .filter(move |(c, n)| !by_chance(*c, *n))
    }

    /// The category that the column as a whole holds, and how many values were recognised as it.
    pub fn dominant(&self) -> Option<(Category, usize)> {
        let (category, count) =
            self.whole().max_by_key(|&(category, count)| (count, std::cmp::Reverse(category)))?;
        let recognised = match category {
            // Only the commoner names and kinds of street are known, so each stands for others.
            _ if category.is_name() || category == Category::Street => count * 2,
            _ => self.whole().filter(|(category, _)| !category.is_name()).map(|(_, count)| count).sum(),
        };
        (recognised * 2 >= self.values).then_some((category, count))
    }

    /// Every category met, whole or inside a value. A lone given name is too often another word to count.
    pub fn traces(&self) -> Vec<Category> {
        let mut traces: Vec<_> =
            self.whole().map(|(category, _)| category).chain(self.inside.keys().copied()).collect();
        traces.retain(|category| *category != Category::FirstName);
        traces.sort();
        traces.dedup();
        traces
    }

    pub fn is_shaped_like_names(&self) -> bool {
        self.shaped_like_names * 2 > self.values
    }

    pub fn is_prose(&self) -> bool {
        self.prose * 4 > self.values
    }
}
