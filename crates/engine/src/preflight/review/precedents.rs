//! Holds back from a new audience what the pipeline holds back from the others.
//!
//! Its first review would otherwise take today's columns and names as those that its rules were written for.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use walmask_core::event::Table;
use walmask_core::policy::subset::{LinkRecord, with_descendants};
use walmask_core::policy::{AcceptedSchema, ColumnRecord, Fate, TableRecord, TableStatus};

use super::inputs::Inputs;
use super::reach::Reach;
use super::records::{PriorRecord, carried, has_had_rows, take_records};
use super::{columns, moved_rows};

/// A table in another history.
struct Precedent {
    /// As that history left it.
    before: TableRecord,
    /// Brought up to date with the catalog, under the new audience's rules.
    now: PriorRecord,
}

/// Gives the selected tables' new records what any of the precedents has against a table or a column.
pub fn inherit(inputs: Inputs<'_>, selected: &[&Table], priors: &mut [PriorRecord]) {
    if inputs.precedents.is_empty() {
        return;
    }
    // What `--accept-change` releases is for the review itself to say.
    let afresh = Inputs { precedents: &[], accept_change: false, ..inputs };
    let histories: Vec<_> = inputs.precedents.iter().map(|it| follow(afresh, it, selected)).collect();
    for (place, (table, prior)) in selected.iter().zip(priors).enumerate() {
        let precedents: Vec<_> = histories.iter().map(|tables| &tables[place]).collect();
        columns::follow_catalog(&mut prior.record, table, inputs.catalog.lsn);
        columns::extend_coverage(afresh, table, &inputs.rule_config.rules.for_table(table.lineage()), prior);
        prior.record.columns.iter_mut().for_each(|column| inherit_column(table, column, &precedents));

        let own = &mut prior.record;
        for Precedent { now: PriorRecord { record, former_lineages, .. }, .. } in precedents {
            add_missing(&mut prior.former_lineages, former_lineages);
            add_missing(&mut own.protecting_lineages, &record.protecting_lineages);
            // An older state has only the name.
            let name = record.protected_as.clone().filter(|_| record.protecting_lineages.is_empty());
            own.protecting_lineages.extend(name.map(|name| vec![name]));
            if inputs.rule_config.rules.has_cascade() {
                add_missing(&mut own.links, &record.links);
            }
        }
    }
}

/// The records that it must keep of the names which no selected table has, for when one has again.
pub fn of_unselected(inputs: Inputs<'_>, selected: &[&Table]) -> Vec<TableRecord> {
    let selected: BTreeSet<_> = selected.iter().map(|table| &table.name).collect();
    let mut records = BTreeMap::<_, TableRecord>::new();
    for other in inputs.precedents.iter().flat_map(|it| &it.tables).filter(|it| !selected.contains(&it.name))
    {
        let own = records.entry((other.oid, &other.name)).or_default();
        (own.oid, own.name, own.status) = (other.oid, other.name.clone(), TableStatus::Unused);
        add_missing(&mut own.protecting_lineages, &other.protecting_lineages);
        own.is_precedent |= has_had_rows(other);
        if inputs.rule_config.rules.has_cascade() {
            add_missing(&mut own.links, &other.links);
        }
        for column in other.columns.iter().map(carried) {
            match own.columns.binary_search_by_key(&column.number, |it| it.number) {
                Ok(place) => {
                    // Its present name is not known, so the earliest under which it was hidden counts.
                    let (known, name) = (&mut own.columns[place], column.name.as_ref());
                    let is_earlier = known.hidden_as.is_none()
                        || column.hidden_as != name.map(|name| other.name.column(name))
                        || name.is_some_and(|name| known.former_names.iter().any(|it| it.0 == *name));
                    known.covered &= column.covered;
                    take_suspicions(known, &column, is_earlier);
                }
                Err(place) => own.columns.insert(place, column),
            }
        }
    }
    records.into_values().collect()
}

/// Forgets the inherited links to the tables that only another audience's subset narrows, or has narrowed.
pub fn drop_foreign_links(
    inputs: Inputs<'_>,
    reach: &Reach,
    priors: &mut [PriorRecord],
    unselected: &mut [TableRecord],
) {
    if inputs.precedents.is_empty() {
        return;
    }
    let by_name: HashMap<_, _> = inputs.catalog.tables.iter().map(|it| (&it.name, it.oid)).collect();
    let parent = |link: &LinkRecord| by_name.get(&link.parent).copied();
    let cascades = |lineage: &Vec<_>| inputs.rule_config.rules.cascades_from(lineage);
    let roots = priors.iter().filter(|PriorRecord { record, former_lineages, .. }| {
        reach.narrows(record.oid)
            || former_lineages.iter().chain(&record.protecting_lineages).any(cascades)
            || record.links.iter().any(|link| parent(link).is_none())
    });
    let edges = priors
        .iter()
        .flat_map(|it| it.record.links.iter().filter_map(|link| Some((it.record.oid, parent(link)?))));
    let own = with_descendants(roots.map(|it| it.record.oid), edges);
    for record in priors.iter_mut().map(|it| &mut it.record).chain(unselected) {
        record.links.retain(|link| parent(link).is_none_or(|it| own.contains(&it) || reach.narrows(it)));
    }
}

fn follow<'a>(inputs: Inputs<'a>, accepted: &'a AcceptedSchema, selected: &[&Table]) -> Vec<Precedent> {
    let inputs = Inputs { accepted: Some(accepted), ..inputs };
    let priors = take_records(inputs, &mut accepted.clone(), selected, &mut Vec::new());
    let precedents = selected.iter().zip(priors).map(|(table, mut now)| {
        let (before, rules) = (now.record.clone(), inputs.rule_config.rules.for_table(table.lineage()));
        columns::follow_catalog(&mut now.record, table, inputs.catalog.lsn);
        moved_rows::hide_renamed_in_new_partitions(inputs, table, &before, &mut now.record);
        columns::extend_coverage(inputs, table, &rules, &mut now);
        columns::watch(inputs, table, &before, &mut now);
        Precedent { before, now }
    });
    precedents.collect()
}

fn inherit_column(table: &Table, column: &mut ColumnRecord, precedents: &[&Precedent]) {
    let number = column.number;
    // The history of a sink that was removed knows nothing of the columns that the others have accepted since.
    let knows = |precedent: &Precedent| precedent.before.column(number).is_some();
    let is_known = precedents.iter().any(|it| knows(it));
    let informed = precedents.iter().filter(|it| !is_known || knows(it));
    for other in informed.filter_map(|it| it.now.record.column(number)) {
        column.covered &= other.covered && !other.fate.is_some_and(Fate::is_undecided);
        // What is hidden under its present name is up to each audience's own rules.
        let full_name = column.name.as_ref().map(|name| table.name.column(name));
        take_suspicions(column, other, other.hidden_as != full_name);
    }
}

fn take_suspicions(column: &mut ColumnRecord, other: &ColumnRecord, takes_hiding: bool) {
    column.repeats_hidden |= other.repeats_hidden;
    column.watched_until = column.watched_until.max(other.watched_until);
    column.name = column.name.take().or_else(|| other.name.clone());
    add_missing(&mut column.former_names, &other.former_names);
    if other.hidden_as.is_some() && takes_hiding {
        column.hidden_as.clone_from(&other.hidden_as);
        column.was_hidden_whole |= other.was_hidden_whole;
        column.ruled_as = column.ruled_as.take().or_else(|| other.ruled_as.clone());
    }
}

fn add_missing<T: Clone + PartialEq>(own: &mut Vec<T>, others: &[T]) {
    for other in others {
        if !own.contains(other) {
            own.push(other.clone());
        }
    }
}
