//! Brings back a sink that was set aside.
//!
//! The slot has stayed at the sink's position. The sink reads a temporary copy of it in a lane of its own, so that the
//! others need not wait while it catches up. Then the stream is opened again for all.

use std::cell::{Cell, Ref};
use std::time::{Duration, Instant};

use tokio::time::sleep;
use walmask_core::diagnostic::{Code, Diagnostic, Failure, Printable};
use walmask_core::event::Lsn;
use walmask_io::failpoint::{self, Timer};
use walmask_postgres::source::slot::gap;

use super::context::Context;
use super::follow::{Follower, SlotAccess};
use super::lane::{Lane, MAIN_LANE, OpenSink};
use super::outcome::{Ending, Halt, Reconnect};
use super::retry::{Attempts, Backoff, Retry, retry};
use super::signals::StopSignal;
use super::slot_reader::SlotReader;
use super::stages::join;
use super::supervisor::{LaneId, SinkId, Supervisor};
use crate::preflight::check_current;

/// A sink that was too slow keeps its own lane for this long at first, and twice as long each further time. Without a
/// spare slot, the others wait as long for a sink that has returned.
const FIRST_PROBATION: Duration = Duration::from_secs(5);
const LONGEST_PROBATION: Duration = Duration::from_secs(600);
/// A sink that fails this soon after its return is taken to have the same fault.
const RELAPSE: Duration = Duration::from_secs(10);
/// Without a spare slot, the others stay up to date for this many times as long as it took them to get there.
const RESPITE: u32 = 3;
const LEVEL_POLL: Duration = Duration::from_millis(50);

struct CatchUp<'a> {
    context: &'a Context<'a>,
    sink: SinkId,
    last_lane: &'a Cell<LaneId>,
}

/// Waits until the sink is set aside, and then until it is ready to rejoin the others.
pub async fn attend(
    context: &Context<'_>,
    sink: SinkId,
    last_lane: &Cell<LaneId>,
    stop: &StopSignal,
) -> Result<Ending, Halt> {
    let mut events = context.control.subscribe();
    while context.control.read().lane_of(sink).is_some() {
        let _ = events.changed().await;
    }
    // Without a copy of the slot a sink rejoins untried, and may fail again at once. Each return interrupts the others.
    let (run_state, mut backoff) = (context.run_state, Backoff::default());
    let last_return = run_state.returns.borrow_mut().remove(&sink);
    if let Some((_, longer)) = last_return.filter(|(at, _)| at.elapsed() < RELAPSE) {
        backoff = longer;
        let cause = run_state.set_aside.borrow().get(&sink).cloned();
        backoff.wait_after(&cause).await;
    }
    retry(&mut CatchUp { context, sink, last_lane }, stop).await?;
    run_state.returns.borrow_mut().insert(sink, (Instant::now(), backoff));

    Ok(Ending::Reconnect(Reconnect::SinkReturned))
}

impl Attempts for CatchUp<'_> {
    type Output = ();

    async fn attempt(&mut self) -> Result<(), Halt> {
        let (context, sink) = (self.context, self.sink);
        let (settings, run_state) = (&context.config.sinks[sink], context.run_state);
        // A fault that may pass has been reported already.
        self.wait_for_thread().await.or_else(|it| if it.code.is_transient() { Ok(()) } else { Err(it) })?;
        let replica = context.inspect_sink(&context.tracker.current(), sink).await?;
        let (opened, checkpoint) = walmask_sink::open(settings, context.source.context(), replica).await?;
        let held = run_state.progress.held_by(sink);
        let wal_end = context.tracker.ask(async |sql| sql.reachable_wal_end().await).await?;
        if checkpoint.epoch == context.epoch {
            check_current(&checkpoint, settings, &context.tracker.current().review.accepted_schema, held)?;
            if checkpoint.position.lsn > wal_end {
                return Err(gap(
                    "the server was restored or promoted from before changes that were delivered",
                )
                .into());
            }
        }

        let access = SlotAccess::Copy(sink);
        let connected = access.connect(context.source).await;
        let Ok(connection) = connected.inspect_err(|error| tracing::debug!("{}", Printable(&error.message)))
        else {
            drop(opened);
            // At once, so that it also comes along if something else opens the stream again meanwhile.
            run_state.set_aside.borrow_mut().remove(&sink);
            run_state.returning.borrow_mut().insert(sink, self.next_probation());
            self.let_others_reach(wal_end).await;
            tracing::info!(
                "sink {} is back; with no slot to spare, the others wait while it catches up",
                settings.name
            );
            return Ok(());
        };
        tracing::info!("sink {} is back, and catches up", settings.name);
        let was_slow = run_state.set_aside.borrow().get(&sink).is_some_and(|it| it.code == Code::SinkSlow);
        let probation = if was_slow { self.next_probation() } else { Duration::ZERO };
        let (began, lane) = (Instant::now(), self.last_lane.get() + 1);
        self.last_lane.set(lane);
        let lane = Lane::start(
            std::slice::from_ref(context),
            lane,
            vec![OpenSink { id: sink, sink: opened, checkpoint }],
            held,
        )?;
        // Opening the stream again interrupts every backfill.
        let may_rejoin = |position: Lsn, is_latest: bool| {
            // A walsender also sends keepalives as it starts, and in the middle of a backlog.
            let is_level = || {
                let mut sinks = 0..context.config.sinks.len();
                position >= wal_end && sinks.all(|it| position >= run_state.progress.held_by(it))
            };
            let has_caught_up = is_latest && is_level() && began.elapsed() >= probation
                || run_state.goal.get().is_some_and(|it| position >= it);
            (has_caught_up && !context.control.all.has_backfills())
                .then_some(Ending::Reconnect(Reconnect::SinkReturned))
        };
        let follower = Follower { lane: &lane, access, ending: &may_rejoin };
        lane.run(follower.follow(connection, None, &mut SlotReader::default())).await?;
        // Its rows are only queued. Many faults, such as a full disk, show only as it writes them.
        join(lane.stages.close_all()).await?;
        self.wait_for_thread().await?;
        run_state.returning.borrow_mut().insert(sink, Duration::ZERO);
        self.wait_for_keyless_tables().await;
        Ok(())
    }

    fn after_failure(&mut self, failure: &Failure) -> Result<Retry, Failure> {
        let Context { config, run_state, .. } = self.context;
        // The next attempt deals with the fault of one table.
        let may_wait = |error: &Diagnostic| {
            error.code.is_transient() || error.table.is_none() && run_state.waits_for_a_person(config, error)
        };
        let cause = failure.errors().next().filter(|_| failure.errors().all(may_wait));
        let Some(cause) = cause else { return Ok(Retry::Never) };
        self.context.reporter.metrics.count_error(cause);
        self.context.set_aside(self.sink, cause.clone());
        Ok(Retry::Later)
    }
}

impl CatchUp<'_> {
    /// A write that hangs cannot be called off.
    async fn wait_for_thread(&self) -> Result<(), Diagnostic> {
        let Some(last) = self.context.run_state.threads.borrow().get(&self.sink).cloned() else {
            return Ok(());
        };
        let report_stall = async {
            let stall = last.stalled().await;
            stall.log_as_cause_of("waiting");
            self.context.reporter.sink_down(&last.name, &stall);
            std::future::pending().await
        };
        let ended = tokio::select! {
            ended = last.thread.ended() => ended,
            never = report_stall => never,
        };
        self.context.run_state.threads.borrow_mut().remove(&self.sink);
        ended
    }

    /// A return without a spare slot takes the stream back to the sink's position. If the sink keeps failing, the
    /// stream would otherwise never get to the others' again.
    async fn let_others_reach(&self, wal_end: Lsn) {
        let (Context { config, control, run_state, .. }, began) = (self.context, Instant::now());
        let is_behind = |sink| {
            control.all.lane_of(sink) == Some(MAIN_LANE) && run_state.progress.taken_by(sink) < wal_end
        };
        while (0..config.sinks.len()).any(is_behind) {
            sleep(LEVEL_POLL).await;
        }
        sleep(failpoint::shorten(Timer::Pace, (began.elapsed() * RESPITE).min(LONGEST_PROBATION))).await;
        self.wait_for_keyless_tables().await;
    }

    /// Until the other sinks show the tables without a key, opening the stream again would have those start over.
    async fn wait_for_keyless_tables(&self) {
        let Context { control, readers, run_state, .. } = self.context;
        // Those that are returning, like this one, have no lane that would read for them.
        let stays = |sink| !run_state.returning.borrow().contains_key(&sink);
        let is_reading = |supervisor: Ref<'_, Supervisor>| {
            supervisor.unfinished().any(|(table, sink, ..)| stays(sink) && readers.is_read_whole(table))
        };
        while control.all.iter().any(is_reading) {
            sleep(LEVEL_POLL).await;
        }
    }

    fn next_probation(&self) -> Duration {
        let mut probations = self.context.run_state.probation.borrow_mut();
        let probation = probations.entry(self.sink).and_modify(|it| *it = (*it * 2).min(LONGEST_PROBATION));
        failpoint::shorten(Timer::Pace, *probation.or_insert(FIRST_PROBATION))
    }
}
