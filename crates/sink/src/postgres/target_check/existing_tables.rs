//! Checks the tables that are in the target already, above all those that someone else created.

use walmask_core::diagnostic::{Code, Diagnostic, Result, Severity};
use walmask_core::event::{TableName, display_identifier};
use walmask_mask::joining_remedy;

use super::checker::TargetChecker;
use super::hazards::{Hazard, HazardKind};
use super::trial::Trial;
use crate::postgres::foreign_objects::not_empty;
use crate::postgres::plan::DeliveredTable;
use crate::postgres::session::{blame_target, query};
use crate::postgres::source_ddl::SourceDdl;
use crate::postgres::target::{TargetTable, fits};

impl TargetChecker<'_> {
    /// Checks that someone else's table takes the rows that it will get.
    pub async fn compare(&mut self, delivered: &DeliveredTable<'_>, existing: &TargetTable) -> Result<()> {
        let (record, name, target) = (delivered.record, &delivered.table.name, &existing.name);
        if !existing.writable {
            let message = format!("the role of sink {} may not read and change {target}", self.sink);
            self.refuse(
                Code::MissingPrivilege,
                name,
                message,
                "grant it SELECT, INSERT, UPDATE and DELETE on that table",
            );
            return Ok(());
        }
        self.check_sequence_privileges(delivered, existing).await?;
        let is_known =
            !delivered.is_first_run && self.checkpoint_table.tables.contains_key(&name.to_string());
        let is_allowed = delivered.resynced_for.contains(&self.sink);
        self.claimed.extend((is_allowed && !is_known).then(|| name.clone()));
        let is_copied =
            self.source_settings.snapshot || record.late || record.resyncs.contains_key(self.sink);
        if is_copied && !is_known && !is_allowed {
            self.refuse_if_not_empty(delivered, existing).await?;
        }
        self.compare_columns(delivered, existing, is_known);
        self.compare_constraints(delivered, existing).await.map_err(blame_target)?;
        self.compare_watermark(delivered, existing).await?;
        self.compare_foreign_keys(delivered, existing).await
    }

    /// A table that `copy` filled may have rows that the source has deleted, so `run` replaces it only after a resync.
    pub async fn protect_copied_rows(
        &mut self,
        delivered: &DeliveredTable<'_>,
        existing: &TargetTable,
    ) -> Result<()> {
        let is_from_copy = self.checkpoint_table.checkpoint.is_of_a_copy()
            && self.checkpoint_table.created(&delivered.table.name).is_some();
        if is_from_copy && !delivered.resynced_for.contains(&self.sink) {
            self.refuse_if_not_empty(delivered, existing).await?;
        }
        Ok(())
    }

    /// A row leaves a subset before its descendants do, and a cycle enters in any order.
    pub async fn check_subset_keys(
        &mut self,
        delivered: &DeliveredTable<'_>,
        existing: &TargetTable,
    ) -> Result<()> {
        if self.replica_role || !delivered.masker.plan.is_narrowed {
            return Ok(());
        }
        let immediate = "
            select conname::text, nspname::text, relname::text, quote_ident(session_user)
            from pg_constraint join pg_class c on c.oid = confrelid join pg_namespace n on n.oid = relnamespace
            where contype = 'f' and conrelid = $1 and (not condeferrable or confdeltype = 'r')";
        for row in query(self.as_sink_role(), immediate, &[&existing.oid]).await? {
            let referenced = TableName { schema: row.get(1), name: row.get(2) };
            let mut narrowed = self.tables.iter().filter(|it| it.masker.plan.is_narrowed);
            if narrowed.any(|it| self.settings.target_name(&it.table.name) == referenced) {
                let message = format!(
                    "foreign key {} of {} in sink {} is checked at once, so no row could leave the subset before its descendants",
                    display_identifier(row.get(0)),
                    existing.name,
                    self.sink
                );
                let remedy = format!(
                    "in the target, GRANT SET ON PARAMETER session_replication_role TO {}; or make that key DEFERRABLE, \
                     with no ON DELETE RESTRICT",
                    row.get::<_, &str>(3)
                );
                self.refuse(Code::SubsetBroken, &delivered.table.name, message, &remedy);
            }
        }
        Ok(())
    }

    async fn refuse_if_not_empty(
        &mut self,
        delivered: &DeliveredTable<'_>,
        existing: &TargetTable,
    ) -> Result<()> {
        if existing.has_rows(&self.target).await? {
            let what = format!("{} in sink {}", existing.name, self.sink);
            self.problems.push(not_empty(&what, &delivered.table.name).at(&self.settings.place));
        }
        Ok(())
    }

    /// Once a table `is_known`, a column that does not fit is a change of schema, which the sink waits out.
    fn compare_columns(&mut self, delivered: &DeliveredTable<'_>, existing: &TargetTable, is_known: bool) {
        let (masker, name) = (delivered.masker, &delivered.table.name);
        for field in &self.delivered_relation(delivered).fields {
            let (source, target) = (name.column(&field.name), existing.name.column(&field.name));
            let (code, why, remedy) = match existing.column(&field.name) {
                Some(column) if column.not_null && field.source.makes_null => (
                    Code::NullInNotNull,
                    "is NOT NULL, but the mask can give NULL".to_owned(),
                    "use another mask, or drop NOT NULL there",
                ),
                _ if is_known => continue,
                None => (Code::TargetMismatch, "does not exist".to_owned(), "add it there, or omit it"),
                Some(column) if column.generated => (
                    Code::TargetMismatch,
                    "is generated, and takes no value".to_owned(),
                    "omit it, or drop its expression there",
                ),
                Some(column) if fits(&field.data_type, &column.data_type) => {
                    continue;
                }
                Some(column) => {
                    let code = match field.data_type.kind() == column.data_type.kind() {
                        _ if !field.source.masked => Code::TargetMismatch,
                        true => Code::ValueTooLong,
                        false => Code::TypeMismatch,
                    };
                    (
                        code,
                        format!("is {}, and would get {}", column.sql_type, field.data_type),
                        "change its type there, or use a mask that fits",
                    )
                }
            };
            self.refuse(
                code,
                name,
                format!("{source} does not fit sink {}: {target} {why}", self.sink),
                remedy,
            );
        }
        let is_fed = |column: &str| masker.output.fields.iter().any(|field| field.name == column);
        for column in existing
            .columns
            .iter()
            .filter(|it| !is_known && it.not_null && !it.has_default && !is_fed(&it.name))
        {
            let message = format!(
                "{} in sink {} is NOT NULL with no default, and gets no value",
                existing.name.column(&column.name),
                self.sink
            );
            self.refuse(
                Code::TargetMismatch,
                name,
                message,
                "give it a default there, or mask its source column instead of omitting it",
            );
        }
    }

    /// Checks the masks against the table's unique indexes, checks, expressions, domains, enums and partitions.
    async fn compare_constraints(
        &mut self,
        delivered: &DeliveredTable<'_>,
        existing: &TargetTable,
    ) -> Result<()> {
        let (masker, name) = (delivered.masker, &delivered.table.name);
        if !masker.output.fields.iter().any(|field| field.source.masked) {
            return Ok(());
        }
        let source_ddl =
            &SourceDdl::read(&self.target, &[existing.oid]).await?.remove(&existing.oid).unwrap_or_default();
        let trial = Trial { sql: &self.target, source_ddl, masker };
        let mut hazards = Vec::new();
        for part in &source_ddl.parts {
            let hazard = trial.hazard_to(part, delivered.table).await?;
            hazards.extend(hazard.map(|hazard| (trial.name_of(part), hazard)));
        }
        hazards.extend(trial.partition_hazards(existing.oid, delivered.table).await?);
        let fails = |column: &str| Hazard { column: column.to_owned(), kind: HazardKind::Fails };
        for field in &masker.output.fields {
            let Some(column) = existing.column(&field.name) else { continue };
            if fits(&field.data_type, &column.data_type) && trial.is_refused_by_type(&field.name).await? {
                hazards.push((format!("its type {}", column.sql_type), fails(&field.name)));
            }
        }
        let unplaced = trial.unplaceable_column(existing.oid).await?;
        hazards.extend(unplaced.map(|column| ("the bounds of its partitions".to_owned(), fails(column))));

        // A table that has taken these masks' results so far may well go on doing so.
        let sync = self
            .checkpoint_table
            .checkpoint
            .tables
            .get(&name.to_string())
            .filter(|_| !delivered.is_first_run);
        let is_loaded =
            sync.is_some_and(|sync| sync.snapshot_number >= delivered.record.snapshot_for(self.sink));
        for (what, Hazard { column, kind }) in hazards {
            let (code, why, remedy) = match kind {
                HazardKind::Collides => (
                    Code::UniqueCollision,
                    format!("is unique by {what}, but the mask gives many values one result"),
                    "use `email`, `hash` or `fpe`, or add guarantee = \"consistent\"",
                ),
                HazardKind::Conflicts(why) => (
                    Code::UniqueCollision,
                    format!("is in {what}, and {why}"),
                    "drop that there, or use another mask",
                ),
                HazardKind::Fails => (
                    Code::TargetMismatch,
                    format!("can get a masked value that breaks {what}"),
                    "loosen that there, or use a mask whose results meet it, such as `constant` or `choice`",
                ),
            };
            let (source, target) = (name.column(&column), existing.name.column(&column));
            let message = format!("{source} does not fit sink {}: {target} {why}", self.sink);
            let severity =
                if is_loaded && kind != HazardKind::Collides { Severity::Warning } else { Severity::Error };
            let problem = Diagnostic::error(code, message, remedy).with_severity(severity);
            self.problems.push(problem.at(&self.settings.place).in_column(name, &column));
        }
        Ok(())
    }

    /// The target may have foreign keys that the source lacks.
    async fn compare_foreign_keys(
        &mut self,
        delivered: &DeliveredTable<'_>,
        existing: &TargetTable,
    ) -> Result<()> {
        let select = "
            select conname::text, own.attname::text, nspname::text, relname::text, other.attname::text
            from pg_constraint cross join unnest(conkey, confkey) ends(own, other)
            join pg_attribute own on (own.attrelid, own.attnum) = (conrelid, ends.own)
            join pg_attribute other on (other.attrelid, other.attnum) = (confrelid, ends.other)
            join pg_class c on c.oid = confrelid join pg_namespace n on n.oid = relnamespace
            where contype = 'f' and conrelid = $1";
        let fingerprint = |end: &DeliveredTable<'_>, column: &str| {
            let plan = &end.masker.plan;
            let column = plan.position(column).filter(|&column| plan.fates[column].leaves())?;
            Some(end.masker.fingerprint(column, self.keyring, &|other| plan.name(other).into()))
        };
        for row in query(&self.target, select, &[&existing.oid]).await? {
            let referenced = TableName { schema: row.get(2), name: row.get(3) };
            let to = self.tables.iter().find(|it| self.settings.target_name(&it.table.name) == referenced);
            // A table that walmask does not write has raw keys, if any.
            let other = to.map_or(Some(None), |to| fingerprint(to, row.get(4)));
            let Some((own, other)) = fingerprint(delivered, row.get(1)).zip(other) else { continue };
            if own != other {
                let message = format!(
                    "foreign key {} in sink {} joins {} to {}, but they are not masked alike",
                    display_identifier(row.get(0)),
                    self.sink,
                    existing.name.column(row.get(1)),
                    referenced.column(row.get(4))
                );
                self.refuse(
                    Code::ForeignKeyMismatch,
                    &delivered.table.name,
                    message,
                    "give both the same mask, options and label",
                );
            } else if let Some(to) = to
                && let Some((own, key)) = delivered.table.column(row.get(1)).zip(to.table.column(row.get(4)))
                && !delivered.masker.joins(own, to.masker, key)
            {
                let message = format!(
                    "foreign key {} in sink {} joins {} to {}, but their mask gives equal values different results",
                    display_identifier(row.get(0)),
                    self.sink,
                    existing.name.column(&own.name),
                    referenced.column(&key.name)
                );
                self.refuse(
                    Code::ForeignKeyMismatch,
                    &delivered.table.name,
                    message,
                    &joining_remedy(own, key),
                );
            }
        }
        Ok(())
    }
}
