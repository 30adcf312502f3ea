//! Judges each column of a table by itself, before joins have their say.

use walmask_core::event::{Table, TableColumn};
use walmask_sdk::{ColumnType, Kind};

use super::case::Case;
use super::category::Category;
use super::content::Form;
use super::document::Leaf;
use super::evidence::{ColumnEvidence, Declared, TableEvidence};
use super::finding::{Certainty, Classification, Finding};
use super::identify::IdentifyRule;
use super::joins::is_unique;
use super::names::{self, Entity, Hint};
use super::role::TableRole;
use super::values::Values;
use super::{Purpose, replica};

/// More paths than this are no longer a thing that a person can review.
const MOST_PATHS: usize = 64;

/// The verdicts are parallel to the table's columns.
pub fn classifier(
    table: &Table,
    evidence: &TableEvidence,
    role: TableRole,
    rules: &[IdentifyRule],
    purpose: Purpose,
) -> Vec<Classification> {
    let rules = rules.iter().enumerate().filter(|(_, rule)| rule.covers(table)).collect();
    let mut columns = table.columns.iter().zip(&evidence.columns);
    let holds_secrets = columns.any(|(column, seen)| {
        let tally = &seen.values.tally;
        tally.names_a_secret && (tally.digests.len() == tally.values || is_in_a_key(table, column))
    }) || names::hint(&table.name.name, Entity::Unknown) == Hint::Sure(Category::Secret);
    let with_degrees = table
        .columns
        .iter()
        .zip(&evidence.columns)
        .filter(|(column, seen)| seen.values.tally.may_be_degrees() && !names::is_explained(&column.name))
        .count();
    let classifier =
        Classifier { table, role, holds_secrets, with_degrees, unseen: evidence.failure.is_some(), rules };
    let mut classifications: Vec<_> = table
        .columns
        .iter()
        .zip(&evidence.columns)
        .map(|(column, seen)| classifier.column(column, seen))
        .collect();

    // A search vector repeats the text of its row.
    let is_vector = |column: &TableColumn| column.data_type.scalar.name == "tsvector";
    let is_kept_whole = has_own_words(table)
        && table.columns.iter().zip(&classifications).all(|(column, it)| it.keeps() || is_vector(column));
    for (column, classification) in table.columns.iter().zip(&mut classifications) {
        let is_precaution =
            matches!(classification, Classification::Hide(found) if found.certainty == Certainty::Precaution);
        if is_vector(column) && is_precaution && role.entity.is_impersonal() && is_kept_whole {
            *classification = Classification::Keep("the words of a row that is kept whole".to_owned());
        }
    }
    if purpose == Purpose::Replica {
        replica::revise(&classifier, evidence, &mut classifications);
    }
    classifications
}

/// Whether the table has text that a search vector could be made of.
pub fn has_own_words(table: &Table) -> bool {
    let is_words = |name: &str| names::referent(name).is_none() && !names::is_classifier(name);
    table.columns.iter().any(|column| column.data_type.kind() == Kind::Text && is_words(&column.name))
}

fn is_in_a_key(table: &Table, column: &TableColumn) -> bool {
    table.unique_keys.iter().any(|key| key.columns.contains(&column.name))
}

fn is_fraction(kind: Kind) -> bool {
    kind == Kind::Money || kind.is_number() && !kind.is_integer()
}

pub struct Classifier<'a> {
    pub table: &'a Table,
    pub role: TableRole,
    /// Whether it is named for secrets, or has a row that is.
    holds_secrets: bool,
    /// How many of its columns have numbers that may be degrees, under a name that does not say otherwise.
    with_degrees: usize,
    pub unseen: bool,
    /// The user's rules for this table, with their indexes among all.
    rules: Vec<(usize, &'a IdentifyRule)>,
}

impl Classifier<'_> {
    fn told(&self, name: &str, values: &Values) -> Option<Classification> {
        self.rules
            .iter()
            .find_map(|(index, rule)| rule.classification(name, values.matches.contains_key(index)))
    }

    fn column(&self, column: &TableColumn, seen: &ColumnEvidence) -> Classification {
        if let Some(classification) = self.told(&column.name, &seen.values) {
            return classification;
        }
        let is_foreign = self.table.foreign_keys.iter().any(|key| key.columns.contains(&column.name));
        let own = match names::hint(&column.name, self.role.entity) {
            Hint::Business if seen.values.tally.values == 0 && self.is_meant_for_prose(column) => {
                Hint::Nothing
            }
            Hint::Nothing | Hint::Description if self.holds_secrets && !is_unique(self.table, column) => {
                Hint::Payload
            }
            Hint::Nothing
                if seen.values.tally.values == 0
                    && !seen.declared.default_word
                    && self.is_cryptic(column) =>
            {
                Hint::Payload
            }
            Hint::Sure(Category::FullName) if self.is_a_things_full_name(column, seen) => Hint::Label,
            Hint::Payload if self.names_a_value(column) => Hint::Code,
            // The reference of a payment is whatever the payer typed.
            Hint::Code
                if seen.values.tally.many(&[Form::Word, Form::Phrase])
                    && names::split(&column.name).last().is_some_and(|word| word == "reference") =>
            {
                Hint::Description
            }
            hint => hint,
        };
        let topic = match self.role.topic {
            Some(Category::Secret) if own == Hint::Code && column.data_type.kind().is_number() => {
                Some(Category::Pin)
            }
            topic => topic,
        };
        let topic = topic.filter(|&topic| !is_foreign && self.holds_topic(column, own, topic));
        let hint = topic.map_or(own, Hint::Unsure);
        if column.data_type.kind() == Kind::Json {
            return self.documents(column, hint, seen);
        }
        let case = Case {
            hint,
            entity: self.role.entity,
            column_type: &column.data_type.scalar,
            tally: &seen.values.tally,
            declared: seen.declared,
            is_key: is_foreign || self.table.key().contains(&column.name),
            unseen: self.unseen || seen.unread > 0,
        };
        let may_be_anything = !case.is_key && !seen.declared.listed;
        match case.classifier() {
            Classification::Keep(_) if seen.documents > 0 && column.data_type.kind() == Kind::Text => {
                let reason = "it holds JSON, which as text cannot leave in part";
                Classification::Hide(Finding::new(Certainty::Unsure, Category::FreeText, reason))
            }
            Classification::Hide(found) if topic.is_some() && found.certainty == Certainty::Unsure => {
                Classification::Hide(Finding {
                    reason: found.reason.replace("the name suggests", "the table's name suggests"),
                    ..found
                })
            }
            kept @ Classification::Keep(_) if may_be_anything => {
                self.unexplained(column, hint, seen).map_or(kept, Classification::Hide)
            }
            classification => classification,
        }
    }

    /// The type of a number or a date is no evidence where it may describe a person and its name does not say how.
    fn unexplained(&self, column: &TableColumn, hint: Hint, seen: &ColumnEvidence) -> Option<Finding> {
        let TableRole { entity, of_people, of_patients, .. } = self.role;
        let kind = column.data_type.kind();
        let is_axis = || names::split(&column.name).iter().any(|word| word == "x" || word == "y");
        let is_position = seen.values.tally.may_be_degrees()
            && (self.with_degrees > 1 || column.data_type.is_array())
            && (of_people || entity != Entity::Sites && is_axis());
        let (category, reason) = match entity {
            _ if is_position => (Category::Coordinates, "its values may be degrees of latitude or longitude"),
            _ if hint != Hint::Nothing => return None,
            _ if of_patients && kind.is_number() => (Category::Sensitive, "it may be a measure of a patient"),
            Entity::People if is_fraction(kind) => {
                (Category::Pay, "it may be a person's pay, or a measure of them")
            }
            Entity::People if kind == Kind::Date => (Category::BirthDate, "it may be a date of birth"),
            _ => return None,
        };
        (!names::is_explained(&column.name)).then(|| Finding::new(Certainty::Precaution, category, reason))
    }

    /// Whether it is the key of a key and value table, as `setting` and `param` are. A `request` or a `response`
    /// is somebody's, also in a key.
    fn names_a_value(&self, column: &TableColumn) -> bool {
        let is_value = |other: &TableColumn| {
            !is_in_a_key(self.table, other)
                && matches!(names::hint(&other.name, self.role.entity), Hint::Payload | Hint::Description)
        };
        is_in_a_key(self.table, column)
            && Entity::of(&column.name) == Entity::Records
            && !names::may_name_a_party(&column.name)
            && self.table.columns.iter().any(is_value)
    }

    /// An industry has a `full_name` too, but only its values can show that it is not a person's.
    fn is_a_things_full_name(&self, column: &TableColumn, seen: &ColumnEvidence) -> bool {
        const ENOUGH_VALUES: usize = 5;
        let tally = &seen.values.tally;
        self.role.entity.is_impersonal()
            && names::split(&column.name).concat() == "fullname"
            && tally.values >= ENOUGH_VALUES
            && tally.traces().is_empty()
            && !tally.may_be_names()
            && !tally.embeds_names()
    }

    /// A thing's `ha1` or `psk` does not describe it.
    fn is_cryptic(&self, column: &TableColumn) -> bool {
        const LONGEST_ABBREVIATION: usize = 4;
        self.role.entity == Entity::Things
            && column.name.len() <= LONGEST_ABBREVIATION
            && !is_unique(self.table, column)
    }

    /// A table that has both types keeps its short strings in `varchar`.
    fn is_meant_for_prose(&self, column: &TableColumn) -> bool {
        let is = |column: &TableColumn, name: &str| column.data_type.scalar.name == name;
        is(column, "text")
            && !names::is_classifier(&column.name)
            && self.table.columns.iter().any(|other| is(other, "varchar"))
    }

    /// Whether this is the column that a table such as `api_keys` or `salaries` is named for.
    fn holds_topic(&self, column: &TableColumn, hint: Hint, topic: Category) -> bool {
        let (kind, words) = (column.data_type.kind(), names::split(&column.name));
        let referent = names::referent(&column.name);
        let is_bare = referent.as_ref().is_some_and(Vec::is_empty);
        let is_id = referent.is_some() && hint != Hint::Code || column.is_serial && kind != Kind::Uuid;
        let is_generic = hint == Hint::Payload || is_bare && hint == Hint::Code;
        let is_fraction = is_fraction(kind);
        let has_word = |any_of: &[&str]| words.iter().any(|word| any_of.contains(&word.as_str()));
        topic.can_be_held_in(&column.data_type.scalar)
            && match (topic, hint) {
                (Category::FileName, Hint::Sure(Category::FirstName)) => has_word(&["fname"]),
                (_, Hint::Sure(_) | Hint::Unsure(_)) => false,
                (Category::FileName, _) => {
                    kind == Kind::Text
                        && (hint == Hint::Description
                            || words == ["name"]
                            || hint == Hint::SomeName
                            || has_word(&["path"]))
                }
                // With no other secret in the row, its id is the secret.
                (Category::Secret, _) => {
                    is_generic || has_word(&["url"]) || is_bare && !self.has_named_secret()
                }
                (Category::Pay, _) => {
                    !is_id
                        && (is_fraction
                            || is_generic
                            || hint == Hint::Nothing
                                && kind != Kind::SmallInt
                                && !self.table.key().contains(&column.name)
                            || has_word(&["amount", "rate", "gross", "net", "cents", "total"]))
                }
                (Category::Sensitive, _) => {
                    !is_id && (is_fraction || is_generic || matches!(kind, Kind::Text | Kind::Enum))
                }
                (Category::Coordinates | Category::City, _) => is_generic || has_word(&["x", "y"]),
                _ => is_generic && kind != Kind::Json || topic == Category::Street && has_word(&["line"]),
            }
    }

    fn has_named_secret(&self) -> bool {
        self.table.columns.iter().any(|column| {
            let is_secret = matches!(
                names::hint(&column.name, self.role.entity),
                Hint::Sure(Category::Secret) | Hint::Unsure(Category::Secret) | Hint::Code
            );
            is_secret && Category::Secret.can_be_held_in(&column.data_type.scalar) || column.name == "value"
        })
    }

    fn documents(&self, column: &TableColumn, hint: Hint, seen: &ColumnEvidence) -> Classification {
        if let Hint::Sure(category @ (Category::Secret | Category::Sensitive | Category::Picture)) = hint {
            let reason = format!("the name suggests {}", category.noun());
            return Classification::Hide(Finding::new(Certainty::Sure, category, reason));
        }
        if seen.documents == 0 {
            let reason = match self.unseen || seen.unread > 0 {
                true => "its documents could not be sampled",
                false => "JSON with no documents to judge it by",
            };
            return Classification::Hide(Finding::new(Certainty::Precaution, Category::FreeText, reason));
        }
        let leaves = seen.shape.leaves(self.role.entity.is_impersonal());
        let judged = leaves.iter().map(|leaf| (leaf.path.clone(), self.leaf(column, hint, leaf)));
        Classification::InParts(judged.take(MOST_PATHS).collect())
    }

    pub fn leaf(&self, column: &TableColumn, mut hint: Hint, leaf: &Leaf<'_>) -> Classification {
        use Category::{Secret, Sensitive};
        if let Some(classification) = leaf.keys.iter().rev().find_map(|key| self.told(key, leaf.values)) {
            return classification;
        }
        // A document is about whatever was put in it, so a `name` in that of an event may be anyone's.
        let mut entity = match self.role.entity {
            entity @ (Entity::People | Entity::Things | Entity::Sites) => entity,
            _ => Entity::Unknown,
        };
        for (outer, key) in std::iter::once(&column.name.as_str()).chain(&leaf.keys).zip(&leaf.keys) {
            entity = match Entity::of(outer) {
                Entity::People => Entity::People,
                Entity::Things | Entity::Sites if !entity.is_impersonal() => Entity::Records,
                _ if entity == Entity::Records => Entity::Unknown,
                _ => entity,
            };
            // What is under `address` is part of an address, unless its own key says better.
            hint = match (names::hint(key, entity), hint) {
                (_, Hint::Sure(Secret | Sensitive) | Hint::Unsure(Secret | Sensitive)) => hint,
                (own @ (Hint::Sure(_) | Hint::Unsure(_) | Hint::Business), _) => own,
                (_, Hint::Sure(_) | Hint::Unsure(_)) => hint,
                (Hint::SomeName, _) => Hint::Someone,
                (own, _) => own,
            };
        }
        // A number in a document has no type to vouch for it, and may be a phone number or a PIN.
        let tally = &leaf.values.tally;
        if tally.may_be_degrees()
            && !entity.is_impersonal()
            && !leaf.keys.last().is_some_and(|key| names::is_explained(key))
        {
            hint = Hint::Unsure(Category::Coordinates);
        }
        let is_plain = match hint {
            Hint::Sure(_) | Hint::Unsure(_) | Hint::Payload | Hint::ExternalId => leaf.type_name == "bool",
            Hint::Nothing => !tally.many(&[Form::LongNumber]),
            _ => true,
        };
        let column_type = &ColumnType::named(if is_plain { leaf.type_name } else { "text" });
        Case { hint, entity, column_type, tally, declared: Declared::default(), is_key: false, unseen: false }
            .classifier()
    }
}
