//! What a sink's config can choose about its messages.

use std::sync::Arc;

use walmask_core::policy::ColumnPattern;

/// Separates the values of a message's `route_columns`. Postgres's text never has one.
pub(crate) const ROUTE_SEPARATOR: char = '\0';

#[derive(Clone)]
pub struct MessageOptions {
    pub format: Format,
    /// Whether a message without a value follows the last one of a key.
    pub tombstones: bool,
    pub truncates: bool,
    /// The columns whose masked values choose a message's topic.
    pub route_columns: Vec<String>,
}

impl MessageOptions {
    /// Whether a deleted row's key ends with a message without a value.
    pub fn sends_tombstones(&self) -> bool {
        let flatten = if let Format::Debezium(options) = &self.format { &options.flatten } else { &None };
        match flatten.as_ref().map(|flatten| flatten.deletes) {
            None | Some(Deletes::Rewrite) => self.tombstones,
            Some(deletes) => deletes == Deletes::Tombstone,
        }
    }
}

#[derive(Clone)]
pub enum Format {
    Json,
    Debezium(DebeziumOptions),
}

/// Debezium's events, in one of the encodings that Kafka Connect has converters for.
#[derive(Clone)]
pub struct DebeziumOptions {
    pub encoding: Encoding,
    pub server_name: String,
    pub decimal: DecimalMode,
    pub flatten: Option<Flatten>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    Json,
    JsonWithSchema,
    Avro,
    Protobuf,
    JsonSchema,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DecimalMode {
    Precise,
    String,
    Double,
}

/// The row in place of the envelope.
#[derive(Clone)]
pub struct Flatten {
    /// Each one's name in the message, and what it holds.
    pub added: Vec<(String, Metadata)>,
    pub deletes: Deletes,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Deletes {
    Drop,
    Tombstone,
    /// The old row, with `__deleted`.
    Rewrite,
}

pub use super::debezium::Metadata;

impl Encoding {
    /// What a schema registry calls it, if it is one that needs a registry.
    pub fn schema_type(self) -> Option<&'static str> {
        match self {
            Self::Json | Self::JsonWithSchema => None,
            Self::Avro => Some("AVRO"),
            Self::Protobuf => Some("PROTOBUF"),
            Self::JsonSchema => Some("JSON"),
        }
    }
}

impl Format {
    pub fn schema_type(&self) -> Option<&'static str> {
        if let Self::Debezium(options) = self { options.encoding.schema_type() } else { None }
    }
}

/// Appends text as part of a topic's name, with `_` for what Kafka does not allow there.
pub fn push_topic_text(text: &str, out: &mut String) {
    // Debezium replaces each UTF-16 unit, so an emoji becomes two.
    let allowed =
        |unit: u16| u8::try_from(unit).ok().filter(|it| it.is_ascii_alphanumeric() || b"._-".contains(it));
    out.extend(text.encode_utf16().map(|unit| allowed(unit).map_or('_', char::from)));
}

#[derive(Clone)]
pub struct CsvOptions {
    pub delimiter: u8,
    pub null: String,
    pub header: bool,
    pub spreadsheet: bool,
}

#[derive(Clone)]
pub struct ParquetOptions {
    /// The columns that are written as Postgres's text, whatever their type.
    pub text_columns: Arc<[ColumnPattern]>,
}
