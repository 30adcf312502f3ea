//! What a first copy brings.

use std::process::Command;

use super::{SHOP, SHOP_TABLES, assert_has, assert_same_schema, dump, left_out};
use crate::harness::{Lab, Replica, hash_sql};

#[track_caller]
fn assert_works(lab: &Lab, replica: &Replica<'_>) {
    assert_same_schema(lab, replica);
    SHOP_TABLES
        .iter()
        .chain(&["names", "large_totals", "events_2025"])
        .for_each(|table| replica.assert_equal(table));
    // The trigger fires for the application, and each sequence is past the source's.
    let insert = "insert into invoices (customer_id) values (1) returning concat_ws(' ', id, number, touched, nextval('tickets'))";
    assert_eq!(replica.value(insert), "3 INV-1002 1 78");
}

#[test]
fn run_brings_every_kind_of_object_and_verify_agrees() {
    let lab = Lab::start(SHOP);
    let replica = lab.replica("");
    lab.catch_up().never_says("goes without");
    lab.sql("update invoices set total = total + 1");
    lab.catch_up();
    lab.walmask(&["verify"]).succeeded().says("0 differences");
    assert_eq!(left_out(&lab), [""; 0]);
    assert_works(&lab, &replica);

    replica.sql("drop view large_totals; drop index customers_search; alter table invoices alter touched set default 7");
    replica.sql("create or replace function tidy(t text) returns text immutable language sql return t; create view theirs as select 1");
    let differences = lab.walmask(&["verify", "--json"]).exited(1).json()["sinks"][0]["schema"].clone();
    let objects: Vec<_> =
        differences.as_array().unwrap().iter().map(|it| it["object"].as_str().unwrap()).collect();
    let expected = [
        "\"customers_search\" of public.customers",
        "column public.invoices.touched",
        "function public.tidy(pg_catalog.text)",
        "view public.large_totals",
    ];
    assert_eq!(objects, expected);
}

#[test]
fn copy_builds_the_same_schema_and_a_dump_of_it_restores() {
    let lab = Lab::start(SHOP);
    let replica = lab.replica("");
    lab.set("copy.mode", "replace");
    lab.walmask(&["copy"]).succeeded();
    assert_same_schema(&lab, &replica);
    lab.sql(
        "alter table customers add city text; insert into customers (name) values ('Cy'); refresh materialized view names;
         create table events_2026 partition of events for values from ('2026-01-01') to ('2027-01-01'); drop view large_totals;
         create view large_totals as select name from totals",
    );
    lab.walmask(&["copy", "--accept-change"]).exited(2);
    lab.walmask(&["copy", "--accept-change"]).succeeded();

    let laptop = lab.add_replica("laptop", "");
    laptop.write("dump.sql", dump(&replica, &[]));
    let mut psql = Command::new(laptop.cluster.program("psql"));
    let restored = psql
        .args(["-qX", "-v", "ON_ERROR_STOP=1", "-f"])
        .arg(laptop.path("dump.sql"))
        .arg(laptop.url())
        .output()
        .unwrap();
    assert!(restored.status.success(), "{}", String::from_utf8_lossy(&restored.stderr));
    assert_works(&lab, &replica);
    assert_works(&lab, &laptop);
}

#[test]
fn a_column_that_does_not_leave_is_there_and_stays_empty() {
    let lab = Lab::start(
        "create table users (id int primary key, secret text not null default '' unique, name text not null default '', seen timestamptz default now());
         insert into users values (1, 'canary-1', 'canary-ada');
         create view everyone as select * from users; create materialized view listed as select name from users",
    );
    let replica = lab.replica("");
    lab.rules("[[rules]]\ntables = ['public.users']\nkeep = ['id']\nomit = ['secret', 'seen']");
    lab.mask("users.name", "hash");
    lab.catch_up();
    lab.sql(
        "alter table users add later int default 5; insert into users values (2, 'canary-2', 'canary-bob')",
    );
    lab.try_catch_up().exited(1);
    let expected = format!("select id, null, {}, null, null from users", hash_sql("name"));
    replica.assert_rows("select * from users", &expected);
    replica
        .assert_rows("select * from listed", &format!("select {} from users where id = 1", hash_sql("name")));

    // A new mask reaches the materialized view too, and the column that gets a rule is filled.
    lab.rules("[[rules]]\ntables = ['public.users']\nkeep = ['id', 'later']\nomit = ['secret', 'seen']");
    lab.mask_with("users.name", "with = 'constant', options = { value = 'x' }");
    lab.walmask(&["resync", "public.users"]).succeeded();
    lab.catch_up();
    replica.assert_rows("select * from users", "select id, null, 'x', null, 5 from users");
    assert_eq!(replica.values("select name from listed"), ["x", "x"]);
    assert_eq!(
        replica.value("insert into users (id) values (9) returning concat(name, secret, seen is null)"),
        "f"
    );
}

#[test]
fn an_excluded_table_can_be_there_without_its_rows() {
    let lab = Lab::start(
        "create table users (id int primary key); insert into users values (1);
         create table sessions (id serial primary key, user_id int not null references users, token text not null unique);
         insert into sessions (user_id, token) values (1, 'canary'); create view live as select user_id from sessions",
    );
    let replica = lab.replica("");
    lab.set("source.except", vec!["public.sessions"]);
    lab.catch_up();
    assert_eq!(left_out(&lab), ["view public.live"]);

    lab.set("sinks.0.empty_tables", vec!["*.*"]);
    lab.catch_up();
    replica.sql("insert into sessions (user_id, token) values (1, 'theirs')");
    lab.sql("alter table sessions add ends date; create index on sessions (ends)");
    lab.catch_up();
    assert_eq!(
        replica.values("select token from sessions join live using (user_id) where ends is null"),
        ["theirs"]
    );
    assert_has(&replica, "CREATE INDEX sessions_ends_idx");
    assert_has(&replica, "FOREIGN KEY (user_id)");

    lab.unset("source.except");
    lab.catch_up();
    replica.assert_equal("sessions");
    assert_same_schema(&lab, &replica);
}

#[test]
fn remap_moves_views_and_partitions_with_their_tables_and_a_sink_can_go_without_objects() {
    let lab = Lab::start(SHOP);
    let (moved, bare) = (lab.replica(""), lab.add_replica("bare", ""));
    lab.set("sinks.0.remap.public", "masked");
    lab.set("sinks.1.schema", "tables");
    lab.catch_up().never_says("goes without");
    for relation in ["large_totals", "names", "events_2025_a", "actions"] {
        moved.assert_rows(&format!("select * from masked.{relation}"), &format!("select * from {relation}"));
    }
    assert_eq!(
        moved.value("insert into masked.invoices (customer_id) values (1) returning number || touched"),
        "INV-10021"
    );
    SHOP_TABLES[..4].iter().for_each(|table| bare.assert_equal(table));
    let others = "select count(*) from (select from pg_views where schemaname = 'public' union all select from pg_policy
                                        union all select from pg_proc where proname = 'touch') objects";
    assert_eq!(bare.value(others), "0");
    assert_has(&bare, "CHECK ((public.tidy(name) <> 'root'::text))");
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn a_coordinate_system_of_the_user_s_comes_with_postgis() {
    let lab = Lab::start(
        "create extension postgis;
         insert into spatial_ref_sys select 900914, 'ours', 1, srtext, proj4text from spatial_ref_sys where srid = 4326;
         create table places (id int primary key, at geography(point, 900914));
         insert into places values (1, 'SRID=900914;POINT(1 2)')",
    );
    let replica = lab.replica("");
    lab.catch_up();
    replica.assert_equal("places");
    assert_same_schema(&lab, &replica);
}

#[test]
fn a_second_copy_follows_renames_and_drops_under_either_role() {
    for is_superuser in [true, false] {
        let lab = Lab::start(
            "create table users (id int primary key); insert into users values (1), (2);
             create table orders (id serial primary key, user_id int references users on delete cascade);
             create table notes (user_id int primary key references users); create view sold as table orders;
             insert into orders (user_id) values (1), (2); insert into notes values (2)",
        );
        let replica = lab.replica("");
        let _ = (!is_superuser).then(|| replica.without_superuser());
        lab.set("masking.unlisted", "keep");
        lab.set("copy.mode", "replace");
        lab.walmask(&["copy"]).succeeded();
        for migration in [
            "alter table orders rename to sales; drop table notes; delete from users where id = 2",
            "alter table users rename to people",
            "alter table sales drop constraint orders_user_id_fkey; insert into sales (user_id) values (7)",
        ] {
            lab.sql(migration);
            lab.walmask(&["copy"]).succeeded();
            replica.assert_equal("sold");
            let names = "select relname from pg_class where relnamespace = 'public'::regnamespace
                         union all select conname from pg_constraint where contype = 'f'";
            replica.assert_rows(names, names);
        }
        if is_superuser {
            assert_same_schema(&lab, &replica);
        }
    }
}

#[test]
fn a_copy_drops_neither_a_table_that_is_only_left_out_nor_an_archive() {
    let lab = Lab::start(
        "create schema attic; create table moved (id int primary key); create table log (id int primary key);
         create table lines (id int primary key, log int references log); insert into moved values (1); insert into log values (1), (2)",
    );
    let replica = lab.replica("");
    lab.set("source.tables", vec!["public.*"]);
    lab.set("masking.unlisted", "keep");
    lab.set("copy.mode", "replace");
    let incremental = "'public.l*' = { column = 'id', deletes = false }";
    lab.set("copy.incremental", incremental.parse::<toml::Table>().unwrap());
    let copy = || lab.walmask(&["copy"]).succeeded();
    copy();
    lab.sql("alter table lines drop constraint lines_log_fkey, add constraint linked foreign key (log) references log");
    copy();
    assert_eq!(replica.values("select conname from pg_constraint where contype = 'f'"), ["linked"]);

    lab.sql(
        "alter table moved set schema attic; delete from log where id = 1; alter table log rename to ledger",
    );
    copy();
    copy();
    assert_eq!(
        replica.value("select concat((select count(*) from moved), (select count(*) from log))"),
        "12"
    );
}

#[test]
fn a_value_may_name_a_table_or_a_role_that_the_target_lacks() {
    let lab = Lab::start(
        "create table secrets (id int primary key); create table audit (id int primary key, what regclass, kinds regtype[]);
         create view named as select relname from audit join pg_class c on c.oid = what; create view plain as table audit;
         create index on audit (what); insert into audit values (1, 'secrets', '{secrets}')",
    );
    let replica = lab.replica("");
    lab.set("source.except", vec!["public.secrets"]);
    lab.catch_up().says("the type of what, since its values name objects").says("without view public.named");
    assert_eq!(replica.value("select concat(what, kinds) from plain"), "public.secrets{public.secrets}");
    lab.walmask(&["verify"]).succeeded();
}

#[test]
fn what_a_table_is_not_made_as_is_reported() {
    let lab = Lab::start(
        "create type pair as (id int, n int); create table typed of pair (primary key (id));
         create table days (id int primary key) partition by list (id); create unlogged table quick partition of days default",
    );
    let _replica = lab.replica("");
    lab.catch_up();
    let left_out = left_out(&lab).join("\n");
    assert!(left_out.contains("public.typed") && left_out.contains("public.quick"), "{left_out}");
}

#[test]
fn a_copy_has_a_check_that_is_not_valid_for_as_long_as_its_rows_meet_it() {
    let lab = Lab::start(
        "create table t (id int primary key); insert into t values (-1), (1); alter table t add check (id > 0) not valid",
    );
    let replica = lab.replica("");
    lab.set("copy.mode", "replace");
    let copy = |filter: &str| {
        lab.rules(&format!("[[rules]]\ntables = ['public.t']\nkeep = ['id']\nwhere = '{filter}'"));
        lab.walmask(&["copy", "--accept-change"]).succeeded()
    };
    copy("id > 0");
    assert_same_schema(&lab, &replica);
    copy("id > -5").says("a delivered row does not meet it");
    replica.assert_equal("t");
}
