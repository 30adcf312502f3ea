//! One spelling for the values that Postgres takes for equal in a join.

use std::borrow::Cow;

use serde::Serialize;
use walmask_sdk::Kind;

use crate::event::{Collation, DataType, TableColumn};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Folding {
    ignores_padding: bool,
    ignores_case: bool,
    ignores_scale: bool,
}

impl Folding {
    /// For a column and the key that it refers to. Gives `None` if their texts do not show whether they are equal.
    pub fn between(column: &TableColumn, key: &TableColumn) -> Option<(Self, Self)> {
        let is_number = |kind: Kind| kind.is_integer() || kind == Kind::Numeric;
        let (own, referenced) = (&column.data_type, &key.data_type);
        let are_alike = own.scalar.name == referenced.scalar.name
            || is_number(own.kind()) && is_number(referenced.kind())
            || own.kind() == Kind::Text && referenced.kind() == Kind::Text;
        if !are_alike || own.is_array() != referenced.is_array() || key.collation == Collation::IgnoresMore {
            return None;
        }
        let of = |column: &TableColumn| Self {
            ignores_padding: [column, key].iter().any(|it| it.data_type.scalar.name == "bpchar"),
            ignores_case: referenced.scalar.name == "citext" || key.collation == Collation::IgnoresCase,
            ignores_scale: column.data_type.kind() == Kind::Numeric,
        };
        Some((of(column), of(key)))
    }

    /// For a text, and what a column of this type prints after it has stored that text.
    pub fn as_stored(data_type: &DataType) -> Self {
        Self {
            ignores_padding: data_type.scalar.name == "bpchar",
            ignores_case: data_type.kind() != Kind::Text,
            ignores_scale: data_type.kind() == Kind::Numeric,
        }
    }

    #[inline]
    pub fn apply(self, mut text: &str) -> Cow<'_, str> {
        if self.ignores_padding {
            text = text.trim_end_matches(' ');
        }
        if self.ignores_scale && text.contains('.') {
            text = text.trim_end_matches('0').trim_end_matches('.');
        }
        if self.ignores_case { text.to_lowercase().into() } else { text.into() }
    }
}
