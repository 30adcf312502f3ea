//! The redb file, open for one writer or beside one.

use std::fs::{self, OpenOptions};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use redb::backends::FileBackend;
use redb::{
    Builder, ConcurrencyMode, Database, DatabaseError, Error, ReadOnlyDatabase, ReadTransaction,
    ReadableDatabase, WriteTransaction,
};

use super::unrepaired::Unrepaired;

/// Holds the upper branch pages, so that a lookup reads one page or two.
const CACHE_BYTES: usize = 4 << 20;

pub struct StoreFile {
    path: PathBuf,
    /// `None` only while it is dropped.
    handle: Option<Handle>,
    /// The file as this process last left it or saw it.
    stamp: Option<Stamp>,
}

enum Handle {
    Writer(Database),
    /// Follows the writer's commits.
    Reader(ReadOnlyDatabase),
    /// The file that a killed writer left, repaired in memory. It holds until the next writer comes.
    Unrepaired(Database),
}

/// The inode, the length and the time of the last write.
type Stamp = (u64, u64, i64, i64);

fn stamp(path: &Path) -> Option<Stamp> {
    fs::metadata(path).ok().map(|it| (it.ino(), it.len(), it.mtime(), it.mtime_nsec()))
}

fn builder(mode: ConcurrencyMode) -> Builder {
    let mut builder = Builder::new();
    // Otherwise redb trusts the file, and a damaged page could read as one without the entry.
    builder.set_check_integrity_on_open(true).set_cache_size(CACHE_BYTES).set_concurrency_mode(mode);
    builder
}

impl StoreFile {
    /// Makes a closed file, for its owner only, with what `fill` writes.
    pub fn create(
        path: &Path,
        fill: impl FnOnce(&WriteTransaction) -> Result<(), Error>,
    ) -> Result<(), Error> {
        walmask_io::durable::remove_if_present(path)?;
        let file = OpenOptions::new().read(true).write(true).create_new(true).mode(0o600).open(path)?;
        let database = builder(ConcurrencyMode::SingleWriter).create_with_backend(FileBackend::new(file))?;
        let transaction = database.begin_write()?;
        fill(&transaction)?;
        transaction.commit()?;
        Ok(database.close()?)
    }

    pub fn open(path: &Path, writable: bool) -> Result<Self, Error> {
        let (before, shared) = (stamp(path), builder(ConcurrencyMode::SingleWriter));
        let handle = if writable {
            Handle::Writer(shared.open(path)?)
        } else {
            match shared.open_read_only(path) {
                Err(DatabaseError::RepairAborted) => {
                    let private = builder(ConcurrencyMode::ExclusiveWriter);
                    Handle::Unrepaired(private.create_with_backend(Unrepaired::open(path)?)?)
                }
                opened => Handle::Reader(opened?),
            }
        };
        Ok(Self {
            path: path.to_owned(),
            handle: Some(handle),
            stamp: if writable { stamp(path) } else { before },
        })
    }

    /// Whether another program has removed, replaced or written to a file that only this process may write to.
    pub fn is_tampered_with(&self) -> bool {
        matches!(self.handle, Some(Handle::Writer(_))) && stamp(&self.path) != self.stamp
    }

    /// Whether a reader must open the file again to see what is in it now.
    pub fn is_outdated(&self) -> bool {
        matches!(self.handle, Some(Handle::Unrepaired(_))) && stamp(&self.path) != self.stamp
    }

    pub fn read(&self) -> Result<ReadTransaction, Error> {
        Ok(match self.handle.as_ref().ok_or(Error::DatabaseClosed)? {
            Handle::Writer(database) | Handle::Unrepaired(database) => database.begin_read()?,
            Handle::Reader(database) => database.begin_read()?,
        })
    }

    /// Commits and syncs what `change` does.
    pub fn write(
        &mut self,
        change: impl FnOnce(&WriteTransaction) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let Some(Handle::Writer(database)) = &self.handle else {
            return Err(Error::Io(io::ErrorKind::PermissionDenied.into()));
        };
        let written = database.begin_write().map_err(Error::from).and_then(|transaction| {
            change(&transaction)?;
            Ok(transaction.commit()?)
        });
        self.stamp = stamp(&self.path);
        written
    }
}

impl Drop for StoreFile {
    fn drop(&mut self) {
        // Closing writes a header, which would ruin a file that someone has put in this one's place.
        if self.is_tampered_with() {
            std::mem::forget(self.handle.take());
        }
    }
}
