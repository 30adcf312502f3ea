//! Keeps a target table's columns in step with the rows that it gets.

use std::collections::BTreeMap;
use std::sync::Arc;

use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::{ColumnNumber, Field, Relation, quote_identifier};
use walmask_postgres::Sql;

use super::columns::{add_statement, retype_statement};
use super::parts::with_columns;
use super::{Refusal, rebuild, stale};
use crate::postgres::checkpoint_table::Created;
use crate::postgres::design::{ColumnDesign, TableDesign};
use crate::postgres::designer::Designer;
use crate::postgres::objects::Site;
use crate::postgres::source_ddl::SourceDdl;
use crate::postgres::statements::TableWriter;
use crate::postgres::target::{TargetTable, dropped};
use crate::postgres::writer::ReplicaWriter;

/// Stands for the number of a column that was added for old changes, which could mean either of two in the source.
const UNNUMBERED: ColumnNumber = 0;

impl ReplicaWriter {
    /// How to write rows of this shape, once the target table takes them.
    pub async fn table(&mut self, relation: &Arc<Relation>) -> Result<Arc<TableWriter>> {
        let name = &relation.name;
        if let Some(known) = self.tables.get(name).filter(|known| known.relation == *relation) {
            return Ok(known.clone());
        }
        self.due.note_shape(relation);
        let target_name = self.replica.settings.target_name(name);
        if TargetTable::read(&self.session.sql, &target_name).await?.is_none() {
            if self.checkpoint_table.tables.contains_key(&name.to_string()) {
                return Err(dropped(&target_name));
            }
            self.create(name).await?;
            self.create_indexes().await?;
        }
        let target = self.fit(relation, self.read_target(relation).await?).await?;
        if self.checkpoint_table.created(name).is_none() {
            self.checkpoint_table.place(name, target_name, None);
            self.check_old_rows(relation)?;
            self.checkpoint_table.note_filled(relation);
        }
        let has_old_rows = self.awaited.contains(name);
        let upsert = (self.replica.settings.upsert || has_old_rows || self.upserted.contains(name))
            && self.displacing_key(relation, &target).is_none();
        let mut writer = TableWriter { has_old_rows, ..TableWriter::new(relation.clone(), target, upsert) };
        // A unique index refuses rows before it is valid.
        writer.is_ordered |= self.builds.includes(name);
        let writer = Arc::new(writer);
        self.tables.insert(name.clone(), writer.clone());
        Ok(writer)
    }

    /// A column that its owner has added to someone else's table is empty in the rows that were there.
    pub(super) fn check_old_rows(&mut self, relation: &Relation) -> Result<()> {
        let name = &relation.name;
        let Some(placement) = self.checkpoint_table.tables.get(&name.to_string()) else { return Ok(()) };
        let lacks_values = |field: &&Field| {
            let (known, Some(number)) = (&placement.filled, field.source.number) else { return false };
            known.get(&field.name) != Some(&number)
                && (field.missing.is_some() && !known.is_empty() || known.values().any(|it| *it == number))
        };
        if let Some(field) =
            relation.fields.iter().find(lacks_values).filter(|_| !self.awaited.contains(name))
        {
            return Err(lacking_rows(relation, field));
        }
        if placement.filled.is_empty() {
            self.checkpoint_table.note_filled(relation);
        }
        Ok(())
    }

    /// Gives the table once it takes rows of this shape. Someone else's is never altered.
    pub async fn fit(&mut self, relation: &Relation, target: TargetTable) -> Result<TargetTable> {
        let mut target = self.fit_columns(relation, target).await?;
        let Some(created) = self.checkpoint_table.created(&relation.name).cloned() else { return Ok(target) };
        for column in
            target.columns.iter_mut().filter(|it| relation.fields.iter().all(|field| field.name != it.name))
        {
            column.is_empty = created.is_empty(&column.name);
            // A migration that the target has had first may require a value which the source's rows cannot have yet.
            let is_ahead = self.replica.settings.upsert && !created.columns.contains_key(&column.name);
            if is_ahead && column.not_null && !column.has_default {
                let (table, name) = (target.name.sql(), quote_identifier(&column.name));
                self.try_altering(&format!("ALTER TABLE {table} ALTER {name} DROP NOT NULL")).await?;
            }
        }
        Ok(target)
    }

    async fn fit_columns(&mut self, relation: &Relation, target: TargetTable) -> Result<TargetTable> {
        let fits_all = relation.fields.iter().all(|field| target.takes(field));
        match self.checkpoint_table.created(&relation.name).cloned() {
            Some(created) if !fits_all || self.is_renumbered(&created, relation, &target) => {
                self.tables.remove(&relation.name);
                let design = self.redesign(relation).await?;
                self.builds.stop(&self.session, &relation.name).await?;
                let heirs = self.lift(target.oid, Site::Inheritance).await?;
                let refusal = self.alter_columns(&design).await?;
                self.put_back(heirs).await?;
                let target = self.read_target(relation).await?;
                let takes = |field: &Field| target.takes(field) && self.fills(relation, field);
                match refusal.filter(|_| !relation.fields.iter().all(takes)) {
                    Some(refusal) => Err(rebuild(&relation.name, refusal)),
                    None => Ok(target),
                }
            }
            None if !fits_all => Err(self.schema_mismatch(relation, &target).await?),
            _ => Ok(target),
        }
    }

    fn is_renumbered(&self, created: &Created, relation: &Relation, target: &TargetTable) -> bool {
        let has_moved = |(name, number): (&String, ColumnNumber)| match name_now(relation, name, number) {
            None => !self.due.undropped.contains(&(relation.name.clone(), name.clone())),
            Some(now) => now != name,
        };
        let is_unfilled = |field: &Field| match created.columns.contains_key(&field.name) {
            true => {
                created.is_empty(&field.name)
                    || target.column(&field.name).is_some_and(|column| column.generated)
            }
            false => field.missing.is_some(),
        };
        filled(created, target).any(has_moved)
            || relation.fields.iter().any(|field| is_unfilled(field) || !self.fills(relation, field))
    }

    /// Whether the column of the field's name in walmask's table is that field's.
    fn fills(&self, relation: &Relation, field: &Field) -> bool {
        let own = self.checkpoint_table.created(&relation.name).and_then(|it| it.columns.get(&field.name));
        own.zip(field.source.number).is_none_or(|(own, number)| [number, UNNUMBERED].contains(own))
    }

    pub(super) async fn read_target(&self, relation: &Relation) -> Result<TargetTable> {
        let name = self.replica.settings.target_name(&relation.name);
        TargetTable::read(&self.session.sql, &name).await?.ok_or_else(|| dropped(&name))
    }

    /// Designs the table for this shape from the source's catalog as it is now.
    async fn redesign(&self, relation: &Relation) -> Result<TableDesign> {
        let source = Sql::connect_to(&self.replica.source.0, &self.replica.source.1).await?;
        let source_ddl =
            &SourceDdl::read(&source, &[relation.oid]).await?.remove(&relation.oid).unwrap_or_default();
        // A column that these rows lack may be one that later rows have.
        let planned =
            self.replica.designs.get(&relation.name).map(|design| design.created().empty).unwrap_or_default();
        let made = self
            .checkpoint_table
            .created(&relation.name)
            .into_iter()
            .flat_map(|it| it.columns.values().copied());
        let last = relation.fields.iter().filter_map(|field| field.source.number).chain(made).max();
        let may_be_empty = |number| planned.contains(&number) && Some(number) <= last;
        let objects = &self.replica.objects.availability;
        let mut design =
            Designer::design((source_ddl, relation), &self.replica.settings, objects, may_be_empty);
        design.columns.retain(|it| !it.is_empty || relation.fields.iter().all(|field| field.name != it.name));
        Ok(design)
    }

    async fn schema_mismatch(&self, relation: &Relation, target: &TargetTable) -> Result<Diagnostic> {
        let design = self.redesign(relation).await?;
        let statements = fitting_statements(relation, target, &design).join("; ") + ";";
        let message = format!(
            "{} no longer takes the rows of {}, and is not walmask's to alter",
            target.name, relation.name
        );
        Ok(Diagnostic::error(
            Code::TargetSchema,
            message,
            "run this in the target, and walmask goes on by itself",
        )
        .with_sql(statements))
    }

    /// Drops, renames, adds and widens columns for the rows of the design, as far as the target allows.
    pub(super) async fn alter_columns(&mut self, design: &TableDesign) -> Result<Refusal> {
        let (relation, table) = (&*design.relation, &design.target);
        let Some(created) = self.checkpoint_table.created(&relation.name).cloned() else { return Ok(None) };
        let (target, mut columns, mut refusal) =
            (self.read_target(relation).await?, created.columns.clone(), None);
        columns.retain(|name, _| target.column(name).is_some());
        let (alter, mut empty) = (format!("ALTER TABLE {}", table.sql()), created.empty.clone());
        let (mut away, mut back, mut renamed) = (Vec::new(), Vec::new(), BTreeMap::new());
        // Generated columns go before those that they read.
        let mut own: Vec<_> = created
            .columns
            .iter()
            .filter_map(|(name, number)| Some((target.column(name)?, *number)))
            .collect();
        own.sort_by_key(|(column, _)| !column.generated);
        for (column, number) in own {
            let (old, new) = (quote_identifier(&column.name), name_now(relation, &column.name, number));
            if column.generated && new.is_some() {
                refusal =
                    refusal.or(self.try_altering(&format!("{alter} ALTER {old} DROP EXPRESSION")).await?);
            }
            let stays = |it: &&ColumnDesign| {
                column.generated && it.is_generated() || it.is_empty && empty.contains(&number)
            };
            let unfilled = design.columns.iter().filter(|it| it.number == Some(number)).find(stays);
            let new = new.or(unfilled.map(|it| &*it.name));
            // The target has had the rename first, and rows from before it have since made the old column again.
            let is_renamed_already = self.replica.settings.upsert
                && new.is_some_and(|it| target.column(it).is_some() && !created.columns.contains_key(it));
            if is_renamed_already && !self.awaited.contains(&relation.name) {
                return Err(stale(&relation.name, "the target has renamed a column before the source"));
            }
            let new = match new.filter(|_| !is_renamed_already) {
                Some(new) if new == column.name => continue,
                Some(new) => new.to_owned(),
                None => match self.change_column(design, &column.name, &format!("{alter} DROP {old}")).await?
                {
                    None => {
                        columns.remove(&column.name);
                        continue;
                    }
                    // Someone's view reads it. It stays, under another name if a new column needs its own.
                    kept => {
                        refusal = refusal.or(kept);
                        self.try_altering(&format!("{alter} ALTER {old} DROP NOT NULL")).await?;
                        let is_needed = design
                            .columns
                            .iter()
                            .any(|it| it.name == column.name && (!it.is_empty || it.number != Some(number)));
                        let name =
                            if is_needed { format!("walmask_dropped_{number}") } else { column.name.clone() };
                        self.due.undropped.insert((relation.name.clone(), name.clone()));
                        if !is_needed {
                            continue;
                        }
                        name
                    }
                },
            };
            // By way of a name of its own, since two columns may have swapped theirs.
            away.push(format!("{alter} RENAME {old} TO walmask_{number}"));
            back.push(format!("{alter} RENAME walmask_{number} TO {}", quote_identifier(&new)));
            renamed.insert(new, number);
        }
        if !renamed.is_empty() {
            match self.try_altering(&[away, back].concat().join("; ")).await? {
                Some(refusal) => return Err(rebuild(&relation.name, refusal)),
                None => columns.retain(|_, number| !renamed.values().any(|it| it == number)),
            }
            columns.append(&mut renamed);
        }
        let target = self.read_target(relation).await?;
        for column in &design.columns {
            let Some(field) = relation.fields.iter().find(|it| it.name == column.name) else {
                if let Some(number) =
                    column.number.filter(|_| column.is_empty && !columns.contains_key(&column.name))
                {
                    let is_there = target.column(&column.name).is_some();
                    let refused = if is_there {
                        None
                    } else {
                        self.try_altering(&add_statement(table, column, None)).await?
                    };
                    columns.extend(refused.is_none().then(|| (column.name.clone(), number)));
                    empty.insert(number);
                    refusal = refusal.or(refused);
                }
                continue;
            };
            empty.retain(|&number| Some(number) != column.number);
            let lacks_old_values = field.missing.is_some() && !columns.contains_key(&field.name);
            let refused = match target.column(&field.name) {
                None => self.try_altering(&add_statement(table, column, field.missing.as_ref())).await?,
                // Someone else has added it.
                Some(_) if lacks_old_values && !self.awaited.contains(&relation.name) => {
                    return Err(lacking_rows(relation, field));
                }
                Some(_) if target.takes(field) => None,
                Some(there) => {
                    self.change_column(design, &column.name, &retype_statement(table, column, there)).await?
                }
            };
            let is_new = target.column(&field.name).is_none();
            if let Some(number) =
                field.source.number.or(is_new.then_some(UNNUMBERED)).filter(|_| refused.is_none())
            {
                columns.insert(field.name.clone(), number);
            }
            refusal = refusal.or(refused);
        }
        empty.retain(|number| columns.values().any(|it| it == number));
        let altered = Created { empty, ..with_columns(&created, table, columns) };
        self.checkpoint_table.place(&relation.name, table.clone(), Some(altered));
        Ok(refusal)
    }

    /// Changes or drops a column, without the table's foreign keys and the column's views if those are in the way.
    pub(super) async fn change_column(
        &mut self,
        design: &TableDesign,
        column: &str,
        statement: &str,
    ) -> Result<Refusal> {
        let (source, table) = (&design.relation.name, &design.target);
        let site = (table, Site::Column(column));
        self.try_despite_own_objects(statement, site, |from, _, key| {
            from == source || key.references == *table
        })
        .await
    }
}

fn lacking_rows(relation: &Relation, field: &Field) -> Diagnostic {
    stale(&relation.name, &format!("its older rows lack {}", relation.name.column(&field.name)))
}

/// What became of a column that walmask made: its name in these rows, or `None` if they lack it.
fn name_now<'a>(relation: &'a Relation, name: &str, number: ColumnNumber) -> Option<&'a str> {
    let by_number = relation.fields.iter().find(|field| field.source.number == Some(number));
    let unnumbered = || {
        relation
            .fields
            .iter()
            .find(|field| (field.source.number.is_none() || number == UNNUMBERED) && field.name == name)
    };
    by_number.or_else(unnumbered).map(|field| &*field.name)
}

/// The columns that walmask made and fills, with their numbers in the source.
fn filled<'a>(
    created: &'a Created,
    target: &'a TargetTable,
) -> impl Iterator<Item = (&'a String, ColumnNumber)> {
    created
        .columns
        .iter()
        .filter(|(name, _)| !created.is_empty(name) && target.column(name).is_some_and(|it| !it.generated))
        .map(|(name, number)| (name, *number))
}

/// For the owner of someone else's table. Adds the columns that it lacks, and widens those that are too narrow.
fn fitting_statements(relation: &Relation, target: &TargetTable, design: &TableDesign) -> Vec<String> {
    let table = target.name.sql();
    let unfit = relation.fields.iter().filter(|field| !target.takes(field));
    let statements = unfit
        .filter_map(|field| design.columns.iter().find(|column| column.name == field.name))
        .flat_map(|column| {
            let (name, sql_type) = (quote_identifier(&column.name), &column.sql_type);
            if target.column(&column.name).is_some() {
                return vec![format!(
                    "ALTER TABLE {table} ALTER {name} TYPE {sql_type} USING {name}::{sql_type}"
                )];
            }
            let add = format!("ALTER TABLE {table} ADD COLUMN {}", column.sql_for_filled_table());
            column.sequence.0.iter().cloned().chain([add]).chain(column.sequence.1.clone()).collect()
        });
    statements.collect()
}
