//! Files on a disk, in S3 or in HDFS, each change exactly once.
//!
//! Rows go to hidden files. A commit makes them durable, saves the manifest that lists them, and moves them into their
//! tables' folders. After a crash, the files in the manifest are moved and the other hidden files are deleted.

mod archive;
mod bulk_load;
mod contents;
mod layout;
mod lines;
mod manifest;
mod spool;
mod store;
mod tables;
mod writer;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

pub use archive::Archive;
pub use bulk_load::{FileBulkLoad, existing_data, finish_commit};
use contents::refuse_mixing;
use walmask_core::diagnostic::Result;
use walmask_core::event::{Relation, TableName};
use writer::Writer;

use super::{BatchSlice, Command, Sink, SinkCheckpoint, SinkContext, SnapshotStart};
use crate::postgres::ReplicaPlan;
use crate::settings::FileSettings;

pub struct FileSink {
    writer: Writer,
    archive: Archive,
    roll_age: Duration,
    /// Only for S3 and HDFS, where a commit may rightly take long and each request has a time limit of its own.
    uploading: Option<Arc<AtomicBool>>,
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
        let writer = Writer::new(settings, context.database, archive.spool(settings)?)?;
        let checkpoint = archive.manifest.checkpoint.clone();
        let uploading = settings.is_remote().then(Arc::default);
        Ok((Self { writer, archive, roll_age: settings.roll_age, uploading }, checkpoint))
    }

    fn note_uploading(&self, is_uploading: bool) {
        self.uploading.iter().for_each(|flag| flag.store(is_uploading, Ordering::Relaxed));
    }
}

impl Sink for FileSink {
    fn expect_snapshots(&mut self, relations: &[Arc<Relation>], _: Option<ReplicaPlan>) -> Result<()> {
        self.writer.composer.expect_snapshots(relations);
        Ok(())
    }

    fn begin_snapshot(&mut self, start: SnapshotStart<'_>) -> Result<()> {
        let has_files = self.archive.number_after(&layout::table_folder(&start.relation.name))?;
        let has_old_rows = !start.is_resumed && (start.is_known || has_files);
        if has_old_rows { self.writer.reset(start.relation, start.origin) } else { Ok(()) }
    }

    fn end_rows(&mut self, table: &TableName) -> Result<()> {
        self.writer.end_rows(table)
    }

    fn write(&mut self, slices: &[BatchSlice<'_>]) -> Result<()> {
        slices.iter().try_for_each(|slice| self.writer.write_changes(*slice))
    }

    fn commit(&mut self, checkpoint: &SinkCheckpoint) -> Result<()> {
        self.writer.release_held()?;
        self.writer.end_files()?;
        let files = self.writer.spool.take_ended();
        let checkpoint = checkpoint.clone();
        self.note_uploading(true);
        let done =
            self.archive.stage(&files).and_then(|()| self.archive.commit(files, Vec::new(), checkpoint));
        self.note_uploading(false);
        done
    }

    fn commit_interval(&self) -> Duration {
        if self.writer.spool.has_full_file() { Duration::ZERO } else { self.roll_age }
    }

    fn at_work(&self) -> Option<Arc<AtomicBool>> {
        self.uploading.clone()
    }
}
