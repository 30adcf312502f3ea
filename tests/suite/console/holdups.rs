//! From a table or a column that is held back, through the playground, to its rows.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::browser::play_in_chromium;
use super::{RULES, TOKEN, codes, play, review, shop, state};
use crate::harness::{Lab, Running};

/// The verdict on these rules, and each holdup's outlook.
fn forecast(running: &Running, rules: &str) -> Value {
    let outcome = play(running, json!({ "files": { "config.toml": rules } }));
    let outlooks: Value =
        outcome["holdups"].as_array().unwrap().iter().map(|it| it["outlook"].clone()).collect();
    json!([outcome["verdict"], outlooks])
}

fn wait_for_suspension(running: &Running) -> String {
    running.wait_for("the suspension", || {
        let problems = state(running)["problems"].as_array()?.clone();
        Some(problems.iter().find(|it| it["code"] == "table-suspended")?["remedy"].to_string())
    })
}

#[test]
fn the_verdict_shows_that_an_edit_lets_out_a_new_column_a_new_table_and_a_suspended_one() {
    let lab = shop();
    lab.set("source.rescan_seconds", 0.1);
    let running = lab.stream();
    lab.sql("alter table users add phone text; create table orders (id int primary key)");
    running.wait_until("the warning", || codes(&review(&running)).contains(&"new-column"));
    assert_eq!(forecast(&running, RULES), json!(["incomplete", ["stays", "stays"]]));
    let with_phone = format!("{RULES}omit = ['phone']\n");
    assert_eq!(forecast(&running, &with_phone), json!(["incomplete", ["ends", "stays"]]));
    let whole = format!("{with_phone}[[rules]]\ntables = ['public.orders']\nkeep = ['id']\n");
    assert_eq!(forecast(&running, &whole), json!(["passes", ["ends", "ends"]]));

    lab.sql("drop table orders; alter table users rename id to key; insert into users values (2)");
    assert!(wait_for_suspension(&running).contains("SIGHUP"));
    assert_eq!(forecast(&running, RULES), json!(["incomplete", ["stays"]]));
    let mended = with_phone.replace("\"id\"", "'key'");
    assert_eq!(forecast(&running, &mended), json!(["passes", ["ends"]]));

    lab.rules(&mended);
    running.signal(Signal::HUP);
    running
        .wait_until("the new row", || lab.events_of("users").iter().any(|it| it.json["after"]["key"] == 2));
    running.stop();
}

#[test]
fn a_table_that_is_suspended_over_its_rules_returns_by_the_steps_of_its_remedy() {
    let lab = Lab::start(
        "create table parent (id int primary key, a text);
         create table child (primary key (id)) inherits (parent); insert into child values (1, 'secret')",
    );
    lab.set("source.rescan_seconds", 0.1);
    let rules =
        "[[rules]]\ntables = ['public.parent']\nkeep = ['*']\nmask = [{ columns = ['a'], with = 'hash' }]
[[rules]]\ntables = ['public.child']\nkeep = ['*']\nmask = [{ columns = ['a'], with = 'partial' }]\n";
    lab.rules(rules);
    let running = lab.stream();
    lab.sql("alter table child no inherit parent");
    assert!(wait_for_suspension(&running).contains("send SIGHUP, then run `walmask resync public.child`"));

    let mended = rules.replace("partial", "redact");
    assert_eq!(forecast(&running, &mended), json!(["needs-resync", ["ends-after-resync"]]));
    assert_eq!(play(&running, json!({}))["resyncs"], json!(["public.child"]));
    lab.rules(&mended);
    running.signal(Signal::HUP);
    lab.walmask(&["resync", "public.child"]).succeeded();
    let last = || lab.events_of("child").pop().filter(|event| event.op() == "r");
    running.wait_until("the new mask", || last().is_some_and(|it| it.after("a") == "***MASKED***"));
    running.stop();
}

#[test]
fn the_playground_does_not_promise_to_mend_what_a_row_caused() {
    let lab = shop();
    lab.plugin("faulty", "faulty");
    lab.mask("users.plan", "faulty.fail");
    let running = lab.stream();
    lab.sql("insert into users values (2, 'a', 'poison')");
    wait_for_suspension(&running);
    assert_eq!(
        play(&running, json!({}))["holdups"],
        json!([{ "table": "public.users", "column": null, "state": "suspended", "outlook": "retried" }])
    );
    running.stop();
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn a_user_goes_from_the_warning_of_a_new_column_to_its_rule() {
    let lab = shop();
    lab.set("source.rescan_seconds", 0.1);
    lab.set("http.token", TOKEN);
    let running = lab.stream();
    lab.sql(r#"alter table users add "<b>Phone" text; create table "it's" (id int primary key)"#);

    play_in_chromium("rule-new-column", &lab, &running);
    running.stop();
}
