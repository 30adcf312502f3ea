//! Has the partitions of walmask's tables follow the source's.

use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::TableName;
use walmask_postgres::Sql;
use walmask_postgres::source::partition_rows::has_no_row;

use super::names::free_names;
use super::{Refusal, stale};
use crate::postgres::checkpoint_table::Created;
use crate::postgres::design::TableDesign;
use crate::postgres::objects::Site;
use crate::postgres::partitions::Tree;
use crate::postgres::search_path::on_bare_path;
use crate::postgres::session::query;
use crate::postgres::target::TargetTable;
use crate::postgres::writer::ReplicaWriter;

/// The statements that detach partition `$1` from its parent in table `$2`, and free the names that a successor may need.
/// Tables `$3` keep theirs.
const DETACHMENT: &str = "
    with tree(id) as (select relid::oid from pg_partition_tree($1::oid))
    select format('ALTER TABLE %s DETACH PARTITION %s; ', inhparent::regclass, inhrelid::regclass) || (
        select string_agg(format('ALTER TABLE %s RENAME TO walmask_detached_%s', id::regclass, id), '; ')
        from (select id, id from tree union select indexrelid, indrelid from pg_index join pg_class c on c.oid = indexrelid
                                      where indrelid in (table tree) and relispartition) named(id, own)
        where not exists (select from unnest($3::text[]) name where to_regclass(name) = own))
    from pg_inherits where inhrelid = $1 and pg_partition_root(inhrelid) = $2::text::regclass";

/// The statements that take the source's rows from a detached partition `$1`, and its ties to other tables. They leave
/// tables `$2` alone. Each comes with whether it deletes rows, and whether that would change another table's.
const RELEASE: &str = "
    with tree(id) as (select $1::oid union select relid::oid from pg_partition_tree($1::oid) except select to_regclass(name) from unnest($2::text[]) name)
    select format('DELETE FROM ONLY %s', id::regclass), true, current_setting('session_replication_role') <> 'replica' and exists (
        select from pg_constraint where confrelid = id and confdeltype not in ('a', 'r')) from tree
    union all select format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname), false, false from pg_constraint
              where conrelid = $1 and contype = 'f' and conparentid = 0
    union all select format('ALTER TABLE ONLY %s ALTER %I DROP DEFAULT', attrelid::regclass, attname), false, false from pg_attribute
              where attrelid in (table tree) and atthasdef and attgenerated = ''";

impl ReplicaWriter {
    /// Makes the partitions that a table lacks, and gives the target's first refusal.
    pub async fn add_partitions(&mut self, design: &TableDesign) -> Result<Refusal> {
        self.extend_tree(design, true).await
    }

    /// Unless it `may_wait` for the table's readers, the partitions that it has keep their names.
    pub(super) async fn extend_tree(&mut self, design: &TableDesign, may_wait: bool) -> Result<Refusal> {
        let Some(tree) = &design.tree else { return Ok(None) };
        free_names(self, design).await?;
        self.tables.remove(&design.relation.name);
        let refusal = tree.extend(&self.session, &design.target, may_wait).await?;
        self.checkpoint_table.amend(&design.relation.name, |placement| {
            placement.created.iter_mut().for_each(|it| it.note_partitions(tree));
        });
        Ok(refusal)
    }

    /// Takes out the rows of the partitions that the source has lost, by dropping their copies. That stands in for a
    /// backfill, so it asks for one unless just those rows go.
    pub async fn prune_partitions(&mut self, design: &TableDesign) -> Result<()> {
        let (source, wanted) = (&design.relation.name, design.leaves());
        let created = self.checkpoint_table.created(source).filter(|_| !design.is_hollow());
        let lost = created.map_or(0, |it| it.leaves.difference(&wanted).count());
        if lost == 0 {
            return self.drop_partitions(design).await.map(drop);
        }
        let before = self.surplus_leaves(design).await?;
        if before.len() != lost {
            return Err(stale(
                source,
                "the rows of the partitions that it is to lose are not in partitions of their own",
            ));
        }
        // Until now a copy has also taken the rows that the source put into a default or a new partition.
        let (endpoint, address) = &self.replica.source;
        let in_source = Sql::connect_to(endpoint, address).await?;
        if !has_no_row(&in_source, (design.relation.oid, source), &before.join(" or ")).await {
            return Err(stale(
                source,
                "another partition may have rows in the bounds of one that was dropped",
            ));
        }
        self.drop_partitions(design).await?;
        if !self.surplus_leaves(design).await?.is_empty() {
            return Err(stale(source, "the target refuses to drop a partition"));
        }
        Ok(())
    }

    /// For each leaf that the design lacks, the condition on its rows. Gives none unless the source can safely run them.
    async fn surplus_leaves(&self, design: &TableDesign) -> Result<Vec<String>> {
        let (sql, present) = (&self.session.sql, Tree::read(&self.session.sql, &design.target).await?);
        let alike =
            design.tree.as_ref().zip(present).filter(|(tree, it)| tree.key == it.key && !it.has_user_parts);
        let Some(((tree, present), created)) =
            alike.zip(self.checkpoint_table.created(&design.relation.name))
        else {
            return Ok(Vec::new());
        };
        let surplus = tree.surplus(&present);
        let own = present.leaves().filter(|it| surplus.contains(it) && created.has_partition(it));
        let own: Vec<_> = own.map(TableName::sql).collect();
        let select = "select coalesce(pg_get_partition_constraintdef(name::regclass), 'true') from unnest($1::text[]) name";
        Ok(on_bare_path(sql, query(sql, select, &[&own])).await?.iter().map(|row| row.get(0)).collect())
    }

    /// Drops walmask's partitions that the source no longer has, with their rows, and gives whether there were any. One
    /// that people have added to is detached instead.
    pub async fn drop_partitions(&mut self, design: &TableDesign) -> Result<bool> {
        self.checkpoint_table.amend(&design.relation.name, |placement| {
            placement.created.iter_mut().for_each(|it| it.leaves = design.leaves());
        });
        let created = self.checkpoint_table.created(&design.relation.name).cloned();
        let Some((tree, created)) = design.tree.as_ref().zip(created) else { return Ok(false) };
        let Some(present) = Tree::read(&self.session.sql, &design.target).await? else { return Ok(false) };
        let mut surplus = tree.surplus(&present);
        surplus.retain(|name| created.has_partition(name));
        let theirs = present.partitions.iter().filter(|it| !created.has_partition(&it.name));
        let theirs: Vec<_> = theirs.map(|it| it.name.sql()).collect();
        // The highest first, since one that is detached keeps those below it.
        for name in surplus.iter().rev() {
            let Some(partition) = TargetTable::read(&self.session.sql, name).await? else { continue };
            let Some(detachment) =
                query(&self.session.sql, DETACHMENT, &[&partition.oid, &design.target.sql(), &theirs])
                    .await?
                    .pop()
            else {
                continue;
            };
            let lifted = self.lift(partition.oid, Site::Table).await?;
            let (source, table) = (&design.relation.name, &design.target);
            let lost = self.lost_with(name, design, &created).await?;
            let statement =
                if lost.is_some() { detachment.get(0) } else { format!("DROP TABLE {}", name.sql()) };
            let refusal = self
                .try_despite_own_keys(&statement, |from, _, key| from == source || key.references == *table)
                .await?;
            if let Some(lost) = lost.filter(|_| refusal.is_none()) {
                self.release(&partition, &theirs, &lost).await?;
            }
            self.put_back(lifted).await?;
        }
        Ok(!surplus.is_empty())
    }

    /// For a partition that has been detached for the sake of what is `lost`.
    async fn release(&mut self, partition: &TargetTable, theirs: &[String], lost: &str) -> Result<()> {
        let mut is_empty = true;
        for row in query(&self.session.sql, RELEASE, &[&partition.oid, &theirs]).await? {
            let (statement, deletes, cascades): (&str, bool, bool) = (row.get(0), row.get(1), row.get(2));
            let is_done = !cascades && self.attempt(statement).await?.is_none();
            is_empty &= is_done || !deletes;
        }
        let message = format!(
            "partition {} is no longer as in the source, and is kept {} as table walmask_detached_{}, since dropping it would lose its {}",
            partition.name,
            if is_empty { "empty" } else { "with its old rows" },
            partition.oid,
            lost.trim_end()
        );
        Diagnostic::warning(Code::TargetLeftOut, message, "drop that table in the target").log();
        Ok(())
    }

    /// Something of other people's that would go with a partition.
    async fn lost_with(
        &mut self,
        partition: &TableName,
        design: &TableDesign,
        created: &Created,
    ) -> Result<Option<String>> {
        let Some(root) = TargetTable::read(&self.session.sql, &design.target).await? else { return Ok(None) };
        let mut theirs = self.foreign_objects(&root, created, true).await?;
        if !theirs.is_empty() {
            self.session.run_deferred_checks().await?;
            self.session.begin_attempt().await?;
            self.session.attempt(&format!("DROP TABLE {} CASCADE", partition.sql())).await?;
            for staying in self.foreign_objects(&root, created, true).await? {
                if let Some(place) = theirs.iter().position(|it| *it == staying) {
                    theirs.swap_remove(place);
                }
            }
            self.session.end_attempt(false).await?;
        }
        Ok(theirs.pop())
    }

    /// Drops the copies of the tables that have become partitions of this one, which has their names and rows now.
    pub async fn drop_attached(&mut self, design: &TableDesign) -> Result<()> {
        let is_partition = |name: &TableName| {
            design.tree.iter().flat_map(|tree| &tree.partitions).any(|it| it.name == *name)
        };
        let placements = self
            .checkpoint_table
            .tables
            .values()
            .filter(|it| it.created.is_some() && is_partition(&it.target));
        for (source, table) in placements.map(|it| (it.source.clone(), it.target.clone())).collect::<Vec<_>>()
        {
            self.drop_gone(&source, &table).await?;
        }
        Ok(())
    }
}
