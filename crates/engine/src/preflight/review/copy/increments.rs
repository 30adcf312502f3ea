//! Checks `[copy] incremental` against the catalog.

use walmask_core::diagnostic::{Code, Diagnostic, Result, Severity, suggest};
use walmask_core::event::{Table, display_identifier, quote_identifier};
use walmask_postgres::source::increment::Increment;
use walmask_postgres::source::{CatalogSnapshot, Incremental};
use walmask_sink::settings::CopyMode;

use super::planned_table::PlannedTable;
use crate::config::Config;

/// An entry that names a table beats a pattern, which takes only the tables that have its column.
pub fn assign(config: &Config, catalog: &CatalogSnapshot, tables: &mut [PlannedTable]) -> Vec<Diagnostic> {
    let entries = &config.copy.incremental;
    let mut problems: Vec<_> = entries.iter().filter_map(|entry| unmatched(entry, catalog)).collect();
    for table in catalog.tables.iter() {
        let matching = entries.iter().filter(|entry| takes(entry, table));
        let Some(entry) = matching.min_by_key(|entry| !entry.table.is_literal()) else { continue };
        let increment =
            increment(entry, table).map_err(|problem| problems.push(problem.at(&entry.table.place)));
        let Some(planned) = tables.iter_mut().find(|planned| planned.table.oid == table.oid) else {
            continue;
        };
        if planned.masker.plan.is_narrowed {
            problems.extend(in_subset(table, config.copy.mode).map(|it| it.at(&entry.table.place)));
            continue;
        }
        planned.increment = increment.ok();
        let Some(column) = changing_filter(planned) else { continue };
        for sink in config.sinks.iter().filter(|sink| !sink.capabilities().finds_rows) {
            let message = format!(
                "sink {} cannot delete a row that {} later takes out of `where`",
                sink.name,
                table.name.column(column)
            );
            let remedy = format!(
                "use `run`, or take the table out of `incremental`; to have such rows stay, set {}",
                entry_with_deletes(planned, false)
            );
            let problem = Diagnostic::error(Code::IncrementalUnfit, message, remedy);
            problems.push(problem.in_column(&table.name, column).at(&entry.table.place));
        }
    }
    problems
}

/// A row enters or leaves a subset without being written to, so no cursor would find it. Under `replace` the table is
/// simply copied afresh.
fn in_subset(table: &Table, mode: CopyMode) -> Option<Diagnostic> {
    let message = format!("{} is in a subset, whose rows cannot be copied incrementally", table.name);
    let remedy = "set mode = \"replace\" under [copy], which copies a subset's tables afresh and the others incrementally; or take the table out of `incremental`";
    (mode != CopyMode::Replace)
        .then(|| Diagnostic::error(Code::IncrementalUnfit, message, remedy).in_table(&table.name))
}

/// A column whose update can take a row out of `where` or a publication's filter, unless such rows are to stay.
/// A row whose key changes is another row.
pub fn changing_filter(planned: &PlannedTable) -> Option<&str> {
    planned.increment.as_ref().filter(|increment| increment.deletes != Some(false))?;
    let PlannedTable { table, masker, row_filter, .. } = planned;
    let reads = masker.plan.filters.iter().flat_map(|filter| &filter.reads).flatten();
    let is_published_by = |name: &&str| {
        let is_word =
            |text: &str| text.split(|it: char| !it.is_alphanumeric() && it != '_').any(|it| it == *name);
        row_filter.as_ref().is_some_and(|filter| filter.contains(&quote_identifier(name)) || is_word(filter))
    };
    let published_by = table.columns.iter().map(|column| &*column.name).filter(is_published_by);
    let mut columns = reads.map(|&column| masker.plan.name(column)).chain(published_by);
    columns.find(|column| !table.key().iter().any(|it| it == column))
}

/// For a remedy.
pub fn entry_with_deletes(planned: &PlannedTable, deletes: bool) -> String {
    let column = planned.increment.as_ref().map_or("", |increment| &increment.column);
    format!(
        "{{ column = {:?}, deletes = {deletes} }} for it under [copy.incremental]",
        display_identifier(column).to_string()
    )
}

fn takes(entry: &Incremental, table: &Table) -> bool {
    let has_column = || table.columns.iter().any(|column| entry.column.matches(&column.name));
    entry.table.matches(&table.name) && (entry.table.is_literal() || has_column())
}

fn unmatched(entry: &Incremental, catalog: &CatalogSnapshot) -> Option<Diagnostic> {
    if catalog.tables.iter().any(|table| takes(entry, table)) {
        return None;
    }
    let names: Vec<_> = catalog.tables.iter().map(|table| table.name.to_string()).collect();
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
    Increment::new(column, entry).map_err(|(why, remedy)| {
        let message = format!("{} is {}, and {why}", name.column(&column.name), column.data_type);
        Diagnostic::error(Code::IncrementalUnfit, message, remedy).in_column(name, &column.name)
    })
}
