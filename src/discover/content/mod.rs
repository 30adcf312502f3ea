//! What sampled values say about a column. Values are counted and dropped, so none can reach the output.

mod checksum;
mod form;
mod patterns;
mod people;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hasher};

pub use form::Form;
use patterns::Found;
pub use people::is_name;

use super::category::Category;
use super::names::{self, Entity, Hint};

const MOST_DIGESTS: usize = 1000;
/// A closed set has at most this many values, and the sample shows each so many times on average.
const LARGEST_SET: usize = 24;
const REPEATS: usize = 3;

#[derive(Default)]
pub struct Tally {
    /// The values seen, other than NULL and blanks.
    pub values: usize,
    /// How many values are, as a whole, of each category.
    pub whole: BTreeMap<Category, usize>,
    /// How many values have each category somewhere in them.
    pub inside: BTreeMap<Category, usize>,
    /// Long numbers of no known kind. Among many of those, some pass for a card or a national id by chance.
    other_long_numbers: usize,
    degrees: usize,
    tree_paths: usize,
    shaped_like_names: usize,
    shaped_like_any_names: usize,
    embedding_names: usize,
    /// Values that are made of the words that schemas are made of.
    familiar: usize,
    partly_familiar: usize,
    /// Whether a value is the name of a secret, as `smtp_password` is and `secret-garden` is not.
    pub names_a_secret: bool,
    forms: BTreeMap<Form, usize>,
    /// Of the distinct values, in lower case, to count them and to find them in other columns.
    pub digests: BTreeSet<u64>,
}

/// Whether it is as precise as a position, and in the range of one. Shares and probabilities are below 1.
fn is_degrees(number: &str) -> bool {
    const FEWEST_DECIMALS: usize = 4;
    number.split_once('.').is_some_and(|(whole, decimals)| {
        decimals.trim_end_matches('0').len() >= FEWEST_DECIMALS
            && whole.trim_start_matches('-').parse().is_ok_and(|whole: u8| (1..180).contains(&whole))
    })
}

/// Ids with separators, or the steps of four characters that django-treebeard writes.
fn is_tree_path(value: &str) -> bool {
    let is_step = |step: &str| matches!(Form::of(step), Form::Number | Form::Uuid) || step.is_empty();
    value.starts_with("000")
        && value.len().is_multiple_of(4)
        && value.bytes().all(|it| it.is_ascii_alphanumeric())
        || value.starts_with(|first: char| first.is_ascii_hexdigit() || first == '/')
            && value.split(['/', '.', ',']).all(is_step)
}

impl Tally {
    pub fn add(&mut self, value: &str) {
        let value = value.trim();
        if value.is_empty() {
            return;
        }
        self.values += 1;
        let form = Form::of(value);
        *self.forms.entry(form).or_default() += 1;
        if form != Form::Prose && self.digests.len() < MOST_DIGESTS {
            let mut hasher = DefaultHasher::new();
            hasher.write(value.to_lowercase().as_bytes());
            self.digests.insert(hasher.finish());
        }
        self.degrees += usize::from(form == Form::Number && is_degrees(value));
        self.tree_paths += usize::from(form != Form::Prose && is_tree_path(value));
        if matches!(form, Form::Number | Form::Uuid) {
            return;
        }
        if people::has_shape_of_any_name(value) {
            self.shaped_like_any_names += 1;
            self.shaped_like_names += usize::from(people::has_shape_of_name(value));
        }
        let mut inside = match patterns::find(value) {
            Found::Whole(category) => return *self.whole.entry(category).or_default() += 1,
            Found::Inside(inside) => inside,
        };
        if matches!(form, Form::Word | Form::Phrase | Form::Other) {
            self.add_words(value);
        }
        if let Some(name) = people::name_in_whole(value) {
            return *self.whole.entry(name).or_default() += 1;
        }
        inside.extend(people::mentions_name(value).then_some(Category::FullName));
        inside.into_iter().for_each(|category| *self.inside.entry(category).or_default() += 1);
        self.other_long_numbers +=
            usize::from(value.len() >= 14 && value.bytes().all(|byte| byte.is_ascii_digit()));
    }

    fn add_words(&mut self, value: &str) {
        self.embedding_names += usize::from(people::embeds_name(value));
        let lower = value.to_lowercase();
        let has = |word: &&str| lower.ends_with(word) || lower.contains(word) && lower.contains(['_', '.']);
        self.names_a_secret |= ["password", "passwd", "secret", "token", "key"].iter().any(has)
            && names::hint(value, Entity::Unknown) == Hint::Sure(Category::Secret);
        let words = || value.split([' ', '_', '-']);
        self.familiar += usize::from(words().all(names::is_known_word));
        self.partly_familiar += usize::from(words().any(|word| word.len() > 3 && names::is_known_word(word)));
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

    pub fn may_be_degrees(&self) -> bool {
        self.degrees * 2 > self.values
    }

    pub fn are_tree_paths(&self) -> bool {
        self.values > 0 && self.tree_paths == self.values
    }

    pub fn is_shaped_like_names(&self) -> bool {
        self.shaped_like_names * 2 > self.values
    }

    /// Only the commoner given names are known, so each stands for others.
    pub fn embeds_names(&self) -> bool {
        self.embedding_names * 5 > self.values
    }

    fn count(&self, forms: &[Form]) -> usize {
        forms.iter().filter_map(|form| self.forms.get(form)).sum()
    }

    /// Whether there are values, and each has one of these forms.
    pub fn all(&self, forms: &[Form]) -> bool {
        self.values > 0 && self.count(forms) == self.values
    }

    /// Whether more than a quarter of the values have one of these forms.
    pub fn many(&self, forms: &[Form]) -> bool {
        self.count(forms) * 4 > self.values
    }

    /// Whether nine in ten of its distinct values were seen in `other` too.
    pub fn is_mostly_in(&self, other: &Self) -> bool {
        !self.many(&[Form::Prose])
            && self.digests.intersection(&other.digests).count() * 10 >= self.digests.len() * 9
    }

    pub fn is_familiar(&self) -> bool {
        self.values > 0 && self.familiar == self.values
    }

    /// People's names are all written alike and have few common nouns in them, which is seldom true of labels.
    pub fn may_be_names(&self) -> bool {
        self.shaped_like_any_names * 4 > self.values * 3 && self.partly_familiar * 3 <= self.values
    }

    /// Whether a few words recur, as those of a status do. A lone word or capitalised ones may be names, unless
    /// they are familiar.
    pub fn is_closed_set(&self) -> bool {
        let distinct = self.digests.len();
        (distinct > 1 && self.all(&[Form::Word, Form::Number, Form::Technical, Form::DigestPath])
            || self.is_familiar())
            && distinct <= LARGEST_SET
            && distinct * REPEATS <= self.values
    }
}
