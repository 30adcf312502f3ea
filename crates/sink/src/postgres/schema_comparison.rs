//! Compares a target's schema with a plan, for `verify`.

use serde::Serialize;
use walmask_core::diagnostic::Result;
use walmask_core::event::{TableName, display_identifier, quote_identifier};
use walmask_postgres::Sql;

use super::design::TableDesign;
use super::follow::has_type;
use super::objects::{Records, differences, read_target};
use super::plan::ReplicaPlan;
use super::search_path::on_bare_path;
use super::session::{connect, query};
use super::source_ddl::{PartKind, SourceDdl};
use super::target::TargetTable;

#[derive(PartialEq, Eq, Serialize)]
pub struct SchemaDifference {
    pub object: String,
    /// Completes a sentence that starts with the object.
    pub difference: &'static str,
}

const MISSING: &str = "is missing";
const DIFFERS: &str = "differs from the source's";

impl ReplicaPlan {
    /// Of `only` some tables, or of all tables and objects. What people have added is no difference, nor what is left out.
    pub async fn compare_schema(&self, only: Option<&[TableName]>) -> Result<Vec<SchemaDifference>> {
        let (target, mut found) = (connect(&self.settings).await?, Vec::new());
        let records = Records::read(&target, &self.key).await?;
        for design in
            self.designs.values().filter(|it| only.is_none_or(|only| only.contains(&it.relation.name)))
        {
            let is_loaded = self
                .checkpoint
                .tables
                .get(&design.relation.name.to_string())
                .is_some_and(|it| it.snapshot_lsn.is_some());
            // The comparison of rows reports a table that has no copy yet.
            if is_loaded || design.is_hollow() {
                found.extend(compare_table(&target, design).await?);
            }
        }
        if only.is_none() {
            found.extend(differences(&self.objects, &read_target(&target).await?, &records));
        }
        found.sort();
        Ok(found.into_iter().map(|(object, difference)| SchemaDifference { object, difference }).collect())
    }
}

/// Postgres prints some conditions in another way once it has read its own text of them.
fn is_same(one: &str, other: &str) -> bool {
    one == other
        || [one, other]
            .iter()
            .all(|text| ["ARRAY[", " AND ", " OR ", "nextval("].iter().any(|it| text.contains(it)))
}

async fn compare_table(sql: &Sql, design: &TableDesign) -> Result<Vec<(String, &'static str)>> {
    let name = &design.target;
    let Some(table) = TargetTable::read(sql, name).await? else {
        return Ok(vec![(format!("table {name}"), MISSING)]);
    };
    let there =
        on_bare_path(sql, SourceDdl::read(sql, &[table.oid])).await?.remove(&table.oid).unwrap_or_default();
    let mut found = Vec::new();
    for column in &design.columns {
        let number =
            there.columns.iter().find(|it| it.name == column.name).map(|it| PartKind::Default(it.number));
        let default = there.parts.iter().find(|part| Some(part.kind) == number).map(|part| &part.definition);
        let has_default = column
            .default
            .as_ref()
            .or(column.expression.as_ref())
            .is_none_or(|own| default.is_some_and(|it| is_same(own, it)));
        let difference = match table.column(&column.name) {
            None => Some(MISSING),
            Some(it) => {
                (!has_type(it, column) || column.not_null && !it.not_null || !has_default).then_some(DIFFERS)
            }
        };
        found.extend(difference.map(|it| (format!("column {}", name.column(&column.name)), it)));
    }
    let part = |quoted: &str| there.parts.iter().find(|it| quote_identifier(&it.name) == quoted);
    for own in &design.parts {
        let difference = match (part(&own.name), own.trial(name)) {
            (Some(it), _) => (!is_same(&own.definition, &it.definition)).then_some(DIFFERS),
            // One that a row fails was left out, with a warning.
            (None, Some(trial)) if query(sql, &trial, &[]).await.is_err() => None,
            (None, _) => Some(MISSING),
        };
        found.extend(difference.map(|it| (format!("{} of {name}", own.name), it)));
    }
    let lacking = design.foreign_keys.iter().filter(|key| part(&quote_identifier(&key.name)).is_none());
    found.extend(
        lacking.map(|key| (format!("foreign key {} of {name}", display_identifier(&key.name)), MISSING)),
    );
    if let Some(tree) = &design.tree {
        let lacking = there
            .tree
            .unwrap_or_default()
            .surplus(tree)
            .into_iter()
            .map(|it| (format!("partition {it}"), MISSING));
        found.extend(lacking);
    }
    Ok(found)
}
