//! Whether a table's files tell its current rows, and what the user should know of its view. No I/O.

use std::collections::HashSet;

use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::TableName;

use super::Dialect;
use super::query::ViewColumn;
use super::reading::Files;
use crate::Command;
use crate::file::index::{Entry, Span};
use crate::file::shape::{Shape, ShapeColumn};
use crate::settings::TableFormat;

/// The span that a view reads. `numbers` are those of the files in the table's folder.
pub fn span<'a>(entry: &'a Entry, files: &Files<'_>, numbers: &[u64]) -> Result<&'a Span> {
    let table = &entry.table;
    let refuse = |why: &str, remedy: &str| {
        Err(Diagnostic::error(Code::NoView, format!("{table} gets no view: {why}"), remedy))
    };
    let shard = files.shard.as_ref().map(|shard| format!(" --shard {shard}")).unwrap_or_default();
    let wait = &format!("wait for its backfill, as `walmask run --until-caught-up{shard}` does");
    let copy_afresh = match (&entry.loading, files.command) {
        (Some(_), _) => wait.to_owned(),
        (None, Command::Run) => {
            let name = table.to_string().replace('\'', r"'\''");
            format!("run `walmask resync '{name}'{shard}`, and {wait}")
        }
        (None, Command::Copy) => "run `walmask copy --full` with mode = \"replace\" under [copy]".to_owned(),
    };
    let Some((span, last)) = entry.current.as_ref().and_then(|it| Some((it, it.shapes().next_back()?)))
    else {
        let why = match entry.loading {
            Some(_) => "its backfill has not ended",
            None => {
                "the folder has no record of a whole copy of it, which walmask 0.1.0 and snapshot = \"never\" do not make"
            }
        };
        return refuse(why, &copy_afresh);
    };
    if (numbers.iter().filter(|it| (span.first..=span.last).contains(it)).count() as u64) < span.files {
        return refuse("files of its last whole copy are missing", &copy_afresh);
    }
    let by_position = matches!(files.format, Some(TableFormat::Csv(_)));
    if entry.loading.iter().flat_map(Span::shapes).any(|shape| !shape.extends(last, by_position)) {
        return refuse("it is being backfilled with other columns", wait);
    }
    if let Some(why) = stale_rows(span, last) {
        return refuse(&why, &copy_afresh);
    }
    if entry.is_incremental && last.key.is_empty() {
        let remedy = "give it a primary key, or take it out of [copy.incremental]";
        return refuse("without a key, an increment's updated rows look like new ones", remedy);
    }
    let has_twins = |shape: &Shape| {
        shape.columns.iter().map(|it| it.name.to_lowercase()).collect::<HashSet<_>>().len()
            < shape.columns.len()
    };
    if matches!(files.format, Some(TableFormat::Parquet(_))) && span.shapes().any(has_twins) {
        let why = "the reader cannot tell apart Parquet columns whose names differ only in letter case";
        return refuse(
            why,
            "omit one of them and copy the table afresh, or use a sink with format = \"csv\"",
        );
    }
    if files.dialect == Dialect::Spark {
        let mut names = last.columns.iter().map(|it| &it.name).chain([&files.folder]);
        if table.to_string().contains(':') || names.any(|name| name.contains("${")) {
            return refuse(
                "Spark reads no folder with `:` in its name, and no name with `${`",
                "use --dialect duckdb",
            );
        }
    }
    Ok(span)
}

/// Why older rows cannot be read under the last shape. A backfill follows most such changes by itself.
fn stale_rows(span: &Span, last: &Shape) -> Option<String> {
    if span.shapes().any(|shape| (&shape.key, shape.has_old_rows) != (&last.key, last.has_old_rows)) {
        return Some("its older rows have another key".to_owned());
    }
    let is_stale = |column: &&ShapeColumn| {
        let lacks = |shape: &&Shape| shape.column(&column.name).is_none();
        // Postgres numbers columns upwards, so a lower number means that the column was there, and did not leave.
        let was_there = |shape: &Shape| {
            shape.columns.iter().any(|it| it.number.zip(column.number).is_some_and(|(own, new)| own >= new))
        };
        span.shapes().take_while(lacks).any(|shape| column.has_default || was_there(shape))
            || span
                .shapes()
                .skip_while(lacks)
                .any(|it| it.column(&column.name).is_none_or(|old| !column.holds(old)))
    };
    last.columns
        .iter()
        .find(is_stale)
        .map(|it| format!("its older rows lack the present values of `{}`", it.name))
}

pub fn left_out(table: &TableName) -> Diagnostic {
    let message = format!("{table} gets no view: it is dropped, renamed, suspended or no longer selected");
    let remedy = "if it should be delivered, see `walmask check`, and otherwise delete or move its folder";
    Diagnostic::warning(Code::NoView, message, remedy).in_table(table)
}

pub fn warnings(entry: &Entry, view: &TableName, columns: &[ViewColumn<'_>]) -> Vec<Diagnostic> {
    let table = &entry.table;
    let mut found = Vec::new();
    let mut warn = |message: String, remedy: String| {
        found.push(Diagnostic::warning(Code::ViewDiffers, message, remedy).in_table(table));
    };
    if view != table {
        warn(format!("the reader cannot have a view named {table} here"), format!("query {view}"));
    }
    for column in columns {
        let shown = table.column(&column.own.name);
        if column.name != column.own.name {
            let message = format!("{shown} differs from another column only in letter case");
            warn(message, format!("query it as `{}`", column.name));
        }
        if let Some(name) = &column.text_name {
            let message =
                format!("{shown} has had values that its type in the view lacks, which are NULL there");
            warn(message, format!("read those from `{name}`"));
        }
    }
    if entry.is_incremental {
        let message =
            format!("{table} is copied incrementally, so its view keeps the rows that were deleted");
        warn(message, "make a full copy from time to time, or use `walmask run`".to_owned());
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::file::index::Segment;
    use crate::format::value_type::ValueType;

    /// A column is a letter, its number, and `=` if it was added with a default.
    fn is_stale(shapes: &[&str]) -> bool {
        let column = |text: &str| ShapeColumn {
            name: text[..1].to_owned(),
            number: text[1..2].parse().ok(),
            value_type: ValueType::TEXT,
            is_numeric: false,
            has_default: text.ends_with('='),
            has_unfit: false,
        };
        let shape =
            |text: &&str| Shape { columns: text.split(' ').map(column).collect(), ..Shape::default() };
        let segments =
            shapes.iter().map(|it| Segment { first: 0, shape: shape(it), has_rows: true }).collect();
        let span = Span { first: 0, after: 0, last: 0, files: 0, files_with_rows: 0, segments };
        stale_rows(&span, span.shapes().next_back().unwrap()).is_some()
    }

    #[test]
    fn older_rows_serve_only_if_null_is_right_for_what_they_lack() {
        for fit in [&["a1", "a1 b2"][..], &["a1 b2", "a1"], &["a1 b2", "a1 c3"], &["a1 b2=", "a1 b2"]] {
            assert!(!is_stale(fit), "{fit:?}");
        }
        let (renamed, reused, defaulted) = (["a1 b2", "a1 c2"], ["a1 b2", "a1 b3"], ["a1", "a1 b2="]);
        for stale in [&renamed[..], &reused, &defaulted, &["b2", "a1 b2"], &["a1 b2", "a1", "a1 b2"]] {
            assert!(is_stale(stale), "{stale:?}");
        }
    }
}
