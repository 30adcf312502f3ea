//! A table while it is under review.

use serde_json::Value;
use walmask_core::diagnostic::Diagnostic;
use walmask_core::event::{Table, TableColumn};
use walmask_core::policy::{Fate, TableRecord};
use walmask_mask::Masker;

use super::inputs::Inputs;

pub struct Candidate<'a> {
    pub table: &'a Table,
    /// Up to date with the catalog and the rules. Its status is still the old one.
    pub record: TableRecord,
    /// Whether `[source]` did not select it at the last review.
    pub newly_selected: bool,
    /// Whether the sinks have had its rows, under any name, or those of a table that it replaces.
    pub was_delivered: bool,
    /// Whether its definition has changed since the last review.
    pub is_altered: bool,
    /// Whether this review ends its suspension.
    pub is_recovering: bool,
    /// For each of the table's columns.
    pub fates: Vec<Fate>,
    pub masker: Option<Masker>,
    pub problems: Vec<Diagnostic>,
}

impl Candidate<'_> {
    /// Whether some column leaves, or may once it has a rule.
    pub fn is_wanted(&self) -> bool {
        self.fates.iter().any(|fate| fate.leaves() || fate.is_undecided())
    }

    /// A column's fingerprint, with the other columns that its masks read given by `identify`.
    pub fn fingerprint(
        &self,
        inputs: Inputs<'_>,
        name: &str,
        identify: fn(&TableColumn) -> Value,
    ) -> Option<String> {
        let masker = self.masker.as_ref()?;
        let identify = |column| self.table.column(masker.plan.name(column)).map_or(Value::Null, identify);
        masker.fingerprint(masker.plan.position(name)?, &inputs.mask_registry.keyring, &identify)
    }

    /// The scopes of the guarantees that a column is under.
    pub fn scopes(&self, name: &str) -> Vec<(String, usize)> {
        let Some(masker) = &self.masker else { return Vec::new() };
        masker.sharers().filter(|it| masker.plan.name(it.column) == name).map(|it| it.scope).collect()
    }

    pub fn is_deterministic(&self, name: &str) -> bool {
        let outcome = || self.masker.as_ref().and_then(|it| it.outcomes.get(it.plan.position(name)?));
        outcome().is_none_or(|outcome| outcome.deterministic)
    }

    pub fn fate(&self, name: &str) -> Option<Fate> {
        self.table
            .columns
            .iter()
            .zip(&self.fates)
            .find(|(column, _)| column.name == name)
            .map(|(_, fate)| *fate)
    }
}
