//! Holds `[copy] incremental` against the catalog.

use super::plan::PlannedTable;
use crate::config::{Config, Incremental};
use crate::diagnostic::{Code, Diagnostic, Result, Severity, suggest};
use crate::event::Table;
use crate::sink::postgres::Replica;
use crate::source::Survey;
use crate::source::increment::Increment;

/// An entry that names a table beats a pattern, which takes only the tables that have its column.
pub fn assign(
    config: &Config,
    survey: &Survey,
    replicas: &[Option<Replica>],
    tables: &mut [PlannedTable],
) -> Vec<Diagnostic> {
    let entries = &config.copy.incremental;
    let mut problems: Vec<_> = entries.iter().filter_map(|entry| unmatched(entry, survey)).collect();
    for table in &survey.tables {
        let matching = entries.iter().filter(|entry| takes(entry, table));
        let Some(entry) = matching.min_by_key(|entry| !entry.table.is_literal()) else { continue };
        let increment =
            increment(entry, table).map_err(|problem| problems.push(problem.at(&entry.table.place)));
        let Some(planned) = tables.iter_mut().find(|planned| planned.table.oid == table.oid) else {
            continue;
        };
        planned.increment = increment.ok();
        problems.extend(filter_warning(planned));
        problems.extend(replicas.iter().flatten().filter_map(|replica| key_warning(planned, replica)));
    }
    problems
}

fn key_warning(planned: &PlannedTable, replica: &Replica) -> Option<Diagnostic> {
    let (name, own_key) = (&planned.table.name, planned.table.key());
    let leaves =
        |key: &[String]| !key.is_empty() && key.iter().all(|it| planned.masker.output.position(it).is_some());
    let has_key =
        replica.keys.get(name).map_or_else(|| leaves(own_key), |keys| keys.iter().any(|key| leaves(key)));
    let message = format!("{name} has no key in the target, so a row that changes is there twice");
    let remedy = "unless its rows never change, give it a primary key that leaves";
    (!has_key).then(|| Diagnostic::warning(Code::IncrementalUnfit, message, remedy).in_table(name))
}

/// To take such a row back, a copy would have to send the keys of rows that may not leave.
fn filter_warning(planned: &PlannedTable) -> Option<Diagnostic> {
    let (name, plan, key) = (&planned.table.name, &planned.masker.plan, planned.table.key());
    let reads = plan.filters.iter().flat_map(|filter| &filter.reads).flatten();
    let column = reads.map(|&column| plan.name(column)).find(|column| !key.iter().any(|it| it == column))?;
    let message = format!(
        "a row that was copied stays in the sinks if {} later takes it out of `where`",
        name.column(column)
    );
    let remedy = "if that can happen, use `run`, or copy the table whole with mode = \"replace\"";
    Some(Diagnostic::warning(Code::IncrementalUnfit, message, remedy).in_column(name, column))
}

fn takes(entry: &Incremental, table: &Table) -> bool {
    let has_column = || table.columns.iter().any(|column| entry.column.matches(&column.name));
    entry.table.matches(&table.name) && (entry.table.is_literal() || has_column())
}

fn unmatched(entry: &Incremental, survey: &Survey) -> Option<Diagnostic> {
    if survey.tables.iter().any(|table| takes(entry, table)) {
        return None;
    }
    let names: Vec<_> = survey.tables.iter().map(|table| table.name.to_string()).collect();
    let message =
        format!("`{}` in `incremental` matches no selected table with such a column", entry.table.text);
    let remedy = suggest(&entry.table.text, names.iter().map(String::as_str), "correct it or remove it");
    let severity = if entry.table.is_literal() { Severity::Error } else { Severity::Warning };
    Some(
        Diagnostic::error(Code::UnknownTable, message, remedy).with_severity(severity).at(&entry.table.place),
    )
}

fn increment(entry: &Incremental, table: &Table) -> Result<Increment> {
    let (name, wanted) = (&table.name, &entry.column.text);
    let found: Vec<_> = table.columns.iter().filter(|column| entry.column.matches(&column.name)).collect();
    let [column] = found[..] else {
        let message = format!("`{wanted}` in `incremental` matches {} columns of {name}", found.len());
        let names = table.columns.iter().map(|column| &*column.name).filter(|_| found.is_empty());
        let remedy = suggest(wanted, names, "name one column, in double quotes for an exact name");
        return Err(Diagnostic::error(Code::UnknownColumn, message, remedy).in_table(name));
    };
    Increment::new(column, entry.overlap).map_err(|(why, remedy)| {
        let message = format!("{} is {}, and {why}", name.column(&column.name), column.data_type);
        Diagnostic::error(Code::IncrementalUnfit, message, remedy).in_column(name, &column.name)
    })
}
