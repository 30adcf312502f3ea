//! What a consumer that reads committed messages sees under `delivery = "exactly-once"`.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};
use walmask_io::failpoint::Point;

use super::security::secured;
use super::{ops_by_key, pairs, with_kafka};
use crate::harness::kafka::Broker;
use crate::harness::kafka_server::Server;
use crate::harness::login_gate::LoginGate;
use crate::harness::{Lab, Rng, Writer, files_under, hash_sql};

const EXACTLY_ONCE: &str = "format = 'debezium'\ndelivery = 'exactly-once'";
const ROWS: &str = "create table t (id int primary key, body text); insert into t values (1)";

#[track_caller]
fn assert_once_each(broker: &Broker, count: usize) {
    assert_eq!((broker.messages().len(), broker.distinct_messages().len()), (count, count));
}

/// As a user who starts with no permission.
pub fn log_in_as_bo(lab: &Lab) {
    lab.set("sinks.0.properties.sasl.username", "bo");
}

#[test]
fn a_crash_on_either_side_of_a_commit_repeats_nothing_and_nor_does_another_delivery() {
    let (lab, broker) = with_kafka(ROWS, EXACTLY_ONCE);
    // So that the checkpoint has a list of tables.
    (0..40).for_each(|n| drop(lab.sql(&format!("create table other_{n} (n int primary key)"))));
    lab.set("sinks.0.topic", broker.prefixed("all"));
    lab.catch_up();
    let failpoints = lab.failpoints();
    let read = |file| serde_json::from_slice::<Value>(&std::fs::read(lab.path(file)).unwrap()).unwrap();
    for (id, point) in (2..).zip([Point::Committing, Point::Committed]) {
        let running = lab.stream();
        let armed = failpoints.arm(point, Some("bus"), "crash");
        lab.sql(&format!("insert into t values ({id})"));
        armed.wait_for_crash(running);
        // As if the crash had come before the state got its copy.
        let mut copy = read("state/sink-bus.json");
        copy["position"] = json!({"lsn": read("state/position.json")["confirmed"], "ordinal": 0});
        lab.write("state/sink-bus.json", copy.to_string());
    }
    lab.catch_up();
    assert_once_each(&broker, 3);

    for (id, delivery) in (4..).zip(["at-least-once", "exactly-once"]) {
        lab.set("sinks.0.delivery", delivery);
        lab.sql(&format!("insert into t values ({id})"));
        lab.catch_up();
        assert_once_each(&broker, id);
    }
}

#[test]
fn no_part_of_a_source_transaction_shows_unless_it_outlasts_the_transaction_timeout() {
    let (lab, broker) = with_kafka(ROWS, EXACTLY_ONCE);
    lab.catch_up();
    let proxy = lab.proxy();
    let insert_held = |from: usize| {
        proxy.hold_at(&format!("held-{from}"));
        let running = lab.stream();
        lab.sql(&format!(
            "insert into t select n, case n when {from} + 2999 then 'held-{from}' end
             from generate_series({from}, {from} + 2999) n"
        ));
        proxy.wait_until_held(&running);
        running
    };

    let running = insert_held(2);
    running.wait_until("the first rows", || broker.uncommitted_messages().len() > 2000);
    assert_eq!(broker.messages().len(), 1);
    running.stop();
    proxy.cut();
    assert_eq!(broker.messages().len(), 1);
    lab.catch_up();
    assert_once_each(&broker, 3001);

    lab.set("sinks.0.properties.transaction.timeout.ms", 3000);
    let running = insert_held(3002);
    running.wait_until("a part", || broker.messages().len() > 3001);
    running.kill();
    proxy.cut();
    lab.catch_up();
    assert_once_each(&broker, 6001);
}

#[test]
fn a_second_process_fences_the_first_and_goes_on_from_its_last_commit() {
    let (lab, broker) = with_kafka(ROWS, EXACTLY_ONCE);
    let failpoints = lab.failpoints();
    let first = lab.stream();
    first.wait_until("the copy", || broker.messages().len() == 1);
    let armed = failpoints.arm(Point::Committing, Some("bus"), "hang");
    lab.sql("insert into t values (2)");
    first.wait_for_log(&armed.mark);
    first.wait_until("its message", || broker.uncommitted_messages().len() == 2);
    first.signal(Signal::STOP);
    drop(armed);

    for file in files_under(&lab.path("state")) {
        let name = file.strip_prefix(lab.path("state")).unwrap().display();
        lab.write(&format!("second/{name}"), std::fs::read(&file).unwrap());
    }
    lab.set("state.dir", "second");
    lab.sql(&format!(
        "select pg_terminate_backend(active_pid) from pg_replication_slots where slot_name = '{}'",
        lab.name
    ));
    lab.wait_for_idle_slots();
    let second = lab.stream();
    second.wait_until("the change", || broker.messages().len() == 2);

    first.signal(Signal::CONT);
    first.wait_for_log("another process has taken over");
    lab.sql("insert into t values (3)");
    second.wait_until("the next change", || broker.messages().len() >= 3);
    assert_once_each(&broker, 3);
    assert!(!second.log().contains("taken over"));
}

#[test]
fn a_message_that_the_broker_refuses_holds_only_its_table_and_repeats_nothing() {
    let (lab, broker) = with_kafka(&format!("{ROWS}; create table u (id int primary key)"), EXACTLY_ONCE);
    lab.set("sinks.0.properties.message.max.bytes", 3_000_000);
    lab.catch_up();
    lab.sql(
        "insert into u values (7); insert into t values (2, repeat('n', 2000000)); insert into u values (8)",
    );
    lab.try_catch_up().failed("message-too-large").says("public.t");
    let expected = [(r#"{"id":1}"#, "r"), (r#"{"id":7}"#, "c"), (r#"{"id":8}"#, "c")];
    assert_eq!(ops_by_key(&broker.messages()), pairs(expected));
}

#[test]
fn a_copy_is_one_transaction() {
    let (lab, broker) = with_kafka(ROWS, EXACTLY_ONCE);
    lab.sql("insert into t select generate_series(2, 3000)");
    let failpoints = lab.failpoints();
    let armed = failpoints.arm(Point::Written, Some("bus"), "crash after 1");
    armed.wait_for_crash(lab.launch(&mut lab.command(&["copy"])));
    assert_once_each(&broker, 0);

    lab.walmask(&["copy"]).succeeded();
    assert_once_each(&broker, 3000);
    lab.walmask(&["copy"]).refused("target-not-empty");
}

#[test]
fn shards_get_ids_of_their_own_and_two_sinks_may_not_share_one() {
    let (lab, broker) = with_kafka(ROWS, EXACTLY_ONCE);
    lab.set("sinks.0.transactional_id", broker.prefixed("id"));
    for shard in ["0/2", "1/2"] {
        lab.walmask(&["run", "--until-caught-up", "--shard", shard]).succeeded();
    }
    assert_eq!(broker.topic_setting("id_0_of_2.checkpoint", "cleanup.policy"), "compact");
    assert_once_each(&broker, 1);

    lab.also_send_to(&broker, EXACTLY_ONCE);
    lab.set("sinks.1.name", "second");
    lab.set("sinks.1.transactional_id", broker.prefixed("id"));
    lab.walmask(&["check"]).refused("bad-value").says("two sinks have one `transactional_id`");
}

#[test]
fn the_acls_of_the_manual_are_enough_and_each_that_is_missing_is_named() {
    const TOPIC: &str = "shop.public.t";
    let (lab, broker) = with_kafka(ROWS, &format!("{EXACTLY_ONCE}\ncleanup_policy = 'compact'"));
    let id = broker.prefixed("id");
    lab.set("sinks.0.transactional_id", &*id);
    log_in_as_bo(&lab);
    let denied = || lab.try_catch_up().says("[missing-privilege]");

    denied().says("transactional id");
    broker.allow_for("bo", ("TRANSACTIONAL_ID", "id"), &["WRITE"]);
    broker.allow_for("bo", ("TOPIC", "id.checkpoint"), &["WRITE", "READ"]);
    denied().says("id.checkpoint").says("create the topic");
    broker.allow_for("bo", ("TOPIC", "id.checkpoint"), &["CREATE"]);
    broker.allow_for("bo", ("TOPIC", TOPIC), &["CREATE", "WRITE"]);
    lab.catch_up();
    assert_once_each(&broker, 1);

    lab.sql("truncate t; insert into t values (2)");
    denied().says(TOPIC).says("read the topic");
    let sent = broker.messages().len();
    denied().says("read the topic");
    assert_eq!(broker.messages().len(), sent, "the table was sent again for a sweep that is denied");
    broker.allow("bo", TOPIC, "READ");
    lab.catch_up();
    assert_eq!(Vec::from_iter(broker.compacted(TOPIC).iter().flat_map(|it| it.key_text())), [r#"{"id":2}"#]);
}

#[test]
fn the_checkpoint_topic_gets_small_segments_unless_the_broker_refuses_that_setting() {
    const SMALL: &str = "52428800";
    for is_refused in [false, true] {
        let size = if is_refused { "00000001" } else { SMALL };
        let gate = LoginGate::replacing(SMALL, size);
        let (lab, broker) = secured(&gate.address, "security.protocol = 'SSL'");
        lab.set("sinks.0.delivery", "exactly-once");
        lab.set("sinks.0.transactional_id", broker.prefixed("id"));
        lab.catch_up();

        let settings =
            ["cleanup.policy", "segment.bytes"].map(|key| broker.topic_setting("id.checkpoint", key));
        assert_eq!(settings, ["compact", if is_refused { "1073741824" } else { SMALL }]);
        assert_eq!(broker.topics()["id.checkpoint"], 1);
        assert_once_each(&broker, 1);
    }
}

/// Each transaction counts up two of `counters`. `people` is also truncated and resynced. Given a broker of its own,
/// one kill in five is the broker's.
fn survive_kills(mut own: Option<Server>, kills: usize, seed: u64) {
    let lab = Lab::start(
        "create table counters (id int primary key, n int); insert into counters select generate_series(0, 15), 0;
         create table people (id int primary key, email text)",
    );
    let broker = own.as_ref().map_or_else(Broker::shared, Broker::on);
    lab.send_to(&broker, &format!("{EXACTLY_ONCE}\ncleanup_policy = 'compact'\ntopic = '{{table}}'"));
    lab.mask("people.email", "hash");
    lab.catch_up();
    let writer = Writer::start(&lab, |turn| {
        format!(
            "update counters set n = n + 1 where id % 8 = {turn} % 8;
             insert into people values ({turn} * 7 % 400, '{turn}@raw.test') on conflict (id) do update set email = excluded.email;
             delete from people where id = {turn} * 13 % 400"
        )
    });
    let (mut rng, mut running, mut of_broker) = (Rng(seed), lab.spawn(), 0);
    for kill in 1..=kills {
        match rng.below(6) {
            0 => drop(lab.sql("truncate people")),
            1 => drop(lab.walmask(&["resync", "people"]).succeeded()),
            _ => {}
        }
        // Most kills come while it delivers, and the others as it starts.
        if !rng.one_in(5) {
            running.wait_for_log("streaming from");
        }
        sleep(Duration::from_millis(rng.below(700) as u64));
        match own.as_mut().filter(|_| kill % 5 == 0) {
            Some(server) => {
                server.kill_and_restart();
                of_broker += 1;
            }
            None => {
                running.kill();
                lab.wait_for_idle_slots();
                running = lab.spawn();
            }
        }
    }
    writer.stop();
    running.kill();
    lab.catch_up();

    let (messages, mut counts) = (broker.messages(), BTreeMap::<_, Vec<_>>::new());
    for row in messages.iter().filter(|it| it.topic == "counters").map(|it| it.json()["after"].take()) {
        counts.entry(row["id"].to_string()).or_default().push(row["n"].as_i64().unwrap());
    }
    assert_eq!((counts.len(), broker.distinct_messages().len()), (16, messages.len()));
    for (id, seen) in counts {
        let last: i64 = lab.value(&format!("select n from counters where id = {id}")).parse().unwrap();
        assert!(seen.iter().copied().eq(0..=last), "key {id} missed or repeated a change");
    }
    let people = broker.compacted("people").into_iter().map(|it| it.json()["after"].take());
    let mut people: Vec<_> =
        people.map(|row| format!("{} {}", row["id"], row["email"].as_str().unwrap())).collect();
    let mut expected = lab.values(&format!("select id || ' ' || {} from people", hash_sql("email")));
    [&mut people, &mut expected].into_iter().for_each(|rows| rows.sort());
    assert_eq!(people, expected);
    let aborted = broker.uncommitted_messages().len() - messages.len();
    println!("{kills} kills, {of_broker} of the broker: {} messages, and {aborted} aborted", messages.len());
}

#[test]
fn through_kills_each_change_shows_once_and_the_compacted_topics_equal_the_source() {
    survive_kills(None, 5, 1);
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn the_same_holds_when_the_broker_is_killed_too() {
    let number = |name, default| std::env::var(name).map_or(default, |it| it.parse().unwrap());
    survive_kills(
        Some(Server::start()),
        number("WALMASK_TORTURE_KILLS", 10),
        number("WALMASK_TORTURE_SEED", 1) as u64,
    );
}
