//! A replica drops a partition that the source has lost, and is backfilled only where that would not be right.

use crate::harness::{Lab, Replica};

const DAYS: &str = "create table t (day int primary key, n int) partition by range (day);
    create table t_1 partition of t for values from (10) to (20); create table t_2 partition of t for values from (20) to (30);
    create table t_3 partition of t for values from (30) to (40) partition by list (day);
    create table t_3_a partition of t_3 for values in (31); create table t_3_b partition of t_3 default;
    create table rest partition of t default; insert into t values (11), (12), (21), (31), (32), (99)";

fn start() -> Lab {
    let lab = Lab::start(DAYS);
    lab.set("source.rescan_seconds", 0.2);
    lab
}

fn wait_for_days(replica: &Replica<'_>, days: &str) {
    replica.wait_for_sql(&format!("select array_agg(day order by day) = '{{{days}}}' from t"));
}

#[test]
fn retention_costs_a_running_replica_no_backfill() {
    let lab = start();
    let replica = lab.replica("");
    let running = replica.follow();
    lab.sql("create table t_4 partition of t for values from (40) to (50); drop table t_1; insert into t values (41), (98)");
    wait_for_days(&replica, "21,31,32,41,98,99");
    lab.sql("drop table t_3");
    wait_for_days(&replica, "21,41,98,99");
    lab.sql("alter table t detach partition t_2");
    wait_for_days(&replica, "41,98,99");
    lab.sql("insert into t values (11)");
    wait_for_days(&replica, "11,41,98,99");

    let log = running.stop().succeeded().never_says("backfilled").to_string();
    assert_eq!(log.matches("copying public.t\n").count(), 1, "{log}");
    lab.catch_up();
    lab.walmask(&["verify"]).succeeded();
}

#[test]
fn a_drop_while_walmask_is_down_backfills_only_the_sinks_that_cannot_follow() {
    let lab = start();
    let replica = lab.add_replica("staging", "");
    let theirs = lab.add_replica("theirs", "create table t (day int primary key, n int)");
    lab.catch_up();
    let versions = || replica.values("select concat(tableoid, ' ', xmin) from t where day > 20 order by day");
    let before = versions();
    lab.sql("drop table t_1");
    lab.catch_up();

    assert_eq!(versions(), before);
    [replica, theirs].iter().for_each(|it| it.assert_equal("t"));
    lab.assert_replays("t", "day", |_| ());
}

#[test]
fn rows_that_a_drop_alone_would_lose_or_leave_bring_a_backfill() {
    for migration in [
        "drop table t_1; insert into t values (13)",
        "drop table t_1; create table again partition of t for values from (10) to (20)",
        "drop table t_1, t_2; create table wide partition of t for values from (10) to (30); insert into t values (25)",
        "alter table t detach partition t_1; alter table t attach partition t_1 for values from (0) to (20);
         insert into t values (5); drop table t_1",
        "drop table t_3_a; insert into t values (31, 1)",
    ] {
        let lab = start();
        let replica = lab.replica("");
        lab.catch_up();
        lab.sql(migration);
        lab.catch_up().says("backfilled");
        replica.assert_equal("t");
        lab.sql("drop table rest");
        lab.catch_up().never_says("backfilled");
        replica.assert_equal("t");
    }
}

#[test]
fn a_source_that_cannot_be_asked_brings_a_backfill_and_a_stop_meanwhile_is_clean() {
    let lab = start();
    let replica = lab.replica("");
    lab.catch_up();
    lab.sql("drop table t_1");
    let migration = lab.connect();
    migration.query("begin; lock table rest").unwrap();
    let running = lab.spawn();
    lab.wait_for_sql(
        "select exists (select from pg_locks where relation = 'rest'::regclass and not granted)",
    );
    running.stop().succeeded();

    migration.query("rollback").unwrap();
    lab.catch_up();
    replica.assert_equal("t");
}

#[test]
fn partitions_that_come_go_and_return_while_a_reader_holds_the_table_leave_no_row() {
    let lab = start();
    lab.set("source.tables", vec!["public.t"]);
    let replica = lab.replica("");
    let running = replica.follow();
    let reader = replica.connect();
    reader.query("begin; table t").unwrap();
    lab.sql("alter table t detach partition t_1");
    running.wait_for_log("waits for its readers");
    lab.sql("delete from t_1; alter table t attach partition t_1 for values from (10) to (20); insert into t values (98)");
    replica.wait_for_sql("select exists (select from t where day = 98)");
    reader.query("commit").unwrap();
    wait_for_days(&replica, "21,31,32,98,99");

    for pause in [0.02, 0.2] {
        lab.sql("create table brief partition of t for values from (50) to (60); insert into t values (55)");
        lab.sql(&format!("select pg_sleep({pause}); drop table brief"));
    }
    running.stop().succeeded();
    lab.catch_up();
    replica.assert_equal("t");
}

#[test]
fn a_detached_partition_s_new_name_waits_for_a_reader_and_holds_up_no_other() {
    let lab = start();
    let replica = lab.replica("");
    let running = replica.follow();
    let reader = replica.connect();
    reader.query("begin; table t").unwrap();
    lab.sql("alter table t_2 rename to second; insert into t values (98)");
    replica.wait_for_sql("select exists (select from t where day = 98)");
    lab.sql("delete from t where day = 98; alter table t detach partition t_1");
    running.wait_for_log("the sink waits for the readers of public.t ");
    replica.sql("set local lock_timeout = '20s'; table t");
    reader.query("commit").unwrap();
    wait_for_days(&replica, "21,31,32,99");
    replica.wait_for_sql("select to_regclass('second') is not null");
    running.stop().succeeded();
}

#[test]
fn ranges_of_text_are_copied_and_dropped_only_under_the_same_collation() {
    for (locale, is_backfilled) in [("C", false), ("C.utf8", true)] {
        let lab = Lab::with_database(
            "locale 'C'",
            "create table t (name text primary key) partition by range (name); create table t_2 partition of t default;
             create table t_1 partition of t for values from (minvalue) to ('m'); insert into t values ('ann'), ('zoe')",
        );
        let replica = lab.replica_in(Lab::with_database(&format!("locale '{locale}'"), ""));
        assert_eq!(lab.catch_up().to_string().contains("into other ranges"), is_backfilled);
        lab.sql("drop table t_1");
        assert_eq!(lab.catch_up().to_string().contains("backfilled"), is_backfilled);
        replica.assert_equal("t");
    }
}
