//! One backfill's life: it waits until it may begin, reads, and hands its table back to the stream.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::sleep;
use walmask_core::diagnostic::{Code, Diagnostic, Failure, Printable, Result, counted};
use walmask_core::event::{Lsn, Oid, Origin, Position, Table};
use walmask_sink::BackfillCursor;

use super::backlog::Backlog;
use super::readers::poll_interval;
use super::table_plan::TablePlan;
use crate::observe::TableProgress;
use crate::observe::activity::Wait;
use crate::observe::progress::ReadProgress;
use crate::pipeline::context::Context;
use crate::pipeline::junction::Junction;
use crate::pipeline::lane::Lane;
use crate::pipeline::live_subset::LiveSubset;
use crate::pipeline::retry::Backoff;
use crate::pipeline::snapshot::SnapshotJob;
use crate::pipeline::stages::item::SnapshotStep;
use crate::pipeline::supervisor::{Event, JobPlan, Needs, Reason, SinkId};

pub struct Backfill<'a> {
    pub context: &'a Context<'a>,
    pub junction: &'a Junction,
    pub snapshot: SnapshotJob<'a>,
    pub backlog: Rc<Backlog>,
    pub(super) oid: Oid,
    pub(super) reason: Reason,
    pub(super) read: Rc<ReadProgress>,
    /// For a table that a subset narrows.
    pub subset: Option<&'a LiveSubset<'a>>,
    /// Whether the sink goes on with the snapshot of such a table.
    pub has_resumed: Cell<bool>,
}

/// Why a backfill ends before its table is whole.
pub enum Setback {
    /// The rows that were read no longer fit the table. It says why.
    StartOver(&'static str),
    Failed(Failure),
}

impl<T: Into<Failure>> From<T> for Setback {
    fn from(failure: T) -> Self {
        Self::Failed(failure.into())
    }
}

pub const TABLE_CHANGED: Setback = Setback::StartOver("the table was altered, rewritten or truncated");

impl<'a> Backfill<'a> {
    /// One that resumes takes its table's changes from now on.
    pub fn new(context: &'a Context<'a>, lane: &'a Lane<'a>, plan: JobPlan) -> Self {
        let (JobPlan { id, table, oid, reason, members }, Lane { stages, junction, .. }) = (plan, lane);
        let subset =
            lane.subset_of(context).filter(|_| context.tracker.current().review.subset.table(oid).is_some());
        let backlog = Backlog::new(&context.readers.backlogs);
        if subset.is_none() && members.iter().any(|member| member.cursor.is_some()) {
            junction.collect((context.audience(), &table), &backlog);
        }
        let read = context.reporter.watch_backfill(&table, &members);
        let snapshot = SnapshotJob { id, table, stages, members: RefCell::new(members) };
        Self {
            context,
            junction,
            snapshot,
            backlog,
            oid,
            reason,
            read,
            subset,
            has_resumed: Cell::new(false),
        }
    }

    /// That of the member which is furthest behind.
    pub fn resumed_cursor(&self) -> Option<BackfillCursor> {
        self.snapshot.members.borrow().iter().filter_map(|it| it.cursor.clone()).min_by_key(|it| it.rows)
    }

    /// `releases` names the sinks that no longer want this snapshot.
    pub async fn run(self, mut releases: UnboundedReceiver<Vec<SinkId>>) -> Result<(), Failure> {
        let released = async {
            while let Some(sinks) = releases.recv().await {
                self.release(&sinks).await?;
                if self.snapshot.sinks(|_| true).is_empty() {
                    break;
                }
            }
            Ok::<_, Diagnostic>(())
        };
        // A release has the turn from its first step to its last, and the work ends only with the turn, so neither
        // cuts the other off halfway.
        let work = async {
            match self.load().await {
                Ok(()) => Ok(()),
                Err(Setback::Failed(failure)) => Err(failure),
                Err(Setback::StartOver(why)) => {
                    tracing::info!(
                        "the copy of {} starts over: {why}",
                        Printable(&self.snapshot.table.to_string())
                    );
                    Ok(self.release(&self.snapshot.sinks(|_| true)).await?)
                }
            }
        };
        tokio::select! {
            result = work => result,
            result = released => Ok(result?),
        }
    }

    async fn load(&self) -> Result<(), Setback> {
        if let Some(subset) = self.subset {
            return self.load_narrowed(subset).await;
        }
        let (metrics, name) = (&self.context.reporter.metrics, self.snapshot.table.to_string());
        let resumed = self.resumed_cursor();
        if resumed.is_none() {
            self.wait_until_streamed().await?;
        }
        self.context.own.witnessed.wait_for(self.context, self.oid).await;
        self.read.waits_for.set(Some(Wait::Turn));
        let ((mut plan, mut estimate), mut long_read) = (self.survey().await?, None);
        if plan.key.is_none() {
            // All lanes share the permits, and a reload waits for them, so a lane that lags must not hold one.
            self.reach_wal_end().await?;
            // Before it begins, or its sinks would stand emptied and its backlog would grow while it waits.
            self.read.waits_for.set(Some(Wait::Turn));
            let permit = self.context.readers.snapshots.acquire().await.ok();
            (plan, estimate) = self.survey().await?;
            long_read = permit.filter(|_| plan.key.is_none());
        }
        self.context.readers.note_plan(&self.snapshot.table, plan.key.is_none());
        let cursor = match resumed {
            Some(cursor) => {
                tracing::info!("copying {}, after {}", Printable(&name), counted(cursor.rows, "row"));
                cursor
            }
            None => {
                let cursor = self.begin(&plan).await?;
                tracing::info!("copying {}", Printable(&name));
                metrics.count_backfill(&name, self.reason);
                cursor
            }
        };

        // Statistics say nothing of how many rows a filter lets through.
        let estimate = estimate.filter(|_| plan.read().row_filter.is_none());
        let progress = TableProgress::resume(metrics, &self.snapshot.table, estimate, &self.read);
        match plan.key {
            Some(_) => super::chunks::load(self, plan, cursor, &progress).await?,
            None => super::whole::load(self, plan, cursor, &progress, long_read).await?,
        }
        tracing::info!("copied {} of {}", counted(progress.finish(), "row"), Printable(&name));
        Ok(())
    }

    /// Waits until every later change to the table is sure to be streamed.
    pub(super) async fn wait_until_streamed(&self) -> Result<(), Setback> {
        let (context, schema) = (self.context, self.context.tracker.current());
        if context.is_as_old_as_the_slot(self.oid) {
            return Ok(());
        }
        self.wait_for_writers(schema.catalog.table(self.oid).ok_or(TABLE_CHANGED)?).await?;
        if context.source.server.may_miss_joined_tables() {
            self.read.waits_for.set(Some(Wait::Stream));
            self.junction.reopen(context.tracker.ask(async |sql| sql.reachable_wal_end().await).await?).await;
        }
        Ok(())
    }

    async fn wait_for_writers(&self, table: &Table) -> Result<()> {
        self.context.wait_for_writers(table, || self.read.waits_for.set(Some(Wait::Transaction))).await
    }

    /// A transaction may have been streamed before the backfill began, and not be visible yet. A standby streams only
    /// what it has replayed.
    pub(super) async fn wait_for_earlier_commits(&self, table: &Table) -> Result<()> {
        if self.context.source.server.standby { Ok(()) } else { self.wait_for_writers(table).await }
    }

    /// Plans the table as it is now, and estimates its rows.
    pub(super) async fn survey(&self) -> Result<(TablePlan, Option<u64>), Setback> {
        let (readers, mut backoff) = (&self.context.readers, Backoff::default());
        loop {
            let plan = self.plan().await?;
            let reading = readers.reading(&self.junction.chunk_memory, false).await;
            let surveyed = async {
                let reader = readers.connect().await?;
                reader.survey(&plan.table).await.inspect(|_| readers.give_back(reader))
            };
            let surveyed = surveyed.await;
            drop(reading);
            match surveyed {
                Ok(estimate) => return Ok((plan, estimate)),
                Err(error) => self.recover(&plan, error, &mut backoff).await?,
            }
        }
    }

    pub async fn plan(&self) -> Result<TablePlan, Setback> {
        let table = (&self.snapshot.table, self.oid);
        let plan = TablePlan::make(table, self.context.tracker).await?;
        // A table that has just become part of a subset must not be read whole.
        plan.filter(|plan| plan.masker.plan.is_narrowed == self.subset.is_some()).ok_or(TABLE_CHANGED)
    }

    /// After a read that failed. The caller plans the table again, and tries once more.
    pub async fn recover(
        &self,
        plan: &TablePlan,
        error: Diagnostic,
        backoff: &mut Backoff,
    ) -> Result<(), Setback> {
        // A statement about a column that has just gone has an error of its own.
        if !error.code.is_transient() || error.code == Code::CatalogChanged {
            self.context.tracker.rescan().await;
        }
        if Some(&plan.table) != self.context.tracker.current().catalog.table(self.oid) {
            tracing::info!("{}", Printable(&error.message));
        } else if error.is_lock_timeout() {
            let message = format!("the copy of {} waits for a migration's lock", plan.table.name);
            let waiting = Diagnostic::warning(Code::SlotWaiting, message, "let the migration finish");
            self.context.reporter.warn([waiting.in_table(&plan.table.name)]);
            sleep(poll_interval()).await;
        } else if error.code.is_transient() {
            self.context.reporter.metrics.count_error(&error);
            backoff.wait_after([&error]).await;
        } else {
            return Err(error.in_table(&plan.table.name).in_snapshot().into());
        }
        Ok(())
    }

    /// Takes the table's changes from the stream's position on. Gives the cursor of a backfill that has read nothing.
    async fn begin(&self, plan: &TablePlan) -> Result<BackfillCursor, Setback> {
        let context = self.context;
        // Earlier changes may have another shape, or be the very ones that a resync is to pass over.
        self.reach_wal_end().await?;
        let turn = self.junction.turn().await;
        let at = self.junction.flushed();
        let basis = plan.basis(&context.mask_registry.keyring);
        let cursor = BackfillCursor { started: at.lsn, position: at, basis, ..<_>::default() };
        self.snapshot.begin(&plan.masker, Origin::of_snapshot(at.lsn), Some(&cursor)).await;
        self.junction.collect((context.audience(), &self.snapshot.table), &self.backlog);
        context.control.tell(Event::Began { job: self.snapshot.id, at });
        drop(turn);
        self.wait_for_earlier_commits(&plan.table).await?;
        Ok(cursor)
    }

    /// Has the stream reach a place in the WAL soon, without waiting for that.
    pub async fn urge(&self, lsn: Lsn) -> Result<()> {
        self.context.urge(self.junction, lsn).await
    }

    pub async fn reach(&self, lsn: Lsn) -> Result<()> {
        self.urge(lsn).await?;
        self.junction.reach(Position::between_transactions(lsn)).await;
        Ok(())
    }

    pub(super) async fn reach_wal_end(&self) -> Result<Lsn> {
        self.read.waits_for.set(Some(Wait::Stream));
        let lsn = self.context.tracker.ask(async |sql| sql.wal_end().await).await?;
        self.reach(lsn).await.map(|()| lsn)
    }

    /// Gives the table back to the stream. `take_entry` sends the backlog's next changes, and tells whether it had any.
    pub async fn hand_over(
        &self,
        mut take_entry: impl AsyncFnMut() -> Result<bool, Setback>,
    ) -> Result<(), Setback> {
        // The stream waits only for what comes in during the last round.
        let mut left = usize::MAX;
        while self.backlog.len() < std::mem::replace(&mut left, self.backlog.len()) {
            for _ in 0..left {
                take_entry().await?;
            }
        }
        let _turn = self.junction.turn().await;
        while take_entry().await? {}
        self.snapshot.send(&self.snapshot.sinks(|_| true), Vec::new(), &SnapshotStep::End).await;
        self.context.control.tell(Event::Loaded(self.snapshot.id));
        Ok(())
    }

    /// Sends these sinks no more. Those that keep old rows get the changes that they would otherwise miss.
    async fn release(&self, sinks: &[SinkId]) -> Result<()> {
        let _turn = self.junction.turn().await;
        let (leaving, entries) = (self.snapshot.sinks(|it| sinks.contains(&it.sink)), self.backlog.entries());
        let keeps_rows =
            |sink: &SinkId| self.context.config.sinks[*sink].capabilities().old_rows.need_deletes();
        // One that was set aside gets them from the slot.
        let open = self.snapshot.stages.sinks().into_iter();
        let keepers: Vec<_> = open.filter(|sink| leaving.contains(sink)).filter(keeps_rows).collect();
        self.snapshot.members.borrow_mut().retain(|member| !sinks.contains(&member.sink));
        for entry in entries.iter().filter(|_| !keepers.is_empty()) {
            let batch = (entry.masker.clone(), Rc::unwrap_or_clone(self.backlog.read(entry)?));
            self.snapshot.send(&keepers, vec![batch], &SnapshotStep::Leftover).await;
        }
        self.snapshot.send(&leaving, Vec::new(), &SnapshotStep::Abandon).await;
        self.context.control.tell(Event::Released { job: self.snapshot.id, sinks: &leaving });
        Ok(())
    }

    /// The sinks among these that need such changes.
    pub fn needing(&self, sinks: &[SinkId], wanted: impl Fn(Needs) -> bool) -> Vec<SinkId> {
        self.snapshot.sinks(|member| sinks.contains(&member.sink) && wanted(member.needs))
    }
}
