use std::sync::Arc;

use super::section::{Section, Setting};
use super::{FileSettings, KafkaSettings, PostgresSettings, file_sink};
use crate::diagnostic::{Code, Diagnostic};
use crate::format::options::MessageOptions;
use crate::mask::watermark::WatermarkSettings;

pub struct SinkSettings {
    pub name: String,
    pub kind: SinkKind,
    pub watermark: Option<Arc<WatermarkSettings>>,
}

pub enum SinkKind {
    File(FileSettings),
    StandardOutput(MessageOptions),
    Kafka(Box<KafkaSettings>),
    Postgres(Box<PostgresSettings>),
}

impl SinkSettings {
    pub fn postgres(&self) -> Option<&PostgresSettings> {
        if let SinkKind::Postgres(settings) = &self.kind { Some(settings) } else { None }
    }

    pub fn file(&self) -> Option<&FileSettings> {
        if let SinkKind::File(settings) = &self.kind { Some(settings) } else { None }
    }

    pub fn kafka(&self) -> Option<&KafkaSettings> {
        if let SinkKind::Kafka(settings) = &self.kind { Some(settings) } else { None }
    }

    pub fn messages(&self) -> Option<&MessageOptions> {
        match &self.kind {
            SinkKind::File(FileSettings { messages, .. }) | SinkKind::StandardOutput(messages) => {
                Some(messages)
            }
            SinkKind::Kafka(kafka) => Some(&kafka.messages),
            SinkKind::Postgres(_) => None,
        }
    }

    /// Whether it needs a table's changes up to a fresh copy, since nothing empties it before that.
    pub fn replays(&self) -> bool {
        self.kafka().is_some() || self.messages().is_some_and(|messages| !messages.truncates)
    }

    /// What is wrong with the settings that only the commands that connect have to mind.
    pub(super) fn deferred_problems(&self) -> impl Iterator<Item = &Diagnostic> {
        let of_target = self.postgres().and_then(|target| target.endpoint.as_ref().err());
        let of_bucket = self.file().and_then(|file| file.bucket.as_ref()?.options.as_ref().err());
        of_target
            .into_iter()
            .chain(of_bucket)
            .chain(self.kafka().into_iter().flat_map(KafkaSettings::deferred_problems))
    }
}

pub fn read(settings: Vec<Setting<'_>>) -> Vec<SinkSettings> {
    let mut sinks: Vec<SinkSettings> = Vec::new();
    for mut section in settings.into_iter().map(Setting::section) {
        let Some(sink) = read_sink(&mut section) else { continue };
        let clash = sinks.iter().find_map(|other| match (&other.kind, &sink.kind) {
            _ if other.name.eq_ignore_ascii_case(&sink.name) => Some("name"),
            (SinkKind::StandardOutput(_), SinkKind::StandardOutput(_)) => Some("path"),
            (SinkKind::File(one), SinkKind::File(another)) if one.path == another.path => Some("path"),
            _ => None,
        });
        if let Some(key) = clash {
            let (message, remedy) =
                (format!("two sinks have one `{key}`"), format!("give each its own `{key}`"));
            section.report(Diagnostic::error(Code::BadValue, message, remedy).at(&section.place));
        }
        sinks.push(sink);
    }
    sinks
}

fn read_sink(sink: &mut Section<'_>) -> Option<SinkSettings> {
    // The name becomes part of a file name in the state directory.
    let is_name = |name: &str| {
        (1..=63).contains(&name.len()) && name.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '-'))
    };
    let name =
        sink.get("name").and_then(|name| name.text_where("up to 63 letters, digits, `_` and `-`", is_name));
    let types = ["file", "kafka", "postgres"].map(|name| (name, name));
    let kind = sink.require("type", "\"file\"").and_then(|it| it.choice(&types)).unwrap_or("file");
    let name = name.unwrap_or_else(|| kind.to_owned());
    let watermark = sink.get("watermark").and_then(WatermarkSettings::read).map(Arc::new);
    let kind = match kind {
        "kafka" => SinkKind::Kafka(Box::new(KafkaSettings::read(&name, sink))),
        "postgres" => SinkKind::Postgres(Box::new(PostgresSettings::read(&name, sink))),
        _ => file_sink::read(sink)?,
    };
    Some(SinkSettings { name, kind, watermark })
}
