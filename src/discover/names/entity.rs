//! What a table's name says about its rows.

use super::terms::{is_agent_noun, personal_term};
use super::vocabulary::{Meaning, Strength, meanings, means};
use super::words;
use crate::discover::category::Category;

/// A client of one of these kinds is a program.
const PROGRAMS: &[&str] = &["api", "oauth", "oidc", "openid", "sso", "http", "act", "action"];

/// What a table's rows, or a JSON object, describe.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Entity {
    People,
    /// Records that carry someone's contact details, as an order may.
    Dealings,
    /// What happens, or what people make: events, tickets, settings.
    Records,
    /// What the business defines: products, plans, types.
    Things,
    /// Places that are nobody's home.
    Sites,
    /// Its name says nothing, but it is built and used as reference data is.
    Lookup,
    Unknown,
}

impl Entity {
    /// The last noun decides: `user_roles` holds roles, `product_owners` people, and `event_widgetry` who knows.
    pub fn of(name: &str) -> Self {
        match &nouns(name)[..] {
            [] => Self::Unknown,
            [.., kind, noun] if PROGRAMS.contains(&kind.as_str()) && noun.starts_with("client") => {
                Self::Records
            }
            [.., kind, noun] if kind == "country" && noun.starts_with("state") => Self::Sites,
            [.., noun] => Self::of_noun(noun),
        }
    }

    pub(super) fn of_noun(noun: &str) -> Self {
        [
            (&[Meaning::Person][..], Self::People),
            (&[Meaning::Site], Self::Sites),
            (&[Meaning::Record], Self::Records),
            (
                &[Meaning::Thing, Meaning::Attribute, Meaning::Classifier, Meaning::Classification],
                Self::Things,
            ),
        ]
        .into_iter()
        .find_map(|(any_of, entity)| means(noun, any_of).then_some(entity))
        .unwrap_or(Self::Unknown)
    }

    pub fn is_impersonal(self) -> bool {
        matches!(self, Self::Things | Self::Sites)
    }
}

/// The words of a table's name up to its last noun: `pay` of `pay_history`.
fn nouns(name: &str) -> Vec<String> {
    let is_noun = |word: &String| {
        !means(word, &[Meaning::Filler, Meaning::Id])
            && !["data", "detail", "details"].contains(&word.as_str())
    };
    let mut words = words::split(name);
    words.truncate(words.iter().rposition(is_noun).map_or(0, |last| last + 1));
    words
}

/// Whether a table is named for those who do something, as `inspectors` is. So is `routers`.
pub fn may_be_people(table: &str) -> bool {
    nouns(table).last().is_some_and(|noun| is_agent_noun(noun))
}

/// Whether a table holds what is on offer. `user_books` holds something else.
pub fn is_catalogue(table: &str) -> bool {
    let nouns = nouns(table);
    nouns.last().is_some_and(|noun| means(noun, &[Meaning::Goods]))
        && !nouns.iter().any(|noun| means(noun, &[Meaning::Person]))
}

/// Whether a row's `name` may be that of whom it is for, as in `bookings`.
pub fn may_name_a_party(table: &str) -> bool {
    nouns(table).last().is_some_and(|noun| means(noun, &[Meaning::Dealing]))
}

/// Whether a table is named for what its people are hired or paid under, as `contracts` may be.
pub fn is_terms_of_work(table: &str) -> bool {
    nouns(table).last().is_some_and(|noun| means(noun, &[Meaning::TermsOfWork]))
}

/// The personal data that a whole table is named for, as `api_keys`, `pay_history` and `uploads` are.
pub fn topic(table: &str) -> Option<Category> {
    let mut nouns = nouns(table);
    nouns.pop_if(|noun| ["record", "log", "change", "rate", "number"].contains(&noun.trim_end_matches('s')));
    let last = nouns.last()?;
    match personal_term(&nouns, false) {
        _ if means(last, &[Meaning::File]) => Some(Category::FileName),
        _ if means(last, &[Meaning::Grant]) => Some(Category::Secret),
        Some((term, category, _)) if term.end == nouns.len() && !means(last, &[Meaning::Site]) => {
            Some(category)
        }
        _ => meanings(last)
            .contains(&Meaning::Personal(Category::Sensitive, Strength::OfAPerson))
            .then_some(Category::Sensitive),
    }
}
