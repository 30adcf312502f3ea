//! What other people have attached to the tables that walmask empties or replaces.

use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::{Oid, TableName, display_identifier, quote_identifier};
use walmask_postgres::Sql;

use super::checkpoint_table::Created;
use super::follow::DISPLACED;
use super::objects::Kind;
use super::partitions::Tree;
use super::session::{query, with_free_plans};
use super::target::TargetTable;
use super::writer::ReplicaWriter;

/// What is attached to table `$1` or its partitions: for each its kind, its name, and the name that it has as an object.
const ATTACHED: &str = "
    with tree(id) as (select $1::oid union select relid from pg_partition_tree($1::oid))
    select kind, own, concat(identity, suffix) from (
        select 'row security of', '', tableoid, oid, '' from pg_class where oid in (table tree) and relrowsecurity
        union all select 'policy', polname::text, tableoid, oid, '' from pg_policy where polrelid in (table tree)
        union all select 'trigger', tgname::text, tableoid, oid, '' from pg_trigger where tgrelid in (table tree) and not tgisinternal and tgparentid = 0
        union all select case when rulename <> '_RETURN' then 'rule' when relkind = 'm' then 'materialized view' else 'view' end, ev_class::regclass::text,
                         case rulename when '_RETURN' then c.tableoid else r.tableoid end, case rulename when '_RETURN' then c.oid else r.oid end, ''
                  from pg_depend join pg_rewrite r on r.oid = objid join pg_class c on c.oid = ev_class
                  where classid = 'pg_rewrite'::regclass and refclassid = 'pg_class'::regclass and refobjid in (table tree)
        union all select 'owner', relowner::regrole::text, tableoid, oid, '' from pg_class where oid in (table tree) and not pg_has_role(relowner, 'usage')
        union all select 'place in publication', pubname::text, tableoid, oid, '' from pg_publication
                  where puballtables or oid in (select prpubid from pg_publication_rel where prrelid in (table tree))
        union all select 'inheritance of', '', c.tableoid, c.oid, ' from ' || (pg_identify_object(c.tableoid, inhparent, 0)).identity
                  from pg_inherits join pg_class c on c.oid = inhrelid where inhrelid = $1 or inhparent = $1 and not relispartition
        union all select 'statistics', stxname::text, tableoid, oid, '' from pg_statistic_ext where stxrelid in (table tree)
        union all select 'foreign key', conname::text, tableoid, oid, '' from pg_constraint where confrelid in (table tree) and conparentid = 0
                    and conrelid not in (select to_regclass(own) from unnest($2::text[]) own where to_regclass(own) is not null)
        union all select 'index', relname::text, c.tableoid, c.oid, '' from pg_index join pg_class c on c.oid = indexrelid
                  where indrelid in (table tree) and not relispartition and (indrelid = $1 or not exists (select from pg_constraint where (conrelid, conindid) = (indrelid, c.oid)))
        union all select 'constraint', conname::text, tableoid, oid, '' from pg_constraint
                  where conrelid in (table tree) and conparentid = 0 and case conrelid when $1 then contype = 'c' else coninhcount = 0 and contype <> 'n' end
    ) attached(kind, own, class, id, suffix), pg_identify_object(class, id, 0)";

impl ReplicaWriter {
    /// Something that walmask did not create, and that dropping the table would destroy or trip over. The foreign keys
    /// of walmask's other tables count unless it `will_put_back` those.
    pub async fn find_foreign_object(
        &self,
        table: &TargetTable,
        created: &Created,
        will_put_back: bool,
    ) -> Result<Option<String>> {
        Ok(self.foreign_objects(table, created, will_put_back).await?.into_iter().next())
    }

    pub async fn foreign_objects(
        &self,
        table: &TargetTable,
        created: &Created,
        will_put_back: bool,
    ) -> Result<Vec<String>> {
        let (sql, own_tables) =
            (&self.session.sql, if will_put_back { self.replica.own_tables() } else { Vec::new() });
        let columns = table.columns.iter().filter(|column| !created.columns.contains_key(&column.name));
        let columns = columns.map(|it| format!("column {}", display_identifier(&it.name)));
        let tree = if table.partitioned { Tree::read(sql, &table.name).await? } else { None };
        let partitions =
            tree.iter().flat_map(|it| &it.partitions).filter(|it| !created.has_partition(&it.name));
        let parts: Vec<_> = columns.chain(partitions.map(|it| format!("partition {}", it.name))).collect();
        let mut rows = with_free_plans(sql, query(sql, ATTACHED, &[&table.oid, &own_tables])).await?;
        // `pg_publication_tables` would lock every published table. Postgres 14 cannot publish a schema.
        if !query(sql, "select where to_regclass('pg_catalog.pg_publication_namespace') is not null", &[])
            .await?
            .is_empty()
        {
            let of_schema = "
                select 'place in publication', pubname::text, '' from pg_publication p join pg_publication_namespace on pnpubid = p.oid
                where pnnspid = (select relnamespace from pg_class where oid = $1)";
            rows.extend(query(sql, of_schema, &[&table.oid]).await?);
        }
        let is_own = |(kind, name, identity): &(&str, &str, &str)| {
            let is_part =
                || created.definition.iter().any(|it| it.contains(&format!(" {} ", quote_identifier(name))));
            let as_object = Kind::named(if *kind == "foreign key" { "constraint" } else { kind });
            name.contains(DISPLACED)
                || matches!(*kind, "index" | "constraint") && is_part()
                || as_object.is_some_and(|kind| self.objects.records.has(kind, identity))
        };
        let found = rows.iter().map(|row| (row.get(0), row.get(1), row.get(2))).filter(|it| !is_own(it));
        let found = found.map(|(kind, name, _)| format!("{} {name}", kind.trim_end_matches(" of")));
        Ok(parts.into_iter().chain(found).collect())
    }
}

/// For a table whose rows are not walmask's to replace. `source` is the table that would go there.
pub fn not_empty(what: &str, source: &TableName) -> Diagnostic {
    let remedy = format!("empty it, or run `walmask resync {source}` to have them replaced");
    Diagnostic::error(Code::TargetNotEmpty, format!("{what} already has rows"), remedy).in_table(source)
}

pub fn warn_of_old_definition(table: &TableName, foreign_object: &str) {
    let message = format!(
        "{table} keeps its old definition, since making it anew would lose its {}",
        foreign_object.trim_end()
    );
    Diagnostic::warning(Code::TargetLeftOut, message, "drop the table to have it made anew").log();
}

/// The tables outside `tables` that refer to them, and whether deleting a row would change theirs in this session.
pub async fn referrers(sql: &Sql, tables: &[&TargetTable]) -> Result<Vec<(String, bool)>> {
    let select = "
        select conrelid::regclass::text, confdeltype not in ('a', 'r') and current_setting('session_replication_role') <> 'replica'
        from pg_constraint where confrelid = any ($1) and conrelid <> all ($1) and conparentid = 0";
    let oids: Vec<Oid> = tables.iter().map(|table| table.oid).collect();
    Ok(query(sql, select, &[&oids]).await?.iter().map(|row| (row.get(0), row.get(1))).collect())
}

/// Refuses to empty tables if that would cascade into one that is not filled again.
pub async fn refuse_cascade(sql: &Sql, tables: &[&TargetTable]) -> Result<()> {
    let Some((other, _)) = referrers(sql, tables).await?.into_iter().find(|(_, cascades)| *cascades) else {
        return Ok(());
    };
    let message =
        format!("emptying the target's tables would cascade into {other}, which would not be filled again");
    Err(cascade_refusal(message))
}

pub fn cascade_refusal(message: String) -> Diagnostic {
    let remedy = "let the sink's role set session_replication_role, or drop that table's foreign key";
    Diagnostic::error(Code::TargetMismatch, message, remedy)
}
