//! What a sink does for its subset: it keeps the store's version, and takes snapshots in step with the stream.

use std::collections::HashMap;

use walmask_core::diagnostic::{Diagnostic, Result};
use walmask_core::event::{Oid, Op};
use walmask_io::failpoint::Point;
use walmask_mask::Masked;
use walmask_sink::OldRows;

use super::SinkDriver;
use super::writer::after;
use crate::pipeline::stages::item::SubsetProgress;

impl SinkDriver {
    /// Comes before the changes that lead to this version. If those cannot be taken back, the store must not forget them.
    /// Tells whether the checkpoint has changed.
    pub(super) fn note_subset(&mut self, progress: SubsetProgress, batches: &[Masked]) -> Result<bool> {
        let Some(own) = &mut self.tables.checkpoint.subset else { return Ok(false) };
        let has_changed = own.version != progress.version;
        (own.version, own.pending_since) = (progress.version, progress.pending_since);
        if !self.capabilities.is_atomic && !batches.is_empty() {
            self.sync_subset()?;
        }
        Ok(has_changed)
    }

    pub(super) fn sync_subset(&self) -> Result<()> {
        let store = self.commits.as_ref().and_then(|commits| commits.subset.as_ref());
        store.zip(self.tables.checkpoint.subset.as_ref()).map_or(Ok(()), |(store, it)| store.sync(it.version))
    }

    /// The changes have no place in the stream, and never come again. `are_former` says that they delete rows from
    /// before their tables' snapshots.
    pub(super) fn take_between(&mut self, batches: &[Masked], are_former: bool) -> Result<()> {
        let mut shown = Vec::new();
        for batch in batches {
            let (table, slice) = (batch.relation.name.to_string(), after(batch, None));
            if are_former && self.capabilities.old_rows == OldRows::TruncatedButStored {
                self.remove_stored(slice.as_slice())?;
            } else if !self.write_in_step(batch, &table)? && !self.stream_to_snapshot(batch, &table)? {
                shown.extend(slice.filter(|_| self.tables.floor(&table).is_some()));
            }
        }
        self.writer.count(&shown);
        self.writer.write(&shown, |sink, slices| sink.write(slices))?;
        self.writer.reach(Point::Written);
        Ok(())
    }

    /// They commit together with the stretch of the stream that follows, which takes their parents away.
    pub(super) fn remove_old_orphans(
        &mut self,
        batches: &[Masked],
        successors: &HashMap<Oid, u64>,
    ) -> Result<()> {
        self.is_inside_stretch = true;
        let has_old_rows = |batch: &&Masked| {
            let sync = self.tables.checkpoint.tables.get(&batch.relation.name.to_string());
            sync.is_some_and(|it| {
                it.snapshot_lsn.is_none() || successors.get(&batch.relation.oid) != Some(&it.snapshot_number)
            })
        };
        let slices: Vec<_> = batches.iter().filter(has_old_rows).filter_map(|it| after(it, None)).collect();
        self.writer.write(&slices, |sink, slices| slices.iter().try_for_each(|it| sink.remove_old_rows(*it)))
    }

    /// Tells whether the table has a snapshot that takes its changes in step with the stream.
    pub(super) fn write_in_step(&mut self, batch: &Masked, table: &str) -> Result<bool> {
        let Some(load) = self.tables.load_in_step(table) else { return Ok(false) };
        load.has_freed_keys |= batch.changes.iter().any(|change| change.old.is_some());
        let rows = batch.changes.iter().filter(|change| change.op == Op::Read).count();
        let (are_new, slice) = (rows > 0 && !load.has_freed_keys, after(batch, None));
        self.tables.cursor(table).into_iter().for_each(|cursor| cursor.rows += rows as u64);
        self.with_rows_out.insert(table.to_owned());
        self.writer.count(slice.as_slice());
        let written = self.writer.write(slice.as_slice(), |sink, slices| {
            if are_new { sink.write_rows(slices) } else { sink.write_to_snapshot(slices) }
        });
        written.map_err(Diagnostic::in_snapshot).map(|()| true)
    }
}
