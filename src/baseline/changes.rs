//! The differences between two reports.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use walmask_core::event::Audience;
use walmask_core::policy::Fate;
use walmask_engine::preflight::NarrowedBy;

use super::{Baseline, ColumnFacts, TableFacts, Treatment, is_decided_in_production};

#[derive(PartialEq, Serialize)]
pub struct Change {
    pub table: String,
    pub column: Option<String>,
    #[serde(skip_serializing_if = "Audience::is_everyone")]
    pub sinks: Audience,
    #[serde(flatten)]
    pub what: What,
}

#[derive(PartialEq, Serialize)]
#[serde(tag = "change", rename_all = "kebab-case")]
pub enum What {
    TableAdded { after: TableFacts },
    TableDropped,
    LeftOut { before: bool, after: bool },
    Where { before: Vec<String>, after: Vec<String> },
    Subset { before: NarrowedBy, after: NarrowedBy },
    ColumnAdded { after: ColumnFacts },
    ColumnDropped { before: ColumnFacts },
    Type { before: String, after: String },
    Fate { before: Treatment, after: Treatment },
}

/// By table. Something that was renamed shows as dropped and added, since a report has only names.
pub fn changes(before: &Baseline, after: &Baseline) -> Vec<Change> {
    let names: BTreeSet<_> = before.tables.keys().chain(after.tables.keys()).collect();
    let of_table = |name: &String| {
        let found = match (before.tables.get(name), after.tables.get(name)) {
            (Some(before), Some(after)) => within(before, after),
            (None, Some(after)) => vec![(None, What::TableAdded { after: after.clone() })],
            _ => vec![(None, What::TableDropped)],
        };
        let change =
            |(column, what)| Change { table: name.clone(), column, sinks: Audience::default(), what };
        found.into_iter().map(change).collect::<Vec<_>>()
    };
    names.into_iter().flat_map(of_table).collect()
}

/// Lists a change that several sinks have once, and as nobody's if all have it.
pub fn merge(of_sinks: Vec<(Audience, Vec<Change>)>) -> Vec<Change> {
    let (all, mut by_table) = (of_sinks.len(), BTreeMap::<_, Vec<(Change, Vec<Audience>)>>::new());
    for (sink, changes) in of_sinks {
        for change in changes {
            let known = by_table.entry(change.table.clone()).or_default();
            match known.iter_mut().find(|(it, _)| *it == change) {
                Some((_, sinks)) => sinks.push(sink.clone()),
                None => known.push((change, vec![sink.clone()])),
            }
        }
    }
    let merged = by_table.into_values().flatten().map(|(change, sinks)| {
        let names = sinks.iter().flat_map(Audience::names).filter(|_| sinks.len() < all);
        Change { sinks: Audience::of(names.cloned()), ..change }
    });
    merged.collect()
}

fn within(before: &TableFacts, after: &TableFacts) -> Vec<(Option<String>, What)> {
    let mut found = Vec::new();
    if before.left_out != after.left_out {
        found.push((None, What::LeftOut { before: before.left_out, after: after.left_out }));
    }
    if BTreeSet::from_iter(&before.filters) != BTreeSet::from_iter(&after.filters) {
        found.push((None, What::Where { before: before.filters.clone(), after: after.filters.clone() }));
    }
    if before.narrowed_by != after.narrowed_by {
        found.push((
            None,
            What::Subset { before: before.narrowed_by.clone(), after: after.narrowed_by.clone() },
        ));
    }
    for old in before.columns.iter().filter(|it| after.column(&it.column).is_none()) {
        found.push((Some(old.column.clone()), What::ColumnDropped { before: old.clone() }));
    }
    for new in &after.columns {
        let mut note = |what| found.push((Some(new.column.clone()), what));
        let Some(old) = before.column(&new.column) else {
            note(What::ColumnAdded { after: new.clone() });
            continue;
        };
        if old.data_type != new.data_type {
            note(What::Type { before: old.data_type.clone(), after: new.data_type.clone() });
        }
        let (before, after) = (&old.treatment, &new.treatment);
        let is_news = !is_decided_in_production(before.fate)
            || after.fate.is_hidden() && before.fate != Fate::Unpublished;
        if before != after && is_news {
            note(What::Fate { before: before.clone(), after: after.clone() });
        }
    }
    found
}
