//! Standard error, as text and as JSON.

use serde_json::{Value, json};

use crate::harness::{Lab, Outcome};

const USERS: &str =
    "create table users (id int primary key, email text); insert into users values (1, 'canary')";

#[track_caller]
fn records(outcome: &Outcome) -> Vec<Value> {
    let parse = |line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {outcome}"));
    let records: Vec<Value> = outcome.stderr.lines().map(parse).collect();
    for record in &records {
        assert!(record["time"].as_str().unwrap().ends_with('Z') && record["message"].is_string(), "{record}");
    }
    records
}

#[test]
fn each_json_line_is_a_record_also_a_warning_and_the_receipt() {
    let lab = Lab::start(USERS);
    lab.mask("users.email", "hash");
    lab.mask("users.phone_*", "hash");
    lab.add_standard_output();
    lab.env("RUST_LOG", "trace");

    let records = records(&lab.walmask(&["run", "--until-caught-up", "--log-format", "JSON"]).succeeded());

    let saying = |text| records.iter().find(|it| it["message"].as_str().unwrap().contains(text)).expect(text);
    assert_eq!(saying("copied 1 row of public.users")["level"], "info");
    assert_eq!(saying("masked 1 events")["level"], "trace");
    assert_eq!(saying("Delivered 1 event to pipe")["level"], "info");
    let warning = saying("phone_*");
    assert_eq!([&warning["level"], &warning["diagnostic"]["code"]], ["warn", "unmatched-pattern"]);
    lab.assert_nowhere("canary");
}

#[test]
fn the_final_diagnostics_are_json_too_whatever_the_level() {
    let lab = Lab::start(USERS);
    lab.rules("[[rules]]\ntables = ['public.users']\nkeep = ['id', 'emial']");
    lab.env("RUST_LOG", "off");

    let records = records(&lab.walmask(&["--log-format", "json", "run"]).exited(2));

    let record = records.iter().find(|record| record["diagnostic"]["code"] == "unknown-column").unwrap();
    let diagnostic = &record["diagnostic"];
    assert_eq!([&record["level"], &diagnostic["remedy"]], [&json!("error"), &json!("did you mean `email`?")]);
    assert_eq!(
        format!("{}:{}", diagnostic["file"].as_str().unwrap(), diagnostic["line"]),
        lab.place_of("emial")
    );
}

#[test]
fn a_retry_carries_its_cause() {
    let lab = Lab::start(USERS);
    let proxy = lab.proxy();
    let running = lab.launch(&mut lab.command(&["run", "--log-format", "json"]));
    running.wait_for_log("streaming from");
    proxy.cut();
    running.wait_for_log("trying again");

    let records = records(&running.stop());

    let is_retry = |it: &Value| it["level"] == "warn" && it["diagnostic"]["code"] == "source-unreachable";
    assert!(records.iter().any(is_retry), "{records:#?}");
}

#[test]
fn only_a_terminal_gets_colour_and_it_can_decline() {
    let lab = Lab::start(USERS);
    lab.mask("users.emial", "hash");
    let on_a_terminal = |arguments| lab.on_a_terminal(arguments).wait().exited(2).says("unknown-column");

    on_a_terminal("run").says("\x1b[31merror[unknown-column]\x1b[0m").says("\x1b[32m INFO\x1b[0m");
    on_a_terminal("run 2>&1 | cat; exit 2").never_says("\x1b");
    lab.env("TERM", "dumb");
    on_a_terminal("run").never_says("\x1b");
    lab.env("TERM", "xterm");
    lab.env("NO_COLOR", "1");
    on_a_terminal("run").never_says("\x1b");
}
