//! What decides whether each row of a batch is in a subset.

use walmask_core::event::{Batch, Image};
use walmask_core::policy::PlannedCondition;
use walmask_core::policy::subset::{Found, KeyFields};
use walmask_sdk::Key;

use super::digest_map::Digest;
use super::scope::{KeyId, Scope, ScopedTable};

/// No key has this place.
const IDENTITY: usize = usize::MAX;

pub struct Ties<'a> {
    pub table: &'a ScopedTable,
    batch: &'a Batch,
    /// For each `where`, its answer for each image.
    filters: Vec<Vec<Option<bool>>>,
    /// The same for each link that has a `when`.
    whens: Vec<Option<Vec<Option<bool>>>>,
    digests: &'a Key,
    message: Vec<u8>,
}

impl<'a> Ties<'a> {
    /// The batch has the shape of the table's masker's input.
    pub fn of(scope: &'a Scope, table: &'a ScopedTable, batch: &'a Batch) -> Self {
        let decide = |condition: &PlannedCondition| condition.decide(&batch.columns);
        Self {
            table,
            batch,
            filters: table.masker.plan.filters.iter().map(decide).collect(),
            whens: table.narrowing.links.iter().map(|(_, when)| when.as_ref().map(decide)).collect(),
            digests: &scope.digests,
            message: Vec::new(),
        }
    }

    pub(super) fn meets_where(&self, image: Image) -> bool {
        self.filters.iter().all(|answers| answers[image as usize] == Some(true))
    }

    /// The key that it refers to by a link, if any.
    pub(super) fn parent(&mut self, link: usize, image: Image) -> Option<Digest> {
        if self.whens[link].as_ref().is_some_and(|answers| answers[image as usize] == Some(false)) {
            return None;
        }
        self.digest(self.table.links[link].key, &self.table.narrowing.links[link].0, image)
    }

    pub(super) fn key(&mut self, key: usize, image: Image) -> Option<Digest> {
        self.digest((self.table.table.oid, key), &self.table.narrowing.keys[key], image)
    }

    /// Equal for the images of one row.
    pub fn identity(&mut self, image: Image) -> Option<Digest> {
        self.digest((self.table.table.oid, IDENTITY), &self.table.identity, image)
    }

    /// Equal for two images of which the subset must make the same, and which have the same children.
    pub fn summary(&mut self, image: Image) -> u64 {
        let mut all = vec![Some([self.meets_where(image).into(); 16])];
        all.extend((0..self.table.links.len()).map(|link| self.parent(link, image)));
        all.extend((0..self.table.narrowing.keys.len()).map(|key| self.key(key, image)));
        let all: Vec<_> = all.into_iter().flat_map(Option::unwrap_or_default).collect();
        self.digests.digest(&all).first_chunk().copied().map_or(0, u64::from_le_bytes)
    }

    fn digest(&mut self, (table, key): KeyId, fields: &KeyFields, image: Image) -> Option<Digest> {
        self.message.clear();
        self.message.extend(table.to_le_bytes().into_iter().chain(key.to_le_bytes()));
        (fields.write(self.batch, image, &mut self.message) == Found::Key).then_some(())?;
        self.digests.digest(&self.message).first_chunk().copied()
    }
}
