//! Takes from walmask's tables what the source no longer has and what could refuse a row. The catalog is newer than
//! the stream, so this is right at any place in it.

use walmask_core::diagnostic::Result;
use walmask_core::event::{TableName, quote_identifier};

use super::columns::nullable_statements;
use super::parts::{OwnPart, PartChanges};
use crate::postgres::checkpoint_table::OwnKey;
use crate::postgres::design::TableDesign;
use crate::postgres::objects::Site;
use crate::postgres::target::TargetTable;
use crate::postgres::writer::ReplicaWriter;

impl ReplicaWriter {
    /// For the plan that the sink opened with. It does nothing the second time.
    pub async fn loosen_as_opened(&mut self) -> Result<()> {
        let outdated = std::mem::take(&mut self.replica.outdated);
        self.loosen(&outdated).await
    }

    /// The tables go by the source's names.
    pub async fn loosen(&mut self, tables: &[TableName]) -> Result<()> {
        self.replica.outdated.clear();
        for relation in std::mem::take(&mut self.replica.compared) {
            self.check_old_rows(&relation)?;
        }
        self.untie_gone().await?;
        for name in tables {
            let design = self.replica.designs.get(name).cloned();
            if let Some(design) = design.filter(|it| self.is_outdated(it) && !it.is_hollow()) {
                self.loosen_table(&design).await.map_err(|problem| super::rebuild(name, problem))?;
            }
        }
        Ok(())
    }

    /// Drops the foreign keys of and to the tables that the source no longer has, and gives those tables.
    pub async fn untie_gone(&mut self) -> Result<Vec<TableName>> {
        let tables = std::mem::take(&mut self.replica.gone);
        for gone in &tables {
            let target = self.replica.settings.target_name(gone);
            self.drop_own_keys(|table, _, key| table == gone || key.references == target).await?;
        }
        Ok(tables)
    }

    /// Drops walmask's foreign keys of a table that its design no longer has.
    pub async fn drop_undesigned_keys(&mut self, design: &TableDesign) -> Result<()> {
        let is_designed = |name: &str, statement: &str| {
            design.foreign_keys.iter().any(|it| it.name == name && it.statement == statement)
        };
        self.drop_own_keys(|table, name, key| {
            *table == design.relation.name && !is_designed(name, &key.statement)
        })
        .await
    }

    async fn loosen_table(&mut self, design: &TableDesign) -> Result<()> {
        let (source, table) = (&design.relation.name, &design.target);
        let Some(created) = self.checkpoint_table.created(source).cloned() else { return Ok(()) };
        let Some(target) = TargetTable::read(&self.session.sql, table).await? else { return Ok(()) };
        self.builds.stop(&self.session, source).await?;
        let heirs = self.lift(target.oid, Site::Inheritance).await?;
        self.drop_undesigned_keys(design).await?;

        let changes =
            PartChanges::between(OwnPart::all(&created, table), OwnPart::all(&design.created(), table));
        // The changes need it to find their rows. If the source has another key by now, the table is backfilled.
        let is_only_key = |part: &OwnPart| part.is_primary_key() && target.uniques.len() == 1;
        let mut kept = created.clone();
        for part in changes.dropped.iter().filter(|part| part.may_refuse_rows() && !is_only_key(part)) {
            if self.drop_part(table, part).await?.is_none() {
                kept.definition.retain(|statement| *statement != part.statement);
            }
        }
        if kept != created {
            self.checkpoint_table.place(source, table.clone(), Some(kept.altered()));
        }
        let target = self.read_target(&design.relation).await?;
        for statement in nullable_statements(design, &target, &created) {
            self.try_altering(&statement).await?;
        }
        self.extend_tree(design, false).await?;
        self.put_back(heirs).await.map(drop)
    }

    /// Gives why the target refuses, as it does if someone's foreign key needs the part.
    pub(super) async fn drop_part(&mut self, table: &TableName, part: &OwnPart) -> Result<super::Refusal> {
        let is_in_the_way = |_: &TableName, _: &str, key: &OwnKey| part.is_key() && key.references == *table;
        self.try_despite_own_objects(
            &part.drop_statement(table),
            (table, Site::Constraint(&part.name)),
            is_in_the_way,
        )
        .await
    }

    /// Like [`Self::try_despite_own_keys`], and without the objects at a site too if need be.
    pub(super) async fn try_despite_own_objects(
        &mut self,
        statement: &str,
        (table, site): (&TableName, Site<'_>),
        is_dropped: impl Fn(&TableName, &str, &OwnKey) -> bool,
    ) -> Result<super::Refusal> {
        let refusal = self.try_despite_own_keys(statement, &is_dropped).await?;
        let target =
            if refusal.is_some() { TargetTable::read(&self.session.sql, table).await? } else { None };
        let Some(target) = target else { return Ok(refusal) };
        self.session.begin_attempt().await?;
        let lifted = self.lift(target.oid, site).await?;
        let is_done = !lifted.is_empty()
            && self.try_despite_own_keys(statement, is_dropped).await?.is_none()
            && self.put_back(lifted).await?;
        self.session.end_attempt(is_done).await?;
        Ok(refusal.filter(|_| !is_done))
    }

    /// Runs a statement, without some of walmask's foreign keys if the target takes it only so.
    pub(super) async fn try_despite_own_keys(
        &mut self,
        statement: &str,
        is_dropped: impl Fn(&TableName, &str, &OwnKey) -> bool,
    ) -> Result<super::Refusal> {
        if self.try_altering(statement).await?.is_none() {
            return Ok(None);
        }
        let keys = self.release_own_keys(&is_dropped).await?;
        let drops: String = keys.iter().map(|(_, table, name)| drop_statement(table, name)).collect();
        let refusal = self.try_altering(&(drops + statement)).await?;
        if refusal.is_none() {
            self.drop_own_keys(is_dropped).await?;
        }
        Ok(refusal)
    }

    /// Drops some of the foreign keys that walmask added. Those that are still designed come back when either of their
    /// tables is next tightened or switched.
    pub(super) async fn drop_own_keys(
        &mut self,
        is_dropped: impl Fn(&TableName, &str, &OwnKey) -> bool,
    ) -> Result<()> {
        for (source, table, name) in self.release_own_keys(is_dropped).await? {
            self.session.run_deferred_checks().await?;
            self.session.execute(&drop_statement(&table, &name)).await?;
            self.checkpoint_table.pending_keys_mut().retain(|pending| !pending.is(&table, &name));
            self.checkpoint_table.amend(&source, |placement| drop(placement.foreign_keys.remove(&name)));
            self.load.untied.insert(source);
            self.tables.clear();
        }
        Ok(())
    }

    /// Stops the builds on both ends of these keys, which a drop would wait for. Gives each key's source, table and name.
    async fn release_own_keys(
        &mut self,
        is_wanted: impl Fn(&TableName, &str, &OwnKey) -> bool,
    ) -> Result<Vec<(TableName, TableName, String)>> {
        let (placements, mut keys) = (self.checkpoint_table.tables.values(), Vec::new());
        for own in placements.clone() {
            for (name, key) in own.foreign_keys.iter().filter(|(name, key)| is_wanted(&own.source, name, key))
            {
                for end in
                    placements.clone().filter(|it| [&own.target, &key.references].contains(&&it.target))
                {
                    self.builds.stop(&self.session, &end.source).await?;
                }
                keys.push((own.source.clone(), own.target.clone(), name.clone()));
            }
        }
        Ok(keys)
    }
}

fn drop_statement(table: &TableName, key: &str) -> String {
    format!("ALTER TABLE IF EXISTS {} DROP CONSTRAINT IF EXISTS {};", table.sql(), quote_identifier(key))
}
