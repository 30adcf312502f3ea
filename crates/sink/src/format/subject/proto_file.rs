//! Reads the messages and fields of a `.proto` file, as a registry gives it back.
//!
//! The registry has checked the text, so this only finds its way through it. The crates that compile such a file
//! would need every file that it imports.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::identifier::last_segment;
use crate::format::connect::ENVELOPE;

const DEEPEST_NESTING: usize = 32;
/// Protobuf keeps the numbers from here on to itself, and a range `to max` need not be searched beyond them.
const NUMBERS_END: u32 = 19_000;

pub type Parameters = BTreeMap<String, String>;

#[derive(Default)]
pub struct ProtoFile {
    pub is_proto3: bool,
    pub package: String,
    /// In the order in which they begin. The first is that of the data.
    pub messages: Vec<Message>,
}

#[derive(Default)]
pub struct Message {
    /// With those around it, as in `Envelope.Value`.
    pub path: String,
    pub fields: Vec<ProtoField>,
    pub reserved: Vec<RangeInclusive<u32>>,
    /// Of its `confluent.message_meta`.
    pub parameters: Parameters,
}

pub struct ProtoField {
    pub name: String,
    pub number: u32,
    /// `optional`, `repeated`, `required`, or nothing.
    pub label: String,
    /// In full if it is imported, and else its last segment.
    pub type_name: String,
    /// Of its `confluent.field_meta`.
    pub parameters: Parameters,
}

impl ProtoFile {
    pub fn parse(text: &str) -> Option<Self> {
        let (tokens, mut file) = (tokens(text), Self::default());
        // For each open brace the index of the message whose fields are in it, unless it is an enum's or the like.
        let mut scopes: Vec<Option<usize>> = Vec::new();
        let mut rest = tokens.as_slice();
        while !rest.is_empty() && scopes.len() <= DEEPEST_NESTING {
            let scope = scopes.last().copied().flatten();
            let length = match rest {
                ["}", ..] => scopes.pop().map(|_| 1)?,
                [keyword, name, "{", ..] if name.chars().all(|c| c.is_alphanumeric() || c == '_') => {
                    scopes.push(match *keyword {
                        "message" => Some(file.begin_message(scope, name)),
                        "oneof" => scope,
                        _ => None,
                    });
                    3
                }
                _ => {
                    let statement = statement(rest)?;
                    file.add(scope, statement);
                    statement.len() + 1
                }
            };
            rest = &rest[length..];
        }
        scopes.is_empty().then_some(file)
    }

    fn begin_message(&mut self, parent: Option<usize>, name: &str) -> usize {
        let path = parent.map_or(name.to_owned(), |it| format!("{}.{name}", self.messages[it].path));
        self.messages.push(Message { path, ..Message::default() });
        self.messages.len() - 1
    }

    fn add(&mut self, scope: Option<usize>, statement: &[&str]) {
        match (statement, scope.map(|index| &mut self.messages[index])) {
            (["syntax", "=", syntax], None) => self.is_proto3 = unquoted(syntax) == "proto3",
            (["package", name], None) => self.package = (*name).to_owned(),
            (["option", ..], Some(message)) => message.parameters.extend(parameters(statement)),
            (["reserved", ranges @ ..], Some(message)) => {
                message.reserved.extend(ranges.split(|token| *token == ",").filter_map(range));
            }
            (_, Some(message)) => message.fields.extend(field(statement, &self.package)),
            (_, None) => {}
        }
    }

    pub fn message(&self, path: &str) -> Option<&Message> {
        self.messages.iter().find(|message| message.path == path)
    }

    /// The message whose fields are columns.
    pub fn row(&self) -> Option<&Message> {
        let root = self.messages.first()?;
        if root.path != ENVELOPE {
            return Some(root);
        }
        let name = &root.fields.iter().find(|field| field.name == "after")?.type_name;
        self.message(&format!("{ENVELOPE}.{name}")).or_else(|| self.message(name))
    }
}

impl Message {
    pub fn uses(&self, number: u32) -> bool {
        self.fields.iter().any(|it| it.number == number)
            || self.reserved.iter().any(|it| it.contains(&number))
    }
}

/// Words, quoted strings and single signs, without comments.
fn tokens(text: &str) -> Vec<&str> {
    let is_word = |c: char| c.is_alphanumeric() || "_.".contains(c);
    let (mut tokens, mut rest) = (Vec::new(), text.trim_start());
    while let Some(first) = rest.chars().next() {
        let comment_end = [("//", "\n"), ("/*", "*/")].into_iter().find(|(start, _)| rest.starts_with(start));
        let length = match (first, comment_end) {
            (_, Some((_, end))) => rest[2..].find(end).map(|at| 2 + at + end.len()),
            ('"' | '\'', _) => {
                let mut is_escaped = false;
                let closes = |&(_, c): &(usize, char)| {
                    let closes = c == first && !is_escaped;
                    is_escaped = c == '\\' && !is_escaped;
                    closes
                };
                rest.char_indices().skip(1).find(closes).map(|(at, _)| at + 1)
            }
            _ if is_word(first) => rest.find(|c| !is_word(c)),
            _ => Some(first.len_utf8()),
        };
        let (token, after) = rest.split_at(length.unwrap_or(rest.len()));
        tokens.extend(comment_end.is_none().then_some(token));
        rest = after.trim_start();
    }
    tokens
}

/// Up to the semicolon that is in no option's braces.
fn statement<'a>(tokens: &'a [&'a str]) -> Option<&'a [&'a str]> {
    let mut depth = 0;
    let end = tokens.iter().position(|&token| {
        depth += i32::from(token == "{") - i32::from(token == "}");
        token == ";" && depth == 0
    });
    Some(&tokens[..end?])
}

fn field(statement: &[&str], package: &str) -> Option<ProtoField> {
    let equals = statement.iter().position(|token| *token == "=")?;
    let (label, kind, name) = match &statement[..equals] {
        [label @ ("optional" | "repeated" | "required"), kind @ .., name] => (*label, kind.concat(), name),
        [kind @ .., name] => ("", kind.concat(), name),
        [] => return None,
    };
    let kind = kind.trim_start_matches('.');
    let is_own = kind.strip_prefix(package).is_some_and(|rest| rest.starts_with('.'));
    let is_imported = !is_own && ["confluent.", "google."].iter().any(|prefix| kind.starts_with(prefix));
    Some(ProtoField {
        name: (*name).to_owned(),
        number: statement.get(equals + 1)?.parse().ok()?,
        label: label.to_owned(),
        type_name: if is_imported { kind } else { last_segment(kind) }.to_owned(),
        parameters: parameters(statement),
    })
}

fn range(tokens: &[&str]) -> Option<RangeInclusive<u32>> {
    let last = tokens.last()?.parse().unwrap_or(NUMBERS_END);
    Some(tokens.first()?.parse().ok()?..=last.min(NUMBERS_END))
}

/// Each `{ key: "…", value: "…" }`, whose two entries may come in either order.
fn parameters(statement: &[&str]) -> Parameters {
    let pairs = statement.split(|token| *token == "}").filter_map(|block| {
        let entry =
            |name: &str| block.windows(3).find(|it| it[0] == name && it[1] == ":").map(|it| unquoted(it[2]));
        Some((entry("key")?.to_owned(), entry("value")?.to_owned()))
    });
    pairs.collect()
}

fn unquoted(token: &str) -> &str {
    token.trim_matches(['"', '\''])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn fields_are_found_among_comments_enums_oneofs_and_options() {
        let file = ProtoFile::parse(
            r#"syntax = "proto3"; package a.b; // message Gone { }
            message Envelope {
              .a.b.Envelope.Value after = 2; /* } */
              enum Kind { NONE = 0; }
              message Value {
                reserved 2, 7 to max; reserved "old";
                oneof choice { string name = 3 [default = "a;\"}"]; }
                repeated .confluent.type.Decimal price = 4 [(confluent.field_meta) = {
                  params: [{ value: "6", key: "precision" }, { key: "scale" value: "2" }] }];
              }
            }"#,
        )
        .unwrap();

        let row = file.row().unwrap();
        let fields: Vec<_> =
            row.fields.iter().map(|it| (&*it.label, &*it.type_name, &*it.name, it.number)).collect();
        assert_eq!(fields, [("", "string", "name", 3), ("repeated", "confluent.type.Decimal", "price", 4)]);
        assert_eq!(Vec::from_iter(row.fields[1].parameters.values()), ["6", "2"]);
        assert_eq!((1..9).filter(|&it| row.uses(it)).collect::<Vec<_>>(), [2, 3, 4, 7, 8]);
    }

    proptest! {
        #![proptest_config(walmask_core::seeded())]

        #[test]
        fn a_file_that_is_read_has_only_fields_that_the_text_names(
            text in r#"(message A \{|oneof |reserved |option |int32 a = 1;|key: |/\*|//|[{};=,"'\\é1 \n]){0,14}"#,
        ) {
            let messages = ProtoFile::parse(&text).unwrap_or_default().messages;
            prop_assert!(messages.iter().flat_map(|it| &it.fields).all(|field| text.contains(&field.name)));
        }
    }
}
