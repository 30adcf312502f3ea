//! Which tables the store can speak for.
//!
//! A table's members hold for one snapshot number. It is *current* once it has begun that snapshot, and so have all its
//! ancestors. Until then its changes are dropped, which is safe since its scan is still to come.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use walmask_core::event::{Oid, TableName};
use walmask_core::policy::subset::{NarrowedTable, Subset};

use super::entries::{FORMER, Generation, TABLE, by_number, decode, encode};
use super::store::{Stored, Transaction};

/// What the accepted schema calls for.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Wanted {
    pub number: u64,
    /// A fingerprint of all that narrows the table.
    pub basis: String,
    /// One of its key and the key's masks.
    pub key: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct TableState {
    pub oid: Oid,
    /// Under which the sink has its rows.
    name: String,
    pub generation: Generation,
    pub made_for: Wanted,
    pub scan: Scan,
    /// Whether it has met something that only a new backfill mends, and what.
    pub broken: Option<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Scan {
    Unstarted,
    /// The last key that was read, encrypted.
    After(Vec<u8>),
    Done,
}

#[derive(Default)]
pub struct Tables {
    pub subset: Arc<Subset>,
    /// Whether the sink's readers see a table's old rows until its new ones are whole, as in a replica.
    pub shows_old_rows: bool,
    /// Of the active tables.
    wanted: HashMap<Oid, Wanted>,
    states: HashMap<Oid, TableState>,
    /// Those that are yet to be swept.
    formers: BTreeMap<Generation, TableState>,
    /// The number of the snapshot that the sink had, or was loading, when it opened.
    held: HashMap<Oid, u64>,
    current: HashSet<Oid>,
    by_generation: HashMap<Generation, Oid>,
    /// By table, the generations that the sink may show in place of the current one, if a delete can find their rows.
    shown_instead: HashMap<Oid, Vec<Generation>>,
    /// For each key of a table, the tables that refer to it, each with the place of its link.
    children: HashMap<(Oid, usize), Vec<(Oid, usize)>>,
}

impl Tables {
    pub fn load(store: &mut Transaction<'_>, held: HashMap<Oid, u64>) -> Stored<Self> {
        let states = store.list(&[TABLE], usize::MAX)?.into_iter().filter(|(key, _)| key.len() > 1);
        let states = states.map(|(_, state)| decode::<TableState>(&state).map(|state| (state.oid, state)));
        let formers = store.list(&[FORMER], usize::MAX)?.into_iter();
        let formers = formers.map(|(_, state)| decode::<TableState>(&state).map(|it| (it.generation, it)));
        let (states, formers) = (states.collect::<Stored<_>>()?, formers.collect::<Stored<_>>()?);
        let mut tables = Self { states, formers, held, ..Self::default() };
        let lost = tables.states.values().filter(|it| tables.held.get(&it.oid) != Some(&it.made_for.number));
        for table in lost.map(|state| state.oid).collect::<Vec<_>>() {
            tables.give_up(store, table, "the sink has lost rows of its subset")?;
        }
        Ok(tables)
    }

    pub fn follow(
        &mut self,
        store: &mut Transaction<'_>,
        subset: Arc<Subset>,
        wanted: HashMap<Oid, Wanted>,
    ) -> Stored<()> {
        (self.subset, self.wanted) = (subset.clone(), wanted);
        if self.shows_old_rows {
            self.hold_ancestors_of_lost_rows(store)?;
        }
        for (oid, state) in Vec::from_iter(self.states.extract_if(|&oid, _| subset.table(oid).is_none())) {
            store.remove(&by_number(TABLE, oid))?;
            self.retire(store, state)?;
        }
        self.children.clear();
        for table in &subset.tables {
            for (place, link) in table.links.iter().enumerate() {
                let key = subset.key_of(link).map(|key| (link.parent, key));
                key.into_iter()
                    .for_each(|key| self.children.entry(key).or_default().push((table.oid, place)));
            }
        }
        self.find_current();
        Ok(())
    }

    /// No delete finds the old rows of a table that has another key now, or has taken another table's name. So the rows
    /// that they refer to must stay too.
    fn hold_ancestors_of_lost_rows(&mut self, store: &mut Transaction<'_>) -> Stored<()> {
        let by_name: HashMap<_, _> =
            self.subset.tables.iter().map(|it| (it.name.to_string(), it.oid)).collect();
        let lost = self.states.values().filter(|it| !it.made_for.key.is_empty()).filter_map(|state| {
            let table = *by_name.get(&state.name)?;
            (table != state.oid || self.wanted.get(&table)?.key != state.made_for.key)
                .then_some((state.oid, table))
        });
        let (lost, tables): (Vec<_>, Vec<_>) = lost.unzip();
        // The mark keeps the ancestors' next generation from being given up too.
        lost.into_iter()
            .try_for_each(|table| self.amend(store, table, |state| state.made_for.key.clear()))?;
        let mut ancestors =
            self.subset.with_ancestors(tables.clone()).into_iter().filter(|it| !tables.contains(it));
        ancestors.try_for_each(|it| {
            self.give_up(store, it, "a table that refers to it was replaced, or has another key")
        })
    }

    fn retire(&mut self, store: &mut Transaction<'_>, state: TableState) -> Stored<()> {
        store.put(&by_number(FORMER, state.generation), &encode(&state)?)?;
        self.formers.insert(state.generation, state);
        Ok(())
    }

    pub(super) fn former(&self, generation: Generation) -> Option<&TableState> {
        self.formers.get(&generation)
    }

    pub(super) fn forget(&mut self, store: &mut Transaction<'_>, generation: Generation) -> Stored<()> {
        self.formers.remove(&generation);
        self.find_current();
        store.remove(&by_number(FORMER, generation)).map(drop)
    }

    /// A former generation whose table has been read again, or is narrowed no more. One that the sink may still show
    /// is kept while its table `is_awaited`.
    pub fn next_sweep(&self, is_awaited: impl Fn(&TableName) -> bool) -> Option<Generation> {
        let is_due = |former: &&TableState| {
            self.subset.table(former.oid).is_none_or(|table| {
                self.current(former.oid).is_some() && !(self.shows_old_rows && is_awaited(&table.name))
            })
        };
        self.formers.values().find(is_due).map(|it| it.generation).filter(|_| self.unscanned().is_none())
    }

    /// The table of a generation that the sink may show in place of the current one, and all such generations of it.
    pub(super) fn shown_instead(&self, generation: Generation) -> Option<(Oid, Vec<Generation>)> {
        let table =
            self.formers.get(&generation).map(|it| &it.oid).or(self.by_generation.get(&generation))?;
        Some((*table, self.shown_instead.get(table)?.clone()))
    }

    fn find_shown_instead(&self) -> HashMap<Oid, Vec<Generation>> {
        let waiting = self.states.values().filter(|it| !self.current.contains(&it.oid));
        let all: Vec<_> = self.formers.values().chain(waiting).filter(|_| self.shows_old_rows).collect();
        let has_other_key =
            |it: &&&TableState| self.wanted.get(&it.oid).is_some_and(|now| now.key != it.made_for.key);
        // A later generation of these was never shown, so its rows say nothing of those that are.
        let held = self.subset.with_ancestors(all.iter().filter(has_other_key).map(|it| it.oid));
        let mut shown = HashMap::<_, Vec<_>>::new();
        for state in all.iter().filter(|it| self.wanted.contains_key(&it.oid) && !held.contains(&it.oid)) {
            shown.entry(state.oid).or_default().push(state.generation);
        }
        shown
    }

    fn has_begun(&self, table: Oid) -> bool {
        let state = self.states.get(&table).filter(|state| state.broken.is_none());
        state.is_some_and(|state| self.wanted.get(&table) == Some(&state.made_for))
    }

    fn find_current(&mut self) {
        let all = || self.subset.tables.iter().map(|table| table.oid);
        let waiting = self.subset.with_descendants(all().filter(|&table| !self.has_begun(table)));
        self.current = all().filter(|table| !waiting.contains(table)).collect();
        self.by_generation = self.states.values().map(|state| (state.generation, state.oid)).collect();
        self.shown_instead = self.find_shown_instead();
    }

    #[inline]
    pub fn current(&self, table: Oid) -> Option<&TableState> {
        self.states.get(&table).filter(|_| self.current.contains(&table))
    }

    pub fn of_generation(&self, generation: Generation) -> Option<&TableState> {
        self.current(*self.by_generation.get(&generation)?)
    }

    pub fn children(&self, table: Oid, key: usize) -> &[(Oid, usize)] {
        self.children.get(&(table, key)).map_or(&[], |children| children)
    }

    /// Whether its snapshot of this number has begun before. Its descendants rest on that one.
    fn is_spent(&self, table: Oid, number: u64) -> bool {
        self.held.get(&table) == Some(&number)
            || self.states.get(&table).is_some_and(|it| it.made_for.number == number)
    }

    /// A table that needs a snapshot of a new number, and why.
    pub fn outdated(&self) -> Option<(Oid, String)> {
        let is_outdated = |table: &Oid| {
            self.wanted.get(table).is_some_and(|it| self.is_spent(*table, it.number))
                && !self.has_begun(*table)
        };
        let table = self.subset.tables.iter().map(|table| table.oid).find(is_outdated)?;
        let reason = self.states.get(&table).and_then(|state| state.broken.clone());
        Some((
            table,
            reason
                .unwrap_or_else(|| "the state does not show which of its rows are in the subset".to_owned()),
        ))
    }

    /// Tells whether it may begin a snapshot of this number. If not, it is to get another.
    pub fn begin(&mut self, store: &mut Transaction<'_>, table: Oid, number: u64) -> Stored<bool> {
        let Some(made_for) = self.wanted.get(&table).filter(|it| it.number == number).cloned() else {
            return Ok(false);
        };
        if self.is_spent(table, number) {
            return self.give_up(store, table, "its backfill was broken off").map(|()| false);
        }
        let generation = store.get(&[TABLE])?.map_or(Ok(0), |last| decode::<Generation>(&last))? + 1;
        store.put(&[TABLE], &encode(&generation)?)?;
        let name = self.subset.table(table).map(|it| it.name.to_string()).unwrap_or_default();
        let state =
            TableState { oid: table, name, generation, made_for, scan: Scan::Unstarted, broken: None };
        store.put(&by_number(TABLE, table), &encode(&state)?)?;
        if let Some(former) = self.states.insert(table, state) {
            self.retire(store, former)?;
        }
        self.find_current();
        Ok(true)
    }

    pub fn give_up(&mut self, store: &mut Transaction<'_>, table: Oid, reason: &str) -> Stored<()> {
        self.amend(store, table, |state| {
            state.broken = state.broken.take().or_else(|| Some(reason.to_owned()))
        })?;
        self.find_current();
        Ok(())
    }

    pub fn amend(
        &mut self,
        store: &mut Transaction<'_>,
        table: Oid,
        change: impl FnOnce(&mut TableState),
    ) -> Stored<()> {
        let Some(state) = self.states.get_mut(&table) else { return Ok(()) };
        change(state);
        store.put(&by_number(TABLE, table), &encode(state)?)
    }

    /// The first current table that has not been read to its end. Its ancestors have, except in its cycle.
    pub fn unscanned(&self) -> Option<(&NarrowedTable, &TableState)> {
        let mut tables =
            self.subset.tables.iter().filter_map(|table| Some((table, self.current(table.oid)?)));
        tables.find(|(_, state)| state.scan != Scan::Done)
    }
}
