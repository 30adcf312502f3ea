//! One connection's life: preflight, start, the stream and its backfills, drain.

use std::cell::Cell;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::select_all;
use walmask_core::diagnostic::{Code, Diagnostic, Failure};
use walmask_core::event::Lsn;
use walmask_postgres::source::slot::Slot;

use super::backfill::Readers;
use super::catalog_tracker::CatalogTracker;
use super::catch_up::attend;
use super::confirmer::Confirmer;
use super::context::Context;
use super::control::Supervisors;
use super::drain::Drain;
use super::follow::{Follower, SlotAccess};
use super::identities::Identities;
use super::lane::{Lane, MAIN_LANE, context_of};
use super::monitor::monitor;
use super::outcome::{Ending, Halt, Reconnect};
use super::publisher::keep_publishing;
use super::recovery::{self, recover_tables};
use super::reload::Reloader;
use super::reporter::Reporter;
use super::run_state::RunState;
use super::signals::StopSignal;
use super::slot_reader::SlotReader;
use super::start::{Started, Starter};
use super::supervisor::Supervisor;
use super::{insert_stream, refresh};
use crate::audience::Masking;
use crate::config::Config;
use crate::preflight::{self, RunPlan, RunRequest};
use crate::source::Source;
use crate::state::{Printed, StateDir};

pub struct Attempt<'a> {
    pub config: &'a Arc<Config>,
    pub audiences: &'a [Masking],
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
        let Self { audiences, state, reporter, stop, run_state, .. } = *self;
        let source = &stop.unless_stopped(self.connect()).await?;
        let plan = stop.unless_stopped(self.preflight(source)).await?;
        if self.reloader.must_precede(&plan.resyncs) {
            return Ok(Ending::Reconnect(Reconnect::RulesReloaded));
        }
        for (sink, replica) in plan.sinks.iter().enumerate() {
            replica.iter().flatten().for_each(|replica| run_state.note_plan(sink, replica));
        }
        reporter.show_reviews(
            (self.config, audiences),
            (&source.server, &plan.catalog),
            &plan.reviews,
            &plan.problems,
        );
        let started =
            Starter { source, audiences, state, reporter, stop, run_state, identities: self.identities }
                .start(plan, self.accept_change)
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
            printed: Printed::All,
        };
        preflight::for_run(source, self.audiences, request).await
    }

    async fn deliver(&self, source: &Source<'_>, started: Started) -> Result<Ending, Halt> {
        let Self { config, audiences, state, reporter, reloader, stop, run_state, .. } = *self;
        let Started { connection, slot_checkpoint, catalog, reviews, sinks, founding_members } = started;
        let (confirmed, last_commit) =
            (slot_checkpoint.confirmed.unwrap_or_default(), slot_checkpoint.last_commit);
        let kinds = config.sinks.iter().map(|sink| (sink.name.clone(), sink.capabilities().old_rows));
        let supervisor = |_| Supervisor::new(kinds.clone(), run_state.given_up.borrow().clone());
        let supervisors = &Supervisors::new(audiences.iter().map(supervisor));
        let tracker = &CatalogTracker::new(
            (config, audiences),
            reporter,
            source,
            (supervisors, run_state, self.identities),
            (catalog, reviews),
        )?;
        let (readers, epoch) =
            (&Readers::new(source, &audiences[0].mask_registry.keyring), slot_checkpoint.epoch.clone());
        let parts: Vec<_> =
            tracker.each().zip(audiences.iter().map(|it| run_state.of_audience(&it.config))).collect();
        let contexts =
            audiences.iter().zip(&parts).enumerate().map(|(index, (masking, (tracker, own)))| Context {
                config,
                masking,
                mask_registry: &masking.mask_registry,
                reporter,
                run_state,
                own,
                source,
                control: supervisors.of(index),
                tracker,
                readers,
                epoch: &epoch,
                founding_members: &founding_members,
            });
        let contexts = &contexts.collect::<Vec<_>>();
        // For what all audiences share.
        let context = &contexts[0];
        run_state.progress.hold_at(confirmed);
        let lane = Lane::start(contexts, MAIN_LANE, sinks, confirmed)?;
        let confirmer = Confirmer::new(state, slot_checkpoint, run_state.progress.clone());
        run_state.has_started.set(true);
        reporter.show_backfills(supervisors);
        reporter.ready()?;

        let (mut reader, last_lane) = (SlotReader::default(), Cell::new(MAIN_LANE));
        let ending = |position, _| self.ending(&lane, position);
        let follower = Follower { lane: &lane, access: SlotAccess::Own(&confirmer), ending: &ending };
        let last_commit = last_commit.filter(|_| confirmed == lane.junction.flushed().lsn);
        let returns = (0..config.sinks.len())
            .map(|sink| attend(context_of(contexts, sink), sink, &last_lane, stop).boxed_local());
        let delivered = tokio::select! {
            biased;
            () = stop.requested() => Err(Halt::Stop),
            ended = lane.run(follower.follow(connection, last_commit, &mut reader)) => ended.map_err(Halt::from),
            ended = monitor(context, reloader) => ended.map_err(Halt::from),
            ended = tracker.keep_looking() => ended.map_err(Halt::from),
            (ending, ..) = select_all(contexts.iter().map(|it| recover_tables(it).boxed_local())) => Ok(ending),
            failure = keep_publishing(context) => Err(failure.into()),
            (failure, ..) = select_all(contexts.iter().map(|it| refresh::keep_refreshing(it).boxed_local())) => Err(failure.into()),
            ended = insert_stream::await_need(context) => ended.map_err(Halt::from),
            (ended, ..) = select_all(returns) => ended,
        };
        run_state.fed.replace(supervisors.iter().flat_map(|it| it.fed_tables().clone()).collect());
        readers.disconnect();
        reporter.show_backfills(supervisors);

        if let Err(Halt::Failed(failure)) = &delivered {
            // Draining waits for a stalled sink, and the walsender must not wait with it.
            reporter.blocked(failure.errors().cloned().collect());
            if failure.errors().any(|error| error.code == Code::Stalled) {
                reader.disconnect();
            }
        }
        let drained =
            Drain { contexts, stop, after: &delivered }.run(lane.stages, || reader.disconnect()).await;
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
    fn ending(&self, lane: &Lane<'_>, position: Lsn) -> Option<Ending> {
        let context = lane.context();
        if self.reloader.is_waiting() && !context.readers.has_long_read() {
            return Some(Ending::Reconnect(Reconnect::RulesReloaded));
        }
        let goal = self.run_state.goal.get().filter(|&goal| position >= goal)?;
        let supervisors = context.control.all;
        let is_done = |sink| {
            supervisors.lane_of(sink) == Some(MAIN_LANE) && !self.run_state.progress.is_settling(sink)
                || self.run_state.has_given_up_on(sink)
        };
        let is_level = !supervisors.has_backfills() && (0..self.config.sinks.len()).all(is_done);
        let is_mended = |context: &Context<'_>| {
            let schema = context.tracker.current();
            !schema.has_stale_tables()
                && refresh::is_settled(context)
                && !schema.mendable().any(|record| recovery::is_due(context, record))
                && self.run_state.retried.borrow().is_empty()
        };
        (is_level
            && lane.subsets.iter().all(|subset| subset.is_settled(goal))
            && lane.contexts.iter().all(is_mended))
        .then_some(Ending::CaughtUp)
    }
}
