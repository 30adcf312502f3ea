//! One stream, with its masking threads, its sinks and their backfills. All sinks share the first lane, except one
//! that is [catching up](super::catch_up).

use std::collections::BTreeSet;

use futures_util::FutureExt;
use futures_util::future::select_all;
use walmask_core::diagnostic::{Failure, Result};
use walmask_core::event::Lsn;
use walmask_sink::postgres::Opening;
use walmask_sink::{Sink, SinkCheckpoint};

use super::backfill::Backfills;
use super::checkpoints::{self, SlotStart};
use super::context::Context;
use super::junction::Junction;
use super::live_subset::LiveSubset;
use super::outcome::Ending;
use super::reshaper::Reshaper;
use super::sink_driver::{Commits, Journal, SinkDriver};
use super::stages::Stages;
use super::stages::item::Report;
use super::supervisor::{Event, LaneId, SinkId};

pub const MAIN_LANE: LaneId = 0;

pub struct OpenSink {
    pub id: SinkId,
    pub sink: Box<dyn Sink>,
    pub checkpoint: SinkCheckpoint,
}

pub struct Lane<'a> {
    pub id: LaneId,
    /// For each audience that it may feed, which is one at least.
    pub contexts: &'a [Context<'a>],
    pub stages: Stages,
    pub junction: Junction,
    /// The places at which its sinks' snapshots began.
    pub snapshot_starts: BTreeSet<Lsn>,
    /// For each of its sinks that follows the source's schema.
    pub openings: Vec<(SinkId, Opening)>,
    /// For each of its sinks whose rules cascade.
    pub subsets: Vec<LiveSubset<'a>>,
}

impl<'a> Lane<'a> {
    /// `confirmed` is the earliest place that the slot can stream from.
    pub fn start(
        contexts: &'a [Context<'a>],
        id: LaneId,
        mut sinks: Vec<OpenSink>,
        confirmed: Lsn,
    ) -> Result<Self> {
        let Context { config, reporter, run_state, .. } = contexts[0];
        let stages = Stages::start(config, &reporter.metrics, false)?;
        let slot = SlotStart { epoch: contexts[0].epoch, confirmed, takes_snapshots: config.source.snapshot };
        let (mut snapshot_starts, mut resumes_at, mut subsets) = (BTreeSet::new(), Vec::new(), Vec::new());
        let openings = sinks.iter().filter_map(|it| Some((it.id, it.sink.opening()?))).collect();
        // The supervisor knows a new sink by the others that have rows.
        sinks.sort_by_key(|it| it.checkpoint.tables.is_empty());
        for OpenSink { id: sink, sink: mut opened, mut checkpoint } in sinks {
            let context = context_of(contexts, sink);
            let schema = context.tracker.current();
            opened.set_server(context.epoch.split('-').next().unwrap_or_default());
            let settings = &config.sinks[sink];
            let journal = Journal::new(&config.state_dir, &settings.name, &context.mask_registry.keyring);
            checkpoints::prepare(&mut checkpoint, settings, &schema, slot);
            let unsent =
                checkpoints::unsent_chunk(&mut checkpoint, &schema, &journal, &context.mask_registry.keyring);
            let subset = LiveSubset::open(context, sink, &mut checkpoint)?;
            snapshot_starts.extend(checkpoints::snapshot_starts(&checkpoint));
            resumes_at.push(checkpoint.resume_position().lsn);
            context.control.tell(Event::SinkOpened { sink, lane: id, checkpoint: &checkpoint });

            if let Some(file) = settings.file() {
                reporter
                    .metrics
                    .roll_seconds
                    .with_label_values(&[&settings.name])
                    .set(file.roll_age.as_secs_f64());
            }
            let commits = Commits {
                progress: run_state.progress.open(sink, checkpoint.position, checkpoint.held_position().lsn),
                latency: reporter.metrics.commit_to_sink.with_label_values(&[&settings.name]),
                journal,
                unsent,
                subset: subset.as_ref().map(|subset| subset.store.clone()),
            };
            subsets.extend(subset);
            let driver =
                SinkDriver::new(config, (sink, context.audience()), (opened, checkpoint), Some(commits))?;
            let thread = stages.add_sink(driver, drop)?;
            reporter.watch_sink(sink, &thread.busy);
            run_state.threads.borrow_mut().insert(sink, thread);
            if let Some(time) = run_state.returning.borrow_mut().remove(&sink) {
                stages.wait_for(sink, time);
            }
            run_state.set_aside.borrow_mut().remove(&sink);
            reporter.sink_up(&settings.name, id);
        }
        let junction = Junction::new(
            resumes_at.into_iter().min().unwrap_or(confirmed),
            contexts[0].readers.lane_memory(id == MAIN_LANE),
        );
        Ok(Self { id, contexts, stages, junction, snapshot_starts, openings, subsets })
    }

    /// For what all audiences share.
    pub fn context(&self) -> &'a Context<'a> {
        &self.contexts[0]
    }

    pub fn subset_of(&self, context: &Context<'_>) -> Option<&LiveSubset<'a>> {
        self.subsets.iter().find(|subset| context.masking.sinks().contains(&subset.sink))
    }

    /// Runs the backfills beside `stream`, until that ends or the lane cannot go on.
    pub async fn run(
        &self,
        stream: impl Future<Output = Result<Ending, Failure>>,
    ) -> Result<Ending, Failure> {
        let work = async {
            let mut tasks = Vec::new();
            for context in self.contexts {
                let reshaper = Reshaper::new(self, context);
                let backfills = Backfills::start(context, self).await.map_err(|it| context.blame(it))?;
                let own = async move {
                    tokio::select! {
                        biased;
                        failure = backfills.run() => context.blame(failure),
                        Err(failure) = reshaper.run() => context.blame(failure),
                    }
                };
                tasks.push(own.boxed_local());
            }
            for subset in &self.subsets {
                tasks.push(
                    subset.keep_current(self).map(|Err(error)| subset.context.blame(error)).boxed_local(),
                );
            }
            tokio::select! {
                biased;
                ended = stream => ended,
                (failure, ..) = select_all(tasks) => Err(failure),
            }
        };
        tokio::select! {
            biased;
            ended = work => ended,
            failure = self.hear_reports() => Err(failure),
        }
    }

    /// Sets a sink aside after a fault that may pass, unless it is the last.
    async fn hear_reports(&self) -> Failure {
        let Context { config, reporter, run_state, control, .. } = *self.context();
        let context = |sink| context_of(self.contexts, sink);
        loop {
            match self.stages.next_report().await {
                Report::MaskingFailed(error) => return error.into(),
                Report::Settled => control.wake(),
                Report::SinkLeft { cause, .. } if !cause.code.is_transient() => return cause.into(),
                Report::SinkLeft { sink, .. }
                | Report::Switched { sink, .. }
                | Report::Voided { sink, .. }
                    if control.all.lane_of(sink) != Some(self.id) => {}
                Report::SinkLeft { sink, cause } => {
                    if !(0..config.sinks.len())
                        .any(|it| it != sink && control.all.lane_of(it) == Some(self.id))
                    {
                        run_state.set_aside.borrow_mut().insert(sink, cause.clone());
                        reporter.sink_down(&config.sinks[sink].name, &cause);
                        return cause.into();
                    }
                    reporter.metrics.count_error(&cause);
                    cause.log_as_cause_of("the other sinks go on");
                    context(sink).set_aside(sink, cause);
                }
                Report::Switched { sink, table, number } => {
                    context(sink).control.tell(Event::Switched { sink, table: &table, number })
                }
                Report::Voided { sink, table, number } => {
                    context(sink).control.tell(Event::Voided { sink, table: &table, number })
                }
            }
        }
    }
}

/// That of a sink's audience, which must be among them.
pub fn context_of<'a>(contexts: &'a [Context<'a>], sink: SinkId) -> &'a Context<'a> {
    contexts.iter().find(|it| it.masking.sinks().contains(&sink)).expect("each sink has an audience")
}
