//! What a copy needs of its source, and what it does when the source fails it.

use std::collections::BTreeSet;

use regex::Regex;
use rustix::process::Signal;
use serde_json::json;
use walmask_io::failpoint::Timer;

use super::{assert_both_have_users, assert_files_have_users, copy, users};
use crate::harness::kafka::Broker;
use crate::harness::terminal::screen;
use crate::harness::{Event, Lab, Options, hash, ops};

#[test]
fn select_is_enough_on_a_standby_without_logical_wal_and_for_a_table_without_a_key() {
    let lab = Lab::alone(
        Options { settings: &[("wal_level", "replica")], hba: &[] },
        "create table users (id int primary key, email text); insert into users values (1, 'a'), (2, 'b');
         create table visits (page text); insert into visits values ('home'), ('home'), (null);
         create role reader login password 'the-readers-password';
         grant select on users to reader",
    );
    lab.mask("users.email", "hash");
    let (replica, standby) = (lab.add_replica("staging", ""), lab.standby(&[]));
    lab.wait_for_replay(&standby);
    let url = format!("postgres://reader:the-readers-password@127.0.0.1:{}/{}", standby.port(), lab.name);
    lab.env("SOURCE_URL", &url);

    lab.walmask(&["copy"]).refused("missing-privilege").says("visits");
    lab.sql(&lab.walmask(&["check", "--copy", "--sql"]).succeeded().never_says("REPLICATION").stdout);
    lab.wait_for_replay(&standby);
    lab.walmask(&["check"]).exited(2);
    lab.walmask(&["check", "--copy"]).succeeded();
    copy(&lab).says("Copied 5 rows to lake").says("Copied 5 rows to staging");

    assert_both_have_users(&lab, &replica);
    replica.assert_equal("visits");
    assert_eq!(ops(&lab.events_of("visits")), "rrr");
    assert_eq!((lab.slots(), lab.publications()), (vec![], vec![]));
}

#[test]
fn all_tables_are_of_one_moment() {
    let lab = Lab::start(
        "create table accounts (id int primary key, note text); insert into accounts values (1, 'hold here');
         create table entries (id int primary key, account int references accounts);
         insert into entries values (1, 1)",
    );
    let (replica, proxy) = (lab.replica(""), lab.proxy());
    proxy.hold_at("hold here");
    let running = lab.launch(&mut lab.command(&["copy"]));
    proxy.wait_until_held(&running);
    lab.sql("insert into accounts values (2); insert into entries values (2, 2); delete from entries where id = 1");
    proxy.release();
    running.wait().succeeded();

    replica.assert_rows("table entries", "select 1, 1");
    assert_eq!(replica.value("select count(*) from pg_constraint where contype = 'f'"), "1");
}

#[test]
fn the_receipt_counts_each_table_and_stays_off_the_events() {
    let lab = users(3);
    lab.sql("create table empty (id int)");
    lab.set("copy.mode", "replace");

    let receipt = lab.walmask(&["copy", "--json"]).succeeded().json();
    assert_eq!(receipt["sinks"]["lake"]["rows"], json!({"public.empty": 0, "public.users": 3}));
    assert!(receipt["fingerprints"]["public.users"]["email"].is_string(), "{receipt}");

    lab.add_standard_output();
    let outcome = copy(&lab).says("Copied 3 rows to pipe");
    assert_eq!(ops(&Event::parse_lines(&outcome.stdout)), "rrr");
}

#[test]
fn kafka_gets_each_row_under_its_masked_key() {
    // On a server of its own, nothing moves the WAL between the two copies.
    let lab = Lab::alone(
        Options { settings: &[], hba: &[] },
        "create table users (email text primary key); insert into users values ('canary')",
    );
    let broker = Broker::shared();
    lab.mask("users.email", "hash");
    lab.send_to(&broker, "topic = '{table}'\nformat = 'json'");
    copy(&lab);

    let [message] = &broker.messages()[..] else { panic!("not one message") };
    assert_eq!(message.json()["after"], json!({"email": hash("canary")}));
    assert!(message.key_text().unwrap().contains(&hash("canary")));
    broker.assert_nowhere("canary");

    lab.walmask(&["copy"]).refused("target-not-empty");
    lab.set("copy.mode", "replace");
    copy(&lab).says("cannot take messages back");
    let messages = broker.messages();
    assert_eq!(messages.iter().filter(|message| message.json()["op"] == "r").count(), 2);
    assert_eq!(messages.iter().map(|message| message.id()).collect::<BTreeSet<_>>().len(), messages.len());
}

#[test]
fn a_broken_connection_is_tried_again_and_no_row_comes_twice() {
    let lab = users(20_000);
    lab.failpoints().shorten(Timer::Pace, 10);
    let (replica, proxy) = (lab.add_replica("staging", ""), lab.proxy());
    let cut_copy = || {
        proxy.hold_at("canary-15000");
        let running = lab.launch(&mut lab.command(&["copy"]));
        proxy.wait_until_held(&running);
        proxy.cut();
        running.wait()
    };

    lab.set("copy.retries", 0);
    cut_copy().exited(1);
    assert_eq!(lab.files().len(), 0);
    assert_eq!(replica.value("select to_regclass('users') is null"), "t");

    lab.unset("copy.retries");
    cut_copy().succeeded().says("trying again").says("Copied 20000 rows to lake");
    assert_both_have_users(&lab, &replica);
    lab.assert_nowhere("canary");
}

#[test]
fn a_signal_ends_it_with_nothing_delivered_and_the_next_copy_is_whole() {
    let lab = users(20_000);
    let proxy = lab.proxy();
    proxy.hold_at("canary-15000");
    let running = lab.launch(&mut lab.command(&["copy"]));
    proxy.wait_until_held(&running);
    lab.walmask(&["copy"]).exited(2).says("another walmask");

    running.signal(Signal::TERM);
    running.wait().failed("copy-stopped");
    assert_eq!(lab.files().len(), 0);

    proxy.release();
    copy(&lab);
    assert_files_have_users(&lab);
}

#[test]
fn a_terminal_shows_a_bar() {
    let lab = users(20_000);
    lab.sql("analyze users");
    let proxy = lab.proxy();
    proxy.hold_at("canary-15000");
    let running = lab.on_a_terminal("copy");
    proxy.wait_until_held(&running);
    let bar = Regex::new(r"^public\.users █+.?░+ [\d,]+ of about 20,000 rows").unwrap();
    running.wait_until("the bar", || screen(&running.stdout()).last().is_some_and(|line| bar.is_match(line)));
    proxy.release();
    running.wait().succeeded().says("Copied 20000 rows");
}

#[test]
fn a_guarantee_holds_from_one_copy_to_the_next_and_a_lost_store_is_refused() {
    let lab =
        Lab::start("create table users (id int, name text); insert into users values (1, 'a'), (2, 'a')");
    lab.mask_with("users.name", "with = 'random', args = [], guarantee = 'consistent'");
    lab.set("copy.mode", "append");
    copy(&lab);
    copy(&lab);

    let names: Vec<_> = lab.events().iter().map(|event| event.after("name").to_string()).collect();
    assert_eq!(names, [&*names[0]; 4]);

    std::fs::remove_dir_all(lab.path("state")).unwrap();
    lab.walmask(&["copy"]).refused("mappings-unusable");
}
