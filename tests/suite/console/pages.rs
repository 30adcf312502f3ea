//! What the console says of the running pipeline.

use rustix::process::Signal;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::{RULES, USERS, codes, play, review, shop, state};
use crate::harness::{KEY, Lab, Options, hex, plugins};

#[test]
fn it_shows_the_fates_that_check_does_and_each_plugin_s_digest_and_versions() {
    let lab = shop();
    lab.plugin("std", "walmask-std");
    lab.mask("users.plan", "std.redact");
    let checked = lab.walmask(&["check", "--json"]).succeeded().json();
    let running = lab.stream();

    let review = review(&running);
    assert_eq!(review["tables"][0]["columns"][2]["masks"], json!(["std.redact"]));
    assert_eq!((&review["tables"], &review["totals"]), (&checked["tables"], &checked["totals"]));
    let plugin = &review["plugins"][0];
    assert_eq!(plugin["sha256"], hex(&Sha256::digest(plugins::build("walmask-std"))));
    let versions = |mask: usize| (&plugin["masks"][mask]["name"], &plugin["masks"][mask]["versions"]);
    assert_eq!(versions(0), (&json!("std.redact"), &json!(["std-1"])));
    assert_eq!(versions(1), (&json!("std.constant"), &json!([])));
    running.stop();
}

#[test]
fn it_follows_the_pipeline_through_a_copy_a_stream_and_an_outage() {
    let lab = Lab::alone(Options::default(), USERS);
    let proxy = lab.proxy();
    proxy.hold_at("raw plan");
    let running = lab.spawn();
    proxy.wait_until_held(&running);
    assert_eq!(state(&running)["phase"], "copying");

    proxy.release();
    running.wait_for_log("streaming from");
    lab.sql("insert into users select n from generate_series(2, 5) n");
    running.wait_until("the events in the charts' figures", || {
        let state = state(&running);
        let latest = state["samples"].as_array().unwrap().last().unwrap();
        latest["masking"]["events"] == 5 && latest["delivery"]["events"] == 4
    });
    running.wait_until("the phase", || state(&running)["phase"] == "streaming");
    assert_eq!(state(&running)["busiest"], json!([["public.users", 5]]));

    lab.cluster.stop().unwrap();
    running.wait_until("the cause", || codes(&state(&running)) == ["source-unreachable"]);
    assert_eq!(state(&running)["phase"], "blocked");
    assert_eq!(state(&running)["sink_health"]["lake"]["lag_bytes"], json!(null));
    assert_eq!(play(&running, json!({}))["verdict"], "passes");
    running.stop();
}

#[test]
fn it_follows_a_rescan_and_a_reload() {
    let lab = shop();
    lab.set("source.rescan_seconds", 0.1);
    let running = lab.stream();
    let first = state(&running)["revision"].clone();

    lab.sql("create table orders (id int primary key)");
    running.wait_until("the new table", || review(&running)["tables"][0]["left_out"] == true);
    assert_eq!(codes(&review(&running)), ["table-left-out", "unlisted-column"]);
    assert_ne!(state(&running)["revision"], first);

    lab.rules(&RULES.replace("hash", "redact"));
    running.signal(Signal::HUP);
    running.wait_until("the refusal", || codes(&state(&running)) == ["reload-refused", "rules-changed"]);
    assert_eq!(review(&running)["files"][0]["text"], RULES);

    let rules = format!("{RULES}\n[[rules]]\ntables = ['public.orders']\nomit = ['id']\n");
    lab.rules(&rules);
    running.signal(Signal::HUP);
    running.wait_until("the new rules", || review(&running)["files"][0]["text"] == rules);
    assert_eq!(review(&running)["tables"][0]["columns"][0]["fate"], "omit");
    assert!(codes(&state(&running)).is_empty());
    running.stop();
}

#[test]
fn a_refused_reload_gives_its_reason_unless_that_could_show_a_secret() {
    let lab = shop();
    lab.env("HIDDEN", "in_a_variable");
    let running = lab.stream();
    let with_variable = RULES.replace("\"id\"", "'id', '${HIDDEN}*'");
    let hidden = "whose text could show a variable's value";
    for (rules, code, reason) in [
        (RULES.replace("hash", "hsah"), "unknown-mask", "there is no mask `hsah`"),
        (RULES.replace("\"plan\"", "\"plan"), "config-syntax", "is never closed"),
        (with_variable.replace("hash", "redcat"), "unknown-mask", "there is no mask `redcat`"),
        (format!("{RULES}where = 'id >'"), "bad-condition", "this condition is not valid"),
        (with_variable.replace("keep", "kepe"), "unknown-key", "unknown key `kepe`"),
        (format!("{RULES}where = '${{HIDDEN}} >'"), "bad-condition", hidden),
        (RULES.replace("hash", "${HIDDEN}.hash"), "unknown-mask", hidden),
        (format!("{RULES}[plugins.p]\npath = '${{HIDDEN}}'"), "plugin-invalid", hidden),
    ] {
        lab.rules(&rules);
        running.signal(Signal::HUP);
        running.wait_until(code, || codes(&state(&running)).contains(&code));
        let problems = state(&running)["problems"].to_string();
        assert!(problems.contains(reason) && !problems.contains("in_a_variable"), "{problems}");
        assert_eq!(problems.contains(hidden), reason == hidden, "{problems}");
    }
    running.stop();
}

#[test]
fn no_page_has_a_row_a_secret_or_what_a_variable_stands_for() {
    let lab = shop();
    lab.set("source.url", lab.url());
    lab.set("masking.key", KEY);
    lab.env("HIDDEN", "in_a_variable");
    let rules = r#"[[rules]]
        tables = ["public.users"]
        keep = ["id", "${HIDDEN}*"]
        mask = [
          { columns = ["email"], with = "constant", options = { value = "${HIDDEN}" } },
          { columns = ["plan"], with = "redact", when = "plan != '${HIDDEN}'" },
        ]"#;
    lab.rules(rules);
    let running = lab.stream();
    lab.rules(&rules.replace("redact", "${HIDDEN}"));
    running.signal(Signal::HUP);
    running.wait_until("the refusal", || codes(&state(&running)).contains(&"unknown-mask"));

    let (state, review) = (state(&running), review(&running));
    assert_eq!(review["tables"][0]["columns"][2]["masks"], json!(["redact when plan != '${HIDDEN}'"]));
    assert!(codes(&review).contains(&"unmatched-pattern"));
    let tried = play(&running, json!({ "table": "public.users" }));
    assert_eq!(tried["sample"]["rows"][0]["result"]["delivered"]["email"], "${HIDDEN}");
    let emptied = play(&running, json!({ "files": { "config.toml": "" } }));
    assert!(emptied["diff"].as_str().unwrap().contains("-[[rules]]"));

    let pages = json!([state, review, tried, emptied]).to_string();
    for secret in [KEY, lab.cluster.password(), "postgres://", "in_a_variable", "raw@source.test", "raw plan"]
    {
        assert!(!pages.contains(secret), "{secret}: {pages}");
    }
    let guess = |value| {
        let text = rules.replace("value = \"${HIDDEN}\"", &format!("value = {value:?}"));
        play(&running, json!({ "files": { "config.toml": text } }))["problems"].clone()
    };
    assert_eq!(guess("in_a_variable"), guess("a wrong guess"));
    running.stop();
}
