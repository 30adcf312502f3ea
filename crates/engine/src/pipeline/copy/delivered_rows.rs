//! Recognizes the rows that an earlier incremental copy delivered, by their digests.

use std::collections::{BTreeSet, HashMap};

use walmask_core::event::{Batch, Change, Image};
use walmask_core::policy::{Plan, Step};
use walmask_mask::Keyring;
use walmask_postgres::source::increment::Increment;
use walmask_sdk::Key;

/// The most rows that a table remembers, unless it is a view or foreign. Their digests are in memory, and in every sink's checkpoint.
pub const MOST_SEEN: usize = 1_000_000;

/// The columns that tell one version of a row from another.
pub fn digest_columns(plan: &Plan, increment: Option<&Increment>) -> BTreeSet<usize> {
    (0..plan.columns.len())
        .filter(|&column| plan.fates[column].leaves())
        .chain(plan.steps.iter().flat_map(Step::read))
        .chain(plan.filters.iter().flat_map(|filter| &filter.reads).flatten().copied())
        .chain(increment.and_then(|increment| plan.position(&increment.column)))
        .collect()
}

/// Drops the rows that an earlier copy delivered.
pub struct DeliveredRowFilter<'a> {
    key: Key,
    digest_columns: BTreeSet<usize>,
    earlier: &'a [u64],
    /// For the first place of each digest in `earlier`, how many rows have had it. A table may have equal rows.
    met: HashMap<u32, u32>,
    pub seen: Vec<u64>,
}

impl<'a> DeliveredRowFilter<'a> {
    pub fn new(keyring: &Keyring, plan: &Plan, increment: Option<&Increment>, earlier: &'a [u64]) -> Self {
        let digest_columns = digest_columns(plan, increment);
        // No config can name this label, since its strings hold no NUL.
        Self {
            key: keyring.labelled("\0bookmark"),
            digest_columns,
            earlier,
            met: HashMap::new(),
            seen: Vec::new(),
        }
    }

    /// If it `remembers`, it notes every row for the next copy.
    pub fn filter(&mut self, batch: Batch, remembers: bool) -> Batch {
        if !remembers && self.earlier.is_empty() {
            return batch;
        }
        let digests = self.digests(&batch);
        self.seen.extend(digests.iter().filter(|_| remembers));
        let new: Vec<_> = (0..digests.len()).filter(|&row| self.is_new(digests[row])).collect();
        let renumber = |(&row, image): (&usize, Image)| Change { new: Some(image), ..batch.changes[row] };
        Batch {
            changes: new.iter().zip(0..).map(renumber).collect(),
            columns: batch
                .columns
                .iter()
                .map(|column| new.iter().map(|&row| column.get(row)).collect())
                .collect(),
            relation: batch.relation,
        }
    }

    fn is_new(&mut self, digest: u64) -> bool {
        let first = self.earlier.partition_point(|&earlier| earlier < digest);
        if self.earlier.get(first) != Some(&digest) {
            return true;
        }
        let met = self.met.entry(first as u32).or_default();
        *met += 1;
        self.earlier.get(first + *met as usize - 1) != Some(&digest)
    }

    /// Of the raw values, since a mask may be random. NULLs count for nothing, so that adding a column
    /// does not make every row a new one. Sink checkpoints hold the results, so this never changes.
    fn digests(&self, batch: &Batch) -> Vec<u64> {
        let digest_columns: Vec<_> =
            self.digest_columns.iter().map(|&it| (&batch.relation.fields[it], &batch.columns[it])).collect();
        let mut message = Vec::new();
        let digest = |row| {
            message.clear();
            for (field, column) in &digest_columns {
                let Some(text) = column.get(row).text() else { continue };
                [field.name.as_bytes(), b"\0", text.as_bytes(), b"\0"]
                    .iter()
                    .for_each(|it| message.extend(*it));
            }
            self.key.digest(&message).first_chunk().copied().map_or(0, u64::from_be_bytes)
        };
        (0..batch.changes.len()).map(digest).collect()
    }
}
