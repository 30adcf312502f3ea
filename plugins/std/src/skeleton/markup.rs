//! Keeps the elements of HTML and XML, and replaces their text and the values of their attributes.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::Rewriter;
use super::json::is_field_name;

/// Elements that HTML leaves unclosed. Any other name that is never closed may be someone's, as in `<ada> hello`.
const UNCLOSED: &[&str] = &["br", "hr", "img", "embed", "input", "link", "meta", "col", "source", "p", "li"];
/// Attributes that choose among a program's own words.
const CHOICES: &[&str] = &[
    "type",
    "linktype",
    "embedtype",
    "format",
    "target",
    "rel",
    "dir",
    "lang",
    "align",
    "colspan",
    "rowspan",
];
const LONGEST_ID: usize = 9;

/// A tag, or something to drop: a comment, character data, a declaration.
static TAG: LazyLock<Regex> = LazyLock::new(|| {
    compile(
        r#"(?sx) <!--.*?(?:-->|\z) | <!\[CDATA\[.*?(?:\]\]>|\z) | <[!?][^<>]*>
        | <(?<closes>/)? (?<name>[A-Za-z_][-A-Za-z0-9_:.]*) (?<attributes>[\ \t\r\n](?:[^<>"']|"[^<"]*"|'[^<']*')*?)? (?<empty>/)?>"#,
    )
});
static ATTRIBUTE: LazyLock<Regex> =
    LazyLock::new(|| compile(r#"[ \t\r\n]([A-Za-z_][-A-Za-z0-9_:]*)=(?:"([^"]*)"|'([^']*)')"#));

fn compile(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the built-in patterns are valid")
}

fn group<'a>(captures: &Captures<'a>, name: &str) -> &'a str {
    captures.name(name).map_or("", |found| found.as_str())
}

impl Rewriter<'_> {
    pub(super) fn markup(&self, text: &str, out: &mut String) {
        let closing =
            TAG.captures_iter(text).filter(|tag| tag.name("closes").or(tag.name("empty")).is_some());
        let closed: BTreeSet<_> = closing.map(|tag| group(&tag, "name")).collect();
        let mut done = 0;
        for tag in TAG.captures_iter(text) {
            self.character_data(&text[done..tag.get_match().start()], out);
            done = tag.get_match().end();
            let name = group(&tag, "name");
            if closed.contains(name) || UNCLOSED.contains(&name) {
                out.extend(["<", group(&tag, "closes"), name]);
                self.attributes(group(&tag, "attributes"), out);
                out.extend([group(&tag, "empty"), ">"]);
            }
        }
        self.character_data(&text[done..], out);
    }

    fn attributes(&self, attributes: &str, out: &mut String) {
        for (_, [name, value]) in ATTRIBUTE.captures_iter(attributes).map(|found| found.extract()) {
            out.extend([" ", name, "=\""]);
            // Rich text refers to pages and pictures by their ids.
            let is_id =
                name == "id" && value.len() <= LONGEST_ID && value.bytes().all(|it| it.is_ascii_digit());
            if is_id || CHOICES.contains(&name) && is_field_name(value) {
                out.push_str(value);
            } else {
                self.character_data(value, out);
            }
            out.push('"');
        }
    }

    fn character_data(&self, text: &str, out: &mut String) {
        let mut other = String::new();
        self.plain(text, &mut other);
        out.extend(other.chars().filter(|character| !"&<>\"".contains(*character)));
    }
}
