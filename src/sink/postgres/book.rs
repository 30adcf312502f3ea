//! The sink's row in the target's `walmask.sinks`.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};

use super::session::{Session, call, query};
use crate::config::PostgresSettings;
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::event::{ColumnNumber, Lsn, Position, TableName};
use crate::failpoint::{self, Point};
use crate::postgres::Sql;
use crate::sink::{Bookmark, Feed, Ledger, Mark};

const FORMAT_VERSION: i32 = 1;
const CREATE: &str = "
    CREATE TABLE walmask.sinks (
        name text PRIMARY KEY, format_version integer NOT NULL, epoch text NOT NULL,
        lsn pg_lsn NOT NULL, tables jsonb NOT NULL)";

#[derive(Default)]
pub struct Book {
    key: String,
    /// As it was last committed.
    pub ledger: Ledger,
    /// By the source's name.
    pub tables: BTreeMap<String, Placement>,
    committed_tables: Option<BTreeMap<String, Placement>>,
}

/// Where a source table went.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Placement {
    pub source: TableName,
    pub target: TableName,
    /// `None` for someone else's table, whose shape is never changed.
    pub created: Option<Created>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Created {
    /// The statements that made it, and a last, empty one if it has been altered since.
    pub definition: Vec<String>,
    /// The source's number of each column.
    pub columns: BTreeMap<String, ColumnNumber>,
}

impl Created {
    pub fn altered(&self, columns: BTreeMap<String, ColumnNumber>) -> Self {
        let made = self.definition.iter().filter(|statement| !statement.is_empty()).cloned();
        Self { definition: made.chain([String::new()]).collect(), columns }
    }
}

#[derive(Serialize, Deserialize)]
struct StoredTables {
    marks: BTreeMap<String, Mark>,
    placements: BTreeMap<String, Placement>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    bookmarks: BTreeMap<String, Bookmark>,
}

pub fn key(sink: &str, feed: Feed<'_>) -> String {
    format!("{}/{}/{sink}", feed.database, feed.slot)
}

pub async fn read_ledger(sql: &Sql, sink: &str, feed: Feed<'_>) -> Result<Ledger> {
    Ok(Book::read(sql, &key(sink, feed)).await?.ledger)
}

pub async fn exists(sql: &Sql) -> Result<bool> {
    let found = "select from pg_tables where schemaname = 'walmask' and tablename = 'sinks'";
    Ok(!query(sql, found, &[]).await?.is_empty())
}

impl Book {
    pub async fn open(sql: &Sql, key: &str) -> Result<Self> {
        if !exists(sql).await? {
            let has_schema =
                !query(sql, "select from pg_namespace where nspname = 'walmask'", &[]).await?.is_empty();
            let statements = format!("{}{CREATE}", if has_schema { "" } else { "CREATE SCHEMA walmask;" });
            call("create walmask.sinks", sql.client.batch_execute(&statements)).await?;
        }
        Self::read(sql, key).await
    }

    /// A table that has been dropped from the target counts as never copied.
    pub async fn read(sql: &Sql, key: &str) -> Result<Self> {
        let mut book = Self { key: key.to_owned(), ..Self::default() };
        let select = "select format_version, epoch, (lsn - '0/0')::int8, tables::text from walmask.sinks where name = $1";
        let found = if exists(sql).await? { query(sql, select, &[&key]).await?.pop() } else { None };
        let Some(row) = found else { return Ok(book) };
        let stored = serde_json::from_str(row.get(3)).ok().filter(|_| row.get::<_, i32>(0) == FORMAT_VERSION);
        let StoredTables { marks, placements, bookmarks } = stored.ok_or_else(|| {
            let message =
                format!("the row {key} in the target's walmask.sinks is damaged, or from a newer walmask");
            Diagnostic::error(
                Code::SinkFailed,
                message,
                "upgrade walmask, or delete that row and run `walmask resync --all`",
            )
        })?;
        let position = Position::between_transactions(Lsn(row.get::<_, i64>(2) as u64));
        (book.ledger, book.tables) =
            (Ledger { epoch: row.get(1), position, tables: marks, bookmarks }, placements);

        let tables = query(sql, "select schemaname::text, tablename::text from pg_tables", &[]).await?;
        let tables: HashSet<_> =
            tables.iter().map(|it| TableName { schema: it.get(0), name: it.get(1) }).collect();
        book.forget(|placement| !tables.contains(&placement.target));
        Ok(book)
    }

    /// A table that `remap` now sends elsewhere must be copied there.
    pub fn void_remapped(&mut self, settings: &PostgresSettings) {
        self.forget(|placement| settings.target_name(&placement.source) != placement.target);
    }

    fn forget(&mut self, is_void: impl Fn(&Placement) -> bool) {
        for (table, _) in self.tables.extract_if(.., |_, placement| is_void(placement)) {
            self.ledger.tables.remove(&table);
            self.ledger.bookmarks.remove(&table);
        }
    }

    pub fn created(&self, table: &TableName) -> Option<&Created> {
        self.tables.get(&table.to_string())?.created.as_ref()
    }

    pub fn place(&mut self, source: &TableName, target: TableName, created: Option<Created>) {
        self.tables.insert(source.to_string(), Placement { source: source.clone(), target, created });
    }

    /// Commits the open transaction together with the ledger.
    pub async fn commit(&mut self, session: &mut Session, ledger: &Ledger) -> Result<()> {
        let doing = "store the position";
        let lsn = ledger.position.lsn.to_string();
        let is_only_progress = self.committed_tables.as_ref() == Some(&self.tables)
            && (&self.ledger.epoch, &self.ledger.tables) == (&ledger.epoch, &ledger.tables);
        let advance =
            session.prepare(doing, "update walmask.sinks set lsn = $2::text::pg_lsn where name = $1").await?;
        if !is_only_progress
            || call(doing, session.sql.client.execute(&advance, &[&self.key, &lsn])).await? == 0
        {
            let tables = serde_json::json!(StoredTables {
                marks: ledger.tables.clone(),
                placements: self.tables.clone(),
                bookmarks: ledger.bookmarks.clone(),
            });
            let store = "insert into walmask.sinks values ($1, $2, $3, $4::text::pg_lsn, $5::text::jsonb) on conflict (name)
                         do update set format_version = $2, epoch = $3, lsn = excluded.lsn, tables = excluded.tables";
            call(
                doing,
                session
                    .sql
                    .client
                    .execute(store, &[&self.key, &FORMAT_VERSION, &ledger.epoch, &lsn, &tables.to_string()]),
            )
            .await?;
            (self.ledger.tables, self.committed_tables) = (ledger.tables.clone(), Some(self.tables.clone()));
            self.ledger.epoch.clone_from(&ledger.epoch);
        }
        failpoint::reach(Point::LedgerWritten);
        session.commit().await?;
        self.ledger.position = ledger.position;
        Ok(())
    }
}
