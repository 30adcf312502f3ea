//! Gives each column a field: the one that it had, or else one that no column has had.

use std::collections::HashSet;

use super::identifier::identifier;
use super::lineage::{Column, Sighting, Trail};
use super::version::{Field, Version};

#[derive(Clone, Default)]
pub struct Naming {
    pub name: String,
    pub number: u32,
    pub aliases: Vec<String>,
    /// Whether earlier messages may lack a value for it, so that it must stay optional once it is part of the key.
    pub was_optional: bool,
}

/// What a format allows in a field's name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Names {
    /// Avro and Protobuf.
    Identifiers,
    /// A JSON key, whose bytes must outlast a rename.
    Kept,
    /// A JSON value, which has its columns' names as under `format = "debezium"`.
    Columns,
}

/// `versions` has the latest first.
pub fn assign(columns: &[Column], trails: &[Trail], versions: &[&Version], names: Names) -> Vec<Naming> {
    let pasts: Vec<_> = trails.iter().map(|trail| Past { trail, versions }).collect();
    let names = assign_names(columns, &pasts, names);
    let kept: Vec<_> = pasts.iter().map(Past::number).collect();
    let mut taken: HashSet<_> = kept.iter().flatten().copied().collect();
    let namings = columns.iter().zip(&pasts).zip(names).zip(kept).map(|(((column, past), name), kept)| {
        let is_new =
            |number: &u32| !versions.iter().any(|it| it.uses_number(*number)) && taken.insert(*number);
        let number = kept.or_else(|| (column.number..).find(is_new)).unwrap_or_default();
        let was_optional = past.trail.first().map_or(!versions.is_empty(), |it| past.field(it).is_optional);
        Naming { aliases: past.aliases(&name), name, number, was_optional }
    });
    namings.collect()
}

fn assign_names(columns: &[Column], pasts: &[Past<'_>], rule: Names) -> Vec<String> {
    if rule == Names::Columns {
        return columns.iter().map(|column| column.names[0].clone()).collect();
    }
    let spelt = |name: &str| if rule == Names::Kept { name.to_owned() } else { identifier(name) };
    let (mut names, mut taken) = (vec![None; columns.len()], HashSet::new());
    // Each round offers every column that has no name yet another one.
    for round in 0.. {
        for ((column, past), slot) in columns.iter().zip(pasts).zip(&mut names) {
            let (own, latest) = (&column.names[0], past.trail.first());
            let offer = match round {
                _ if slot.is_some() => None,
                0 => latest.filter(|it| it.column == *own).map(|it| past.field(it).name.clone()),
                1 => Some(spelt(own)).filter(|name| name == own),
                2 => Some(spelt(own)),
                3 => latest.map(|it| past.field(it).name.clone()),
                _ => Some(spelt(own) + &format!("_{}", column.number).repeat(round - 3)),
            };
            if let Some(name) = offer.filter(|name| past.may_take(name) && taken.insert(name.clone())) {
                *slot = Some(name);
            }
        }
        if !names.contains(&None) {
            break;
        }
    }
    names.into_iter().flatten().collect()
}

/// One column's place in a subject.
struct Past<'a> {
    trail: &'a Trail,
    versions: &'a [&'a Version],
}

impl Past<'_> {
    fn field(&self, sighting: &Sighting) -> &Field {
        &self.versions[sighting.age].fields[sighting.field]
    }

    /// Whether the name is unused, or was last used by this column.
    fn may_take(&self, name: &str) -> bool {
        let holder = self.versions.iter().enumerate().find_map(|(age, it)| Some((age, it.holder_of(name)?)));
        holder.is_none_or(|holder| self.trail.iter().any(|it| (it.age, it.field) == holder))
    }

    /// Debezium numbers fields by their place, so a later version may have given the number away.
    fn number(&self) -> Option<u32> {
        let latest = self.trail.first()?;
        let number = self.field(latest).number?;
        let mut later = self.versions[..latest.age].iter().flat_map(|version| &version.fields);
        later.all(|field| field.number != Some(number)).then_some(number)
    }

    fn aliases(&self, name: &str) -> Vec<String> {
        let mut aliases: Vec<_> = self.trail.iter().flat_map(|it| self.field(it).names()).cloned().collect();
        aliases.sort();
        aliases.dedup();
        // A reader could not choose between two fields of one version.
        let meet = |alias: &str| {
            let has = |version: &Version, name: &str| version.fields.iter().any(|field| field.name == name);
            self.versions.iter().any(|version| has(version, name) && has(version, alias))
        };
        aliases.retain(|alias| alias != name && self.may_take(alias) && !meet(alias));
        aliases
    }
}
