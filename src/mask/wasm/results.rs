//! Holds what a guest returns against what it declared.

use walmask_sdk::{Column, ColumnType, Output};

use super::wit::exports::walmask::plugin::masks;
use crate::mask::binding::{Binding, Fault};

pub fn check(binding: &Binding, rows: usize, results: Vec<masks::Column>) -> Result<Vec<Column>, Fault> {
    let declared = &binding.declarations.outputs;
    if results.len() != declared.len() {
        return Err("it returned the wrong number of columns".into());
    }
    let expected = declared.iter().zip(&binding.request.outputs);
    let checked = results.into_iter().zip(expected).map(|(result, (output, column_type))| {
        let column =
            Column::from_parts(result.data, result.ends, result.nulls).map_err(|why| why.to_string())?;
        broken_promise(&column, rows, output, column_type).map_or(Ok(column), |why| Err(why.to_owned()))
    });
    checked.collect::<Result<_, String>>().map_err(|why| Fault(format!("it returned {why}")))
}

fn broken_promise(
    column: &Column,
    rows: usize,
    output: &Output,
    column_type: &ColumnType,
) -> Option<&'static str> {
    let view = column.view();
    let too_long = |value: &str, longest: u32| {
        value.len() > longest as usize && value.chars().count() > longest as usize
    };
    if view.len() != rows {
        Some("the wrong number of values")
    } else if memchr::memchr(0, view.data.as_bytes()).is_some() {
        Some("a NUL character")
    } else if !output.nullable && view.nulls.iter().any(|&null| null != 0) {
        Some("a NULL, which it had not declared")
    } else if output
        .longest
        .is_some_and(|longest| view.iter().flatten().any(|value| too_long(value, longest)))
    {
        Some("a value longer than it had declared")
    } else if !output.text && !view.iter().flatten().all(|value| column_type.accepts(value)) {
        Some("a value that is not of the column's type")
    } else {
        None
    }
}
