//! What to read from the source, and how.

use std::time::Duration;

use walmask_core::diagnostic::Result;
use walmask_core::policy::{ColumnPattern, Selection, TablePattern};

use crate::Endpoint;

#[derive(Clone)]
pub struct SourceSettings {
    /// An error where the URL is missing or malformed, which only the commands that connect have to mind.
    pub endpoint: Result<Endpoint>,
    pub slot: String,
    pub publication: String,
    pub selection: Selection,
    /// Whether tables are copied before their changes are streamed.
    pub snapshot: bool,
    /// Whether an event trigger unpublishes a table as it loses its replica identity.
    pub guard: bool,
    pub rescan: Duration,
    /// The most WAL that one query decodes of a backlog. With 0, only the walsender reads the slot.
    pub range_bytes: u64,
    /// How many connections read tables at once.
    pub copy_connections: usize,
    /// The most rows that all backfills together read in a second.
    pub backfill_rows_per_second: Option<u64>,
}

/// A table that `copy` reads incrementally.
#[derive(Clone)]
pub struct Incremental {
    pub table: TablePattern,
    pub column: ColumnPattern,
    pub overlap: Option<Overlap>,
    /// Whether Postgres loses the rows that are deleted or leave `where`. With `None`, it depends on who created the table.
    pub deletes: Option<bool>,
}

/// How far below the high-water mark the rows of a large table are remembered.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Overlap {
    Amount(f64),
    Seconds(f64),
}
