//! What the lanes and the backfills of one attempt share, as one audience sees it.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use walmask_core::diagnostic::{Diagnostic, Failure, Result};
use walmask_core::event::{Audience, Lsn, Oid, Position, Table, TableName};
use walmask_mask::MaskRegistry;
use walmask_postgres::source::Visibility;
use walmask_postgres::source::writers::Writers;
use walmask_sink::postgres::ReplicaPlan;

use super::backfill::{Readers, poll_interval};
use super::control::Control;
use super::junction::Junction;
use super::reporter::Reporter;
use super::run_state::{AudienceState, RunState};
use super::schema_tracker::{Schema, SchemaTracker};
use super::stages::Stages;
use super::supervisor::{Event, SinkId};
use crate::audience::Masking;
use crate::config::Config;
use crate::preflight::{Inputs, inspect_sink};
use crate::source::Source;

/// How long a wait for an open transaction goes unmentioned.
const QUIET_WAIT: Duration = Duration::from_secs(1);
/// How long the stream may take to reach a position before the source is asked to flush its WAL up to there.
const FLUSH_WAIT: Duration = Duration::from_millis(2);

pub struct Context<'a> {
    /// The whole one, by which sinks are numbered.
    pub config: &'a Arc<Config>,
    pub masking: &'a Masking,
    pub mask_registry: &'a MaskRegistry,
    pub reporter: &'a Reporter,
    pub run_state: &'a RunState,
    pub own: &'a AudienceState,
    pub source: &'a Source<'a>,
    pub control: Control<'a>,
    pub tracker: &'a SchemaTracker<'a>,
    pub readers: &'a Readers<'a>,
    /// Names the life of the slot.
    pub epoch: &'a str,
    /// If this attempt created the slot, the membership of each table that was published by then.
    pub founding_members: &'a HashMap<Oid, Oid>,
}

impl Context<'_> {
    pub fn audience(&self) -> &Audience {
        self.masking.audience()
    }

    /// Says of an error that it is this audience's.
    pub fn blame(&self, failure: impl Into<Failure>) -> Failure {
        failure.into().of_audience(self.audience())
    }

    /// Creating the slot waited for every open transaction, so such a table has no change that is not streamed.
    pub fn is_as_old_as_the_slot(&self, table: Oid) -> bool {
        let schema = self.tracker.current();
        schema
            .catalog
            .member(table)
            .is_some_and(|it| self.founding_members.get(&table) == Some(&it.membership))
    }

    /// Has a stream reach a place in the WAL soon, without waiting for that.
    pub async fn urge(&self, junction: &Junction, lsn: Lsn) -> Result<()> {
        if timeout(FLUSH_WAIT, junction.reach(Position::between_transactions(lsn))).await.is_err() {
            self.tracker.ask(async |sql| sql.flush_wal(lsn).await).await?;
        }
        Ok(())
    }

    /// Waits for the open transactions that have written to a table. `waits` is called if there are any.
    pub async fn wait_for_writers(&self, table: &Table, waits: impl Fn()) -> Result<()> {
        let (mut writers, began) =
            (self.tracker.ask(async |sql| Writers::of(sql, table).await).await?, Instant::now());
        while !writers.is_empty() {
            waits();
            sleep(began.elapsed().clamp(FLUSH_WAIT, poll_interval().max(FLUSH_WAIT))).await;
            writers.forget_ended(&self.tracker.ask(Visibility::now).await?);
            if began.elapsed() > QUIET_WAIT && !writers.is_empty() {
                self.reporter.warn([writers.warning(table)]);
            }
        }
        Ok(())
    }

    /// Runs one sink's preflight while the others go on, and gives the plan of a sink that needs one.
    pub async fn inspect_sink(&self, schema: &Schema, sink: SinkId) -> Result<Option<ReplicaPlan>, Failure> {
        self.inspect_tables(schema, sink, None).await
    }

    /// Plans again for a sink that is open, for all tables or `only` some. A fault that may pass sets the sink aside.
    pub async fn plan_open_sink(
        &self,
        stages: &Stages,
        schema: &Schema,
        sink: SinkId,
        only: Option<&BTreeSet<TableName>>,
    ) -> Result<Option<ReplicaPlan>, Failure> {
        match self.inspect_tables(schema, sink, only).await {
            Err(failure) if failure.errors().all(|it| it.code.is_transient()) => {
                failure.errors().take(1).for_each(|cause| stages.remove(sink, cause.clone()));
                Ok(None)
            }
            planned => planned,
        }
    }

    async fn inspect_tables(
        &self,
        schema: &Schema,
        sink: SinkId,
        only: Option<&BTreeSet<TableName>>,
    ) -> Result<Option<ReplicaPlan>, Failure> {
        // It may take long, and needs a connection that is in no transaction.
        let source = Source::connect(self.config).await?;
        let claims = self.run_state.claims.borrow().clone();
        let accepted = Some(&*schema.review.accepted_schema);
        let inputs =
            Inputs::new(&self.masking.config, &source.server, self.mask_registry, &schema.catalog, accepted);
        let inspected = inspect_sink(&source, inputs, &schema.review, sink, (&claims, only)).await?;
        self.reporter.warn(Failure::check(inspected.problems)?);
        inspected.replica.iter().for_each(|plan| self.run_state.note_plan(sink, plan));
        Ok(inspected.replica)
    }

    /// Has the other sinks go on without this one.
    pub fn set_aside(&self, sink: SinkId, cause: Diagnostic) {
        self.reporter.sink_down(&self.config.sinks[sink].name, &cause);
        self.run_state.set_aside.borrow_mut().insert(sink, cause);
        self.control.tell(Event::SinkSetAside(sink));
    }
}
