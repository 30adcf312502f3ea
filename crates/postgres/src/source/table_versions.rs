//! A quick look at whether a migration has touched some tables. The stream shows one only with a table's next change.

use tokio_postgres::Statement;
use walmask_core::diagnostic::Result;
use walmask_core::event::{Oid, Table};

use super::Visibility;
use crate::Sql;

const DOING: &str = "read the catalog";

/// Names, files, columns, partitions and enum labels. It waits for no lock.
const CHECKSUM: &str = "
    with recursive partitions(id, version) as (
        select inhrelid, xmin::text from pg_inherits where inhparent = any ($1::oid[])
        union select inhrelid, i.xmin::text from pg_inherits i join partitions on inhparent = id)
    select coalesce(bit_xor(hashtextextended(version, 0)), 0) from (
        select concat_ws(' ', oid, relnamespace, relname, relfilenode) from pg_class
        where oid = any ($1 || array(select id from partitions))
        union all select concat_ws(' ', attrelid, attnum, xmin) from pg_attribute where attrelid = any ($1) and attnum > 0
        union all select concat_ws(' ', id, version) from partitions
        union all select concat_ws(' ', oid, xmin) from pg_enum where oid = any ($2)) parts(version)";

/// It belongs to the connection that prepared it.
pub struct TableVersions(Statement);

impl TableVersions {
    pub async fn prepare(sql: &Sql) -> Result<Self> {
        Sql::call(DOING, sql.client.prepare(CHECKSUM)).await.map(Self)
    }

    /// Gives a checksum, and transactions whose work it covers.
    pub async fn read(&self, sql: &Sql, tables: &[&Table]) -> Result<(Visibility, i64)> {
        let columns = tables.iter().flat_map(|table| &table.columns);
        let labels: Vec<Oid> = columns.flat_map(|it| it.type_parts.iter().map(|part| part.0)).collect();
        let tables: Vec<Oid> = tables.iter().map(|table| table.oid).collect();
        let checksum = async { Sql::call(DOING, sql.client.query_one(&self.0, &[&tables, &labels])).await };
        let (seen, row) = tokio::try_join!(biased; Visibility::now(sql), checksum)?;
        Ok((seen, row.get(0)))
    }
}
