//! The places in a column's JSON documents, and what was seen at each.
//!
//! A key can be a value too, as in an object keyed by user name. So a path spells a key only if it is made of
//! common schema words or recurs across documents, and there is no path to any other.

use std::collections::BTreeMap;

use serde_json::Value;

use super::content::is_name;
use super::identify::IdentifyRule;
use super::names;
use super::values::Values;

/// An object with more keys than this is a map of data, and the rest of them are not looked at.
const MOST_KEYS: usize = 200;
const LONGEST_KEY: usize = 48;
/// An unfamiliar key is structure once it is in this many documents, and in one of every ten that have its object.
const RECURRING: usize = 3;

#[derive(Default)]
pub struct DocumentOutline {
    scalars: Values,
    elements: Option<Box<DocumentOutline>>,
    members: BTreeMap<String, DocumentOutline>,
    has_more_members: bool,
    has_text: bool,
    has_numbers: bool,
    /// Fractions, or numbers as long as a phone's.
    has_odd_numbers: bool,
    /// The documents that were found in strings here.
    encoded: Option<Box<DocumentOutline>>,
    /// Whether an object or an array was seen here.
    nests: bool,
    documents: usize,
    last_document: usize,
}

/// A place where only scalars were seen.
pub struct Leaf<'a> {
    pub path: String,
    /// The keys on the way there, outermost first.
    pub keys: Vec<&'a str>,
    pub values: &'a Values,
    /// The type of column that would hold them.
    pub type_name: &'static str,
}

/// Any place in the documents, also one that has values of several kinds or is in an encoded document.
pub struct Place<'a> {
    /// The keys on the way there, outermost first.
    pub keys: Vec<&'a str>,
    pub values: &'a Values,
    pub type_name: &'static str,
    pub has_text: bool,
    pub has_numbers: bool,
    pub has_odd_numbers: bool,
    pub has_encoded: bool,
    pub nests: bool,
    /// Whether it is the `value` beside a `type` and an `id`, where a number is the id of a picture or a page.
    pub is_block_value: bool,
    pub is_keyed_by_data: bool,
}

impl DocumentOutline {
    /// `document` numbers the documents from 1. serde_json's limit on nesting bounds the recursion.
    pub fn add(&mut self, value: &Value, document: usize, rules: &[IdentifyRule]) {
        self.add_at(value, document, rules, false);
    }

    fn add_at(&mut self, value: &Value, document: usize, rules: &[IdentifyRule], is_encoded: bool) {
        const SMALL: std::ops::Range<i64> = -999_999..1_000_000;
        self.has_odd_numbers |= value.is_number() && !value.as_i64().is_some_and(|it| SMALL.contains(&it));
        let encoded = value.as_str().filter(|text| !is_encoded && text.starts_with(['{', '[']));
        if let Some(inner) = encoded.and_then(|text| serde_json::from_str(text).ok()) {
            self.encoded.get_or_insert_default().add_at(&inner, document, rules, true);
        }
        self.documents += usize::from(self.last_document != document);
        self.last_document = document;
        self.nests |= value.is_array() || value.is_object();
        self.has_text |= value.is_string();
        self.has_numbers |= value.is_number();
        match value {
            Value::Null => {}
            Value::Bool(_) | Value::Number(_) => self.scalars.add(&value.to_string(), rules),
            Value::String(text) => self.scalars.add(text, rules),
            Value::Array(elements) => {
                elements.iter().for_each(|it| {
                    self.elements.get_or_insert_default().add_at(it, document, rules, is_encoded)
                });
            }
            Value::Object(members) => {
                for (key, member) in members {
                    if self.members.len() < MOST_KEYS || self.members.contains_key(key) {
                        self.members
                            .entry(key.clone())
                            .or_default()
                            .add_at(member, document, rules, is_encoded);
                    } else {
                        self.has_more_members = true;
                    }
                }
            }
        }
    }

    /// In the documents of things, a key need not recur to be structure.
    pub fn leaves(&self, of_things: bool) -> Vec<Leaf<'_>> {
        let mut leaves = Vec::new();
        self.collect("$", &[], if of_things { 1 } else { RECURRING }, &mut leaves);
        leaves
    }

    fn collect<'a>(&'a self, path: &str, keys: &[&'a str], recurring: usize, leaves: &mut Vec<Leaf<'a>>) {
        // A path with no key in it would match the whole of a later document.
        if self.scalars.tally.values > 0 && !self.nests && !keys.is_empty() {
            let type_name = self.type_name();
            leaves.push(Leaf {
                path: path.to_owned(),
                keys: keys.to_vec(),
                values: &self.scalars,
                type_name,
            });
        }
        // `[*]` also matches an object where there is no array.
        if let Some(elements) = self.elements.as_ref().filter(|it| it.nests || self.members.is_empty()) {
            elements.collect(&format!("{path}[*]"), keys, recurring, leaves);
        }
        for (key, member) in
            self.members.iter().filter(|(key, member)| self.is_structure(key, member, recurring))
        {
            member.collect(&format!("{path}{}", step(key)), &[keys, &[key]].concat(), recurring, leaves);
        }
    }

    fn type_name(&self) -> &'static str {
        match self {
            Self { has_text: true, .. } => "text",
            Self { has_numbers: true, .. } => "numeric",
            _ => "bool",
        }
    }

    pub fn places(&self, of_things: bool) -> Vec<Place<'_>> {
        let mut places = Vec::new();
        self.collect_places(&[], false, if of_things { 1 } else { RECURRING }, &mut places);
        places
    }

    fn collect_places<'a>(
        &'a self,
        keys: &[&'a str],
        is_block_value: bool,
        recurring: usize,
        places: &mut Vec<Place<'a>>,
    ) {
        let is_keyed_by_data = self.is_keyed_by_data();
        places.push(Place {
            keys: keys.to_vec(),
            values: &self.scalars,
            type_name: self.type_name(),
            has_text: self.has_text,
            has_numbers: self.has_numbers,
            has_odd_numbers: self.has_odd_numbers,
            has_encoded: self.encoded.is_some(),
            nests: self.nests,
            is_block_value,
            is_keyed_by_data,
        });
        for inner in self.elements.iter().chain(&self.encoded) {
            inner.collect_places(keys, is_block_value, recurring, places);
        }
        let is_block = ["type", "id"].iter().all(|key| self.members.contains_key(*key));
        for (key, member) in &self.members {
            if !is_keyed_by_data && self.is_structure(key, member, recurring) {
                member.collect_places(
                    &[keys, &[key]].concat(),
                    is_block && key == "value",
                    recurring,
                    places,
                );
            }
        }
    }

    /// Whether its keys look like people's names, or seldom recur, and are not the words of schemas.
    fn is_keyed_by_data(&self) -> bool {
        let unfamiliar = || self.members.iter().filter(|(key, _)| !names::is_vocabulary(key));
        let is_rare = |member: &Self| {
            self.documents >= RECURRING && member.documents * 2 < self.documents.min(2 * RECURRING)
        };
        self.has_more_members
            || unfamiliar().filter(|(key, _)| is_name(key)).count() * 3 > self.members.len()
            || unfamiliar().filter(|(_, member)| self.is_map() || is_rare(member)).count() * 4
                > self.members.len() * 3
    }

    fn is_structure(&self, key: &str, member: &Self, recurring: usize) -> bool {
        let is_plain = key.len() <= LONGEST_KEY
            && key.matches(char::is_numeric).count() <= 2
            && key.chars().all(|c| c.is_alphanumeric() || "_- ".contains(c));
        let recurs = member.documents >= recurring.max(self.documents / 10) && !self.has_more_members;
        is_plain && (names::is_vocabulary(key) || recurs && !self.is_map() && !is_name(key))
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
