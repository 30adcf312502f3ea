//! Deletes the rows whose keys are not on a list, in the copy's transaction.

use std::pin::pin;
use std::sync::Arc;

use futures_util::SinkExt;

use crate::config::PostgresSettings;
use crate::diagnostic::{Code, Result};
use crate::event::{Relation, TableName, quote_identifier};
use crate::format::copy_text;
use crate::mask::Masked;
use crate::sink::postgres::session::{FREE_PLANS, KEYED_PLANS, call, connect, diagnose, query};
use crate::sink::postgres::{PostgresExtract, TargetTable, Writer};

/// Has each field of `keys` as text in a column `n<field>`.
fn key_list(keys: &Relation) -> String {
    format!("pg_temp.walmask_keys_{}", keys.oid)
}

impl PostgresExtract {
    /// It rightly takes as long as the table is large.
    pub async fn count_rows(settings: &PostgresSettings, table: &TableName) -> Result<u64> {
        let sql = connect(settings).await?;
        let Some(target) = TargetTable::read(&sql, &settings.target_name(table)).await? else { return Ok(0) };
        let count = sql.client.query_one(&format!("select count(*) from {}", target.only()), &[]).await;
        let count = count.map_err(|error| diagnose(&format!("count {}", target.name), &error))?;
        Ok(count.get::<_, i64>(0).unsigned_abs())
    }

    pub fn begin_keys(&mut self, keys: &Relation) -> Result<()> {
        let columns: Vec<_> = (0..keys.fields.len()).map(|field| format!("n{field} text")).collect();
        let create = format!("CREATE TABLE {} ({}) ON COMMIT DROP", key_list(keys), columns.join(", "));
        self.prepared()?.run(async |writer| {
            writer.session.define(&create).await.map_err(|problem| match problem.code {
                Code::MissingPrivilege => problem
                    .with_remedy("grant the sink's role TEMPORARY on the target's database")
                    .without_sql(),
                _ => problem,
            })
        })
    }

    /// Gives how many they are.
    pub fn list_keys(&mut self, keys: &Masked) -> Result<u64> {
        let mut data = Vec::new();
        for image in keys.changes.iter().filter_map(|change| change.new) {
            copy_text::write_row(&keys.columns, image, &mut data);
        }
        let statement = format!("COPY {} FROM STDIN", key_list(&keys.relation));
        self.prepared()?.run(async |writer| {
            let copy = async {
                let mut copy = pin!(writer.session.sql.client.copy_in(&statement).await?);
                copy.send(bytes::Bytes::from(data)).await?;
                copy.finish().await.map(drop)
            };
            call(&format!("list the keys of {}", keys.relation.name), copy).await
        })?;
        Ok(keys.changes.len() as u64)
    }

    /// Counts the rows that are not listed, and may delete them.
    pub fn settle_unlisted(
        &mut self,
        relation: &Arc<Relation>,
        keys: &Relation,
        deletes: bool,
    ) -> Result<u64> {
        let (mut count, mut postponed) = (0, None);
        self.prepared()?.run(async |writer| {
            let (table, list) = (writer.table(relation).await?, key_list(keys));
            let columns = keys.fields.iter().filter_map(|field| table.target.column(&field.name));
            let equal = columns.enumerate().map(|(field, column)| {
                format!("t.{} = u.n{field}::{}", quote_identifier(&column.name), column.cast_type)
            });
            let equal = equal.collect::<Vec<_>>().join(" AND ");
            let unlisted = format!("{} t WHERE NOT EXISTS (SELECT FROM {list} u WHERE {equal})", table.target.only());
            writer.session.define(&format!("ANALYZE {list}")).await?;

            // A row that refers to one of them may be about to refer to another.
            let referred = "select from pg_constraint
                            where confrelid = $1 and current_setting('session_replication_role') <> 'replica'";
            let is_due = deletes && query(&writer.session.sql, referred, &[&table.target.oid]).await?.is_empty();
            let verb = if is_due { "DELETE" } else { "SELECT" };
            count = writer.scan(&format!("{verb} FROM {unlisted}")).await?;
            if deletes && !is_due && count > 0 {
                postponed = Some(format!("DELETE FROM {unlisted}"));
                return Ok(());
            }
            writer.session.define(&format!("DROP TABLE {list}")).await
        })?;
        self.postponed.extend(postponed);
        Ok(count)
    }
}

impl Writer {
    /// Runs them as one statement, so that no foreign key among the tables sees half of it.
    pub async fn delete_postponed(&mut self, deletes: &[String]) -> Result<()> {
        let parts: Vec<_> =
            deletes.iter().enumerate().map(|(index, it)| format!("d{index} AS ({it})")).collect();
        if !parts.is_empty() {
            self.scan(&format!("WITH {} SELECT", parts.join(", "))).await?;
        }
        Ok(())
    }

    /// Runs a statement that reads whole tables, and gives its number of rows.
    async fn scan(&mut self, statement: &str) -> Result<u64> {
        self.session.define(FREE_PLANS).await?;
        let rows = self.session.sql.client.execute(statement, &[]).await;
        let rows = rows.map_err(|error| diagnose("delete the rows that are gone", &error))?;
        self.session.define(KEYED_PLANS).await?;
        Ok(rows)
    }
}
