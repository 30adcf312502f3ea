//! Masks written as plain functions.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

use std::collections::BTreeMap;

use serde::Deserialize;
use walmask_sdk::{Output, Row, Trial};

#[derive(Deserialize)]
struct Padding {
    width: usize,
    fill: Option<char>,
}

fn pad(value: &str, padding: &Padding) -> String {
    std::iter::repeat_n(padding.fill.unwrap_or('*'), padding.width).chain(value.chars()).collect()
}

fn lookup(table: &BTreeMap<String, String>, value: &str) -> Option<String> {
    table.get(value).cloned()
}

fn halve(number: i64) -> Result<i64, String> {
    if number < 0 { Err(format!("{number} is negative")) } else { Ok(number / 2) }
}

fn swap(first: Option<&str>, second: Option<f64>, flag: bool) -> (Option<f64>, Option<String>, bool) {
    (second, first.map(str::to_owned), !flag)
}

fn count(_: &str, row: &Row) -> usize {
    row.inputs().flatten().count()
}

fn marker() -> &'static str {
    "gone"
}

walmask_sdk::masks! {
    /// Pads
    /// on the left
    pad.version("2").longest(9).collision_free(true);
    lookup;
    halve;
    swap;
    count;
    marker;
}

fn trial(name: &str) -> Trial {
    Trial::new(MASKS, name)
}

#[test]
fn the_list_has_each_function_s_name_summary_outputs_and_declarations() {
    assert_eq!((MASKS[0].name, MASKS[0].summary), ("pad", "Pads on the left"));
    assert_eq!(MASKS.iter().map(|mask| mask.outputs).collect::<Vec<_>>(), [1, 1, 1, 3, 1, 1]);
    let declared = trial("pad").option("width", 1).declarations(1).unwrap();
    assert_eq!((&*declared.version, declared.collision_free), ("2", true));
    assert_eq!(declared.outputs, [Output { text: true, longest: Some(9), nullable: false }]);
}

#[test]
fn options_are_typed_and_a_refusal_names_the_option() {
    let refusal = |trial: Trial| trial.value("x").unwrap_err().to_string();
    assert_eq!(trial("pad").option("width", 2).option("fill", "0").value("7").unwrap(), "007");
    assert_eq!(refusal(trial("pad")), "it needs the option `width`");
    assert_eq!(refusal(trial("pad").option("widht", 2)), "it has no option `widht`; did you mean `width`?");
    assert!(refusal(trial("pad").option("width", -1)).starts_with("option `width`: invalid value"));
    assert_eq!(refusal(trial("marker").option("a", 1)), "it takes no options, but was given `a`");
    assert_eq!(trial("lookup").option("a", "b").value("a").unwrap(), "b");
}

#[test]
fn typed_values_are_read_and_written_as_postgres_prints_them() {
    let swap = trial("swap").types(&["date", "real", "boolean"], &["real", "text", "boolean"]);
    let results = swap.row(&[None, Some("-Infinity"), Some("t")]).unwrap();
    assert_eq!(results, [Some("-Infinity".to_owned()), None, Some("f".to_owned())]);
    let outputs = swap.declarations(3).unwrap().outputs;
    let declared: Vec<_> = outputs.iter().map(|output| (output.text, output.nullable)).collect();
    assert_eq!(declared, [(false, true), (true, true), (false, false)]);
}

#[test]
fn a_typed_parameter_refuses_other_columns_and_fails_on_null() {
    let halve = trial("halve").types(&["integer"], &["integer"]);
    assert_eq!(halve.value("9").unwrap(), "4");
    assert_eq!(halve.value("-9").unwrap_err().to_string(), "-9 is negative");
    assert!(halve.row(&[None]).unwrap_err().to_string().contains("take an `Option`"));
    assert_eq!(
        trial("halve").value("9").unwrap_err().to_string(),
        "its input 1 must be an integer, not text"
    );
}

#[test]
fn the_number_of_inputs_must_suit_the_parameters() {
    let three = [Some("a"), None, Some("c")];
    assert_eq!(trial("count").row(&three).unwrap(), [Some("2".to_owned())]);
    assert_eq!(trial("marker").row(&[]), trial("marker").row(&three));
    assert_eq!(trial("count").row(&[]).unwrap_err().to_string(), "it reads 1 value, but the rule gives it 0");
    assert_eq!(
        trial("lookup").row(&three).unwrap_err().to_string(),
        "it reads 1 value, but the rule gives it 3"
    );
}
