//! The tables to compare, planned as `run` plans them.

use std::sync::Arc;

use walmask_core::diagnostic::{Code, Diagnostic, Failure, Result};
use walmask_core::event::{Batch, Identity, Table, TableName};
use walmask_core::policy::TableRecord;
use walmask_mask::watermark::Watermark;
use walmask_mask::{MaskRegistry, Masked, Masker};
use walmask_postgres::source::CatalogSnapshot;

use super::report::{ComparisonResult, TableReport};
use crate::preflight::{Inputs, Review, stale_warning};
use crate::snapshot_subset::{Scope, deciding_tables};
use crate::source::Source;

pub struct ComparedTable {
    pub table: Table,
    pub record: TableRecord,
    pub masker: Arc<Masker>,
    /// The sink's.
    watermark: Option<Watermark>,
    /// The publication's.
    pub row_filter: Option<String>,
    /// The fields of the masker's output that come out the same every time.
    pub stable_fields: Vec<usize>,
    /// The fields that tell rows apart. Without any, a changed row counts as one missing and one extra.
    pub key: Vec<usize>,
}

/// Gives the chosen tables that are delivered, what decides on their rows in a subset, and reports on the others.
///
/// # Errors
/// If `run` would refuse them. Rules that nobody has accepted must not send values to the sink, even for a moment.
pub async fn review(
    source: &Source<'_>,
    mask_registry: &MaskRegistry,
    tables: Option<&[TableName]>,
    sink: &str,
) -> Result<(Vec<ComparedTable>, Scope, Vec<TableReport>), Failure> {
    let (config, server) = (source.config, &source.server);
    let accepted = config.state().load_pipeline()?.1.unwrap_or_default();
    let catalog = &CatalogSnapshot::take(&source.sql, server, &config.source, &[&accepted]).await?;
    let review = Review::of(Inputs::new(config, server, mask_registry, catalog, Some(&accepted)));
    let is_chosen = |name: &str| tables.is_none_or(|it| it.iter().any(|table| table.to_string() == name));
    let chosen = catalog.tables.iter().filter(|it| is_chosen(&it.name.to_string())).map(|it| it.oid);
    let deciding = deciding_tables(&review, chosen);
    let matters = |problem: &&Diagnostic| {
        problem.table.as_ref().is_none_or(|it| is_chosen(it) || deciding.contains(it))
    };
    let warnings = Failure::check(review.problems.iter().filter(matters).cloned().collect())?;
    let explains_a_gap = |warning: &&Diagnostic| {
        matches!(warning.code, Code::TableLeftOut | Code::TableSuspended | Code::NewColumn)
    };
    warnings.iter().filter(explains_a_gap).for_each(Diagnostic::log);

    let watermark = config.watermark(sink)?;
    let (mut compared_tables, mut held_up) = (Vec::new(), Vec::new());
    for reviewed in &review.tables {
        let Some(table) = catalog.table(reviewed.oid).filter(|it| is_chosen(&it.name.to_string())) else {
            continue;
        };
        let record =
            review.accepted_schema.tables.iter().find(|it| it.oid == table.oid && it.name == table.name);
        record.and_then(stale_warning).iter().for_each(Diagnostic::log);
        match (record, &reviewed.masker) {
            (Some(record), Some(masker)) if record.is_active() => compared_tables.push(ComparedTable::new(
                table,
                record,
                masker,
                watermark.clone(),
                catalog.row_filter(table.oid).map(str::to_owned),
            )),
            (Some(record), _) if record.is_held_up() => {
                held_up.push(TableReport::new(&table.name, ComparisonResult::NotDelivered))
            }
            _ => {}
        }
    }
    let scope = Scope::new(catalog, &review, compared_tables.iter().map(|it| it.table.oid))?;
    Ok((compared_tables, scope, held_up))
}

impl ComparedTable {
    fn new(
        table: &Table,
        record: &TableRecord,
        masker: &Arc<Masker>,
        watermark: Option<Watermark>,
        row_filter: Option<String>,
    ) -> Self {
        let fields = &masker.output.fields;
        let leaving = masker.outcomes.iter().zip(&masker.plan.fates).filter(|(_, fate)| fate.leaves());
        let stable_fields: Vec<_> =
            leaving.enumerate().filter(|(_, (outcome, _))| outcome.deterministic).map(|(it, _)| it).collect();
        let find = |name: &String| stable_fields.iter().copied().find(|&field| fields[field].name == *name);
        let key = table.key().iter().map(find).collect::<Option<_>>().unwrap_or_default();
        Self {
            table: table.clone(),
            record: record.clone(),
            masker: masker.clone(),
            watermark,
            row_filter,
            stable_fields,
            key,
        }
    }

    /// Makes of raw rows what the sink gets.
    pub fn mask(&self, batch: Batch) -> Result<Masked> {
        let masked = self.masker.mask(batch, |_| {})?;
        let marked = self.watermark.as_ref().map_or(Ok(None), |watermark| watermark.apply(&masked))?;
        Ok(marked.unwrap_or(masked))
    }

    /// Whether a change names its row by a key, and not by all its values.
    pub fn changes_by_key(&self) -> bool {
        matches!(self.table.identity, Identity::Key(_)) && !self.key.is_empty()
    }

    pub fn name_of(&self, field: usize) -> &str {
        &self.masker.output.fields[field].name
    }

    pub fn skipped_columns(&self) -> Vec<String> {
        let skipped =
            (0..self.masker.output.fields.len()).filter(|field| !self.stable_fields.contains(field));
        skipped.map(|field| self.name_of(field).to_owned()).collect()
    }
}
