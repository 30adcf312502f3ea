//! Why a relation cannot be streamed, where the list of tables would suggest another cause.

use std::collections::HashMap;

use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::{Identity, Oid, Table, TableName};

use crate::Sql;

const DOING: &str = "read the catalog";

/// A relation that a config may name, and that is no table of this database.
#[derive(Clone)]
pub struct NonTable {
    pub oid: Oid,
    pub name: TableName,
    /// With its article.
    pub kind: String,
    /// Whether `copy` reads it once `[source]` names it.
    pub is_copied: bool,
}

/// Why a table or partition has no replica identity, other than for want of a key.
#[derive(Clone, Copy)]
pub enum IdentityFault {
    DeferrableKey,
    SetToNothing,
    IndexDropped,
}

impl NonTable {
    pub async fn list(sql: &Sql) -> Result<Vec<Self>> {
        let query = "
            select nspname::text, relname::text,
                   case relkind when 'm' then 'a materialized view' when 'v' then 'a view'
                                when 'f' then 'a foreign table' else 'a sequence' end,
                   c.oid, relkind <> 'S' and not relispartition
            from pg_class c join pg_namespace n on n.oid = relnamespace
            where relkind in ('m', 'v', 'f', 'S') and nspname !~ '^pg_' and nspname <> 'information_schema'
            order by relkind = 'S', nspname, relname";
        let rows = sql.query(DOING, query, &[]).await?.into_iter();
        Ok(rows
            .map(|row| Self {
                name: TableName { schema: row.get(0), name: row.get(1) },
                kind: row.get(2),
                oid: row.get(3),
                is_copied: row.get(4),
            })
            .collect())
    }

    /// For a config that mentions it. `is_copy` tells whether that is read for `copy`.
    pub fn problem(&self, is_copy: bool) -> Diagnostic {
        let (why, remedy) = match (self.is_copied, is_copy) {
            (false, _) => {
                ("holds no rows of its own", "leave it out, and name the tables that hold its data")
            }
            (true, true) => (
                "is copied only if [source] names it",
                "add its name to `tables` under [source], or leave it out",
            ),
            (true, false) => (
                "Postgres publishes only tables",
                "`walmask copy` reads it if `tables` under [source] names it, and `walmask check --copy` checks that; \
                 for `run`, leave it out, and name the tables that hold its data",
            ),
        };
        Diagnostic::error(Code::UnknownTable, format!("{} is {}, and {why}", self.name, self.kind), remedy)
    }
}

/// For each plain table that needs one, the narrowest index that could be its replica identity.
pub async fn identity_indexes(sql: &Sql, tables: &[Table]) -> Result<HashMap<Oid, String>> {
    let lacking: Vec<_> =
        tables.iter().filter(|it| !it.partitioned && it.is_insert_only()).map(|it| it.oid).collect();
    let query = "
        select distinct on (indrelid) indrelid, relname::text from pg_index join pg_class c on c.oid = indexrelid
        where indrelid = any ($1) and indisunique and indimmediate and indisvalid and indpred is null and indexprs is null
          and not exists (select from pg_attribute
                          where attrelid = indrelid and attnum = any ((indkey::int2[])[0:indnkeyatts - 1])
                            and (not attnotnull or attgenerated <> ''))
        order by indrelid, indisprimary desc, indnkeyatts, relname";
    Ok(sql.query(DOING, query, &[&lacking]).await?.iter().map(|row| (row.get(0), row.get(1))).collect())
}

impl IdentityFault {
    pub async fn read(sql: &Sql, tables: &[Table]) -> Result<HashMap<Oid, Self>> {
        let members = tables.iter().flat_map(|table| {
            table.leaves.iter().map(|leaf| (leaf.oid, &leaf.identity)).chain([(table.oid, &table.identity)])
        });
        let lacking: Vec<_> = members.filter(|(_, it)| **it == Identity::None).map(|(oid, _)| oid).collect();
        let query = "
            select oid, relreplident::text,
                   exists (select from pg_index where indrelid = c.oid and indisprimary and not indimmediate)
            from pg_class c where oid = any ($1)";
        let faults = sql.query(DOING, query, &[&lacking]).await?.into_iter().filter_map(|row| {
            let fault = match (row.get(1), row.get(2)) {
                (_, true) => Self::DeferrableKey,
                ("n", _) => Self::SetToNothing,
                ("i", _) => Self::IndexDropped,
                _ => return None,
            };
            Some((row.get(0), fault))
        });
        Ok(faults.collect())
    }

    /// What completes "it has no replica identity, since", and what would give it one besides `FULL`.
    pub fn explain(self) -> (&'static str, &'static str) {
        const DEFAULT: &str = "set REPLICA IDENTITY DEFAULT if it has a primary key";
        match self {
            Self::DeferrableKey => (
                "its primary key is deferrable",
                "create the key again as NOT DEFERRABLE, set REPLICA IDENTITY USING INDEX to a unique index that is not",
            ),
            Self::SetToNothing => ("it is set to REPLICA IDENTITY NOTHING", DEFAULT),
            Self::IndexDropped => {
                ("the index of its REPLICA IDENTITY USING INDEX was dropped or is invalid", DEFAULT)
            }
        }
    }
}
