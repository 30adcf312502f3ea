//! Frees the names of indexes, sequences and partitions. A renamed table keeps its own in the source, so its copy under
//! the old name has those that the new copy needs.

use walmask_core::diagnostic::Result;
use walmask_core::event::TableName;

use crate::postgres::backfill::lock_when_free;
use crate::postgres::design::TableDesign;
use crate::postgres::objects::Kind;
use crate::postgres::session::query;
use crate::postgres::writer::ReplicaWriter;

/// Starts the name of what has given its own to another, or has yet to get it.
pub const DISPLACED: &str = "walmask_displaced_";

/// Renames walmask's view, and what its other tables have, under the names that the design needs.
pub async fn free_names(writer: &ReplicaWriter, design: &TableDesign) -> Result<()> {
    let select = "
        select format('ALTER TABLE %s RENAME TO %I', c.oid::regclass, $2::text || c.oid), nspname::text, owner.relname::text
        from unnest($1::text[]) name join pg_class c on c.oid = to_regclass(name), lateral (
            select indrelid from pg_index where indexrelid = c.oid
            union all select c.oid where c.relispartition and c.relkind in ('r', 'p')
            union all
            select refobjid from pg_depend where c.relkind = 'S' and classid = 'pg_class'::regclass and objid = c.oid
              and refclassid = classid) holder(id)
        join pg_class owner on owner.oid = coalesce(pg_partition_root(id)::oid, id) join pg_namespace n on n.oid = owner.relnamespace";
    let view = "select format('ALTER TABLE %s RENAME TO %I', oid::regclass, $2::text || oid), identity
                from pg_class, pg_identify_object(tableoid, oid, 0) where oid = to_regclass($1) and relkind in ('v', 'm')";
    for row in query(&writer.session.sql, view, &[&design.target.sql(), &DISPLACED]).await? {
        if [Kind::View, Kind::MaterializedView]
            .into_iter()
            .any(|kind| writer.objects.records.has(kind, row.get(1)))
        {
            writer.session.execute(row.get(0)).await?;
        }
    }
    // A partition that was detached in the source is a table of its own there.
    let names = [design.relation_names(), vec![design.target.sql()]].concat();
    for row in query(&writer.session.sql, select, &[&names, &DISPLACED]).await? {
        let owner = TableName { schema: row.get(1), name: row.get(2) };
        let mut placements = writer.checkpoint_table.tables.values();
        if owner != design.target && placements.any(|it| it.target == owner && it.created.is_some()) {
            lock_when_free(&writer.session, &owner).await?;
            writer.session.execute(row.get(0)).await?;
        }
    }
    Ok(())
}
