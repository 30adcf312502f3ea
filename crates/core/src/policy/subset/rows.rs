//! Where the rows of one shape of a narrowed table have their keys and references.

use super::{Folding, KeyColumn, NarrowedTable};
use crate::diagnostic::Diagnostic;
use crate::event::{Batch, Cell, Image};
use crate::policy::{Plan, PlannedCondition};

pub struct Narrowing {
    /// For each of the table's links, its columns and its `when`.
    pub links: Vec<(KeyFields, Option<PlannedCondition>)>,
    /// For each of the table's keys.
    pub keys: Vec<KeyFields>,
}

/// A key's columns among a batch's.
pub struct KeyFields(Vec<(usize, Folding)>);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Found {
    Key,
    /// A part of it is NULL, so it refers to nothing, and nothing refers to it.
    Null,
    /// Postgres did not send a part of it.
    Absent,
}

impl Narrowing {
    /// # Errors
    /// With the name of a column that the plan does not read, or the problems of a `when`.
    pub fn bind(table: &NarrowedTable, plan: &Plan) -> Result<Self, Result<String, Vec<Diagnostic>>> {
        let fields = |columns: &[KeyColumn]| {
            let find = |column: &KeyColumn| {
                let field = plan.columns.iter().position(|it| it.field.source.number == Some(column.number));
                field.map(|field| (field, column.folding)).ok_or_else(|| Ok(column.name.clone()))
            };
            columns.iter().map(find).collect::<Result<_, _>>().map(KeyFields)
        };
        let links = table.links.iter().map(|link| {
            let when = link.when.as_ref().map(|when| plan.condition(when).map_err(Err)).transpose()?;
            Ok((fields(&link.columns)?, when))
        });
        let keys = table.keys.iter().map(|key| fields(key));
        Ok(Self { links: links.collect::<Result<_, _>>()?, keys: keys.collect::<Result<_, _>>()? })
    }
}

impl KeyFields {
    /// Fields that are compared as they are spelt.
    pub fn exact(fields: impl IntoIterator<Item = usize>) -> Self {
        Self(fields.into_iter().map(|field| (field, Folding::default())).collect())
    }

    pub fn fields(&self) -> impl Iterator<Item = usize> {
        self.0.iter().map(|(field, _)| *field)
    }

    /// Appends bytes that are equal for two keys if those are.
    #[inline]
    pub fn write(&self, batch: &Batch, image: Image, out: &mut Vec<u8>) -> Found {
        let mut found = Found::Key;
        for &(field, folding) in &self.0 {
            match batch.columns[field].get(image as usize) {
                Cell::Text(text) => out.extend_from_slice(folding.apply(text).as_bytes()),
                Cell::Null => return Found::Null,
                Cell::Absent => found = Found::Absent,
            }
            // No text has it.
            out.push(0);
        }
        found
    }

    /// The raw values.
    pub fn values(&self, batch: &Batch, image: Image) -> Vec<String> {
        let text =
            |field: usize| batch.columns[field].get(image as usize).text().unwrap_or_default().to_owned();
        self.fields().map(text).collect()
    }
}
