//! Whether the rows that were delivered of a table still hold. They are stale unless the catalog shows that they do.
//!
//! The evidence is by identity: files, attachments, column numbers, and enum labels by OID. What a migration did and
//! undid between two looks at the catalog shows only in the stream, where `pipeline/stream_evidence.rs` finds it.

use walmask_core::diagnostic::{Code, Diagnostic};
use walmask_core::event::{Identity, Leaf, Lsn, TableColumn, display_identifier};
use walmask_core::policy::{ColumnRecord, Fate, StaleRows, StaleScope, TableRecord};
use walmask_mask::Masker;

use super::candidate::Candidate;
use super::columns::has_new_file;
use super::inputs::Inputs;

type Cause = (String, StaleScope);

pub fn detect(inputs: Inputs<'_>, candidate: &mut Candidate<'_>, before: &TableRecord) {
    let Some(masker) = candidate.masker.as_ref().filter(|_| before.is_active()) else { return };
    let evidence = Evidence { inputs, candidate, before, masker };
    let columns = candidate.table.columns.iter().filter_map(|column| evidence.column(column));
    let key = evidence.key();
    let causes: Vec<_> =
        columns.chain(key.clone()).chain(evidence.deferral()).chain(evidence.storage()).collect();
    let record = &mut candidate.record;
    if record.stale.is_none() {
        record.lost_partitions.clear();
    }
    // A state of format 1 has no attachments.
    let lost = before.files.keys().filter(|leaf| !record.files.contains_key(leaf) && !inputs.is_copy);
    let lost: Vec<_> =
        lost.map(|leaf| (*leaf, before.attachments.get(leaf).cloned().unwrap_or_default())).collect();
    record.lost_partitions.extend(lost);
    key.iter().for_each(|_| rekey(inputs, &mut candidate.record));
    causes.into_iter().for_each(|(reason, scope)| note(inputs, &mut candidate.record, reason, scope));
}

/// A copy reads the rows again anyway.
pub fn note(inputs: Inputs<'_>, record: &mut TableRecord, reason: String, scope: StaleScope) {
    if !inputs.is_copy && inputs.config.sinks.iter().any(|sink| sink.is_within(scope)) {
        record.note_stale(StaleRows { reason, noticed_at: inputs.catalog.lsn, scope });
    }
}

/// Keeps the table's changes from the rows of every snapshot so far, which they no longer fit.
pub fn rekey(inputs: Inputs<'_>, record: &mut TableRecord) {
    record.rekeyed_from = inputs.accepted.map_or(0, |accepted| accepted.last_snapshot_number) + 1;
}

pub fn stale_warning(record: &TableRecord) -> Option<Diagnostic> {
    let (table, stale) = (&record.name, record.stale.as_ref().filter(|_| record.is_active())?);
    let message = format!("the delivered rows of {table} are stale: {}", stale.reason);
    Some(Diagnostic::warning(Code::StaleRows, message, "nothing to do: `run` backfills it").in_table(table))
}

struct Evidence<'a> {
    inputs: Inputs<'a>,
    candidate: &'a Candidate<'a>,
    before: &'a TableRecord,
    masker: &'a Masker,
}

impl Evidence<'_> {
    fn column(&self, column: &TableColumn) -> Option<Cause> {
        let (plan, name) = (&self.masker.plan, display_identifier(&column.name));
        let place = plan.position(&column.name)?;
        let conditions = plan.filters.iter().flat_map(|filter| filter.reads.iter().flatten().copied());
        let is_input = plan.fates[place] == Fate::Mask
            || plan.steps.iter().flat_map(|step| step.read()).chain(conditions).any(|it| it == place);
        let leaves = plan.fates[place].leaves();
        let is_rewritten = has_new_file(self.before, self.candidate.table);
        let Some(earlier) = self.before.column(column.number) else {
            let (what, scope) = self.added(column, place, is_rewritten).filter(|_| leaves)?;
            return Some((format!("column {name} {what}"), scope));
        };
        let is_retyped = earlier.data_type.as_ref().is_some_and(|it| it.is_retyped(column, is_input));
        let (what, scope) = match () {
            // In a subset, an omitted column may be a reference.
            () if !leaves && !is_input && self.before.subset.is_none() => return None,
            () if is_rewritten && earlier.altered_by != column.altered_by => {
                ("was rewritten", StaleScope::All)
            }
            () if is_retyped => ("has another type, or its type has changed", StaleScope::All),
            () if leaves && earlier.name.as_ref() != Some(&column.name) => {
                ("was renamed", StaleScope::Events)
            }
            () => return None,
        };
        Some((format!("column {name} {what}"), scope))
    }

    /// The delivered rows lack a new column, which is right only if it is NULL in all of them.
    fn added(&self, column: &TableColumn, place: usize, is_rewritten: bool) -> Option<(&str, StaleScope)> {
        let (table, name) = (self.candidate.table, &column.name);
        // One that came and went unseen may have had any name.
        let had_name = |other: &ColumnRecord| match &other.name {
            None => self.before.column(other.number).is_none(),
            Some(_) => other.number != column.number && other.names_at(Lsn::default()).any(|it| it == name),
        };
        let mut watermarks = self.inputs.config.sinks.iter().flat_map(|sink| &sink.watermark);
        let is_constant = self.masker.output.fields.iter().any(|it| it.name == *name && it.missing.is_some())
            && !watermarks.any(|watermark| watermark.marks(&table.name, name));
        match () {
            () if is_rewritten => Some(("was added, and the table was rewritten", StaleScope::All)),
            () if self.candidate.record.columns.iter().any(had_name) => {
                Some(("took the place of another", StaleScope::All))
            }
            () if self.masker.is_null_in_older_rows(place) => None,
            () if is_constant => Some(("was added with a default", StaleScope::Events)),
            () => Some(("was added, and has values in older rows", StaleScope::All)),
        }
    }

    fn key(&self) -> Option<Cause> {
        let key = |record: &TableRecord| -> Vec<_> {
            record.live_columns().filter_map(|column| Some((column.number, column.key_place?))).collect()
        };
        (key(self.before) != key(&self.candidate.record))
            .then(|| ("its key changed".to_owned(), StaleScope::All))
    }

    /// Files follow rows by a key only while it is not deferrable.
    fn deferral(&self) -> Option<Cause> {
        let [before, now] = [self.before, &self.candidate.record]
            .map(|record| record.live_columns().find_map(|column| column.is_key_deferrable));
        (self.candidate.table.identity == Identity::Full && before? != now?)
            .then(|| ("its key became deferrable, or ceased to be".to_owned(), StaleScope::Events))
    }

    fn storage(&self) -> Vec<Cause> {
        let (table, record, catalog) = (self.candidate.table, &self.candidate.record, self.inputs.catalog);
        if !table.partitioned {
            // Postgres keeps a table logged only while a publication names it.
            let may_go_unlogged = catalog.member(table.oid).is_some_and(|member| !member.is_named);
            let reason = "it was truncated or rewritten, as when it is made unlogged and logged again";
            let is_stale = may_go_unlogged && has_new_file(self.before, table);
            return Vec::from_iter(is_stale.then(|| (reason.to_owned(), StaleScope::All)));
        }
        let fault = |leaf: &Leaf| {
            let what = match (self.before.files.get(&leaf.oid), self.before.attachments.get(&leaf.oid)) {
                (None, _) if catalog.attached.contains(&leaf.oid) => "was attached with rows in it",
                (_, Some(attached_by)) if *attached_by != leaf.attached_by => {
                    "was detached and attached again"
                }
                // A table's first file is named by its OID.
                (file, _) if *file.unwrap_or(&leaf.oid) != leaf.file => "was truncated or rewritten",
                _ => return None,
            };
            Some((format!("partition {} {what}", leaf.name), StaleScope::All))
        };
        let has_lost_one = self.before.files.keys().any(|leaf| !record.files.contains_key(leaf));
        let lost = has_lost_one
            .then(|| ("a partition was detached or dropped".to_owned(), StaleScope::LostPartition));
        table.leaves.iter().find_map(fault).into_iter().chain(lost).collect()
    }
}
