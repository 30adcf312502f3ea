//! A TOML file as a tree that remembers its lines.

use std::path::Path;
use std::sync::Arc;

use toml::Spanned;
use toml::de::{DeTable, DeValue};
use walmask_core::diagnostic::{Code, Diagnostic, Place, Result};
use walmask_io::secret_file::{self, unreadable};
use zeroize::Zeroizing;

use super::unclosed;

pub struct Node {
    pub place: Place,
    pub value: Value,
}

pub enum Value {
    /// It may be the key or a password.
    Text(Zeroizing<String>),
    Integer(i64),
    Float(f64),
    Boolean(bool),
    List(Vec<Node>),
    Table(Vec<(String, Node)>),
}

impl Node {
    pub(super) fn children(&self) -> Vec<&Self> {
        match &self.value {
            Value::List(items) => items.iter().collect(),
            Value::Table(entries) => entries.iter().map(|(_, item)| item).collect(),
            _ => Vec::new(),
        }
    }
}

pub fn load(path: &Path) -> Result<Node> {
    let text = secret_file::read_text(path).map_err(|error| unreadable(path, &error))?;
    parse(&path.display().to_string(), &text)
}

pub(super) fn parse(file: &str, text: &str) -> Result<Node> {
    let lines = Lines { file: file.into(), breaks: memchr::memchr_iter(b'\n', text.as_bytes()).collect() };
    // The parser's own rendering quotes the line, which may hold a secret.
    let table = DeTable::parse(text).map_err(|error| {
        let noticed = lines.place(error.span().map_or(0, |span| span.start));
        let unclosed = unclosed::find(text).map(|(start, closer)| (lines.place(start), closer));
        match unclosed.filter(|(place, _)| place.line <= noticed.line) {
            Some((place, closer)) => {
                let message = "a quote or a bracket on this line is never closed";
                Diagnostic::error(Code::ConfigSyntax, message, format!("close it with `{closer}`")).at(&place)
            }
            None => Diagnostic::error(Code::ConfigSyntax, error.message(), "correct the TOML on this line")
                .at(&noticed),
        }
    })?;
    lines.node(Spanned::new(0..0, DeValue::Table(table.into_inner())))
}

struct Lines {
    file: Arc<str>,
    breaks: Vec<usize>,
}

impl Lines {
    fn place(&self, offset: usize) -> Place {
        Place { file: self.file.clone(), line: self.breaks.partition_point(|&at| at < offset) + 1 }
    }

    /// The parser bounds the nesting, and so this recursion.
    fn node(&self, spanned: Spanned<DeValue<'_>>) -> Result<Node> {
        let place = self.place(spanned.span().start);
        let out_of_range = || {
            Diagnostic::error(Code::ConfigSyntax, "this number is out of range", "put it in quotes")
                .at(&place)
        };
        let value = match spanned.into_inner() {
            DeValue::String(text) => Value::Text(text.into_owned().into()),
            DeValue::Datetime(moment) => Value::Text(moment.to_string().into()),
            DeValue::Boolean(flag) => Value::Boolean(flag),
            DeValue::Integer(number) => Value::Integer(
                i64::from_str_radix(number.as_str(), number.radix()).map_err(|_| out_of_range())?,
            ),
            DeValue::Float(number) => {
                let finite = number.as_str().parse().ok().filter(|number: &f64| number.is_finite());
                Value::Float(finite.ok_or_else(out_of_range)?)
            }
            DeValue::Array(items) => {
                Value::List(items.into_iter().map(|item| self.node(item)).collect::<Result<_>>()?)
            }
            DeValue::Table(entries) => {
                let entry = |(key, item): (Spanned<toml::de::DeString<'_>>, _)| {
                    Ok((key.into_inner().into_owned(), self.node(item)?))
                };
                Value::Table(entries.into_iter().map(entry).collect::<Result<_>>()?)
            }
        };
        Ok(Node { place, value })
    }
}
