//! A folder has the files of one command, in one format.

use std::fs;

use serde_json::Value;

use super::{add_items, copy, csv_ids, finished, lab_with_items, parquet_ids, up_to};
use crate::harness::Lab;

const RUN: &[&str] = &["run", "--until-caught-up"];
const COPY: &[&str] = &["copy"];

/// Leaves the manifest as the first release wrote it.
fn forget_format(lab: &Lab) {
    let path = lab.path("out/.walmask/manifest.json");
    let mut manifest: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    manifest.as_object_mut().unwrap().remove("format");
    fs::write(path, manifest.to_string()).unwrap();
}

#[test]
fn run_and_copy_are_refused_each_other_s_folder_and_work_in_an_empty_one() {
    for (first, second, format) in [(COPY, RUN, "csv"), (RUN, COPY, "json")] {
        let lab = lab_with_items(format, 3);
        lab.walmask(first).succeeded();
        let before = (finished(&lab), lab.slots());

        for mode in ["append", "replace"] {
            lab.set("copy.mode", mode);
            lab.walmask(second).refused("sink-in-use").says(&format!("files of `walmask {}`", first[0]));
        }
        assert!((finished(&lab), lab.slots()) == before);

        lab.set("sinks.0.path", "empty");
        lab.walmask(second).succeeded();
        assert_eq!(lab.all_files("empty/public.items").len(), 1);
    }
}

#[test]
fn a_changed_format_is_refused_until_it_is_undone_or_has_a_folder_of_its_own() {
    let lab = lab_with_items("csv", 3);
    lab.catch_up();
    add_items(&lab, 4, 4);
    let before = finished(&lab);

    let changes: [(_, toml::Value, _); 4] = [
        ("sinks.0.delimiter", ";".into(), "delimiter = \",\""),
        ("sinks.0.null", "NULL".into(), "null = \"\""),
        ("sinks.0.header", false.into(), "header = true"),
        ("sinks.0.spreadsheet", true.into(), "spreadsheet = false"),
    ];
    for (key, value, earlier) in changes {
        lab.set(key, value);
        lab.walmask(&["check"]).refused("target-mismatch").says(earlier);
        lab.unset(key);
    }
    lab.set("sinks.0.format", "json");
    lab.walmask(RUN).refused("target-mismatch").says("format = \"csv\"");
    assert!(finished(&lab) == before);

    lab.set("sinks.0.format", "csv");
    lab.catch_up();
    assert_eq!(csv_ids(&lab), up_to(4));

    lab.set("sinks.0.format", "json");
    fs::rename(lab.path("out"), lab.path("old")).unwrap();
    lab.catch_up();
    lab.assert_replays("items", "id", |_| ());
}

#[test]
fn a_copy_may_change_the_format_only_by_replacing_every_file() {
    let lab = lab_with_items("csv", 3);
    lab.sql("create table other as select 1 as id");
    lab.use_s3();
    copy(&lab);
    lab.walmask(RUN).exited(2).says("sink-in-use");
    lab.set("sinks.0.format", "parquet");

    lab.set("copy.mode", "append");
    lab.walmask(COPY).refused("target-mismatch");
    lab.set("copy.mode", "replace");
    lab.set("source.except", vec!["public.other"]);
    lab.walmask(COPY).refused("target-mismatch").says("public.other");
    lab.unset("source.except");
    copy(&lab);

    lab.download();
    assert_eq!(parquet_ids(&lab.files()), [1, 2, 3, 1]);
}

#[test]
fn where_the_manifest_has_no_format_the_files_tell() {
    let cases: [(_, _, _, toml::Value); 6] = [
        (RUN, "json", "sinks.0.format", "debezium".into()),
        (RUN, "debezium", "sinks.0.flatten", true.into()),
        (RUN, "debezium", "sinks.0.schemas", true.into()),
        (RUN, "csv", "sinks.0.delimiter", "|".into()),
        (COPY, "csv", "sinks.0.delimiter", ";".into()),
        (COPY, "parquet", "sinks.0.format", "csv".into()),
    ];
    for (command, format, key, value) in cases {
        let lab = lab_with_items(format, 3);
        lab.set("copy.mode", "append");
        lab.walmask(command).succeeded();
        forget_format(&lab);

        lab.set(key, value);
        lab.walmask(command).refused("target-mismatch");

        lab.unset(key);
        lab.set("sinks.0.format", format);
        lab.walmask(command).succeeded();
    }
}

#[test]
fn a_shard_of_run_is_refused_the_folder_of_a_copy_too() {
    let lab = lab_with_items("json", 3);
    copy(&lab);
    lab.walmask(&["run", "--until-caught-up", "--shard", "0/2"]).refused("sink-in-use");
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn a_copy_is_refused_the_folder_of_a_sharded_run_too() {
    for is_in_s3 in [false, true] {
        let lab = lab_with_items("json", 3);
        if is_in_s3 {
            lab.use_s3();
        }
        for shard in ["0/2", "1/2"] {
            lab.walmask(&["run", "--until-caught-up", "--shard", shard]).succeeded();
        }
        for mode in ["append", "replace"] {
            lab.set("copy.mode", mode);
            lab.walmask(COPY).refused("sink-in-use").says("files of `walmask run`");
        }
    }
}
