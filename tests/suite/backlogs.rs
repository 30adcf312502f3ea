//! A large backlog is decoded through SQL, in ranges, and the walsender takes over wherever that ends.

use std::fs;

use rustix::process::Signal;
use walmask_io::failpoint::Timer;

use crate::harness::{Lab, Options, ops};

const NOTES: &str = "create table notes (id int primary key, email text, body text)";
const THROUGH_SQL: &str = "of WAL through SQL";
const READ_ALL: &str = "little of the backlog is left";

/// Each has a server of its own, since other tests' WAL would make ranges not pay.
fn caught_up(lab: Lab) -> Lab {
    lab.mask("notes.email", "redact");
    lab.set("source.catch_up_mb", 0.25);
    lab.catch_up();
    lab
}

fn with_settings(settings: &[(&str, &str)]) -> Lab {
    caught_up(Lab::alone(Options { settings, hba: &[] }, NOTES))
}

/// `body` is an expression of `n`.
fn insert(first: u32, last: u32, body: &str) -> String {
    format!(
        "insert into notes select n, n || '@example.test', {body} from generate_series({first}, {last}) n"
    )
}

/// About 500 kB of WAL, in 30 transactions.
fn write_backlog(lab: &Lab, first: u32) {
    (0..30)
        .map(|it| first + it * 100)
        .for_each(|first| drop(lab.sql(&insert(first, first + 99, "'a note'"))));
}

#[track_caller]
fn assert_has_each_row_once(lab: &Lab) {
    let ids: Vec<_> = lab.events().iter().map(|event| event.after("id").to_string()).collect();
    assert!(ids == lab.values("select id from notes order by id"));
}

#[test]
fn ranges_give_the_walsender_s_events_and_leave_only_the_moved_slot() {
    // An analysis that is open at a checkpoint would keep the WAL before it.
    let lab = with_settings(&[("autovacuum", "off")]);
    let (slot, state) = (&lab.name, fs::read(lab.path("state/position.json")).unwrap());
    let manifest = fs::read(lab.path("out/.walmask/manifest.json")).unwrap();
    lab.sql(&format!("select pg_copy_logical_replication_slot('{slot}', 'spare')"));
    let long = lab.connect();
    long.query(&format!("begin; {}", insert(100_000, 100_300, "'spans ranges'"))).unwrap();
    write_backlog(&lab, 1);
    lab.sql("checkpoint");
    lab.sql(&format!("begin; savepoint undone; {}; rollback to undone; commit", insert(5000, 5100, "''")));
    lab.sql("update notes set id = -id, body = 'moved' where id % 7 = 0; delete from notes where id % 5 = 0");
    long.query("commit").unwrap();
    lab.sql("truncate notes");
    write_backlog(&lab, 1);
    let freed = lab.value("select pg_current_wal_flush_lsn()");
    lab.sql("checkpoint");
    write_backlog(&lab, 3001);
    let end = lab.value("select pg_current_wal_flush_lsn()");

    let log = lab.catch_up().says(THROUGH_SQL).never_says("few changes").never_says("cannot").stderr;

    lab.assert_replays("notes", "id", |row| row["email"] = "***MASKED***".into());
    lab.wait_for_sql("select count(*) = 2 from pg_replication_slots");
    let holds = |what| {
        lab.value(&format!("select {what} from pg_replication_slots where slot_name = '{slot}'")) == "t"
    };
    assert!(holds(format!("confirmed_flush_lsn >= '{end}'")));
    // The server's own WAL can leave a rest for the walsender, which frees WAL only one checkpoint at a time.
    assert!(log.contains(READ_ALL) || holds(format!("restart_lsn >= '{freed}'")), "{log}");

    let take_files = || {
        let take = |file| (fs::read(&file).unwrap(), fs::remove_file(file).unwrap()).0;
        lab.files().into_iter().flat_map(take).collect::<Vec<_>>()
    };
    let through_sql = take_files();
    lab.wait_for_idle_slots();
    lab.sql(&format!("select pg_drop_replication_slot('{slot}')"));
    lab.sql(&format!("select pg_copy_logical_replication_slot('spare', '{slot}')"));
    lab.write("state/position.json", state);
    lab.write("out/.walmask/manifest.json", manifest);
    lab.set("source.catch_up_mb", 0);
    lab.catch_up().never_says(THROUGH_SQL);
    assert!(take_files() == through_sql);
}

#[test]
fn the_walsender_takes_over_inside_a_transaction_from_a_range_that_stalls() {
    let lab = with_settings(&[]);
    lab.set("source.catch_up_mb", 4);
    let (replica, proxy) = (lab.add_replica("staging", ""), lab.proxy());
    lab.catch_up();
    lab.sql(&insert(1, 7000, "case n when 6000 then 'held here' else 'a note' end"));
    lab.failpoints().shorten(Timer::Stall, 8000);
    proxy.hold_at("held here");

    let running = lab.spawn();
    proxy.wait_until_held(&running);
    lab.set("state.dir", "elsewhere");
    lab.walmask(&["check"]).says("is in use by process");
    lab.unset("state.dir");
    running.wait_for_log("the walsender takes over");
    lab.wait_for_events(&running, 7000);
    proxy.release();
    lab.wait_for_sql("select count(*) = 1 from pg_replication_slots");

    running.stop().says(THROUGH_SQL).never_says("trying again");
    lab.catch_up();
    assert_has_each_row_once(&lab);
    assert_eq!(replica.value("select count(*) from notes"), "7000");
}

#[test]
fn a_source_that_limits_temporary_files_or_has_no_slots_to_spare_is_streamed() {
    let lab =
        with_settings(&[("temp_file_limit", "0"), ("work_mem", "512kB"), ("max_replication_slots", "4")]);
    lab.set("source.catch_up_mb", 4);
    lab.sql(&insert(1, 7000, "'a note'"));
    lab.catch_up().says(THROUGH_SQL).says("temp_file_limit").never_says("trying again");

    lab.wait_for_sql("select count(*) = 1 from pg_replication_slots");
    lab.sql("select pg_create_physical_replication_slot('standby')");
    lab.sql(&insert(7001, 14_000, "'a note'"));
    lab.catch_up().never_says(THROUGH_SQL);
    assert_has_each_row_once(&lab);
}

#[test]
fn a_stream_that_falls_behind_catches_up_through_sql() {
    let lab = with_settings(&[]);
    lab.failpoints().shorten(Timer::Pace, 10);
    let (running, mut rows) = (lab.stream(), 0);
    running.wait_until("a catch-up", || {
        running.signal(Signal::STOP);
        write_backlog(&lab, rows + 1);
        running.signal(Signal::CONT);
        rows += 3000;
        lab.wait_for_events(&running, rows as usize);
        running.log().contains(READ_ALL)
    });
    lab.sql(&insert(rows + 1, rows + 1, "'live again'"));
    lab.wait_for_events(&running, rows as usize + 1);

    running.stop().never_says("trying again");
    assert_has_each_row_once(&lab);
}

#[test]
fn ranges_deliver_nothing_that_a_synchronized_standby_lacks() {
    let lab = caught_up(Lab::at_least(17, Options::default(), NOTES));
    lab.sql("select pg_create_physical_replication_slot('standby', true)");
    let let_through = || lab.sql("select pg_replication_slot_advance('standby', pg_current_wal_flush_lsn())");
    write_backlog(&lab, 1);
    let_through();
    lab.reload(&[("synchronized_standby_slots", "standby")]);
    write_backlog(&lab, 3001);

    let running = lab.spawn();
    running.wait_for_log("warning[standby-setting]");
    assert!(running.log().contains(READ_ALL));
    running.stop();
    assert_eq!(ops(&lab.events()).len(), 3000);

    lab.reload(&[("synchronized_standby_slots", "")]);
    lab.catch_up();
    assert_has_each_row_once(&lab);
}

#[test]
fn a_server_whose_slots_can_advance_too_far_is_only_streamed() {
    let lab = caught_up(Lab::on_version("17.4", NOTES));
    write_backlog(&lab, 1);
    lab.catch_up().never_says(THROUGH_SQL);
    assert_has_each_row_once(&lab);
}

#[test]
fn a_replica_that_was_held_up_applies_what_waited_in_order() {
    let lab = Lab::start(NOTES);
    let replica = lab.add_replica("staging", "");
    let running = replica.follow();
    let churn = |round: u32| {
        lab.sql(&insert(round * 600 + 1, round * 600 + 600, "'new'"));
        lab.sql(&format!("update notes set body = body || {round} where id % 3 = 0"));
        lab.sql(&format!("delete from notes where id % 10 = {round}"));
    };
    let contents = "select md5(concat(string_agg(notes::text, '' order by id))) from notes";
    let await_equality =
        || running.wait_until("equal rows", || replica.value(contents) == lab.value(contents));
    churn(0);
    await_equality();

    let reader = replica.connect();
    reader.query("begin; lock table notes in share mode").unwrap();
    (1..5).for_each(churn);
    lab.sql("update notes set id = -id where id < 50");
    lab.wait_for_events(&running, 1500);
    reader.query("commit").unwrap();

    await_equality();
    running.stop().never_says("trying again").never_says("is backfilled");
}
