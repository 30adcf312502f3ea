//! The part of preflight that does no I/O. [`Review::of`] checks the rules against a snapshot of the catalog and
//! against what was accepted before, and gives each table its status and each column its fate.

pub mod access;
mod candidate;
mod changes;
mod columns;
pub mod constraints;
pub mod copy;
pub mod coverage;
pub mod coverage_by_sink;
mod identity;
pub mod inputs;
mod lineage;
mod masking_key;
mod messages;
mod moved_rows;
mod names;
mod null_comparisons;
mod precedents;
pub mod publication;
mod reach;
mod records;
mod references;
pub mod server;
mod shared_guarantees;
pub mod stale;
pub mod subset;
mod suspension;
mod table;
#[cfg(test)]
mod tests;
mod views;
mod watermark_changes;
mod watermark_names;
mod watermarks;

use std::collections::HashSet;
use std::sync::Arc;

use candidate::Candidate;
use inputs::Inputs;
use walmask_core::diagnostic::{Code, Diagnostic, Severity};
use walmask_core::event::{Oid, Relation, Table};
use walmask_core::policy::subset::Subset;
use walmask_core::policy::{AcceptedSchema, Fate, Healing, TableRecord, TableStatus};
use walmask_mask::Masker;
use walmask_postgres::source::CatalogSnapshot;

#[derive(Clone)]
pub struct Review {
    /// What to store, if no problem is an error.
    pub accepted_schema: Arc<AcceptedSchema>,
    /// The selected tables, by name.
    pub tables: Vec<ReviewedTable>,
    /// The tables that a `cascade` narrows.
    pub subset: Arc<Subset>,
    pub problems: Vec<Diagnostic>,
}

#[derive(Clone)]
pub struct ReviewedTable {
    pub oid: Oid,
    pub status: TableStatus,
    /// For each of the table's columns.
    pub fates: Vec<Fate>,
    /// For rows of today's shape. `None` if a mask refused.
    pub masker: Option<Arc<Masker>>,
    /// Of the errors that the review found in it, also if its status has made warnings of them.
    pub errors: Vec<Code>,
}

impl Review {
    pub fn of(inputs: Inputs<'_>) -> Self {
        let mut accepted_schema = inputs.accepted.cloned().unwrap_or_default();
        let first_number = inputs.config.recipients.history.first_snapshot_number();
        let last_known = accepted_schema.last_snapshot_number.max(first_number);
        accepted_schema.last_snapshot_number = last_known;
        let mut problems = Vec::new();
        let references = references::resolve(inputs, &mut accepted_schema, &mut problems);
        let selection = &inputs.config.source.selection;
        let selected: Vec<_> =
            inputs.catalog.tables.iter().filter(|it| selection.includes(it.lineage())).collect();

        let mut records = records::take_records(inputs, &mut accepted_schema, &selected, &mut problems);
        accepted_schema.tables.extend(precedents::of_unselected(inputs, &selected));
        precedents::inherit(inputs, &selected, &mut records);
        let remembered: Vec<_> = match inputs.accepted {
            Some(accepted) => accepted.tables.iter().collect(),
            None => records.iter().map(|prior| &prior.record).chain(&accepted_schema.tables).collect(),
        };
        problems.splice(..0, names::problems(inputs, &remembered));
        let reach = reach::Reach::of(inputs, &references, records.iter().map(|prior| &prior.record));
        precedents::drop_foreign_links(inputs, &reach, &mut records, &mut accepted_schema.tables);
        let mut candidates: Vec<_> = selected
            .iter()
            .zip(records)
            .map(|(table, record)| table::review(inputs, table, record, reach.narrows(table.oid)))
            .collect();
        problems.extend(masking_key::padding_problem(inputs, &candidates));
        views::check(inputs, &reach, &mut candidates);
        null_comparisons::check(inputs, &mut candidates);
        constraints::check_foreign_keys(inputs, &references, &mut candidates);
        shared_guarantees::check(&mut candidates);
        problems.extend(messages::check_destinations(inputs, &mut candidates));
        problems.extend(watermarks::check(inputs, &accepted_schema, &mut candidates));
        let subset = Arc::new(subset::check(inputs, &reach, &mut candidates));

        let mut tables = Vec::with_capacity(candidates.len());
        accepted_schema.tables.reserve_exact(candidates.len());
        for mut candidate in candidates {
            let errors = candidate.problems.iter().filter(|it| it.is_error()).map(|it| it.code).collect();
            problems.extend(decide(inputs, &mut candidate, &mut accepted_schema));
            let Candidate { table, record, fates, masker, .. } = candidate;
            tables.push(ReviewedTable {
                oid: table.oid,
                status: record.status.clone(),
                fates,
                masker: masker.map(Arc::new),
                errors,
            });
            accepted_schema.tables.push(record);
        }
        for sink in inputs.config.sinks.iter().filter(|_| !subset.tables.is_empty()) {
            subset::renew_descendants(
                &subset,
                &mut accepted_schema,
                &sink.name,
                last_known,
                inputs.catalog.lsn,
            );
        }
        records::finish(inputs, &mut accepted_schema);
        Self { accepted_schema: Arc::new(accepted_schema), tables, subset, problems }
    }

    /// Each table that has a masker, as the sinks would get it.
    pub fn outputs(&self) -> Vec<Arc<Relation>> {
        self.tables.iter().filter_map(|table| Some(table.masker.as_ref()?.output.clone())).collect()
    }
}

/// The tables that belong in the publication, since some audience gets them.
pub(crate) fn admitted<'a, 'r>(
    catalog: &'a CatalogSnapshot,
    reviews: impl IntoIterator<Item = &'r Review>,
) -> Vec<&'a Table> {
    let records = reviews.into_iter().flat_map(|review| &review.accepted_schema.tables);
    let admitted: HashSet<_> = records.filter(|it| it.is_admitted()).map(|it| it.oid).collect();
    catalog.tables.iter().filter(|table| admitted.contains(&table.oid)).collect()
}

/// Gives a table its status, and returns what to report of it.
fn decide(
    inputs: Inputs<'_>,
    candidate: &mut Candidate<'_>,
    accepted_schema: &mut AcceptedSchema,
) -> Vec<Diagnostic> {
    let (table, mut problems) = (candidate.table, std::mem::take(&mut candidate.problems));
    let errors: Vec<_> = problems.iter().filter(|problem| problem.is_error()).cloned().collect();
    let unpublishable =
        errors.iter().any(|error| matches!(error.code, Code::NoReplicaIdentity | Code::TableLeftOut));
    let record = &mut candidate.record;

    // It was reviewed all the same, for the foreign keys that cross shards and for when it is renamed.
    if !inputs.config.owns(&table.name) {
        record.status = TableStatus::Unused;
        return Vec::new();
    }
    let faults = suspension::causes(inputs, record);
    let is_suspended = matches!(record.status, TableStatus::Suspended(_));
    // At a start, an error in a table that nobody has altered is a mistake in the config.
    let is_edited = errors.iter().any(|error| error.code == Code::RulesChanged);
    let is_orphaned = errors.iter().all(|error| error.code == Code::SubsetBroken) && record.subset.is_some();
    let is_migrated = !inputs.starting || (candidate.is_altered || is_orphaned) && !is_edited;
    let is_broken = !errors.is_empty()
        && (is_suspended
            || candidate.is_recovering
            || record.is_active() && is_migrated && inputs.may_suspend)
        && !errors.iter().any(|error| record.is_active() && inputs.config.stops_at(error));
    if !unpublishable && (is_suspended || is_broken || !faults.is_empty()) {
        if !errors.is_empty() || !faults.is_empty() {
            record.status = TableStatus::Suspended([faults, errors].concat());
        }
        return suspension::warnings(record);
    }
    if errors.is_empty() && !candidate.fates.iter().any(|fate| fate.leaves()) {
        record.status = TableStatus::Unused;
    } else if errors.is_empty() {
        records::admit(inputs, table, record, accepted_schema, candidate.newly_selected);
        if candidate.is_recovering && !inputs.is_resynced(table) {
            record.healing = Some(Healing::Recovery);
        }
        suspension::follow_sinks(inputs, record, accepted_schema);
        problems.extend(suspension::warnings(record));
    } else if must_refuse(inputs, table, record, &errors, unpublishable) {
        return problems;
    } else {
        let reasons =
            errors.into_iter().map(|error| error.with_severity(Severity::Warning)).collect::<Vec<_>>();
        record.status = TableStatus::Waiting(reasons.clone());
        if reasons.iter().any(|reason| reason.code == Code::TableLeftOut) {
            return reasons;
        }
        let remedy = "solve the problems below, with a SIGHUP after any change to the config, and it is added and copied";
        let left_out = Diagnostic::warning(Code::TableLeftOut, format!("{} is left out", table.name), remedy);
        return [left_out.in_table(&table.name)].into_iter().chain(reasons).collect();
    }
    problems
}

/// Whether a table's errors stop the whole pipeline, and do not just keep that table out. A migration that adds a
/// table never does, and neither does one that takes a replica identity away: the table must be unpublished.
fn must_refuse(
    inputs: Inputs<'_>,
    table: &Table,
    record: &TableRecord,
    errors: &[Diagnostic],
    unpublishable: bool,
) -> bool {
    let has = |wanted: &dyn Fn(Code) -> bool| errors.iter().any(|error| wanted(error.code));
    let config = inputs.config;
    if inputs.accepted.is_none() {
        return !has(&|code| code == Code::TableLeftOut) || config.source.selection.names(&table.name);
    }
    if record.is_active() {
        return !unpublishable;
    }
    let is_mistake = |code| matches!(code, Code::MaskRefused | Code::BadCondition | Code::UnknownColumn);
    let is_named = || inputs.rule_config.rules.rules.iter().any(|rule| rule.selection.names(&table.name));
    inputs.starting && has(&is_mistake) && is_named()
}

/// What keeps a table from being up to date.
pub fn status_problems(record: &TableRecord) -> Vec<Diagnostic> {
    if let TableStatus::Waiting(reasons) = &record.status {
        return reasons.clone();
    }
    let suspensions = record.suspensions().into_iter().cloned().chain(suspension::warnings(record));
    suspensions.chain(withheld_warnings(record)).chain(stale::stale_warning(record)).collect()
}

pub fn withheld_warnings(record: &TableRecord) -> impl Iterator<Item = Diagnostic> {
    record.withheld_columns().map(|column| changes::withheld_warning(&record.name, column))
}
