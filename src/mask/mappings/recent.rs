//! The newest entries, which are in memory and in the journal but not yet in the tree.
//!
//! Ids are random, so adding a batch to the tree would rewrite a page or two for each entry. Instead a batch is
//! appended to the journal. When memory is full, the fullest sixteenth of the ids moves to the tree in one sorted
//! pass, which rewrites each page once for many entries and is short enough not to stall the stream.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use redb::{Error, ReadableTable, Table};

use super::Id;

const SHARDS: u8 = 16;
/// An entry in a hash table that is two thirds full.
const INDEX_BYTES: usize = 36;

/// A shard and the number of a commit.
pub type JournalKey = (u8, u64);

#[derive(Default)]
pub struct Recent([Shard; SHARDS as usize]);

#[derive(Default)]
struct Shard {
    /// Entries as the journal has them: the id, the value's length in four little-endian bytes, and the value.
    packed: Vec<u8>,
    /// Where each entry starts.
    index: HashMap<Id, u32>,
    /// How much of `packed` is in the journal, and from which commits.
    journaled: usize,
    commits: Option<RangeInclusive<u64>>,
}

fn shard_of(id: &Id) -> usize {
    usize::from(id[0]) * usize::from(SHARDS) / 256
}

/// The first of some packed entries, and the others.
fn unpack(packed: &[u8]) -> Option<(&Id, &[u8], &[u8])> {
    let (id, rest) = packed.split_first_chunk()?;
    let (length, rest) = rest.split_first_chunk()?;
    let (value, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
    Some((id, value, rest))
}

impl Recent {
    pub fn get(&self, id: &Id) -> Option<&[u8]> {
        let shard = &self.0[shard_of(id)];
        shard.value_at(*shard.index.get(id)?)
    }

    pub fn put(&mut self, id: Id, value: &[u8]) {
        self.0[shard_of(&id)].put(id, value);
    }

    pub fn is_journaled(&self) -> bool {
        self.0.iter().all(|shard| shard.journaled == shard.packed.len())
    }

    /// Catches up with the journal, which another process may have added to and emptied.
    pub fn follow(&mut self, journal: &impl ReadableTable<JournalKey, &'static [u8]>) -> Result<(), Error> {
        for (number, shard) in (0..).zip(&mut self.0) {
            let first = journal.range((number, 0)..(number + 1, 0))?.next().transpose()?;
            if first.map(|(key, _)| key.value().1) != shard.commits.as_ref().map(|it| *it.start()) {
                *shard = Shard::default();
            }
            let next = shard.commits.as_ref().map_or(0, |commits| commits.end() + 1);
            for record in journal.range((number, next)..(number + 1, 0))? {
                let (key, packed) = record?;
                let mut rest = packed.value();
                while !rest.is_empty() {
                    let (id, value, others) = unpack(rest).ok_or(Error::Corrupted(String::new()))?;
                    shard.put(*id, value);
                    rest = others;
                }
                shard.note_journaled(key.value().1);
            }
        }
        Ok(())
    }

    /// Writes the new entries as part of a commit, and leaves at most `limit` bytes in memory.
    pub fn save(
        &mut self,
        commit: u64,
        limit: usize,
        journal: &mut Table<'_, JournalKey, &'static [u8]>,
        tree: &mut Table<'_, &'static Id, &'static [u8]>,
    ) -> Result<(), Error> {
        while self.0.iter().map(Shard::bytes).sum::<usize>() > limit
            && let Some((number, fullest)) = (0..SHARDS).zip(&mut self.0).max_by_key(|(_, it)| it.bytes())
        {
            let mut entries: Vec<_> = std::mem::take(&mut fullest.index).into_iter().collect();
            entries.sort_unstable_by_key(|(id, _)| u128::from_be_bytes(*id));
            for (id, start) in &entries {
                tree.insert(id, fullest.value_at(*start).unwrap_or_default())?;
            }
            journal.retain_in((number, 0)..(number + 1, 0), |_, _| false)?;
            *fullest = Shard::default();
        }
        for (number, shard) in (0..).zip(&mut self.0).filter(|(_, it)| it.journaled < it.packed.len()) {
            journal.insert((number, commit), &shard.packed[shard.journaled..])?;
            shard.note_journaled(commit);
        }
        Ok(())
    }
}

impl Shard {
    fn value_at(&self, start: u32) -> Option<&[u8]> {
        unpack(&self.packed[start as usize..]).map(|(_, value, _)| value)
    }

    fn put(&mut self, id: Id, value: &[u8]) {
        self.index.insert(id, self.packed.len() as u32);
        for part in [&id[..], &(value.len() as u32).to_le_bytes(), value] {
            self.packed.extend_from_slice(part);
        }
    }

    fn note_journaled(&mut self, commit: u64) {
        self.journaled = self.packed.len();
        self.commits = Some(self.commits.as_ref().map_or(commit, |commits| *commits.start())..=commit);
    }

    fn bytes(&self) -> usize {
        self.packed.len() + self.index.len() * INDEX_BYTES
    }
}
