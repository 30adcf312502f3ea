//! What all checks of one target read, and the problems that they have found.

use std::sync::Arc;

use walmask_core::diagnostic::{Code, Diagnostic};
use walmask_core::event::{Relation, TableName};
use walmask_mask::Keyring;
use walmask_mask::watermark::Watermark;
use walmask_postgres::Sql;
use walmask_postgres::source::SourceSettings;

use crate::postgres::checkpoint_table::CheckpointTable;
use crate::postgres::plan::DeliveredTable;
use crate::settings::PostgresSettings;

pub struct TargetChecker<'a> {
    pub source_settings: &'a SourceSettings,
    pub keyring: &'a Keyring,
    pub sink: &'a str,
    pub settings: &'a PostgresSettings,
    pub tables: &'a [DeliveredTable<'a>],
    pub watermark: Option<Watermark>,
    pub owns: &'a dyn Fn(&TableName) -> bool,
    /// As the owner role, if the target has one.
    pub target: Sql,
    /// The connection of the sink's own role, if that is another.
    pub sink_role: Option<Sql>,
    pub checkpoint_table: CheckpointTable,
    pub replica_role: bool,
    pub claimed: Vec<TableName>,
    pub problems: Vec<Diagnostic>,
}

impl TargetChecker<'_> {
    pub fn as_sink_role(&self) -> &Sql {
        self.sink_role.as_ref().unwrap_or(&self.target)
    }

    pub fn refuse(&mut self, code: Code, table: &TableName, message: String, remedy: &str) {
        self.problems.push(Diagnostic::error(code, message, remedy).at(&self.settings.place).in_table(table));
    }

    /// The columns that this sink gets, after masks and its watermark.
    pub fn delivered_relation(&self, delivered: &DeliveredTable<'_>) -> Arc<Relation> {
        let masked = &delivered.masker.output;
        self.watermark.as_ref().map_or_else(|| masked.clone(), |watermark| watermark.shape(masked))
    }
}
