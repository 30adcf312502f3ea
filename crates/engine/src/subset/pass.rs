//! Narrows one stretch of the stream.
//!
//! The descendants of a row that leaves stop being members before the next change, so no later change to them gets out.
//! Their deletes come at the end of the transaction, where the rows that refer to a deleted key leave too.

use walmask_core::event::{Batch, Change, Image, Lsn, Op, Position};
use walmask_core::policy::subset::Found;

use super::entries::{KEY, LEAVING, MEMBER, Member, ORPHANED, RowId, VANISHED, by_digest, decode};
use super::members::{Members, Placed, STEP};
use super::rows::{Meets, Rows, Shape};
use super::store::{Stored, Transaction, damaged};

/// A cascade pauses after this many writes or deletes, so that memory does not grow with it.
const MOST_WRITES: usize = 64 * STEP;
const MOST_CHANGES: usize = 16 * STEP;

pub struct Pass {
    rows: Vec<Rows>,
    /// The changes that are left, the next one last, each with its place in `rows`.
    changes: Vec<(usize, Change)>,
    end: Position,
}

enum Verdict {
    In(Placed),
    Out,
    /// Only the source can tell: a value was not sent, or a parent may belong in the subset by way of this row.
    Open,
}

impl Pass {
    /// `end` is where the stretch ends.
    pub fn new(
        members: &mut Members,
        store: &mut Transaction<'_>,
        batches: Vec<(Shape, Batch)>,
        end: Position,
    ) -> Stored<Self> {
        let (mut rows, mut changes) = (Vec::new(), Vec::new());
        for (shape, mut batch) in batches {
            batch.changes.retain(|change| change.origin.position > members.position);
            let (table, own) = (batch.relation.oid, std::mem::take(&mut batch.changes));
            members.unconfirmed.extend(
                own.chunk_by(|a, b| a.origin.transaction == b.origin.transaction)
                    .flat_map(|it| it[0].origin.transaction),
            );
            if own.is_empty() || members.tables.current(table).is_none() {
                continue;
            }
            members.output.note_shape(&shape.masker);
            match Rows::new(&members.tables, shape, batch) {
                Some(bound) => {
                    changes.extend(own.into_iter().map(|change| (rows.len(), change)));
                    rows.push(bound);
                }
                None => members.tables.give_up(store, table, "a change lacked a column that narrows it")?,
            }
        }
        changes.sort_by_key(|(_, change)| std::cmp::Reverse(change.origin.position));
        Ok(Self { rows, changes, end })
    }

    /// Tells whether it has reached its end. If not, the sink may commit the output at the members' position.
    pub fn step(&mut self, members: &mut Members, store: &mut Transaction<'_>) -> Stored<bool> {
        loop {
            let next = self.changes.last().map_or(self.end, |(_, change)| change.origin.position);
            let has_ended = next.lsn > members.position.lsn;
            let is_cascading =
                members.has_orphans || has_ended && (members.has_vanished || members.has_leaving);
            if is_cascading && (store.writes() >= MOST_WRITES || members.output.len() >= MOST_CHANGES) {
                return Ok(false);
            } else if members.has_orphans {
                members.drop_orphans(store)?;
            } else if has_ended && members.has_vanished {
                let keys = store.drain(&[VANISHED], STEP)?;
                members.has_vanished = !keys.is_empty();
                for (key, _) in keys {
                    members.enqueue(store, ORPHANED, key.last_chunk().ok_or_else(damaged)?)?;
                }
            } else if has_ended && members.has_leaving {
                members.has_leaving =
                    members.remove_queued(store, LEAVING, Lsn(members.position.lsn.0 + 1))?;
            } else {
                if has_ended {
                    members.transaction.end();
                }
                members.position = members.position.max(next);
                let Some((place, change)) = self.changes.pop() else { return Ok(true) };
                members.apply(store, &self.rows[place], change)?;
            }
        }
    }
}

impl Members {
    /// Whether a stretch with no change to a narrowed table has anything to do in the store.
    pub fn is_cascading(&self) -> bool {
        self.has_orphans || self.has_vanished || self.has_leaving
    }

    /// For such a stretch, if it has not.
    pub fn skip_to(&mut self, end: Position) {
        if end.lsn > self.position.lsn {
            self.transaction.end();
        }
        self.position = self.position.max(end);
    }

    fn apply(&mut self, store: &mut Transaction<'_>, rows: &Rows, change: Change) -> Stored<()> {
        if self.tables.current(rows.table).is_none() {
            return Ok(());
        }
        let old_id = match change.op {
            Op::Truncate => return self.tables.give_up(store, rows.table, "it was truncated"),
            Op::Insert | Op::Read => None,
            Op::Update | Op::Delete => {
                match change.old.or(change.new).and_then(|old| self.digester.id(rows, old)) {
                    None => return self.tables.give_up(store, rows.table, "a change lacked its key"),
                    id => id,
                }
            }
        };
        let find = |store: &Transaction<'_>, kind| -> Stored<Option<(RowId, Member)>> {
            let Some(id) = old_id else { return Ok(None) };
            store.get(&id.under(&[kind]))?.map(|member| Ok((id, decode(&member)?))).transpose()
        };
        let member = find(store, MEMBER)?;
        let leaving = if member.is_none() && self.has_leaving { find(store, LEAVING)? } else { None };
        leaving.iter().try_for_each(|(id, _)| store.remove(&id.under(&[LEAVING])).map(drop))?;
        let verdict =
            change.new.map_or(Ok(Verdict::Out), |new| self.judge(store, rows, new, member.is_some()))?;
        let since = change.origin.position.lsn;

        let is_open = matches!(verdict, Verdict::Open);
        if let Some(old) = old_id.filter(|_| self.watch.is_some()) {
            let undecided = change.new.filter(|&new| is_open && self.digester.id(rows, new) == Some(old));
            self.watch
                .iter_mut()
                .for_each(|it| it.note(&change, old.digest, undecided.map(|new| (rows, new))));
        }
        if let (Verdict::In(placed), Some(new)) = (verdict, change.new) {
            let is_known = member.is_some() || leaving.is_some();
            if old_id.is_some() && member.is_none() && !rows.narrowing.keys.is_empty() {
                self.transaction.freeing.insert(rows.table);
            }
            self.place(store, (rows, new), placed, member, (since, old_id.is_none()))?;
            self.output
                .copy(rows, if is_known { change } else { Change { op: Op::Insert, old: None, ..change } });
            return Ok(());
        }

        if old_id.is_some() && !rows.narrowing.keys.is_empty() {
            self.transaction.freeing.insert(rows.table);
        }
        if let Some((id, member)) = &member {
            store.remove(&id.under(&[MEMBER]))?;
            self.unlink(store, *id, member, if change.op == Op::Delete { VANISHED } else { ORPHANED }, &[])?;
        }
        match (member.or(leaving), change.old) {
            (None, _) => {}
            (Some(_), Some(_)) => self.output.copy(rows, Change { op: Op::Delete, new: None, ..change }),
            (Some((_, member)), None) => {
                let cells = self.digester.secrets.open(member.sealed).ok_or_else(damaged)?;
                self.output.delete(rows.table, &cells, change.origin);
            }
        }
        let Some(new) = change.new else { return Ok(()) };
        if self.has_vanished {
            // A row outside the subset may have taken such a key over, and with it the rows that refer to it.
            for (_, key) in self.digester.keys(rows, new).unwrap_or_default() {
                store
                    .remove(&by_digest(VANISHED, &key))?
                    .map(|_| self.enqueue(store, ORPHANED, &key))
                    .transpose()?;
            }
        }
        if is_open {
            self.add_work(store, (rows.generation, None), rows.key.values(&rows.batch, new), since)?;
        }
        Ok(())
    }

    #[inline]
    fn judge(
        &mut self,
        store: &Transaction<'_>,
        rows: &Rows,
        image: Image,
        is_member: bool,
    ) -> Stored<Verdict> {
        let mut is_open = match rows.meets(image) {
            Meets::No => return Ok(Verdict::Out),
            Meets::Unsent => true,
            Meets::AsBefore => !is_member,
            Meets::Yes => false,
        };
        let (mut parents, mut missing) = (Vec::new(), Vec::new());
        for (place, link) in rows.links.iter().enumerate() {
            let parent = match self.digester.parent(rows, place, image) {
                Ok(parent) => parent,
                Err(found) => {
                    is_open |= found == Found::Absent;
                    continue;
                }
            };
            if !store.has(&by_digest(KEY, &parent))? {
                self.transaction.note_missed(parent);
                if !link.is_cyclic {
                    return Ok(Verdict::Out);
                }
                missing.push(parent);
            }
            parents.push(parent);
        }
        let placed = self.digester.id(rows, image).zip(self.digester.keys(rows, image));
        let placed =
            placed.filter(|(_, keys)| missing.iter().all(|it| keys.iter().any(|(_, own)| own == it)));
        Ok(match placed.filter(|_| !is_open && (is_member || rows.is_whole(image))) {
            Some((id, keys)) => Verdict::In(Placed { id, parents, keys }),
            None => Verdict::Open,
        })
    }
}
