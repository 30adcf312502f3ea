//! The stored format: a header, a tree of entries, and a journal of the newest ones.

use std::{fs, io};

use redb::{Error, ReadOnlyTable, ReadTransaction, ReadableTable, TableDefinition, WriteTransaction};

use super::Id;
use super::error::{diagnose, unusable};
use super::file::StoreFile;
use super::recent::{JournalKey, Recent};
use crate::diagnostic::Result;
use crate::durable;
use crate::state::{MappingsMark, StateDir};

const FORMAT_VERSION: u64 = 1;
pub(super) const HEADER: TableDefinition<'_, &str, u64> = TableDefinition::new("header");
const TREE: TableDefinition<'_, &Id, &[u8]> = TableDefinition::new("entries");
const JOURNAL: TableDefinition<'_, JournalKey, &[u8]> = TableDefinition::new("journal");

pub struct Store {
    state: StateDir,
    file: StoreFile,
    mark: MappingsMark,
    recent: Recent,
    /// The commit that `recent` is up to date with.
    followed: Option<u64>,
}

/// The store at one commit, with what was put since.
pub struct View<'a> {
    pub mark: MappingsMark,
    state: &'a StateDir,
    tree: ReadOnlyTable<&'static Id, &'static [u8]>,
    recent: &'a mut Recent,
}

fn read_header(transaction: &ReadTransaction, name: &str) -> Result<u64, Error> {
    Ok(transaction.open_table(HEADER)?.get(name)?.ok_or(Error::Corrupted(String::new()))?.value())
}

fn read_mark(transaction: &ReadTransaction) -> Result<MappingsMark, Error> {
    Ok(MappingsMark {
        store: read_header(transaction, "store")?,
        commits: read_header(transaction, "commits")?,
    })
}

fn write_header(transaction: &WriteTransaction, mark: MappingsMark) -> Result<(), Error> {
    let mut header = transaction.open_table(HEADER)?;
    for (name, value) in
        [("format_version", FORMAT_VERSION), ("store", mark.store), ("commits", mark.commits)]
    {
        header.insert(name, value)?;
    }
    Ok(())
}

impl Store {
    pub fn create(state: &StateDir) -> Result<Self> {
        let create = || {
            // Small enough for every JSON reader to hold exactly.
            let store = getrandom::u64().map_err(|error| io::Error::other(error.to_string()))? >> 11;
            let (unfinished, path) = (state.unfinished_mappings_path(), state.mappings_path());
            StoreFile::create(&unfinished, |transaction| {
                transaction.open_table(TREE)?;
                transaction.open_table(JOURNAL)?;
                write_header(transaction, MappingsMark { store, commits: 0 })
            })?;
            fs::rename(unfinished, &path)?;
            Ok::<_, Error>(durable::sync_parent(&path)?)
        };
        create().map_err(|error| diagnose(state, error))?;
        Self::open(state, true)?.ok_or_else(|| unusable(state, "is missing"))
    }

    /// Gives `None` if there is no such file.
    pub fn open(state: &StateDir, writable: bool) -> Result<Option<Self>> {
        let failed = |error: Error| diagnose(state, error);
        let file = match StoreFile::open(&state.mappings_path(), writable) {
            Err(Error::Io(error)) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened.map_err(failed)?,
        };
        let transaction = file.read().map_err(failed)?;
        let version = read_header(&transaction, "format_version").map_err(failed)?;
        if version != FORMAT_VERSION {
            let why = format!("has format version {version}, which only a newer walmask reads");
            return Err(unusable(state, &why).with_remedy("run the walmask that wrote it"));
        }
        let mark = read_mark(&transaction).map_err(failed)?;
        Ok(Some(Self { state: state.clone(), file, mark, recent: Recent::default(), followed: None }))
    }

    pub fn mark(&self) -> MappingsMark {
        self.mark
    }

    pub fn is_outdated(&self) -> bool {
        self.file.is_outdated()
    }

    fn refuse_tampering(&self) -> Result<()> {
        if self.file.is_tampered_with() {
            return Err(unusable(&self.state, "was removed or changed by another program"));
        }
        Ok(())
    }

    /// A view keeps the writer from reusing pages, so it should last no longer than a batch.
    pub fn view(&mut self) -> Result<View<'_>> {
        self.refuse_tampering()?;
        let tree = self.catch_up().map_err(|error| diagnose(&self.state, error))?;
        Ok(View { mark: self.mark, state: &self.state, tree, recent: &mut self.recent })
    }

    fn catch_up(&mut self) -> Result<ReadOnlyTable<&'static Id, &'static [u8]>, Error> {
        let transaction = self.file.read()?;
        self.mark = read_mark(&transaction)?;
        if self.followed != Some(self.mark.commits) {
            self.recent.follow(&transaction.open_table(JOURNAL)?)?;
            self.followed = Some(self.mark.commits);
        }
        Ok(transaction.open_table(TREE)?)
    }

    /// Syncs what was put, and leaves at most `recent_bytes` in memory. After an error the store must be dropped.
    pub fn commit(&mut self, recent_bytes: usize) -> Result<()> {
        if self.recent.is_journaled() {
            return Ok(());
        }
        self.refuse_tampering()?;
        let mark = MappingsMark { commits: self.mark.commits + 1, ..self.mark };
        let written = self.file.write(|transaction| {
            let (mut journal, mut tree) = (transaction.open_table(JOURNAL)?, transaction.open_table(TREE)?);
            self.recent.save(mark.commits, recent_bytes, &mut journal, &mut tree)?;
            write_header(transaction, mark)
        });
        written.map_err(|error| diagnose(&self.state, error))?;
        (self.mark, self.followed) = (mark, Some(mark.commits));
        mark.note(&self.state)
    }
}

impl View<'_> {
    pub fn get(&self, id: &Id) -> Result<Option<Vec<u8>>> {
        if let Some(value) = self.recent.get(id) {
            return Ok(Some(value.to_vec()));
        }
        let found = self.tree.get(id).map_err(|error| diagnose(self.state, error))?;
        Ok(found.map(|value| value.value().to_vec()))
    }

    pub fn put(&mut self, id: Id, value: &[u8]) {
        self.recent.put(id, value);
    }
}
