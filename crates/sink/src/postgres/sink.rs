//! The [`Sink`] for Postgres: it opens the target, and runs each step on the sink's own thread.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use tokio::runtime::Runtime;
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::{Lsn, Relation, TableName};

use super::backfill::Backfills;
use super::checkpoint_table::CheckpointTable;
use super::follow::{Builds, free_names, is_misfit, rebuild};
use super::liveness::LivenessProbe;
use super::objects::{Records, prepare_target};
use super::plan::{Opening, ReplicaPlan, Reshaping};
use super::search_path::PathGuard;
use super::session::{Session, in_sink, start_runtime};
use super::writer::ReplicaWriter;
use crate::{BatchSlice, Flushed, Sink, SinkCheckpoint, SnapshotStart};

/// In a backlog, many source transactions share a commit, and its sync.
const COMMIT_INTERVAL: Duration = Duration::from_millis(50);

pub(crate) struct PostgresSink {
    pub(super) writer: ReplicaWriter,
    backfills: Backfills,
    liveness: LivenessProbe,
    /// See [`ReplicaPlan::surveyed`], for the plan that it opened with.
    opened_at: Option<Lsn>,
    /// The commit of the last change that it has been given, unless a switch has followed, whose rows a further
    /// backfill would only bring again.
    written_at: Option<Lsn>,
    /// The sink's thread runs its connection, so nothing that the target does can hold up the reader.
    runtime: Option<Runtime>,
}

impl PostgresSink {
    /// Blocks, so it must not be called on a runtime's own thread.
    pub fn open(replica: ReplicaPlan) -> Result<(Self, SinkCheckpoint)> {
        let (runtime, name) = (start_runtime()?, replica.settings.name.clone());
        runtime.block_on(prepare_target(&replica)).map_err(in_sink(&name))?;
        let session =
            runtime.block_on(Session::open(&replica.settings, &replica.address, replica.replica_role))?;
        let opened = runtime.block_on(async {
            if session.is_owner_role() && !replica.has_owner {
                return Err(PathGuard::outdated());
            }
            session.lock(&replica.key).await?;
            let liveness = LivenessProbe::new(&session.sql, &replica.settings).await?;
            let parts = liveness.watch(open_parts(replica, session)).await?;
            Ok((liveness, parts))
        });
        let (liveness, (writer, backfills)) = opened.map_err(in_sink(&name))?;
        let checkpoint = writer.checkpoint_table.checkpoint.clone();
        let opened_at = writer.replica.surveyed;
        Ok((
            Self { writer, backfills, liveness, opened_at, written_at: None, runtime: Some(runtime) },
            checkpoint,
        ))
    }

    /// Runs a step of a `copy` in the open transaction.
    pub(super) fn run(&mut self, work: impl AsyncFnOnce(&mut ReplicaWriter) -> Result<()>) -> Result<()> {
        self.at_position(async |writer, _| work(writer).await)
    }

    /// The position lets the pipeline see that a rejection has repeated after a restart, and is not transient. A
    /// backfill's rejections go without it, since the stream moves on between two tries.
    fn at_position(
        &mut self,
        work: impl AsyncFnOnce(&mut ReplicaWriter, &mut Backfills) -> Result<()>,
    ) -> Result<()> {
        self.in_transaction(work).map_err(|problem| {
            if problem.code != Code::TargetRejected {
                return problem;
            }
            let problem = self.blame(problem);
            let position = self.writer.checkpoint_table.checkpoint.position;
            let message = format!("{}, after {position}", problem.message);
            problem.with_message(message)
        })
    }

    /// Gives a rejection its table. One of walmask's own is backfilled, unless the change is newer than the opening
    /// plan: the source may have dropped what refuses it, which the next plan shows.
    fn blame(&self, mut problem: Diagnostic) -> Diagnostic {
        let (placements, refused_by) =
            (&self.writer.checkpoint_table.tables, self.writer.session.refused_by.get());
        let deferred = placements.values().find(|it| Some(&it.target) == refused_by);
        if let Some(placement) = deferred.filter(|_| problem.table.is_none() && self.opened_at.is_some()) {
            problem = problem.in_table(&placement.source);
        }
        let is_final = is_misfit(&problem) && self.written_at.is_some() && self.written_at < self.opened_at;
        match problem.table.as_ref().and_then(|table| placements.get(table)) {
            Some(own) if own.created.is_some() && is_final => rebuild(&own.source, problem),
            _ => problem,
        }
    }

    fn in_transaction<T>(
        &mut self,
        work: impl AsyncFnOnce(&mut ReplicaWriter, &mut Backfills) -> Result<T>,
    ) -> Result<T> {
        let Self { writer, backfills, liveness, runtime, .. } = self;
        let closed = || Diagnostic::error(Code::Internal, "the sink is closed", "report this");
        let result = runtime.as_ref().ok_or_else(closed)?.block_on(liveness.watch(async {
            writer.session.begin().await?;
            work(writer, backfills).await
        }));
        liveness.set_loading(writer.load.is_under_way());
        result.map_err(in_sink(&writer.replica.settings.name))
    }

    /// For a step after which no commit may come. If it has to begin a transaction, it commits that itself, unless
    /// its result `needs_checkpoint`.
    fn on_its_own<T>(
        &mut self,
        work: impl AsyncFnOnce(&mut ReplicaWriter, &mut Backfills) -> Result<T>,
        needs_checkpoint: impl FnOnce(&T) -> bool,
    ) -> Result<T> {
        let is_alone = !self.writer.session.is_in_transaction();
        self.in_transaction(async |writer, backfills| {
            let result = work(writer, backfills).await?;
            if is_alone && !needs_checkpoint(&result) {
                writer.checkpoint_table.commit_unmoved(&mut writer.session).await?;
                backfills.committed(writer)?;
            }
            Ok(result)
        })
    }
}

async fn open_parts(replica: ReplicaPlan, session: Session) -> Result<(ReplicaWriter, Backfills)> {
    CheckpointTable::create(&session.sql).await?;
    let mut checkpoint_table = CheckpointTable::read(&session.sql, &replica.key).await?;
    checkpoint_table.forget_remapped(&replica.settings);
    let records = Records::read(&session.sql, &replica.key).await?;
    let mut writer = ReplicaWriter::new(replica, session, checkpoint_table, records);
    Builds::end_orphan(&writer.session, &writer.replica).await?;
    // Stored at once, so that the resync's permission to replace the claimed tables' rows survives a crash.
    writer.session.begin().await?;
    prepare(&mut writer).await?;
    writer.checkpoint_table.commit_unmoved(&mut writer.session).await?;
    let backfills = Backfills::open(&mut writer).await?;
    writer.session.yield_between_transactions().await?;
    Ok((writer, backfills))
}

/// What a plan needs before any row.
async fn prepare(writer: &mut ReplicaWriter) -> Result<()> {
    writer.prepare_objects().await?;
    for statement in &writer.replica.loosening {
        writer.session.run_deferred_checks().await?;
        writer.session.execute(statement).await?;
        writer.tables.clear();
    }
    let replica = &writer.replica;
    for name in &replica.claimed {
        writer.checkpoint_table.place(name, replica.settings.target_name(name), None);
    }
    for design in replica.adopted.iter().filter_map(|name| replica.designs.get(name)) {
        writer.checkpoint_table.place(
            &design.relation.name,
            design.target.clone(),
            Some(design.created().altered()),
        );
    }
    for design in replica.detached.iter().filter_map(|name| replica.designs.get(name)) {
        free_names(writer, design).await?;
    }
    Ok(())
}

/// The new plan may leave out tables for which the old one holds.
async fn adopt(writer: &mut ReplicaWriter, mut replica: ReplicaPlan) -> Result<()> {
    if replica.has_owner && !writer.replica.has_owner {
        let message = "the source now has code, which gets a role of its own in the target";
        return Err(Diagnostic::error(Code::CatalogChanged, message, "nothing to do: the sink opens again"));
    }
    let planned: Vec<_> = replica.designs.keys().cloned().collect();
    for (name, design) in std::mem::take(&mut writer.replica.designs) {
        if !replica.keys.contains_key(&name) && !replica.gone.contains(&name) && !design.is_hollow() {
            replica.designs.entry(name).or_insert(design);
        }
    }
    for (name, keys) in std::mem::take(&mut writer.replica.keys) {
        replica.keys.entry(name).or_insert(keys);
    }
    writer.replica = replica;
    prepare_target(&writer.replica).await?;
    prepare(writer).await?;
    writer.loosen(&planned).await
}

impl Sink for PostgresSink {
    fn expect_snapshots(&mut self, relations: &[Arc<Relation>], replica: Option<ReplicaPlan>) -> Result<()> {
        let work = async |writer: &mut ReplicaWriter, backfills: &mut Backfills| {
            backfills.expect(writer, relations).await?;
            let Some(replica) = replica else { return writer.loosen_as_opened().await };
            adopt(writer, replica).await.map(|()| backfills.follow_plan(writer))
        };
        self.on_its_own(work, |()| false)
    }

    fn opening(&self) -> Option<Opening> {
        let replica = &self.writer.replica;
        Some(Opening {
            outdated: [&replica.outdated[..], &replica.gone].concat(),
            watch: replica.watch.clone(),
        })
    }

    fn replan(&mut self, replica: ReplicaPlan) -> Result<()> {
        replica.designs.keys().for_each(|table| self.writer.due.forget(table));
        let work = async |writer: &mut ReplicaWriter, backfills: &mut Backfills| {
            adopt(writer, replica).await.map(|()| backfills.follow_plan(writer))
        };
        self.on_its_own(work, |()| false)
    }

    fn reshape(&mut self, Reshaping { designs, gone, objects, positions }: Reshaping) {
        if let Some(gone) = gone {
            self.writer.due.add(designs, gone);
        }
        objects.into_iter().for_each(|plan| self.writer.objects.reach(plan));
        self.writer.sequences.positions.extend(positions);
    }

    fn take_dropped(&mut self) -> Vec<TableName> {
        std::mem::take(&mut self.writer.due.dropped)
    }

    fn freeze_old_rows(&mut self, tables: &[TableName]) -> Result<()> {
        if tables.is_empty() {
            return Ok(());
        }
        self.on_its_own(async |writer, backfills| backfills.freeze(writer, tables).await, |()| false)
    }

    fn begin_snapshot(&mut self, start: SnapshotStart<'_>) -> Result<()> {
        self.on_its_own(
            async |writer, backfills| backfills.begin(writer, start).await,
            |()| !start.is_resumed,
        )
    }

    fn write_rows(&mut self, slices: &[BatchSlice<'_>]) -> Result<()> {
        self.in_transaction(async |writer, backfills| backfills.write_rows(writer, slices).await)
    }

    fn write_to_snapshot(&mut self, slices: &[BatchSlice<'_>]) -> Result<()> {
        self.in_transaction(async |writer, backfills| backfills.write_changes(writer, slices).await)
    }

    fn remove_old_rows(&mut self, slice: BatchSlice<'_>) -> Result<()> {
        self.in_transaction(async |writer, backfills| backfills.remove_old_rows(writer, slice).await)
    }

    fn end_rows(&mut self, table: &TableName) -> Result<()> {
        self.backfills.end_rows(table)
    }

    fn switch(&mut self, whole: &[TableName]) -> Result<Vec<TableName>> {
        if !self.backfills.may_advance(whole) {
            return Ok(Vec::new());
        }
        self.liveness.set_loading(true);
        self.written_at = None;
        self.on_its_own(async |writer, backfills| backfills.switch(writer, whole).await, |it| !it.is_empty())
    }

    fn is_settled(&mut self) -> Result<bool> {
        if !self.is_settling() {
            return Ok(true);
        }
        let work = async |writer: &mut ReplicaWriter, backfills: &mut Backfills| {
            writer.builds.advance(&writer.replica)?;
            writer.follow().await?;
            let is_settled = backfills.settle(writer).await?;
            writer.follow_objects().await?;
            writer.advance_sequences().await?;
            Ok(is_settled && writer.due.is_empty() && !writer.objects.is_dirty())
        };
        self.on_its_own(work, |_| false)
    }

    fn is_settling(&self) -> bool {
        !self.writer.checkpoint_table.pending_keys().is_empty()
            || self.backfills.has_spent_tables()
            || !self.writer.due.is_empty()
            || self.writer.objects.is_dirty()
            || self.writer.sequences.has_work()
    }

    fn write(&mut self, slices: &[BatchSlice<'_>]) -> Result<()> {
        let commits = slices.iter().filter_map(|slice| slice.changes.last()).map(|it| it.origin.position.lsn);
        self.written_at = commits.max();
        self.at_position(async |writer, backfills| backfills.write_stream(writer, slices).await)
    }

    fn may_commit(&self, checkpoint: &SinkCheckpoint) -> bool {
        checkpoint.position.is_between_transactions()
    }

    fn commit(&mut self, checkpoint: &SinkCheckpoint) -> Result<()> {
        self.at_position(async |writer, backfills| {
            writer.advance_sequences().await?;
            writer.checkpoint_table.commit(&mut writer.session, checkpoint).await?;
            backfills.committed(writer)
        })
    }

    fn commit_interval(&self) -> Duration {
        if self.backfills.holds_many_locks() { Duration::ZERO } else { COMMIT_INTERVAL }
    }

    fn flush(&mut self) -> Result<Flushed> {
        Ok(Flushed::Commit)
    }

    fn at_work(&self) -> Option<Arc<AtomicBool>> {
        Some(self.liveness.at_work.clone())
    }
}

impl Drop for PostgresSink {
    /// Closing the connection rolls back what is open. A runtime cannot simply be dropped inside another.
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
