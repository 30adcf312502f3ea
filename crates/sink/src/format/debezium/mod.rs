//! A table's changes as the keys and values that Debezium makes of them.

mod column;
mod decimal;
mod enumeration;
mod key;
mod metadata;
mod structured;
pub(super) mod time;

use std::sync::Arc;

use column::{Converter, Inexact};
use key::KeyEncoder;
pub use metadata::Metadata;
use metadata::{Context, ENVELOPE, SOURCE};
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::moment::now_micros;
use walmask_core::event::{Cell, Change, Column, Image, Relation};
use walmask_sdk::Kind;

use super::connect::{self, Member, Schema, SchemaType, Serializer, Serializers, Value};
use super::options::{DebeziumOptions, Deletes, Flatten, push_topic_text};

const DELETED: &str = "__deleted";
/// In a new topic, Protobuf numbers a column as Postgres does, up to 1600. These lie beyond that.
const FIRST_ADDED_NUMBER: u32 = 2000;
const FIRST_UNKNOWN_NUMBER: u32 = 3000;

pub struct EventEncoder {
    relation: Arc<Relation>,
    options: DebeziumOptions,
    database: String,
    /// For each field, with whether it is never NULL.
    converters: Vec<(Converter, bool)>,
    key_fields: Vec<usize>,
    pub key: KeyEncoder,
    /// With the columns' own names. A registry's subject may call for others.
    pub serializers: Serializers,
}

impl EventEncoder {
    /// `required` tells for each field whether it is never NULL.
    pub fn new(
        database: &str,
        relation: &Arc<Relation>,
        required: &[bool],
        options: &DebeziumOptions,
    ) -> Result<Self> {
        let key_fields = relation.key();
        let in_registry = options.encoding.schema_type().is_some();
        let (mut converters, mut members) = (Vec::new(), Vec::new());
        for (index, (field, &required)) in relation.fields.iter().zip(required).enumerate() {
            let (converter, mut schema) = Converter::new(&field.data_type, options.decimal);
            // A registry would refuse a column that is added as NOT NULL.
            schema.optional = !required || in_registry && !key_fields.contains(&index);
            // It is part of a key's bytes, and so of the choice of its partition.
            schema.default = match field.data_type.kind() {
                _ if !field.source.is_serial || schema.optional || !key_fields.contains(&index) => None,
                Kind::Uuid => Some("00000000-0000-0000-0000-000000000000".into()),
                kind => kind.is_integer().then(|| 0.into()),
            };
            let number = field.source.number.map_or(FIRST_UNKNOWN_NUMBER + index as u32, |it| it as u32);
            converters.push((converter, required));
            members.push(Member { name: field.name.clone(), number, schema });
        }

        let mut stem = String::new();
        push_topic_text(
            &format!("{}.{}.{}", options.server_name, relation.name.schema, relation.name.name),
            &mut stem,
        );
        let record = |name: &str, kind| Schema { name: Some(format!("{stem}.{name}")), ..Schema::of(kind) };
        let key = (1..).zip(&key_fields).map(|(number, &field)| Member { number, ..members[field].clone() });
        let key = record(connect::KEY, SchemaType::Struct(key.collect()));
        let value = match &options.flatten {
            Some(flatten) => record(connect::ROW, SchemaType::Struct(flattened(relation, members, flatten)?)),
            None => {
                let row = record(connect::ROW, SchemaType::Struct(members)).optional();
                Schema { version: Some(2), ..record(connect::ENVELOPE, envelope(row)) }
            }
        };
        let value = Schema { optional: options.has_null_rows(), ..value };
        let (key, of_keys) = KeyEncoder::new(relation, key, options)?;
        let value = Serializer::new(value, options.encoding)?;
        let serializers = Serializers { key: of_keys, key_fields: key.sent(&key_fields).to_vec(), value };
        let (relation, options, database) = (relation.clone(), options.clone(), database.to_owned());
        Ok(Self { relation, options, database, converters, key_fields, key, serializers })
    }

    pub fn key_of<'a>(
        &'a self,
        columns: &'a [Column],
        image: Image,
        serializers: &Serializers,
    ) -> Result<Value<'a>> {
        let values = self.key_fields.iter().map(|&field| self.cell(columns, field, image, false));
        let values = values.collect::<Result<Vec<_>>>()?;
        match serializers.key.as_ref().and_then(|it| it.misfit(self.key.sent(&values))) {
            Some(place) => Err(self.unsupported(serializers.key_fields[place], false)),
            None => Ok(Value::List(values)),
        }
    }

    /// `snapshot` is a copied row's place in its copy.
    pub fn write_value(
        &self,
        columns: &[Column],
        change: &Change,
        snapshot: &'static str,
        serializer: &Serializer,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        if change.new.is_none() && self.options.has_null_rows() {
            serializer.write(&Value::Null, out);
            return Ok(());
        }
        let context = Context {
            server_name: &self.options.server_name,
            database: &self.database,
            table: &self.relation.name,
            op: change.op,
            origin: change.origin,
            snapshot,
            now_micros: now_micros(),
        };
        let row = |image, is_new, more: usize| {
            let mut values = Vec::with_capacity(columns.len() + more);
            for field in 0..columns.len() {
                values.push(self.cell(columns, field, image, is_new)?);
            }
            serializer.misfit(&values).map_or(Ok(values), |field| Err(self.unsupported(field, false)))
        };
        let values = if let Some(Flatten { added, deletes }) = &self.options.flatten {
            let is_new = change.new.is_some();
            let mut values = row(change.new.or(change.old).unwrap_or_default(), is_new, added.len() + 1)?;
            let deleted = Value::Text(if is_new { "false" } else { "true" }.into());
            values.extend((*deletes == Deletes::Rewrite).then_some(deleted));
            values.extend(added.iter().map(|(_, field)| field.read(&context)));
            values
        } else {
            let row = |image: Option<Image>, is_new| {
                image.map_or(Ok(Value::Null), |it| row(it, is_new, 0).map(Value::List))
            };
            let source = Value::List(SOURCE.iter().map(|field| field.read(&context)).collect());
            let blocks = [row(change.old, false)?, row(change.new, true)?, source, Value::Null];
            blocks.into_iter().chain(ENVELOPE.iter().map(|field| field.read(&context))).collect()
        };
        serializer.write(&Value::List(values), out);
        Ok(())
    }

    #[inline]
    fn cell<'a>(
        &'a self,
        columns: &'a [Column],
        field: usize,
        image: Image,
        is_new: bool,
    ) -> Result<Value<'a>> {
        let (converter, required) = &self.converters[field];
        let converted = match columns[field].get(image as usize) {
            Cell::Text(text) => converter.convert(text),
            Cell::Absent if is_new => converter.placeholder().ok_or(Inexact(Value::Null)),
            // Debezium fills in a NOT NULL column first, and MaskField then masks that.
            Cell::Absent => self.relation.fields[field]
                .constant
                .as_deref()
                .map_or(Ok(Value::Null), |it| converter.convert(it)),
            Cell::Null => Ok(Value::Null),
        };
        match converted {
            Err(_) if self.options.encoding.schema_type().is_some() => {
                Err(self.unsupported(field, columns[field].get(image as usize).is_absent()))
            }
            Ok(Value::Null) | Err(Inexact(Value::Null)) if *required => Ok(converter.zero()),
            Ok(value) | Err(Inexact(value)) => Ok(value),
        }
    }

    fn unsupported(&self, field: usize, is_absent: bool) -> Diagnostic {
        let (table, field) = (&self.relation.name, &self.relation.fields[field]);
        let (name, data_type) = (table.column(&field.name), &field.data_type);
        let problem = if is_absent {
            let message =
                format!("an update left a long value of {name} unsent, and {data_type} has no placeholder");
            let remedy = format!("set REPLICA IDENTITY FULL, then run `walmask resync {table}`");
            Diagnostic::error(Code::UnchangedInput, message, remedy)
        } else {
            let remedy = match data_type.kind() {
                Kind::Numeric => {
                    "for a NaN set decimal = \"string\"; or omit or mask the column, or correct the row and resync"
                }
                _ => "omit or mask the column, or correct the row and resync",
            };
            Diagnostic::error(
                Code::ValueUnsupported,
                format!(
                    "{name} has a value that this format's {data_type} lacks, such as NaN, a NULL element or a second dimension"
                ),
                remedy,
            )
        };
        problem.in_column(table, &field.name)
    }
}

fn envelope(row: Schema) -> SchemaType {
    let source = SchemaType::fixed(SOURCE.map(|field| (field.name, field.schema())));
    let [id, order] = [SchemaType::String, SchemaType::Int64].map(Schema::of);
    let transaction =
        SchemaType::fixed([("id", id), ("total_order", order.clone()), ("data_collection_order", order)]);
    let blocks = [
        ("before", row.clone()),
        ("after", row),
        ("source", Schema::logical(source, "io.debezium.connector.postgresql.Source")),
        ("transaction", Schema::logical(transaction, "event.block").optional()),
    ];
    SchemaType::fixed(blocks.into_iter().chain(ENVELOPE.map(|field| (field.name, field.schema()))))
}

fn flattened(relation: &Relation, mut members: Vec<Member>, flatten: &Flatten) -> Result<Vec<Member>> {
    let deleted = (flatten.deletes == Deletes::Rewrite).then(|| (DELETED, Schema::of(SchemaType::String)));
    let added = flatten.added.iter().map(|(name, field)| Some((name.as_str(), field.schema())));
    for (number, entry) in (FIRST_ADDED_NUMBER..).zip([deleted].into_iter().chain(added)) {
        let Some((name, schema)) = entry else { continue };
        if members.iter().any(|member| member.name == name) {
            let message = format!("`flatten` adds a field `{name}`, which {} has already", relation.name);
            let remedy = "give the field another name, as in \"op:kind\", or omit the column";
            return Err(Diagnostic::error(Code::BadValue, message, remedy).in_table(&relation.name));
        }
        let schema = Schema { default: None, ..schema.optional() };
        members.push(Member { name: name.to_owned(), number, schema });
    }
    Ok(members)
}
