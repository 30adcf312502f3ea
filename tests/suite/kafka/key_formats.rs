//! Keys that are one bare column or have an encoding of their own, and deletes that are null rows.

use serde_json::{Value, json};
use walmask::demo::scrape;

use super::{consume, with_kafka};
use crate::harness::kafka::Broker;
use crate::harness::python::Server;
use crate::harness::{Lab, hash};

const ROW: &str = "create table t (id serial primary key, name text); insert into t values (258, 'Ada')";

/// Gives each sink a topic for each table, under its name.
fn send_to_each(lab: &Lab, broker: &Broker, sinks: &[(&str, String)]) {
    for (index, (name, settings)) in sinks.iter().enumerate() {
        let add = if index == 0 { Lab::send_to } else { Lab::also_send_to };
        add(lab, broker, &format!("topic = '{name}.{{table}}'\npartitions = 1\n{settings}"));
        lab.set(&format!("sinks.{index}.name"), *name);
    }
}

fn registry_of(server: &Server) -> (String, String) {
    let url = format!("http://127.0.0.1:{}", server.port);
    (format!("registry = {{ urls = ['{url}'] }}"), url)
}

#[test]
fn a_key_has_the_bytes_that_connects_converters_give_it() {
    let registry = Server::start("registry.py", &[]);
    let avro = format!("format = 'avro'\n{}", registry_of(&registry).0);
    let (json, id) = ("format = 'debezium'", "key_column = 'id'");
    let with_schema = br#"{"schema":{"type":"int32","optional":false,"default":0},"payload":258}"#;
    let cases: [(_, _, &[u8]); 7] = [
        ("avro", format!("{avro}\nkey_format = 'json'"), br#"{"id":258}"#),
        ("bare", format!("{json}\n{id}"), b"258"),
        ("int", format!("{json}\n{id}\nkey_format = 'int32'"), &[0, 0, 1, 2]),
        ("long", format!("{avro}\n{id}\nkey_format = 'int64'"), &[0, 0, 0, 0, 0, 0, 1, 2]),
        ("schema", format!("{json}\n{id}\nschemas = true"), with_schema),
        ("struct", format!("{json}\nkey_format = 'string'"), b"Struct{id=258}"),
        ("wrapped", format!("{json}\n{id}\nkey_format = 'json-with-schema'"), with_schema),
    ];
    let (lab, broker) = (Lab::start(ROW), Broker::shared());
    send_to_each(&lab, &broker, &cases.clone().map(|(name, settings, _)| (name, settings)));
    lab.catch_up();

    let sent: Vec<_> = broker.messages().into_iter().map(|it| (it.topic, it.key.unwrap())).collect();
    assert_eq!(sent, cases.map(|(name, _, key)| (format!("{name}.t"), key.to_vec())));
    let subjects = scrape::get(([127, 0, 0, 1], registry.port).into(), "/subjects").unwrap().body;
    assert!(subjects.contains("avro.t-value") && !subjects.contains("-key"), "{subjects}");
}

#[test]
fn confluents_client_reads_bare_keys_and_null_rows() {
    let registry = Server::start("registry.py", &[]);
    let (setting, url) = registry_of(&registry);
    let (lab, broker) = (Lab::start(ROW), Broker::shared());
    lab.sql(r"create table blobs (id bytea primary key); insert into blobs values ('\x0102')");
    let common = format!("key_column = 'id'\nflatten = {{ deletes = 'null' }}\n{setting}");
    let formats = ["avro", "json-schema", "protobuf"];
    send_to_each(&lab, &broker, &formats.map(|format| (format, format!("format = '{format}'\n{common}"))));
    lab.catch_up();
    lab.sql("delete from t");
    lab.catch_up();

    let sent = broker.messages();
    for (format, key) in formats.into_iter().zip([json!(258), json!(258), json!({"id": 258})]) {
        let topic = format!("{format}.t");
        let expected = json!([[key, {"id": 258, "name": "Ada"}], [key, null], [key, null]]);
        assert_eq!(json!(consume(&broker, format, &topic, Some(&url))), expected, "{format}");
        let has_value: Vec<_> =
            sent.iter().filter(|it| it.topic == topic).map(|it| it.value.is_some()).collect();
        assert_eq!(has_value, [true, format == "json-schema", false], "{format}");
    }
    assert_eq!((&*sent[0].topic, &sent[0].key.as_ref().unwrap()[5..]), ("avro.blobs", &[1, 2][..]));
}

#[test]
fn a_bare_key_is_masked_and_a_changed_one_keeps_the_struct_in_its_headers() {
    let (lab, broker) = with_kafka(
        "create table t (id text primary key); insert into t values ('canary');
         create table keyless (n int); alter table keyless replica identity full; insert into keyless values (1)",
        "format = 'debezium'\nkey_column = 'id'\nkey_format = 'string'\npartitions = 1",
    );
    lab.mask("t.id", "hash");
    lab.catch_up();
    lab.sql("update t set id = 'canary2'");
    lab.catch_up();

    let (sent, old, new) = (broker.messages(), hash("canary"), hash("canary2"));
    let keys: Value = sent.iter().map(|it| it.key_text()).collect();
    assert_eq!(keys, json!([null, old, old, old, new]));
    assert_eq!(sent[4].headers["__debezium.oldkey"], json!({"id": old}).to_string());
}

#[test]
fn preflight_refuses_a_table_that_the_key_does_not_fit() {
    let (lab, broker) = with_kafka(
        "create table t (id bigint, region text, name text, primary key (region, id)); insert into t values (1, 'eu')",
        "format = 'debezium'\nkey_column = 'name'",
    );
    let check = || lab.walmask(&["check"]);
    check().refused("unknown-column").says("the key of public.t is (region, id)");
    lab.set("sinks.0.key_column", "id");
    check().refused("unique-collision").says("allow_key_collisions");
    lab.set("sinks.0.allow_key_collisions", true);
    lab.set("sinks.0.key_format", "int32");
    check().refused("bad-value").says("public.t.id");
    lab.unset("sinks.0.key_column");
    check().refused("missing-key").says("`key_column`");
    lab.set("sinks.0.format", "json");
    check().refused("bad-value").says("`key_format` works only with");

    lab.set("sinks.0.format", "debezium");
    lab.set("sinks.0.key_column", "id");
    lab.set("sinks.0.key_format", "json");
    lab.catch_up();
    assert_eq!(broker.messages()[0].key_text(), Some("1"));
}

#[test]
fn a_topic_keeps_the_form_of_its_keys() {
    let (lab, broker) = with_kafka(ROW, "format = 'debezium'");
    lab.catch_up();
    lab.set("sinks.0.key_format", "string");
    lab.walmask(&["check"]).refused("target-mismatch").says("with no `key_format`");
    // It is what the topic has already.
    lab.set("sinks.0.key_format", "json");
    lab.set("sinks.0.key_column", "id");
    lab.try_catch_up().refused("target-mismatch").says("with no `key_column`");

    lab.set("sinks.0.topic", broker.prefixed("v2.{table}"));
    lab.catch_up();
    let sent = broker.messages();
    assert_eq!(sent.iter().map(|it| it.key_text().unwrap()).collect::<Vec<_>>(), [r#"{"id":258}"#, "258"]);
    lab.unset("sinks.0.key_column");
    lab.walmask(&["check"]).refused("target-mismatch").says("with key_column = \"id\"");
}
