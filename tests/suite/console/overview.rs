//! What the overview says of sinks and a source that are slow or down.

use serde_json::{Value, json};

use super::browser::play_in_chromium;
use super::{TOKEN, codes, shop, state};
use crate::harness::Running;
use crate::harness::kafka::Broker;

fn wait_for_phase(running: &Running, phase: &str) -> Value {
    running.wait_for(phase, || Some(state(running)).filter(|state| state["phase"] == phase))
}

fn lag(state: &Value) -> &Value {
    &state["samples"].as_array().unwrap().last().unwrap()["lag_bytes"]
}

#[test]
fn it_is_waiting_while_a_sink_s_table_is_locked() {
    let lab = shop();
    let replica = lab.replica("");
    let running = replica.follow();
    let locker = replica.connect();
    locker.query("begin; lock table users").unwrap();
    lab.sql("insert into users values (2, 'b', 'c')");

    let waiting = wait_for_phase(&running, "waiting");
    assert!(waiting["sink_health"]["staging"]["waiting_seconds"].as_u64() >= Some(2), "{waiting}");
    locker.query("commit").unwrap();
    wait_for_phase(&running, "streaming");
    running.stop();
}

#[test]
fn the_lag_is_unknown_until_the_source_answers() {
    let lab = shop();
    let proxy = lab.proxy();
    proxy.refuse(true);
    let running = lab.spawn();
    let blocked = wait_for_phase(&running, "blocked");
    assert_eq!((codes(&blocked), lag(&blocked)), (vec!["source-unreachable"], &json!(null)));

    proxy.refuse(false);
    running.wait_until("a lag", || lag(&state(&running)).is_number());
    running.stop();
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn it_is_waiting_and_knows_no_lag_while_the_source_is_silent() {
    let lab = shop();
    let proxy = lab.proxy();
    let running = lab.stream();
    running.wait_until("a lag", || lag(&state(&running)).is_number());
    proxy.stall();

    let waiting = wait_for_phase(&running, "waiting");
    assert!(waiting["source_silent_seconds"].is_number(), "{waiting}");
    running.wait_until("no lag", || lag(&state(&running)).is_null());
    proxy.release();
    wait_for_phase(&running, "streaming");
    running.stop();
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn it_follows_a_kafka_sink_and_an_s3_sink_through_an_outage_of_each() {
    let (lab, broker) = (shop(), Broker::mock(1));
    broker.faults().create_topic("users");
    lab.use_s3();
    let bucket = lab.s3_proxy();
    lab.also_send_to(&broker, "topic = '{table}'\nproperties = { 'reconnect.backoff.max.ms' = 100 }");
    let running = lab.stream();
    let is_well = |sink: &str| {
        let health = state(&running)["sink_health"][sink].clone();
        health["state"] == "up" && health["waiting_seconds"].is_null()
    };
    let deliver_during = |id: u32, failing: &str, other: &str| {
        lab.sql(&format!("insert into users values ({id}, 'b', 'c')"));
        running.wait_until("the outage to show", || {
            !is_well(failing) && state(&running)["phase"] != "streaming"
        });
        running.wait_until("the other sink", || is_well(other));
    };
    let wait_for_recovery = || {
        running.wait_until("both sinks", || is_well("lake") && is_well("bus"));
        wait_for_phase(&running, "streaming");
    };

    broker.faults().broker_down(1);
    deliver_during(2, "bus", "lake");
    broker.faults().broker_up(1);
    wait_for_recovery();
    bucket.refuse(true);
    bucket.cut();
    deliver_during(3, "lake", "bus");
    bucket.refuse(false);
    wait_for_recovery();
    running.stop();
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn a_user_sees_what_kafka_and_s3_have_got_and_which_sink_waits() {
    let (lab, broker) = (shop(), Broker::shared());
    lab.use_s3();
    lab.also_send_to(&broker, "");
    let replica = lab.add_replica("staging", "");
    lab.set("http.token", TOKEN);
    let running = replica.follow();
    let locker = replica.connect();
    locker.query("begin; lock table users").unwrap();
    lab.sql("insert into users select n from generate_series(2, 4) n");

    play_in_chromium("watch-sinks", &lab, &running);
    locker.query("commit").unwrap();
    running.stop();
}
