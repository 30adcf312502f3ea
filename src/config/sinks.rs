use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::format::{self, Defaults};
use super::section::{Section, Setting};
use super::{KafkaSettings, PostgresSettings, WatermarkSettings};
use crate::diagnostic::{Code, Diagnostic};
use crate::format::options::MessageOptions;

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
        of_target.into_iter().chain(self.kafka().into_iter().flat_map(KafkaSettings::deferred_problems))
    }
}

#[derive(Clone)]
pub struct FileSettings {
    pub path: PathBuf,
    pub roll_age: Duration,
    pub roll_bytes: u64,
    pub messages: MessageOptions,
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
        _ => read_file_sink(sink)?,
    };
    Some(SinkSettings { name, kind, watermark })
}

fn read_file_sink(sink: &mut Section<'_>) -> Option<SinkKind> {
    let server_name = format::server_name(sink).unwrap_or_else(|| format::DEFAULT_SERVER_NAME.to_owned());
    let format = format::read(sink, Defaults { is_kafka: false, server_name });
    let truncates = format::truncates(sink, &format, true);
    // A line has no key, so a tombstone would say nothing.
    format::switched_on(sink, "tombstones", false, "type = \"kafka\"");
    let messages = MessageOptions { format, tombstones: false, truncates, route_columns: Vec::new() };
    let roll_seconds = sink.get("roll_seconds").and_then(|it| it.number(0.01..=86_400.0)).unwrap_or(1.0);
    let roll_mb = sink.get("roll_mb").and_then(|it| it.number(0.001..=65_536.0)).unwrap_or(64.0);
    let path = sink.require("path", "\"out\"")?;
    let kind =
        match path.text_where("a folder on this machine, or \"-\"", |path| !path.contains("://"))?.as_str() {
            "-" => SinkKind::StandardOutput(messages),
            _ => SinkKind::File(FileSettings {
                path: path.path()?,
                roll_age: Duration::from_secs_f64(roll_seconds),
                roll_bytes: (roll_mb * f64::from(1 << 20)) as u64,
                messages,
            }),
        };
    Some(kind)
}
