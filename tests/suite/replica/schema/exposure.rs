//! What could give away a hidden value or a secret, or what masking would break, is left out and reported.

use super::{assert_has, dump, left_out};
use crate::harness::Lab;

#[test]
fn only_what_may_hold_a_hidden_value_or_a_secret_is_left_out() {
    let lab = Lab::start(
        "create sequence codes;
         create table users (
             id int primary key, status text, name text not null default '' check (length(name) <= 200), nick text default 'canary-0',
             code text not null default 'INV-' || nextval('codes'));
         insert into users values (1, 'active', 'canary-ada');
         create view active as select name from users where status = 'active';
         create view boss as select id from active, users where active.name = 'canary-1';
         create view above_boss as table boss;
         create function guard() returns trigger language plpgsql as $$ begin if new.name = 'canary-2' then return null; end if; return new; end $$;
         create trigger guard before insert on users for each row execute function guard();
         create function call_home() returns text language sql as $$ select 'host=db password=canary-3' $$;
         create function notify() returns text language sql as $$ select 'x' -- canary4@example.test
         $$;
         create policy hide on users using (name <> 'canary-5');
         comment on column users.name is 'As in canary-ada'; comment on column users.nick is 'What friends call them';
         create table people (name text primary key) partition by list (name); create table vips partition of people for values in ('canary-6');
         select lo_from_bytea(0, 'canary-7')",
    );
    let replica = lab.replica("");
    ["users.name", "users.nick", "users.code", "people.name"]
        .iter()
        .for_each(|column| lab.mask(column, "hash"));
    lab.catch_up().says("goes without large objects").never_says("canary");
    assert!(!dump(&replica, &[]).contains("canary"));
    let expected = [
        "comment on column public.users.name",
        "function public.call_home()",
        "function public.guard()",
        "function public.notify()",
        "its partitions of public.people",
        "large objects",
        "policy hide on public.users",
        "the default of nick of public.users",
        "trigger guard on public.users",
        "view public.above_boss",
        "view public.boss",
    ];
    assert_eq!(left_out(&lab), expected);
    lab.walmask(&["status"]).succeeded().says("Sink staging leaves out 11 objects");
    lab.walmask(&["verify"]).succeeded();
    assert_has(&replica, "What friends call them");
    assert_has(&replica, "CHECK ((length(name) <= 200))");
    assert_eq!(
        replica.value("insert into users (id, status) values (2, 'active') returning name || code"),
        "INV-1"
    );

    lab.set("sinks.0.harmless", vec!["public.boss"]);
    lab.catch_up();
    assert_has(&replica, "CREATE VIEW public.above_boss");
    lab.unset("sinks.0.harmless");
    lab.catch_up();
    assert!(!dump(&replica, &[]).contains("canary"));
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn a_check_that_a_row_of_the_source_no_longer_meets_gives_way_to_the_row() {
    let lab = Lab::start(
        "create table limits (most int); insert into limits values (5);
         create function small(n int) returns boolean language sql return n < 10;
         create function allowed(n int) returns boolean language sql as $$ select n <= (select most from limits) $$;
         create table t (id int primary key constraint small check (small(id)), n int constraint allowed check (allowed(n)));
         insert into t values (7, 1)",
    );
    let replica = lab.replica("");
    lab.catch_up().says("allowed, since its function reads other rows");
    assert_has(&replica, "CHECK (public.small(id))");
    lab.sql("insert into t values (8, 1); create or replace function small(n int) returns boolean language sql return n < 3");
    lab.catch_up().says("goes without \"small\"");
    replica.assert_equal("t");
    lab.walmask(&["verify"]).succeeded();
    lab.sql("delete from t");
    lab.catch_up();
    replica.sql("alter table t drop constraint if exists small");
    lab.walmask(&["verify"]).exited(1).says("\"small\" of public.t");
}

#[test]
fn a_sampled_value_is_found_however_it_is_written() {
    let lab = Lab::start(
        "create table users (id int primary key, name text, role text); insert into users values (1, 'Zed Canary', 'a'), (2, 'admin', 'a');
         create view renamed as select replace(name, 'Zed Canary', 'VIP') from users; create view above as table renamed;
         create view admins as select name from users where role = 'admin';
         create function seed() returns void language sql as $$ insert into users values (3, 'Zed Canary') $$;
         create function noted() returns bigint language sql as $$ /* for Zed Canary */ select count(*) from admins $$",
    );
    let replica = lab.replica("");
    lab.mask("users.name", "hash");
    lab.catch_up().never_says("Canary");
    assert!(!dump(&replica, &[]).contains("Canary"));
    assert_has(&replica, "CREATE VIEW public.admins");
}

#[test]
fn a_materialized_view_that_has_been_replaced_keeps_no_rows() {
    let lab = Lab::start(
        "create table t (id int primary key, a text); insert into t values (1, 'canary'); create materialized view m as select a from t",
    );
    let replica = lab.replica("");
    lab.catch_up();
    replica.sql("create view mine as table m");
    lab.sql("drop materialized view m; create materialized view m as select id, a from t");
    lab.catch_up().says("keeps materialized view public.walmask_displaced_");
    assert!(replica.connect().query("table mine").is_err());
    replica.assert_equal("m");
}
