//! Schemas that are refused, looked up or out of reach.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use walmask::demo::scrape;

use super::confluent::Registry;
use super::{consume, with_kafka};
use crate::harness::Lab;
use crate::harness::kafka::Broker;
use crate::harness::kafka_server::free_port;
use crate::harness::python::Server;

const ROWS: &str = "create table t (id int primary key, n numeric); insert into t values (1, 1)";

fn with_registry(format: &str, ports: &[u16]) -> (Lab, Broker) {
    let urls: Vec<_> = ports.iter().map(|port| format!("http://127.0.0.1:{port}")).collect();
    with_kafka(ROWS, &format!("format = '{format}'\nregistry = {{ urls = {urls:?} }}"))
}

#[test]
fn check_names_the_column_of_an_incompatible_change_and_registers_nothing() {
    for (format, reason) in
        [("avro", "reader"), ("protobuf", "KIND_CHANGED"), ("json-schema", "SUBSCHEMAS_CHANGED")]
    {
        let registry = Registry::start(format);
        let (lab, _broker) = registry.lab(
            "create table t (id int primary key, wide int, n text); insert into t values (1)",
            "{table}",
        );
        lab.walmask(&["check"]).succeeded();
        assert_eq!(registry.report()["subjects"], json!({}));
        lab.catch_up();
        lab.sql("alter table t alter wide type bigint, alter n type boolean using true");

        let refused = lab.walmask(&["check"]).refused("schema-refused");
        refused.says("t-value").says("public.t.n has another type").never_says("t.wide").says(reason);
    }
}

#[test]
fn check_refuses_a_url_with_a_wrong_path() {
    let registry = Server::start("registry.py", &[]);
    let (lab, _broker) = with_registry("avro", &[]);
    lab.set("sinks.0.registry.urls", format!("http://127.0.0.1:{}/api", registry.port));
    lab.walmask(&["check"]).refused("bad-value").says("/api is not a schema registry");
}

#[test]
fn an_incompatible_change_holds_only_its_table_until_that_gets_a_new_topic() {
    let registry = Registry::start("avro");
    let (lab, broker) = registry.lab(&format!("{ROWS}; create table other (id int primary key)"), "{table}");
    let count = |topic| broker.messages().iter().filter(|message| message.topic == topic).count();
    lab.catch_up();
    let running = lab.stream();
    lab.sql("insert into t values (2, 2), (3, 3)");
    running.wait_until("the rows from before the change", || count("t") == 3);
    lab.sql("alter table t alter n type boolean using true; insert into t values (4, false)");
    running.wait_for_log("public.t.n has another type");
    lab.sql("delete from t where id = 3; insert into other values (1)");
    running.wait_until("the other table's row", || count("other") == 1);
    let log = running.log();
    running.stop();

    let remedy = log.split_once("by adding `").and_then(|(_, rest)| rest.split_once('`')).unwrap().0;
    lab.set("sinks.0.topics", remedy.parse::<toml::Table>().unwrap()["topics"].clone());
    lab.walmask(&["check"]).succeeded();
    lab.catch_up();

    let mut rows = BTreeMap::new();
    for [key, value] in consume(&broker, "avro", "t.v2", Some(&registry.url)) {
        rows.insert(key["id"].to_string(), value["after"]["n"].clone());
    }
    rows.retain(|_, n| !n.is_null());
    assert_eq!(json!(rows), json!({"1": true, "2": true, "4": false}));
    assert_eq!([count("t"), count("other")], [3, 1]);
}

#[test]
fn a_registry_that_is_down_is_passed_over_or_waited_for_and_asked_once_a_schema() {
    let ports = [free_port(), free_port()];
    let (lab, broker) = with_registry("avro", &ports);
    let running = lab.spawn();
    running.wait_for_log("cannot reach the schema registry");

    let registry = Server::start("registry.py", &["--port", &ports[1].to_string()]);
    running.wait_for_log("streaming from");
    lab.sql("insert into t values (2)");
    lab.sql("comment on column t.n is 'announces the table again'; analyze t; insert into t values (3)");
    running.wait_until("every row", || broker.messages().len() == 3);
    let report = scrape::get(([127, 0, 0, 1], registry.port).into(), "/report").unwrap().body;
    assert_eq!(serde_json::from_str::<Value>(&report).unwrap()["posts"].as_array().unwrap().len(), 2);
}

#[test]
fn a_lookup_registers_nothing_and_finds_what_schemas_prints() {
    let registry = Registry::start("protobuf");
    let (lab, broker) = registry.lab(ROWS, "{table}");
    lab.set("sinks.0.registry.mode", "lookup");
    lab.try_catch_up().failed("schema-refused").says("walmask schemas");
    assert_eq!(registry.report()["subjects"], json!({}));

    registry.register(lab.walmask(&["schemas"]).succeeded().stdout.lines());
    lab.catch_up();
    assert_eq!(broker.messages()[0].value.as_ref().unwrap()[..6], [0, 0, 0, 0, 2, 0]);

    lab.sql("alter table t add note text");
    lab.set("masking.unlisted", "keep");
    lab.walmask(&["check"]).refused("schema-refused").says("public.t.note is new").says("walmask schemas");
    assert_eq!(registry.register(lab.walmask(&["schemas"]).succeeded().stdout.lines()), [1, 3]);
    lab.walmask(&["check"]).succeeded();
}

#[test]
fn a_number_that_a_decimal_lacks_is_an_error_and_not_a_null() {
    let registry = Registry::start("avro");
    let (lab, broker) = registry.lab(ROWS, "{table}");
    lab.sql("update t set n = 'NaN'");
    lab.try_catch_up().failed("value-unsupported").says("public.t.n");

    lab.set("sinks.0.decimal", "string");
    lab.catch_up();
    assert!(memchr::memmem::find(broker.messages()[0].value.as_ref().unwrap(), b"\x06NAN").is_some());
}

#[test]
fn the_schema_of_a_masked_enum_lists_only_labels_that_are_results() {
    let registry = Server::start("registry.py", &[]);
    let (lab, _broker) = with_registry("avro", &[registry.port]);
    lab.sql("create type mood as enum ('calm', 'canary'); alter table t add fixed mood, add nulled mood[]");
    lab.mask("t.fixed", "redact");
    lab.mask("t.nulled", "null");
    lab.walmask(&["schemas"]).succeeded().says("calm").never_says("canary");
}
