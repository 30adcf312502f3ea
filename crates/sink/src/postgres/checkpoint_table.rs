//! The sink's row in the target's `walmask.sinks`.
//!
//! With thousands of tables that row has megabytes, and a backfill changes it at every commit. So a sink with many
//! tables keeps the entries that have changed of late in a second row, which overrides the first.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde::{Deserialize, Serialize};
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::{Attachment, ColumnNumber, Lsn, Position, Relation, TableName};
use walmask_io::failpoint::{self, Point};
use walmask_postgres::Sql;

use super::backfill::PendingKey;
use super::design::TableDesign;
use super::follow::DISPLACED;
use super::objects::Records;
use super::partitions::Tree;
use super::session::{Session, call, query};
use crate::settings::PostgresSettings;
use crate::{IncrementalCursor, SinkCheckpoint, SinkContext, SubsetVersion, TableSync};

const FORMAT_VERSION: i32 = 1;
/// Keeps a walmask that would overlook the second row from reading the first.
const SPLIT_FORMAT_VERSION: i32 = 2;
/// How many tables the second row may have.
const MOST_RECENT: usize = 200;
const STORING: &str = "store the position";
const CREATE: &str = "
    CREATE TABLE walmask.sinks (
        name text PRIMARY KEY, format_version integer NOT NULL, epoch text NOT NULL,
        lsn pg_lsn NOT NULL, tables jsonb NOT NULL)";

#[derive(Default)]
pub struct CheckpointTable {
    key: String,
    /// As it was last committed.
    pub checkpoint: SinkCheckpoint,
    /// By the source's name.
    pub tables: BTreeMap<String, Placement>,
    pending_keys: Vec<PendingKey>,
    /// The tables whose entries in the first row are outdated. `None` if all of that row must be written.
    recent: Option<BTreeSet<String>>,
    /// Whether more than the position waits to be stored.
    is_changed: bool,
}

/// Where a source table went.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Placement {
    pub source: TableName,
    pub target: TableName,
    /// `None` for someone else's table, whose shape is never changed.
    pub created: Option<Created>,
    /// By name, those that walmask has added or is adding.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub foreign_keys: BTreeMap<String, OwnKey>,
    /// For someone else's table, the source's number of each column that its rows have values in.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub filled: BTreeMap<String, ColumnNumber>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct OwnKey {
    /// By the target's name.
    pub references: TableName,
    pub statement: String,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Created {
    /// The statements that made it, and a last, empty one if it has been altered since.
    pub definition: Vec<String>,
    /// The source's number of each column.
    pub columns: BTreeMap<String, ColumnNumber>,
    /// Those that walmask has never given a value.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub empty: BTreeSet<ColumnNumber>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub partitions: BTreeSet<TableName>,
    /// The source's partitions whose rows it may have.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub leaves: BTreeSet<Attachment>,
}

impl Created {
    pub fn altered(mut self) -> Self {
        self.definition.retain(|statement| !statement.is_empty());
        self.definition.push(String::new());
        self
    }

    pub fn is_empty(&self, column: &str) -> bool {
        self.columns.get(column).is_some_and(|number| self.empty.contains(number))
    }

    pub fn note_partitions(&mut self, tree: &Tree) {
        self.partitions.extend(tree.partitions.iter().map(|it| it.name.clone()));
        self.leaves.extend(tree.attachments());
    }

    pub fn has_partition(&self, name: &TableName) -> bool {
        self.partitions.contains(name) || name.name.starts_with(DISPLACED)
    }
}

#[derive(Serialize, Deserialize)]
struct StoredTables {
    #[serde(rename = "marks")]
    syncs: BTreeMap<String, TableSync>,
    placements: BTreeMap<String, Placement>,
    #[serde(rename = "bookmarks", default, skip_serializing_if = "BTreeMap::is_empty")]
    cursors: BTreeMap<String, IncrementalCursor>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pending_keys: Vec<PendingKey>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    subset: Option<SubsetVersion>,
}

fn recent_key(key: &str) -> String {
    format!("{key} (recent)")
}

pub fn key(sink: &str, context: SinkContext<'_>) -> String {
    format!("{}/{}/{sink}", context.database, context.slot)
}

pub async fn read_checkpoint(sql: &Sql, sink: &str, context: SinkContext<'_>) -> Result<SinkCheckpoint> {
    Ok(CheckpointTable::read(sql, &key(sink, context)).await?.checkpoint)
}

/// What the target goes without, each with why.
pub async fn read_left_out(
    sql: &Sql,
    sink: &str,
    context: SinkContext<'_>,
) -> Result<BTreeMap<String, String>> {
    Ok(Records::read(sql, &key(sink, context)).await?.left_out)
}

pub async fn exists(sql: &Sql) -> Result<bool> {
    let found = "select from pg_tables where schemaname = 'walmask' and tablename = 'sinks'";
    Ok(!query(sql, found, &[]).await?.is_empty())
}

impl CheckpointTable {
    pub async fn create(sql: &Sql) -> Result<()> {
        if !exists(sql).await? {
            let has_schema =
                !query(sql, "select from pg_namespace where nspname = 'walmask'", &[]).await?.is_empty();
            let statements = format!("{}{CREATE}", if has_schema { "" } else { "CREATE SCHEMA walmask;" });
            call("create walmask.sinks", sql.client.batch_execute(&statements)).await?;
        }
        Ok(())
    }

    /// A table that has been dropped from the target counts as never copied.
    pub async fn read(sql: &Sql, key: &str) -> Result<Self> {
        let mut checkpoint_table = Self { key: key.to_owned(), ..Self::default() };
        let select =
            "select name, format_version, epoch, (lsn - '0/0')::int8, tables::text from walmask.sinks
                      where name in ($1, $2) order by name <> $1";
        let rows = if exists(sql).await? {
            query(sql, select, &[&key, &recent_key(key)]).await?
        } else {
            Vec::new()
        };
        let Some(first) = rows.first().filter(|row| row.get::<_, &str>(0) == key) else {
            return Ok(checkpoint_table);
        };
        checkpoint_table.checkpoint.epoch = first.get(2);
        checkpoint_table.checkpoint.position =
            Position::between_transactions(Lsn(first.get::<_, i64>(3) as u64));
        for row in &rows {
            let is_known = [FORMAT_VERSION, SPLIT_FORMAT_VERSION].contains(&row.get(1));
            let stored: StoredTables =
                serde_json::from_str(row.get(4)).ok().filter(|_| is_known).ok_or_else(|| {
                    let message = format!(
                        "the row {key} in the target's walmask.sinks is damaged, or from a newer walmask"
                    );
                    Diagnostic::error(
                        Code::SinkFailed,
                        message,
                        "upgrade walmask, or delete that row and run `walmask resync --all`",
                    )
                })?;
            checkpoint_table.checkpoint.tables.extend(stored.syncs);
            checkpoint_table.checkpoint.cursors.extend(stored.cursors);
            checkpoint_table.tables.extend(stored.placements);
            checkpoint_table.pending_keys = stored.pending_keys;
            checkpoint_table.checkpoint.subset = stored.subset;
        }

        let tables = query(sql, "select schemaname::text, tablename::text from pg_tables", &[]).await?;
        let tables: HashSet<_> =
            tables.iter().map(|it| TableName { schema: it.get(0), name: it.get(1) }).collect();
        checkpoint_table.forget(|placement| !tables.contains(&placement.target));
        Ok(checkpoint_table)
    }

    /// A table that `remap` now sends elsewhere must be copied there.
    pub fn forget_remapped(&mut self, settings: &PostgresSettings) {
        self.forget(|placement| settings.target_name(&placement.source) != placement.target);
    }

    fn forget(&mut self, is_gone: impl Fn(&Placement) -> bool) {
        for (table, _) in self.tables.extract_if(.., |_, placement| is_gone(placement)) {
            match self.checkpoint.tables.get_mut(&table) {
                // Its new rows are in the load table, and only the old ones are gone.
                Some(sync) if sync.backfill.is_some() => sync.replaces = None,
                _ => drop(self.checkpoint.tables.remove(&table)),
            }
            self.checkpoint.cursors.remove(&table);
        }
    }

    pub fn created(&self, table: &TableName) -> Option<&Created> {
        self.tables.get(&table.to_string())?.created.as_ref()
    }

    pub fn place(&mut self, source: &TableName, target: TableName, created: Option<Created>) {
        let earlier = self.tables.get(&source.to_string());
        let (foreign_keys, filled) =
            earlier.map(|it| (it.foreign_keys.clone(), it.filled.clone())).unwrap_or_default();
        self.store_placement(Placement { source: source.clone(), target, created, foreign_keys, filled });
    }

    pub fn amend(&mut self, source: &TableName, change: impl FnOnce(&mut Placement)) {
        if let Some(mut placement) = self.tables.get(&source.to_string()).cloned() {
            change(&mut placement);
            self.store_placement(placement);
        }
    }

    pub fn note_filled(&mut self, relation: &Relation) {
        if self.created(&relation.name).is_none() {
            let numbers = relation.fields.iter().filter_map(|it| Some((it.name.clone(), it.source.number?)));
            self.amend(&relation.name, |placement| placement.filled = numbers.collect());
        }
    }

    pub fn unplace(&mut self, source: &TableName) {
        self.tables.remove(&source.to_string());
        self.checkpoint.tables.remove(&source.to_string());
        (self.recent, self.is_changed) = (None, true);
    }

    /// Whether walmask has created the table, and would now create it otherwise.
    pub fn is_outdated(&self, design: &TableDesign) -> bool {
        self.tables.get(&design.relation.name.to_string()).is_some_and(|placement| {
            let own = placement.foreign_keys.values().map(|key| &key.statement);
            let has_keys =
                BTreeSet::from_iter(own) == design.foreign_keys.iter().map(|key| &key.statement).collect();
            placement.created.as_ref().is_some_and(|created| !has_keys || *created != design.created())
        })
    }

    fn store_placement(&mut self, placement: Placement) {
        let source = placement.source.clone();
        if self.tables.get(&source.to_string()) != Some(&placement) {
            if let Some(recent) = &mut self.recent {
                recent.insert(source.to_string());
            }
            self.tables.insert(source.to_string(), placement);
            self.is_changed = true;
        }
    }

    pub fn pending_keys(&self) -> &[PendingKey] {
        &self.pending_keys
    }

    pub fn pending_keys_mut(&mut self) -> &mut Vec<PendingKey> {
        self.is_changed = true;
        &mut self.pending_keys
    }

    /// Commits an open transaction that has none of the stream's rows.
    pub async fn commit_unmoved(&mut self, session: &mut Session) -> Result<()> {
        if self.is_changed {
            self.commit(session, &self.checkpoint.clone()).await
        } else {
            session.commit().await
        }
    }

    /// Commits the open transaction together with the checkpoint.
    pub async fn commit(&mut self, session: &mut Session, checkpoint: &SinkCheckpoint) -> Result<()> {
        self.note(checkpoint);
        let advance = session
            .prepare(STORING, "update walmask.sinks set lsn = $2::text::pg_lsn where name = $1")
            .await?;
        let lsn = checkpoint.position.lsn.to_string();
        let has_row = call(STORING, session.sql.client.execute(&advance, &[&self.key, &lsn])).await? > 0;
        let is_split = self.checkpoint.tables.len() > MOST_RECENT;
        match self.recent.as_ref().filter(|_| has_row) {
            Some(_) if !self.is_changed => {}
            Some(recent) if is_split && recent.len() <= MOST_RECENT => {
                let stored = self.stored(|table| recent.contains(table));
                self.store(session, &recent_key(&self.key), SPLIT_FORMAT_VERSION, &stored, &lsn).await?;
            }
            _ => {
                let version = if is_split { SPLIT_FORMAT_VERSION } else { FORMAT_VERSION };
                self.store(session, &self.key, version, &self.stored(|_| true), &lsn).await?;
                let delete = session.prepare(STORING, "delete from walmask.sinks where name = $1").await?;
                call(STORING, session.sql.client.execute(&delete, &[&recent_key(&self.key)])).await?;
                self.recent = Some(BTreeSet::new());
            }
        }
        failpoint::reach(Point::CheckpointWritten);
        session.commit().await?;
        (self.checkpoint.position, self.is_changed) = (checkpoint.position, false);
        Ok(())
    }

    /// Takes over all of the checkpoint but its position, and notes what has changed.
    fn note(&mut self, checkpoint: &SinkCheckpoint) {
        let own = &mut self.checkpoint;
        let has_lost_one = !own.tables.keys().eq(checkpoint.tables.keys())
            && own.tables.keys().any(|table| !checkpoint.tables.contains_key(table));
        if has_lost_one || (&own.epoch, &own.cursors) != (&checkpoint.epoch, &checkpoint.cursors) {
            (*own, self.recent) = (SinkCheckpoint { position: own.position, ..checkpoint.clone() }, None);
        }
        self.is_changed |= std::mem::replace(&mut own.subset, checkpoint.subset.clone()) != own.subset;
        if own.tables == checkpoint.tables {
            return;
        }
        for (table, sync) in &checkpoint.tables {
            if own.tables.get(table) != Some(sync) {
                own.tables.insert(table.clone(), sync.clone());
                if let Some(recent) = &mut self.recent {
                    recent.insert(table.clone());
                }
            }
        }
        self.is_changed = true;
    }

    fn stored(&self, includes: impl Fn(&String) -> bool) -> StoredTables {
        fn pick<T: Clone>(
            all: &BTreeMap<String, T>,
            includes: impl Fn(&String) -> bool,
        ) -> BTreeMap<String, T> {
            all.iter()
                .filter(|(table, _)| includes(table))
                .map(|(table, it)| (table.clone(), it.clone()))
                .collect()
        }
        StoredTables {
            syncs: pick(&self.checkpoint.tables, &includes),
            placements: pick(&self.tables, &includes),
            cursors: pick(&self.checkpoint.cursors, &includes),
            pending_keys: self.pending_keys.clone(),
            subset: self.checkpoint.subset.clone(),
        }
    }

    async fn store(
        &self,
        session: &Session,
        name: &str,
        version: i32,
        tables: &StoredTables,
        lsn: &str,
    ) -> Result<()> {
        let store = "insert into walmask.sinks values ($1, $2, $3, $4::text::pg_lsn, $5::text::jsonb) on conflict (name)
                     do update set format_version = $2, epoch = $3, lsn = excluded.lsn, tables = excluded.tables";
        let (epoch, tables) = (&self.checkpoint.epoch, serde_json::json!(tables).to_string());
        call(STORING, session.sql.client.execute(store, &[&name, &version, epoch, &lsn, &tables]))
            .await
            .map(drop)
    }
}
