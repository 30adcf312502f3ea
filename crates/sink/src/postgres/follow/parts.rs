//! Compares the keys, checks and indexes that walmask gave a table with those of its design. No I/O.

use std::collections::BTreeMap;

use walmask_core::event::{ColumnNumber, TableName, quote_identifier};

use super::names::DISPLACED;
use crate::postgres::backfill::digest;
use crate::postgres::checkpoint_table::Created;
use crate::postgres::design::NOT_VALID;
use crate::postgres::partitions::Tree;

type Numbers = BTreeMap<String, ColumnNumber>;

/// A key, check or index, as the statement that adds it has it.
#[derive(Clone)]
pub struct OwnPart {
    /// Quoted.
    pub name: String,
    pub statement: String,
    head: String,
    /// What follows the names of the part and its table.
    body: String,
    /// The same for two parts that differ only in their names and those of their columns.
    signature: String,
}

/// The length of the quoted text that `text` starts with.
fn quoted_length(text: &str, quote: char) -> usize {
    let mut length = 0;
    while text[length..].starts_with(quote) {
        length = text[length + 1..].find(quote).map_or(text.len(), |end| length + end + 2);
    }
    length
}

/// Replaces the identifiers of a definition that may be columns.
fn replace_columns(mut text: &str, replace: impl Fn(&str) -> Option<String>) -> String {
    let (mut result, is_word) = (String::new(), |it: char| it.is_alphanumeric() || it == '_');
    while let Some(first) = text.chars().next() {
        let (token, rest) = text.split_at(match first {
            '"' | '\'' => quoted_length(text, first),
            _ if is_word(first) => text.find(|it| !is_word(it)).unwrap_or(text.len()),
            _ => first.len_utf8(),
        });
        let quoted = token.strip_prefix('"').and_then(|it| it.strip_suffix('"'));
        let name = quoted.map(|it| it.replace("\"\"", "\"")).or(is_word(first).then(|| token.to_owned()));
        let name = name.filter(|_| !rest.starts_with('(') && !result.ends_with("::"));
        result += &name.and_then(|name| replace(&name)).unwrap_or_else(|| token.to_owned());
        text = rest;
    }
    result
}

impl OwnPart {
    fn parse(statement: &str, table: &TableName, numbers: &Numbers) -> Option<Self> {
        let (constraint, on) =
            (format!("ALTER TABLE {} ADD CONSTRAINT ", table.sql()), format!(" ON {}", table.sql()));
        let (head, rest) = ["CREATE INDEX ", "CREATE UNIQUE INDEX ", &constraint]
            .into_iter()
            .find_map(|head| Some((head, statement.strip_prefix(head)?)))?;
        let (name, rest) = rest.split_at(quoted_length(rest, '"'));
        let body = rest.strip_prefix(&on).unwrap_or(rest);
        let numbered = replace_columns(body, |name| numbers.get(name).map(|number| format!("#{number}")));
        Some(Self {
            name: name.to_owned(),
            statement: statement.to_owned(),
            head: head.to_owned(),
            body: body.to_owned(),
            signature: format!("{head}{numbered}"),
        })
    }

    pub fn all(created: &Created, table: &TableName) -> Vec<Self> {
        created.definition.iter().filter_map(|it| Self::parse(it, table, &created.columns)).collect()
    }

    pub fn is_like(&self, other: &Self) -> bool {
        self.signature == other.signature
    }

    pub fn is_index(&self) -> bool {
        self.head.starts_with("CREATE")
    }

    pub fn is_primary_key(&self) -> bool {
        self.body.starts_with(" PRIMARY KEY")
    }

    /// Whether a foreign key may depend on it.
    pub fn is_key(&self) -> bool {
        self.is_primary_key() || self.body.starts_with(" UNIQUE") || self.head.contains("CREATE UNIQUE")
    }

    fn is_check(&self) -> bool {
        self.body.starts_with(" CHECK")
    }

    /// All do, except an index that only lists columns.
    pub fn may_refuse_rows(&self) -> bool {
        self.head != "CREATE INDEX " || self.body.matches('(').count() > 1
    }

    pub fn drop_statement(&self, table: &TableName) -> String {
        let index = format!("DROP INDEX IF EXISTS {}.{}", quote_identifier(&table.schema), self.name);
        let constraint = format!("ALTER TABLE {} DROP CONSTRAINT IF EXISTS {}", table.sql(), self.name);
        if self.is_index() { index } else { constraint }
    }

    pub fn rename_statement(&self, table: &TableName, to: &str) -> String {
        if self.is_index() {
            return format!("ALTER INDEX {}.{} RENAME TO {to}", quote_identifier(&table.schema), self.name);
        }
        format!("ALTER TABLE {} RENAME CONSTRAINT {} TO {to}", table.sql(), self.name)
    }

    /// The statements that add it while rows are written, each in a transaction of its own. Postgres has none for an
    /// exclusion constraint.
    pub fn concurrent_statements(&self, table: &TableName) -> Option<Vec<String>> {
        let Self { name, statement, head, body, .. } = self;
        let table = table.sql();
        if self.is_index() {
            return Some(vec![format!("{head}CONCURRENTLY {name} ON {table}{body}")]);
        }
        if statement.ends_with(NOT_VALID) {
            return Some(vec![statement.clone()]);
        }
        if self.is_check() {
            let validate = format!("ALTER TABLE {table} VALIDATE CONSTRAINT {name}");
            return Some(vec![format!("{statement} NOT VALID"), validate]);
        }
        let kind = [" PRIMARY KEY", " UNIQUE"].into_iter().find(|kind| body.starts_with(kind))?;
        let (columns, timing) = body[kind.len()..].split_at(body.rfind(')')? + 1 - kind.len());
        columns.starts_with(" (").then(|| {
            vec![
                format!("CREATE UNIQUE INDEX CONCURRENTLY {name} ON {table}{columns}"),
                format!("{head}{name}{kind} USING INDEX {name}{timing}"),
            ]
        })
    }

    /// The same for a partitioned table. Postgres takes a partition's index for its own if that is alike.
    pub fn statements_by_leaves(&self, table: &TableName, tree: &Tree) -> Option<Vec<String>> {
        if self.is_check() {
            return self.concurrent_statements(table);
        }
        let mut statements = Vec::new();
        for leaf in tree.leaves() {
            let name =
                quote_identifier(&format!("{DISPLACED}{}", digest(&format!("{leaf} {}", self.statement))));
            let own = Self { name, head: self.head.replace(&table.sql(), &leaf.sql()), ..self.clone() };
            let index = format!("DROP INDEX IF EXISTS {}.{}", quote_identifier(&leaf.schema), own.name);
            statements.extend([own.drop_statement(leaf), index]);
            statements.extend(own.concurrent_statements(leaf)?);
        }
        Some([statements, vec![self.statement.clone()]].concat())
    }
}

/// The definition of a table after its columns have become `columns`.
pub fn with_columns(created: &Created, table: &TableName, columns: Numbers) -> Created {
    let name_now = |name: &str| {
        let number = created.columns.get(name)?;
        let now = columns.iter().find(|(_, own)| *own == number);
        // A part goes with its column, and must not pass for one on a later column of that name.
        Some(now.map_or(format!("#{number}"), |(name, _)| quote_identifier(name)))
    };
    let definition = created.definition.iter().map(|statement| {
        OwnPart::parse(statement, table, &created.columns).map_or(statement.clone(), |part| {
            statement[..statement.len() - part.body.len()].to_owned() + &replace_columns(&part.body, name_now)
        })
    });
    let definition = definition.collect();
    Created { definition, columns, ..created.clone() }.altered()
}

#[derive(Default)]
pub struct PartChanges {
    pub dropped: Vec<OwnPart>,
    /// Each with its new name.
    pub renamed: Vec<(OwnPart, String)>,
    pub added: Vec<OwnPart>,
}

impl PartChanges {
    pub fn between(mut present: Vec<OwnPart>, mut wanted: Vec<OwnPart>) -> Self {
        wanted.retain(|part| {
            let same = present.iter().position(|it| it.is_like(part) && it.name == part.name);
            same.map(|place| present.remove(place)).is_none()
        });
        let mut changes = Self::default();
        for part in wanted {
            match present.iter().position(|it| it.is_like(&part)) {
                Some(place) => changes.renamed.push((present.remove(place), part.name)),
                None => changes.added.push(part),
            }
        }
        Self { dropped: present, ..changes }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ADD: &str = r#"ALTER TABLE "public"."t" ADD CONSTRAINT"#;

    fn table() -> TableName {
        TableName::new("public", "t")
    }

    fn numbers(columns: &[(&str, ColumnNumber)]) -> Numbers {
        columns.iter().map(|(name, number)| (name.to_string(), *number)).collect()
    }

    fn created(parts: &[&str], columns: &[(&str, ColumnNumber)]) -> Created {
        Created {
            definition: parts.iter().map(|it| format!("{ADD} {it}")).collect(),
            columns: numbers(columns),
            ..Created::default()
        }
    }

    /// How many are dropped, renamed and added.
    fn changes(before: &Created, after: &Created) -> [usize; 3] {
        let changes = PartChanges::between(OwnPart::all(before, &table()), OwnPart::all(after, &table()));
        [changes.dropped.len(), changes.renamed.len(), changes.added.len()]
    }

    #[test]
    fn a_part_outlasts_a_rename_of_its_column_whether_or_not_a_row_came_first() {
        let before = created(&[r#""k" CHECK ((a <> 'a'::text))"#], &[("a", 1)]);
        let after = created(&[r#""k" CHECK (("B ""b" <> 'a'::text))"#], &[("B \"b", 1)]);
        assert_eq!(changes(&before, &after), [0, 0, 0]);
        assert_eq!(changes(&with_columns(&before, &table(), after.columns.clone()), &after), [0, 0, 0]);
    }

    #[test]
    fn a_part_on_another_column_of_the_same_name_is_another_part() {
        let [before, after] = [1, 2].map(|number| created(&[r#""k" UNIQUE (a)"#], &[("a", number)]));
        assert_eq!(changes(&before, &after), [1, 0, 1]);
        assert_eq!(changes(&with_columns(&before, &table(), after.columns.clone()), &after), [1, 0, 1]);
    }

    #[test]
    fn a_renamed_part_is_not_built_again() {
        let before = created(&[r#""k" UNIQUE (a)"#, r#""c" CHECK ((a > 0))"#], &[("a", 1)]);
        let after = created(&[r#""key" UNIQUE (a)"#, r#""c" CHECK ((a > 1))"#], &[("a", 1)]);
        assert_eq!(changes(&before, &after), [1, 1, 1]);
    }

    #[test]
    fn a_key_is_built_beside_the_stream_as_an_index() {
        let parts = OwnPart::all(&created(&[r#""k" UNIQUE (a) DEFERRABLE"#], &[("a", 1)]), &table());
        let index = r#"CREATE UNIQUE INDEX CONCURRENTLY "k" ON "public"."t" (a)"#.to_owned();
        let key = format!(r#"{ADD} "k" UNIQUE USING INDEX "k" DEFERRABLE"#);
        assert_eq!(parts[0].concurrent_statements(&table()), Some(vec![index, key]));
    }
}
