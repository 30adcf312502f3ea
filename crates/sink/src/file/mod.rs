//! Files on a disk, in S3 or in HDFS, each change exactly once.
//!
//! Rows go to hidden files. A commit makes them durable, saves the manifest that lists them, and moves them into their
//! tables' folders. After a crash, the files in the manifest are moved and the other hidden files are deleted.

mod archive;
mod bulk_load;
mod committer;
mod contents;
mod index;
mod layout;
mod lines;
mod manifest;
mod roll;
mod shape;
mod spool;
mod store;
mod tables;
pub mod views;
mod writer;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

pub use archive::Archive;
pub use bulk_load::{FileBulkLoad, existing_data, finish_commit};
use committer::Committer;
use contents::refuse_mixing;
use index::Beginning;
pub(crate) use layout::DATE_COLUMN;
use roll::Roll;
use walmask_core::diagnostic::Result;
use walmask_core::event::{Relation, TableName};
use writer::Writer;

use super::{BatchSlice, Command, Sink, SinkCheckpoint, SinkContext, SnapshotStart};
use crate::postgres::ReplicaPlan;
use crate::settings::FileSettings;

pub struct FileSink {
    writer: Writer,
    committer: Committer,
    roll: Roll,
    /// The tables that it gets, as it was last told.
    delivered: Option<BTreeSet<TableName>>,
}

/// Finds what would keep the sink from opening, and gives what it holds. Which tables a copy that `may_replace` does
/// replace is known only as it opens.
pub fn check(
    settings: &FileSettings,
    context: SinkContext<'_>,
    command: Command,
    may_replace: bool,
) -> Result<SinkCheckpoint> {
    let mut archive = Archive::check(settings, context)?;
    refuse_mixing(&mut archive, settings, command, |_| may_replace)?;
    Ok(archive.manifest.checkpoint)
}

impl FileSink {
    pub fn open(settings: &FileSettings, context: SinkContext<'_>) -> Result<(Self, SinkCheckpoint)> {
        let mut archive = Archive::take_over(settings, context)?;
        refuse_mixing(&mut archive, settings, Command::Run, |_| false)?;
        let writer = Writer::new(settings, context.database, &mut archive, Command::Run)?;
        let checkpoint = archive.manifest.checkpoint.clone();
        let committer = Committer::new(archive, settings.is_remote());
        Ok((Self { writer, committer, roll: Roll::new(settings.roll_age), delivered: None }, checkpoint))
    }
}

impl Sink for FileSink {
    fn expect_snapshots(&mut self, relations: &[Arc<Relation>], _: Option<ReplicaPlan>) -> Result<()> {
        self.writer.composer.expect_snapshots(relations);
        self.roll.expect(relations.iter().map(|relation| relation.name.clone()));
        Ok(())
    }

    fn note_tables(&mut self, live: &[Arc<Relation>], all: BTreeSet<TableName>) -> Result<bool> {
        let mut has_news = self.delivered.as_ref() != Some(&all);
        if has_news {
            (self.writer.notes.delivered, self.delivered) = (Some(all.clone()), Some(all));
        }
        for relation in live {
            has_news |= self.writer.reshape(relation)?;
        }
        Ok(has_news)
    }

    fn begin_snapshot(&mut self, start: SnapshotStart<'_>) -> Result<()> {
        let has_files =
            self.committer.archive()?.number_after(&layout::table_folder(&start.relation.name))?;
        if start.is_resumed {
            return Ok(());
        }
        // Even if this sink knows the table, another layout of shards may have written it since.
        if has_files {
            self.writer.skip_unknown_seqs();
        }
        self.delivered.iter_mut().for_each(|all| all.extend([start.relation.name.clone()]));
        self.writer.start(start.relation, Beginning::Whole)?;
        if start.is_known || has_files { self.writer.reset(start.relation, start.origin) } else { Ok(()) }
    }

    fn switch(&mut self, whole: &[TableName]) -> Result<Vec<TableName>> {
        self.roll.note_ended(whole);
        self.writer.notes.ended.extend(whole.iter().cloned());
        Ok(whole.to_vec())
    }

    fn end_rows(&mut self, table: &TableName) -> Result<()> {
        self.writer.end_rows(table)
    }

    fn write(&mut self, slices: &[BatchSlice<'_>]) -> Result<()> {
        self.roll.note_rows();
        slices.iter().try_for_each(|slice| self.writer.write_slice(*slice))
    }

    fn commit(&mut self, checkpoint: &SinkCheckpoint) -> Result<()> {
        self.writer.release_held()?;
        self.writer.end_files()?;
        let files = self.writer.spool.take_ended();
        let (notes, checkpoint) = (std::mem::take(&mut self.writer.notes), checkpoint.clone());
        let last_seq = self.writer.last_seq.unwrap_or_default();
        self.roll.note_commit(Instant::now());
        self.committer.start(move |archive| {
            archive.manifest.last_seq = last_seq;
            archive.stage(&files)?;
            archive.commit((files, notes), Vec::new(), checkpoint)
        })
    }

    fn finish_commit(&mut self, waits: bool) -> Result<bool> {
        self.committer.finish(waits)
    }

    fn commit_interval(&self) -> Duration {
        if self.writer.spool.is_full() { Duration::ZERO } else { self.roll.interval(Instant::now()) }
    }

    fn at_work(&self) -> Option<Arc<AtomicBool>> {
        self.committer.uploading.clone()
    }
}
