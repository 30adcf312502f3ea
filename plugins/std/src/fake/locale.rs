//! Reads a locale's file: lists, each a `[name]` line and then lines of entries with `|` between them.
//!
//! In a template, `{name}` is an entry of that list and `{name2}` another, `#` is a digit, and `%` is a
//! digit other than 0. Results depend on every entry and on their order.

use walmask_sdk::{Error, Result, Setup};

use crate::dice::Dice;

const LOCALES: &[Locale] = &[
    Locale { name: "en", lists: include_str!("../../data/locales/en.txt") },
    Locale { name: "de", lists: include_str!("../../data/locales/de.txt") },
    Locale { name: "fr", lists: include_str!("../../data/locales/fr.txt") },
    Locale { name: "es", lists: include_str!("../../data/locales/es.txt") },
    Locale { name: "ru", lists: include_str!("../../data/locales/ru.txt") },
    Locale { name: "zh", lists: include_str!("../../data/locales/zh.txt") },
    Locale { name: "ko", lists: include_str!("../../data/locales/ko.txt") },
];
/// The lists that a locale has unless it brings its own.
const COMMON: &str = include_str!("../../data/locales/common.txt");

pub struct Locale {
    pub name: &'static str,
    lists: &'static str,
}

pub struct Template(Vec<Part>);

enum Part {
    Text(&'static str),
    Digit { least: u8 },
    Entry { slot: &'static str, list: Vec<&'static str> },
}

impl Locale {
    pub fn from_option(setup: &mut Setup) -> Result<&'static Self> {
        let name = setup.option::<String>("locale")?.unwrap_or_else(|| "en".to_owned());
        LOCALES.iter().find(|locale| locale.name.eq_ignore_ascii_case(&name)).ok_or_else(|| {
            let names: Vec<_> = LOCALES.iter().map(|locale| locale.name).collect();
            Error::new(format!("option `locale` is one of `{}`", names.join("`, `")))
        })
    }

    /// It is never empty.
    pub fn list(&self, name: &str) -> Result<Vec<&'static str>> {
        let heading = format!("[{name}]");
        let lines = self.lists.lines().chain(COMMON.lines()).skip_while(|line| *line != heading).skip(1);
        let list: Vec<_> =
            lines.take_while(|line| !line.starts_with('[')).flat_map(|line| line.split('|')).collect();
        if list.is_empty() {
            return Err(Error::new(format!("locale `{}` has no list `{name}`", self.name)));
        }
        Ok(list)
    }

    pub fn templates(&self, name: &str) -> Result<Vec<Template>> {
        self.list(name)?.into_iter().map(|text| self.template(text)).collect()
    }

    fn template(&self, mut text: &'static str) -> Result<Template> {
        let mut parts = Vec::new();
        while !text.is_empty() {
            let (part, rest) =
                if let Some((slot, rest)) = text.strip_prefix('{').and_then(|text| text.split_once('}')) {
                    (Part::Entry { slot, list: self.list(slot.trim_end_matches('2'))? }, rest)
                } else if let Some(rest) = text.strip_prefix(['#', '%']) {
                    (Part::Digit { least: text.starts_with('%').into() }, rest)
                } else {
                    let (plain, rest) =
                        text.split_at(text.find(['{', '#', '%']).filter(|&at| at > 0).unwrap_or(text.len()));
                    (Part::Text(plain), rest)
                };
            parts.push(part);
            text = rest;
        }
        Ok(Template(parts))
    }
}

impl Template {
    pub fn write(&self, dice: &mut Dice, out: &mut String) {
        for part in &self.0 {
            match part {
                Part::Text(text) => out.push_str(text),
                Part::Digit { least } => out.push(dice.digit(*least)),
                Part::Entry { slot, list } => out.push_str(dice.named(slot).pick::<&str>(list)),
            }
        }
    }
}
