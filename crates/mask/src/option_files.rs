//! Finds which of its option files a mask takes as text and which as data.

use std::collections::HashSet;

use serde_json::Value;
use walmask_core::policy::MaskSpec;

/// Enough for every subset of four files.
const MOST_SUBSETS: usize = 16;
const MOST_REFUSALS: usize = 4;

/// Offers `attempt` the options as JSON until it accepts them. Text comes first, since a mask that parses a file
/// itself must go on getting it.
///
/// # Errors
/// With each different refusal, without the files' values, and with why a malformed file was not offered as data.
pub fn bind<T>(spec: &MaskSpec, mut attempt: impl FnMut(String) -> Result<T, String>) -> Result<T, String> {
    let files = spec.option_files.iter().filter(|(_, data)| data.is_ok());
    let files: Vec<_> = files.map(|(name, _)| name.as_str()).collect();
    let mut refusals: Vec<(Vec<&str>, String)> = Vec::new();
    for as_data in subsets(&files) {
        match attempt(spec.options_json_with_data(&as_data)) {
            Ok(bound) => return Ok(bound),
            Err(refusal) if refusals.iter().any(|(_, earlier)| *earlier == refusal) => {}
            Err(refusal) => refusals.push((as_data, refusal)),
        }
    }
    let refusals = refusals.iter().take(MOST_REFUSALS).map(|(as_data, refusal)| {
        let refusal = redact(refusal, spec);
        if as_data.is_empty() {
            refusal
        } else {
            format!("with `{}` as data: {refusal}", as_data.join("`, `"))
        }
    });
    let malformed = spec.option_files.iter().filter_map(|(name, data)| {
        Some(format!("if option `{name}` is meant as data: {}", (**data).as_ref().err()?))
    });
    Err(refusals.chain(malformed).collect::<Vec<_>>().join("; "))
}

/// None of these sorted names, all, and then the smallest other subsets. An option of no declared type would take text
/// in place of a table without complaint.
fn subsets<'a>(names: &[&'a str]) -> Vec<Vec<&'a str>> {
    let mut subsets = vec![Vec::new()];
    for index in 0..MOST_SUBSETS {
        let Some(smaller) = subsets.get(index).cloned() else { break };
        let later = names.iter().filter(|name| Some(*name) > smaller.last());
        subsets.extend(later.map(|name| [&smaller[..], &[*name]].concat()));
        subsets.truncate(MOST_SUBSETS);
    }
    subsets.retain(|subset| subset.len() < names.len());
    subsets.insert(subsets.len().min(1), names.to_vec());
    subsets
}

/// Puts `…` for each run of words that an option file has too. Words are compared, since each language quotes and
/// escapes a value in its own way.
fn redact(refusal: &str, spec: &MaskSpec) -> String {
    let mut private = HashSet::new();
    for (name, data) in &spec.option_files {
        for value in spec.options.get(name).into_iter().chain(&**data) {
            collect_words(value, &mut private);
        }
    }
    for word in spec.options.keys().flat_map(|name| words(name)) {
        private.remove(&word);
    }
    let (mut redacted, mut gap, mut is_hiding) = (String::new(), String::new(), false);
    for piece in refusal.split_inclusive(is_separator) {
        let (mut word, separator) = piece.split_at(piece.trim_end_matches(is_separator).len());
        let is_private = |word: &str| private.contains(&word.to_lowercase());
        // The letter of an escape such as `\n` is no part of the word after it.
        if gap.ends_with('\\') && word.starts_with(['n', 'r', 't']) && !is_private(word) {
            gap.push_str(&word[..1]);
            word = &word[1..];
        }
        if !word.is_empty() {
            // A plugin's long refusal may be cut in the middle of a word.
            let is_cut = is_hiding && separator.is_empty();
            let hides =
                is_private(word) || is_cut && private.iter().any(|it| it.starts_with(&word.to_lowercase()));
            if !(hides && is_hiding) {
                redacted.extend([gap.as_str(), if hides { "…" } else { word }]);
            }
            gap.clear();
            is_hiding = hides;
        }
        gap.push_str(separator);
    }
    redacted + &gap
}

fn collect_words(value: &Value, found: &mut HashSet<String>) {
    match value {
        Value::String(text) => found.extend(words(text)),
        Value::Array(items) => items.iter().for_each(|item| collect_words(item, found)),
        Value::Object(entries) => {
            for (key, item) in entries {
                found.extend(words(key));
                collect_words(item, found);
            }
        }
        scalar => found.extend(words(&scalar.to_string())),
    }
}

fn words(text: &str) -> impl Iterator<Item = String> {
    text.split(is_separator).filter(|word| !word.is_empty()).map(str::to_lowercase)
}

fn is_separator(character: char) -> bool {
    !character.is_alphanumeric()
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use walmask_core::diagnostic::Place;

    use super::*;

    fn with_files(files: &[(&str, &str)]) -> MaskSpec {
        let mut spec = MaskSpec::new("acme.lookup", &Place::default());
        for &(name, text) in files {
            spec.options.insert(name.into(), text.into());
            let data = serde_json::from_str(text).map_err(|_| "it is not JSON".to_owned());
            spec.option_files.insert(name.into(), data.into());
        }
        spec
    }

    #[test]
    fn a_mask_takes_one_file_as_text_and_another_as_data() {
        let spec = with_files(&[("a", "[1]"), ("b", "[2]"), ("c", "{")]);
        let wanted = json!({"a": "[1]", "b": [2], "c": "{"}).to_string();
        assert_eq!(bind(&spec, |options| if options == wanted { Ok(()) } else { Err("no".into()) }), Ok(()));
    }

    #[test]
    fn files_are_tried_as_text_then_all_as_data_and_then_in_few_other_ways() {
        let names = ["a", "b", "c", "d", "e", "f"];
        let tried = subsets(&names);
        assert!(tried[0].is_empty() && tried[2..].is_sorted_by_key(Vec::len));
        assert_eq!((tried.len(), &tried[1][..]), (MOST_SUBSETS + 1, &names[..]));
        assert_eq!([subsets(&[]).len(), subsets(&["a"]).len()], [1, 2]);
    }

    #[test]
    fn a_malformed_file_does_not_hide_the_mask_s_own_refusal() {
        let refused = bind::<()>(&with_files(&[("a", "{")]), |_| Err("`size` is too large".into()));
        assert_eq!(
            refused.unwrap_err(),
            "`size` is too large; if option `a` is meant as data: it is not JSON"
        );
    }

    #[test]
    fn a_refusal_quotes_no_value_of_a_file() {
        let spec = with_files(&[("cards", "{\"Köln\":\n4111, \"x\": \"two\\nlines\"}")]);
        let refused =
            bind::<()>(&spec, |options| Err(format!("bad {options}, expected a list"))).unwrap_err();
        assert!(refused.contains("cards") && refused.contains("expected a list"), "{refused}");
        assert!(["Köln", "4111", "two", "lines"].iter().all(|it| !refused.contains(it)), "{refused}");
    }
}
