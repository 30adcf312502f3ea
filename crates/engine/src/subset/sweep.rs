//! Clears out the rows that are no members, but that a sink may still have.

use walmask_core::event::Lsn;

use super::entries::{
    EDGE, Generation, IN_DOUBT, KEY, MEMBER, Member, ORPHANED, RowId, by_digest, by_number, decode,
};
use super::members::{Members, STEP};
use super::store::{Stored, Transaction};

impl Members {
    pub fn has_doubts(store: &Transaction<'_>) -> Stored<bool> {
        store.has(&[IN_DOUBT])
    }

    /// Deletes some of the rows that went out before a crash, and have not entered again. The stream must be between
    /// transactions.
    pub fn remove_doubted(&mut self, store: &mut Transaction<'_>) -> Stored<()> {
        self.remove_queued(store, IN_DOUBT, Lsn(self.position.lsn.0 - 1)).map(drop)
    }

    /// For a row of a generation that is not current, whose parent has gone. A replica that still shows it loses it,
    /// and its descendants too. In other sinks it waits for the sweep.
    pub(super) fn drop_old_row(&mut self, store: &mut Transaction<'_>, id: RowId) -> Stored<()> {
        let Some((table, generations)) = self.tables.shown_instead(id.generation) else { return Ok(()) };
        let mut cells = None;
        // After a backfill that was broken off, it is not known which of them the replica shows.
        for id in generations.into_iter().map(|generation| RowId { generation, ..id }) {
            let Some(member) = store.remove(&id.under(&[MEMBER]))? else { continue };
            let member: Member = decode(&member)?;
            self.unlink(store, id, &member, ORPHANED, &[])?;
            cells = cells.or_else(|| self.digester.secrets.open(member.sealed));
        }
        cells.into_iter().for_each(|cells| self.output.remove_old_row(table, &cells, self.position.lsn));
        Ok(())
    }

    /// Forgets some rows of a former generation. Under `sends_deletes`, those that are no members now are deleted.
    pub fn sweep(
        &mut self,
        store: &mut Transaction<'_>,
        generation: Generation,
        sends_deletes: bool,
    ) -> Stored<()> {
        let Some(former) = self.tables.former(generation).cloned() else { return Ok(()) };
        let successor = self
            .tables
            .current(former.oid)
            .filter(|it| sends_deletes && it.made_for.key == former.made_for.key);
        let (successor, rows) = (
            successor.map(|it| it.generation),
            store.drain(&by_number(MEMBER, former.generation), 4 * STEP)?,
        );
        if rows.len() < 4 * STEP {
            self.tables.forget(store, generation)?;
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
