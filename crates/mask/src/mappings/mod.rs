//! The store behind `guarantee`: entries by keyed digest, which are added and never changed.

mod entry;
mod error;
mod file;
mod filter;
mod folder;
mod recent;
mod runs;
mod store;
#[cfg(test)]
mod tests;
mod unrepaired;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub(super) use entry::Id;
pub use folder::{StoreFolder, StoreVersion};
use store::{Store, View};
use walmask_core::diagnostic::Result;

/// In bytes. They bound the store's memory, whatever its size.
#[derive(Clone, Copy)]
struct Limits {
    /// The newest entries.
    recent: usize,
    /// Small runs are merged, in memory, once they add up to this.
    large_run: usize,
    /// The runs' filters, which take 2.5 bytes for each original.
    filters: usize,
}

const LIMITS: Limits = Limits { recent: 6 << 20, large_run: 6 << 20, filters: 26 << 20 };

/// What a command does about an original that the store has no result for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// It gets one for good. Only for the process that holds the state's lock.
    Write,
    /// It gets one as it would for good, but only until this process ends.
    Rehearse,
    /// It gets whatever the mask gives, and nothing is remembered.
    Recall,
}

/// The store of one state directory. It is opened when it is first needed, and again after a failure.
pub struct Mappings {
    /// `None` for a command without a config.
    folder: Option<StoreFolder>,
    access: Access,
    limits: Limits,
    inner: Mutex<Inner>,
}

#[derive(Default)]
struct Inner {
    store: Option<Store>,
    rehearsed: HashMap<Id, Vec<u8>>,
}

/// The entries as they are now. What is put is read back at once, and is durable after [`Mappings::sync`].
pub(super) struct Entries<'a> {
    view: Option<View<'a>>,
    /// `None` where entries go to the store.
    rehearsed: Option<&'a mut HashMap<Id, Vec<u8>>>,
}

impl Mappings {
    pub fn new(folder: Option<StoreFolder>, access: Access) -> Arc<Self> {
        Arc::new(Self { folder, access, limits: LIMITS, inner: Mutex::default() })
    }

    pub(super) fn access(&self) -> Access {
        self.access
    }

    /// Reads the whole store, unless it is open already, and changes no entry.
    ///
    /// # Errors
    /// If it is damaged, or is not the one that the state was used with.
    pub fn check(&self) -> Result<()> {
        self.open(&mut self.lock())
    }

    /// Makes the store ready for a run, creating it if the state has never had one.
    pub fn prepare(&self) -> Result<Option<StoreVersion>> {
        let mut inner = self.lock();
        self.open(&mut inner)?;
        self.create_if_absent(&mut inner)
    }

    /// Removes the store, whatever shape it is in, and begins an empty one.
    pub fn replace(&self) -> Result<Option<StoreVersion>> {
        let mut inner = self.lock();
        inner.store = None;
        self.folder.iter().try_for_each(StoreFolder::remove_store)?;
        self.create_if_absent(&mut inner)
    }

    /// Makes all that was put durable. It costs nothing if that is nothing.
    pub(super) fn sync(&self) -> Result<()> {
        let mut inner = self.lock();
        let synced = inner.store.as_mut().map_or(Ok(()), Store::commit);
        // After a failed write, such as to a full disk, only the file knows what is in it.
        synced.inspect_err(|_| inner.store = None)
    }

    pub(super) fn with_entries<T>(&self, work: impl FnOnce(&mut Entries<'_>) -> T) -> Result<T> {
        let mut inner = self.lock();
        self.open(&mut inner)?;
        let Inner { store, rehearsed } = &mut *inner;
        let rehearsed = (self.access != Access::Write).then_some(rehearsed);
        if let (None, None, Some(folder)) = (&store, &rehearsed, &self.folder) {
            return Err(error::unusable(folder, "is missing"));
        }
        Ok(work(&mut Entries { view: store.as_mut().map(Store::view).transpose()?, rehearsed }))
    }

    fn lock(&self) -> MutexGuard<'_, Inner> {
        self.inner.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn open(&self, inner: &mut Inner) -> Result<()> {
        inner.store.take_if(|store| store.is_outdated());
        let (None, Some(folder)) = (&inner.store, &self.folder) else { return Ok(()) };
        // Read first, because a running pipeline moves the store on before it moves these.
        let noted = folder.saved_version().map_err(error::with_recovery)?;
        let synced = folder.checkpointed_version()?;
        let expected: Vec<_> = noted.into_iter().chain(synced).collect();

        let store = Store::open(folder, self.access == Access::Write, self.limits)?;
        if let Some(why) = mismatch(store.as_ref().map(Store::store_version), &expected) {
            return Err(error::unusable(folder, &why));
        }
        inner.store = store;
        Ok(())
    }

    fn create_if_absent(&self, inner: &mut Inner) -> Result<Option<StoreVersion>> {
        let Some(folder) = &self.folder else { return Ok(None) };
        let store_version = match &mut inner.store {
            Some(store) => store.store_version(),
            absent => absent.insert(Store::create(folder, self.limits)?).store_version(),
        };
        folder.save_version(store_version)?;
        Ok(Some(store_version))
    }
}

/// Why a store is not the one that results were delivered from. It may be ahead of its recorded versions, as after a crash.
fn mismatch(found: Option<StoreVersion>, expected: &[StoreVersion]) -> Option<String> {
    let Some(found) = found else { return (!expected.is_empty()).then(|| "is missing".to_owned()) };
    if expected.iter().any(|store_version| store_version.store != found.store)
        || expected.is_empty() && found.commits > 0
    {
        return Some("belongs to another pipeline".to_owned());
    }
    let commits = expected.iter().map(|store_version| store_version.commits).max()?;
    (found.commits < commits)
        .then(|| format!("is an older copy, with {} of the {commits} commits that were made", found.commits))
}

impl Entries<'_> {
    /// Differs from one store to the next.
    pub fn salt(&self) -> u64 {
        self.view.as_ref().map_or(0, |view| view.store_version.store)
    }

    pub fn get(&self, id: &Id) -> Result<Option<Vec<u8>>> {
        let stored = self.view.as_ref().map_or(Ok(None), |view| view.get(id))?;
        Ok(stored.or_else(|| self.rehearsed.as_ref()?.get(id).cloned()))
    }

    /// `id` must have no entry yet.
    pub fn put(&mut self, id: Id, value: &[u8]) {
        match (&mut self.rehearsed, &mut self.view) {
            (Some(rehearsed), _) => drop(rehearsed.insert(id, value.to_vec())),
            (None, view) => view.iter_mut().for_each(|view| view.put(id, value)),
        }
    }
}

pub(super) use error::unreadable_entry;
