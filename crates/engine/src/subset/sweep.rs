//! Clears out the rows that are no members, but that a sink may still have.

use walmask_core::event::Lsn;

use super::entries::{EDGE, FORMER, IN_DOUBT, KEY, MEMBER, Member, RowId, by_digest, by_number, decode};
use super::members::{Members, STEP};
use super::store::{Stored, Transaction};
use super::tables::TableState;

impl Members {
    pub fn has_doubts(store: &Transaction<'_>) -> Stored<bool> {
        store.has(&[IN_DOUBT])
    }

    /// Deletes some of the rows that went out before a crash, and have not entered again. The stream must be between
    /// transactions.
    pub fn remove_doubted(&mut self, store: &mut Transaction<'_>) -> Stored<()> {
        self.remove_queued(store, IN_DOUBT, Lsn(self.position.lsn.0 - 1)).map(drop)
    }

    /// A generation whose table has been read again, or is narrowed no more.
    pub fn next_sweep(&self, store: &Transaction<'_>) -> Stored<Option<TableState>> {
        let formers =
            store.list(&[FORMER], usize::MAX)?.into_iter().map(|(_, state)| decode::<TableState>(&state));
        let is_due = |former: &TableState| {
            self.tables.current(former.oid).is_some() || self.tables.subset.table(former.oid).is_none()
        };
        Ok(formers
            .collect::<Stored<Vec<_>>>()?
            .into_iter()
            .find(is_due)
            .filter(|_| self.tables.unscanned().is_none()))
    }

    /// Forgets some rows of the next such generation. Under `sends_deletes`, those that are no members now are deleted.
    pub fn sweep(&mut self, store: &mut Transaction<'_>, sends_deletes: bool) -> Stored<()> {
        let Some(former) = self.next_sweep(store)? else { return Ok(()) };
        let successor = self
            .tables
            .current(former.oid)
            .filter(|it| sends_deletes && it.made_for.key == former.made_for.key);
        let (successor, rows) = (
            successor.map(|it| it.generation),
            store.drain(&by_number(MEMBER, former.generation), 4 * STEP)?,
        );
        if rows.len() < 4 * STEP {
            store.remove(&by_number(FORMER, former.generation))?;
        }
        for (key, member) in rows {
            let (id, member) = (RowId::of(&key)?, decode::<Member>(&member)?);
            let entries = member
                .parents
                .iter()
                .map(|it| by_digest(EDGE, it))
                .chain(member.keys.iter().map(|it| by_digest(KEY, it)));
            for prefix in entries {
                store.remove(&id.under(&prefix))?;
            }
            if let Some(generation) = successor
                && !store.has(&RowId { generation, ..id }.under(&[MEMBER]))?
                && let Some(cells) = self.digester.secrets.open(member.sealed)
            {
                self.output.remove(former.oid, &cells, self.position.lsn);
            }
        }
        Ok(())
    }
}
