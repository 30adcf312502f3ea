//! How far a sink has come in the stream, and which tables it has a snapshot of.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use walmask_core::event::{Lsn, Oid, Position};
use walmask_core::policy::TableRecord;

/// What a sink holds. It is kept with the sink's data, and committed with it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SinkCheckpoint {
    /// Names the life of the slot that the positions and copy numbers belong to.
    pub epoch: String,
    /// It holds every change up to and including this one.
    pub position: Position,
    /// By table name.
    pub tables: BTreeMap<String, TableSync>,
    /// By table name, for the tables that `copy` takes incrementally.
    #[serde(rename = "bookmarks", default, skip_serializing_if = "BTreeMap::is_empty")]
    pub cursors: BTreeMap<String, IncrementalCursor>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subset: Option<SubsetVersion>,
}

/// The version of a subset's store that has exactly the sink's rows.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SubsetVersion {
    pub store: String,
    pub version: u64,
    /// The oldest commit that has brought rows into the subset which the sink still lacks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pending_since: Option<Lsn>,
}

/// How far the incremental copies of a table have come. It shows no value.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct IncrementalCursor {
    pub column: String,
    /// The type that the column is compared as.
    pub family: String,
    /// The least value of the rows in `seen`, encrypted.
    pub floor: String,
    /// In Base64, an eight-byte keyed digest of each row from the floor up, or of all if `coverage` says so.
    pub seen: String,
    /// Which rows the last copy saw. It is encrypted, since it counts those that `where` left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub coverage: Option<String>,
    /// The first copy's `pg_snapshot`, in an incremental cursor without `coverage`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_snapshot: Option<String>,
    /// How many rows a Postgres table has, if they are the source's and no others.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mirrored: Option<u64>,
    pub basis: CursorBasis,
}

/// What the rows below a high-water mark were read from, and masked by.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CursorBasis {
    /// Tells the source database from any other, in which `table` would mean nothing.
    pub database: String,
    pub table: Oid,
    /// For each column that leaves, the fingerprint of its masks.
    pub columns: BTreeMap<String, Option<String>>,
    /// The fingerprint of the `where` conditions and a publication's filter.
    pub filter: String,
    /// The fingerprint of the sink's watermark, if that marks the table.
    pub watermark: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct TableSync {
    /// The number of the table's snapshot.
    #[serde(rename = "copy")]
    pub snapshot_number: u64,
    /// The snapshot holds what committed before this LSN. `None` until the sink has all of it.
    #[serde(rename = "copied_at")]
    pub snapshot_lsn: Option<Lsn>,
    /// While the snapshot is not whole, the number of the one whose rows the sink still has, or 0 for other rows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replaces: Option<u64>,
    /// How far the snapshot has come, while it is not whole.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backfill: Option<BackfillCursor>,
    /// From the table's suspension until its next snapshot begins.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_suspended: bool,
    /// A Kafka sink adds these as it saves the checkpoint.
    #[serde(rename = "topic", default, skip_serializing_if = "Option::is_none")]
    pub notes: Option<Box<TopicNotes>>,
}

/// What a Kafka sink knows of a table's messages.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TopicNotes {
    /// The table's entry in `topics`, filled in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub own_topic: Option<String>,
    /// The digests that have named this sink and table in messages, one for each source server.
    pub senders: Vec<String>,
    pub generation: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sweep: Option<Sweep>,
    /// For each topic's digest, a digest of its keys' schema.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub key_encodings: BTreeMap<String, String>,
}

/// When the keys of earlier generations are to be removed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Sweep {
    AfterBackfill,
    Due,
}

/// How far a backfill has come. The sink has exactly the rows that `read` covers, as they were at `position`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct BackfillCursor {
    /// Where the stream was when the backfill began.
    pub started: Lsn,
    /// The table's own place in the stream, which may be behind the sink's.
    pub position: Position,
    /// A fingerprint of the table's definition, its files and its masked shape. `read` holds only while those do.
    pub basis: String,
    /// The keys that have been read, encrypted. `None` for a backfill that cannot be resumed.
    pub read: Option<String>,
    /// How many rows have been read.
    pub rows: u64,
    /// Whether the last chunk may not have reached the sink, and waits in the state directory to be sent again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_in_doubt: bool,
    /// Whether the table is suspended, so that `position` only keeps its deletes in the slot.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_suspended: bool,
    /// Whether its changes come with the stream, as in a subset, so that `position` is the sink's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_in_step: bool,
}

impl TableSync {
    pub fn whole(snapshot_number: u64, snapshot_lsn: Lsn) -> Self {
        Self { snapshot_number, snapshot_lsn: Some(snapshot_lsn), ..Self::default() }
    }

    /// Has the backfill start over, for a sink that has lost its rows.
    pub fn forget_progress(&mut self) {
        self.backfill.iter_mut().for_each(|cursor| (cursor.read, cursor.is_in_doubt) = (None, false));
    }
}

impl SinkCheckpoint {
    /// Starts the epoch of a `copy`.
    pub const COPY_EPOCH: &str = "copy-";

    pub(crate) fn is_of_a_copy(&self) -> bool {
        self.epoch.starts_with(Self::COPY_EPOCH)
    }

    /// Where the stream must start for it. A backfill may need changes that the other tables already have.
    pub fn resume_position(&self) -> Position {
        let cursors = self.backfills().filter(|cursor| !cursor.is_suspended);
        cursors.map(|cursor| cursor.position).fold(self.position, Position::min)
    }

    /// From where the slot must keep the WAL for it.
    pub fn held_position(&self) -> Position {
        self.backfills().map(|cursor| cursor.position).fold(self.position, Position::min)
    }

    fn backfills(&self) -> impl Iterator<Item = &BackfillCursor> {
        self.tables.values().filter_map(|sync| sync.backfill.as_ref())
    }

    /// Whether it holds the snapshot of a table that the record calls for.
    pub fn holds(&self, record: &TableRecord, sink: &str) -> bool {
        let sync = self.tables.get(&record.name.to_string());
        sync.is_some_and(|sync| {
            sync.snapshot_number == record.snapshot_for(sink) && sync.snapshot_lsn.is_some()
        })
    }
}
