//! Topic names with `{schema}`, `{table}` and `{column.NAME}` in them.

use std::sync::Arc;

use regex::Regex;
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::TableName;
use walmask_core::policy::TablePattern;

use crate::format::options::push_topic_text;

const LONGEST_TOPIC: usize = 249;

#[derive(Clone, Default)]
pub struct TopicTemplate {
    pieces: Vec<Piece>,
    /// For single tables.
    overrides: Arc<[(TablePattern, Self)]>,
}

#[derive(Clone)]
enum Piece {
    Text(String),
    Schema,
    Table,
    Column(String),
}

impl TopicTemplate {
    pub fn parse(text: &str) -> Result<Self> {
        let malformed = || {
            let remedy = "write text with {schema}, {table} and {column.NAME} in it";
            Diagnostic::error(Code::BadValue, format!("`{text}` is not a topic template"), remedy)
        };
        let (mut pieces, mut rest) = (Vec::new(), text.trim());
        while let Some((before, opened)) = rest.split_once('{') {
            let (name, after) =
                opened.split_once('}').filter(|_| !before.contains('}')).ok_or_else(malformed)?;
            let (kind, column) = name.trim().split_once('.').unwrap_or((name.trim(), ""));
            let piece = match (kind.to_ascii_lowercase().as_str(), column.is_empty()) {
                ("schema", true) => Piece::Schema,
                ("table", true) => Piece::Table,
                ("column", false) => Piece::Column(column.to_owned()),
                _ => return Err(malformed()),
            };
            pieces.extend([Piece::Text(before.to_owned()), piece]);
            rest = after;
        }
        pieces.push(Piece::Text(rest.to_owned()));
        if rest.contains('}') || text.trim().is_empty() {
            Err(malformed())
        } else {
            Ok(Self { pieces, ..Self::default() })
        }
    }

    pub fn under(prefix: &str) -> Self {
        let pieces =
            vec![Piece::Text(format!("{prefix}.")), Piece::Schema, Piece::Text(".".to_owned()), Piece::Table];
        Self { pieces, ..Self::default() }
    }

    /// Each of them has the same [`Self::columns`].
    pub fn with_overrides(self, overrides: Vec<(TablePattern, Self)>) -> Self {
        Self { overrides: overrides.into(), ..self }
    }

    pub fn overridden(&self) -> impl Iterator<Item = &TablePattern> {
        self.overrides.iter().map(|(table, _)| table)
    }

    /// The table's [`Self::label`], if `topics` makes it another than `topic` would.
    pub fn own_label(&self, table: &TableName) -> Option<String> {
        Some(self.label(table)).filter(|own| *own != self.without_overrides().label(table))
    }

    fn without_overrides(&self) -> Self {
        Self { pieces: self.pieces.clone(), ..Self::default() }
    }

    fn of(&self, table: &TableName) -> &Self {
        self.overrides.iter().find(|(name, _)| name.matches(table)).map_or(self, |(_, own)| own)
    }

    /// What comes before the first placeholder, which Debezium calls the topic prefix.
    pub fn prefix(&self) -> Option<&str> {
        let Piece::Text(text) = self.pieces.first()? else { return None };
        Some(text.trim_end_matches(['.', '_', '-'])).filter(|text| !text.is_empty())
    }

    pub fn names_tables(&self) -> bool {
        self.pieces.iter().any(|piece| matches!(piece, Piece::Table))
    }

    pub fn columns(&self) -> Vec<String> {
        self.pieces
            .iter()
            .filter_map(|it| if let Piece::Column(name) = it { Some(name.clone()) } else { None })
            .collect()
    }

    /// Gives `None` if Kafka allows no such name.
    pub fn name<'a>(&self, table: &TableName, values: impl IntoIterator<Item = &'a str>) -> Option<String> {
        let mut values = values.into_iter();
        let name = self.fill(table, |_, out| push_topic_text(values.next().unwrap_or_default(), out));
        Some(name).filter(|name| name.len() <= LONGEST_TOPIC && !matches!(name.as_str(), "" | "." | ".."))
    }

    /// For people: it shows no row's value.
    pub fn label(&self, table: &TableName) -> String {
        self.fill(table, |column, out| *out += &format!("{{column.{column}}}"))
    }

    /// The label for a table that stands for any.
    pub fn pattern(&self) -> String {
        self.without_overrides().label(&TableName::new("SCHEMA", "TABLE"))
    }

    /// The table's [`Self::label`] under the template that had this [`Self::pattern`].
    pub fn label_of_pattern(pattern: &str, table: &TableName) -> String {
        let text = pattern.replace("SCHEMA", "{schema}").replace("TABLE", "{table}");
        Self::parse(&text).map_or(text, |template| template.label(table))
    }

    /// Each table that has a topic of its own, with that topic's [`Self::pattern`].
    pub fn override_patterns(&self) -> Vec<String> {
        self.overrides.iter().map(|(table, own)| format!("{} {}", table.text, own.pattern())).collect()
    }

    /// Tells whether a topic is one that a [`Self::label`] stands for.
    pub fn matcher(label: &str) -> impl Fn(&str) -> bool + use<'_> {
        let texts =
            label.split('{').map(|part| regex::escape(part.split_once('}').map_or(part, |(_, text)| text)));
        let pattern =
            label.contains('{').then(|| format!("^{}$", Vec::from_iter(texts).join("[A-Za-z0-9._-]*")));
        let routed = pattern.and_then(|pattern| Regex::new(&pattern).ok());
        move |topic| routed.as_ref().map_or(topic == label, |regex| regex.is_match(topic))
    }

    fn fill(&self, table: &TableName, mut column: impl FnMut(&str, &mut String)) -> String {
        let mut out = String::new();
        for piece in &self.of(table).pieces {
            match piece {
                Piece::Text(text) => push_topic_text(text, &mut out),
                Piece::Schema => push_topic_text(&table.schema, &mut out),
                Piece::Table => push_topic_text(&table.name, &mut out),
                Piece::Column(name) => column(name, &mut out),
            }
        }
        out
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(walmask_core::seeded())]

        #[test]
        fn a_name_is_one_that_kafka_allows(text in r"(\{(schema|table|column\.a)\}|[a{}.* é]){0,5}", value in ".{0,4}") {
            let table = TableName::new("a b", value.clone());
            let Ok(template) = TopicTemplate::parse(&text) else { return Ok(()) };
            if let Some(name) = template.name(&table, [value.as_str(); 5]) {
                prop_assert!(regex::Regex::new("^[A-Za-z0-9._-]+$").unwrap().is_match(&name));
                prop_assert!(TopicTemplate::matcher(&template.label(&table))(&name));
            }
        }
    }
}
