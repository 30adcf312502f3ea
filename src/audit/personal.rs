//! Looks for personal data in a column with the detectors of `init`, and excuses what `init` does.

use std::collections::{BTreeMap, HashMap};

use walmask_core::event::{Field, Oid, Table};
use walmask_sdk::Kind;

use super::parts::{Part, Role};
use crate::discover::Category;
use crate::discover::case::Case;
use crate::discover::content::Tally;
use crate::discover::evidence::{Declared, TableEvidence};
use crate::discover::names::{self, Entity};
use crate::discover::role::roles;

/// Where keys are data there is no end to them, and the members of the rest are judged together.
const MOST_KEYS: usize = 256;
/// Fewer names than this may be words that happen to be names too.
const FEWEST_NAMES: usize = 3;

/// What each table's rows describe, going by the schema.
pub fn entities(tables: &[Table]) -> HashMap<Oid, Entity> {
    let no_evidence = |table: &Table| TableEvidence {
        columns: table.columns.iter().map(|_| <_>::default()).collect(),
        ..TableEvidence::default()
    };
    let roles = roles(tables, &tables.iter().map(no_evidence).collect::<Vec<_>>());
    tables.iter().zip(roles).map(|(table, role)| (table.oid, role.entity)).collect()
}

pub struct Detector<'a> {
    field: &'a Field,
    entity: Entity,
    /// The members under each key are a column of their own.
    tallies: HashMap<Role, Tally>,
}

impl<'a> Detector<'a> {
    /// Gives `None` for a type whose values can tell nothing.
    pub fn new(field: &'a Field, entity: Entity) -> Option<Self> {
        use Kind::{BigInt, Bytea, Cidr, Enum, Inet, Json, Numeric, Other, Text};
        matches!(field.data_type.kind(), Text | Json | Other | Bytea | Enum | Inet | Cidr | BigInt | Numeric)
            .then(|| Self { field, entity, tallies: HashMap::new() })
    }

    pub fn add(&mut self, part: &Part) {
        let has_room = self.tallies.len() < MOST_KEYS || self.tallies.contains_key(&part.role);
        let role = if has_room { part.role.clone() } else { Role::Fragment };
        self.tallies.entry(role).or_default().add(&part.text);
    }

    /// Each category that was found, and in how many values.
    pub fn finish(self) -> BTreeMap<Category, usize> {
        let mut found = BTreeMap::new();
        for (role, tally) in &self.tallies {
            let count = |category| {
                [&tally.whole, &tally.inside].iter().filter_map(|it| it.get(&category)).sum::<usize>()
            };
            // Unlike the rest of a column, the fragments that are left say nothing of what it is for.
            let dominant =
                tally.dominant().filter(|(_, count)| *count >= FEWEST_NAMES && *role != Role::Fragment);
            let dominant = dominant.map(|(category, _)| category);
            let first_names = dominant.filter(|it| *it == Category::FirstName);
            for category in tally.traces().into_iter().chain(first_names) {
                let counts = match category {
                    // Whether a file is personal is not known.
                    Category::File => false,
                    // Products are named after people, and so are schools.
                    Category::FirstName => !self.entity.is_impersonal(),
                    Category::FullName if self.entity.is_impersonal() => {
                        dominant == Some(category) && count(category) * 4 >= tally.values * 3
                    }
                    _ => !self.is_excused(role, tally, category),
                };
                if counts {
                    *found.entry(category).or_default() += count(category);
                }
            }
        }
        found
    }

    fn is_excused(&self, role: &Role, tally: &Tally, category: Category) -> bool {
        let key = if let Role::Member(key) = role { Some(key) } else { None };
        key.into_iter().chain([&self.field.name]).any(|name| {
            let case = Case {
                hint: names::hint(name, self.entity),
                entity: self.entity,
                column_type: &self.field.data_type.scalar,
                tally,
                declared: Declared::default(),
                is_key: false,
                unseen: false,
            };
            case.excuses(category)
        })
    }
}
