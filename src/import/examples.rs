//! Names of tables on which to try a connector's expressions about topics.
//!
//! The import does not connect, so it knows the tables only where the connector lists them by name. For a wildcard it
//! makes names up: some that are arbitrary, and some of the words that those expressions look for.

use std::collections::BTreeSet;

use walmask_core::event::TableName;
use walmask_core::policy::{Selection, TablePattern};

use super::java_regex::{MADE_UP, alternatives};
use super::tables::Captured;

/// Expressions often treat capitals, digits and `_` apart.
const FILLERS: [&str; 3] = ["xyz", "xyz_qj7", "Xyz"];
const MOST_EXAMPLES: usize = 50_000;

pub struct Example {
    pub table: TableName,
    pub kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// The connector's list of tables names it.
    Listed,
    /// A wildcard captures it, and its name is of words from the expressions.
    Mentioned,
    /// It stands for endless others.
    MadeUp,
}

/// Gives `None` if the expressions cannot be taken apart, or match too many names.
pub fn examples(captured: &Captured, expressions: &[&str]) -> Option<Vec<Example>> {
    let (mut own, mut has_any_name, mut has_any_schema) = (BTreeSet::new(), false, false);
    for expression in &captured.expressions {
        let spellings = spell(expression)?;
        let names: Vec<_> = spellings.iter().filter_map(|it| split(it)).collect();
        has_any_name |= spellings.iter().any(|it| it.contains(MADE_UP));
        has_any_schema |= names.is_empty() || names.iter().any(|(schema, _)| schema.contains(MADE_UP));
        own.extend(names);
    }
    let mut all = own.clone();
    if has_any_name {
        let words = words(expressions)?;
        let (mut schemas, mut names): (BTreeSet<_>, BTreeSet<_>) = own.iter().cloned().unzip();
        if has_any_schema {
            schemas.extend(words.iter().cloned().chain(["public".to_owned()]));
        }
        names.extend(words);
        (schemas.len() * names.len() <= MOST_EXAMPLES).then_some(())?;
        all.extend(schemas.iter().flat_map(|schema| names.iter().map(|name| (schema.clone(), name.clone()))));
    }

    let parse = |patterns: &[String]| {
        patterns.iter().map(|it| TablePattern::parse(it, &<_>::default()).ok()).collect::<Option<_>>()
    };
    let selection = Selection { tables: parse(&captured.tables)?, except: parse(&captured.except)? };
    let example = |pair: &(String, String)| {
        let kind = match pair {
            (schema, name) if schema.contains(MADE_UP) || name.contains(MADE_UP) => Kind::MadeUp,
            _ if own.contains(pair) => Kind::Listed,
            _ => Kind::Mentioned,
        };
        Example { table: TableName::new(pair.0.replace(MADE_UP, ""), pair.1.replace(MADE_UP, "")), kind }
    };
    Some(all.iter().map(example).filter(|it| selection.reaches([&it.table])).collect())
}

fn spell(expression: &str) -> Option<Vec<String>> {
    let all = alternatives(expression)?;
    let spellings = all.iter().flat_map(|it| FILLERS.map(|filler| it.spell(filler)));
    Some(spellings.collect::<Option<Vec<_>>>()?.concat())
}

fn split(text: &str) -> Option<(String, String)> {
    match text.split('.').collect::<Vec<_>>()[..] {
        [schema, name] if !schema.is_empty() && !name.is_empty() => Some((schema.into(), name.into())),
        _ => None,
    }
}

/// An earlier router may have joined the names with `_` or `-`, so what follows one of those is a word too.
fn words(expressions: &[&str]) -> Option<BTreeSet<String>> {
    let mut words = BTreeSet::from(FILLERS.map(|filler| format!("{MADE_UP}{filler}")));
    for expression in expressions {
        for part in spell(expression)?.iter().flat_map(|it| it.split('.')) {
            let tails = part.match_indices(['_', '-']).map(|(at, _)| at + 1);
            // The end of a filler is no less made up than its start.
            let first_made_up = part.find(MADE_UP).unwrap_or(part.len());
            words.extend(tails.chain([0]).filter(|&at| at < part.len()).map(|at| {
                let is_filler = at > first_made_up && FILLERS.iter().any(|it| it.ends_with(&part[at..]));
                if is_filler { format!("{MADE_UP}{}", &part[at..]) } else { part[at..].to_owned() }
            }));
        }
    }
    Some(words)
}
