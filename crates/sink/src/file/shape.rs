//! What a reader must know of a table's files to find its current rows. No I/O.

use std::collections::HashMap;
use std::ops::Not;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use walmask_core::event::{Change, Column, ColumnNumber, Field, Relation};
use walmask_sdk::Kind;

use crate::Command;
use crate::format::flat;
use crate::format::value_type::{Scalar, ValueType};
use crate::settings::TableFormat;

/// A file has one shape.
#[derive(Clone, Default, PartialEq, Debug, Serialize, Deserialize)]
pub struct Shape {
    pub columns: Vec<ShapeColumn>,
    /// The names of the columns that tell rows apart.
    pub key: Vec<String>,
    /// Without a key: whether a delete has the whole row.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub has_old_rows: bool,
    /// Whether a row has ever got another key and kept an unchanged TOAST value.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub has_partial_moves: bool,
}

#[derive(Clone, PartialEq, Debug, Serialize, Deserialize)]
pub struct ShapeColumn {
    pub name: String,
    pub number: Option<ColumnNumber>,
    #[serde(flatten)]
    pub value_type: ValueType,
    /// Whether it is a `numeric`, which its type does not tell from `money` or from text.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub is_numeric: bool,
    /// Whether the rows that are older than the column have a value in it.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub has_default: bool,
    /// Whether it has ever had a value that its type lacks.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub has_unfit: bool,
}

impl Shape {
    pub fn column(&self, name: &str) -> Option<&ShapeColumn> {
        self.columns.iter().find(|column| column.name == name)
    }

    pub fn has_unfit(&self) -> bool {
        self.columns.iter().any(|column| column.has_unfit)
    }

    /// Whether a view of `older` reads files of this shape rightly. CSV's columns go by position.
    pub fn extends(&self, older: &Self, by_position: bool) -> bool {
        let stays = |old: &ShapeColumn| {
            self.column(&old.name).is_some_and(|new| new.is_same(old) && new.has_unfit == old.has_unfit)
        };
        let is_twin = |new: &ShapeColumn| {
            older.column(&new.name).is_none()
                && older.columns.iter().any(|old| old.name.to_lowercase() == new.name.to_lowercase())
        };
        let names = |shape: &Self| shape.columns.iter().map(|it| it.name.clone()).collect::<Vec<_>>();
        (&self.key, self.has_old_rows, self.has_partial_moves)
            == (&older.key, older.has_old_rows, older.has_partial_moves)
            && older.columns.iter().all(stays)
            && !self.columns.iter().any(is_twin)
            && (!by_position || names(self) == names(older))
    }
}

impl ShapeColumn {
    /// For two of one name.
    pub fn is_same(&self, other: &Self) -> bool {
        self.value_type == other.value_type && self.has_number_of(other)
    }

    /// Whether it is the same as `older`, or a `numeric` that was widened, which keeps each value's text.
    pub fn holds(&self, older: &Self) -> bool {
        let is_wider = match (older.value_type.scalar, self.value_type.scalar) {
            (Scalar::Decimal { precision, scale }, Scalar::Decimal { precision: wider, scale: same }) => {
                wider >= precision && same == scale
            }
            (old, new) => matches!(old, Scalar::Decimal { .. }) && new == Scalar::Text,
        };
        let is_alike = self.is_numeric
            && older.is_numeric
            && self.value_type.array_delimiter == older.value_type.array_delimiter;
        self.is_same(older) || is_wider && is_alike && self.has_number_of(older)
    }

    fn has_number_of(&self, other: &Self) -> bool {
        self.number.zip(other.number).is_none_or(|(a, b)| a == b)
    }
}

/// Follows the shapes of the rows that are written.
pub struct Shapes {
    table_format: Option<TableFormat>,
    command: Command,
    /// By folder: the last shape, and the relation that it is of unless that is from an earlier process.
    known: HashMap<String, (Shape, Option<Arc<Relation>>)>,
}

/// What a batch holds.
pub struct Observed<'a> {
    pub shape: &'a Shape,
    /// Whether the rows before it had another shape.
    pub is_new: bool,
    /// The columns in which it has unfit values.
    pub unfit: Vec<usize>,
}

impl Shapes {
    pub fn new(
        table_format: Option<TableFormat>,
        command: Command,
        last: impl Iterator<Item = (String, Shape)>,
    ) -> Self {
        Self { table_format, command, known: last.map(|(folder, shape)| (folder, (shape, None))).collect() }
    }

    /// Whether the table's last shape is known, and is not this relation's.
    pub fn differs(&self, folder: &str, relation: &Arc<Relation>) -> bool {
        self.known.get(folder).is_some_and(|(shape, of)| {
            of.as_ref() != Some(relation)
                && renew(shape, relation, self.table_format.as_ref(), self.command) != *shape
        })
    }

    pub fn observe(
        &mut self,
        folder: &str,
        relation: &Arc<Relation>,
        columns: &[Column],
        changes: &[Change],
    ) -> Observed<'_> {
        let (shape, of) = self.known.entry(folder.to_owned()).or_default();
        let mut is_new = false;
        if of.as_ref() != Some(relation) {
            let renewed = renew(shape, relation, self.table_format.as_ref(), self.command);
            is_new = renewed != *shape;
            (*shape, *of) = (renewed, Some(relation.clone()));
        }
        let mut unfit = Vec::new();
        for (index, (own, cells)) in shape.columns.iter_mut().zip(columns).enumerate() {
            if own.value_type.has_unfit(cells) {
                is_new |= !std::mem::replace(&mut own.has_unfit, true);
                unfit.push(index);
            }
        }
        if !shape.has_partial_moves && !shape.key.is_empty() {
            let key = relation.key();
            shape.has_partial_moves = changes.iter().filter_map(|it| it.old.zip(it.new)).any(|(old, new)| {
                flat::moves(&key, columns, old, new)
                    && columns.iter().any(|it| it.get(new as usize).is_absent())
            });
            is_new |= shape.has_partial_moves;
        }
        Observed { shape, is_new, unfit }
    }
}

/// What the table's rows have once called for stays, so that its views need not change again.
fn renew(last: &Shape, relation: &Relation, table_format: Option<&TableFormat>, command: Command) -> Shape {
    let column = |field: &Field| {
        let value_type = match table_format {
            Some(TableFormat::Parquet(options)) => options.type_of(field),
            _ => ValueType::of(&field.data_type),
        };
        ShapeColumn {
            name: field.name.clone(),
            number: field.source.number,
            value_type,
            is_numeric: field.data_type.scalar.kind() == Kind::Numeric,
            has_default: field.missing.is_some(),
            has_unfit: last.column(&field.name).is_some_and(|it| it.has_unfit && it.value_type == value_type),
        }
    };
    let key = if command == Command::Run { flat::key_of_changes(relation) } else { relation.key() };
    let key: Vec<_> = key.into_iter().map(|index| relation.fields[index].name.clone()).collect();
    Shape {
        columns: relation.fields.iter().map(column).collect(),
        has_old_rows: key.is_empty() && relation.fields.iter().all(|field| field.identity),
        has_partial_moves: last.has_partial_moves && !key.is_empty(),
        key,
    }
}
