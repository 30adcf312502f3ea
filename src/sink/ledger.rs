use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::event::{Lsn, Oid, Position, TableName};
use crate::policy::TableRecord;

/// What a sink holds. It is kept with the sink's data, and committed with it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    /// Names the life of the slot that the positions and copy numbers belong to.
    pub epoch: String,
    /// It holds every change up to and including this one.
    pub position: Position,
    /// By table name.
    pub tables: BTreeMap<String, Mark>,
    /// By table name, for the tables that `copy` takes incrementally.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub bookmarks: BTreeMap<String, Bookmark>,
}

/// How far the incremental copies of a table have come. It shows no value.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Bookmark {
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
    /// The first copy's `pg_snapshot`, in a bookmark without `coverage`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_snapshot: Option<String>,
    /// How many rows a Postgres table has, if they are the source's and no others.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mirrored: Option<u64>,
    pub basis: Basis,
}

/// What the rows below a high mark were read from, and masked by.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Basis {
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

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    /// The number of the table's copy.
    pub copy: u64,
    /// The copy holds what committed before this place. `None` until the copy is whole.
    pub copied_at: Option<Lsn>,
}

impl Ledger {
    /// Starts the epoch of a `copy`.
    pub const COPY_EPOCH: &str = "copy-";

    pub fn is_of_a_copy(&self) -> bool {
        self.epoch.starts_with(Self::COPY_EPOCH)
    }

    /// The position up to which a table's changes are held already, or `None` if it has no whole copy.
    pub fn floor(&self, table: &str) -> Option<Position> {
        Some(self.position.max(Position::between_transactions(self.tables.get(table)?.copied_at?)))
    }

    /// What may be saved while a row of a table's copy is still held back.
    pub fn with_unfinished(&self, table: Option<&TableName>) -> Self {
        let mut ledger = self.clone();
        if let Some(mark) = table.and_then(|table| ledger.tables.get_mut(&table.to_string())) {
            mark.copied_at = None;
        }
        ledger
    }

    /// Whether it holds the copy of a table that the record calls for.
    pub fn holds(&self, record: &TableRecord, sink: &str) -> bool {
        let mark = self.tables.get(&record.name.to_string());
        mark.is_some_and(|mark| mark.copy == record.copy_for(sink) && mark.copied_at.is_some())
    }
}
