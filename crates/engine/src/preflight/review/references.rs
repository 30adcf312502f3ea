//! Finds the tables and columns that `[[references]]` name.

use walmask_core::diagnostic::{Code, Diagnostic, Result, Severity, suggest};
use walmask_core::event::{ForeignKey, Oid, Table, TableName, display_identifier};
use walmask_core::policy::subset::Folding;
use walmask_core::policy::{AcceptedSchema, ColumnPattern, Reference, ReferenceEnd};

use super::inputs::Inputs;

pub struct Resolved<'a> {
    pub reference: &'a Reference,
    pub table: Oid,
    pub key: ForeignKey,
}

/// A reference that has never fitted is a mistake in the config. One that a migration has broken gets a warning, and a
/// subset that has followed it then misses it.
pub fn resolve<'a>(
    inputs: Inputs<'a>,
    accepted_schema: &mut AcceptedSchema,
    problems: &mut Vec<Diagnostic>,
) -> Vec<Resolved<'a>> {
    let mut fitted = std::mem::take(&mut accepted_schema.references);
    fitted.extend(inputs.precedents.iter().flat_map(|it| it.references.clone()));
    let resolved = inputs.rule_config.rules.references.iter().filter_map(|reference| {
        let ends = find(inputs, &reference.from).and_then(|from| Ok((from, find(inputs, &reference.to)?)));
        let checked = ends.and_then(|((table, columns), (target, target_columns))| {
            let key = ForeignKey { name: reference.from.text.clone(), columns, target, target_columns };
            check(inputs, table, &key).map(|()| Resolved { reference, table, key })
        });
        let name = (reference.from.text.clone(), reference.to.text.clone());
        let has_fitted = fitted.contains(&name);
        accepted_schema.references.extend((has_fitted || checked.is_ok()).then_some(name));
        let severity = if has_fitted || !inputs.starting { Severity::Warning } else { Severity::Error };
        checked.map_err(|problem| problems.push(problem.with_severity(severity).at(&reference.place))).ok()
    });
    resolved.collect()
}

/// A table that is not selected has no known columns, so those are taken as they are written.
fn find(inputs: Inputs<'_>, end: &ReferenceEnd) -> Result<(Oid, Vec<String>)> {
    let listed = || inputs.catalog.listed.iter().filter(|it| !it.is_partition);
    let found: Vec<_> = listed().filter(|it| end.table.matches(&it.name)).collect();
    let [listed] = found[..] else {
        let names: Vec<_> = listed().map(|it| it.name.to_string()).collect();
        let remedy =
            suggest(&end.table.text, names.iter().map(String::as_str), "name one table, and no partition");
        let message = format!("`{}` in a reference matches {} tables", end.table.text, found.len());
        return Err(Diagnostic::error(Code::UnknownTable, message, remedy));
    };
    let columns = end.columns.iter().map(|pattern| match inputs.catalog.table(listed.oid) {
        Some(table) => find_column(table, pattern),
        None => Ok(pattern.text.clone()),
    });
    Ok((listed.oid, columns.collect::<Result<_>>()?))
}

fn find_column(table: &Table, pattern: &ColumnPattern) -> Result<String> {
    let found: Vec<_> = table.columns.iter().filter(|column| pattern.matches(&column.name)).collect();
    if let [column] = found[..] {
        return Ok(column.name.clone());
    }
    let names: Vec<_> = table.columns.iter().map(|column| display_identifier(&column.name)).collect();
    let remedy =
        suggest(&pattern.text, names.iter().map(|name| &**name), "spell it exactly, in double quotes");
    let message =
        format!("`{}` in a reference matches {} columns of {}", pattern.text, found.len(), table.name);
    Err(Diagnostic::error(Code::UnknownColumn, message, remedy))
}

fn check(inputs: Inputs<'_>, table: Oid, key: &ForeignKey) -> Result<()> {
    let Some((table, target)) = inputs.catalog.table(table).zip(inputs.catalog.table(key.target)) else {
        return Ok(());
    };
    for (own, referenced) in key.columns.iter().zip(&key.target_columns) {
        let Some((own, referenced)) = table.column(own).zip(target.column(referenced)) else { continue };
        if Folding::between(own, referenced).is_none() {
            let [from, to] = [(table, own), (target, referenced)]
                .map(|(table, column)| format!("{} ({})", table.name.column(&column.name), column.data_type));
            let message =
                format!("a reference joins {from} to {to}, whose types differ or cannot be compared as text");
            let remedy = "name columns of one type: two numbers, two texts, or two of the very same";
            return Err(Diagnostic::error(Code::BadReference, message, remedy));
        }
    }
    if let Some(heir) = heir_of(inputs, target) {
        let message = format!("`{}` refers to {}, from which {} inherits", key.name, target.name, heir);
        let remedy =
            "name the table that has the rows; for several, write a reference to each, with a `when`";
        return Err(Diagnostic::error(Code::BadReference, message, remedy));
    }
    if !is_unique(target, &key.target_columns) {
        let message = format!("`{}` refers to columns of {} that are no unique key", key.name, target.name);
        return Err(Diagnostic::error(
            Code::BadReference,
            message,
            "give `to` its primary key, or columns with a unique index",
        ));
    }
    Ok(())
}

pub fn is_unique(table: &Table, columns: &[String]) -> bool {
    let mut keys = table.unique_keys.iter().filter(|key| !key.columns.is_empty());
    keys.any(|key| key.columns.iter().all(|it| columns.contains(it)))
}

/// A table that inherits from this one, and so has rows that its key does not cover.
pub fn heir_of<'a>(inputs: Inputs<'a>, table: &Table) -> Option<&'a TableName> {
    let mut tables = inputs.catalog.listed.iter().filter(|it| !it.is_partition);
    tables.find(|it| it.ancestors.contains(&table.name)).map(|it| &it.name)
}
