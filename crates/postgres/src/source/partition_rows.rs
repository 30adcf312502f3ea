//! Looks into partitions for what the stream of their root does not show.

use tokio_postgres::types::FromSqlOwned;
use walmask_core::diagnostic::Result;
use walmask_core::event::{Leaf, Oid, TableName};

use crate::{Sql, stall};

const DOING: &str = "look into a partition";

/// Whether a partition may have a row that is older than its attachment, and so is in no change of its root.
///
/// Transaction ids do not show the order of commits, so any row may be, unless one transaction created and attached
/// it. Then such a row has a command between the two. Whatever sets `xmax` overwrites `cmin`. An update hides a row's
/// age too, but delivers the row, except for its TOAST values.
pub(super) async fn came_with_rows(sql: &Sql, leaf: &Leaf) -> bool {
    if leaf.is_born_attached {
        return false;
    }
    let has_older_row = format!(
        "with attachments as (
            select i.cmin::text::int8 as attached, i.xmax <> '0' as is_unsure,
                   (select cmin::text::int8 from pg_attribute a
                    where attrelid = $1::oid and attnum = -1 and a.xmin = i.xmin and a.xmax = '0') as created
            from pg_partition_ancestors($1::oid) above join pg_inherits i on i.inhrelid = above)
         select exists (select from only {} r, attachments a
                        where a.is_unsure or a.created is null or r.xmax <> '0'
                           or r.cmin::text::int8 between a.created + 1 and a.attached - 1)
                or coalesce((select pg_relation_size(reltoastrelid) > 0 from pg_class where oid = $1), false)",
        leaf.name.sql()
    );
    let may_hold = async |query: &str| ask(sql, (leaf.oid, &leaf.name), query).await.unwrap_or(true);
    may_hold("select pg_relation_size($1::oid) > 0").await && may_hold(&has_older_row).await
}

/// How many of a partition's rows one of `writers` wrote, up to `limit`. Only those count that meet the publication's
/// `row_filter`. Gives `None` in doubt.
pub async fn rows_written_by(
    sql: &Sql,
    leaf: &Leaf,
    writers: &[u32],
    row_filter: Option<&str>,
    limit: u64,
) -> Option<u64> {
    let writers: Vec<_> = writers.iter().map(|id| format!("xmin = '{id}'")).collect();
    let query = format!(
        "select count(*) from (select from only {} where tableoid = $1 and ({}) and ({}) limit {limit}) found",
        leaf.name.sql(),
        writers.join(" or "),
        row_filter.unwrap_or("true")
    );
    ask::<i64>(sql, (leaf.oid, &leaf.name), &query).await?.try_into().ok()
}

/// Whether a table surely has no row that meets a condition.
pub async fn has_no_row(sql: &Sql, table: (Oid, &TableName), condition: &str) -> bool {
    let query =
        format!("select not exists (select from {} where $1::oid > 0 and ({condition}))", table.1.sql());
    ask(sql, table, &query).await.unwrap_or(false)
}

/// The one value of a query that has the table's OID for `$1`. Gives `None` if the table is locked or may not be read,
/// if the answer is slow to come, or if its name has passed to another.
async fn ask<T: FromSqlOwned>(sql: &Sql, (oid, name): (Oid, &TableName), query: &str) -> Option<T> {
    let begin = format!(
        "begin read only; set local lock_timeout = '1s'; set local statement_timeout = {}; set local row_security = off",
        stall().as_millis() / 2
    );
    let answer: Result<Option<T>> = async {
        sql.execute(DOING, &begin).await?;
        let row = sql.query_one(DOING, query, &[&oid]).await?;
        // Asked second, since the table that was read is now locked, and cannot be renamed.
        let is_same = "select to_regclass($2)::oid is not distinct from $1";
        let is_same: bool = sql.query_one(DOING, is_same, &[&oid, &name.sql()]).await?.get(0);
        Ok(row.get::<_, Option<T>>(0).filter(|_| is_same))
    }
    .await;
    let _ = sql.execute(DOING, "rollback").await;
    answer.ok()?
}
