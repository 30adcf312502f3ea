//! What a kind of sink can do. The engine decides from these, and never from the kind.

use walmask_core::policy::StaleScope;

use crate::settings::{SinkKind, SinkSettings};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Capabilities {
    pub old_rows: OldRows,
    /// Whether its checkpoint commits together with its rows. Otherwise a crash leaves rows out that it does not cover.
    pub is_atomic: bool,
    /// Whether a step may rightly take any time, so that the sink tells a slow step from a stalled one itself.
    pub detects_stalls: bool,
    /// Whether each write waits for a server's answer, so that it is best given all that is waiting at once.
    pub awaits_each_write: bool,
    pub storage: Storage,
    /// Whether it refuses a row that does not fit a column's type, length or constraints.
    pub enforces_constraints: bool,
    /// Whether it looks a stored row up to change or delete it: by its key, or by all its values if it has none.
    pub finds_rows: bool,
    /// Whether its tables may have other people's rows, which it replaces only after a resync.
    pub may_have_foreign_rows: bool,
    /// Whether it may be given rows whose masked keys are equal.
    pub allows_key_collisions: bool,
    /// Whether it tells its readers which tables and columns it gets, also after a migration that no row follows.
    pub describes_tables: bool,
    /// Whether it writes to standard output, where nothing else may then go.
    pub takes_standard_output: bool,
}

/// What becomes of the rows that a `copy` gives a sink.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Storage {
    /// They pass through, so each copy finds it empty.
    None,
    /// They are out as soon as they are sent, and cannot be taken back.
    AppendOnly,
    /// They show once the copy commits, and a later copy can replace them.
    Replaceable,
}

/// What becomes of a table's rows in a sink when it gets a new snapshot of that table.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OldRows {
    /// A truncate event voids them as the snapshot begins.
    Truncated,
    /// A truncate event voids them for a reader, but a compacted topic keeps each until its key gets a tombstone.
    TruncatedButStored,
    /// They stay, so the sink needs every change, also of the rows that the snapshot has yet to read.
    Kept,
    /// Readers see them, and their changes, until the new rows take their place in one step.
    Replaced,
}

impl OldRows {
    /// Whether a row that is deleted before the snapshot stays in the sink unless that delete is delivered.
    pub fn need_deletes(self) -> bool {
        matches!(self, Self::TruncatedButStored | Self::Kept)
    }
}

impl SinkSettings {
    pub fn is_within(&self, scope: StaleScope) -> bool {
        match scope {
            StaleScope::All | StaleScope::Unstreamed => true,
            StaleScope::Events => self.capabilities().old_rows != OldRows::Replaced,
            StaleScope::Mirrors | StaleScope::LostPartition => !self.keeps_dropped_partitions,
        }
    }

    pub fn capabilities(&self) -> Capabilities {
        let truncated =
            |how| if self.messages().is_some_and(|it| it.truncates) { how } else { OldRows::Kept };
        let passing = Capabilities {
            old_rows: truncated(OldRows::Truncated),
            is_atomic: false,
            detects_stalls: false,
            awaits_each_write: false,
            storage: Storage::None,
            enforces_constraints: false,
            finds_rows: false,
            may_have_foreign_rows: false,
            allows_key_collisions: false,
            describes_tables: false,
            takes_standard_output: false,
        };
        match &self.kind {
            SinkKind::StandardOutput(_) => Capabilities { takes_standard_output: true, ..passing },
            SinkKind::File(file) => Capabilities {
                is_atomic: true,
                // Each request to S3 or HDFS has a time limit of its own.
                detects_stalls: file.is_remote(),
                storage: Storage::Replaceable,
                describes_tables: true,
                ..passing
            },
            SinkKind::Kafka(kafka) => Capabilities {
                old_rows: truncated(OldRows::TruncatedButStored),
                is_atomic: kafka.exactly_once.is_some(),
                storage: Storage::AppendOnly,
                allows_key_collisions: kafka.allows_key_collisions,
                ..passing
            },
            SinkKind::Postgres(_) => Capabilities {
                old_rows: OldRows::Replaced,
                is_atomic: true,
                detects_stalls: true,
                awaits_each_write: true,
                storage: Storage::Replaceable,
                enforces_constraints: true,
                finds_rows: true,
                may_have_foreign_rows: true,
                ..passing
            },
        }
    }
}
