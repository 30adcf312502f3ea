//! Draws rows from all over a table without scanning it.

use walmask_core::diagnostic::Result;
use walmask_core::event::{Relation, Table, quote_identifier};

use super::{SearchPaths, Sql};

/// A view or a foreign table has no pages, so this many of its first rows stand for one,
const ROWS_A_PAGE: f64 = 50.0;
/// and beyond this many rows it is not measured.
const COUNTED_ROWS: i64 = 3000;

/// A table and its size, from which `TABLESAMPLE` clauses are made.
pub struct TableSampler<'a> {
    table: &'a Table,
    /// Of the table, or of all its partitions.
    pub pages: f64,
}

impl<'a> TableSampler<'a> {
    /// Measures the files, since the planner's estimate may be stale, or missing in a table that was never analysed.
    pub async fn measure(sql: &Sql, doing: &str, table: &'a Table) -> Result<Self> {
        if !table.kind.is_stored() {
            let count =
                format!("select count(*) from (select from {} limit {COUNTED_ROWS}) first", table.name.sql());
            let rows: i64 = sql.query_one(doing, &count, &[]).await?.get(0);
            return Ok(Self {
                table,
                pages: if rows < COUNTED_ROWS { rows as f64 / ROWS_A_PAGE } else { f64::INFINITY },
            });
        }
        let size =
            "select coalesce(sum(pg_relation_size(leaf)), 0)::float8 / current_setting('block_size')::int
                    from unnest($1::oid[]) leaf";
        let leaves: Vec<_> = table.leaves.iter().map(|leaf| leaf.oid).collect();
        Ok(Self { table, pages: sql.query_one(doing, size, &[&leaves]).await?.get(0) })
    }

    /// What follows `FROM` in a query that reads about this many pages, and the same ones each time.
    pub fn clause(&self, pages: f64) -> String {
        if !self.table.kind.is_stored() {
            let (columns, name) = (self.table.readable_columns(), self.table.name.sql());
            return format!("(select {columns} from {name} limit {}) first", (pages * ROWS_A_PAGE).ceil());
        }
        let percent = 100.0 * pages / self.pages.max(pages);
        let only = if self.table.partitioned { "" } else { "only" };
        format!("{only} {} tablesample system ({percent}) repeatable (0)", self.table.name.sql())
    }
}

/// Starts a query on the fields of `relation`, and reads no row.
///
/// # Errors
/// The outer one if the connection is lost, and the inner one if the query fails.
pub async fn try_query(sql: &Sql, table: &Table, relation: &Relation) -> Result<Result<()>> {
    let doing = &format!("read {}", table.name);
    let columns: Vec<_> = relation.fields.iter().map(|field| quote_identifier(&field.name)).collect();
    sql.execute(doing, "begin read only").await?;
    SearchPaths::read(sql, &[table]).await?.apply(sql, table).await?;
    let tried =
        sql.execute(doing, &format!("select {} from {} limit 0", columns.join(", "), table.name.sql())).await;
    sql.execute(doing, "rollback").await?;
    Ok(tried.map_err(|problem| problem.in_table(&table.name)))
}
