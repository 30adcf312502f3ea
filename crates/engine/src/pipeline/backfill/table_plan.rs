//! A table as its backfill reads it, and whether the rows that were read earlier still hold.

use std::rc::Rc;
use std::sync::Arc;

use serde_json::json;
use walmask_core::diagnostic::Result;
use walmask_core::event::{Oid, Table, TableName};
use walmask_core::policy::Fate;
use walmask_mask::{Keyring, Masker};
use walmask_postgres::SearchPaths;
use walmask_postgres::source::chunk::PlannedRead;
use walmask_postgres::source::key_order::KeyOrder;

use crate::pipeline::schema_tracker::{Schema, SchemaTracker};

pub struct TablePlan {
    /// What it was made from.
    pub schema: Rc<Schema>,
    pub table: Table,
    pub masker: Arc<Masker>,
    pub paths: SearchPaths,
    /// With its fields in the masker's input. `None` for a table that cannot be read in chunks.
    pub key: Option<(KeyOrder, Vec<usize>)>,
}

/// Ends a basis.
pub fn rules_fingerprint(schema: &Schema, table: Oid, keyring: &Keyring) -> String {
    let record = schema.record(table);
    let columns = record.iter().flat_map(|record| record.live_columns());
    let masks: Vec<_> =
        columns.map(|column| json!([column.number, column.fate, column.fingerprint])).collect();
    keyring.fingerprint(&json!([masks, record.map(|record| &record.filter)]).to_string())
}

impl TablePlan {
    /// Gives `None` for a table that is no longer delivered under this name.
    pub async fn make((name, oid): (&TableName, Oid), tracker: &SchemaTracker<'_>) -> Result<Option<Self>> {
        let schema = tracker.current();
        let found = schema.catalog.table(oid).filter(|table| table.name == *name).zip(schema.masker(oid));
        let Some((table, masker)) = found.map(|(table, masker)| (table.clone(), masker.clone())) else {
            return Ok(None);
        };
        Self::of(schema, table, masker, tracker).await.map(Some)
    }

    pub async fn of(
        schema: Rc<Schema>,
        table: Table,
        masker: Arc<Masker>,
        tracker: &SchemaTracker<'_>,
    ) -> Result<Self> {
        let (paths, order) = tracker
            .ask(async |sql| {
                Ok((SearchPaths::read(sql, &[&table]).await?, KeyOrder::read(sql, &table).await?))
            })
            .await?;
        // Every change must have the key, and every chunk is a query that must be planned.
        let key = order.filter(|_| !paths.is_cut_short(&table)).and_then(|order| {
            let field =
                |name| masker.input.fields.iter().position(|field| field.name == name && field.identity);
            let fields = order.names().map(field).collect::<Option<_>>()?;
            Some((order, fields))
        });
        Ok(Self { schema, table, masker, paths, key })
    }

    pub fn read(&self) -> PlannedRead<'_> {
        let row_filter = self.schema.catalog.row_filter(self.table.oid);
        PlannedRead { table: &self.table, relation: &self.masker.input, row_filter, paths: &self.paths }
    }

    /// In key order, rows would show how the raw values of a masked key sort. Reading them so is also slow where the
    /// key does not follow the order on disk, as only an integer is likely to.
    pub fn reads_in_disk_order(&self) -> bool {
        let is_plain = |&field: &usize| {
            self.masker.plan.fates[field] == Fate::Keep
                && self.masker.input.fields[field].data_type.kind().is_integer()
        };
        self.key.as_ref().is_some_and(|(_, fields)| !fields.iter().all(is_plain))
    }

    /// Whether a newer look at the catalog shows nothing new of this table.
    pub fn holds_in(&self, schema: &Schema) -> bool {
        let oid = self.table.oid;
        schema.catalog.table(oid) == Some(&self.table)
            && schema.catalog.member(oid) == self.schema.catalog.member(oid)
            && schema.masker(oid).is_some_and(|masker| {
                masker.output == self.masker.output && masker.plan.is_narrowed == self.masker.plan.is_narrowed
            })
    }

    /// A fingerprint of all that makes one chunk fit the next. A new file means a rewrite or a truncate.
    pub fn basis(&self, keyring: &Keyring) -> String {
        self.basis_up_to(self.table.leaves.iter().map(|leaf| leaf.oid).max().unwrap_or_default(), keyring)
    }

    /// A partition that is newer than the basis does not count, since its rows have all been streamed.
    pub fn has_basis(&self, basis: &str, keyring: &Keyring) -> bool {
        let last_leaf = basis.split_once(' ').and_then(|(last_leaf, _)| last_leaf.parse().ok());
        last_leaf.is_some_and(|last_leaf| self.basis_up_to(last_leaf, keyring) == basis)
    }

    fn basis_up_to(&self, last_leaf: Oid, keyring: &Keyring) -> String {
        let leaves = self.table.leaves.iter().filter(|leaf| leaf.oid <= last_leaf);
        let mut files: Vec<_> = leaves.map(|leaf| (leaf.oid, leaf.file)).collect();
        files.sort_unstable();

        let described = json!([
            self.table.oid,
            files,
            self.key.as_ref().map(|(order, _)| order.describe()),
            [self.masker.input.shape(), self.masker.output.shape()],
            self.read().row_filter,
        ]);
        let rules = rules_fingerprint(&self.schema, self.table.oid, keyring);
        format!("{last_leaf} {} {rules}", keyring.fingerprint(&described.to_string()))
    }
}
