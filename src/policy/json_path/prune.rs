//! Takes out of a document what no path names.
//!
//! Here a match lets data out, so it is strict: `[*]` and `[0]` name only the elements of an array.

use super::cursor::{Container, Cursor, Edge, Stop};
use super::{JsonPath, Remaining, Selector, follow, has_arrived};

/// What `redact` makes of text.
const MARKER: &str = "\"***MASKED***\"";
const LONGEST_FIELD_NAME: usize = 40;

/// What becomes of the members that no path names, from the least strict to the most.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rest {
    Keep,
    Redact,
    #[default]
    Omit,
}

impl Rest {
    pub const ALL: [Self; 3] = [Self::Omit, Self::Redact, Self::Keep];

    pub fn name(self) -> &'static str {
        match self {
            Self::Keep => "keep",
            Self::Redact => "redact",
            Self::Omit => "omit",
        }
    }
}

/// Appends what may leave of a document, spaced as Postgres prints `jsonb`. Every path matches in the result what it
/// matched in the document, so masks can follow.
pub fn prune<'p>(document: &str, paths: impl Iterator<Item = &'p JsonPath>, rest: Rest, out: &mut String) {
    if rest == Rest::Keep {
        return out.push_str(document);
    }
    let (mut cursor, start) = (Cursor::new(document), out.len());
    let paths = paths.map(|path| path.steps.as_slice()).collect();
    let visited = Pruner { redacts: rest == Rest::Redact, out }.visit(&mut cursor, &paths, true);
    if visited.is_err() || !cursor.is_at_end() {
        out.truncate(start);
        out.push_str("null");
    }
}

impl JsonPath {
    /// Whether it would keep a value of this document.
    pub fn names_any_of(&self, document: &str) -> bool {
        let mut pruner = Pruner { redacts: false, out: &mut String::new() };
        pruner.visit(&mut Cursor::new(document), &vec![&self.steps[..]], true).unwrap_or(false)
    }
}

struct Pruner<'a> {
    redacts: bool,
    out: &'a mut String,
}

impl Pruner<'_> {
    /// Writes a value for the next one, and tells whether a path names it or anything in it.
    fn visit(&mut self, cursor: &mut Cursor<'_>, paths: &Remaining, is_on_path: bool) -> Result<bool, Stop> {
        if has_arrived(paths) {
            self.out.push_str(cursor.value()?);
            return Ok(true);
        }
        let (start, written) = (*cursor, self.out.len());
        let Some(container) = cursor.container() else {
            self.out.push_str(match cursor.value()?.as_bytes().first() {
                Some(b'"') if self.redacts => MARKER,
                Some(b't' | b'f') if self.redacts => "false",
                Some(b'-' | b'0'..=b'9') if self.redacts => "0",
                _ => "null",
            });
            return Ok(false);
        };
        match self.container(cursor, container, paths) {
            // It is hidden from where the paths end, or else from the top of the document.
            Err(Stop::TooDeep) if is_on_path && (paths.is_empty() || start.depth == 1) => {
                *cursor = start;
                cursor.value()?;
                self.out.truncate(written);
                self.out.push_str(container.empty());
                Ok(false)
            }
            outcome => outcome,
        }
    }

    fn container(
        &mut self,
        cursor: &mut Cursor<'_>,
        container: Container,
        paths: &Remaining,
    ) -> Result<bool, Stop> {
        let (open, close) = container.brackets();
        self.out.push(open);
        let first = self.out.len();
        // Where the last value that stays ends. The `null`s that hold places in an array stay only before one.
        let (mut end, mut has_named) = (first, false);
        cursor.each(container, |cursor, edge| {
            let inner = follow(paths, &edge, Selector::takes);
            let is_on_the_way = !inner.is_empty() && cursor.container().is_some();
            // A key that only `*` or `..` passes through may be data, so it needs something named beneath it.
            let stays = match &edge {
                Edge::Index(_) => self.redacts || is_on_the_way,
                Edge::Key { name, .. } if self.redacts => spells(paths, name) || is_field_name(name),
                Edge::Key { name, .. } => is_on_the_way && spells(paths, name),
            };
            let is_dropped = inner.is_empty() && !stays;
            if is_dropped && container == Container::Object {
                return cursor.value().map(drop);
            }

            if self.out.len() > first {
                self.out.push_str(", ");
            }
            if let Edge::Key { quoted, .. } = edge {
                self.out.extend([quoted, ": "]);
            }
            if is_dropped {
                self.out.push_str("null");
                return cursor.value().map(drop);
            }
            let is_named = self.visit(cursor, &inner, !paths.is_empty() || cursor.depth == 1)?;
            has_named |= is_named;
            if is_named || stays {
                end = self.out.len();
            } else if container == Container::Object {
                self.out.truncate(end);
            }
            Ok(())
        })?;
        self.out.truncate(end);
        self.out.push(close);
        Ok(has_named)
    }
}

fn spells(paths: &Remaining, key: &str) -> bool {
    let mut next = paths.iter().filter_map(|steps| steps.first());
    next.any(|step| matches!(&step.selector, Selector::Key(name) if name == key))
}

/// Whether a key is one word of a schema, and not an address, a number, a token or a full name.
fn is_field_name(key: &str) -> bool {
    key.chars().count() <= LONGEST_FIELD_NAME
        && key.chars().all(|c| c.is_alphabetic() || c.is_ascii_digit() || "_-$".contains(c))
        && key.chars().any(char::is_alphabetic)
        && key.bytes().filter(u8::is_ascii_digit).count() <= 2
}
