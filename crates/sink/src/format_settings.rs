//! The settings that a reader of a sink must know, and that therefore cannot change within a folder or a topic.

use std::collections::BTreeMap;
use std::fmt::Display;

use serde::{Deserialize, Serialize};

use crate::format::options::{DecimalMode, Encoding, Format, KeyFormat};
use crate::settings::{FileSettings, TableFormat};

/// These are recorded only where they are set, so one that is missing is known to be unset.
const OPTIONAL_SETTINGS: [&str; 3] = [KEY_SETTINGS[0], KEY_SETTINGS[1], DATE_FOLDERS];
const KEY_SETTINGS: [&str; 2] = ["key_column", "key_format"];
const DATE_FOLDERS: &str = "date_folders";

/// Each value as a config spells it, by its key. One that is missing is unknown or does not apply.
///
/// `text_columns` is not among them, since a Parquet file states its own types.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct FormatSettings(BTreeMap<String, String>);

impl FormatSettings {
    pub fn named(format: &str) -> Self {
        Self::default().with_text("format", format)
    }

    pub fn with(mut self, key: &str, value: impl Display) -> Self {
        self.0.insert(key.to_owned(), value.to_string());
        self
    }

    pub fn with_text(self, key: &str, value: &str) -> Self {
        self.with(key, serde_json::Value::from(value))
    }

    pub fn with_date_folders(self, is_on: bool) -> Self {
        if is_on { self.with(DATE_FOLDERS, true) } else { self }
    }

    pub fn of_messages(format: &Format) -> Self {
        let Format::Debezium(options) = format else { return Self::named("json") };
        let name = match options.encoding {
            Encoding::Json | Encoding::JsonWithSchema => "debezium",
            Encoding::Avro => "avro",
            Encoding::Protobuf => "protobuf",
            Encoding::JsonSchema => "json-schema",
        };
        let decimal = match options.decimal {
            DecimalMode::Precise => "precise",
            DecimalMode::String => "string",
            DecimalMode::Double => "double",
        };
        let of_values = Self::named(name)
            .with("schemas", options.encoding == Encoding::JsonWithSchema)
            .with("flatten", options.flatten.is_some())
            .with_text("decimal", decimal);
        let of_keys = [options.key.column.as_deref(), options.key.format.map(KeyFormat::name)];
        let set = KEY_SETTINGS.into_iter().zip(of_keys).filter_map(|(key, value)| Some((key, value?)));
        set.fold(of_values, |all, (key, value)| all.with_text(key, value))
    }

    pub fn of_files(settings: &FileSettings) -> Self {
        let format = match &settings.table_format {
            None => Self::of_messages(&settings.messages.format),
            Some(TableFormat::Parquet(_)) => Self::named("parquet"),
            Some(TableFormat::Csv(csv)) => Self::named("csv")
                .with_text("delimiter", &char::from(csv.delimiter).to_string())
                .with_text("null", &csv.null)
                .with("header", csv.header)
                .with("spreadsheet", csv.spreadsheet),
        };
        format.with_date_folders(settings.has_date_folders)
    }

    /// The first of its settings, as `key = value`, that `wanted` contradicts.
    pub fn conflict_with(&self, wanted: &Self) -> Option<String> {
        let mut known = self.0.get_key_value("format").into_iter().chain(&self.0);
        let contradicted = known.find(|(key, value)| {
            // It is the only way past a NaN in the stream.
            let is_remedy = |new: &str| *key == "decimal" && new == "\"string\"";
            wanted.0.get(*key).is_some_and(|new| new != *value && !is_remedy(new))
        });
        let optional = || OPTIONAL_SETTINGS.into_iter().find(|key| self.0.get(*key) != wanted.0.get(*key));
        let key = contradicted.map(|(key, _)| key.as_str()).or_else(optional)?;
        Some(self.0.get(key).map_or_else(|| format!("no `{key}`"), |value| format!("{key} = {value}")))
    }
}
