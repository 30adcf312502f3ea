//! Has the partitions of walmask's tables follow the source's.

use walmask_core::diagnostic::Result;
use walmask_core::event::TableName;

use super::Refusal;
use super::names::free_names;
use crate::postgres::design::TableDesign;
use crate::postgres::objects::Site;
use crate::postgres::partitions::Tree;
use crate::postgres::target::TargetTable;
use crate::postgres::writer::ReplicaWriter;

impl ReplicaWriter {
    /// Makes the partitions that a table lacks, and gives the target's first refusal.
    pub async fn add_partitions(&mut self, design: &TableDesign) -> Result<Refusal> {
        let Some(tree) = &design.tree else { return Ok(None) };
        free_names(self, design).await?;
        self.tables.remove(&design.relation.name);
        let refusal = tree.extend(&self.session, &design.target).await?;
        self.checkpoint_table.amend(&design.relation.name, |placement| {
            placement
                .created
                .iter_mut()
                .for_each(|it| it.partitions.extend(tree.partitions.iter().map(|it| it.name.clone())));
        });
        Ok(refusal)
    }

    /// Drops walmask's partitions that the source no longer has, with their rows, and gives whether there were any.
    pub async fn drop_partitions(&mut self, design: &TableDesign) -> Result<bool> {
        let created = self.checkpoint_table.created(&design.relation.name).cloned();
        let Some((tree, created)) = design.tree.as_ref().zip(created) else { return Ok(false) };
        let Some(present) = Tree::read(&self.session.sql, &design.target).await? else { return Ok(false) };
        let mut surplus = tree.surplus(&present);
        surplus.retain(|name| created.has_partition(name));
        for name in &surplus {
            let Some(partition) = TargetTable::read(&self.session.sql, name).await? else { continue };
            let lifted = self.lift(partition.oid, Site::Table).await?;
            let (source, table) = (&design.relation.name, &design.target);
            let drop = format!("DROP TABLE {}", name.sql());
            self.try_despite_own_keys(&drop, |from, _, key| from == source || key.references == *table)
                .await?;
            self.put_back(lifted).await?;
        }
        Ok(!surplus.is_empty())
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
