//! What the state remembers of a table: the names that it and its columns had, and their fates.

use walmask_core::event::{Table, TableColumn, TableName};
use walmask_core::policy::{AcceptedSchema, ColumnRecord, Fate, TableRecord};

pub struct History<'a> {
    table: &'a Table,
    /// Up to date with the catalog.
    current: &'a TableRecord,
    /// As they are stored: the record under its own name, the one under its former name, and that of the table
    /// that had its name.
    stored: Vec<&'a TableRecord>,
    /// The names that decided its rules before it was renamed or detached, or stopped inheriting.
    pub former_lineage: Vec<&'a TableName>,
}

impl<'a> History<'a> {
    pub fn of(table: &'a Table, current: &'a TableRecord, accepted: Option<&'a AcceptedSchema>) -> Self {
        let records = accepted.map_or(&[][..], |it| &it.tables);
        let own = records.iter().find(|it| it.oid == table.oid && it.name == table.name);
        let renamed = records.iter().filter(|it| it.oid == table.oid && it.name != table.name);
        let renamed =
            renamed.max_by_key(|it| it.snapshot_number).filter(|_| !own.is_some_and(TableRecord::is_active));
        let named = |name: &TableName| {
            renamed.filter(|it| it.name == *name).or_else(|| records.iter().find(|it| it.name == *name))
        };
        // A run that has seen the change has overwritten the lineage, and left only `protected_as` and the old record.
        let last =
            accepted.and_then(|it| it.lineages.get(&table.oid)).filter(|last| !table.lineage().eq(*last));
        let former_lineage: Vec<_> = match (last, &current.protected_as) {
            (Some(last), name) if name.as_ref().is_none_or(|name| last.contains(name)) => {
                last.iter().collect()
            }
            (_, Some(name)) => named(name).map_or_else(|| vec![name], |record| record.lineage().collect()),
            _ => renamed.iter().flat_map(|record| record.lineage()).collect(),
        };
        let former = former_lineage.first().and_then(|name| named(name));
        let namesakes = records.iter().filter(|it| own.is_none() && it.name == table.name);
        let replaced = namesakes.max_by_key(|it| it.snapshot_number);
        Self {
            table,
            current,
            stored: own.into_iter().chain(former).chain(replaced).collect(),
            former_lineage,
        }
    }

    /// The name whose rules protected its rows, if it is left out because they no longer do.
    pub fn protected_as(&self) -> Option<&'a TableName> {
        self.current.protected_as.as_ref()
    }

    /// Whether a `keep` pattern was accepted for the column.
    pub fn is_covered(&self, column: &TableColumn) -> bool {
        self.find(self.current, column).is_some_and(|it| it.covered)
    }

    /// The latest first.
    pub fn former_names(&self, column: &TableColumn) -> Vec<&'a str> {
        let records = self.find(self.current, column).into_iter().chain(self.records(column));
        let names = records.flat_map(|it| it.former_names.iter().rev());
        names.map(|(name, _)| name.as_str()).filter(|name| *name != column.name).collect()
    }

    /// What is stored of the column, the latest first.
    pub fn records(&self, column: &TableColumn) -> Vec<&'a ColumnRecord> {
        self.stored.iter().filter_map(|record| self.find(record, column)).collect()
    }

    /// The fate that the column has under its table's present name. A table that is omitted whole is not delivered.
    pub fn standing_fate(&self, column: &TableColumn) -> Option<Fate> {
        let own = self.stored.iter().find(|it| it.name == self.table.name)?;
        self.find(own, column)?.fate.filter(|&fate| own.is_admitted() || fate == Fate::Omit)
    }

    pub fn was_admitted(&self) -> bool {
        self.stored.iter().any(|it| it.is_admitted() || it.snapshot_number > 0)
    }

    pub fn is_known(&self) -> bool {
        !self.stored.is_empty()
    }

    /// A partition or an heir numbers its columns differently from its parent.
    fn find(&self, record: &'a TableRecord, column: &TableColumn) -> Option<&'a ColumnRecord> {
        let is_own = record.oid == self.table.oid;
        record.live_columns().find(|it| {
            if is_own { it.number == column.number } else { it.name.as_ref() == Some(&column.name) }
        })
    }
}
