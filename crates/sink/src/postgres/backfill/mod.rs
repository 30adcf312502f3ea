//! Backfills under `run`. A snapshot goes into a load table beside the one that readers see, over many commits, and
//! takes that one's place in a single transaction: the switch.

mod background;
mod foreign_keys;
mod groups;
mod in_place;
mod load;
mod load_table;
mod lock_retry;
mod old_rows;
mod own_rows;
mod parked;
mod preparation;
mod removed;
mod spent;
mod strategy;
mod swap;
mod switch;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use background::{Background, WorkLock};
use foreign_keys::ForeignKeys;
pub use foreign_keys::{PendingKey, queue_unrecorded};
use load::Load;
pub use load_table::digest;
use load_table::{LoadName, LoadTable};
pub use lock_retry::{LockRetry, is_lock_failure, lock_when_free};
use old_rows::OldRows;
pub use preparation::is_any_large;
use spent::SpentTables;
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::{Op, Relation, TableName};

use super::writer::ReplicaWriter;
use crate::{BatchSlice, SnapshotStart};

/// Each table and index that a transaction touches takes a place in the server's lock table, which has some 6,400.
pub const MOST_TABLES_AT_ONCE: usize = 64;
/// After this long, the rest of a kind of work waits for the next call, so that the stream gets its turn.
pub const TURN: Duration = Duration::from_millis(200);
/// How many loads may have a connection of their own at once.
const MOST_IN_BACKGROUND: usize = 3;

/// Its tables go by the source's names.
pub struct Backfills {
    loads: BTreeMap<TableName, Load>,
    /// The load tables from before the sink opened, whose snapshots have not been resumed.
    resumable: BTreeMap<TableName, LoadName>,
    old_rows: OldRows,
    foreign_keys: ForeignKeys,
    spent: SpentTables,
    /// `None` until it is needed, and after the awaited tables have changed.
    survey: Option<Survey>,
    /// The awaited tables that foreign keys join into a group too large for one transaction.
    untied: BTreeSet<TableName>,
    /// How many loads the open transaction has begun or prepared.
    touched: usize,
}

/// What the target has of the awaited tables.
struct Survey {
    /// Its foreign keys among them.
    references: Vec<(TableName, TableName)>,
    /// See [`old_rows::read_existing`].
    existing: BTreeMap<TableName, usize>,
}

impl Backfills {
    /// Has each backfill start over whose load table cannot be used, and drops the load tables that none needs.
    pub async fn open(writer: &mut ReplicaWriter) -> Result<Self> {
        let (replica, session) = (&writer.replica, &writer.session);
        let mut stored = LoadName::list(&session.sql, &replica.key).await?;
        let delivered: HashMap<_, _> =
            replica.designs.keys().chain(replica.keys.keys()).map(|name| (name.to_string(), name)).collect();
        let mut resumable = BTreeMap::new();
        for (table, sync) in &mut writer.checkpoint_table.checkpoint.tables {
            let is_resumable = sync.backfill.as_ref().is_some_and(|cursor| cursor.read.is_some());
            if let Some(&table) = delivered.get(table).filter(|_| is_resumable) {
                let name = LoadName::new(&replica.key, table);
                if load_table::is_usable(&session.sql, replica, table).await? {
                    stored.remove(&name);
                    resumable.insert(table.clone(), name);
                    continue;
                }
            }
            sync.forget_progress();
        }
        for name in stored {
            name.discard(session).await?;
        }
        let (loads, old_rows, foreign_keys, spent, untied) = <_>::default();
        Ok(Self { loads, resumable, old_rows, foreign_keys, spent, survey: None, untied, touched: 0 })
    }

    pub async fn expect(&mut self, writer: &mut ReplicaWriter, relations: &[Arc<Relation>]) -> Result<()> {
        let awaited: BTreeSet<_> = relations.iter().map(|relation| relation.name.clone()).collect();
        for table in awaited.symmetric_difference(&writer.awaited) {
            writer.tables.remove(table);
            self.survey = None;
        }
        let begun = self.loads.extract_if(.., |table, _| !awaited.contains(table));
        let stored = self.resumable.extract_if(.., |table, _| !awaited.contains(table));
        let given_up: Vec<_> =
            begun.map(|(_, load)| load.table.name.clone()).chain(stored.map(|it| it.1)).collect();
        for name in given_up {
            name.discard(&writer.session).await?;
        }
        self.old_rows.keep_only(&awaited);
        self.untied.retain(|table| awaited.contains(table));
        writer.awaited = awaited;
        Ok(())
    }

    /// A load needs the partitions that its table has got since it began.
    pub fn follow_plan(&self, writer: &ReplicaWriter) {
        for (name, load) in &self.loads {
            writer
                .replica
                .designs
                .get(name)
                .and_then(|it| it.tree.as_ref())
                .into_iter()
                .for_each(|it| load.table.follow(it));
        }
    }

    pub async fn freeze(&mut self, writer: &mut ReplicaWriter, tables: &[TableName]) -> Result<()> {
        self.old_rows.freeze(writer, tables).await
    }

    pub async fn begin(&mut self, writer: &mut ReplicaWriter, start: SnapshotStart<'_>) -> Result<()> {
        let name = &start.relation.name;
        writer.due.forget(name);
        writer.builds.stop_parts(&writer.session, Some(name)).await?;
        let begun = self.loads.remove(name).map(|load| load.table.name.clone());
        if let Some(void) = begun.or(self.resumable.remove(name)).filter(|_| !start.is_resumed) {
            void.discard(&writer.session).await?;
        }
        if writer.awaited.insert(name.clone()) {
            writer.tables.remove(name);
            self.survey = None;
        }
        let table = LoadTable::open(writer, start.relation, start.is_resumed).await?;
        self.loads.insert(name.clone(), Load::new(&writer.session, table, start.is_resumed).await?);
        self.touched += 1;
        Ok(())
    }

    fn load(&mut self, table: &TableName) -> Result<&mut Load> {
        let unbegun =
            || Diagnostic::error(Code::Internal, format!("no snapshot of {table} has begun"), "report this");
        self.loads.get_mut(table).ok_or_else(unbegun)
    }

    pub async fn write_rows(&mut self, writer: &ReplicaWriter, slices: &[BatchSlice<'_>]) -> Result<()> {
        let Some(first) = slices.first() else { return Ok(()) };
        let load = self.load(&first.batch.relation.name)?;
        load.write_rows(&writer.session, slices).await.map_err(|problem| load.table.blame(problem))
    }

    pub async fn write_changes(
        &mut self,
        writer: &mut ReplicaWriter,
        slices: &[BatchSlice<'_>],
    ) -> Result<()> {
        for slice in slices {
            let load = self.load(&slice.batch.relation.name)?;
            load.write_changes(&mut writer.session, *slice)
                .await
                .map_err(|problem| load.table.blame(problem))?;
        }
        Ok(())
    }

    pub async fn write_stream(
        &mut self,
        writer: &mut ReplicaWriter,
        slices: &[BatchSlice<'_>],
    ) -> Result<()> {
        // These void a load, and would otherwise wait for its comparison with the old rows.
        for BatchSlice { batch, changes } in slices {
            let is_void = |load: &Load| {
                load.table.relation.shape() != batch.relation.shape()
                    || changes.iter().any(|change| change.op == Op::Truncate)
            };
            let name = &batch.relation.name;
            if self.loads.get(name).is_some_and(|load| load.is_running() && is_void(load))
                && let Some(void) = self.loads.remove(name).map(|load| load.table.name.clone())
            {
                void.discard(&writer.session).await?;
            }
        }
        self.old_rows.apply(writer, slices).await
    }

    pub async fn remove_old_rows(&mut self, writer: &mut ReplicaWriter, slice: BatchSlice<'_>) -> Result<()> {
        let load = self.loads.get(&slice.batch.relation.name).map(|load| &*load.table);
        removed::remove(writer, slice, load).await
    }

    pub fn end_rows(&mut self, table: &TableName) -> Result<()> {
        self.load(table).map(Load::end_rows)
    }

    /// Whether [`Self::switch`] has anything to do.
    pub fn may_advance(&self, whole: &[TableName]) -> bool {
        whole.iter().filter_map(|table| self.loads.get(table)).any(|load| !load.is_busy())
    }

    /// Brings these loads nearer to their switch, and switches those that are ready.
    pub async fn switch(
        &mut self,
        writer: &mut ReplicaWriter,
        whole: &[TableName],
    ) -> Result<Vec<TableName>> {
        writer.session.run_deferred_checks().await?;
        let mut ready = self.advance(writer, whole).await?;
        // A table that the target lacks has no foreign key there.
        if self.survey.is_none() && ready.keys().any(|table| self.loads[table].has_old_table()) {
            let references = foreign_keys::read_references(writer, &self.untied).await?;
            self.survey = Some(Survey { references, existing: old_rows::read_existing(writer).await? });
        }
        let (began, mut switched) = (Instant::now(), Vec::new());
        let ties = self.ties(writer);
        if !writer.replica.replica_role && self.foreign_keys.waits_for_lock() {
            // So that the groups which do not need these go on meanwhile.
            let tied =
                groups::switch_groups(&ready, &ties).into_iter().filter(|group| self.must_untie(group));
            for table in tied.flatten() {
                ready.remove(&table);
            }
        }
        for group in groups::switch_groups(&ready, &ties) {
            if switched.len() >= MOST_TABLES_AT_ONCE || began.elapsed() > TURN {
                break;
            }
            if self.must_untie(&group) {
                self.untie(writer, group).await?;
                break;
            }
            let mut loads: Vec<_> = group.iter().filter_map(|table| self.loads.remove(table)).collect();
            if !switch::switch_together(writer, &mut loads).await? {
                self.loads.extend(loads.into_iter().map(|load| (load.table.relation.name.clone(), load)));
                // The later groups may need this one.
                break;
            }
            self.spent
                .waiting
                .extend(loads.iter().filter(|it| it.is_spent()).map(|it| it.table.name.spent()));
            switched.extend(group);
        }
        if !switched.is_empty() {
            if let Some(Survey { references, existing }) = &mut self.survey {
                existing.retain(|table, _| writer.awaited.contains(table));
                references.retain(|(from, to)| writer.awaited.contains(from) && writer.awaited.contains(to));
            }
            self.old_rows.keep_only(&writer.awaited);
            self.untied.retain(|table| writer.awaited.contains(table));
            foreign_keys::queue_designed(writer, &switched);
            writer.objects.touch();
            self.foreign_keys.settle(writer).await?;
        }
        Ok(switched)
    }

    /// Whether they are too many for one transaction, with their partitions.
    fn must_untie(&self, group: &[TableName]) -> bool {
        let size = |table| self.survey.as_ref().and_then(|it| it.existing.get(table)).copied().unwrap_or(1);
        group.iter().map(size).sum::<usize>() > groups::MOST_TABLES_TIED
            && !group.iter().all(|table| self.untied.contains(table))
    }

    /// Takes a step towards letting these tables switch one by one. Other people's keys that fire still tie them.
    async fn untie(&mut self, writer: &mut ReplicaWriter, group: Vec<TableName>) -> Result<()> {
        let mut group = BTreeSet::from_iter(group);
        if writer.replica.replica_role || self.foreign_keys.suspend_among(writer, &group).await? {
            self.untied.append(&mut group);
            self.survey = None;
        }
        Ok(())
    }

    /// Which awaited table needs which to switch. Those that readers see and that get no changes show one moment, and
    /// must go on to the next together.
    fn ties(&self, writer: &ReplicaWriter) -> Vec<(TableName, TableName)> {
        let Some(Survey { references, existing }) = &self.survey else { return Vec::new() };
        let still = existing.iter().filter(|(table, _)| self.old_rows.stands_still(writer, table));
        let still: Vec<_> = still.map(|(table, &size)| (table, size)).collect();
        references.iter().cloned().chain(groups::tie(&still)).collect()
    }

    /// Gives the loads that may switch now, and for each whether its table has old rows.
    async fn advance(
        &mut self,
        writer: &mut ReplicaWriter,
        whole: &[TableName],
    ) -> Result<BTreeMap<TableName, bool>> {
        let (began, mut prepared, mut ready) = (Instant::now(), 0, BTreeMap::new());
        let mut oldest_snapshot = None;
        for table in whole {
            let Some(load) = self.loads.get_mut(table) else { continue };
            if load.has_work() && prepared < MOST_TABLES_AT_ONCE && began.elapsed() < TURN {
                load.advance(writer).await.map_err(|problem| load.table.blame(problem))?;
                prepared += 1;
            }
            if load.is_ready(&writer.session, &mut oldest_snapshot).await? {
                ready.insert(table.clone(), load.has_old_rows());
            }
        }
        self.touched += prepared;
        Ok(ready)
    }

    /// Goes on with the foreign keys that switches have left to add or validate. Gives whether no work is left.
    pub async fn settle(&mut self, writer: &mut ReplicaWriter) -> Result<bool> {
        Ok(self.foreign_keys.settle(writer).await? && self.spent.is_empty())
    }

    pub fn has_spent_tables(&self) -> bool {
        !self.spent.is_empty()
    }

    /// Starts the work that had to wait until another connection could see what was written.
    pub fn committed(&mut self, writer: &ReplicaWriter) -> Result<()> {
        self.touched = 0;
        let mut running = self.loads.values().filter(|load| load.is_running()).count();
        for load in self.loads.values_mut() {
            load.committed();
            if running < MOST_IN_BACKGROUND && load.start(&writer.replica)? {
                running += 1;
            }
        }
        self.spent.committed(&writer.replica)?;
        self.foreign_keys.start_validation(writer)
    }

    pub fn holds_many_locks(&self) -> bool {
        self.touched >= MOST_TABLES_AT_ONCE
    }
}
