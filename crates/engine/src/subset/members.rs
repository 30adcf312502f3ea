//! Adds members, removes them, and has their descendants follow.

use std::collections::{HashMap, HashSet};

use walmask_core::event::{Image, Lsn, Oid, Position};
use walmask_postgres::source::Visibility;
use walmask_postgres::source::key_order::Key;

use super::entries::{
    Digest, EDGE, IN_DOUBT, KEY, LEAVING, MEMBER, Member, ORPHANED, REPEATS, RowId, Secrets, VANISHED,
    by_digest, decode, encode,
};
use super::output::Output;
use super::rows::{Digester, Rows};
use super::store::{Stored, Transaction, damaged};
use super::tables::{Scan, Tables};
use super::watch::Watch;

/// Beyond this many, a transaction is taken to have missed every key.
const MOST_MISSED: usize = 1 << 16;
/// How many entries one step of a cascade takes.
pub const STEP: usize = 1024;

pub struct Members {
    pub tables: Tables,
    pub output: Output,
    /// The store has the effect of every change up to here.
    pub position: Position,
    /// The commit that called for the oldest work.
    pub oldest_work: Option<Lsn>,
    /// The transactions that were streamed, and are not known to be visible yet.
    pub unconfirmed: Vec<u32>,
    pub(super) digester: Digester,
    pub(super) watch: Option<Watch>,
    pub(super) transaction: OpenTransaction,
    /// Which of the queues may have entries.
    pub(super) has_orphans: bool,
    pub(super) has_vanished: bool,
    pub(super) has_leaving: bool,
}

/// Under a foreign key, no row refers to a new key unless the transaction that inserts it has shown a sign of that.
#[derive(Default)]
pub(super) struct OpenTransaction {
    /// The keys that it has dropped a row for lacking.
    missed: HashSet<Digest>,
    /// The tables in which it may have freed a key that rows outside the subset refer to.
    pub freeing: HashSet<Oid>,
    is_unknown: bool,
}

impl OpenTransaction {
    #[inline]
    pub fn note_missed(&mut self, key: Digest) {
        self.is_unknown |= self.missed.len() >= MOST_MISSED;
        self.missed.extend((!self.is_unknown).then_some(key));
    }

    pub fn end(&mut self) {
        if self.is_unknown || !self.missed.is_empty() || !self.freeing.is_empty() {
            *self = Self::default();
        }
    }
}

/// A row that belongs in the subset.
pub(super) struct Placed {
    pub id: RowId,
    pub parents: Vec<Digest>,
    /// Each with its place among the table's keys.
    pub keys: Vec<(usize, Digest)>,
}

impl Members {
    /// `held` has the number of each snapshot that the sink has, or can go on with.
    pub fn load(
        store: &mut Transaction<'_>,
        (keyring, name): (&walmask_mask::Keyring, &str),
        position: Position,
        held: HashMap<Oid, u64>,
    ) -> Stored<Self> {
        let mut members = Self {
            tables: Tables::load(store, held)?,
            output: Output::default(),
            position,
            oldest_work: None,
            unconfirmed: Vec::new(),
            digester: Digester::new(Secrets::new(keyring, name).ok_or_else(damaged)?),
            watch: None,
            transaction: OpenTransaction {
                is_unknown: !position.is_between_transactions(),
                ..<_>::default()
            },
            has_orphans: store.has(&[ORPHANED])?,
            has_vanished: store.has(&[VANISHED])?,
            has_leaving: store.has(&[LEAVING])?,
        };
        members.find_oldest_work(store).map(|()| members)
    }

    /// For a sink that may have rows which its checkpoint does not cover: where a member stays that is undone.
    pub fn in_doubt(key: &[u8]) -> Option<Vec<u8>> {
        key.strip_prefix(&[MEMBER]).map(|id| [&[IN_DOUBT], id].concat())
    }

    /// For such a sink. `wal_end` is given if the store had gone beyond its checkpoint.
    pub fn expect_repeats(&mut self, store: &mut Transaction<'_>, wal_end: Option<Lsn>) -> Stored<()> {
        wal_end.map(|lsn| store.put(&[REPEATS], &encode(&lsn.0)?)).transpose()?;
        self.output.repeats_until = Lsn(store.get(&[REPEATS])?.map_or(Ok(0), |lsn| decode(&lsn))?);
        Ok(())
    }

    /// Comes before a round's first read. Gives the transactions that this read must see.
    pub fn begin_watch(&mut self) -> Vec<u32> {
        self.watch = Some(Watch::default());
        self.unconfirmed.clone()
    }

    pub fn note_visible(&mut self, seen: &Visibility) {
        self.unconfirmed.retain(|&transaction| !seen.sees_streamed(transaction));
        if let Some(watch) = self.watch.as_mut().filter(|watch| watch.seen.is_none()) {
            watch.seen = Some(seen.clone());
        }
    }

    pub fn end_watch(&mut self) {
        self.watch = None;
    }

    /// Where the scan of the first unscanned table goes on.
    pub fn next_scan(&self) -> Option<(Oid, Option<Key>)> {
        let (table, state) = self.tables.unscanned()?;
        let after =
            if let Scan::After(key) = &state.scan { self.digester.secrets.open(key.clone()) } else { None };
        Some((table.oid, after))
    }

    /// `None` if it has read the last row.
    pub fn note_scanned(
        &mut self,
        store: &mut Transaction<'_>,
        table: Oid,
        through: Option<&Key>,
    ) -> Stored<()> {
        let scan = through.map_or(Ok(Scan::Done), |key| self.digester.secrets.seal(key).map(Scan::After))?;
        self.tables.amend(store, table, |state| state.scan = scan)
    }

    /// Makes a row a member, or brings the member up to date that it was. `is_new` says that it was just inserted.
    pub(super) fn place(
        &mut self,
        store: &mut Transaction<'_>,
        (rows, image): (&Rows, Image),
        Placed { id, parents, keys }: Placed,
        before: Option<(RowId, Member)>,
        (since, is_new): (Lsn, bool),
    ) -> Stored<()> {
        let kept = &rows.shape.inputs_of_deletes;
        let cells = || rows.cells(image, kept.iter().copied());
        let more = (kept.len() > rows.key.fields().count()).then(|| encode(&cells())).transpose()?;
        let more = more.map(|bytes| self.digester.secrets.digest(&bytes));
        let digests: Vec<_> = keys.iter().map(|(_, key)| *key).collect();
        if let Some((old_id, old)) = &before {
            if (*old_id, &old.parents, &old.keys, old.more) == (id, &parents, &digests, more) {
                return Ok(());
            }
            store.remove(&old_id.under(&[MEMBER]))?;
            self.unlink(store, *old_id, old, VANISHED, &digests)?;
            // It may itself refer to the key that it has given up.
            for key in old.keys.iter().filter(|key| parents.contains(key) && !digests.contains(key)) {
                self.enqueue(store, VANISHED, key)?;
            }
        }
        for parent in &parents {
            store.put(&id.under(&by_digest(EDGE, parent)), &[])?;
        }
        for (place, key) in keys {
            store.put(&id.under(&by_digest(KEY, &key)), &[])?;
            if before.as_ref().is_some_and(|(_, old)| old.keys.contains(&key)) {
                continue;
            }
            let OpenTransaction { missed, freeing, is_unknown } = &self.transaction;
            let is_unreferenced =
                is_new && !is_unknown && !missed.contains(&key) && !freeing.contains(&rows.table);
            for (child, link) in self.tables.children(rows.table, place).to_vec() {
                let enforced_after =
                    self.tables.subset.table(child).and_then(|it| it.links[link].enforced_after);
                let is_enforced = enforced_after.is_some_and(|lsn| lsn < since);
                // A scan that has yet to begin will find them.
                let state = self
                    .tables
                    .current(child)
                    .filter(|it| it.scan != Scan::Unstarted || self.watch.is_some());
                if let Some(generation) =
                    state.map(|it| it.generation).filter(|_| !(is_unreferenced && is_enforced))
                {
                    let values = rows.narrowing.keys[place].values(&rows.batch, image);
                    self.add_work(store, (generation, Some(link)), values, since)?;
                }
            }
        }
        let member = Member { parents, keys: digests, sealed: self.digester.secrets.seal(&cells())?, more };
        store.put(&id.under(&[MEMBER]), &encode(&member)?)
    }

    /// Takes away a member's edges and keys. The keys that are not among `staying` go to `queue`.
    pub(super) fn unlink(
        &mut self,
        store: &mut Transaction<'_>,
        id: RowId,
        member: &Member,
        queue: u8,
        staying: &[Digest],
    ) -> Stored<()> {
        for parent in &member.parents {
            store.remove(&id.under(&by_digest(EDGE, parent)))?;
        }
        for key in &member.keys {
            store.remove(&id.under(&by_digest(KEY, key)))?;
            if !staying.contains(key) && store.has(&by_digest(EDGE, key))? {
                self.enqueue(store, queue, key)?;
            }
        }
        Ok(())
    }

    pub(super) fn enqueue(&mut self, store: &mut Transaction<'_>, queue: u8, key: &Digest) -> Stored<()> {
        *(if queue == ORPHANED { &mut self.has_orphans } else { &mut self.has_vanished }) = true;
        store.put(&by_digest(queue, key), &[])
    }

    /// One step of a cascade: some members leave that refer to a key which no member has.
    pub(super) fn drop_orphans(&mut self, store: &mut Transaction<'_>) -> Stored<()> {
        let Some((entry, _)) = store.list(&[ORPHANED], 1)?.pop() else {
            self.has_orphans = false;
            return Ok(());
        };
        let key = entry.last_chunk().ok_or_else(damaged)?;
        let edges = if store.has(&by_digest(KEY, key))? {
            Vec::new()
        } else {
            store.drain(&by_digest(EDGE, key), STEP)?
        };
        if edges.len() < STEP {
            store.remove(&entry)?;
        }
        for (edge, _) in edges {
            let id = RowId::of(&edge)?;
            let Some(table) = self.tables.of_generation(id.generation).map(|state| state.oid) else {
                self.drop_old_row(store, id)?;
                continue;
            };
            let Some(member) = store.remove(&id.under(&[MEMBER]))? else { continue };
            self.unlink(store, id, &decode(&member)?, ORPHANED, &[])?;
            store.put(&id.under(&[LEAVING]), &member)?;
            self.transaction.freeing.insert(table);
            self.transaction.note_missed(*key);
            self.has_leaving = true;
        }
        Ok(())
    }

    /// Sends the deletes of some rows in a queue, unless they are members again. Tells whether it had any.
    pub(super) fn remove_queued(&mut self, store: &mut Transaction<'_>, queue: u8, lsn: Lsn) -> Stored<bool> {
        let queued = store.drain(&[queue], STEP)?;
        for (key, member) in &queued {
            let id = RowId::of(key)?;
            if store.has(&id.under(&[MEMBER]))? {
                continue;
            }
            let Some(table) = self.tables.of_generation(id.generation).map(|state| state.oid) else {
                // For the sweep that follows its table's backfill.
                store.put(&id.under(&[MEMBER]), member)?;
                self.drop_old_row(store, id)?;
                continue;
            };
            let cells = self.digester.secrets.open(decode::<Member>(member)?.sealed).ok_or_else(damaged)?;
            self.output.remove(table, &cells, lsn);
        }
        Ok(!queued.is_empty())
    }
}
