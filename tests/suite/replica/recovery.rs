//! Each change is applied exactly once, however walmask or the target stops.

use super::{assert_users, users};
use crate::harness::{Lab, Options, Replica, Writer, hash_sql};

/// `visits` has no key, so that a change that is applied twice shows.
const SITE: &str = "create table accounts (id int primary key, email text, version int default 0);
    create table visits (email text); alter table visits replica identity full;
    insert into accounts select n, 'user' || n || '@example.test' from generate_series(1, 6000) n";
const LATE_ROW: &str = "user5000@";

fn site() -> Lab {
    let lab = Lab::start(SITE);
    lab.mask("*.email", "hash");
    lab
}

fn keep_writing(lab: &Lab) -> Writer {
    Writer::start(lab, |n| {
        let somewhere = |salt: usize| (n * 7919 + salt * 104_729) % 6000 + 1;
        format!(
            "insert into visits values ('user{}'); update accounts set version = version + 1 where id = {};
             update accounts set id = -id where id = {}; delete from accounts where id = {}",
            n % 7,
            somewhere(1),
            somewhere(2),
            somewhere(3),
        )
    })
}

#[track_caller]
fn assert_site(lab: &Lab, replica: &Replica<'_>) {
    lab.catch_up();
    replica.assert_masked("accounts", &format!("id, {}, version", hash_sql("email")));
    replica.assert_masked("visits", &hash_sql("email"));
}

fn visits(replica: &Replica<'_>) -> String {
    replica.value("select count(*) from visits")
}

#[test]
fn writes_through_the_copy_and_across_kills_are_applied_once() {
    let lab = site();
    let replica = lab.replica("");
    let (proxy, writer) = (lab.proxy(), keep_writing(&lab));
    proxy.hold_at(LATE_ROW);
    let mut running = lab.spawn();
    proxy.wait_until_held(&running);
    writer.let_commit(20);
    proxy.release();

    for _ in 0..4 {
        running.wait_for_log("streaming from");
        replica.wait_for_copies(&running);
        let seen = visits(&replica);
        running.wait_until("more changes", || visits(&replica) != seen);
        running.kill();
        writer.let_commit(10);
        running = lab.spawn();
    }
    running.wait_for_log("streaming from");
    writer.stop();
    running.stop();
    assert_site(&lab, &replica);
}

#[test]
fn a_kill_in_the_copy_leaves_nothing_that_stops_the_next_run() {
    let existing = SITE.split_once("insert").unwrap().0;
    for target in ["", existing] {
        let lab = site();
        let replica = lab.replica(target);
        let proxy = lab.proxy();
        proxy.hold_at(LATE_ROW);
        let running = lab.spawn();
        proxy.wait_until_held(&running);
        running.kill();
        proxy.cut();

        lab.sql("delete from accounts where id = 1");
        assert_site(&lab, &replica);
    }
}

#[test]
fn a_broken_source_connection_inside_a_transaction_repeats_nothing() {
    let lab = site();
    let replica = lab.replica("");
    let (proxy, running) = (lab.proxy(), replica.follow());
    proxy.hold_at(LATE_ROW);
    lab.sql("insert into visits select email from accounts order by id");
    proxy.wait_until_held(&running);
    proxy.cut();

    running.wait_until("the rows", || visits(&replica) != "0");
    running.stop();
    assert_site(&lab, &replica);
}

#[test]
fn what_was_committed_but_not_confirmed_is_not_applied_twice() {
    let lab = site();
    let replica = lab.replica("");
    lab.catch_up();
    lab.without_confirming(|| {
        lab.sql("insert into visits values ('a'); delete from accounts where id = 1");
        lab.catch_up();
    });
    lab.sql("insert into visits values ('b')");

    assert_site(&lab, &replica);
}

#[test]
fn the_pipeline_outlasts_a_crash_of_a_target_that_commits_lazily() {
    let lab = site();
    let settings = &[("synchronous_commit", "off"), ("wal_writer_delay", "10s")];
    let replica = lab.replica_in(Lab::alone(Options { settings, hba: &[] }, ""));
    let running = replica.follow();
    let written = lab.value("insert into visits values ('a') returning pg_current_wal_insert_lsn()");
    lab.wait_for_sql(&format!(
        "select confirmed_flush_lsn > '{written}' from pg_replication_slots where slot_name = '{}'",
        lab.name
    ));

    replica.cluster.crash().unwrap();
    lab.sql("insert into visits values ('b')");
    running.wait_for_log("[target-unreachable]");
    replica.cluster.resume().unwrap();
    replica.reconnect();

    running.wait_until("both rows", || visits(&replica) == "2");
    running.stop();
    assert_site(&lab, &replica);
}

#[test]
fn a_target_that_was_restored_to_an_earlier_point_is_not_streamed_to_across_the_hole() {
    let lab = users();
    let replica = lab.replica("");
    lab.catch_up();
    replica.sql("create table backup as table walmask.sinks");
    lab.sql("insert into users values (2, 'b')");
    lab.catch_up();
    replica.sql(
        "delete from users where id = 2; delete from walmask.sinks; insert into walmask.sinks table backup",
    );
    lab.sql("insert into users values (3, 'c')");

    lab.try_catch_up().refused("gap").says("resync");
    lab.walmask(&["resync", "--all"]).succeeded();
    lab.catch_up();
    assert_users(&replica);
}

#[test]
fn a_target_that_is_replaced_by_an_empty_database_is_filled_again() {
    let lab = users();
    let _first = lab.replica("");
    lab.catch_up();
    let second = lab.replica("");
    lab.sql("insert into users values (2, 'b')");
    lab.catch_up();
    assert_users(&second);
}

#[test]
fn after_a_gap_a_resync_of_all_replaces_the_rows() {
    let lab = users();
    let replica = lab.replica("");
    lab.catch_up();
    lab.wait_for_idle_slots();
    lab.sql(&format!("select pg_drop_replication_slot('{}')", lab.name));
    lab.sql("update users set id = 2");

    lab.try_catch_up().refused("gap");
    lab.walmask(&["resync", "--all"]).succeeded();
    lab.catch_up();
    assert_users(&replica);
}

#[test]
fn a_second_pipeline_does_not_take_over_the_first_one_s_tables() {
    let (lab, other) = (users(), users());
    let replica = lab.replica("");
    lab.catch_up();
    other.replica("").connect_with(&replica.url());
    other.sql("update users set id = 2");

    other.try_catch_up().exited(2);
    lab.sql("insert into users values (3, 'c')");
    lab.catch_up();
    assert_users(&replica);
}
