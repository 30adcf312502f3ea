//! Which tables a `cascade` narrows, and through which references.
//!
//! A row of a narrowed table is delivered if it meets its table's `where`, and every row that it refers to in a
//! narrowed table is delivered. For a cycle, that is the largest such set.

mod folding;
mod rows;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

pub use folding::Folding;
pub use rows::{Found, KeyFields, Narrowing};
use serde::{Deserialize, Serialize};

use super::PlacedCondition;
use crate::event::{ColumnNumber, Lsn, Oid, TableName};

#[derive(Default)]
pub struct Subset {
    /// A table comes after those that it refers to, unless they are in its cycle.
    pub tables: Vec<NarrowedTable>,
    by_oid: HashMap<Oid, usize>,
}

pub struct NarrowedTable {
    pub oid: Oid,
    pub name: TableName,
    /// Equal for tables that refer to each other, also by way of others.
    pub cycle: usize,
    /// Its references to narrowed tables.
    pub links: Vec<Link>,
    /// The keys by which narrowed tables refer to it.
    pub keys: Vec<Vec<KeyColumn>>,
}

#[derive(Clone)]
pub struct Link {
    /// The foreign key's name, or the `from` of a `[[references]]`.
    pub name: String,
    pub columns: Vec<KeyColumn>,
    pub parent: Oid,
    pub parent_columns: Vec<KeyColumn>,
    /// The row refers to nothing where this is false.
    pub when: Option<Arc<PlacedCondition>>,
    /// In each commit after this place, Postgres has made sure that the parent exists.
    pub enforced_after: Option<Lsn>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct KeyColumn {
    pub number: ColumnNumber,
    pub name: String,
    pub folding: Folding,
}

/// A reference that a subset has followed. Without it, more rows would leave.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LinkRecord {
    pub columns: Vec<String>,
    /// Those of its columns. It has none if it was another table's.
    pub numbers: Vec<ColumnNumber>,
    pub parent: TableName,
    pub parent_oid: Oid,
    pub parent_columns: Vec<String>,
    pub parent_numbers: Vec<ColumnNumber>,
    /// A digest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub when: Option<String>,
    /// Its validated constraint, and where that was first seen.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub enforced: Option<(Oid, Lsn)>,
    /// Whether it is from `[[references]]`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_configured: bool,
}

impl Subset {
    /// Links to tables that are not among these are left out.
    pub fn new(tables: Vec<(Oid, TableName, Vec<Link>)>) -> Self {
        let places: HashMap<_, _> = tables.iter().map(|table| table.0).zip(0..).collect();
        let (mut keys, mut parents) = (BTreeMap::<_, BTreeSet<_>>::new(), Vec::new());
        for (.., links) in &tables {
            parents.push(links.iter().filter_map(|link| places.get(&link.parent).copied()).collect());
            for link in links {
                keys.entry(link.parent).or_default().insert(link.parent_columns.clone());
            }
        }
        let tables = tables.into_iter().zip(cycles(&parents)).map(|((oid, name, mut links), cycle)| {
            links.retain(|link| places.contains_key(&link.parent));
            // Stored work names a link by its place, which a constraint's name must not decide.
            links.sort_by_cached_key(|link| {
                let numbers =
                    |key: &[KeyColumn]| -> Vec<_> { key.iter().map(|column| column.number).collect() };
                let when = link.when.as_ref().map(|when| when.condition.source().trim().to_owned());
                (numbers(&link.columns), link.parent, numbers(&link.parent_columns), when)
            });
            NarrowedTable {
                oid,
                name,
                cycle,
                links,
                keys: Vec::from_iter(keys.remove(&oid).unwrap_or_default()),
            }
        });
        let mut tables: Vec<_> = tables.collect();
        tables.sort_by_key(|table| table.cycle);
        Self { by_oid: tables.iter().map(|table| table.oid).zip(0..).collect(), tables }
    }

    pub fn table(&self, oid: Oid) -> Option<&NarrowedTable> {
        self.place(oid).map(|place| &self.tables[place])
    }

    /// In [`Self::tables`].
    pub fn place(&self, oid: Oid) -> Option<usize> {
        self.by_oid.get(&oid).copied()
    }

    /// The place of a link's key among its parent's.
    pub fn key_of(&self, link: &Link) -> Option<usize> {
        self.table(link.parent)?.keys.iter().position(|key| *key == link.parent_columns)
    }

    /// These tables, and all that refer to them, at any depth.
    pub fn with_descendants(&self, tables: impl IntoIterator<Item = Oid>) -> BTreeSet<Oid> {
        with_descendants(tables, self.edges())
    }

    /// These tables, and all that they refer to, at any depth.
    pub fn with_ancestors(&self, tables: impl IntoIterator<Item = Oid>) -> BTreeSet<Oid> {
        with_descendants(tables, self.edges().map(|(child, parent)| (parent, child)))
    }

    fn edges(&self) -> impl Iterator<Item = (Oid, Oid)> {
        self.tables.iter().flat_map(|it| it.links.iter().map(|link| (it.oid, link.parent)))
    }
}

/// `edges` are pairs of a table and one that it refers to.
pub fn with_descendants(
    tables: impl IntoIterator<Item = Oid>,
    edges: impl Iterator<Item = (Oid, Oid)>,
) -> BTreeSet<Oid> {
    let mut children = HashMap::<_, Vec<_>>::new();
    edges.for_each(|(child, parent)| children.entry(parent).or_default().push(child));
    let (mut found, mut open) = (BTreeSet::new(), Vec::from_iter(tables));
    while let Some(table) = open.pop() {
        found.insert(table);
        open.extend(children.remove(&table).unwrap_or_default());
    }
    found
}

/// The number of each node's strongly connected component, by Kosaraju's algorithm. A parent's is never the higher.
fn cycles(parents: &[Vec<usize>]) -> Vec<usize> {
    let mut children = vec![Vec::new(); parents.len()];
    for (child, own) in parents.iter().enumerate() {
        own.iter().for_each(|&parent| children[parent].push(child));
    }
    let (mut is_seen, mut finished) = (vec![false; parents.len()], Vec::new());
    let mut path: Vec<_> = (0..parents.len()).map(|node| (node, false)).collect();
    while let Some((node, is_finished)) = path.pop() {
        if is_finished {
            finished.push(node);
        } else if !std::mem::replace(&mut is_seen[node], true) {
            path.push((node, true));
            path.extend(children[node].iter().map(|&child| (child, false)));
        }
    }
    let mut cycles = vec![None; parents.len()];
    for (cycle, &first) in finished.iter().rev().enumerate() {
        let mut open = vec![first];
        while let Some(node) = open.pop() {
            if cycles[node].is_none() {
                cycles[node] = Some(cycle);
                open.extend(&parents[node]);
            }
        }
    }
    cycles.into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn tables_share_a_cycle_if_each_reaches_the_other_and_else_parents_come_first(
            parents in vec(vec(0..7usize, 0..3), 7),
        ) {
            let edges = || (0..).zip(&parents).flat_map(|(child, own)| own.iter().map(move |&it| (child, it as Oid)));
            let reaches = |from: usize, to: usize| with_descendants([from as Oid], edges()).contains(&(to as Oid));
            let cycles = cycles(&parents);
            for (one, other) in (0..7).flat_map(|one| (0..7).map(move |other| (one, other))) {
                prop_assert_eq!(cycles[one] == cycles[other], reaches(one, other) && reaches(other, one));
                prop_assert!(!reaches(one, other) || cycles[one] <= cycles[other]);
            }
        }
    }
}
