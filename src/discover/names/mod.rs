//! What a column's name, or a JSON key, says about its values.

#[cfg(test)]
mod tests;
mod vocabulary;
mod words;

use std::ops::Range;

use vocabulary::{Meaning, meanings};
pub use words::{is_unspaced, push_folded};

use super::category::Category;

/// The most words in a term, as in `date_of_birth`.
const LONGEST_TERM: usize = 4;

/// What a table's rows, or a JSON object, describe.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Subject {
    People,
    Things,
    /// Places that are nobody's home.
    Sites,
    Unknown,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hint {
    Sure(Category),
    Unsure(Category),
    /// It may be a person's name, but only the values can tell.
    SomeName,
    /// A status, a code, a thing's name or the like.
    Business,
    Nothing,
}

impl Subject {
    /// The last noun decides: `user_roles` holds roles, `product_owners` people, and `event_signups` who knows.
    pub fn of(name: &str) -> Self {
        let words = words::split(name);
        let is_noun = |word: &&String| !matches!(meanings(word), [Meaning::Filler | Meaning::Attribute]);
        Self::among(words.iter().rfind(is_noun).into_iter())
    }

    fn among<'a>(words: impl DoubleEndedIterator<Item = &'a String>) -> Self {
        let subject = words.rev().flat_map(|word| meanings(word)).find_map(|meaning| match meaning {
            Meaning::Person => Some(Self::People),
            Meaning::Thing => Some(Self::Things),
            Meaning::Site => Some(Self::Sites),
            _ => None,
        });
        subject.unwrap_or(Self::Unknown)
    }

    pub fn or(self, outer: Self) -> Self {
        if self == Self::Unknown { outer } else { self }
    }

    pub fn is_impersonal(self) -> bool {
        matches!(self, Self::Things | Self::Sites)
    }
}

/// Whether every word is one that schemas are made of, so that the name is unlikely to be someone's data.
pub fn is_vocabulary(name: &str) -> bool {
    let words = words::split(name);
    let is_known = |term: &String| !meanings(term).is_empty();
    is_known(&words.concat()) || !words.is_empty() && words.iter().all(is_known)
}

pub fn hint(name: &str, subject: Subject) -> Hint {
    let words = words::split(name);
    let Some((term, meaning)) = main_term(&words) else { return by_last_word(&words) };
    let (before, after) = (&words[..term.start], &words[term.end..]);
    let any_means = |words: &[String], wanted| words.iter().any(|word| meanings(word).contains(&wanted));
    // English puts the attribute last, and the Romance languages first: email_type, tipo_email.
    let leads_with_attribute =
        before.first().is_some_and(|word| ["tipo", "type", "тип"].contains(&word.as_str()));
    if any_means(after, Meaning::Attribute) || leads_with_attribute {
        return Hint::Business;
    }
    let named_owner = Subject::among(before.iter().chain(after));
    let owner = named_owner.or(subject);
    match meaning {
        Meaning::Personal { category, ambiguous } => {
            let encoded =
                any_means(&words, Meaning::Encoded) && !matches!(category, Category::Secret | Category::Pin);
            personal(if encoded { Category::Identifier } else { category }, ambiguous, owner)
        }
        Meaning::Name if any_means(before, Meaning::Attribute) && named_owner == Subject::Unknown => {
            Hint::Business
        }
        Meaning::Name if owner.is_impersonal() => Hint::Business,
        // In `users.pet_name` the word that is not known may be the owner.
        Meaning::Name
            if named_owner == Subject::People || owner == Subject::People && words.len() == term.len() =>
        {
            Hint::Sure(Category::FullName)
        }
        Meaning::Name if owner == Subject::People => Hint::Unsure(Category::FullName),
        Meaning::Name => Hint::SomeName,
        _ if owner == Subject::People => Hint::Unsure(Category::Picture),
        _ => Hint::Nothing,
    }
}

/// What a column is likely to hold, going by its own name and its table's.
pub fn category_by_name(table: &str, column: &str) -> Option<Category> {
    match hint(column, Subject::of(table)) {
        Hint::Sure(category) | Hint::Unsure(category) => Some(category),
        Hint::SomeName => Some(Category::FullName),
        Hint::Business | Hint::Nothing => None,
    }
}

fn by_last_word(words: &[String]) -> Hint {
    let Some(last) = words.last() else { return Hint::Nothing };
    if last == "by" {
        return Hint::Unsure(Category::Username);
    }
    let hint = meanings(last).iter().find_map(|meaning| match meaning {
        Meaning::Attribute | Meaning::Thing | Meaning::Site => Some(Hint::Business),
        Meaning::Person => Some(Hint::SomeName),
        _ => None,
    });
    hint.unwrap_or(Hint::Nothing)
}

fn personal(category: Category, ambiguous: bool, owner: Subject) -> Hint {
    match category {
        Category::Street if owner == Subject::Sites => Hint::Unsure(category),
        _ if category.is_place() && owner == Subject::Sites => Hint::Business,
        Category::FreeText if owner.is_impersonal() => Hint::Nothing,
        Category::FreeText => Hint::Unsure(category),
        _ if ambiguous && owner.is_impersonal() && category != Category::Secret => Hint::Nothing,
        _ if ambiguous => Hint::Unsure(category),
        _ => Hint::Sure(category),
    }
}

/// The words that say what the column holds: the last term, and of those that end there the longest.
/// A vague term gives way to a specific one, so `password_text` is a password.
fn main_term(words: &[String]) -> Option<(Range<usize>, Meaning)> {
    let specificity = |meaning: &Meaning| match meaning {
        Meaning::Personal { category: Category::FreeText, .. } | Meaning::Name | Meaning::OfAPerson => {
            Some(1)
        }
        Meaning::Personal { .. } => Some(2),
        _ => None,
    };
    let runs = (1..=words.len())
        .flat_map(|end| (end.saturating_sub(LONGEST_TERM)..end).map(move |start| start..end));
    let terms = runs.flat_map(|run| {
        meanings(&words[run.clone()].concat()).iter().map(move |meaning| (run.clone(), *meaning))
    });
    let terms: Vec<_> = terms.filter(|(_, meaning)| specificity(meaning).is_some()).collect();
    // Mail is the exception: `email_body` and `email_subject` are no addresses.
    let about_mail = terms
        .iter()
        .any(|(_, meaning)| matches!(meaning, Meaning::Personal { category: Category::Email, .. }));
    terms
        .into_iter()
        .max_by_key(|(run, meaning)| (specificity(meaning).filter(|_| !about_mail), run.end, run.len()))
}
