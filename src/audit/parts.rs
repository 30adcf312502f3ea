//! Takes a value apart: an array into its elements, and JSON into its keys and scalars.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use serde_json::Value;
use walmask_core::event::DataType;
use walmask_core::event::array::{self, Token};
use walmask_sdk::Kind;

/// One text in a value.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Part {
    /// Equal for the parts at the same place in two values.
    pub place: u64,
    pub role: Role,
    pub text: String,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Role {
    /// The value itself, or an array's element.
    Scalar,
    /// A scalar in a document, with the nearest key above it.
    Member(String),
    Key,
    /// A stretch of a scalar, which a mask has passed over.
    Fragment,
}

pub fn parts(value: &str, data_type: &DataType) -> Vec<Part> {
    let mut parts = Vec::new();
    let mut index = 0usize;
    let is_array = data_type.array_delimiter.is_some_and(|delimiter| {
        let visit = |token| {
            index += usize::from(matches!(token, Token::Delimiter));
            if let Token::Element(element) = token {
                add_scalar(&element, data_type.kind(), beneath(0, index), &mut parts);
            }
        };
        array::scan(value, delimiter, visit).is_ok()
    });
    if !is_array {
        add_scalar(value, data_type.kind(), 0, &mut parts);
    }
    parts
}

fn beneath(place: u64, step: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one((place, step))
}

fn add_scalar(text: &str, kind: Kind, place: u64, parts: &mut Vec<Part>) {
    match kind {
        Kind::Bytea => match decode_hex(text) {
            Some(text) => add_text(&text, Role::Scalar, place, parts),
            // A copy of it elsewhere may lack the prefix.
            None => add_text(text.trim_start_matches("\\x"), Role::Scalar, place, parts),
        },
        Kind::Json if let Ok(document) = serde_json::from_str(text) => {
            add_document(&document, "", place, parts)
        }
        _ => add_text(text, Role::Scalar, place, parts),
    }
}

/// The text that a `bytea` holds, if it is text.
fn decode_hex(bytea: &str) -> Option<String> {
    let pairs = bytea.strip_prefix("\\x")?.as_bytes().chunks(2);
    let bytes = pairs.map(|pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok());
    String::from_utf8(bytes.collect::<Option<_>>()?).ok()
}

/// A text may be a document too. Each level of that needs twice the escapes, which bounds the recursion.
fn add_text(text: &str, role: Role, place: u64, parts: &mut Vec<Part>) {
    let text = text.trim();
    if text.starts_with(['{', '['])
        && let Ok(document) = serde_json::from_str(text)
    {
        add_document(&document, "", place, parts);
    } else if !text.is_empty() {
        parts.push(Part { place, role, text: text.to_owned() });
    }
}

fn add_document(document: &Value, key: &str, place: u64, parts: &mut Vec<Part>) {
    match document {
        Value::Object(members) => {
            for (key, member) in members {
                let place = beneath(place, key);
                parts.push(Part { place, role: Role::Key, text: key.clone() });
                add_document(member, key, place, parts);
            }
        }
        Value::Array(items) => {
            items
                .iter()
                .enumerate()
                .for_each(|(index, it)| add_document(it, key, beneath(place, index), parts));
        }
        Value::String(text) => add_text(text, Role::Member(key.to_owned()), place, parts),
        Value::Number(number) => add_text(&number.to_string(), Role::Member(key.to_owned()), place, parts),
        Value::Bool(_) | Value::Null => {}
    }
}
