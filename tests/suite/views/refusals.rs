//! The command's arguments, and the sinks that can have no views.

use std::fs;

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
