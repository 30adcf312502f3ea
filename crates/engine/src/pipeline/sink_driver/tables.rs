//! A sink's checkpoint, and which of each table's changes that calls for. No I/O.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use walmask_core::event::{Position, Relation, TableName};
use walmask_sink::{BackfillCursor, OldRows, SinkCheckpoint, TableSync};

use crate::pipeline::supervisor::{ExpectedTable, JobId};

pub struct SinkTables {
    /// With the work that is not committed yet.
    pub checkpoint: SinkCheckpoint,
    old_rows: OldRows,
    /// How far the stream has come, which is behind the checkpoint while it is read again for another sink.
    streamed: Position,
    /// The tables whose snapshots it lacks, and whether the old rows of each get changes.
    expected: HashMap<String, bool>,
    loads: BTreeMap<String, Load>,
}

/// A snapshot that has begun.
pub struct Load {
    pub relation: Arc<Relation>,
    /// `None` once its job may send no more rows.
    pub job: Option<JobId>,
    /// Whether it has every row, so that its changes come with the stream.
    pub is_whole: bool,
    /// Whether a saved checkpoint says that rows of it may be out.
    pub is_recorded: bool,
    /// For one that is in step with the stream: whether a later row may have a key that a change has freed.
    pub has_freed_keys: bool,
}

impl Load {
    fn new(relation: Arc<Relation>, job: JobId, is_resumed: bool) -> Self {
        Self { relation, job: Some(job), is_whole: false, is_recorded: false, has_freed_keys: is_resumed }
    }
}

impl SinkTables {
    pub fn new(checkpoint: SinkCheckpoint, old_rows: OldRows) -> Self {
        let (streamed, expected, loads) = <_>::default();
        Self { checkpoint, old_rows, streamed, expected, loads }
    }

    /// Gives the relations of those that it still lacks. A switch may have overtaken the announcement.
    pub fn expect(&mut self, tables: Vec<(Arc<Relation>, ExpectedTable)>) -> Vec<Arc<Relation>> {
        let (mut lacking, mut numbers) = (Vec::new(), HashMap::new());
        self.expected.clear();
        for (relation, ExpectedTable { name, number, is_fed, resumed_by }) in tables {
            let name = name.to_string();
            if let Some(sync) = self.checkpoint.tables.get_mut(&name) {
                if sync.snapshot_number == number && sync.snapshot_lsn.is_some() {
                    continue;
                }
                // Rows that miss changes from here on must never pass for current again.
                if !is_fed && (sync.snapshot_lsn.take().is_some() || sync.replaces.is_some()) {
                    sync.replaces = Some(0);
                }
                if let Some(job) = resumed_by {
                    self.loads.entry(name.clone()).or_insert_with(|| Load::new(relation.clone(), job, true));
                }
            }
            numbers.insert(name.clone(), number);
            let has_begun = self.old_rows.need_deletes() && self.loads.contains_key(&name);
            self.expected.insert(name, is_fed || has_begun);
            lacking.push(relation);
        }
        // A job that still runs lets go by itself.
        let is_void = |(name, load): &(&String, &Load)| match numbers.get(*name) {
            Some(&number) => load.is_whole && self.number(name) != number,
            None => true,
        };
        let void: Vec<_> = self.loads.iter().filter(is_void).map(|(name, _)| name.clone()).collect();
        void.iter().for_each(|name| self.abandon(name));
        lacking
    }

    /// Tells whether the checkpoint listed the table before.
    pub fn begin(
        &mut self,
        job: JobId,
        relation: Arc<Relation>,
        number: u64,
        cursor: Option<BackfillCursor>,
    ) -> bool {
        let name = relation.name.to_string();
        let earlier = self.checkpoint.tables.get(&name);
        let replaces =
            earlier.map(|it| it.snapshot_lsn.map_or(it.replaces.unwrap_or(0), |_| it.snapshot_number));
        let sync = TableSync {
            snapshot_number: number,
            snapshot_lsn: None,
            replaces,
            backfill: cursor,
            ..TableSync::default()
        };
        self.checkpoint.tables.insert(name.clone(), sync);
        // Should the job give up, the rows that are out need their changes at once.
        if self.old_rows != OldRows::Replaced {
            self.expected.insert(name.clone(), self.old_rows.need_deletes());
        }
        self.loads.insert(name, Load::new(relation, job, false));
        replaces.is_some()
    }

    /// The snapshot of a table, if this job is loading it.
    pub fn load_of(&mut self, table: &str, job: JobId) -> Option<&mut Load> {
        self.loads.get_mut(table).filter(|load| load.job == Some(job))
    }

    /// The snapshot of a table, if it is not whole and its changes come with the stream.
    pub fn load_in_step(&mut self, table: &str) -> Option<&mut Load> {
        let load = self.loads.get_mut(table).filter(|load| !load.is_whole)?;
        self.checkpoint.tables.get(table)?.backfill.as_ref()?.is_in_step.then_some(load)
    }

    /// Takes a table's snapshot from its job. Gives the position after which its old rows need changes.
    pub fn release(&mut self, table: &str) -> Option<Position> {
        self.loads.get_mut(table)?.job = None;
        self.cursor(table).map(|cursor| cursor.position)
    }

    pub fn abandon(&mut self, table: &str) {
        if self.loads.remove(table).is_some() {
            self.checkpoint.tables.get_mut(table).into_iter().for_each(TableSync::forget_progress);
        }
    }

    pub fn lacks_snapshots(&self) -> bool {
        !self.expected.is_empty() || !self.loads.is_empty()
    }

    /// Whether the sink has the table's snapshot, and awaits no other.
    pub fn is_live(&self, table: &str) -> bool {
        !self.expected.contains_key(table) && self.floor(table).is_some()
    }

    pub fn number(&self, table: &str) -> u64 {
        self.checkpoint.tables.get(table).map_or(0, |sync| sync.snapshot_number)
    }

    pub fn cursor(&mut self, table: &str) -> Option<&mut BackfillCursor> {
        self.checkpoint.tables.get_mut(table)?.backfill.as_mut()
    }

    /// The snapshots that wait to be shown.
    pub fn whole(&self) -> impl Iterator<Item = &TableName> {
        self.loads.values().filter(|load| load.is_whole).map(|load| &load.relation.name)
    }

    pub fn whole_load(&self, table: &str) -> Option<&Load> {
        self.loads.get(table).filter(|load| load.is_whole)
    }

    /// Makes a whole snapshot the one that the sink holds.
    pub fn switch(&mut self, table: &str) {
        self.loads.remove(table);
        self.expected.remove(table);
        if let Some(sync) = self.checkpoint.tables.get_mut(table) {
            let started = sync.backfill.as_ref().map(|cursor| cursor.started).unwrap_or_default();
            *sync = TableSync::whole(sync.snapshot_number, started);
        }
    }

    /// The position after which the rows that the sink shows of a table get the stream's changes, if they get any.
    pub fn floor(&self, table: &str) -> Option<Position> {
        let (sync, position) = (self.checkpoint.tables.get(table)?, self.checkpoint.position);
        let after_snapshot = sync.snapshot_lsn.map(|lsn| position.max(Position::between_transactions(lsn)));
        match self.expected.get(table) {
            None => after_snapshot,
            Some(false) => None,
            Some(true) if self.old_rows == OldRows::Replaced => after_snapshot.or(Some(position)),
            Some(true) if self.loads.contains_key(table) => None,
            Some(true) => Some(sync.backfill.as_ref().map_or(position, |cursor| cursor.position)),
        }
    }

    /// Whether a snapshot that was broken off has voided the table's rows for a topic's readers, or left them only a
    /// part. No event would fit those, but the topic still stores the keys.
    pub fn takes_only_tombstones(&self, table: &str) -> bool {
        self.old_rows == OldRows::TruncatedButStored
            && self.checkpoint.tables.get(table).is_some_and(|sync| sync.snapshot_lsn.is_none())
    }

    /// Whether the table returns from a suspension to a sink that keeps its old rows. The backfill brings every row, so
    /// a change that the sink has refused need not be sent.
    pub fn takes_only_deletes(&self, table: &str) -> bool {
        self.old_rows == OldRows::Kept
            && self.checkpoint.tables.get(table).is_some_and(|sync| sync.was_suspended)
    }

    /// Tells whether that takes the sink further.
    pub fn advance(&mut self, streamed: Position) -> bool {
        self.streamed = streamed;
        let is_further = streamed > self.checkpoint.position;
        self.checkpoint.position = self.checkpoint.position.max(streamed);
        is_further
    }

    /// Before a commit. A table that no job is loading has had its changes from the stream.
    pub fn advance_cursors(&mut self) {
        let position = self.checkpoint.position;
        let moves = |sync: &TableSync| sync.backfill.as_ref().is_some_and(|cursor| !cursor.is_suspended);
        for (name, sync) in self.checkpoint.tables.iter_mut().filter(|(_, sync)| moves(sync)) {
            let load = self.loads.get(name);
            if let Some(cursor) = sync.backfill.as_mut().filter(|cursor| cursor.is_in_step) {
                cursor.position = position;
            }
            if load.is_none_or(|load| load.is_whole) {
                sync.backfill.iter_mut().for_each(|it| it.position = it.position.max(self.streamed));
                sync.backfill.take_if(|cursor| load.is_none() && cursor.position >= position);
            }
        }
    }
}
