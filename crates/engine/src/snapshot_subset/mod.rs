//! An audience's subset as of one snapshot, for `copy`, `verify` and previews.
//!
//! The tables that others refer to are read first, parents before children, and the keys of their rows that are in the
//! subset are noted. Any table's rows can then be told by their references. The source is only asked to leave out rows
//! that cannot be in the subset: walmask decides on each row that it is sent.

mod change_log;
mod digest_map;
mod key_graph;
mod key_lists;
mod pushdown;
mod rows;
mod sampler;
mod scope;
mod scratch;
mod ties;

use std::collections::HashMap;
use std::rc::Rc;

pub(crate) use change_log::ChangeLog;
pub(crate) use digest_map::{Digest, DigestMap};
use key_graph::KeyGraph;
use key_lists::{KeyLists, ListWriter};
pub(crate) use rows::SubsetRows;
pub use sampler::Sampler;
use scope::KeyId;
pub use scope::deciding_tables;
pub(crate) use scope::{Scope, ScopedTable};
pub(crate) use scratch::{Sealed, SealedParts};
pub(crate) use ties::Ties;
use walmask_core::diagnostic::Result;
use walmask_core::event::{Batch, Image, Oid};
use walmask_postgres::source::snapshot::Snapshot;

/// Keys are listed for the source only while they are of at most one row in this many. For more, a scan is quicker.
const LISTED_ONE_IN: u64 = 3;

pub(crate) struct SnapshotSubset {
    pub scope: Rc<Scope>,
    graph: KeyGraph,
    lists: KeyLists,
}

/// How the rows that a subset is found among differ from the snapshot's.
pub(crate) trait Amendment {
    /// More rows of a table, in the shape of its masker's input. `part` counts from 0.
    fn added(&self, _table: Oid, _part: usize) -> Result<Option<Batch>> {
        Ok(None)
    }

    fn removes(&self, _ties: &mut Ties<'_>, _image: Image) -> Result<bool> {
        Ok(false)
    }
}

impl Amendment for () {}

impl SnapshotSubset {
    /// The snapshot must have locked the scope's tables, and must not be a shard's yet.
    pub async fn find(scope: Rc<Scope>, snapshot: &Snapshot, amendment: &impl Amendment) -> Result<Self> {
        let lists = KeyLists::new(&scope.keyring);
        let mut subset = Self { scope: scope.clone(), graph: KeyGraph::default(), lists };
        for cycle in scope.tables.chunk_by(|one, other| one.cycle == other.cycle) {
            let mut unread: Vec<_> = cycle.iter().filter(|table| !table.referred_keys.is_empty()).collect();
            while !unread.is_empty() {
                // Within a cycle, the keys of one table narrow the reading of the next.
                let next = unread.iter().position(|table| subset.can_narrow(table)).unwrap_or(0);
                subset.note_keys(unread.remove(next), snapshot, amendment).await?;
            }
            subset.graph.settle().await?;
        }
        Ok(subset)
    }

    fn can_narrow(&self, table: &ScopedTable) -> bool {
        !table.masker.plan.filters.is_empty()
            || table.links.iter().any(|link| link.is_mandatory && self.lists.get(link.key).is_some())
    }

    /// Notes the keys of the rows that are in the subset, unless the rest of their cycle takes them out.
    async fn note_keys(
        &mut self,
        table: &ScopedTable,
        snapshot: &Snapshot,
        amendment: &impl Amendment,
    ) -> Result<()> {
        let most =
            snapshot.estimate_rows(&table.table).await?.map_or(u64::MAX, |rows| rows.div_ceil(LISTED_ONE_IN));
        let mut writers: HashMap<KeyId, _> =
            table.referred_keys.iter().map(|&key| ((table.table.oid, key), ListWriter::new(most))).collect();
        let mut candidates =
            pushdown::Candidates::narrowed(&self.scope, &self.lists, snapshot, table).await?;
        let relation = table.deciding_relation();
        while let Some(batch) = candidates.next_batch(&self.lists, &relation).await? {
            self.note_batch(table, &table.widen(batch), &mut writers, amendment)?;
        }
        for batch in (0..).map_while(|part| amendment.added(table.table.oid, part).transpose()) {
            self.note_batch(table, &batch?, &mut writers, amendment)?;
        }
        writers.into_iter().try_for_each(|(key, writer)| self.lists.finish(key, writer))
    }

    fn note_batch(
        &mut self,
        table: &ScopedTable,
        batch: &Batch,
        writers: &mut HashMap<KeyId, ListWriter>,
        amendment: &impl Amendment,
    ) -> Result<()> {
        let mut ties = Ties::of(&self.scope, table, batch);
        let (mut keys, mut in_cycle) = (Vec::new(), Vec::new());
        'rows: for image in batch.changes.iter().filter_map(|change| change.new) {
            if !ties.meets_where(image) || amendment.removes(&mut ties, image)? {
                continue;
            }
            in_cycle.clear();
            for (place, link) in table.links.iter().enumerate() {
                match ties.parent(place, image) {
                    Some(parent) if link.is_in_cycle => in_cycle.push(parent),
                    Some(parent) if !self.graph.has(&parent)? => continue 'rows,
                    _ => {}
                }
            }
            keys.clear();
            for (&(_, key), writer) in writers.iter_mut() {
                let Some(digest) = ties.key(key, image) else { continue };
                keys.push(digest);
                // A key that two lists had would have its children read twice.
                if self.graph.add_key(&digest)? {
                    self.lists.push(writer, || table.narrowing.keys[key].values(batch, image))?;
                }
            }
            self.graph.make_dependent(&keys, &in_cycle)?;
        }
        Ok(())
    }

    pub fn includes(&self, ties: &mut Ties<'_>, image: Image) -> Result<bool> {
        if !ties.meets_where(image) {
            return Ok(false);
        }
        for link in 0..ties.table.links.len() {
            if !ties.parent(link, image).map_or(Ok(true), |parent| self.graph.has(&parent))? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
