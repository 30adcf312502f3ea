//! JSON lines in files, each change exactly once.
//!
//! Rows go to hidden files. A commit syncs them, saves the manifest that lists them, and renames them into their
//! tables' folders. After a crash, the files in the manifest are renamed and the other hidden files are deleted.

mod layout;
mod lines;
mod manifest;
mod spool;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use lines::Lines;
pub use manifest::Manifest;
use rustix::fs::Access;
use spool::Spool;

use super::{Feed, Ledger, Portion, Sink};
use crate::config::FileSettings;
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::durable;
use crate::event::{Origin, Relation};
use crate::failpoint::{self, Point};
use crate::format::message::Composer;

pub struct FileSink {
    settings: FileSettings,
    manifest: Manifest,
    spool: Spool,
    composer: Composer,
    buffer: Vec<u8>,
    _lock: File,
}

/// Gives the manifest, if the folder has one.
pub fn check(settings: &FileSettings, feed: Feed<'_>) -> Result<Option<Manifest>> {
    let root = &settings.path;
    let existing = root.ancestors().find(|path| path.exists()).unwrap_or(Path::new("."));
    let usable = match rustix::fs::access(existing, Access::WRITE_OK | Access::EXEC_OK) {
        _ if !existing.is_dir() => Err(io::ErrorKind::NotADirectory.into()),
        access => access.map_err(io::Error::from),
    };
    usable.map_err(|error| failed(root, &error))?;
    match Manifest::load(root)? {
        Some(other) if other.database != feed.database || other.slot != feed.slot => Err(Diagnostic::error(
            Code::SinkInUse,
            format!("{} is written from slot {} of database {}", root.display(), other.slot, other.database),
            "give this sink a folder of its own, or delete the .walmask folder there to take it over",
        )),
        manifest => Ok(manifest),
    }
}

impl FileSink {
    pub fn open(settings: &FileSettings, feed: Feed<'_>) -> Result<Self> {
        let root = &settings.path;
        let private = layout::private(root);
        let lock =
            durable::create_folder(&private, 0o777).and_then(|()| durable::try_lock(&private.join("lock")));
        let lock = lock.map_err(|error| failed(root, &error))?.ok_or_else(|| {
            let message = format!("another sink is writing to {}", root.display());
            Diagnostic::error(
                Code::SinkInUse,
                message,
                "stop the other walmask, or give this sink another path",
            )
        })?;
        let manifest = recover(root, check(settings, feed)?, feed).map_err(|error| failed(root, &error))?;
        let spool = Spool::new(settings, manifest.next_file);
        let composer = Composer::new(feed.database, &settings.messages);
        Ok(Self { settings: settings.clone(), manifest, spool, composer, buffer: Vec::new(), _lock: lock })
    }

    fn append(&mut self, compose: impl FnOnce(&mut Composer, &mut Lines<'_>) -> Result<()>) -> Result<()> {
        let mut lines = Lines::new(&self.settings.path, &mut self.spool, &mut self.buffer);
        compose(&mut self.composer, &mut lines)?;
        lines.finish()
    }

    fn commit_files(&mut self, ledger: &Ledger) -> io::Result<()> {
        self.manifest.files = self.spool.sync()?;
        self.manifest.next_file = self.spool.next_number();
        self.manifest.ledger = ledger.with_unfinished(self.composer.held());
        self.manifest.save(&self.settings.path)?;
        publish(&self.settings.path, &self.manifest)
    }
}

impl Sink for FileSink {
    fn expect_copies(&mut self, relations: &[Arc<Relation>]) -> Result<()> {
        self.composer.expect_copies(relations.len());
        Ok(())
    }

    fn reset(&mut self, relation: &Relation, origin: Origin, _: &Ledger, known: bool) -> Result<()> {
        let root = &self.settings.path;
        let last = layout::last_number(&root.join(layout::table_folder(&relation.name)));
        let had_rows = known || last.map_err(|error| failed(root, &error))?.is_some();
        self.append(|composer, lines| if had_rows { composer.reset(relation, origin, lines) } else { Ok(()) })
    }

    fn end_copy(&mut self) -> Result<()> {
        self.append(|composer, lines| composer.end_copy(lines))
    }

    fn write(&mut self, portions: &[Portion<'_>]) -> Result<()> {
        self.append(|composer, lines| {
            portions.iter().try_for_each(|Portion { batch, changes }| {
                let table = composer.table(batch)?;
                changes.iter().try_for_each(|change| composer.compose(table, batch, change, lines))
            })
        })
    }

    fn commit(&mut self, ledger: &Ledger) -> Result<()> {
        self.commit_files(ledger).map_err(|error| failed(&self.settings.path, &error))
    }

    fn patience(&self) -> Duration {
        if self.spool.has_full_file() { Duration::ZERO } else { self.settings.roll_age }
    }
}

fn recover(root: &Path, manifest: Option<Manifest>, feed: Feed<'_>) -> io::Result<Manifest> {
    let manifest = match manifest {
        Some(manifest) => manifest,
        // New files must sort after any that were written under a manifest that has since been deleted.
        None => {
            let last = fs::read_dir(root)?.try_fold(None, |last: Option<u64>, entry| {
                let entry = entry?;
                let is_table = entry.file_name().as_encoded_bytes().contains(&b'.');
                io::Result::Ok(if is_table { last.max(layout::last_number(&entry.path())?) } else { last })
            })?;
            let (database, slot) = (feed.database.to_owned(), feed.slot.to_owned());
            let next_file = last.unwrap_or(0).saturating_add(1);
            Manifest { database, slot, ledger: Ledger::default(), next_file, files: Vec::new() }
        }
    };
    publish(root, &manifest)?;
    for entry in fs::read_dir(layout::private(root))? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == layout::UNFINISHED_EXTENSION) {
            fs::remove_file(path)?;
        }
    }
    Ok(manifest)
}

/// Moves the committed files into place, in order, unless that was done before.
fn publish(root: &Path, manifest: &Manifest) -> io::Result<()> {
    let mut waiting = Vec::new();
    for file in &manifest.files {
        waiting.extend(layout::unfinished(root, file.number).try_exists()?.then_some(file));
    }
    let new: BTreeSet<_> =
        waiting.iter().map(|file| root.join(&file.folder)).filter(|it| !it.is_dir()).collect();
    new.iter().try_for_each(fs::create_dir)?;
    new.first().map_or(Ok(()), |folder| durable::sync_parent(folder))?;
    for file in waiting {
        fs::rename(layout::unfinished(root, file.number), layout::finished(root, &file.folder, file.number))?;
        failpoint::reach(Point::FilePublished);
    }
    let folders: BTreeSet<_> = manifest.files.iter().map(|file| root.join(&file.folder)).collect();
    let folders: Vec<_> = folders.into_iter().filter(|folder| folder.exists()).collect();
    durable::sync_each(&folders, |folder| File::open(folder)?.sync_all())
}

fn failed(root: &Path, error: &io::Error) -> Diagnostic {
    Diagnostic::io(Code::SinkFailed, "write files in", root, error)
}
