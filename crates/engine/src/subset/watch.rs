//! Rows are read from the source while the stream goes on. This notes what the stream does to them meanwhile.

use std::collections::HashMap;

use walmask_core::event::{Batch, Cell, Change, Image};
use walmask_postgres::source::Visibility;

use super::entries::{Cells, Digest};
use super::rows::Rows;

const MOST_BYTES: usize = 8 << 20;

#[derive(Default)]
pub struct Watch {
    /// What the first read sees, once that is known.
    pub seen: Option<Visibility>,
    /// For each changed row, its latest cells if the stream could not decide on it. Else the stream's word stands.
    changed: HashMap<Digest, Option<Cells>>,
    bytes: usize,
}

pub enum Since {
    Unchanged,
    Decided,
    /// The row as it is now.
    Changed(Batch),
    /// Too much has changed to tell.
    Unknown,
}

impl Watch {
    /// `undecided` has the new image of an update that kept its key, and left the row's place in the subset open.
    pub fn note(&mut self, change: &Change, row: Digest, undecided: Option<(&Rows, Image)>) {
        let is_seen =
            self.seen.as_ref().zip(change.origin.transaction).is_some_and(|(seen, it)| seen.sees(it));
        // One that was noted before that was known must be followed to its latest change.
        if is_seen && !self.changed.contains_key(&row) || self.bytes > MOST_BYTES {
            return;
        }
        let earlier = self.changed.entry(row).or_insert_with(|| {
            self.bytes += 2 * size_of::<(Digest, Option<Cells>)>();
            Some(Cells::new())
        });
        let Some((cells, (rows, image))) = earlier.as_mut().zip(undecided) else { return *earlier = None };
        let size = |cells: &Cells| {
            cells.iter().map(|(_, it)| 32 + it.as_ref().map_or(0, String::len)).sum::<usize>()
        };
        let (before, later) = (size(cells), rows.cells(image, 0..rows.batch.columns.len()));
        cells.retain(|(number, _)| later.iter().all(|(other, _)| other != number));
        cells.extend(later);
        self.bytes = self.bytes + size(cells) - before;
    }

    pub fn since(&self, rows: &Rows, image: Image, row: &Digest) -> Since {
        match self.changed.get(row) {
            _ if self.bytes > MOST_BYTES => Since::Unknown,
            None => Since::Unchanged,
            Some(None) => Since::Decided,
            Some(Some(cells)) => {
                let relation = rows.batch.relation.clone();
                let columns = rows.batch.columns.iter().zip(&relation.fields).map(|(column, field)| {
                    let later = cells.iter().find(|(number, _)| field.source.number == Some(*number));
                    [later.map_or(column.get(image as usize), |(_, text)| Cell::from(text.as_deref()))]
                        .into_iter()
                        .collect()
                });
                Since::Changed(Batch {
                    columns: columns.collect(),
                    changes: vec![Change::made_up(0, 0)],
                    relation,
                })
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.changed.is_empty()
    }
}
