//! Reads the rows that refer to listed keys, under a snapshot.

use walmask_core::diagnostic::Result;
use walmask_core::event::{Collation, Table};
use walmask_core::policy::subset::{KeyColumn, Link};

use super::key_match::KeyMatch;
use super::key_order::Key;
use super::snapshot::Snapshot;
use crate::Sql;

/// Whether the table, or each of its partitions, has an index that begins with the columns `$2`, in any order.
const IS_INDEXED: &str = "
    select coalesce(bool_and(exists (
        select from pg_index join pg_class i on i.oid = indexrelid join pg_am on pg_am.oid = i.relam
        where indrelid = leaf.oid and indisvalid and indpred is null and amname in ('btree', 'hash')
          and $2::text[] <@ array(select attname::text from pg_attribute, generate_series(0, cardinality($2) - 1) place
                                  where attrelid = leaf.oid and attnum = indkey[place] and place < indnkeyatts
                                    and attcollation = indcollation[place]))), true)
    from pg_class leaf
    where relkind <> 'p' and leaf.oid = any(array(select relid::oid from pg_partition_tree($1::oid)) || $1::oid)";

pub struct KeyLookup {
    matching: KeyMatch,
    /// Without an index, each list of keys takes a scan of the table.
    pub is_indexed: bool,
}

impl Snapshot {
    /// For the rows of `table` that refer to `parent` by one of its links.
    pub async fn key_lookup(&self, table: &Table, link: &Link, parent: &Table) -> Result<KeyLookup> {
        // Types are named as that path shows them.
        self.use_search_path(table).await?;
        let names: Vec<_> = link.columns.iter().map(|column| &column.name).collect();
        let has_index = self.sql.query_one("read the catalog", IS_INDEXED, &[&table.oid, &names]).await?;
        let mut pairs = link.columns.iter().zip(&link.parent_columns);
        Ok(KeyLookup {
            matching: KeyMatch::children(&self.sql, table.oid, link).await?,
            is_indexed: has_index.get(0)
                && pairs.all(|(own, key)| needs_no_cast((table, own), (parent, key))),
        })
    }
}

/// Whether a column is compared with its key as its index has it.
fn needs_no_cast((table, own): (&Table, &KeyColumn), (parent, key): (&Table, &KeyColumn)) -> bool {
    let Some((own, key)) = table.column(&own.name).zip(parent.column(&key.name)) else { return false };
    let types = [own, key].map(|it| &it.data_type.scalar);
    key.collation == Collation::Deterministic
        && (types[0].name == types[1].name
            || types.iter().all(|it| it.kind().is_integer())
            || types.iter().all(|it| ["text", "varchar"].contains(&&*it.name)))
}

impl KeyLookup {
    /// One condition for each of `parts` of the keys, on a table that the statement calls `source`.
    pub(super) fn conditions(&self, keys: &[Key], parts: usize) -> Vec<String> {
        let start = |part| keys.len() * part / parts;
        (0..parts)
            .map(|part| format!("and {}", self.matching.condition(start(part)..start(part + 1))))
            .collect()
    }

    /// Gives a transaction the keys. The planner takes any list for 200 keys, and might scan the table for each.
    pub(super) async fn prepare(&self, sql: &Sql, keys: &[Key]) -> Result<()> {
        let ruled_out = if self.is_indexed { "seqscan" } else { "nestloop" };
        sql.execute("follow a reference", &format!("set local enable_{ruled_out} = off")).await?;
        self.matching.set_values(sql, keys).await
    }
}
