//! The settings of the message formats, which file and Kafka sinks share.

use serde_json::json;
use walmask_core::diagnostic::{Code, Diagnostic, suggest};
use walmask_sink::format::options::{
    DebeziumOptions, DecimalMode, Deletes, Encoding, Flatten, Format, KeyFormat, KeyOptions, Metadata,
};

use super::key::{Defaulted, Key, key, keys};
use super::schema::{Keys, Property, not_empty_text};
use super::section::{Section, Setting};
use super::value_type::{Choice, Flag, List, TEXT, TEXTS, Table, Text};

pub const DEFAULT_SERVER_NAME: &str = "walmask";

keys! { pub KEYS:
    pub const SERVER_NAME: Key<Text> = key(
        "server_name",
        "Debezium's `source.name`. By default the text that `topic` starts with, or walmask.",
        Text::checked("a name", |name| !name.is_empty()),
    )
    .with_schema(not_empty_text);
    const SCHEMAS: Defaulted<Flag> =
        key("schemas", "For `debezium`: whether to add Kafka Connect's `schema` and `payload` wrapper.", Flag)
            .or(false);
    pub const DECIMAL: Defaulted<Choice<DecimalMode>> = key(
        "decimal",
        "How Debezium's formats write `numeric` and `money`.",
        Choice(&[("precise", DecimalMode::Precise), ("string", DecimalMode::String), ("double", DecimalMode::Double)]),
    )
    .or(DecimalMode::Precise);
}

// Only Kafka's messages have keys.
keys! { pub MESSAGE_KEY_KEYS:
    pub const KEY_COLUMN: Key<Text> = key(
        "key_column",
        "For Debezium's formats: a column of each table's key, whose bare value is the message's key.",
        Text::checked("a column's name", |name| !name.is_empty()),
    )
    .with_schema(not_empty_text);
    pub const KEY_FORMAT: Key<Choice<KeyFormat>> = key(
        "key_format",
        "For Debezium's formats: how keys are written. By default like the values.",
        Choice(&[
            named(KeyFormat::Json),
            named(KeyFormat::JsonWithSchema),
            named(KeyFormat::String),
            named(KeyFormat::Int32),
            named(KeyFormat::Int64),
        ]),
    );
}

const fn named(format: KeyFormat) -> (&'static str, KeyFormat) {
    (format.name(), format)
}

keys! { pub FLATTEN_KEYS:
    const PREFIX: Defaulted<Text> = key("prefix", "What the added fields' names start with.", TEXT).or("__");
    const ADD_FIELDS: Key<List<Text>> =
        key("add_fields", "Fields of the envelope or of its source to add, such as `op` or `lsn:position`.", TEXTS);
}

/// Each type of sink declares `flatten`, since they differ in its `deletes`.
pub const fn flatten_key(keys: &'static [Keys]) -> Key<Table> {
    key("flatten", "Writes the row in place of Debezium's envelope: true, or these settings.", Table(keys))
        .with_schema(|| json!({"type": ["boolean", "object"], "default": false}))
}

pub const fn deletes_key(choices: &'static [(&'static str, Deletes)]) -> Key<Choice<Deletes>> {
    key("deletes", "What a delete becomes.", Choice(choices))
}

/// What differs between the types of sink.
pub struct SinkFormat {
    /// `None` is any format but Debezium's.
    pub encoding: Option<Encoding>,
    pub server_name: String,
    pub flatten: Key<Table>,
    pub deletes: Defaulted<Choice<Deletes>>,
}

pub fn read(sink: &mut Section<'_>, format: SinkFormat) -> Format {
    let SinkFormat { encoding, server_name, flatten, deletes } = format;
    let wrapped = switched_on(sink, SCHEMAS.key, encoding == Some(Encoding::Json), "format = \"debezium\"");
    let Some(encoding) = encoding else {
        refuse(sink, &[&DECIMAL, &flatten], "a format other than \"json\", \"csv\" and \"parquet\"");
        return Format::Json;
    };
    Format::Debezium(DebeziumOptions {
        encoding: if wrapped { Encoding::JsonWithSchema } else { encoding },
        server_name,
        decimal: DECIMAL.read(sink),
        flatten: flatten.get(sink).and_then(|it| read_flatten(it, &deletes)),
        key: KeyOptions::default(),
    })
}

/// Adds the settings of a message's key to a Kafka sink's format.
pub fn with_keys(sink: &mut Section<'_>, format: Format) -> Format {
    let Format::Debezium(options) = format else {
        refuse(sink, &[&KEY_COLUMN, &KEY_FORMAT], "a format other than \"json\"");
        return format;
    };
    let (column, format) = (KEY_COLUMN.read(sink), KEY_FORMAT.read(sink));
    if let (None, Some(format @ (KeyFormat::Int32 | KeyFormat::Int64))) = (&column, format) {
        let message = format!("key_format = \"{}\" holds one number, and a key is a struct", format.name());
        let remedy = "name the key's column in `key_column`, or remove `key_format`";
        sink.report(Diagnostic::error(Code::MissingKey, message, remedy).at(&sink.place));
    }
    let is_like_values = matches!(
        (format, options.encoding),
        (Some(KeyFormat::Json), Encoding::Json) | (Some(KeyFormat::JsonWithSchema), Encoding::JsonWithSchema)
    );
    let key = KeyOptions { column, format: format.filter(|_| !is_like_values) };
    Format::Debezium(DebeziumOptions { key, ..options })
}

/// A flattened message has no way to say that a table was emptied.
pub fn truncates(sink: &mut Section<'_>, key: Key<Flag>, format: &Format, default: bool) -> bool {
    match format {
        Format::Debezium(options) => switched_on(sink, key, options.flatten.is_none(), "no `flatten`"),
        Format::Json => key.read(sink).unwrap_or(default),
    }
}

/// Reads a flag that is off by default, and can be on only with what it `needs`.
pub fn switched_on(sink: &mut Section<'_>, key: Key<Flag>, is_possible: bool, needs: &str) -> bool {
    let Some(setting) = key.get(sink).filter(|setting| setting.flag() == Some(true)) else { return false };
    if !is_possible {
        sink.report(misplaced(key.name, needs).at(&setting.place));
    }
    is_possible
}

/// Reports those of `keys` that the sink has.
pub fn refuse(sink: &mut Section<'_>, keys: &[&dyn Property], needs: &str) {
    for key in keys {
        if let Some(setting) = sink.get(key.name()) {
            sink.report(misplaced(key.name(), needs).at(&setting.place));
        }
    }
}

pub fn misplaced(key: &str, needs: &str) -> Diagnostic {
    Diagnostic::error(Code::BadValue, format!("`{key}` works only with {needs}"), "remove it, or change that")
}

fn read_flatten(setting: Setting<'_>, deletes: &Defaulted<Choice<Deletes>>) -> Option<Flatten> {
    if !setting.is_table() {
        return setting.flag()?.then(|| Flatten { added: Vec::new(), deletes: deletes.default });
    }
    let mut section = setting.section();
    let prefix = PREFIX.read(&mut section);
    let added = ADD_FIELDS.items(&mut section).into_iter().filter_map(|field| {
        field.parse(|text| {
            let (path, name) =
                text.split_once(':').map_or((text, None), |(path, name)| (path, Some(name.trim())));
            let path = path.trim();
            let metadata = Metadata::find(path).ok_or_else(|| {
                let all = format!("use one of {}", Metadata::names().collect::<Vec<_>>().join(", "));
                let remedy = suggest(path.trim_start_matches("source."), Metadata::names(), &all);
                Diagnostic::error(Code::BadValue, format!("an event has no field `{path}` to add"), remedy)
            })?;
            let block = if path.contains('.') { "source_" } else { "" };
            Ok((
                name.map_or_else(
                    || format!("{prefix}{block}{}", metadata.name),
                    |it| format!("{prefix}{it}"),
                ),
                metadata,
            ))
        })
    });
    let added = added.collect();
    Some(Flatten { added, deletes: deletes.read(&mut section) })
}
