//! Tells which rows of a subset can be compared while the application writes.
//!
//! A row that enters or leaves a subset takes its descendants along, which `run` reads at a moment of its own. So the
//! subset is found twice: with only the rows that stayed put during the comparison, and with every version of each row.
//! The sink must have the first, and nothing outside the second.

use std::collections::HashMap;
use std::rc::Rc;

use walmask_core::diagnostic::Result;
use walmask_core::event::{Batch, Change, Image, Oid, Op};
use walmask_postgres::source::snapshot::Snapshot;

use crate::snapshot_subset::{
    Amendment, ChangeLog, DigestMap, Scope, ScopedTable, Sealed, SealedParts, SnapshotSubset, Ties,
};

/// What the changes to a row have done, beside the summary of its last image.
const UNTOUCHED: u64 = 0;
const UPDATED: u64 = 1;
const MOVED: u64 = 2;

/// The changes to narrowed tables during a comparison.
struct Moves {
    scope: Rc<Scope>,
    /// By each row's identity.
    rows: DigestMap,
    sealed: SealedParts,
    /// For each table that has changed, the new images.
    versions: HashMap<Oid, Vec<Sealed>>,
}

/// What the sink must have of a row.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Expectation {
    Row,
    Key,
    /// It may have the row or not.
    Nothing,
}

pub struct MovingSubset {
    /// Every row that may have been in it at some time.
    pub widest: SnapshotSubset,
    /// The rows that were in it throughout. `None` if nothing has changed.
    steady: Option<SnapshotSubset>,
    moves: Moves,
}

impl Moves {
    fn new(scope: &Rc<Scope>) -> Self {
        let sealed = SealedParts::new(&scope.keyring);
        Self { scope: scope.clone(), rows: DigestMap::default(), sealed, versions: HashMap::new() }
    }

    fn note(&mut self, table: &ScopedTable, batch: &Batch) -> Result<()> {
        let (mut ties, mut versions) = (Ties::of(&self.scope, table, batch), Vec::new());
        for change in &batch.changes {
            let [old, new] = [change.old, change.new].map(|image| ties.identity(image?));
            if let Some(old) = old.filter(|_| old != new) {
                self.rows.update(&old, |_| [MOVED, 0])?;
            }
            let Some((row, image)) = new.zip(change.new) else { continue };
            let is_in_place = change.op == Op::Update && old.is_none_or(|old| old == row);
            let summary = ties.summary(image);
            let [_, earlier] = self.rows.update(&row, |before| {
                let stays = is_in_place && (before[0] == UNTOUCHED || before == [UPDATED, summary]);
                [if stays { UPDATED } else { MOVED }, summary]
            })?;
            // One like the last would add nothing, and a busy row has many.
            versions.extend((summary != earlier).then_some(Change { op: Op::Read, old: None, ..*change }));
        }
        let new = batch.with_changes(versions);
        self.versions.entry(table.table.oid).or_default().push(self.sealed.add(new.pack(&new.changes))?);
        Ok(())
    }

    async fn find_subset(self, snapshot: &Snapshot) -> Result<MovingSubset> {
        let widest = SnapshotSubset::find(self.scope.clone(), snapshot, &EveryVersion(&self)).await?;
        let steady = match self.versions.is_empty() {
            true => None,
            false => Some(SnapshotSubset::find(self.scope.clone(), snapshot, &Unmoved(&self)).await?),
        };
        Ok(MovingSubset { widest, steady, moves: self })
    }

    /// For a row of the snapshot, leaving its parents aside.
    fn expectation(&self, ties: &mut Ties<'_>, image: Image) -> Result<Expectation> {
        Ok(match ties.identity(image).map_or(Ok([UNTOUCHED, 0]), |row| self.rows.get(&row))? {
            [UNTOUCHED, _] => Expectation::Row,
            [UPDATED, summary] if summary == ties.summary(image) => Expectation::Key,
            _ => Expectation::Nothing,
        })
    }
}

struct EveryVersion<'a>(&'a Moves);

impl Amendment for EveryVersion<'_> {
    fn added(&self, table: Oid, part: usize) -> Result<Option<Batch>> {
        let Moves { scope, sealed, versions, .. } = self.0;
        let found = scope.table(table).zip(versions.get(&table).and_then(|parts| parts.get(part)));
        let open = |(table, &part): (&ScopedTable, _)| {
            sealed.open(part, |it| Batch::unpack(table.masker.input.clone(), it))
        };
        found.map(open).transpose()
    }
}

struct Unmoved<'a>(&'a Moves);

impl Amendment for Unmoved<'_> {
    fn removes(&self, ties: &mut Ties<'_>, image: Image) -> Result<bool> {
        Ok(self.0.expectation(ties, image)? == Expectation::Nothing)
    }
}

/// The rows of one table, sorted by what the sink must have of them.
pub struct Expectations<'a> {
    subset: &'a MovingSubset,
    table: &'a ScopedTable,
    /// The updated rows that have been found in the subset all along.
    steady: DigestMap,
    parts: usize,
}

impl MovingSubset {
    pub async fn find(changes: ChangeLog, snapshot: &Snapshot) -> Result<Self> {
        let mut moves = Moves::new(&changes.scope);
        changes.replay(snapshot, |table, batch| moves.note(table, batch)).await?;
        moves.find_subset(snapshot).await
    }

    /// Gives `None` if the sink must have exactly the snapshot's rows of the table.
    pub fn expectations(&self, table: Oid) -> Option<Expectations<'_>> {
        let table = self.widest.scope.table(table).filter(|_| self.steady.is_some())?;
        Some(Expectations { subset: self, table, steady: DigestMap::default(), parts: 0 })
    }
}

impl Expectations<'_> {
    /// Takes rows of the snapshot that are in the widest subset.
    pub fn sort(&mut self, batch: &Batch) -> Result<Vec<(Expectation, Batch)>> {
        let MovingSubset { widest, steady, moves } = self.subset;
        let mut ties = Ties::of(&widest.scope, self.table, batch);
        let mut sorted =
            [Expectation::Row, Expectation::Key, Expectation::Nothing].map(|it| (it, Vec::new()));
        for (change, image) in batch.changes.iter().filter_map(|it| Some((it, it.new?))) {
            let expectation = match steady.as_ref().unwrap_or(widest).includes(&mut ties, image)? {
                true => moves.expectation(&mut ties, image)?,
                false => Expectation::Nothing,
            };
            if let Some(row) = ties.identity(image).filter(|_| expectation == Expectation::Key) {
                self.steady.update(&row, |_| [1, 0])?;
            }
            sorted[expectation as usize].1.push(*change);
        }
        let sorted = sorted.into_iter().filter(|(_, changes)| !changes.is_empty());
        Ok(sorted.map(|(expectation, changes)| (expectation, batch.with_changes(changes))).collect())
    }

    /// After the snapshot's rows: some later ones, which the sink may have or not.
    pub fn next_versions(&mut self) -> Result<Option<Batch>> {
        let MovingSubset { widest, moves, .. } = self.subset;
        let Some(batch) = EveryVersion(moves).added(self.table.table.oid, self.parts)? else {
            return Ok(None);
        };
        self.parts += 1;
        let (mut ties, mut possible) = (Ties::of(&widest.scope, self.table, &batch), Vec::new());
        for (change, image) in batch.changes.iter().filter_map(|it| Some((it, it.new?))) {
            let is_steady = ties.identity(image).map_or(Ok([0; 2]), |row| self.steady.get(&row))?[0] > 0;
            possible.extend((!is_steady && widest.includes(&mut ties, image)?).then_some(*change));
        }
        Ok(Some(batch.with_changes(possible)))
    }
}
