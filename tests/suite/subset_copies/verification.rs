//! `verify` holds each sink to its own rules, key and subset.

use serde_json::Value;

use super::{KEEP_ALL, SHOP, cascade};
use crate::harness::subsets::RandomSchema;
use crate::harness::{Expected, Lab, Rng, Running};

/// The statements that give a replica these rows behind walmask's back.
fn fill(lab: &Lab, tables: &[Expected]) -> String {
    let statements = tables.iter().map(|Expected { name, rows, .. }| {
        let rows = lab.value(&format!("select coalesce(jsonb_agg(it), '[]') from ({rows}) it"));
        format!("delete from {name}; insert into {name} select * from jsonb_populate_recordset(null::{name}, '{rows}');")
    });
    format!("set session_replication_role = replica; {}", statements.collect::<String>())
}

/// The sum of one count over the first sink's tables.
fn total(report: &Value, count: &str) -> u64 {
    report["sinks"][0]["tables"].as_array().unwrap().iter().map(|table| table[count].as_u64().unwrap()).sum()
}

/// Holds `verify` between its snapshots of the source and of the sink, until the replica commits.
fn verify_held_at(lab: &Lab, table: &str, in_replica: impl Fn(&str)) -> Running {
    in_replica(&format!("begin; lock table {table}"));
    let verify = lab.launch(&mut lab.command(&["verify", "--json"]));
    let is_locked = format!(
        "select from pg_locks where relation = '{table}'::regclass and pid <> pg_backend_pid()
         and database = (select oid from pg_database where datname = current_database())"
    );
    verify.wait_until("the source's snapshot", || !lab.sql(&is_locked).is_empty());
    verify
}

#[test]
fn each_sink_is_compared_under_its_own_key_and_subset() {
    let lab = Lab::start(&format!("{SHOP}; alter table lines add primary key (id)"));
    let (_staging, partner) = (lab.replica(""), lab.add_replica("partner", ""));
    lab.set("sinks.1.key", "the-key-of-the-partner-0123456789abcdef");
    lab.rules(&format!("{KEEP_ALL}{}", cascade("partner", "tenants", "name != 'gone'")));
    lab.mask("orders.note", "hash");
    lab.catch_up();
    lab.walmask(&["verify"]).succeeded().says("Sink staging").says("Sink partner");

    // Only a table above it has a change in the slot.
    lab.sql("update tenants set name = 'gone' where id = 2");
    let verify_lines = |sink| lab.walmask(&["verify", "lines", "--sink", sink]);
    verify_lines("partner").failed("sink-behind").says("2 rows; 0 missing, 2 extra");
    verify_lines("staging").succeeded().says("4 rows");
    partner.sql("delete from lines where id > 20");
    verify_lines("partner").succeeded();
}

#[test]
fn rows_that_move_during_a_comparison_are_no_difference_and_hide_none() {
    let (schema, rng) = (RandomSchema::new(3, false), &mut Rng(3));
    let lab = Lab::start(&schema.sql);
    let replica = lab.replica("");
    lab.rules(&schema.rules(&[("staging", "tenant != 0")]));
    lab.catch_up();

    for (round, planted) in
        ["", "insert into t0 (id, part, code) values (-1, 0, 'planted');"].iter().enumerate()
    {
        let verify = verify_held_at(&lab, "t0", |sql| drop(replica.sql(sql)));
        let mut change = |steps: std::ops::Range<usize>| {
            steps.for_each(|step| drop(lab.sql(&schema.random_change(rng, 100 * round + step))));
        };
        change(0..20);
        replica.sql(&(fill(&lab, &schema.oracle(&lab, "tenant <> 0")) + planted));
        change(20..30);
        replica.sql("commit");

        let report = verify.wait().exited(round as i32).json();
        assert_eq!(["missing", "changed", "extra"].map(|it| total(&report, it)), [0, 0, round as u64]);
        assert!(
            total(&report, "key_only") > 0 && (1..total(&report, "rows")).contains(&total(&report, "moving"))
        );
    }
}

#[test]
fn an_unchanged_toast_value_sends_no_key_of_another_tenant() {
    let lab = Lab::start(
        "create table accounts (id int primary key, settings jsonb, is_open bool, visits int);
         alter table accounts alter settings set storage external;
         create table orders (id int primary key, account int references accounts on update cascade);
         insert into accounts
         select n, jsonb_build_object('tenant', tenant, 'pad', repeat('x', 9000)), n <> 2, 0
         from unnest('{a,a,b,b,b,b}'::text[]) with ordinality it(tenant, n);
         insert into orders select id, id from accounts",
    );
    let replica = lab.replica("");
    lab.rules(&format!("{KEEP_ALL}{}", cascade("staging", "accounts", "settings.tenant == 'a' && is_open")));
    lab.catch_up();

    let verify = verify_held_at(&lab, "accounts", |sql| drop(replica.sql(sql)));
    lab.sql(
        r#"update accounts set visits = 1;
           update accounts set id = 40 where id = 4;
           update accounts set settings = settings || '{"tenant": "c"}' where id = 5;
           update accounts set settings = settings || '{"tenant": "a"}', is_open = false where id = 6;
           update accounts set is_open = true"#,
    );
    replica.sql("commit");

    // Account 1 stays, and 2 and 6 enter, each with its order.
    let report = verify.wait().succeeded().json();
    assert_eq!(["rows", "key_only", "moving"].map(|it| total(&report, it)), [2, 1, 4]);
}

#[test]
fn the_key_of_a_moving_row_stays_out_of_the_sink_and_is_known_in_the_sink_s_spelling() {
    let lab = Lab::start(
        "create table accounts (id int primary key, tenant int);
         create table orders (id varchar(6), rate numeric(3, 1), account int references accounts, primary key (id, rate));
         insert into accounts values (1, 1), (2, 2);
         insert into orders values ('a', 1, 1), ('b', 2.5, 2), ('secret', 3, 2)",
    );
    let replica = lab.replica("");
    // Whoever owns the sink can see each value that is cast to a type of theirs.
    replica.sql(
        "create domain watched as char(6) check (value <> 'secret');
         create table orders (id watched, rate numeric(4, 2), account int, primary key (id, rate))",
    );
    lab.rules(&format!("{KEEP_ALL}{}", cascade("staging", "accounts", "tenant == 1")));
    lab.catch_up();

    let verify = verify_held_at(&lab, "accounts", |sql| drop(replica.sql(sql)));
    lab.sql("delete from orders where id = 'secret'");
    lab.sql("update accounts set tenant = 1");
    replica.sql("insert into accounts values (2, 1); insert into orders values ('b', 2.5, 2); commit");

    let report = verify.wait().succeeded().json();
    assert_eq!(["rows", "moving"].map(|it| total(&report, it)), [2, 3]);
}
