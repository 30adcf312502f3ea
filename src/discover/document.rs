//! The places in a column's JSON documents, and what was seen at each.
//!
//! A key can be a value too, as in an object keyed by user name. So a path spells a key only if it is made of
//! common schema words or recurs across documents, and has `*` for any other.

use std::collections::BTreeMap;

use serde_json::Value;

use super::content::Tally;
use super::evidence::Values;
use super::identify::IdentifyRule;
use super::names;

/// An object with more keys than this is a map of data, and the rest of them are not told apart.
const MOST_KEYS: usize = 200;
const LONGEST_KEY: usize = 48;
/// An unfamiliar key is structure once it is in this many documents, and in one of every ten that have its object.
const RECURRING: usize = 3;

#[derive(Default)]
pub struct Shape {
    scalars: Values,
    elements: Option<Box<Shape>>,
    members: BTreeMap<String, Shape>,
    other_members: Option<Box<Shape>>,
    /// The keys themselves, as values.
    keys: Tally,
    documents: usize,
    last_document: usize,
}

/// The scalars that one path leads to.
pub struct Spot<'a> {
    pub path: String,
    /// The keys on the way there, outermost first. They are for judging, not for printing.
    pub keys: Vec<&'a str>,
    pub values: &'a Values,
}

impl Shape {
    /// `document` numbers the documents from 1. serde_json's limit on nesting bounds the recursion.
    pub fn add(&mut self, value: &Value, document: usize, rules: &[IdentifyRule]) {
        self.documents += usize::from(self.last_document != document);
        self.last_document = document;
        match value {
            Value::Null | Value::Bool(_) => {}
            Value::Number(number) => self.scalars.add(&number.to_string(), rules),
            Value::String(text) => self.scalars.add(text, rules),
            Value::Array(elements) => {
                elements.iter().for_each(|it| self.elements.get_or_insert_default().add(it, document, rules));
            }
            Value::Object(members) => {
                members.iter().for_each(|(key, member)| self.member(key).add(member, document, rules));
            }
        }
    }

    fn member(&mut self, key: &str) -> &mut Self {
        if !self.members.contains_key(key) {
            self.keys.add(key);
            if self.members.len() >= MOST_KEYS && !names::is_vocabulary(key) {
                return self.other_members.get_or_insert_default();
            }
        }
        self.members.entry(key.to_owned()).or_default()
    }

    fn children(&self) -> impl Iterator<Item = &Self> {
        self.members.values().chain(self.elements.as_deref()).chain(self.other_members.as_deref())
    }

    /// What kind of personal data is used as keys, if any is. No path can mask a key.
    pub fn personal_keys(&self) -> Option<super::category::Category> {
        let found =
            self.keys.traces().first().copied().or(self.keys.dominant().map(|(category, _)| category));
        found.or_else(|| self.children().find_map(Self::personal_keys))
    }

    /// Several spots have one path where it has a `*`.
    pub fn spots(&self) -> Vec<Spot<'_>> {
        let mut spots = Vec::new();
        self.collect("$", &[], &mut spots);
        spots
    }

    fn collect<'a>(&'a self, path: &str, keys: &[&'a str], spots: &mut Vec<Spot<'a>>) {
        if self.scalars.tally.values > 0 {
            spots.push(Spot { path: path.to_owned(), keys: keys.to_vec(), values: &self.scalars });
        }
        if let Some(elements) = &self.elements {
            elements.collect(&format!("{path}[*]"), keys, spots);
        }
        for (key, member) in &self.members {
            let step = if self.is_structure(key, member) { step(key) } else { ".*".to_owned() };
            member.collect(&format!("{path}{step}"), &[keys, &[key]].concat(), spots);
        }
        if let Some(others) = &self.other_members {
            others.collect(&format!("{path}.*"), keys, spots);
        }
    }

    fn is_structure(&self, key: &str, member: &Self) -> bool {
        let is_plain = key.len() <= LONGEST_KEY
            && key.matches(char::is_numeric).count() <= 2
            && key.chars().all(|c| c.is_alphanumeric() || "_- ".contains(c));
        let recurs = member.documents >= RECURRING.max(self.documents / 10) && self.other_members.is_none();
        is_plain && (names::is_vocabulary(key) || recurs && !self.is_map())
    }

    /// Whether its members are objects with the same keys, as when they are records filed under a name.
    fn is_map(&self) -> bool {
        let mut members = self.members.values();
        members.next().is_some_and(|first| {
            !first.members.is_empty()
                && self.members.len() > 1
                && members.all(|other| other.members.keys().eq(first.members.keys()))
        })
    }
}

fn step(key: &str) -> String {
    if !key.is_empty() && !key.contains(' ') { format!(".{key}") } else { format!("['{key}']") }
}
