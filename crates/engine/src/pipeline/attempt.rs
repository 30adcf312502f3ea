//! One connection's life: preflight, start, the stream and its backfills, drain.

use std::cell::Cell;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::select_all;
use walmask_core::diagnostic::{Code, Diagnostic, Failure};
use walmask_core::event::Lsn;
use walmask_mask::MaskRegistry;
use walmask_postgres::source::slot::Slot;

use super::backfill::Readers;
use super::catch_up::attend;
use super::confirmer::Confirmer;
use super::context::Context;
use super::control::Control;
use super::drain::Drain;
use super::follow::{Follower, SlotAccess};
use super::identities::Identities;
use super::lane::{Lane, MAIN_LANE};
use super::monitor::monitor;
use super::outcome::{Ending, Halt, Reconnect};
use super::publisher::keep_publishing;
use super::recovery::{self, recover_tables};
use super::reload::Reloader;
use super::reporter::Reporter;
use super::run_state::RunState;
use super::schema_tracker::SchemaTracker;
use super::signals::StopSignal;
use super::slot_reader::SlotReader;
use super::start::{Started, Starter};
use super::supervisor::Supervisor;
use super::{insert_stream, refresh};
use crate::config::Config;
use crate::preflight::{self, Inputs, RunPlan, RunRequest};
use crate::source::Source;
use crate::state::StateDir;

pub struct Attempt<'a> {
    pub config: &'a Arc<Config>,
    pub mask_registry: &'a MaskRegistry,
    pub until_caught_up: bool,
    pub accept_change: bool,
    pub state: &'a StateDir,
    pub reporter: &'a Reporter,
    pub reloader: &'a Reloader<'a>,
    pub stop: &'a StopSignal,
    pub run_state: &'a RunState,
    pub identities: &'a Identities,
}

impl Attempt<'_> {
    pub async fn run(&self) -> Result<Ending, Halt> {
        let Self { mask_registry, state, reporter, stop, run_state, .. } = *self;
        let source = &stop.unless_stopped(self.connect()).await?;
        let plan = stop.unless_stopped(self.preflight(source)).await?;
        if self.reloader.must_precede(&plan.resyncs) {
            return Ok(Ending::Reconnect(Reconnect::RulesReloaded));
        }
        for (sink, replica) in plan.sinks.iter().enumerate() {
            replica.iter().flatten().for_each(|replica| run_state.note_plan(sink, replica));
        }
        let inputs = Inputs::new(self.config, &source.server, mask_registry, &plan.catalog, None);
        reporter.show_review(self.config, inputs, &plan.review);
        let started =
            Starter { source, mask_registry, state, reporter, stop, run_state, identities: self.identities }
                .start(plan)
                .await?;
        self.deliver(source, started).await
    }

    async fn connect(&self) -> Result<Source<'_>, Halt> {
        let source = Source::connect(self.config).await?;
        // The next steps would fail before preflight could say why.
        if source.server.wal_refusal.is_some() {
            Failure::check(preflight::server_problems(&source.server))?;
        }
        if self.until_caught_up && self.run_state.goal.get().is_none() {
            self.run_state.goal.set(Some(source.sql.reachable_wal_end().await?));
        }
        Ok(source)
    }

    async fn preflight(&self, source: &Source<'_>) -> Result<RunPlan, Diagnostic> {
        // WAL piles up just when a sink is down and no attempt gets any further.
        self.reporter.gauge_slot(Slot::read_idle(&source.sql, &self.config.source.slot).await?);
        let (skipped, claims) =
            (self.run_state.skipped_sinks(self.config.sinks.len()), self.run_state.claims.borrow().clone());
        let (faults, retried) =
            (self.run_state.faults.borrow().clone(), self.run_state.retried.borrow().clone());
        let request = RunRequest {
            starting: !self.run_state.has_started.get(),
            accept_change: self.accept_change,
            may_read_slot: true,
            skipped_sinks: Some(&skipped),
            claims: &claims,
            faults: &faults,
            retried: &retried,
            may_suspend: true,
        };
        preflight::for_run(source, self.mask_registry, request).await
    }

    async fn deliver(&self, source: &Source<'_>, started: Started) -> Result<Ending, Halt> {
        let Self { config, mask_registry, state, reporter, reloader, stop, run_state, .. } = *self;
        let Started { connection, slot_checkpoint, schema, sinks, founding_members } = started;
        let (confirmed, last_commit) =
            (slot_checkpoint.confirmed.unwrap_or_default(), slot_checkpoint.last_commit);
        let kinds = config.sinks.iter().map(|sink| (sink.name.clone(), sink.capabilities().old_rows));
        let control = &Control::new(Supervisor::new(kinds, run_state.given_up.borrow().clone()));
        let tracker = &SchemaTracker::new(
            (config, mask_registry),
            reporter,
            source,
            (control, run_state, self.identities),
            schema,
        )?;
        let (readers, epoch) = (Readers::new(source, &mask_registry.keyring), slot_checkpoint.epoch.clone());
        let context = &Context {
            config,
            mask_registry,
            reporter,
            run_state,
            source,
            control,
            tracker,
            readers,
            epoch,
            founding_members,
        };
        run_state.progress.hold_at(confirmed);
        let lane = Lane::start(context, MAIN_LANE, sinks, confirmed)?;
        let confirmer = Confirmer::new(state, slot_checkpoint, run_state.progress.clone());
        run_state.has_started.set(true);
        reporter.show_backfills(&control.read());
        reporter.ready()?;

        let (mut reader, last_lane) = (SlotReader::default(), Cell::new(MAIN_LANE));
        let ending = |position, _| self.ending(context, position);
        let follower = Follower { lane: &lane, access: SlotAccess::Own(&confirmer), ending: &ending };
        let last_commit = last_commit.filter(|_| confirmed == lane.junction.flushed().lsn);
        let returns =
            (0..config.sinks.len()).map(|sink| attend(context, sink, &last_lane, stop).boxed_local());
        let delivered = tokio::select! {
            biased;
            () = stop.requested() => Err(Halt::Stop),
            ended = lane.run(follower.follow(connection, last_commit, &mut reader)) => ended.map_err(Halt::from),
            ended = monitor(context, reloader) => ended.map_err(Halt::from),
            ended = tracker.keep_looking() => ended.map_err(Halt::from),
            ending = recover_tables(context) => Ok(ending),
            failure = keep_publishing(context) => Err(failure.into()),
            failure = refresh::keep_refreshing(context) => Err(failure.into()),
            ended = insert_stream::await_need(context) => ended.map_err(Halt::from),
            (ended, ..) = select_all(returns) => ended,
        };
        run_state.fed.replace(control.read().fed_tables().clone());
        context.readers.disconnect();
        reporter.show_backfills(&control.read());

        if let Err(Halt::Failed(failure)) = &delivered {
            // Draining waits for a stalled sink, and the walsender must not wait with it.
            reporter.blocked(failure.errors().cloned().collect());
            if failure.errors().any(|error| error.code == Code::Stalled) {
                reader.disconnect();
            }
        }
        let drained =
            Drain { context, stop, after: &delivered }.run(lane.stages, || reader.disconnect()).await;
        let confirmed = confirmer.save().await;
        if let Ok(confirmed) = confirmed {
            reader
                .confirm_and_close(&source.sql, confirmed, !matches!(delivered, Ok(Ending::CaughtUp)))
                .await;
        }
        drained?;
        confirmed?;
        // The last changes may have left a sink with more to do.
        let has_work_left = |sink| run_state.progress.is_settling(sink) && !run_state.has_given_up_on(sink);
        match delivered? {
            Ending::CaughtUp if (0..config.sinks.len()).any(has_work_left) => {
                Ok(Ending::Reconnect(Reconnect::SinkSettling))
            }
            ending => Ok(ending),
        }
    }

    /// Whether the stream ends here, between two transactions, so that none is masked under two sets of rules.
    fn ending(&self, context: &Context<'_>, position: Lsn) -> Option<Ending> {
        if self.reloader.is_waiting() && !context.readers.has_long_read() {
            return Some(Ending::Reconnect(Reconnect::RulesReloaded));
        }
        self.run_state.goal.get().filter(|&goal| position >= goal)?;
        let supervisor = context.control.read();
        let is_done = |sink| {
            supervisor.lane_of(sink) == Some(MAIN_LANE) && !self.run_state.progress.is_settling(sink)
                || self.run_state.has_given_up_on(sink)
        };
        let is_level = !supervisor.has_backfills() && (0..self.config.sinks.len()).all(is_done);
        let is_mended = || {
            let schema = context.tracker.current();
            !schema.has_stale_tables()
                && refresh::is_settled(context)
                && !schema.mendable().any(|record| recovery::is_due(context, record))
                && self.run_state.retried.borrow().is_empty()
        };
        (is_level && is_mended()).then_some(Ending::CaughtUp)
    }
}
