use std::path::PathBuf;
use std::time::Duration;

use super::PostgresSettings;
use super::section::{Section, Setting};
use crate::diagnostic::{Code, Diagnostic};

pub struct SinkSettings {
    pub name: String,
    pub kind: SinkKind,
}

pub enum SinkKind {
    File(FileSettings),
    StandardOutput,
    Postgres(Box<PostgresSettings>),
}

impl SinkSettings {
    pub fn postgres(&self) -> Option<&PostgresSettings> {
        if let SinkKind::Postgres(settings) = &self.kind { Some(settings) } else { None }
    }
}

#[derive(Clone)]
pub struct FileSettings {
    pub path: PathBuf,
    pub roll_age: Duration,
    pub roll_bytes: u64,
}

pub fn read(settings: Vec<Setting<'_>>) -> Vec<SinkSettings> {
    let mut sinks: Vec<SinkSettings> = Vec::new();
    for mut section in settings.into_iter().map(Setting::section) {
        let Some(sink) = read_sink(&mut section) else { continue };
        let clash = sinks.iter().find_map(|other| match (&other.kind, &sink.kind) {
            _ if other.name.eq_ignore_ascii_case(&sink.name) => Some("name"),
            (SinkKind::StandardOutput, SinkKind::StandardOutput) => Some("path"),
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
    let is_postgres =
        sink.require("type", "\"file\"").and_then(|it| it.choice(&[("file", false), ("postgres", true)]));
    if is_postgres == Some(true) {
        let name = name.unwrap_or_else(|| "postgres".to_owned());
        let kind = SinkKind::Postgres(Box::new(PostgresSettings::read(&name, sink)));
        return Some(SinkSettings { name, kind });
    }
    sink.get("format").and_then(|format| format.choice(&[("json", ())]));
    let roll_seconds = sink.get("roll_seconds").and_then(|it| it.number(0.01..=86_400.0)).unwrap_or(1.0);
    let roll_mb = sink.get("roll_mb").and_then(|it| it.number(0.001..=65_536.0)).unwrap_or(64.0);
    let path = sink.require("path", "\"out\"")?;
    let kind =
        match path.text_where("a folder on this machine, or \"-\"", |path| !path.contains("://"))?.as_str() {
            "-" => SinkKind::StandardOutput,
            _ => SinkKind::File(FileSettings {
                path: path.path()?,
                roll_age: Duration::from_secs_f64(roll_seconds),
                roll_bytes: (roll_mb * f64::from(1 << 20)) as u64,
            }),
        };
    Some(SinkSettings { name: name.unwrap_or_else(|| "file".to_owned()), kind })
}
