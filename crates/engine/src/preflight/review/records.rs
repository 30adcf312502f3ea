//! Matches the stored records with today's tables.

use std::collections::{BTreeSet, HashMap};

use walmask_core::diagnostic::{Code, Diagnostic, Place};
use walmask_core::event::{RelationKind, Table, TableName};
use walmask_core::policy::subset::LinkRecord;
use walmask_core::policy::{
    AcceptedSchema, ColumnRecord, Fate, Selection, TablePattern, TableRecord, TableStatus,
};

use super::inputs::Inputs;
use super::{lineage, moved_rows};

/// A table's record as the last review left it, or a new one.
pub struct PriorRecord {
    pub record: TableRecord,
    /// Whether `[source]` did not select it at the last review.
    pub newly_selected: bool,
    /// The columns that a `keep` pattern covered in the table that had its name before.
    pub inherited: BTreeSet<String>,
    /// Whether it took the name of a table that was delivered.
    pub replaces: bool,
    /// Whether it did that, or was delivered itself under any name.
    pub was_delivered: bool,
    /// The lineages under which its rows last stood, unless it replaces a table that this audience got.
    pub former_lineages: Vec<Vec<TableName>>,
}

/// Takes the selected tables' records out of the accepted schema, and retires those that stay.
pub fn take_records(
    inputs: Inputs<'_>,
    accepted_schema: &mut AcceptedSchema,
    selected: &[&Table],
    problems: &mut Vec<Diagnostic>,
) -> Vec<PriorRecord> {
    let parse = |texts: &[String]| {
        texts.iter().flat_map(|text| TablePattern::parse(text, &Place::default())).collect()
    };
    let earlier =
        Selection { tables: parse(&accepted_schema.selected), except: parse(&accepted_schema.excepted) };
    let mut records: HashMap<_, _> =
        accepted_schema.tables.drain(..).map(|it| ((it.oid, it.name.clone()), it)).collect();
    let own: Vec<_> = selected.iter().map(|table| records.remove(&(table.oid, table.name.clone()))).collect();
    accepted_schema.tables.extend(records.into_values());
    accepted_schema.tables.sort_by_key(|record| record.snapshot_number);

    let priors = selected.iter().zip(own).map(|(table, own)| {
        let latest = |wanted: &dyn Fn(&TableRecord) -> bool| {
            accepted_schema.tables.iter().rfind(|record| wanted(record))
        };
        let same_name = latest(&|record| record.name == table.name).filter(|_| own.is_none());
        let covered =
            same_name.iter().flat_map(|record| record.live_columns()).filter(|column| column.covered);
        let replaces = same_name.is_some_and(has_had_rows);
        let renamed_from = latest(&|record| record.oid == table.oid);
        let was_delivered = replaces || own.iter().chain(renamed_from).any(has_had_rows);
        let last_lineages = lineage::last(inputs, table);
        // It may have come by way of a name that was not selected, and that no review has seen.
        let delivered_as = renamed_from.filter(|_| own.is_none()).map(|it| it.lineage().cloned().collect());
        let has_moved = own.is_none() || last_lineages.iter().any(|it| it.first() != Some(&table.name));
        let is_new = own.is_none() && renamed_from.is_none();
        let mut record = own.unwrap_or_else(|| new_record(table, renamed_from));
        if record.snapshot_number == 0 && record.links.is_empty() {
            let roots =
                last_lineages.iter().filter(|_| has_moved).filter_map(|it| bearer(inputs, it.first()?));
            let precedents =
                accepted_schema.tables.iter().filter(|it| it.is_precedent && it.name == table.name);
            let formers = renamed_from.into_iter().chain(same_name).chain(precedents).chain(roots);
            record.links = formers.flat_map(|former| links_for(table, former)).collect();
        }
        if has_moved {
            moved_rows::take_over_columns(inputs, table, &mut record, is_new);
        }
        // Under their last name its rows may have been held back, and `renamed_from` is then an older record.
        for last_name in last_lineages.iter().flat_map(|it| it.first()).filter(|it| **it != table.name) {
            let Some(last) = bearer(inputs, last_name).or(renamed_from) else { continue };
            record.protected_as = last.protected_as.clone().or(record.protected_as.take());
            let mut lineages = last.protecting_lineages.clone();
            lineages.retain(|it| !record.protecting_lineages.contains(it));
            record.protecting_lineages.extend(lineages);
        }
        let former_lineages = delivered_as.into_iter().chain(last_lineages.into_iter().cloned());
        let is_swap = same_name.is_some_and(|record| record.snapshot_number > 0);
        PriorRecord {
            former_lineages: former_lineages.filter(|_| !is_swap).collect(),
            was_delivered,
            inherited: covered.filter_map(|column| column.name.clone()).collect(),
            replaces,
            record,
            newly_selected: !earlier.includes(table.lineage())
                || table.kind != RelationKind::Table && !earlier.names(&table.name),
        }
    });
    let priors = priors.collect();

    let tables = inputs.catalog.listed.iter().filter(|it| !it.is_partition).map(|it| (it.oid, &it.name));
    let names: HashMap<_, _> = tables.chain(inputs.catalog.views().map(|it| (it.oid, &it.name))).collect();
    for record in &mut accepted_schema.tables {
        problems.extend(retire(inputs, record, names.get(&record.oid).copied()));
    }
    accepted_schema
        .tables
        .retain(|record| has_had_rows(record) || names.get(&record.oid) == Some(&&record.name));
    priors
}

/// Whether it was ever delivered, if only to another audience.
pub fn has_had_rows(record: &TableRecord) -> bool {
    record.snapshot_number > 0 || record.is_precedent
}

/// The references that a table must go on following, since it has this one's rows or its name.
fn links_for(table: &Table, former: &TableRecord) -> Vec<LinkRecord> {
    let mut links = former.links.clone();
    if former.oid != table.oid {
        links.iter_mut().for_each(|link| (link.numbers, link.enforced) = (Vec::new(), None));
    }
    links
}

/// The record of the table that had a name at the last review.
pub fn bearer<'a>(inputs: Inputs<'a>, name: &TableName) -> Option<&'a TableRecord> {
    let accepted = inputs.accepted?;
    let had_it = |it: &TableRecord| accepted.lineages.get(&it.oid).and_then(|it| it.first()) == Some(name);
    accepted.tables.iter().find(|it| it.name == *name && had_it(it))
}

/// A renamed table starts over, but what was kept, hidden or watermarked under its old name is remembered.
fn new_record(table: &Table, renamed_from: Option<&TableRecord>) -> TableRecord {
    TableRecord {
        oid: table.oid,
        name: table.name.clone(),
        files: renamed_from.map(|record| record.files.clone()).unwrap_or_default(),
        watermarks: renamed_from.map(|record| record.watermarks.clone()).unwrap_or_default(),
        columns: renamed_from.iter().flat_map(|record| &record.columns).map(carried).collect(),
        ..TableRecord::default()
    }
}

/// What a column takes along when its rows come under another name.
pub fn carried(column: &ColumnRecord) -> ColumnRecord {
    ColumnRecord { covered: column.fate == Some(Fate::Keep), fate: None, fingerprint: None, ..column.clone() }
}

fn retire(inputs: Inputs<'_>, record: &mut TableRecord, name_now: Option<&TableName>) -> Option<Diagnostic> {
    // No backfill can make up for a change to it that cannot be delivered.
    let has_failed = inputs.faults_of(&record.name).next().is_some();
    if name_now == Some(&record.name) || !record.is_streamed() || has_failed {
        record.status = TableStatus::Unused;
    }
    if !record.is_active() {
        return None;
    }
    // Its last changes can be trusted to the old rules only if its columns are still the old ones.
    let recorded = record.live_columns().map(|column| (column.number, column.name.as_ref()));
    let table = inputs.catalog.table(record.oid);
    let unchanged =
        table.is_none_or(|table| table.columns.iter().map(|it| (it.number, Some(&it.name))).eq(recorded));
    record.status = if unchanged { TableStatus::Gone } else { TableStatus::Unused };
    let fate = name_now.map_or("is gone".to_owned(), |name| format!("is now {name}"));
    let remedy = "what the sinks hold under this name no longer changes, unless another table takes the name";
    Some(
        Diagnostic::warning(Code::TableGone, format!("{} {fate}", record.name), remedy)
            .in_table(&record.name),
    )
}

/// Makes a table active, and asks for the snapshots that it needs.
pub fn admit(
    inputs: Inputs<'_>,
    table: &Table,
    record: &mut TableRecord,
    accepted_schema: &mut AcceptedSchema,
    newly_selected: bool,
) {
    let member = inputs.catalog.member(record.oid);
    let membership = member.map(|member| member.membership);
    // A state may have 0 for a table that is published with its schema.
    if record.membership == Some(0) && member.is_some_and(|member| !member.is_named) {
        record.membership = membership;
    }
    // Which of its changes went unstreamed, and since when, is not known.
    let kind = (
        !inputs.is_copy && table.is_insert_only(),
        !inputs.is_copy && !table.partitions_without_wal.is_empty(),
    );
    let is_streamed_otherwise = kind != (record.is_insert_only, record.has_partition_without_wal);
    (record.is_insert_only, record.has_partition_without_wal) = kind;
    if !record.is_active()
        || is_streamed_otherwise
        || record.membership.is_some() && record.membership != membership
    {
        record.status = TableStatus::Active;
        record.snapshot_number = accepted_schema.next_snapshot_number();
        record.late = inputs.accepted.is_some() && !newly_selected;
        (record.admitted_at, record.stale, record.healing) = (inputs.catalog.lsn, None, None);
        (record.resyncs, record.resynced_at, record.suspended_in) = <_>::default();
    }
    record.membership = membership;
    // Which of its rows are in the subset is known only from a snapshot.
    record.late |= record.subset.is_some();
    if inputs.is_resynced_by_name(&record.name) {
        record.stale = None;
    }
    for sink in &inputs.config.sinks {
        if inputs.resyncs.iter().any(|resync| resync.covers(&record.name, &sink.name)) {
            record.resync(&sink.name, accepted_schema.next_snapshot_number(), inputs.catalog.lsn);
            record.healing = None;
        }
    }
}

/// Notes the config as accepted, and forgets the tables whose names others have taken over.
pub fn finish(inputs: Inputs<'_>, accepted_schema: &mut AcceptedSchema) {
    let texts = |patterns: &[TablePattern]| patterns.iter().map(|pattern| pattern.text.clone()).collect();
    accepted_schema.selected = texts(&inputs.config.source.selection.tables);
    accepted_schema.excepted = texts(&inputs.config.source.selection.except);
    accepted_schema.lineages = lineage::all(inputs);
    accepted_schema.keep_patterns.clear();
    for rule in &inputs.rule_config.rules.rules {
        for keep in rule.keep.iter().filter(|keep| !keep.is_literal()) {
            let pairs = rule.selection.tables.iter().map(|tables| (tables.text.clone(), keep.text.clone()));
            accepted_schema.keep_patterns.extend(pairs);
        }
    }
    let taken: BTreeSet<_> =
        accepted_schema.tables.iter().filter(|it| it.is_admitted()).map(|it| it.name.clone()).collect();
    accepted_schema.tables.retain(|record| record.is_admitted() || !taken.contains(&record.name));
    accepted_schema.tables.sort_by(|one, other| (&one.name, one.oid).cmp(&(&other.name, other.oid)));
}
