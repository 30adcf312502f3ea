//! The rules as data, for the page to lay out as a table.

use serde::Serialize;
use serde_json::Value;
use walmask_core::event::Table;
use walmask_core::policy::ReferenceEnd;
use walmask_engine::config::RuleConfig;
use walmask_engine::config::excerpt::Excerpt;
use walmask_postgres::source::CatalogSnapshot;

#[derive(Serialize)]
pub struct Outline {
    rules: Vec<OutlinedRule>,
    named_masks: Vec<String>,
    /// Those with an end in the chosen table.
    references: Vec<OutlinedReference>,
}

#[derive(Serialize)]
struct OutlinedReference {
    from: String,
    to: String,
    when: Option<String>,
}

#[derive(Serialize)]
struct OutlinedRule {
    file: String,
    /// Among its file's rules.
    index: usize,
    line: usize,
    /// Whether it reaches the chosen table, or else none at all, as when a name is misspelt.
    is_relevant: bool,
    /// Its keys in lower case, with each `options` as TOML.
    settings: Value,
}

pub fn of(
    excerpts: &[Excerpt],
    texts: &[String],
    draft: &RuleConfig,
    catalog: &CatalogSnapshot,
    chosen: Option<&Table>,
) -> Outline {
    let written = excerpts.iter().zip(texts).flat_map(|(excerpt, text)| {
        written_rules(text).into_iter().enumerate().map(move |(index, rule)| (excerpt, index, rule))
    });
    let rules = written.zip(&draft.rules.rules).map(|((excerpt, index, written), rule)| {
        let reaches = |table: &Table| rule.selection.reaches(table.lineage());
        OutlinedRule {
            file: excerpt.file.clone(),
            index,
            line: rule.place.line,
            is_relevant: chosen.is_some_and(reaches) || !catalog.tables.iter().any(reaches),
            settings: plain(written),
        }
    });
    let is_chosen = |end: &ReferenceEnd| chosen.is_some_and(|table| end.table.matches(&table.name));
    let references = draft.rules.references.iter().filter(|it| is_chosen(&it.from) || is_chosen(&it.to));
    let references = references.map(|it| OutlinedReference {
        from: it.from.text.clone(),
        to: it.to.text.clone(),
        when: it.when.as_ref().map(|when| when.condition.source().to_owned()),
    });
    Outline {
        rules: rules.collect(),
        named_masks: draft.masks.keys().cloned().collect(),
        references: references.collect(),
    }
}

fn written_rules(text: &str) -> Vec<toml::Value> {
    let mut entries = text.parse::<toml::Table>().unwrap_or_default().into_iter();
    match entries.find(|(key, _)| key.eq_ignore_ascii_case("rules")) {
        Some((_, toml::Value::Array(rules))) => rules,
        lone => lone.into_iter().map(|(_, rule)| rule).collect(),
    }
}

fn plain(value: toml::Value) -> Value {
    let entry = |(key, value): (String, toml::Value)| match key.to_ascii_lowercase() {
        key if key == "options" => (key, value.to_string().into()),
        key => (key, plain(value)),
    };
    match value {
        toml::Value::Table(table) => table.into_iter().map(entry).collect(),
        toml::Value::Array(items) => items.into_iter().map(plain).collect(),
        toml::Value::String(text) => text.into(),
        other => other.to_string().into(),
    }
}
