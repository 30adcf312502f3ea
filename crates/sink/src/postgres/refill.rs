//! Loads the snapshots of a `copy`: the tables are made or emptied, loaded with `COPY`, and given their keys, all in one transaction.

use std::sync::Arc;

use futures_util::SinkExt;
use walmask_core::diagnostic::Result;
use walmask_core::event::{Relation, TableName, quote_identifier};

use super::checkpoint_table::OwnKey;
use super::design::{NOT_VALID, warn_of_missing_key};
use super::follow::free_names;
use super::foreign_objects::{refuse_cascade, warn_of_old_definition};
use super::objects::Site;
use super::session::{FREE_PLANS, KEYED_PLANS, call, diagnose, query};
use super::statements::delete_all;
use super::target::{TargetTable, dropped};
use super::writer::ReplicaWriter;
use crate::BatchSlice;

impl ReplicaWriter {
    /// Rows are deleted and not truncated, so that readers go on seeing the old ones until the commit.
    pub async fn empty_tables(&mut self, relations: &[Arc<Relation>]) -> Result<()> {
        let mut refilled = Vec::new();
        for name in relations.iter().map(|relation| &relation.name) {
            self.load.tables.insert(name.clone());
            self.tables.remove(name);
            let existing =
                TargetTable::read(&self.session.sql, &self.replica.settings.target_name(name)).await?;
            let wanted = self.replica.designs.get(name).map(|design| design.created());
            match existing {
                Some(existing) if wanted.as_ref() == self.checkpoint_table.created(name) => {
                    self.checkpoint_table.place(name, existing.name.clone(), wanted);
                    refilled.push(existing);
                }
                Some(outdated) if self.has_foreign_objects(name, &outdated).await? => refilled.push(outdated),
                Some(outdated) => self.recreate(name, &outdated).await?,
                None => self.create(name).await?,
            }
        }
        if !refilled.is_empty() {
            refuse_cascade(&self.session.sql, &refilled.iter().collect::<Vec<_>>()).await?;
            self.lift_unvalidated_checks(&refilled).await?;
            self.session.execute(&delete_all(refilled.iter())).await?;
        }
        for design in
            self.replica.designs.values().filter(|it| self.is_outdated(it)).cloned().collect::<Vec<_>>()
        {
            if self.load.includes(&design.relation.name) {
                self.drop_partitions(&design).await?;
            }
            self.add_partitions(&design).await?;
        }
        Ok(())
    }

    /// The new rows may have older ones among them than the last copy had.
    async fn lift_unvalidated_checks(&mut self, tables: &[TargetTable]) -> Result<()> {
        let designs =
            self.replica.designs.values().filter(|it| tables.iter().any(|table| table.name == it.target));
        for design in designs.cloned().collect::<Vec<_>>() {
            let checks: Vec<_> =
                design.parts.iter().filter(|part| part.definition.ends_with(NOT_VALID)).collect();
            for check in &checks {
                self.attempt(&format!(
                    "ALTER TABLE {} DROP CONSTRAINT IF EXISTS {}",
                    design.target.sql(),
                    check.name
                ))
                .await?;
            }
            self.load.unindexed.extend((!checks.is_empty()).then(|| (design.clone(), false)));
        }
        Ok(())
    }

    /// Makes the tables that are there without rows, or makes them anew. People's rows stay in those that are up to date.
    pub async fn make_hollow_tables(&mut self) -> Result<()> {
        for design in self.replica.designs.values().filter(|it| it.is_hollow()).cloned().collect::<Vec<_>>() {
            let name = &design.relation.name;
            match TargetTable::read(&self.session.sql, &design.target).await? {
                None => self.create(name).await?,
                Some(_) if self.checkpoint_table.created(name) == Some(&design.created()) => continue,
                Some(outdated) if self.has_foreign_objects(name, &outdated).await? => continue,
                Some(outdated) => self.recreate(name, &outdated).await?,
            }
            self.load.tables.insert(name.clone());
        }
        Ok(())
    }

    pub async fn create(&mut self, name: &TableName) -> Result<()> {
        let design = self
            .replica
            .designs
            .get(name)
            .cloned()
            .ok_or_else(|| dropped(&self.replica.settings.target_name(name)))?;
        self.drop_attached(&design).await?;
        free_names(self, &design).await?;
        for statement in design.create_statements() {
            self.session.execute(&statement).await?;
        }
        self.checkpoint_table.place(name, design.target.clone(), Some(design.created()));
        self.add_partitions(&design).await?;
        self.sequences.new_in.push(design.target.sql());
        self.load.unindexed.push((design, true));
        Ok(())
    }

    async fn has_foreign_objects(&self, name: &TableName, table: &TargetTable) -> Result<bool> {
        let Some(created) = self.checkpoint_table.created(name) else { return Ok(true) };
        let added = self.find_foreign_object(table, created, true).await?;
        Ok(added.inspect(|added| warn_of_old_definition(&table.name, added)).is_some())
    }

    /// For a table that walmask created and would now create otherwise. It keeps its grants.
    async fn recreate(&mut self, name: &TableName, outdated: &TargetTable) -> Result<()> {
        let grants = "
            select format('GRANT %s ON %s TO %s%s', privilege_type, $2::text,
                          case grantee when 0 then 'PUBLIC' else grantee::regrole::text end,
                          case when is_grantable then ' WITH GRANT OPTION' end)
            from pg_class, aclexplode(relacl) where oid = $1";
        let grants = query(&self.session.sql, grants, &[&outdated.oid, &outdated.name.sql()]).await?;
        for design in self.replica.designs.values() {
            for key in design.foreign_keys.iter().filter(|key| key.references == *name) {
                let key = quote_identifier(&key.name);
                self.session
                    .execute(&format!(
                        "ALTER TABLE IF EXISTS {} DROP CONSTRAINT IF EXISTS {key}",
                        design.target.sql()
                    ))
                    .await?;
            }
        }
        let lifted = self.lift(outdated.oid, Site::Table).await?;
        self.session.execute(&format!("DROP TABLE {}", outdated.name.sql())).await?;
        self.create(name).await?;
        self.put_off(lifted);
        for grant in grants {
            self.session.execute(grant.get(0)).await?;
        }
        Ok(())
    }

    pub async fn copy(&mut self, BatchSlice { batch, changes }: BatchSlice<'_>) -> Result<()> {
        let table = self.table(&batch.relation).await?;
        let images = || changes.iter().filter_map(|change| change.new);
        let may_be_binary = self.load.copying.is_none() || self.load.is_binary;
        let binary = may_be_binary.then(|| table.binary_copy_data(batch, images())).flatten();
        if may_be_binary && binary.is_none() {
            self.finish_copy_in().await?;
        }
        self.load.is_binary = binary.is_some();
        let (doing, copy) = match &mut self.load.copying {
            Some(copying) => copying,
            idle => {
                let doing = format!("load {}", table.target.name);
                let copy = self.session.begin_copy(&doing, &table, binary.is_some()).await?;
                idle.insert((doing, copy))
            }
        };
        call(doing, copy.send(binary.unwrap_or_else(|| table.copy_data(batch, images())))).await?;
        table.note_sequences(batch, &mut self.sequences.ranges);
        Ok(())
    }

    pub async fn finish_copy_in(&mut self) -> Result<()> {
        let Some((doing, mut copy)) = self.load.copying.take() else { return Ok(()) };
        copy.as_mut().finish().await.map(drop).map_err(|error| diagnose(&doing, &error))
    }

    /// Runs before the first change, which finds its row by a key.
    pub async fn create_indexes(&mut self) -> Result<()> {
        self.finish_copy_in().await?;
        for (design, is_new) in std::mem::take(&mut self.load.unindexed) {
            self.tables.clear();
            for part in design.parts.iter().filter(|part| is_new || part.definition.ends_with(NOT_VALID)) {
                let statement = part.statement(&design.target, &part.name);
                let Some(trial) = part.trial(&design.target) else {
                    self.session.execute(&statement).await?;
                    continue;
                };
                // A later copy could not load the rows that a `NOT VALID` check lets stay.
                let trial = if statement.ends_with(NOT_VALID) { trial } else { String::new() };
                if let Some(refusal) = self.attempt(&format!("{statement}; {trial}")).await? {
                    let why =
                        if trial.is_empty() { &refusal.message } else { "a delivered row does not meet it" };
                    self.note_lacking(format!("{} of {}", part.name, design.target), why.to_owned());
                }
            }
            // For the names of the partitions' indexes.
            self.add_partitions(&design).await?;
        }
        Ok(())
    }

    /// Runs last, when all tables are consistent with each other. It also analyzes the loaded tables.
    pub async fn add_foreign_keys(&mut self) -> Result<()> {
        let (loaded, untied) = (std::mem::take(&mut self.load.tables), std::mem::take(&mut self.load.untied));
        if loaded.is_empty() && untied.is_empty() {
            return Ok(());
        }
        self.tables.clear();
        self.session.execute(&format!("SET CONSTRAINTS ALL IMMEDIATE; {FREE_PLANS}")).await?;
        for name in &loaded {
            self.session
                .execute(&format!("ANALYZE {}", self.replica.settings.target_name(name).sql()))
                .await?;
        }
        for (name, design) in &self.replica.designs {
            let is_own = self.checkpoint_table.created(name).is_some();
            let keys = design.foreign_keys.iter().filter(|_| is_own);
            for key in keys.filter(|key| {
                untied.contains(name) || loaded.contains(name) || loaded.contains(&key.references)
            }) {
                let exists = "select from pg_constraint where conrelid = $1::text::regclass and conname = $2";
                // The other table may be someone else's, with other rows or without the key.
                if query(&self.session.sql, exists, &[&design.target.sql(), &key.name]).await?.is_empty()
                    && let Err(problem) = self
                        .session
                        .execute(&format!("SAVEPOINT link; {}; RELEASE link", key.statement))
                        .await
                {
                    self.session.execute("ROLLBACK TO link; RELEASE link").await?;
                    warn_of_missing_key(&design.target, &key.name, &problem);
                    continue;
                }
                let references = self.replica.settings.target_name(&key.references);
                let own = OwnKey { references, statement: key.statement.clone() };
                self.checkpoint_table.amend(name, |it| drop(it.foreign_keys.insert(key.name.clone(), own)));
            }
        }
        self.session.execute(KEYED_PLANS).await
    }
}
