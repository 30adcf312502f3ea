//! `audit`: what each sink gets, what a sample of that holds, and what has run so far.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};
use walmask_core::checksum::sha256;

use crate::harness::{KEY, Lab, Options, plugins};

const PARTNER_KEY: &str = "the-key-of-the-partner-0123456789abcdef";
const MARKUP: &str = "<script>alert(1)</script>";

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

/// Each as `sink table.column: what`.
fn findings(report: &Value) -> Vec<String> {
    let describe = |it: &Value| {
        let what = it.get("category").unwrap_or(&it["hidden_column"]);
        let table = text(&it["table"]).trim_start_matches("public.");
        format!("{} {table}.{}: {}", text(&it["sink"]), text(&it["column"]), text(what))
    };
    list(&report["findings"]).iter().map(describe).collect()
}

fn table<'a>(report: &'a Value, sink: usize, name: &str) -> &'a Value {
    list(&report["sinks"][sink]["tables"]).iter().find(|it| it["table"] == format!("public.{name}")).unwrap()
}

#[test]
fn each_sink_is_judged_by_its_own_rules_and_no_value_or_secret_is_shown() {
    let lab = Lab::start(&format!(
        r#"create table customers (id int primary key, store int, name text, surname text, email text, phone text, nick text,
                                   note text, memo text, aliases text[], profile jsonb, seen timestamptz, made timestamptz);
           insert into customers
           select n, n % 2, 'Maria Canary' || n, 'Canaryson' || n, 'canary' || n || '@mail.test', '+1 415 867 ' || 5000 + n,
                  'Grace Canary', case when n = 30 then 'ask for CANARYSON30' else 'fine' end,
                  'mail canary@memo.test or ask Oliver Canary', array['x', 'canary@alias.test'],
                  jsonb_build_object('tel', '+1 415 867 5309', 'more', jsonb_build_array('canary@json.test')), now(), now()
           from generate_series(1, 40) n;
           create table orders (id int primary key, customer_id int references customers, total numeric);
           insert into orders select n, n, n from generate_series(1, 40) n;
           create table jobs (id int primary key, code text, payload jsonb, log text);
           insert into jobs values (1, 'canary-code', '{{"a": "canary"}}', 'got {{"a": "canary"}}');
           create table poisoned (id int primary key, v text); insert into poisoned values (1, 'poison canary');
           create table "{MARKUP}" ("<img src=x>" int primary key)"#
    ));
    lab.plugin("demo", "faulty");
    lab.unset("sinks");
    lab.rules(&format!(
        r#"[[sinks]]
           name = "lake"
           type = "file"
           path = "out"
           [[sinks]]
           name = "partner"
           type = "postgres"
           url = "postgres://partner:canary-password@127.0.0.1:1/shared"
           key = "{PARTNER_KEY}"
           watermark = {{ recipient = "acme", columns = ["public.orders.total"] }}
           [[rules]]
           tables = ["public.*"]
           keep = ["*"]
           [[rules]]
           tables = ["public.customers"]
           omit = ["surname"]
           mask = [
             {{ columns = ["name"], with = "full_name", guarantee = "consistent" }},
             {{ columns = ["email"], with = "email" }},
             {{ columns = ["phone"], with = "phone" }},
             {{ columns = ["nick"], with = "full_name", when = "store == 1" }},
             {{ columns = ["memo"], with = "scrub" }},
             {{ columns = ["profile"], paths = ["$.tel"], with = "phone", rest = "keep" }},
             {{ columns = ["seen"], with = "date_shift" }},
           ]
           [[rules]]
           tables = ["public.jobs"]
           omit = ["payload"]
           mask = [{{ columns = ["code"], with = "demo.trim" }}]
           [[rules]]
           tables = ["public.poisoned"]
           mask = [{{ columns = ["v"], with = "demo.panic" }}]
           [[rules]]
           tables = ["public.jobs", "public.poisoned"]
           sinks = ["partner"]
           omit = ["*"]
           [[rules]]
           tables = ["public.customers"]
           sinks = ["partner"]
           where = "store == 1"
           cascade = true
           omit = ["aliases", "memo"]
           mask = [{{ columns = ["profile"], rest = "omit" }}]"#
    ));

    let outcome = lab.walmask(&["audit", "--json"]).failed("personal-data").says("error[hidden-value]");
    let report = outcome.json();
    assert_eq!(
        findings(&report),
        [
            "lake customers.nick: people's names",
            "lake customers.note: surname",
            "lake customers.memo: people's names",
            "lake customers.aliases: email addresses",
            "lake customers.profile: email addresses",
            "lake jobs.code: code",
            "lake jobs.log: payload",
        ]
    );
    assert_eq!(table(&report, 0, "poisoned")["sample"]["state"], "not_sampled");
    let (lake, partner) = (&report["sinks"][0], &report["sinks"][1]);
    assert_eq!([&lake["own_key"], &partner["own_key"]], [false, true]);
    assert_ne!(lake["key_fingerprint"], partner["key_fingerprint"]);
    assert_eq!(partner["destination"], "database shared on 127.0.0.1:1");
    assert_eq!(report["plugins"]["demo"], sha256(plugins::build("faulty")));
    assert_eq!(
        [&table(&report, 0, "orders")["rows"], &table(&report, 1, "orders")["rows"]],
        ["whole", "subset"]
    );
    assert_eq!(table(&report, 1, "orders")["narrowed_by"], json!(["public.customers"]));
    assert_eq!(table(&report, 1, "orders")["columns"][2]["watermarks"], json!({"partner": "acme"}));
    assert_eq!(table(&report, 1, "customers")["where"], json!(["store == 1"]));
    assert_eq!(table(&report, 1, "customers")["sample"]["rows"], 20);

    let page = lab.walmask(&["audit"]).exited(1).says("&lt;script&gt;alert(1)").says(text(&report["config"]));
    page.never_says("<script").never_says("<img");
    lab.walmask(&["audit", "--sink", "PARTNER"]).succeeded().never_says("Sink lake");
    lab.walmask(&["audit", "--sink", "partnr"]).refused("usage").says("did you mean `partner`?");
    for secret in ["canary", "Canary", "CANARY", "867 5", KEY, PARTNER_KEY] {
        lab.assert_nowhere(secret);
    }
    assert!(lab.slots().is_empty() && !lab.path("state").exists() && !lab.path("out").exists());
}

#[test]
fn a_subset_s_sample_has_only_its_rows_and_bounded_bytes_also_before_new_rules_are_accepted() {
    let lab = Lab::start(
        "create table tenants (id int primary key); insert into tenants values (1), (2);
         create table notes (id int primary key, tenant int references tenants, body text);
         insert into notes values (1, 1, 'fine'), (2, 2, 'canary@mail.test');
         create table files (id int primary key, tenant int references tenants, body text)",
    );
    lab.write("more.toml", "");
    lab.set("include", "more.toml");
    let narrow_to = |tenant: u8| {
        let rules =
            format!("[[rules]]\ntables = ['public.tenants']\nwhere = 'id == {tenant}'\ncascade = true");
        lab.write("more.toml", rules);
    };
    lab.rules("[[rules]]\ntables = ['public.*']\nkeep = ['*']");
    lab.mask("files.body", "redact");
    narrow_to(1);
    lab.catch_up();
    let report = lab.walmask(&["audit", "--json"]).succeeded().json();
    assert_eq!(table(&report, 0, "notes")["sample"]["rows"], 1);

    narrow_to(2);
    lab.sql("insert into files select n, 2, repeat('x', 1 << 20) from generate_series(1, 48) n");
    let outcome = lab.walmask(&["audit", "--json"]).failed("personal-data");
    let report = outcome.says("rules-changed").never_says("not_sampled").json();
    assert_eq!(findings(&report), ["lake notes.body: email addresses"]);
    let files = &table(&report, 0, "files")["sample"];
    assert!(files["is_whole_table"] == false && (32..48).contains(&files["rows"].as_u64().unwrap()));
}

#[test]
fn what_init_proposes_is_clean() {
    let lab = Lab::start(include_str!("discovery/shop.sql"));
    lab.env("TARGET_URL", "postgres://nobody@127.0.0.1:1/staging");
    lab.env("REPLICA_PASSWORD_HASH", "$2b$12$known");
    for purpose in [&[][..], &["--for", "replica"]] {
        let proposal = lab.walmask(&[&["init", "--url", &lab.url()], purpose].concat()).succeeded();
        lab.write("config.toml", proposal.stdout);
        let report = lab.walmask(&["audit", "--json"]).succeeded().json();
        assert_eq!(table(&report, 0, "customers")["sample"]["rows"], 40);
    }
}

#[test]
fn a_table_that_cannot_be_sampled_never_passes_for_clean() {
    let lab = Lab::alone(
        Options::default(),
        "create table large (id int primary key, note text) with (fillfactor = 10);
         insert into large select n, case when n > 18000 then 'canary@late.test' end from generate_series(1, 20000) n;
         create table locked (id int primary key); create table closed (id int primary key);
         create table files (id int primary key, body text); insert into files values (1, repeat('a ', 150000))",
    );
    let role = format!("{}_reader", lab.name);
    lab.sql(&format!(
        "create role {role} login password 'p'; grant select on large, locked, files to {role}"
    ));
    lab.env("SOURCE_URL", &lab.url_as(&role, "p"));
    lab.rules("[[rules]]\ntables = ['public.*']\nkeep = ['*']");
    let migration = lab.connect();
    migration.query("begin; lock table locked").unwrap();
    let report = lab.walmask(&["audit", "--json", "--rows", "200"]).failed("not-sampled").json();
    drop(migration);

    assert_eq!(findings(&report), ["lake large.note: email addresses"]);
    assert_eq!(report["command"], "copy");
    let sample = |name| &table(&report, 0, name)["sample"];
    assert_eq!(
        *sample("large"),
        json!({"state": "sampled", "rows": 200, "is_whole_table": false, "oversized_rows": 0})
    );
    assert_eq!(sample("files")["oversized_rows"], 1);
    assert_eq!([&sample("locked")["state"], &sample("closed")["state"]], ["not_sampled"; 2]);

    lab.sql("drop table files");
    lab.mask("large.note", "redact");
    assert_eq!(lab.walmask(&["audit", "--json"]).failed("not-sampled").json()["verdict"], "incomplete");
    lab.mask("large.nope", "redact");
    lab.walmask(&["audit"]).refused("unknown-column");
}

#[test]
fn the_history_has_each_run_reload_resync_and_accepted_change_until_teardown() {
    let lab = Lab::start(
        "create table users (id int primary key, tag text); insert into users values (1, 'canary')",
    );
    let audit = || lab.walmask(&["audit", "--json"]).succeeded().json();
    let outcomes = |report: &Value| {
        let runs = list(&report["history"]["runs"]).iter();
        runs.map(|run| format!("{} {}", text(&run["command"]), text(&run["outcome"]))).collect::<Vec<_>>()
    };
    lab.write(
        "more.toml",
        "[[rules]]\ntables = ['public.users']\nmask = [{ columns = ['tag'], with = 'hash' }]",
    );
    lab.set("include", "more.toml");
    let running = lab.stream();
    running.signal(Signal::HUP);
    running.wait_for_log("reloaded the rules");
    lab.walmask(&["resync", "users"]).succeeded();
    let trail = || fs::read_to_string(lab.path("state/audit.jsonl")).unwrap();
    running.wait_until("the resync", || trail().contains("resync"));
    let first = audit();
    assert_eq!(outcomes(&first), ["run running"]);
    running.kill();
    lab.wait_for_idle_slots();

    lab.write("more.toml", "[[rules]]\ntables = ['public.users']\nomit = ['tag']");
    lab.try_catch_up().refused("rules-changed");
    lab.sql("insert into users values (2, 'canary')");
    lab.walmask(&["run", "--until-caught-up", "--accept-change"]).succeeded();
    fs::write(lab.path("state/audit.jsonl"), trail() + "{\"format_version\":1,\"at").unwrap();
    lab.set("sinks.0.path", "extract");
    lab.write(
        "more.toml",
        "[[rules]]\ntables = ['public.users']\nmask = [{ columns = ['tag'], with = 'redact' }]",
    );
    lab.walmask(&["copy", "--accept-change"]).succeeded();

    let report = audit();
    let history = &report["history"];
    assert_eq!(outcomes(&report), ["run killed", "run refused", "run completed", "copy completed"]);
    assert_eq!(
        [&history["runs"][0]["config"], &history["runs"][3]["config"]],
        [&first["config"], &report["config"]]
    );
    assert_ne!(history["runs"][0]["config"], history["runs"][1]["config"]);
    assert_eq!(history["runs"][1]["codes"], json!(["rules-changed"]));
    assert_eq!(history["runs"][3]["rows"], json!({"lake": 2}));
    let accepted: Vec<_> = list(&history["accepted"]).iter().map(|it| &it["changes"]).collect();
    let change = |change| json!([{"table": "public.users", "column": "tag", "change": change}]);
    assert_eq!(accepted, [&change("from mask to omit"), &change("from omit to mask")]);
    assert_eq!(
        list(&history["events"]).iter().map(|it| &it["event"]).collect::<Vec<_>>(),
        ["reloaded", "resync"]
    );
    assert_eq!(list(&history["damaged_lines"]).len(), 1);
    lab.walmask(&["audit"]).says("from mask to omit").says("are damaged");
    lab.assert_nowhere("canary");

    lab.walmask(&["teardown"]).succeeded();
    assert!(!lab.path("state").exists());
}
