//! `init`: from an unknown database to a config that passes `check`, leaks nothing and keeps business data.

mod business;
mod documents;
mod joins;
mod leaks;
mod references;
pub mod replica;
mod update;

use serde_json::json;

use crate::harness::{Lab, Outcome};

const SHOP: &str = include_str!("shop.sql");
const CANARIES: &[&str] = &[
    "canary",
    "Canary",
    "63616e617279",
    "867 53",
    "867-5309",
    "8675309",
    "1961-07-23",
    "078-05-11",
    "198.51.100.77",
    "4539148803436467",
    "DE89370400440532013000",
    "13800138000",
    "anxious",
];

fn try_init(lab: &Lab, arguments: &[&str]) -> Outcome {
    lab.walmask(&[&["init", "--url", &lab.url()], arguments].concat())
}

/// Makes the proposal the lab's config. The one edit is the slot's name, as labs share a server.
fn adopt(lab: &Lab, proposal: Outcome) -> Proposal {
    let proposal = proposal.succeeded().stdout;
    let slot = lab.value("select current_database()");
    lab.write("config.toml", proposal.replacen("[source]\n", &format!("[source]\nslot = \"{slot}\"\n"), 1));
    Proposal(proposal)
}

fn init(lab: &Lab) -> Proposal {
    adopt(lab, try_init(lab, &[]))
}

/// Asserts that each `table.column` arrives as it is in the source's first row.
#[track_caller]
fn assert_kept(lab: &Lab, columns: &str) {
    for (table, column) in columns.split_whitespace().filter_map(|name| name.split_once('.')) {
        let raw = lab.value(&format!("select {column}::text from {table} limit 1"));
        let delivered = lab.events_of(table)[0].after(column).clone();
        assert_eq!(
            delivered.as_str().map_or_else(|| delivered.to_string(), str::to_owned),
            raw,
            "{table}.{column}"
        );
    }
}

fn add_postgres_sink(lab: &Lab, target: &Lab) {
    let config = std::fs::read_to_string(lab.path("config.toml")).unwrap();
    let sink = format!("[[sinks]]\nname = 'replica'\ntype = 'postgres'\nurl = '{}'\n", target.url());
    lab.write("config.toml", config + &sink);
}

pub struct Proposal(String);

impl Proposal {
    /// Asserts that a line about a column has each of these texts.
    #[track_caller]
    fn assert_line(&self, table: &str, column: &str, texts: &[&str]) {
        let rule =
            self.0.split("[[rules]]").skip(1).find(|rule| rule.contains(&format!("tables = [\"{table}\"]")));
        let rule = rule.unwrap_or_else(|| panic!("no rule for {table} in\n{}", self.0));
        let mut lines = rule.lines().filter(|line| line.contains(&format!("\"{column}\"")));
        assert!(
            lines.any(|line| texts.iter().all(|text| line.contains(text))),
            "{column}: {texts:?} in\n{rule}"
        );
    }
}

#[test]
fn the_proposal_passes_check_and_leaks_nothing() {
    let lab = Lab::start(SHOP);
    lab.env("RUST_LOG", "trace");
    init(&lab);
    let check = lab.walmask(&["check"]).succeeded().says("warning[no-replica-identity]: public.audit_log");
    assert_eq!(check.to_string().matches("warning[").count(), 1, "{check}");
    lab.catch_up();
    lab.sql(
        "insert into feedback values (1, 'mail canary@late.test', 'Zed Canary', '{\"who\": \"canary\"}');
         update customers set tier = 'silver' where id = 1; update vault set label = 'gate'; delete from sessions",
    );
    // On Postgres 14, an open session has the table with no identity backfilled.
    let events = lab.new_events();
    assert_eq!(events.iter().filter(|it| it.json["source"]["table"] != "audit_log").count(), 4);
    CANARIES.iter().for_each(|canary| lab.assert_nowhere(canary));
}

#[test]
fn business_data_is_kept() {
    let lab = Lab::start(SHOP);
    init(&lab);
    lab.catch_up();
    let first = |table| lab.events_of(table).remove(0);
    for (table, column, value) in [
        ("products", "name", json!("Charlotte Chair")),
        ("products", "description", json!("A chair that Oliver Twist would have asked for more of")),
        ("products", "ean", json!("4006381333931")),
        ("products", "firmware_version", json!("1.2.3.4")),
        ("products", "specs", json!({"name": "Oak", "legs": 4})),
        ("warehouses", "name", json!("North Hub")),
        ("warehouses", "city", json!("Leeds")),
        ("customers", "email_verified", json!(true)),
        ("customers", "tier", json!("gold")),
        ("customers", "tokens", json!(7)),
        ("orders", "total", json!("19.99")),
        ("orders", "customer_id", json!(1)),
        ("imports", "c9", json!("blue")),
        ("Kunden", "umsatz", json!(1200)),
    ] {
        assert_eq!(*first(table).after(column), value, "{table}.{column}");
    }
    let profile = first("customers").after("profile").clone();
    let kept = ["/theme", "/employer/companyName", "/address/country", "/reach/0/rank"];
    assert_eq!(json!(kept.map(|pointer| profile.pointer(pointer))), json!(["dark", "Initech", "GB", 1]));
}

#[test]
fn each_choice_has_its_reason_and_doubts_are_flagged() {
    let lab = Lab::start(SHOP);
    let proposal = init(&lab);
    proposal.assert_line(
        "public.customers",
        "name",
        &["\"full_name\"", "# the name suggests people's names"],
    );
    proposal.assert_line("public.customers", "password_hash", &["# the name suggests secrets"]);
    proposal.assert_line("public.customers", "profile", &["$.reach[*].via", "\"email\""]);
    proposal.assert_line("public.customers", "notes", &["\"redact\"", "# REVIEW: "]);
    proposal.assert_line("public.customers", "search", &["generated"]);
    proposal.assert_line("public.imports", "c1", &["\"email\"", "# 20 of 20 sampled values look like email"]);
    proposal.assert_line("public.imports", "c3", &["\"credit_card\""]);
    proposal.assert_line("public.imports", "c10", &["\"redact\"", "REVIEW: JSON with nothing in it"]);
    proposal.assert_line("public.sessions", "token", &["\"hash\"", "a key cannot be omitted"]);
    proposal.assert_line("public.feedback", "author", &["\"full_name\"", "REVIEW"]);
    assert_eq!(init(&lab).0, proposal.0, "a second scan proposes the same");
}

#[test]
fn a_table_that_cannot_be_streamed_is_left_out_with_a_fix_that_works() {
    let lab = Lab::start(
        "create table fine (id int primary key); create table \"Log\" (line text);
         create unlogged table cache (id int primary key);
         create table parts (id int) partition by list (id); create table part partition of parts default;
         alter table parts replica identity full;
         create table sums (n int, twice int generated always as (n * 2) stored primary key)",
    );
    let proposal = init(&lab).0;
    lab.walmask(&["check"]).succeeded();
    assert_eq!(proposal.matches("[[rules]]").count(), 3, "{proposal}");

    for fix in proposal.lines().filter_map(|line| line.strip_prefix("  #   ")) {
        lab.sql(fix);
    }
    assert_eq!(init(&lab).0.matches("[[rules]]").count(), 5);
    lab.walmask(&["check"]).succeeded();
}

#[test]
fn what_the_role_cannot_see_whole_is_left_out() {
    let lab = Lab::start(
        "create role discovery_reader login password 'reader-password';
         create table open (id int primary key); create table closed (id int primary key);
         create table filtered (id int primary key); alter table filtered enable row level security;
         grant select on open, filtered to discovery_reader",
    );
    let url = lab.url_as("discovery_reader", "reader-password");
    let outcome = lab.walmask(&["init", "--url", &url]).succeeded().never_says("reader-password");
    let config: toml::Table = outcome.stdout.parse().unwrap();
    assert_eq!(config["source"]["except"], toml::Value::from(vec!["public.closed", "public.filtered"]));
    assert!(outcome.stdout.to_lowercase().contains("grant select on"), "{}", outcome.stdout);
}

#[test]
fn awkward_names_stay_text() {
    let lab = Lab::start(
        "create schema \"a.b\";
         create table \"a.b\".\"x\"\"\n[[sinks]] ${HOME}*\" (
             id int primary key, \"*\" text, \"${file:x} 'e'\\\" text, \"/e/\" text, \" a\nb \" text, v text, \"V\" text);
         insert into \"a.b\".\"x\"\"\n[[sinks]] ${HOME}*\"
             values (1, 'canary@a.test', 'canary@b.test', '1.0.1', '1.0.2', 'canary@c.test', '1.0.3');
         create table t (id int primary key, v text); insert into t values (1, 'canary@d.test');
         create table \"T\" (id int primary key, v text); insert into \"T\" values (1, '1.0.4')",
    );
    init(&lab);
    lab.walmask(&["check"]).succeeded().never_says("warning[");
    lab.catch_up();
    let odd = lab.events_of("x\"\n[[sinks]] ${HOME}*").remove(0);
    assert_eq!(["/e/", " a\nb ", "V"].map(|column| odd.after(column).clone()), ["1.0.1", "1.0.2", "1.0.3"]);
    assert_eq!(*lab.events_of("T")[0].after("v"), "1.0.4");
    lab.assert_nowhere("canary");
}

#[test]
fn the_sample_spans_a_large_table_and_reads_little_of_it() {
    let lab = Lab::start(
        "create table big (id int primary key, ref text, pad text);
         insert into big select n, case when n > 80000 then n || '@mail.test' else 'none' end, repeat('x', 150)
         from generate_series(1, 100000) n",
    );
    let rows_read = "select seq_tup_read from pg_stat_user_tables where relname = 'big'";
    init(&lab).assert_line("public.big", "ref", &["\"redact\"", "email addresses"]);
    lab.wait_for_sql(&format!("select ({rows_read}) > 0"));
    assert!(lab.value(rows_read).parse::<u32>().unwrap() < 10_000);
}

#[test]
fn a_locked_table_is_judged_without_its_rows() {
    let lab = Lab::alone(
        Default::default(),
        "create table t (id int primary key, v text); insert into t values (1, 'x')",
    );
    let migration = lab.connect();
    migration.query("begin; lock table t").unwrap();
    let outcome = try_init(&lab, &[]).says("warning[not-sampled]");
    adopt(&lab, outcome).assert_line("public.t", "v", &["\"redact\"", "REVIEW", "could not be sampled"]);
}

#[test]
fn the_users_own_rules_come_first() {
    let lab = Lab::start(
        "create table staff (id int primary key, badge text, ref text, doc jsonb, city text, shoe int, code text unique);
         insert into staff values (1, 'b-canary', 'E123456', '{\"id\": \"E654321\"}', 'Leeds', 44, 'c-canary')",
    );
    let rules = r#"
        [[identify]]
        name = "employee numbers"
        values = '^E\d{6}$'
        with = "fpe"
        [[identify]]
        columns = ["badge*", "code"]
        with = "partial"
        options = { keep_last = 1 }
        [[identify]]
        tables = ["public.staff"]
        columns = ["city"]
        action = "keep"
        [[identify]]
        columns = ["shoe"]
        action = "omit"
    "#;
    lab.write("identify.toml", format!("\u{feff}{}", rules.replace('\n', "\r\n")));
    let proposal = adopt(&lab, try_init(&lab, &["--identify", "identify.toml"]));
    proposal.assert_line("public.staff", "ref", &["\"fpe\"", "employee numbers"]);
    proposal.assert_line(
        "public.staff",
        "code",
        &["\"hash\"", "REVIEW", "`partial` does not fit a unique column"],
    );
    let [row] = lab.deliver();
    assert_eq!([row.after("badge"), row.after("city")], ["*******y", "Leeds"]);
    ["canary", "E123456", "E654321"].iter().for_each(|value| lab.assert_nowhere(value));
    lab.assert_not_under("out", "shoe");
}

#[test]
fn every_mistake_in_the_users_rules_is_reported_with_its_line() {
    let lab = Lab::start("create table t (id int primary key)");
    lab.write(
        "identify.toml",
        "[[identify]]\ncolums = ['a']\nwith = 'emial'\n\
         [[identify]]\nvalues = '('\nwith = 'hash'\noptions = { lenght = 8 }\n\
         [[identify]]\ncolumns = ['a']\n",
    );
    let outcome =
        try_init(&lab, &["--identify", "identify.toml"]).refused("unknown-key").says("identify.toml:2");
    let outcome =
        outcome.says("did you mean `columns`?").says("did you mean `email`?").says("unclosed group");
    assert_eq!(outcome.says("did you mean `length`?").says("either `with` or `action`").stdout, "");
    try_init(&lab, &["--identify", "missing.toml"]).refused("config-unreadable");
}

#[test]
fn the_scan_can_be_narrowed_and_must_find_a_table() {
    let lab = Lab::start(
        "create schema crm; create table crm.a (id int primary key); create table b (id int primary key)",
    );
    let proposal = adopt(&lab, try_init(&lab, &["--tables", "crm.*"])).0;
    assert!(proposal.contains("crm.a") && !proposal.contains("public"), "{proposal}");
    lab.walmask(&["check"]).succeeded();
    try_init(&lab, &["--tables", "crn.*"]).refused("unknown-table");
}

#[test]
fn a_schema_of_200_tables_and_3000_columns_passes_check() {
    let lab = Lab::start(
        "do $$ begin for n in 1..200 loop
             execute format('create table t%s (id int primary key, parent int references t%s, email text unique, name text,
                 phone text, born date, notes text, doc jsonb, status text, total numeric, a text, b text, c text, d int,
                 at timestamptz)', n, greatest(n - 1, 1));
             execute format($i$insert into t%s values (1, 1, 'a@mail.test', 'Ada Byron', '+14155550100', now(), 'none',
                 '{\"tel\": \"+14155550100\"}', 'open', 1, 'x', 'y', 'z', 1, now())$i$, n);
         end loop; end $$",
    );
    assert_eq!(init(&lab).0.matches("[[rules]]").count(), 200);
    lab.walmask(&["check"]).succeeded().never_says("warning[");
}
