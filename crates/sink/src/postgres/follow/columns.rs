//! The statements that give a table's columns their designed types, defaults and NOT NULL. No I/O.

use walmask_core::event::{MissingValue, TableName, quote_identifier};
use walmask_postgres::quote_literal;
use walmask_sdk::Kind;

use super::names::DISPLACED;
use crate::postgres::checkpoint_table::Created;
use crate::postgres::design::{ColumnDesign, TableDesign};
use crate::postgres::target::{TargetColumn, TargetTable};

fn alter(table: &TableName, column: &str) -> String {
    format!("ALTER TABLE {} ALTER {}", table.sql(), quote_identifier(column))
}

/// Gives the rows that are there the value that they have in the source, so the statement must not be shown.
pub fn add_statement(table: &TableName, column: &ColumnDesign, missing: Option<&MissingValue>) -> String {
    let value = missing.map_or("NULL".to_owned(), |missing| quote_literal(&missing.0));
    let add = format!("ALTER TABLE {} ADD COLUMN {} DEFAULT {value}", table.sql(), column.bare_sql());
    let drop = format!("{} DROP DEFAULT", alter(table, &column.name));
    [vec![add, drop], column.default_statements(table, false)].concat().join("; ")
}

/// The old default may have no cast to the new type.
pub fn retype_statement(table: &TableName, column: &ColumnDesign, there: &TargetColumn) -> String {
    let (alter, name) = (alter(table, &column.name), quote_identifier(&column.name));
    // No cast leads from one version of a user's type to the next.
    let lacks_cast =
        column.is_empty || there.sql_type.contains(DISPLACED) || there.data_type.kind() == Kind::Enum;
    let retype = format!(
        "{alter} TYPE {} USING {name}{}::{}",
        column.type_sql(),
        if lacks_cast { "::text" } else { "" },
        column.sql_type
    );
    if there.is_identity || !there.has_default {
        return retype;
    }
    [vec![format!("{alter} DROP DEFAULT"), retype], column.default_statements(table, false)]
        .concat()
        .join("; ")
}

/// The target leaves out the schema of a type on its search path.
pub fn has_type(there: &TargetColumn, column: &ColumnDesign) -> bool {
    column
        .sql_type
        .strip_suffix(&there.sql_type)
        .is_some_and(|schema| schema.is_empty() || schema.ends_with('.'))
}

/// Whether walmask created the column as it would now. What someone has set on such a column stays.
fn is_as_created(column: &ColumnDesign, created: &Created) -> bool {
    let table = created.definition.iter().find(|it| it.starts_with("CREATE TABLE ")).map_or("", |it| it);
    [",", ")"].iter().any(|end| table.contains(&(column.sql() + end)))
}

/// For the generated columns that are new, or computed in another way, each with its name. Each rewrites the table.
pub fn generating_statements(
    design: &TableDesign,
    target: &TargetTable,
    created: &Created,
) -> Vec<(String, String)> {
    let statements = design.columns.iter().filter(|it| it.is_generated()).filter_map(|column| {
        let (table, name) = (target.name.sql(), quote_identifier(&column.name));
        let add = format!("ALTER TABLE {table} ADD COLUMN {}", column.sql());
        match target.column(&column.name) {
            None => Some((column.name.clone(), add)),
            Some(_) if is_as_created(column, created) || !created.columns.contains_key(&column.name) => None,
            Some(_) => Some((column.name.clone(), format!("ALTER TABLE {table} DROP {name}; {add}"))),
        }
    });
    statements.collect()
}

/// For the columns that get values. NOT NULL comes first, since an identity needs it.
pub fn settling_statements(design: &TableDesign, target: &TargetTable, created: &Created) -> Vec<String> {
    let mut statements = Vec::new();
    for column in design.columns.iter().filter(|it| !it.is_generated()) {
        let Some(there) = target.column(&column.name) else { continue };
        let (alter, is_changed) = (alter(&target.name, &column.name), !is_as_created(column, created));
        if column.not_null && !there.not_null {
            statements.push(format!("{alter} SET NOT NULL"));
        }
        let defaults = column.default_statements(&target.name, true);
        if is_changed && there.has_default || !there.has_default && !defaults.is_empty() {
            let drop = format!("{alter} DROP {}", if there.is_identity { "IDENTITY" } else { "DEFAULT" });
            // The identity's sequence needs the name.
            let serial = there.sequence.filter(|_| column.identity.is_some() && !there.is_identity).map(|oid| {
                format!(
                    "DO $$ BEGIN EXECUTE coalesce((SELECT 'DROP SEQUENCE ' || objid::regclass FROM pg_depend \
                     WHERE (classid, objid, deptype) = ('pg_class'::regclass, {oid}, 'a')), ''); END $$"
                )
            });
            statements.push([vec![drop], Vec::from_iter(serial), defaults].concat().join("; "));
        }
    }
    statements
}

/// For the sequences of serial columns whose options have changed, and for those that no column has any longer.
pub fn sequence_statements(design: &TableDesign, created: &Created) -> Vec<String> {
    let wanted = || design.columns.iter().filter_map(|it| it.sequence.0.as_ref());
    let owned = created
        .definition
        .iter()
        .filter_map(|it| Some(it.strip_prefix("ALTER SEQUENCE ")?.rsplit_once(" OWNED BY ")?.0));
    let dropped =
        owned.filter(|name| design.columns.iter().all(|it| it.owned_sequence.as_deref() != Some(name)));
    let changed = wanted().filter(|it| !created.definition.contains(it)).cloned();
    changed.chain(dropped.map(|name| format!("DROP SEQUENCE IF EXISTS {name}"))).collect()
}

/// Dropping NOT NULL changes no row's shape. A column of the primary key keeps it for as long as that key stays.
pub fn nullable_statements(design: &TableDesign, target: &TargetTable, created: &Created) -> Vec<String> {
    let is_required = |number| design.columns.iter().any(|it| it.number == Some(number) && it.not_null);
    let stricter = created.columns.iter().filter(|(name, number)| {
        !is_required(**number)
            && target.column(name).is_some_and(|it| it.not_null && !it.is_identity && !it.is_in_primary_key)
    });
    stricter.map(|(name, _)| format!("{} DROP NOT NULL", alter(&target.name, name))).collect()
}
