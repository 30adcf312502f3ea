//! The columns that must be masked alike: those that join, declared or not, and a column with those that inherit it.

use std::collections::{BTreeMap, HashMap};

use walmask_core::event::Table;

use super::evidence::TableEvidence;
use super::finding::Classification;
use super::joins::{ColumnId, References, undeclared};

#[derive(Default)]
pub struct Group {
    pub members: Vec<ColumnId>,
    /// False for a column alone, or with only those that inherit it.
    pub joined: bool,
}

/// Every column that can leave, each in one group.
pub fn groups(
    tables: &[Table],
    samples: &[TableEvidence],
    classifications: &[Vec<Classification>],
) -> Vec<Group> {
    let references = References::new(tables);
    let mut joins = foreign_keys(tables, &references);
    // A guess does not overrule the user.
    joins.extend(undeclared(tables, samples, &references).all().filter(|pair| {
        !pair.iter().any(|&(table, column)| classifications[table][column].is_told_to_keep_or_omit())
    }));
    let columns = tables.iter().enumerate().flat_map(|(index, table)| {
        let stored = table.columns.iter().enumerate().filter(|(_, column)| !column.generated);
        stored.map(move |(column, _)| (index, column))
    });
    connect(columns.collect(), &joins, &inherited(tables))
}

/// Each column of a foreign key, and the one that it references.
pub fn foreign_keys(tables: &[Table], references: &References<'_>) -> Vec<[ColumnId; 2]> {
    let mut pairs = Vec::new();
    for (index, table) in tables.iter().enumerate() {
        for key in &table.foreign_keys {
            let Some(target) = references.by_oid(key.target) else { continue };
            let ends = key.columns.iter().zip(&key.target_columns);
            pairs.extend(
                ends.filter_map(|(from, to)| Some([find(tables, index, from)?, find(tables, target, to)?])),
            );
        }
    }
    pairs
}

fn inherited(tables: &[Table]) -> Vec<[ColumnId; 2]> {
    let by_name: HashMap<_, _> =
        tables.iter().enumerate().map(|(index, table)| (&table.name, index)).collect();
    let mut pairs = Vec::new();
    for (index, table) in tables.iter().enumerate() {
        for &ancestor in table.ancestors.iter().filter_map(|name| by_name.get(name)) {
            let columns = table.columns.iter().enumerate();
            pairs.extend(
                columns.filter_map(|(own, it)| Some([(index, own), find(tables, ancestor, &it.name)?])),
            );
        }
    }
    pairs
}

fn find(tables: &[Table], table: usize, name: &str) -> Option<ColumnId> {
    Some((table, tables[table].columns.iter().position(|column| column.name == name)?))
}

/// Groups `columns` by the pairs that have both ends among them.
pub fn connect(columns: Vec<ColumnId>, joins: &[[ColumnId; 2]], others: &[[ColumnId; 2]]) -> Vec<Group> {
    let numbers: HashMap<_, _> = columns.iter().enumerate().map(|(number, &id)| (id, number)).collect();
    let mut forest = Forest((0..columns.len()).collect());
    let mut joined = vec![false; columns.len()];
    for (pairs, is_join) in [(joins, true), (others, false)] {
        for [one, other] in pairs {
            if let (Some(&one), Some(&other)) = (numbers.get(one), numbers.get(other)) {
                forest.join(one, other);
                joined[one] |= is_join;
            }
        }
    }
    let mut groups: BTreeMap<usize, Group> = BTreeMap::new();
    for (number, id) in columns.into_iter().enumerate() {
        let group = groups.entry(forest.root(number)).or_default();
        group.members.push(id);
        group.joined |= joined[number];
    }
    groups.into_values().collect()
}

/// Union-find: each entry is its parent's index.
struct Forest(Vec<usize>);

impl Forest {
    fn root(&mut self, mut node: usize) -> usize {
        while self.0[node] != node {
            self.0[node] = self.0[self.0[node]];
            node = self.0[node];
        }
        node
    }

    fn join(&mut self, one: usize, other: usize) {
        let (one, other) = (self.root(one), self.root(other));
        self.0[one.max(other)] = one.min(other);
    }
}
