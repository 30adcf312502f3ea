//! Judges each column of a table by itself, before keys have their say.

use std::collections::BTreeMap;

use walmask_sdk::{ColumnType, Kind};

use super::category::Category;
use super::document::Spot;
use super::evidence::{ColumnEvidence, TableEvidence, Values};
use super::finding::{Case, Certainty, Finding, Remedy};
use super::identify::IdentifyRule;
use super::names::{self, Hint, Subject};
use crate::event::{Table, TableColumn};

/// More paths than this are no longer a thing that a person can review.
const MOST_PATHS: usize = 64;

pub enum Verdict {
    /// With the reason.
    Keep(String),
    Hide(Finding),
    /// Places in a JSON column, by path.
    HideParts(BTreeMap<String, Finding>),
}

/// The verdicts are parallel to the table's columns.
pub fn judge(table: &Table, evidence: &TableEvidence, rules: &[IdentifyRule]) -> Vec<Verdict> {
    let rules = rules.iter().enumerate().filter(|(_, rule)| rule.covers(table)).collect();
    let judge = Judge { subject: subject(table, evidence), unseen: evidence.failure.is_some(), rules };
    table.columns.iter().zip(&evidence.columns).map(|(column, seen)| judge.column(column, seen)).collect()
}

/// A table whose name says nothing is about people if it has what only people have.
fn subject(table: &Table, evidence: &TableEvidence) -> Subject {
    use Category::{BirthDate, Email, FirstName, LastName, Phone, Ssn};
    let marks_a_person = |(column, seen): (&TableColumn, &ColumnEvidence)| {
        matches!(seen.values.tally.dominant(), Some((Email | Phone | Ssn, _)))
            || matches!(
                names::hint(&column.name, Subject::Unknown),
                Hint::Sure(Email | Phone | Ssn | BirthDate | FirstName | LastName)
            )
    };
    match Subject::of(&table.name.name) {
        Subject::Unknown if table.columns.iter().zip(&evidence.columns).any(marks_a_person) => {
            Subject::People
        }
        subject => subject,
    }
}

struct Judge<'a> {
    subject: Subject,
    unseen: bool,
    /// The user's rules for this table, with their indexes among all.
    rules: Vec<(usize, &'a IdentifyRule)>,
}

impl Judge<'_> {
    fn told(&self, name: &str, values: &Values) -> Option<Verdict> {
        self.rules.iter().find_map(|(index, rule)| rule.verdict(name, values.matches.contains_key(index)))
    }

    fn column(&self, column: &TableColumn, seen: &ColumnEvidence) -> Verdict {
        if let Some(verdict) = self.told(&column.name, &seen.values) {
            return verdict;
        }
        let hint = names::hint(&column.name, self.subject);
        if column.data_type.kind() == Kind::Json {
            return self.documents(column, hint, seen);
        }
        let (column_type, tally) = (&column.data_type.scalar, &seen.values.tally);
        let unseen = self.unseen || seen.unread > 0 && tally.values == 0;
        let whole = Case { hint, subject: self.subject, column_type, tally, unseen }.judge();
        let needs_closer_look =
            whole.as_ref().is_none_or(|found| found.remedy == Remedy::For(Category::FreeText));
        // `paths` are for JSON columns only, so a document in a text column goes whole.
        if needs_closer_look && seen.documents > 0 && self.parts(column, seen).values().any(is_beyond_scrub) {
            let reason = "it holds JSON with personal data, and as text it cannot be masked in part";
            return Verdict::Hide(Finding::new(Certainty::Unsure, Category::Narrative, reason));
        }
        whole.map(Verdict::Hide).unwrap_or_else(|| {
            Verdict::Keep(match (tally.values, hint) {
                (0, _) => format!("{}; its name suggests nothing personal", column.data_type),
                (_, Hint::Business) => "business data, by its name and sampled values".to_owned(),
                _ => "nothing personal in its name or sampled values".to_owned(),
            })
        })
    }

    fn documents(&self, column: &TableColumn, hint: Hint, seen: &ColumnEvidence) -> Verdict {
        let whole =
            |certainty, reason: &str| Verdict::Hide(Finding::new(certainty, Category::Narrative, reason));
        match hint {
            Hint::Sure(category @ (Category::Secret | Category::Sensitive | Category::Picture)) => {
                let reason = format!("the name suggests {}", category.noun());
                return Verdict::Hide(Finding::new(Certainty::Sure, category, reason));
            }
            _ if self.unseen || seen.unread > 0 => {
                return whole(Certainty::Unsure, "some of its documents could not be sampled");
            }
            _ => {}
        }
        if let Some(category) = seen.shape.personal_keys() {
            return whole(
                Certainty::Unsure,
                &format!("its keys hold {}, which no path can mask", category.noun()),
            );
        }
        let parts = self.parts(column, seen);
        match parts.len() {
            0 if seen.shape.spots().is_empty()
                && (!self.subject.is_impersonal() || matches!(hint, Hint::Sure(_))) =>
            {
                whole(Certainty::Precaution, "JSON with no values to judge it by")
            }
            0 => Verdict::Keep("nothing personal in the keys or values of its sampled documents".to_owned()),
            1..=MOST_PATHS => Verdict::HideParts(parts),
            _ => whole(Certainty::Unsure, "it has personal data in too many places to list"),
        }
    }

    fn parts(&self, column: &TableColumn, seen: &ColumnEvidence) -> BTreeMap<String, Finding> {
        let mut parts: BTreeMap<String, Finding> = BTreeMap::new();
        for spot in seen.shape.spots() {
            let Some(mut found) = self.spot(&column.name, &spot) else { continue };
            if spot.path.ends_with('*') {
                found.certainty = found.certainty.max(Certainty::Unsure);
                found.reason += ", under a key that may itself be data";
                // The `*` covers the key's neighbours too, and `scrub` spares those that are harmless.
                if spot.values.tally.dominant().is_some_and(|(category, _)| category.is_scrubbed()) {
                    found.remedy = Remedy::For(Category::FreeText);
                }
            }
            // Of several findings for one path, the one that leaves least wins.
            let leaves_text = |found: &Finding| found.remedy == Remedy::For(Category::FreeText);
            if parts.get(&spot.path).is_none_or(|known| leaves_text(known) && !leaves_text(&found)) {
                parts.insert(spot.path, found);
            }
        }
        parts
    }

    fn spot(&self, column: &str, spot: &Spot<'_>) -> Option<Finding> {
        match self.told(spot.keys.last().unwrap_or(&column), spot.values) {
            Some(Verdict::Hide(finding)) => return Some(finding),
            Some(_) => return None,
            None => {}
        }
        let (mut subject, mut hint) = (self.subject, Hint::Nothing);
        let mut names = std::iter::once(&column).chain(&spot.keys).peekable();
        while let Some(name) = names.next() {
            // What is under `address` is part of an address, unless its own key says better.
            hint = match (names::hint(name, subject), hint) {
                (Hint::Nothing | Hint::SomeName, outer @ (Hint::Sure(_) | Hint::Unsure(_))) => outer,
                (own, _) => own,
            };
            if names.peek().is_some() {
                subject = Subject::of(name).or(subject);
            }
        }
        Case {
            hint,
            subject,
            column_type: &ColumnType::named("text"),
            tally: &spot.values.tally,
            unseen: false,
        }
        .judge()
    }
}

fn is_beyond_scrub(finding: &Finding) -> bool {
    !matches!(finding.remedy, Remedy::For(category) if category.is_scrubbed() || category == Category::FreeText)
}
