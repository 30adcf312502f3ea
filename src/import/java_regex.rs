//! Debezium's regular expressions match a whole dotted name. These take them apart into walmask's patterns, and give
//! `None` wherever the result might match less.

const DEEPEST_NESTING: usize = 16;
const LONGEST: usize = 2048;
const MOST_SPELLINGS: usize = 4096;
const NAME_CHARACTERS: &str = "abcdefghijklmnopqrstuvwxyz0123456789_-";

pub const JAVA_ONLY: &str = "one of its regular expressions is too long, or works only in Java";
/// In a spelling, precedes text that is only one of many choices.
pub const MADE_UP: char = '\0';

/// A character, class or group, with its quantifier.
#[derive(Clone, Copy)]
struct Atom<'a> {
    text: &'a str,
    quantifier: &'a str,
}

/// One alternative.
#[derive(Clone)]
pub struct Expression<'a>(Vec<Atom<'a>>);

/// Splits a list as Debezium does: at commas outside brackets and braces.
pub fn split_list(list: &str) -> Vec<&str> {
    let (mut depth, mut escaped) = (0, false);
    let items = list.split(|c| {
        let is_plain = !std::mem::replace(&mut escaped, false);
        escaped = is_plain && c == '\\';
        depth += i32::from(is_plain && "([{".contains(c)) - i32::from(is_plain && ")]}".contains(c));
        is_plain && c == ',' && depth == 0
    });
    items.map(str::trim).filter(|item| !item.is_empty()).collect()
}

/// Gives `None` for what only Java's engine has, such as a look-ahead.
pub fn alternatives(text: &str) -> Option<Vec<Expression<'_>>> {
    (text.len() <= LONGEST).then(|| regex::Regex::new(text).ok())??;
    let (mut all, mut current, mut rest) = (Vec::new(), Vec::new(), text);
    while !rest.is_empty() {
        let (text, after) = rest.split_at(atom_length(rest)?);
        let braces = after.starts_with('{').then(|| after.find('}')).flatten().map_or(0, |end| end + 1);
        let (quantifier, after) =
            after.split_at(after.len() - after[braces..].trim_start_matches(['*', '+', '?']).len());
        match text {
            "|" => all.push(Expression(std::mem::take(&mut current))),
            "^" if current.is_empty() => {}
            "$" if after.is_empty() || after.starts_with('|') => {}
            "^" | "$" => return None,
            // walmask's patterns ignore letter case anyway.
            "(?i)" => {}
            _ => current.push(Atom { text, quantifier }),
        }
        rest = after;
    }
    all.push(Expression(current));
    Some(all)
}

fn atom_length(text: &str) -> Option<usize> {
    let (mut groups, mut classes) = (0, 0);
    let mut characters = text.char_indices();
    while let Some((_, c)) = characters.next() {
        match c {
            '\\' => {
                characters.next().filter(|(_, c)| c.is_ascii_punctuation() || "dwsDWS".contains(*c))?;
            }
            '[' => classes += 1,
            ']' if classes > 0 => classes -= 1,
            '(' if classes == 0 => groups += 1,
            ')' if classes == 0 => groups -= 1,
            _ => {}
        }
        if groups == 0 && classes == 0 {
            return Some(characters.offset());
        }
    }
    None
}

impl<'a> Atom<'a> {
    /// The one character that it matches.
    fn literal(self) -> Option<char> {
        let c = match self.text.chars().collect::<Vec<_>>()[..] {
            ['\\', c] | ['[', c, ']'] if c.is_ascii_punctuation() => c,
            [c] if c != '.' => c,
            _ => return None,
        };
        self.quantifier.is_empty().then_some(c)
    }

    /// People write a bare `.` between the parts of a name as often as `\.`.
    fn is_separator(self) -> bool {
        self.literal() == Some('.') || self.text == "." && self.quantifier.is_empty()
    }

    fn is_wildcard(self) -> bool {
        (self.text, self.quantifier) == (".", "*")
    }

    fn group(self) -> Option<Vec<Expression<'a>>> {
        let inner = self.text.strip_prefix('(')?.strip_suffix(')')?;
        let named = || Some(inner.strip_prefix("?<")?.split_once('>')?.1);
        alternatives(inner.strip_prefix("?:").or_else(named).unwrap_or(inner))
    }

    fn matches(self, c: char) -> bool {
        if let Some(own) = (Self { quantifier: "", ..self }).literal().filter(char::is_ascii) {
            return own.eq_ignore_ascii_case(&c);
        }
        regex::Regex::new(&format!("(?i)^{}$", self.text))
            .is_ok_and(|it| it.is_match(c.encode_utf8(&mut [0; 4])))
    }

    fn spell(self, filler: &str) -> Option<Vec<String>> {
        let made_up = |text: &str| format!("{MADE_UP}{text}");
        let once = match (self.text, self.quantifier, Self { quantifier: "", ..self }.literal()) {
            (".", "", _) => return Some(vec![".".to_owned(), "_".to_owned()]),
            // It may hold the dot between two names, as in `public.*` and `.*users`.
            (".", "*" | "+" | "*?" | "+?", _) => {
                vec![made_up(filler), format!(".{}", made_up(filler)), format!("{}.", made_up(filler))]
            }
            (_, _, Some(c)) => vec![c.to_string()],
            _ if self.text.starts_with('(') => {
                self.group()?.iter().map(|it| it.spell(filler)).collect::<Option<Vec<_>>>()?.concat()
            }
            _ => {
                let mut fitting = filler.chars().filter(|&c| self.matches(c)).collect::<String>();
                if fitting.is_empty() || !self.quantifier.starts_with(['*', '+']) {
                    fitting = NAME_CHARACTERS.chars().find(|&c| self.matches(c))?.to_string();
                }
                vec![made_up(&fitting)]
            }
        };
        let repeated = |count: usize| once.iter().map(move |it| made_up(&it.repeat(count)));
        Some(match self.quantifier.split_at_checked(1) {
            None => once,
            Some(("?", _)) => [vec![String::new()], once].concat(),
            Some(("{", bounds)) => {
                let least = bounds.split([',', '}']).next()?.parse::<u8>().ok()?;
                repeated(least.max(1).into()).collect()
            }
            Some((sign, _)) => {
                let marked = once.into_iter().map(|it| if it.contains(MADE_UP) { it } else { made_up(&it) });
                (sign == "*").then(String::new).into_iter().chain(marked).collect()
            }
        })
    }

    fn may_hold_a_dot(self) -> bool {
        match self.text.starts_with('(').then(|| self.group()) {
            Some(group) => {
                group.is_none_or(|all| all.iter().flat_map(|it| &it.0).any(|it| it.may_hold_a_dot()))
            }
            None => self.matches('.'),
        }
    }
}

impl<'a> Expression<'a> {
    pub fn source(&self) -> String {
        self.0.iter().flat_map(|atom| [atom.text, atom.quantifier]).collect()
    }

    /// Texts that it matches. Where it leaves much choice, they have [`MADE_UP`] and what fits of `filler`.
    pub fn spell(&self, filler: &str) -> Option<Vec<String>> {
        self.0.iter().try_fold(vec![String::new()], |starts, atom| {
            let ends = atom.spell(filler)?;
            let joined = starts.iter().flat_map(|start| ends.iter().map(move |end| format!("{start}{end}")));
            let is_bounded =
                starts.len() * ends.len() <= MOST_SPELLINGS && ends.iter().all(|it| it.len() <= LONGEST);
            is_bounded.then(|| joined.collect())
        })
    }

    /// All the names that it matches, if it has neither wildcards nor dots.
    fn names(&self) -> Option<Vec<String>> {
        self.spell("").filter(|names| !names.iter().any(|name| name.contains([MADE_UP, '.'])))
    }

    /// From one that matches `schema.table`, the sources of those that match its tables in these schemas.
    pub fn within(&self, schemas: &Self) -> Option<Vec<String>> {
        let joined = |schema: &str, table: &Self| format!(r"{schema}\.{}", table.source());
        if let Some(names) = schemas.names() {
            let narrowed = names.iter().map(|name| {
                let tables = self.after(&format!("{name}."))?;
                Some(tables.iter().map(|table| joined(&regex::escape(name), table)).collect::<Vec<_>>())
            });
            return Some(narrowed.collect::<Option<Vec<_>>>()?.concat());
        }
        if self.0.iter().all(|atom| atom.is_wildcard()) {
            return Some(vec![joined(&schemas.source(), self)]);
        }
        let first = self.0.iter().position(|atom| atom.is_separator())?;
        let (own, table) = (Self(self.0[..first].to_vec()), Self(self.0[first + 1..].to_vec()));
        if let Some(names) = own.names() {
            let listed = regex::Regex::new(&format!("(?i)^{}$", schemas.source())).ok()?;
            let names = names.iter().filter(|name| listed.is_match(name));
            return Some(names.map(|name| joined(&regex::escape(name), &table)).collect());
        }
        let covers = [".*", ".+", r"[^.]+", r"[^.]*", &schemas.source()].contains(&own.source().as_str());
        covers.then(|| vec![joined(&schemas.source(), &table)])
    }

    /// As a name or glob if it is one with this many parts, and else as a regular expression.
    pub fn pattern(&self, parts: usize) -> String {
        // Beside a wildcard, a bare `.` may as well stand for the `_` within a name.
        let has_wildcard = self.0.iter().any(|atom| atom.is_wildcard());
        let plain = self.0.iter().map(|atom| match (atom.text, atom.quantifier) {
            (".", "") if has_wildcard => None,
            (".", "*") => Some('*'),
            _ if atom.is_separator() => Some('.'),
            _ => atom.literal().filter(|c| c.is_alphanumeric() || *c == '_'),
        });
        let has_parts =
            |name: &String| name.split('.').count() == parts && !name.split('.').any(str::is_empty);
        plain
            .collect::<Option<String>>()
            .filter(has_parts)
            .unwrap_or_else(|| format!("/^{}$/", self.source()))
    }

    /// For tables that escape a mask. It minds letter case as Java does, or `Audit` would escape along with `audit`.
    pub fn exact_table_pattern(&self) -> String {
        let pattern = self.pattern(2);
        match pattern.split_once('.').filter(|_| !pattern.contains(['/', '*'])) {
            Some((schema, table)) => format!("\"{schema}\".\"{table}\""),
            None => format!("/^(?-i){}$/", self.source()),
        }
    }

    /// For an expression about topics, where `_` also stands for any character that Kafka does not allow.
    pub fn table_pattern(&self) -> String {
        let pattern = self.pattern(2);
        if !pattern.contains('_') {
            return pattern;
        }
        // Within a class, this one nests as a union.
        format!("/^{}$/", self.source().replace(r"\_", "_").replace('_', "[^a-z0-9.-]"))
    }

    /// From one that matches `schema.table.column`, the patterns of the tables and of the columns.
    pub fn split_column(&self) -> Option<Vec<(String, String)>> {
        if let [only @ Atom { quantifier: "", .. }] = self.0[..] {
            let parts = only.group()?.iter().map(Self::split_column).collect::<Option<Vec<_>>>()?;
            return Some(parts.concat());
        }
        let last = self.0.iter().rposition(|atom| atom.is_separator())?;
        let (table, mut column) = (Self(self.0[..last].to_vec()), Self(self.0[last + 1..].to_vec()));
        // A bare `.` after a wildcard may be part of the column's name: `.*.email` matches `work_email` too.
        if self.0[last].text == "."
            && table.0.iter().any(|atom| !atom.is_separator() && atom.may_hold_a_dot())
        {
            let wildcard = table
                .0
                .last()
                .filter(|atom| atom.is_wildcard() && !column.0.iter().any(|it| it.may_hold_a_dot()))?;
            column.0.insert(0, *wildcard);
            return Some(vec![(table.pattern(2), column.pattern(1))]);
        }
        let separators = table.0.iter().filter(|atom| atom.is_separator()).count();
        // With one separator, it could also be the one after the schema.
        let is_certain =
            separators == 1 || separators == 0 && !column.0.iter().any(|atom| atom.may_hold_a_dot());
        (is_certain && !column.0.is_empty()).then(|| vec![(table.pattern(2), column.pattern(1))])
    }

    /// What must follow `prefix` for the whole to match.
    pub fn after(&self, prefix: &str) -> Option<Vec<Self>> {
        let mut all = vec![self.clone()];
        for c in prefix.chars() {
            all = all.iter().map(|it| it.after_character(c, 0)).collect::<Option<Vec<_>>>()?.concat();
            all.sort_by_key(Self::source);
            all.dedup_by_key(|it| it.source());
            all = Some(all).filter(|all| all.len() <= LONGEST)?;
        }
        Some(all.into_iter().filter(|it| !it.0.is_empty()).collect())
    }

    fn after_character(&self, c: char, depth: usize) -> Option<Vec<Self>> {
        let Some((&first, rest)) = self.0.split_first() else { return Some(Vec::new()) };
        let repeated = [&[Atom { quantifier: "*", ..first }], rest].concat();
        let (may_skip, following) = match first.quantifier {
            _ if depth > DEEPEST_NESTING => return None,
            "" => (false, rest),
            "?" => (true, rest),
            "*" | "*?" => (true, &repeated[..]),
            "+" | "+?" => (false, &repeated[..]),
            _ => return None,
        };
        let mut results =
            if may_skip { Self(rest.to_vec()).after_character(c, depth + 1)? } else { Vec::new() };
        if first.text.starts_with('(') {
            for choice in first.group()? {
                results.extend(Self([&choice.0[..], following].concat()).after_character(c, depth + 1)?);
            }
        } else if first.matches(c) {
            results.push(Self(following.to_vec()));
        }
        Some(results)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn matches(source: &str, text: &str) -> bool {
        regex::Regex::new(&format!("^(?:{source})$")).unwrap().is_match(text)
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, ..walmask_core::seeded() })]

        #[test]
        fn taking_a_prefix_off_keeps_what_matches(
            source in r"((a|b|\\\.|\.|\(a\|b\\\.\)|\[ab\])[*+?]?){1,4}",
            prefix in r"[ab]{0,2}\.",
            name in "[ab.]{1,3}",
        ) {
            let Some(rests) = alternatives(&source).unwrap()[0].after(&prefix) else { return Ok(()) };
            let expected = matches(&source, &format!("{prefix}{name}"));
            prop_assert_eq!(rests.iter().any(|rest| matches(&rest.source(), &name)), expected);
        }

        #[test]
        fn narrowing_to_schemas_keeps_the_tables_in_both(
            tables in r"(a|b|\.\*|\(a\|b\)|a\.\*)\\\.(a|\.\*|\(a\|ab\))",
            schemas in r"a|ab|\(a\|b\)|a\.\*|\[ab\]\+",
        ) {
            let [table, schema] = [&tables, &schemas].map(|it| alternatives(it).unwrap().remove(0));
            let Some(narrowed) = table.within(&schema) else { return Ok(()) };
            for (schema, table) in ["a", "b", "ab", "c"].into_iter().flat_map(|it| [(it, "a"), (it, "ab")]) {
                let name = format!("{schema}.{table}");
                let expected = matches(&tables, &name) && matches(&schemas, schema);
                prop_assert_eq!(narrowed.iter().any(|it| matches(it, &name)), expected, "{}", name);
            }
        }

        #[test]
        fn whatever_is_taken_apart_is_an_expression(source in r"[ab.*|()\[\]\\{},^$é]{0,8}") {
            for expression in split_list(&source).into_iter().filter_map(alternatives).flatten() {
                expression.split_column();
                expression.within(&expression);
                prop_assert!(regex::Regex::new(&expression.source()).is_ok(), "{}", expression.source());
            }
        }
    }
}
