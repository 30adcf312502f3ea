//! Brings the records of a table's columns up to date, and decides which rules may let each one out.

use walmask_core::event::{Lsn, Table};
use walmask_core::policy::{ColumnRecord, Fate, Rule, RuleMatch, TableRecord, TableRules, TypeEvidence};

use super::inputs::Inputs;
use super::records::PriorRecord;
use crate::state::shown_as_repeating;

/// How long a new or rewritten column is compared with the hidden ones. A deploy may fill it days after it adds it.
const WATCH_SECONDS: i64 = 7 * 24 * 3600;
/// And after a start, for the changes that were made while walmask was down.
const BACKLOG_SECONDS: i64 = 24 * 3600;

/// Notes the columns that were added, renamed and dropped, all of it before `now`.
pub fn follow_catalog(record: &mut TableRecord, table: &Table, now: Lsn) {
    let numbers =
        table.columns.iter().map(|column| column.number).chain(table.dropped_columns.iter().copied());
    let last_known = record.columns.last().map_or(0, |column| column.number);
    let added = numbers.filter(|&number| number > last_known);
    record.columns.extend(added.map(|number| ColumnRecord {
        number,
        added_by: now,
        ..ColumnRecord::default()
    }));
    record.columns.sort_by_key(|column| column.number);

    let is_rewritten = has_new_file(record, table);
    for column in &mut record.columns {
        let Some(current) = table.column_numbered(column.number) else {
            column.dropped_by.get_or_insert(now);
            continue;
        };
        // A rewrite applies the new modifiers, such as a number's scale, to each value.
        let is_read =
            column.fate == Some(Fate::Mask) || is_rewritten && column.altered_by != current.altered_by;
        if column.data_type.as_ref().is_some_and(|it| it.is_retyped(current, is_read)) {
            *column.retypings.get_or_insert(0) += 1;
        }
        (column.altered_by, column.data_type) = (current.altered_by, Some(TypeEvidence::of(current)));
        (column.not_null, column.key_place, column.is_serial) =
            (current.not_null, current.key_place, current.is_serial);
        column.is_key_deferrable = current.key_place.map(|_| current.is_key_deferrable);
        let former = column.name.replace(current.name.clone()).filter(|former| *former != current.name);
        column.former_names.extend(former.map(|former| (former, now)));
    }
    // What hid a column may have been a rule of the table that it no longer inherits from.
    if let Some(lost) = record.ancestors.iter().find(|it| !table.ancestors.contains(it)) {
        for column in record.columns.iter_mut().filter(|column| column.hidden_as.is_some()) {
            column.hidden_as = column.rule_name().map(|name| lost.column(name));
        }
    }
    record.ancestors.clone_from(&table.ancestors);
    record.definition = Some(table.definition);
    record.files = table.leaves.iter().map(|leaf| (leaf.oid, leaf.file)).collect();
    let partitions = table.leaves.iter().filter(|_| table.partitioned);
    record.attachments = partitions.map(|leaf| (leaf.oid, leaf.attached_by.clone())).collect();
    let renumbered = table.leaves.iter().filter(|leaf| !leaf.renumbering.is_empty());
    record.renumberings = renumbered.map(|leaf| (leaf.oid, leaf.renumbering.clone())).collect();
}

/// Whether a table or one of its partitions was rewritten or truncated.
pub fn has_new_file(before: &TableRecord, table: &Table) -> bool {
    table.leaves.iter().any(|leaf| before.files.get(&leaf.oid).is_some_and(|&file| file != leaf.file))
}

/// Whether `--accept-change` speaks of a column. It does only once walmask has reported that the column stays in.
fn is_accepted(inputs: Inputs<'_>, table: &Table, column: &ColumnRecord) -> bool {
    let is_listed = |name: &String| inputs.shown.contains(&table.name.column(name));
    inputs.accept_change && (column.fate.is_some_and(Fate::is_undecided) || column.name.iter().any(is_listed))
}

/// A `keep` pattern covers the columns that exist when it is accepted, which is at the first run or when it first
/// appears in the config, and those that are accepted later.
pub fn extend_coverage(inputs: Inputs<'_>, table: &Table, rules: &TableRules<'_>, prior: &mut PriorRecord) {
    let PriorRecord { record, newly_selected, inherited, .. } = prior;
    let accepted = inputs.accepted.filter(|_| !*newly_selected);
    let patterns = || {
        rules
            .keeping
            .iter()
            .flat_map(|rule| rule.keep.iter().filter(|it| !it.is_literal()).map(move |it| (rule, it)))
    };
    let new_patterns = patterns().filter(|(rule, keep)| {
        let mut tables =
            rule.selection.tables.iter().filter(|it| table.lineage().any(|name| it.matches(name)));
        match accepted {
            Some(_) if record.is_admitted() => !record.keep_patterns.contains(&keep.text),
            Some(accepted_schema) => tables
                .any(|it| !accepted_schema.keep_patterns.contains(&(it.text.clone(), keep.text.clone()))),
            // A new audience has its coverage from the precedents.
            None => inputs.precedents.is_empty(),
        }
    });
    let new_patterns: Vec<_> = new_patterns.map(|(_, keep)| keep).collect();
    let live = record.columns.iter_mut().filter(|column| column.dropped_by.is_none());
    for (column, current) in live.zip(&table.columns) {
        let name = &current.name;
        column.covered |= inherited.contains(name)
            || new_patterns.iter().any(|keep| keep.matches(name))
            || is_accepted(inputs, table, column) && patterns().any(|(_, keep)| keep.matches(name));
        // Should it stop being generated, it would still hold what was computed from raw values.
        column.covered &= !current.generated;
    }
    record.keep_patterns = patterns().map(|(_, keep)| keep.text.clone()).collect();
}

/// A column that was hidden under another name stays under that name's rule, until a rule hides all of it under
/// its new name. To keep it takes --accept-change, and a rule that singles out the table and a name that none of its other columns has had.
pub fn follow_hidden(inputs: Inputs<'_>, table: &Table, rules: &TableRules<'_>, record: &mut TableRecord) {
    let hides = |name: &&String| rules.rule_match(name) >= RuleMatch::Mask;
    for current in &table.columns {
        let name = &current.name;
        let is_singled_out = |rule: &&Rule| {
            rule.selection.names(&table.name)
                && rule.keep.iter().any(|it| it.is_literal() && it.matches(name))
        };
        let Ok(place) = record.columns.binary_search_by_key(&current.number, |it| it.number) else {
            continue;
        };
        let column = &record.columns[place];
        let has_moved = column.hidden_as.as_ref().is_some_and(|it| *it != table.name.column(name));
        if !has_moved || rules.hides_whole(name) {
            record.columns[place].ruled_as = None;
            continue;
        }
        let others = record.columns.iter().filter(|other| other.number != current.number);
        let is_released = inputs.accept_change
            && (column.ruled_as.is_some() || is_accepted(inputs, table, column))
            && rules.rules.iter().any(is_singled_out)
            && !others.flat_map(|it| it.names_at(Lsn::default())).any(|it| it.eq_ignore_ascii_case(name));
        let column = &mut record.columns[place];
        let former_names = column.former_names.iter().map(|(name, _)| name);
        let former = column.ruled_as.iter().chain(former_names.rev()).find(hides);
        column.ruled_as = former.filter(|former| *former != name).cloned();
        if is_released {
            (column.ruled_as, column.hidden_as) = (None, None);
        }
    }
}

/// Has the columns watched that a migration may have filled from a hidden one.
pub fn watch(inputs: Inputs<'_>, table: &Table, before: &TableRecord, prior: &mut PriorRecord) {
    let (now, is_rewritten) = (inputs.catalog.taken_at, has_new_file(before, table));
    let has_hidden = before.columns.iter().any(|column| column.hidden_as.is_some());
    for column in &mut prior.record.columns {
        let is_suspect = match before.column(column.number) {
            None => prior.was_delivered,
            Some(earlier) => prior.replaces || is_rewritten && earlier.altered_by != column.altered_by,
        };
        let is_listed = |name: &String| inputs.shown.contains(&shown_as_repeating(&table.name.column(name)));
        // The time counts only while it leaves.
        let was_idle = column.fate != Some(Fate::Keep) || !before.is_active();
        if inputs.accept_change
            && (column.repeats_hidden && column.dropped_by.is_none() || column.name.iter().any(is_listed))
        {
            (column.repeats_hidden, column.watched_until) = (false, None);
        } else if is_suspect || column.watched_until.is_some() && was_idle {
            column.watched_until = Some(now + WATCH_SECONDS);
        } else if inputs.starting && !inputs.is_copy {
            column.watched_until = column.watched_until.map(|until| until.max(now + BACKLOG_SECONDS));
        }
        // It may have been generated from a hidden column, and the catalog no longer has its expression.
        let is_ordinary = table.column_numbered(column.number).is_some_and(|it| !it.generated);
        column.repeats_hidden |= column.fate == Some(Fate::Generated) && is_ordinary && has_hidden;
        column.watched_until.take_if(|until| *until < now);
    }
}
