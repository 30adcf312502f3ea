//! What the state knows of the mapping store, by which a lost, older or foreign one is told from the right one.

use std::fs::File;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{StateDir, StateFile, failed, remove};
use crate::diagnostic::Result;
use crate::durable::{self, Stored};

pub(super) const STORE: &str = "mappings.redb";
pub(super) const UNFINISHED_STORE: &str = "mappings.redb-new";

/// Which store it is, and how far it has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct MappingsMark {
    pub store: u64,
    pub commits: u64,
}

impl Stored for MappingsMark {
    const FORMAT_VERSION: u32 = 1;
}

impl StateFile for MappingsMark {
    const NAME: &'static str = "mappings.json";
}

impl MappingsMark {
    pub fn load(state: &StateDir) -> Result<Option<Self>> {
        let _unchanging = File::open(state.0.join(Self::NAME)).inspect(|file| drop(file.lock_shared()));
        state.load()
    }

    /// Notes a commit that the store has synced. This is not synced itself, as it happens once a batch: a power cut
    /// can leave the mark behind the store, which is allowed, and the anchor keeps a synced one.
    pub fn note(&self, state: &StateDir) -> Result<()> {
        let path = state.0.join(Self::NAME);
        durable::overwrite(&path, self).map_err(|error| failed("write", &path, &error))
    }

    /// This mark, or the saved one if the same store has come further since.
    pub fn or_later(self, state: &StateDir) -> Self {
        let saved = Self::load(state).ok().flatten();
        saved.filter(|it| it.store == self.store && it.commits > self.commits).unwrap_or(self)
    }
}

impl StateDir {
    pub fn mappings_path(&self) -> PathBuf {
        self.0.join(STORE)
    }

    /// Where a store is built, so that a crash leaves none by half.
    pub fn unfinished_mappings_path(&self) -> PathBuf {
        self.0.join(UNFINISHED_STORE)
    }

    pub fn remove_mappings(&self) -> Result<()> {
        remove(&self.mappings_path())?;
        self.remove::<MappingsMark>()
    }
}
