//! SIGHUP.

use std::fs;

use memchr::memmem;
use rustix::process::Signal;

use crate::harness::{Event, KEY, Lab, Running, hash, ops, plugins};

const USERS: &str = "create table users (id int primary key, email text); insert into users values (1, 'a')";
const RELOADED: &str = "reloaded the rules";
const REFUSED: &str = "error[reload-refused]";

/// Sends SIGHUP, waits for one more `verdict` in the log, and gives what was logged meanwhile.
#[track_caller]
fn hang_up(running: &Running, verdict: &str) -> String {
    let before = running.log().len();
    running.signal(Signal::HUP);
    running.wait_for(verdict, || Some(running.log().split_off(before)).filter(|new| new.contains(verdict)))
}

/// Inserts one more user, and gives what its address became.
#[track_caller]
fn next_email(lab: &Lab, running: &Running) -> String {
    let id = lab
        .value("insert into users select max(id) + 1, 'a' from users returning id")
        .parse::<u64>()
        .unwrap();
    let find = || lab.events_of("users").into_iter().rfind(|it| it.op() != "t" && it.after("id") == id);
    running.wait_for("the new user", find).after("email").as_str().unwrap().to_owned()
}

/// The `pseudonym` plugin, with another domain in its addresses.
fn plugin_at(domain: &[u8; 11]) -> Vec<u8> {
    let mut bytes = plugins::build("pseudonym").to_vec();
    let at = memmem::find(&bytes, b"@example.com").unwrap() + 1;
    bytes[at..at + domain.len()].copy_from_slice(domain);
    bytes
}

#[test]
fn new_rules_admit_a_table_and_a_later_column_without_a_restart() {
    let lab = Lab::start(USERS);
    lab.rules("[[rules]]\ntables = ['public.users']\nkeep = ['id', 'email']");
    let running = lab.stream();
    lab.sql(
        "create table cards (id int primary key, holder text); insert into cards values (1, 'a'), (2, 'a')",
    );

    lab.write("more.toml", "[[rules]]\ntables = ['public.users']\noptional = true\nmask = [{ columns = ['ssn'], with = 'hash' }]");
    lab.set("include", "more.toml");
    lab.rules("[[rules]]\ntables = ['public.users']\nkeep = ['id', 'email']\n[[rules]]\ntables = ['public.cards']\nkeep = ['id']");
    lab.mask_with("cards.holder", "with = 'random', guarantee = 'consistent'");
    hang_up(&running, RELOADED);
    lab.wait_for_events(&running, 3);
    lab.sql("alter table users add ssn text; insert into users values (2, 'b', '123')");

    let [one, two, _, user] = lab.wait_for_events(&running, 4).try_into().unwrap();
    assert!(one.after("holder") == two.after("holder") && one.after("holder") != "a");
    assert_eq!(user.after("ssn"), &hash("123"));
    running.stop();
    let [] = lab.deliver();
}

#[test]
fn a_bad_reload_keeps_the_old_rules_and_says_why_everywhere() {
    let lab = Lab::start(USERS);
    lab.mask("users.email", "hash");
    let running = lab.launch(&mut lab.command(&["run", "--accept-change"]));
    running.wait_for_log("streaming from");
    let good = fs::read_to_string(lab.path("config.toml")).unwrap();
    let codes = || {
        let status = lab.walmask(&["status", "--json", "--config", "good.toml"]).succeeded().json();
        status["problems"].as_array().unwrap().iter().map(|it| it["code"].clone()).collect::<Vec<_>>()
    };
    lab.write("good.toml", &good);

    for (bad, code) in [
        (format!("{good}\n[[rules"), "config-syntax"),
        (good.replace("\"hash\"", "\"hsah\""), "unknown-mask"),
        (format!("{good}\nomit = ['emial']"), "unknown-column"),
        (good.replace("\"hash\"", "\"redact\""), "rules-changed"),
        (format!("{good}\n[plugins.gone]\npath = 'gone.wasm'"), "plugin-invalid"),
    ] {
        lab.write("config.toml", bad);
        assert!(hang_up(&running, REFUSED).contains(&format!("error[{code}]")), "{code}");
        assert_eq!(codes(), ["reload-refused", code]);
        assert_eq!(running.metrics().sum("walmask_errors_total", &[("code", code)]), Some(1.0));
        assert_eq!(next_email(&lab, &running), hash("a"));
        assert_eq!(running.get("/readyz").status, 200);
    }
    assert_eq!(running.metrics().sum("walmask_errors_total", &[("code", "reload-refused")]), Some(5.0));

    lab.write("config.toml", good);
    hang_up(&running, RELOADED);
    assert!(codes().is_empty());
    running.stop();
    lab.assert_replays("users", "id", |row| row["email"] = hash("a").into());
}

#[test]
fn status_explains_a_reload_that_was_refused_for_the_config_that_it_reads() {
    let lab = Lab::start(USERS);
    let running = lab.stream();
    lab.mask_with("users.email", "with = 'hash', colour = 'red'");
    hang_up(&running, REFUSED);

    lab.walmask(&["status"]).says(REFUSED).says("unknown key `colour`");
}

#[test]
fn settings_that_need_a_restart_are_named() {
    let lab = Lab::start(USERS);
    lab.write("key", KEY);
    lab.set("masking.key", "${file:key}");
    lab.mask("users.email", "hash");
    let running = lab.stream();

    lab.write("key", KEY.to_uppercase());
    lab.set("source.slot", "other");
    lab.set("sinks.0.roll_mb", 1);
    lab.unset("http");
    lab.set("source.rescan_seconds", 5);
    let log = hang_up(&running, REFUSED);

    for change in [
        "`masking.key` was changed",
        "`source.slot` was changed",
        "`sinks[1].roll_mb` was added",
        "`http.listen` was removed",
    ] {
        assert!(log.contains(&format!("error[restart-needed]: {change}")), "{change}");
    }
    assert_eq!(log.matches("restart-needed").count(), 4);
    assert_eq!(next_email(&lab, &running), hash("a"));
    lab.assert_nowhere(&KEY.to_uppercase());
}

#[test]
fn a_changed_mask_is_taken_up_with_the_resync_that_its_refusal_asks_for() {
    let lab = Lab::start(USERS);
    let running = lab.stream();
    lab.wait_for_events(&running, 1);
    lab.mask("users.email", "hash");
    assert!(hang_up(&running, REFUSED).contains("walmask resync public.users"));

    lab.walmask(&["resync", "users"]).succeeded();

    let events = lab.wait_for_events(&running, 3);
    assert_eq!((&*ops(&events), events[2].after("email")), ("rtr", &hash("a").into()));
    lab.walmask(&["status"]).succeeded().never_says("error");
}

#[test]
fn a_changed_plugin_file_takes_effect_only_with_a_reload_that_passes() {
    let lab = Lab::start(USERS);
    lab.plugin("own", "pseudonym");
    lab.mask("users.email", "own.address");
    let running = lab.stream();
    let good = fs::read_to_string(lab.path("config.toml")).unwrap();
    let domain = || next_email(&lab, &running).split_once('@').unwrap().1.to_owned();

    lab.write("own.wasm", plugin_at(b"example.org"));
    lab.write("config.toml", format!("{good}\nomit = ['emial']"));
    hang_up(&running, REFUSED);
    assert_eq!(domain(), "example.com");

    lab.write("config.toml", good);
    hang_up(&running, RELOADED);
    assert_eq!(domain(), "example.org");

    lab.write("own.wasm", "half a file");
    hang_up(&running, REFUSED);
    lab.sql("select pg_terminate_backend(active_pid) from pg_replication_slots where database = current_database()");
    assert_eq!(domain(), "example.org", "also after starting again from a fault");
}

#[test]
fn no_transaction_is_split_between_two_plugins_or_lost() {
    const ROWS: usize = 10_000;
    let lab = Lab::start("create table users (id int primary key, email text)");
    lab.plugin("own", "pseudonym");
    lab.add_standard_output();
    lab.mask("users.email", "own.address");
    let running = lab.stream();
    lab.write("own.wasm", plugin_at(b"example.org"));
    // With the new plugin in the compile cache, the reload is ready long before the stream has gone through these.
    lab.walmask(&["check"]).succeeded();
    let insert = |part| {
        lab.sql(&format!(
            "insert into users select n + {}, 'a' from generate_series(1, {ROWS}) n",
            part * ROWS
        ))
    };

    running.signal(Signal::STOP);
    (0..3).for_each(|part| drop(insert(part)));
    running.signal(Signal::CONT);
    hang_up(&running, RELOADED);
    insert(3);
    let events = lab.wait_for_events(&running, 4 * ROWS);

    let is_new = |event: &Event| event.after("email").as_str().unwrap().ends_with(".org");
    assert!(events.iter().map(is_new).is_sorted() && is_new(&events[3 * ROWS]));
    assert!(events.chunks(ROWS).all(|transaction| is_new(&transaction[0]) == is_new(&transaction[ROWS - 1])));
    assert!(events.iter().map(|it| it.after("id").as_u64().unwrap()).eq(1..=4 * ROWS as u64));
    assert_eq!(running.stop().stdout.lines().count(), 4 * ROWS, "not even standard output repeats a change");
}
