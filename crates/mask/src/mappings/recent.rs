//! The newest entries, which are in memory and in the journal.
//!
//! Ids are random, so adding a batch to a tree would rewrite a page or two for each entry. Instead a batch is
//! appended to the journal. When memory is full, the fullest sixteenth of the ids leaves it, to become a run.

use std::ops::RangeInclusive;

use redb::{Error, ReadableTable, Table};

use super::entry::{self, Id, SHARDS, halves, shard_of};

/// Part of an id, which is its own hash, and where its entry starts. A `HashMap` would hold every id a second time.
type Slot = (u32, u32);
const VACANT: Slot = (0, u32::MAX);

/// A shard and the number of a commit.
pub type JournalKey = (u8, u64);

#[derive(Default)]
pub struct Recent([Shard; SHARDS as usize]);

#[derive(Default)]
struct Shard {
    /// Entries as the journal has them.
    packed: Vec<u8>,
    /// A hash table, at most three quarters full.
    slots: Vec<Slot>,
    entries: usize,
    /// How much of `packed` is in the journal, and from which commits.
    journaled: usize,
    commits: Option<RangeInclusive<u64>>,
}

impl Recent {
    pub fn get(&self, id: &Id) -> Option<&[u8]> {
        let (shard, hash) = (&self.0[usize::from(shard_of(id))], halves(id).1 as u32);
        let slots = shard.places(hash).map(|place| shard.slots[place]).take_while(|&slot| slot != VACANT);
        let mut entries = slots
            .filter(|slot| slot.0 == hash)
            .filter_map(|(_, start)| entry::first(&shard.packed[start as usize..]));
        entries.find(|(own, _)| *own == id).map(|(_, value)| value)
    }

    pub fn put(&mut self, id: Id, value: &[u8]) {
        self.0[usize::from(shard_of(&id))].put(id, value);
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
                for entry in entry::unpack(packed.value()) {
                    let (id, value) = entry?;
                    shard.put(*id, value);
                }
                shard.note_journaled(key.value().1);
            }
        }
        Ok(())
    }

    /// Takes the fullest shard's entries out of memory and the journal, if all take more than `limit` bytes.
    pub fn take_excess(
        &mut self,
        limit: usize,
        journal: &mut Table<'_, JournalKey, &'static [u8]>,
    ) -> Result<Option<(u8, Vec<u8>)>, Error> {
        let is_full = self.0.iter().map(Shard::bytes).sum::<usize>() > limit;
        let fullest = (0..SHARDS).zip(&mut self.0).max_by_key(|(_, it)| it.bytes());
        let Some((number, fullest)) = fullest.filter(|_| is_full) else { return Ok(None) };
        journal.retain_in((number, 0)..(number + 1, 0), |_, _| false)?;
        Ok(Some((number, std::mem::take(fullest).packed)))
    }

    /// Appends the new entries to the journal, as part of a commit.
    pub fn save(
        &mut self,
        commit: u64,
        journal: &mut Table<'_, JournalKey, &'static [u8]>,
    ) -> Result<(), Error> {
        for (number, shard) in (0..).zip(&mut self.0).filter(|(_, it)| it.journaled < it.packed.len()) {
            journal.insert((number, commit), &shard.packed[shard.journaled..])?;
            shard.note_journaled(commit);
        }
        Ok(())
    }
}

impl Shard {
    /// Where a hash may be in `slots`, in order.
    fn places(&self, hash: u32) -> impl Iterator<Item = usize> + use<> {
        let first = ((u64::from(hash) * self.slots.len() as u64) >> 32) as usize;
        (first..self.slots.len()).chain(0..first)
    }

    fn index(&mut self, slot: Slot) {
        if let Some(place) = self.places(slot.0).find(|&place| self.slots[place] == VACANT) {
            self.slots[place] = slot;
        }
    }

    fn put(&mut self, id: Id, value: &[u8]) {
        let (start, needed) = (self.packed.len(), entry::OVERHEAD + value.len());
        // Spare room counts against the limit, so it does not double.
        if self.packed.capacity() < start + needed {
            self.packed.reserve_exact(needed + start / 4);
        }
        entry::pack(&id, value, &mut self.packed);
        self.entries += 1;
        if 3 * self.slots.len() < 4 * self.entries {
            let earlier = std::mem::replace(&mut self.slots, vec![VACANT; 2 * self.entries]);
            earlier.into_iter().filter(|&slot| slot != VACANT).for_each(|slot| self.index(slot));
        }
        self.index((halves(&id).1 as u32, start as u32));
    }

    fn note_journaled(&mut self, commit: u64) {
        self.journaled = self.packed.len();
        self.commits = Some(self.commits.as_ref().map_or(commit, |commits| *commits.start())..=commit);
    }

    fn bytes(&self) -> usize {
        self.packed.capacity() + size_of_val(&self.slots[..])
    }
}
