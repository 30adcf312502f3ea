//! Reads what the choice of objects needs from the source.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use walmask_core::diagnostic::Result;
use walmask_core::event::{Oid, TableName, quote_identifier};
use walmask_postgres::Sql;

use super::catalog::{Side, read_all};
use super::graph::Graph;
use super::object::{Kind, PG_CLASS};
use super::selection::{HIDDEN_VALUE, Presence, Selection, SourceObjects, SourceTable};

const DOING: &str = "read the schema's objects";
const SAMPLED_ROWS: usize = 1000;
/// A shorter value is in many a text by chance.
const SHORTEST_VALUE: usize = 5;

const TABLES: &str = "
    select c.oid, nspname::text, relname::text, coalesce(pg_partition_root(c.oid)::oid, c.oid), coalesce(names, '{}'), coalesce(types, '{}')
    from pg_class c join pg_namespace n on n.oid = relnamespace
    left join (select attrelid, array_agg(attname::text order by attnum), array_agg(atttypid order by attnum) from pg_attribute
               where attrelid >= 16384 and attnum > 0 and not attisdropped group by 1) a(oid, names, types) on a.oid = c.oid
    where c.oid >= 16384 and (relkind in ('r', 'p') or relkind = 'f' and relispartition) and nspname !~ '^(pg_|walmask$)'
      and not exists (select from pg_depend where (classid, objid, deptype) = ('pg_class'::regclass, c.oid, 'e'))";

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

/// The coordinate systems that a user has added to PostGIS, as the statement that adds them.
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
    pub async fn read(source: &Sql, presences: HashMap<Oid, Presence>) -> Result<Self> {
        let (objects, mut graph, mut tables) =
            (read_all(source, Side::Source).await?, Graph::default(), HashMap::new());
        if !objects.is_empty() {
            graph = Graph::read(source, None).await?;
            for row in source.query(DOING, TABLES, &[]).await? {
                let columns =
                    row.get::<_, Vec<String>>(4).into_iter().zip(row.get::<_, Vec<Oid>>(5)).collect();
                let name = TableName { schema: row.get(1), name: row.get(2) };
                tables.insert(row.get(0), SourceTable { name, root: row.get(3), columns });
            }
        }
        Ok(Self { objects, graph, tables, presences })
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

    /// Leaves out the comments that quote a hidden value from the first rows of their table. No value leaves the server.
    pub(super) async fn sift_comments(
        &self,
        source: &Sql,
        selection: &mut Selection,
        is_harmless: &dyn Fn(&TableName) -> bool,
    ) -> Result<()> {
        let mut by_table: BTreeMap<Oid, Vec<usize>> = BTreeMap::new();
        for (place, reach) in selection.wanted.iter().filter(|it| self.objects[it.0].kind() == Kind::Comment)
        {
            reach.tables.iter().for_each(|&table| by_table.entry(table).or_default().push(*place));
        }
        let mut quoting = BTreeSet::new();
        for (oid, places) in by_table {
            let Some(table) = self.tables.get(&oid).filter(|it| !is_harmless(&it.name)) else { continue };
            let readable = "select attname::text from pg_attribute where attrelid = $1 and attname = any ($2)
                                                                    and has_column_privilege(attrelid, attnum, 'select')";
            let hidden: Vec<_> = self.hidden_columns(table).map(|it| &it.0).collect();
            let readable = if hidden.is_empty() {
                Vec::new()
            } else {
                source.query(DOING, readable, &[&oid, &hidden]).await?
            };
            let values: Vec<_> = readable
                .iter()
                .map(|it| format!("left({}::text, 200)", quote_identifier(it.get(0))))
                .collect();
            if values.is_empty() {
                continue;
            }
            let select = format!(
                "select distinct place from (select array[{}] from {} limit {SAMPLED_ROWS}) sampled(hidden), unnest(hidden) value,
                                            unnest($1::text[]) with ordinality comment(text, place)
                 where length(value) >= {SHORTEST_VALUE} and strpos(text, value) > 0",
                values.join(", "),
                table.name.sql()
            );
            let texts: Vec<_> = places.iter().map(|&it| self.objects[it].members.concat()).collect();
            match source.query(DOING, &select, &[&texts]).await {
                Ok(found) => {
                    quoting.extend(found.iter().filter_map(|it| places.get(it.get::<_, i64>(0) as usize - 1)))
                }
                Err(problem) if problem.code.is_transient() => return Err(problem),
                Err(_) => quoting.extend(places),
            }
        }
        selection.wanted.retain(|(place, _)| !quoting.contains(place));
        selection
            .left_out
            .extend(quoting.into_iter().map(|it| (self.objects[it].key.clone(), HIDDEN_VALUE.to_owned())));
        Ok(())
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

/// The statement that gives the target the coordinate systems which a user has added to the source's PostGIS.
pub async fn coordinate_systems(source: &Sql) -> Result<Option<String>> {
    let Some(row) = source.query(DOING, COORDINATE_SYSTEMS, &[]).await?.pop() else { return Ok(None) };
    let (table, condition): (&str, &str) = (row.get(0), row.get(1));
    let select = format!(
        "select 'INSERT INTO ' || $1 || ' VALUES ' || string_agg(format('(%s, %L, %L, %L, %L)', srid::int, auth_name, auth_srid, srtext, proj4text), ', ')
                || ' ON CONFLICT DO NOTHING' from {table} {condition}"
    );
    Ok(source.query_one(DOING, &select, &[&table]).await?.get(0))
}
