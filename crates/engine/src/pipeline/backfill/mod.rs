//! Backfills: snapshots that are read beside the stream. This file carries out what the supervisor decides for a lane.

mod backlog;
mod changes;
mod chunks;
mod coverage;
mod group;
mod job;
mod narrowed;
mod readers;
mod rehearsal;
mod sizing;
mod table_plan;
mod whole;

use std::collections::HashMap;

pub use backlog::Backlog;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use job::Backfill;
pub use readers::{Readers, poll_interval};
pub use rehearsal::rehearse;
pub use table_plan::{TablePlan, rules_fingerprint};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use walmask_core::diagnostic::Failure;
use walmask_sink::OldRows;

use super::context::Context;
use super::lane::Lane;
use super::stages::Priority;
use super::stages::item::Step;
use super::supervisor::{Action, Announcement, Event, JobId, SinkId};

pub struct Backfills<'a> {
    context: &'a Context<'a>,
    lane: &'a Lane<'a>,
    tasks: FuturesUnordered<LocalBoxFuture<'a, Result<(), Failure>>>,
    releases: HashMap<JobId, UnboundedSender<Vec<SinkId>>>,
}

impl<'a> Backfills<'a> {
    /// Comes before the stream. Each sink hears what it lacks, and the backfills that resume collect their changes.
    pub async fn start(context: &'a Context<'a>, lane: &'a Lane<'a>) -> Result<Self, Failure> {
        let (mut backfills, mut jobs) =
            (Self { context, lane, tasks: <_>::default(), releases: HashMap::new() }, Vec::new());
        for action in context.control.take(|supervisor| supervisor.poll(lane.id)) {
            match action {
                Action::Announce(announcement) => announce(context, lane, announcement).await?,
                Action::Start(plan) => jobs.push(Backfill::new(context, lane, plan)),
                action => backfills.act(action),
            }
        }
        for job in jobs {
            if let Some(subset) = job.subset {
                job.has_resumed.set(job.resume_narrowed(subset).await?);
            }
            backfills.launch(job);
        }
        Ok(backfills)
    }

    /// Runs until a backfill fails.
    pub async fn run(mut self) -> Failure {
        let mut events = self.context.control.subscribe();
        loop {
            self.releases.retain(|_, job| !job.is_closed());
            self.context
                .control
                .take(|supervisor| supervisor.poll(self.lane.id))
                .into_iter()
                .for_each(|it| self.act(it));
            if !self.context.control.all.has_backfills() {
                self.context.readers.disconnect();
                self.context.reporter.show_backfills(self.context.control.all);
            }
            tokio::select! {
                Some(Err(failure)) = self.next_failure() => return failure,
                _ = events.changed() => {}
            }
        }
    }

    async fn next_failure(&mut self) -> Option<Result<(), Failure>> {
        loop {
            if let failed @ (None | Some(Err(_))) = self.tasks.next().await {
                return failed;
            }
        }
    }

    fn launch(&mut self, job: Backfill<'a>) {
        let (release, releases) = unbounded_channel();
        self.releases.insert(job.snapshot.id, release);
        self.tasks.push(job.run(releases).boxed_local());
    }

    fn act(&mut self, action: Action) {
        match action {
            Action::Announce(announcement) => {
                self.tasks.push(announce(self.context, self.lane, announcement).boxed_local())
            }
            Action::Start(plan) => self.launch(Backfill::new(self.context, self.lane, plan)),
            // A job that has ended has let go of all its sinks.
            Action::Release { job, sinks } => drop(self.releases.get(&job).map(|job| job.send(sinks))),
        }
    }
}

async fn announce(context: &Context<'_>, lane: &Lane<'_>, announcement: Announcement) -> Result<(), Failure> {
    let (Announcement { sink, tables, needs_plan }, stages) = (announcement, &lane.stages);
    if lane.subset_of(context).is_some() {
        // A cascade that is under way still counts on these tables to take their changes.
        drop(lane.junction.turn().await);
    }
    let needs_plan = needs_plan && context.config.sinks[sink].capabilities().old_rows == OldRows::Replaced;
    let gate = stages.gate(context.audience());
    let _turn = if needs_plan { Some(gate.planning.lock().await) } else { None };
    let (schema, mut replica) = (context.tracker.current(), None);
    if needs_plan {
        let Some(plan) = context.plan_open_sink(stages, &schema, sink, None).await? else { return Ok(()) };
        replica = Some(Box::new(plan));
    }
    let tables = tables
        .into_iter()
        .filter_map(|table| Some((schema.masker_named(&table.name)?.output.clone(), table)));
    stages.send(Vec::new(), vec![(sink, Step::Expect(tables.collect(), replica))], Priority::Stream).await;
    context.control.tell(Event::Announced(sink));
    Ok(())
}
