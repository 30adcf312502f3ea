//! What `--accept-change` changed in an accepted schema. Its warnings would not do: it also accepts some in silence.

use std::collections::HashMap;

use serde_json::json;
use walmask_core::checksum::sha256;
use walmask_core::policy::{AcceptedSchema, ColumnRecord, Fate, TableRecord};

use super::AcceptedChange;

pub fn changes(before: &AcceptedSchema, after: &AcceptedSchema) -> Vec<AcceptedChange> {
    // An admitted record wins over one of a former name or a dropped table.
    let mut delivered: Vec<_> = before.tables.iter().filter(|it| it.snapshot_number > 0).collect();
    delivered.sort_by_key(|record| record.is_admitted());
    let by_oid: HashMap<_, _> = delivered.iter().filter(|it| it.oid != 0).map(|&it| (it.oid, it)).collect();
    let by_name: HashMap<_, _> = delivered.iter().map(|&it| (&it.name, it)).collect();

    let mut changes = Vec::new();
    for table in &after.tables {
        let earlier = by_oid.get(&table.oid).or_else(|| by_name.get(&table.name)).copied();
        let mut note = |column: Option<&String>, change: String| {
            changes.push(AcceptedChange { table: table.name.to_string(), column: column.cloned(), change });
        };
        match earlier {
            Some(earlier) if table.is_admitted() || earlier.is_admitted() && earlier.name == table.name => {
                of_table(earlier, table).for_each(|change| note(None, change));
                for column in table.live_columns() {
                    let old = match earlier.oid == table.oid {
                        true => earlier.column(column.number),
                        false => earlier.live_columns().find(|it| it.name == column.name),
                    };
                    of_column(old, column).into_iter().for_each(|change| note(column.name.as_ref(), change));
                }
            }
            None if table.is_admitted() => {
                let kept = table.live_columns().filter(|column| column.fate == Some(Fate::Keep));
                kept.for_each(|column| note(column.name.as_ref(), "in a new table, and kept".to_owned()));
            }
            _ => {}
        }
    }
    changes
}

fn of_table<'a>(before: &'a TableRecord, after: &'a TableRecord) -> impl Iterator<Item = String> + 'a {
    let watermarks = after.watermarks.iter().filter_map(|(sink, new)| {
        difference(&format!("the watermark of sink {sink}"), before.watermarks.get(sink)?, new)
    });
    let compares_anew = before.compared_null_as_a_value && !after.compared_null_as_a_value;
    let has_condition = after.filter.is_some() || after.live_columns().any(|it| it.fingerprint.is_some());
    let others = [
        difference("its `where`", &before.filter, &after.filter),
        difference("its subset", &before.subset, &after.subset),
        (compares_anew && has_condition).then(|| "a comparison with NULL is now unknown".to_owned()),
    ];
    others.into_iter().flatten().chain(watermarks)
}

/// Of two fingerprints.
fn difference(what: &str, old: &Option<String>, new: &Option<String>) -> Option<String> {
    match (old, new) {
        _ if old == new => None,
        (None, _) => Some(format!("{what} was added")),
        (_, None) => Some(format!("{what} was removed")),
        _ => Some(format!("{what} or the key changed")),
    }
}

fn of_column(before: Option<&ColumnRecord>, after: &ColumnRecord) -> Option<String> {
    let fate = after.fate?;
    let Some((before, old)) = before.and_then(|it| Some((it, it.fate?))) else {
        return (fate == Fate::Keep).then(|| "new, and kept".to_owned());
    };
    if old != fate {
        (old.leaves() || fate.leaves()).then(|| format!("from {} to {}", old.name(), fate.name()))
    } else if fate == Fate::Mask && before.fingerprint != after.fingerprint {
        Some("its mask, the mask's options or the key changed".to_owned())
    } else {
        let is_released = fate == Fate::Keep && before.repeats_hidden && !after.repeats_hidden;
        is_released.then(|| "kept, although it repeats a hidden column".to_owned())
    }
}

/// What it covers is keyed already, or is no secret.
pub fn fingerprint(schema: &AcceptedSchema) -> String {
    let tables = schema.tables.iter().filter(|table| table.is_admitted()).map(|table| {
        let columns: Vec<_> =
            table.live_columns().map(|it| json!([it.name, it.fate, it.fingerprint])).collect();
        json!([table.name, table.filter, table.subset, table.watermarks, columns])
    });
    sha256(serde_json::Value::from_iter(tables).to_string().as_bytes())[..24].to_owned()
}
