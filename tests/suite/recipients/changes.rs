//! Sinks that come to differ after rows were delivered.

use rustix::process::Signal;
use serde_json::json;

use super::{HASHED, PARTNER_KEY, USERS, events, files, partner, rule};
use crate::harness::{Lab, hash_with, ops};

#[test]
fn a_sink_with_its_own_key_is_added_without_a_resync_and_then_keeps_that_key() {
    let lab = Lab::start(USERS);
    lab.rules(HASHED);
    lab.catch_up();
    // In front, where it could be taken for the sink that has had the rows.
    let config = std::fs::read_to_string(lab.path("config.toml")).unwrap();
    let sink = partner(&lab);
    lab.write("config.toml", config.replacen("[[sinks]]", &format!("{sink}[[sinks]]"), 1));
    lab.sql("insert into users values (3, 'three', 'pro')");
    lab.catch_up();
    lab.rules(&format!("{HASHED}{sink}"));
    lab.sql("insert into users values (4, 'four', 'pro')");
    lab.catch_up();

    let delivered = events(&lab, "partner", "users");
    assert_eq!([ops(&lab.events()), ops(&delivered)], ["rrcc", "rrrc"]);
    assert_eq!(*delivered[3].after("email"), hash_with(PARTNER_KEY, "hash", "four"));

    lab.rules(&format!("{HASHED}{}", files("partner", "")));
    lab.assert_refused("rules-changed").says("(for sink partner)");
    lab.walmask(&["resync", "--all", "--sink", "partner"]).succeeded();
    assert_eq!(lab.new_events(), []);
    assert_eq!(
        events(&lab, "partner", "users").last().unwrap().after("email"),
        lab.events()[3].after("email")
    );
}

#[test]
fn a_rule_of_its_own_takes_a_resync_of_that_sink_at_a_start_and_at_a_reload() {
    let lab = Lab::start(USERS);
    lab.sql("create table audit (id int primary key)");
    let shared = format!("{HASHED}{}{}", files("first", ""), files("second", ""));
    let shared = shared + "[[rules]]\ntables = ['public.audit']\nkeep = ['id']\n";
    let without_plan = |sink| rule(sink, "users", "omit = ['plan']");
    lab.rules(&shared);
    lab.catch_up();

    let shared = shared + &without_plan("first");
    lab.rules(&shared);
    lab.assert_refused("rules-changed").says("`walmask resync public.users --sink first`");
    lab.walmask(&["resync", "users", "--sink", "lake"]).succeeded();
    lab.assert_refused("rules-changed");
    lab.walmask(&["resync", "public.users", "--sink", "first"]).succeeded();
    lab.catch_up();

    let running = lab.stream();
    lab.rules(&format!("{shared}{}", without_plan("second")));
    running.signal(Signal::HUP);
    running.wait_for_log("`walmask resync public.users --sink second`");
    lab.walmask(&["resync", "public.users", "--sink", "second"]).succeeded();
    running.wait_until("the backfill", || ops(&events(&lab, "second", "users")) == "rrtrr");
    lab.sql("insert into users values (3, null, 'pro')");
    running.stop();
    lab.catch_up();

    for (sink, row) in [
        ("out", json!({"id": 3, "email": null, "plan": "pro"})),
        ("first", json!({"id": 3, "email": null})),
        ("second", json!({"id": 3, "email": null})),
    ] {
        let delivered = events(&lab, sink, "users");
        assert_eq!((&*ops(&delivered), &delivered[5].json["after"]), ("rrtrrc", &row), "{sink}");
        assert_eq!(events(&lab, sink, "audit"), [], "{sink}");
    }
}

#[test]
fn a_new_or_renamed_sink_gets_a_withheld_column_only_once_it_is_shown_and_accepted() {
    let lab = Lab::start("create table users (user_id int primary key); insert into users values (1)");
    let rules = "[[rules]]\ntables = ['public.users']\nkeep = ['*_id']\n";
    let with_sink = |name: &str| lab.rules(&format!("{rules}{}", partner(&lab).replace("partner", name)));
    let accept = || lab.walmask(&["run", "--until-caught-up", "--accept-change"]);
    with_sink("partner");
    lab.catch_up();
    lab.sql("alter table users add tax_id text default 'canary-tax'");
    lab.try_catch_up().failed("new-column");

    with_sink("abandoned");
    accept().refused("unlisted-column");
    with_sink("vendor");
    lab.walmask(&["preview", "users", "--sink", "vendor"]);
    accept().refused("unlisted-column").says("tax_id").says("(for sink vendor)");
    lab.walmask(&["copy"]).refused("unlisted-column").says("(for sink vendor)");
    lab.assert_nowhere("canary");
    accept().succeeded();
    assert_eq!(events(&lab, "vendor", "users")[0].after("tax_id"), "canary-tax");
    let history = std::fs::read_to_string(lab.path("state/audit.jsonl")).unwrap();
    assert!(history.lines().any(|line| line.contains("vendor") && line.contains("tax_id")), "{history}");
}

#[test]
fn a_check_of_one_sink_lets_no_column_out_to_another() {
    let lab = Lab::start("create table users (id int primary key); insert into users values (1)");
    let rules = format!("[[rules]]\ntables = ['public.users']\nkeep = ['*']\n{}", files("other", ""));
    lab.rules(&rules);
    lab.catch_up();
    lab.rules(&format!("{rules}{}optional = true", rule("lake", "users", "omit = ['tax']")));
    lab.catch_up();
    lab.sql("alter table users add tax text default 'canary-tax'");

    for arguments in [["check", "--sink", "lake"].as_slice(), &["check", "--sql"]] {
        assert!(!lab.walmask(arguments).succeeded().stdout.contains("is withheld"));
    }
    lab.walmask(&["run", "--until-caught-up", "--accept-change"])
        .failed("new-column")
        .says("(for sink other)");
    lab.assert_nowhere("canary");
}

#[test]
fn a_renamed_sinks_subset_still_follows_a_foreign_key_that_was_dropped() {
    let lab = Lab::start(
        "create table stores (id int primary key); insert into stores values (1), (2);
         create table sales (id int primary key, store int references stores); insert into sales values (1, 1), (2, 2)",
    );
    let with_sink = |name| {
        let subset = rule(name, "stores", "where = 'id == 1'\ncascade = true");
        lab.rules(&format!(
            "[[rules]]\ntables = ['public.*']\nkeep = ['id', 'store']\n{subset}{}",
            files(name, "")
        ));
        lab.catch_up();
    };
    with_sink("partner");
    lab.sql("alter table sales drop constraint sales_store_fkey");
    with_sink("vendor");
    let sales: Vec<_> = events(&lab, "vendor", "sales").iter().map(|it| it.after("id").clone()).collect();
    assert_eq!(sales, [1]);

    for (sink, migration) in
        [("broker", "drop table sales"), ("agent", "alter table sales rename to old_sales")]
    {
        lab.sql(migration);
        with_sink(sink);
        lab.sql(
            "create table sales (id int primary key, store int); insert into sales values (1, 1), (2, 2)",
        );
        with_sink(sink);
        assert_eq!(events(&lab, sink, "sales").len(), 1, "{sink}");
    }
}

#[test]
fn a_new_sink_takes_over_references_whatever_its_key_and_can_be_resynced_past_a_lost_one() {
    let lab = Lab::start(
        "create table places (id int primary key); create table stores (primary key (id)) inherits (places);
         create table sales (id int primary key, store int references stores, note text);
         create table notes (id int primary key, sale int, kind text, note text);
         insert into stores values (1), (2); insert into sales values (1, 1, ''), (2, 2, 'canary');
         insert into notes values (1, 1, 'sale', ''), (2, 2, 'sale', 'canary')",
    );
    let with_sink = |name: &str| {
        lab.rules(&format!(
            "[[rules]]\ntables = ['public.*']\nkeep = ['*']
             [[rules]]\ntables = ['public.places']\nwhere = 'id == 1'\ncascade = true
             [[references]]\nfrom = 'public.notes(sale)'\nto = 'public.sales(id)'\nwhen = 'kind == \"sale\"'\n{}",
            if name.is_empty() { String::new() } else { partner(&lab).replace("partner", name) }
        ));
    };
    for name in ["", "partner"] {
        with_sink(name);
        lab.catch_up();
    }
    assert_eq!(events(&lab, "partner", "notes").len(), 1);

    lab.sql("alter table stores no inherit places; alter table sales drop store");
    with_sink("vendor");
    lab.try_catch_up().says("subset-broken").says("walmask resync public.sales --sink vendor");
    lab.assert_nowhere("canary");
    lab.walmask(&["resync", "public.sales", "--sink", "vendor"]).succeeded();
    lab.try_catch_up();
    assert_eq!(events(&lab, "vendor", "notes").len(), 2);
}

#[test]
fn a_new_sink_learns_of_a_renamed_secret_also_in_a_table_that_is_not_selected() {
    let lab = Lab::start(
        "create table one (id int primary key, ssn text); insert into one values (1, 'canary-one');
         create table two (id int primary key, ssn text); insert into two values (1, 'canary-two')",
    );
    let rules = "[[rules]]\ntables = ['public.*']\nkeep = ['*']\nomit = ['ssn']\n";
    lab.rules(rules);
    lab.catch_up();
    lab.sql("alter table one rename ssn to note; alter table two rename ssn to note");
    let masks = rule("other", "two", "mask = [{ columns = ['note'], with = 'redact' }]");
    let rules = format!("{rules}{masks}{}", files("other", ""));
    lab.rules(&rules);
    lab.try_catch_up().never_says("unknown-column");
    for except in [vec!["public.two"], vec![]] {
        lab.rules(&format!("{rules}{}", partner(&lab)));
        lab.set("source.except", except);
        lab.try_catch_up().never_says("unknown-column");
    }
    assert_eq!(["one", "two"].map(|table| events(&lab, "partner", table).len()), [1, 1]);
    lab.assert_nowhere("canary");
}

#[test]
fn a_new_sink_learns_what_any_one_other_hid_in_a_table_that_is_not_selected() {
    let lab = Lab::start(
        "create table one (id int primary key, ssn text);
         create table two (id int primary key, ssn text); insert into two values (1, 'canary')",
    );
    let omits = |sink| {
        format!("[[rules]]\ntables = ['public.*']\nsinks = ['{sink}']\nomit = ['ssn']\n{}", files(sink, ""))
    };
    let rules = format!("[[rules]]\ntables = ['public.*']\nkeep = ['*']\n{}", omits("other"));
    lab.rules(&rules);
    lab.catch_up();
    lab.set("source.except", vec!["public.two"]);
    lab.catch_up();
    lab.sql("alter table two rename ssn to note");
    for except in [vec!["public.two"], vec![]] {
        lab.rules(&format!("{rules}{}{}", omits("late"), rule("late", "one", "where = 'id > 0'")));
        lab.set("source.except", except);
        lab.try_catch_up();
    }
    assert_eq!(events(&lab, "late", "two")[0].json["after"], serde_json::json!({"id": 1}));
}
