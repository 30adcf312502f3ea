//! Makes sure that no row is judged by parents which a migration has changed.
//!
//! `ALTER TABLE … USING` can move a parent to another tenant, and streams nothing. Its descendants' changes go on.

use std::cell::RefCell;
use std::collections::BTreeSet;

use tokio::sync::OnceCell;
use walmask_core::diagnostic::Result;
use walmask_postgres::source::Visibility;
use walmask_postgres::source::table_versions::TableVersions;

use crate::pipeline::schema_tracker::SchemaTracker;

#[derive(Default)]
pub struct ParentWatch {
    versions: OnceCell<TableVersions>,
    /// The last checksum that a look at the catalog has followed, and the transactions that it covers.
    reviewed: RefCell<Option<(Visibility, i64)>>,
}

impl ParentWatch {
    /// Whether the accepted schema knows each migration of a parent that this transaction could see.
    pub fn covers(&self, transaction: u32) -> bool {
        self.reviewed.borrow().as_ref().is_some_and(|(seen, _)| seen.sees(transaction))
    }

    /// Has the accepted schema know each migration of a parent that shows by now. One that does not yet show, as it
    /// waits for a synchronous standby, cannot have been seen by what was streamed or read so far.
    pub async fn catch_up(&self, tracker: &SchemaTracker<'_>) -> Result<()> {
        let schema = tracker.current();
        let links = schema.review.subset.tables.iter().flat_map(|table| &table.links);
        let parents: BTreeSet<_> = links.map(|link| link.parent).collect();
        let parents: Vec<_> = parents.into_iter().filter_map(|table| schema.catalog.table(table)).collect();
        if parents.is_empty() {
            return Ok(());
        }
        let read = async |sql: &_| {
            self.versions.get_or_try_init(|| TableVersions::prepare(sql)).await?.read(sql, &parents).await
        };
        let (seen, checksum) = tracker.ask(read).await?;
        if self.reviewed.borrow().as_ref().is_none_or(|(_, reviewed)| *reviewed != checksum) {
            tracker.rescan().await;
        }
        self.reviewed.replace(Some((seen, checksum)));
        Ok(())
    }
}
