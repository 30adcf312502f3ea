//! Avro schemas, laid out as Confluent's `AvroConverter` does.

use std::collections::HashSet;

use serde_json::{Map, Value as Json, json};

use super::column_note::NOTE_KEY;
use super::identifier::{last_segment, qualified, split_qualified};
use super::naming::Naming;
use super::version::{Field, Version, binding_parameters, enum_labels};
use crate::format::connect::{ENVELOPE, ROW, Schema, SchemaType};

/// Avro's decimal needs a precision, and this is the one that the converter assumes.
const DEFAULT_PRECISION: u32 = 64;

/// `namings` are those of the row's members.
pub fn write(schema: &Schema, namings: &[Naming], note: Option<&str>) -> String {
    let mut root = type_of(schema, namings, &mut HashSet::new());
    if let Some(note) = note {
        let record = if schema.optional { &mut root[1] } else { &mut root };
        record[NOTE_KEY] = note.into();
    }
    root.to_string()
}

/// A record is spelt out once, and named after that.
fn type_of(schema: &Schema, namings: &[Naming], defined: &mut HashSet<String>) -> Json {
    let mut own = match &schema.kind {
        SchemaType::Int16 => json!({"type": "int", "connect.type": "int16"}),
        SchemaType::Int32 => json!({"type": "int"}),
        SchemaType::Int64 => json!({"type": "long"}),
        SchemaType::Array(element) => json!({"type": "array", "items": type_of(element, namings, defined)}),
        SchemaType::Struct(members) => {
            let (namespace, name) = qualified(schema);
            let full_name = format!("{namespace}.{name}");
            if !defined.insert(full_name.clone()) {
                return union(schema, full_name.into());
            }
            let fields = members.iter().enumerate().map(|(index, member)| {
                let mut field =
                    json!({"name": member.name, "type": type_of(&member.schema, namings, defined)});
                if member.schema.optional || member.schema.default.is_some() {
                    field["default"] = member.schema.default.clone().into();
                }
                if schema.is_row() && !namings[index].aliases.is_empty() {
                    field["aliases"] = namings[index].aliases.clone().into();
                }
                field
            });
            json!({"type": "record", "name": name, "namespace": namespace, "fields": fields.collect::<Json>()})
        }
        plain => json!({"type": plain.connect_name()}),
    };
    let name = schema.name.as_deref().map(|name| ("connect.name", name.into()));
    schema.annotations().into_iter().chain(name).for_each(|(key, value)| own[key] = value);
    if let Some((precision, scale)) = schema.decimal() {
        own["logicalType"] = "decimal".into();
        own["precision"] = precision.unwrap_or(DEFAULT_PRECISION).into();
        own["scale"] = scale.into();
    }
    let is_bare = own.as_object().is_some_and(|entries| entries.len() == 1);
    union(schema, if is_bare { own["type"].take() } else { own })
}

fn union(schema: &Schema, own: Json) -> Json {
    match schema.null_branch() {
        _ if !schema.optional => own,
        0 => json!(["null", own]),
        _ => json!([own, "null"]),
    }
}

pub fn read(text: &str) -> Option<Version> {
    let whole: Json = serde_json::from_str(text).ok()?;
    let root = without_null(&whole);
    let namespace = root["namespace"].as_str().unwrap_or_default();
    let (namespace, name) =
        split_qualified(format!("{namespace}.{}", root["name"].as_str()?).trim_start_matches('.'));
    let mut types = root["fields"].as_array()?.iter().map(|field| without_null(&field["type"]));
    let is_row = |record: &&Json| record["name"].as_str().map(last_segment) == Some(ROW);
    let row = if name == ENVELOPE { types.find(is_row)? } else { root };

    let fields = row["fields"].as_array()?.iter().map(|field| {
        let aliases = field["aliases"].as_array().into_iter().flatten().filter_map(Json::as_str);
        let signature = signature(without_null(&field["type"]), &mut Map::new());
        Some(Field {
            name: field["name"].as_str()?.to_owned(),
            aliases: aliases.map(str::to_owned).collect(),
            is_optional: field["type"].is_array(),
            type_name: type_name(&signature),
            signature,
            ..Field::default()
        })
    });
    let version = Version {
        namespace,
        fields: fields.collect::<Option<_>>()?,
        layout: layout(&whole),
        labels: enum_labels(root),
        ..Version::default()
    };
    Some(version.with_note(root[NOTE_KEY].as_str()))
}

pub fn layout(schema: &Json) -> Json {
    let mut records = Map::new();
    let outermost = signature(schema, &mut records);
    json!([outermost, records])
}

fn without_null(schema: &Json) -> &Json {
    schema.as_array().and_then(|branches| branches.iter().find(|it| *it != "null")).unwrap_or(schema)
}

/// A type without what only describes it. A record is its name, and its fields go to `records`.
fn signature(schema: &Json, records: &mut Map<String, Json>) -> Json {
    if let Some(branches) = schema.as_array() {
        return branches.iter().map(|branch| signature(branch, records)).collect();
    }
    let name = last_segment(
        schema.as_str().or(schema["name"].as_str()).or(schema["type"].as_str()).unwrap_or_default(),
    );
    if let Some(fields) = schema["fields"].as_array() {
        let fields =
            fields.iter().map(|field| json!([field["name"], signature(&field["type"], records)])).collect();
        records.insert(name.to_owned(), fields);
        return signature(&name.into(), records);
    }
    let meaning =
        ["connect.name", "connect.type", "logicalType", "precision", "scale"].map(|key| &schema[key]);
    let items = schema.get("items").map(|items| signature(items, records));
    json!({"type": name, "meaning": meaning, "parameters": binding_parameters(schema), "items": items})
}

fn type_name(signature: &Json) -> String {
    let element =
        signature["items"].as_array().and_then(|branches| branches.iter().find(|it| it["type"] != "null"));
    match element {
        Some(element) => type_name(element) + "[]",
        None => signature["type"].as_str().unwrap_or_default().to_owned(),
    }
}
