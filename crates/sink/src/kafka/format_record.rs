//! Keeps a sink's topics to one format. Consumers could not read a mix, and a row's key would differ between the two.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::TableName;
use walmask_core::stored::Stored;
use walmask_io::durable;

use crate::checkpoint_file::CheckpointFile;
use crate::format_settings::FormatSettings;
use crate::settings::{KafkaSettings, TopicTemplate};

#[derive(PartialEq, Serialize, Deserialize)]
struct Saved {
    /// The template, filled in for a table that stands for any.
    topic: String,
    /// Those of `topics`, each with its table.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    own_topics: Vec<String>,
    format: FormatSettings,
}

impl Stored for Saved {
    const FORMAT_VERSION: u32 = 1;
}

impl Saved {
    fn shares_template_with(&self, other: &Self) -> bool {
        self.topic == other.topic || self.own_topics.iter().any(|it| other.own_topics.contains(it))
    }

    /// Whether other templates still send one of the sink's tables to a topic of these.
    fn has_topic_of(&self, settings: &KafkaSettings, state_dir: &Path) -> Result<bool> {
        let own = self.own_topics.iter().filter_map(|it| it.rsplit(' ').next());
        let patterns = Vec::from_iter(own.chain([&*self.topic]));
        let tables = CheckpointFile::read(&settings.name, state_dir)?.tables;
        Ok(tables.keys().filter_map(|name| TableName::from_shown(name)).any(|table| {
            let label = settings.topic.label(&table);
            patterns.iter().any(|pattern| TopicTemplate::label_of_pattern(pattern, &table) == label)
        }))
    }
}

/// The sink's format, while the state does not have it yet.
pub struct FormatRecord {
    path: PathBuf,
    unsaved: Option<Saved>,
}

impl FormatRecord {
    /// Refuses settings that contradict those with which the same topics were written.
    pub fn check(settings: &KafkaSettings, state_dir: &Path) -> Result<Self> {
        let path = state_dir.join(format!("sink-{}.format.json", settings.name));
        let saved: Option<Saved> = durable::load(&path)
            .map_err(|error| Diagnostic::io(Code::StateUnusable, "read", &path, &error))?;
        let wanted = Saved {
            topic: settings.topic.pattern(),
            own_topics: settings.topic.override_patterns(),
            format: FormatSettings::of_messages(&settings.messages.format),
        };
        if let Some(earlier) = &saved
            && let Some(setting) = earlier.format.conflict_with(&wanted.format)
            && (earlier.shares_template_with(&wanted) || earlier.has_topic_of(settings, state_dir)?)
        {
            let message = format!(
                "the topics of sink {} have messages with {setting}, and new ones would differ from them",
                settings.name
            );
            let others = if wanted.own_topics.is_empty() { "" } else { " and other `topics`" };
            let remedy = format!(
                "set that again, or give the sink another `topic`{others}, to which the tables are copied afresh"
            );
            return Err(Diagnostic::error(Code::TargetMismatch, message, remedy).at(&settings.place));
        }
        Ok(Self { path, unsaved: Some(wanted).filter(|wanted| saved.as_ref() != Some(wanted)) })
    }

    /// A shard sends messages, but does not write to the state.
    pub fn leave_to_leader(&mut self) {
        self.unsaved = None;
    }

    /// To be called once messages are on their way. Until then a format that was a mistake can be corrected.
    pub fn save(&mut self) -> Result<()> {
        let Some(saved) = self.unsaved.take() else { return Ok(()) };
        durable::save(&self.path, &saved)
            .map_err(|error| Diagnostic::io(Code::StateUnusable, "write", &self.path, &error))
    }
}
