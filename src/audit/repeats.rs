//! Finds a row's hidden values in what leaves of it, and tells them from coincidences.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::discover::content::Form;
use crate::discover::names::is_known_word;

const SHORTEST_TEXT: usize = 3;
/// A text of this many bytes, or a number of this many digits, is not repeated by chance.
const DISTINCT_TEXT: usize = 6;
const DISTINCT_NUMBER: usize = 9;
/// A value that so many sampled rows have says little about one of them.
const COMMON: usize = 3;
/// Short and common values count if so many different ones are repeated, and so many times more often in their own row
/// than in another.
const SEVERAL: usize = 3;
const BEYOND_CHANCE: usize = 4;

/// One row's texts in lower case, each with its column.
#[derive(Default)]
pub struct Row {
    hidden: Vec<(usize, String)>,
    leaving: Vec<(usize, String)>,
}

impl Row {
    /// Passes over what is too plain to tell anything: a flag, a small number, an ordinary word or a moment.
    pub fn hide(&mut self, column: usize, value: &str) {
        let is_plain = match value.parse::<f64>() {
            Ok(_) if !value.contains(char::is_alphabetic) => {
                let significant = if value.contains('.') { value.trim_end_matches('0') } else { value };
                significant.bytes().filter(u8::is_ascii_digit).count() < DISTINCT_NUMBER
            }
            _ => value.len() < SHORTEST_TEXT || !value.contains(char::is_alphanumeric),
        };
        if !is_plain {
            self.hidden.push((column, value.to_lowercase()));
        }
    }

    pub fn show(&mut self, column: usize, value: &str) {
        // A time zone is named after a city, which is not the row's.
        if !(value.contains('/') && Form::of(value) == Form::Technical) {
            self.leaving.push((column, value.to_lowercase()));
        }
    }

    /// The columns that have this value.
    fn columns_with<'a>(&'a self, value: &'a str) -> impl Iterator<Item = usize> + 'a {
        self.leaving.iter().filter(move |(_, text)| has_word(text, value)).map(|(column, _)| *column)
    }
}

#[derive(Default)]
struct Matches<'a> {
    rows: BTreeSet<usize>,
    values: BTreeSet<&'a str>,
}

/// For each column that leaves and each hidden one that it repeats, the number of rows in which it does.
pub fn find(rows: &[Row]) -> BTreeMap<(usize, usize), usize> {
    let (mut frequencies, mut pairs) = (HashMap::<_, usize>::new(), BTreeMap::<_, Matches<'_>>::new());
    for (index, row) in rows.iter().enumerate() {
        // One search of the whole row spares most values a search of each column.
        let all = row.leaving.iter().map(|(_, text)| &**text).collect::<Vec<_>>().join("\0");
        for (hidden, value) in &row.hidden {
            *frequencies.entry((*hidden, &**value)).or_default() += 1;
            if all.contains(&**value) && !is_ordinary(value) {
                for column in row.columns_with(value) {
                    let matches = pairs.entry((column, *hidden)).or_default();
                    matches.rows.insert(index);
                    matches.values.insert(value);
                }
            }
        }
    }

    pairs.retain(|&(column, hidden), matches| {
        let distinct = || matches.values.iter().filter(|value| value.len() >= DISTINCT_TEXT);
        let is_rare = |value: &&str| frequencies.get(&(hidden, *value)).is_some_and(|&count| count < COMMON);
        let has = |texts: &[(usize, String)], wanted| texts.iter().any(|(column, _)| *column == wanted);
        let compared =
            rows.iter().filter(|row| has(&row.hidden, hidden) && has(&row.leaving, column)).count();
        let is_copy = distinct().next().is_some() && matches.rows.len() * 10 >= compared * 9;
        let by_chance = || {
            let has_next = |(row, next): &(&Row, &Row)| {
                let mut values = next.hidden.iter().filter(|(own, _)| *own == hidden);
                values.any(|(_, value)| row.columns_with(value).any(|it| it == column))
            };
            rows.iter().zip(rows.iter().cycle().skip(1)).filter(has_next).count()
        };
        distinct().any(|value| is_rare(value) && !is_date(value))
            || is_copy
            || matches.values.len() >= SEVERAL
                && matches.rows.len() > by_chance().max(rows.len() / 100) * BEYOND_CHANCE
    });
    pairs.into_iter().map(|(pair, matches)| (pair, matches.rows.len())).collect()
}

/// Such as `pending`, `en-GB` or a time.
fn is_ordinary(value: &str) -> bool {
    let upper = value.to_uppercase();
    value.split([' ', '_', '-']).all(is_known_word)
        || [value, &upper].iter().any(|it| Form::of(it) == Form::Technical)
}

/// There are few enough for two to meet.
fn is_date(value: &str) -> bool {
    value.split('-').map(|number| number.parse::<u16>().map_or(0, |_| number.len())).eq([4, 2, 2])
}

/// Whether the text has the word, and not just as part of a longer one.
fn has_word(text: &str, word: &str) -> bool {
    let is_edge = |byte: Option<&u8>| !byte.is_some_and(u8::is_ascii_alphanumeric);
    text.len() >= word.len()
        && text.match_indices(word).any(|(at, _)| {
            is_edge(text.as_bytes()[..at].last()) && is_edge(text.as_bytes().get(at + word.len()))
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each pair is a hidden value and one that leaves. They come `times` over, among a few unrelated rows.
    fn is_found(pairs: &[(&str, &str)], times: usize, unrelated: usize) -> bool {
        let others: Vec<_> = (0..unrelated).map(|n| format!("hidden-{n}")).collect();
        let others = others.iter().map(|hidden| (&**hidden, "nothing"));
        let rows =
            pairs.iter().copied().cycle().take(pairs.len() * times).chain(others).map(|(hidden, leaving)| {
                let mut row = Row::default();
                row.hide(0, hidden);
                row.show(1, leaving);
                row
            });
        !find(&rows.collect::<Vec<_>>()).is_empty()
    }

    #[test]
    fn one_distinct_value_is_enough_and_plainer_ones_need_a_pattern() {
        assert!(is_found(&[("Okonkwo", "ask for OKONKWO.")], 1, 50));
        assert!(is_found(&[("123456789", "123456789")], 1, 50));
        assert!(is_found(&[("Ørsted", "ørsted")], 20, 0));
        assert!(is_found(&[("1961-07-23", "1961-07-23 00:00:00")], 1, 0));
        assert!(is_found(&[("Ada", "Hi Ada"), ("Bob", "Hi Bob"), ("Eve", "Eve")], 5, 50));
    }

    #[test]
    fn a_coincidence_is_no_repeat() {
        for (hidden, leaving) in [
            ("42", "42"),
            ("t", "t"),
            ("52000.0000", "52000.0000"),
            ("pending", "pending"),
            ("2024-03-01T12:00:00Z", "2024-03-01T12:00:00Z"),
            ("Berlin", "Europe/Berlin"),
            ("cormor", "cormorant"),
            ("Ada", "Ada lives here"),
        ] {
            assert!(!is_found(&[(hidden, leaving)], 1, 0), "{hidden}");
        }
        assert!(!is_found(&[("1961-07-23", "1961-07-23")], 1, 50));
        assert!(!is_found(&[("Hamburg", "Hamburg")], 5, 50));
        let cities = ["Hamburg", "Bremen", "Dresden"];
        let independent: Vec<_> = cities.iter().flat_map(|home| cities.map(|shop| (*home, shop))).collect();
        assert!(!is_found(&independent, 5, 0));
    }
}
