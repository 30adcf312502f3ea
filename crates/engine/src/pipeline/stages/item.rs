//! What travels through the queues, from the readers to the masking threads and on to the sinks.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::Sender;
use std::time::Duration;

use tokio::sync::OwnedSemaphorePermit;
use walmask_core::diagnostic::Diagnostic;
use walmask_core::event::{Batch, Lsn, Oid, Origin, Position, Relation, TableName};
use walmask_mask::Masker;
use walmask_sink::BackfillCursor;
use walmask_sink::postgres::{ReplicaPlan, Reshaping};

use super::addressed::Addressed;
use crate::pipeline::supervisor::{ExpectedTable, JobId, SinkId};
use crate::state::LastCommit;

pub type Raw = (Arc<Masker>, Batch);

/// What a sink is to do with an item's batches.
pub enum Step {
    /// They are the stream, up to and including this.
    Stream(StreamProgress),
    /// All the tables whose snapshots it lacks, and preflight's latest plan for it.
    Expect(Vec<(Arc<Relation>, ExpectedTable)>, Option<Box<ReplicaPlan>>),
    /// The stream has reached a catalog in which it gets these tables.
    Tables(Vec<Arc<Relation>>),
    /// A plan for the tables that have changed in the source.
    Replan(Box<ReplicaPlan>),
    /// The stream has reached the last plan. See [`crate::pipeline::progress::Progress::hold_unsettled`] for the rest.
    Reshape(Reshaping, Arc<()>),
    /// They have entered or left its subset between two transactions.
    Subset {
        progress: SubsetProgress,
        /// Whether they delete rows from before their tables' snapshots.
        are_former: bool,
    },
    /// They delete those old rows of awaited tables that the next stretch of the stream would orphan.
    OldOrphans {
        /// For a table whose new snapshot has begun, its number. Once that shows, the old rows are gone.
        successors: HashMap<Oid, u64>,
    },
    Snapshot {
        job: JobId,
        table: TableName,
        step: SnapshotStep,
    },
}

impl Step {
    /// Whether the batches are rows that were read from their tables.
    pub fn has_rows(&self) -> bool {
        matches!(self, Self::Subset { .. } | Self::Snapshot { step: SnapshotStep::Rows { .. }, .. })
    }
}

/// `cursor` is what the sink holds after the step. A `copy` has none.
#[derive(Clone)]
pub enum SnapshotStep {
    Begin {
        relation: Arc<Relation>,
        origin: Origin,
        number: u64,
        cursor: Option<BackfillCursor>,
        is_resumed: bool,
    },
    Rows {
        cursor: Option<BackfillCursor>,
        /// Whether earlier changes of this snapshot may have had their keys.
        follows_changes: bool,
        is_last: bool,
    },
    Changes {
        cursor: BackfillCursor,
    },
    /// Changes to rows that have not been read, whose keys a topic may still store.
    Unread,
    /// The sink has every row, and the table's later changes come with the stream.
    End,
    /// The changes that a job had yet to send when it was given up, for a sink that keeps its old rows.
    Leftover,
    Abandon,
}

/// How far the stream has come.
#[derive(Clone, Copy)]
pub struct StreamProgress {
    pub position: Position,
    pub last_commit: LastCommit,
    /// Whether the source had nothing more to send.
    pub is_latest: bool,
    pub subset: SubsetProgress,
}

/// For a sink that has a subset. See [`walmask_sink::SubsetVersion`].
#[derive(Clone, Copy, Default)]
pub struct SubsetProgress {
    pub version: u64,
    pub pending_since: Option<Lsn>,
}

/// The longest that any stage has spent on an item. It is known once no stage has the item any more.
#[derive(Clone, Default)]
pub struct Cost(Arc<AtomicU64>);

impl Cost {
    pub fn note(&self, time: Duration) {
        self.0.fetch_max(time.as_micros() as u64, Ordering::Relaxed);
    }

    pub fn known(&self) -> Option<Duration> {
        (Arc::strong_count(&self.0) == 1).then(|| Duration::from_micros(self.0.load(Ordering::Relaxed)))
    }
}

/// An item on its way to the masking threads.
pub struct Unmasked {
    pub batches: Vec<Raw>,
    pub recipients: Vec<(Sender<Delivered>, Step, OwnedSemaphorePermit)>,
    pub cost: Cost,
}

/// An item in a sink's queue.
pub struct Delivered {
    pub batches: Arc<Addressed>,
    pub step: Step,
    pub cost: Cost,
    /// Its share of the sink's queue, which is free again once the sink has taken it.
    pub _room: OwnedSemaphorePermit,
}

/// What the threads tell their lane.
pub enum Report {
    Switched {
        sink: SinkId,
        table: TableName,
        number: u64,
    },
    Voided {
        sink: SinkId,
        table: TableName,
        number: u64,
    },
    /// A sink has no more work of its own to do.
    Settled,
    /// The sink gets no more items. Its thread ends once it has committed what it can.
    SinkLeft {
        sink: SinkId,
        cause: Diagnostic,
    },
    MaskingFailed(Diagnostic),
}
