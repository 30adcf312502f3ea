//! Reads tables as they were at one moment.

use std::collections::{HashMap, HashSet};
use std::pin::Pin;
use std::sync::Arc;

use futures_util::{FutureExt, StreamExt};
use tokio_postgres::CopyOutStream;

use super::wire::{MAX_ROW_BYTES, is_beyond_the_server, row_too_large};
use super::{BATCH_BYTES, BATCH_ROWS, BatchBuilder};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::event::moment::now_micros;
use crate::event::{Batch, Lsn, Origin, Position, Relation, Table, quote_identifier};
use crate::postgres::catalog::{self, Listed};
use crate::postgres::{ServerError, Sql, quote_literal, within_stall};

/// Large tables are read in ranges of this many pages, 128 MB by default, so that no statement runs for long.
const RANGE_PAGES: i64 = 16_384;

pub struct Snapshot {
    sql: Sql,
    /// The origin of a reset; rows count on from it.
    pub origin: Origin,
}

impl Snapshot {
    /// Starts a transaction on `sql`, under the named snapshot or else a new one, and locks the tables.
    pub async fn begin(sql: Sql, exported: Option<&str>, lsn: Lsn, tables: &[&Table]) -> Result<Self> {
        let mut statements = "begin isolation level repeatable read read only;".to_owned();
        statements.extend(exported.map(|name| format!("set transaction snapshot {};", quote_literal(name))));
        statements += "set local lock_timeout = '50s';";
        // LOCK TABLE would need a privilege on the whole table, where one on its columns is enough to copy it.
        statements.extend(tables.iter().map(|table| format!("select from {} limit 0;", from_clause(table))));
        sql.execute_on_tables("lock the tables to copy", &statements).await?;
        let origin = Origin {
            position: Position::between_transactions(lsn),
            written_at: lsn,
            transaction: None,
            micros: now_micros(),
        };
        Ok(Self { sql, origin })
    }

    /// Checks that the tables are as they were planned, both under the snapshot and now that they are locked.
    /// A table that was rewritten in between would look empty, and a renamed column would get the wrong rule.
    pub async fn confirm_unchanged(&self, latest: &Sql, tables: &[&Table]) -> Result<()> {
        let oids: HashSet<_> = tables.iter().map(|table| table.oid).collect();
        let describe = async |sql: &Sql| {
            let listed = catalog::list(sql).await?;
            let listed: Vec<&Listed> = listed.iter().filter(|table| oids.contains(&table.oid)).collect();
            let found = catalog::describe(sql, &listed).await?;
            Result::<_>::Ok(found.into_iter().map(|table| (table.oid, table)).collect::<HashMap<_, _>>())
        };
        let (then, now) = (describe(&self.sql).await?, describe(latest).await?);
        let is_unchanged = |planned: &Table| {
            let Some((then, now)) = then.get(&planned.oid).zip(now.get(&planned.oid)) else { return false };
            then.leaves == now.leaves
                && [then, now].iter().all(|it| it.name == planned.name && it.columns == planned.columns)
        };
        let Some(table) = tables.iter().find(|table| !is_unchanged(table)) else { return Ok(()) };
        let message = format!("{} changed just as its copy began", table.name);
        Err(Diagnostic::error(Code::CatalogChanged, message, "nothing to do: the copy starts again"))
    }

    /// Reads the fields of `relation`. `row_filter` is a publication's, and `limit` a number of rows.
    pub async fn read(
        &self,
        table: &Table,
        relation: &Arc<Relation>,
        row_filter: Option<&str>,
        limit: Option<u64>,
    ) -> Result<TableReader<'_>> {
        let doing = format!("copy {}", table.name);
        // The partitions are looked up afresh, since one may have come since the table was planned.
        let size = "select max(pg_relation_size(member)) / current_setting('block_size')::int8,
                           has_column_privilege($1::oid, 'ctid', 'select')
                    from (select relid from pg_partition_tree($1::oid) union select $1::oid) tree(member)";
        let size = self.sql.query_one(&doing, size, &[&table.oid]).await?;
        // A role that was granted only some columns may not read `ctid`.
        let (pages, may_split): (i64, bool) = (size.get(0), size.get(1));

        let columns: Vec<_> = relation.fields.iter().map(|field| quote_identifier(&field.name)).collect();
        let select = format!(
            "select {} from {} where {}",
            columns.join(", "),
            from_clause(table),
            row_filter.unwrap_or("true")
        );
        let endings = match limit {
            Some(rows) => vec![format!("limit {rows}")],
            None if pages <= RANGE_PAGES || !may_split => vec![String::new()],
            None => (0..pages)
                .step_by(RANGE_PAGES as usize)
                .map(|page| format!("and ctid >= '({page},0)' and ctid < '({},0)'", page + RANGE_PAGES))
                .collect(),
        };
        let statements: Vec<_> =
            endings.iter().map(|ending| format!("copy ({select} {ending}) to stdout")).collect();
        Ok(TableReader {
            sql: &self.sql,
            doing,
            statements: statements.into_iter(),
            copying: None,
            builder: BatchBuilder::new(relation.clone()),
            origin: self.origin,
        })
    }
}

/// A table that inherits from this one is copied under its own name.
fn from_clause(table: &Table) -> String {
    format!("{}{}", if table.partitioned { "" } else { "only " }, table.name.sql())
}

pub struct TableReader<'a> {
    sql: &'a Sql,
    doing: String,
    statements: std::vec::IntoIter<String>,
    copying: Option<Pin<Box<CopyOutStream>>>,
    builder: BatchBuilder,
    origin: Origin,
}

impl TableReader<'_> {
    pub async fn next_batch(&mut self) -> Result<Option<Batch>> {
        let mut bytes = 0;
        while self.builder.rows() < BATCH_ROWS && bytes < BATCH_BYTES {
            let Some(copying) = &mut self.copying else {
                let Some(statement) = self.statements.next() else { break };
                self.copying =
                    Some(Box::pin(Sql::call(&self.doing, self.sql.client.copy_out(&statement)).await?));
                continue;
            };
            // Most rows are waiting already, and need no timer.
            let line = match copying.next().now_or_never() {
                Some(line) => line,
                None => within_stall(&self.doing, copying.next()).await?,
            };
            let table = &self.builder.relation().name;
            let diagnose = |error| match ServerError::of(&error) {
                Some(error) if is_beyond_the_server(&error) => row_too_large(table),
                _ => Sql::diagnose(&self.doing, &error).in_table(table),
            };
            match line.transpose().map_err(diagnose)? {
                None => self.copying = None,
                Some(line) if line.len() > MAX_ROW_BYTES => return Err(row_too_large(table)),
                Some(line) => {
                    bytes += line.len();
                    self.origin.position.ordinal += 1;
                    self.builder.push_copied(self.origin, &line)?;
                }
            }
        }
        (self.builder.rows() > 0).then(|| self.builder.take()).transpose()
    }
}
