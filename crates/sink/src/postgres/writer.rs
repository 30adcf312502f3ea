//! The state of an open Postgres sink. `refill`, `apply`, `follow`, `objects` and `incremental` each add the methods
//! for their step.

use std::collections::{BTreeSet, HashMap};
use std::pin::Pin;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use tokio_postgres::CopyInSink;
use walmask_core::diagnostic::Result;
use walmask_core::event::TableName;

use super::checkpoint_table::CheckpointTable;
use super::design::TableDesign;
use super::follow::{Builds, Due};
use super::objects::{Objects, Records};
use super::plan::ReplicaPlan;
use super::sequences::Sequences;
use super::session::Session;
use super::statements::TableWriter;

pub struct ReplicaWriter {
    pub replica: ReplicaPlan,
    pub session: Session,
    pub checkpoint_table: CheckpointTable,
    /// By the source's name.
    pub tables: HashMap<TableName, Arc<TableWriter>>,
    pub load: SnapshotLoad,
    /// The tables whose backfills have not switched. What the target has of them are old rows.
    pub awaited: BTreeSet<TableName>,
    pub sequences: Sequences,
    /// The tables in which a row replaces the one with its key, whatever `conflicts` says.
    pub upserted: BTreeSet<TableName>,
    pub due: Due,
    pub builds: Builds,
    pub objects: Objects,
    pub opened: SystemTime,
}

impl ReplicaWriter {
    pub fn new(
        replica: ReplicaPlan,
        session: Session,
        checkpoint_table: CheckpointTable,
        records: Records,
    ) -> Self {
        let (tables, load, awaited, sequences, upserted, due, builds) = <_>::default();
        Self {
            replica,
            session,
            checkpoint_table,
            tables,
            load,
            awaited,
            sequences,
            upserted,
            due,
            builds,
            objects: Objects::new(records),
            opened: SystemTime::now(),
        }
    }

    /// Moves each sequence past the values that were written, so that an insert in the target gets a free one.
    pub async fn advance_sequences(&mut self) -> Result<()> {
        self.sequences.advance(&mut self.session, self.replica.own_range.as_deref()).await
    }
}

/// The snapshots that a `copy` is loading in the open transaction.
#[derive(Default)]
pub struct SnapshotLoad {
    /// One `COPY` takes a whole table, so that a row may refer to a later one.
    pub copying: Option<(String, Pin<Box<CopyInSink<Bytes>>>)>,
    /// Whether that one is in the binary format, which gives way to text at the first value that it cannot take.
    pub is_binary: bool,
    /// The tables that still wait for their keys, checks and indexes, each with whether it is new. An old one waits only
    /// for the checks that are `NOT VALID`.
    pub unindexed: Vec<(Arc<TableDesign>, bool)>,
    /// By the source's names.
    pub tables: BTreeSet<TableName>,
    /// Those that have lost a foreign key, which a `copy` adds in its new form.
    pub untied: BTreeSet<TableName>,
}

impl SnapshotLoad {
    pub fn is_under_way(&self) -> bool {
        !self.tables.is_empty()
    }

    pub fn includes(&self, table: &TableName) -> bool {
        self.tables.contains(table)
    }
}
