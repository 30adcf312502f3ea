//! The connector's slot, topics and converters.

use super::connector::Connector;
use super::draft::{Draft, Section};

/// Settings, with the value that says what walmask does anyway.
const AS_IT_IS: [(&str, &str); 10] = [
    ("plugin.name", "pgoutput"),
    ("tasks.max", "1"),
    ("time.precision.mode", "adaptive"),
    ("binary.handling.mode", "bytes"),
    ("hstore.handling.mode", "json"),
    ("interval.handling.mode", "numeric"),
    ("provide.transaction.metadata", "false"),
    ("transaction.boundary", "poll"),
    ("snapshot.mode", "initial"),
    ("slot.drop.on.stop", "false"),
];

const FORMATS: [(&str, &str); 4] = [
    ("org.apache.kafka.connect.json.JsonConverter", "debezium"),
    ("io.confluent.connect.avro.AvroConverter", "avro"),
    ("io.confluent.connect.protobuf.ProtobufConverter", "protobuf"),
    ("io.confluent.connect.json.JsonSchemaConverter", "json-schema"),
];

/// The key converters that need no registry, each with its `key_format`.
const PLAIN_KEYS: [(&str, &str); 3] = [
    ("org.apache.kafka.connect.storage.StringConverter", "string"),
    ("org.apache.kafka.connect.converters.IntegerConverter", "int32"),
    ("org.apache.kafka.connect.converters.LongConverter", "int64"),
];

pub fn carry_source(connector: &mut Connector, draft: &mut Draft) {
    for (key, value) in AS_IT_IS {
        connector.choose(key, &[(value, ())]);
    }
    let [_, user, host, port, database, _] = [
        "name",
        "database.user",
        "database.hostname",
        "database.port",
        "database.dbname",
        "database.password",
    ]
    .map(|key| connector.take(key));
    let (user, port) =
        (user.map(|user| format!("{user}:…@")).unwrap_or_default(), port.unwrap_or("5432".into()));
    draft.origin =
        host.map(|host| format!("postgres://{user}{host}:{port}/{}", database.unwrap_or_default()));
    if connector.flag("include.unknown.datatypes") != Some(true) {
        let what = "is off, but walmask also sends composites and other types that Debezium left out";
        connector.note(
            "include.unknown.datatypes",
            what,
            "look for those in `walmask check`, and `omit` them",
        );
    }
    // The publication may have row filters and column lists that hide data.
    for (key, own, default) in
        [("slot.name", "slot", "debezium"), ("publication.name", "publication", "dbz_publication")]
    {
        draft.source.set_text(own, connector.take(key).as_deref().unwrap_or(default));
    }
    if connector.choose("snapshot.mode", &[("never", ()), ("no_data", ())]).is_some() {
        draft.source.set_text("snapshot", "never");
    }
}

pub fn carry_sink(connector: &mut Connector, draft: &mut Draft, prefix: &str) {
    let sink = &mut draft.sink;
    sink.set_text("type", "kafka").set("brokers", "\"${KAFKA_BROKERS}\"");
    if let Some(brokers) = connector.take("producer.override.bootstrap.servers") {
        sink.set_text("brokers", &brokers);
    }
    sink.set_text("server_name", prefix);
    carry_converters(connector, sink);
    match connector.choose("exactly.once.support", &[("required", true), ("requested", false)]) {
        Some(true) => {
            sink.set_text("delivery", "exactly-once");
        }
        Some(false) => connector.note(
            "exactly.once.support",
            "leaves the choice to the worker, which is taken to deliver at least once",
            "set delivery = \"exactly-once\" if the worker has `exactly.once.source.support` enabled",
        ),
        None => {}
    }
    let modes = ["precise", "string", "double"].map(|mode| (mode, mode));
    if let Some(mode) = connector.choose("decimal.handling.mode", &modes) {
        sink.set_text("decimal", mode);
    }
    for (key, own) in [("partitions", "partitions"), ("replication.factor", "replication")] {
        let count =
            connector.take(&format!("topic.creation.default.{key}")).and_then(|it| it.parse::<u16>().ok());
        count.map(|count| sink.set(own, count));
    }
    let policies = ["delete", "compact", "compact,delete"].map(|policy| (policy, policy));
    if let Some(policy) = connector.choose("topic.creation.default.cleanup.policy", &policies) {
        sink.set_text("cleanup_policy", policy);
    }
    let codecs = ["gzip", "snappy", "lz4", "zstd"].map(|codec| (codec, codec));
    if let Some(codec) = connector.choose("producer.override.compression.type", &codecs) {
        sink.set("properties", format!("{{ \"compression.type\" = \"{codec}\" }}"));
    }
}

fn carry_converters(connector: &mut Connector, sink: &mut Section) {
    let format = connector.choose("value.converter", &FORMATS);
    if connector.has("value.converter") {
        connector.take("value.converter");
        connector.refuse("value.converter", "walmask does not know what this converter writes");
    } else if format.is_none() {
        let what = "is the worker's, which is taken to be JSON";
        connector.note("value.converter", what, "check `format` and `schemas` against the worker's settings");
    }
    let format = format.unwrap_or("debezium");
    sink.set_text("format", format);
    if format == "debezium" {
        let schemas = connector.flag("value.converter.schemas.enable").unwrap_or(true);
        sink.set("schemas", schemas);
        return carry_key_converter(connector, sink, format, Some(schemas));
    }
    carry_key_converter(connector, sink, format, None);

    let mut registry = Section::default();
    let urls = connector.take_list("value.converter.schema.registry.url");
    connector.choose("key.converter.schema.registry.url", &[(&urls.join(","), ())]);
    let has_secret = urls.iter().any(|url| url.contains('@'));
    registry.set("urls", "[\"${REGISTRY_URL}\"]").set_list("urls", if has_secret { &[] } else { &urls });
    let credentials = connector.take("value.converter.basic.auth.user.info");
    if credentials.is_some() || has_secret {
        registry.set("username", "\"${REGISTRY_USERNAME}\"").set("password", "\"${REGISTRY_PASSWORD}\"");
        ["key.converter.basic.auth.", "value.converter.basic.auth."]
            .into_iter()
            .for_each(|it| connector.discard_under(it));
    }
    if connector.flag("value.converter.auto.register.schemas") == Some(false) {
        registry.set_text("mode", "lookup");
    }
    sink.set("registry", registry.inline());
}

/// `value_schemas` is the values' `schemas`, if they are JSON.
fn carry_key_converter(
    connector: &mut Connector,
    sink: &mut Section,
    format: &str,
    value_schemas: Option<bool>,
) {
    let schemas = connector.flag("key.converter.schemas.enable");
    if let Some(key_format) = connector.choose("key.converter", &PLAIN_KEYS) {
        sink.set_text("key_format", key_format);
        return;
    }
    let schemas = match connector.choose("key.converter", &FORMATS) {
        // A converter that the connector names takes none of the worker's settings.
        Some("debezium") => schemas.or(Some(true)),
        Some(own) if own == format => None,
        Some(_) => {
            return connector.skip("key.converter", "check the consumers, which get keys like the values");
        }
        None if connector.take("key.converter").is_some() => {
            return connector.refuse("key.converter", "walmask does not know what this converter writes");
        }
        None => value_schemas.and(schemas),
    };
    if let Some(schemas) = schemas.filter(|_| schemas != value_schemas) {
        sink.set_text("key_format", if schemas { "json-with-schema" } else { "json" });
    }
}
