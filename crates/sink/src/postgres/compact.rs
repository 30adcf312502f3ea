//! From changes to as few statements as the order that matters allows. No I/O.

use std::collections::HashMap;

use walmask_core::event::{Batch, Change, Image, Op};

use super::statements::TableWriter;

#[derive(PartialEq, Eq, Hash)]
pub enum Operation {
    Insert,
    /// `set` are the fields to write.
    Update {
        set: Vec<usize>,
    },
    Delete,
    Truncate,
    /// Before an update, deletes another row that has the new key.
    Evict,
    /// Before an update, inserts the new row if the old one is missing. For a table with no key to upsert on.
    Restore,
}

/// One statement. `table` is the index of its slice.
pub struct Write {
    pub table: usize,
    pub operation: Operation,
    /// For each row, the image that finds it and the image to write. They are one where only one is needed.
    pub rows: Vec<(Image, Image)>,
}

/// What the changes to one key add up to.
#[derive(Clone, Copy, Default)]
struct NetChange {
    delete: Option<Image>,
    insert: Option<Image>,
    update: Option<Image>,
}

/// Reduces one table's changes to their net effect for each key, and to three statements, for as long as it can.
pub struct Compactor<'a> {
    pub index: usize,
    pub table: &'a TableWriter,
    pub batch: &'a Batch,
    /// In the order of each key's first change.
    nets: Vec<NetChange>,
    by_key: HashMap<Vec<u8>, usize>,
}

impl<'a> Compactor<'a> {
    pub fn new(index: usize, table: &'a TableWriter, batch: &'a Batch) -> Self {
        Self { index, table, batch, nets: Vec::new(), by_key: HashMap::new() }
    }

    pub fn add(&mut self, change: &Change, writes: &mut Vec<Write>) {
        let (Some(key), Some(image)) = (&self.table.key, change.new.or(change.old)) else {
            return self.keep_order(change, writes);
        };
        let is_plain_update = self.is_whole(image)
            && change.old.is_none_or(|old| key.iter().all(|&field| self.is_same(field, old, image)));
        if self.table.is_ordered || change.op == Op::Update && (!is_plain_update || self.table.restores) {
            return self.keep_order(change, writes);
        }
        let mut text = Vec::new();
        for &field in key {
            text.extend_from_slice(
                self.batch.columns[field].get(image as usize).text().unwrap_or_default().as_bytes(),
            );
            text.push(0);
        }
        // The target's key may be narrower than the source's, and must get to refuse the second row.
        let is_live = |place: &usize| self.nets[*place].insert.or(self.nets[*place].update).is_some();
        if change.op == Op::Insert && self.by_key.get(&text).is_some_and(is_live) {
            self.flush(writes);
        }
        let place = *self.by_key.entry(text).or_insert(self.nets.len());
        self.nets.resize(self.nets.len().max(place + 1), NetChange::default());
        let net = &mut self.nets[place];
        match change.op {
            // A row that came and went leaves no trace, unless it was to replace someone else's.
            Op::Delete if net.insert.take().is_some() && !self.table.upserts => {}
            Op::Delete => (net.delete, net.update) = (Some(image), None),
            Op::Update if net.insert.is_none() && !self.table.upserts => net.update = Some(image),
            _ => net.insert = Some(image),
        }
    }

    /// Turns the net changes into statements. Deletes come first, to make room.
    pub fn flush(&mut self, writes: &mut Vec<Write>) {
        if self.nets.is_empty() {
            return;
        }
        let key = self.table.key.as_deref().unwrap_or_default();
        let set: Vec<_> = self.table.fields.iter().copied().filter(|field| !key.contains(field)).collect();
        let rows = |pick: fn(&NetChange) -> Option<Image>| {
            self.nets.iter().filter_map(pick).map(|image| (image, image)).collect::<Vec<_>>()
        };
        // Neighbours in the key's index then share its pages. For whole numbers this is their order.
        let sorted = |mut rows: Vec<(Image, Image)>| {
            rows.sort_by_cached_key(|&(image, _)| {
                let lead =
                    key.first().and_then(|&field| self.batch.columns[field].get(image as usize).text());
                let (lead, mut start) = (lead.unwrap_or_default().as_bytes(), [0; 16]);
                start.iter_mut().zip(lead).for_each(|(own, byte)| *own = *byte);
                (lead.len(), u128::from_be_bytes(start))
            });
            rows
        };
        let updates = if set.is_empty() { Vec::new() } else { sorted(rows(|net| net.update)) };
        let all = [
            (Operation::Delete, sorted(rows(|net| net.delete))),
            (Operation::Update { set }, updates),
            (Operation::Insert, rows(|net| net.insert)),
        ];
        writes.extend(all.into_iter().filter(|(_, rows)| !rows.is_empty()).map(|(operation, rows)| Write {
            table: self.index,
            operation,
            rows,
        }));
        self.nets.clear();
        self.by_key.clear();
    }

    /// Adds a change after all before it. Only a run of inserts, or of deletes by key, shares a statement.
    pub fn keep_order(&mut self, change: &Change, writes: &mut Vec<Write>) {
        self.flush(writes);
        let (old, new) =
            (change.old.or(change.new).unwrap_or_default(), change.new.or(change.old).unwrap_or_default());
        let operation = match change.op {
            Op::Read | Op::Insert => Operation::Insert,
            Op::Delete => Operation::Delete,
            Op::Truncate => Operation::Truncate,
            Op::Update => Operation::Update { set: self.changed_fields(old, new) },
        };
        if change.op == Op::Update {
            let preparation = self.preparation(old, new);
            writes.extend(preparation.map(|operation| Write {
                table: self.index,
                operation,
                rows: vec![(old, new)],
            }));
        }
        let may_share = operation == Operation::Insert && !self.table.upserts
            || operation == Operation::Delete && self.table.key.is_some();
        match writes.last_mut() {
            _ if operation == (Operation::Update { set: Vec::new() }) => {}
            Some(last) if may_share && last.table == self.index && last.operation == operation => {
                last.rows.push((old, new))
            }
            _ => writes.push(Write { table: self.index, operation, rows: vec![(old, new)] }),
        }
        // The row may have been deleted in the target, and then this puts it back.
        if change.op == Op::Update && self.table.upserts && self.is_whole(new) {
            writes.push(Write { table: self.index, operation: Operation::Insert, rows: vec![(new, new)] });
        }
    }

    /// What an update needs first in a target that people also write to.
    fn preparation(&self, old: Image, new: Image) -> Option<Operation> {
        let moves = self.table.key.iter().flatten().any(|&field| !self.is_same(field, old, new));
        match self.table {
            table if table.upserts && moves => Some(Operation::Evict),
            table if table.restores && self.is_whole(new) => Some(Operation::Restore),
            _ => None,
        }
    }

    fn changed_fields(&self, old: Image, new: Image) -> Vec<usize> {
        let is_settled = |field: usize| {
            let is_key = self.table.key.as_ref().is_some_and(|key| key.contains(&field));
            (is_key || old != new && self.table.column(field).always_identity)
                && self.is_same(field, old, new)
        };
        let is_sent = |field: usize| !self.batch.columns[field].get(new as usize).is_absent();
        self.table.fields.iter().copied().filter(|&field| is_sent(field) && !is_settled(field)).collect()
    }

    fn is_same(&self, field: usize, one: Image, other: Image) -> bool {
        self.batch.columns[field].get(one as usize) == self.batch.columns[field].get(other as usize)
    }

    pub fn is_whole(&self, image: Image) -> bool {
        self.batch.columns.iter().all(|column| !column.get(image as usize).is_absent())
    }
}
