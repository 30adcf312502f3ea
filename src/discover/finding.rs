//! Weighs a name against the values sampled under it.

use walmask_sdk::{ColumnType, Kind};

use super::category::Category;
use super::choice::MaskChoice;
use super::content::Tally;
use super::names::{Hint, Subject};

/// Text shorter than this has no room for a phone number.
const SHORTEST_CONTACT: u32 = 7;
/// Types that may hold anything, and that no mask can look into.
const OPAQUE_TYPES: &[&str] = &["xml", "hstore", "composite", "tsvector", "vector", "halfvec"];
const MAP_TYPES: &[&str] = &["point", "geometry", "geography"];

#[derive(Clone)]
pub struct Finding {
    pub certainty: Certainty,
    pub remedy: Remedy,
    pub reason: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Certainty {
    /// One of the user's own rules says so.
    Told,
    Sure,
    Unsure,
    /// Nothing was found, but something could be there. That is not worth breaking a key for.
    Precaution,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Remedy {
    Mask(MaskChoice),
    For(Category),
}

impl Finding {
    pub fn new(certainty: Certainty, category: Category, reason: impl Into<String>) -> Self {
        Self { certainty, remedy: Remedy::For(category), reason: reason.into() }
    }

    /// Lower is stronger.
    pub fn rank(&self) -> impl Ord {
        (self.certainty, &self.remedy)
    }
}

/// A column, or a place in a JSON document.
pub struct Case<'a> {
    pub hint: Hint,
    pub subject: Subject,
    pub column_type: &'a ColumnType,
    pub tally: &'a Tally,
    /// Whether there are values that the sample could not show.
    pub unseen: bool,
}

impl Case<'_> {
    /// Gives `None` for what can be kept.
    pub fn judge(mut self) -> Option<Finding> {
        self.hint = match self.hint {
            Hint::Sure(category) | Hint::Unsure(category) if !category.can_be_held_in(self.column_type) => {
                Hint::Nothing
            }
            Hint::SomeName if self.column_type.kind() != Kind::Text => Hint::Nothing,
            hint => hint,
        };
        (self.by_name_and_whole_values())
            .or_else(|| self.by_type())
            .or_else(|| self.by_traces())
            .or_else(|| self.as_precaution())
    }

    fn by_name_and_whole_values(&self) -> Option<Finding> {
        use Certainty::{Sure, Unsure};
        let by_name = |certainty, category: Category| {
            Finding::new(certainty, category, format!("the name suggests {}", category.noun()))
        };
        let Some((found, count)) = self.tally.dominant() else {
            return match self.hint {
                Hint::Sure(category) => Some(by_name(Sure, category)),
                Hint::Unsure(category) if category != Category::FreeText => Some(by_name(Unsure, category)),
                _ => None,
            };
        };
        let values = self.tally.values;
        // Names and streets are recognised by likeness, and so are outweighed by a column's name.
        let by_likeness = found.is_name() || found == Category::Street;
        let certainty = match self.hint {
            Hint::Sure(named) if named != found && (by_likeness || named == Category::Secret) => {
                return Some(by_name(Sure, named));
            }
            Hint::Sure(named) | Hint::Unsure(named) if named == found && self.subject != Subject::Sites => {
                Sure
            }
            Hint::Business if found.is_name() => {
                (found == Category::FullName && count >= 3 && count * 4 >= values * 3).then_some(Unsure)?
            }
            // A version can look like an IP address, and a part number like a phone number.
            Hint::Business if matches!(found, Category::Ip | Category::Phone) => {
                (!self.subject.is_impersonal()).then_some(Unsure)?
            }
            _ if by_likeness && (count * 2 < values || found != Category::FullName) => Unsure,
            _ => Sure,
        };
        Some(Finding::new(
            certainty,
            found,
            format!("{count} of {values} sampled values look like {}", found.noun()),
        ))
    }

    fn by_type(&self) -> Option<Finding> {
        let name = self.column_type.name.as_str();
        let traces = self.tally.traces();
        let personal = !self.subject.is_impersonal();
        let (certainty, category) = match self.column_type.kind() {
            Kind::Inet => (Certainty::Sure, Category::Ip),
            Kind::Cidr => (Certainty::Unsure, Category::Ip),
            Kind::Bytea => (Certainty::Precaution, Category::Opaque),
            Kind::Other if name.starts_with("macaddr") => (Certainty::Sure, Category::Identifier),
            Kind::Other if MAP_TYPES.contains(&name) && personal => {
                (Certainty::Unsure, Category::Coordinates)
            }
            Kind::Other if OPAQUE_TYPES.contains(&name) && (personal || !traces.is_empty()) => {
                (Certainty::Unsure, Category::Opaque)
            }
            _ => return None,
        };
        Some(Finding::new(
            certainty,
            category,
            format!("its type, {}, holds {}", self.column_type, category.noun()),
        ))
    }

    fn by_traces(&self) -> Option<Finding> {
        let about_things =
            self.hint == Hint::Business || self.hint == Hint::Nothing && self.subject.is_impersonal();
        let mut traces = self.tally.traces();
        traces.retain(|trace| match trace {
            Category::FullName => !about_things,
            Category::Ip | Category::Phone => !(self.hint == Hint::Business && self.subject.is_impersonal()),
            _ => true,
        });
        let category = match traces[..] {
            [] => return None,
            [Category::Secret, ..] => Category::Secret,
            [Category::FullName] if self.tally.is_shaped_like_names() => Category::FullName,
            _ if traces.iter().all(|trace| trace.is_scrubbed()) => Category::FreeText,
            _ => Category::Narrative,
        };
        let nouns: Vec<_> = traces.iter().map(|trace| trace.noun()).collect();
        let caveat = match category {
            Category::FreeText => "; `scrub` leaves names and street addresses",
            Category::Narrative => "; `scrub` would not remove them all",
            _ => "",
        };
        let reason = format!("some sampled values hold {}{caveat}", nouns.join(", "));
        Some(Finding::new(Certainty::Unsure, category, reason))
    }

    fn as_precaution(&self) -> Option<Finding> {
        use Certainty::{Precaution, Unsure};
        let is_roomy = self.column_type.length.is_none_or(|length| length >= SHORTEST_CONTACT);
        if self.column_type.kind() != Kind::Text || self.hint == Hint::Business || !is_roomy {
            return None;
        }
        let no_values = self.tally.values == 0;
        let is_free_text = self.hint == Hint::Unsure(Category::FreeText);
        let (certainty, category, reason) = match self.hint {
            Hint::SomeName if no_values => (Unsure, Category::FullName, "it may hold people's names"),
            Hint::SomeName if self.tally.is_shaped_like_names() => {
                (Unsure, Category::FullName, "its values are written like people's names")
            }
            _ if self.unseen => (Precaution, Category::Narrative, "its values could not be sampled"),
            _ if self.subject.is_impersonal() && !is_free_text => return None,
            _ if is_free_text || self.tally.is_prose() => {
                (Precaution, Category::FreeText, "free text; `scrub` leaves names and street addresses")
            }
            _ if no_values => (Precaution, Category::FreeText, "text with no values to judge it by"),
            _ => return None,
        };
        Some(Finding::new(certainty, category, reason))
    }
}
