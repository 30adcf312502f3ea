//! Finds the messages of a topic that are the last of their keys, and belong to an earlier generation.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::path::Path;

use super::sorter::{Sorted, Sorter};
use crate::kafka::generations::Generation;

/// About 4 MB.
pub const RUN_LENGTH: usize = 1 << 17;
const DIGEST: usize = 16;
/// A partition and an offset, in an order that sorts.
const PLACE: usize = 12;
const RECORD: usize = DIGEST + PLACE + 1;

/// What a message says of its key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Claim {
    Tombstone,
    Current,
    Outdated,
    /// From a walmask that does not stamp its messages: 0.1.0, or a `copy`.
    Unstamped,
    /// From another table or pipeline.
    OtherSender,
    OtherProgram,
}

impl Claim {
    /// Of a message with a value. `has_id` tells walmask's messages from others'.
    pub fn of(stamp: Option<&[u8]>, has_id: bool, generation: &Generation) -> Self {
        let Some(stamp) = stamp else { return if has_id { Self::Unstamped } else { Self::OtherProgram } };
        let mut senders = generation.senders.iter();
        match senders.find_map(|sender| stamp.strip_prefix(sender.as_bytes())?.strip_prefix(b"-")) {
            Some(name) if name == generation.name.as_bytes() => Self::Current,
            Some(_) => Self::Outdated,
            None => Self::OtherSender,
        }
    }
}

pub struct StaleKeys<'a> {
    records: Sorter<'a, RECORD>,
    stale: Sorter<'a, PLACE>,
    hashers: [RandomState; 2],
    /// Whether the messages without a stamp can only be this table's.
    owns_unstamped: bool,
}

/// The places of stale keys, in order.
pub struct Places(Sorted<PLACE>);

impl<'a> StaleKeys<'a> {
    /// `is_own_topic` is whether the sink sends no other table there.
    pub fn new(folder: &'a Path, run_length: usize, is_own_topic: bool) -> Self {
        let (records, stale) = (Sorter::new(folder, run_length), Sorter::new(folder, run_length));
        Self { records, stale, hashers: <_>::default(), owns_unstamped: is_own_topic }
    }

    pub fn add(&mut self, (partition, offset): (i32, i64), key: &[u8], claim: Claim) -> io::Result<()> {
        self.owns_unstamped &= claim != Claim::OtherSender;
        let mut record = [claim as u8; RECORD];
        record[..8].copy_from_slice(&self.hashers[0].hash_one(key).to_ne_bytes());
        record[8..DIGEST].copy_from_slice(&self.hashers[1].hash_one(key).to_ne_bytes());
        record[DIGEST..][..4].copy_from_slice(&partition.to_be_bytes());
        record[DIGEST + 4..][..8].copy_from_slice(&offset.to_be_bytes());
        self.records.push(record)
    }

    /// A key that is in use in another partition is not stale, since a reader may take its tombstone for that one's.
    pub fn finish(mut self) -> io::Result<Places> {
        let (mut records, mut places, mut is_in_use) = (self.records.into_sorted()?, Vec::new(), false);
        while let Some(record) = records.pop()? {
            let ends = |length: usize| records.peek().is_none_or(|next| next[..length] != record[..length]);
            let is = |claim: Claim| record[RECORD - 1] == claim as u8;
            match () {
                () if !ends(DIGEST + 4) || is(Claim::Tombstone) => {}
                () if is(Claim::Outdated) || is(Claim::Unstamped) && self.owns_unstamped => {
                    places.push(std::array::from_fn(|index| record[DIGEST + index]));
                }
                () => is_in_use = true,
            }
            if ends(DIGEST) {
                let is_stale = !std::mem::take(&mut is_in_use);
                places.drain(..).filter(|_| is_stale).try_for_each(|place| self.stale.push(place))?;
            }
        }
        self.stale.into_sorted().map(Places)
    }
}

impl Places {
    pub fn first(&self) -> Option<(i32, i64)> {
        let (partition, offset) = self.0.peek()?.split_first_chunk()?;
        Some((i32::from_be_bytes(*partition), i64::from_be_bytes(*offset.first_chunk()?)))
    }

    /// Drops the places up to this one, and tells whether it was among them.
    pub fn pass(&mut self, place: (i32, i64)) -> io::Result<bool> {
        let mut last = None;
        while let Some(first) = self.first().filter(|first| *first <= place) {
            last = self.0.pop()?.and(Some(first));
        }
        Ok(last == Some(place))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;
    use walmask_core::event::TableName;

    use super::*;

    #[test]
    fn a_stamp_is_outdated_only_if_one_of_the_tables_senders_made_it() {
        let senders = vec!["aa".to_owned(), "bb".to_owned()];
        let generation = Generation { table: TableName::new("public", "t"), name: "2".to_owned(), senders };
        let claims = ["bb-2", "bb-1", "aa-", "cc-1", "aab-1"]
            .map(|it| Claim::of(Some(it.as_bytes()), true, &generation));
        use Claim::*;
        assert_eq!(claims, [Current, Outdated, Outdated, OtherSender, OtherSender]);
        assert_eq!(
            [true, false].map(|has_id| Claim::of(None, has_id, &generation)),
            [Unstamped, OtherProgram]
        );
    }

    fn claims() -> impl Strategy<Value = Claim> {
        use Claim::*;
        prop_oneof![
            200 => prop::sample::select(vec![Tombstone, Current, Outdated, Outdated, Unstamped, OtherProgram]),
            1 => Just(OtherSender),
        ]
    }

    proptest! {
        #![proptest_config(walmask_core::seeded())]

        #[test]
        fn the_stale_keys_are_those_that_compaction_would_leave_outdated(
            messages in prop::collection::vec((0..3, 0..60_u8, claims()), 0..400),
            run_length in 1..350_usize,
            is_own_topic: bool,
        ) {
            let folder = tempfile::tempdir().unwrap();
            let (mut keys, mut compacted) = (StaleKeys::new(folder.path(), run_length, is_own_topic), BTreeMap::new());
            for (offset, &(partition, key, claim)) in (0..).zip(&messages) {
                keys.add((partition, offset), &[key], claim).unwrap();
                compacted.insert((key, partition), (offset, claim));
            }
            compacted.retain(|_, (_, claim)| *claim != Claim::Tombstone);
            let adopts = is_own_topic && messages.iter().all(|it| it.2 != Claim::OtherSender);
            let is_stale = |key| {
                let mut last = compacted.range((key, 0)..(key, 3)).map(|(_, (_, claim))| *claim);
                last.all(|claim| claim == Claim::Outdated || claim == Claim::Unstamped && adopts)
            };
            let stale = compacted.iter().filter(|((key, _), _)| is_stale(*key));
            let mut expected: Vec<_> = stale.map(|((_, partition), (offset, _))| (*partition, *offset)).collect();
            expected.sort();

            let (mut places, mut found) = (keys.finish().unwrap(), Vec::new());
            while let Some(place) = places.first() {
                prop_assert!(places.pass(place).unwrap());
                found.push(place);
            }
            prop_assert_eq!(found, expected);
        }
    }
}
