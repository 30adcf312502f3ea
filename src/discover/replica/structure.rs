//! Text that holds an application's content together: tree paths, slugs, locales and choices.

use walmask_core::event::{Table, TableColumn};
use walmask_sdk::Kind;

use super::settings;
use crate::discover::category::Category;
use crate::discover::content::{Form, Tally};
use crate::discover::evidence::TableEvidence;
use crate::discover::finding::{Certainty, Classification};
use crate::discover::names::{self, Entity, Hint};
use crate::discover::role::TableRole;

/// These are names with their words run together.
const ROUTES: &[&str] = &["urlpath", "permalink"];
const TREES: &[&str] = &["ancestry", "lineage", "mpath", "materializedpath", "treepath", "parentpath"];
const REFERENCES: &[&str] = &["contentpath", "modelpath", "fieldpath"];
const LOCALES: &[&str] = &["locale", "language", "lang", "timezone", "tz"];

const PLAIN: &[Form] = &[Form::Word, Form::Number, Form::Technical];

/// Whether it is the part of an address by which a row is served. An `author_slug` or a `secret_slug` is more.
pub fn is_route(name: &str) -> bool {
    let words = names::split(name);
    let is_plain = |word: &String| {
        Entity::of(word) != Entity::People
            && names::topic(word).is_none()
            && !matches!(names::hint(word, Entity::Unknown), Hint::Sure(_) | Hint::Unsure(_))
    };
    words.last().is_some_and(|word| word == "slug") && words.iter().all(is_plain)
        || ROUTES.contains(&words.concat().as_str())
}

/// Whether the sample shows that addresses name people, or let their bearer in.
pub fn are_personal_routes(tally: &Tally, entity: Entity) -> bool {
    // A path under `/home/` passes for someone's folder, and is most often a site's.
    tally.embeds_names() && !entity.is_impersonal()
        || tally.many(&[Form::Random, Form::Uuid])
        || tally.traces().iter().any(|&it| it != Category::Identifier)
}

/// A table's slugs and the paths that are made of them must agree, so they are kept or masked together.
pub fn has_personal_routes(table: &Table, evidence: &TableEvidence, entity: Entity) -> bool {
    let mut routes = table.columns.iter().zip(&evidence.columns).filter(|(column, _)| is_route(&column.name));
    entity == Entity::People || routes.any(|(_, seen)| are_personal_routes(&seen.values.tally, entity))
}

/// Why a column or a JSON key of this name is kept, if it is. The caller has ruled out personal routes.
pub fn of_name(name: &str, tally: &Tally) -> Option<&'static str> {
    let words = names::split(name);
    let (name_in_one, is_empty) = (words.concat(), tally.values == 0);
    let is = |any_of: &[&str]| any_of.contains(&name_in_one.as_str());
    if is_route(name) {
        Some("the address by which a row is served")
    } else if is(TREES) && is_empty || (is(TREES) || is(&["path"])) && tally.are_tree_paths() {
        Some("a place in a tree")
    } else if is(REFERENCES) && tally.traces().is_empty() {
        Some("a place in the structure of content")
    } else if words.last().is_some_and(|word| LOCALES.contains(&word.as_str())) && tally.all(PLAIN) {
        Some("a locale")
    } else {
        None
    }
}

/// Why a column is kept that was hidden for want of evidence, if it is.
pub fn of_column(
    table: &Table,
    role: TableRole,
    column: &TableColumn,
    tally: &Tally,
    verdict: &Classification,
) -> Option<&'static str> {
    let is_tree = column.name == "path" && table.column("numchild").is_some();
    let is_precaution = matches!(verdict, Classification::Hide(it) if it.certainty == Certainty::Precaution);
    let is_open = is_precaution
        && column.data_type.kind() == Kind::Text
        && names::hint(&column.name, role.entity) == Hint::Nothing;
    if is_tree {
        Some("a place in a tree")
    } else if is_open && tally.all(PLAIN) && settings::are_the_applications(table, role) {
        Some("a setting with plain values")
    } else if is_open && tally.all(PLAIN) && tally.is_familiar() {
        Some("its values are a program's words")
    } else {
        None
    }
}
