//! `init --for replica`: revises the verdicts on a table's columns so that an application can run on the result.

mod documents;
mod frameworks;
pub mod masks;
mod sessions;
mod settings;
mod structure;

pub use sessions::emptied;
use walmask_core::event::{Table, TableColumn};
use walmask_sdk::Kind;

use super::category::Category;
use super::choice::{MaskChoice, Remedy};
use super::classifier::{Classifier, has_own_words};
use super::evidence::{ColumnEvidence, TableEvidence};
use super::finding::{Certainty, Classification, Finding};
use super::joins::is_unique;
use super::names::{self, Entity};

/// `classifications` are parallel to the table's columns.
pub fn revise(classifier: &Classifier<'_>, evidence: &TableEvidence, classifications: &mut [Classification]) {
    let reviser = Reviser {
        classifier,
        has_personal_routes: structure::has_personal_routes(
            classifier.table,
            evidence,
            classifier.role.entity,
        ),
    };
    for ((column, seen), verdict) in
        classifier.table.columns.iter().zip(&evidence.columns).zip(classifications)
    {
        if let Some(revised) = reviser.column(column, seen, verdict).filter(|_| !verdict.is_told()) {
            *verdict = revised;
        }
    }
}

struct Reviser<'a> {
    classifier: &'a Classifier<'a>,
    has_personal_routes: bool,
}

fn masked(certainty: Certainty, mask: MaskChoice, reason: &str) -> Classification {
    Classification::Hide(Finding { certainty, remedy: Remedy::Mask(mask), reason: reason.to_owned() })
}

impl Reviser<'_> {
    /// `None` if the verdict stands.
    fn column(
        &self,
        column: &TableColumn,
        seen: &ColumnEvidence,
        verdict: &Classification,
    ) -> Option<Classification> {
        let Classifier { table, role, unseen, .. } = *self.classifier;
        let (kind, tally) = (column.data_type.kind(), &seen.values.tally);
        if let Some(reason) = frameworks::needs(table, role, column) {
            return Some(Classification::KeepAsTold(reason.to_owned()));
        }
        if is_password(table, role.entity, column, seen) {
            return Some(masked(Certainty::Sure, MaskChoice::password(), "a password's hash"));
        }
        if column.data_type.scalar.name == "tsvector" && !has_own_words(table) {
            let reason = "it has the words of other tables' rows";
            return Some(Classification::Hide(Finding::new(Certainty::Sure, Category::Opaque, reason)));
        }
        if kind == Kind::Text && self.has_personal_routes && structure::is_route(&column.name) {
            let reason = "the table's addresses may name people, or be secret";
            return Some(Classification::Hide(Finding::new(Certainty::Unsure, Category::FreeText, reason)));
        }
        if verdict.keeps()
            || kind != Kind::Text && kind != Kind::Json && column.data_type.scalar.name != "ltree"
        {
            return None;
        }
        let skeleton = || documents::skeleton(self.classifier, column, seen, self.has_personal_routes);
        if let Some(when) = settings::condition(table, role, column) {
            let reason = "settings: only a plain value under a harmless name is kept";
            return Some(masked(Certainty::Unsure, MaskChoice { when: Some(when), ..skeleton() }, reason));
        }
        if kind == Kind::Json || seen.documents > 0 {
            let reason = "documents keep their shape, and the values that are evidently harmless";
            return Some(masked(Certainty::Unsure, skeleton(), reason));
        }
        let kept = structure::of_name(&column.name, tally)
            .or_else(|| structure::of_column(table, role, column, tally, verdict));
        kept.filter(|_| !unseen)
            .map(|reason| Classification::Keep(reason.to_owned()))
            .or_else(|| as_file_name(column, verdict))
    }
}

/// A path with someone's name in it is taken for an identifier, whose mask would not keep its extension.
fn as_file_name(column: &TableColumn, verdict: &Classification) -> Option<Classification> {
    let Classification::Hide(found) = verdict else { return None };
    let is_path = names::split(&column.name)
        .last()
        .is_some_and(|word| ["file", "path", "url"].contains(&word.as_str()));
    (is_path && found.remedy == Remedy::For(Category::Identifier))
        .then(|| Classification::Hide(Finding { remedy: Remedy::For(Category::FileName), ..found.clone() }))
}

/// Whether people log in with it. An `smtp_password` opens another system, and a `password_salt` is no hash.
fn is_password(table: &Table, entity: Entity, column: &TableColumn, seen: &ColumnEvidence) -> bool {
    const PASSWORD: &[&str] = &[
        "password",
        "passwd",
        "pwd",
        "pass",
        "pw",
        "passwordhash",
        "pwhash",
        "passhash",
        "passwort",
        "kennwort",
        "motdepasse",
        "mdp",
        "contrasena",
        "senha",
        "wachtwoord",
        "пароль",
        "密码",
    ];
    const HASHED: &[&str] =
        &["hash", "hashed", "digest", "crypt", "crypted", "bcrypt", "encrypted", "salted"];
    const LOGINS: &[&str] =
        &["user", "account", "login", "credential", "identity", "identities", "auth", "local", "admin"];
    let is = |word: &String, any_of: &[&str]| {
        any_of.contains(&word.as_str()) || any_of.contains(&word.trim_end_matches('s'))
    };
    let (own, of_table) = (names::split(&column.name), names::split(&table.name.name));
    let has = |words: &[String], any_of| words.iter().any(|word| is(word, any_of));
    let says_no_more =
        own.iter().all(|word| [PASSWORD, HASHED, LOGINS].iter().any(|any_of| is(word, any_of)));
    let is_named = PASSWORD.contains(&own.concat().as_str())
        || says_no_more && (has(&own, PASSWORD) || has(&own, HASHED) && has(&of_table, PASSWORD));
    // What is only encrypted is read back, to be sent somewhere.
    let is_hashed = own.iter().any(|word| word != "encrypted" && is(word, HASHED))
        || seen.values.tally.dominant().is_some_and(|(category, _)| category == Category::Secret);
    is_named
        && (is_hashed || entity == Entity::People || has(&of_table, LOGINS))
        && column.data_type.kind() == Kind::Text
        && !is_unique(table, column)
        && table.column(&format!("{}_iv", column.name)).is_none()
}
