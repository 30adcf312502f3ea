//! A copy goes on from what an earlier release's copy stored.

use std::fs;
use std::path::Path;

use crate::harness::{Lab, files_under};

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/copy-1");

#[test]
fn a_copy_goes_on_from_format_1_and_knows_which_columns_are_new() {
    let lab = Lab::start(
        "create table users (id int primary key, email text, seen date);
         insert into users values (1, 'ada@example.test', '2024-01-01'), (2, 'alan@example.test', '2024-01-02'),
                                  (3, 'grace@example.test', '2024-01-02')",
    );
    for file in files_under(Path::new(FIXTURE)) {
        lab.write(file.strip_prefix(FIXTURE).unwrap().to_str().unwrap(), fs::read(&file).unwrap());
    }

    lab.sql("alter table users add phone text");
    lab.walmask(&["copy"]).exited(2).says("phone");
    lab.sql("alter table users drop phone");
    super::copy(&lab).says("Copied 1 rows");

    let ids: Vec<_> = lab.events().iter().map(|event| event.after("id").clone()).collect();
    assert_eq!(ids, [1, 2, 3]);
}
