//! Checks each sink's watermark against that of the rows which it has had.

use std::collections::BTreeMap;

use serde_json::json;
use walmask_core::diagnostic::{Code, Diagnostic};
use walmask_core::event::{Relation, Table};
use walmask_mask::watermark::{Carrier, Layout, WatermarkSettings};
use walmask_sink::settings::SinkSettings;

use super::candidate::Candidate;
use super::changes::resync_remedy;
use super::inputs::Inputs;

/// Stores how each sink marks a table, and refuses a change to that which no resync follows.
pub fn record(inputs: Inputs<'_>, candidate: &mut Candidate<'_>) {
    let Candidate { table, record, masker: Some(masker), problems, .. } = candidate else { return };
    let relation = &masker.output;
    // A copy goes ahead under changed rules where it replaces the rows.
    let refuses = |it: &Diagnostic| it.is_error() && !(inputs.is_copy && it.code == Code::RulesChanged);
    if relation.fields.is_empty() || problems.iter().any(refuses) {
        return;
    }
    let mut fingerprints = BTreeMap::new();
    for sink in &inputs.config.sinks {
        let descriptions = sink.watermark.iter().flat_map(|watermark| describe(watermark, table, relation));
        let alike: Vec<_> = descriptions.map(|it| inputs.mask_registry.keyring.fingerprint(&it)).collect();
        let is_other =
            |old: &Option<String>| old.as_ref().map_or(!alike.is_empty(), |old| !alike.contains(old));
        let stored = record.watermarks.iter().find(|(name, _)| name.eq_ignore_ascii_case(&sink.name));
        let differs = !inputs.accept_change && stored.is_some_and(|(_, old)| is_other(old));
        let is_resynced = || inputs.resyncs.iter().any(|resync| resync.covers(&table.name, &sink.name));
        if differs && record.is_active() && !is_resynced() {
            problems.push(changed(inputs, sink, relation));
        } else if differs && record.snapshot_number == 0 && alike.is_empty() {
            problems.push(renamed(sink, relation));
        }
        fingerprints.insert(sink.name.clone(), alike.into_iter().next());
    }
    if !problems.iter().any(refuses) {
        record.watermarks = fingerprints;
    }
}

/// Today's marks, and then any earlier ones that give the old rows the same results. Gives none for an unmarked table.
///
/// Their fingerprints are stored, so the descriptions never change. Columns go by number, which a rename keeps.
fn describe(watermark: &WatermarkSettings, table: &Table, relation: &Relation) -> Vec<String> {
    let Layout { carriers, mut anchors, .. } = Layout::of(watermark, relation);
    if carriers.is_empty() {
        return Vec::new();
    }
    let is_by_place =
        relation.key().is_empty() && carriers.iter().any(|(_, carrier)| *carrier != Carrier::Text);
    let number = |field: usize| relation.fields[field].source.number;
    let carriers = carriers.into_iter().map(|(field, carrier)| match carrier {
        Carrier::Text => json!([number(field), "text"]),
        Carrier::Exact { scale } => json!([number(field), "exact", scale]),
        Carrier::Float { digits } => json!([number(field), "float", digits]),
    });
    let (recipient, carriers) = (watermark.recipient.to_ascii_lowercase(), carriers.collect::<Vec<_>>());
    let with = |anchors: &[usize]| {
        let anchors: Vec<_> = anchors.iter().copied().map(number).collect();
        json!(["watermark", recipient, carriers, anchors, is_by_place]).to_string()
    };
    // In a table without a key, a new column joins those that identify a row. It changes no mark while it is NULL.
    let began_null = |field: &mut usize| {
        is_by_place && table.column(&relation.fields[*field].name).is_some_and(|it| it.missing.is_none())
    };
    let mut descriptions = vec![with(&anchors)];
    while anchors.pop_if(began_null).is_some() {
        descriptions.push(with(&anchors));
    }
    descriptions
}

fn changed(inputs: Inputs<'_>, sink: &SinkSettings, relation: &Relation) -> Diagnostic {
    let (table, name) = (&relation.name, &sink.name);
    let message = format!(
        "the watermark of {table} in sink {name}, a column that it reads or the key changed after rows were delivered"
    );
    // Without a key, the target finds a row by its values, and would look for the new marks.
    let alternative = if sink.capabilities().finds_rows && relation.key().is_empty() {
        ""
    } else {
        ", or --accept-change to leave old rows as they are"
    };
    let remedy = resync_remedy(inputs, table, &format!(" --sink {name}")) + alternative;
    let problem = Diagnostic::error(Code::RulesChanged, message, remedy).in_table(table);
    sink.watermark.iter().fold(problem, |problem, watermark| problem.at(&watermark.place))
}

/// A table that never had a snapshot can only have its watermarks from a former name.
fn renamed(sink: &SinkSettings, relation: &Relation) -> Diagnostic {
    let table = &relation.name;
    let message =
        format!("{table} had a watermark in sink {} under its former name, and now has none", sink.name);
    let remedy =
        format!("name its columns in the watermark under {table} and restart, or run with --accept-change");
    Diagnostic::error(Code::WatermarkRefused, message, remedy).in_table(table)
}
