//! `[[references]]`: foreign keys that the database does not declare.

use std::sync::Arc;

use super::{ColumnPattern, PlacedCondition, TablePattern};
use crate::diagnostic::{Code, Diagnostic, Place, Result};

pub struct Reference {
    pub place: Place,
    pub from: ReferenceEnd,
    pub to: ReferenceEnd,
    /// On the row that refers. It refers to nothing where this is false.
    pub when: Option<Arc<PlacedCondition>>,
}

/// Such as `public.notes(owner_id)`.
pub struct ReferenceEnd {
    pub text: String,
    pub table: TablePattern,
    pub columns: Vec<ColumnPattern>,
}

impl ReferenceEnd {
    pub fn parse(text: &str, place: &Place) -> Result<Self> {
        let text = text.trim();
        let problem = |why: &str| {
            let remedy = "write a table and its columns, as in public.notes(owner_id)";
            Diagnostic::error(Code::BadReference, format!("`{text}` {why}"), remedy)
        };
        let parts = split_unquoted(text.strip_suffix(')').unwrap_or_default(), '(');
        let [table, columns] = parts[..] else { return Err(problem("names no columns")) };
        let table = TablePattern::parse(table, place)?;
        let columns = split_unquoted(columns, ',').into_iter().map(|it| ColumnPattern::parse(it, place));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        if !table.is_literal() || !columns.iter().all(ColumnPattern::is_literal) {
            return Err(problem("has a pattern in place of a name"));
        }
        Ok(Self { text: text.to_owned(), table, columns })
    }
}

fn split_unquoted(text: &str, separator: char) -> Vec<&str> {
    let mut is_quoted = false;
    let separates = |character| {
        is_quoted ^= character == '"';
        character == separator && !is_quoted
    };
    text.split(separates).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::TableName;

    #[test]
    fn an_end_is_a_table_and_its_columns_as_sql_writes_them() {
        let end = ReferenceEnd::parse(r#" Public."a(b" ( Tenant , "x,y)" ) "#, &Place::default()).unwrap();
        assert!(end.table.matches(&TableName::new("public", "a(b")));
        assert!(end.columns.len() == 2 && end.columns[0].matches("tenant") && end.columns[1].matches("x,y)"));
        for bad in
            ["public.a", "public.a()", "public.a(b", "a(b)", "public.*(b)", "public.a(*_id)", "(b)", ""]
        {
            assert!(ReferenceEnd::parse(bad, &Place::default()).is_err(), "{bad}");
        }
    }
}
