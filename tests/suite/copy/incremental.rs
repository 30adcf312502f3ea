//! Copies that go on from a high mark.

use std::fs;

use toml::Table;

use super::{assert_both_have_users, copied, copy, users};
use crate::harness::{Dice, Lab, Replica, hash};

fn go_by(lab: &Lab, entries: &str) {
    lab.set("copy.incremental", entries.parse::<Table>().unwrap());
}

/// `logs (id, at)`, copied by `at` to files and to Postgres.
fn logs(data_type: &str, rows: &str) -> Lab {
    let lab = Lab::start(&format!(
        "create table logs (id int primary key, at {data_type}); insert into logs values {rows}"
    ));
    go_by(&lab, "'public.logs' = 'at'");
    lab
}

#[track_caller]
fn assert_copies(lab: &Lab, rows: u64) {
    let counts = copied(lab, "logs");
    assert!(counts.values().all(|count| *count == rows), "not {rows} rows each: {counts:?}");
}

#[track_caller]
fn assert_each_row_once(lab: &Lab, replica: &Replica<'_>) {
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
fn nulls_come_with_the_first_copy_and_later_ones_are_counted() {
    let lab = logs("int", "(1, null), (2, 5)");
    copy(&lab).says("Copied 2 rows").never_says("incremental-null");
    copy(&lab).says("Copied 0 rows").never_says("incremental-null");

    lab.sql("insert into logs values (3, null), (4, null), (5, 6)");
    copy(&lab).says("Copied 1 row").says("warning[incremental-null]").says("2 rows are not copied");

    lab.set("copy.mode", "replace");
    lab.walmask(&["copy", "--full"]).succeeded().says("Copied 5 rows");
    copy(&lab).never_says("incremental-null");
}

#[test]
fn an_overlap_catches_late_rows_and_a_changed_row_replaces_its_earlier_version() {
    let lab = logs("timestamp", "(1, '2024-01-01 11:00'), (2, '2024-01-01 11:55'), (3, '2024-01-01 12:00')");
    go_by(&lab, "'public.logs' = { column = 'at', overlap = '10 minutes' }");
    let replica = lab.replica("");
    assert_copies(&lab, 3);

    lab.sql(
        "insert into logs values (4, '2024-01-01 11:50'), (5, '2024-01-01 11:49');
         update logs set at = '2024-01-01 12:01' where id = 1;
         update logs set at = '2024-01-01 11:56' where id = 2",
    );
    assert_copies(&lab, 3);
    replica.assert_rows("table logs", "select * from logs where id <> 5");
}

#[test]
fn random_late_rows_within_the_overlap_arrive_once() {
    let lab = logs("int", "(0, 0)");
    go_by(&lab, "'public.logs' = { column = 'at', overlap = 5 }");
    let (replica, mut dice) = (lab.add_replica("staging", ""), Dice(9));
    for _ in 0..8 {
        copy(&lab);
        let high: usize = lab.value("select max(at) + 5 from logs").parse().unwrap();
        for _ in 0..dice.below(12) {
            let at = high + dice.below(9);
            lab.sql(&format!("insert into logs select max(id) + 1, {at} - 10 from logs"));
        }
    }
    copy(&lab);
    assert_each_row_once(&lab, &replica);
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
fn a_mark_that_hides_new_rows_gets_a_warning() {
    let lab = logs("date", "(1, '2024-01-01')");
    copy(&lab).never_says("high mark");
    lab.sql("insert into logs values (2, '2999-01-01')");
    copy(&lab).says("the high mark of public.logs.at is in the future");

    let lab = logs("int", "(1, 100)");
    copy(&lab);
    lab.sql("truncate logs; insert into logs values (1, 1)");
    copy(&lab).says("above every row");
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
    copy(&lab).says("Copied 1 row").says("if public.logs.live later takes it out of `where`");

    lab.sql("update logs set live = true, private = id = 2");
    assert_copies(&lab, 2);
    replica.assert_rows("table logs", "values (1, 'a'), (2, null)");
}

#[test]
fn new_nulls_are_counted_although_as_many_old_ones_got_a_value() {
    let lab = logs("int", "(1, null), (2, null), (3, null), (4, 5)");
    copy(&lab);
    lab.sql("update logs set at = 6 where id < 3; insert into logs values (5, null), (6, null)");
    copy(&lab).says("2 rows are not copied");
    copy(&lab).says("2 rows are not copied");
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
    copy(&lab).never_says("twice");
    replica.assert_equal("logs");

    lab.sql("update logs set at = 3, name = 'd' where id = 2");
    let shard = lab.launch(&mut lab.command(&["copy", "--shard", "0/1"]));
    lab.walmask(&["copy", "--shards", "1"]).succeeded().says("Copied 1 row");
    shard.wait().succeeded();
    replica.assert_equal("logs");
}

#[test]
fn a_target_without_a_key_gets_a_warning() {
    let lab = logs("int", "(1, 1)");
    let _replica = lab.replica("create table logs (id int, at int)");
    copy(&lab).says("a row that changes is there twice");
}

#[test]
fn rows_that_break_a_constraint_together_with_earlier_ones_fail_the_copy_and_name_the_remedy() {
    for (tables, change) in [
        ("logs", "delete from logs; delete from owners"),
        ("logs", "delete from logs; insert into logs values (2, 1, 'a', null)"),
        ("logs", "delete from logs; insert into logs values (2, 1, null, 'a')"),
        ("*", "insert into owners values (0); insert into logs values (2, 0)"),
    ] {
        let lab = Lab::start(
            "create table owners (id int primary key); insert into owners values (1);
             create table logs (id int primary key, owner int references owners, name text unique, code text unique deferrable);
             insert into logs values (1, 1, 'a', 'a')",
        );
        go_by(&lab, &format!("'public.{tables}' = 'id'"));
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
