//! Has the tables that walmask created follow the source's schema.
//!
//! A plan is newer than the stream. So a table is loosened as soon as a plan comes, gets the columns that its rows
//! need, and is tightened once the stream has reached the plan. A table that cannot follow is backfilled.

mod builds;
mod columns;
mod loosen;
mod names;
mod partitions;
mod parts;
mod rows;
mod tighten;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

pub use builds::{Build, Builds};
pub use columns::has_type;
pub use names::{DISPLACED, free_names};
use parts::OwnPart;
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::{Field, Relation, TableName};

use super::backfill::{LockRetry, MOST_TABLES_AT_ONCE, TURN, is_lock_failure, queue_unrecorded};
use super::checkpoint_table::Placement;
use super::design::TableDesign;
use super::objects::Site;
use super::target::TargetTable;
use super::writer::ReplicaWriter;

/// Why the target has refused a statement, if it has.
pub type Refusal = Option<Diagnostic>;

/// What the stream has reached and the target has yet to get, by the source's names.
#[derive(Default)]
pub struct Due {
    designs: BTreeMap<TableName, Arc<TableDesign>>,
    gone: BTreeSet<TableName>,
    /// The columns that someone's view keeps from being dropped, which no row need try again.
    undropped: BTreeSet<(TableName, String)>,
    /// Those that have been made due for an object's sake.
    tried: BTreeSet<TableName>,
    lock_retry: LockRetry,
    /// Those that were gone and have been dropped, until the engine has heard of it.
    pub dropped: Vec<TableName>,
}

impl Due {
    pub fn add(&mut self, designs: Vec<Arc<TableDesign>>, gone: Vec<TableName>) {
        self.designs.extend(designs.into_iter().map(|design| (design.relation.name.clone(), design)));
        self.gone = BTreeSet::from_iter(gone);
        self.tried.clear();
    }

    /// For tables that may not be able to follow. Each is tried once for a plan.
    pub fn add_once<'a>(&mut self, designs: impl Iterator<Item = &'a Arc<TableDesign>>) {
        for design in designs.filter(|it| self.tried.insert(it.relation.name.clone())) {
            self.designs.insert(design.relation.name.clone(), design.clone());
        }
    }

    pub fn is_empty(&self) -> bool {
        self.designs.is_empty() && self.gone.is_empty()
    }

    pub fn includes(&self, table: &TableName) -> bool {
        self.designs.contains_key(table)
    }

    /// For a table that has changed again.
    pub fn forget(&mut self, table: &TableName) {
        self.designs.remove(table);
        self.gone.remove(table);
    }

    /// Rows of a newer shape must not be followed by an older one.
    pub fn note_shape(&mut self, relation: &Relation) {
        let shape = |field: &Field| (field.name.clone(), field.source.number, field.data_type.to_string());
        let designed = self.designs.get(&relation.name).map(|design| &design.relation.fields);
        if designed.is_some_and(|fields| fields.iter().map(shape).ne(relation.fields.iter().map(shape))) {
            self.forget(&relation.name);
        }
    }
}

/// Whether the target has refused a statement for what the table is or holds.
pub fn is_misfit(problem: &Diagnostic) -> bool {
    let class = problem.sqlstate.as_deref().and_then(|state| state.get(..2));
    problem.code == Code::TargetRejected && matches!(class, Some("0A" | "22" | "23" | "2B" | "42" | "54"))
}

/// Has one of walmask's tables backfilled if the problem is a misfit.
pub fn rebuild(source: &TableName, problem: Diagnostic) -> Diagnostic {
    if !is_misfit(&problem) && problem.code != Code::TargetStale {
        return problem;
    }
    stale(source, &problem.message)
}

fn stale(source: &TableName, why: &str) -> Diagnostic {
    let message = format!("the copy of {source} no longer fits, and is backfilled: {why}");
    Diagnostic::error(Code::TargetStale, message, "nothing to do").in_table(source)
}

fn warn_of_missing_part(table: &TableName, part: &OwnPart, why: &str) {
    let message = format!("{table} goes without {}: {why}", part.name);
    Diagnostic::warning(Code::TargetLeftOut, message, "a resync of the table adds it").log();
}

impl ReplicaWriter {
    pub fn is_outdated(&self, design: &TableDesign) -> bool {
        self.checkpoint_table.is_outdated(design)
    }

    /// Runs a statement that the target may refuse without harm to the open transaction.
    pub async fn try_altering(&mut self, statement: &str) -> Result<Refusal> {
        self.session.run_deferred_checks().await?;
        self.session.begin_attempt().await?;
        let result = self.session.execute(statement).await;
        self.session.end_attempt(result.is_ok()).await?;
        self.tables.clear();
        // It may hold the value that a new column has in older rows.
        match result.map_err(Diagnostic::without_sql) {
            Err(problem) if !is_misfit(&problem) => Err(problem),
            result => Ok(result.err()),
        }
    }

    /// Does some of what is due, between source transactions.
    pub async fn follow(&mut self) -> Result<()> {
        let busy = self.beside_builds();
        let is_free = |name: &&TableName| !busy.contains(name);
        let designs: Vec<_> =
            self.due.designs.keys().filter(is_free).take(MOST_TABLES_AT_ONCE).cloned().collect();
        // A renamed table's readers keep the old copy until the new one is there.
        let awaits_new =
            self.awaited.iter().any(|it| !self.checkpoint_table.tables.contains_key(&it.to_string()));
        let gone: Vec<_> =
            self.due.gone.iter().filter(|_| !awaits_new).take(MOST_TABLES_AT_ONCE).cloned().collect();
        let began = Instant::now();
        for name in designs.iter().chain(&gone) {
            if began.elapsed() > TURN || !self.due.lock_retry.is_due() {
                break;
            }
            let table = self.replica.settings.target_name(name);
            // A backfill brings its own design.
            let has_work = !self.awaited.contains(name)
                && self.checkpoint_table.created(name).is_some()
                && self.due.designs.get(name).is_none_or(|design| self.is_outdated(design))
                && TargetTable::read(&self.session.sql, &table).await?.is_some();
            if has_work && !self.try_locking(&table).await? {
                break;
            }
            match self.due.designs.get(name).cloned() {
                Some(design) if design.is_hollow() => self.follow_hollow(&design, has_work).await?,
                Some(design) if has_work => self.tighten(&design).await?,
                None if has_work => self.drop_gone(name, &table).await?,
                _ => {}
            }
            self.objects.touch();
            if !self.builds.includes(name) {
                self.due.forget(name);
                queue_unrecorded(self, name);
            }
        }
        Ok(())
    }

    /// A table without rows has no backfill to fall back on, and is made anew instead.
    async fn follow_hollow(&mut self, design: &TableDesign, is_outdated: bool) -> Result<()> {
        let source = &design.relation.name;
        if is_outdated {
            match self.tighten(design).await {
                Err(problem) if problem.code == Code::TargetStale => {
                    self.drop_gone(source, &design.target).await?
                }
                result => return result,
            }
        }
        let is_planned = self.replica.designs.get(source).is_some_and(|it| it.is_hollow());
        if is_planned
            && !self.awaited.contains(source)
            && TargetTable::read(&self.session.sql, &design.target).await?.is_none()
        {
            self.session.run_deferred_checks().await?;
            self.create(source).await?;
            self.create_indexes().await?;
        }
        Ok(())
    }

    /// The tables that have a build, or a foreign key with one that has. Altering them may stop it.
    fn beside_builds(&self) -> BTreeSet<&TableName> {
        let placements = || self.checkpoint_table.tables.values();
        let mut busy = BTreeSet::new();
        for built in placements().filter(|it| self.builds.includes(&it.source)) {
            let refers = |from: &Placement, to: &Placement| {
                from.foreign_keys.values().any(|it| it.references == to.target)
            };
            let joined = placements().filter(|it| refers(it, built) || refers(built, it));
            busy.extend(joined.chain([built]).map(|it| &it.source));
        }
        busy
    }

    /// Readers and the stream do not queue for long behind a reader of the table.
    async fn try_locking(&mut self, table: &TableName) -> Result<bool> {
        let lock =
            format!("{}; LOCK TABLE {}; {}", self.due.lock_retry.limit(), table.sql(), LockRetry::NO_LIMIT);
        match self.try_altering(&lock).await {
            Err(problem) if is_lock_failure(&problem) => {
                if self.due.lock_retry.fail() {
                    tracing::info!("the new definition of {table} waits for its readers in the target");
                }
                Ok(false)
            }
            result => {
                self.due.lock_retry = LockRetry::default();
                result.map(|_| true)
            }
        }
    }

    /// What others have attached to the table keeps it.
    pub async fn drop_gone(&mut self, source: &TableName, table: &TableName) -> Result<()> {
        // `remap` may have given it to the table's new name.
        if self.checkpoint_table.tables.values().any(|it| it.target == *table && it.source != *source) {
            self.checkpoint_table.unplace(source);
            self.due.dropped.push(source.clone());
            return Ok(());
        }
        self.builds.stop(&self.session, source).await?;
        self.drop_own_keys(|from, _, key| from == source || key.references == *table).await?;
        let target = TargetTable::read(&self.session.sql, table).await?;
        let Some((target, created)) = target.zip(self.checkpoint_table.created(source)) else {
            return Ok(());
        };
        let (attached, mut is_dropped) = (self.find_foreign_object(&target, created, false).await?, false);
        if attached.is_none() {
            let lifted = self.lift(target.oid, Site::Table).await?;
            is_dropped = self.try_altering(&format!("DROP TABLE {}", table.sql())).await?.is_none();
            self.put_back(lifted).await?;
        }
        if is_dropped {
            tracing::info!("{table} is dropped from the target, since the source no longer has {source}");
            self.checkpoint_table.unplace(source);
            self.due.dropped.push(source.clone());
        } else {
            let message = format!(
                "the source no longer has {source}, but other objects depend on its copy {table}{}",
                attached.map(|it| format!(": {}", it.trim_end())).unwrap_or_default()
            );
            Diagnostic::warning(Code::TargetLeftOut, message, "drop them and the table in the target").log();
        }
        Ok(())
    }
}
