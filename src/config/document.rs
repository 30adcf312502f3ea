//! A TOML file as a tree that remembers its lines.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::diagnostic::{Code, Diagnostic, Place, Result};

const MAX_FILE_BYTES: u64 = 16 << 20;

pub struct Node {
    pub place: Place,
    pub value: Value,
}

pub enum Value {
    Text(String),
    Integer(i64),
    Float(f64),
    Boolean(bool),
    List(Vec<Node>),
    Table(Vec<(String, Node)>),
}

/// Reads a text file of at most 16 MB, in UTF-8 or marked UTF-16, without its byte order mark or carriage returns.
pub fn read_text(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other("it is larger than 16 MB"));
    }
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        char::decode_utf16(bytes.as_chunks().0.iter().copied().map(unit)).collect::<Result<String, _>>().ok()
    };
    let text = match bytes[..] {
        [0xff, 0xfe, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] => utf16(u16::from_be_bytes),
        _ => String::from_utf8(bytes).ok(),
    };
    let text = text.ok_or_else(|| io::Error::new(io::ErrorKind::InvalidData, "it is not UTF-8 text"))?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

pub fn unreadable(path: &Path, error: &io::Error) -> Diagnostic {
    let diagnostic = Diagnostic::io(Code::ConfigUnreadable, "read", path, error);
    match error.kind() {
        io::ErrorKind::InvalidData => diagnostic.with_remedy("save it as UTF-8"),
        io::ErrorKind::Other => {
            diagnostic.with_remedy("check the path; large rules can be split with `include`")
        }
        _ => diagnostic,
    }
}

pub fn load(path: &Path) -> Result<Node> {
    let text = read_text(path).map_err(|error| unreadable(path, &error))?;
    let lines = Lines {
        file: path.display().to_string().into(),
        breaks: memchr::memchr_iter(b'\n', text.as_bytes()).collect(),
    };
    // The parser's own rendering quotes the line, which may hold a secret.
    let table = DeTable::parse(&text).map_err(|error| {
        Diagnostic::error(Code::ConfigSyntax, error.message(), "correct the TOML on this line")
            .at(&lines.place(error.span().map_or(0, |span| span.start)))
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
            DeValue::String(text) => Value::Text(text.into_owned()),
            DeValue::Datetime(moment) => Value::Text(moment.to_string()),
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
