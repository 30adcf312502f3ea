//! The checkpoint of a sink that has no place for it beside its data. It is saved in the state once the data is out,
//! so a crash between the two sends some of the data again.

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::TableName;
use walmask_core::stored::Stored;
use walmask_io::durable;

use super::settings::TopicTemplate;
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
        self != other && (self.pattern() != other.pattern() || !self.shares_cluster_with(other))
    }

    fn shares_cluster_with(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Kafka { cluster, .. }, Self::Kafka { cluster: its_cluster, .. }) => {
                cluster.as_ref().zip(its_cluster.as_ref()).is_none_or(|(a, b)| a == b)
            }
            _ => false,
        }
    }

    fn pattern(&self) -> Option<&str> {
        if let Self::Kafka { topic, .. } = self { Some(topic) } else { None }
    }
}

/// What has become of one table's destination.
#[derive(Clone, Copy, PartialEq)]
enum Move {
    None,
    /// It stays listed, as in a resync, so the changes up to its new snapshot are still sent. The new topics may be
    /// mirrors of the old ones.
    WithSink,
    /// By `topics`. It gets a first copy, and none of the changes from before it, whose columns may be the ones that
    /// the new topic is meant to leave behind.
    Alone,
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
    /// A Kafka sink's `topic` and `topics`.
    topics: Option<TopicTemplate>,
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
            topics: None,
            copy_of: None,
            is_unnamed_elsewhere: false,
            tables: None,
        }
    }

    pub fn with_topics(self, topics: TopicTemplate) -> Self {
        Self { topics: Some(topics), ..self }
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
            tracing::info!(
                "sink {} has a new destination, so the tables that move there are copied afresh",
                self.sink
            );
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

    /// `former` is the table's entry in `topics` when the checkpoint was saved.
    fn move_of(&self, saved: &Saved, name: &str, former: Option<&str>) -> Move {
        let has_moved = self.has_moved(saved);
        let with_sink = if has_moved { Move::WithSink } else { Move::None };
        let Some((topics, table)) = self.topics.as_ref().zip(TableName::from_shown(name)) else {
            return with_sink;
        };
        let is_same_topic = saved.destination.as_ref().is_some_and(|earlier| {
            let shared = || Some(TopicTemplate::label_of_pattern(earlier.pattern()?, &table));
            has_moved
                && earlier.shares_cluster_with(&self.destination)
                && former.map(str::to_owned).or_else(shared) == Some(topics.label(&table))
        });
        match () {
            () if is_same_topic => Move::None,
            () if former == topics.own_label(&table).as_deref() => with_sink,
            () => Move::Alone,
        }
    }

    fn held(&self, mut saved: Saved) -> SinkCheckpoint {
        let mut checkpoint = std::mem::take(&mut saved.checkpoint);
        let (is_of_a_copy, mut cursors) =
            (checkpoint.is_of_a_copy(), std::mem::take(&mut checkpoint.cursors));
        if self.has_moved(&saved) {
            cursors.retain(|name, _| checkpoint.tables.contains_key(name));
        }
        checkpoint.tables.retain(|name, sync| {
            let moved =
                self.move_of(&saved, name, sync.notes.as_ref().and_then(|it| it.own_topic.as_deref()));
            if moved != Move::None {
                *sync = TableSync::default();
                cursors.remove(name);
            }
            let own_topic = self.topics.as_ref().and_then(|it| it.own_label(&TableName::from_shown(name)?));
            if own_topic.is_some() || sync.notes.is_some() {
                sync.notes.get_or_insert_default().own_topic = own_topic;
            }
            moved == Move::None || moved == Move::WithSink && !is_of_a_copy
        });
        SinkCheckpoint { cursors, ..checkpoint }
    }
}

#[cfg(test)]
mod tests {
    use walmask_core::event::Lsn;
    use walmask_core::policy::TablePattern;

    use super::*;

    /// A cluster, `topic`, and the table's entry in `topics`.
    type Settings = (&'static str, &'static str, Option<&'static str>);

    fn file((cluster, topic, own): Settings) -> CheckpointFile {
        let template = |text| TopicTemplate::parse(text).unwrap();
        let own = own.map(|own| (TablePattern::parse("public.t", &<_>::default()).unwrap(), template(own)));
        let topics = template(topic).with_overrides(Vec::from_iter(own));
        let destination = Destination::Kafka { cluster: Some(cluster.to_owned()), topic: topics.pattern() };
        CheckpointFile::of("bus", "state".as_ref(), destination).with_topics(topics)
    }

    fn reopen(checkpoint: SinkCheckpoint, from: Settings, to: Settings) -> SinkCheckpoint {
        let destination = Some(file(from).destination);
        file(to).held(Saved { checkpoint, destination, table_list: None, copy_of: None })
    }

    #[test]
    fn a_table_keeps_its_entry_while_its_topic_and_cluster_stay() {
        let (kept, emptied, gone) = (Some(1), Some(0), None);
        for (from, to, number) in [
            (("a", "x.{table}", Some("own")), ("a", "y.{table}", Some("own")), kept),
            (("a", "x.{table}", None), ("a", "y.{table}", Some("x.t")), kept),
            (("a", "x.{table}", Some("y.t")), ("a", "y.{table}", None), kept),
            (("a", "TABLES.{table}", None), ("a", "TABLES.{table}", None), kept),
            (("a", "x.{table}", None), ("a", "y.{table}", None), emptied),
            (("a", "x.{table}", Some("own")), ("b", "x.{table}", Some("own")), emptied),
            (("a", "x.{table}", None), ("a", "x.{table}", Some("own")), gone),
            (("a", "x.{table}", None), ("a", "y.{table}", Some("own")), gone),
            (("a", "x.{table}", Some("own")), ("a", "y.{table}", Some("other")), gone),
            (("a", "x.{table}", Some("own")), ("a", "x.{table}", None), gone),
        ] {
            let mut sync = TableSync::whole(1, Lsn(1));
            sync.notes.get_or_insert_default().own_topic = from.2.map(str::to_owned);
            let checkpoint =
                SinkCheckpoint { tables: [("public.t".to_owned(), sync)].into(), ..<_>::default() };
            let held = reopen(checkpoint, from, to);
            assert_eq!(
                held.tables.get("public.t").map(|it| it.snapshot_number),
                number,
                "{from:?} to {to:?}"
            );
            assert_eq!(reopen(held.clone(), to, to), held, "{from:?} to {to:?}, and a restart");
        }
    }
}
