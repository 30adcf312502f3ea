use std::borrow::Cow;

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use walmask_mask::Keyring;
use walmask_mask::watermark::{Carrier, text};

use super::{Evidence, Finding, Tracer};

const INTEGER: Carrier = Carrier::Exact { scale: Some(0) };

fn tracer(key: usize) -> Tracer {
    let names = (0..20).map(|number| format!("partner-{number:02}")).collect();
    Tracer::new(&Keyring::new(format!("{key:032}")).unwrap(), names)
}

fn weigh(tracer: &Tracer, rows: impl IntoIterator<Item = (usize, String)>) -> Vec<Finding> {
    let mut evidence = Evidence::new(&["value".to_owned()]);
    evidence.add_column("id");
    evidence.add_column("value");
    for (id, value) in rows {
        evidence.add_row(&[id.to_string(), value].map(Cow::from));
    }
    super::weigh(std::slice::from_ref(tracer), &evidence)
}

fn named(findings: Vec<Finding>) -> Vec<String> {
    findings.into_iter().filter(Finding::is_conclusive).map(|it| it.recipient).collect()
}

fn marked(tracer: &Tracer, recipient: usize, carrier: Carrier, id: &str, value: &str) -> String {
    let marked = carrier.mark(value, &tracer.key, &tracer.recipients[recipient], [id, ""]);
    marked.unwrap_or_else(|| value.to_owned())
}

/// Each sample is 1,000 of 10,000 rows, under a key of its own.
#[test]
fn a_thousand_unmarked_samples_name_nobody_and_the_chances_hold() {
    let mut random = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    let mut ids: Vec<_> = (1..=10_000).collect();
    let mut chances = Vec::new();
    for sample in 0..1000 {
        (0..1000).for_each(|at| ids.swap(at, at + random.next_u32() as usize % (10_000 - at)));
        let row = |&id: &usize| match sample % 5 {
            0 => (id, format!("{}.{:02}", id * 7919 % 1000, id % 97)),
            1 => (id, (1 + id % 5).to_string()),
            2 => (id, ["9.99", "19.99", "4.50"][id % 3].to_owned()),
            // The same few rows, over and over.
            3 => (id % 7, (2 + id % 7 * 2).to_string()),
            _ => (id, format!("note {id}")),
        };
        let likeliest = weigh(&tracer(sample), ids[..1000].iter().map(row)).remove(0);
        assert!(!likeliest.is_conclusive(), "sample {sample}");
        chances.push(likeliest.false_match_chance);
    }
    for claimed in [0.001, 0.01, 0.1, 0.5] {
        let seen = chances.iter().filter(|&&chance| chance <= claimed).count();
        assert!(seen as f64 <= claimed * 1000.0, "{seen} samples have a chance of {claimed} or less");
    }
}

#[test]
fn a_repeated_value_counts_once() {
    let tracer = tracer(0);
    let rows = |anchored: bool| {
        let anchor = move |id: usize| if anchored { id.to_string() } else { String::new() };
        let tracer = &tracer;
        (0..1000).map(move |id| (id, marked(tracer, 3, INTEGER, &anchor(id), &(2 + id % 8).to_string())))
    };

    assert_eq!(named(weigh(&tracer, rows(false))), [""; 0], "four pairs of values cannot tell twenty apart");
    assert_eq!(named(weigh(&tracer, rows(true))), ["partner-03"]);
}

#[test]
fn one_marked_text_suffices_and_its_mark_fits_no_other() {
    let tracer = tracer(0);
    let note = marked(&tracer, 7, Carrier::Text, "", "Ring twice");
    let others = || (1..2000).map(|id| (id, format!("note {id}")));
    assert_eq!(named(weigh(&tracer, others().chain([(0, note.clone())]))), ["partner-07"]);

    let tag = text::find_tag(&note).unwrap().1;
    assert_eq!(named(weigh(&tracer, others().map(|(id, it)| (id, text::with_tag(&it, tag))))), [""; 0]);
}

#[test]
fn rows_from_two_recipients_name_both() {
    let tracer = tracer(0);
    for carrier in [Carrier::Text, INTEGER] {
        let row =
            |id: usize| (id, marked(&tracer, id % 2 * 5, carrier, &id.to_string(), &(id * 37).to_string()));
        let mut names = named(weigh(&tracer, (0..1000).map(row)));
        names.sort();
        assert_eq!(names, ["partner-00", "partner-05"]);
    }
}

/// The figures of docs/watermarks.md.
#[test]
fn few_rows_suffice_and_some_may_be_changed() {
    for key in 0..20 {
        let tracer = tracer(key);
        let row = |id: usize| (id, marked(&tracer, key, INTEGER, &id.to_string(), &(id * 37).to_string()));
        let expected = [tracer.names[key].clone()];
        assert_eq!(named(weigh(&tracer, (0..100).map(row))), expected);
        assert_eq!(named(weigh(&tracer, (0..250).map(row).map(|(_, value)| (0, value)))), expected);
        let spoil =
            |id: usize| if id.is_multiple_of(2) { row(id) } else { (id, (id * 74 + id / 2).to_string()) };
        assert_eq!(named(weigh(&tracer, (0..600).map(spoil))), expected);
    }
}
