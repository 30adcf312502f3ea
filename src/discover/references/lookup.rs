//! The queries that test a guess on a sample. One that fails or takes too long finds nothing.

use walmask_core::diagnostic::Result;
use walmask_core::event::{Table, TableColumn, quote_identifier};
use walmask_postgres::{Sql, TableSampler};

use crate::discover::sample::BEGIN;

const PAGES: f64 = 64.0;
const VALUES: usize = 100;
const LONGEST_KIND: usize = 200;
const DOING: &str = "look for references";

#[derive(Clone, Copy, Default)]
pub struct Hits {
    /// The distinct values that were sampled.
    pub values: usize,
    /// How many of them the key has.
    pub found: usize,
}

/// Looks sampled values of a column up in a key. Only the counts leave the server.
pub async fn hits(
    sql: &Sql,
    (table, column): (&Table, &TableColumn),
    (target, key): (&Table, &TableColumn),
    only: Option<(&TableColumn, &str)>,
) -> Result<Hits> {
    // Its own `=` is not on the search path, and any other would scan the table for each value.
    if key.data_type.scalar.name == "citext" {
        return Ok(Hits::default());
    }
    let (column, key) = (quote_identifier(&column.name), quote_identifier(&key.name));
    let kind = only.map_or("''".to_owned(), |(kind, _)| format!("{}::text", quote_identifier(&kind.name)));
    let target = format!("{}{}", if target.partitioned { "" } else { "only " }, target.name.sql());
    on_sample(sql, table, async |from| {
        let query = format!(
            "select count(*), count((select true from {target} target where target.{key} = drawn.value limit 1))
             from (select value from (select distinct {column} from {from} where {column} is not null and {kind} = $1) seen(value)
                   order by random() limit {VALUES}) drawn"
        );
        let row = sql.query_one(DOING, &query, &[&only.map_or("", |(_, value)| value)]).await?;
        Ok(Hits { values: row.get::<_, i64>(0) as usize, found: row.get::<_, i64>(1) as usize })
    })
    .await
}

/// The distinct values of a column in a sample, in order.
pub async fn kinds(sql: &Sql, table: &Table, column: &TableColumn) -> Result<Vec<String>> {
    let name = quote_identifier(&column.name);
    on_sample(sql, table, async |from| {
        let query = format!(
            "select distinct left({name}::text collate \"C\", {LONGEST_KIND}) from {from}
             where {name} is not null order by 1 limit {VALUES}"
        );
        Ok(sql.query(DOING, &query, &[]).await?.iter().map(|row| row.get(0)).collect())
    })
    .await
}

/// Gives `read` what follows `FROM`. Only a lost connection is an error.
async fn on_sample<T: Default>(
    sql: &Sql,
    table: &Table,
    read: impl AsyncFnOnce(String) -> Result<T>,
) -> Result<T> {
    sql.execute(DOING, BEGIN).await?;
    let found = async { read(TableSampler::measure(sql, DOING, table).await?.clause(PAGES)).await }.await;
    sql.execute(DOING, "rollback").await?;
    Ok(found.unwrap_or_default())
}
