//! Decides on rows that were read from the source, once the stream has passed their snapshots.
//!
//! A row that no change has touched since is as it was read, so it is judged against the members as they are now. Rows
//! may support each other, which is how a cycle enters.

use std::collections::{BTreeMap, HashMap, HashSet};

use walmask_core::event::{Batch, Image, Lsn, Oid};
use walmask_postgres::source::key_order::Key;

use super::entries::{Digest, Generation, KEY, MEMBER, by_digest};
use super::members::{Members, Placed};
use super::output::Entry;
use super::rows::{Meets, Rows, Shape};
use super::store::{Stored, Transaction};
use super::watch::Since;

/// The rows that one round has read.
#[derive(Default)]
pub struct Candidates {
    rows: Vec<Rows>,
    /// Of each table that was read, even if it gave no row.
    generations: HashSet<Generation>,
    /// How many of those have been searched for parents in a cycle.
    searched: usize,
    /// The keys that they have, and those that have been asked for.
    known: HashSet<Digest>,
}

/// For a table and one of its links, the values whose parents must be read.
pub type Closure = BTreeMap<(Oid, usize), Vec<Key>>;

struct Candidate {
    rows: usize,
    image: Image,
    placed: Placed,
    /// The parents that are no members.
    missing: Vec<Digest>,
}

fn images(rows: &Rows) -> impl Iterator<Item = Image> {
    rows.batch.changes.iter().filter_map(|change| change.new)
}

impl Members {
    /// Tells whether the table is still current.
    pub fn add_candidates(&self, candidates: &mut Candidates, shape: &Shape, batches: Vec<Batch>) -> bool {
        let Some(state) = self.tables.current(shape.masker.input.oid) else { return false };
        candidates.generations.insert(state.generation);
        batches.into_iter().all(|batch| {
            Rows::new(&self.tables, shape.clone(), batch).map(|it| candidates.rows.push(it)).is_some()
        })
    }

    /// Whether no table has begun afresh since they were read.
    pub fn are_current(&self, candidates: &Candidates) -> bool {
        candidates.generations.iter().all(|&generation| self.tables.of_generation(generation).is_some())
    }

    /// The parents that are neither members nor candidates, and may enter together with a candidate.
    pub fn missing_parents(
        &mut self,
        store: &Transaction<'_>,
        candidates: &mut Candidates,
    ) -> Stored<Closure> {
        let new = &candidates.rows[std::mem::replace(&mut candidates.searched, candidates.rows.len())..];
        let cyclic = || new.iter().filter(|rows| rows.links.iter().any(|link| link.is_cyclic));
        for rows in cyclic() {
            let keys = images(rows).flat_map(|image| self.digester.keys(rows, image).unwrap_or_default());
            candidates.known.extend(keys.map(|(_, key)| key));
        }
        let mut closure = Closure::new();
        for (rows, image) in cyclic().flat_map(|rows| images(rows).map(move |image| (rows, image))) {
            let Some((_, missing)) =
                self.parents_of(store, rows, image, |link| rows.links[link].is_cyclic)?
            else {
                continue;
            };
            for (link, _) in missing.into_iter().filter(|(_, parent)| candidates.known.insert(*parent)) {
                let values = rows.narrowing.links[link].0.values(&rows.batch, image);
                closure.entry((rows.table, link)).or_default().push(values);
            }
        }
        Ok(closure)
    }

    /// A row's parents, and those that are no members with their links. Gives `None` for a row that cannot enter.
    #[expect(clippy::type_complexity, reason = "it has two callers, which take it apart at once")]
    fn parents_of(
        &mut self,
        store: &Transaction<'_>,
        rows: &Rows,
        image: Image,
        may_be_missing: impl Fn(usize) -> bool,
    ) -> Stored<Option<(Vec<Digest>, Vec<(usize, Digest)>)>> {
        if rows.meets(image) != Meets::Yes {
            return Ok(None);
        }
        let (mut parents, mut missing) = (Vec::new(), Vec::new());
        for link in 0..rows.links.len() {
            let Ok(parent) = self.digester.parent(rows, link, image) else { continue };
            if !store.has(&by_digest(KEY, &parent))? {
                if !may_be_missing(link) {
                    return Ok(None);
                }
                missing.push((link, parent));
            }
            parents.push(parent);
        }
        Ok(Some((parents, missing)))
    }

    /// Makes members of the candidates that belong in the subset, and ends the watch. The stream must be between
    /// transactions, and past each read. `since` is the age of the work that this leads to.
    pub fn admit(
        &mut self,
        store: &mut Transaction<'_>,
        candidates: Candidates,
        since: Lsn,
        entry: impl Fn(Oid) -> Entry,
    ) -> Stored<()> {
        let (mut all, watch) = (candidates.rows, self.watch.take().unwrap_or_default());
        let tables: HashSet<_> = all.iter().map(|rows| rows.table).collect();
        let (read, mut found, mut ids, mut place) = (all.len(), Vec::new(), HashSet::new(), 0);
        while let Some(rows) = all.get(place) {
            let mut changed = Vec::new();
            for image in images(rows) {
                let id = if watch.is_empty() || place >= read { None } else { self.digester.id(rows, image) };
                match id.map_or(Since::Unchanged, |id| watch.since(rows, image, &id.digest)) {
                    Since::Unchanged => {}
                    Since::Decided => continue,
                    Since::Changed(batch) => {
                        changed.extend(Rows::new(&self.tables, rows.shape.clone(), batch));
                        continue;
                    }
                    Since::Unknown => {
                        self.add_work(
                            store,
                            (rows.generation, None),
                            rows.key.values(&rows.batch, image),
                            since,
                        )?;
                        continue;
                    }
                }
                let may_be_missing = |link: usize| tables.contains(&rows.links[link].parent);
                let Some((parents, missing)) = self.parents_of(store, rows, image, may_be_missing)? else {
                    continue;
                };
                let Some((id, keys)) = self.digester.id(rows, image).zip(self.digester.keys(rows, image))
                else {
                    continue;
                };
                if ids.insert(id) && !store.has(&id.under(&[MEMBER]))? {
                    let missing = missing.into_iter().map(|(_, parent)| parent).collect();
                    found.push(Candidate {
                        rows: place,
                        image,
                        placed: Placed { id, parents, keys },
                        missing,
                    });
                }
            }
            all.append(&mut changed);
            place += 1;
        }

        let mut entering = supported(found);
        // By digest, which hides how their keys sort, and is the order of the store.
        entering.sort_by_key(|it| (self.tables.subset.place(all[it.rows].table), it.placed.id));
        for Candidate { rows, image, placed, .. } in entering {
            let rows = &all[rows];
            self.place(store, (rows, image), placed, None, (since, false))?;
            self.output.note_shape(&rows.shape.masker);
            self.output.enter(rows, image, entry(rows.table), self.position.lsn);
        }
        Ok(())
    }
}

/// The largest set of candidates in which each missing parent is one of them.
fn supported(candidates: Vec<Candidate>) -> Vec<Candidate> {
    let (mut holders, mut dependents) =
        (HashMap::<Digest, usize>::new(), HashMap::<Digest, Vec<usize>>::new());
    for (place, candidate) in candidates.iter().enumerate() {
        candidate.placed.keys.iter().for_each(|(_, key)| *holders.entry(*key).or_default() += 1);
        candidate.missing.iter().for_each(|key| dependents.entry(*key).or_default().push(place));
    }
    let mut lost: Vec<_> = dependents.keys().filter(|key| !holders.contains_key(*key)).copied().collect();
    let mut candidates: Vec<_> = candidates.into_iter().map(Some).collect();
    while let Some(key) = lost.pop() {
        let dropped =
            dependents.remove(&key).into_iter().flatten().filter_map(|place| candidates[place].take());
        for (_, key) in dropped.flat_map(|candidate| candidate.placed.keys) {
            let left = holders.entry(key).and_modify(|left| *left -= 1).or_default();
            lost.extend((*left == 0).then_some(key));
        }
    }
    candidates.into_iter().flatten().collect()
}
