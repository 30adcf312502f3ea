//! Finds a partition that one transaction created, filled and truncated.
//!
//! Postgres truncates such a partition in place, so its file stays the same, and streams no truncate of a partition.
//! The only evidence is that rows which the transaction inserted are not there.

use std::collections::BTreeMap;

use walmask_core::diagnostic::Result;
use walmask_core::event::{Leaf, Oid, Origin};
use walmask_core::policy::StaleScope;
use walmask_postgres::Sql;
use walmask_postgres::source::partition_rows::rows_written_by;
use walmask_postgres::source::pgoutput::RelationMessage;

use super::schema_tracker::SchemaTracker;
use super::stream_evidence::is_later;

/// The partitions that the open transaction has announced, by their root.
#[derive(Default)]
pub struct AnnouncedPartitions(BTreeMap<Oid, Root>);

#[derive(Default)]
struct Root {
    /// Into any partition, since a change does not say which.
    inserts: u64,
    leaves: BTreeMap<Oid, Announcement>,
}

#[derive(Clone, Copy)]
struct Announcement {
    /// The root's `inserts` when the partition was first announced.
    inserts_before: u64,
    /// Whether no truncate lies between two of its changes. A truncate rebuilds its indexes, after which it is
    /// announced again, so this holds if it has a key and was announced once.
    is_unbroken: bool,
}

impl AnnouncedPartitions {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn announce(&mut self, root: Oid, leaf: &RelationMessage) {
        let Root { inserts, leaves } = self.0.entry(root).or_default();
        // Under `REPLICA IDENTITY FULL` every column is marked, with or without an index.
        let has_key = leaf.columns.iter().any(|it| it.identity) && !leaf.columns.iter().all(|it| it.identity);
        let first = Announcement { inserts_before: *inserts, is_unbroken: has_key };
        leaves.entry(leaf.oid).and_modify(|it| it.is_unbroken = false).or_insert(first);
    }

    pub fn count_insert(&mut self, table: Oid) {
        self.0.entry(table).and_modify(|root| root.inserts += 1);
    }

    /// Notes each root as stale whose new partitions may have lost rows. It must end before the stream's position
    /// passes the commit, so that a crash has it done again.
    pub async fn check(&mut self, tracker: &SchemaTracker<'_>, commit: Origin) -> Result<()> {
        let transaction = commit.transaction.unwrap_or_default();
        for (oid, root) in std::mem::take(&mut self.0) {
            let is_overtaken = || tracker.is_overtaken(oid, StaleScope::All, commit.position.lsn);
            if root.inserts == 0 || is_overtaken() {
                continue;
            }
            let mut catalog = tracker.current().catalog.clone();
            let leaves = catalog.table(oid).map_or(&[][..], |table| &table.leaves);
            if leaves.iter().filter(|leaf| root.leaves.contains_key(&leaf.oid)).count() < root.leaves.len() {
                tracker.see(transaction).await?;
                catalog = tracker.current().catalog.clone();
            }
            // A subtransaction has a later id.
            let is_own = |&id: &u32| id == transaction || is_later(id, transaction, &catalog.visibility);
            let leaves = catalog.table(oid).into_iter().flat_map(|table| &table.leaves);
            let new = leaves.filter(|leaf| leaf.attached_by.last().is_some_and(is_own));
            let new: Vec<_> = new.filter_map(|leaf| Some((leaf, *root.leaves.get(&leaf.oid)?))).collect();
            let inserts = new.iter().map(|(_, it)| root.inserts - it.inserts_before).max().unwrap_or(0);
            if inserts == 0 || is_overtaken() {
                continue;
            }
            let filled = Filled { leaves: &new, transaction, inserts, row_filter: catalog.row_filter(oid) };
            if let Some(leaf) = tracker.ask(async |sql| Ok(filled.doubtful_leaf(sql).await)).await? {
                let reason = format!(
                    "partition {} may have been truncated in the transaction that created it",
                    leaf.name
                );
                tracker.note_stale(oid, (reason, StaleScope::All)).await?;
            }
        }
        Ok(())
    }
}

/// The partitions of one root that a transaction attached and changed.
struct Filled<'a> {
    leaves: &'a [(&'a Leaf, Announcement)],
    transaction: u32,
    /// Into the root, from the first change of one of these on.
    inserts: u64,
    row_filter: Option<&'a str>,
}

impl<'a> Filled<'a> {
    /// Gives `None` if the rows that they have show that none was truncated.
    async fn doubtful_leaf(&self, sql: &Sql) -> Option<&'a Leaf> {
        let rows = async |leaf: &Leaf, limit| {
            let writers = [self.transaction, leaf.attached_by.last().copied().unwrap_or(self.transaction)];
            rows_written_by(sql, leaf, &writers, self.row_filter, limit).await.unwrap_or(0)
        };
        // One row shows that no truncate came last. That spares a transaction which also fills older partitions.
        if self.leaves.iter().all(|(_, it)| it.is_unbroken) {
            for &(leaf, _) in self.leaves {
                if rows(leaf, 1).await == 0 {
                    return Some(leaf);
                }
            }
            return None;
        }
        let (mut missing, mut counts) = (self.inserts, Vec::new());
        for &(leaf, _) in self.leaves {
            let found = rows(leaf, missing).await;
            missing = missing.saturating_sub(found);
            counts.push((leaf, found));
        }
        counts.into_iter().min_by_key(|&(_, found)| found).map(|(leaf, _)| leaf).filter(|_| missing > 0)
    }
}
