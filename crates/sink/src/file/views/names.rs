//! Names for views and their columns. Both readers ignore letter case, and Postgres does not.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use walmask_core::event::TableName;

use super::Dialect;

/// A schema's own name for each, as far as the reader allows.
pub fn of_views(dialect: Dialect, tables: &[&TableName]) -> Vec<TableName> {
    let allowed = |name: &str| match dialect {
        Dialect::DuckDb => name.to_owned(),
        Dialect::Spark => name.replace(|c: char| !c.is_ascii_alphanumeric(), "_"),
    };
    let rename = |names: BTreeSet<&str>| -> BTreeMap<String, String> {
        let names = Vec::from_iter(names);
        names.iter().map(ToString::to_string).zip(distinct(&names, allowed)).collect()
    };
    let mut by_schema = BTreeMap::<&str, BTreeSet<&str>>::new();
    for table in tables {
        by_schema.entry(&table.schema).or_default().insert(&table.name);
    }
    let schemas = rename(by_schema.keys().copied().collect());
    let names: BTreeMap<_, _> =
        by_schema.into_iter().map(|(schema, names)| (schema, rename(names))).collect();
    tables.iter().map(|it| TableName::new(&schemas[&it.schema], &names[&*it.schema][&it.name])).collect()
}

/// Adds `_2` and so on where names would meet. One that needs no change keeps its name, a lower-case one first.
pub fn distinct(names: &[&str], allowed: impl Fn(&str) -> String) -> Vec<String> {
    let mut given: Vec<_> = names.iter().map(|name| allowed(name)).collect();
    let mut order: Vec<_> = (0..names.len()).collect();
    order.sort_by_key(|&index| (given[index] != names[index], names[index].to_lowercase() != names[index]));
    let mut taken = HashSet::new();
    order.retain(|&index| !taken.insert(given[index].to_lowercase()));
    for index in order {
        let mut numbered = (2u64..).map(|number| format!("{}_{number}", given[index]));
        given[index] = numbered.find(|name| taken.insert(name.to_lowercase())).unwrap_or_default();
    }
    given
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_plain_name_keeps_its_place() {
        let tables = ["A", "a", "a b", "a_2", "a_b"].map(|name| TableName::new("s", name));
        let names = of_views(Dialect::Spark, &tables.each_ref()).into_iter().map(|it| it.name);
        assert_eq!(names.collect::<Vec<_>>(), ["A_3", "a", "a_b_2", "a_2", "a_b"]);
    }

    proptest! {
        #![proptest_config(walmask_core::seeded())]

        #[test]
        fn no_two_names_meet(names in prop::collection::vec("[aA](_[23])?", 0..8)) {
            let given = distinct(&names.iter().map(String::as_str).collect::<Vec<_>>(), str::to_owned);
            prop_assert_eq!(given.iter().map(|it| it.to_lowercase()).collect::<HashSet<_>>().len(), names.len());
        }
    }
}
