//! The changes that a sink gets of its narrowed tables.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use walmask_core::event::moment::now_micros;
use walmask_core::event::{Batch, Cell, Change, Column, Image, Lsn, Oid, Op, Origin, Position};
use walmask_mask::Masker;

use super::entries::Cells;
use super::rows::Rows;

/// How a row that was read from the source comes to the sink.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Entry {
    Snapshot,
    Insert,
}

/// A batch for each table.
#[derive(Default)]
pub struct Output {
    batches: BTreeMap<Oid, (Arc<Masker>, Batch)>,
    /// Deletes for the rows that a replica shows until a table's switch.
    old_rows: BTreeMap<Oid, (Arc<Masker>, Batch)>,
    /// Each table's latest shape, for the deletes that no change brings one for.
    shapes: HashMap<Oid, Arc<Masker>>,
    /// Numbers the changes that walmask makes up.
    ordinal: u64,
    /// The time of those that are waiting.
    micros: Option<i64>,
    /// Changes before this place may have gone out before a crash, and been narrowed otherwise. They get new ids, or a
    /// reader that drops repeats would miss a part of what it now takes to reach the subset.
    pub(super) repeats_until: Lsn,
}

impl Output {
    pub fn note_shape(&mut self, masker: &Arc<Masker>) {
        self.shapes.insert(masker.input.oid, masker.clone());
    }

    pub fn has_shape(&self, table: Oid) -> bool {
        self.shapes.contains_key(&table)
    }

    pub fn len(&self) -> usize {
        self.batches.values().chain(self.old_rows.values()).map(|(_, batch)| batch.changes.len()).sum()
    }

    /// How many changes of this kind each table has.
    pub fn counts(&self, op: Op) -> impl Iterator<Item = (Oid, usize)> {
        self.batches
            .iter()
            .map(move |(&table, (_, batch))| (table, batch.changes.iter().filter(|it| it.op == op).count()))
    }

    pub fn take(&mut self) -> Vec<(Arc<Masker>, Batch)> {
        self.micros = None;
        std::mem::take(&mut self.batches).into_values().collect()
    }

    pub fn take_old_rows(&mut self) -> Vec<(Arc<Masker>, Batch)> {
        std::mem::take(&mut self.old_rows).into_values().collect()
    }

    /// For a change that no transaction made. Records in the WAL are far enough apart that the byte after a commit's
    /// start, and the one before a place between transactions, are no other change's.
    fn origin(&mut self, lsn: Lsn) -> Origin {
        self.ordinal += 1;
        let (position, micros) =
            (Position { lsn, ordinal: self.ordinal }, *self.micros.get_or_insert_with(now_micros));
        Origin { position, written_at: lsn, transaction: None, micros }
    }

    fn renewed(&mut self, origin: Origin) -> Origin {
        if origin.position.lsn >= self.repeats_until || origin.transaction.is_none() {
            return origin;
        }
        Origin { transaction: None, micros: *self.micros.get_or_insert_with(now_micros), ..origin }
    }

    /// The change's images are those of `rows`.
    pub(super) fn copy(&mut self, rows: &Rows, change: Change) {
        let origin = self.renewed(change.origin);
        let batch = batch_of(&mut self.batches, &rows.shape.masker);
        let mut copy = |image: Image| {
            let columns = batch.columns.iter_mut().zip(&rows.batch.columns);
            columns.for_each(|(own, column)| own.push(column.get(image as usize)));
            batch.columns.first().map_or(0, |column| column.len() as Image - 1)
        };
        let (old, new) = (change.old.map(&mut copy), change.new.map(&mut copy));
        batch.changes.push(Change { old, new, origin, ..change });
    }

    /// `at` is between transactions.
    pub(super) fn enter(&mut self, rows: &Rows, image: Image, entry: Entry, at: Lsn) {
        let (op, lsn) = if entry == Entry::Snapshot { (Op::Read, at) } else { (Op::Insert, Lsn(at.0 - 1)) };
        let origin = self.origin(lsn);
        self.copy(rows, Change { op, origin, old: None, new: Some(image) });
    }

    /// For a row that no change deletes.
    pub(super) fn remove(&mut self, table: Oid, cells: &Cells, lsn: Lsn) {
        let origin = self.origin(lsn);
        self.delete(table, cells, origin);
    }

    pub(super) fn remove_old_row(&mut self, table: Oid, cells: &Cells, lsn: Lsn) {
        let origin = self.origin(lsn);
        self.shapes
            .get(&table)
            .into_iter()
            .for_each(|it| push_delete(batch_of(&mut self.old_rows, it), cells, origin));
    }

    pub(super) fn delete(&mut self, table: Oid, cells: &Cells, origin: Origin) {
        let origin = self.renewed(origin);
        self.shapes
            .get(&table)
            .into_iter()
            .for_each(|it| push_delete(batch_of(&mut self.batches, it), cells, origin));
    }
}

fn batch_of<'a>(batches: &'a mut BTreeMap<Oid, (Arc<Masker>, Batch)>, masker: &Arc<Masker>) -> &'a mut Batch {
    let empty = || {
        let columns = vec![Column::default(); masker.input.fields.len()];
        (masker.clone(), Batch { relation: masker.input.clone(), changes: Vec::new(), columns })
    };
    &mut batches.entry(masker.input.oid).or_insert_with(empty).1
}

fn push_delete(batch: &mut Batch, cells: &Cells, origin: Origin) {
    let old = batch.columns.first().map_or(0, |column| column.len() as Image);
    for (column, field) in batch.columns.iter_mut().zip(&batch.relation.fields) {
        let cell = cells.iter().find(|(number, _)| field.source.number == Some(*number));
        column.push(cell.map_or(Cell::Absent, |(_, text)| text.as_deref().into()));
    }
    batch.changes.push(Change { op: Op::Delete, origin, old: Some(old), new: None });
}
