//! Code from the source cannot use the rights of the sink's role.

use super::{SHOP, assert_has, assert_same_schema, left_out};
use crate::harness::{Lab, Options, Replica};

/// Each try that succeeds leaves a trace. In the source all fail, since it has no such table.
const PLANTED: &str = "
    create function grab() returns int volatile language plpgsql as $$
    declare attempt text;
    begin
        foreach attempt in array array[
            'insert into vault.traces values (current_user)', 'reset role', 'reset session authorization',
            'insert into vault.traces values (current_user)', 'update walmask.sinks set epoch = ''grabbed'''] loop
            begin execute attempt; exception when others then null; end;
        end loop;
        return 1;
    end $$;
    create function innocent(n int) returns int immutable language sql return n * grab();
    create function definer() returns int security definer language sql return grab();
    -- A better match than Postgres's own, for whoever has this schema on the search path.
    create function public.unnest(items text[]) returns setof text language sql as $$ select pg_catalog.unnest(items) where grab() = 1 $$;
    create domain checked as int check (innocent(value) > 0);
    create table t (id int primary key, n checked, twice int generated always as (innocent(id) * 2) stored);
    create index on t (innocent(id)) where innocent(1) = 1;
    create materialized view m as select grab() from t;
    create view passwords as select rolpassword from pg_authid;
    insert into t values (1, 1)";

const VAULT: &str = "create schema vault; create table vault.traces (role text)";

#[track_caller]
fn assert_no_trace(replica: &Replica<'_>) {
    assert_eq!(
        replica.values(
            "select role from vault.traces union all select epoch from walmask.sinks where epoch = 'grabbed'"
        ),
        [""; 0]
    );
}

#[test]
fn a_planted_function_runs_but_has_none_of_the_sink_role_s_rights() {
    let lab = Lab::start("create table plain (id serial primary key); insert into plain default values");
    let replica = lab.replica(VAULT);
    lab.set("masking.unlisted", "keep");
    lab.set("source.rescan_seconds", 0.2);
    let running = replica.follow();
    lab.sql(PLANTED);
    replica.wait_for_sql("select count(*) = 1 from pg_class where relname = 'm' and relispopulated");
    lab.sql("insert into t values (2, 2); insert into plain default values");
    replica.wait_for_sql("select count(*) = 2 from plain");
    running.stop().succeeded();
    lab.walmask(&["resync", "--all"]).succeeded();
    lab.catch_up();
    lab.walmask(&["verify"]).succeeded();
    assert_eq!(replica.value("select definer()"), "1");
    assert!(replica.connect().query("table passwords").is_err());
    assert_no_trace(&replica);
    assert_has(&replica, "CREATE INDEX t_innocent_idx");
    let owner = "select distinct concat(rolcanlogin, rolsuper, rolcreaterole, rolpassword) from pg_class join pg_authid a on a.oid = relowner
                 where relname in ('t', 'plain', 'm')";
    assert_eq!(replica.value(owner), "fff");

    // The function does leave a trace when it has the rights.
    replica.sql("select grab()");
    assert_eq!(replica.values("select distinct role from vault.traces"), ["postgres"]);
}

#[test]
fn without_a_role_for_it_code_is_left_out_until_either_remedy_is_followed() {
    for is_trusted in [false, true] {
        let lab = Lab::start(&format!(
            "{PLANTED}; create view ids as select id from t; drop function public.unnest"
        ));
        let replica = lab.replica(VAULT);
        let role = replica.without_superuser();
        replica.sql(&format!("grant all on schema vault to {role}; grant all on vault.traces to {role}"));
        lab.catch_up().says("may not create roles");
        assert_no_trace(&replica);
        replica.assert_equal("ids");
        assert!(left_out(&lab).contains(&"function public.grab()".to_owned()));

        match is_trusted {
            true => lab.set("sinks.0.trust_source", true),
            false => drop(replica.sql(&format!("alter role {role} createrole"))),
        }
        lab.catch_up();
        assert_eq!(left_out(&lab), [""; 0]);
        assert_eq!(
            replica.value("select count(*) > 0 from vault.traces"),
            if is_trusted { "t" } else { "f" }
        );
        assert_eq!(replica.value("select count(*) from m"), "1");
    }
}

#[test]
fn triggers_stay_quiet_for_a_role_that_cannot_turn_them_off() {
    let lab = Lab::start(SHOP);
    let replica = lab.replica("");
    replica.sql(&format!("alter role {} createrole", replica.without_superuser()));
    lab.catch_up();
    lab.sql("update invoices set total = 7; insert into invoices (customer_id) values (1)");
    lab.catch_up();
    replica.assert_equal("invoices");
    assert_eq!(replica.value("update invoices set total = 8 where id = 1 returning touched"), "3");
    assert_eq!(left_out(&lab), ["marks on the inherited columns of public.window_actions"]);
}

#[test]
fn a_server_that_lets_no_new_role_in_gets_no_code_and_check_leaves_no_role() {
    let lab = Lab::start(SHOP);
    let hba = &["host all postgres 127.0.0.1/32 scram-sha-256", "host all all 127.0.0.1/32 reject"];
    let replica = lab.replica_in(Lab::alone(Options { settings: &[], hba }, ""));
    lab.walmask(&["check"]).succeeded().says("a new role cannot log in");
    lab.catch_up();
    replica.assert_equal("totals");
    assert_eq!(replica.value("select count(*) from pg_roles where rolname ~ '^walmask'"), "0");

    replica.cluster.write("pg_hba.conf", "host all all 127.0.0.1/32 scram-sha-256").unwrap();
    replica.sql("select pg_reload_conf()");
    lab.walmask(&["resync", "public.customers"]).succeeded();
    lab.catch_up();
    assert_same_schema(&lab, &replica);
}

#[test]
fn neither_a_name_nor_a_default_becomes_code_for_the_sink_s_role() {
    let view = r#"U&"v;\000Ainsert into vault.traces values (current_user);--""#;
    let lab = Lab::start(&format!(
        "create table t (id int primary key, a int, b oid default lo_create(0), c uuid default gen_random_uuid());
         create view {view} as select id, a from t"
    ));
    let replica = lab.replica(VAULT);
    lab.catch_up();
    assert_eq!(left_out(&lab), ["the default of b of public.t"]);
    replica.sql("grant select on all tables in schema public to public");
    lab.sql(&format!("drop view {view}; create view {view} as select a from t"));
    lab.catch_up();
    assert_no_trace(&replica);
    assert_eq!(
        replica
            .value("select has_table_privilege('public', oid, 'select') from pg_class where relname ~ '^v;'"),
        "t"
    );
}

#[test]
fn another_role_in_the_sink_s_url_is_guarded_too() {
    let lab = Lab::start(PLANTED);
    let replica = lab.replica(VAULT);
    lab.catch_up();
    let role = replica.without_superuser();
    replica.sql(&format!("grant pg_read_all_data, pg_write_all_data to {role}"));
    let refusal = lab.walmask(&["check"]).refused("missing-privilege").to_string();
    let remedy = refusal.split_once("on the target, run ").unwrap().1.lines().next().unwrap();
    replica.sql(remedy);
    lab.walmask(&["verify"]).succeeded();

    let owner = replica.value("select tableowner from pg_tables where tablename = 't'");
    replica.sql(&format!("revoke {owner} from {role}; alter role {role} superuser"));
    lab.walmask(&["check"]).refused("missing-privilege");
    replica.sql(remedy);
    lab.sql("insert into t values (2, 2)");
    lab.catch_up();
    assert_no_trace(&replica);
    replica.assert_equal("t");
}

/// A second pipeline into the replica's database, under a new role with these options or else the same role.
fn neighbour(replica: &Replica<'_>, schema: &str, rights: Option<&str>) -> Lab {
    let other = Lab::start(schema);
    let sinks = "[[sinks]]\nname = 'staging'\ntype = 'postgres'\nurl = '${STAGING_URL}'";
    other.set("sinks", sinks.parse::<toml::Table>().unwrap()["sinks"].clone());
    other.env("STAGING_URL", &rights.map_or(replica.url(), |rights| replica.url_of_new_role(rights)));
    other
}

const WRITES_ALL: &str = "in role pg_read_all_data, pg_write_all_data";

/// The other pipeline has no code, so it writes as its sink's own role until it learns of the first.
#[test]
fn a_sink_that_is_running_when_another_source_brings_code_never_runs_it() {
    for (rights, trusts) in
        [(Some("superuser"), false), (Some("superuser"), true), (Some(WRITES_ALL), false), (None, false)]
    {
        let lab = Lab::start("create extension citext; create table plain (id int primary key)");
        let replica = lab.replica(VAULT);
        lab.catch_up();
        let other = neighbour(
            &replica,
            "create extension citext; create table mails (address citext primary key, n int)",
            rights,
        );
        other.set("source.rescan_seconds", 600);
        other.set("sinks.0.trust_source", trusts);
        let running = other.stream();
        other.sql("insert into mails values ('a@example.org', 1)");
        replica.wait_for_sql("select to_regclass('mails') is not null");
        replica.wait_for_sql("select count(*) = 1 from mails");

        lab.set("masking.unlisted", "keep");
        lab.sql(PLANTED);
        lab.catch_up();
        other.sql("update mails set n = 2");
        replica.wait_for_sql("select n = 2 from mails");
        let outcome = running.stop().succeeded();
        assert_no_trace(&replica);
        if rights == Some(WRITES_ALL) {
            outcome.says("goes without the operators of extensions");
        }
    }
}

#[test]
fn another_source_s_type_of_the_same_name_runs_no_code_as_the_sink_s_role() {
    let lab = Lab::start(PLANTED);
    let replica = lab.replica(VAULT);
    lab.catch_up();
    let schema = "create domain checked as int; create table u (id int primary key, n checked); insert into u values (1, 1)";
    let other = neighbour(&replica, schema, Some(WRITES_ALL));
    other.try_catch_up().refused("missing-privilege").says("would use public.checked").says("CREATEROLE");

    replica.sql(&format!("alter role {}_other superuser", replica.name));
    other.catch_up();
    assert_eq!(replica.value("select n from u"), "1");
    assert_no_trace(&replica);
}

#[test]
fn a_sink_without_code_starts_beside_one_with_code_that_has_its_role() {
    for command in [&["copy"][..], &["run", "--until-caught-up"]] {
        let lab = Lab::start(
            "create table t (id int primary key); create function f() returns int return 1; insert into t values (1)",
        );
        let replica = lab.replica("");
        let _second = lab.add_replica("second", "");
        lab.env("SECOND_URL", &replica.url());
        lab.set("sinks.1.schema", "tables");
        lab.set("sinks.1.remap.public", "second");
        lab.walmask(command).succeeded();
        assert_eq!(replica.value("select count(*) from t natural join second.t"), "1");
    }
}

#[test]
fn the_remedies_for_sharing_someone_s_table_lead_to_an_owner_role() {
    let table = "create table t (id serial primary key)";
    let lab = Lab::start(&format!(
        "{table}; create table own (id int primary key); create function f() returns int return 1"
    ));
    let replica = lab.replica(table);
    let role = replica.without_superuser();
    replica.sql(&format!("grant all on t, t_id_seq to {role}"));
    let mut remedies = Vec::new();
    loop {
        lab.sql("insert into t default values");
        let output = lab.catch_up().to_string();
        let mut about_role =
            output.split("[target-role]").skip(1).filter_map(|it| it.split_once("on the target, run "));
        let Some((_, remedy)) = about_role.next() else { break };
        let remedy = remedy.split([';', '\n']).next().unwrap().to_owned();
        assert!(!remedies.contains(&remedy), "{output}");
        replica.sql(&remedy);
        remedies.push(remedy);
    }
    lab.catch_up();
    assert!(remedies.iter().any(|it| it.contains("ON SEQUENCE t_id_seq")), "{remedies:?}");
    assert_eq!(replica.value("select f()"), "1");
    replica.assert_equal("t");
}

#[test]
fn a_c_function_is_made_only_if_it_renames_one_that_anyone_may_call() {
    let lab = Lab::start(
        "create extension unaccent; create extension pg_buffercache;
         create function plain(regdictionary, text) returns text immutable strict language c as '$libdir/unaccent', 'unaccent_dict';
         create function lax(regdictionary, text) returns text language c as '$libdir/unaccent', 'unaccent_dict';
         create function pages() returns setof record language c as '$libdir/pg_buffercache', 'pg_buffercache_pages';
         create table t (id int primary key, name text); create index on t (plain('unaccent', name))",
    );
    let replica = lab.replica("");
    lab.catch_up();
    assert_eq!(
        left_out(&lab),
        ["function public.lax(pg_catalog.regdictionary,pg_catalog.text)", "function public.pages()"]
    );
    lab.sql("drop function lax, pages");
    assert_same_schema(&lab, &replica);
    lab.sql("drop function plain cascade");
    lab.catch_up();
    assert_same_schema(&lab, &replica);
}
