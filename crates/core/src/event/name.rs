use std::borrow::Cow;
use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableName {
    pub schema: String,
    pub name: String,
}

impl TableName {
    pub fn new(schema: impl Into<String>, name: impl Into<String>) -> Self {
        Self { schema: schema.into(), name: name.into() }
    }

    /// Reads what [`fmt::Display`] writes.
    pub fn from_shown(shown: &str) -> Option<Self> {
        let is_unquoted = |dot: &usize| shown[..*dot].matches('"').count().is_multiple_of(2);
        let dot = shown.match_indices('.').map(|(dot, _)| dot).find(is_unquoted)?;
        let unquote = |part: &str| {
            let quoted = part.strip_prefix('"').and_then(|it| it.strip_suffix('"'));
            quoted.map_or_else(|| part.to_owned(), |it| it.replace("\"\"", "\""))
        };
        Some(Self::new(unquote(&shown[..dot]), unquote(&shown[dot + 1..])))
    }

    /// The name as it goes into a statement.
    pub fn sql(&self) -> String {
        format!("{}.{}", quote_identifier(&self.schema), quote_identifier(&self.name))
    }

    /// The statement that has Postgres log the whole of each old row.
    pub fn full_identity_statement(&self) -> String {
        format!("ALTER TABLE {} REPLICA IDENTITY FULL;", self.sql())
    }

    /// The name of a column of this table, for people.
    pub fn column(&self, column: &str) -> String {
        format!("{self}.{}", display_identifier(column))
    }
}

/// The name as a rule would spell it.
impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", display_identifier(&self.schema), display_identifier(&self.name))
    }
}

pub fn quote_identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// Quotes a name only where a rule would have to. It is not safe for SQL, which also has reserved words.
pub fn display_identifier(name: &str) -> Cow<'_, str> {
    let plain =
        !name.is_empty() && name.chars().all(|c| c == '_' || c.is_alphanumeric() && !c.is_uppercase());
    if plain { name.into() } else { quote_identifier(name).into() }
}
