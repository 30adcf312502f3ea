//! The columns that must be masked alike: both ends of a foreign key, and a column with those that inherit it.

use std::collections::{BTreeMap, HashMap};

use crate::event::Table;

/// The index of a table, and that of a column in it.
pub type ColumnId = (usize, usize);

/// Every column that can leave, each in one group.
pub fn groups(tables: &[Table]) -> Vec<Vec<ColumnId>> {
    let mut columns = Vec::new();
    let mut numbers = HashMap::new();
    for (table_index, table) in tables.iter().enumerate() {
        for (column_index, column) in table.columns.iter().enumerate().filter(|(_, column)| !column.generated)
        {
            numbers.insert((table_index, column.name.as_str()), columns.len());
            columns.push((table_index, column_index));
        }
    }
    let indexed = || tables.iter().enumerate();
    let by_name: HashMap<_, _> = indexed().map(|(index, table)| (&table.name, index)).collect();
    let by_oid: HashMap<_, _> = indexed()
        .flat_map(|(index, table)| {
            table.leaves.iter().map(|leaf| leaf.oid).chain([table.oid]).map(move |oid| (oid, index))
        })
        .collect();

    let mut forest = Forest((0..columns.len()).collect());
    let mut join = |one: (usize, &str), other: (usize, &str)| {
        if let (Some(&one), Some(&other)) = (numbers.get(&one), numbers.get(&other)) {
            forest.join(one, other);
        }
    };
    for (index, table) in indexed() {
        for (key, &target) in
            table.foreign_keys.iter().filter_map(|key| Some((key, by_oid.get(&key.target)?)))
        {
            key.columns
                .iter()
                .zip(&key.target_columns)
                .for_each(|(from, to)| join((index, from), (target, to)));
        }
        for &ancestor in table.ancestors.iter().filter_map(|name| by_name.get(name)) {
            table.columns.iter().for_each(|column| join((index, &column.name), (ancestor, &column.name)));
        }
    }
    let mut groups: BTreeMap<usize, Vec<ColumnId>> = BTreeMap::new();
    columns
        .into_iter()
        .enumerate()
        .for_each(|(number, id)| groups.entry(forest.root(number)).or_default().push(id));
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
