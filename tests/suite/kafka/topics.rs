//! Naming, creating and choosing topics.

use std::collections::BTreeMap;

use super::{ops_by_key, pairs, with_kafka};
use crate::harness::kafka::Broker;
use crate::harness::{Lab, hash};

const ORDERS: &str =
    "create table orders (id int primary key, region text); alter table orders replica identity full";

#[test]
fn missing_topics_are_created_as_configured_under_sanitised_names() {
    let broker = Broker::shared();
    let lab = Lab::start(
        r#"create table "Crew List/é😀" (id int primary key);
           create table keyless (n int); alter table keyless replica identity full"#,
    );
    lab.send_to(
        &broker,
        "topic = 'hr.{schema}.{table}'\npartitions = 5\nreplication = 1\ncleanup_policy = 'compact'",
    );
    lab.walmask(&["check"]).succeeded();
    assert_eq!(broker.topics(), BTreeMap::new());
    lab.catch_up();

    let names = ["hr.public.Crew_List____", "hr.public.keyless"];
    assert_eq!(broker.topics(), names.map(|name| (name.to_owned(), 5)).into());
    assert_eq!(names.map(|name| broker.topic_setting(name, "cleanup.policy")), ["compact", "delete"]);
}

#[test]
fn a_topic_with_more_replicas_than_there_are_brokers_stops_the_run() {
    let (lab, broker) = with_kafka(ORDERS, "replication = 2");
    lab.try_catch_up().failed("target-refused").says("shop.public.orders").says("`replication`");
    assert_eq!(broker.topics(), BTreeMap::new());

    lab.set("sinks.0.replication", 1);
    lab.catch_up();
    assert_eq!(broker.topics(), [("shop.public.orders".to_owned(), 4)].into());
}

#[test]
fn a_compacted_topic_stops_the_run_at_a_row_without_a_key() {
    let (lab, broker) = with_kafka("create table t (n int); alter table t replica identity full", "");
    lab.set("masking.on_error", "stop");
    lab.catch_up();
    broker.configure_topic("shop.public.t", "cleanup.policy", "compact");
    lab.sql("insert into t values (1)");
    lab.try_catch_up().failed("target-refused").says("do not compact the topic");

    broker.configure_topic("shop.public.t", "cleanup.policy", "delete");
    lab.catch_up();
    assert_eq!(ops_by_key(&broker.messages()), pairs([("none", "c")]));
}

#[test]
fn a_row_moves_between_the_topics_of_its_masked_content() {
    let (lab, broker) = with_kafka(ORDERS, "format = 'debezium'\ntopic = 'o-{column.Region}'");
    lab.mask_with("orders.region", "with = 'hash', options = { length = 8 }");
    lab.catch_up();
    lab.sql("insert into orders values (1, 'raw-north'); update orders set region = null; truncate orders");
    lab.catch_up();

    let messages = broker.messages();
    let ops_in = |topic: &str| {
        ops_by_key(&messages.iter().filter(|it| it.topic == topic).cloned().collect::<Vec<_>>())
    };
    let north = format!("o-{}", &hash("raw-north")[..8]);
    assert_eq!(ops_in(&north), pairs([(r#"{"id":1}"#, "cd-")]));
    assert_eq!(ops_in("o-null"), pairs([(r#"{"id":1}"#, "c")]));
    broker.assert_nowhere("raw-north");
}

#[test]
fn a_delete_that_waits_through_a_suspension_finds_its_rows_topic() {
    let (lab, broker) = with_kafka(ORDERS, "format = 'debezium'\ntopic = 'o-{column.Region}'");
    lab.sql("alter table orders add note text; insert into orders values (1, 'eu')");
    lab.catch_up();
    lab.sql("insert into orders values (2, 'eu', repeat('n', 2000000))");
    lab.try_catch_up().failed("message-too-large");

    lab.sql("delete from orders");
    lab.catch_up();

    assert_eq!(Vec::from_iter(broker.topics().into_keys()), ["o-eu"]);
    assert_eq!(ops_by_key(&broker.messages())[r#"{"id":1}"#], "rd-");
}

#[test]
fn the_delete_of_a_row_that_names_no_valid_topic_does_not_hold_up_later_ones() {
    let (lab, broker) = with_kafka(ORDERS, "format = 'debezium'\ntopic = 'o-{column.region}'");
    lab.sql("insert into orders values (1, 'eu')");
    lab.catch_up();
    lab.sql("insert into orders values (2, repeat('x', 300))");
    lab.try_catch_up().failed("bad-topic");

    lab.sql("delete from orders where id = 2; delete from orders");
    lab.catch_up();
    assert_eq!(ops_by_key(&broker.messages()), pairs([(r#"{"id":1}"#, "rd-")]));
}

#[test]
fn routing_by_a_column_that_a_delete_lacks_or_that_does_not_leave_is_refused() {
    let (lab, _broker) =
        with_kafka("create table orders (id int primary key, region text)", "topic = '{column.region}'");
    lab.assert_refused("identity-reads").says("REPLICA IDENTITY FULL");

    lab.rules("[[rules]]\ntables = ['public.orders']\nkeep = ['id']\nomit = ['region']");
    lab.assert_refused("unknown-column");
}

#[test]
fn a_value_too_long_for_a_topics_name_stops_the_run_without_being_shown() {
    let (lab, _broker) = with_kafka(ORDERS, "topic = 'o-{column.region}'");
    lab.sql("insert into orders values (1, repeat('canary', 50))");

    lab.try_catch_up().failed("bad-topic").says("o-{column.region}");
    lab.assert_nowhere("canary");
}

#[test]
fn tables_that_sanitising_sends_to_one_topic_are_pointed_out() {
    let (lab, _broker) =
        with_kafka(r#"create table "a b" (id int primary key); create table a_b (id int primary key)"#, "");
    lab.walmask(&["check"]).succeeded().says("warning[bad-topic]");
}
