//! A compacted topic converges to the masked table, also where the stream has no delete.

use walmask_io::failpoint::Point;

use super::confluent::Registry;
use super::exactly_once::log_in_as_bo;
use super::{consume, ops_by_key, with_kafka};
use crate::harness::kafka::Broker;
use crate::harness::python::Server;
use crate::harness::{Lab, Writer, hash};

const COMPACTED: &str = "format = 'debezium'\ncleanup_policy = 'compact'";
const TOPIC: &str = "shop.public.t";
const ROWS: &str =
    "create table t (id int primary key, body text); insert into t select generate_series(1, 9)";

/// The `id` of each row that compaction would leave, in order and with repeats.
#[track_caller]
fn ids(broker: &Broker, topic: &str) -> Vec<String> {
    let rows = broker.compacted(topic).into_iter().map(|message| {
        let event = message.json();
        event.get("payload").unwrap_or(&event)["after"]["id"].to_string().replace('"', "")
    });
    let mut ids: Vec<_> = rows.collect();
    ids.sort();
    ids
}

#[track_caller]
fn assert_converges(lab: &Lab, broker: &Broker, rows: &str) {
    lab.catch_up();
    assert_eq!(
        ids(broker, TOPIC),
        lab.values(&format!("select id::text collate \"C\" from {rows} order by 1"))
    );
}

#[test]
fn keys_go_after_a_dropped_partition_a_tighter_where_a_gap_and_a_lost_state() {
    let (lab, broker) = with_kafka(
        "create table t (id int primary key) partition by range (id);
         create table low partition of t for values from (0) to (5);
         create table high partition of t default;
         insert into t select generate_series(1, 12)",
        COMPACTED,
    );
    lab.catch_up();
    lab.sql("drop table low");
    assert_converges(&lab, &broker, "t");

    lab.rules("[[rules]]\ntables = ['public.t']\nkeep = ['id']\nwhere = 'id > 6'");
    lab.walmask(&["resync", "t"]).succeeded();
    assert_converges(&lab, &broker, "t where id > 6");

    lab.wait_for_idle_slots();
    lab.sql(&format!("select pg_drop_replication_slot('{}'); delete from t where id = 7", lab.name));
    lab.walmask(&["resync", "--all"]).succeeded();
    assert_converges(&lab, &broker, "t where id > 6");

    lab.walmask(&["teardown"]).succeeded();
    let _ = std::fs::remove_dir_all(lab.path("state"));
    lab.sql("delete from t where id = 8");
    assert_converges(&lab, &broker, "t where id > 6");
}

#[test]
fn a_truncate_removes_the_keys_before_it_from_a_topic_that_someone_else_has_compacted() {
    let (lab, broker) = with_kafka(ROWS, "");
    broker.create_topic(TOPIC);
    broker.configure_topic(TOPIC, "cleanup.policy", "compact");
    lab.catch_up();
    lab.sql("insert into t values (10); truncate t; insert into t values (2), (11)");
    assert_converges(&lab, &broker, "t");
    assert_eq!(ids(&broker, TOPIC), ["11", "2"]);
}

#[test]
fn a_topic_that_is_not_compacted_gets_no_such_tombstones() {
    let (lab, broker) = with_kafka(ROWS, "format = 'debezium'");
    lab.catch_up();
    lab.sql("truncate t");
    lab.catch_up();
    assert_eq!(broker.messages().len(), 9);
}

#[test]
fn the_keys_of_an_earlier_mask_go_in_each_topic_of_a_table() {
    let (lab, broker) = with_kafka(
        "create table t (id text, region text, primary key (id, region));
         insert into t values ('a', 'eu'), ('b', 'us')",
        &format!("{COMPACTED}\ntopic = '{{table}}.{{column.region}}'"),
    );
    lab.catch_up();
    lab.mask("t.id", "hash");
    lab.walmask(&["resync", "t"]).succeeded();
    lab.catch_up();
    assert_eq!([ids(&broker, "t.eu"), ids(&broker, "t.us")], [[hash("a")], [hash("b")]]);
}

#[test]
fn a_delete_finds_its_key_after_the_keys_schema_has_changed() {
    let registry = Server::start("registry.py", &[]);
    let avro = format!("format = 'avro'\nregistry = {{ urls = 'http://127.0.0.1:{}' }}", registry.port);
    for format in ["format = 'debezium'\nschemas = true", &avro] {
        let (lab, broker) = with_kafka(
            "create type kind as enum ('a'); create table t (id int, kind kind, primary key (id, kind));
             insert into t select generate_series(1, 9), 'a'",
            &format!("{format}\ncleanup_policy = 'compact'"),
        );
        lab.catch_up();
        for (migration, left) in
            [("alter type kind add value 'b'", 6), ("alter table t alter id type bigint", 3)]
        {
            lab.sql(migration);
            lab.sql(&format!("delete from t where id > {left}; update t set id = id"));
            lab.catch_up();
            assert_eq!(broker.compacted(TOPIC).len(), left, "{format}: {migration}");
        }
    }
}

#[test]
fn the_keys_of_another_table_and_another_pipeline_in_the_same_topic_stay() {
    let settings = format!("{COMPACTED}\ntopic = 'all'");
    let (lab, broker) = with_kafka(
        &format!("{ROWS}; create table u (id int primary key); insert into u values (20)"),
        &settings,
    );
    let neighbour = lab.neighbour("create table t (id int primary key); insert into t values (30)");
    neighbour.send_to(&broker, &settings);
    lab.catch_up();
    neighbour.catch_up();
    lab.sql("truncate t");
    lab.catch_up();
    assert_eq!(ids(&broker, "all"), ["20", "30"]);
}

#[test]
fn the_keys_that_a_copy_has_sent_without_a_stamp_go_too() {
    let (lab, broker) = with_kafka(ROWS, COMPACTED);
    lab.walmask(&["copy"]).succeeded();
    lab.sql("delete from t where id > 3");
    assert_converges(&lab, &broker, "t");
}

#[test]
fn a_key_that_returns_while_its_topic_is_read_keeps_its_row() {
    for delivery in ["at-least-once", "exactly-once"] {
        let (lab, broker) = with_kafka(ROWS, &format!("{COMPACTED}\ndelivery = '{delivery}'"));
        lab.sql("insert into t select generate_series(10, 3000)");
        let running = lab.stream();
        lab.sql("truncate t");
        let writer = Writer::start(&lab, |turn| format!("insert into t values ({turn})"));
        running.wait_for_log("sent tombstones");
        writer.stop();
        running.kill();
        assert_converges(&lab, &broker, "t");
    }
}

#[test]
fn a_delete_arrives_after_a_refused_schema_once_the_registry_takes_it() {
    let registry = Registry::start("avro");
    let (lab, broker) = registry.lab(ROWS, "{table}");
    let running = lab.stream();
    lab.sql("alter table t alter body type boolean using true; insert into t values (10)");
    running.wait_for_log("public.t is suspended");
    lab.sql("delete from t where id = 1");
    running.stop();

    registry.accept_anything();
    lab.catch_up();

    let sent = consume(&broker, "avro", "t", Some(&registry.url));
    assert_eq!(sent.iter().filter(|[key, value]| key["id"] == 1 && value["op"] == "d").count(), 1);
    assert_eq!(broker.compacted("t").len(), 9);
}

#[test]
fn a_table_comes_back_once_a_refused_migration_is_undone_and_moves_to_a_topic_of_its_own() {
    let registry = Registry::start("avro");
    let (lab, broker) = with_kafka(
        &format!("{ROWS}; create table u (id int primary key); insert into u values (1)"),
        &format!("format = 'avro'\ncleanup_policy = 'compact'\nregistry.urls = '{}'", registry.url),
    );
    let running = lab.stream();
    lab.sql("alter table t alter body type boolean using true; insert into t values (10)");
    running.wait_for_log("public.t is suspended");
    lab.sql("delete from t where id = 1; insert into u values (2)");
    running.wait_until("the other table", || broker.compacted("shop.public.u").len() == 2);
    lab.sql("alter table t alter body type text");
    running.wait_until("the backfill", || {
        broker.messages().iter().filter(|it| it.topic == TOPIC).count() >= 9 + 2 + 9
    });
    // The delete has brought its own tombstone.
    running.stop().never_says("warning[gap]").never_says("sent tombstones");
    lab.catch_up().never_says("sent tombstones");
    assert_eq!(broker.compacted(TOPIC).len(), 9);

    lab.sql("alter table t alter body type boolean using true");
    lab.try_catch_up().failed("schema-refused");
    let own =
        |table: &str| toml::Table::from_iter([(table.to_owned(), broker.prefixed("{table}.v2").into())]);
    lab.set("sinks.0.topics", own("public.tt"));
    lab.walmask(&["check"]).says("warning[unknown-table]").says("`public.t`");
    lab.set("sinks.0.topics", own("Public.T"));
    let count = |topic| broker.messages().iter().filter(|it| it.topic == topic).count();
    let of_the_other = count("shop.public.u");
    for _ in 0..2 {
        lab.catch_up();
        assert_eq!((count("t.v2"), count("shop.public.u")), (9, of_the_other));
    }
}

#[test]
fn a_table_s_new_topic_gets_no_change_from_before_its_migration() {
    let registry = Registry::start("avro");
    let (lab, broker) = registry.lab(ROWS, "{table}");
    lab.catch_up();
    // The second time, the sink's `topic` changes too.
    for (own, shared, new_type) in [("t.v2", "{table}", "boolean"), ("t.v3", "moved.{table}", "int")] {
        lab.sql("update t set body = null where id = 1");
        lab.sql(&format!("alter table t alter body type {new_type} using null"));
        lab.walmask(&["check"]).refused("schema-refused");

        lab.set("sinks.0.topic", broker.prefixed(shared));
        lab.set("sinks.0.topics", toml::Table::from_iter([("public.t".into(), broker.prefixed(own).into())]));
        lab.catch_up();

        let versions = registry.versions(&broker.prefixed(&format!("{own}-value")));
        assert_eq!((broker.compacted(own).len(), versions.len()), (9, 1), "{own}");
    }
    lab.set("sinks.0.topic", broker.prefixed("other.{table}"));
    lab.set("sinks.0.key_format", "json");
    lab.walmask(&["check"]).refused("target-mismatch").says("other `topics`");
}

#[test]
fn a_table_with_a_topic_of_its_own_keeps_its_deletes_when_the_others_move() {
    let (lab, broker) = with_kafka(ROWS, "format = 'debezium'");
    lab.set("sinks.0.topics", toml::Table::from_iter([("public.t".into(), broker.prefixed("own").into())]));
    lab.catch_up();
    lab.sql("delete from t where id = 1");

    lab.set("sinks.0.topic", broker.prefixed("other.{table}"));
    lab.catch_up();

    assert_eq!(broker.compacted("own").len(), 8);
    assert_eq!(broker.messages().len(), 9 + 2, "the table was sent again");
}

#[test]
fn a_suspended_table_with_a_topic_of_its_own_keeps_its_deletes_when_the_others_move() {
    let (lab, broker) = with_kafka(ROWS, "format = 'debezium'");
    lab.set("sinks.0.topics", toml::Table::from_iter([("public.t".into(), broker.prefixed("own").into())]));
    lab.catch_up();
    lab.sql("update t set body = repeat('n', 2000000) where id = 2; delete from t where id = 1");
    lab.try_catch_up().failed("message-too-large").says("public.t is suspended");

    lab.sql("update t set body = null");
    lab.set("sinks.0.topic", broker.prefixed("other.{table}"));
    lab.catch_up();

    assert_eq!(ops_by_key(&broker.messages())[r#"{"id":1}"#], "rd-");
    assert_eq!(broker.compacted("own").len(), 8);
}

#[test]
fn a_sweep_that_was_due_outlives_a_copy_that_is_interrupted() {
    let (lab, broker) = with_kafka(ROWS, COMPACTED);
    lab.set("masking.on_error", "stop");
    log_in_as_bo(&lab);
    broker.allow_for("bo", ("TOPIC", TOPIC), &["CREATE", "WRITE"]);
    lab.catch_up();
    lab.sql("truncate t; insert into t values (10), (11)");
    lab.try_catch_up().says("read the topic");

    lab.set("copy.mode", "append");
    let failpoints = lab.failpoints();
    let armed = failpoints.arm(Point::Committing, None, "crash");
    armed.wait_for_crash(lab.launch(&mut lab.command(&["copy"])));
    assert!(broker.messages().iter().any(|it| !it.headers.contains_key("walmask.generation")));

    broker.allow("bo", TOPIC, "READ");
    assert_converges(&lab, &broker, "t");
}

#[test]
fn a_sweep_that_was_due_spares_what_was_sent_with_tombstones_off() {
    let (lab, broker) = with_kafka(ROWS, COMPACTED);
    log_in_as_bo(&lab);
    broker.allow_for("bo", ("TOPIC", TOPIC), &["CREATE", "WRITE"]);
    lab.catch_up();
    lab.sql("truncate t; insert into t values (10)");
    lab.try_catch_up().says("read the topic");
    lab.set("sinks.0.tombstones", false);
    lab.catch_up();

    broker.allow("bo", TOPIC, "READ");
    lab.set("sinks.0.tombstones", true);
    lab.catch_up();

    assert!(ids(&broker, TOPIC).contains(&"10".to_owned()));
}

#[test]
fn a_topic_of_null_rows_is_swept_too() {
    let (lab, broker) = with_kafka(ROWS, &format!("{COMPACTED}\nflatten.deletes = 'null'"));
    lab.catch_up();
    lab.sql("truncate t; insert into t values (3)");
    lab.catch_up();
    assert_eq!(broker.compacted(TOPIC).len(), 1);
}

#[test]
fn a_resync_for_one_sink_includes_a_suspended_table() {
    let (lab, broker) = (Lab::start(ROWS), Broker::shared());
    lab.also_send_to(&broker, &format!("server_name = 'shop'\n{COMPACTED}"));
    lab.plugin("faulty", "faulty");
    lab.mask("t.body", "faulty.fail");
    lab.set("source.rescan_seconds", 0.1);
    let running = lab.stream();
    lab.sql("insert into t values (10, 'poison')");
    running.wait_for_log("warning[mask-failed]");
    // A try of walmask's own stops at its rehearsal, which is only a warning.
    let tries = || running.log().matches("error[mask-failed]").count();
    let before = tries();
    lab.walmask(&["resync", "--all", "--sink", "bus"]).succeeded();
    running.wait_until("the backfill to be tried", || tries() > before);

    lab.sql("delete from t where id in (1, 10)");
    running.stop();
    assert_converges(&lab, &broker, "t");
}
