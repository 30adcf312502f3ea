//! Changes, in the order and shape that Postgres committed them.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::harness::{Event, Lab, Options, ops};

const ITEMS: &str = "create table items (id int primary key, name text)";

fn new_ids(events: &[Event]) -> Vec<i64> {
    events.iter().map(|event| event.after("id").as_i64().unwrap()).collect()
}

#[test]
fn each_kind_of_change_has_its_event() {
    let lab = Lab::start(ITEMS);
    lab.catch_up();
    lab.sql(
        "insert into items values (1, 'a'); update items set name = 'b'; update items set id = 2;
         update items set name = name; delete from items; truncate items",
    );

    let events: [_; 6] = lab.deliver();
    let images =
        events.each_ref().map(|event| json!([event.op(), event.json["before"], event.json["after"]]));
    assert_eq!(
        images,
        [
            json!(["c", null, {"id": 1, "name": "a"}]),
            json!(["u", null, {"id": 1, "name": "b"}]),
            json!(["u", {"id": 1}, {"id": 2, "name": "b"}]),
            json!(["u", null, {"id": 2, "name": "b"}]),
            json!(["d", {"id": 2}, null]),
            json!(["t", null, null]),
        ]
    );
}

#[test]
fn an_event_says_where_and_when_it_was_committed() {
    let lab = Lab::start(ITEMS);
    lab.catch_up();
    let now = || {
        let number = |query| lab.value(query).parse::<u64>().unwrap();
        let milliseconds = number("select floor(extract(epoch from clock_timestamp()) * 1000)");
        (number("select pg_current_wal_insert_lsn() - '0/0'"), milliseconds)
    };
    let before = now();
    let transaction = lab.value("insert into items values (1) returning pg_current_xact_id()");
    let after = now();

    let [insert] = lab.deliver();
    let source = &insert.json["source"];
    assert_eq!([&source["db"], &source["schema"], &source["table"]], [&lab.name, "public", "items"]);
    assert_eq!(source["txId"].to_string(), transaction);
    assert!((before.0..=after.0).contains(&source["lsn"].as_u64().unwrap()), "{insert:?}");
    assert!((before.1..=after.1).contains(&source["ts_ms"].as_u64().unwrap()), "{insert:?}");
}

#[test]
fn only_what_committed_arrives() {
    let settings = &[("max_prepared_transactions", "2")];
    let lab = Lab::alone(Options { settings, hba: &[] }, ITEMS);
    lab.catch_up();
    lab.sql(
        "begin; insert into items values (1); savepoint s; insert into items values (-1); rollback to s;
         insert into items values (2); commit",
    );
    lab.sql("begin; insert into items values (-2); rollback");
    lab.sql("begin; insert into items values (3); prepare transaction 'kept'");
    lab.sql("begin; insert into items values (-3); prepare transaction 'dropped'");
    assert_eq!(new_ids(&lab.new_events()), [1, 2]);

    lab.sql("rollback prepared 'dropped'");
    lab.sql("commit prepared 'kept'");
    assert_eq!(new_ids(&lab.new_events()), [3]);
}

#[test]
fn transactions_arrive_in_commit_order_across_a_restart() {
    let lab = Lab::alone(Options::default(), ITEMS);
    lab.catch_up();
    let slow = lab.connect();
    slow.query("begin; insert into items values (1)").unwrap();
    lab.sql("insert into items values (2)");
    lab.catch_up();

    slow.query("insert into items values (3); commit").unwrap();
    lab.catch_up();

    assert_eq!(new_ids(&lab.events()), [2, 1, 3]);
    lab.assert_replays("items", "id", |_| ());
}

#[test]
fn rows_of_one_copy_from_share_wal_records_but_not_ids() {
    let lab = Lab::start(ITEMS);
    lab.catch_up();
    lab.sql("copy items (id) from program 'seq 10000'");

    let events = lab.new_events();
    assert_eq!(new_ids(&events), (1..=10_000).collect::<Vec<_>>());
    assert_eq!(events.iter().map(Event::id).collect::<HashSet<_>>().len(), 10_000);
}

#[test]
fn a_cascading_truncate_reaches_each_table_in_its_place() {
    let lab =
        Lab::start("create table a (id int primary key); create table b (id int primary key references a)");
    lab.catch_up();
    lab.sql(
        "insert into a values (1); insert into b values (1); truncate a restart identity cascade;
         insert into a values (2); insert into b values (2)",
    );
    lab.catch_up();

    assert_eq!([ops(&lab.events_of("a")), ops(&lab.events_of("b"))], ["ctc", "ctc"]);
    assert_eq!(lab.events().iter().map(Event::id).collect::<HashSet<_>>().len(), 6);
}

#[test]
fn origins_and_logical_messages_disturb_nothing() {
    let lab = Lab::start(ITEMS);
    lab.catch_up();
    let origin = &lab.name;
    lab.sql(&format!("select pg_replication_origin_create('{origin}')"));
    lab.sql(&format!("select pg_replication_origin_session_setup('{origin}')"));
    lab.sql(
        "select pg_replication_origin_xact_setup('0/1', now());
         select pg_logical_emit_message(true, 'app', 'a secret in a message');
         select pg_logical_emit_message(false, 'app', 'a secret in a message');
         insert into items values (1)",
    );

    assert_eq!(new_ids(&lab.new_events()), [1]);
    lab.assert_nowhere("a secret in a message");
}

#[test]
fn a_table_of_key_columns_only_streams() {
    let lab = Lab::start("create table links (a int, b int, primary key (a, b))");
    lab.catch_up();
    lab.sql("insert into links values (1, 2); update links set b = 3; delete from links");

    let [_, update, delete] = lab.deliver();
    assert_eq!(update.json["before"], json!({"a": 1, "b": 2}));
    assert_eq!(delete.json["before"], update.json["after"]);
    assert_eq!(delete.json["after"], Value::Null);
}

#[test]
fn the_slot_advances_when_only_unpublished_tables_or_other_databases_are_written() {
    let lab = Lab::start(&format!("{ITEMS}; create schema other; create table other.noise (n int)"));
    let elsewhere = lab.neighbour("create table noise (n int)");
    let running = lab.stream();

    for (database, table) in [(&lab, "other.noise"), (&elsewhere, "noise")] {
        let written =
            database.value(&format!("insert into {table} values (1) returning pg_current_wal_insert_lsn()"));
        lab.wait_for_sql(&format!(
            "select confirmed_flush_lsn >= '{written}' from pg_replication_slots where slot_name = '{}'",
            lab.name
        ));
    }

    running.stop();
    let [] = lab.deliver();
    assert_eq!(lab.events(), []);
}

#[test]
fn an_idle_stream_keeps_sending_feedback() {
    let lab = Lab::alone(Options::default(), ITEMS);
    let running = lab.stream();

    for _ in 0..2 {
        let now = lab.value("select now()");
        lab.wait_for_sql(&format!("select reply_time > '{now}' from pg_stat_replication"));
    }

    running.stop().never_says("error[");
}
