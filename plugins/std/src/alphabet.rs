//! Sorts every character into a fixed alphabet of its script, or into none.

use std::sync::LazyLock;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Class {
    Digit,
    Letter,
    Symbol,
}

pub struct Alphabet {
    pub class: Class,
    pub size: u32,
    /// For each run of consecutive characters, the index and the code point of its first.
    runs: Vec<(u32, u32)>,
}

struct Run {
    first: u32,
    last: u32,
    alphabet: usize,
    /// Where `first` is in its alphabet.
    index: u32,
}

struct Table {
    alphabets: Vec<Alphabet>,
    /// In code point order.
    runs: Vec<Run>,
}

static TABLE: LazyLock<Table> = LazyLock::new(|| {
    let mut table = Table { alphabets: Vec::new(), runs: Vec::new() };
    for line in include_str!("../data/alphabets.txt").lines() {
        let (class, runs) = match line.split_once(' ') {
            Some(("digit", runs)) => (Class::Digit, runs),
            Some(("letter", runs)) => (Class::Letter, runs),
            Some(("symbol", runs)) => (Class::Symbol, runs),
            _ => continue,
        };
        let mut alphabet = Alphabet { class, size: 0, runs: Vec::new() };
        for run in runs.split(',') {
            let (first, last) = run.split_once('-').unwrap_or((run, run));
            let [first, last] =
                [first, last].map(|hex| u32::from_str_radix(hex, 16).expect("the table is in hex"));
            table.runs.push(Run { first, last, alphabet: table.alphabets.len(), index: alphabet.size });
            alphabet.runs.push((alphabet.size, first));
            alphabet.size += last - first + 1;
        }
        table.alphabets.push(alphabet);
    }
    table.runs.sort_unstable_by_key(|run| run.first);
    table
});

/// A character's alphabet and its index there. Spaces and control characters have none.
pub fn locate(character: char) -> Option<(&'static Alphabet, u32)> {
    let (table, code) = (&*TABLE, u32::from(character));
    let run = table.runs.get(table.runs.partition_point(|run| run.last < code))?;
    (run.first <= code).then(|| (&table.alphabets[run.alphabet], run.index + code - run.first))
}

fn class(character: char) -> Option<Class> {
    locate(character).map(|(alphabet, _)| alphabet.class)
}

pub fn is_digit(character: char) -> bool {
    character.is_ascii_digit() || !character.is_ascii() && class(character) == Some(Class::Digit)
}

pub fn is_letter_or_digit(character: char) -> bool {
    character.is_ascii_alphanumeric()
        || !character.is_ascii() && matches!(class(character), Some(Class::Digit | Class::Letter))
}

impl Alphabet {
    /// `index` is below the size.
    pub fn at(&self, index: u32) -> char {
        let (start, code) = self.runs[self.runs.partition_point(|&(start, _)| start <= index) - 1];
        char::from_u32(code + index - start).unwrap_or(char::REPLACEMENT_CHARACTER)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_letter_and_numeral_has_one_place_among_others() {
        assert!(TABLE.runs.windows(2).all(|pair| pair[0].last < pair[1].first));
        for character in '\0'..=char::MAX {
            let place = locate(character);
            assert!(
                place.is_none_or(|(alphabet, index)| alphabet.size > 1 && alphabet.at(index) == character)
            );
            // Unicode counts some symbols, the circled letters, as alphabetic.
            assert!(place.is_some() || !character.is_alphanumeric(), "{character:?}");
        }
    }
}
