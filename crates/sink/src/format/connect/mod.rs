//! Kafka Connect's data model, and its encodings.
//!
//! The Avro and Protobuf crates need a second, named copy of each value to encode a schema that is known only at
//! run time, so these encoders write their few primitives directly.

#[cfg(feature = "kafka")]
mod avro;
mod json;
#[cfg(feature = "kafka")]
mod protobuf;
mod schema;

pub use schema::{DECIMAL, ENVELOPE, Form, KEY, Member, ROW, Schema, SchemaType, Value};
use walmask_core::diagnostic::Result;

use super::options::Encoding;

type Encode = fn(&Schema, &Value<'_>, &mut Vec<u8>);

#[derive(Clone, PartialEq)]
pub struct Serializers {
    /// `None` unless the keys' schema goes to a registry.
    pub key: Option<Serializer>,
    /// The table's field for each column that a message's key holds.
    pub key_fields: Vec<usize>,
    pub value: Serializer,
}

/// Writes the keys or the values of one table.
#[derive(Clone)]
pub struct Serializer {
    schema: Schema,
    encoding: Encoding,
    encode: Encode,
    /// If each message carries its schema, as `{"schema": …, "payload": …}`.
    embedded_schema: Option<String>,
    /// The columns that have no room for some values.
    limited: Vec<usize>,
}

impl PartialEq for Serializer {
    fn eq(&self, other: &Self) -> bool {
        (&self.schema, self.encoding) == (&other.schema, other.encoding)
    }
}

impl Serializer {
    pub fn new(schema: Schema, encoding: Encoding) -> Result<Self> {
        let encode: Encode = match encoding {
            Encoding::Json | Encoding::JsonWithSchema | Encoding::JsonSchema => json::write,
            #[cfg(feature = "kafka")]
            Encoding::Avro => avro::write,
            #[cfg(feature = "kafka")]
            Encoding::Protobuf => protobuf::write,
            #[cfg(not(feature = "kafka"))]
            Encoding::Avro | Encoding::Protobuf => return Err(crate::feature::Feature::Kafka.missing()),
        };
        let embedded_schema = (encoding == Encoding::JsonWithSchema).then(|| json::describe(&schema));
        Ok(Self { schema, encoding, encode, embedded_schema, limited: Vec::new() })
    }

    /// For the same values, with the names, numbers and forms that a registry has for them.
    pub fn with_schema(&self, schema: Schema) -> Self {
        let limited =
            (0..schema.row().len()).filter(|&column| schema.row()[column].schema.is_limited()).collect();
        Self { schema, limited, embedded_schema: None, ..*self }
    }

    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    pub fn embedded_schema(&self) -> Option<&str> {
        self.embedded_schema.as_deref()
    }

    pub fn encoding(&self) -> Encoding {
        self.encoding
    }

    /// The first column of a row or key whose value the schema has no room for.
    pub fn misfit(&self, row: &[Value<'_>]) -> Option<usize> {
        let fits = |column: usize| {
            row.get(column).is_none_or(|it| self.schema.row()[column].schema.has_room_for(it))
        };
        self.limited.iter().copied().find(|&column| !fits(column))
    }

    /// In a registry's wire format, this is what follows the schema's id.
    pub fn write(&self, value: &Value<'_>, out: &mut Vec<u8>) {
        let Some(schema_text) = &self.embedded_schema else { return (self.encode)(&self.schema, value, out) };
        out.extend_from_slice(b"{\"schema\":");
        out.extend_from_slice(schema_text.as_bytes());
        out.extend_from_slice(b",\"payload\":");
        (self.encode)(&self.schema, value, out);
        out.push(b'}');
    }
}
