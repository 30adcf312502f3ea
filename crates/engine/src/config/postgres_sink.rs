//! The settings of a Postgres sink.

use serde_json::{Value, json};
use walmask_core::policy::TablePattern;
use walmask_sink::settings::{PostgresSettings, Remap};

use super::key::{Defaulted, Key, Required, key, keys};
use super::schema::{Keys, merge, table};
use super::section::Section;
use super::source::{PASSWORD_COMMAND, endpoint};
use super::value_type::{Choice, Flag, List, Map, TEXT, TEXTS, Text};

keys! { KEYS:
    const REMAP: Key<Map<Text>> = key("remap", "New names for schemas and tables.", Map(TEXT));
    const URL: Required<Text> =
        key("url", "The target's libpq connection string.", TEXT).required("\"${TARGET_URL}\"");
    const CONFLICTS: Defaulted<Choice<bool>> = key(
        "conflicts",
        "What to do at a duplicate key or a missing row. `upsert` is for a target that people also write to.",
        Choice(&[("stop", false), ("upsert", true)]),
    )
    .or(false);
    const SCHEMA: Defaulted<Choice<bool>> = key(
        "schema",
        "Whether the target gets the source's views, functions, triggers and the rest, or only what its tables need.",
        Choice(&[("full", true), ("tables", false)]),
    )
    .or(true);
    const EMPTY_TABLES: Key<List<Text>> =
        key("empty_tables", "Patterns of tables that are there without rows if they are not delivered.", TEXTS);
    const HARMLESS: Key<List<Text>> =
        key("harmless", "Patterns of tables and objects whose definitions hold no secret and no hidden value.", TEXTS);
    const TRUST_SOURCE: Defaulted<Flag> =
        key("trust_source", "Whether the source's functions may run with the rights of the sink's role.", Flag).or(false);
}

/// `common` are the keys of every sink.
pub fn schema(common: Keys) -> Value {
    merge(
        table(&[common, super::masking_key::SINK_KEYS, KEYS, &[&PASSWORD_COMMAND]]),
        json!({"description": "A masked replica."}),
    )
}

pub fn read(name: &str, sink: &mut Section<'_>) -> PostgresSettings {
    let remaps = REMAP.entries(sink).into_iter();
    let remaps = remaps.filter_map(|(from, to)| to.parse(|name| Remap::parse(&from, name, &to.place)));
    PostgresSettings {
        name: name.to_owned(),
        place: sink.place.clone(),
        remaps: remaps.map(Into::into).collect(),
        endpoint: endpoint(&URL, sink).map(|it| it.for_writing()),
        upsert: CONFLICTS.read(sink),
        has_full_schema: SCHEMA.read(sink),
        empty_tables: EMPTY_TABLES
            .parse_each(sink, TablePattern::parse)
            .into_iter()
            .map(Into::into)
            .collect(),
        harmless: HARMLESS.parse_each(sink, TablePattern::parse).into_iter().map(Into::into).collect(),
        trusts_source: TRUST_SOURCE.read(sink),
    }
}
