//! Brings one of walmask's tables to its design, once the stream has reached the moment that the design shows.

use std::collections::HashMap;

use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::{TableName, quote_identifier};

use super::builds::Build;
use super::columns::{
    generating_statements, has_type, nullable_statements, retype_statement, sequence_statements,
    settling_statements,
};
use super::names::{DISPLACED, free_names};
use super::parts::{OwnPart, PartChanges};
use super::{Refusal, rebuild, warn_of_missing_part};
use crate::postgres::backfill::is_any_large;
use crate::postgres::checkpoint_table::Created;
use crate::postgres::design::{NOT_VALID, TableDesign};
use crate::postgres::foreign_objects::warn_of_old_definition;
use crate::postgres::objects::{Kind, Site, users_of_displaced};
use crate::postgres::partitions::Tree;
use crate::postgres::session::query;
use crate::postgres::writer::ReplicaWriter;

fn misfit(message: String) -> Diagnostic {
    Diagnostic::error(Code::TargetStale, message, "")
}

impl ReplicaWriter {
    /// Parts may be left to [`super::Builds`], and it is then called again.
    pub(super) async fn tighten(&mut self, design: &TableDesign) -> Result<()> {
        let (source, table) = (&design.relation.name, &design.target);
        let Some(created) = self.checkpoint_table.created(source).cloned() else { return Ok(()) };
        let is_large = is_any_large(&self.session, &[table.sql()]).await?;
        let oid = self.read_target(&design.relation).await?.oid;
        let heirs = self.lift(oid, Site::Inheritance).await?;
        let mut refusal = self.tighten_columns(design, &created, is_large).await?;
        refusal = refusal.or(self.tighten_partitions(design).await?);
        let created = self.checkpoint_table.created(source).cloned().unwrap_or(created);
        self.rebuild_unless_attached(design, &created, &refusal).await?;
        let (mut now, is_whole) = self.tighten_parts(design, &created, is_large).await?;
        // For the names of the new indexes.
        self.add_partitions(design).await?;
        if refusal.is_none() && users_of_displaced(&self.session.sql).await?.contains(table) {
            refusal = Some(misfit(format!("{table} uses an earlier version of a function or the like")));
            self.rebuild_unless_attached(design, &now, &refusal).await?;
        }
        if refusal.is_some() {
            (now.columns, now.empty, now.partitions) = (created.columns, created.empty, created.partitions);
        }
        let now = if is_whole && refusal.is_none() { now } else { now.altered() };
        self.checkpoint_table.place(source, table.clone(), Some(now));
        self.put_back(heirs).await?;
        self.sequences.new_in.push(table.sql());
        self.tables.remove(source);
        Ok(())
    }

    async fn rebuild_unless_attached(
        &self,
        design: &TableDesign,
        created: &Created,
        refusal: &Refusal,
    ) -> Result<()> {
        let Some(refusal) = refusal else { return Ok(()) };
        let target = self.read_target(&design.relation).await?;
        let attached = self.find_foreign_object(&target, created, true).await?;
        let attached = attached.ok_or_else(|| rebuild(&design.relation.name, refusal.clone()))?;
        warn_of_old_definition(&design.target, &attached);
        Ok(())
    }

    async fn tighten_partitions(&mut self, design: &TableDesign) -> Result<Refusal> {
        self.prune_partitions(design).await?;
        let present = Tree::read(&self.session.sql, &design.target).await?;
        if present.as_ref().map(|it| &it.key) != design.tree.as_ref().map(|it| &it.key) {
            return Ok(Some(misfit(format!("{} is not partitioned as the source's is", design.target))));
        }
        self.drop_attached(design).await?;
        Ok(self.add_partitions(design).await?.map(|refusal| misfit(refusal.message.clone())))
    }

    /// Does all that the target allows, and gives its first refusal.
    async fn tighten_columns(
        &mut self,
        design: &TableDesign,
        created: &Created,
        is_large: bool,
    ) -> Result<Refusal> {
        let (relation, table) = (&design.relation, &design.target);
        free_names(self, design).await?;
        let mut refusal = self.alter_columns(design).await?;
        let created = &self.checkpoint_table.created(&relation.name).unwrap_or(created).clone();
        let target = self.read_target(relation).await?;
        for column in design.columns.iter().filter(|it| !it.is_generated()) {
            if let Some(there) = target.column(&column.name).filter(|there| !has_type(there, column)) {
                refusal = refusal.or(match is_large && there.sql_type.contains(DISPLACED) {
                    true => {
                        Some(misfit(format!("{table} is too large to get a new type while the stream waits")))
                    }
                    false => {
                        self.change_column(design, &column.name, &retype_statement(table, column, there))
                            .await?
                    }
                });
            }
        }
        let target = self.read_target(relation).await?;
        let mut generating = generating_statements(design, &target, created);
        if is_large && !generating.is_empty() {
            generating.clear();
            refusal = refusal
                .or(Some(misfit(format!("{table} is too large to compute a column while the stream waits"))));
        }
        let had_sequences: Vec<_> = target.columns.iter().filter_map(|it| it.sequence).collect();
        for (column, statement) in generating {
            refusal = refusal.or(self.change_column(design, &column, &statement).await?);
        }
        for statement in settling_statements(design, &target, created) {
            refusal = refusal.or(self.try_altering(&statement).await?);
        }
        // Another table may have come to share a sequence, which is then an object.
        let shared = self.replica.objects.wanted.iter().filter(|it| it.object.kind() == Kind::Sequence);
        let shared: Vec<_> =
            shared.map(|it| format!("DROP SEQUENCE IF EXISTS {}", it.object.label.sql())).collect();
        for statement in sequence_statements(design, created).iter().filter(|it| !shared.contains(it)) {
            self.try_altering(statement).await?;
        }
        for column in self.read_target(relation).await?.columns {
            let is_integer = column.data_type.kind().is_integer() && !column.data_type.is_array();
            if let Some(sequence) = column.sequence.filter(|it| is_integer && !had_sequences.contains(it)) {
                let name = quote_identifier(&column.name);
                let select = format!(
                    "select min({name})::int8, max({name})::int8 from {} having count({name}) > 0",
                    table.sql()
                );
                let ranges = query(&self.session.sql, &select, &[]).await?;
                self.sequences.ranges.extend(ranges.iter().map(|row| (sequence, (row.get(0), row.get(1)))));
            }
        }
        Ok(refusal)
    }

    /// Gives the table's definition with the parts that it has or is getting, and whether it has all and no others.
    async fn tighten_parts(
        &mut self,
        design: &TableDesign,
        created: &Created,
        is_large: bool,
    ) -> Result<(Created, bool)> {
        let (table, mut now, mut is_whole) = (&design.target, design.created(), true);
        let present = self.present_parts(table, created, &now).await?;
        let PartChanges { dropped, renamed, added } =
            PartChanges::between(present, OwnPart::all(&now, table));
        for part in dropped {
            if let Some(refusal) = self.drop_part(table, &part).await? {
                let message =
                    format!("{table} keeps {}, which the source has dropped: {}", part.name, refusal.message);
                Diagnostic::warning(Code::TargetLeftOut, message, "drop what depends on it in the target")
                    .log();
                now.definition.push(part.statement);
                is_whole = false;
            }
        }
        // By way of names of their own, since two may have swapped theirs.
        let (mut away, mut back) = (Vec::new(), Vec::new());
        for (place, (mut part, name)) in renamed.into_iter().enumerate() {
            let passing = format!("{DISPLACED}part_{place}");
            away.push(part.rename_statement(table, &passing));
            part.name = passing;
            back.push(part.rename_statement(table, &name));
        }
        if !away.is_empty() {
            is_whole &= self.try_altering(&[away, back].concat().join("; ")).await?.is_none();
        }
        for statement in nullable_statements(design, &self.read_target(&design.relation).await?, created) {
            is_whole &= self.try_altering(&statement).await?.is_none();
        }
        let tree = if is_large { Tree::read(&self.session.sql, table).await? } else { None };
        for part in added {
            let statements = tree
                .as_ref()
                .map_or_else(|| part.concurrent_statements(table), |it| part.statements_by_leaves(table, it));
            let refusal = match (self.builds.refusal(&part.statement), statements) {
                (Some(refusal), _) => Some(refusal.message.clone()),
                _ if !is_large => match self.attempt(&part.statement).await? {
                    None => continue,
                    Some(refusal) => Some(refusal.message.clone()),
                },
                (_, None) => Some("the table is too large to build it while the stream waits".to_owned()),
                (_, Some(statements)) => {
                    self.builds.queue(Build {
                        source: Some(design.relation.name.clone()),
                        subject: part.statement,
                        statements,
                    });
                    is_whole = false;
                    continue;
                }
            };
            refusal.iter().for_each(|why| warn_of_missing_part(table, &part, why));
            now.definition.retain(|statement| *statement != part.statement);
            is_whole = false;
        }
        Ok((now, is_whole))
    }

    /// Those of walmask's parts that the table has. It drops those that are displaced or were not built to the end.
    async fn present_parts(
        &mut self,
        table: &TableName,
        created: &Created,
        wanted: &Created,
    ) -> Result<Vec<OwnPart>> {
        let select = "
            select conname::text, convalidated, format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname)
            from pg_constraint where conrelid = $1::text::regclass and contype in ('p', 'u', 'c', 'x')
            union all
            select relname::text, indisvalid, format('DROP INDEX %s', c.oid::regclass)
            from pg_index join pg_class c on c.oid = indexrelid where indrelid = $1::text::regclass
              and not exists (select from pg_constraint where (conrelid, conindid) = (indrelid, indexrelid) and contype <> 'f')";
        let mut own: HashMap<_, _> =
            OwnPart::all(created, table).into_iter().map(|it| (it.name.clone(), it)).collect();
        // Where people work in the target, a part that has a new one's name is from the same migration.
        for part in OwnPart::all(wanted, table).into_iter().filter(|_| self.replica.settings.upsert) {
            own.entry(part.name.clone()).or_insert(part);
        }
        let mut present = Vec::new();
        for row in query(&self.session.sql, select, &[&table.sql()]).await? {
            let (name, is_valid, drop): (&str, bool, &str) = (row.get(0), row.get(1), row.get(2));
            match own.remove(&quote_identifier(name)) {
                Some(part)
                    if is_valid != part.statement.ends_with(NOT_VALID)
                        && part.is_index() == drop.starts_with("DROP INDEX") =>
                {
                    present.push(part)
                }
                None if !name.starts_with(DISPLACED) => {}
                _ => self.try_altering(drop).await.map(|_| ())?,
            }
        }
        Ok(present)
    }
}
