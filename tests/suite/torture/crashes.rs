//! `kill -9` at each failpoint. A point that is never reached fails its test.

use std::thread;
use std::time::Duration;

use walmask_io::failpoint::Point::{self, *};

use super::chunked;
use super::rig::{FILES, KAFKA, POSTGRES, Rig, SINKS, Servers};
use super::workload::Workload;
use crate::harness::{Rng, Running};

#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    FirstCopy,
    /// A backfill of one table, beside tables that stream.
    Resync,
    Stream,
}

/// A point, and the sink that is to meet it.
type Step = (Point, Option<&'static str>);

/// Those on a phase's way.
pub fn steps(phase: Phase) -> Vec<Step> {
    let sinks_at = |point: Point| match point {
        SlotAnnounced | SlotCreated | SlotCheckpointSaved if phase != Phase::FirstCopy => vec![],
        SchemaSaved | SnapshotBegun | TableRead | Reset if phase == Phase::Stream => vec![],
        SlotAnnounced | SlotCreated | SchemaSaved | SlotCheckpointSaved | SnapshotBegun | TableRead => {
            vec![None]
        }
        Read | Masked | PositionSaved | Confirmed => vec![None],
        Reset | Written | Committing | Committed => SINKS.map(Some).to_vec(),
        Spooling | SpoolSynced | FilePublished => vec![Some(FILES)],
        Saving | SaveSynced | SaveRenamed => vec![Some(FILES), Some(KAFKA), None],
        CheckpointWritten => vec![Some(POSTGRES)],
        Uploading => vec![],
    };
    Point::ALL.iter().flat_map(|&point| sinks_at(point).into_iter().map(move |sink| (point, sink))).collect()
}

/// Whether a start or a backfill passes it once, and not for each batch or commit.
fn is_passed_once(point: Point) -> bool {
    matches!(
        point,
        SlotAnnounced | SlotCreated | SchemaSaved | SlotCheckpointSaved | SnapshotBegun | Reset | TableRead
    )
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn a_crash_at_each_step_of_the_first_copy_loses_and_repeats_nothing() {
    // One after another, these would still be running when all other tests have ended.
    let steps = steps(Phase::FirstCopy);
    thread::scope(|scope| {
        for (seed, share) in (1..).zip(steps.chunks(steps.len().div_ceil(2))) {
            scope.spawn(move || crash_first_copies(share, Rng(seed)));
        }
    });
}

/// A copy resumes, so each one meets several crashes in a row.
fn crash_first_copies(steps: &[Step], mut rng: Rng) {
    let servers = Servers::start();
    for steps in steps.chunks(6) {
        let source = servers.source();
        let (rig, workload) = (Rig::new(&source, &servers), Workload::start(&source, &mut rng, false));
        rig.limit_backfills(chunked::ROWS_PER_SECOND / 2);

        for &(point, sink) in steps {
            println!("{point:?} in {sink:?}");
            // A later pass finds part of the copy delivered.
            let action = if is_passed_once(point) { "crash" } else { "crash after 2" };
            rig.failpoints.arm(point, sink, action).wait_for_crash(source.spawn());
        }

        let copied = source.events_of("journal").iter().filter(|event| event.op() == "r").count();
        assert!(copied < 200, "the copy had ended before the last crash");
        workload.stop();
        rig.assert_faithful();
    }
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn a_crash_at_each_step_of_a_resync_loses_and_repeats_nothing() {
    let servers = Servers::start();
    let (source, mut rng) = (servers.source(), Rng(3));
    let (rig, workload) = (Rig::new(&source, &servers), Workload::start(&source, &mut rng, false));
    rig.settle();

    for step in steps(Phase::Resync) {
        println!("{step:?}");
        crash_in_resync(&rig, source.spawn(), step, &mut rng);
    }

    workload.stop();
    rig.assert_faithful();
}

pub fn crash_in_resync(rig: &Rig<'_>, running: Running, (point, sink): Step, rng: &mut Rng) {
    let (table, logged) = (rng.pick(&chunked::TABLES), running.log().len());
    let arm = || rig.failpoints.arm(point, sink, "crash");
    let early = is_passed_once(point).then(arm);
    rig.resync(table, None);
    let armed = early.unwrap_or_else(|| {
        // The stream would come to the point first.
        let copying = format!("copying public.{table}");
        running.wait_until(&copying, || running.log()[logged..].contains(&copying));
        thread::sleep(Duration::from_millis(rng.below(400) as u64));
        arm()
    });
    armed.wait_for_crash(running);
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn a_crash_at_each_step_of_the_stream_loses_and_repeats_nothing() {
    let servers = Servers::start();
    let source = servers.source();
    let (rig, workload) = (Rig::new(&source, &servers), Workload::start(&source, &mut Rng(2), false));
    rig.settle();

    for (point, sink) in steps(Phase::Stream) {
        println!("{point:?} in {sink:?}");
        let running = source.stream();
        rig.failpoints.arm(point, sink, "crash").wait_for_crash(running);
    }

    workload.stop();
    rig.assert_faithful();
}

#[test]
fn each_failpoint_has_its_crash() {
    let tested = [steps(Phase::FirstCopy), steps(Phase::Resync), steps(Phase::Stream)].concat();
    // Only a large file for S3 or HDFS is uploaded in parts, and the tests of HDFS meet that.
    for point in Point::ALL.iter().filter(|it| **it != Uploading) {
        assert!(tested.iter().any(|(tested, _)| tested == point), "{point:?}");
    }
}

#[test]
fn only_the_tests_own_build_has_failpoints() {
    let features = |edges: &str| {
        let mut cargo = std::process::Command::new(env!("CARGO"));
        cargo.args(["tree", "--frozen", "--format={f}", "--edges", edges]);
        let output = cargo.current_dir(env!("CARGO_MANIFEST_DIR")).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };

    assert!(features("all").contains("failpoints"));
    assert!(!features("no-dev").contains("failpoints"));
}
