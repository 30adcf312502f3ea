//! Chooses what `skeleton` keeps of a column's documents.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value};
use walmask_core::event::TableColumn;
use walmask_std::is_field_name;

use super::structure;
use crate::discover::category::Category;
use crate::discover::choice::MaskChoice;
use crate::discover::classifier::Classifier;
use crate::discover::document::{Leaf, Place};
use crate::discover::evidence::ColumnEvidence;
use crate::discover::names::{self, Hint};
use crate::discover::values::Values;

const MOST_PATHS: usize = 256;
/// The members by which a program tells one kind of node from another, also in documents that come later.
const DISCRIMINATORS: &[&str] = &["$..type", "$.._type"];

/// From the strictest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kept {
    Nothing,
    Numbers,
    All,
}

pub fn skeleton(
    classifier: &Classifier<'_>,
    column: &TableColumn,
    seen: &ColumnEvidence,
    has_personal_routes: bool,
) -> MaskChoice {
    use Category::{Picture, Secret, Sensitive};
    let hint = names::hint(&column.name, classifier.role.entity);
    if matches!(hint, Hint::Sure(Secret | Sensitive | Picture)) || classifier.role.topic == Some(Sensitive) {
        return MaskChoice::new("skeleton", "{}");
    }
    let judge = Judge { classifier, column, hint, has_personal_routes };
    let places = seen.shape.places(classifier.role.entity.is_impersonal());
    // The mask's paths pass through arrays, so several places may have one.
    let (mut kept, mut hide_keys, mut has_private_type) = (BTreeMap::new(), BTreeSet::new(), false);
    for place in places.iter().filter(|place| place.keys.iter().all(|key| is_field_name(key))) {
        let path = place.keys.iter().fold("$".to_owned(), |path, key| format!("{path}.{key}"));
        if place.is_keyed_by_data {
            hide_keys.insert(path.clone());
        }
        if !place.keys.is_empty() && (place.values.tally.values > 0 || !place.nests) {
            let own = judge.place(place);
            has_private_type |= own != Kept::All && place.has_text && path.ends_with(".type");
            kept.entry(path).and_modify(|it: &mut Kept| *it = own.min(*it)).or_insert(own);
        }
    }
    let paths = |wanted| kept.iter().filter(move |(_, it)| **it == wanted).map(|(path, _)| path.as_str());
    let discriminators = DISCRIMINATORS.iter().copied().filter(|_| !has_private_type);
    let lists: [(_, Vec<_>); 3] = [
        ("keep", discriminators.chain(paths(Kept::All)).take(MOST_PATHS).collect()),
        ("keep_numbers", paths(Kept::Numbers).take(MOST_PATHS).collect()),
        ("hide_keys", hide_keys.iter().map(String::as_str).collect()),
    ];
    let filled = lists.into_iter().filter(|(_, paths)| !paths.is_empty());
    let options: Map<_, _> = filled.map(|(option, paths)| (option.to_owned(), paths.into())).collect();
    MaskChoice::new("skeleton", &Value::from(options).to_string())
}

struct Judge<'a> {
    classifier: &'a Classifier<'a>,
    column: &'a TableColumn,
    hint: Hint,
    has_personal_routes: bool,
}

impl Judge<'_> {
    fn place(&self, place: &Place<'_>) -> Kept {
        let verdict = |type_name, values: &Values| {
            let leaf = Leaf { path: String::new(), keys: place.keys.clone(), values, type_name };
            self.classifier.leaf(self.column, self.hint, &leaf)
        };
        let (key, tally) = (place.keys.last().copied().unwrap_or_default(), &place.values.tally);
        let own = verdict(place.type_name, place.values);
        if own.is_told() {
            return if own.keeps() { Kept::All } else { Kept::Nothing };
        }
        let is_harmless = if structure::is_route(key) {
            // A deeper one may be that of the row's author.
            place.keys.len() == 1
                && !self.has_personal_routes
                && !structure::are_personal_routes(tally, self.classifier.role.entity)
        } else {
            own.keeps() || structure::of_name(key, tally).is_some()
        };
        let is_kept = is_harmless && tally.values > 0;
        // An id outgrows the small numbers.
        let needs_more = place.has_text || place.has_odd_numbers || names::referent(key).is_some();
        let may_keep_numbers = || {
            place.is_block_value
                || (place.has_numbers || !place.has_text) && verdict("numeric", &Values::default()).keeps()
        };
        if is_kept && needs_more && !place.nests && !place.has_encoded {
            Kept::All
        } else if is_kept || !place.has_odd_numbers && may_keep_numbers() {
            Kept::Numbers
        } else {
            Kept::Nothing
        }
    }
}
