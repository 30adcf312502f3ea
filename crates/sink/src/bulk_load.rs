//! What `copy` asks of a sink, which delivers all or nothing where the sink allows that.

use std::collections::BTreeSet;
use std::sync::Arc;

use walmask_core::event::{Origin, Relation, Shard, TableName};

use crate::SinkCheckpoint;

/// What a copy asks of one sink.
#[derive(Clone)]
pub struct LoadRequest {
    /// The same for all processes that share a snapshot, and for no others. It is letters and digits.
    pub job: String,
    pub role: CopyRole,
    pub origin: Origin,
    /// Those that others refer to come first.
    pub tables: Vec<(Arc<Relation>, WriteMode)>,
    /// The names of the tables that the source has dropped or renamed, and that a replica is to drop.
    pub dropped: Vec<TableName>,
}

impl LoadRequest {
    pub(crate) fn relations(&self) -> Vec<Arc<Relation>> {
        self.tables.iter().map(|(relation, _)| relation.clone()).collect()
    }

    /// For a sink that cannot take rows back, the tables that need a truncate event before any shard sends a row.
    pub(crate) fn to_truncate(&self) -> impl Iterator<Item = &Arc<Relation>> {
        let replaced = self.tables.iter().filter(|(_, write_mode)| *write_mode == WriteMode::Replace);
        replaced.map(|(relation, _)| relation).filter(|_| !matches!(self.role, CopyRole::Shard(_)))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CopyRole {
    Alone,
    /// Holds the snapshot, and commits what the shards have written.
    Leader {
        shards: u32,
    },
    Shard(Shard),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WriteMode {
    /// The sink has no rows of the table.
    Fill,
    Replace,
    Append,
    /// An incremental copy after the first.
    Continue,
}

impl WriteMode {
    /// Whether rows that the sink has stay.
    pub fn adds(self) -> bool {
        matches!(self, Self::Append | Self::Continue)
    }
}

pub struct ExistingData {
    pub checkpoint: SinkCheckpoint,
    /// Of the tables that were asked about, those that it has rows of.
    pub filled: BTreeSet<TableName>,
}
