//! A few of the rows that an audience would get.

use std::rc::Rc;

use walmask_core::diagnostic::Result;
use walmask_core::event::{Batch, Table};
use walmask_mask::Masker;
use walmask_postgres::Sql;
use walmask_postgres::source::CatalogSnapshot;
use walmask_postgres::source::snapshot::Snapshot;

use super::pushdown::where_in_sql;
use super::{Scope, SnapshotSubset};
use crate::error::internal;
use crate::preflight::Review;
use crate::source::Source;

/// How many rows are read in search of ones that pass a `where` which the source cannot apply.
const FILTERED_SCAN: u64 = 100_000;

/// Holds a snapshot, and a lock on its tables, until it is dropped.
pub struct Sampler<'a> {
    catalog: &'a CatalogSnapshot,
    snapshot: Snapshot,
    subset: SnapshotSubset,
}

impl<'a> Sampler<'a> {
    /// `review` is one audience's, and must have found no error that bears on the rows of `tables`.
    /// For those in a subset, this reads the
    /// keys of all that they refer to.
    pub async fn open(
        source: &Source<'_>,
        catalog: &'a CatalogSnapshot,
        review: &Review,
        tables: &[&Table],
    ) -> Result<Self> {
        let scope = Rc::new(Scope::new(catalog, review, tables.iter().map(|table| table.oid))?);
        let locked = scope.tables_with(tables.iter().copied());
        let sql = Sql::connect_to(source.endpoint, &source.sql.address).await?;
        let snapshot = Snapshot::begin(sql, None, catalog.lsn, &locked).await?;
        snapshot.confirm_unchanged(&source.sql, &locked).await?;
        let subset = SnapshotSubset::find(scope, &snapshot, &()).await?;
        Ok(Self { catalog, snapshot, subset })
    }

    /// Up to `limit` raw rows of one of its tables, for the review's `masker` of it. They are in the subset, and meet
    /// `where` and the publication's row filter. Reading stops once their values have `bytes`.
    pub async fn rows(&self, table: &Table, masker: &Masker, limit: usize, bytes: usize) -> Result<Batch> {
        let Self { catalog, snapshot, subset } = self;
        let (plan, row_filter) = (&masker.plan, catalog.row_filter(table.oid));
        if plan.is_narrowed && subset.scope.table(table.oid).is_none() {
            return Err(internal("a table was sampled without its subset"));
        }
        // One statement with a limit could search a large table for longer than the stall limit.
        let mut rows = if plan.is_narrowed || where_in_sql(snapshot, table, plan).await?.is_some() {
            subset.read(snapshot, (table, masker), row_filter).await?
        } else {
            let scan = (limit as u64).max(if plan.filters.is_empty() { 0 } else { FILTERED_SCAN });
            subset.read_plain(snapshot, (table, masker), row_filter.map(str::to_owned), Some(scan))
        };
        let columns = vec![Default::default(); masker.input.fields.len()];
        let mut found = Batch { relation: masker.input.clone(), changes: Vec::new(), columns };
        while found.changes.len() < limit
            && found.bytes() < bytes
            && let Some(batch) = rows.next_batch().await?
        {
            let answers: Vec<_> = plan.filters.iter().map(|filter| filter.decide(&batch.columns)).collect();
            let passes = |image| answers.iter().all(|it| it[image as usize] == Some(true));
            let passing = batch.changes.iter().filter(|change| change.new.is_some_and(passes));
            found.append(&batch.with_changes(passing.take(limit - found.changes.len()).copied().collect()));
        }
        Ok(found)
    }
}
