//! Picks the first mask that suits a finding and fits the columns. The masks themselves say what fits.

use walmask_core::diagnostic::Place;
use walmask_core::event::TableColumn;
use walmask_core::policy::MaskSpec;
use walmask_mask::joins;
use walmask_sdk::{ColumnType, Declarations, Kind, Setup};

use super::category::Category;
use super::{Purpose, replica};

/// A standard mask with its options.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct MaskChoice {
    pub name: String,
    /// A JSON object.
    pub options: String,
    /// The condition under which it applies, if not always.
    pub when: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Remedy {
    Mask(MaskChoice),
    For(Category),
}

/// What the columns that must share a mask ask of it.
#[derive(Default)]
pub struct Demands<'a> {
    pub types: Vec<&'a ColumnType>,
    pub not_null: bool,
    pub unique: bool,
    /// Whether they must be delivered, as a replica identity or a foreign key must.
    pub required: bool,
    /// If they join, one of them for each type and collation.
    pub joined: Vec<&'a TableColumn>,
    /// The definitions of the checks that read them.
    pub checks: String,
}

impl MaskChoice {
    pub fn new(name: &str, options: &str) -> Self {
        Self { name: name.to_owned(), options: options.to_owned(), when: None }
    }

    /// The one mask with an option that the config takes from a variable.
    pub fn password() -> Self {
        Self::new("constant", r#"{"value":"${REPLICA_PASSWORD_HASH}","must_fit":true}"#)
    }

    /// The error is the mask's refusal.
    pub fn bind(&self, column: &ColumnType) -> walmask_sdk::Result<Declarations> {
        let definition = walmask_std::MASKS.iter().find(|mask| mask.name == self.name);
        let definition = definition.ok_or_else(|| walmask_sdk::Error::new("it is not a standard mask"))?;
        let mask = definition.bind(Setup::new(&self.options, vec![column.clone()], vec![column.clone()])?)?;
        Ok(mask.declarations().clone())
    }

    /// Values that are equal to Postgres need not be spelt alike, and only some masks keep those equal.
    fn holds_join(&self, demands: &Demands<'_>) -> bool {
        let options = serde_json::from_str(&self.options).unwrap_or_default();
        let mask = MaskSpec { options, ..MaskSpec::new(&self.name, &Place::default()) };
        demands.joined.iter().all(|from| demands.joined.iter().all(|to| joins(&mask, from, to)))
    }

    fn fits(&self, demands: &Demands<'_>) -> bool {
        // The hash's length is known only to preflight.
        if *self == Self::password() {
            return demands.joined.is_empty();
        }
        let fits_each = demands.types.iter().all(|column| {
            self.bind(column).is_ok_and(|declared| {
                let has_room = |longest: Option<u32>| {
                    column.length.is_none_or(|room| longest.is_some_and(|it| it <= room))
                };
                let fits_column = declared.outputs.iter().all(|output| {
                    !(output.nullable && demands.not_null)
                        && (!output.text || column.kind() == Kind::Text && has_room(output.longest))
                });
                fits_column
                    && (declared.collision_free || !demands.unique)
                    && (declared.deterministic || !demands.required)
            })
        });
        fits_each && self.holds_join(demands)
    }
}

/// Gives `None` if the columns are to be omitted.
pub fn choose(remedy: &Remedy, demands: &Demands<'_>, purpose: Purpose) -> Option<MaskChoice> {
    let mut candidates = match remedy {
        Remedy::Mask(mask) => vec![mask.clone()],
        Remedy::For(category) if purpose == Purpose::Replica => {
            replica::masks::candidates(*category, demands)
        }
        Remedy::For(category) => {
            category.masks().iter().map(|(name, options)| MaskChoice::new(name, options)).collect()
        }
    };
    if candidates.is_empty() && !demands.required && purpose == Purpose::Analysis {
        return None;
    }
    let hash = MaskChoice::new("hash", "{}");
    // Ids get `fpe` wherever they are, so a join that was not found holds too.
    if !demands.joined.is_empty() && *remedy != Remedy::For(Category::Secret) {
        candidates.push(MaskChoice::new("fpe", "{}"));
    }
    if demands.unique {
        // A digest gives away less than `fpe`, which keeps each value's length and layout.
        candidates.extend([
            hash.clone(),
            MaskChoice::new("hash", r#"{"length":20}"#),
            MaskChoice::new("fpe", "{}"),
        ]);
    } else {
        candidates.extend([MaskChoice::new("redact", "{}"), MaskChoice::new("redact", r#"{"value":"*"}"#)]);
    }
    // `hash` takes any type, at the price of a warning that the column becomes text.
    candidates.into_iter().find(|mask| mask.fits(demands)).or(demands.required.then_some(hash))
}
