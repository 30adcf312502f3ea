//! Results are public interface. When one of these fails, the code is wrong, not the vector.

use serde_json::Value;
use walmask_sdk::{Column, Key};

use crate::{Bound, KEY, distinct, sql};

#[test]
fn every_deterministic_mask_gives_its_golden_vectors() {
    let mut pinned = Vec::new();
    for line in include_str!("../golden.jsonl").lines() {
        let vector: Value = serde_json::from_str(line).unwrap();
        let [mask, column, input] = ["mask", "type", "input"].map(|field| vector[field].as_str().unwrap());
        assert_eq!(sql(column).to_string(), column);
        let results = Bound::new(mask, &vector["options"].to_string(), column)
            .rows(1, &[Column::from_iter([Some(input)])]);
        assert_eq!(results[0].as_deref(), vector["output"].as_str(), "{line}");
        pinned.push(mask.to_owned());
    }
    assert_eq!(distinct(pinned), walmask_std::MASKS.iter().filter(|mask| mask.name != "random").count());
}

/// A few vectors would not notice a change to one entry of a list.
#[test]
fn the_word_lists_and_alphabets_are_unchanged() {
    let data = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("data");
    let locales =
        ["common", "en", "de", "fr", "es", "ru", "zh", "ko"].map(|name| format!("locales/{name}.txt"));
    let files = locales.iter().map(String::as_str).chain(["alphabets.txt"]);
    let text: String = files.map(|file| std::fs::read_to_string(data.join(file)).unwrap()).collect();
    let digest = Key::derive(KEY, "data").digest(text.lines().collect::<Vec<_>>().join("\n").as_bytes());
    assert_eq!(u64::from_be_bytes(digest.as_chunks().0[0]), 12_782_384_433_375_195_320);
}

#[test]
fn several_args_give_their_golden_result() {
    let shift = Bound::with_args("date_shift", "{}", &["date", "bigint", "text"], "date").unwrap();
    let inputs = [Some("1980-05-17"), Some("4711"), None].map(|value| Column::from_iter([value]));
    assert_eq!(shift.rows(1, &inputs)[0].as_deref(), Some("1980-05-26"));
}
