//! The objects follow the source's migrations.

use super::{SHOP, SHOP_TABLES, assert_has, assert_same_schema, compare_dumps};
use crate::harness::Lab;

const MIGRATIONS: [&str; 9] = [
    "create or replace function tidy(t text) returns text immutable language sql return lower(t);
     drop view large_totals; create view large_totals as select total, name from totals; drop trigger idle on invoices;
     alter policy own on invoices using (total > 1); comment on table customers is null; comment on column invoices.total is 'Net';
     alter sequence tickets increment 5; alter sequence customers_id_seq rename to customer_ids; drop statistics customers_stats",
    "alter table customers rename name to title; insert into customers (title) values ('Cy'); refresh materialized view names",
    "drop view large_totals, totals; drop function invoices_of; drop policy own on invoices; alter table invoices alter total type bigint;
     create view totals as select sum(total) from invoices; alter table invoices disable row level security",
    "alter type mood rename value 'busy' to 'hurried'; alter type pair add attribute high int; alter domain even add check (value < 100);
     alter domain address drop constraint address_check; update customers set contact = 'anyone'",
    "create table events_2026 partition of events for values from ('2026-01-01') to ('2027-01-01'); create index on events (day);
     insert into events values (4, '2026-02-02', 'd', 1); alter table events_2025 rename to last_year; drop index only_here",
    "alter table events detach partition events_2024; drop table events_2025_a",
    "alter table actions add note text default 'none', drop constraint actions_name_check; alter table actions rename name to label;
     insert into window_actions (label) values ('new')",
    "alter table events attach partition events_2024 for values from ('2024-01-01') to ('2025-01-01'); alter table invoices rename to bills;
     alter function util.is_even rename to is_twofold; drop aggregate glued(text) cascade",
    "drop table customers cascade; drop type mood; drop domain even, address; drop schema util cascade; drop extension citext;
     drop table window_actions; drop function touch cascade",
];

fn shop() -> Lab {
    let lab = Lab::start(SHOP);
    lab.set("masking.unlisted", "keep");
    lab.set("source.rescan_seconds", 0.2);
    lab
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn a_running_pipeline_follows_each_migration() {
    let lab = shop();
    let replica = lab.replica("");
    let running = replica.follow();
    for migration in [&[""][..], &MIGRATIONS].concat() {
        eprintln!("migration: {migration}");
        lab.sql(migration);
        let mut last = String::new();
        running.wait_until("the same schema", || {
            let found = compare_dumps(&lab, &replica).err().unwrap_or_default();
            if found != last {
                eprintln!("{found:.600}");
            }
            last = found;
            last.is_empty()
        });
    }
    lab.sql("select setval('tickets', 500)");
    replica.wait_for_sql("select last_value = 500 from tickets");
    running.stop().succeeded().never_says("suspended");
    lab.catch_up();
    ["bills", "events", "actions"].iter().for_each(|table| replica.assert_equal(table));
    lab.walmask(&["verify"]).succeeded();
}

#[test]
fn a_backlog_of_migrations_ends_in_the_same_schema() {
    let lab = shop();
    let replica = lab.replica("");
    lab.catch_up();
    MIGRATIONS[..7].iter().for_each(|migration| drop(lab.sql(migration)));
    lab.catch_up();
    assert_same_schema(&lab, &replica);
    SHOP_TABLES.iter().chain(&["names", "events_2024"]).for_each(|table| replica.assert_equal(table));
}

#[test]
fn what_people_have_added_stays_and_so_do_their_grants() {
    let lab = Lab::start(
        "create table t (id int primary key, n int); insert into t values (1, 1);
         create view v as select id, n from t; create view old as select id from t",
    );
    let (replica, reader) = (lab.replica(""), format!("{}_reader", lab.name));
    lab.catch_up();
    replica.sql(&format!(
        "create role {reader}; grant select on v to {reader}; create view theirs as select n from t; create view above as table old;
         grant select on theirs to {reader}; comment on table t is 'Theirs'"
    ));
    lab.sql("drop view v, old; alter table t alter n type bigint; insert into t values (2, 1e12); create view v as select n, id from t");
    lab.catch_up().says("keeps view public.old");
    let read = replica.values(&format!(
        "set role {reader}; select max(n) from v union all select max(n) from theirs; reset role"
    ));
    assert_eq!(read, ["1000000000000"; 2]);
    assert_has(&replica, "IS 'Theirs'");

    replica.sql("drop view above");
    lab.catch_up();
    assert_eq!(replica.value("select to_regclass('old') is null"), "t");
}

#[test]
fn a_large_partitioned_table_gets_indexes_and_keys_beside_the_stream() {
    let lab = Lab::start(
        "create table kinds (id int primary key); insert into kinds values (1);
         create table events (id int primary key, kind int, pad char(900)) partition by range (id);
         create table early partition of events for values from (0) to (5000); create table late partition of events default;
         insert into events select n, 1, '' from generate_series(1, 10000) n",
    );
    let replica = lab.replica("");
    lab.catch_up();
    let table = replica.value("select 'early'::regclass::oid");
    lab.sql(
        "create index on events (kind); alter table events add foreign key (kind) references kinds, add unique (kind, id), add check (id > 0);
         create index own on early (kind, id); alter table early add unique (id, kind)",
    );
    lab.catch_up().never_says("copying");
    assert_same_schema(&lab, &replica);
    assert_eq!(replica.value("select 'early'::regclass::oid"), table);
}

#[test]
fn a_serial_becomes_an_identity_and_a_default_reads_a_table() {
    let lab = Lab::start(
        "create table settings (name text primary key, value text) with (toast.autovacuum_enabled = false);
         insert into settings values ('currency', 'EUR');
         create function setting(text) returns text language sql stable begin atomic select value from settings where name = $1; end;
         create table prices (id serial primary key, currency text not null default setting('currency'));
         create statistics spread on id, currency from prices; alter statistics spread set statistics 20;
         insert into prices default values",
    );
    let replica = lab.replica("");
    lab.catch_up().never_says("goes without");
    assert_same_schema(&lab, &replica);
    lab.sql(
        "alter table prices alter id drop default; drop sequence prices_id_seq;
         alter table prices alter id add generated by default as identity (start 10); insert into prices default values",
    );
    lab.catch_up();
    assert_same_schema(&lab, &replica);
    lab.walmask(&["resync", "--all"]).succeeded();
    lab.catch_up();
    assert_same_schema(&lab, &replica);
    assert_eq!(replica.value("insert into prices default values returning id || currency"), "11EUR");
}

#[test]
fn a_check_that_is_not_valid_comes_and_never_refuses_an_older_row() {
    let lab = Lab::start("create table t (id int primary key, n int); insert into t values (1, 1), (2, -1)");
    let replica = lab.replica("");
    lab.catch_up();
    replica.sql("create view theirs as table t");
    lab.sql("insert into t values (3, -1); alter table t add constraint positive check (n > 0) not valid");
    lab.catch_up();
    assert_has(&replica, "CHECK ((n > 0)) NOT VALID");
    replica.sql("delete from t");
    lab.walmask(&["resync", "--all"]).succeeded();
    lab.catch_up();
    replica.assert_equal("t");
    assert_has(&replica, "CHECK ((n > 0)) NOT VALID");
    replica.sql("drop view theirs");
    lab.sql("update t set n = 1; alter table t validate constraint positive");
    lab.catch_up();
    assert_same_schema(&lab, &replica);
}
