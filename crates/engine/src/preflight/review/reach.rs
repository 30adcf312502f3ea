//! Which tables a `cascade` narrows, and by which references.
//!
//! A migration never widens a subset, so a foreign key that was followed is remembered when it is dropped.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use walmask_core::checksum::sha256;
use walmask_core::event::{ColumnNumber, ForeignKey, Lsn, Oid, Table};
use walmask_core::policy::subset::{LinkRecord, with_descendants};
use walmask_core::policy::{PlacedCondition, TableRecord};

use super::inputs::Inputs;
use super::references::{Resolved, heir_of, is_unique};

/// The narrowed tables, also those that are not selected, and their references to each other.
#[derive(Clone, Default)]
pub struct Reach {
    narrowed: BTreeSet<Oid>,
    edges: HashMap<Oid, Vec<Edge>>,
    /// Each table with each that it refers to or inherits from, narrowed or not.
    ties: Vec<(Oid, Oid)>,
}

#[derive(Clone)]
pub struct Edge {
    pub key: ForeignKey,
    pub when: Option<Arc<PlacedCondition>>,
    enforced_by: Option<Oid>,
    is_configured: bool,
}

impl Reach {
    /// `records` are those of the selected tables, as the last review left them.
    pub fn of<'a>(
        inputs: Inputs<'_>,
        references: &[Resolved<'_>],
        records: impl Iterator<Item = &'a TableRecord>,
    ) -> Self {
        let (catalog, rules) = (inputs.catalog, &inputs.rule_config.rules);
        let mut reach = Self::default();
        if !rules.has_cascade() {
            return reach;
        }
        for it in catalog.references.iter() {
            reach.add(it.table, Edge { enforced_by: it.enforced_by, ..Edge::of(it.key.clone()) });
        }
        for it in references {
            let when = it.reference.when.clone();
            reach.add(it.table, Edge { when, is_configured: true, ..Edge::of(it.key.clone()) });
        }
        let mut stated = reach.clone();
        stated.pass_on_to_heirs(inputs);
        for record in records {
            let dropped = record.links.iter().filter(|link| !link.is_configured);
            let dropped =
                dropped.flat_map(|link| stated.remembered(inputs, record, link).unwrap_or_default());
            dropped.for_each(|key| reach.add(record.oid, Edge::of(key)));
        }
        reach.pass_on_to_heirs(inputs);
        let roots = catalog.listed.iter().filter(|it| !it.is_partition && rules.cascades_from(it.lineage()));
        let Self { narrowed, edges, ties } = &mut reach;
        let pairs =
            edges.iter().flat_map(|(&table, own)| own.iter().map(move |edge| (table, edge.key.target)));
        ties.extend(pairs.clone());
        *narrowed = with_descendants(roots.map(|it| it.oid), pairs);
        edges.values_mut().for_each(|own| own.retain(|edge| narrowed.contains(&edge.key.target)));
        reach
    }

    fn add(&mut self, table: Oid, edge: Edge) {
        let own = self.edges.entry(table).or_default();
        match own.iter_mut().find(|it| it.when.is_none() && joins_alike(&it.key, &edge.key)) {
            Some(same) if edge.is_configured && edge.when.is_none() => same.enforced_by = None,
            Some(_) => {}
            None => own.push(edge),
        }
    }

    /// The foreign key that a link was, while its columns are there and refer to nothing else. Where they have handed
    /// their names to other columns, either may be the ones in use, so both are followed.
    fn remembered(
        &self,
        inputs: Inputs<'_>,
        record: &TableRecord,
        link: &LinkRecord,
    ) -> Option<Vec<ForeignKey>> {
        let (table, parent) = (inputs.catalog.table(record.oid)?, parent_of(inputs, link)?);
        if self.edges(table.oid).iter().any(|edge| has_columns_of(&edge.key, table, link)) {
            return None;
        }
        let target_columns = key_of(inputs, parent, link)?;
        let own = Some(names(table, &link.numbers)?).filter(|it| !it.is_empty());
        let named = numbers(table, &link.columns).map(|_| link.columns.clone());
        let key = |columns: Vec<String>| ForeignKey {
            name: format!("{}({})", table.name, columns.join(", ")),
            columns,
            target: parent.oid,
            target_columns: target_columns.clone(),
        };
        Some(own.into_iter().chain(named).map(key).collect())
    }

    /// Postgres gives a table's foreign keys to its partitions, but not to the tables that inherit from it.
    fn pass_on_to_heirs(&mut self, inputs: Inputs<'_>) {
        let tables = || inputs.catalog.listed.iter().filter(|it| !it.is_partition);
        let by_name: HashMap<_, _> = tables().map(|it| (&it.name, it.oid)).collect();
        for heir in tables() {
            let ancestors = heir.ancestors.iter().filter_map(|name| by_name.get(name));
            self.ties.extend(ancestors.clone().map(|&ancestor| (heir.oid, ancestor)));
            let ancestors = ancestors.filter_map(|it| self.edges.get(it));
            for edge in Vec::from_iter(ancestors.flatten().cloned()) {
                self.add(heir.oid, Edge { enforced_by: None, ..edge });
            }
        }
    }

    pub fn narrows(&self, table: Oid) -> bool {
        self.narrowed.contains(&table)
    }

    /// This table, and those that would be narrowed with it.
    pub fn with_dependents(&self, table: Oid) -> BTreeSet<Oid> {
        with_descendants([table], self.ties.iter().copied())
    }

    pub fn edges(&self, table: Oid) -> &[Edge] {
        self.edges.get(&table).map_or(&[], |own| own)
    }
}

impl Edge {
    fn of(key: ForeignKey) -> Self {
        Self { key, when: None, enforced_by: None, is_configured: false }
    }

    /// Its constraint, and where that was first seen. A foreign key says nothing of the changes before it.
    pub fn enforced(&self, inputs: Inputs<'_>, record: &TableRecord) -> Option<(Oid, Lsn)> {
        let constraint = self.enforced_by?;
        let known = record.links.iter().filter_map(|link| link.enforced).find(|it| it.0 == constraint);
        known.or(Some((constraint, inputs.catalog.lsn)))
    }

    /// Without a key, since another audience may take the link over.
    fn when_digest(&self) -> Option<String> {
        Some(sha256(self.when.as_ref()?.condition.source().trim().as_bytes()))
    }

    /// Whether it holds back the rows that a link of the same table did.
    pub fn succeeds(&self, inputs: Inputs<'_>, table: &Table, link: &LinkRecord) -> bool {
        parent_of(inputs, link).is_some_and(|parent| parent.oid == self.key.target)
            && has_columns_of(&self.key, table, link)
            && (self.when.is_none() || self.when_digest() == link.when)
    }

    pub fn to_record(&self, inputs: Inputs<'_>, table: &Table, record: &TableRecord) -> Option<LinkRecord> {
        let (key, parent) = (&self.key, inputs.catalog.table(self.key.target)?);
        Some(LinkRecord {
            columns: key.columns.clone(),
            numbers: numbers(table, &key.columns)?,
            parent: parent.name.clone(),
            parent_oid: parent.oid,
            parent_columns: key.target_columns.clone(),
            parent_numbers: numbers(parent, &key.target_columns)?,
            when: self.when_digest(),
            enforced: self.enforced(inputs, record),
            is_configured: self.is_configured,
        })
    }
}

fn joins_alike(one: &ForeignKey, other: &ForeignKey) -> bool {
    (&one.columns, one.target, &one.target_columns) == (&other.columns, other.target, &other.target_columns)
}

/// Those columns, or the ones that have taken their names.
fn has_columns_of(key: &ForeignKey, table: &Table, link: &LinkRecord) -> bool {
    key.columns == link.columns || numbers(table, &key.columns).is_some_and(|it| it == link.numbers)
}

fn numbers(table: &Table, names: &[String]) -> Option<Vec<ColumnNumber>> {
    names.iter().map(|name| Some(table.column(name)?.number)).collect()
}

fn names(table: &Table, numbers: &[ColumnNumber]) -> Option<Vec<String>> {
    let name = |number| Some(table.columns.iter().find(|it| it.number == number)?.name.clone());
    numbers.iter().copied().map(name).collect()
}

/// A table that has taken the parent's name comes before the parent under another.
pub fn parent_of<'a>(inputs: Inputs<'a>, link: &LinkRecord) -> Option<&'a Table> {
    let named = inputs.catalog.tables.iter().find(|table| table.name == link.parent);
    named.or_else(|| inputs.catalog.table(link.parent_oid))
}

/// The columns of its parent that a link's values still name rows by, if there is no doubt of that.
fn key_of(inputs: Inputs<'_>, parent: &Table, link: &LinkRecord) -> Option<Vec<String>> {
    let named = numbers(parent, &link.parent_columns);
    let columns = match parent.oid == link.parent_oid {
        true => {
            names(parent, &link.parent_numbers).filter(|_| named.is_none_or(|it| it == link.parent_numbers))
        }
        false => named.map(|_| link.parent_columns.clone()),
    };
    columns.filter(|it| (!parent.partitioned || is_unique(parent, it)) && heir_of(inputs, parent).is_none())
}
