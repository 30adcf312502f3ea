//! Reads from the catalog what views are made of. It locks none of their tables.

mod node_tree;
mod trace;

use std::collections::{BTreeSet, HashMap};

use node_tree::Tree;
use tokio_postgres::Row;
use trace::{Queries, WHOLE_ROW, trace};
use walmask_core::diagnostic::Result;
use walmask_core::event::{
    BaseAccess, BaseRelation, ColumnNumber, ColumnOrigin, Derivation, Oid, RelationKind, Table, TableName,
};

use super::Sql;

const DOING: &str = "read the views' definitions";

/// Each view, and each relation that it reads, with the role that it is read as. Below a materialized view there is none.
const BASES: &str = "
    with recursive reads(view, relation, number, reader) as (
        select oid, oid, 0, (select oid from pg_roles where rolname = current_user) from unnest($1::oid[]) oid
        union
        select view, refobjid, refobjsubid, case
                   when reader is null or v.relkind = 'm' then null
                   when (select option_value from pg_options_to_table(v.reloptions) where option_name = 'security_invoker')::bool
                       then (select oid from pg_roles where rolname = current_user)
                   else v.relowner end
        from reads join pg_class v on v.oid = relation join pg_rewrite r on ev_class = v.oid and rulename = '_RETURN'
        join pg_depend on (classid, objid, refclassid) = (r.tableoid, r.oid, v.tableoid) and refobjid <> v.oid
        -- A `regclass` constant is a dependency too.
        where strpos(ev_action::text, format(':relid %s ', refobjid)) > 0)
    select view, c.oid, nspname::text, relname::text, coalesce(pg_partition_root(c.oid)::oid, c.oid) as root,
           rolname::text as role, coalesce(readable, false) as readable, relispopulated as populated,
           relrowsecurity and not (rolsuper or rolbypassrls)
               and (relforcerowsecurity or not pg_has_role(reader, relowner, 'usage')) as row_security,
           array(with recursive tree(member) as (
                     select c.oid union select inhrelid from tree join pg_inherits on inhparent = member)
                 select relfilenode from tree join pg_class on oid = member order by member) as files,
           array(select attnum from pg_attribute where attrelid = c.oid and attnum > 0 and not attisdropped order by attnum) as numbers,
           array(select attname::text from pg_attribute where attrelid = c.oid and attnum > 0 and not attisdropped order by attnum) as names,
           (select ev_action::text from pg_rewrite where ev_class = c.oid and rulename = '_RETURN') as query
    from (select view, relation, reader,
                 bool_and(case number when 0 then has_any_column_privilege(reader, relation, 'select')
                               else has_column_privilege(reader, relation, number::int2, 'select') end) as readable
          from reads group by 1, 2, 3) read
    join pg_class c on c.oid = relation join pg_namespace n on n.oid = relnamespace left join pg_roles on pg_roles.oid = reader
    order by view, c.oid, reader";

/// Those of `$1` that may read any table. An immutable function promises not to. Of Postgres's own, these run a query,
/// or read files, large objects, the WAL or other sessions' statements. An aggregate stands for its functions.
const QUERYING: &str = "
    select called from unnest($1::oid[]) called left join pg_aggregate on aggfnoid = called
    join pg_proc p on p.oid in (called, aggtransfn::oid, aggfinalfn::oid, aggmtransfn::oid, aggmfinalfn::oid)
    where provolatile <> 'i' and (p.oid >= 16384 or proname ~ ('_to_xml|^(ts_stat|ts_rewrite|pg_read_|lo_get|loread'
              || '|pg_logical_slot_|pg_stat_get_(backend_)?activity)'))";

/// Gives the views and materialized views among `tables` their derivations.
pub(crate) async fn describe(sql: &Sql, tables: &mut [Table]) -> Result<()> {
    let is_view = |it: &&mut Table| matches!(it.kind, RelationKind::View | RelationKind::MaterializedView);
    let mut views: Vec<_> = tables.iter_mut().filter(is_view).collect();
    if views.is_empty() {
        return Ok(());
    }
    let rows = sql.query(DOING, BASES, &[&Vec::from_iter(views.iter().map(|it| it.oid))]).await?;
    let relations: HashMap<Oid, &Row> = rows.iter().map(|row| (row.get("oid"), row)).collect();
    let mut calls = Vec::new();
    let queries: Queries<'_> = (relations.iter())
        .filter_map(|(&oid, row)| Some((oid, Tree::parse(row.get::<_, Option<_>>("query")?))))
        .collect();
    for (place, view) in views.iter_mut().enumerate() {
        let own = rows.iter().filter(|row| row.get::<_, Oid>("view") == view.oid);
        let bases = own.map(base).filter(|base| base.oid != view.oid).collect();
        view.derivation = Derivation { bases, ..Derivation::default() };
        for column in view.columns.iter().map(|column| column.number) {
            let found = trace(&queries, view.oid, column);
            let read = found.columns.iter().filter_map(|it| Some((*relations.get(&it.0)?, it.1, it.2)));
            view.derivation.origins.extend(read.flat_map(|read| origins(column, read)));
            calls.push((place, column, found));
        }
    }
    let functions: BTreeSet<Oid> = calls.iter().flat_map(|(.., it)| &it.functions).copied().collect();
    let querying = sql.query(DOING, QUERYING, &[&Vec::from_iter(functions)]).await?;
    for (place, column, found) in calls {
        // Nothing depends on a system catalog, and those of statistics hold values of every table.
        let is_untraced = found.is_partial || found.columns.iter().any(|it| !relations.contains_key(&it.0));
        if is_untraced || querying.iter().any(|row| found.functions.contains(&row.get(0))) {
            views[place].derivation.opaque.push(column);
        }
    }
    Ok(())
}

fn base(row: &Row) -> BaseRelation {
    let access = row.get::<_, Option<String>>("role").map(|role| BaseAccess {
        role,
        readable: row.get("readable"),
        row_security: row.get("row_security"),
        populated: row.get("populated"),
        files: row.get("files"),
    });
    let name = TableName { schema: row.get("nspname"), name: row.get("relname") };
    BaseRelation { oid: row.get("oid"), name, root: row.get("root"), access }
}

fn origins(
    column: ColumnNumber,
    (base, read, is_direct): (&Row, ColumnNumber, bool),
) -> impl Iterator<Item = ColumnOrigin> {
    let columns = base.get::<_, Vec<ColumnNumber>>("numbers").into_iter().zip(base.get::<_, Vec<_>>("names"));
    let columns = columns.filter(move |(number, _)| [*number, WHOLE_ROW].contains(&read));
    columns.map(move |(_, base_column)| ColumnOrigin {
        column,
        base: base.get("root"),
        base_column,
        is_direct,
    })
}
