//! What a sink's config can choose about its messages.

use std::sync::Arc;

use walmask_core::event::Field;
use walmask_core::policy::ColumnPattern;

use super::value_type::ValueType;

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
            Some(Deletes::Null) => self.tombstones || !self.format.encodes_null(),
            Some(Deletes::Tombstone) => true,
            Some(Deletes::Drop) => false,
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
    pub key: KeyOptions,
}

/// By default a key is a struct of its columns, encoded like the values.
#[derive(Clone, Default)]
pub struct KeyOptions {
    /// The key is this column's bare value.
    pub column: Option<String>,
    /// Set only where it differs from the values' encoding.
    pub format: Option<KeyFormat>,
}

/// What Connect's converters without a registry write.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum KeyFormat {
    Json,
    JsonWithSchema,
    String,
    Int32,
    Int64,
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
    /// A null row, which is what the envelope's `after` holds.
    Null,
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

impl KeyFormat {
    /// As a config spells it.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Json => "json",
            Self::JsonWithSchema => "json-with-schema",
            Self::String => "string",
            Self::Int32 => "int32",
            Self::Int64 => "int64",
        }
    }
}

impl DebeziumOptions {
    /// Whether a delete's value is a null row, so that the row's schema is optional.
    pub fn has_null_rows(&self) -> bool {
        self.flatten.as_ref().is_some_and(|flatten| flatten.deletes == Deletes::Null)
    }
}

impl Format {
    /// Whether a null row is bytes. Confluent's Avro and Protobuf converters send no value for one.
    pub(crate) fn encodes_null(&self) -> bool {
        !matches!(self, Self::Debezium(DebeziumOptions { encoding: Encoding::Avro | Encoding::Protobuf, .. }))
    }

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

impl ParquetOptions {
    pub(crate) fn type_of(&self, field: &Field) -> ValueType {
        let is_text = self.text_columns.iter().any(|pattern| pattern.matches(&field.name));
        if is_text { ValueType::TEXT } else { ValueType::of(&field.data_type) }
    }
}

pub(crate) fn text_columns_remedy(column: &str) -> String {
    let is_plain = column.chars().all(|c| c.is_alphanumeric() || c == '_');
    let pattern = if is_plain { column.to_owned() } else { format!("\"{}\"", column.replace('"', "\"\"")) };
    format!("add text_columns = [{}] to the sink, to have it written as text", toml::Value::from(pattern))
}
