//! `when` and `where`: CEL over a raw row.

mod budget;
mod check;
mod compile;
mod functions;
mod nulls;
mod program;
mod sample;
mod sql;
#[cfg(test)]
mod tests;
mod tree;
mod two_valued;
mod types;
mod value;
mod variables;

use std::fmt;

use program::Program;
use variables::Variables;

use crate::diagnostic::Printable;
use crate::event::{Cell, DataType, TableColumn};

/// A parsed condition. It knows its columns' names, and is given their types at each use.
pub struct Condition {
    source: String,
    program: Program,
}

impl Condition {
    /// The error is one line.
    pub fn parse(source: &str) -> Result<Self, String> {
        let program = compile::compile(source).map_err(|message| Printable(&message).to_string())?;
        Ok(Self { source: source.to_owned(), program })
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    /// The distinct columns that it reads, as it spells them.
    pub fn columns(&self) -> &[String] {
        &self.program.columns
    }

    /// Whether a row may be undecided that would get `answer` if NULL compared as a value. `nullable` is parallel to
    /// [`Self::columns`], and tells whether a column or a part of it can be null.
    pub fn may_be_unknown_instead_of(&self, answer: bool, nullable: &[bool]) -> bool {
        two_valued::Analysis { nullable }.may_lose(&self.program.expression, answer, &[])
    }

    /// Refuses what could never be decided, or would always be false, on columns of these types.
    /// `types` is parallel to [`Self::columns`].
    pub fn check(&self, types: &[DataType]) -> Result<(), String> {
        check::check(&self.program, types).map_err(|message| Printable(&message).to_string())
    }

    /// SQL that holds for every row on which it is `answer`, and perhaps for others. It is `None` if it would leave out
    /// no row. `columns` is parallel to [`Self::columns`].
    pub fn sql_bound(&self, answer: bool, columns: &[Option<&TableColumn>]) -> Option<String> {
        sql::Translator { program: &self.program, columns }.rows_where(&self.program.expression, answer)
    }

    /// `types` is parallel to [`Self::columns`].
    pub fn evaluator<'a>(&'a self, types: &'a [DataType]) -> Evaluator<'a> {
        Evaluator { program: &self.program, types, row: Variables(Vec::with_capacity(types.len())) }
    }
}

impl fmt::Debug for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Condition").field(&self.source).finish()
    }
}

/// Decides a condition for one row after another.
pub struct Evaluator<'a> {
    program: &'a Program,
    types: &'a [DataType],
    row: Variables,
}

impl Evaluator<'_> {
    /// `value` gives the cell for an index into [`Condition::columns`]. The result is `None` if evaluation
    /// fails, gives no boolean, or depends on an absent cell, on a comparison with NULL or on work beyond its budget.
    pub fn decide<'v>(&mut self, value: impl Fn(usize) -> Cell<'v>) -> Option<bool> {
        let types = self.types.iter().take(self.program.columns.len());
        self.row.0.clear();
        self.row.0.extend(types.enumerate().map(|(index, data_type)| value::typed(value(index), data_type)));
        let bytes = (0..self.row.0.len()).filter_map(|index| value(index).text()).map(str::len).sum();
        self.program.run(&self.row, budget::for_row(bytes))
    }
}
