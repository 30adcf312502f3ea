//! A sink that is down or slow is set aside, the others go on, and it catches up by itself.

use walmask_io::failpoint::{Point, Timer};

use crate::harness::{Failpoints, Lab, Options, Running, Sinks, ops, table};

const NOTES: &str =
    "create table notes (id int primary key, body text); insert into notes values (0, 'first')";
const ALL: [&str; 3] = ["lake", "staging", "bus"];

struct Story<'a> {
    lab: &'a Lab,
    sinks: Sinks<'a>,
    failpoints: Failpoints,
}

impl<'a> Story<'a> {
    fn new(lab: &'a Lab) -> Self {
        let failpoints = lab.failpoints();
        failpoints.shorten(Timer::Pace, 100);
        Self { lab, sinks: lab.all_sinks(&["notes", "later"]), failpoints }
    }

    /// Starts `run`, and waits until every sink has the first row.
    #[track_caller]
    fn start(&self) -> Running {
        let running = self.lab.spawn();
        self.sinks.wait_for_row(&running, &ALL, "notes", 0);
        running
    }

    /// Inserts a row and updates the others, and waits for that in these sinks. Gives an LSN before its commit.
    #[track_caller]
    fn write(&self, running: &Running, sinks: &[&str]) -> String {
        let lsn = self.lab.value(
            "update notes set body = body || '.';
             insert into notes select max(id) + 1, 'new' from notes returning pg_current_wal_insert_lsn()",
        );
        let id = self.lab.value("select max(id) from notes").parse().unwrap();
        self.sinks.wait_for_row(running, sinks, "notes", id);
        lsn
    }

    /// Asserts that the others flow, that the sink is reported, and that the slot keeps what it misses.
    #[track_caller]
    fn assert_set_aside(&self, running: &Running, sink: &str, why: &str) {
        let others: Vec<_> = ALL.into_iter().filter(|other| *other != sink).collect();
        self.write(running, &others);
        running.wait_until(&format!("{sink} to be down"), || is_up(running, sink) == Some(false));
        let missed = self.write(running, &others);
        self.write(running, &others);

        assert!(others.iter().all(|other| is_up(running, other) == Some(true)));
        running.wait_until(&format!("/readyz to say `{why}`"), || {
            let answer = running.get("/readyz");
            answer.status == 503 && answer.body.contains(why)
        });
        assert_eq!(self.lab.value(&format!("select not ({})", self.slot_has_passed(&missed))), "t");
    }

    /// Asserts that every sink comes to equal the source, and that the slot is the only one and moves again.
    #[track_caller]
    fn assert_rejoined(&self, running: &Running) {
        self.write(running, &ALL);
        running
            .wait_until("all sinks to be up", || ALL.iter().all(|sink| is_up(running, sink) == Some(true)));
        running.wait_until("/readyz to be ready", || running.get("/readyz").status == 200);
        running.wait_until("the slot's copy to go", || self.lab.slots() == [&*self.lab.name]);
        self.lab.wait_for_sql(&self.slot_has_passed(&self.write(running, &ALL)));
        self.sinks.assert_equal(&[table("notes")]);
    }

    fn slot_has_passed(&self, lsn: &str) -> String {
        let slot = &self.lab.name;
        format!("select confirmed_flush_lsn > '{lsn}' from pg_replication_slots where slot_name = '{slot}'")
    }

    /// Asserts that the files got each row once, so no outage made them start over.
    #[track_caller]
    fn assert_never_copied_again(&self) {
        assert!(!ops(&self.lab.events()).contains('t'));
    }
}

fn without_spare_slot(schema: &str) -> Lab {
    Lab::alone(Options { settings: &[("max_replication_slots", "1")], hba: &[] }, schema)
}

fn is_up(running: &Running, sink: &str) -> Option<bool> {
    Some(running.metrics().sum("walmask_sink_up", &[("sink", sink)])? == 1.0)
}

#[test]
fn a_target_that_is_down_at_the_first_start_in_mid_stream_or_at_a_later_start_fails_alone() {
    let lab = Lab::start(NOTES);
    let story = Story::new(&lab);
    let proxy = story.sinks.replica.proxy();

    proxy.refuse(true);
    let running = lab.stream();
    story.write(&running, &["lake", "bus"]);
    assert_eq!(is_up(&running, "staging"), Some(false));
    proxy.refuse(false);
    story.assert_rejoined(&running);

    proxy.refuse(true);
    story.assert_set_aside(&running, "staging", "sink staging");
    running.kill();
    let running = lab.stream();
    story.assert_set_aside(&running, "staging", "sink staging");
    proxy.refuse(false);
    story.assert_rejoined(&running);

    assert!(!running.stop().stderr.contains("copying"));
    story.assert_never_copied_again();
}

#[test]
fn brokers_that_are_down_fail_alone() {
    let lab = Lab::start(NOTES);
    let story = Story::new(&lab);
    let (running, brokers) = (story.start(), story.sinks.broker.faults());

    brokers.broker_down(1);
    story.assert_set_aside(&running, "bus", "sink bus");
    running.kill();
    let running = lab.stream();
    story.assert_set_aside(&running, "bus", "sink bus");
    brokers.broker_up(1);

    story.assert_rejoined(&running);
    story.assert_never_copied_again();
}

#[test]
fn a_full_disk_under_the_files_holds_up_no_other_sink() {
    let lab = Lab::start(NOTES);
    let story = Story::new(&lab);
    let running = story.start();

    let full = story.failpoints.arm(Point::Spooling, Some("lake"), "disk-full");
    story.assert_set_aside(&running, "lake", "disk-full");
    // It opens each time, and must not pass for mended.
    running.wait_until("some tries", || running.log().matches("lake is back").count() >= 3);
    assert_eq!(running.log().matches("streaming from").count(), 1);
    drop(full);

    story.assert_rejoined(&running);
    story.assert_never_copied_again();
}

#[track_caller]
fn lock_the_target_until_it_is_set_aside(story: &Story<'_>, running: &Running) {
    let reader = story.sinks.replica.connect();
    reader.query("begin; lock table notes").unwrap();
    story.write(running, &["lake", "bus"]);
    // More than the queues hold.
    story.lab.sql("insert into later select n, repeat('x', 100000) from generate_series(1, 500) n");
    story.assert_set_aside(running, "staging", "sink staging is too slow");
    reader.query("commit").unwrap();
}

#[test]
fn a_target_whose_table_is_locked_is_set_aside_once_it_holds_the_others_up() {
    let lab = Lab::start(&format!("{NOTES}; create table later (id int primary key, body text)"));
    lab.mask("later.body", "redact");
    let story = Story::new(&lab);
    let running = story.start();

    lock_the_target_until_it_is_set_aside(&story, &running);
    story.assert_rejoined(&running);
    assert_eq!(story.sinks.replica.value("select count(*) from later"), "500");
    story.assert_never_copied_again();
}

#[test]
fn a_sink_catches_up_on_a_server_with_no_slot_to_spare() {
    let lab = without_spare_slot(NOTES);
    let story = Story::new(&lab);
    let (proxy, running) = (story.sinks.replica.proxy(), story.start());

    proxy.refuse(true);
    story.assert_set_aside(&running, "staging", "sink staging");
    proxy.refuse(false);
    story.assert_rejoined(&running);

    // Here only the shared stream can show that a sink is mended, so the tries are spaced out.
    let full = story.failpoints.arm(Point::Spooling, Some("lake"), "disk-full");
    story.write(&running, &["staging", "bus"]);
    running.wait_for_log("trying again in 2s after error[disk-full]");
    drop(full);

    story.assert_rejoined(&running);
    story.assert_never_copied_again();
}

#[test]
fn with_no_slot_to_spare_a_sink_that_has_returned_can_be_set_aside_again() {
    let schema = format!("{NOTES}; create table later (id int primary key, body text)");
    let lab = without_spare_slot(&schema);
    lab.mask("later.body", "redact");
    let story = Story::new(&lab);
    let (proxy, running) = (story.sinks.replica.proxy(), story.start());
    proxy.refuse(true);
    story.assert_set_aside(&running, "staging", "sink staging");
    proxy.refuse(false);
    story.assert_rejoined(&running);

    lock_the_target_until_it_is_set_aside(&story, &running);
    story.assert_rejoined(&running);
}

#[test]
fn with_no_slot_to_spare_a_sink_returns_only_once_a_keyless_table_is_read() {
    let lab = without_spare_slot(NOTES);
    lab.sql("create table later (id int, body text); alter table later replica identity full");
    lab.sql("insert into later select n, 'row ' || n || '.' from generate_series(1, 3000) n");
    let story = Story::new(&lab);
    let (source, target) = (lab.proxy(), story.sinks.replica.proxy());
    source.hold_at("row 2900.");
    target.refuse(true);
    let running = lab.spawn();
    source.wait_until_held(&running);

    target.refuse(false);
    let opened = "select from pg_tables where schemaname = 'walmask'";
    running.wait_until("the target to open", || !story.sinks.replica.sql(opened).is_empty());
    (0..5).for_each(|_| drop(story.write(&running, &["lake", "bus"])));
    assert!(!running.log().contains("staging is back"));
    source.release();

    story.sinks.wait_for_row(&running, &ALL, "later", 3000);
    story.assert_rejoined(&running);
    story.assert_never_copied_again();
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn with_no_slot_to_spare_a_sink_that_keeps_failing_lets_a_replica_finish_a_keyless_table() {
    let lab = without_spare_slot(NOTES);
    lab.sql("create table later (id int, body text); alter table later replica identity full");
    lab.sql("insert into later select n, repeat('x', 200) from generate_series(1, 25000) n");
    let (replica, failpoints) = (lab.add_replica("staging", ""), lab.failpoints());
    failpoints.shorten(Timer::Pace, 100);
    // The new table waits for this reader after its last row.
    let reader = replica.connect();
    reader.query("begin isolation level repeatable read; select 1").unwrap();
    let _full = failpoints.arm(Point::Spooling, Some("lake"), "disk-full");
    let running = lab.spawn();
    running.wait_for_log("rows of public.later");
    let copies = || running.log().matches("copying public.later").count();
    let before = copies();

    let target = replica.connect();
    let wait_for_row = |table: &str, id: u32| {
        let query = format!("select from {table} where id = {id}");
        running.wait_until(&query, || target.query(&query).is_ok_and(|rows| !rows.is_empty()));
    };
    for id in 1..=5 {
        lab.sql(&format!("insert into notes values ({id}, 'new')"));
        wait_for_row("notes", id);
    }
    assert_eq!(copies(), before);
    reader.query("commit").unwrap();
    wait_for_row("later", 25000);
}

#[test]
fn a_sink_gets_the_resync_and_the_new_table_that_it_was_away_for() {
    let lab = Lab::start(NOTES);
    let story = Story::new(&lab);
    lab.rules("[[rules]]\ntables = ['public.*']\nkeep = ['id', 'body']");
    lab.set("source.rescan_seconds", 0.2);
    let (proxy, running) = (story.sinks.replica.proxy(), story.start());
    proxy.refuse(true);
    story.assert_set_aside(&running, "staging", "sink staging");

    // Only a resync takes this away.
    story.sinks.replica.sql("insert into notes values (-1, 'stray')");
    lab.walmask(&["resync", "public.notes"]).succeeded();
    running.wait_until("the resync", || ops(&lab.events()).contains("tr"));
    lab.sql("create table later (id int primary key, body text); insert into later values (1)");
    story.sinks.wait_for_row(&running, &["lake", "bus"], "later", 1);
    lab.sql("update later set id = 2");
    proxy.refuse(false);

    story.sinks.wait_for_row(&running, &ALL, "later", 2);
    running.wait_until("the stray row to go", || {
        story.sinks.replica.sql("select from notes where id < 0").is_empty()
    });
    story.assert_rejoined(&running);
    story.sinks.assert_equal(&[table("later")]);
    assert_eq!(ops(&lab.events()).matches('t').count(), 1);
}

#[test]
fn until_caught_up_serves_the_others_and_fails_for_a_sink_that_it_never_reached() {
    let lab = Lab::start(NOTES);
    let story = Story::new(&lab);
    let proxy = story.sinks.replica.proxy();
    lab.catch_up();
    lab.sql("insert into notes values (1, 'missed')");

    proxy.refuse(true);
    lab.try_catch_up().failed("target-unreachable").says("staging");
    lab.assert_replays("notes", "id", |_| ());

    proxy.refuse(false);
    lab.catch_up().never_says("copying");
    story.sinks.assert_equal(&[table("notes")]);
}

#[test]
fn until_caught_up_waits_for_a_sink_that_fails_on_the_way() {
    let lab = Lab::start(NOTES);
    let story = Story::new(&lab);
    lab.catch_up();
    lab.sql("insert into notes values (1, 'missed')");

    let full = story.failpoints.arm(Point::Spooling, Some("lake"), "disk-full");
    let running = lab.launch(&mut lab.command(&["run", "--until-caught-up"]));
    running.wait_for_log("disk-full]");
    story.sinks.wait_for_row(&running, &["staging", "bus"], "notes", 1);
    drop(full);

    running.wait().succeeded();
    story.sinks.assert_equal(&[table("notes")]);
}
