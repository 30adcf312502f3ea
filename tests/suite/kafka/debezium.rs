//! Against what Debezium itself wrote. See `tests/fixtures/debezium`.

use std::fs;

use serde_json::{Value, json};

use super::{ops_by_key, pairs, with_kafka};
use crate::harness::kafka::Broker;
use crate::harness::{Event, Lab};

pub fn fixture(name: &str) -> String {
    fs::read_to_string(format!("{}/tests/fixtures/debezium/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// Blanks what differs from run to run, once it is known to be there.
fn settle(mut value: Value) -> Value {
    let event = if value.get("payload").is_some() { &mut value["payload"] } else { &mut value };
    if event.get("source").is_some() {
        for path in
            ["/ts_ms", "/ts_us", "/ts_ns", "/source/ts_ms", "/source/ts_us", "/source/ts_ns", "/source/lsn"]
        {
            assert!(event.pointer_mut(path).unwrap().take().is_i64(), "{path}");
        }
        let [version, sequence, transaction] =
            ["version", "sequence", "txId"].map(|key| event["source"][key].take());
        assert!(version.is_string() && sequence.is_string() && (transaction.is_i64() || event["op"] == "r"));
        event["source"]["db"] = "shop".into();
        // Which marker a row gets depends on which table's backfill ends first.
        event["source"]["snapshot"] = (event["source"]["snapshot"] != "false").into();
    }
    value
}

/// Runs a fixture's statements, each in its own transaction, around the snapshot.
fn play(stem: &str, configure: impl FnOnce(&Lab)) -> Lab {
    let lab = Lab::start(&fixture(&format!("{stem}setup.sql")));
    configure(&lab);
    lab.catch_up();
    let changes = fixture(&format!("{stem}changes.sql"));
    let code: Vec<_> = changes.lines().map(|line| line.split("--").next().unwrap()).collect();
    code.join("\n").split_terminator(';').for_each(|statement| drop(lab.sql(statement)));
    lab.catch_up();
    lab
}

/// As Debezium would have written it with this `topic.prefix`.
fn reference(name: &str, server_name: &str) -> Vec<Value> {
    let mut lines: Vec<Value> = fixture(name)
        .replace("inventory", server_name)
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    lines.sort_by_key(|line| line["topic"].to_string());
    lines
}

#[track_caller]
fn assert_matches(stem: &str, name: &str, settings: &str, configure: impl FnOnce(&Lab)) {
    let broker = Broker::shared();
    let expected = reference(name, &broker.prefixed("inventory"));
    play(stem, |lab| {
        let common = "format = 'debezium'\ntopic = 'inventory.{schema}.{table}'\npartitions = 1";
        lab.send_to(&broker, &format!("{common}\n{settings}"));
        configure(lab);
    });

    let sent = broker.messages();
    for (message, mut line) in sent.iter().zip(expected.clone()) {
        assert_eq!(
            (&*broker.prefixed(&message.topic), message.key_text()),
            (line["topic"].as_str().unwrap(), line["key"].as_str())
        );
        assert_eq!(settle(message.json()), settle(line["value"].take()));
    }
    assert_eq!(sent.len(), expected.len());
}

#[test]
fn envelopes_match_the_reference() {
    assert_matches("", "envelope.jsonl", "", |_| ());
}

#[test]
fn envelopes_with_schemas_match_the_reference() {
    assert_matches("", "envelope-with-schemas.jsonl", "schemas = true", |_| ());
}

#[test]
fn flattened_and_masked_rows_match_the_reference() {
    assert_matches(
        "",
        "flat-masked.jsonl",
        "flatten = { add_fields = ['op', 'table'], deletes = 'rewrite' }",
        |lab| {
            lab.set("source.tables", vec!["public.customers"]);
            lab.mask("customers.email", "redact");
            lab.mask("customers.age", "redact");
        },
    );
}

#[test]
fn rarer_types_keys_and_placeholders_match_the_reference() {
    assert_matches("rare-", "rare-with-schemas.jsonl", "schemas = true\ntruncates = true", |_| ());
}

#[test]
fn a_file_has_each_value_of_the_reference_as_a_line() {
    let lab = play("", |lab| {
        lab.set("sinks.0.format", "debezium");
        lab.set("sinks.0.server_name", "inventory");
    });

    let values =
        reference("envelope.jsonl", "inventory").into_iter().map(|mut line| settle(line["value"].take()));
    let written: Vec<_> = lab.events().into_iter().map(|event| settle(event.json)).collect();
    assert_eq!(written, values.filter(|value| !value.is_null()).collect::<Vec<_>>());
}

#[test]
fn a_copy_of_many_batches_marks_only_its_ends() {
    let lab = Lab::start(
        "create table a (id int primary key); insert into a select generate_series(1, 4096);
         create table b (id int primary key); insert into b select generate_series(1, 2049);
         create table c (id int primary key)",
    );
    lab.set("sinks.0.format", "debezium");
    let marks = |events: Vec<Event>| -> Vec<_> {
        let marks = events.iter().map(|it| it.json["source"]["snapshot"].as_str().unwrap().to_owned());
        marks
            .enumerate()
            .filter(|(_, mark)| mark != "true")
            .map(|(row, mark)| format!("{row} {mark}"))
            .collect()
    };
    lab.walmask(&["copy"]).succeeded();
    let expected = ["0 first", "4095 last_in_data_collection", "4096 first_in_data_collection", "6144 last"];
    assert_eq!(marks(lab.events()), expected);

    // Under `run`, tables end in any order.
    let lab =
        Lab::start("create table a (id int primary key); insert into a select generate_series(1, 6000)");
    lab.set("sinks.0.format", "debezium");
    lab.catch_up();
    assert_eq!(marks(lab.events()), ["0 first", "5999 last"]);
}

#[test]
fn decimals_can_be_strings_or_doubles() {
    for (mode, expected) in
        [("string", json!(["12.50", "NAN", "-1234.56"])), ("double", json!([12.5, "NaN", -1234.56]))]
    {
        let lab = Lab::start("create table t (id int primary key, a numeric(6,2), b numeric, c money)");
        lab.sql("insert into t values (1, 12.5, 'NaN', -1234.56)");
        lab.set("sinks.0.format", "debezium");
        lab.set("sinks.0.decimal", mode);

        let [event] = lab.deliver();
        assert_eq!(json!(["a", "b", "c"].map(|column| event.after(column))), expected);
    }
}

#[test]
fn a_rows_changes_in_one_transaction_have_rising_positions() {
    let lab = Lab::start("create table t (id int primary key, n int)");
    lab.set("sinks.0.format", "debezium");
    lab.catch_up();
    lab.sql("insert into t values (1, 1); update t set n = 2");

    let [insert, update] = lab.deliver().map(|event| event.json["source"]["lsn"].as_u64().unwrap());
    assert!(insert < update);
}

#[test]
fn a_null_from_before_a_column_became_not_null_stays_null() {
    let (lab, broker) =
        with_kafka("create table t (id int primary key, n int)", "format = 'debezium'\nschemas = true");
    lab.catch_up();
    lab.sql("insert into t values (1, null)");
    lab.sql("update t set n = 0; alter table t alter n set not null");
    lab.catch_up();

    let insert = broker.messages()[0].json();
    assert_eq!(insert["payload"]["after"], json!({"id": 1, "n": null}));
    assert_eq!(insert["schema"]["fields"][1]["fields"][1]["optional"], true);
}

#[test]
fn a_flattened_delete_is_a_tombstone_or_nothing_or_both_forms() {
    for (settings, expected) in [
        ("flatten = { add_fields = 'op' }", "r-"),
        ("flatten = { add_fields = 'op', deletes = 'drop' }", "r"),
        ("flatten = { add_fields = 'op', deletes = 'rewrite' }\ntombstones = true", "rd-"),
        ("tombstones = false", "rd"),
    ] {
        let schema = "create table t (id int primary key); insert into t values (1)";
        let (lab, broker) = with_kafka(schema, &format!("format = 'debezium'\n{settings}"));
        lab.catch_up();
        lab.sql("delete from t");
        lab.catch_up();

        assert_eq!(ops_by_key(&broker.messages()), pairs([(r#"{"id":1}"#, expected)]), "{settings}");
    }
}

#[test]
fn added_fields_take_debeziums_names() {
    let lab = Lab::start("create table t (id int primary key); insert into t values (1)");
    lab.set("sinks.0.format", "debezium");
    lab.set("sinks.0.flatten.add_fields", vec!["source.ts_ms", "ts_ms", "schema:place"]);

    let [event] = lab.deliver();
    let names: Vec<_> = event.json.as_object().unwrap().keys().collect();
    assert_eq!(names, ["__deleted", "__place", "__source_ts_ms", "__ts_ms", "id"]);
    assert_eq!(event.json["__place"], "public");
}
