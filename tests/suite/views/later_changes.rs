//! What becomes of a view once it exists.

use std::fs;

use walmask_io::failpoint::Point;

use super::{FORMATS, Reader, lab_with_formats};
use crate::harness::{Lab, Outcome};

const AGAIN: &str = "create the view again";

fn deliver(lab: &Lab, statements: &str) {
    lab.sql(statements);
    lab.catch_up();
}

pub fn a_view_stays_right_or_fails_as_its_table_changes(reader: &mut Reader) {
    let lab = lab_with_formats(
        "create table t (id int primary key, a text, b text); insert into t values (1, 'a', 'b');
         create table empty (id int primary key)",
    );
    lab.rules("[[rules]]\ntables = ['public.*']\nkeep = ['id', 'a', 'b', 'c', 'd']\noptional = true");
    lab.catch_up();
    reader.create_all_views(&lab);
    reader.assert_all_rows("empty", &lab, "select * from empty");

    deliver(
        &lab,
        "insert into empty values (1); truncate t; insert into t values (2, 'c', 'd'), (3, 'e', 'f')",
    );
    reader.assert_all_rows("t", &lab, "select * from t");
    match reader.is_spark() {
        true => reader.assert_all_fail("empty", AGAIN),
        false => reader.assert_all_rows("empty", &lab, "select * from empty"),
    }

    deliver(&lab, "alter table t add c int; insert into t values (4, 'g', 'h', 1)");
    reader.assert_rows("json.t", &lab, "select id, a, b from t");
    reader.assert_rows("parquet.t", &lab, "select id, a, b from t");
    reader.assert_fails("csv.t", AGAIN);

    reader.create_all_views(&lab);
    reader.assert_all_rows("t", &lab, "select * from t");
    deliver(&lab, "alter table t rename a to d; alter table t rename b to a; alter table t rename d to b");
    reader.assert_all_fail("t", AGAIN);

    reader.create_all_views(&lab);
    deliver(&lab, "alter table t rename to u");
    reader.assert_all_fail("t", "dropped, renamed");
    assert!(!reader.create_views(&lab, "csv").says("public.t gets no view").stdout.contains("public.t"));
    reader.assert_rows("csv.u", &lab, "select * from u");

    fs::remove_file(&lab.all_files("csv/public.u")[0]).unwrap();
    reader.assert_fails("csv.u", "lacks files");
    reader.print_views(&lab, "csv").failed("no-view").says("are missing").says("walmask resync 'public.u'");
}

/// A file without its rows stands in for one that is listed by one part of a query and not by another.
pub fn a_view_counts_the_files_in_which_it_found_rows(reader: &mut Reader) {
    let lab = lab_with_formats("create table t (id int primary key); insert into t values (1)");
    lab.catch_up();
    reader.create_views(&lab, "json");
    fs::write(&lab.all_files("json/public.t")[0], "").unwrap();
    reader.assert_fails("json.t", "lacks files");
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn a_query_that_overlaps_a_commit_is_right_or_fails() {
    let lab = lab_with_formats("create table t (id int primary key); insert into t values (1)");
    // So each run commits once, and never between the truncate and the insert.
    (0..3).for_each(|sink| lab.set(&format!("sinks.{sink}.roll_seconds"), 300));
    lab.catch_up();
    let mut reader = Reader::start("duckdb");
    reader.create_all_views(&lab);
    for (round, format) in FORMATS.iter().cycle().take(30).enumerate() {
        lab.sql(&format!("truncate t; insert into t values ({round})"));
        let running = lab.launch(&mut lab.command(&["run", "--until-caught-up"]));
        while running.status().is_none() {
            match reader.try_sql(&format!("select * from {format}.t")) {
                Ok(rows) => assert_eq!(rows.len(), 1, "{format}"),
                Err(error) => assert!(error.contains("walmask: public.t"), "{error}"),
            }
        }
        running.wait().succeeded();
    }
    reader.assert_all_rows("t", &lab, "select * from t");
}

#[test]
fn a_dropped_table_is_forgotten_with_its_files() {
    for command in [&["copy"][..], &["run", "--until-caught-up"]] {
        let lab = Lab::start(
            "create table t (id int primary key); create table u (gone int primary key); insert into u values (1)",
        );
        lab.set("copy.mode", "replace");
        let views = || lab.walmask(&["views", "--dialect", "duckdb"]).succeeded();
        let is_in_index = || {
            let hidden = lab.all_files("out/.walmask").into_iter();
            let mut parts = hidden.filter(|it| it.to_str().unwrap().contains("/index-"));
            parts.any(|part| fs::read_to_string(part).unwrap().contains("gone"))
        };
        lab.walmask(command).succeeded();
        lab.sql("drop table u");
        lab.walmask(command).succeeded();
        views().says("public.u gets no view").says("delete or move its folder");
        assert!(is_in_index());

        fs::remove_dir_all(lab.path("out/public.u")).unwrap();
        views().never_says("public.u");
        lab.walmask(command).succeeded();
        views().never_says("public.u");
        assert!(!is_in_index());
    }
}

pub fn a_migration_that_no_row_follows_shows_in_the_views(reader: &mut Reader) {
    let lab = lab_with_formats(
        "create table t (id int primary key, a text, b text); insert into t values (1, 'a', 'b');
         create table u (id int primary key); insert into u values (1)",
    );
    lab.rules("[[rules]]\ntables = ['public.*']\nkeep = ['id', 'a', 'b', 'c']\noptional = true");
    lab.set("source.rescan_seconds", 0.2);
    lab.catch_up();
    reader.create_all_views(&lab);

    deliver(&lab, "alter table t drop a");
    reader.assert_all_fail("t", AGAIN);

    let running = lab.stream();
    lab.sql("alter table t add c date, add unlisted text; drop table u");
    for format in FORMATS {
        let has_followed =
            |it: Outcome| it.stdout.contains("c2") && it.stderr.contains("public.u gets no view");
        running.wait_until("the migration", || has_followed(reader.print_views(&lab, format)));
    }
    running.stop();
    reader.assert_all_fail("u", "dropped");
    reader.create_all_views(&lab);
    reader.assert_all_rows("t", &lab, "select id, b, c from t");

    lab.sql("insert into t values (2, 'b', '2024-02-29')");
    lab.try_catch_up().exited(1).says("unlisted");
    reader.assert_all_rows("t", &lab, "select id, b, c from t");
}

pub fn a_view_keeps_the_old_rows_until_a_backfill_ends(reader: &mut Reader) {
    let lab =
        lab_with_formats("create table t (id int primary key); insert into t select generate_series(1, 300)");
    lab.catch_up();
    reader.create_all_views(&lab);
    let files = |format: &str| lab.all_files(&format!("{format}/public.t")).len();

    lab.set("source.backfill_rows_per_second", 5);
    for _ in 0..2 {
        lab.walmask(&["resync", "t"]).succeeded();
        let (before, running) = (FORMATS.map(files), lab.spawn());
        running.wait_until("a part of the rows", || {
            FORMATS.iter().zip(before).all(|(it, before)| files(it) > before)
        });
        running.stop();
    }
    reader.assert_all_rows("t", &lab, "select * from t");

    lab.unset("source.backfill_rows_per_second");
    lab.sql("delete from t where id % 3 = 0");
    lab.failpoints().arm(Point::FilePublished, None, "crash").wait_for_crash(lab.spawn());
    lab.wait_for_idle_slots();
    lab.catch_up();
    reader.assert_all_rows("t", &lab, "select * from t");
}

/// As walmask 0.1.0 leaves a folder. Its files have other columns and types, for which unreadable ones stand in.
pub fn files_without_an_index_need_a_resync_and_are_then_ignored(reader: &mut Reader) {
    let lab = lab_with_formats("create table t (id int primary key); insert into t values (1)");
    lab.catch_up();
    deliver(&lab, "insert into t values (2)");
    for format in FORMATS {
        let hidden = lab.all_files(&format!("{format}/.walmask"));
        let index =
            hidden.iter().filter(|it| it.file_name().unwrap().to_str().unwrap().starts_with("index-"));
        index.for_each(|file| fs::remove_file(file).unwrap());
        lab.all_files(&format!("{format}/public.t"))
            .iter()
            .for_each(|file| fs::write(file, "\"old\n").unwrap());
    }
    deliver(&lab, "delete from t where id = 1");
    reader.print_views(&lab, "parquet").refused("no-view").says("0.1.0").says("walmask resync 'public.t'");

    lab.walmask(&["resync", "public.t"]).succeeded();
    deliver(&lab, "insert into t values (3)");

    reader.create_all_views(&lab);
    reader.assert_all_rows("t", &lab, "select * from t");
}
