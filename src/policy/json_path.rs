//! `paths`: the places in a JSON document that a mask applies to.
//!
//! Where JSONPath and Postgres's lax mode differ, a path matches what either would, so that a document
//! of an unexpected shape is masked too much and never too little.

mod find;
#[cfg(test)]
mod tests;

pub use find::{JsonLeaf, JsonScalar, MAX_DEPTH, UnreadableJson, find_leaves};

use crate::diagnostic::Printable;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct JsonPath {
    source: String,
    steps: Vec<Step>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
struct Step {
    selector: Selector,
    /// Whether it was written after `..`.
    at_any_depth: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Selector {
    Key(String),
    AnyKey,
    Index(usize),
    AnyIndex,
}

impl JsonPath {
    /// Reads `$` and then any of `.name`, `["name"]`, `['name']`, `[n]`, `[*]`, `.*` and `..name`.
    pub fn parse(source: &str) -> Result<Self, String> {
        let mut rest = source.strip_prefix('$').ok_or("a path starts with `$`, as in `$.contacts[*].tel`")?;
        let mut steps = Vec::new();
        while !rest.is_empty() {
            let read = Printable(&source[..source.len() - rest.len()]);
            let (step, after) = step(rest).map_err(|problem| format!("after `{read}`, {problem}"))?;
            steps.push(step);
            rest = after;
        }
        Ok(Self { source: source.to_owned(), steps })
    }

    pub fn source(&self) -> &str {
        &self.source
    }
}

type Parsed<'a, T> = Result<(T, &'a str), &'static str>;

fn step(text: &str) -> Parsed<'_, Step> {
    let deep = text.strip_prefix("..");
    let (selector, rest) = if let Some(inside) = deep.unwrap_or(text).strip_prefix('[') {
        bracketed(inside)?
    } else {
        dotted(
            deep.or(text.strip_prefix('.'))
                .ok_or("expected `.` or `[`; write an unusual key as [\"a key\"]")?,
        )?
    };
    Ok((Step { selector, at_any_depth: deep.is_some() }, rest))
}

fn dotted(text: &str) -> Parsed<'_, Selector> {
    if let Some(rest) = text.strip_prefix('*') {
        return Ok((Selector::AnyKey, rest));
    }
    let in_name = |c: char| c.is_alphanumeric() || "_-$@".contains(c) || !c.is_ascii() && !c.is_whitespace();
    match text.split_at(text.find(|c| !in_name(c)).unwrap_or(text.len())) {
        ("", _) => Err("expected a key or `*` after the dot; write an unusual key as [\"a key\"]"),
        (name, rest) => Ok((Selector::Key(name.to_owned()), rest)),
    }
}

fn bracketed(text: &str) -> Parsed<'_, Selector> {
    let text = text.trim_start();
    let (selector, rest) = match text.chars().next() {
        Some('*') => (Selector::AnyIndex, &text[1..]),
        Some(quote @ ('"' | '\'')) => quoted(&text[1..], quote)?,
        Some('0'..='9') => {
            let (digits, rest) =
                text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
            (Selector::Index(digits.parse().map_err(|_| "the index is too large")?), rest)
        }
        Some('?') => return Err("filters are not supported; use `[*]`, or `when` on the rule"),
        _ => return Err("expected `*`, an index from 0 or a quoted key in the brackets"),
    };
    let rest =
        rest.trim_start().strip_prefix(']').ok_or("expected `]`; slices and lists are not supported")?;
    Ok((selector, rest))
}

/// A key has JSON's escapes, and `\'`.
fn quoted(text: &str, quote: char) -> Parsed<'_, Selector> {
    const BAD_ESCAPE: &str = "the key has an escape or a control character that JSON does not allow";
    let mut json = String::from('"');
    let mut characters = text.chars();
    while let Some(c) = characters.next() {
        match c {
            _ if c == quote => {
                json.push('"');
                let key = serde_json::from_str(&json).map_err(|_| BAD_ESCAPE)?;
                return Ok((Selector::Key(key), characters.as_str()));
            }
            '"' => json.push_str("\\\""),
            '\\' => match characters.next() {
                Some('\'') => json.push('\''),
                escaped => json.extend(['\\'].into_iter().chain(escaped)),
            },
            _ => json.push(c),
        }
    }
    Err("the key's quote is never closed")
}
