//! `walmask config-schema`, run by a real validator and compared with what the config's reader accepts.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use serde_json::{Value, json};
use walmask_core::diagnostic::Diagnostic;
use walmask_sdk::{ColumnType, Setup};

use crate::deploy::deployed_configs;
use crate::harness::manual::{load, read};
use crate::harness::{Running, python, walmask};
use crate::manual::documented_configs;

static SCHEMA: LazyLock<Value> =
    LazyLock::new(|| Running::start(&mut walmask(&["config-schema"])).wait().succeeded().json());
static EVERY_SETTING: LazyLock<Value> = LazyLock::new(|| parse(&read("tests/fixtures/every-setting.toml")));

const UNKNOWN: &str = "0000000000";

fn parse(config: &str) -> Value {
    toml::from_str(config).unwrap()
}

fn keys(table: &Value) -> BTreeSet<String> {
    table.as_object().unwrap().keys().cloned().collect()
}

fn texts(list: &Value) -> Vec<&str> {
    list.as_array().into_iter().flatten().map(|it| it.as_str().unwrap()).collect()
}

/// The names in a message that lists them after `lead`.
fn listed(message: &str, lead: &str) -> Option<BTreeSet<String>> {
    Some(message.split_once(lead)?.1.split('`').skip(1).step_by(2).map(str::to_owned).collect())
}

/// A table of the schema, with the JSON pointers of the tables in [`EVERY_SETTING`] that it describes.
type Table = (&'static Value, Vec<String>);

/// Walks the schema and [`EVERY_SETTING`] together.
fn find_tables(schema: &'static Value, pointer: String, found: &mut Vec<Table>) {
    let value = EVERY_SETTING.pointer(&pointer).unwrap();
    let schema = match schema["$ref"].as_str() {
        Some("#/definitions/sink") => {
            &SCHEMA["definitions"][format!("{}Sink", value["type"].as_str().unwrap())]
        }
        Some(link) => SCHEMA.pointer(&link[1..]).unwrap(),
        None => schema,
    };
    for index in 0..value.as_array().map_or(0, Vec::len) {
        find_tables(&schema["items"], format!("{pointer}/{index}"), found);
    }
    let Some(table) = value.as_object() else { return };
    for key in table.keys() {
        let own = schema["properties"].get(key).unwrap_or(&schema["additionalProperties"]);
        find_tables(own, format!("{pointer}/{key}"), found);
    }
    if schema["additionalProperties"] == false {
        match found.iter_mut().find(|(other, _)| std::ptr::eq(*other, schema)) {
            Some((_, pointers)) => pointers.push(pointer),
            None => found.push((schema, vec![pointer])),
        }
    }
}

static TABLES: LazyLock<Vec<Table>> = LazyLock::new(|| {
    let mut found = Vec::new();
    find_tables(&SCHEMA, String::new(), &mut found);
    found
});

struct Setting {
    key: &'static str,
    schema: &'static Value,
    is_required: bool,
    /// The table of [`EVERY_SETTING`] that has it.
    table: &'static str,
}

fn settings() -> Vec<Setting> {
    let mut settings = Vec::new();
    for (parent, tables) in &*TABLES {
        for (key, schema) in parent["properties"].as_object().unwrap() {
            let table = tables.iter().find(|it| EVERY_SETTING.pointer(it).unwrap().get(key).is_some());
            settings.push(Setting {
                key,
                schema,
                is_required: texts(&parent["required"]).contains(&key.as_str()),
                table: table.unwrap_or_else(|| panic!("every-setting.toml lacks `{key}` in {tables:?}")),
            });
        }
    }
    settings
}

/// [`EVERY_SETTING`] with one key changed, or removed by `null`.
fn with(table: &str, key: &str, value: Value) -> Value {
    let mut config = EVERY_SETTING.clone();
    let table = config.pointer_mut(table).unwrap().as_object_mut().unwrap();
    table.insert(key.to_owned(), value);
    table.retain(|_, value| !value.is_null());
    config
}

fn reader_s_problems(config: &Value) -> Vec<Diagnostic> {
    load(&toml::to_string(config).unwrap()).err().map(|failure| failure.0).unwrap_or_default()
}

fn validator_s_faults(configs: &[Value]) -> Vec<Vec<String>> {
    let input = json!([*SCHEMA, configs]).to_string();
    let outcome = Running::with_input(&mut python::script_in("schema", "validate.py"), input).wait();
    let faults: Vec<_> = serde_json::from_value(outcome.succeeded().json()).unwrap();
    assert_eq!(faults.len(), configs.len());
    faults
}

#[test]
fn the_checked_in_schema_is_the_generated_one() {
    let printed = Running::start(&mut walmask(&["config-schema"])).wait().succeeded().stdout;
    assert!(
        printed == read("config.schema.json"),
        "config.schema.json is out of date; run `cargo run -- config-schema > config.schema.json`"
    );
}

/// A key could be declared and never read, or declared for one table and read from another.
#[test]
fn each_table_has_the_keys_that_the_reader_knows() {
    assert_eq!(SCHEMA.to_string().matches(r#""additionalProperties":false"#).count(), TABLES.len());
    for (schema, tables) in &*TABLES {
        let known = tables.iter().flat_map(|table| {
            let problems = reader_s_problems(&with(table, UNKNOWN, json!(1)));
            problems.iter().find_map(|it| listed(&it.remedy, "the keys here are")).expect(table)
        });
        assert_eq!(keys(&schema["properties"]), known.collect(), "{tables:?}");
    }
}

#[test]
fn it_requires_the_keys_that_the_reader_does() {
    // Only some formats need a registry, and an entry that only keeps paths needs no mask.
    let depends = |it: &Setting| it.key == "registry" || (it.table, it.key) == ("/rules/0/mask/0", "with");
    for Setting { key, is_required, table, .. } in settings().into_iter().filter(|it| !depends(it)) {
        let problems = reader_s_problems(&with(table, key, Value::Null));
        let is_missed = problems.iter().any(|problem| problem.message.ends_with(&format!("has no `{key}`")));
        assert_eq!(is_required, is_missed, "{table}/{key}");
    }
}

#[test]
fn it_offers_the_standard_masks_and_their_options() {
    let names: Vec<_> = walmask_std::MASKS.iter().map(|mask| mask.name).collect();
    let entry = &SCHEMA["definitions"]["maskEntry"]["properties"];
    assert_eq!(texts(&entry["with"]["anyOf"][0]["enum"]), names);

    let mut options = BTreeSet::new();
    for column in ["text", "integer", "date"].map(|name| vec![name.parse::<ColumnType>().unwrap()]) {
        for mask in walmask_std::MASKS {
            let setup = Setup::new(&json!({UNKNOWN: 1}).to_string(), column.clone(), column.clone()).unwrap();
            let refusal = mask.bind(setup).err().unwrap().to_string();
            options.extend(listed(&refusal, "its options are").unwrap_or_default());
        }
    }
    assert_eq!(keys(&entry["options"]["properties"]), options);
}

/// Only a flag cannot come from a variable.
fn from_variables(value: &Value) -> Value {
    match value {
        Value::Object(table) => table.iter().map(|(key, item)| (key.clone(), from_variables(item))).collect(),
        Value::Array(items) => items.iter().map(from_variables).collect(),
        Value::Bool(_) => value.clone(),
        _ => json!("${SETTING}"),
    }
}

#[test]
fn the_configs_of_the_manual_and_of_deploy_are_valid_and_so_are_variables_and_defaults() {
    assert_eq!(reader_s_problems(&EVERY_SETTING), []);
    let mut configs = vec![EVERY_SETTING.clone(), from_variables(&EVERY_SETTING)];
    configs.push(json!({"rules": EVERY_SETTING["rules"]}));
    configs.extend(documented_configs().iter().map(|config| json!(config)));
    configs.extend(deployed_configs().iter().map(|config| parse(config)));
    // The keys beside `format` and `delivery` need the value that they have.
    for Setting { key, schema, table, .. } in
        settings().into_iter().filter(|it| !["format", "delivery"].contains(&it.key))
    {
        configs.extend(schema.get("default").map(|default| with(table, key, default.clone())));
    }

    for (config, faults) in configs.iter().zip(validator_s_faults(&configs)) {
        assert!(faults.is_empty(), "{config}: {faults:#?}");
    }
}

#[test]
fn what_the_reader_refuses_is_invalid() {
    let mut edits = vec![
        ("", "sorce", json!({})),
        ("/source", "slot", json!("My Slot")),
        ("/source", "snapshot", json!("always")),
        ("/source", "copy_connections", json!(1.5)),
        ("/source", "password_command", json!([])),
        ("/masking", "key", json!("short")),
        ("/masking", "threads", json!("many")),
        ("/http", "token", json!("short")),
        ("/http", "hosts", json!(["https://walmask.internal"])),
        ("/copy", "retries", json!(-1)),
        ("/plugins", "a.b", json!({"path": "a.wasm"})),
        ("/plugins/acme", "sha256", json!("abc")),
        ("/rules/0", "keep", json!([1])),
        ("/rules/0", "optional", json!("${FLAG}")),
        ("/rules/0/mask/0", "columns", json!([])),
        ("/rules/0/mask/0", "with", Value::Null),
        ("/sinks/0", "tombstones", json!(true)),
        ("/sinks/0/watermark", "columns", json!([])),
        ("/sinks/1", "type", json!("pulsar")),
        ("/sinks/1", "name", json!("../up")),
        ("/sinks/1", "brokers", json!("kafka:9092")),
        ("/sinks/1", "format", Value::Null),
        ("/sinks/1", "delimiter", json!("||")),
        ("/sinks/1", "text_columns", json!(["total"])),
        ("/sinks/1", "flatten", json!(true)),
        ("/sinks/1", "s3", json!({})),
        ("/sinks/4", "format", json!("json")),
        ("/sinks/4", "registry", Value::Null),
        ("/sinks/4/registry", "password", Value::Null),
    ];
    for Setting { key, table, schema, .. } in settings() {
        let takes_a_flag = schema["type"].to_string().contains("boolean");
        edits.push((table, key, if takes_a_flag { json!(1) } else { json!(true) }));
    }
    let configs: Vec<_> = edits.iter().map(|(table, key, value)| with(table, key, value.clone())).collect();

    for ((edit, config), faults) in edits.iter().zip(&configs).zip(validator_s_faults(&configs)) {
        assert!(!reader_s_problems(config).is_empty(), "the reader takes {edit:?}");
        assert!(!faults.is_empty(), "the schema allows {edit:?}");
    }
}
