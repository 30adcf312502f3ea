//! One version of a subject, as far as it matters for the next one.

use serde_json::Value as Json;
use walmask_core::event::{ColumnNumber, Oid};

use super::column_note::ColumnNote;
use super::proto_file::ProtoFile;

#[derive(Default)]
pub struct Version {
    /// That of its outermost record, which tells apart the tables that share a topic.
    pub namespace: String,
    /// Those of its row or key.
    pub fields: Vec<Field>,
    pub origin: Origin,
    /// Equal for two versions whose messages have the same bytes and mean the same.
    pub layout: Json,
    /// Each enum's labels, which only describe.
    pub labels: Vec<String>,
    pub source: Source,
}

#[derive(Default)]
pub struct Field {
    pub name: String,
    /// In Protobuf.
    pub number: Option<u32>,
    /// In Avro.
    pub aliases: Vec<String>,
    /// In Avro and JSON Schema.
    pub is_optional: bool,
    /// Equal for two fields of one type, whether or not they take NULL.
    pub signature: Json,
    /// The format's own word for its type, such as `long`.
    pub type_name: String,
    /// The name of the column that it held, if the version says.
    pub column: Option<String>,
    pub attnum: Option<ColumnNumber>,
}

/// What its fields' `attnum`s count in.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Origin {
    /// It has none.
    #[default]
    Unknown,
    /// walmask 0.1.0 numbered Protobuf fields by `attnum`, and did not say of which table.
    SomeTable,
    Table(Oid),
}

/// What the next version must carry on.
#[derive(Default)]
pub enum Source {
    #[default]
    Avro,
    Protobuf(ProtoFile),
    JsonSchema(Json),
}

impl Version {
    /// Tells each field its column, from the text of a [`ColumnNote`].
    pub fn with_note(mut self, note: Option<&str>) -> Self {
        let Some(note) = note.and_then(ColumnNote::parse) else { return self };
        self.origin = Origin::Table(note.table);
        for field in &mut self.fields {
            let entry = note.entries.iter().find(|entry| entry.field == field.name);
            field.column = entry.map(|entry| entry.column.clone());
            field.attnum = entry.and_then(|entry| entry.attnum);
        }
        self
    }

    /// The index of the field that has this name, or had it.
    pub fn holder_of(&self, name: &str) -> Option<usize> {
        self.fields.iter().position(|field| field.names().any(|own| own == name))
    }

    pub fn uses_number(&self, number: u32) -> bool {
        self.proto_file().and_then(ProtoFile::row).is_some_and(|row| row.uses(number))
    }

    pub fn proto_file(&self) -> Option<&ProtoFile> {
        if let Source::Protobuf(file) = &self.source { Some(file) } else { None }
    }

    /// Whether the same columns of the same table, with the same labels, are behind both.
    pub fn describes_the_same(&self, other: &Self) -> bool {
        let has =
            |field: &Field| other.fields.iter().any(|it| it.name == field.name && it.attnum == field.attnum);
        self.origin == other.origin && self.labels == other.labels && self.fields.iter().all(has)
    }
}

impl Field {
    pub fn names(&self) -> impl Iterator<Item = &String> {
        std::iter::once(&self.name).chain(&self.aliases)
    }

    pub fn column_name(&self) -> &str {
        self.column.as_ref().unwrap_or(&self.name)
    }
}

/// The `allowed` parameters in an Avro or JSON schema.
pub fn enum_labels(schema: &Json) -> Vec<String> {
    let own = schema["connect.parameters"]["allowed"].as_str().map(str::to_owned);
    let children = schema.as_array().into_iter().flatten();
    let children = children.chain(schema.as_object().into_iter().flat_map(|entries| entries.values()));
    own.into_iter().chain(children.flat_map(enum_labels)).collect()
}

/// Of an Avro or JSON schema's `connect.parameters`, those without which its values would be misread.
pub fn binding_parameters(schema: &Json) -> Json {
    ["scale", "connect.decimal.precision", "length"]
        .iter()
        .map(|it| schema["connect.parameters"][it].clone())
        .collect()
}
