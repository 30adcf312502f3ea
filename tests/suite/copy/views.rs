//! Copies of views and materialized views.

use std::fs;

use walmask_io::failpoint::{Point, Timer};

use super::incremental::go_by;
use super::{copied, copy, users};
use crate::harness::{Lab, hash_sql, ops, table};

/// `users` is masked, and `[source]` also names these of schema `public`.
pub fn with_views(statements: &str, names: &[&str]) -> Lab {
    let lab = users(3);
    lab.sql(statements);
    name(&lab, names);
    lab
}

pub fn name(lab: &Lab, names: &[&str]) {
    lab.set("source.tables", Vec::from_iter(["*"].iter().chain(names).map(|it| format!("public.{it}"))));
}

const BOTH: &str = "create view people as select id, email as contact from users where id < 100;
                    create materialized view stored as table people; create unique index on stored (id)";

fn with_both() -> Lab {
    let lab = with_views(BOTH, &["people", "stored"]);
    lab.mask("people.contact", "hash");
    lab.mask("stored.contact", "hash");
    lab
}

fn masked(view: &str) -> String {
    format!("select id, {} as contact from {view}", hash_sql("contact"))
}

#[test]
fn named_views_reach_every_sink_as_masked_tables() {
    let lab = with_both();
    lab.sql("create view unnamed as select 1 as id");
    let sinks = lab.all_sinks(&["users", "people", "stored"]);

    lab.walmask(&["check", "--copy"]).succeeded().says("public.people").never_says("warning");
    copy(&lab);

    sinks.assert_equal(&["people", "stored"].map(|view| table(view).with_rows(&masked(view))));
    let kinds = "select relname || ' ' || relkind::text from pg_class where relname in ('people', 'stored', 'unnamed') order by 1";
    assert_eq!(sinks.replica.values(kinds), ["people r", "stored r", "unnamed v"]);
    assert!(lab.events_of("unnamed").is_empty());
    lab.walmask(&["preview", "people"]).succeeded().says("contact");
    lab.walmask(&["preview", "unnamed"]).says("is copied only if [source] names it");
    let audit = lab.walmask(&["audit", "--json"]).succeeded().never_says("not-sampled");
    assert!(audit.stdout.contains("public.people"));
    lab.assert_nowhere("canary");
}

#[test]
fn no_pattern_selects_a_view_and_run_points_to_copy() {
    let lab = with_views(
        r#"create view v as select 1 as id; create view "USERS" as table users"#,
        &["users", "v*"],
    );
    copy(&lab);
    assert_eq!(ops(&lab.events()), "rrr");

    let lab = with_both();
    lab.assert_refused("unknown-table").says("public.people is a view").says("`walmask copy` reads it");
    lab.walmask(&["check"]).refused("unknown-table").says("public.stored is a materialized view");
}

#[test]
fn increments_miss_no_late_row_and_a_refresh_repeats_none() {
    let lab = with_both();
    go_by(&lab, "'public.*' = 'id'");
    let replica = lab.add_replica("staging", "");
    copy(&lab);
    let sent = |view| lab.events_of(view).len();

    lab.sql("insert into users values (-1, 'late'), (4, 'new'); refresh materialized view stored");
    copy(&lab);
    assert_eq!([sent("people"), sent("stored")], [5, 5]);
    lab.sql("update users set email = 'other' where id = 1; delete from users where id = 2");
    lab.sql("refresh materialized view concurrently stored");
    copy(&lab);
    assert_eq!([sent("people"), sent("stored")], [6, 6]);
    assert_eq!(copied(&lab, "people")["lake"], 0);
    lab.sql(&format!("delete from users where id = 3; drop view people cascade; {BOTH}"));
    assert_eq!(copied(&lab, "people")["lake"], 0);

    for view in ["people", "stored"] {
        replica.assert_rows(&format!("table {view}"), &masked(view));
    }
}

#[test]
fn a_view_of_recent_rows_adds_to_an_archive() {
    let lab = with_views("create view recent as select id from users order by id desc limit 2", &["recent"]);
    go_by(&lab, "'public.recent' = { column = 'id', deletes = false }");
    lab.set("copy.mode", "replace");
    let replica = lab.add_replica("staging", "");
    copy(&lab);
    lab.sql("insert into users values (4, 'new')");

    assert_eq!(Vec::from_iter(copied(&lab, "recent").into_values()), [1, 1]);

    lab.sql("insert into users values (5, 'new'); drop view recent");
    lab.sql("create view recent as select id from users order by id desc limit 2");
    assert_eq!(Vec::from_iter(copied(&lab, "recent").into_values()), [1, 1]);

    assert_eq!(replica.values("select id from recent order by id"), ["2", "3", "4", "5"]);
    assert_eq!(ops(&lab.events_of("recent")), "rrrr");
}

#[test]
fn a_view_too_large_for_digests_is_not_copied_by_its_high_mark_alone() {
    let lab = with_views("create view many as select generate_series(1, 5000001) as id", &["many"]);
    go_by(&lab, "'public.many' = 'id'");

    lab.walmask(&["copy"])
        .refused("incremental-unfit")
        .says("more than 5000000 rows")
        .says("a view has none");
}

#[test]
fn a_replica_s_view_gives_way_to_its_rows_and_its_definition_stays_behind() {
    let lab = with_views(
        "create view small as select id from users where id < 3; create view above as select count(*) from small;
         comment on view small is 'the first'; alter view small alter id set default 7",
        &[],
    );
    lab.set("copy.mode", "replace");
    let replica = lab.replica("");
    let kind = || replica.values("select relkind::text from pg_class where relname = 'small'");
    copy(&lab);
    assert_eq!(kind(), ["v"]);

    name(&lab, &["small"]);
    lab.sql("create or replace view small as select id from users where email < 'canary-3'");
    for _ in 0..2 {
        copy(&lab).never_says("warning");
        assert_eq!(kind(), ["r"]);
        replica.assert_equal("small");
        replica.assert_equal("above");
        assert_eq!(
            replica.values("select ev_class::regclass::text from pg_rewrite where oid >= 16384"),
            ["above"]
        );
    }

    name(&lab, &[]);
    copy(&lab);
    assert_eq!(kind(), ["r"]);
    replica.sql("drop table small cascade");
    lab.sql("create or replace view small as select id from users");
    copy(&lab);
    assert_eq!(kind(), ["v"]);
    name(&lab, &["small"]);
    copy(&lab);
    lab.sql("drop view small cascade");
    copy(&lab);
    assert!(kind().is_empty());
}

#[test]
fn a_view_that_others_made_in_the_target_is_left_alone() {
    let lab = with_views("create view v as select 1 as id", &["v"]);
    let replica = lab.replica("create view v as select 2 as id");

    lab.walmask(&["copy"]).refused("target-mismatch").says("is not a table");

    assert_eq!(replica.values("table v"), ["2"]);
}

#[test]
fn check_gives_the_grants_that_a_view_needs_and_finds_row_security_below_it() {
    let lab = Lab::start("create table base (id int); insert into base values (1), (2)");
    let (role, owner) = (format!("{}_reader", lab.name), format!("{}_owner", lab.name));
    lab.sql(&format!(
        "create role {role} login password 'secret'; create role {owner};
         create view owned as table base; alter view owned owner to {owner}; create view invoked as table base;
         do $$ begin alter view invoked set (security_invoker); exception when invalid_parameter_value then end $$"
    ));
    lab.env("SOURCE_URL", &lab.url_as(&role, "secret"));
    lab.set("source.tables", vec!["public.owned", "public.invoked"]);
    lab.set("copy.mode", "replace");

    lab.walmask(&["copy"]).refused("missing-privilege").says(&format!("reads public.base as role {owner}"));
    lab.sql(&lab.walmask(&["check", "--copy", "--sql"]).succeeded().stdout);
    copy(&lab);
    assert_eq!(ops(&lab.events()), "rrrr");

    lab.sql("alter table base enable row level security; create policy one on base using (id = 1)");
    lab.walmask(&["copy"]).refused("row-security").says("public.owned reads public.base");
    lab.sql(&format!("alter role {owner} bypassrls; alter role {role} bypassrls"));
    copy(&lab);
}

#[test]
fn a_materialized_view_must_be_populated() {
    let lab = with_views(
        "create materialized view m as select id from users with no data; create view v as table m",
        &["m", "v"],
    );

    let refusal = lab.walmask(&["copy"]).refused("source-failed").says("public.v cannot be read");
    refusal.says(r#"REFRESH MATERIALIZED VIEW "public"."m""#);

    lab.sql("refresh materialized view m");
    assert_eq!(copied(&lab, "v")["lake"], 3);
}

#[test]
fn a_view_may_be_slow_and_call_functions_that_need_a_search_path() {
    let lab = with_views(
        "create function slow() returns int language plpgsql as 'begin perform pg_sleep(3); return max(id) from users; end';
         create view inner_view as select slow() as most; create view v as table inner_view",
        &["v"],
    );
    lab.rules("[[rules]]\ntables = ['public.*']\nkeep = ['*']");
    lab.sql("revoke create on schema public from public");
    lab.failpoints().shorten(Timer::Stall, 2000);

    copy(&lab);

    assert_eq!(lab.events_of("v")[0].after("most"), 3);
}

#[test]
fn a_view_has_the_snapshot_of_the_tables_and_holds_their_locks() {
    let lab = with_views(
        "create table parts (id int) partition by list (id); create table part partition of parts default;
         create table parent (id int); create table heir () inherits (parent);
         insert into parts values (1); create view v as table parts union all table parent",
        &[],
    );
    lab.set("source.tables", vec!["public.users", "public.v"]);
    let hang = lab.failpoints().arm(Point::SnapshotBegun, None, "hang");
    let running = lab.launch(&mut lab.command(&["copy"]));
    running.wait_for_log(&hang.mark);

    lab.sql("insert into parts values (2)");
    for statement in ["truncate part", "truncate heir", "create or replace view v as select 9 as id"] {
        let refused = lab.connect().query(&format!("set lock_timeout = 10; {statement}")).unwrap_err();
        assert!(refused.message.contains("lock timeout"), "{}", refused.message);
    }
    drop(hang);

    running.wait().succeeded();
    assert_eq!(ops(&lab.events_of("v")), "r");
}

#[test]
fn shards_share_a_materialized_view_and_one_reads_a_view() {
    let lab = with_views(
        "create materialized view m with (fillfactor = 10) as select generate_series(1, 6000) as id;
         create view v as table m",
        &["m", "v"],
    );

    let shards = ["0/2", "1/2"].map(|shard| lab.launch(&mut lab.command(&["copy", "--shard", shard])));
    lab.walmask(&["copy", "--shards", "2"]).succeeded();

    for shard in shards {
        shard.wait().succeeded().says("rows of public.m");
    }
    for view in ["m", "v"] {
        lab.assert_replays(view, "id", |_| ());
        assert_eq!(lab.events_of(view).len(), 6000);
    }
}

#[test]
fn init_proposes_rules_under_which_a_view_hides_what_its_table_does() {
    let lab = Lab::start(
        "create table customers (id int primary key, email text, city_id int);
         insert into customers select n, 'canary' || n || '@example.com', n from generate_series(1, 40) n;
         create view v as select id, email as code, length(email) as size from customers",
    );
    lab.walmask(&["init", "--url", &lab.url()]).succeeded().never_says("public.v");
    let proposal =
        lab.walmask(&["init", "--url", &lab.url(), "--tables", "public.*", "--tables", "public.v"]);
    let proposal = proposal.succeeded().says("It is a view").says("shows public.customers.email");
    fs::write(lab.path("config.toml"), proposal.says("made of public.customers.email").stdout).unwrap();

    lab.sql(
        "create or replace view v as select id, email as code, length(email) as size, city_id from customers",
    );
    lab.walmask(&["init", "--update"]).succeeded().says("city_id");
    copy(&lab);

    let (view, customers) = (lab.events_of("v"), lab.events_of("customers"));
    assert_eq!((view.len(), view[0].after("code")), (40, customers[0].after("email")));
    lab.assert_nowhere("canary");
}

#[test]
fn a_view_is_evaluated_in_the_database_s_time_zone_and_its_moments_stay_in_utc() {
    let lab = with_views(
        "create table sales (at timestamptz); insert into sales values ('2024-06-30 22:30Z'), ('2024-06-30 23:00Z'), (null);
         create view v as select at, at::date as day, array[at] as list, tstzrange(at, null) as span, at::text as label from sales",
        &["v"],
    );
    lab.sql(&format!("alter database {} set timezone = 'Europe/Berlin'", lab.name));
    lab.set("sinks.0.format", "csv");

    copy(&lab);

    let text = |table| fs::read_to_string(&lab.all_files(&format!("out/public.{table}"))[0]).unwrap();
    let row = |utc, berlin| {
        let at = format!("2024-06-30 {utc}:00+00");
        format!(r#"{at},2024-07-01,"{{""{at}""}}","[""{at}"",)",2024-07-01 {berlin}:00+02"#)
    };
    let expected = [&row("22:30", "00:30"), &row("23:00", "01:00"), r#",,{NULL},"(,)","#];
    assert_eq!(Vec::from_iter(text("v").lines().skip(1)), expected);
    assert!(text("sales").contains("22:30:00+00"));
}
