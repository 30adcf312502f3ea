//! The state directory: what was accepted, how far the slot is confirmed, and notes between processes.
//! It holds names, positions, fingerprints and the mapping store, and never a readable value.

mod files;
mod histories;
mod notes;
mod resync;
mod shown;
mod trail;
mod unstreamed;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use files::StateFile;
pub(crate) use files::{CopyAcceptedSchema, LastCommit, SlotCheckpoint};
use histories::Histories;
pub use histories::History;
pub(crate) use notes::SinkReceipt;
pub use notes::{Blocked, Receipt, RefusedReload};
pub use resync::Resync;
pub use shown::Printed;
pub(crate) use shown::{ShownColumns, shown_as_repeating};
pub use trail::{AcceptedChange, AuditTrail, Build, Command, Entry, Event, Line, RunOutcome};
pub(crate) use unstreamed::{InsertStream, Witness, Witnesses};
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::policy::AcceptedSchema;
use walmask_io::durable;
use walmask_io::state_file::{failed, load, remove, save};
use walmask_mask::StoreFolder;

use crate::observe::activity::Activity;

const LOCK: &str = "lock";
/// `status` takes the lock for an instant, to see whether it is held.
const LOCK_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct StateDir(PathBuf, History);

impl StateDir {
    pub fn new(path: &Path) -> Self {
        Self(path.to_owned(), History::default())
    }

    pub(crate) fn with_history(self, history: History) -> Self {
        Self(self.0, history)
    }

    fn path_of<T: StateFile>(&self, history: u32) -> PathBuf {
        match T::NAME.strip_suffix(".json").filter(|_| T::IS_PER_AUDIENCE && history > 0) {
            Some(stem) => self.0.join(format!("{stem}-{history}.json")),
            None => self.0.join(T::NAME),
        }
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Creates the directory if need be, and keeps other processes out until the file is dropped.
    pub(crate) fn lock(&self) -> Result<File> {
        let deadline = Instant::now() + LOCK_TIMEOUT;
        loop {
            let lock =
                durable::create_private_folder(&self.0).and_then(|()| durable::try_lock(&self.0.join(LOCK)));
            match lock.map_err(|error| failed("use the state directory", &self.0, &error))? {
                Some(lock) => return Ok(lock),
                None if Instant::now() < deadline => std::thread::sleep(LOCK_TIMEOUT / 20),
                None => {
                    let message = format!("{} and its slot are in use by another walmask", self.0.display());
                    let remedy = "stop that process, or give this one its own [state] dir and slot";
                    return Err(Diagnostic::error(Code::StateInUse, message, remedy));
                }
            }
        }
    }

    pub(crate) fn mapping_store(&self) -> StoreFolder {
        StoreFolder::new(&self.0, |folder| {
            Ok(Self::new(folder).load::<SlotCheckpoint>()?.and_then(|it| it.mappings))
        })
    }

    /// Whether `copy` has used it and `run` has not.
    pub(crate) fn is_of_copies_only(&self) -> bool {
        let has = |name| self.0.join(name).exists();
        has(CopyAcceptedSchema::NAME) && !has(SlotCheckpoint::NAME) && !has(AcceptedSchema::NAME)
    }

    /// Whether `run` or `copy` has accepted a schema.
    pub(crate) fn has_accepted(&self) -> bool {
        [CopyAcceptedSchema::NAME, AcceptedSchema::NAME].iter().any(|name| self.0.join(name).exists())
    }

    pub fn is_locked(&self) -> bool {
        File::open(self.0.join(LOCK)).is_ok_and(|file| file.try_lock_shared().is_err())
    }

    pub fn load<T: StateFile>(&self) -> Result<Option<T>> {
        self.1.lineage().find_map(|history| load(&self.path_of::<T>(history)).transpose()).transpose()
    }

    /// Never the file of a history that this one has parted from.
    pub(crate) fn load_own<T: StateFile>(&self) -> Result<Option<T>> {
        load(&self.path_of::<T>(self.1.number))
    }

    pub(crate) fn save<T: StateFile>(&self, content: &T) -> Result<()> {
        save(&self.path_of::<T>(self.1.number), content)
    }

    pub(crate) fn remove<T: StateFile>(&self) -> Result<()> {
        remove(&self.path_of::<T>(self.1.number))
    }

    /// What the last run was doing. Nothing depends on it, so one that cannot be read counts as empty.
    pub fn load_activity(&self) -> Activity {
        self.load().ok().flatten().unwrap_or_default()
    }

    /// Does not wait for the disk, since it runs beside the stream as often as each second.
    pub(crate) fn save_activity(&self, activity: &Activity) -> io::Result<()> {
        durable::save_unsynced(&self.0.join(Activity::NAME), activity)
    }

    /// The slot checkpoint and the accepted schema. Until a slot has been created nothing counts as accepted.
    pub fn load_pipeline(&self) -> Result<(Option<SlotCheckpoint>, Option<AcceptedSchema>)> {
        // In the reverse of the order in which a start saves them, so that none seems to be missing meanwhile.
        let (slot_checkpoint, histories) = (self.load::<SlotCheckpoint>()?, self.load::<Histories>()?);
        let has_begun = slot_checkpoint.as_ref().is_some_and(|it| it.confirmed.is_some());
        let mut accepted_schema = None;
        for history in self.1.lineage() {
            let path = self.path_of::<AcceptedSchema>(history);
            accepted_schema = load(&path)?;
            if accepted_schema.is_some() {
                break;
            }
            if has_begun && histories.as_ref().map_or(history == 0, |it| it.has_run(history)) {
                return Err(failed(
                    "read",
                    &path,
                    &io::Error::new(io::ErrorKind::InvalidData, "it is missing"),
                ));
            }
        }
        Ok((slot_checkpoint.clone(), accepted_schema.filter(|_| slot_checkpoint.is_some())))
    }

    /// Removes walmask's files, and the directory if that leaves it empty: it may hold other things too.
    pub(crate) fn erase(&self) -> Result<()> {
        let own = [
            SlotCheckpoint::NAME,
            AcceptedSchema::NAME,
            CopyAcceptedSchema::NAME,
            Activity::NAME,
            Blocked::NAME,
            Receipt::NAME,
            RefusedReload::NAME,
            ShownColumns::NAME,
            InsertStream::NAME,
            Witnesses::NAME,
            Histories::NAME,
            LOCK,
        ];
        let is_own = |name: &str| {
            let name = name.strip_suffix(".new").map_or(name.to_owned(), |stem| format!("{stem}.json"));
            let numbered = name.strip_suffix(".json").and_then(|stem| stem.rsplit_once('-'));
            let of_history = numbered.filter(|(_, number)| number.parse::<u32>().is_ok());
            own.iter().chain(&StoreFolder::FILES).any(|own| *own == name)
                || of_history.is_some_and(|(stem, _)| own.contains(&&*format!("{stem}.json")))
                || name.starts_with("subset-") && name.ends_with(".redb")
                || name.starts_with("sink-") && name.ends_with(".chunk.bin")
                || name.ends_with(".json") && (name.starts_with("sink-") || is_resync_request(&name))
        };
        self.files(|name| is_own(name) || trail::FILES.contains(&name))?
            .iter()
            .try_for_each(|path| remove(path))?;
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

fn is_resync_request(file_name: &str) -> bool {
    file_name.starts_with("resync-") && file_name.ends_with(".json")
}
