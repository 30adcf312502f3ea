//! The backfill of a table in a subset. The [subset](crate::pipeline::live_subset) reads its rows, and sends them and its
//! changes in step with the stream. So this has no backlog, and only begins and ends the snapshot.

use std::future::pending;

use walmask_core::diagnostic::{Printable, Result, counted};
use walmask_core::event::Origin;
use walmask_mask::Masker;
use walmask_sink::BackfillCursor;

use super::job::{Backfill, Setback};
use crate::observe::TableProgress;
use crate::pipeline::live_subset::{LiveSubset, shapes};
use crate::pipeline::stages::item::SnapshotStep;
use crate::pipeline::supervisor::Event;

impl Backfill<'_> {
    fn basis(&self, masker: &Masker) -> String {
        self.context.mask_registry.keyring.fingerprint(&shapes(masker))
    }

    /// Comes before the stream, which has changes for the snapshot. Tells whether the sink can go on with it.
    pub async fn resume_narrowed(&self, subset: &LiveSubset<'_>) -> Result<bool> {
        let (schema, cursor) = (self.context.tracker.current(), self.resumed_cursor());
        let Some((masker, cursor)) = schema.masker(self.oid).zip(cursor) else { return Ok(false) };
        let fits = subset.resume_load(masker, cursor.is_in_step && cursor.basis == self.basis(masker))?;
        if fits {
            self.snapshot.begin(masker, Origin::of_snapshot(cursor.position.lsn), None).await;
        }
        Ok(fits)
    }

    /// One that cannot go on waits until it is released for a snapshot of another number.
    pub(super) async fn load_narrowed(&self, subset: &LiveSubset<'_>) -> Result<(), Setback> {
        let (metrics, name) = (&self.context.reporter.metrics, self.snapshot.table.to_string());
        match self.resumed_cursor() {
            Some(_) if !self.has_resumed.get() => pending().await,
            Some(cursor) => {
                tracing::info!("copying {}, after {}", Printable(&name), counted(cursor.rows, "row"))
            }
            None => {
                self.begin_narrowed(subset).await?;
                tracing::info!("copying {}", Printable(&name));
                metrics.count_backfill(&name, self.reason);
            }
        }
        let progress = TableProgress::resume(metrics, &self.snapshot.table, None, &self.read);
        subset.load(self.oid, |rows| progress.advance(rows)).await;

        let (_turn, sinks) = (self.junction.turn().await, self.snapshot.sinks(|_| true));
        let last = SnapshotStep::Rows { cursor: None, follows_changes: false, is_last: true };
        self.snapshot.send(&sinks, Vec::new(), &last).await;
        self.snapshot.send(&sinks, Vec::new(), &SnapshotStep::End).await;
        subset.end_load(self.oid);
        self.context.control.tell(Event::Loaded(self.snapshot.id));
        tracing::info!("copied {} of {}", counted(progress.finish(), "row"), Printable(&name));
        Ok(())
    }

    async fn begin_narrowed(&self, subset: &LiveSubset<'_>) -> Result<(), Setback> {
        self.wait_until_streamed().await?;
        let (plan, _) = self.survey().await?;
        let number = self.snapshot.members.borrow().first().map_or(0, |member| member.number);
        let turn = self.junction.turn_between_transactions(self.reach_wal_end().await?).await;
        if !subset.begin_load(self.snapshot.stages, &plan.masker, number).await? {
            drop(turn);
            return pending().await;
        }
        let (at, basis) = (self.junction.flushed(), self.basis(&plan.masker));
        // How far the table has been read is in the subset's store.
        let read = Some(String::new());
        let cursor =
            BackfillCursor { started: at.lsn, position: at, basis, read, is_in_step: true, ..<_>::default() };
        self.snapshot.begin(&plan.masker, Origin::of_snapshot(at.lsn), Some(&cursor)).await;
        self.context.control.tell(Event::Began { job: self.snapshot.id, at });
        drop(turn);
        Ok(self.wait_for_earlier_commits(&plan.table).await?)
    }
}
