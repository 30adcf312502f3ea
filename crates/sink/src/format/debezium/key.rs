//! A message's key: the whole struct or one bare column, in the values' encoding or one of its own.

use std::io::Write;

use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::Relation;

use crate::format::connect::{Member, Schema, SchemaType, Serializer, Value};
use crate::format::options::{DebeziumOptions, Encoding, KeyFormat};

pub struct KeyEncoder {
    /// Connect's transforms and key converter leave headers alone, so these have the whole key as JSON.
    header: Serializer,
    /// The place in the key of `key_column`.
    place: Option<usize>,
    writer: Writer,
}

enum Writer {
    Json(Serializer),
    /// With the serializer that agrees with the registry.
    Registered,
    /// Protobuf has no bare values. A message with one field is how its own wrapper types hold them.
    Wrapped,
    /// Confluent's Avro serialiser leaves out the length of bytes that are the whole message.
    AvroBytes,
    /// With the names of the struct's members.
    Text(Vec<String>),
    /// Big-endian, in this many bytes.
    Integer(usize),
}

impl KeyEncoder {
    /// `key` is a struct of the key's columns, and has none if the table's messages have no key.
    /// The serializer is for a key whose schema goes to a registry.
    pub fn new(
        relation: &Relation,
        key: Schema,
        options: &DebeziumOptions,
    ) -> Result<(Self, Option<Serializer>)> {
        let header = Serializer::new(key.clone(), Encoding::Json)?;
        let members = key.row();
        let column = options.key.column.as_deref().filter(|_| !members.is_empty());
        let place = column.map(|column| find(relation, column)).transpose()?;
        let sent = place.map_or(members, |place| &members[place..=place]);
        let encoding = match options.key.format {
            None => options.encoding,
            Some(KeyFormat::Json) => Encoding::Json,
            Some(KeyFormat::JsonWithSchema) => Encoding::JsonWithSchema,
            Some(format) => {
                return Ok((Self { header, place, writer: plain_writer(relation, sent, format)? }, None));
            }
        };
        let (writer, schema) = match (place.and(sent.first()), encoding) {
            (None, _) => (Writer::Registered, key.clone()),
            (Some(member), Encoding::Protobuf) => {
                let kind = SchemaType::Struct(vec![Member { number: 1, ..member.clone() }]);
                (Writer::Wrapped, Schema { kind, ..key.clone() })
            }
            (Some(Member { schema, .. }), Encoding::Avro)
                if matches!(schema.kind, SchemaType::Bytes) && !schema.optional =>
            {
                (Writer::AvroBytes, schema.clone())
            }
            (Some(member), _) => (Writer::Registered, member.schema.clone()),
        };
        let serializer = Serializer::new(schema, encoding)?;
        Ok(match encoding.schema_type() {
            Some(_) => (Self { header, place, writer }, Some(serializer).filter(|_| !members.is_empty())),
            None => (Self { header, place, writer: Writer::Json(serializer) }, None),
        })
    }

    /// Of something for each of the key's columns, the part for those that a message's key holds.
    pub fn sent<'a, T>(&self, all: &'a [T]) -> &'a [T] {
        self.place.map_or(all, |place| &all[place..=place])
    }

    /// The schema that each key carries, if it does.
    pub fn embedded_schema(&self) -> Option<&str> {
        if let Writer::Json(serializer) = &self.writer { serializer.embedded_schema() } else { None }
    }

    pub fn write(&self, key: &Value<'_>, registered: Option<&Serializer>, out: &mut Vec<u8>) {
        let value = match (key, self.place) {
            (Value::List(values), Some(place)) => &values[place],
            _ => key,
        };
        match (&self.writer, value, registered) {
            (Writer::AvroBytes, Value::Bytes(bytes), _) => out.extend_from_slice(bytes),
            (Writer::Json(serializer), ..)
            | (Writer::Registered | Writer::AvroBytes, _, Some(serializer)) => {
                serializer.write(value, out);
            }
            (Writer::Wrapped, _, Some(serializer)) => {
                serializer.write(&Value::List(vec![value.clone()]), out)
            }
            (Writer::Text(names), ..) => write_text(names, value, out),
            (Writer::Integer(width), Value::Integer(number), _) => {
                out.extend_from_slice(&number.to_be_bytes()[size_of::<i64>() - width..]);
            }
            _ => {}
        }
    }

    pub fn write_json(&self, key: &Value<'_>, out: &mut Vec<u8>) {
        self.header.write(key, out);
    }
}

/// The column's place in the key. Any other column would change without a tombstone, and a delete lacks it.
fn find(relation: &Relation, column: &str) -> Result<usize> {
    let key = relation.key();
    let place = relation.position(column).and_then(|field| key.iter().position(|&it| it == field));
    place.ok_or_else(|| {
        let names: Vec<_> = key.iter().map(|&field| relation.fields[field].name.as_str()).collect();
        let message =
            format!("`key_column` is `{column}`, but the key of {} is ({})", relation.name, names.join(", "));
        let remedy =
            "name a column that is in every table's key, remove `key_column`, or leave the table out";
        Diagnostic::error(Code::UnknownColumn, message, remedy).in_table(&relation.name)
    })
}

fn plain_writer(relation: &Relation, members: &[Member], format: KeyFormat) -> Result<Writer> {
    let fits = |member: &&Member| match member.schema.kind {
        SchemaType::Int16 | SchemaType::Int32 => true,
        SchemaType::Int64 => format != KeyFormat::Int32,
        SchemaType::String | SchemaType::Boolean => format == KeyFormat::String,
        _ => false,
    };
    if let Some(Member { name, .. }) = members.iter().find(|member| !fits(member)) {
        let message = format!(
            "key_format = \"{}\" cannot hold the type in which {} is delivered",
            format.name(),
            relation.name.column(name)
        );
        let remedy = "set key_format = \"json\", or leave the table out";
        return Err(Diagnostic::error(Code::BadValue, message, remedy).in_column(&relation.name, name));
    }
    Ok(match format {
        KeyFormat::Int32 => Writer::Integer(size_of::<i32>()),
        KeyFormat::Int64 => Writer::Integer(size_of::<i64>()),
        _ => Writer::Text(members.iter().map(|member| member.name.clone()).collect()),
    })
}

/// As Java prints it, which is what Connect's `StringConverter` sends: `7`, or `Struct{id=7,region=eu}`.
fn write_text(names: &[String], value: &Value<'_>, out: &mut Vec<u8>) {
    match value {
        Value::Text(text) => out.extend_from_slice(text.as_bytes()),
        Value::Integer(number) => out.extend_from_slice(itoa::Buffer::new().format(*number).as_bytes()),
        Value::Boolean(flag) => drop(write!(out, "{flag}")),
        Value::List(values) => {
            out.extend_from_slice(b"Struct{");
            let present = names.iter().zip(values).filter(|(_, value)| !matches!(value, Value::Null));
            for (index, (name, value)) in present.enumerate() {
                let _ = write!(out, "{}{name}=", if index > 0 { "," } else { "" });
                write_text(&[], value, out);
            }
            out.push(b'}');
        }
        Value::Null | Value::Float(_) | Value::Double(_) | Value::Bytes(_) => {}
    }
}
