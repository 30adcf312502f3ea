//! What a target's object needs in order to be as it is planned. No I/O.

use std::collections::BTreeMap;

use walmask_core::event::quote_identifier;
use walmask_postgres::quote_literal;

use super::object::{Key, Kind, Object};
use super::plan::ObjectPlan;
use super::records::{Record, Records};
use crate::postgres::backfill::digest;
use crate::postgres::design::NOT_VALID;
use crate::postgres::follow::DISPLACED;

#[derive(Debug, PartialEq, Eq)]
pub enum Action {
    Create,
    /// It is walmask's, and the source has another version by now.
    Change,
    /// These statements add what a type lacks. It is walmask's from then on if the flag says so.
    Extend(Vec<String>, bool),
    /// It is as planned, and walmask's.
    Record,
    /// Someone else has made it or changed it.
    Leave,
}

pub fn record_of(wanted: &Object, present: Option<&Object>) -> Record {
    Record {
        source: digest(wanted.text()),
        version: wanted.version.clone(),
        target: present.map(|it| digest(it.text())).unwrap_or_default(),
        labels: if wanted.kind() == Kind::Enum { wanted.members.clone() } else { Vec::new() },
        additions: Vec::new(),
    }
}

/// Whether one that has no record is walmask's all the same. It makes schemas and some sequences for its tables, and a
/// released version made types and sequences without a record.
pub fn is_adopted(present: &Object) -> bool {
    present.is_owned && (present.kind().is_type() || matches!(present.kind(), Kind::Schema | Kind::Sequence))
}

/// Under `upsert`, an object that is there first is from the same migration.
pub fn action(wanted: &Object, present: Option<&Object>, record: Option<&Record>, upsert: bool) -> Action {
    let Some(present) = present else { return Action::Create };
    let is_same = present.text() == wanted.text() && wanted.kind() != Kind::Contents;
    let is_own = record.is_some() || is_adopted(present) || upsert && is_same;
    // A build that was broken off leaves what is not valid.
    let is_broken = present.text().contains(DISPLACED) || present.text().ends_with(NOT_VALID);
    let is_current = |it: &Record| it.source == digest(wanted.text()) && it.version == wanted.version;
    match record {
        _ if is_same && is_own => Action::Record,
        Some(record) if is_current(record) && !is_broken && record.target.is_empty() => Action::Record,
        Some(record) if is_current(record) && !is_broken => Action::Leave,
        _ => match additions(wanted, present, record, upsert || !is_own).filter(|_| !is_broken) {
            Some(statements) if is_own || !statements.is_empty() => Action::Extend(statements, is_own),
            _ if is_own || wanted.kind() == Kind::Contents => Action::Change,
            _ => Action::Leave,
        },
    }
}

/// For a type that can be brought up to date by adding to it. If it `is_shared`, it may have more than was recorded.
fn additions(
    wanted: &Object,
    present: &Object,
    record: Option<&Record>,
    is_shared: bool,
) -> Option<Vec<String>> {
    let (name, labels, has) = (&wanted.key.name, &wanted.members, &present.members);
    match wanted.kind() {
        Kind::Composite if labels.starts_with(has) || is_shared && record.is_none() => Some(
            labels.iter().skip(has.len()).map(|it| format!("ALTER TYPE {name} ADD ATTRIBUTE {it}")).collect(),
        ),
        Kind::Enum => {
            let own = record.map_or(if is_shared { &[][..] } else { has }, |it| &it.labels);
            let staying = own.iter().filter(|it| has.contains(it));
            let added =
                labels.iter().enumerate().filter(|(_, label)| !has.contains(label)).map(|(index, label)| {
                    let next = labels[index..].iter().find(|later| has.contains(later));
                    let place = next.map_or(String::new(), |next| format!(" BEFORE {}", quote_literal(next)));
                    format!("ALTER TYPE {name} ADD VALUE IF NOT EXISTS {}{place}", quote_literal(label))
                });
            staying
                .clone()
                .eq(labels.iter().filter(|it| staying.clone().any(|own| own == *it)))
                .then(|| added.collect())
        }
        _ => None,
    }
}

/// The statement that has an object give up its name, and stay for what depends on it.
pub fn displacement(present: &Object) -> String {
    let name = quote_identifier(&format!("{DISPLACED}{}", present.address.1));
    format!("ALTER {} {} RENAME TO {name}", present.kind().keyword(), present.key.name)
}

/// Whether the target has it only because walmask made it for an earlier plan.
pub fn is_obsolete(present: &Object, plan: &ObjectPlan, records: &Records) -> bool {
    present.is_displaced()
        || records.objects.contains_key(&present.key)
            && plan.find(&present.key).is_none()
            && !plan.untouched.contains(&present.key)
}

/// How the target's objects differ from a plan, apart from what it is known to go without.
pub fn differences(
    plan: &ObjectPlan,
    present: &BTreeMap<Key, Object>,
    records: &Records,
) -> Vec<(String, &'static str)> {
    let wanted = plan
        .wanted
        .iter()
        .map(|it| &it.object)
        .filter(|it| !records.left_out.contains_key(&it.key.to_string()));
    let differing = wanted.filter_map(|wanted| {
        let (there, record) = (present.get(&wanted.key), records.objects.get(&wanted.key));
        let is_as_made =
            record.zip(there).is_some_and(|(record, there)| record.target == digest(there.text()));
        let state = match action(wanted, there, record, true) {
            Action::Create => "is missing",
            _ if wanted.kind() == Kind::Contents || wanted.kind() == Kind::Extension => return None,
            Action::Record => return None,
            Action::Leave if is_as_made => return None,
            Action::Leave => "was defined otherwise in the target",
            Action::Change | Action::Extend(..) => "differs from the source's",
        };
        Some((wanted.key.to_string(), state))
    });
    let obsolete = present.values().filter(|it| is_obsolete(it, plan, records));
    differing.chain(obsolete.map(|it| (it.key.to_string(), "should be gone"))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object(kind: Kind, text: &str) -> Object {
        Object {
            key: Key { kind, name: "x".to_owned() },
            address: (0, 0),
            label: <_>::default(),
            relation: 0,
            other: 0,
            is_owned: true,
            creation: Some(text.to_owned()),
            replacement: None,
            removal: String::new(),
            members: text.split(' ').map(str::to_owned).collect(),
            version: String::new(),
            reads_catalogs: false,
            is_volatile: false,
        }
    }

    /// `made` is what walmask made it from, if it did.
    fn next(kind: Kind, (wanted, present): (&str, &str), made: Option<&str>, upsert: bool) -> Action {
        let record = made.map(|made| record_of(&object(kind, made), Some(&object(kind, made))));
        action(&object(kind, wanted), Some(&object(kind, present)), record.as_ref(), upsert)
    }

    #[test]
    fn what_people_made_or_changed_stays_until_the_source_changes_it() {
        assert_eq!(next(Kind::View, ("a", "b"), None, true), Action::Leave);
        assert_eq!(next(Kind::View, ("a", "a"), None, false), Action::Leave);
        assert_eq!(next(Kind::View, ("a", "a"), None, true), Action::Record);
        assert_eq!(next(Kind::View, ("a", "b"), Some("a"), false), Action::Leave);
        assert_eq!(next(Kind::View, ("c", "b"), Some("a"), false), Action::Change);
    }

    #[test]
    fn an_enum_is_made_anew_only_when_the_source_takes_a_label_away_or_moves_one() {
        let add = vec!["ALTER TYPE x ADD VALUE IF NOT EXISTS 'b' BEFORE 'c'".to_owned()];
        assert_eq!(next(Kind::Enum, ("a b c", "a c theirs"), Some("a c"), true), Action::Extend(add, true));
        assert_eq!(next(Kind::Enum, ("a b", "a c"), Some("a c"), true), Action::Change);
        assert_eq!(next(Kind::Enum, ("c a", "a c"), Some("a c"), false), Action::Change);
        assert_eq!(next(Kind::Enum, ("a", "a renamed"), None, false), Action::Change);
    }
}
