//! Rows that an incremental copy cannot find by their value: late ones, changed ones, and those under a wrong mark.

use std::fs;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use walmask_io::failpoint::Point;
use walmask_mask::Keyring;

use super::copy;
use super::incremental::{assert_copies, assert_each_row_once, go_by, logs};
use crate::harness::kafka::Broker;
use crate::harness::{KEY, Lab, Options, Rng};

#[test]
fn a_row_that_commits_late_arrives_once_however_it_was_held_up() {
    let lab = Lab::alone(
        Options { settings: &[("max_prepared_transactions", "1")], hba: &[] },
        "create table logs (id serial primary key, at timestamptz default now()); insert into logs default values",
    );
    go_by(&lab, "'public.logs' = 'id'");
    let (replica, [slow, idle]) = (lab.add_replica("staging", ""), [lab.connect(), lab.connect()]);
    let add = "insert into logs default values";
    slow.query(&format!("begin; {add}; savepoint one; {add}; release one")).unwrap();
    idle.query("select nextval('logs_id_seq')").unwrap();
    lab.sql(&format!("begin; {add}; prepare transaction 'held'"));
    lab.sql(add);
    assert_copies(&lab, 2);
    lab.sql(add);
    assert_copies(&lab, 1);

    slow.query("commit").unwrap();
    assert_copies(&lab, 2);
    idle.query("insert into logs values (currval('logs_id_seq'))").unwrap();
    lab.sql("commit prepared 'held'");
    lab.sql("vacuum (full, freeze) logs");
    assert_copies(&lab, 2);
    assert_copies(&lab, 0);
    assert_each_row_once(&lab, &replica);
}

#[test]
fn random_transactions_across_copies_arrive_once() {
    let lab = logs("timestamptz", "(0, now())");
    let (replica, mut rng) = (lab.add_replica("staging", ""), Rng(9));
    let (sessions, mut ids) = ([lab.connect(), lab.connect(), lab.connect()], 1..);
    for _ in 0..8 {
        for id in ids.by_ref().take(6) {
            let ending = ["", "; savepoint more", "; commit", "; commit", "; rollback"][rng.below(5)];
            let statements = format!("begin; insert into logs values ({id}, now()){ending}");
            sessions[rng.below(3)].query(&statements).unwrap();
        }
        copy(&lab);
    }
    sessions.iter().for_each(|session| drop(session.query("commit").unwrap()));
    copy(&lab);
    assert_each_row_once(&lab, &replica);
}

/// Such a table has no digests below its mark, so transaction ids alone find these rows.
#[test]
fn a_large_partitioned_table_on_a_standby_loses_and_repeats_nothing() {
    let lab = Lab::alone(
        Options { settings: &[], hba: &[] },
        "create table logs (id int primary key, at int) partition by range (id);
         create table recent partition of logs for values from (0) to (maxvalue);
         insert into logs select n, n from generate_series(10, 100010) n;
         create table old (id int primary key, at int); insert into old values (-1, 1)",
    );
    go_by(&lab, "'public.logs' = 'at'");
    lab.set("source.tables", vec!["public.logs"]);
    lab.set("sinks.0.format", "csv");
    let (replica, standby, slow) = (lab.add_replica("staging", ""), lab.standby(&[]), lab.connect());
    lab.env("SOURCE_URL", &standby.url(&lab.name));
    let assert_brings = |statements: &str, rows| {
        lab.sql(statements);
        lab.wait_for_replay(&standby);
        assert_copies(&lab, rows);
    };
    slow.query("begin; insert into logs values (1, 1); savepoint one; insert into logs values (2, null)")
        .unwrap();
    assert_brings("insert into logs values (3, 3), (4, 2000000000)", 100_003);
    assert_brings("insert into logs values (5, 100011)", 1);
    slow.query("commit").unwrap();
    assert_brings(
        "update logs set at = 0 where id = 10; delete from logs where id = 11; update logs set at = at where id = 4",
        3,
    );
    lab.sql("vacuum (full, freeze) logs");
    assert_brings("alter table logs attach partition old for values from (minvalue) to (0)", 1);
    replica.assert_equal("logs");

    lab.sql("insert into logs values (6, 6)");
    lab.env("SOURCE_URL", &lab.url());
    let shard = lab.launch(&mut lab.command(&["copy", "--shard", "0/1"]));
    lab.walmask(&["copy", "--shards", "1"]).succeeded().says("Copied 1 row to lake");
    shard.wait().succeeded();
}

#[test]
fn a_large_table_that_shards_copied_goes_on_in_another_database() {
    let lab = logs("int", "(0, null)");
    lab.sql("insert into logs select n, n from generate_series(1, 100000) n");
    lab.set("sinks.0.format", "csv");
    let replica = lab.add_replica("staging", "");
    let shard = lab.launch(&mut lab.command(&["copy", "--shard", "0/1"]));
    lab.walmask(&["copy", "--shards", "1"]).succeeded().says("Copied 100001 rows to lake");
    shard.wait().succeeded();

    // The marks are now those of a server that this one was restored from.
    let system = lab.value("select system_identifier from pg_control_system()");
    let manifest = fs::read_to_string(lab.path("out/.walmask/manifest.json")).unwrap();
    lab.write("out/.walmask/manifest.json", manifest.replace(&system, "1"));
    replica.sql(&format!("update walmask.sinks set tables = replace(tables::text, '{system}', '1')::jsonb"));
    lab.sql(
        "update logs set at = at; update logs set at = 100001 where id = 1; delete from logs where id = 2",
    );
    copy(&lab)
        .says("from the high mark up")
        .says("Copied 1 row to lake")
        .says("Copied 100000 rows to staging");
    replica.assert_equal("logs");
}

#[test]
fn a_role_with_grants_on_columns_gets_late_rows_or_is_told_what_it_lacks() {
    let lab = logs("int", "(1, 1), (3, 3)");
    let reader = format!("{}_reader", lab.name);
    lab.sql(&format!(
        "create role {reader} login password 'the-readers-password'; grant select (id, at) on logs to {reader}"
    ));
    lab.env("SOURCE_URL", &lab.url_as(&reader, "the-readers-password"));
    let replica = lab.add_replica("staging", "");
    assert_copies(&lab, 2);
    lab.sql("insert into logs values (2, 2), (4, null)");
    assert_copies(&lab, 2);
    assert_each_row_once(&lab, &replica);

    lab.sql(
        "alter table logs drop constraint logs_pkey; insert into logs select generate_series(5, 1000001)",
    );
    lab.walmask(&["copy"]).refused("incremental-unfit").says("GRANT SELECT (xmin, ctid, tableoid)");
}

#[test]
fn a_row_comes_when_it_is_new_or_changed_whatever_its_value_and_never_unchanged() {
    let lab = logs("date", "(1, '2024-01-01'), (2, '2999-01-01'), (3, null)");
    let replica = lab.add_replica("staging", "");
    assert_copies(&lab, 3);
    for (change, rows) in [
        ("insert into logs values (4, '2024-01-02'), (5, null)", 2),
        ("update logs set at = at", 0),
        ("alter table logs alter id type bigint", 0),
        ("update logs set at = '2000-01-01' where id in (1, 3)", 2),
        ("update logs set at = '2024-01-01' where id = 1", 1),
        ("alter table logs add note text; update logs set note = 'a' where id = 4", 1),
    ] {
        lab.sql(change);
        lab.walmask(&["check", "--copy"]);
        lab.walmask(&["copy", "--accept-change"]).succeeded().says(&format!("Copied {rows} row"));
        replica.assert_equal("logs");
    }
    assert_eq!(lab.events().len(), 9);
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn a_crash_between_commits_leaves_each_sink_to_go_on_from_its_own_mark() {
    let (lab, broker) = (logs("int", "(1, 1), (2, 5)"), Broker::shared());
    lab.also_send_to(&broker, "topic = '{table}'\nformat = 'json'");
    let (replica, failpoints) = (lab.add_replica("staging", ""), lab.failpoints());
    assert_copies(&lab, 2);
    lab.sql("insert into logs values (3, 3)");
    failpoints
        .arm(Point::Committed, None, "crash after 1")
        .wait_for_crash(lab.launch(&mut lab.command(&["copy"])));

    lab.sql("insert into logs values (4, null)");
    copy(&lab).says("Copied 1 row to lake").says("Copied 2 rows to staging");
    assert_each_row_once(&lab, &replica);
    let mut ids: Vec<_> = broker.messages().iter().map(|it| it.json()["after"]["id"].to_string()).collect();
    ids.sort();
    assert_eq!(ids, ["1", "2", "3", "4"]);
}

/// Leaves the file sink's mark as the first release stored it, with one row at the floor, and gives it.
fn store_mark_without_coverage(lab: &Lab, (id, floor): (u32, &str), first_snapshot: &str) -> Value {
    let (keyring, path) = (Keyring::new(KEY.to_owned()).unwrap(), lab.path("out/.walmask/manifest.json"));
    let digest = keyring.labelled("\0bookmark").digest(format!("id\0{id}\0at\0{floor}\0").as_bytes());
    let mut manifest: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    let mark = &mut manifest["ledger"]["bookmarks"]["public.logs"];
    *mark = json!({
        "column": "at", "family": mark["family"], "basis": mark["basis"], "nulls": 0, "first_snapshot": first_snapshot,
        "floor": keyring.seal(floor, "at"), "seen": BASE64_STANDARD.encode(&digest[..8]),
    });
    let mark = mark.clone();
    fs::write(path, manifest.to_string()).unwrap();
    mark
}

#[test]
fn a_mark_of_the_first_release_gives_up_the_rows_that_it_hid() {
    for (data_type, [low, higher, wrong, later]) in [
        ("date", ["2024-01-01", "2024-01-02", "2999-01-01", "2024-01-03"]),
        ("bigint", ["10", "11", "9000000000", "12"]),
    ] {
        let lab = logs(data_type, &format!("(1, '{low}')"));
        let slow = lab.connect();
        slow.query(&format!("begin; insert into logs values (2, '{low}'::{data_type} - 1)")).unwrap();
        let first_snapshot = lab.value("select pg_current_snapshot()");
        lab.sql(&format!("insert into logs values (3, '{higher}')"));
        lab.sql(&format!("insert into logs values (4, '{wrong}')"));
        assert_copies(&lab, 3);
        store_mark_without_coverage(&lab, (4, wrong), &first_snapshot);

        slow.query("commit").unwrap();
        lab.sql(&format!("insert into logs values (5, '{later}'), (6, null)"));
        assert_copies(&lab, 3);
        assert_copies(&lab, 0);
        lab.assert_replays("logs", "id", |_| ());
    }
}

#[test]
fn a_row_that_was_late_for_a_later_copy_of_the_first_release_is_found_by_its_key() {
    let lab = logs("int", "(1, 1)");
    let (replica, slow) = (lab.add_replica("staging", ""), lab.connect());
    let first_snapshot = lab.value("select pg_current_snapshot()");
    lab.sql("insert into logs values (2, 2)");
    slow.query("begin; insert into logs values (3, 3)").unwrap();
    lab.sql("insert into logs values (4, 4)");
    assert_copies(&lab, 3);
    let mark = store_mark_without_coverage(&lab, (4, "4"), &first_snapshot);
    replica.sql(&format!(
        "update walmask.sinks set tables = jsonb_set(tables, '{{bookmarks,public.logs}}', '{mark}')"
    ));

    slow.query("commit").unwrap();
    assert_copies(&lab, 1);
    assert_copies(&lab, 0);
    assert_each_row_once(&lab, &replica);
}

#[test]
fn a_target_whose_keys_were_masked_otherwise_is_not_asked_what_it_lacks() {
    let lab = logs("int", "(1, 1)");
    let replica = lab.add_replica("staging", "");
    let first_snapshot = lab.value("select pg_current_snapshot()");
    lab.sql("insert into logs values (2, 2), (3, 3)");
    assert_copies(&lab, 3);
    let mark = store_mark_without_coverage(&lab, (3, "3"), &first_snapshot);
    replica.sql(&format!(
        "update walmask.sinks set tables = jsonb_set(tables, '{{bookmarks,public.logs}}', '{mark}')"
    ));

    lab.mask("logs.id", "hash");
    lab.walmask(&["copy", "--accept-change"]).succeeded().says("Copied 0 rows to lake");
}
