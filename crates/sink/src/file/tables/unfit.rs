//! Keeps the values that Parquet's types lack, as text beside a NULL.

use std::collections::HashSet;

use walmask_core::diagnostic::{Code, Diagnostic};

use crate::Command;
use crate::file::shape::Observed;
use crate::format::flat::{Rows, UNFIT};
use crate::format::options::text_columns_remedy;

pub struct UnfitValues {
    command: Command,
    /// The columns that the log has named.
    warned: HashSet<String>,
}

impl UnfitValues {
    pub fn new(command: Command) -> Self {
        Self { command, warned: HashSet::new() }
    }

    /// The types decide if a copy's files get the extra column, so that all of a table's have one schema. Where its name
    /// is taken, the value fails.
    pub fn set_aside<'a>(&mut self, rows: Rows<'a>, observed: &Observed<'_>) -> Rows<'a> {
        let columns = &observed.shape.columns;
        if self.command == Command::Copy
            && (!columns.iter().any(|it| it.value_type.can_be_unfit())
                || columns.iter().any(|it| it.name.eq_ignore_ascii_case(UNFIT)))
        {
            return rows;
        }
        for name in observed.unfit.iter().map(|&index| &columns[index].name) {
            let (table, shown) = (&rows.relation.name, rows.relation.name.column(name));
            if self.warned.insert(shown.clone()) {
                let message = format!(
                    "{shown} holds a value that its Parquet type cannot, so it is NULL there, and its text is in {UNFIT}"
                );
                Diagnostic::warning(Code::ValueUnsupported, message, text_columns_remedy(name))
                    .in_column(table, name)
                    .log();
            }
        }
        rows.with_unfit(observed.unfit.iter().map(|&index| (index, columns[index].value_type)))
    }
}
