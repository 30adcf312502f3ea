//! Imports point one way, in the order of docs/architecture.md.

use regex::Regex;

use crate::harness::{files_under, manual};

#[test]
fn a_module_imports_only_those_that_the_page_lists_after_it() {
    let page = manual::read("docs/architecture.md");
    let rows = page.lines().skip_while(|line| !line.starts_with("| Module |"));
    let cells = rows.map_while(|row| row.split('|').nth(1));
    let layers: Vec<_> = cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect();
    let depth = |module: &str| {
        layers.iter().position(|it| *it == module).unwrap_or_else(|| panic!("the page lacks `{module}`"))
    };

    let (source, import) = (manual::path("src"), Regex::new(r"\bcrate::(\w+)").unwrap());
    let mut imports = 0;
    for file in files_under(&source) {
        let path = file.strip_prefix(&source).unwrap().to_str().unwrap();
        let module = path.split(['/', '.']).next().unwrap();
        if !path.ends_with(".rs") || path.ends_with("/tests.rs") || ["lib", "main"].contains(&module) {
            continue;
        }
        let (text, own) = (manual::read(&file), depth(module));
        let before_tests = text.split("\nmod tests {").next().unwrap();
        for found in import.captures_iter(before_tests) {
            assert!(depth(&found[1]) >= own, "src/{path} imports `{}`", &found[1]);
            imports += 1;
        }
    }
    assert!(imports > 0);
}
