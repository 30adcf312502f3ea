//! Other people's clients read what the broker was sent.

use std::process::Command;

use serde_json::{Value, json};

use super::confluent::Registry;
use super::consume;
use crate::harness::kafka::Broker;
use crate::harness::{Lab, Running};

const TOPIC: &str = "shop.public.items";
const ITEMS: &str = r#"
    create table items (id int primary key, secret text, gone int, "e mail" text not null, e_mail smallint,
                        price numeric(6,2), amount numeric, tags text[], ratio float8, day date, blob bytea);
    alter table items drop gone;
    insert into items values (1, 'canary', 'canary', -3, -12.5, 0.5, '{a,NULL}', 0.25, '1970-01-03', '\x00ff')"#;

/// A copied row, an added NOT NULL column, a row that has it, and a delete.
fn deliver(format: &str, settings: &str) -> Broker {
    let (lab, broker) = (Lab::start(ITEMS), Broker::shared());
    lab.send_to(&broker, &format!("format = '{format}'\nserver_name = 'shop'\npartitions = 1\n{settings}"));
    lab.rules(
        "[[rules]]\ntables = ['public.items']\nkeep = ['*', 'added']\nomit = ['secret']\noptional = true
         mask = [{ columns = ['\"e mail\"'], with = 'redact' }]",
    );
    lab.catch_up();
    lab.sql("delete from items; alter table items add added boolean not null");
    lab.sql(r#"insert into items (id, "e mail", tags, added) values (2, 'canary', '{}', true)"#);
    lab.catch_up();

    broker.assert_nowhere("canary");
    let mut kcat = Command::new("kcat");
    kcat.args([
        "-C",
        "-b",
        &broker.address,
        "-t",
        &broker.prefixed(TOPIC),
        "-c",
        "4",
        "-q",
        "-f",
        "%h %K %S\n",
    ]);
    let sizes = broker.messages().into_iter().map(|message| {
        let size = |part: &Option<Vec<u8>>| part.as_ref().map_or(-1, |bytes| bytes.len() as i64);
        let stamp = &message.headers["walmask.generation"];
        let (key, value) = (size(&message.key), size(&message.value));
        format!("walmask.id={},walmask.generation={stamp} {key} {value}\n", message.id())
    });
    assert_eq!(Running::start(&mut kcat).wait().succeeded().stdout, sizes.collect::<String>());
    broker
}

/// Gives the rows of the copy and of the insert.
fn read_back(format: &str, broker: &Broker, registry: Option<&str>) -> [Value; 2] {
    let messages = consume(broker, format, TOPIC, registry);
    let summary: Vec<_> = messages.iter().map(|[key, value]| json!([key["id"], value["op"]])).collect();
    assert_eq!(json!(summary), json!([[1, "r"], [1, "d"], [1, null], [2, "c"]]));
    assert_eq!(messages[3][1]["after"]["added"], true);
    assert_eq!(messages[3][1]["source"]["table"], "items");
    [0, 3].map(|index| messages[index][1]["after"].clone())
}

fn through_registry(format: &'static str) -> [Value; 2] {
    let registry = Registry::start(format);
    let broker = deliver(format, &format!("registry.urls = '{}'", registry.url));

    let subjects = registry.report()["subjects"].take();
    let versions =
        |role: &str| subjects[broker.prefixed(&format!("{TOPIC}-{role}"))].as_array().unwrap().len();
    assert_eq!([versions("key"), versions("value")], [1, 2]);
    assert!(!subjects.to_string().contains("secret"));
    read_back(format, &broker, Some(&registry.url))
}

#[test]
fn json_is_read_across_an_added_column() {
    let [copied, _] = read_back("json", &deliver("json", ""), None);
    assert_eq!((&copied["price"], &copied["e mail"]), (&json!("-12.50"), &json!("***MASKED***")));
}

#[test]
fn debezium_and_json_schema_are_read_alike_across_an_added_column() {
    let rows = read_back("debezium", &deliver("debezium", ""), None);
    let expected = json!({
        "id": 1, "e mail": "***MASKED***", "e_mail": -3, "price": "+x4=", "amount": {"scale": 1, "value": "BQ=="},
        "tags": ["a", null], "ratio": 0.25, "day": 2, "blob": "AP8=",
    });
    assert_eq!(rows[0], expected);
    assert_eq!(through_registry("json-schema"), rows);
}

#[test]
fn avro_is_read_across_an_added_column() {
    let [copied, inserted] = through_registry("avro");
    let expected = json!({
        "id": 1, "e_mail_4": "***MASKED***", "e_mail": -3, "price": "-12.50", "amount": {"scale": 1, "value": "BQ=="},
        "tags": ["a", null], "ratio": 0.25, "day": 2, "blob": "AP8=",
    });
    assert_eq!(copied, expected);
    assert_eq!((&inserted["tags"], &inserted["price"]), (&json!([]), &Value::Null));
}

#[test]
fn protobuf_is_read_across_an_added_column() {
    let [copied, inserted] = through_registry("protobuf");
    let expected = json!({
        "id": 1, "e_mail_4": "***MASKED***", "e_mail": -3, "price": {"value": "+x4=", "precision": 6, "scale": 2},
        "amount": {"scale": 1, "value": "BQ=="}, "tags": {"items": [{"value": "a"}, {}]}, "ratio": 0.25, "day": 2,
        "blob": "AP8=",
    });
    assert_eq!(copied, expected);
    assert_eq!(inserted, json!({"id": 2, "e_mail_4": "***MASKED***", "tags": {}, "added": true}));
}

#[test]
fn redacted_and_flattened_customers_reach_a_python_consumer_whole() {
    let broker = Broker::shared();
    let lab = Lab::start(
        "create table customers (id serial primary key, name text, email varchar(100), ssn varchar(11), phone varchar(20));
         insert into customers values (1, 'Ada', 'ada@example.test', '123-45-6789', '555-0100')",
    );
    let flatten = "flatten = { add_fields = ['op', 'table'], deletes = 'rewrite' }";
    lab.send_to(
        &broker,
        &format!("format = 'debezium'\ntopic = 'inventory.{{schema}}.{{table}}'\npartitions = 1\n{flatten}"),
    );
    ["email", "ssn", "phone"]
        .into_iter()
        .for_each(|column| lab.mask(&format!("customers.{column}"), "redact"));
    lab.catch_up();

    let row = json!({
        "id": 1, "name": "Ada", "email": "***MASKED***", "ssn": "***MASKED***", "phone": "***MASKED***",
        "__deleted": "false", "__op": "r", "__table": "customers",
    });
    assert_eq!(consume(&broker, "debezium", "inventory.public.customers", None), [[json!({"id": 1}), row]]);
}

/// librdkafka's threads use OpenSSL, and one may still be ending at exit. A clean-up there would corrupt the heap.
#[cfg(target_os = "linux")]
#[test]
fn openssl_is_not_torn_down_at_exit() {
    let (lab, broker) = (Lab::start("create table items (id int primary key, secret text)"), Broker::mock(1));
    lab.mask("items.secret", "redact");
    lab.send_to(&broker, "");
    lab.env("PGSSLMODE", "disable");
    lab.write(
        "probe.c",
        r#"#include <openssl/crypto.h>
           #include <stdio.h>
           __attribute__((destructor)) static void probe(void) {
               fputs(OPENSSL_init_crypto(0, NULL) ? "OpenSSL is up\n" : "OpenSSL is gone\n", stderr);
           }"#,
    );
    let mut compiler = Command::new("cc");
    compiler.current_dir(lab.path("")).args(["-shared", "-fPIC", "-o", "probe.so", "probe.c", "-lcrypto"]);
    Running::start(&mut compiler).wait().succeeded();

    lab.launch(lab.command(&["check"]).env("LD_PRELOAD", lab.path("probe.so"))).wait().says("OpenSSL is up");
}
