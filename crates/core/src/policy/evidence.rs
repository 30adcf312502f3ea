//! What is remembered of a table to tell whether its delivered rows still hold, and the verdict when they may not.

use serde::{Deserialize, Serialize};

use crate::event::{DataType, Lsn, Oid, TableColumn};

/// Delivered rows may differ from the source's, and no change in the stream will mend that.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StaleRows {
    pub reason: String,
    pub noticed_at: Lsn,
    #[serde(default)]
    pub scope: StaleScope,
}

/// Which sinks a cause of stale rows concerns.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StaleScope {
    #[default]
    All,
    /// Not a replica, which can make the same change to its own rows.
    Events,
    /// Not a sink that keeps the rows of dropped partitions.
    Mirrors,
    /// The same, and not a replica that drops the partition itself.
    LostPartition,
    /// All, but rows change this way all the time, so a backfill that is under way is left to finish.
    Unstreamed,
}

/// Why walmask itself asked for a table's latest snapshot.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Healing {
    Stale,
    Recovery,
}

/// A column's type, as far as it decides the text of its values.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TypeEvidence {
    name: String,
    printed_as: String,
    /// The newest enum label in it, and a checksum of its parts up to that one.
    last_label: Oid,
    parts: u64,
}

impl StaleRows {
    /// One verdict for both causes. It gives the reason of the one that concerns more sinks.
    pub fn and(self, later: Self) -> Self {
        let noticed_at = self.noticed_at.max(later.noticed_at);
        match (self.scope, later.scope) {
            (one, other) if one == other || one == StaleScope::All => Self { noticed_at, ..self },
            (StaleScope::Mirrors, StaleScope::LostPartition) => Self { noticed_at, ..self },
            (StaleScope::LostPartition, StaleScope::Mirrors) => Self { noticed_at, ..later },
            _ => Self { noticed_at, scope: StaleScope::All, ..later },
        }
    }
}

impl TypeEvidence {
    pub fn of(column: &TableColumn) -> Self {
        let last_label = column.type_parts.iter().map(|(label, _)| *label).max().unwrap_or_default();
        Self {
            name: column.data_type.to_string(),
            printed_as: printed_as(&column.data_type),
            last_label,
            parts: checksum(column, last_label),
        }
    }

    /// Whether a stored value may have another text now. A new label changes none. But if a mask or a condition
    /// `reads` it, the result may depend on all of its type.
    pub fn is_retyped(&self, column: &TableColumn, reads: bool) -> bool {
        self.printed_as != printed_as(&column.data_type)
            || self.parts != checksum(column, self.last_label)
            || reads && *self != Self::of(column)
    }
}

impl DataType {
    /// Whether a value that goes from one type to the other without a rewrite keeps its text.
    pub fn prints_like(&self, other: &Self) -> bool {
        printed_as(self) == printed_as(other)
    }
}

fn printed_as(data_type: &DataType) -> String {
    let name = match &*data_type.scalar.name {
        "varchar" | "citext" => "text",
        name => name,
    };
    format!("{name}{}", if data_type.is_array() { "[]" } else { "" })
}

fn checksum(column: &TableColumn, last_label: Oid) -> u64 {
    let parts = column.type_parts.iter().filter(|(label, _)| *label <= last_label);
    parts.fold(0, |sum, &(label, version)| sum.wrapping_add(u64::from(label) << 32 | u64::from(version)))
}
