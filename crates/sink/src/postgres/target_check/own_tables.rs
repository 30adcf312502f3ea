//! Designs the tables that walmask creates, and reports what they must go without.

use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::{ForeignKey, Relation, Table, display_identifier, quote_identifier};
use walmask_postgres::Sql;

use super::checker::TargetChecker;
use super::hazards::{Hazard, HazardKind};
use super::trial::Trial;
use crate::postgres::design::{ForeignKeyDesign, TableDesign};
use crate::postgres::designer::Designer;
use crate::postgres::expression::may_quote_value;
use crate::postgres::objects::{Availability, NO_ROLE};
use crate::postgres::plan::DeliveredTable;
use crate::postgres::source_ddl::{PartKind, SourceDdl};

impl TargetChecker<'_> {
    /// Marks what a created table must go without. It needs its primary key, so a risk to that is refused.
    pub async fn mark_risks(
        &mut self,
        source: &Sql,
        delivered: &DeliveredTable<'_>,
        (source_ddl, objects): (&mut SourceDdl, &Availability),
        is_new: bool,
    ) -> Result<()> {
        let (trial, table) = (Trial { sql: source, source_ddl, masker: delivered.masker }, delivered.table);
        let mut risks = Vec::new();
        for part in &source_ddl.parts {
            let is_unique = matches!(part.kind, PartKind::Key | PartKind::Index { unique: true });
            let is_tried = match part.kind {
                // The trial does not know the watermark, and a check that quotes a value is left out anyway.
                PartKind::Check => {
                    let is_harmless =
                        !may_quote_value(&part.definition) || self.settings.is_harmless(&table.name);
                    self.watermark.is_none() && is_harmless && !part.is_volatile
                }
                PartKind::Exclusion => false,
                // Only a cast or a function of the user's can fail on text.
                _ => is_unique || trial.computes_with_masked(part) || objects.runs_code(&part.needs),
            };
            let hazard = if is_tried { trial.hazard_to(part, table).await? } else { None };
            let is_primary = part.definition.starts_with("PRIMARY KEY");
            risks.push((hazard.is_some() && !is_primary, is_tried && hazard.is_none()));
            if let Some(Hazard { column, kind: HazardKind::Conflicts(why) }) =
                hazard.filter(|_| is_primary && is_new)
            {
                let message =
                    format!("{} is a key in sink {}, but {why}", table.name.column(&column), self.sink);
                self.refuse(
                    Code::UniqueCollision,
                    &table.name,
                    message,
                    "use `hash` or `email`, or mask it in every row",
                );
            }
        }
        source_ddl
            .parts
            .iter_mut()
            .zip(risks)
            .for_each(|(part, verdict)| (part.is_at_risk, part.has_passed) = verdict);
        Ok(())
    }

    /// `hollow` are all the tables that are there without rows.
    pub fn design(
        &mut self,
        (table, relation): (&Table, &Relation),
        (source_ddl, objects): (&SourceDdl, &Availability),
        hollow: &[Table],
        is_new: bool,
    ) -> TableDesign {
        let mut design = Designer::design((source_ddl, relation), self.settings, objects, |_| true);
        for key in &table.foreign_keys {
            match self.foreign_key(&design, source_ddl, key, hollow) {
                Ok(key) => design.foreign_keys.push(key),
                Err(why) => {
                    design.left_out.push((format!("foreign key {}", display_identifier(&key.name)), why))
                }
            }
        }
        for (what, why) in design.left_out.iter().filter(|(_, why)| is_new && *why != NO_ROLE) {
            let message = format!("{} in sink {} goes without {what}, since {why}", design.target, self.sink);
            let remedy = "add it by hand if it is needed there and the delivered rows satisfy it";
            self.problems
                .push(Diagnostic::warning(Code::TargetLeftOut, message, remedy).in_table(&table.name));
        }
        design
    }

    fn foreign_key(
        &self,
        from: &TableDesign,
        source_ddl: &SourceDdl,
        key: &ForeignKey,
        hollow: &[Table],
    ) -> Result<ForeignKeyDesign, &'static str> {
        let has = |relation: &Relation, columns: &[String]| {
            let leaves = |column: &String| relation.fields.iter().any(|field| field.name == *column);
            (relation.fields.is_empty() || columns.iter().all(leaves))
                .then_some(())
                .ok_or("a column of it does not leave")
        };
        let to = match self.tables.iter().find(|it| it.table.oid == key.target) {
            Some(to) => {
                has(&from.relation, &key.columns).and(has(&to.masker.output, &key.target_columns))?;
                if from.is_hollow() && !self.replica_role {
                    return Err("people's rows in it would refuse the source's deletes");
                }
                (!to.filtered || from.is_hollow())
                    .then_some(to.table)
                    .ok_or("only some rows of the table that it refers to leave")?
            }
            None => (hollow.iter().find(|it| it.oid == key.target && from.is_hollow()))
                .ok_or("the table that it refers to is not delivered")?,
        };
        let [columns, referenced] = [&key.columns, &key.target_columns].map(|columns| {
            columns.iter().map(|column| quote_identifier(column)).collect::<Vec<_>>().join(", ")
        });
        // The source's own cascades are in the stream, after the change that caused them.
        let part =
            source_ddl.parts.iter().find(|part| part.kind == PartKind::ForeignKey && part.name == key.name);
        let options = if self.replica_role {
            part.map_or("", |part| &part.definition)
        } else {
            " DEFERRABLE INITIALLY DEFERRED"
        };
        let (table, target) = (from.target.sql(), self.settings.target_name(&to.name).sql());
        let name = quote_identifier(&key.name);
        let statement = format!(
            "ALTER TABLE {table} ADD CONSTRAINT {name} FOREIGN KEY ({columns}) REFERENCES {target} ({referenced}){options}"
        );
        Ok(ForeignKeyDesign { name: key.name.clone(), references: to.name.clone(), statement })
    }
}
