//! Scrubs free text of what the rest of its row says about the person, which no general pattern can know.
//!
//! ```toml
//! { columns = ["note"], with = "scrubber.note", args = ["note", "first_name", "last_name"] }
//! ```

use std::collections::HashSet;

use serde::Deserialize;
use walmask_sdk::Row;

#[derive(Deserialize)]
#[serde(default)]
struct Options {
    /// More words to remove, such as the names of wards or projects.
    words: Vec<String>,
    /// A token with this many digits is taken for an identifier.
    digits: usize,
    marker: String,
}

impl Default for Options {
    fn default() -> Self {
        Self { words: Vec::new(), digits: 4, marker: "[removed]".to_owned() }
    }
}

fn note(text: &str, row: &Row, options: &Options) -> String {
    let known = row.inputs().skip(1).flatten().chain(options.words.iter().map(String::as_str));
    let secret: HashSet<String> = known.flat_map(words).collect();
    let is_sensitive = |token: &str| {
        token.contains('@')
            || token.chars().filter(|it| it.is_numeric()).count() >= options.digits
            || words(token).any(|word| secret.contains(&word))
    };

    let mut scrubbed = String::with_capacity(text.len());
    for piece in text.split_inclusive(char::is_whitespace) {
        let token = piece.trim_matches(|it: char| !it.is_alphanumeric());
        if !token.is_empty() && is_sensitive(token) {
            scrubbed += &piece.replacen(token, &options.marker, 1);
        } else {
            scrubbed += piece;
        }
    }
    scrubbed
}

/// The words of a text in lower case, without initials and the `s` of a possessive.
fn words(text: &str) -> impl Iterator<Item = String> {
    let is_initial = |word: &str| word.len() < 2;
    text.split(|it: char| !it.is_alphanumeric()).filter(move |word| !is_initial(word)).map(str::to_lowercase)
}

walmask_sdk::masks! {
    /// Removes the words of the other inputs, addresses and long numbers from free text
    note.version("1");
}

#[cfg(test)]
mod tests {
    use walmask_sdk::Trial;

    use super::*;

    #[test]
    fn names_go_in_any_case_and_punctuation_stays() {
        let row = [Some("(ÉMILE) saw Zola's nurse,\nthen Zolander."), Some("Émile"), None, Some("Zola")];
        let scrubbed = Trial::new(MASKS, "note").option("marker", "_").row(&row).unwrap();
        assert_eq!(scrubbed, [Some("(_) saw _ nurse,\nthen Zolander.".to_owned())]);
    }
}
