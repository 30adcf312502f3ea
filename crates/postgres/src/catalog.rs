//! Reads tables from the catalog. Nothing here locks a user's table, so a migration cannot hold it up.
//! Callers run it in a repeatable-read transaction, so that the answers agree.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use tokio_postgres::Row;
use walmask_core::diagnostic::Result;
use walmask_core::event::{
    CatalogReference, Collation, ForeignKey, Identity, Leaf, MissingValue, Oid, RelationKind, Renumbering,
    Table, TableColumn, TableName, UniqueKey,
};
use walmask_core::policy::Selection;

use super::{Sql, Types, derivation};

const DOING: &str = "read the catalog";
/// The answers take several times as much memory as the tables that they describe.
const TABLES_AT_ONCE: usize = 500;

/// A table or partition, without its details.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Listed {
    pub oid: Oid,
    pub name: TableName,
    /// The nearest first; for a partition, the last is its root.
    pub ancestors: Vec<TableName>,
    pub is_partition: bool,
}

impl Listed {
    pub fn lineage(&self) -> impl Iterator<Item = &TableName> {
        std::iter::once(&self.name).chain(&self.ancestors)
    }
}

/// Every user table and partition, by name.
pub async fn list(sql: &Sql) -> Result<Vec<Listed>> {
    list_kinds(sql, "rp", "").await
}

/// The relations with one of the `relkind`s in `kinds`. Their ancestors may also have one of those in `above`.
async fn list_kinds(sql: &Sql, kinds: &str, above: &str) -> Result<Vec<Listed>> {
    let query = r"
        select c.oid, n.nspname::text, c.relname::text, c.relispartition,
               array(select inhparent from pg_inherits where inhrelid = c.oid order by inhseqno), strpos($1, c.relkind::text) > 0
        from pg_class c join pg_namespace n on n.oid = c.relnamespace
        where strpos($1::text || $2::text, c.relkind::text) > 0 and n.nspname !~ '^pg_' and n.nspname <> 'information_schema'
        order by n.nspname, c.relname";
    let rows = sql.query(DOING, query, &[&kinds, &above]).await?;
    let by_oid: HashMap<Oid, &Row> = rows.iter().map(|row| (row.get(0), row)).collect();
    let listed = rows.iter().filter(|row| row.get(5)).map(|row| {
        let mut lineage = vec![row];
        let mut next = 0;
        while let Some(child) = lineage.get(next) {
            let parents: Vec<Oid> = child.get(4);
            lineage.extend(parents.iter().filter_map(|parent| by_oid.get(parent).copied()));
            next += 1;
        }
        let ancestors = lineage[1..].iter().map(|row| name(row, 1)).collect();
        Listed { oid: row.get(0), name: name(row, 1), ancestors, is_partition: row.get(3) }
    });
    Ok(listed.collect())
}

/// Like [`list`], with the views, materialized views and foreign tables that `selection` names.
pub async fn list_with_views(sql: &Sql, selection: &Selection) -> Result<Vec<Listed>> {
    let (mut listed, mut views) = (list(sql).await?, named_views(sql, selection).await?);
    if !views.is_empty() {
        listed.append(&mut views);
        listed.sort_by(|one, other| one.name.cmp(&other.name));
    }
    Ok(listed)
}

/// No glob or regular expression selects one. Nor does a table's name, which may match a view in another case.
pub async fn named_views(sql: &Sql, selection: &Selection) -> Result<Vec<Listed>> {
    let mut views = list_views(sql).await?;
    let mut names: Vec<_> = selection.tables.iter().filter(|it| it.is_literal()).collect();
    names.retain(|name| views.iter().any(|view| name.matches(&view.name)));
    if !names.is_empty() {
        let tables = list(sql).await?;
        names.retain(|name| !tables.iter().any(|table| name.matches(&table.name)));
    }
    views.retain(|view| names.iter().any(|name| name.matches(&view.name)));
    Ok(views)
}

/// Every view, materialized view and foreign table. A foreign partition is read with its root.
pub(crate) async fn list_views(sql: &Sql) -> Result<Vec<Listed>> {
    let mut views = list_kinds(sql, "vmf", "rp").await?;
    views.retain(|view| !view.is_partition);
    Ok(views)
}

/// The relations whose rows the views among `tables` may show, unless they are among `tables` too.
pub(crate) async fn other_bases(sql: &Sql, tables: &[Table]) -> Result<Vec<Table>> {
    let roots: HashSet<_> = tables.iter().flat_map(|it| &it.derivation.bases).map(|it| it.root).collect();
    if roots.is_empty() {
        return Ok(Vec::new());
    }
    let listed = [list(sql).await?, list_views(sql).await?].concat();
    let read: HashSet<_> = listed.iter().filter(|it| roots.contains(&it.oid)).map(|it| &it.name).collect();
    let known: HashSet<_> = tables.iter().map(|it| it.oid).collect();
    let others = listed.iter().filter(|it| !it.is_partition && !known.contains(&it.oid));
    describe(sql, &Vec::from_iter(others.filter(|it| it.lineage().any(|name| read.contains(name))))).await
}

/// Like [`describe`], for any number of tables. It gives `known` itself if that is what it finds.
pub(crate) async fn describe_again(
    sql: &Sql,
    listed: &[&Listed],
    known: &Arc<[Table]>,
) -> Result<Arc<[Table]>> {
    let (mut same, mut others) = (0, Vec::new());
    for listed in listed.chunks(TABLES_AT_ONCE) {
        let tables = describe(sql, listed).await?;
        if others.is_empty() && known[same..].starts_with(&tables) {
            same += tables.len();
        } else {
            // A clone has no spare room.
            others.extend_from_slice(&tables);
        }
    }
    let is_same = same == known.len() && others.is_empty();
    Ok(if is_same { known.clone() } else { known[..same].iter().cloned().chain(others).collect() })
}

/// The details of listed tables that are not partitions, in the same order.
pub async fn describe(sql: &Sql, listed: &[&Listed]) -> Result<Vec<Table>> {
    let oids: Vec<_> = listed.iter().map(|table| table.oid).collect();
    let grouped = async |query: &str| {
        let mut groups: HashMap<Oid, Vec<Row>> = HashMap::new();
        for row in sql.query(DOING, query, &[&oids]).await? {
            groups.entry(row.get(0)).or_default().push(row);
        }
        Result::<_>::Ok(groups)
    };
    let (members, columns) = (grouped(MEMBERS).await?, grouped(COLUMNS).await?);
    let (unique_keys, foreign_keys) = (grouped(UNIQUE_KEYS).await?, grouped(FOREIGN_KEYS).await?);
    let mut types = Types::default();
    types.load(sql, columns.values().flatten().map(|row| row.get("type"))).await?;

    let (missing, definitions) = (grouped(MISSING_VALUES).await?, grouped(DEFINITIONS).await?);
    let type_parts = grouped(TYPE_PARTS).await?;

    let table = |listed: &&Listed| {
        let oid = listed.oid;
        let column = |row: &Row| {
            let is_own = |it: &&Row| it.get::<_, &str>(1) == row.get::<_, &str>("name");
            let parts = rows(&type_parts, oid).filter(is_own);
            TableColumn {
                missing: rows(&missing, oid).find(is_own).map(|it| MissingValue(it.get(2))),
                type_parts: parts.map(|it| (it.get(2), it.get::<_, i64>(3) as u32)).collect(),
                ..column(row, &types)
            }
        };
        let root = rows(&members, oid).find(|row| row.get::<_, Oid>("member") == oid)?;
        let is_dropped = |row: &&Row| row.get::<_, bool>("dropped");
        let holders = || rows(&members, oid).filter(|row| !row.get::<_, bool>("partitioned"));
        let lacks_wal = |row: &&Row| !kind(row).is_stored() || !row.get::<_, bool>("logged");
        Some(Table {
            oid,
            name: listed.name.clone(),
            kind: kind(root),
            derivation: <_>::default(),
            populated: root.get("populated"),
            ancestors: listed.ancestors.clone(),
            partitioned: root.get("partitioned"),
            logged: root.get("logged"),
            from_extension: root.get("from_extension"),
            owned: root.get("owned"),
            reachable: root.get("reachable"),
            row_security: root.get("row_security"),
            identity: identity(root),
            columns: rows(&columns, oid).filter(|row| !is_dropped(row)).map(column).collect(),
            dropped_columns: rows(&columns, oid).filter(is_dropped).map(|row| row.get("number")).collect(),
            unique_keys: rows(&unique_keys, oid).map(unique_key).collect(),
            foreign_keys: rows(&foreign_keys, oid).map(foreign_key).collect(),
            leaves: holders().filter(|row| kind(row).is_stored()).map(|row| leaf(root, row)).collect(),
            partitions_without_wal: holders()
                .filter(|row| row.get::<_, Oid>("member") != oid)
                .filter(lacks_wal)
                .map(|row| name(row, 1))
                .collect(),
            definition: rows(&definitions, oid).next().map_or(0, |row| row.get(1)),
        })
    };
    let mut tables: Vec<_> = listed.iter().filter_map(table).collect();
    derivation::describe(sql, &mut tables).await.map(|()| tables)
}

fn kind(row: &Row) -> RelationKind {
    match row.get("kind") {
        "v" => RelationKind::View,
        "m" => RelationKind::MaterializedView,
        "f" => RelationKind::ForeignTable,
        _ => RelationKind::Table,
    }
}

fn rows(groups: &HashMap<Oid, Vec<Row>>, oid: Oid) -> impl Iterator<Item = &Row> {
    groups.get(&oid).into_iter().flatten()
}

fn name(row: &Row, first: usize) -> TableName {
    TableName { schema: row.get(first), name: row.get(first + 1) }
}

/// Each table, and its partitions at every level.
const MEMBERS: &str = "
    with recursive tree(root, member, attached_by, is_born_attached) as (
        select oid, oid, '{}'::int8[], true from unnest($1::oid[]) oid
        union all
        select root, inhrelid, attached_by || i.xmin::text::int8,
               -- CREATE writes the columns' rows before the attachment's. ATTACH updates them all in that very command.
               is_born_attached and exists (
                   select from pg_attribute a where attrelid = inhrelid and attnum > 0 and not attisdropped
                     and a.xmin = i.xmin and a.xmax = '0' and a.cmin::text::int8 < i.cmin::text::int8)
        from tree join pg_inherits i on inhparent = member join pg_class c on c.oid = inhrelid and c.relispartition)
    select root, n.nspname::text, c.relname::text, member, c.relfilenode as file, attached_by, is_born_attached,
           c.relkind = 'p' as partitioned, c.relpersistence = 'p' as logged, c.relreplident = 'f' as full,
           c.relkind::text as kind, c.relispopulated as populated,
           exists (select from pg_depend where classid = 'pg_class'::regclass and objid = member and deptype = 'e')
               as from_extension,
           pg_has_role(c.relowner, 'usage') as owned,
           coalesce(has_schema_privilege(n.oid, 'usage'), false) as reachable,
           c.relrowsecurity and row_security_active(member) as row_security,
           array(select a.attname::text
                 from pg_index i join pg_attribute a
                   on a.attrelid = member and a.attnum = any ((i.indkey::int2[])[0:i.indnkeyatts - 1])
                 where i.indrelid = member and i.indimmediate and i.indisvalid
                   and (c.relreplident = 'd' and i.indisprimary or c.relreplident = 'i' and i.indisreplident)
                 order by a.attname) as key,
           array(select attnum from pg_attribute where attrelid = member and attnum > 0 and not attisdropped
                 order by attname) as numbers
    from tree join pg_class c on c.oid = member join pg_namespace n on n.oid = c.relnamespace
    order by member";

fn identity(row: &Row) -> Identity {
    match row.get::<_, Vec<String>>("key") {
        _ if row.get("full") => Identity::Full,
        key if key.is_empty() => Identity::None,
        key => Identity::Key(key),
    }
}

fn leaf(root: &Row, row: &Row) -> Leaf {
    Leaf {
        oid: row.get("member"),
        name: name(row, 1),
        file: row.get("file"),
        attached_by: row.get::<_, Vec<i64>>("attached_by").into_iter().map(|id| id as u32).collect(),
        is_born_attached: row.get("is_born_attached"),
        identity: identity(row),
        renumbering: Renumbering::between(root.get("numbers"), row.get("numbers")),
    }
}

const COLUMNS: &str = "
    select attrelid, attnum as number, attname::text as name, atttypid as type, atttypmod as modifier,
           attisdropped as dropped, attgenerated <> '' as generated,
           -- Nothing holds a foreign table's rows to its constraints.
           attnotnull and attrelid not in (select ftrelid from pg_foreign_table) as not_null,
           attgenerated = 'v' as is_virtual,
           -- The column that holds the locale has another name in each version.
           (select (to_jsonb(c) - 'collname')::text ~* 'level1|primary|shifted|-kn|colnumeric'
            from pg_collation c where c.oid = attcollation and not collisdeterministic) as ignores_more,
           atthasdef or attidentity <> '' as has_default,
           coalesce(has_column_privilege(attrelid, attnum, 'select'), false) as readable,
           attstorage in ('x', 'e') as toastable, xmin::text::int8 as altered_by,
           (select array_position((indkey::int2[])[0:indnkeyatts - 1], attnum) from pg_index
            where indrelid = attrelid and (indisreplident or indisprimary)
            order by indisreplident desc limit 1) as key_place,
           coalesce((select not indimmediate and attnum = any ((indkey::int2[])[0:indnkeyatts - 1]) from pg_index
                     where indrelid = attrelid and (indisreplident or indisprimary)
                     order by indisreplident desc limit 1), false) as is_key_deferrable,
           atthasdef and (atttypid = 'uuid'::regtype or exists (
               select from pg_attrdef d join pg_depend on classid = 'pg_attrdef'::regclass and objid = d.oid
                                        join pg_class s on s.oid = refobjid and s.relkind = 'S'
               where adrelid = attrelid and adnum = attnum)) as is_serial
    from pg_attribute where attrelid = any ($1) and attnum > 0
    order by attnum";

fn column(row: &Row, types: &Types) -> TableColumn {
    TableColumn {
        number: row.get("number"),
        name: row.get("name"),
        data_type: types.resolve(row.get("type"), row.get("modifier")),
        collation: match row.get("ignores_more") {
            None => Collation::Deterministic,
            Some(false) => Collation::IgnoresCase,
            Some(true) => Collation::IgnoresMore,
        },
        not_null: row.get("not_null"),
        key_place: row.get("key_place"),
        is_key_deferrable: row.get("is_key_deferrable"),
        is_serial: row.get("is_serial"),
        generated: row.get("generated"),
        is_virtual: row.get("is_virtual"),
        has_default: row.get("has_default"),
        missing: None,
        type_parts: Vec::new(),
        readable: row.get("readable"),
        toastable: row.get("toastable"),
        altered_by: row.get::<_, i64>("altered_by") as u32,
    }
}

/// A partitioned table has them only in its partitions.
const MISSING_VALUES: &str = "
    select coalesce(pg_partition_root(attrelid)::oid, attrelid), attname::text, min(array_to_string(attmissingval, ''))
    from pg_attribute
    where atthasmissing and attrelid >= 16384 and coalesce(pg_partition_root(attrelid)::oid, attrelid) = any ($1)
    group by 1, 2";

/// A label's row changes when it is renamed.
const TYPE_PARTS: &str = "
    with recursive used(owner, name, type) as (
        select attrelid, attname::text, atttypid from pg_attribute
        where attrelid = any ($1) and attnum > 0 and atttypid >= 16384
        union
        select owner, name, part from used join pg_type t on t.oid = type,
             unnest(array[typbasetype, typelem]
                    || array(select rngsubtype from pg_range where t.oid in (rngtypid, rngmultitypid))
                    || array(select atttypid from pg_attribute where attrelid = typrelid and attnum > 0)) part
        where part >= 16384)
    select owner, name, e.oid, e.xmin::text::int8, enumsortorder from used join pg_enum e on enumtypid = type
    union all
    select owner, name, 0, hashtext(concat_ws(' ', attrelid, attnum, atttypid)), 0
    from used join pg_type t on t.oid = type join pg_attribute on attrelid = typrelid and attnum > 0
    order by 1, 2, 5, 3, 4";

/// A rename must never go unseen, so the checksum has 64 bits.
pub(crate) const DEFINITIONS: &str = "
    select owner, bit_xor(hashtextextended(version, 0)) from (
        select attrelid, concat(attnum, ' ', xmin) from pg_attribute where attrelid = any ($1) and attnum > 0
        union all select adrelid, oid::text from pg_attrdef where adrelid = any ($1)
        union all select conrelid, concat(oid, ' ', xmin) from pg_constraint where conrelid = any ($1)
        union all select indrelid, concat(indexrelid, indisvalid, indisreplident, relname)
                  from pg_index join pg_class c on c.oid = indexrelid where indrelid = any ($1)
        union all select oid, relreplident::text from pg_class where oid = any ($1)) parts(owner, version)
    group by owner";

const UNIQUE_KEYS: &str = "
    select i.indrelid, c.relname::text, i.indisprimary,
           array(select a.attname::text from pg_attribute a
                 where a.attrelid = i.indrelid and a.attnum > 0
                   and (a.attnum = any ((i.indkey::int2[])[0:i.indnkeyatts - 1])
                        or i.indexprs::text ~ (':varattno ' || a.attnum || ' '))
                 order by a.attnum)
    from pg_index i join pg_class c on c.oid = i.indexrelid
    where i.indrelid = any ($1) and i.indisunique
    order by c.relname";

fn unique_key(row: &Row) -> UniqueKey {
    UniqueKey { name: row.get(1), primary: row.get(2), columns: row.get(3) }
}

const FOREIGN_KEYS: &str = "
    select conrelid, conname::text, confrelid,
           array(select attname::text from unnest(conkey) with ordinality k(attnum, place)
                 join pg_attribute a on a.attrelid = conrelid and a.attnum = k.attnum order by place),
           array(select attname::text from unnest(confkey) with ordinality k(attnum, place)
                 join pg_attribute a on a.attrelid = confrelid and a.attnum = k.attnum order by place)
    from pg_constraint where contype = 'f' and conparentid = 0 and conrelid = any ($1)
    order by conname";

/// Every foreign key in the database.
pub async fn references(sql: &Sql) -> Result<Vec<CatalogReference>> {
    let query = "
        select root, conname::text, target,
               array(select attname::text from unnest(conkey) with ordinality k(attnum, place)
                     join pg_attribute a on a.attrelid = conrelid and a.attnum = k.attnum order by place),
               array(select attname::text from unnest(confkey) with ordinality k(attnum, place)
                     join pg_attribute a on a.attrelid = confrelid and a.attnum = k.attnum order by place),
               case when convalidated and root = conrelid and target = confrelid then oid end
        from pg_constraint, coalesce(pg_partition_root(conrelid)::oid, conrelid) root,
             coalesce(pg_partition_root(confrelid)::oid, confrelid) target
        where contype = 'f' and conparentid = 0
        order by root, conname, oid";
    let reference =
        |row: &Row| CatalogReference { table: row.get(0), key: foreign_key(row), enforced_by: row.get(5) };
    Ok(sql.query(DOING, query, &[]).await?.iter().map(reference).collect())
}

fn foreign_key(row: &Row) -> ForeignKey {
    ForeignKey { name: row.get(1), target: row.get(2), columns: row.get(3), target_columns: row.get(4) }
}
