//! docs/guarantees.md names the test behind each claim.

use std::collections::HashSet;
use std::env;
use std::process::Command;

#[test]
fn every_test_that_the_page_names_exists() {
    let listing = Command::new(env::current_exe().unwrap()).arg("--list").output().unwrap().stdout;
    let listing = String::from_utf8(listing).unwrap();
    let tests: HashSet<_> = listing.lines().filter_map(|line| line.strip_suffix(": test")).collect();

    let code_spans = include_str!("../../docs/guarantees.md").split('`').skip(1).step_by(2);
    let named: Vec<_> = code_spans.filter(|span| span.contains("::")).collect();
    let missing: Vec<_> = named.iter().filter(|name| !tests.contains(*name)).collect();

    assert!(!named.is_empty() && missing.is_empty(), "{missing:#?}");
}
