//! The settings of a Postgres sink.

use std::sync::Arc;

use walmask_core::diagnostic::{Code, Diagnostic, Place, Result};
use walmask_core::event::TableName;
use walmask_core::policy::{ColumnPattern, TablePattern, parse_name};
use walmask_postgres::Endpoint;

#[derive(Clone)]
pub struct PostgresSettings {
    pub name: String,
    pub place: Place,
    /// An error where the URL is missing or malformed, which only the commands that connect have to mind.
    pub endpoint: Result<Endpoint>,
    pub upsert: bool,
    pub remaps: Vec<Arc<Remap>>,
    /// Whether the target gets more of the source's objects than its tables need.
    pub has_full_schema: bool,
    /// Of the tables that are not delivered, those that are there without rows.
    pub empty_tables: Vec<Arc<TablePattern>>,
    /// The tables and objects whose definitions hold no secret and no hidden value.
    pub harmless: Vec<Arc<TablePattern>>,
    /// Whether the source's code may run as the sink's own role.
    pub trusts_source: bool,
}

/// One entry of `remap`.
pub enum Remap {
    Schema(ColumnPattern, String),
    Table(TablePattern, TableName),
}

impl PostgresSettings {
    /// A table's own entry in `remap` beats that of its schema.
    pub fn target_name(&self, source: &TableName) -> TableName {
        let matching = self.remaps.iter().filter(|remap| remap.matches(source));
        match matching.max_by_key(|remap| matches!(***remap, Remap::Table(..))).map(|remap| &**remap) {
            Some(Remap::Table(_, target)) => target.clone(),
            Some(Remap::Schema(_, schema)) => TableName::new(schema, &source.name),
            None => source.clone(),
        }
    }

    pub(crate) fn is_harmless(&self, name: &TableName) -> bool {
        self.harmless.iter().any(|pattern| pattern.matches(name))
    }

    pub(crate) fn unused_remaps<'a>(&self, tables: impl Iterator<Item = &'a TableName> + Clone) -> Vec<&str> {
        let unused = self.remaps.iter().filter(|remap| !tables.clone().any(|table| remap.matches(table)));
        unused
            .map(|remap| match &**remap {
                Remap::Schema(pattern, _) => &*pattern.text,
                Remap::Table(pattern, _) => &*pattern.text,
            })
            .collect()
    }
}

impl Remap {
    pub fn parse(from: &str, to: &str, place: &Place) -> Result<Self> {
        match (parse_name(from).as_deref(), parse_name(to).as_deref()) {
            (Some([_]), Some([schema])) => {
                Ok(Self::Schema(ColumnPattern::parse(from, place)?, schema.clone()))
            }
            (Some([_, _]), Some([schema, name])) => {
                Ok(Self::Table(TablePattern::parse(from, place)?, TableName::new(schema, name)))
            }
            _ => Err(Diagnostic::error(
                Code::BadValue,
                format!("`remap` cannot turn `{from}` into `{to}`"),
                "map a schema to a schema, or \"schema.table\" to \"schema.table\", with names of up to 63 bytes",
            )),
        }
    }

    fn matches(&self, table: &TableName) -> bool {
        match self {
            Self::Schema(pattern, _) => pattern.matches(&table.schema),
            Self::Table(pattern, _) => pattern.matches(table),
        }
    }
}
