//! The report, for a person.

use std::fmt::{self, Display};

use walmask_core::diagnostic::Printable;
use walmask_core::event::{Audience, display_identifier};
use walmask_engine::preflight::{AudienceCoverage, ColumnCoverage, Coverage, Rows, TableCoverage};

use super::Report;
use crate::cli::output::columns;

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let audiences = &self.coverage.audiences;
        let only = audiences.is_empty().then_some(&self.coverage.widest);
        only.iter().flat_map(|it| &it.tables).try_for_each(|table| write_table(table, f))?;
        for AudienceCoverage { sinks, coverage } in audiences {
            writeln!(f, "== For {} ==\n", Audience::of(sinks.iter().cloned()))?;
            coverage.tables.iter().try_for_each(|table| write_table(table, f))?;
            write_totals(coverage, f)?;
            writeln!(f)?;
        }
        self.problems.iter().try_for_each(|problem| writeln!(f, "{problem}\n"))?;
        only.iter().try_for_each(|coverage| write_totals(coverage, f))?;
        let errors = self.problems.iter().filter(|problem| problem.is_error()).count();
        writeln!(f, "Errors: {errors}. Warnings: {}.", self.problems.len() - errors)
    }
}

fn write_table(table: &TableCoverage, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let mut heading = table.table.clone();
    for filter in &table.filters {
        heading += &format!(" where {filter}");
        heading.extend(table.narrowed_by.cascade.contains(filter).then_some(" (cascade)"));
    }
    heading.extend((table.rows == Some(Rows::Whole)).then_some(" (whole)"));
    heading.extend(table.left_out.then_some(" (left out)"));
    writeln!(f, "{}", Printable(&heading))?;
    for reference in &table.narrowed_by.references {
        let when = reference.when.as_ref().map(|when| format!(" when {when}")).unwrap_or_default();
        let line = format!("narrowed through {} -> {}{when}", reference.from, reference.to);
        writeln!(f, "  {}", Printable(&line))?;
    }
    writeln!(f, "{}", columns(&table.columns.iter().map(row).collect::<Vec<_>>()))
}

fn row(column: &ColumnCoverage) -> Vec<String> {
    let mut fate = format!("{} {}", column.fate.name(), column.masks.join(", then ")).trim_end().to_owned();
    if let Some(document) = &column.document {
        if !document.keep_paths.is_empty() {
            fate += &format!("; keep {}", document.keep_paths.join(", "));
        }
        fate += &format!("; {} the rest", document.rest);
    }
    fate.extend(column.partly_raw.then_some(" (partly raw)"));
    fate.extend(column.watermarks.iter().map(|(sink, name)| format!("; watermark for {name} in {sink}")));
    vec![display_identifier(&column.column).into_owned(), column.data_type.clone(), fate]
}

fn write_totals(coverage: &Coverage, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let count = |name| coverage.totals.get(name).copied().unwrap_or(0);
    if !coverage.totals.is_empty() {
        let [tables, all, kept, masked, unlisted] =
            ["tables", "columns", "keep", "mask", "unlisted"].map(count);
        let omitted = all - kept - masked - unlisted - count("withheld");
        writeln!(
            f,
            "Tables: {tables}. Columns: {all} ({masked} masked, {omitted} omitted, {kept} kept, {unlisted} without a rule)."
        )?;
    }
    if count("withheld") > 0 {
        writeln!(f, "Columns that are withheld, as they have or had hidden values: {}.", count("withheld"))?;
    }
    if count("partly_raw") > 0 {
        writeln!(f, "Masked columns that are partly raw: {}.", count("partly_raw"))?;
    }
    for (rows, title) in [
        (Rows::Narrowed, "Tables that the subset narrows"),
        (Rows::Filtered, "Tables that only their own `where` filters"),
        (Rows::Whole, "Tables that stay whole, and reach the recipient in full"),
    ] {
        let names: Vec<_> =
            coverage.tables.iter().filter(|it| it.rows == Some(rows)).map(|it| &*it.table).collect();
        if !names.is_empty() {
            writeln!(f, "{title}: {}.", Printable(&names.join(", ")))?;
        }
    }
    Ok(())
}
