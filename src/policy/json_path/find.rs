//! Finds what paths match in a document's text, without rewriting any of it.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use serde::de::{self, Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::{JsonPath, Selector, Step};

/// The deepest that a path is followed. What no path leads into may nest without limit.
pub const MAX_DEPTH: usize = 128;

/// A document that is not JSON, or in which a path leads deeper than [`MAX_DEPTH`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct UnreadableJson;

impl From<serde_json::Error> for UnreadableJson {
    fn from(_: serde_json::Error) -> Self {
        Self
    }
}

pub struct JsonLeaf<'a> {
    /// Its bytes in the document, with a string's quotes.
    pub range: Range<usize>,
    pub value: JsonScalar<'a>,
}

pub enum JsonScalar<'a> {
    /// Without its escapes. A lone surrogate becomes replacement characters.
    String(Cow<'a, str>),
    Number(&'a str),
    Boolean(bool),
}

/// Every scalar but `null` at or below a place that one of `paths` names, in document order, each once.
pub fn find_leaves<'a>(document: &'a str, paths: &[JsonPath]) -> Result<Vec<JsonLeaf<'a>>, UnreadableJson> {
    let mut search = Search { document, leaves: Vec::new() };
    let remaining = paths.iter().map(|path| path.steps.as_slice()).collect();
    // A container is checked as it is taken apart, and need not be read twice.
    let whole = match document.as_bytes().first() {
        Some(b'{' | b'[') => document,
        _ => serde_json::from_str::<&RawValue>(document)?.get(),
    };
    search.visit(whole, remaining, 0)?;
    Ok(search.leaves)
}

/// The steps that each path has yet to take. A path with none left has arrived.
type Remaining<'p> = Vec<&'p [Step]>;

enum Edge<'a> {
    Key(&'a str),
    Index(usize),
}

struct Search<'a> {
    document: &'a str,
    leaves: Vec<JsonLeaf<'a>>,
}

impl<'a> Search<'a> {
    fn visit(&mut self, text: &'a str, mut paths: Remaining, depth: usize) -> Result<(), UnreadableJson> {
        if paths.is_empty() {
            return Ok(());
        }

        if !text.starts_with('[') {
            take_as_array_of_one(&mut paths);
        }
        let scalar = match text.as_bytes().first() {
            Some(b'{' | b'[') if depth == MAX_DEPTH => return Err(UnreadableJson),
            Some(b'{') => {
                let Members(members) = serde_json::from_str(text)?;
                return members.into_iter().try_for_each(|(Text(key), member)| {
                    self.visit(member.get(), follow(&paths, &Edge::Key(&key)), depth + 1)
                });
            }
            Some(b'[') => {
                let elements: Vec<&RawValue> = serde_json::from_str(text)?;
                return elements.into_iter().enumerate().try_for_each(|(index, element)| {
                    self.visit(element.get(), follow(&paths, &Edge::Index(index)), depth + 1)
                });
            }
            _ if !paths.iter().any(|steps| steps.is_empty()) => return Ok(()),
            Some(b'n') | None => return Ok(()),
            Some(b'"') => JsonScalar::String(serde_json::from_str::<Text>(text)?.0),
            Some(b't') => JsonScalar::Boolean(true),
            Some(b'f') => JsonScalar::Boolean(false),
            Some(_) => JsonScalar::Number(text),
        };
        let start = text.as_ptr().addr() - self.document.as_ptr().addr();
        self.leaves.push(JsonLeaf { range: start..start + text.len(), value: scalar });
        Ok(())
    }
}

/// Lax mode: `[*]` and `[0]` on what is not an array give the value itself.
fn take_as_array_of_one(paths: &mut Remaining) {
    let mut next = 0;
    while let Some(&steps) = paths.get(next) {
        if let [Step { selector: Selector::AnyIndex | Selector::Index(0), .. }, rest @ ..] = steps {
            add(paths, rest);
        }
        next += 1;
    }
}

fn follow<'p>(paths: &Remaining<'p>, edge: &Edge) -> Remaining<'p> {
    let mut followed = Vec::new();
    for &steps in paths {
        let Some((step, rest)) = steps.split_first() else { return vec![steps] };
        let taken = match (&step.selector, edge) {
            (Selector::Key(name), Edge::Key(key)) => name == key,
            (Selector::Index(wanted), Edge::Index(index)) => wanted == index,
            (selector, _) => matches!(selector, Selector::AnyKey | Selector::AnyIndex),
        };
        if taken {
            add(&mut followed, rest);
        }
        // Lax mode: a key on an array is looked for in its elements.
        let unwraps = matches!((&step.selector, edge), (Selector::Key(_) | Selector::AnyKey, Edge::Index(_)));
        if step.at_any_depth || unwraps {
            add(&mut followed, steps);
        }
    }
    followed
}

/// Without this check, `..a..a..a` would multiply at each level.
fn add<'p>(paths: &mut Remaining<'p>, steps: &'p [Step]) {
    if !paths.iter().any(|known| std::ptr::eq(*known, steps)) {
        paths.push(steps);
    }
}

/// A string read as bytes, the one way in which serde_json takes the lone surrogates that `json` allows.
struct Text<'a>(Cow<'a, str>);

impl<'de> Deserialize<'de> for Text<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_bytes(TextVisitor)
    }
}

struct TextVisitor;

impl<'de> Visitor<'de> for TextVisitor {
    type Value = Text<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_borrowed_bytes<E: de::Error>(self, bytes: &'de [u8]) -> Result<Self::Value, E> {
        Ok(Text(String::from_utf8_lossy(bytes)))
    }

    fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<Self::Value, E> {
        Ok(Text(String::from_utf8_lossy(bytes).into_owned().into()))
    }
}

/// An object's members in order, with every duplicate.
struct Members<'a>(Vec<(Text<'a>, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}
