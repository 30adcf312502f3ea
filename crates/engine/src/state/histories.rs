//! Which accepted schema each sink's rows were delivered under.
//!
//! Sinks that have always had the same rules share a history. When their rules part, each group goes on from what they
//! had accepted together, so the change is refused or accepted like any other. Histories never join again.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use walmask_core::diagnostic::Result;
use walmask_core::policy::AcceptedSchema;
use walmask_core::stored::Stored;

use super::files::StateFile;
use super::{CopyAcceptedSchema, StateDir};

/// Names the state files of one audience.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct History {
    pub number: u32,
    /// Those that it has parted from, the latest first. Their files stand in until it has its own.
    pub(super) parents: Vec<u32>,
}

/// There is no such file while all sinks have history 0.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Histories {
    sinks: BTreeMap<String, u32>,
    parents: BTreeMap<u32, u32>,
}

impl Stored for Histories {
    const FORMAT_VERSION: u32 = 1;
}

impl StateFile for Histories {
    const NAME: &'static str = "audiences.json";
}

impl History {
    /// Its snapshots' numbers begin after this, so that a sink's rows from another history never pass for its own.
    pub fn first_snapshot_number(&self) -> u64 {
        u64::from(self.number) << 32
    }
}

impl Histories {
    /// Splits `groups`, which are places in `names`, by the histories of their sinks. A new sink joins its group.
    fn assign(&self, names: &[&str], groups: Vec<Vec<usize>>) -> Vec<(Vec<usize>, History)> {
        let mut parts: Vec<(Vec<usize>, Option<u32>)> = Vec::new();
        for group in groups {
            let known = |&sink: &usize| self.sinks.get(names[sink]).copied();
            let mut by_history = BTreeMap::<_, Vec<_>>::new();
            for sink in &group {
                by_history
                    .entry(known(sink).or_else(|| group.iter().find_map(known)))
                    .or_default()
                    .push(*sink);
            }
            parts.extend(by_history.into_iter().map(|(history, sinks)| (sinks, history)));
        }
        let numbers = self.sinks.values().chain(self.parents.keys()).chain(self.parents.values());
        let (mut unused, mut taken) = (numbers.max().map_or(0, |last| last + 1).., Vec::new());
        let assigned = parts.into_iter().map(|(sinks, known)| {
            let lineage =
                std::iter::successors(known, |it| self.parents.get(it).copied().filter(|parent| parent < it));
            let number = known.filter(|it| !taken.contains(it)).or_else(|| unused.next()).unwrap_or_default();
            taken.push(number);
            (sinks, History { number, parents: lineage.filter(|it| *it != number).collect() })
        });
        assigned.collect()
    }
}

impl StateDir {
    pub(crate) fn assign_histories(
        &self,
        names: &[&str],
        groups: Vec<Vec<usize>>,
    ) -> Result<Vec<(Vec<usize>, History)>> {
        let histories = match self.load::<Histories>()? {
            Some(histories) if !names.is_empty() => histories,
            None if groups.len() > 1 => self.first_history()?,
            _ => return Ok(groups.into_iter().map(|sinks| (sinks, History::default())).collect()),
        };
        Ok(histories.assign(names, groups))
    }

    /// The sinks that have had rows under history 0.
    fn first_history(&self) -> Result<Histories> {
        let of_copy = self.load::<CopyAcceptedSchema>()?.map(|it| it.accepted_schema);
        let records = self.load::<AcceptedSchema>()?.into_iter().chain(of_copy).flat_map(|it| it.tables);
        let sinks = records.flat_map(|record| record.watermarks.into_keys()).map(|sink| (sink, 0));
        Ok(Histories { sinks: sinks.collect(), parents: BTreeMap::new() })
    }

    /// Comes before any of the audiences saves its accepted schema.
    pub(crate) fn save_histories<'a>(
        &self,
        sinks: impl Iterator<Item = (&'a str, &'a History)>,
    ) -> Result<()> {
        let stored = self.load::<Histories>()?;
        let mut histories = stored.clone().unwrap_or_default();
        for (sink, history) in sinks {
            histories.sinks.insert(sink.to_owned(), history.number);
            histories.parents.extend(history.parents.first().map(|&parent| (history.number, parent)));
        }
        let is_needed = stored.is_some() || histories.sinks.values().any(|&number| number > 0);
        if is_needed && stored.as_ref() != Some(&histories) { self.save(&histories) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assigned(known: &[(&str, u32)], groups: &[&[usize]]) -> Vec<(Vec<usize>, u32, Vec<u32>)> {
        let sinks = known.iter().map(|(name, number)| ((*name).to_owned(), *number)).collect();
        let histories = Histories { sinks, parents: BTreeMap::from([(2, 0)]) };
        let assigned = histories.assign(&["a", "b", "c"], groups.iter().map(|it| it.to_vec()).collect());
        assigned.into_iter().map(|(sinks, history)| (sinks, history.number, history.parents)).collect()
    }

    #[test]
    fn sinks_whose_rules_part_go_on_from_what_they_shared() {
        let parted = assigned(&[("a", 2), ("b", 2), ("c", 0)], &[&[0], &[1], &[2]]);
        assert_eq!(parted, [(vec![0], 2, vec![0]), (vec![1], 3, vec![2, 0]), (vec![2], 0, vec![])]);
    }

    #[test]
    fn sinks_with_different_pasts_stay_apart_and_a_new_one_joins_its_like_or_starts_afresh() {
        assert_eq!(
            assigned(&[("b", 0), ("c", 1)], &[&[0, 1, 2]]),
            [(vec![0, 1], 0, vec![]), (vec![2], 1, vec![])]
        );
        assert_eq!(assigned(&[("b", 0)], &[&[0], &[1, 2]]), [(vec![0], 3, vec![]), (vec![1, 2], 0, vec![])]);
    }
}
