//! The stored format: a header, a journal of the newest entries, sorted runs of older ones, and a tree of the oldest.

use std::{fs, io};

use redb::{
    Error, ReadOnlyTable, ReadTransaction, ReadableTable, TableDefinition, TableError, WriteTransaction,
};
use walmask_core::diagnostic::Result;
use walmask_io::durable;

use super::Limits;
use super::entry::Id;
use super::error::{diagnose, unusable};
use super::file::StoreFile;
use super::folder::{StoreFolder, StoreVersion};
use super::recent::{JournalKey, Recent};
use super::runs::{BlockKey, Runs};

/// Version 1 has no table of runs. Its first commit here adds that.
const FORMAT_VERSION: u64 = 2;
pub(super) const HEADER: TableDefinition<'_, &str, u64> = TableDefinition::new("header");
pub(super) const TREE: TableDefinition<'_, &Id, &[u8]> = TableDefinition::new("entries");
const JOURNAL: TableDefinition<'_, JournalKey, &[u8]> = TableDefinition::new("journal");
const BLOCKS: TableDefinition<'_, BlockKey, &[u8]> = TableDefinition::new("runs");

pub struct Store {
    folder: StoreFolder,
    file: StoreFile,
    store_version: StoreVersion,
    limits: Limits,
    recent: Recent,
    runs: Runs,
    /// The commit that `recent` and `runs` are up to date with.
    followed: Option<u64>,
}

/// The store at one commit, with what was put since.
pub struct View<'a> {
    pub store_version: StoreVersion,
    folder: &'a StoreFolder,
    tables: Tables,
    recent: &'a mut Recent,
    runs: &'a Runs,
}

struct Tables {
    blocks: Option<ReadOnlyTable<BlockKey, &'static [u8]>>,
    tree: ReadOnlyTable<&'static Id, &'static [u8]>,
}

fn read_header(transaction: &ReadTransaction, name: &str) -> Result<u64, Error> {
    Ok(transaction.open_table(HEADER)?.get(name)?.ok_or(Error::Corrupted(String::new()))?.value())
}

fn read_version(transaction: &ReadTransaction) -> Result<StoreVersion, Error> {
    Ok(StoreVersion {
        store: read_header(transaction, "store")?,
        commits: read_header(transaction, "commits")?,
    })
}

fn write_header(transaction: &WriteTransaction, store_version: StoreVersion) -> Result<(), Error> {
    let mut header = transaction.open_table(HEADER)?;
    for (name, value) in [
        ("format_version", FORMAT_VERSION),
        ("store", store_version.store),
        ("commits", store_version.commits),
    ] {
        header.insert(name, value)?;
    }
    Ok(())
}

impl Store {
    pub fn create(folder: &StoreFolder, limits: Limits) -> Result<Self> {
        let create = || {
            // Small enough for every JSON reader to hold exactly.
            let store = getrandom::u64().map_err(|error| io::Error::other(error.to_string()))? >> 11;
            let (unfinished, path) = (folder.unfinished_path(), folder.store_path());
            StoreFile::create(&unfinished, |transaction| {
                transaction.open_table(TREE)?;
                transaction.open_table(JOURNAL)?;
                write_header(transaction, StoreVersion { store, commits: 0 })
            })?;
            fs::rename(unfinished, &path)?;
            Ok::<_, Error>(durable::sync_parent(&path)?)
        };
        create().map_err(|error| diagnose(folder, error))?;
        Self::open(folder, true, limits)?.ok_or_else(|| unusable(folder, "is missing"))
    }

    /// Gives `None` if there is no such file.
    pub fn open(folder: &StoreFolder, writable: bool, limits: Limits) -> Result<Option<Self>> {
        let failed = |error: Error| diagnose(folder, error);
        let file = match StoreFile::open(&folder.store_path(), writable) {
            Err(Error::Io(error)) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened.map_err(failed)?,
        };
        let transaction = file.read().map_err(failed)?;
        let version = read_header(&transaction, "format_version").map_err(failed)?;
        if !(1..=FORMAT_VERSION).contains(&version) {
            let why = format!("has format version {version}, which only a newer walmask reads");
            return Err(unusable(folder, &why).with_remedy("run the walmask that wrote it"));
        }
        let store_version = read_version(&transaction).map_err(failed)?;
        Ok(Some(Self {
            folder: folder.clone(),
            file,
            store_version,
            limits,
            recent: Recent::default(),
            runs: Runs::default(),
            followed: None,
        }))
    }

    pub fn store_version(&self) -> StoreVersion {
        self.store_version
    }

    pub fn is_outdated(&self) -> bool {
        self.file.is_outdated()
    }

    fn refuse_tampering(&self) -> Result<()> {
        if self.file.is_tampered_with() {
            return Err(unusable(&self.folder, "was removed or changed by another program"));
        }
        Ok(())
    }

    /// A view keeps the writer from reusing pages, so it should last no longer than a batch.
    pub fn view(&mut self) -> Result<View<'_>> {
        self.refuse_tampering()?;
        let tables = self.catch_up().map_err(|error| diagnose(&self.folder, error))?;
        Ok(View {
            store_version: self.store_version,
            folder: &self.folder,
            tables,
            recent: &mut self.recent,
            runs: &self.runs,
        })
    }

    fn catch_up(&mut self) -> Result<Tables, Error> {
        let transaction = self.file.read()?;
        self.store_version = read_version(&transaction)?;
        let blocks = match transaction.open_table(BLOCKS) {
            Err(TableError::TableDoesNotExist(_)) => None,
            blocks => Some(blocks?),
        };
        if self.followed != Some(self.store_version.commits) {
            self.recent.follow(&transaction.open_table(JOURNAL)?)?;
            blocks.iter().try_for_each(|blocks| self.runs.follow(blocks, self.limits))?;
            self.followed = Some(self.store_version.commits);
        }
        Ok(Tables { blocks, tree: transaction.open_table(TREE)? })
    }

    /// Syncs what was put. After an error the store must be dropped.
    pub fn commit(&mut self) -> Result<()> {
        if self.recent.is_journaled() {
            return Ok(());
        }
        self.refuse_tampering()?;
        let store_version = StoreVersion { commits: self.store_version.commits + 1, ..self.store_version };
        let written = self.file.write(|transaction| {
            let (mut journal, mut tree) = (transaction.open_table(JOURNAL)?, transaction.open_table(TREE)?);
            let (mut blocks, commit) = (transaction.open_table(BLOCKS)?, store_version.commits);
            while let Some((shard, packed)) = self.recent.take_excess(self.limits.recent, &mut journal)? {
                // Twice as much leaves as comes, so the filters soon fit again.
                self.runs.trim(2 * packed.len(), &mut blocks, &mut tree, self.limits)?;
                self.runs.add((shard, commit), packed, &mut blocks, self.limits)?;
            }
            self.recent.save(commit, &mut journal)?;
            write_header(transaction, store_version)
        });
        written.map_err(|error| diagnose(&self.folder, error))?;
        (self.store_version, self.followed) = (store_version, Some(store_version.commits));
        self.folder.note_version(store_version)
    }
}

impl View<'_> {
    pub fn get(&self, id: &Id) -> Result<Option<Vec<u8>>> {
        if let Some(value) = self.recent.get(id) {
            return Ok(Some(value.to_vec()));
        }
        let Tables { blocks, tree } = &self.tables;
        let stored = || match blocks.as_ref().map_or(Ok(None), |blocks| self.runs.get(blocks, id))? {
            None => Ok::<_, Error>(tree.get(id)?.map(|value| value.value().to_vec())),
            found => Ok(found),
        };
        stored().map_err(|error| diagnose(self.folder, error))
    }

    pub fn put(&mut self, id: Id, value: &[u8]) {
        self.recent.put(id, value);
    }
}
