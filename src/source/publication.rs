use std::collections::{BTreeMap, BTreeSet};

use crate::diagnostic::Result;
use crate::event::{Oid, Table, TableName, quote_identifier};
use crate::postgres::{Server, Sql, quote_literal};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Publication {
    pub oid: Oid,
    /// Whether walmask made it for this slot. Anyone else's is never altered.
    pub managed: bool,
    pub via_root: bool,
    /// From Postgres 18 on, a table whose replica identity has a generated column takes no update unless it does.
    pub has_generated_columns: bool,
    /// The kinds of change that it leaves out.
    pub skips: Vec<String>,
    pub members: BTreeMap<Oid, Member>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Member {
    pub name: TableName,
    /// Its row in `pg_publication_rel`, or 0 if it is published with its schema or with all tables.
    pub membership: Oid,
    pub columns: Option<Vec<i16>>,
    /// As the server prints it.
    pub row_filter: Option<String>,
}

/// The comment by which walmask knows its own publication, even when the state is lost.
fn ownership_mark(slot: &str) -> String {
    format!("Managed by walmask for slot {slot}")
}

impl Publication {
    pub async fn read(sql: &Sql, server: &Server, name: &str, slot: &str) -> Result<Option<Self>> {
        let doing = "read the publication";
        let query = "
            select oid, coalesce(obj_description(oid, 'pg_publication') = $2, false), pubviaroot,
                   array_remove(array[case when not pubinsert then 'inserts' end, case when not pubupdate then 'updates' end,
                       case when not pubdelete then 'deletes' end, case when not pubtruncate then 'truncates' end], null),
                   coalesce(to_jsonb(p) ->> 'pubgencols' = 's', false)
            from pg_publication p where pubname = $1";
        let Some(row) = sql.query(doing, query, &[&name, &ownership_mark(slot)]).await?.pop() else {
            return Ok(None);
        };
        let oid: Oid = row.get(0);

        let (by_schema, columns, filter) = match server.major_version {
            ..15 => ("false", "null::int2[]", "null::text"),
            _ => (
                "exists (select from pg_publication_namespace where pnpubid = p.oid and pnnspid = n.oid)",
                "(select array_agg(number) from unnest(r.prattrs) number)",
                "case when not whole then pg_get_expr(r.prqual, r.prrelid) end",
            ),
        };
        let query = format!(
            "select c.oid, n.nspname::text, c.relname::text, coalesce(r.oid, 0), {columns}, {filter}
             from pg_publication p cross join pg_class c join pg_namespace n on n.oid = c.relnamespace
             cross join lateral (select p.puballtables or {by_schema}) w(whole)
             left join pg_publication_rel r on r.prpubid = p.oid and r.prrelid = c.oid
             where p.oid = $1 and c.relkind in ('r', 'p') and c.relpersistence = 'p' and (whole or r.oid is not null)"
        );
        let members = sql.query(doing, &query, &[&oid]).await?.into_iter().map(|row| {
            let name = TableName { schema: row.get(1), name: row.get(2) };
            (row.get(0), Member { name, membership: row.get(3), columns: row.get(4), row_filter: row.get(5) })
        });
        Ok(Some(Self {
            oid,
            managed: row.get(1),
            via_root: row.get(2),
            skips: row.get(3),
            has_generated_columns: row.get(4),
            members: members.collect(),
        }))
    }

    /// Whether it makes a table's updates and deletes need a replica identity.
    pub fn needs_identity(&self) -> bool {
        !["updates", "deletes"].iter().all(|kind| self.skips.iter().any(|skipped| skipped == kind))
    }
}

/// The statement that creates a publication of exactly these tables.
pub fn create_statement(name: &str, tables: &[&Table]) -> String {
    let tables = table_list(tables.iter().map(|table| &table.name)).map(|list| format!(" FOR TABLE {list}"));
    let (name, tables) = (quote_identifier(name), tables.unwrap_or_default());
    format!("CREATE PUBLICATION {name}{tables} WITH (publish_via_partition_root = true);")
}

/// `ONLY` keeps out the tables that inherit from these, which may have no replica identity.
fn table_list<'a>(tables: impl Iterator<Item = &'a TableName>) -> Option<String> {
    Some(tables.map(|table| format!("ONLY {}", table.sql())).collect::<Vec<_>>().join(", "))
        .filter(|it| !it.is_empty())
}

/// The statements that give walmask's publication exactly these tables; none if it has them or is someone else's.
pub fn changes(existing: Option<&Publication>, name: &str, slot: &str, tables: &[&Table]) -> String {
    let quoted = quote_identifier(name);
    let members = match existing {
        Some(publication) if publication.managed => &publication.members,
        Some(_) => return String::new(),
        None => {
            let mark = quote_literal(&ownership_mark(slot));
            return format!("{} COMMENT ON PUBLICATION {quoted} IS {mark};", create_statement(name, tables));
        }
    };
    let wanted: BTreeSet<_> = tables.iter().map(|table| table.oid).collect();
    let dropped = members.iter().filter(|(oid, _)| !wanted.contains(oid)).map(|(_, it)| &it.name);
    let added = tables.iter().filter(|it| !members.contains_key(&it.oid)).map(|it| &it.name);
    alter_statement(name, "DROP", dropped).into_iter().chain(alter_statement(name, "ADD", added)).collect()
}

/// What walmask's own publication needs on this server, after [`changes`]. It is set before any table needs it,
/// since a migration that adds a generated column would otherwise break that table's writes.
pub fn option_changes(existing: Option<&Publication>, name: &str, server: &Server) -> String {
    let lacks_it = existing.is_none_or(|it| it.managed && !it.has_generated_columns);
    if lacks_it && server.major_version >= 18 && !server.standby {
        generated_columns_statement(name)
    } else {
        String::new()
    }
}

pub fn generated_columns_statement(name: &str) -> String {
    format!("ALTER PUBLICATION {} SET (publish_generated_columns = stored);", quote_identifier(name))
}

pub fn alter_statement<'a>(
    name: &str,
    verb: &str,
    tables: impl Iterator<Item = &'a TableName>,
) -> Option<String> {
    Some(format!("ALTER PUBLICATION {} {verb} TABLE {};", quote_identifier(name), table_list(tables)?))
}

/// Runs statements as one transaction, which soon says so if a migration holds a table's lock.
pub async fn apply(sql: &Sql, changes: &str) -> Result<()> {
    sql.execute_on_tables("update the publication", &format!("set local lock_timeout = '5s'; {changes}"))
        .await
}

pub async fn remove(sql: &Sql, name: &str) -> Result<()> {
    sql.execute("drop the publication", &format!("DROP PUBLICATION IF EXISTS {}", quote_identifier(name)))
        .await
}
