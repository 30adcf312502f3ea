//! The command's arguments, and the sinks that can have no views.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::{Reader, lab_with_formats};
use crate::extracts::sink;
use crate::harness::Lab;

const TABLE: &str = "create table t (id int primary key); insert into t values (1)";

#[test]
fn a_sink_that_cannot_have_views_is_refused_with_the_reason() {
    let lab = lab_with_formats(TABLE);
    let views = |more: &[&str]| lab.walmask(&[&["views", "--dialect", "DuckDB"], more].concat());
    views(&[]).refused("usage").says("json, csv, parquet");
    views(&["--sink", "parqet"]).refused("usage").says("did you mean `parquet`?");
    views(&["--sink", "csv"]).refused("no-view").says("no current tables");
    lab.walmask(&["copy"]).succeeded();

    for (settings, code, reason) in [
        ("format = 'debezium'", "no-view", "debezium"),
        ("truncates = false", "no-view", "truncates = false"),
        ("format = 'csv'\nspreadsheet = true", "no-view", "changes values"),
        ("format = 'csv'\ndelimiter = ';'", "target-mismatch", "delimiter = \",\""),
    ] {
        lab.set("sinks", vec![sink("csv", settings)]);
        assert_eq!(views(&[]).refused(code).says(reason).stdout, "");
    }
    lab.set("sinks", vec![sink("pipe", "")]);
    lab.set("sinks.0.path", "-");
    views(&[]).refused("usage").says("no sink writes files");
}

#[test]
fn a_table_without_a_snapshot_gets_no_view() {
    let lab = Lab::start(TABLE);
    lab.set("source.snapshot", "never");
    lab.catch_up();
    lab.sql("insert into t values (2)");
    lab.catch_up();
    lab.walmask(&["views", "--dialect", "duckdb"]).refused("no-view").says("walmask resync 'public.t'");

    lab.walmask(&["resync", "public.t"]).succeeded();
    lab.catch_up();
    lab.walmask(&["views", "--dialect", "duckdb"]).succeeded();
}

#[test]
fn the_views_of_a_bucket_name_its_url_or_another_root_and_need_no_source_or_key() {
    let lab = Lab::start(TABLE);
    lab.use_s3();
    lab.set("sinks.0.date_folders", true);
    lab.catch_up();
    lab.sql("update t set id = 2");
    lab.catch_up();
    let views = |more: &[&str]| {
        let mut command = lab.command(&[&["views", "--dialect"], more].concat());
        lab.launch(command.env_remove("SOURCE_URL").env_remove("WALMASK_KEY")).wait().succeeded().stdout
    };

    assert!(views(&["duckdb"]).contains(&format!("'s3://lake/{}/public.t/", lab.name)));
    assert!(views(&["spark"]).contains(&format!("`s3a://lake/{}/public.t`", lab.name)));
    lab.download();
    let mut reader = Reader::start("duckdb");
    reader.sql(&views(&["duckdb", "--root", lab.path("out/").to_str().unwrap()]));
    reader.assert_rows("public.t", &lab, "select * from t");
}

#[test]
fn the_views_of_a_sharded_run_have_every_shard_s_tables() {
    let lab = Lab::start("");
    // Of four shards, the fourth has `orders` and the second `users`, and of two the second has both.
    let tables = ["orders", "users"];
    for table in tables {
        lab.sql(&format!("create table {table} (id int primary key); insert into {table} values (1)"));
    }
    for shard in ["1/4", "3/4"] {
        lab.walmask(&["run", "--until-caught-up", "--shard", shard]).succeeded();
    }
    let mut reader = Reader::start("duckdb");
    reader.create_views(&lab, "lake");
    reader.assert_rows("lake.users", &lab, "select * from users");

    lab.sql("update orders set id = 2");
    lab.walmask(&["run", "--until-caught-up", "--shard", "1/2"]).succeeded();
    reader.assert_fails("lake.orders", "another shard");
    reader.create_views(&lab, "lake");
    for table in tables {
        reader.assert_rows(&format!("lake.{table}"), &lab, &format!("select * from {table}"));
    }
}

#[test]
fn the_sequence_goes_on_rising_after_a_return_to_earlier_shards() {
    let lab = Lab::start("create table users (id int primary key); insert into users values (1)");
    for shard in [&[][..], &["--shard", "1/2"], &[]] {
        lab.sql("update users set id = id + 1");
        lab.walmask(&[&["run", "--until-caught-up"], shard].concat()).succeeded();
        lab.walmask(&[&["teardown"], shard].concat()).succeeded();
    }
    let lines: String = lab.files().iter().map(|file| fs::read_to_string(file).unwrap()).collect();
    let seq = |line: &str| serde_json::from_str::<serde_json::Value>(line).unwrap()["seq"].as_u64().unwrap();
    let numbers: Vec<_> = lines.lines().map(seq).collect();
    assert!(numbers.len() == 5 && numbers.is_sorted_by(|a, b| a < b), "{numbers:?}");
}

#[test]
fn the_remedy_for_a_shard_s_table_names_the_shard() {
    let lab = Lab::start("create table users (id int primary key); insert into users values (1)");
    let run = || lab.walmask(&["run", "--until-caught-up", "--shard", "1/2"]).succeeded();
    run();
    fs::remove_dir_all(lab.path("out/public.users")).unwrap();
    let views = || lab.walmask(&["views", "--dialect", "duckdb"]);
    views().refused("no-view").says("`walmask resync 'public.users' --shard 1/2`").says("up --shard 1/2`");

    lab.walmask(&["resync", "public.users", "--shard", "1/2"]).succeeded();
    run();
    views().succeeded();
}

#[test]
fn whoever_may_read_the_files_may_read_the_index_and_not_the_manifest() {
    let lab = Lab::start(TABLE);
    lab.catch_up();
    let mode = |path: &std::path::Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    let index = lab.all_files("out/.walmask").into_iter().find(|it| it.to_str().unwrap().contains("/index-"));
    assert_eq!(mode(&index.unwrap()), mode(&lab.files()[0]));
    assert_eq!(mode(&lab.path("out/.walmask")), mode(&lab.path("out/public.t")));
    assert_eq!(mode(&lab.path("out/.walmask/manifest.json")), 0o600);
}

#[test]
fn a_damaged_index_is_named_and_may_be_deleted() {
    let lab = Lab::start(TABLE);
    lab.catch_up();
    lab.sql("insert into t values (2)");
    lab.catch_up();
    let mut hidden = lab.all_files("out/.walmask").into_iter();
    let index = hidden.find(|file| file.to_str().unwrap().contains("/index-")).unwrap();
    fs::write(&index, "{").unwrap();
    lab.walmask(&["views", "--dialect", "spark"]).refused("sink-failed").says("index-").says("delete it");

    fs::remove_file(index).unwrap();
    lab.catch_up();
    lab.walmask(&["views", "--dialect", "spark"]).refused("no-view").says("resync");
}
