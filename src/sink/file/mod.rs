//! Files on a disk or in S3, each change exactly once.
//!
//! Rows go to hidden files. A commit makes them durable, saves the manifest that lists them, and moves them into their
//! tables' folders. After a crash, the files in the manifest are moved and the other hidden files are deleted.

mod archive;
mod contents;
mod extract;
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
use contents::refuse_mixing;
pub use extract::{FileExtract, finish_commit, holdings};
use writer::Writer;

use super::{Command, Feed, Ledger, Portion, Sink};
use crate::config::FileSettings;
use crate::diagnostic::Result;
use crate::event::{Origin, Relation};

pub struct FileSink {
    writer: Writer,
    archive: Archive,
    roll_age: Duration,
    /// Only for S3, where a commit may rightly take long and each request has a time limit of its own.
    uploading: Option<Arc<AtomicBool>>,
}

/// Finds what would keep the sink from opening, and gives what it holds. Which tables a copy that `may_replace` does
/// replace is known only as it opens.
pub fn check(settings: &FileSettings, feed: Feed<'_>, command: Command, may_replace: bool) -> Result<Ledger> {
    let mut archive = Archive::check(settings, feed)?;
    refuse_mixing(&mut archive, settings, command, |_| may_replace)?;
    Ok(archive.manifest.ledger)
}

impl FileSink {
    pub fn open(settings: &FileSettings, feed: Feed<'_>) -> Result<(Self, Ledger)> {
        let mut archive = Archive::take_over(settings, feed)?;
        refuse_mixing(&mut archive, settings, Command::Run, |_| false)?;
        let writer = Writer::new(settings, feed.database, archive.spool(settings)?);
        let ledger = archive.manifest.ledger.clone();
        let uploading = settings.bucket.as_ref().map(|_| Arc::default());
        Ok((Self { writer, archive, roll_age: settings.roll_age, uploading }, ledger))
    }

    fn note_uploading(&self, is_uploading: bool) {
        self.uploading.iter().for_each(|flag| flag.store(is_uploading, Ordering::Relaxed));
    }
}

impl Sink for FileSink {
    fn expect_copies(&mut self, relations: &[Arc<Relation>]) -> Result<()> {
        self.writer.composer.expect_copies(relations.len());
        Ok(())
    }

    fn reset(&mut self, relation: &Relation, origin: Origin, _: &Ledger, known: bool) -> Result<()> {
        let has_files = self.archive.number_after(&layout::table_folder(&relation.name))?;
        if known || has_files { self.writer.reset(relation, origin) } else { Ok(()) }
    }

    fn end_copy(&mut self) -> Result<()> {
        self.writer.end_copy()
    }

    fn write(&mut self, portions: &[Portion<'_>]) -> Result<()> {
        portions.iter().try_for_each(|portion| self.writer.write_changes(*portion))
    }

    fn commit(&mut self, ledger: &Ledger) -> Result<()> {
        self.writer.end_files()?;
        let files = self.writer.spool.take_ended();
        let ledger = ledger.with_unfinished(self.writer.composer.held());
        self.note_uploading(true);
        let done = self.archive.stage(&files).and_then(|()| self.archive.commit(files, Vec::new(), ledger));
        self.note_uploading(false);
        done
    }

    fn patience(&self) -> Duration {
        if self.writer.spool.has_full_file() { Duration::ZERO } else { self.roll_age }
    }

    fn at_work(&self) -> Option<Arc<AtomicBool>> {
        self.uploading.clone()
    }
}
