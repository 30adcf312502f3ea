//! Confluent's Connect converters read walmask's messages, and walmask takes over the subjects that they registered.

use serde_json::{Value, json};

use super::confluent::Registry;
use super::debezium::fixture;

const KINDS: &str = "create table kinds (id int primary key, flag bool, small smallint, big bigint, single real,
                         price numeric(6,2), cash money, label text, blob bytea, day date, prices numeric(4,1)[]);
                     insert into kinds values (1, true, -7, 9007199254740993, 1.5, -12.5, 3, 'Zoë', '\\x00ff', '1970-01-03', '{1.5}');
                     insert into kinds (id) values (2)";
const DECIMAL: &str = "org.apache.kafka.connect.data.Decimal";

/// For each column, Connect's type with any logical name and scale, and the value of the first row.
fn read_kinds(format: &'static str) -> Value {
    let registry = Registry::start(format);
    let (lab, broker) = registry.lab(KINDS, "{table}");
    lab.catch_up();
    let (topic, messages) = (broker.prefixed("kinds"), broker.messages());
    assert_eq!(registry.to_connect((&topic, true), &messages[0].key)["payload"], json!({"id": 1}));
    let [full, empty] = [0, 1].map(|index| registry.to_connect((&topic, false), &messages[index].value));
    let nulls = empty["payload"]["after"].as_object().unwrap().values().filter(|it| it.is_null());
    assert_eq!(nulls.count(), 10, "{empty}");

    let columns = full["schema"]["fields"][1]["fields"].as_array().unwrap().iter().map(|field| {
        let name = field["field"].as_str().unwrap();
        let parts =
            [&field["type"], &field["name"], &field["parameters"]["scale"], &full["payload"]["after"][name]];
        (name, parts.into_iter().filter(|it| !it.is_null()).cloned().collect::<Value>())
    });
    columns.collect()
}

fn expected_kinds(day: Value, prices: Value) -> Value {
    json!({
        "id": ["int32", 1], "flag": ["boolean", true], "small": ["int16", -7], "big": ["int64", 9007199254740993_i64],
        "single": ["float", 1.5], "price": ["bytes", DECIMAL, "2", -12.5], "cash": ["bytes", DECIMAL, "2", 3.0],
        "label": ["string", "Zoë"], "blob": ["bytes", "AP8="], "day": day, "prices": prices,
    })
}

#[test]
fn connect_reads_avro_with_the_columns_types() {
    let expected = expected_kinds(json!(["int32", "io.debezium.time.Date", 2]), json!(["array", [1.5]]));
    assert_eq!(read_kinds("avro"), expected);
}

#[test]
fn connect_reads_protobuf_with_the_columns_types() {
    let prices = json!(["struct", "Decimal1Array", {"items": [{"value": 1.5}]}]);
    assert_eq!(read_kinds("protobuf"), expected_kinds(json!(["int32", 2]), prices));
}

/// Debezium has sent a row of the fixture's `kinds`, and walmask then sends it again, without a column in its middle.
fn take_over(format: &'static str, settings: &Value) {
    let registry = Registry::start(format);
    let (lab, broker) = registry.lab(&fixture("setup.sql"), "{table}");
    lab.set("sinks.0.server_name", "inventory");
    lab.set("source.tables", vec!["public.kinds"]);
    // Protobuf has no NULL in a repeated field, and proto3 leaves out a key of zero.
    lab.sql("update kinds set id = 0, ints = '{1,3}', words = '{a}'; alter table kinds drop small");
    let line = fixture("envelope-with-schemas.jsonl")
        .lines()
        .nth(1)
        .map(serde_json::from_str::<Value>)
        .unwrap()
        .unwrap();
    let (mut key, mut value) =
        (serde_json::from_str::<Value>(line["key"].as_str().unwrap()).unwrap(), line["value"].clone());
    key["payload"]["id"] = 0.into();
    let row = &mut value["payload"]["after"];
    (row["id"], row["ints"], row["words"]) = (0.into(), json!([1, 3]), json!(["a"]));
    let topic = broker.prefixed("kinds");
    let key = registry.send_from_connect((&topic, true), &key, settings);
    let value = registry.send_from_connect((&topic, false), &value, settings);

    lab.catch_up();

    let sent = broker.messages().remove(0);
    assert_eq!(sent.key, Some(key));
    // The id of Debezium's schema stands for a consumer that was built from it, and reads fields by number.
    let for_old_consumer = sent.value.clone().map(|bytes| [&value[..5], &bytes[5..]].concat());
    let read = |bytes| registry.to_connect((&topic, false), bytes)["payload"].take();
    let debezium_s = Some(value);
    let mut expected = read(&debezium_s);
    let old_consumer = (format == "protobuf").then_some(&for_old_consumer);
    for mut ours in [&sent.value].into_iter().chain(old_consumer).map(read) {
        for event in [&mut ours, &mut expected] {
            event["after"].as_object_mut().unwrap().remove("small");
        }
        assert_eq!((&ours["after"], &ours["op"]), (&expected["after"], &expected["op"]));
    }
    assert_eq!(registry.versions(&format!("{topic}-value")).len(), 2);
}

#[test]
fn a_decimal_key_has_the_bytes_that_debezium_gave_it() {
    for format in ["avro", "protobuf"] {
        let registry = Registry::start(format);
        let (lab, broker) = registry
            .lab("create table t (id numeric(10,0) primary key); insert into t values (42)", "{table}");
        lab.set("sinks.0.server_name", "shop");
        let parameters = json!({"scale": "0", "connect.decimal.precision": "10"});
        let id =
            json!({"field": "id", "type": "bytes", "name": DECIMAL, "version": 1, "parameters": parameters});
        let schema = json!({"type": "struct", "name": "shop.public.t.Key", "fields": [id]});
        let key = json!({"schema": schema, "payload": {"id": 42}});
        let key = registry.send_from_connect((&broker.prefixed("t"), true), &key, &json!({}));

        lab.catch_up();

        assert_eq!(broker.messages()[0].key, Some(key), "{format}");
    }
}

#[test]
fn debezium_s_avro_subjects_are_continued_with_the_same_keys() {
    take_over("avro", &json!({}));
}

#[test]
fn debezium_s_protobuf_subjects_are_continued_with_the_same_keys_and_numbers() {
    take_over("protobuf", &json!({}));
    take_over("protobuf", &json!({"wrapper.for.nullables": true}));
}
