//! Weighs a name against the values sampled under it: first for signs of personal data, then for a reason to keep it.

use walmask_sdk::{ColumnType, Kind};

use super::category::Category;
use super::content::{Form, Tally};
use super::evidence::Declared;
use super::finding::{Certainty, Classification, Finding};
use super::names::{Entity, Hint};

/// Text no longer than this has room only for a code.
const LONGEST_CODE: u32 = 3;
const MAP_TYPES: &[&str] =
    &["point", "geometry", "geography", "polygon", "path", "circle", "box", "lseg", "cube"];
/// Of the types that masks do not know, those that cannot hold text.
const PLAIN_TYPES: &[&str] = &["range", "bit", "varbit", "char", "oid", "xid", "xid8", "pg_lsn", "regclass"];
/// What a program makes, with nothing of a person in it.
const GENERATED: &[Form] = &[Form::Number, Form::LongNumber, Form::Uuid, Form::Serial, Form::Random];

/// A column, or a place in a JSON document.
pub struct Case<'a> {
    pub hint: Hint,
    pub entity: Entity,
    pub column_type: &'a ColumnType,
    pub tally: &'a Tally,
    pub declared: Declared,
    /// Whether it is in a primary or foreign key.
    pub is_key: bool,
    /// Whether there are values that the sample could not show.
    pub unseen: bool,
}

fn keep(reason: &str) -> Classification {
    Classification::Keep(reason.to_owned())
}

fn precaution(category: Category, reason: &str) -> Classification {
    Classification::Hide(Finding::new(Certainty::Precaution, category, reason))
}

impl Case<'_> {
    pub fn classifier(mut self) -> Classification {
        use Category::{Demographic, Sensitive};
        let is_trait =
            matches!(self.hint, Hint::Sure(Sensitive | Demographic) | Hint::Unsure(Sensitive | Demographic));
        if self.declared.listed && !is_trait && self.tally.traces().is_empty() {
            return keep("a check lists its values");
        }
        if matches!(self.hint, Hint::Sure(it) | Hint::Unsure(it) if !it.can_be_held_in(self.column_type)) {
            self.hint = Hint::Id;
        }
        // A file that is stored under its digest has lost the name that it came with.
        if matches!(self.hint, Hint::Sure(Category::FileName) | Hint::Unsure(Category::FileName))
            && self.tally.all(&[Form::DigestPath])
        {
            self.hint = Hint::Label;
        }
        match self.by_name_and_whole_values().or_else(|| self.by_traces()) {
            Some(finding) => Classification::Hide(finding),
            None if self.column_type.kind() == Kind::Text => self.text(),
            None => self.by_type(),
        }
    }

    fn is_named_for_business(&self) -> bool {
        matches!(self.hint, Hint::Business | Hint::Label | Hint::Code)
    }

    /// Whether what looks like this is rather something else: a version is like an IP address, a part number like a
    /// phone number, and a shop's address is nobody's.
    pub fn excuses(&self, found: Category) -> bool {
        match found {
            Category::Ip | Category::Phone => self.is_named_for_business() && self.entity.is_impersonal(),
            _ => found.is_place() && self.entity == Entity::Sites,
        }
    }

    fn by_name_and_whole_values(&self) -> Option<Finding> {
        use Certainty::{Sure, Unsure};
        let by_name = |certainty, category: Category| {
            Finding::new(certainty, category, format!("the name suggests {}", category.noun()))
        };
        let named = match self.hint {
            Hint::Sure(category) => Some(by_name(Sure, category)),
            Hint::Unsure(category) => Some(by_name(Unsure, category)),
            _ => None,
        };
        let Some((found, count)) = self.tally.dominant().filter(|(found, _)| !self.excuses(*found)) else {
            return named;
        };
        let values = self.tally.values;
        // Names and streets are recognised by likeness, and so are outweighed by a column's name.
        let by_likeness = found.is_name() || found == Category::Street;
        let certainty = match self.hint {
            Hint::Sure(category) | Hint::Unsure(category) if category == found => Sure,
            Hint::Sure(Category::Secret) | Hint::Unsure(Category::Secret | Category::FreeText) => {
                return named;
            }
            Hint::Sure(_) if by_likeness => return named,
            _ if found.is_name()
                && (self.is_named_for_business() || self.hint == Hint::Description)
                && self.entity.is_impersonal() =>
            {
                (found == Category::FullName && count >= 3 && count * 4 >= values * 3).then_some(Unsure)?
            }
            _ if self.is_named_for_business()
                && (by_likeness || matches!(found, Category::Ip | Category::Phone)) =>
            {
                Unsure
            }
            _ if by_likeness && (count * 2 < values || found != Category::FullName) => Unsure,
            _ => Sure,
        };
        let reason = format!("{count} of {values} sampled values look like {}", found.noun());
        Some(Finding::new(certainty, found, reason))
    }

    fn by_traces(&self) -> Option<Finding> {
        let mut traces = self.tally.traces();
        // Products are named after people, and so are schools.
        traces.retain(|&trace| {
            !(self.excuses(trace) || trace == Category::FullName && self.entity.is_impersonal())
        });
        let is_id = matches!(self.hint, Hint::Id | Hint::PersonId | Hint::ExternalId);
        let category = match traces[..] {
            [] if self.tally.embeds_names() && !self.entity.is_impersonal() => {
                let category =
                    if self.tally.many(&[Form::Phrase]) { Category::FullName } else { Category::Identifier };
                return Some(Finding::new(
                    Certainty::Unsure,
                    category,
                    "sampled values have people's names in them",
                ));
            }
            [] => return None,
            [Category::Secret, ..] => Category::Secret,
            [Category::FullName] if self.tally.is_shaped_like_names() => Category::FullName,
            _ if is_id => Category::Identifier,
            _ => Category::FreeText,
        };
        let nouns: Vec<_> = traces.iter().map(|trace| trace.noun()).collect();
        Some(Finding::new(
            Certainty::Unsure,
            category,
            format!("some sampled values hold {}", nouns.join(", ")),
        ))
    }

    fn by_type(&self) -> Classification {
        let name = self.column_type.name.as_str();
        let is_id =
            matches!(self.hint, Hint::Id | Hint::PersonId | Hint::ExternalId | Hint::Label | Hint::Someone);
        let (certainty, category) = match self.column_type.kind() {
            Kind::Inet => (Certainty::Sure, Category::Ip),
            Kind::Cidr => (Certainty::Unsure, Category::Ip),
            Kind::Uuid if self.hint == Hint::ExternalId && !self.is_key => {
                return precaution(
                    Category::Identifier,
                    "it may be a secret, or what a person is known by elsewhere",
                );
            }
            Kind::Uuid if is_id || self.is_key && self.hint != Hint::Code => return keep("a generated id"),
            Kind::Uuid => {
                return precaution(Category::Identifier, "a UUID that is not an id may be a secret");
            }
            Kind::Bytea if is_id && self.is_key => return keep("a generated id"),
            Kind::Bytea => (Certainty::Precaution, Category::Opaque),
            Kind::Other if name.starts_with("macaddr") => (Certainty::Sure, Category::Identifier),
            Kind::Other if MAP_TYPES.contains(&name) && self.entity == Entity::Sites => {
                return keep("a place that is nobody's home");
            }
            Kind::Other if MAP_TYPES.contains(&name) => (Certainty::Unsure, Category::Coordinates),
            Kind::Other if name == "ltree" => return self.text(),
            Kind::Other if !PLAIN_TYPES.contains(&name) => (Certainty::Precaution, Category::Opaque),
            _ => {
                return Classification::Keep(format!(
                    "{}, under a name that suggests nothing personal",
                    self.column_type
                ));
            }
        };
        let reason = format!("its type, {}, holds {}", self.column_type, category.noun());
        Classification::Hide(Finding::new(certainty, category, reason))
    }

    /// Text can hold anything, so it is hidden unless something shows that it does not.
    fn text(&self) -> Classification {
        let tally = self.tally;
        let is_random = tally.many(&[Form::Random, Form::Uuid]);
        match self.hint {
            _ if self.column_type.length.is_some_and(|length| length <= LONGEST_CODE) => {
                keep("too short for more than a code")
            }
            Hint::Payload => precaution(Category::FreeText, "it may hold anything, secrets too"),
            Hint::ExternalId => {
                precaution(Category::Identifier, "it may be what a person is known by elsewhere")
            }
            Hint::Id | Hint::PersonId | Hint::Someone => self.id(),
            _ if is_random && !matches!(self.hint, Hint::Label | Hint::SomeName) => {
                precaution(Category::Secret, "its values are random, as secrets are")
            }
            _ if self.unseen && !self.is_named_for_business() => {
                precaution(Category::FreeText, "its values could not be sampled")
            }
            _ if self.entity.is_impersonal() && !self.is_named_for_business() => {
                keep("it describes things, not people")
            }
            Hint::Description if self.entity == Entity::Lookup => keep("it describes reference data"),
            _ if tally.many(&[Form::Prose]) && !self.entity.is_impersonal() => {
                precaution(Category::FreeText, "free text")
            }
            Hint::Business | Hint::Label | Hint::Code => keep("business data, by its name"),
            Hint::SomeName => self.name(),
            Hint::Description => precaution(Category::FreeText, "people may write anything in it"),
            _ if tally.is_closed_set() => keep("a few words recur in it, as in a status"),
            _ if tally.all(&[Form::Technical, Form::DigestPath])
                || tally.all(&[Form::Number]) && self.entity != Entity::People =>
            {
                keep("its sampled values are a machine's")
            }
            _ if self.declared.default_word && (tally.values == 0 || tally.all(&[Form::Word])) => {
                keep("its default is a word, as that of a status is")
            }
            _ if self.declared.generated => keep("a generated id"),
            _ => precaution(Category::FreeText, "nothing shows that this text is harmless"),
        }
    }

    fn id(&self) -> Classification {
        let tally = self.tally;
        let is_empty = tally.values == 0 && !self.unseen;
        match self.hint {
            _ if tally.all(GENERATED) || is_empty && self.declared.generated => keep("a generated id"),
            Hint::Id if is_empty => keep("an id, by its name"),
            _ if tally.is_closed_set() && (self.hint == Hint::Id || tally.is_familiar()) => {
                keep("a few words recur in it, as in a status")
            }
            Hint::Someone if is_empty || tally.is_shaped_like_names() => {
                precaution(Category::FullName, "it may hold people's names")
            }
            _ => precaution(Category::Identifier, "an id that may be made of someone's name"),
        }
    }

    fn name(&self) -> Classification {
        let tally = self.tally;
        // One capitalised word may be a family name, but not where the table is built as reference data is.
        let may_be_people =
            tally.may_be_names() && (self.entity != Entity::Lookup || tally.is_shaped_like_names());
        match tally.values {
            0 if self.entity == Entity::Lookup => keep("the name of reference data"),
            0 => precaution(Category::FullName, "it may hold people's names"),
            _ if may_be_people => {
                precaution(Category::FullName, "its values are written like people's names")
            }
            _ => keep("its sampled values are not written like people's names"),
        }
    }
}
