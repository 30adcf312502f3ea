//! The Kafka sink and its formats.

mod clients;
mod compaction;
mod confluent;
mod converters;
mod debezium;
mod exactly_once;
mod faults;
mod key_formats;
mod keys;
mod logins;
mod registry;
mod resync;
mod schema_evolution;
mod security;
mod settings;
mod topics;

use std::collections::BTreeMap;

use serde_json::Value;

use crate::harness::kafka::{Broker, Message};
use crate::harness::{Lab, Running, python};

/// A lab whose only sink sends to Kafka, with topics named `shop.<schema>.<table>` unless `settings` differ.
fn with_kafka(schema: &str, settings: &str) -> (Lab, Broker) {
    let (lab, broker) = (Lab::start(schema), Broker::shared());
    lab.send_to(&broker, &format!("server_name = 'shop'\n{settings}"));
    (lab, broker)
}

/// Each key's operations in order, with `-` for a tombstone.
fn ops_by_key(messages: &[Message]) -> BTreeMap<String, String> {
    let mut ops = BTreeMap::<_, String>::new();
    for message in messages {
        let value = message.json();
        *ops.entry(message.key_text().unwrap_or("none").to_owned()).or_default() +=
            value["op"].as_str().or(value["__op"].as_str()).unwrap_or("-");
    }
    ops
}

fn pairs<const N: usize>(pairs: [(&str, &str); N]) -> BTreeMap<String, String> {
    pairs.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

/// The key and value of each message in a topic of one partition, as Confluent's Python client reads them.
#[track_caller]
fn consume(broker: &Broker, format: &str, topic: &str, registry: Option<&str>) -> Vec<[Value; 2]> {
    let mut script = python::script("consume.py");
    let output =
        Running::start(script.args([&broker.address, format, &broker.prefixed(topic)]).args(registry))
            .wait()
            .succeeded();
    output.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}
