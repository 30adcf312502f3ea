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

/// Each message of topic `t` as its key's `id` and its operation, with `-` for a tombstone.
fn history(registry: &Registry, broker: &Broker, format: &str) -> String {
    let messages = consume(broker, format, "t", Some(&registry.url));
    let shown =
        messages.iter().map(|[key, value]| format!("{}{}", key["id"], value["op"].as_str().unwrap_or("-")));
    Vec::from_iter(shown).join(" ")
}

#[test]
fn the_deletes_of_a_refused_migration_arrive_once_it_is_undone() {
    for (format, truncates, expected) in [
        ("avro", false, "1r 2r 1d 1- 2d 2- 3r 4r"),
        ("protobuf", false, "1r 2r 1d 1- 2d 2- 3r 4r"),
        ("avro", true, "1r 2r 1- 2- nullt 3r 4r"),
    ] {
        let registry = Registry::start(format);
        let (lab, broker) = registry.lab(&format!("{ROWS}, (2, 2)"), "{table}");
        lab.set("sinks.0.truncates", truncates);
        lab.catch_up();
        lab.sql("alter table t alter n type boolean using true; insert into t values (3)");
        lab.sql("delete from t where id = 1; update t set id = 4 where id = 2");
        lab.try_catch_up().failed("schema-refused");

        lab.sql("alter table t alter n type numeric using 1");
        lab.catch_up().never_says("skipped");

        assert_eq!(history(&registry, &broker, format), expected, "{format}");
        assert_eq!(registry.versions(&broker.prefixed("t-value")).len(), 1);
    }
}

#[test]
fn a_waiting_delete_keeps_the_values_that_fit_and_one_whose_key_does_not_is_reported() {
    let registry = Registry::start("avro");
    let (lab, broker) = registry.lab(
        "create table t (id int primary key, n int, note text); alter table t replica identity full;
         insert into t values (1, 1, 'kept'), (2, 2, null)",
        "{table}",
    );
    // A suspension would leave a delete only its key.
    lab.set("masking.on_error", "stop");
    lab.catch_up();
    lab.sql("alter table t alter id type text, alter n type boolean using true");
    lab.sql("insert into t values ('x'); delete from t where id <> '2'");
    lab.try_catch_up().failed("schema-refused");

    lab.sql("alter table t alter id type int using id::int, alter n type int using 0");
    lab.walmask(&["resync", "public.t"]).succeeded();
    lab.catch_up().says("warning[gap]").says("do not fit its present key");

    assert_eq!(history(&registry, &broker, "avro"), "1r 2r 1d 1- 2r");
    let before = &consume(&broker, "avro", "t", Some(&registry.url))[2][1]["before"];
    assert_eq!(*before, json!({"id": 1, "n": null, "note": "kept"}));
    assert_eq!(broker.compacted("t").len(), 1);
}

#[test]
fn a_run_that_stops_at_a_refused_migration_goes_on_once_it_is_undone() {
    let registry = Registry::start("avro");
    let (lab, broker) = registry.lab(ROWS, "{table}");
    lab.set("masking.on_error", "stop");
    lab.catch_up();
    lab.sql(
        "alter table t alter n type boolean using true; insert into t values (2); delete from t where id = 1",
    );
    lab.try_catch_up().failed("schema-refused").says("undo the migration, and run `walmask resync public.t`");
    lab.walmask(&["resync", "public.t"]).succeeded();
    lab.try_catch_up().failed("schema-refused");
    assert_eq!(broker.messages().len(), 1);

    lab.sql("alter table t alter n type numeric using 1");
    lab.walmask(&["resync", "public.t"]).succeeded();
    lab.catch_up().says("inserts and updates are skipped").never_says("warning[gap]");

    assert_eq!(history(&registry, &broker, "avro"), "1r 1d 1- 2r");
}

#[test]
fn a_lookup_needs_no_schema_for_the_columns_between_two_migrations() {
    for on_error in ["suspend-table", "stop"] {
        let registry = Registry::start("avro");
        let (lab, broker) = registry.lab(ROWS, "{table}");
        let register = || registry.register(lab.walmask(&["schemas"]).succeeded().stdout.lines());
        lab.set("sinks.0.registry.mode", "lookup");
        lab.set("masking.on_error", on_error);
        lab.set("masking.unlisted", "keep");
        register();
        lab.catch_up();
        lab.sql("alter table t add a text; insert into t values (2); delete from t where id = 1");
        lab.try_catch_up().failed("schema-refused").says("run `walmask resync public.t` if");

        lab.sql("alter table t add b text");
        register();
        if on_error == "stop" {
            lab.walmask(&["resync", "public.t"]).succeeded();
        }
        lab.catch_up().never_says("warning[gap]");

        assert_eq!(history(&registry, &broker, "avro"), "1r 1d 1- 2r", "{on_error}");
    }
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
