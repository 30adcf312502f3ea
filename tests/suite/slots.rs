//! Whose slot it is, and what happens when it no longer holds every change.

use crate::harness::{Lab, Options, ops};

const ITEMS: &str = "create table items (id int primary key); insert into items values (1), (2)";

fn drop_slot(lab: &Lab) {
    lab.wait_for_idle_slots();
    lab.sql(&format!("select pg_drop_replication_slot('{}')", lab.name));
}

fn create_slot(lab: &Lab, plugin: &str) {
    lab.sql(&format!("select pg_create_logical_replication_slot('{}', '{plugin}')", lab.name));
}

/// Asserts that `run` refuses, and that the remedy it names makes the sink whole.
#[track_caller]
fn assert_gap_and_mend(lab: &Lab) {
    lab.assert_refused("gap").says("resync --all");

    lab.walmask(&["resync", "--all"]).succeeded();
    lab.catch_up();
    lab.sql("insert into items values (100)");
    lab.catch_up();
    lab.assert_replays("items", "id", |_| ());
}

#[test]
fn a_dropped_slot_is_a_gap() {
    let lab = Lab::start(ITEMS);
    lab.catch_up();
    lab.sql("delete from items where id = 1");
    drop_slot(&lab);
    assert_gap_and_mend(&lab);
}

#[test]
fn a_recreated_slot_is_a_gap() {
    let lab = Lab::start(ITEMS);
    lab.catch_up();
    drop_slot(&lab);
    lab.sql("delete from items where id = 1");
    create_slot(&lab, "pgoutput");
    assert_gap_and_mend(&lab);
}

#[test]
fn a_slot_that_someone_else_advanced_is_a_gap() {
    let lab = Lab::start(ITEMS);
    lab.catch_up();
    lab.wait_for_idle_slots();
    lab.sql("delete from items where id = 1");
    lab.sql(&format!("select pg_replication_slot_advance('{}', pg_current_wal_lsn())", lab.name));
    assert_gap_and_mend(&lab);
}

#[test]
fn an_invalidated_slot_is_a_gap() {
    let lab = Lab::alone(Options { settings: &[("max_slot_wal_keep_size", "32MB")], hba: &[] }, ITEMS);
    lab.catch_up();
    lab.wait_for_idle_slots();
    for id in 3..8 {
        lab.sql(&format!("insert into items values ({id}); select pg_switch_wal()"));
    }
    lab.sql("checkpoint");
    assert_eq!(lab.value("select wal_status from pg_replication_slots"), "lost");
    assert_gap_and_mend(&lab);
}

#[test]
fn another_server_is_a_gap() {
    let lab = Lab::start(ITEMS);
    lab.catch_up();
    let other =
        Lab::alone(Options::default(), &format!("{ITEMS}; create publication walmask for table items"));
    other.sql(&format!("select pg_create_logical_replication_slot('{}', 'pgoutput')", lab.name));

    lab.env("SOURCE_URL", &other.url());
    lab.assert_refused("gap");
}

/// Runs a shell command beside the server's `data` folder.
fn while_stopped(lab: &Lab, command: &str) {
    lab.cluster.stop().unwrap();
    let mut shell = std::process::Command::new("sh");
    assert!(shell.args(["-c", command]).current_dir(lab.cluster.socket_folder()).status().unwrap().success());
    lab.cluster.resume().unwrap();
    lab.reconnect();
}

#[test]
fn a_server_that_was_restored_with_its_slot_is_a_gap_and_one_that_only_restarted_is_not() {
    let elsewhere = "select pg_logical_emit_message(false, 'filler', repeat('x', 100000)); checkpoint";
    for lost in ["insert into items select generate_series(100, 199)", elsewhere] {
        let lab = Lab::alone(Options::default(), ITEMS);
        lab.catch_up();
        lab.sql("insert into items values (10)");
        lab.catch_up();
        while_stopped(&lab, "cp -a data backup");
        lab.catch_up();
        lab.sql(lost);
        lab.catch_up();

        while_stopped(&lab, "rm -r data && mv backup data");
        lab.sql("insert into items values (11)");
        lab.sql("insert into items select generate_series(1000, 2999)");

        for _ in 0..2 {
            lab.try_catch_up().refused("gap").says("was restored");
        }
        lab.walmask(&["resync", "--all"]).succeeded();
        lab.catch_up();
        lab.assert_replays("items", "id", |_| ());
    }
}

#[test]
fn a_restored_slot_without_its_wal_is_a_gap_that_a_resync_mends_with_no_right_to_end_sessions() {
    let lab = Lab::alone(Options::default(), ITEMS);
    lab.sql(&format!(
        "create role plain login replication password 'secret'; alter table items owner to plain;
         grant create on database {} to plain;
         revoke execute on function pg_terminate_backend from public",
        lab.name
    ));
    lab.env("SOURCE_URL", &lab.url_as("plain", "secret"));
    lab.catch_up();
    let needed = lab.value("select pg_walfile_name(restart_lsn) from pg_replication_slots");
    lab.sql("insert into items values (10)");
    lab.sql("select pg_switch_wal()");
    while_stopped(&lab, "cp -a data backup");
    lab.sql("insert into items values (11)");
    lab.catch_up();

    while_stopped(&lab, &format!("rm -r data && mv backup data && rm data/pg_wal/{needed}"));
    lab.sql("insert into items select generate_series(1000, 2999)");

    lab.try_catch_up().refused("gap").says("lost its WAL");
    lab.walmask(&["resync", "--all"]).succeeded();
    lab.catch_up();
    lab.assert_replays("items", "id", |_| ());
}

#[test]
fn deleted_files_are_copied_afresh_and_not_continued() {
    let lab = Lab::start(ITEMS);
    lab.catch_up();
    std::fs::remove_dir_all(lab.path("out")).unwrap();
    lab.sql("insert into items values (3)");

    lab.catch_up();
    lab.assert_replays("items", "id", |_| ());
}

#[test]
fn a_slot_that_the_state_does_not_know_is_adopted_only_without_a_snapshot() {
    let lab = Lab::start(&format!("{ITEMS}; create publication walmask for table items"));
    create_slot(&lab, "pgoutput");
    lab.sql("insert into items values (3)");

    lab.assert_refused("slot-unknown").says("never");

    lab.set("source.snapshot", "never");
    assert_eq!(ops(&lab.new_events()), "c");
}

#[test]
fn a_slot_of_another_output_plugin_is_refused() {
    let lab = Lab::start(ITEMS);
    create_slot(&lab, "test_decoding");
    lab.set("source.snapshot", "never");

    lab.assert_refused("slot-unusable").says("pgoutput");
}

#[test]
fn a_slot_older_than_its_publication_is_an_error_that_says_so() {
    let lab = Lab::start(ITEMS);
    create_slot(&lab, "pgoutput");
    lab.sql("insert into items values (3)");
    lab.sql("create publication walmask for table items");
    lab.set("source.snapshot", "never");

    let outcome = lab.try_catch_up().says("error[publication-unusable]").says("slot");
    assert!(!outcome.status.success(), "{outcome}");
}

#[test]
fn a_slot_in_use_is_refused_and_its_user_goes_on() {
    let lab = Lab::start(ITEMS);
    let first = lab.stream();
    let holder =
        lab.value(&format!("select active_pid from pg_replication_slots where slot_name = '{}'", lab.name));
    lab.wait_for_events(&first, 2);

    lab.set("state.dir", "second-state");
    lab.set("sinks.0.path", "second-out");
    lab.set("source.snapshot", "never");
    lab.assert_refused("slot-in-use").says(&holder);

    lab.sql("insert into items values (3)");
    lab.wait_for_events(&first, 3);
    first.stop();
}

#[test]
fn a_state_directory_and_a_sink_have_one_process_each() {
    let lab = Lab::start(ITEMS);
    let first = lab.stream();
    lab.wait_for_events(&first, 2);

    lab.assert_refused("state-in-use");

    lab.set("state.dir", "second-state");
    lab.set("source.slot", format!("{}_second", lab.name));
    lab.assert_refused("sink-in-use");
    first.stop();
}

#[test]
fn a_server_with_no_free_slot_is_refused() {
    let lab = Lab::alone(Options { settings: &[("max_replication_slots", "1")], hba: &[] }, ITEMS);
    lab.sql("select pg_create_physical_replication_slot('taken')");

    lab.assert_refused("no-free-slot").says("max_replication_slots");
}

#[test]
fn a_walsender_that_lingers_after_a_crash_is_waited_for() {
    let lab = Lab::start(ITEMS);
    let (proxy, running) = (lab.proxy(), lab.stream());
    proxy.stall();
    running.kill();
    lab.env("SOURCE_URL", &lab.url());
    let since = lab.value("select now()");

    let running = lab.spawn();
    lab.wait_for_sql(&format!(
        "select exists (select from pg_stat_activity where datname = current_database() and pid <> pg_backend_pid()
                        and backend_start > '{since}' and query_start > backend_start + '0.5 s')"
    ));
    assert!(!running.log().contains("streaming from"));
    proxy.cut();

    running.wait_for_log("streaming from");
    running.stop();
}

#[test]
fn check_sees_no_gap_when_the_pipeline_delivers_more_meanwhile() {
    let lab = Lab::start("create table held_here (id int primary key)");
    let running = lab.stream();
    let proxy = lab.proxy();
    proxy.hold_at("held_here");
    let check = lab.launch(&mut lab.command(&["check"]));
    proxy.wait_until_held(&check);

    lab.sql("insert into held_here values (1)");
    lab.wait_for_events(&running, 1);
    proxy.release();

    check.wait().succeeded();
    running.stop();
}
