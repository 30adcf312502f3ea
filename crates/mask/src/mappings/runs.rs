//! Sorted runs of entries, between the journal and the tree.
//!
//! A run holds part of one shard in blocks of a page, and is written in one pass. Its filter stays in memory, so
//! looking for an entry that is not there reads next to nothing. Small runs are merged once, into a large one. When the
//! filters outgrow their memory, the oldest run moves to the tree, a slice at a time.

use std::ops::RangeInclusive;

use redb::{Error, ReadableTable, Table};

use super::Limits;
use super::entry::{self, Id, OVERHEAD, SHARDS, halves, shard_of};
use super::filter::Filter;

/// What one of redb's pages holds beside its header and a key.
const BLOCK_BYTES: usize = 4064;

/// The shard in one byte, the commit that wrote the run in seven, and the first half of the block's last id.
pub type BlockKey = u128;
pub type Blocks<'a> = Table<'a, BlockKey, &'static [u8]>;

/// By shard, oldest first.
#[derive(Default)]
pub struct Runs([Vec<Run>; SHARDS as usize]);

struct Run {
    /// The first half of its blocks' keys.
    name: u64,
    /// Its size as it was written or found.
    bytes: usize,
    filter: Filter,
}

fn name(shard: u8, commit: u64) -> u64 {
    u64::from(shard) << 56 | commit
}

fn key(run: u64, prefix: u64) -> BlockKey {
    u128::from(run) << 64 | u128::from(prefix)
}

/// The keys of a run's blocks, from the one that would hold this prefix.
fn keys_from(run: u64, prefix: u64) -> RangeInclusive<BlockKey> {
    key(run, prefix)..=key(run, u64::MAX)
}

impl Run {
    fn new(name: u64, bytes: usize, hashes: impl ExactSizeIterator<Item = u64>, limits: Limits) -> Self {
        // Small runs are many, and their filters cost little.
        Self { name, bytes, filter: Filter::new(hashes, if bytes < limits.large_run { 16 } else { 10 }) }
    }

    fn read(
        name: u64,
        blocks: &impl ReadableTable<BlockKey, &'static [u8]>,
        limits: Limits,
    ) -> Result<Self, Error> {
        let (mut hashes, mut bytes) = (Vec::new(), 0);
        for block in blocks.range(keys_from(name, 0))? {
            let (_, block) = block?;
            bytes += block.value().len();
            for entry in entry::unpack(block.value()) {
                hashes.push(halves(entry?.0).1);
            }
        }
        Ok(Self::new(name, bytes, hashes.into_iter(), limits))
    }

    fn write(name: u64, packed: &[u8], blocks: &mut Blocks<'_>, limits: Limits) -> Result<Self, Error> {
        let (mut order, mut start) = (Vec::with_capacity(entry::unpack(packed).count()), 0);
        for entry in entry::unpack(packed) {
            let (id, value) = entry?;
            order.push((halves(id).0, start));
            start += OVERHEAD + value.len();
        }
        order.sort_unstable_by_key(|(prefix, _)| *prefix);
        let entry_at = |start: usize| entry::first(&packed[start..]).unwrap_or((&[0; 16], &[]));

        let (mut block, mut last) = (Vec::with_capacity(BLOCK_BYTES), 0);
        for (prefix, start) in &mut order {
            let (id, value) = entry_at(*start);
            // Ids that begin alike share a block, since its key has only their first half.
            if block.len() + OVERHEAD + value.len() > BLOCK_BYTES && !block.is_empty() && *prefix != last {
                blocks.insert(key(name, last), &*block)?;
                block.clear();
            }
            entry::pack(id, value, &mut block);
            last = std::mem::replace(prefix, halves(id).1);
        }
        blocks.insert(key(name, last), &*block)?;
        Ok(Self::new(name, packed.len(), order.into_iter().map(|(hash, _)| hash), limits))
    }
}

impl Runs {
    pub fn get(
        &self,
        blocks: &impl ReadableTable<BlockKey, &'static [u8]>,
        id: &Id,
    ) -> Result<Option<Vec<u8>>, Error> {
        let (prefix, hash) = halves(id);
        for run in self.0[usize::from(shard_of(id))].iter().filter(|run| run.filter.may_have(hash)) {
            let Some((_, block)) = blocks.range(keys_from(run.name, prefix))?.next().transpose()? else {
                continue;
            };
            for entry in entry::unpack(block.value()) {
                let (own, value) = entry?;
                if own == id {
                    return Ok(Some(value.to_vec()));
                }
            }
        }
        Ok(None)
    }

    /// Catches up with the runs that another process may have written and removed.
    pub fn follow(
        &mut self,
        blocks: &impl ReadableTable<BlockKey, &'static [u8]>,
        limits: Limits,
    ) -> Result<(), Error> {
        for (shard, runs) in (0..).zip(&mut self.0) {
            let (mut known, mut next) = (std::mem::take(runs), name(shard, 0));
            while let Some(block) = blocks.range(key(next, 0)..key(name(shard + 1, 0), 0))?.next() {
                let name = (block?.0.value() >> 64) as u64;
                runs.push(match known.iter().position(|run| run.name == name) {
                    Some(place) => known.swap_remove(place),
                    None => Run::read(name, blocks, limits)?,
                });
                next = name + 1;
            }
        }
        Ok(())
    }

    /// Writes these entries of one shard as a run, together with its small runs if that makes a large one.
    pub fn add(
        &mut self,
        (shard, commit): (u8, u64),
        mut packed: Vec<u8>,
        blocks: &mut Blocks<'_>,
        limits: Limits,
    ) -> Result<(), Error> {
        let runs = &mut self.0[usize::from(shard)];
        let first_small =
            runs.iter().rposition(|run| run.bytes >= limits.large_run).map_or(0, |last| last + 1);
        let small_bytes: usize = runs[first_small..].iter().map(|run| run.bytes).sum();
        if small_bytes + packed.len() >= limits.large_run {
            packed.reserve_exact(small_bytes);
            for run in runs.drain(first_small..) {
                blocks.retain_in(keys_from(run.name, 0), |_, block| {
                    packed.extend_from_slice(block);
                    false
                })?;
            }
        }
        runs.push(Run::write(name(shard, commit), &packed, blocks, limits)?);
        Ok(())
    }

    /// Moves about that many bytes of the oldest runs to the tree, while the filters take more than their memory.
    pub fn trim(
        &mut self,
        mut bytes: usize,
        blocks: &mut Blocks<'_>,
        tree: &mut Table<'_, &'static Id, &'static [u8]>,
        limits: Limits,
    ) -> Result<(), Error> {
        while bytes > 0
            && self.0.iter().flatten().map(|run| run.filter.bytes()).sum::<usize>() > limits.filters
            && let Some(runs) = self.0.iter_mut().filter(|it| !it.is_empty()).min_by_key(|it| it[0].name << 8)
        {
            let first =
                blocks.range(keys_from(runs[0].name, 0))?.next().transpose()?.map(|(key, _)| key.value());
            let Some(block) = first.map(|key| blocks.remove(key)).transpose()?.flatten() else {
                runs.remove(0);
                continue;
            };
            for entry in entry::unpack(block.value()) {
                let (id, value) = entry?;
                tree.insert(id, value)?;
            }
            bytes = bytes.saturating_sub(block.value().len());
        }
        Ok(())
    }
}
