//! What was accepted of each table. It is stored in the state, and holds names and fingerprints but no value.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::subset::LinkRecord;
use super::{Exposure, Fate, Healing, StaleRows, TypeEvidence};
use crate::diagnostic::{Code, Diagnostic};
use crate::event::{Attachment, ColumnNumber, Lsn, Oid, Provenance, Renumbering, TableName};
use crate::stored::Stored;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct AcceptedSchema {
    pub tables: Vec<TableRecord>,
    /// The accepted `tables` and `except` of `[source]`.
    pub selected: Vec<String>,
    pub excepted: Vec<String>,
    /// Each accepted `keep` pattern, after a table pattern of its rule.
    pub keep_patterns: BTreeSet<(String, String)>,
    /// The ends of each of the `[[references]]` that has fitted the database.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub references: BTreeSet<(String, String)>,
    /// The names that decided the rules of each table and partition in the database, selected or not.
    pub lineages: BTreeMap<Oid, Vec<TableName>>,
    /// The last number given to a snapshot.
    #[serde(rename = "copies")]
    pub last_snapshot_number: u64,
}

/// A table under one name. A renamed table gets a second record.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct TableRecord {
    pub oid: Oid,
    pub name: TableName,
    pub ancestors: Vec<TableName>,
    #[serde(rename = "standing")]
    pub status: TableStatus,
    /// By number, with those that were dropped.
    pub columns: Vec<ColumnRecord>,
    /// The accepted `keep` patterns of its rules.
    pub keep_patterns: BTreeSet<String>,
    /// The fingerprint of its `where` conditions.
    pub filter: Option<String>,
    /// If a subset narrows it, a fingerprint of all that decides which of its rows leave.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subset: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub links: Vec<LinkRecord>,
    /// Whether it stands for a table that only other audiences have had, and is kept as theirs is.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_precedent: bool,
    /// The number of the snapshot that its admission called for, or 0 if it was never admitted.
    #[serde(rename = "copy")]
    pub snapshot_number: u64,
    /// The number of a later snapshot, for each sink that was resynced.
    pub resyncs: BTreeMap<String, u64>,
    /// Snapshots with a lower number have other keys or rows than today's rules give, so its changes do not fit them.
    #[serde(default)]
    pub rekeyed_from: u64,
    /// The same for each sink that has failed to take a change.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub outgrown: BTreeMap<String, u64>,
    /// Whether it came after the slot, so that its first rows are in no stream and even `snapshot = "never"` copies it.
    pub late: bool,
    /// Its row in `pg_publication_rel`. Another row means that it was out of the publication for a while.
    pub membership: Option<Oid>,
    /// See [`crate::event::Table::is_insert_only`].
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_insert_only: bool,
    /// Whether it has a foreign or unlogged partition.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_partition_without_wal: bool,
    /// The file of each leaf.
    pub files: BTreeMap<Oid, Oid>,
    /// The transactions that attached each partition.
    #[serde(default)]
    pub attachments: BTreeMap<Oid, Vec<u32>>,
    /// Of each partition that numbers its columns otherwise.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub renumberings: BTreeMap<Oid, Renumbering>,
    /// See [`crate::event::Table::definition`].
    #[serde(default)]
    pub definition: Option<i64>,
    /// Until the backfill that mends it has been asked for.
    pub stale: Option<StaleRows>,
    /// The partitions that it is stale for having lost.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub lost_partitions: BTreeSet<Attachment>,
    #[serde(default)]
    pub healing: Option<Healing>,
    /// Where the WAL was when it was admitted, and when each sink's later snapshot was asked for.
    #[serde(default)]
    pub admitted_at: Lsn,
    #[serde(default)]
    pub resynced_at: BTreeMap<String, Lsn>,
    /// Of its changes before this place only the deletes are delivered, since it was suspended.
    #[serde(default)]
    pub recovered_at: Lsn,
    /// The sinks that it is suspended in while the others get it, and why.
    #[serde(default)]
    pub suspended_in: BTreeMap<String, Vec<Diagnostic>>,
    /// A former name whose rules hid more than today's do.
    pub protected_as: Option<TableName>,
    /// Each former name with the ancestors that it had, for as long as the config has not made up for their rules.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub protecting_lineages: Vec<Vec<TableName>>,
    /// For each sink that has had its rows, the fingerprint of their watermark, if any.
    pub watermarks: BTreeMap<String, Option<String>>,
    /// Whether its rows were delivered under format 1, when a comparison with NULL was true or false.
    pub compared_null_as_a_value: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", tag = "is", content = "because")]
pub enum TableStatus {
    Active,
    /// Selected, but left out until these problems are solved.
    Waiting(Vec<Diagnostic>),
    /// Stopped by an error, until that is mended.
    Suspended(Vec<Diagnostic>),
    /// Dropped or renamed while it was active. The changes that it had before are still delivered.
    Gone,
    /// Not selected, or with no column that leaves.
    #[default]
    Unused,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ColumnRecord {
    pub number: ColumnNumber,
    /// `None` for one that was dropped before it was ever seen.
    pub name: Option<String>,
    /// Each earlier name, and the place from which no change uses it.
    pub former_names: Vec<(String, Lsn)>,
    /// Every change from here on has the column.
    pub added_by: Lsn,
    /// No change from here on has the column.
    pub dropped_by: Option<Lsn>,
    pub fate: Option<Fate>,
    pub fingerprint: Option<String>,
    /// Whether a `keep` pattern was accepted for it.
    pub covered: bool,
    /// The full name under which it was last masked or omitted, if it has not been kept since.
    pub hidden_as: Option<String>,
    /// Whether no part of it left under that name.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_hidden_whole: bool,
    /// The former name whose rule still hides it, since none hides its present name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ruled_as: Option<String>,
    /// Until when its values are compared with the hidden ones of their rows, in seconds since 1970.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub watched_until: Option<i64>,
    /// Whether that comparison has found one, or it was generated beside hidden columns.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub repeats_hidden: bool,
    /// For a view's column that is kept: the columns that it is accepted to be made of, although they do not leave as they are.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub made_of: BTreeSet<String>,
    /// Whether it is accepted that such a column may be made of anything.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_opaque: bool,
    #[serde(default)]
    pub data_type: Option<TypeEvidence>,
    /// How often a change of its type may have changed the text of its values, or what its mask makes of them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retypings: Option<u32>,
    pub altered_by: u32,
    /// These four shape a message, and a table's last changes may come after it has left the catalog.
    pub not_null: bool,
    pub key_place: Option<i32>,
    /// `None` outside the key, and in a state that does not record it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub is_key_deferrable: Option<bool>,
    pub is_serial: bool,
}

impl Stored for AcceptedSchema {
    const FORMAT_VERSION: u32 = 2;

    fn migrate(_version: u32, content: &mut Value) {
        let tables = content.get_mut("tables").and_then(Value::as_array_mut).into_iter().flatten();
        for table in tables.filter_map(Value::as_object_mut) {
            table.insert("compared_null_as_a_value".to_owned(), true.into());
        }
    }
}

impl AcceptedSchema {
    pub fn next_snapshot_number(&mut self) -> u64 {
        self.last_snapshot_number += 1;
        self.last_snapshot_number
    }
}

impl TableRecord {
    pub fn is_active(&self) -> bool {
        self.status == TableStatus::Active
    }

    /// Whether some of its changes are not streamed, and reach the sinks by a backfill.
    pub fn is_refreshed(&self) -> bool {
        self.is_insert_only || self.has_partition_without_wal
    }

    /// Whether it was delivered and is now held up, so that the sinks have old rows of it.
    pub fn is_held_up(&self) -> bool {
        self.snapshot_number > 0 && matches!(self.status, TableStatus::Waiting(_) | TableStatus::Suspended(_))
    }

    /// Whether it is suspended as a whole, or in this sink.
    pub fn is_suspended_in(&self, sink: &str) -> bool {
        matches!(self.status, TableStatus::Suspended(_))
            || self.is_active() && self.suspended_in.contains_key(sink)
    }

    /// Why it is suspended, as a whole or in some sinks.
    pub fn suspensions(&self) -> Vec<&Diagnostic> {
        match &self.status {
            TableStatus::Suspended(causes) => causes.iter().collect(),
            TableStatus::Active => self.suspended_in.values().flatten().collect(),
            _ => Vec::new(),
        }
    }

    /// Whether it is suspended over a change of its rules, which takes a resync or `--accept-change`.
    pub fn awaits_word(&self) -> bool {
        self.suspensions().iter().any(|cause| cause.code == Code::RulesChanged)
    }

    /// Has a sink get a snapshot of this number, which begins after `at`.
    pub fn resync(&mut self, sink: &str, number: u64, at: Lsn) {
        self.resyncs.insert(sink.to_owned(), number);
        self.resynced_at.insert(sink.to_owned(), at);
    }

    /// Whether the snapshot that a sink must hold begins after a change that committed at `lsn`.
    pub fn overtakes(&self, sink: &str, lsn: Lsn) -> bool {
        lsn < self.resynced_at.get(sink).copied().unwrap_or(self.admitted_at)
    }

    pub fn note_stale(&mut self, stale: StaleRows) {
        self.stale = Some(match self.stale.take() {
            Some(earlier) => earlier.and(stale),
            None => stale,
        });
    }

    /// The columns of an active table that stay in until a person decides.
    pub fn withheld_columns(&self) -> impl Iterator<Item = &ColumnRecord> {
        self.live_columns().filter(|column| self.is_active() && column.fate.is_some_and(Fate::is_undecided))
    }

    pub fn column(&self, number: ColumnNumber) -> Option<&ColumnRecord> {
        self.columns.binary_search_by_key(&number, |it| it.number).ok().map(|index| &self.columns[index])
    }

    /// Whether it belongs in the publication.
    pub fn is_admitted(&self) -> bool {
        matches!(self.status, TableStatus::Active | TableStatus::Suspended(_))
    }

    /// Whether its changes go to the sinks.
    pub fn is_streamed(&self) -> bool {
        matches!(self.status, TableStatus::Active | TableStatus::Gone)
    }

    /// The number of the snapshot that a sink must hold.
    pub fn snapshot_for(&self, sink: &str) -> u64 {
        self.resyncs.get(sink).map_or(self.snapshot_number, |&resync| resync.max(self.snapshot_number))
    }

    pub fn lineage(&self) -> impl Iterator<Item = &TableName> {
        std::iter::once(&self.name).chain(&self.ancestors)
    }

    pub fn live_columns(&self) -> impl Iterator<Item = &ColumnRecord> {
        self.columns.iter().filter(|column| column.dropped_by.is_none())
    }

    pub fn known_names(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().flat_map(|column| column.names_at(Lsn::default()))
    }
}

impl ColumnRecord {
    pub fn provenance(&self) -> Provenance {
        let Self { number, not_null, key_place, is_serial, .. } = *self;
        let is_key_deferrable = self.is_key_deferrable == Some(true);
        Provenance {
            number: Some(number),
            not_null,
            key_place,
            is_key_deferrable,
            is_serial,
            ..Provenance::default()
        }
    }

    pub fn rule_name(&self) -> Option<&String> {
        self.ruled_as.as_ref().or(self.name.as_ref())
    }

    pub fn exposure(&self) -> Exposure {
        // The rule that hid it may well be gone from the config.
        if self.hidden_as.is_some() && self.was_hidden_whole {
            Exposure::NoPart
        } else if self.hidden_as.is_some() || self.repeats_hidden {
            Exposure::Never
        } else if self.covered {
            Exposure::ByPattern
        } else {
            Exposure::ByName
        }
    }

    /// A dropped one is watched too, since what a change has under its name may be a later column.
    pub fn is_watched(&self) -> bool {
        self.watched_until.is_some() || self.dropped_by.is_some()
    }

    /// The names that a change committed at `lsn` may give it.
    pub fn names_at(&self, lsn: Lsn) -> impl Iterator<Item = &str> {
        let former = self.former_names.iter().filter(move |(_, until)| lsn < *until).map(|(name, _)| name);
        self.name.iter().chain(former).map(String::as_str)
    }
}
