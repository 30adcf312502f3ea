//! The file of a sink's subset, which can go back to any version that the sink may have committed.
//!
//! Each update is a version, and logs how to undo it. The sink commits a version with its rows, after it has had that
//! version synced. When the sink opens, the store goes back to the version in its checkpoint.

use std::collections::HashMap;
use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, PoisonError};

use redb::backends::FileBackend;
use redb::{Builder, Database, Durability, Error, ReadableTable, Table, TableDefinition, WriteTransaction};
use walmask_core::checksum::unique_name;
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_io::durable;
use walmask_sink::SubsetVersion;

const FORMAT_VERSION: u64 = 1;
const CACHE_BYTES: usize = 16 << 20;
const ENTRIES: TableDefinition<&[u8], &[u8]> = TableDefinition::new("entries");
/// For each version, the values that it replaced, in order.
const UNDO: TableDefinition<u64, &[u8]> = TableDefinition::new("undo");
/// The format, the store's name and its version.
const HEAD: TableDefinition<(), (u64, &str, u64)> = TableDefinition::new("head");

pub type Stored<T> = std::result::Result<T, Error>;
pub type Pair = (Vec<u8>, Vec<u8>);
type Undo = Vec<(Vec<u8>, Option<Vec<u8>>)>;

pub struct Store {
    path: PathBuf,
    database: Database,
    version: AtomicU64,
    synced: AtomicU64,
    /// The sink will not go back beyond this version.
    committed: AtomicU64,
    /// By table, the snapshots that the sink has come to show since the members last asked.
    shown: Mutex<HashMap<String, u64>>,
    has_failed: AtomicBool,
}

pub struct Transaction<'a> {
    entries: Table<'a, &'static [u8], &'static [u8]>,
    undo: Undo,
    /// The version that it will be.
    pub version: u64,
}

pub fn damaged() -> Error {
    Error::Corrupted("an entry cannot be read".to_owned())
}

impl Store {
    pub fn path(state_dir: &Path, sink: &str) -> PathBuf {
        state_dir.join(format!("subset-{sink}.redb"))
    }

    /// A damaged file is replaced, since a backfill makes up for it.
    pub fn open(path: PathBuf) -> Result<Self> {
        let open = || -> Stored<Database> {
            let mut options = OpenOptions::new();
            let file = options.read(true).write(true).create(true).truncate(false).mode(0o600).open(&path)?;
            let mut builder = Builder::new();
            builder.set_check_integrity_on_open(true).set_cache_size(CACHE_BYTES);
            Ok(builder.create_with_backend(FileBackend::new(file))?)
        };
        let is_damage = |error: &Error| match error {
            Error::Io(error) => {
                matches!(error.kind(), std::io::ErrorKind::InvalidData | std::io::ErrorKind::UnexpectedEof)
            }
            error => matches!(error, Error::Corrupted(_)),
        };
        let database = open().or_else(|error| {
            is_damage(&error).then_some(()).ok_or(error)?;
            durable::remove_if_present(&path)?;
            open()
        });
        let database = database.map_err(|error| failed(&path, &error))?;
        let (version, synced, committed, shown, has_failed) = <_>::default();
        Ok(Self { path, database, version, synced, committed, shown, has_failed })
    }

    /// After an error it must be opened again.
    pub fn has_failed(&self) -> bool {
        self.has_failed.load(Relaxed)
    }

    pub fn version(&self) -> u64 {
        self.version.load(Relaxed)
    }

    fn checked<T>(&self, work: impl FnOnce() -> Stored<T>) -> Result<T> {
        work().map_err(|error| {
            self.has_failed.store(true, Relaxed);
            failed(&self.path, &error)
        })
    }

    /// Goes back to the sink's version, or starts afresh under a new name if it does not have that. `keep` is shown
    /// each new entry that is undone, and may give a key under which its value stays. Also tells whether it had
    /// another version.
    pub fn restore(
        &self,
        wanted: Option<&SubsetVersion>,
        keep: impl Fn(&[u8]) -> Option<Vec<u8>>,
    ) -> Result<(SubsetVersion, bool)> {
        let fresh = SubsetVersion { store: unique_name()?, version: 0, pending_since: None };
        let (restored, had_another) = self.checked(|| {
            let transaction = self.database.begin_write()?;
            let head = transaction.open_table(HEAD)?.get(())?.map(|it| {
                let (format, name, version) = it.value();
                (format, name.to_owned(), version)
            });
            if head.as_ref().is_some_and(|(format, ..)| *format > FORMAT_VERSION) {
                return Err(Error::Corrupted("it is from a newer walmask".to_owned()));
            }
            let had_another = head.as_ref().map(|it| it.2) != wanted.map(|it| it.version);
            let own = head.zip(wanted).filter(|((_, name, _), wanted)| *name == wanted.store);
            let restored = match own {
                Some(((.., version), wanted)) if undo(&transaction, version, wanted.version, keep)? => {
                    wanted.clone()
                }
                _ => {
                    transaction.delete_table(ENTRIES)?;
                    transaction.delete_table(UNDO)?;
                    fresh
                }
            };
            transaction.open_table(HEAD)?.insert((), (FORMAT_VERSION, &*restored.store, restored.version))?;
            transaction.commit()?;
            Ok((restored, had_another))
        })?;
        [&self.version, &self.synced, &self.committed]
            .iter()
            .for_each(|it| it.store(restored.version, Relaxed));
        Ok((restored, had_another))
    }

    /// What `work` writes becomes the next version.
    pub fn update<T>(&self, work: impl FnOnce(&mut Transaction<'_>) -> Stored<T>) -> Result<T> {
        self.checked(|| {
            let mut transaction = self.database.begin_write()?;
            transaction.set_durability(Durability::None)?;
            let version = self.version() + 1;
            let mut own =
                Transaction { entries: transaction.open_table(ENTRIES)?, undo: Vec::new(), version };
            let result = work(&mut own)?;
            let undo = std::mem::take(&mut own.undo);
            drop(own);
            if undo.is_empty() {
                transaction.abort()?;
                return Ok(result);
            }
            transaction
                .open_table(UNDO)?
                .insert(version, &*postcard::to_allocvec(&undo).map_err(|_| damaged())?)?;
            let mut head = transaction.open_table(HEAD)?;
            let name = head.get(())?.ok_or_else(damaged)?.value().1.to_owned();
            head.insert((), (FORMAT_VERSION, &*name, version))?;
            drop(head);
            transaction.commit()?;
            self.version.store(version, Relaxed);
            Ok(result)
        })
    }

    /// Makes sure that a crash leaves this version, or a later one.
    pub fn sync(&self, version: u64) -> Result<()> {
        if self.synced.load(Relaxed) >= version {
            return Ok(());
        }
        self.checked(|| {
            let (transaction, latest) = (self.database.begin_write()?, self.version());
            transaction.open_table(UNDO)?.retain_in(..=self.committed.load(Relaxed), |_, _| false)?;
            transaction.commit()?;
            self.synced.store(latest, Relaxed);
            Ok(())
        })
    }

    pub fn note_committed(&self, version: u64) {
        self.committed.store(version, Relaxed);
    }

    pub fn note_shown(&self, snapshots: impl Iterator<Item = (String, u64)>) {
        self.shown.lock().unwrap_or_else(PoisonError::into_inner).extend(snapshots);
    }

    pub fn take_shown(&self) -> HashMap<String, u64> {
        std::mem::take(&mut self.shown.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

/// Tells whether the log reached back that far.
fn undo(
    transaction: &WriteTransaction,
    from: u64,
    to: u64,
    keep: impl Fn(&[u8]) -> Option<Vec<u8>>,
) -> Stored<bool> {
    let (mut entries, mut log) = (transaction.open_table(ENTRIES)?, transaction.open_table(UNDO)?);
    for version in (to + 1..=from).rev() {
        let Some(undo) = log.remove(version)? else { return Ok(false) };
        for (key, before) in
            postcard::from_bytes::<Undo>(undo.value()).map_err(|_| damaged())?.into_iter().rev()
        {
            if let Some(before) = before {
                entries.insert(&*key, &*before)?;
                continue;
            }
            let value = entries.remove(&*key)?.map(|it| it.value().to_vec());
            if let Some((key, value)) = keep(&key).zip(value) {
                entries.insert(&*key, &*value)?;
            }
        }
    }
    Ok(to <= from)
}

fn failed(path: &Path, error: &Error) -> Diagnostic {
    if let Error::Io(error) = error {
        return Diagnostic::io(Code::StateUnusable, "use", path, error);
    }
    let remedy = "stop walmask and delete that file; the subset is then backfilled";
    Diagnostic::error(Code::StateUnusable, format!("cannot use {}: {error}", path.display()), remedy)
}

impl Transaction<'_> {
    pub fn get(&self, key: &[u8]) -> Stored<Option<Vec<u8>>> {
        Ok(self.entries.get(key)?.map(|value| value.value().to_vec()))
    }

    /// Whether some key begins so.
    pub fn has(&self, prefix: &[u8]) -> Stored<bool> {
        let first = self.entries.range(prefix..)?.next().transpose()?;
        Ok(first.is_some_and(|(key, _)| key.value().starts_with(prefix)))
    }

    /// The first entries whose keys begin so.
    pub fn list(&self, prefix: &[u8], most: usize) -> Stored<Vec<Pair>> {
        let mut found = Vec::new();
        for entry in self.entries.range(prefix..)?.take(most) {
            let (key, value) = entry?;
            if !key.value().starts_with(prefix) {
                break;
            }
            found.push((key.value().to_vec(), value.value().to_vec()));
        }
        Ok(found)
    }

    /// Like [`Self::list`], and removes them.
    pub fn drain(&mut self, prefix: &[u8], most: usize) -> Stored<Vec<Pair>> {
        let found = self.list(prefix, most)?;
        found.iter().try_for_each(|(key, _)| self.remove(key).map(drop))?;
        Ok(found)
    }

    pub fn put(&mut self, key: &[u8], value: &[u8]) -> Stored<()> {
        let before = self.entries.insert(key, value)?.map(|it| it.value().to_vec());
        self.undo.push((key.to_vec(), before));
        Ok(())
    }

    pub fn remove(&mut self, key: &[u8]) -> Stored<Option<Vec<u8>>> {
        let before = self.entries.remove(key)?.map(|it| it.value().to_vec());
        self.undo.extend(before.clone().map(|before| (key.to_vec(), Some(before))));
        Ok(before)
    }

    /// How many entries it has written or removed.
    pub fn writes(&self) -> usize {
        self.undo.len()
    }
}
