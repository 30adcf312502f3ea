//! Settings that are refused before anything is sent, and those that change where it goes.

use std::fs;

use serde_json::Value;

use crate::harness::Lab;
use crate::harness::kafka::Broker;

#[test]
fn settings_that_would_lose_or_reorder_changes_or_make_no_sense_are_refused() {
    let (lab, broker) = (Lab::start("create table t (id int primary key, __op text)"), Broker::shared());
    for (settings, code, said) in [
        ("properties = { acks = 1 }", "bad-value", "lose changes"),
        ("properties = { 'topic.Request.Required.Acks' = '0' }", "bad-value", "lose changes"),
        ("properties = { enable.idempotence = false }", "bad-value", "reorder"),
        ("properties = { 'delivery.timeout.ms' = 500 }", "bad-value", "overtake"),
        ("properties = { 'delivery.report.only.error' = true }", "bad-value", "reports"),
        ("properties = { partitioner = 'random' }", "bad-value", "partitions"),
        ("properties = { 'test.mock.num.brokers' = 1 }", "bad-value", "no real broker"),
        ("properties = { 'max.in.flight' = 9 }", "bad-value", "max.in.flight"),
        ("properties = { retries = 0 }", "bad-value", "retries"),
        ("properties = { 'sasl.jaas.config' = 'a-secret' }", "bad-value", "librdkafka's names"),
        ("topic = '{tabel}'", "bad-value", "{table}"),
        ("partitions = 1.5", "bad-value", "whole number"),
        ("flatten = true", "bad-value", "other than \"json\""),
        ("cleanup_policy = 'compact'\ntruncates = true", "bad-value", "no key"),
        ("topic = '{column.id}'\ntruncates = true", "bad-value", "no row"),
        ("format = 'avro'", "missing-key", "registry"),
        ("format = 'avro'\nregistry = { urls = 'http://ada:a-secret@127.0.0.1' }", "bad-value", "`username`"),
        ("format = 'debezium'\nflatten = { add_fields = ['tabel'] }", "bad-value", "did you mean `table`"),
        ("format = 'debezium'\nflatten = { add_fields = ['op'] }", "bad-value", "`__op`"),
    ] {
        lab.send_to(&broker, settings);
        lab.walmask(&["check"]).refused(code).says(said).never_says("a-secret");
    }
    lab.send_to(&broker, "properties = { acks = 'ALL', linger.ms = 1 }");
    lab.walmask(&["check"]).succeeded();
    lab.set("sinks.0.topic", "..");
    lab.walmask(&["check"]).refused("bad-topic").says("no topic named");
}

#[test]
fn status_needs_neither_the_brokers_nor_their_password() {
    // A mock, because the broker must go away.
    let (lab, broker) = (Lab::start("create table t (id int primary key)"), Broker::mock(1));
    lab.send_to(&broker, "");
    lab.catch_up();
    lab.set("sinks.0.properties.sasl.password", "${UNSET}");
    drop(broker);

    lab.walmask(&["status"]).succeeded().says("bus");
    lab.try_catch_up().refused("missing-variable");
}

#[test]
fn a_changed_format_is_refused_until_the_sink_has_topics_of_its_own() {
    let lab = Lab::start("create table t (id int primary key); insert into t values (1)");
    let broker = Broker::shared();
    lab.send_to(&broker, "");
    lab.catch_up();

    lab.set("sinks.0.format", "debezium");
    lab.try_catch_up().refused("target-mismatch").says("format = \"json\"");

    lab.set("sinks.0.topic", broker.prefixed("walmask.public.{table}"));
    lab.walmask(&["check"]).refused("target-mismatch");

    lab.set("sinks.0.topic", broker.prefixed("second.{table}"));
    lab.catch_up();
    assert_eq!(broker.topics().into_keys().collect::<Vec<_>>(), ["second.t", "walmask.public.t"]);
    assert_eq!(broker.messages().len(), 2);
}

/// Leaves the sink's checkpoint as the first release wrote it.
fn forget_destination(lab: &Lab) {
    let mut checkpoint: Value =
        serde_json::from_slice(&fs::read(lab.path("state/sink-bus.json")).unwrap()).unwrap();
    checkpoint.as_object_mut().unwrap().remove("destination");
    lab.write("state/sink-bus.json", checkpoint.to_string());
}

#[test]
fn another_topic_or_cluster_gets_the_earlier_rows_and_another_broker_of_the_same_does_not() {
    for command in [&["run", "--until-caught-up"][..], &["copy"]] {
        let lab = Lab::start("create table t (id int primary key); insert into t values (1), (2)");
        // The shared cluster is the only real one, and has only one broker.
        let (first, second) = (Broker::mock(2), Broker::shared());
        let deliver = |broker: &Broker| {
            lab.walmask(command).succeeded();
            broker.messages().iter().filter(|message| message.json()["op"] == "r").count()
        };
        lab.send_to(&first, "");
        lab.set("copy.incremental", "'public.t' = 'id'".parse::<toml::Table>().unwrap());
        assert_eq!(deliver(&first), 2);
        assert_eq!(first.topics().into_keys().collect::<Vec<_>>(), ["walmask.public.t"]);

        lab.set("sinks.0.brokers", first.address.rsplit(',').next().unwrap());
        assert_eq!(deliver(&first), 2);
        lab.set("sinks.0.topic", second.prefixed("other.{table}"));
        assert_eq!(deliver(&first), 4);
        let login = second.login.as_ref().unwrap();
        lab.set("sinks.0.brokers", &*login.address);
        lab.set("sinks.0.properties", login.properties.clone());
        assert_eq!([deliver(&second), deliver(&second)], [2, 2]);

        forget_destination(&lab);
        assert_eq!(deliver(&second), 2);
        forget_destination(&lab);
        lab.set("sinks.0.topic", second.prefixed("third.{table}"));
        assert_eq!(deliver(&second), 4);
    }
}

#[test]
fn kafka_in_the_place_of_standard_output_gets_the_earlier_rows() {
    let lab = Lab::start("create table t (id int primary key); insert into t values (1)");
    lab.set("sinks.0.name", "bus");
    lab.set("sinks.0.path", "-");
    lab.unset("sinks.0.roll_seconds");
    lab.catch_up();

    let broker = Broker::shared();
    broker.create_topic("walmask.public.t");
    lab.send_to(&broker, "");
    lab.catch_up();
    assert_eq!(broker.messages().last().unwrap().json()["after"]["id"], 1);
}
