//! The keys, values and routes of one shape of a table.

use std::sync::Arc;

use walmask_core::diagnostic::Result;
use walmask_core::event::{Cell, Change, Column, Field, Image, Relation};

use crate::format::connect::Serializers;
use crate::format::debezium::EventEncoder;
use crate::format::json;
use crate::format::options::{Format, MessageOptions, ROUTE_SEPARATOR};

/// Names the codec of a table's current columns.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Table {
    pub index: usize,
    /// Goes up each time the table's columns change.
    pub generation: u64,
}

pub struct Codec {
    pub relation: Arc<Relation>,
    pub(super) required: Vec<bool>,
    key_fields: Vec<usize>,
    /// `None` where an old shape lacks the column.
    route_fields: Vec<Option<usize>>,
    body: Body,
}

enum Body {
    Json(json::Encoder),
    Debezium(Box<EventEncoder>),
}

/// For each field, whether it is never NULL. The catalog may be newer than `columns`, so they have the last word.
pub fn required(relation: &Relation, columns: &[Column]) -> Vec<bool> {
    let has_null = |index| columns.get(index).is_some_and(Column::has_null);
    let fields = relation.fields.iter().enumerate();
    fields
        .map(|(index, field)| field.source.not_null && !field.source.makes_null && !has_null(index))
        .collect()
}

impl Codec {
    pub fn new(database: &str, relation: &Arc<Relation>, options: &MessageOptions) -> Result<Self> {
        Self::with_required(database, relation, required(relation, &[]), options)
    }

    pub(super) fn with_required(
        database: &str,
        relation: &Arc<Relation>,
        required: Vec<bool>,
        options: &MessageOptions,
    ) -> Result<Self> {
        let body = match &options.format {
            Format::Json => Body::Json(json::Encoder::new(database, relation)),
            Format::Debezium(options) => {
                Body::Debezium(EventEncoder::new(database, relation, &required, options)?.into())
            }
        };
        let route_fields = options.route_columns.iter().map(|name| relation.position(name)).collect();
        Ok(Self { relation: relation.clone(), required, key_fields: relation.key(), route_fields, body })
    }

    pub(crate) fn has_key(&self) -> bool {
        !self.key_fields.is_empty()
    }

    /// With the columns' own names, if the format has schemas.
    pub(crate) fn serializers(&self) -> Option<&Serializers> {
        if let Body::Debezium(encoder) = &self.body { Some(&encoder.serializers) } else { None }
    }

    /// What decides a key's bytes beside its values, where no registry has it.
    pub(crate) fn key_layout(&self) -> Option<&str> {
        if let Body::Debezium(encoder) = &self.body { encoder.key.embedded_schema() } else { None }
    }

    /// Whether the format has room for the change's values.
    pub(super) fn check_values(&self, columns: &[Column], change: &Change) -> Result<()> {
        let Body::Debezium(encoder) = &self.body else { return Ok(()) };
        encoder.write_value(columns, change, "false", &encoder.serializers.value, &mut Vec::new())
    }

    /// Whether an update takes a row to another key or topic.
    pub(super) fn moves(&self, columns: &[Column], old: Image, new: Image) -> bool {
        self.key_fields.iter().chain(self.route_fields.iter().flatten()).any(|&field| {
            let [old, new] = [old, new].map(|image| columns[field].get(image as usize));
            old != new && !old.is_absent() && !new.is_absent()
        })
    }

    /// A row of another shape of the table, as the only row of these columns. It lacks the values whose type differs,
    /// except those of its key and route.
    pub(super) fn recast(&self, from: &Relation, columns: &[Column], image: Image) -> Vec<Column> {
        let cell = |index: usize, own: &Field| {
            let is_same_column = |other: &Field| match own.source.number.zip(other.source.number) {
                Some((own, other)) => own == other,
                None => own.name == other.name,
            };
            let is_needed = self.key_fields.contains(&index) || self.route_fields.contains(&Some(index));
            let (other, column) = from.fields.iter().zip(columns).find(|(other, _)| is_same_column(other))?;
            (is_needed || other.data_type == own.data_type).then(|| column.get(image as usize))
        };
        let fields = self.relation.fields.iter().enumerate();
        fields.map(|(index, own)| Column::from_iter([cell(index, own).unwrap_or(Cell::Absent)])).collect()
    }

    /// Whether a row from [`Self::recast`] has a value of the right type for each column of the key.
    pub(super) fn finds_key(&self, row: &[Column]) -> bool {
        self.key_fields.iter().all(|&field| !row[field].has_absent())
            && self.write_key(row, 0, true, None, &mut Vec::new()).is_ok()
    }

    pub(super) fn write_route(&self, columns: &[Column], image: Image, out: &mut String) {
        for field in &self.route_fields {
            out.push_str(field.and_then(|field| columns[field].get(image as usize).text()).unwrap_or("null"));
            out.push(ROUTE_SEPARATOR);
        }
    }

    /// A key in a header is plain JSON, whatever the encoding. `registered` are the topic's serializers.
    pub(super) fn write_key(
        &self,
        columns: &[Column],
        image: Image,
        in_header: bool,
        registered: Option<&Serializers>,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        match &self.body {
            Body::Json(encoder) => encoder.write_key(columns, &self.key_fields, image, out),
            Body::Debezium(encoder) => {
                let serializers = registered.unwrap_or(&encoder.serializers);
                let key = encoder.key_of(columns, image, serializers)?;
                if in_header {
                    encoder.key.write_json(&key, out)
                } else {
                    encoder.key.write(&key, serializers.key.as_ref(), out)
                }
            }
        }
        Ok(())
    }

    pub(super) fn write_value(
        &mut self,
        columns: &[Column],
        change: &Change,
        snapshot: &'static str,
        registered: Option<&Serializers>,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        match &mut self.body {
            Body::Json(encoder) => {
                encoder.write_event(columns, change, out);
                out.pop_if(|last| *last == b'\n');
                Ok(())
            }
            Body::Debezium(encoder) => encoder.write_value(
                columns,
                change,
                snapshot,
                &registered.unwrap_or(&encoder.serializers).value,
                out,
            ),
        }
    }
}
