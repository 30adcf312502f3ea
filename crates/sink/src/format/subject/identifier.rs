//! Names as Avro and Protobuf allow them.

use crate::format::connect::Schema;

pub fn identifier(name: &str) -> String {
    let lead = if name.starts_with(|c: char| !c.is_ascii_digit()) { "" } else { "_" };
    lead.chars().chain(name.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' })).collect()
}

/// As Debezium spells a name under `field.name.adjustment.mode = avro_unicode`.
pub fn unicode_identifier(name: &str) -> String {
    let spell = |(index, unit): (usize, u16)| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii_alphabetic() || index > 0 && byte.is_ascii_digit() => {
            char::from(byte).into()
        }
        _ => format!("_u{unit:04x}"),
    };
    name.encode_utf16().enumerate().map(spell).collect()
}

/// The namespace and the name of a dotted name, as identifiers.
pub fn split_qualified(name: &str) -> (String, String) {
    let mut parts: Vec<_> = name.split('.').map(identifier).collect();
    let name = parts.pop().unwrap_or_default();
    (parts.join("."), name)
}

pub fn qualified(schema: &Schema) -> (String, String) {
    split_qualified(schema.name.as_deref().unwrap_or_default())
}

pub fn last_segment(name: &str) -> &str {
    name.rsplit_once('.').map_or(name, |(_, last)| last)
}
