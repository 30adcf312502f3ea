//! Keeps columns hidden when their rows pass from one table to another, as a partition is detached or attached.
//!
//! Names may change on the way, and each table numbers its columns by itself. The numbers of the leaf that holds the rows
//! link the two.

use std::collections::BTreeSet;

use walmask_core::event::{ColumnNumber, Leaf, Oid, Table};
use walmask_core::policy::{ColumnRecord, TableRecord};

use super::inputs::Inputs;
use super::records::{bearer, carried};

/// A leaf, and the record of another table that had its rows.
#[derive(Clone, Copy)]
struct Holder<'a> {
    leaf: &'a Leaf,
    record: &'a TableRecord,
}

impl<'a> Holder<'a> {
    fn of(table: &Table, leaf: &'a Leaf, record: &'a TableRecord) -> Option<Self> {
        let had_it = record.oid == leaf.oid || record.attachments.contains_key(&leaf.oid);
        (had_it && record.oid != table.oid).then_some(Self { leaf, record })
    }

    /// Its column that now has this number in the leaf's table.
    fn column(self, number: ColumnNumber) -> Option<&'a ColumnRecord> {
        let earlier = self.record.renumberings.get(&self.leaf.oid);
        let in_leaf = |it: &ColumnRecord| earlier.map_or(it.number, |pairs| pairs.apply(it.number));
        self.record.live_columns().find(|it| in_leaf(it) == self.leaf.renumbering.apply(number))
    }
}

/// The record under which a table or a partition was at the last review.
fn last_record(inputs: Inputs<'_>, oid: Oid) -> Option<&TableRecord> {
    bearer(inputs, inputs.accepted?.lineages.get(&oid)?.first()?)
}

/// Gives each column of a detached partition or a new root the history that it has in the tables that held its rows, as
/// if the table had been renamed.
pub fn take_over_columns(inputs: Inputs<'_>, table: &Table, record: &mut TableRecord, is_new: bool) {
    let Some(accepted) = inputs.accepted else { return };
    // What an older record says, the table's own has had time to overrule.
    let records: Vec<_> = if is_new {
        accepted.tables.iter().collect()
    } else {
        Vec::from_iter(last_record(inputs, table.oid))
    };
    let of_leaf = |leaf| records.iter().filter_map(move |record| Holder::of(table, leaf, record));
    let mut holders: Vec<_> = table.leaves.iter().flat_map(of_leaf).collect();
    if holders.is_empty() {
        return;
    }
    holders.sort_by_key(|it| it.record.snapshot_number);

    // A new root may have other rows too, which no `keep` pattern was accepted for.
    let was_a_partition = accepted.lineages.contains_key(&table.oid);
    let column = |number: ColumnNumber| {
        let is_live = table.column_numbered(number).is_some();
        let comparable = holders.iter().filter(|it| is_live || it.leaf.renumbering.is_empty());
        let known = record.column(number).into_iter().chain(comparable.filter_map(|it| it.column(number)));
        match known
            .max_by_key(|it| (it.hidden_as.is_some(), it.was_hidden_whole, it.repeats_hidden))
            .map(carried)
        {
            Some(former) => ColumnRecord { number, covered: former.covered && was_a_partition, ..former },
            // The review prolongs the watch.
            None => ColumnRecord {
                number,
                added_by: inputs.catalog.lsn,
                watched_until: Some(inputs.catalog.taken_at),
                ..ColumnRecord::default()
            },
        }
    };
    let numbers = table.columns.iter().map(|it| it.number).chain(table.dropped_columns.iter().copied());
    record.columns = BTreeSet::from_iter(numbers).into_iter().map(column).collect();
    record.files =
        holders.iter().filter_map(|it| Some((it.leaf.oid, *it.record.files.get(&it.leaf.oid)?))).collect();
}

/// A root's own rules decide for the rows that are attached to it, but not for a hidden column that was renamed to fit it.
pub fn hide_renamed_in_new_partitions(
    inputs: Inputs<'_>,
    table: &Table,
    before: &TableRecord,
    record: &mut TableRecord,
) {
    let new = table.leaves.iter().filter(|leaf| table.partitioned && !before.files.contains_key(&leaf.oid));
    let holders: Vec<_> =
        new.filter_map(|leaf| Holder::of(table, leaf, last_record(inputs, leaf.oid)?)).collect();
    for column in record.columns.iter_mut().filter(|it| it.hidden_as.is_none()) {
        let Some(current) = table.column_numbered(column.number) else { continue };
        let mut formers = holders.iter().filter_map(|it| it.column(current.number));
        if let Some(former) =
            formers.find(|it| it.hidden_as.is_some() && it.rule_name() != Some(&current.name))
        {
            (column.hidden_as, column.was_hidden_whole) = (former.hidden_as.clone(), former.was_hidden_whole);
        }
    }
}
