//! The state and the manifest of a copy that an earlier release wrote still open.

use std::fs;

use super::{add_items, copy, csv_ids, lab_with_items, unfinished, up_to};
use crate::harness::files_under;
use crate::harness::manual::path;

/// The fixture is a `replace` of the rows 1 to 3 by 1 to 40 that was killed after the first of its two renames.
#[test]
fn a_copy_finishes_the_commit_of_format_1_and_goes_on_from_its_high_mark() {
    let lab = lab_with_items("csv", 40);
    lab.set("copy.incremental", "'public.items' = 'id'".parse::<toml::Table>().unwrap());
    let fixture = path("tests/fixtures/format-1-copy");
    for file in files_under(&fixture) {
        let name = file.strip_prefix(&fixture).unwrap().to_str().unwrap();
        lab.write(name, fs::read_to_string(&file).unwrap().replace("fixture", &lab.name));
    }
    add_items(&lab, 41, 42);

    lab.sql("alter table items add phone text");
    lab.walmask(&["copy"]).exited(2).says("phone");
    lab.sql("alter table items drop phone");
    copy(&lab).says("Copied 2 rows").says("was set in another database");

    assert_eq!(csv_ids(&lab), up_to(42));
    assert!(unfinished(&lab).is_empty());
}
