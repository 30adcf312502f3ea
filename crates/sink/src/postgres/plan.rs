//! What the check of a target takes and gives.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::{Attachment, Lsn, Relation, Table, TableName};
use walmask_core::policy::TableRecord;
use walmask_mask::Masker;
use walmask_postgres::{Address, Endpoint, Sql};

use super::design::TableDesign;
use super::objects::{ObjectPlan, SchemaWatch};
use super::owner::Delegation;
use crate::SinkCheckpoint;
use crate::settings::PostgresSettings;

/// An active table.
#[derive(Clone)]
pub struct DeliveredTable<'a> {
    pub table: &'a Table,
    pub masker: &'a Masker,
    pub record: &'a TableRecord,
    /// Whether only some of its rows leave.
    pub filtered: bool,
    /// The sinks for which a resync of it is pending.
    pub resynced_for: Vec<&'a str>,
    /// Whether no run has accepted it yet, so that what the target remembers is from an earlier pipeline.
    pub is_first_run: bool,
    /// Whether the sink's plan still holds for it, so that a new plan leaves it out.
    pub is_planned: bool,
}

/// All that a Postgres sink needs to open.
pub struct ReplicaPlan {
    /// As it was when the target was inspected. Only opening the sink keeps other writers out.
    pub checkpoint: SinkCheckpoint,
    /// By the source's name, the columns of each key of the tables that exist.
    pub keys: HashMap<TableName, Vec<Vec<String>>>,
    /// By the source's name, the partitions of each table that the sink itself drops when they are lost.
    pub prunes: HashMap<TableName, BTreeSet<Attachment>>,
    pub(super) settings: PostgresSettings,
    /// Names the sink's row in `walmask.sinks`.
    pub(super) key: String,
    pub(super) source: (Endpoint, Address),
    /// The target that was inspected, of the several that its URL may list.
    pub(super) address: Address,
    pub(super) replica_role: bool,
    /// Whether the sink logs in as the owner role.
    pub(super) has_owner: bool,
    /// See [`super::sequences::own_range`].
    pub(super) own_range: Option<String>,
    pub(super) delegation: Delegation,
    pub(super) new_schemas: Vec<String>,
    pub(super) objects: Arc<ObjectPlan>,
    /// The source's objects as they were before the plan, if it is for all tables.
    pub(super) watch: SchemaWatch,
    /// The statements that relax the tables which walmask created earlier.
    pub(super) loosening: Vec<String>,
    /// By the source's name, for the tables that walmask creates.
    pub(super) designs: HashMap<TableName, Arc<TableDesign>>,
    /// The rows that other people's tables will get.
    pub(super) compared: Vec<Arc<Relation>>,
    /// Other people's tables whose rows a resync has just allowed to be replaced, by the source's name.
    pub(super) claimed: Vec<TableName>,
    /// The tables that a migration has made in the target before the source had it, by the source's name.
    pub(super) adopted: Vec<TableName>,
    /// The tables whose names a partition of one of walmask's still has, by the source's name.
    pub(super) detached: Vec<TableName>,
    /// Tells the target database from any other.
    pub(super) database: String,
    /// What committed before this in the source is older than the plan. `None` for a `copy`.
    pub(super) surveyed: Option<Lsn>,
    /// By the source's name, walmask's tables that differ from their designs, and those that the source no longer has.
    pub(super) outdated: Vec<TableName>,
    pub(super) gone: Vec<TableName>,
}

/// What a sink is to do to its tables once the stream has reached a plan.
#[derive(Default)]
pub struct Reshaping {
    pub(super) designs: Vec<Arc<TableDesign>>,
    /// `None` where only sequences have moved.
    pub(super) gone: Option<Vec<TableName>>,
    pub(super) objects: Option<Arc<ObjectPlan>>,
    /// The source's positions of sequences, by the target's names.
    pub(super) positions: Vec<(String, i64)>,
}

/// What a sink knew of the source's schema as it opened.
pub struct Opening {
    /// The tables that differed from it.
    pub outdated: Vec<TableName>,
    pub watch: SchemaWatch,
}

impl Reshaping {
    pub fn is_empty(&self) -> bool {
        self.designs.is_empty()
            && self.gone.as_ref().is_none_or(Vec::is_empty)
            && self.objects.is_none()
            && self.positions.is_empty()
    }

    /// Adds the sequences that have moved since the watch last gave them.
    pub async fn with_sequences(self, watch: &mut SchemaWatch, source: &Sql) -> Result<Self> {
        Ok(Self { positions: watch.moved_sequences(source).await?, ..self })
    }
}

impl ReplicaPlan {
    pub fn settings(&self) -> &PostgresSettings {
        &self.settings
    }

    /// For those of its tables that are wanted, by the source's names. Those that are gone stay if they are `spared`.
    pub fn reshaping(
        &self,
        is_wanted: impl Fn(&TableName) -> bool,
        spared: &BTreeSet<&TableName>,
        watch: &mut SchemaWatch,
    ) -> Reshaping {
        let designs = self.designs.iter().filter(|(name, design)| is_wanted(name) || design.is_hollow());
        watch.follow(&self.objects);
        watch.has_objects |= self.watch.has_objects;
        Reshaping {
            designs: designs.map(|(_, design)| design.clone()).collect(),
            gone: Some(self.gone.iter().filter(|name| !spared.contains(name)).cloned().collect()),
            objects: watch.has_objects.then(|| self.objects.clone()),
            positions: Vec::new(),
        }
    }

    /// What committed before this in the source is older than the plan.
    pub fn surveyed(&self) -> Lsn {
        self.surveyed.unwrap_or_default()
    }

    /// The tables that walmask creates, as a statement names them.
    pub(super) fn own_tables(&self) -> Vec<String> {
        self.designs.values().map(|design| design.target.sql()).collect()
    }

    /// Two sinks would wait for each other's locks on a table that both write.
    pub fn clash(&self, other: &Self, tables: &[DeliveredTable<'_>]) -> Option<Diagnostic> {
        let targets = |replica: &Self| {
            tables.iter().map(|it| replica.settings.target_name(&it.table.name)).collect::<BTreeSet<_>>()
        };
        let shared = targets(self)
            .intersection(&targets(other))
            .next()
            .cloned()
            .filter(|_| self.database == other.database)?;
        let message = format!("sinks {} and {} both write {shared}", other.settings.name, self.settings.name);
        Some(
            Diagnostic::error(Code::TargetMismatch, message, "give one another `url` or `remap`")
                .at(&self.settings.place),
        )
    }
}
