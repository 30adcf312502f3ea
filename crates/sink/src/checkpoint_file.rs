//! The checkpoint of a sink that has no place for it beside its data. It is saved in the state once the data is out,
//! so a crash between the two sends some of the data again.

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::stored::Stored;
use walmask_io::durable;

use super::table_list::SavedList;
use super::{SinkCheckpoint, TableSync};

/// Where a sink's messages go. What a checkpoint says was sent holds only there.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Destination {
    StandardOutput,
    Kafka {
        /// The cluster's id, if its brokers give one.
        cluster: Option<String>,
        /// The template, filled in for a table that stands for any.
        topic: String,
    },
}

impl Destination {
    fn differs_from(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Kafka { cluster, topic }, Self::Kafka { cluster: its_cluster, topic: its_topic }) => {
                topic != its_topic || cluster.as_ref().zip(its_cluster.as_ref()).is_some_and(|(a, b)| a != b)
            }
            _ => self != other,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Saved {
    #[serde(flatten)]
    pub checkpoint: SinkCheckpoint,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub destination: Option<Destination>,
    /// Names the [`crate::table_list::TableList`] that has the rest of the checkpoint's tables.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub table_list: Option<String>,
    /// The topic that got this checkpoint first, and may have a later one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub copy_of: Option<String>,
}

impl Stored for Saved {
    /// Version 1 has no `table_list`.
    const FORMAT_VERSION: u32 = 2;
}

#[derive(Clone)]
pub struct CheckpointFile {
    sink: String,
    path: PathBuf,
    pub destination: Destination,
    copy_of: Option<String>,
    /// Whether a checkpoint that names no destination is known to belong to a different one.
    is_unnamed_elsewhere: bool,
    /// That of the last checkpoint that this process saved.
    tables: Option<SavedList>,
}

fn path(sink: &str, state_dir: &Path) -> PathBuf {
    state_dir.join(format!("sink-{sink}.json"))
}

fn list_path(path: &Path, name: &str) -> PathBuf {
    path.with_extension(format!("tables-{name}.json"))
}

fn load<T: Stored>(path: &Path) -> Result<Option<T>> {
    durable::load(path).map_err(|error| Diagnostic::io(Code::StateUnusable, "read", path, &error))
}

fn write<T: Stored>(path: &Path, content: &T) -> Result<()> {
    durable::save(path, content).map_err(|error| Diagnostic::io(Code::StateUnusable, "write", path, &error))
}

/// With the whole checkpoint.
fn read(path: &Path) -> Result<Option<Saved>> {
    let mut missing = None;
    loop {
        let Some(mut saved) = load::<Saved>(path)? else { return Ok(None) };
        let Some(name) = saved.table_list.clone() else { return Ok(Some(saved)) };
        let list_path = list_path(path, &name);
        if let Some(list) = load(&list_path)? {
            SavedList::join(name, list, &mut saved.checkpoint);
            return Ok(Some(saved));
        }
        // A writer may have just replaced it.
        if missing.replace(name.clone()) == Some(name) {
            let remedy =
                format!("restore it, or delete {} to have every table copied afresh", path.display());
            let error = io::ErrorKind::NotFound.into();
            return Err(Diagnostic::io(Code::StateUnusable, "read", &list_path, &error).with_remedy(remedy));
        }
    }
}

/// Removes the lists of the checkpoint at `path`, but for the one that it names.
fn remove_lists(path: &Path, kept: Option<&str>) -> io::Result<()> {
    let name = |path: PathBuf| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let (start, kept) = (name(path.with_extension("tables-")), kept.map(|it| name(list_path(path, it))));
    for file in fs::read_dir(path.parent().unwrap_or(path))? {
        let file = name(file?.path());
        if file.starts_with(&start) && Some(&file) != kept.as_ref() {
            durable::remove_if_present(&path.with_file_name(file))?;
        }
    }
    Ok(())
}

impl CheckpointFile {
    /// What was last saved, for whatever destination.
    pub fn read(sink: &str, state_dir: &Path) -> Result<SinkCheckpoint> {
        Ok(read(&path(sink, state_dir))?.map(|saved| saved.checkpoint).unwrap_or_default())
    }

    pub fn of(sink: &str, state_dir: &Path, destination: Destination) -> Self {
        Self {
            sink: sink.to_owned(),
            path: path(sink, state_dir),
            destination,
            copy_of: None,
            is_unnamed_elsewhere: false,
            tables: None,
        }
    }

    /// An older release saved no destination. For such a checkpoint, `is_elsewhere` tells whether it is of another.
    pub fn with_unnamed_destination(
        self,
        is_elsewhere: impl FnOnce(&SinkCheckpoint) -> bool,
    ) -> Result<Self> {
        let unnamed = read(&self.path)?.filter(|saved| saved.destination.is_none());
        Ok(Self {
            is_unnamed_elsewhere: unnamed.is_some_and(|saved| is_elsewhere(&saved.checkpoint)),
            ..self
        })
    }

    /// What the destination holds.
    pub fn load(&self) -> Result<SinkCheckpoint> {
        Ok(read(&self.path)?.map(|saved| self.held(saved)).unwrap_or_default())
    }

    /// The same, for a sink that commits its checkpoints to a topic from now on. `committed` is that topic's last, which
    /// is out of date if the sink has run without it since.
    pub fn load_as_copy_of(&mut self, topic: String, committed: Option<Saved>) -> Result<SinkCheckpoint> {
        self.copy_of = Some(topic);
        let latest = match read(&self.path)? {
            Some(saved) if saved.copy_of != self.copy_of => Some(saved),
            copy => committed.or(copy),
        };
        Ok(latest.map(|saved| self.held(saved)).unwrap_or_default())
    }

    /// Loads it, and records the destination before anything is sent there.
    pub fn take_over(&mut self) -> Result<SinkCheckpoint> {
        let Some(saved) = read(&self.path)? else { return Ok(SinkCheckpoint::default()) };
        if self.has_moved(&saved) {
            tracing::info!("sink {} has a new destination, which holds none of its copies", self.sink);
        }
        let is_recorded = saved.destination.as_ref() == Some(&self.destination) && saved.copy_of.is_none();
        let checkpoint = self.held(saved);
        if is_recorded { Ok(checkpoint) } else { self.save(&checkpoint).map(|()| checkpoint) }
    }

    pub fn save(&mut self, checkpoint: &SinkCheckpoint) -> Result<()> {
        let (path, replaced) = (&self.path, self.tables.as_ref().map(|tables| tables.name.clone()));
        let tables = self.tables.get_or_insert_default();
        let checkpoint = tables.split(checkpoint, |name, list| write(&list_path(path, name), list))?;
        let (destination, table_list) = (Some(self.destination.clone()), tables.name.clone());
        write(path, &Saved { checkpoint, destination, table_list, copy_of: self.copy_of.clone() })?;
        if replaced.as_ref() == Some(&tables.name) {
            return Ok(());
        }
        remove_lists(path, tables.name.as_deref())
            .map_err(|error| Diagnostic::io(Code::StateUnusable, "remove the old lists of", path, &error))
    }

    fn has_moved(&self, saved: &Saved) -> bool {
        let earlier = saved.destination.as_ref();
        earlier.map_or(self.is_unnamed_elsewhere, |earlier| earlier.differs_from(&self.destination))
    }

    fn held(&self, saved: Saved) -> SinkCheckpoint {
        let (has_moved, mut checkpoint) = (self.has_moved(&saved), saved.checkpoint);
        if has_moved {
            checkpoint.cursors.clear();
            if checkpoint.is_of_a_copy() {
                checkpoint.tables.clear();
            }
            // The tables stay listed, as in a resync, so the changes up to the new snapshot are still sent. The new
            // topics may be mirrors of the old ones.
            checkpoint.tables.values_mut().for_each(|sync| *sync = TableSync::default());
        }
        checkpoint
    }
}
