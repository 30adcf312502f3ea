//! Reads the rows of one table that a subset has.

use std::sync::Arc;

use walmask_core::diagnostic::Result;
use walmask_core::event::{Batch, Relation, Table};
use walmask_mask::Masker;
use walmask_postgres::source::snapshot::Snapshot;

use super::pushdown::{Candidates, both, where_in_sql};
use super::{ScopedTable, SnapshotSubset, Ties};

/// Its batches are raw, and have the shape of the masker's input. None is empty.
pub struct SubsetRows<'a> {
    subset: &'a SnapshotSubset,
    narrowed: Option<&'a ScopedTable>,
    relation: Arc<Relation>,
    candidates: Candidates<'a>,
    /// Of the last row. Rows are numbered as they are given, so that their ids say nothing of the others.
    ordinal: u64,
}

impl SnapshotSubset {
    /// A table that is not narrowed may give rows that do not meet its `where`, which its masker drops. `row_filter`
    /// is that of a publication.
    pub async fn read<'a>(
        &'a self,
        snapshot: &'a Snapshot,
        (table, masker): (&'a Table, &Masker),
        row_filter: Option<&str>,
    ) -> Result<SubsetRows<'a>> {
        let Some(narrowed) = self.scope.table(table.oid) else {
            let filter =
                both(row_filter.map(str::to_owned), where_in_sql(snapshot, table, &masker.plan).await?);
            return Ok(self.read_plain(snapshot, (table, masker), filter, None));
        };
        let candidates = Candidates::narrowed(&self.scope, &self.lists, snapshot, narrowed).await?;
        Ok(SubsetRows {
            subset: self,
            narrowed: Some(narrowed),
            relation: masker.input.clone(),
            candidates,
            ordinal: 0,
        })
    }

    /// For a table that is not narrowed: the rows that meet this SQL, whatever its `where` says.
    pub fn read_plain<'a>(
        &'a self,
        snapshot: &'a Snapshot,
        (table, masker): (&'a Table, &Masker),
        filter: Option<String>,
        limit: Option<u64>,
    ) -> SubsetRows<'a> {
        let candidates = Candidates::filtered(snapshot, table, filter, limit);
        SubsetRows {
            subset: self,
            narrowed: self.scope.table(table.oid),
            relation: masker.input.clone(),
            candidates,
            ordinal: 0,
        }
    }
}

impl SubsetRows<'_> {
    /// Has it number its rows from after this one.
    pub fn after(self, ordinal: u64) -> Self {
        Self { ordinal, ..self }
    }

    pub async fn next_batch(&mut self) -> Result<Option<Batch>> {
        while let Some(mut batch) = self.candidates.next_batch(&self.subset.lists, &self.relation).await? {
            if let Some(table) = self.narrowed {
                let (mut ties, mut kept) = (Ties::of(&self.subset.scope, table, &batch), Vec::new());
                for (change, image) in batch.changes.iter().filter_map(|it| Some((it, it.new?))) {
                    kept.extend(self.subset.includes(&mut ties, image)?.then_some(*change));
                }
                if kept.len() < batch.changes.len() {
                    batch = batch.with_changes(kept);
                }
            }
            for change in &mut batch.changes {
                self.ordinal += 1;
                change.origin.position.ordinal = self.ordinal;
            }
            if !batch.changes.is_empty() {
                return Ok(Some(batch));
            }
        }
        Ok(None)
    }
}
