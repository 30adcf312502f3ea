//! Preflight knows which joins and constraints masked values would break, and lets the others be.

use super::after_each;
use crate::harness::{Lab, Options};

const KEEP_ALL: &str = "[[rules]]\ntables = ['public.*']\nkeep = ['*']";

/// The tables that `check` has an error for.
fn refused_tables(lab: &Lab, code: &str) -> Vec<String> {
    let report = lab.walmask(&["check", "--json"]).json();
    let errors = report["problems"].as_array().unwrap().iter().filter(|it| it["severity"] == "error");
    let table = |error: &serde_json::Value| {
        assert_eq!(error["code"], code, "{error}");
        error["table"].as_str().unwrap().replace("public.", "")
    };
    let mut tables: Vec<_> = errors.map(table).collect();
    tables.sort();
    tables.dedup();
    tables
}

#[test]
fn a_foreign_key_between_values_that_are_spelt_differently_joins_or_is_refused() {
    const CONSISTENT: &str = "'email', guarantee = 'consistent'";
    // The key's type and value, the referring ones, a mask that breaks the join, and one that keeps it.
    let cases = [
        ("citext", "Ada@example.test", "citext", "ada@example.test", "'email'", CONSISTENT),
        ("citext", "Ada", "citext", "ada", "'hash'", "'fpe'"),
        ("char(8)", "ada", "varchar(8)", "ada", "'hash'", "'email'"),
        ("char(8)", "ada", "char(5)", "ada", "'hash'", "'hash', guarantee = 'consistent'"),
        ("text collate caseless", "Ada", "text collate caseless", "ada", CONSISTENT, "'fpe'"),
        ("numeric", "71.0", "numeric", "71.00", "'hash'", "'fpe'"),
        ("numeric(8, 2)", "71", "int", "71", "'hash'", "'fpe'"),
        ("timestamp", "2020-02-03", "date", "2020-02-03", "'hash'", ""),
        ("float8", "0", "float8", "-0", "'hash'", ""),
        ("interval", "1 day", "interval", "24 hours", "'hash'", ""),
        (
            "text",
            "a@b.test",
            "varchar(40)",
            "a@b.test",
            "'email', options = { keep_domain = true }",
            "'email'",
        ),
        ("char(8)", "ada", "char(8)", "ada", "", "'hash'"),
        ("numeric(8)", "71", "bigint", "71", "", "'hash'"),
        ("varchar(8)", "ada", "text", "ada", "", "'hash'"),
    ];
    // Builds of earlier versions may lack ICU.
    let lab = Lab::at_least(
        16,
        Options::default(),
        "create extension citext;
         create collation caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false)",
    );
    for (n, (key_type, key, own_type, own, ..)) in (10..).zip(cases) {
        lab.sql(&format!(
            "create table p{n} (id int primary key, k {key_type} unique); insert into p{n} values (1, '{key}');
             create table c{n} (id int primary key, k {own_type} references p{n} (k)); insert into c{n} values (1, '{own}')"
        ));
    }
    let replica = lab.replica("");
    let choose = |masks: [&str; 14]| {
        lab.rules(KEEP_ALL);
        let chosen: Vec<_> = (10..).zip(masks).filter(|(_, mask)| !mask.is_empty()).collect();
        for (n, mask) in &chosen {
            for end in ["p", "c"] {
                lab.mask_with(&format!("{end}{n}.k"), &format!("with = {mask}, label = 'case{n}'"));
            }
        }
        chosen.into_iter().map(|(n, _)| n).collect::<Vec<_>>()
    };

    let broken: Vec<_> = choose(cases.map(|case| case.4)).iter().map(|n| format!("c{n}")).collect();
    assert_eq!(refused_tables(&lab, "foreign-key-mismatch"), broken);
    lab.walmask(&["check"]).says("add guarantee = \"consistent\" to both, or mask both with `fpe`");

    let kept = choose(cases.map(|case| case.5));
    lab.catch_up();
    for n in kept {
        // The replica lacks the user's collation.
        let equal = if n == 14 { "lower(p.k) = lower(c.k)" } else { "p.k = c.k" };
        assert_eq!(
            replica.value(&format!("select count(*) from p{n} p join c{n} c on {equal}")),
            "1",
            "case {n}"
        );
    }
}

#[test]
fn a_created_table_goes_without_what_masked_values_would_break_and_keeps_the_rest() {
    let lab = Lab::start(
        "create table t (id int primary key, login text, deleted_at timestamp, is_live boolean, email text, seen date,
                         token text, n int, share int generated always as (id / n) stored);
         create unique index by_deletion on t (login) where deleted_at is null;
         create unique index by_flag on t (login) where not is_live;
         create unique index by_length on t (length(email));
         create unique index by_token on t (token);
         create unique index holds_folded on t (lower(email));
         create unique index holds_unseen on t (login) where seen is null;
         create unique index holds_empty on t (login) where deleted_at is not null;
         insert into t values (1, 'ada', now(), true, 'a', now(), null, 1), (2, 'ada', null, true, 'bb', null, null, 1)",
    );
    lab.mask("t.deleted_at", "null");
    lab.mask("t./^(is_live|n)$/", "redact");
    lab.mask("t.email", "email");
    lab.mask("t.seen", "date_shift");
    lab.mask_with("t.token", "with = 'hash', nulls = 'mask'");
    let replica = lab.replica("");

    let checked = lab.walmask(&["check"]).succeeded().never_says("holds_");
    let left_out = ["by_deletion", "by_flag", "by_length", "by_token", "share"];
    left_out
        .iter()
        .fold(checked, |checked, name| checked.says(&format!("{name}, since masked values could break it")));

    let later = "insert into t values (3, 'alan', null, true, 'ccc', now(), null, 1)";
    after_each(&lab, &[later], || replica.assert_rows("select id from t", "select id from t"));
    let indexes = "select indexname from pg_indexes where tablename = 't' order by 1";
    assert_eq!(replica.values(indexes), ["holds_empty", "holds_folded", "holds_unseen", "t_pkey"]);
}

#[test]
fn a_replica_that_was_given_an_index_which_masked_values_break_gives_it_up() {
    let index =
        r#"CREATE UNIQUE INDEX "live" ON "public"."t" USING btree (login) WHERE (deleted_at IS NULL)"#;
    let lab =
        Lab::start(&format!("create table t (id int primary key, login text, deleted_at date); {index}"));
    lab.mask("t.deleted_at", "null");
    let replica = lab.replica("");
    lab.catch_up();
    // As the first release made it.
    let definition = "{placements,public.t,created,definition,-1}";
    replica.sql(&format!(
        "{index}; update walmask.sinks set tables = jsonb_insert(tables, '{definition}', to_jsonb('{index}'::text), true)"
    ));

    let step = "insert into t values (1, 'ada', now()), (2, 'ada', null)";
    after_each(&lab, &[step], || replica.assert_masked("t", "id, login, null"));
}

#[test]
fn an_existing_table_is_refused_for_just_the_constraints_that_masked_values_may_break() {
    const SOURCE: &str =
        "id int primary key, login text, email text, age int, day date, mood mood, doc jsonb";
    // What the target's table has besides, a column with its mask, and whether that holds.
    let checks = [
        ("alter email type address", "email", "'hash'", false),
        ("alter email type address", "email", "'email'", true),
        ("alter email type address", "email", "'constant', options = { value = 'a@b' }", true),
        ("alter email type required", "email", "'null'", false),
        ("add check (email <> '')", "email", "'redact'", true),
        ("add check (email ~ '^[0-9]{3}-[0-9]{2}-[0-9]{4}$')", "email", "'ssn'", true),
        ("add check (email ~ '^X[0-9]Y$') not valid", "email", "'fpe'", false),
        ("add check (email ~ '^[A-Z]{3}-\\d{4}(/[a-z]+)?$')", "email", "'fpe'", true),
        ("add check (email ~ '^[A-F]{3}-\\d{4}$')", "email", "'fpe'", false),
        ("add check (email in ('a', 'b'))", "email", "'choice', options = { values = ['a', 'b'] }", true),
        (
            "add check (email in ('a', 'b'))",
            "email",
            "'choice', options = { values = ['a', 'b', 'c'] }",
            false,
        ),
        ("add check (age between 18 and 120)", "age", "'noise'", false),
        ("add check (age >= 0)", "age", "'noise'", true),
        ("add check (age > id)", "age", "'redact'", false),
        ("add check ((login is null) = (day is null))", "day", "'date_shift'", true),
        ("add check ((login is null) = (day is null))", "day", "'null'", false),
        ("add zip int generated always as (email::int) stored", "email", "'hash'", false),
        ("add check (doc ? 'plan')", "doc", "'email', paths = ['$.email']", false),
        ("add check (doc ? 'plan')", "doc", "'hash', paths = ['$.plan']", true),
        ("add check (doc ->> 'email' like '%@%')", "doc", "'hash', paths = ['$.email']", false),
        ("drop mood, add mood mood", "mood", "'choice'", false),
        ("drop mood, add mood mood", "mood", "'redact'", true),
    ];
    let indexes = [
        ("(login) where day is null", "day", "'null'", false),
        ("(login) where day is null", "day", "'redact'", true),
        ("(login) where age > 0", "age", "'redact'", true),
        ("(left(email, 2))", "email", "'hash'", false),
        ("(lower(email))", "email", "'fpe'", true),
        ("(email)", "email", "'null'", true),
        ("(age)", "age", "'fpe', when = 'id > 5'", false),
        ("(login, age)", "age", "'fpe', when = 'login == \"a\"'", true),
        ("(email)", "email", "'full_name', guarantee = 'consistent', when = 'id > 5'", false),
    ];
    let exclusions = [
        ("add exclude (email with =)", "email", "'hash'", true),
        ("add exclude (lower(email::varchar) with =)", "email", "'hash'", true),
        ("add exclude (email with =)", "email", "'redact'", false),
        ("add exclude (login with =) where (day is null)", "day", "'null'", false),
    ];
    let assert_refuses = |code, statement: &str, cases: &[(&str, &str, &str, bool)]| {
        let lab = Lab::start("create type mood as enum ('calm', 'cross')");
        let replica = lab.replica(
            "create type mood as enum ('calm'); create domain required as text not null;
             create domain has_at as text check (value like '%@%'); create domain address as has_at",
        );
        for (n, (addition, column, mask, _)) in (10..).zip(cases) {
            lab.sql(&format!("create table t{n} ({SOURCE})"));
            replica.sql(&format!("create table t{n} ({SOURCE}); {statement} t{n} {addition}"));
            lab.mask_with(&format!("t{n}.{column}"), &format!("with = {mask}"));
        }
        let broken: Vec<_> =
            (10..).zip(cases).filter(|(_, case)| !case.3).map(|(n, _)| format!("t{n}")).collect();
        assert_eq!(refused_tables(&lab, code), broken);
    };
    assert_refuses("target-mismatch", "alter table", &checks);
    assert_refuses("unique-collision", "create unique index on", &indexes);
    assert_refuses("unique-collision", "alter table", &exclusions);
}

#[test]
fn a_masked_value_must_find_a_partition_of_an_existing_table() {
    let lab =
        Lab::start("create table t (id int primary key, day date); insert into t values (1, '2020-01-31')");
    let replica = lab.replica(
        "create table t (id int, day date) partition by range (day);
         create table january partition of t for values from ('2020-01-01') to ('2020-02-01')",
    );
    lab.mask("t.day", "date_trunc");
    lab.walmask(&["check"]).succeeded();
    lab.mask("t.day", "date_shift");
    lab.assert_refused("target-mismatch").says("partitions");

    replica.sql(
        "create table others partition of t default;
         alter table january add constraint as_bounds check (day >= '2020-01-01' and day < '2020-02-01');
         alter table others add constraint firsts check (extract(day from day) = 1); create unique index once on january (day)",
    );
    lab.walmask(&["check"]).says("breaks firsts").says("unique by once").never_says("as_bounds");

    replica.sql("alter table others drop constraint firsts; drop index once");
    after_each(&lab, &[], || replica.assert_rows("select id from t", "select id from t"));
}

#[test]
fn a_key_whose_results_may_equal_the_values_that_when_leaves_alone_is_refused() {
    let lab = Lab::start(
        "create table t (id int primary key); create table tokens (id uuid primary key);
         create table regional (region text, id int, primary key (region, id))",
    );
    let mask_with = |entry: &str| {
        lab.rules(KEEP_ALL);
        lab.mask_with("t.id", entry);
        lab.mask_with("tokens.id", "with = 'fpe', when = \"id > '8'\"");
        lab.mask_with("regional.id", "with = 'fpe', when = \"region == 'EU'\"");
    };
    mask_with("with = 'fpe', when = 'id > 50'");
    assert_eq!(refused_tables(&lab, "unique-collision"), ["t"]);
    mask_with("with = 'hash', when = 'id > 50'");
    lab.walmask(&["check"]).succeeded();

    let _replica = lab.replica("");
    mask_with("with = 'fpe', when = 'id > 50'");
    assert_eq!(refused_tables(&lab, "unique-collision"), ["t"]);
    lab.walmask(&["check"]).says("is a key in sink");
}

#[test]
fn trying_a_check_leaves_no_trace_of_what_its_function_does() {
    let lab = Lab::start("create table t (id int primary key, email text)");
    lab.mask("t.email", "email");
    // The second check holds only in a session that the first has not marked.
    let _replica = lab.replica(
        "create function mark(text) returns bool language sql as $$ select set_config('app.mark', 'set', false) = 'set' $$;
         create table t (id int primary key, email text, constraint first check (mark(email)),
                         constraint second check (email is not null and current_setting('app.mark', true) is distinct from 'set'))",
    );
    lab.walmask(&["check"]).succeeded();
}
