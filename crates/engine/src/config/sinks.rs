//! `[[sinks]]`: the keys that every sink has, and the choice of its type.

use std::sync::Arc;

use serde_json::{Value, json};
use walmask_core::diagnostic::{Code, Diagnostic};
use walmask_sink::settings::{SinkKind, SinkSettings};

use super::key::{Defaulted, Key, Required, key, keys};
use super::schema::Property;
use super::section::{Section, Setting};
use super::value_type::{Choice, Definition, Flag, Table, Text, ValueType};
use super::{MaskingKey, file_sink, kafka_sink, postgres_sink, watermark};

keys! { KEYS:
    const NAME: Key<Text> = key(
        "name",
        "Up to 63 letters, digits, `_` and `-`, distinct for each sink. By default its type.",
        Text::checked("up to 63 letters, digits, `_` and `-`", is_name).matching(r"^[^ -,./:-@\[-^`{-~]{1,63}$"),
    );
    const TYPE: Required<Choice<&str>> =
        key("type", "The kind of sink.", Choice(&[("file", "file"), ("kafka", "kafka"), ("postgres", "postgres")]))
            .required("\"file\"");
    const WATERMARK: Key<Table> = key(
        "watermark",
        "Marks this sink's rows, so that `walmask trace` can name who leaked them.",
        Table(&[watermark::KEYS]),
    );
}

keys! { pub ARCHIVE_KEYS:
    const KEEP_DROPPED_PARTITIONS: Defaulted<Flag> = key(
        "keep_dropped_partitions",
        "Whether to go without a backfill when a partition is dropped or detached, so that its rows stay.",
        Flag,
    )
    .or(false);
}

pub const SINK: Definition = Definition { name: "sink", body: schema };
const FILE: Definition = Definition { name: "fileSink", body: || file_sink::schema(KEYS) };
const KAFKA: Definition = Definition { name: "kafkaSink", body: || kafka_sink::schema(KEYS) };
const POSTGRES: Definition = Definition { name: "postgresSink", body: || postgres_sink::schema(KEYS) };
pub const DEFINITIONS: &[Definition] = &[SINK, FILE, KAFKA, POSTGRES];

fn schema() -> Value {
    let key = TYPE.name();
    let by_type = [("file", FILE), ("kafka", KAFKA), ("postgres", POSTGRES)].map(|(name, sink)| {
        json!({"if": {"required": [key], "properties": {key: {"const": name}}}, "then": sink.schema()})
    });
    json!({
        "$comment": "Editors complete from `anyOf`, which always passes here. `if` makes an error point at its own key.",
        "type": "object",
        "required": [key],
        "properties": {key: TYPE.schema()},
        "anyOf": [{}, FILE.schema(), KAFKA.schema(), POSTGRES.schema()],
        "allOf": by_type,
    })
}

/// Also gives the masking key of each that has its own.
pub fn read(settings: Vec<Setting<'_>>) -> (Vec<SinkSettings>, Vec<Option<MaskingKey>>) {
    let (mut sinks, mut keys) = (Vec::<SinkSettings>::new(), Vec::new());
    for mut section in settings.into_iter().map(Setting::section) {
        let (sink, key) = (read_sink(&mut section), MaskingKey::of_sink(&mut section));
        let Some(sink) = sink else { continue };
        keys.push(key);
        let clash = sinks.iter().find_map(|other| match (&other.kind, &sink.kind) {
            _ if other.name.eq_ignore_ascii_case(&sink.name) => Some("name"),
            (SinkKind::StandardOutput(_), SinkKind::StandardOutput(_)) => Some("path"),
            (SinkKind::File(one), SinkKind::File(another)) if one.path == another.path => Some("path"),
            (SinkKind::Kafka(one), SinkKind::Kafka(another)) if one.shares_transactional_id(another) => {
                Some("transactional_id")
            }
            _ => None,
        });
        if let Some(key) = clash {
            let (message, remedy) =
                (format!("two sinks have one `{key}`"), format!("give each its own `{key}`"));
            section.report(Diagnostic::error(Code::BadValue, message, remedy).at(&section.place));
        }
        sinks.push(sink);
    }
    (sinks, keys)
}

fn read_sink(sink: &mut Section<'_>) -> Option<SinkSettings> {
    let name = NAME.read(sink);
    let kind = TYPE.read(sink).unwrap_or("file");
    let name = name.unwrap_or_else(|| kind.to_owned());
    let watermark = WATERMARK.get(sink).and_then(watermark::read).map(Arc::new);
    let keeps_dropped_partitions = kind != "postgres" && KEEP_DROPPED_PARTITIONS.read(sink);
    let kind = match kind {
        "kafka" => SinkKind::Kafka(Box::new(kafka_sink::read(&name, sink))),
        "postgres" => SinkKind::Postgres(Box::new(postgres_sink::read(&name, sink))),
        _ => file_sink::read(sink)?,
    };
    Some(SinkSettings { name, kind, watermark, keeps_dropped_partitions })
}

/// The name becomes part of a file name in the state directory.
fn is_name(name: &str) -> bool {
    (1..=63).contains(&name.len()) && name.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '-'))
}
