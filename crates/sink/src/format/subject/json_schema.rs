//! JSON Schema, draft 7, for the JSON that Connect's converter writes.

use serde_json::{Map, Value as Json, json};

use super::column_note::NOTE_KEY;
use super::identifier::split_qualified;
use super::version::{Field, Source, Version, binding_parameters, enum_labels};
use crate::format::connect::{ENVELOPE, Form, Schema, SchemaType};

/// Marks the property of a column that is no longer sent.
const RETIRED: &str = "deprecated";
const INDEX: &str = "connect.index";
const PARAMETERS: &str = "connect.parameters";
/// The keywords that change neither which values are valid nor what they mean.
const DESCRIPTIVE: [&str; 9] = [
    "$schema",
    "description",
    "default",
    "connect.default",
    "connect.doc",
    "connect.version",
    INDEX,
    PARAMETERS,
    NOTE_KEY,
];

/// Accepts all that `latest` did, as far as the columns' types allow.
pub fn write(schema: &mut Schema, latest: Option<&Version>, note: Option<&str>) -> String {
    let earlier = match latest.map(|it| &it.source) {
        Some(Source::JsonSchema(root)) => root,
        _ => &Json::Null,
    };
    let mut root = type_of(schema, earlier);
    root["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    note.inspect(|&note| root[NOTE_KEY] = note.into());
    root.to_string()
}

/// `earlier` is what the latest version has in this place, or null.
fn type_of(schema: &mut Schema, earlier: &Json) -> Json {
    let mut own = match &mut schema.kind {
        plain @ (SchemaType::Boolean | SchemaType::String) => json!({"type": plain.connect_name()}),
        integer @ (SchemaType::Int16 | SchemaType::Int32 | SchemaType::Int64) => {
            json!({"type": "integer", "connect.type": integer.connect_name()})
        }
        SchemaType::Float => json!({"type": "number", "connect.type": "float32"}),
        SchemaType::Double => json!({"type": "number", "connect.type": "float64"}),
        SchemaType::Bytes => json!({"type": "string", "connect.type": "bytes"}),
        SchemaType::Array(element) => {
            json!({"type": "array", "items": type_of(element, &main_branch(earlier)["items"])})
        }
        SchemaType::Struct(members) => {
            let earlier = main_branch(earlier);
            let live = members
                .iter_mut()
                .map(|it| (it.name.clone(), type_of(&mut it.schema, &earlier["properties"][&it.name])));
            object(live.collect(), earlier)
        }
    };
    let title = schema.name.as_deref().map(|name| ("title", name.into()));
    schema.annotations().into_iter().chain(title).for_each(|(key, value)| own[key] = value);

    // walmask 0.1.0 allowed these strings beside a number. Connect reads that as a struct, but it cannot be undone.
    let is_float = matches!(schema.kind, SchemaType::Float | SchemaType::Double);
    let non_finite = branches(earlier).iter().find(|it| is_float && it["enum"][0] == "NaN").cloned();
    if is_float && non_finite.is_none() {
        schema.form = Form::Finite;
    }
    match (schema.optional.then(|| json!({"type": "null"})), non_finite) {
        (None, None) => own,
        (null, non_finite) => {
            let choices: Json = [null, Some(own), non_finite].into_iter().flatten().collect();
            json!({"oneOf": choices})
        }
    }
}

/// Registries allow a new property only if the old schema allowed no others, and such a schema may lose none.
fn object(mut properties: Vec<(String, Json)>, earlier: &Json) -> Json {
    let is_closed = earlier["type"] != "object" || earlier["additionalProperties"] == false;
    for (name, property) in earlier["properties"].as_object().into_iter().flatten() {
        if property.is_object() && properties.iter().all(|(live, _)| live != name) {
            properties.push((name.clone(), retired(property)));
        }
    }
    let properties = properties.into_iter().enumerate().map(|(index, (name, mut property))| {
        property[INDEX] = index.into();
        (name, property)
    });
    let mut object = json!({"type": "object", "properties": properties.collect::<Json>()});
    // Confluent's converter leaves its objects open, and closing one is refused.
    if is_closed {
        object["additionalProperties"] = false.into();
    }
    object
}

/// Connect takes a missing property for null, which must then be allowed.
fn retired(property: &Json) -> Json {
    let mut choices = branches(property).to_vec();
    choices.iter_mut().for_each(forget_labels);
    if choices.iter().all(|choice| choice["type"] != "null") {
        choices.insert(0, json!({"type": "null"}));
    }
    json!({"oneOf": choices, RETIRED: true})
}

/// The column may be gone because a rule now hides it.
fn forget_labels(schema: &mut Json) {
    schema.get_mut(PARAMETERS).and_then(Json::as_object_mut).and_then(|it| it.remove("allowed"));
    schema.get_mut("items").into_iter().for_each(forget_labels);
    schema.get_mut("oneOf").and_then(Json::as_array_mut).into_iter().flatten().for_each(forget_labels);
}

fn branches(schema: &Json) -> &[Json] {
    schema["oneOf"].as_array().map_or(std::slice::from_ref(schema), Vec::as_slice)
}

fn main_branch(schema: &Json) -> &Json {
    branches(schema).iter().find(|branch| branch["type"] != "null").unwrap_or(schema)
}

pub fn read(text: &str) -> Option<Version> {
    let root: Json = serde_json::from_str(text).ok()?;
    let (namespace, name) = split_qualified(main_branch(&root)["title"].as_str().unwrap_or_default());
    let row = main_branch(if name == ENVELOPE { &root["properties"]["after"] } else { &root });
    let mut properties: Vec<_> = live_properties(row)?.collect();
    properties.sort_by_key(|(_, property)| property[INDEX].as_u64());
    let fields = properties.into_iter().map(|(name, property)| Field {
        name: name.clone(),
        signature: signature(main_branch(property)),
        is_optional: branches(property).iter().any(|branch| branch["type"] == "null"),
        type_name: type_name(property),
        ..Field::default()
    });
    let version = Version {
        namespace,
        fields: fields.collect(),
        layout: signature(&root),
        labels: enum_labels(&root),
        ..Version::default()
    };
    Some(Version { source: Source::JsonSchema(root.clone()), ..version }.with_note(root[NOTE_KEY].as_str()))
}

fn live_properties(object: &Json) -> Option<impl Iterator<Item = (&String, &Json)>> {
    Some(object["properties"].as_object()?.iter().filter(|(_, property)| property[RETIRED] != true))
}

pub fn signature(schema: &Json) -> Json {
    let Some(keywords) = schema.as_object() else { return schema.clone() };
    let mut kept = Map::from_iter([(PARAMETERS.to_owned(), binding_parameters(schema))]);
    for (keyword, value) in keywords.iter().filter(|(keyword, _)| !DESCRIPTIVE.contains(&keyword.as_str())) {
        let value = match keyword.as_str() {
            "items" => signature(value),
            "oneOf" => branches(schema).iter().map(signature).collect(),
            "properties" => live_properties(schema)
                .into_iter()
                .flatten()
                .map(|(name, it)| (name, signature(it)))
                .collect(),
            _ => value.clone(),
        };
        kept.insert(keyword.clone(), value);
    }
    kept.into()
}

fn type_name(schema: &Json) -> String {
    let own = main_branch(schema);
    match own.get("items") {
        Some(items) => type_name(items) + "[]",
        None => own["type"].as_str().unwrap_or_default().to_owned(),
    }
}
