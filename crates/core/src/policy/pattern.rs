//! Names, globs and regular expressions that select tables and columns.

use regex::{Regex, RegexBuilder};

use crate::diagnostic::{Code, Diagnostic, Place, Result};
use crate::event::TableName;

const MAX_PATTERN_BYTES: usize = 4096;

#[derive(Clone)]
pub struct Pattern<M> {
    /// As it was written.
    pub text: String,
    pub place: Place,
    matcher: M,
}

pub type ColumnPattern = Pattern<NameMatcher>;
pub type TablePattern = Pattern<TableMatcher>;

#[derive(Clone)]
pub enum NameMatcher {
    Quoted(String),
    /// Lower-cased, since it ignores case.
    Bare(String),
    Expression(Regex),
}

#[derive(Clone)]
pub enum TableMatcher {
    Parts { schema: NameMatcher, name: NameMatcher },
    Expression(Regex),
}

/// The tables that match one of `tables` and none of `except`.
#[derive(Clone)]
pub struct Selection {
    pub tables: Vec<TablePattern>,
    pub except: Vec<TablePattern>,
}

impl ColumnPattern {
    pub fn parse(text: &str, place: &Place) -> Result<Self> {
        parse(text, place, NameMatcher::Expression, |text| match identifier(text, false)? {
            (matcher, "") => Ok(matcher),
            _ => Err("it goes on after its closing quote".to_owned()),
        })
    }

    pub fn matches(&self, column: &str) -> bool {
        self.matcher.matches(column)
    }

    pub fn is_literal(&self) -> bool {
        self.matcher.is_literal()
    }
}

impl TablePattern {
    pub fn parse(text: &str, place: &Place) -> Result<Self> {
        parse(text, place, TableMatcher::Expression, |text| {
            let (schema, rest) = identifier(if text == "*" { "*.*" } else { text }, true)?;
            let rest =
                rest.strip_prefix('.').ok_or_else(|| format!("it needs a schema, as in public.{text}"))?;
            match identifier(rest, true)? {
                (name, "") => Ok(TableMatcher::Parts { schema, name }),
                _ => Err("it has more than two parts".to_owned()),
            }
        })
    }

    pub fn matches(&self, table: &TableName) -> bool {
        match &self.matcher {
            TableMatcher::Parts { schema, name } => {
                name.matches(&table.name) && schema.matches(&table.schema)
            }
            TableMatcher::Expression(regex) => regex.is_match(&format!("{}.{}", table.schema, table.name)),
        }
    }

    pub fn is_literal(&self) -> bool {
        matches!(&self.matcher, TableMatcher::Parts { schema, name } if schema.is_literal() && name.is_literal())
    }
}

impl Selection {
    /// `lineage` is a table's name and then its ancestors': what selects a table selects those that inherit from it.
    pub fn reaches<'a>(&self, lineage: impl IntoIterator<Item = &'a TableName>) -> bool {
        let mut names = lineage.into_iter().take_while(|name| !self.excepts(name));
        names.any(|name| self.tables.iter().any(|pattern| pattern.matches(name)))
    }

    /// For what lets data out: an `except` then holds for a table's heirs too, unless they are singled out.
    pub fn includes<'a>(&self, lineage: impl IntoIterator<Item = &'a TableName>) -> bool {
        let lineage: Vec<_> = lineage.into_iter().collect();
        self.reaches(lineage.iter().copied())
            && (!lineage.iter().any(|name| self.excepts(name)) || self.names(lineage[0]))
    }

    pub fn excepts(&self, table: &TableName) -> bool {
        self.except.iter().any(|pattern| pattern.matches(table))
    }

    /// Whether a table is singled out, and not only caught by a pattern.
    pub fn names(&self, table: &TableName) -> bool {
        self.tables.iter().any(|pattern| pattern.is_literal() && pattern.matches(table))
    }
}

impl NameMatcher {
    fn matches(&self, name: &str) -> bool {
        match self {
            Self::Quoted(exact) => exact == name,
            Self::Bare(lower) if lower.is_ascii() => lower.eq_ignore_ascii_case(name),
            Self::Bare(lower) => *lower == name.to_lowercase(),
            Self::Expression(regex) => regex.is_match(name),
        }
    }

    fn is_literal(&self) -> bool {
        !matches!(self, Self::Expression(_))
    }
}

/// The parts of a dotted name, read as SQL reads them. Gives `None` for a pattern or an overlong name.
pub fn parse_name(text: &str) -> Option<Vec<String>> {
    let (NameMatcher::Quoted(name) | NameMatcher::Bare(name), rest) = identifier(text.trim(), true).ok()?
    else {
        return None;
    };
    let rest = if rest.is_empty() {
        Vec::new()
    } else {
        parse_name(rest.strip_prefix('.').filter(|it| it.len() < 256)?)?
    };
    (1..64).contains(&name.len()).then(|| [vec![name], rest].concat())
}

fn parse<M>(
    text: &str,
    place: &Place,
    expression: impl FnOnce(Regex) -> M,
    name: impl FnOnce(&str) -> Result<M, String>,
) -> Result<Pattern<M>> {
    let text = text.trim();
    let remedy = "write a name, a glob with * and ?, a \"quoted name\" or a /regular expression/";
    if text.len() > MAX_PATTERN_BYTES {
        return Err(Diagnostic::error(Code::BadPattern, "this pattern is longer than 4096 bytes", remedy));
    }
    let matcher = match text.strip_prefix('/').map(|rest| rest.strip_suffix('/')) {
        Some(Some(source)) => compile(source).map(expression),
        Some(None) => Err("it has no closing /".to_owned()),
        None => name(text),
    };
    match matcher {
        Ok(matcher) => Ok(Pattern { text: text.to_owned(), place: place.clone(), matcher }),
        Err(why) => {
            Err(Diagnostic::error(Code::BadPattern, format!("`{text}` is not a pattern: {why}"), remedy))
        }
    }
}

/// Reads one name or glob off the front of `text`, and gives the rest.
fn identifier(text: &str, ends_at_dot: bool) -> Result<(NameMatcher, &str), String> {
    if let Some(mut rest) = text.strip_prefix('"') {
        let mut name = String::new();
        loop {
            let (part, after) = rest.split_once('"').ok_or("a quote is not closed")?;
            name += part;
            let Some(after) = after.strip_prefix('"') else { return Ok((NameMatcher::Quoted(name), after)) };
            name.push('"');
            rest = after;
        }
    }
    let (name, rest) = text.split_at(text.find('.').filter(|_| ends_at_dot).unwrap_or(text.len()));
    if name.is_empty() {
        return Err("a name is empty".to_owned());
    }
    if !name.contains(['*', '?']) {
        return Ok((NameMatcher::Bare(name.to_lowercase()), rest));
    }
    let translate = |c: char| match c {
        '*' => ".*".to_owned(),
        '?' => ".".to_owned(),
        _ => regex::escape(c.encode_utf8(&mut [0; 4])),
    };
    let glob = compile(&format!("^{}$", name.chars().map(translate).collect::<String>()))?;
    Ok((NameMatcher::Expression(glob), rest))
}

fn compile(source: &str) -> Result<Regex, String> {
    RegexBuilder::new(source).case_insensitive(true).dot_matches_new_line(true).build().map_err(|error| {
        let explanation = error.to_string();
        explanation.lines().last().unwrap_or_default().trim_start_matches("error: ").to_owned()
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::event::display_identifier;

    fn table(text: &str) -> Result<TablePattern> {
        TablePattern::parse(text, &Place::default())
    }

    fn column(text: &str) -> ColumnPattern {
        ColumnPattern::parse(text, &Place::default()).unwrap()
    }

    #[test]
    fn only_quotes_make_case_and_wildcards_exact() {
        assert!(column("ssn").matches("SSN") && column("ÄRA").matches("ära"));
        assert!(column("\"SSN\"").matches("SSN") && !column("\"SSN\"").matches("ssn"));
        assert!(column("*_ID").matches("user_id") && !column("*_id").matches("user_idea"));
        assert!(column("\"a*\"").matches("a*") && !column("\"a*\"").matches("ab"));
        assert!(column("/^tel[0-9]/").matches("Tel2_home"));
    }

    #[test]
    fn a_table_pattern_has_two_parts() {
        assert!(table("public.\"Crew.List\"").unwrap().matches(&TableName::new("public", "Crew.List")));
        assert!(!table("public.*").unwrap().matches(&TableName::new("public.x", "t")));
        for bad in ["users", "a.b.c", "a.", "\"a.b", "/(/", "/a"] {
            assert_eq!(table(bad).err().map(|problem| problem.code), Some(Code::BadPattern), "{bad}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_displayed_name_is_a_literal_for_itself(schema in "[aZ.\"*/ é\n]{1,6}", name in "[aZ.\"*/ é\n]{1,6}") {
            let table_name = TableName::new(schema, &name);
            let pattern = table(&table_name.to_string()).unwrap();
            prop_assert!(pattern.is_literal() && pattern.matches(&table_name));
            let pattern = column(&display_identifier(&name));
            prop_assert!(pattern.is_literal() && pattern.matches(&name));
        }
    }
}
