//! The schema of a key that is one column's bare value, which has no fields to follow.

use serde_json::Value as Json;

use super::{ChangeKind, ColumnChange, Proposal, Stored, avro, json_schema};
use crate::format::connect::Serializer;
use crate::format::options::Encoding;

/// Takes the latest version that lays the value out alike, since its id is part of each key's bytes.
pub fn propose(plain: &Serializer, column: &str, stored: &[Stored]) -> Proposal {
    let mut schema = plain.schema().clone();
    let (text, layout_of): (_, fn(&Json) -> Json) = match plain.encoding() {
        Encoding::Avro => (avro::write(&schema, &[], None), avro::layout),
        _ => (json_schema::write(&mut schema, None, None), json_schema::signature),
    };
    let layout = |text: &str| serde_json::from_str(text).ok().map(|root| layout_of(&root));
    let wanted = layout(&text);
    let same = stored.iter().rev().find(|version| layout(&version.text) == wanted);
    let is_retyped = same.is_none() && !stored.is_empty();
    let change = is_retyped.then(|| ColumnChange { column: column.to_owned(), kind: ChangeKind::Retyped });
    Proposal {
        text: same.map_or(text, |version| version.text.clone()),
        id: same.map(|version| version.id),
        serializer: plain.with_schema(schema),
        stand_in: None,
        changes: change.into_iter().collect(),
        displaced: Vec::new(),
    }
}
