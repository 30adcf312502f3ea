//! Reads what the choice of objects needs from the source.

use std::collections::{HashMap, HashSet};

use walmask_core::diagnostic::Result;
use walmask_core::event::{Oid, TableName};
use walmask_postgres::Sql;

use super::catalog::{Side, read_all};
use super::graph::Graph;
use super::object::{Kind, PG_CLASS};
use super::selection::{Presence, SourceObjects, SourceTable};

const DOING: &str = "read the schema's objects";

const TABLES: &str = "
    select c.oid, nspname::text, relname::text, coalesce(pg_partition_root(c.oid)::oid, c.oid), coalesce(names, '{}'), coalesce(types, '{}')
    from pg_class c join pg_namespace n on n.oid = relnamespace
    left join (select attrelid, array_agg(attname::text order by attnum), array_agg(atttypid order by attnum) from pg_attribute
               where attrelid >= 16384 and attnum > 0 and not attisdropped group by 1) a(oid, names, types) on a.oid = c.oid
    where c.oid >= 16384 and (relkind in ('r', 'p') or relkind = 'f' and relispartition or c.oid = any ($1)) and nspname !~ '^(pg_|walmask$)'
      and (c.oid = any ($1) or not exists (select from pg_depend where (classid, objid, deptype) = ('pg_class'::regclass, c.oid, 'e')))";

/// Whether the role may read each sequence, and each column that draws from it or owns it.
const SEQUENCE_USES: &str = "
    select seqrelid, has_sequence_privilege(seqrelid, 'select, usage'), coalesce(attrelid, 0), attname::text
    from pg_sequence left join lateral (
        select refobjid, refobjsubid from pg_depend where (classid, objid, refclassid) = ('pg_class'::regclass, seqrelid, 'pg_class'::regclass)
        union
        select adrelid, adnum from pg_depend join pg_attrdef f on classid = 'pg_attrdef'::regclass and objid = f.oid
        where (refclassid, refobjid) = ('pg_class'::regclass, seqrelid)) used(owner, number) on true
    left join pg_attribute on (attrelid, attnum) = (owner, number)
    where seqrelid = any ($1)";

/// PostGIS's table of coordinate systems, and the condition on those that a user has added.
const COORDINATE_SYSTEMS: &str = "
    select extconfig[1]::regclass::text, extcondition[1] from pg_extension
    where extname = 'postgis' and has_table_privilege(extconfig[1], 'select')";

#[derive(Clone, Copy, Default)]
pub struct SequenceUse {
    /// Its bounds and its position are then values that the column may have.
    pub feeds_hidden: bool,
    pub feeds_any: bool,
    pub is_readable: bool,
}

impl SourceObjects {
    /// `views` are the views and foreign tables whose rows are delivered. The target has them as tables, so it gets
    /// neither their definitions nor what only those need.
    pub async fn read(source: &Sql, presences: HashMap<Oid, Presence>, views: &[Oid]) -> Result<Self> {
        let (mut objects, mut graph, mut tables) =
            (read_all(source, Side::Source).await?, Graph::default(), HashMap::new());
        if !objects.is_empty() {
            graph = Graph::read(source, None).await?;
            for row in source.query(DOING, TABLES, &[&views]).await? {
                let columns =
                    row.get::<_, Vec<String>>(4).into_iter().zip(row.get::<_, Vec<Oid>>(5)).collect();
                let name = TableName { schema: row.get(1), name: row.get(2) };
                tables.insert(row.get(0), SourceTable { name, root: row.get(3), columns });
            }
        }
        objects.retain(|it| !views.iter().any(|&view| it.address == (PG_CLASS, view) || it.relation == view));
        views.iter().for_each(|&view| graph.forget_definition(view));
        Ok(Self { objects, graph, tables, presences, quoting: HashSet::new() })
    }

    pub(super) async fn sequence_uses(&self, source: &Sql) -> Result<HashMap<Oid, SequenceUse>> {
        let sequences = self.objects.iter().filter(|it| it.kind() == Kind::Sequence);
        let (oids, mut uses): (Vec<_>, HashMap<Oid, SequenceUse>) =
            (sequences.map(|it| it.address.1).collect(), HashMap::new());
        if !oids.is_empty() {
            for row in source.query(DOING, SEQUENCE_USES, &[&oids]).await? {
                let (own, column) = (uses.entry(row.get(0)).or_default(), row.get::<_, Option<&str>>(3));
                let is_hidden = |table| self.hidden_columns(table).any(|it| Some(&*it.0) == column);
                own.feeds_hidden |= self.tables.get(&row.get(2)).is_some_and(is_hidden);
                own.feeds_any |= column.is_some();
                own.is_readable = row.get::<_, Option<bool>>(1).unwrap_or_default();
            }
        }
        Ok(uses)
    }

    /// The names of the relations that `remap` may move, each with the root of a partition.
    pub async fn relations(&self, source: &Sql) -> Result<Vec<(TableName, Option<TableName>)>> {
        let select = "select c.oid, nspname::text, relname::text from pg_class c join pg_namespace n on n.oid = relnamespace
                      where c.oid >= 16384 and relkind not in ('c', 't')
                        and not exists (select from pg_depend where (classid, objid, deptype) = ($1, c.oid, 'e'))";
        let rows = source.query(DOING, select, &[&PG_CLASS]).await?;
        let root = |oid: Oid| {
            self.tables.get(&oid).filter(|it| it.root != oid).and_then(|it| self.tables.get(&it.root))
        };
        let named = |row: &tokio_postgres::Row| TableName { schema: row.get(1), name: row.get(2) };
        Ok(rows.iter().map(|row| (named(row), root(row.get(0)).map(|it| it.name.clone()))).collect())
    }
}

/// The coordinate systems that a user has added to the source's PostGIS, as a `VALUES` list.
pub async fn coordinate_systems(source: &Sql) -> Result<Option<String>> {
    let Some(row) = source.query(DOING, COORDINATE_SYSTEMS, &[]).await?.pop() else { return Ok(None) };
    let (table, condition): (&str, &str) = (row.get(0), row.get(1));
    let select = format!(
        "select 'VALUES ' || string_agg(format('(%s, %L, %L, %L, %L)', srid::int, auth_name, auth_srid, srtext, proj4text), ', ')
                from {table} {condition}"
    );
    Ok(source.query_one(DOING, &select, &[]).await?.get(0))
}
