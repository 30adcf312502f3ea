//! Matches the stored records with today's tables.

use std::collections::{BTreeSet, HashMap};

use super::{Inputs, lineage};
use crate::diagnostic::{Code, Diagnostic, Place};
use crate::event::{Table, TableName};
use crate::policy::{ColumnRecord, History, Selection, Standing, TablePattern, TableRecord};

/// A table's record as the last review left it, or a new one.
pub struct Prior {
    pub record: TableRecord,
    /// Whether `[source]` has only now come to select it.
    pub chosen_now: bool,
    /// The columns that a `keep` pattern covered in the table that had its name before.
    pub inherited: BTreeSet<String>,
    /// Whether it took the name of a table that was delivered.
    pub replaces: bool,
}

/// Takes the selected tables' records out of the history, and retires those that stay.
pub fn take_records(
    inputs: Inputs<'_>,
    history: &mut History,
    selected: &[&Table],
    problems: &mut Vec<Diagnostic>,
) -> Vec<Prior> {
    let parse = |texts: &[String]| {
        texts.iter().flat_map(|text| TablePattern::parse(text, &Place::default())).collect()
    };
    let earlier = Selection { tables: parse(&history.selected), except: parse(&history.excepted) };
    let mut records: HashMap<_, _> =
        history.tables.drain(..).map(|it| ((it.oid, it.name.clone()), it)).collect();
    let own: Vec<_> = selected.iter().map(|table| records.remove(&(table.oid, table.name.clone()))).collect();
    history.tables.extend(records.into_values());
    history.tables.sort_by_key(|record| record.copy);

    let priors = selected.iter().zip(own).map(|(table, own)| {
        let latest =
            |wanted: &dyn Fn(&TableRecord) -> bool| history.tables.iter().rfind(|record| wanted(record));
        let namesake = latest(&|record| record.name == table.name).filter(|_| own.is_none());
        let covered =
            namesake.iter().flat_map(|record| record.live_columns()).filter(|column| column.covered);
        Prior {
            inherited: covered.filter_map(|column| column.name.clone()).collect(),
            replaces: namesake.is_some_and(|record| record.copy > 0),
            record: own.unwrap_or_else(|| new_record(table, latest(&|record| record.oid == table.oid))),
            chosen_now: !earlier.includes(table.lineage()),
        }
    });
    let priors = priors.collect();

    let names: HashMap<_, _> =
        inputs.survey.listed.iter().filter(|it| !it.is_partition).map(|it| (it.oid, &it.name)).collect();
    for record in &mut history.tables {
        problems.extend(retire(inputs, record, names.get(&record.oid).copied()));
    }
    history.tables.retain(|record| record.copy > 0 || names.get(&record.oid) == Some(&&record.name));
    priors
}

/// A renamed table starts over, but what was hidden or watermarked under its old name is remembered.
fn new_record(table: &Table, renamed_from: Option<&TableRecord>) -> TableRecord {
    let carry = |column: &ColumnRecord| ColumnRecord {
        covered: false,
        fate: None,
        fingerprint: None,
        ..column.clone()
    };
    TableRecord {
        oid: table.oid,
        name: table.name.clone(),
        protected_as: renamed_from.and_then(|record| record.protected_as.clone()),
        watermarks: renamed_from.map(|record| record.watermarks.clone()).unwrap_or_default(),
        columns: renamed_from.iter().flat_map(|record| &record.columns).map(carry).collect(),
        ..TableRecord::default()
    }
}

fn retire(inputs: Inputs<'_>, record: &mut TableRecord, name_now: Option<&TableName>) -> Option<Diagnostic> {
    if name_now == Some(&record.name) || !record.is_streamed() {
        record.standing = Standing::Unused;
    }
    if !record.is_active() {
        return None;
    }
    // Its last changes can be trusted to the old rules only if its columns are still the old ones.
    let recorded = record.live_columns().map(|column| (column.number, column.name.as_ref()));
    let table = inputs.survey.table(record.oid);
    let unchanged =
        table.is_none_or(|table| table.columns.iter().map(|it| (it.number, Some(&it.name))).eq(recorded));
    record.standing = if unchanged { Standing::Gone } else { Standing::Unused };
    let fate = name_now.map_or("is gone".to_owned(), |name| format!("is now {name}"));
    let remedy = "what the sinks hold under this name no longer changes, unless another table takes the name";
    Some(
        Diagnostic::warning(Code::TableGone, format!("{} {fate}", record.name), remedy)
            .in_table(&record.name),
    )
}

/// Makes a table active, and calls for the copies that it needs.
pub fn admit(inputs: Inputs<'_>, record: &mut TableRecord, history: &mut History, chosen_now: bool) {
    let member = inputs.survey.member(record.oid);
    let membership = member.map(|member| member.membership);
    // A state may have 0 for a table that is published with its schema.
    if record.membership == Some(0) && member.is_some_and(|member| !member.is_named) {
        record.membership = membership;
    }
    if !record.is_active() || record.membership.is_some() && record.membership != membership {
        record.standing = Standing::Active;
        record.copy = history.next_copy();
        record.late = inputs.accepted.is_some() && !chosen_now;
        record.resyncs.clear();
    }
    record.membership = membership;
    for sink in &inputs.config.sinks {
        if inputs.resyncs.iter().any(|resync| resync.covers(&record.name, &sink.name)) {
            record.resyncs.insert(sink.name.clone(), history.next_copy());
        }
    }
}

/// In a database, tables that foreign keys join are replaced together, or one would refer to rows that are gone.
pub fn resync_joined(inputs: Inputs<'_>, history: &mut History) {
    let keys = inputs
        .survey
        .tables
        .iter()
        .flat_map(|table| table.foreign_keys.iter().map(|key| [table.oid, key.target]));
    let keys: Vec<_> = keys.collect();
    for sink in inputs.config.sinks.iter().filter(|sink| sink.postgres().is_some()) {
        let is_asked =
            |record: &&TableRecord| inputs.resyncs.iter().any(|it| it.covers(&record.name, &sink.name));
        let mut joined: BTreeSet<_> =
            history.tables.iter().filter(is_asked).map(|record| record.oid).collect();
        while let Some(ends) = keys.iter().find(|[from, to]| joined.contains(from) != joined.contains(to)) {
            joined.extend(ends);
        }
        let copy = if joined.is_empty() { continue } else { history.next_copy() };
        for record in history.tables.iter_mut().filter(|it| it.is_active() && joined.contains(&it.oid)) {
            record.resyncs.insert(sink.name.clone(), copy);
        }
    }
}

/// Notes the config as accepted, and forgets the tables whose names others have taken over.
pub fn finish(inputs: Inputs<'_>, history: &mut History) {
    let texts = |patterns: &[TablePattern]| patterns.iter().map(|pattern| pattern.text.clone()).collect();
    history.selected = texts(&inputs.config.source.selection.tables);
    history.excepted = texts(&inputs.config.source.selection.except);
    history.lineages = lineage::all(inputs);
    history.keep_patterns.clear();
    for rule in &inputs.rulebook.rules.rules {
        for keep in rule.keep.iter().filter(|keep| !keep.is_literal()) {
            let pairs = rule.selection.tables.iter().map(|tables| (tables.text.clone(), keep.text.clone()));
            history.keep_patterns.extend(pairs);
        }
    }
    let taken: BTreeSet<_> =
        history.tables.iter().filter(|it| it.is_admitted()).map(|it| it.name.clone()).collect();
    history.tables.retain(|record| record.is_admitted() || !taken.contains(&record.name));
    history.tables.sort_by(|one, other| (&one.name, one.oid).cmp(&(&other.name, other.oid)));
}
