//! How `run` writes changes as the rows of CSV and Parquet.

use std::collections::HashSet;

use serde_json::Value;
use walmask_io::failpoint::Point;

use super::{ITEMS, add_items, copy, csv_ids, files_of, parquet_ids, read_parquet, sink, texts_of, up_to};
use crate::harness::{Lab, hash};

/// CSV in `out`, and Parquet in `columns`.
fn lab_with_both(schema: &str) -> Lab {
    let lab = Lab::start(schema);
    lab.set("sinks", vec![sink("out", "format = 'csv'"), sink("columns", "format = 'parquet'")]);
    lab
}

/// Each row's `columns` joined by commas, which must be the same in both formats. Its values have no comma.
#[track_caller]
fn rows(lab: &Lab, table: &str, columns: &[&str]) -> Vec<String> {
    let mut in_csv = Vec::new();
    for text in texts_of(lab, "out", table) {
        let lines: Vec<Vec<_>> = text.lines().map(|line| line.split(',').collect()).collect();
        assert!(lines[0].ends_with(&["__op", "__id", "__unchanged", "__seq"]));
        let cells = |line: &Vec<&str>| {
            lines[0].iter().map(|it| it.to_string()).zip(line.iter().map(|it| Value::from(*it))).collect()
        };
        in_csv.extend(lines[1..].iter().map(cells).map(Value::Object));
    }
    let read = read_parquet(&files_of(lab, "columns", table));
    let shown = |rows: &[Value], columns: &[&str]| -> Vec<_> {
        let cell =
            |row: &Value, name: &str| row[name].as_str().unwrap_or("").replace('[', "{").replace(']', "}");
        rows.iter()
            .map(|row| columns.iter().map(|name| cell(row, name)).collect::<Vec<_>>().join(","))
            .collect()
    };
    let in_parquet = read["duckdb"]["rows"].as_array().unwrap();
    assert_eq!(shown(&in_csv, &["__id"]), shown(in_parquet, &["__id"]));
    assert_eq!(HashSet::<String>::from_iter(shown(&in_csv, &["__id"])).len(), in_csv.len());
    for rows in [&in_csv, in_parquet] {
        let numbers: Vec<u64> = shown(rows, &["__seq"]).iter().map(|it| it.parse().unwrap()).collect();
        assert!(numbers.is_sorted_by(|one, next| one < next), "{numbers:?}");
    }
    assert_eq!(shown(&in_csv, columns), shown(in_parquet, columns));
    shown(&in_csv, columns)
}

#[test]
fn each_kind_of_change_is_a_row_and_a_new_column_starts_a_new_file() {
    let lab = lab_with_both(&format!("{ITEMS}; insert into items values (1, 'a')"));
    lab.rules("[[rules]]\ntables = ['public.*']\nkeep = ['id', 'body', 'size']\noptional = true");
    lab.catch_up();
    lab.sql(
        "insert into items values (2, 'b'); update items set body = 'c' where id = 2; update items set id = 3 where id = 2;
         delete from items where id = 1; truncate items; alter table items add size int; insert into items values (4, 'd', 9)",
    );
    lab.catch_up();

    assert_eq!(
        rows(&lab, "items", &["__op", "id", "body", "size"]),
        ["r,1,a,", "c,2,b,", "u,2,c,", "d,2,,", "c,3,c,", "d,1,,", "t,,,", "c,4,d,9", "t,,,", "r,4,d,9"]
    );
}

#[test]
fn rows_sort_by_their_numbers_even_after_the_manifest_is_lost() {
    let lab = lab_with_both(ITEMS);
    lab.catch_up();
    add_items(&lab, 1, 12);
    lab.catch_up();
    for sink in ["out", "columns"] {
        std::fs::remove_dir_all(lab.path(sink).join(".walmask")).unwrap();
    }

    lab.catch_up();

    assert_eq!(rows(&lab, "items", &["__op"]).concat(), format!("{}t{}", "c".repeat(12), "r".repeat(12)));
}

#[test]
fn an_update_without_a_key_is_a_delete_and_an_insert_and_both_are_masked() {
    let lab =
        lab_with_both("create table visits (email text, n int); alter table visits replica identity full");
    lab.mask("visits.email", "hash");
    lab.catch_up();
    lab.sql("insert into visits values ('ada@example.test', 1); update visits set n = 2");

    lab.catch_up();

    let email = hash("ada@example.test");
    let expected = [("c", 1), ("d", 1), ("c", 2)].map(|(op, n)| format!("{op},{email},{n}"));
    assert_eq!(rows(&lab, "visits", &["__op", "email", "n"]), expected);
    lab.assert_nowhere("ada@example.test");
}

#[test]
fn a_long_value_that_postgres_did_not_send_is_named_as_unchanged() {
    let lab =
        lab_with_both(&format!("{ITEMS}; alter table items alter body set storage external, add n int"));
    lab.catch_up();
    lab.sql(
        "insert into items values (1, repeat('x', 9000), 1); update items set n = 2; update items set id = 2",
    );

    lab.catch_up();

    assert_eq!(
        rows(&lab, "items", &["__op", "id", "__unchanged"]),
        ["c,1,", "u,1,{body}", "d,1,", "c,2,{body}"]
    );
}

#[test]
fn after_a_kill_at_any_step_each_row_is_there_once() {
    let lab = lab_with_both(ITEMS);
    let failpoints = lab.failpoints();
    lab.catch_up();

    let mut last = 0;
    for sink in ["out", "columns"] {
        for point in [Point::Spooling, Point::SpoolSynced, Point::FilePublished] {
            add_items(&lab, last + 1, last + 100);
            last += 100;
            failpoints.arm(point, Some(sink), "crash").wait_for_crash(lab.spawn());
            lab.wait_for_idle_slots();
        }
    }
    lab.catch_up();

    assert_eq!(csv_ids(&lab), up_to(last));
    assert_eq!(parquet_ids(&files_of(&lab, "columns", "items")), up_to(last));
}

#[test]
fn a_column_is_refused_only_where_its_name_is_taken() {
    let lab = Lab::start(r#"create table t (id int primary key, __unfit text, "Walmask_Date" date)"#);
    lab.set("sinks.0.format", "parquet");
    lab.assert_refused("value-unsupported").says("public.t.__unfit");

    lab.set("sinks.0.format", "csv");
    lab.set("sinks.0.date_folders", true);
    lab.assert_refused("value-unsupported").says("Walmask_Date").says("turn `date_folders` off");
    lab.walmask(&["copy"]).refused("value-unsupported").says("Walmask_Date");

    lab.set("sinks.0.date_folders", false);
    lab.catch_up();
}

#[test]
fn a_column_named_like_an_added_one_is_refused_by_run_alone() {
    let lab = lab_with_both("create table t (id int primary key, __op text); insert into t values (1, 'x')");

    lab.assert_refused("value-unsupported").says("public.t.__op");

    copy(&lab);
    assert_eq!(texts_of(&lab, "out", "t"), ["id,__op\n1,x\n"]);
}
