//! Checks each sink's watermark against the tables.

use walmask_core::diagnostic::{Code, Diagnostic};
use walmask_core::event::{Field, TableColumn, display_identifier};
use walmask_core::policy::AcceptedSchema;
use walmask_mask::watermark::{Carrier, text};
use walmask_sink::settings::SinkSettings;

use super::candidate::Candidate;
use super::inputs::Inputs;
use super::{watermark_changes as changes, watermark_names as names};

const OTHER_COLUMN: &str = "watermark another text or number column";

/// Gives the problems that are no one table's. `others` has the records of the tables that are not selected.
pub fn check(
    inputs: Inputs<'_>,
    others: &AcceptedSchema,
    candidates: &mut [Candidate<'_>],
) -> Vec<Diagnostic> {
    let mut unowned = Vec::new();
    for sink in &inputs.config.sinks {
        let Some(watermark) = &sink.watermark else { continue };
        unowned.extend(names::unknown_tables(inputs, watermark, others, candidates));
        for candidate in candidates.iter_mut() {
            let table = candidate.table;
            let marked = table.columns.iter().filter(|column| watermark.marks(&table.name, &column.name));
            let refusals = marked.filter_map(|column| {
                let (why, remedy) = obstacle(inputs, sink, candidate, column)?;
                let name = table.name.column(&column.name);
                let message = format!("{name} cannot carry the watermark of sink {}, since {why}", sink.name);
                let refusal = Diagnostic::error(Code::WatermarkRefused, message, remedy);
                Some(refusal.at(&watermark.place).in_column(&table.name, &column.name))
            });
            let problems: Vec<_> = refusals.chain(names::unknown_columns(watermark, candidate)).collect();
            candidate.problems.extend(problems);
        }
    }
    candidates.iter_mut().for_each(|candidate| changes::record(inputs, candidate));
    unowned
}

/// Why a column cannot be marked, and the remedy.
fn obstacle(
    inputs: Inputs<'_>,
    sink: &SinkSettings,
    candidate: &Candidate<'_>,
    column: &TableColumn,
) -> Option<(String, &'static str)> {
    let (table, name) = (candidate.table, &column.name);
    // A column without a rule, and a mask that refuses, are reported already.
    if !candidate.fate(name).filter(|fate| !fate.is_undecided())?.leaves() {
        return Some(("it does not leave".to_owned(), "watermark a column that is kept or masked"));
    }
    let relation = &candidate.masker.as_ref()?.output;
    let index = relation.position(name)?;
    let field = &relation.fields[index];

    let unique_keys = || table.unique_keys.iter().filter(|key| key.columns.contains(name));
    let own_keys = table.foreign_keys.iter().filter(|key| key.columns.contains(name));
    let keys_to_it = (inputs.catalog.tables.iter().flat_map(|other| &other.foreign_keys))
        .filter(|key| key.target == table.oid && key.target_columns.contains(name));
    let mut ends = inputs.rule_config.rules.references.iter().flat_map(|it| [&it.from, &it.to]);
    let mut routes = sink.messages().into_iter().flat_map(|messages| &messages.route_columns);
    let why = if column.key_place.is_some() || unique_keys().any(|key| key.primary) {
        "it is part of the key".to_owned()
    } else if let Some(key) = own_keys.chain(keys_to_it).next() {
        format!("foreign key {} joins by it", display_identifier(&key.name))
    } else if ends.any(|end| end.table.matches(&table.name) && end.columns.iter().any(|it| it.matches(name)))
    {
        "one of the [[references]] joins by it".to_owned()
    } else if routes.any(|route| relation.position(route) == Some(index)) {
        "it chooses the topic".to_owned()
    } else {
        match Carrier::of(&field.data_type) {
            None => format!("{} is neither text nor a number with a lowest digit", field.data_type),
            Some(Carrier::Text) => return overflow(column, field),
            Some(_) => {
                let key = display_identifier(&unique_keys().next()?.name);
                format!("{key} makes it unique, and two marked numbers can be equal")
            }
        }
    };
    Some((why, OTHER_COLUMN))
}

/// Only a mask can vouch that every value leaves room.
fn overflow(column: &TableColumn, field: &Field) -> Option<(String, &'static str)> {
    let own = &column.data_type;
    let room = own.scalar.length.filter(|_| Carrier::of(own) == Some(Carrier::Text));
    let needed = field.data_type.scalar.length.map(|length| length.saturating_add(text::LENGTH));
    let is_tight = room.is_some_and(|room| needed.is_none_or(|needed| needed > room));
    let why = format!("the mark adds {} characters, which could overflow {own}", text::LENGTH);
    let remedy = "give it a mask whose results leave that room, or watermark a `text` or number column";
    (is_tight || own.scalar.name == "name").then_some((why, remedy))
}
