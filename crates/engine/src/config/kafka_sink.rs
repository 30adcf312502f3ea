//! The settings of a Kafka sink.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::policy::TablePattern;
use walmask_sink::format::options::{Deletes, Encoding, Format, MessageOptions};
use walmask_sink::settings::{
    ExactlyOnce, FIXED_PROPERTIES, KafkaSettings, NewTopics, RegistrySettings, TopicTemplate,
};

use super::format::{self, DEFAULT_SERVER_NAME, SinkFormat};
use super::kafka_login;
use super::key::{Defaulted, Key, Required, key, keys};
use super::schema::{Keys, Property, merge, only_with, table};
use super::section::{Section, Setting};
use super::value_type::{Choice, Custom, Flag, List, Map, TEXT, TEXTS, Table, Text, WholeNumber};

/// `None` is walmask's own JSON.
const FORMATS: Choice<Option<Encoding>> = Choice(&[
    ("json", None),
    ("debezium", Some(Encoding::Json)),
    ("avro", Some(Encoding::Avro)),
    ("protobuf", Some(Encoding::Protobuf)),
    ("json-schema", Some(Encoding::JsonSchema)),
]);

keys! { KEYS:
    const BROKERS: Required<List<Text>> =
        key("brokers", "The brokers' hosts and ports.", TEXTS).required("\"127.0.0.1:9092\"");
    const TOPIC: Key<Text> = key(
        "topic",
        "A name with {schema}, {table} or {column.NAME} in it. By default {schema}.{table} under `server_name`.",
        TEXT,
    );
    const TOPICS: Key<Map<Text>> = key("topics", "For single tables, a topic in place of `topic`.", Map(TEXT));
    const DELIVERY: Defaulted<Choice<bool>> = key(
        "delivery",
        "Whether a crash may repeat messages. `exactly-once` uses Kafka's transactions.",
        Choice(&[("at-least-once", false), ("exactly-once", true)]),
    )
    .or(false);
    const TRANSACTIONAL_ID: Key<Text> = key(
        "transactional_id",
        "For `exactly-once`. It also names the checkpoint's topic. By default walmask-DATABASE-SLOT-SINK.",
        TEXT,
    );
    const FORMAT: Defaulted<Choice<Option<Encoding>>> =
        key("format", "How messages are written. The last three need a registry.", FORMATS).or(None);
    const FLATTEN: Key<Table> = format::flatten_key(&[format::FLATTEN_KEYS, FLATTEN_KEYS]);
    const TRUNCATES: Key<Flag> = key(
        "truncates",
        "Whether to send `t` events. By default on only for `json`, with neither compaction nor {column.NAME}.",
        Flag,
    );
    const TOMBSTONES: Key<Flag> = key(
        "tombstones",
        "Whether a message with no value follows a delete. By default on, but off with `flatten` unless its `deletes` is null.",
        Flag,
    );
    const PARTITIONS: Key<WholeNumber> = key(
        "partitions",
        "The number of partitions of a topic that walmask creates. By default the broker's.",
        WholeNumber(1, 100_000),
    );
    const REPLICATION: Key<WholeNumber> = key(
        "replication",
        "The replication factor of a topic that walmask creates. By default the broker's.",
        WholeNumber(1, 1000),
    );
    const CLEANUP_POLICY: Key<Choice<&str>> = key(
        "cleanup_policy",
        "The cleanup policy of a topic that walmask creates. By default the broker's.",
        Choice(&[("delete", "delete"), ("compact", "compact"), ("compact,delete", "compact,delete")]),
    );
    const ALLOW_KEY_COLLISIONS: Defaulted<Flag> =
        key("allow_key_collisions", "Allows a mask on a key column whose results can collide.", Flag).or(false);
    const PROPERTIES: Key<Map<Custom>> =
        key("properties", "Passed to librdkafka, under its names.", Map(Custom(|| json!({}))));
    const REGISTRY: Key<Table> =
        key("registry", "The schema registry, for `avro`, `protobuf` and `json-schema`.", Table(&[REGISTRY_KEYS]))
            .with_schema(|| json!({"dependencies": {USERNAME.name: [PASSWORD.name], PASSWORD.name: [USERNAME.name]}}));
}

keys! { FLATTEN_KEYS:
    const DELETES: Defaulted<Choice<Deletes>> =
        format::deletes_key(&[("tombstone", Deletes::Tombstone), ("rewrite", Deletes::Rewrite), ("drop", Deletes::Drop), ("null", Deletes::Null)])
            .or(Deletes::Tombstone);
}

keys! { REGISTRY_KEYS:
    const URLS: Required<List<Text>> =
        key("urls", "The registry's URLs, which are tried in turn.", TEXTS).required("[\"https://registry:8081\"]");
    const USERNAME: Key<Text> = key("username", "For basic authentication.", TEXT);
    const PASSWORD: Key<Text> = key("password", "For basic authentication.", TEXT);
    const CA_FILE: Key<Text> = key("ca_file", "A PEM file with the certificate authorities to trust.", TEXT);
    const MODE: Defaulted<Choice<bool>> =
        key("mode", "Whether walmask may add schemas.", Choice(&[("register", true), ("lookup", false)])).or(true);
}

/// `common` are the keys of every sink.
pub fn schema(common: Keys) -> Value {
    let with_envelope = FORMATS.names_where(Option::is_some);
    let with_registry = FORMATS.names_where(|encoding| encoding.and_then(Encoding::schema_type).is_some());
    let more = json!({
        "description": "Kafka topics.",
        "dependencies": merge(
            only_with(&[&format::DECIMAL, &FLATTEN, &format::KEY_COLUMN, &format::KEY_FORMAT], FORMAT.name(), &with_envelope),
            merge(
                only_with(&[&REGISTRY], FORMAT.name(), &with_registry),
                only_with(&[&TRANSACTIONAL_ID], DELIVERY.name(), &["exactly-once"]),
            ),
        ),
        "if": {"required": [FORMAT.name()], "properties": {FORMAT.name(): {"enum": with_registry}}},
        "then": {"required": [REGISTRY.name]},
    });
    let keys = [
        common,
        super::masking_key::SINK_KEYS,
        super::sinks::ARCHIVE_KEYS,
        KEYS,
        kafka_login::KEYS,
        format::KEYS,
        format::MESSAGE_KEY_KEYS,
    ];
    merge(table(&keys), more)
}

pub fn read(name: &str, sink: &mut Section<'_>) -> KafkaSettings {
    let server_name = format::SERVER_NAME.read(sink);
    let topic = TOPIC
        .parse(sink, TopicTemplate::parse)
        .unwrap_or_else(|| TopicTemplate::under(server_name.as_deref().unwrap_or(DEFAULT_SERVER_NAME)));
    let server_name = server_name.unwrap_or_else(|| topic.prefix().unwrap_or(DEFAULT_SERVER_NAME).to_owned());
    let overrides = read_overrides(sink, &topic);
    let topic = topic.with_overrides(overrides);
    let encoding = FORMAT.read(sink);
    let format = format::read(sink, SinkFormat { encoding, server_name, flatten: FLATTEN, deletes: DELETES });
    let format = format::with_keys(sink, format);
    let new_topics = read_new_topics(sink);
    let can_truncate = !new_topics.are_compacted() && topic.columns().is_empty();
    let truncates = format::truncates(sink, TRUNCATES, &format, can_truncate);
    if truncates && !can_truncate {
        let message = "a truncate has no key for a compacted topic, and no row to choose a topic by";
        let remedy = "remove `truncates`, or use neither compaction nor {column.NAME}";
        sink.report(Diagnostic::error(Code::BadValue, message, remedy).at(&sink.place));
    }
    let registry = format.schema_type().and_then(|_| {
        let registry = REGISTRY.required("{ urls = [\"https://registry:8081\"] }").get(sink)?;
        Some(read_registry(registry.section()))
    });
    if format.schema_type().is_none() {
        format::refuse(sink, &[&REGISTRY], "format = \"avro\", \"protobuf\" or \"json-schema\"");
    }
    let is_flat =
        matches!(&format, Format::Debezium(options) if options.flatten.is_some() && !options.has_null_rows());
    let tombstones = TOMBSTONES.read(sink).unwrap_or(!is_flat);
    let mut properties = read_properties(sink);
    KafkaSettings {
        name: name.to_owned(),
        place: sink.place.clone(),
        token_login: kafka_login::read(sink, &mut properties),
        properties,
        messages: MessageOptions { format, tombstones, truncates, route_columns: topic.columns() },
        exactly_once: read_delivery(sink),
        allows_key_collisions: ALLOW_KEY_COLLISIONS.read(sink),
        topic,
        new_topics,
        registry,
    }
}

fn read_overrides(sink: &mut Section<'_>, topic: &TopicTemplate) -> Vec<(TablePattern, TopicTemplate)> {
    let read = |table: &str, template: &str, place| {
        let (table, own) = (TablePattern::parse(table, place)?, TopicTemplate::parse(template)?);
        let (message, remedy) = match () {
            () if !table.is_literal() => {
                (format!("`{}` is not one table's name", table.text), "name each table")
            }
            () if own.columns() != topic.columns() => (
                format!("`{template}` routes by other columns than `topic`"),
                "give both the same {column.NAME}",
            ),
            () => return Ok((table, own)),
        };
        Err(Diagnostic::error(Code::BadValue, message, remedy))
    };
    let entries = TOPICS.entries(sink);
    entries
        .iter()
        .filter_map(|(table, own)| own.parse(|template| read(table, template, &own.place)))
        .collect()
}

fn read_delivery(sink: &mut Section<'_>) -> Option<ExactlyOnce> {
    if !DELIVERY.read(sink) {
        format::refuse(sink, &[&TRANSACTIONAL_ID], "delivery = \"exactly-once\"");
        return None;
    }
    let fits_a_topic = |id: &str| {
        (1..=ExactlyOnce::LONGEST_ID).contains(&id.len())
            && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
    };
    let id = TRANSACTIONAL_ID.get(sink);
    let expected = "up to 238 letters, digits, `.`, `_` and `-`";
    Some(ExactlyOnce { transactional_id: id.and_then(|id| id.text_where(expected, fits_a_topic)) })
}

fn read_new_topics(sink: &mut Section<'_>) -> NewTopics {
    NewTopics {
        partitions: PARTITIONS.read(sink),
        replication: REPLICATION.read(sink),
        cleanup_policy: CLEANUP_POLICY.read(sink),
    }
}

fn read_properties(sink: &mut Section<'_>) -> Result<BTreeMap<String, String>> {
    let mut properties = Vec::new();
    dotted_properties("", PROPERTIES.entries(sink), &mut properties);
    let brokers = BROKERS.find(sink)?;
    let place = brokers.place.clone();
    let brokers = brokers.list().iter().map(Setting::try_text).collect::<Result<Vec<_>>>()?.join(",");
    if brokers.trim_matches([',', ' ']).is_empty() {
        return Err(
            Diagnostic::error(Code::BadValue, "`brokers` is empty", "give a host and a port").at(&place)
        );
    }
    let properties = properties.into_iter().map(|(key, setting)| {
        let value = setting.try_scalar()?;
        check_property(&key, &value).unwrap_or_else(|problem| sink.report(problem.at(&setting.place)));
        let path = key.ends_with(".location").then(|| setting.path()).flatten().filter(|_| value != "probe");
        Ok((key, path.map_or(value, |path| path.to_string_lossy().into_owned())))
    });
    properties.chain([Ok(("bootstrap.servers".to_owned(), brokers))]).collect()
}

/// TOML reads `linger.ms = 5` as a table within a table.
fn dotted_properties<'a>(
    prefix: &str,
    entries: Vec<(String, Setting<'a>)>,
    out: &mut Vec<(String, Setting<'a>)>,
) {
    for (key, setting) in entries {
        let key = format!("{prefix}{}", key.trim().to_ascii_lowercase());
        if setting.is_table() {
            dotted_properties(&format!("{key}."), setting.section().named(), out);
        } else {
            out.push((key, setting));
        }
    }
}

fn check_property(key: &str, value: &str) -> Result<()> {
    // librdkafka also takes a topic's properties with this prefix.
    let name = key.strip_prefix("topic.").unwrap_or(key);
    match FIXED_PROPERTIES.iter().find(|(names, ..)| names.contains(&name)) {
        Some((_, safe, risk)) if !safe.iter().any(|safe| safe.eq_ignore_ascii_case(value)) => {
            Err(Diagnostic::error(
                Code::BadValue,
                format!("this `{key}` would {risk}"),
                "remove it from `properties`",
            ))
        }
        _ => Ok(()),
    }
}

fn read_registry(mut registry: Section<'_>) -> Result<RegistrySettings> {
    let ca_file = CA_FILE.path(&mut registry);
    let registers = MODE.read(&mut registry);
    let [username, password] = [USERNAME, PASSWORD].map(|key| key.get(&mut registry).map(|it| it.try_text()));
    let setting = URLS.find(&mut registry)?;
    let place = setting.place.clone();
    let listed = setting.list().iter().map(Setting::try_text).collect::<Result<Vec<_>>>()?.join(",");
    let urls: Vec<_> = listed.split(',').map(|url| url.trim().trim_end_matches('/').to_owned()).collect();
    let is_usable = |url: &String| {
        let uri = url.parse::<http::Uri>().ok().filter(|uri| uri.query().is_none() && !url.contains('@'));
        uri.is_some_and(|uri| matches!(uri.scheme_str(), Some("http" | "https")))
    };
    if !urls.iter().all(is_usable) {
        let remedy = "write each as http://host:port or https://host:port, with credentials in `username` and `password`";
        return Err(Diagnostic::error(Code::BadValue, "a registry's URL is malformed", remedy).at(&place));
    }
    let credentials = match (username.transpose()?, password.transpose()?) {
        (Some(username), Some(password)) => Some(format!("{username}:{password}")),
        (None, None) => None,
        _ => {
            let message = "the registry needs both `username` and `password`, or neither";
            return Err(Diagnostic::error(Code::MissingKey, message, "add the other one").at(&registry.place));
        }
    };
    Ok(RegistrySettings { urls, credentials, ca_file, registers })
}
