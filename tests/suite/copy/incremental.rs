//! Copies that go on from a high mark.

use std::fs;

use toml::Table;

use super::{assert_both_have_users, copied, copy, users};
use crate::harness::{Lab, Replica, hash};

pub fn go_by(lab: &Lab, entries: &str) {
    lab.set("copy.incremental", entries.parse::<Table>().unwrap());
}

/// `logs (id, at)`, copied by `at` to files and to Postgres.
pub fn logs(data_type: &str, rows: &str) -> Lab {
    let lab = Lab::start(&format!(
        "create table logs (id int primary key, at {data_type}); insert into logs values {rows}"
    ));
    go_by(&lab, "'public.logs' = 'at'");
    lab
}

#[track_caller]
pub fn assert_copies(lab: &Lab, rows: u64) {
    let counts = copied(lab, "logs");
    assert!(counts.values().all(|count| *count == rows), "not {rows} rows each: {counts:?}");
}

#[track_caller]
pub fn assert_each_row_once(lab: &Lab, replica: &Replica<'_>) {
    replica.assert_equal("logs");
    let mut ids: Vec<_> = lab.events().iter().map(|event| event.after("id").to_string()).collect();
    ids.sort();
    assert_eq!(ids, lab.values("select id::text from logs order by id::text collate \"C\""));
}

#[test]
fn rows_that_tie_with_the_mark_are_neither_lost_nor_repeated() {
    for (data_type, [low, mark, high]) in [
        ("bigint", ["-9223372036854775808", "9007199254740993", "9007199254740994"]),
        ("numeric", ["-1", "0.10000000000000000000001", "0.10000000000000000000002"]),
        ("real", ["-1", "0.1", "0.10000001"]),
        ("date", ["0044-03-15 BC", "2024-02-29", "2024-03-01"]),
        ("timestamp", ["-infinity", "2024-01-01 00:00:00.000001", "2024-01-01 00:00:00.000002"]),
        ("timestamptz", ["1999-01-01", "2024-10-27 02:30:00+02", "2024-10-27 02:15:00+01"]),
    ] {
        let lab = logs(data_type, &format!("(1, '{low}'), (2, '{mark}')"));
        let replica = lab.add_replica("staging", "");
        assert_copies(&lab, 2);
        lab.sql(&format!("insert into logs values (3, '{mark}')"));
        assert_copies(&lab, 1);
        lab.sql(&format!("insert into logs values (4, '{mark}'), (5, '{high}')"));
        assert_copies(&lab, 2);
        assert_copies(&lab, 0);
        assert_each_row_once(&lab, &replica);
    }
}

#[test]
fn equal_rows_of_a_table_without_a_key_are_counted() {
    let lab = Lab::start("create table logs (at int); insert into logs values (1), (1)");
    go_by(&lab, "'public.logs' = 'at'");
    assert_copies(&lab, 2);
    lab.sql("insert into logs values (1)");
    assert_copies(&lab, 1);
    assert_copies(&lab, 0);
}

#[test]
fn a_row_at_infinity_hides_no_later_one() {
    let lab = logs("timestamptz", "(1, 'infinity')");
    assert_copies(&lab, 1);
    lab.sql("insert into logs values (2, '2024-01-01')");
    assert_copies(&lab, 1);
    lab.sql("insert into logs values (3, '2024-01-02')");
    assert_copies(&lab, 1);
}

#[test]
fn each_sink_has_its_own_mark_and_an_emptied_one_starts_afresh() {
    let lab = users(3);
    go_by(&lab, "'public.*' = 'id'");
    copy(&lab);
    let replica = lab.add_replica("staging", "");
    let counts = || copied(&lab, "users").into_values().collect::<Vec<_>>();

    lab.sql("insert into users values (4, 'd')");
    assert_eq!(counts(), [1, 4]);
    replica.sql("truncate users");
    assert_eq!(counts(), [0, 4]);
    fs::remove_dir_all(lab.path("out/public.users")).unwrap();
    assert_eq!(counts(), [4, 0]);
    fs::remove_dir_all(lab.path("state")).unwrap();
    assert_eq!(counts(), [0, 0]);
    assert_both_have_users(&lab, &replica);
}

#[test]
fn the_mark_of_a_masked_column_is_stored_nowhere() {
    let lab = logs("timestamp", "(1, '1987-06-05 04:03:02')");
    lab.mask_with("logs.at", "with = 'date_trunc', options = { unit = 'year' }");
    let replica = lab.add_replica("staging", "");
    lab.env("RUST_LOG", "trace");
    assert_copies(&lab, 1);
    lab.sql("insert into logs values (2, '1987-06-05 04:03:03')");
    assert_copies(&lab, 1);

    lab.assert_nowhere("1987-06");
    let book = replica.value("select sinks::text from walmask.sinks");
    assert!(book.contains("floor") && !book.contains("1987-06"), "{book}");
}

#[test]
fn a_mark_of_another_key_or_column_is_refused_until_the_rows_are_replaced() {
    let lab = logs("int", "(1, 1)");
    copy(&lab);

    go_by(&lab, "'public.logs' = 'id'");
    lab.walmask(&["copy"]).refused("incremental-unfit").says("another column");
    go_by(&lab, "'public.logs' = 'at'");
    lab.env("WALMASK_KEY", "another-key-of-the-test-lab-0123456789abcdef");
    lab.walmask(&["copy"]).refused("incremental-unfit").says("another masking key");

    lab.set("copy.mode", "replace");
    assert_copies(&lab, 1);
    assert_copies(&lab, 0);
}

#[test]
fn an_entry_that_does_not_fit_is_refused() {
    let lab = Lab::start("create table logs (id int primary key, note text, at date, days date[])");
    for (entry, code, text) in [
        ("'public.logs' = 'note'", "incremental-unfit", "a number, a date or a timestamp"),
        ("'public.logs' = 'days'", "incremental-unfit", "a number, a date or a timestamp"),
        ("'public.logs' = { column = 'at', overlap = 5 }", "incremental-unfit", "has no unit"),
        ("'public.logs' = { column = 'id', overlap = '5 days' }", "incremental-unfit", "is a time"),
        ("'public.logs' = { column = 'id', overlap = '1; drop' }", "bad-value", "`overlap`"),
        ("'public.logs' = 'ntoe'", "unknown-column", "note"),
        ("'public.lgos' = 'id'", "unknown-table", "public.logs"),
    ] {
        go_by(&lab, entry);
        lab.walmask(&["copy"]).refused(code).says(text).says("config.toml:");
    }
    assert_eq!(lab.files().len(), 0);
}

#[test]
fn a_column_s_name_stays_a_name() {
    let lab = Lab::start(r#"create table logs ("a""t'; --" int); insert into logs values (1)"#);
    go_by(&lab, r#""public.logs" = "\"a\"\"t'; --\"""#);
    assert_copies(&lab, 1);
    lab.sql("insert into logs values (2)");
    assert_copies(&lab, 1);
}

#[test]
fn the_mark_of_an_earlier_table_of_that_name_is_not_gone_on_from() {
    let lab = logs("int", "(1, 100)");
    copy(&lab);
    lab.sql(
        "create table fresh (id int primary key, at int); insert into fresh values (2, 1), (3, 2);
         drop table logs; alter table fresh rename to logs",
    );
    lab.walmask(&["copy"]).exited(2).says("an earlier table of that name");

    lab.set("copy.mode", "replace");
    assert_copies(&lab, 2);
    assert_copies(&lab, 0);
}

#[test]
fn changed_rules_are_noticed_without_the_state() {
    let lab = Lab::start("create table logs (at int, note text); insert into logs values (1, 'raw')");
    go_by(&lab, "'public.logs' = 'at'");
    let forget = || fs::remove_dir_all(lab.path("state")).unwrap();
    copy(&lab);
    forget();
    lab.mask("logs.note", "hash");
    lab.walmask(&["copy"]).refused("incremental-unfit").says("other rules for note");

    lab.set("copy.mode", "replace");
    assert_copies(&lab, 1);
    assert_eq!(lab.events()[0].after("note"), &hash("raw"));

    lab.rules("[[rules]]\ntables = ['public.logs']\nkeep = ['at']\nomit = ['note']");
    lab.walmask(&["copy", "--accept-change"]).succeeded();
    lab.set("copy.mode", "fail");
    copy(&lab).says("Copied 0 rows");
}

#[test]
fn a_change_that_only_a_condition_sees_is_a_change() {
    let lab = Lab::start(
        "create table logs (id int primary key, at int, live bool, private bool, note text);
         insert into logs values (1, 1, false, false, 'a'), (2, 1, true, false, 'b')",
    );
    go_by(&lab, "'public.logs' = 'at'");
    lab.rules(
        "[[rules]]\ntables = ['public.logs']\nkeep = ['id']\nomit = ['at', 'live', 'private']\nwhere = 'live'
         mask = [{ columns = ['note'], with = 'null', when = 'private' }]",
    );
    let replica = lab.replica("");
    copy(&lab).says("Copied 1 row");

    lab.sql("update logs set live = true, private = id = 2");
    assert_copies(&lab, 2);
    replica.assert_rows(
        "select id, coalesce(at, live::int, private::int), note from logs",
        "values (1, null, 'a'), (2, null, null)",
    );
}

#[test]
fn a_changed_row_replaces_its_earlier_version_under_a_deferrable_key() {
    let lab = Lab::start(
        "create table logs (id int primary key deferrable, at int, name text not null unique);
         insert into logs values (1, 1, 'a'), (2, 1, 'b')",
    );
    go_by(&lab, "'public.logs' = 'at'");
    let replica = lab.replica("");
    copy(&lab);
    lab.sql("update logs set at = 2, name = 'c' where id = 1");
    copy(&lab);
    replica.assert_equal("logs");

    lab.sql("update logs set at = 3, name = 'd' where id = 2");
    let shard = lab.launch(&mut lab.command(&["copy", "--shard", "0/1"]));
    lab.walmask(&["copy", "--shards", "1"]).succeeded().says("Copied 1 row");
    shard.wait().succeeded();
    replica.assert_equal("logs");
}

#[test]
fn rows_that_break_a_constraint_together_with_earlier_ones_fail_the_copy_and_name_the_remedy() {
    for change in [
        "delete from logs; delete from owners",
        "delete from logs; insert into logs values (2, 1, 'a', null)",
        "delete from logs; insert into logs values (2, 1, null, 'a')",
    ] {
        let lab = Lab::start(
            "create table owners (id int primary key); insert into owners values (1);
             create table logs (id int primary key, owner int references owners, name text unique, code text unique deferrable);
             insert into logs values (1, 1, 'a', 'a')",
        );
        go_by(&lab, "'public.logs' = { column = 'id', deletes = false }");
        lab.set("copy.mode", "replace");
        let replica = lab.replica("");
        copy(&lab);
        replica.sql("create table local () inherits (logs); insert into local values (9, 9)");
        copy(&lab);
        replica.sql("drop table local");
        lab.sql(change);

        lab.walmask(&["copy"]).failed("target-rejected").says("--full");
        assert_eq!(replica.value("select count(*) from owners join logs on owner = owners.id"), "1");
        lab.walmask(&["copy", "--full"]).succeeded();
        replica.assert_equal("logs");
    }
}

#[test]
fn one_recipient_s_rows_are_never_continued_for_another() {
    let lab = Lab::start("create table logs (at int, note text); insert into logs values (1, 'a')");
    go_by(&lab, "'public.logs' = 'at'");
    let mark_for = |recipient: &str| {
        let watermark = format!("recipient = '{recipient}'\ncolumns = ['public.logs.note']");
        lab.set("sinks.0.watermark", watermark.parse::<Table>().unwrap());
    };
    copy(&lab);
    fs::remove_dir_all(lab.path("state")).unwrap();
    mark_for("acme");
    lab.walmask(&["copy"]).refused("incremental-unfit").says("another watermark");

    lab.set("copy.mode", "replace");
    for recipient in ["acme", "bolt"] {
        mark_for(recipient);
        assert_copies(&lab, 1);
        assert_copies(&lab, 0);
    }
}
