//! One stream, and other rows for each sink.

use std::collections::BTreeMap;

use serde_json::json;

use super::{HASHED, PARTNER_KEY, USERS, each, events, files, rule};
use crate::harness::{Lab, Sinks, Writer, hash, hash_with, ops};

/// `staging` gets redacted addresses, `lake` hashes and a table of its own, and `bus` no plan and other hashes.
fn three_recipients(lab: &Lab) -> Sinks<'_> {
    lab.sql("create table audit (id int primary key); insert into audit values (1)");
    let sinks = lab.all_sinks(&["users"]);
    lab.set("sinks.2.key", PARTNER_KEY);
    lab.rules(&format!(
        "[[rules]]\ntables = ['public.*']\nkeep = ['id', 'plan']
         [[rules]]\ntables = ['public.users']\nsinks = ['lake', 'Bus']\nmask = [{{ columns = ['email'], with = 'hash' }}]
         [[rules]]\ntables = ['public.audit']\nsinks = ['staging', 'bus']\nomit = ['*']\n{}{}",
        rule("staging", "users", "mask = [{ columns = ['email'], with = 'redact' }]"),
        rule("bus", "users", "omit = ['plan']"),
    ));
    sinks
}

#[track_caller]
fn assert_each_has_its_own(lab: &Lab, sinks: &Sinks<'_>) {
    sinks.replica.assert_masked("users", "id, '***MASKED***', plan");
    lab.assert_replays("users", "id", |row| row["email"] = hash(row["email"].as_str().unwrap()).into());
    lab.assert_replays("audit", "id", |_| ());
    assert_eq!(sinks.replica.value("select to_regclass('audit') is null"), "t");

    let mut on_bus = BTreeMap::new();
    for event in sinks.kafka_events() {
        assert_eq!(event.table(), "users");
        match event.op() {
            "t" => on_bus.clear(),
            "d" => drop(on_bus.remove(&event.before("id").as_i64())),
            _ => drop(on_bus.insert(event.after("id").as_i64(), event.json["after"].clone())),
        }
    }
    let expected = lab.sql("select id, email from users order by id").into_iter().map(|row| {
        let [id, email] = [0, 1].map(|column| row[column].as_deref().unwrap());
        json!({"id": id.parse::<i64>().unwrap(), "email": hash_with(PARTNER_KEY, "hash", email)})
    });
    assert_eq!(on_bus.into_values().collect::<Vec<_>>(), expected.collect::<Vec<_>>());
    lab.assert_nowhere("canary");
    lab.assert_nowhere(PARTNER_KEY);
}

#[test]
fn three_sinks_get_their_own_rows_across_a_kill_and_teardown_leaves_no_state() {
    let lab = Lab::start(USERS);
    let sinks = three_recipients(&lab);
    let running = lab.stream();
    let writer = Writer::start(&lab, |n| {
        format!(
            "insert into users values ({n} + 10, '{n}@canary.test', 'new'); insert into audit values ({n} + 10);
             update users set email = '{n}@canary.test' where id = 1; delete from users where id = {n} + 7"
        )
    });
    writer.let_commit(20);
    running.kill();
    lab.wait_for_idle_slots();
    let running = lab.stream();
    writer.let_commit(20);
    writer.stop();
    running.stop();
    lab.catch_up();
    assert_each_has_its_own(&lab, &sinks);

    let status = lab.walmask(&["status", "--json"]).succeeded().json();
    assert_eq!(
        status["tables"],
        json!([
            {"table": "public.audit", "state": "streaming", "sinks": {"lake": "streaming"}},
            {"table": "public.users", "state": "streaming"},
        ])
    );
    assert!(lab.path("state/tables-2.json").exists());
    lab.walmask(&["teardown"]).succeeded();
    assert!(!lab.path("state").exists(), "{:?}", lab.all_files("state"));
}

#[test]
fn a_sink_is_set_aside_while_other_audiences_flow_and_catches_up_under_its_own_rules() {
    let lab = Lab::start(USERS);
    let sinks = three_recipients(&lab);
    let proxy = sinks.replica.proxy();
    let running = lab.spawn();
    sinks.wait_for_row(&running, &["lake", "bus", "staging"], "users", 2);

    proxy.refuse(true);
    proxy.cut();
    lab.sql("insert into users values (3, 'three@canary.test', 'pro')");
    let is_up = || running.metrics().sum("walmask_sink_up", &[("sink", "staging")]) == Some(1.0);
    running.wait_until("staging to be set aside", || !is_up());
    lab.sql("delete from users where id = 1; insert into audit values (2); insert into users values (4, 'a', 'b')");
    sinks.wait_for_row(&running, &["lake", "bus"], "users", 4);

    proxy.refuse(false);
    sinks.wait_for_row(&running, &["staging"], "users", 4);
    running.wait_until("one stream again", || is_up() && lab.slots().len() == 1);
    lab.sql("insert into users values (5, 'five@canary.test', 'pro')");
    sinks.wait_for_row(&running, &["lake", "bus", "staging"], "users", 5);
    running.stop();
    assert_each_has_its_own(&lab, &sinks);
    assert_eq!(ops(&lab.events_of("users")), "rrcdcc");
}

#[test]
fn a_mask_that_fails_suspends_its_table_only_for_the_sinks_that_have_it() {
    let lab = Lab::start(USERS);
    lab.plugin("faulty", "faulty");
    let faulty = rule("partner", "users", "mask = [{ columns = ['plan'], with = 'faulty.fail' }]");
    lab.rules(&format!("{HASHED}{faulty}{}", files("partner", "")));
    let running = lab.stream();
    lab.sql("insert into users values (3, 'a', 'poison')");
    running.wait_until("/readyz to say so", || {
        running.get("/readyz").body.contains("public.users is suspended")
    });
    lab.sql("insert into users values (4, 'b', 'pro')");
    lab.wait_for_events(&running, 4);

    let status = lab.walmask(&["status", "--json"]).succeeded().json();
    assert_eq!(status["tables"][0]["state"], "suspended");
    assert_eq!(status["tables"][0]["sinks"], json!({"lake": "streaming", "partner": "suspended"}));
    assert_eq!(each(&status["problems"], "sinks"), json!([["partner"], ["partner"]]), "{status:#}");
    lab.walmask(&["status"]).succeeded().says("streaming for lake; suspended for partner");

    lab.sql("update users set plan = 'mended' where id = 3");
    lab.walmask(&["resync", "users", "--sink", "partner"]).succeeded();
    let has_last = || events(&lab, "partner", "users").iter().any(|it| it.json["after"]["id"] == 4);
    running.wait_until("the partner's backfill", has_last);
    running.stop();
    assert_eq!(ops(&lab.events()), "rrccu");
}
