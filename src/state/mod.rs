//! The state directory: what was accepted, how far the slot is confirmed, and notes between processes.
//! It holds names, positions, fingerprints and the mapping store, and never a readable value.

mod mappings;
mod notes;
mod resync;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use mappings::MappingsMark;
pub use notes::{Blocked, Receipt, RefusedReload, SinkReceipt};
pub use resync::Resync;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::diagnostic::{Code, Diagnostic, Result};
use crate::durable::{self, Stored};
use crate::event::{Lsn, Oid};
use crate::policy::History;

const LOCK: &str = "lock";
/// `status` takes the lock for an instant, to see whether it is held.
const LOCK_PATIENCE: Duration = Duration::from_secs(1);

/// A file that the state directory has one of.
pub trait StateFile: Stored {
    const NAME: &'static str;
}

/// Which slot the state belongs to, and how far it has been read. It is saved before each confirmation.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Anchor {
    /// New with each slot. Sinks store it, so that they never mistake one slot's positions for another's.
    pub epoch: String,
    pub system_id: String,
    pub timeline: u32,
    /// When the server was started, if it is a standby, whose timeline can change while it is being read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub standby_start: Option<String>,
    pub database: String,
    pub slot: String,
    pub publication: Oid,
    /// `None` while the slot is being created.
    pub confirmed: Option<Lsn>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub landmark: Option<Landmark>,
    /// `None` until a `guarantee` is first used.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mappings: Option<MappingsMark>,
}

/// What the slot gave from `lsn` up to the confirmed place. A server that was restored gives something else there.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Landmark {
    pub lsn: Lsn,
    /// The id and the commit time of its one transaction, which committed at `lsn`.
    pub transaction: Option<(u32, i64)>,
}

impl Stored for Anchor {
    const FORMAT_VERSION: u32 = 1;
}

impl StateFile for Anchor {
    const NAME: &'static str = "position.json";
}

impl Stored for History {
    const FORMAT_VERSION: u32 = 2;

    fn migrate(_version: u32, content: &mut Value) {
        let tables = content.get_mut("tables").and_then(Value::as_array_mut).into_iter().flatten();
        for table in tables.filter_map(Value::as_object_mut) {
            table.insert("compared_null_as_a_value".to_owned(), true.into());
        }
    }
}

impl StateFile for History {
    const NAME: &'static str = "tables.json";
}

/// What `copy` has accepted. It is kept apart, since `run` has its own rows to answer for.
#[derive(Serialize, Deserialize)]
pub struct CopyHistory {
    /// The server and the database that its OIDs are from.
    pub origin: String,
    pub history: History,
}

impl Stored for CopyHistory {
    const FORMAT_VERSION: u32 = History::FORMAT_VERSION;

    fn migrate(version: u32, content: &mut Value) {
        content.get_mut("history").into_iter().for_each(|history| History::migrate(version, history));
    }
}

impl StateFile for CopyHistory {
    const NAME: &'static str = "copied.json";
}

#[derive(Clone)]
pub struct StateDir(PathBuf);

impl StateDir {
    pub fn new(path: &Path) -> Self {
        Self(path.to_owned())
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Creates the directory if need be, and keeps other processes out until the file is dropped.
    pub fn lock(&self) -> Result<File> {
        let deadline = Instant::now() + LOCK_PATIENCE;
        loop {
            let lock =
                durable::create_private_folder(&self.0).and_then(|()| durable::try_lock(&self.0.join(LOCK)));
            match lock.map_err(|error| failed("use the state directory", &self.0, &error))? {
                Some(lock) => return Ok(lock),
                None if Instant::now() < deadline => std::thread::sleep(LOCK_PATIENCE / 20),
                None => {
                    let message = format!("{} and its slot are in use by another walmask", self.0.display());
                    let remedy = "stop that process, or give this one its own [state] dir and slot";
                    return Err(Diagnostic::error(Code::StateInUse, message, remedy));
                }
            }
        }
    }

    pub fn has_mapping_store(&self) -> bool {
        self.0.join(mappings::STORE).exists()
    }

    pub fn is_locked(&self) -> bool {
        File::open(self.0.join(LOCK)).is_ok_and(|file| file.try_lock_shared().is_err())
    }

    pub fn load<T: StateFile>(&self) -> Result<Option<T>> {
        load(&self.0.join(T::NAME))
    }

    pub fn save<T: StateFile>(&self, content: &T) -> Result<()> {
        let path = self.0.join(T::NAME);
        durable::save(&path, content).map_err(|error| failed("write", &path, &error))
    }

    pub fn remove<T: StateFile>(&self) -> Result<()> {
        remove(&self.0.join(T::NAME))
    }

    /// The anchor and the history. Until a slot has been created nothing counts as accepted.
    pub fn load_pipeline(&self) -> Result<(Option<Anchor>, Option<History>)> {
        let (anchor, history) = (self.load::<Anchor>()?, self.load::<History>()?);
        if history.is_none() && anchor.as_ref().is_some_and(|anchor| anchor.confirmed.is_some()) {
            let missing = io::Error::new(io::ErrorKind::InvalidData, "it is missing");
            return Err(failed("read", &self.0.join(History::NAME), &missing));
        }
        Ok((anchor.clone(), history.filter(|_| anchor.is_some())))
    }

    /// Removes walmask's files, and the directory if that leaves it empty: it may hold other things too.
    pub fn erase(&self) -> Result<()> {
        let own = [
            Anchor::NAME,
            History::NAME,
            CopyHistory::NAME,
            Blocked::NAME,
            Receipt::NAME,
            RefusedReload::NAME,
            MappingsMark::NAME,
            mappings::STORE,
            mappings::UNFINISHED_STORE,
            LOCK,
        ];
        let is_own = |name: &str| {
            let name = name.strip_suffix(".new").map_or(name.to_owned(), |stem| format!("{stem}.json"));
            own.contains(&&*name)
                || name.ends_with(".json") && (name.starts_with("sink-") || resync::is_request(&name))
        };
        self.files(is_own)?.iter().try_for_each(|path| remove(path))?;
        let _ = fs::remove_dir(&self.0);
        Ok(())
    }

    fn files(&self, wanted: impl Fn(&str) -> bool) -> Result<Vec<PathBuf>> {
        let entries = match fs::read_dir(&self.0).and_then(Iterator::collect::<io::Result<Vec<_>>>) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            entries => entries.map_err(|error| failed("read", &self.0, &error))?,
        };
        Ok(entries
            .iter()
            .filter(|it| it.file_name().to_str().is_some_and(&wanted))
            .map(|it| it.path())
            .collect())
    }
}

fn load<T: Stored>(path: &Path) -> Result<Option<T>> {
    durable::load(path).map_err(|error| failed("read", path, &error))
}

fn remove(path: &Path) -> Result<()> {
    durable::remove_if_present(path).map_err(|error| failed("remove", path, &error))
}

fn failed(action: &str, path: &Path, error: &io::Error) -> Diagnostic {
    let problem = Diagnostic::io(Code::StateUnusable, action, path, error);
    match error.kind() {
        io::ErrorKind::InvalidData => {
            problem.with_remedy("restore it, or run `walmask teardown` to start afresh")
        }
        _ => problem,
    }
}
