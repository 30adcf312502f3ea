//! Typed reading of a TOML table. Problems are collected, so that all are reported at once.

use std::cell::RefCell;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use walmask_core::diagnostic::{Code, Diagnostic, Place, Result, suggest};
use walmask_core::policy::OptionData;

use super::document::{Node, Value};
use super::expand::expand;
use super::option_file;

/// What the sections of one file share.
#[derive(Clone, Copy)]
pub struct Reader<'a> {
    /// What the file's paths are relative to.
    pub folder: &'a Path,
    pub problems: &'a RefCell<Vec<Diagnostic>>,
}

/// A table being read. Keys that were never asked for are reported when it is dropped.
pub struct Section<'a> {
    pub place: Place,
    reader: Reader<'a>,
    title: String,
    entries: Vec<(String, Node)>,
    known: Vec<&'static str>,
}

/// One value of a section.
pub struct Setting<'a> {
    pub place: Place,
    reader: Reader<'a>,
    key: String,
    value: Value,
}

impl<'a> Reader<'a> {
    pub(super) fn report(self, problem: Diagnostic) {
        self.problems.borrow_mut().push(problem);
    }

    pub(super) fn keep<T>(self, result: Result<T>) -> Option<T> {
        result.map_err(|problem| self.report(problem)).ok()
    }

    pub fn setting(self, key: &str, Node { place, value }: Node) -> Setting<'a> {
        Setting { place, reader: self, key: key.to_owned(), value }
    }
}

impl<'a> Section<'a> {
    pub fn get(&mut self, key: &'static str) -> Option<Setting<'a>> {
        self.known.push(key);
        let index = self.entries.iter().position(|(name, _)| name.eq_ignore_ascii_case(key))?;
        Some(self.reader.setting(key, self.entries.remove(index).1))
    }

    pub(super) fn has(&self, key: &str) -> bool {
        self.entries.iter().any(|(name, _)| name.eq_ignore_ascii_case(key))
    }

    /// `example` is what the remedy shows as the value.
    pub(super) fn find(&mut self, key: &'static str, example: &str) -> Result<Setting<'a>> {
        self.get(key).ok_or_else(|| {
            let message = format!("{} has no `{key}`", self.title);
            Diagnostic::error(Code::MissingKey, message, format!("add {key} = {example}")).at(&self.place)
        })
    }

    pub fn require(&mut self, key: &'static str, example: &str) -> Option<Setting<'a>> {
        self.reader.keep(self.find(key, example))
    }

    /// A table that may be left out, which then reads as empty.
    pub fn section(&mut self, key: &'static str) -> Section<'a> {
        let empty = Node { place: self.place.clone(), value: Value::Table(Vec::new()) };
        self.get(key).unwrap_or_else(|| self.reader.setting(key, empty)).section()
    }

    /// A list that may be left out. A lone value reads as a list of one.
    pub fn list(&mut self, key: &'static str) -> Vec<Setting<'a>> {
        self.get(key).map(Setting::list).unwrap_or_default()
    }

    /// All entries of a table whose keys are the user's own names.
    pub fn named(mut self) -> Vec<(String, Setting<'a>)> {
        let entries = std::mem::take(&mut self.entries).into_iter();
        entries.map(|(name, node)| (name.clone(), self.reader.setting(&name, node))).collect()
    }

    pub fn report(&self, problem: Diagnostic) {
        self.reader.report(problem);
    }
}

impl Drop for Section<'_> {
    fn drop(&mut self) {
        for (key, node) in &self.entries {
            let others = format!("the keys here are `{}`", self.known.join("`, `"));
            let remedy = suggest(key, self.known.iter().copied(), &others);
            let message = format!("{} has an unknown key `{key}`", self.title);
            self.reader.report(Diagnostic::error(Code::UnknownKey, message, remedy).at(&node.place));
        }
    }
}

impl<'a> Setting<'a> {
    /// The value is not quoted, as it may be a secret.
    fn mistyped(&self, expected: &str) -> Diagnostic {
        let message = format!("`{}` must be {expected}", self.key);
        Diagnostic::error(Code::BadValue, message, format!("make it {expected}")).at(&self.place)
    }

    fn expect<T>(&self, value: Option<T>, expected: &str) -> Option<T> {
        self.reader.keep(value.ok_or_else(|| self.mistyped(expected)))
    }

    pub(super) fn try_text(&self) -> Result<String> {
        let Value::Text(text) = &self.value else { return Err(self.mistyped("a string in quotes")) };
        let text = expand(text, self.reader.folder).map_err(|problem| problem.at(&self.place))?;
        if text.contains('\0') { Err(self.mistyped("a string without a NUL")) } else { Ok(text) }
    }

    pub fn text(&self) -> Option<String> {
        self.reader.keep(self.try_text())
    }

    /// Text that must pass `valid`, which `expected` describes.
    pub(super) fn text_where(&self, expected: &str, valid: impl Fn(&str) -> bool) -> Option<String> {
        self.expect(Some(self.text()?).filter(|text| valid(text)), expected)
    }

    pub fn parse<T>(&self, parse: impl FnOnce(&str) -> Result<T>) -> Option<T> {
        self.reader.keep(parse(&self.text()?).map_err(|problem| problem.at(&self.place)))
    }

    /// What its file's paths are relative to.
    pub(super) fn folder(&self) -> &Path {
        self.reader.folder
    }

    pub(super) fn path(&self) -> Option<PathBuf> {
        Some(self.reader.folder.join(self.text_where("a path", |path| !path.is_empty())?))
    }

    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Option<T> {
        self.parse(|text| {
            let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
            chosen.map(|(_, choice)| *choice).ok_or_else(|| {
                let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
                let problem = self.mistyped(&format!("\"{}\"", names.join("\" or \"")));
                let remedy = suggest(text, names, &problem.remedy);
                problem.with_remedy(remedy)
            })
        })
    }

    pub(super) fn flag(&self) -> Option<bool> {
        self.expect(if let Value::Boolean(flag) = self.value { Some(flag) } else { None }, "true or false")
    }

    /// A number may also come as a string, so that `${VAR}` can supply it.
    pub(super) fn number(&self, range: RangeInclusive<f64>) -> Option<f64> {
        let number = match self.value {
            Value::Integer(number) => Some(number as f64),
            Value::Float(number) => Some(number),
            Value::Text(_) => self.text()?.parse().ok(),
            _ => None,
        };
        let expected = format!("a number from {} to {}", range.start(), range.end());
        self.expect(number.filter(|number| range.contains(number)), &expected)
    }

    pub(super) fn whole_number(&self, range: RangeInclusive<i32>) -> Option<i32> {
        let number = self.number(f64::from(*range.start())..=f64::from(*range.end()))?;
        self.expect((number.fract() == 0.0).then_some(number as i32), "a whole number")
    }

    /// Text, a number or a flag, as text.
    pub(super) fn try_scalar(&self) -> Result<String> {
        match self.value {
            Value::Integer(number) => Ok(number.to_string()),
            Value::Float(number) => Ok(number.to_string()),
            Value::Boolean(flag) => Ok(flag.to_string()),
            _ => self.try_text(),
        }
    }

    pub(super) fn is_table(&self) -> bool {
        matches!(self.value, Value::Table(_))
    }

    pub fn list(self) -> Vec<Self> {
        match self.value {
            Value::List(items) => {
                items.into_iter().map(|item| self.reader.setting(&self.key, item)).collect()
            }
            _ => vec![self],
        }
    }

    pub fn section(self) -> Section<'a> {
        let title = if self.key.is_empty() { "the file".to_owned() } else { format!("[{}]", self.key) };
        let entries = match self.value {
            Value::Table(entries) => entries,
            _ => self.expect(None, "a table of keys and values").unwrap_or_default(),
        };
        Section { place: self.place, reader: self.reader, title, entries, known: Vec::new() }
    }

    /// A mask's option, with its data if it is a JSON or CSV file.
    pub(super) fn option(self) -> (serde_json::Value, Option<OptionData>) {
        let Value::Text(written) = &self.value else { return (self.json(), None) };
        let file = option_file::read(written, self.reader.folder).map_err(|problem| problem.at(&self.place));
        match self.reader.keep(file) {
            Some(Some((text, _))) if text.contains('\0') => (self.json(), None),
            Some(Some((text, data))) => (text.into(), Some(data)),
            Some(None) => (self.json(), None),
            None => (serde_json::Value::Null, None),
        }
    }

    pub fn json(self) -> serde_json::Value {
        match self.value {
            Value::Text(_) => self.text().into(),
            Value::Integer(number) => number.into(),
            Value::Float(number) => number.into(),
            Value::Boolean(flag) => flag.into(),
            Value::List(_) => self.list().into_iter().map(Self::json).collect(),
            Value::Table(_) => {
                self.section().named().into_iter().map(|(key, item)| (key, item.json())).collect()
            }
        }
    }
}

/// Parses each text that can be, and reports the others.
pub fn patterns<T>(settings: Vec<Setting<'_>>, parse: impl Fn(&str, &Place) -> Result<T>) -> Vec<T> {
    settings.iter().filter_map(|setting| setting.parse(|text| parse(text, &setting.place))).collect()
}
