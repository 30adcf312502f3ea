//! Which accepted schema each sink's rows were delivered under.
//!
//! Sinks that have always had the same rules share a history. When their rules part, each group goes on from what they
//! had accepted together, so the change is refused or accepted like any other. Histories never join again.
//! A sink that is like no known one starts a history, and its first review has all the others as precedents.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use walmask_core::diagnostic::Result;
use walmask_core::policy::AcceptedSchema;
use walmask_core::stored::Stored;

use super::files::StateFile;
use super::{CopyAcceptedSchema, SlotCheckpoint, StateDir, Witnesses};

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
    /// By their names in lower case.
    sinks: BTreeMap<String, u32>,
    parents: BTreeMap<u32, u32>,
    /// Those whose accepted schema `run` has saved. If it is not there, it was lost.
    #[serde(default)]
    run: BTreeSet<u32>,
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

    pub(super) fn lineage(&self) -> impl Iterator<Item = u32> {
        std::iter::once(self.number).chain(self.parents.iter().copied())
    }
}

impl Histories {
    pub(super) fn has_run(&self, history: u32) -> bool {
        self.run.contains(&history)
    }

    fn numbers(&self) -> impl Iterator<Item = u32> {
        self.sinks.values().chain(self.parents.keys()).chain(self.parents.values()).chain(&self.run).copied()
    }

    /// Splits `groups`, which are places in `names`, by the histories of their sinks. A new sink joins its group.
    fn assign(&self, names: &[&str], groups: Vec<Vec<usize>>) -> Vec<(Vec<usize>, History)> {
        let mut parts: Vec<(Vec<usize>, Option<u32>)> = Vec::new();
        for group in groups {
            let known = |&sink: &usize| self.sinks.get(&names[sink].to_ascii_lowercase()).copied();
            let mut by_history = BTreeMap::<_, Vec<_>>::new();
            for sink in &group {
                by_history
                    .entry(known(sink).or_else(|| group.iter().find_map(known)))
                    .or_default()
                    .push(*sink);
            }
            parts.extend(by_history.into_iter().map(|(history, sinks)| (sinks, history)));
        }
        let (mut unused, mut taken) = (self.numbers().max().map_or(0, |last| last + 1).., Vec::new());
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
        let first = Self::new(&self.0);
        let of_copy = first.load::<CopyAcceptedSchema>()?.map(|it| it.accepted_schema);
        let records = first.load::<AcceptedSchema>()?.into_iter().chain(of_copy).flat_map(|it| it.tables);
        let sinks =
            records.flat_map(|it| it.watermarks.into_keys()).map(|sink| (sink.to_ascii_lowercase(), 0));
        Ok(Histories { sinks: sinks.collect(), ..Histories::default() })
    }

    /// The state of each history but this one, also of those whose sinks are gone from the config.
    pub fn other_histories(&self) -> Result<Vec<Self>> {
        let histories = self.load::<Histories>()?.unwrap_or_default();
        let numbers: BTreeSet<_> = histories.numbers().chain([0]).filter(|it| *it != self.1.number).collect();
        let state = |number| Self(self.0.clone(), History { number, parents: Vec::new() });
        Ok(numbers.into_iter().map(state).collect())
    }

    /// Saves what a start has accepted. From then on this history reads none of its parents' files for `run`.
    pub(crate) fn save_for_run(&self, accepted: &AcceptedSchema) -> Result<()> {
        let unmarked = self.load::<Histories>()?.filter(|it| !it.has_run(self.1.number));
        let Some(mut histories) = unmarked else { return self.save(accepted) };
        // The parent's will move on, and would hide an unstreamed change. One that is unreadable only costs a backfill.
        self.load::<Witnesses>().ok().flatten().iter().try_for_each(|witnesses| self.save(witnesses))?;
        self.save(accepted)?;
        histories.run.insert(self.1.number);
        self.save(&histories)
    }

    /// Removes what `run` accepted under a slot that is gone.
    pub(crate) fn forget_run(&self) -> Result<()> {
        if let Some(mut histories) = self.load::<Histories>()?
            && histories.run.remove(&self.1.number)
        {
            self.save(&histories)?;
        }
        self.remove::<AcceptedSchema>()
    }

    /// Comes before any of the audiences saves its accepted schema.
    pub(crate) fn save_histories<'a>(
        &self,
        sinks: impl Iterator<Item = (&'a str, &'a History)>,
    ) -> Result<()> {
        let (stored, sinks) = (self.load::<Histories>()?, Vec::from_iter(sinks));
        let mut histories = match &stored {
            Some(stored) => stored.clone(),
            None if sinks.iter().all(|(_, history)| history.number == 0) => return Ok(()),
            // The sinks of history 0 may be in another config, such as that of `run` while this is a copy's.
            None => {
                let has_run = self.load::<SlotCheckpoint>()?.is_some_and(|it| it.confirmed.is_some());
                Histories { run: has_run.then_some(0).into_iter().collect(), ..self.first_history()? }
            }
        };
        for (sink, history) in sinks {
            histories.sinks.insert(sink.to_ascii_lowercase(), history.number);
            histories.parents.extend(history.parents.first().map(|&parent| (history.number, parent)));
        }
        if stored.as_ref() == Some(&histories) { Ok(()) } else { self.save(&histories) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assigned(known: &[(&str, u32)], groups: &[&[usize]]) -> Vec<(Vec<usize>, u32, Vec<u32>)> {
        let sinks = known.iter().map(|(name, number)| ((*name).to_owned(), *number)).collect();
        let histories = Histories { sinks, parents: BTreeMap::from([(2, 0)]), ..Histories::default() };
        let assigned = histories.assign(&["a", "B", "c"], groups.iter().map(|it| it.to_vec()).collect());
        assigned.into_iter().map(|(sinks, history)| (sinks, history.number, history.parents)).collect()
    }

    /// Saves the histories of a config in which each sink is an audience.
    fn states<const N: usize>(root: &StateDir, names: [&str; N]) -> [StateDir; N] {
        let assigned = root.assign_histories(&names, (0..N).map(|sink| vec![sink]).collect()).unwrap();
        let states = std::array::from_fn(|sink| root.clone().with_history(assigned[sink].1.clone()));
        states[0].save_histories(names.into_iter().zip(assigned.iter().map(|it| &it.1))).unwrap();
        states
    }

    fn run(state: &StateDir, sinks: &[&str]) {
        let watermarks = sinks.iter().map(|sink| ((*sink).to_owned(), None)).collect();
        let tables = vec![walmask_core::policy::TableRecord { watermarks, ..<_>::default() }];
        state.save_for_run(&AcceptedSchema { tables, ..<_>::default() }).unwrap();
        let slot = serde_json::json!({"epoch": "", "system_id": "", "timeline": 1, "database": "", "slot": "", "publication": 0});
        let slot =
            SlotCheckpoint { confirmed: Some(<_>::default()), ..serde_json::from_value(slot).unwrap() };
        state.save(&slot).unwrap();
    }

    #[test]
    fn a_sink_keeps_its_history_while_another_config_uses_the_state() {
        let folder = tempfile::tempdir().unwrap();
        let root = StateDir::new(folder.path());
        run(&states(&root, ["Lake"])[0], &["Lake"]);
        assert_eq!(states(&root, ["x", "y"]).map(|it| it.1.number), [1, 2]);
        assert_eq!(states(&root, ["lake", "Y"]).map(|it| it.1.number), [0, 2]);
        root.remove::<AcceptedSchema>().unwrap();
        assert!(root.load_pipeline().is_err());
    }

    #[test]
    fn only_an_accepted_schema_that_run_has_saved_can_be_missing() {
        let folder = tempfile::tempdir().unwrap();
        let [a, b] = states(&StateDir::new(folder.path()), ["a", "b"]);
        run(&b, &["b"]);
        assert_eq!(a.load_pipeline().unwrap().1, None);
        b.remove::<AcceptedSchema>().unwrap();
        assert!(b.load_pipeline().unwrap_err().message.contains("tables-1.json"));
    }

    #[test]
    fn a_parted_history_reads_its_parents_files_only_until_it_has_run() {
        let folder = tempfile::tempdir().unwrap();
        let root = StateDir::new(folder.path());
        let witness =
            |epoch: &str| root.save(&Witnesses { epoch: epoch.to_owned(), ..<_>::default() }).unwrap();
        run(&root, &["a", "b"]);
        witness("before");
        let [_, b] = states(&root, ["a", "b"]);
        assert!(b.load_pipeline().unwrap().1.is_some());
        run(&b, &["b"]);
        witness("after");
        run(&b, &["b"]);
        assert_eq!(b.load_own::<Witnesses>().unwrap().unwrap().epoch, "before");
        b.remove::<AcceptedSchema>().unwrap();
        assert!(b.load_pipeline().is_err());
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
