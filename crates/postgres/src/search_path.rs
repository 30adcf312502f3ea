//! The search path under which a query on a table can be planned.
//!
//! Planning loads the expressions of a table's indexes, statistics and partitions, and with them the bodies of the
//! functions that they call, as a view does with its own. Those often name other functions without a schema, as `ll_to_earth` does.
//!
//! For a view the path also decides which tables its functions read. So it gets the role's own path, up to the first
//! schema that is not safe: a name that `pg_catalog` lacks then means what it does to the role's other sessions, or nothing.

use std::collections::HashMap;

use walmask_core::diagnostic::Result;
use walmask_core::event::{Oid, Table};

use super::{Sql, quote_literal};

/// A schema is safe if only these can put code there: superusers, this role, the database's owner, and the table's
/// owner, whose index expressions the planner evaluates anyway.
const PATHS: &str = r#"
    with recursive tree(root, member) as (
        select oid, oid from unnest($1::oid[]) oid
        union
        select root, part from tree, lateral (
            select inhrelid from pg_inherits join pg_class c on c.oid = inhrelid and c.relispartition where inhparent = member
            union all
            select refobjid from pg_rewrite r join pg_class v on v.oid = ev_class and relkind = 'v'
            join pg_depend on (classid, objid, refclassid) = (r.tableoid, r.oid, v.tableoid)
            where ev_class = member and rulename = '_RETURN') parts(part)),
    planned(root, class, id) as (
        select root, 'pg_class'::regclass, member from tree join pg_partitioned_table on partrelid = member
        union all select root, 'pg_class'::regclass, indexrelid from tree join pg_index on indrelid = member
        union all select root, 'pg_rewrite'::regclass, r.oid from tree join pg_rewrite r on ev_class = member
                  join pg_class v on v.oid = member and relkind = 'v' where rulename = '_RETURN'
        union all select root, 'pg_statistic_ext'::regclass, oid from tree join pg_statistic_ext on stxrelid = member
        union all select root, 'pg_constraint'::regclass, oid from tree join pg_constraint on conrelid = member
                  where contype = 'c' and member <> root),
    called(root, schema) as (
        select distinct root, pronamespace
        from planned join pg_depend on (classid, objid) = (class, id)
        left join pg_operator o on refclassid = 'pg_operator'::regclass and o.oid = refobjid
        join pg_proc p on p.oid = case when refclassid = 'pg_proc'::regclass then refobjid else oprcode::oid end
        join pg_language l on l.oid = prolang
        where p.oid >= 16384 and lanname not in ('c', 'internal')),
    usual(schema) as (
        select oid from pg_namespace
        where nspname = 'public' or oid in (select extnamespace from pg_extension) or quote_ident(nspname) in (
            select unnest(string_to_array(split_part(setting, '=', 2), ', ')) from pg_db_role_setting, unnest(setconfig) setting
            where setdatabase in (0, (select oid from pg_database where datname = current_database()))
              and starts_with(setting, 'search_path='))),
    own(entry, place) as (
        select case when starts_with(found[1], '"') then replace(substr(found[1], 2, length(found[1]) - 2), '""', '"')
                    else lower(found[1]) end, place
        from pg_settings, regexp_matches(reset_val, '(?:"[^"]*")+|[^,[:space:]]+', 'g') with ordinality entries(found, place)
        where name = 'search_path'),
    each(root, entry, place) as (
        select root, nspname::text, 0 from (table called union select root, usual.schema from called, usual) listed(root, schema)
        join pg_namespace n on n.oid = schema join pg_class c on c.oid = root and relkind <> 'v'
        union
        select root, entry, place from called join pg_class c on c.oid = root and relkind = 'v', own),
    wanted as materialized (
        select root, entry, place, not exists (
            select from pg_roles r
            where (rolcanlogin and (has_schema_privilege(r.oid, n.oid, 'create') or pg_has_role(r.oid, nspowner, 'member')
                                    -- It could make that schema during the copy.
                                    or n.oid is null and has_database_privilege(r.oid, current_database(), 'create'))
                   or r.oid in (select grantee from aclexplode(nspacl) where privilege_type = 'CREATE'
                                union select proowner from pg_proc where pronamespace = n.oid
                                union select oprowner from pg_operator where oprnamespace = n.oid
                                union select typowner from pg_type where typnamespace = n.oid and typtype = 'd'))
              and not (pg_has_role(r.oid, relowner, 'member') or pg_has_role(r.oid, current_user, 'member')
                       or pg_has_role(r.oid, 'pg_database_owner', 'member'))) as is_safe
        from each join pg_class c on c.oid = root
        left join pg_namespace n on nspname = case entry when '$user' then current_user else entry end
        -- In a function that runs as its definer, `$user` is another schema.
        where entry <> 'pg_catalog' and (n.oid is not null or entry = '$user'))
    select root, concat_ws(', ', 'pg_catalog', string_agg(quote_ident(entry), ', ' order by place, entry collate "C") filter (
               where is_safe and not exists (
                   select from wanted earlier where earlier.root = wanted.root and earlier.place < wanted.place and not earlier.is_safe))),
           bool_and(is_safe)
    from wanted group by root"#;

/// Has only the tables that need more than `pg_catalog`.
#[derive(Clone)]
pub struct SearchPaths(HashMap<Oid, SearchPath>);

#[derive(Clone)]
struct SearchPath {
    schemas: String,
    /// Whether no schema had to be left out.
    is_whole: bool,
}

impl SearchPaths {
    pub async fn read(sql: &Sql, tables: &[&Table]) -> Result<Self> {
        let oids: Vec<_> = tables.iter().map(|table| table.oid).collect();
        let rows = sql.query("read the catalog", PATHS, &[&oids]).await?;
        let paths =
            rows.iter().map(|row| (row.get(0), SearchPath { schemas: row.get(1), is_whole: row.get(2) }));
        Ok(Self(paths.collect()))
    }

    /// Sets the table's path until the open transaction ends, or another table's is set.
    pub async fn apply(&self, sql: &Sql, table: &Table) -> Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        let schemas = self.0.get(&table.oid).map_or("pg_catalog", |path| &path.schemas);
        let statement =
            format!("select pg_catalog.set_config('search_path', {}, true)", quote_literal(schemas));
        sql.execute("set the search path", &statement).await
    }

    /// Whether the table's path lacks a schema that it may need, because that schema is not safe.
    pub fn is_cut_short(&self, table: &Table) -> bool {
        self.0.get(&table.oid).is_some_and(|path| !path.is_whole)
    }
}
