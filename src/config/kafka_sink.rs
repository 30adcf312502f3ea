use std::collections::BTreeMap;
use std::path::PathBuf;

use super::format::{self, DEFAULT_SERVER_NAME, Defaults};
use super::section::{Section, Setting};
use super::topic::TopicTemplate;
use crate::diagnostic::{Code, Diagnostic, Place, Result};
use crate::format::options::{Format, MessageOptions};

/// What delivery depends on: each property's names, the values that keep the promise, and what others would risk.
/// The first name is set to the first value.
pub const FIXED_PROPERTIES: [(&[&str], &[&str], &str); 9] = [
    (&["acks", "request.required.acks"], &["all", "-1"], "lose changes with a broker"),
    (&["enable.idempotence"], &["true", "t", "1"], "reorder a key's changes"),
    (&["enable.gapless.guarantee"], &["true", "t", "1"], "let a change overtake one that failed"),
    (&["message.timeout.ms", "delivery.timeout.ms"], &["0"], "let a change overtake one that timed out"),
    (&["delivery.report.only.error"], &["false", "f", "0"], "hide the delivery reports"),
    (&["partitioner"], &["murmur2_random", "murmur2"], "move keys between partitions"),
    (&["transactional.id"], &[], "need transactions, which walmask does not use"),
    (&["test.mock.num.brokers"], &[], "send changes to no real broker"),
    (&["bootstrap.servers", "metadata.broker.list"], &[], "contradict `brokers`"),
];

#[derive(Clone)]
pub struct KafkaSettings {
    pub name: String,
    pub place: Place,
    /// librdkafka's, with the brokers. An error here is one that only the commands that connect have to mind.
    pub properties: Result<BTreeMap<String, String>>,
    pub topic: TopicTemplate,
    pub messages: MessageOptions,
    pub new_topics: NewTopics,
    pub allows_key_collisions: bool,
    pub registry: Option<Result<RegistrySettings>>,
}

/// What is `None` is left to the broker.
#[derive(Clone)]
pub struct NewTopics {
    pub partitions: Option<i32>,
    pub replication: Option<i32>,
    pub cleanup_policy: Option<&'static str>,
}

#[derive(Clone)]
pub struct RegistrySettings {
    pub urls: Vec<String>,
    /// `user:password`.
    pub credentials: Option<String>,
    pub ca_file: Option<PathBuf>,
    /// Whether it may add schemas, and does not just look them up.
    pub registers: bool,
}

impl KafkaSettings {
    pub(super) fn read(name: &str, sink: &mut Section<'_>) -> Self {
        let server_name = format::server_name(sink);
        let topic = (sink.get("topic").and_then(|topic| topic.parse(TopicTemplate::parse)))
            .unwrap_or_else(|| TopicTemplate::under(server_name.as_deref().unwrap_or(DEFAULT_SERVER_NAME)));
        let server_name =
            server_name.unwrap_or_else(|| topic.prefix().unwrap_or(DEFAULT_SERVER_NAME).to_owned());
        let format = format::read(sink, Defaults { is_kafka: true, server_name });
        let new_topics = NewTopics::read(sink);
        let has_room = !new_topics.are_compacted() && topic.columns().is_empty();
        let truncates = format::truncates(sink, &format, has_room);
        if truncates && !has_room {
            let message = "a truncate has no key for a compacted topic, and no row to choose a topic by";
            let remedy = "remove `truncates`, or use neither compaction nor {column.NAME}";
            sink.report(Diagnostic::error(Code::BadValue, message, remedy).at(&sink.place));
        }
        let registry = format.schema_type().and_then(|_| {
            let registry = sink.require("registry", "{ urls = [\"https://registry:8081\"] }")?;
            Some(RegistrySettings::read(registry.section()))
        });
        if format.schema_type().is_none() {
            format::refuse(sink, "registry", "format = \"avro\", \"protobuf\" or \"json-schema\"");
        }
        let is_flat = matches!(&format, Format::Debezium(options) if options.flatten.is_some());
        let tombstones = sink.get("tombstones").and_then(|it| it.flag()).unwrap_or(!is_flat);
        Self {
            name: name.to_owned(),
            place: sink.place.clone(),
            properties: read_properties(sink),
            messages: MessageOptions { format, tombstones, truncates, route_columns: topic.columns() },
            allows_key_collisions: sink.get("allow_key_collisions").and_then(|it| it.flag()).unwrap_or(false),
            topic,
            new_topics,
            registry,
        }
    }

    /// What keeps it from connecting.
    pub fn deferred_problems(&self) -> impl Iterator<Item = &Diagnostic> {
        self.properties
            .as_ref()
            .err()
            .into_iter()
            .chain(self.registry.iter().filter_map(|it| it.as_ref().err()))
    }
}

impl NewTopics {
    fn read(sink: &mut Section<'_>) -> Self {
        let policies = ["delete", "compact", "compact,delete"].map(|policy| (policy, policy));
        let mut count = |key, most| sink.get(key).and_then(|it| it.whole_number(1..=most));
        Self {
            partitions: count("partitions", 100_000),
            replication: count("replication", 1000),
            cleanup_policy: sink.get("cleanup_policy").and_then(|policy| policy.choice(&policies)),
        }
    }

    pub fn are_defaults(&self) -> bool {
        self.partitions.is_none() && self.replication.is_none() && self.cleanup_policy.is_none()
    }

    pub fn are_compacted(&self) -> bool {
        self.cleanup_policy.is_some_and(|policy| policy.starts_with("compact"))
    }
}

fn read_properties(sink: &mut Section<'_>) -> Result<BTreeMap<String, String>> {
    let mut properties = Vec::new();
    flatten_keys("", sink.section("properties"), &mut properties);
    let brokers = sink.find("brokers", "\"127.0.0.1:9092\"")?;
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
fn flatten_keys<'a>(prefix: &str, section: Section<'a>, out: &mut Vec<(String, Setting<'a>)>) {
    for (key, setting) in section.named() {
        let key = format!("{prefix}{}", key.trim().to_ascii_lowercase());
        if setting.is_table() {
            flatten_keys(&format!("{key}."), setting.section(), out);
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

impl RegistrySettings {
    fn read(mut registry: Section<'_>) -> Result<Self> {
        let ca_file = registry.get("ca_file").and_then(|it| it.path());
        let modes = [("register", true), ("lookup", false)];
        let registers = registry.get("mode").and_then(|it| it.choice(&modes)).unwrap_or(true);
        let [username, password] =
            ["username", "password"].map(|key| registry.get(key).map(|it| it.try_text()));
        let setting = registry.find("urls", "[\"https://registry:8081\"]")?;
        let place = setting.place.clone();
        let listed = setting.list().iter().map(Setting::try_text).collect::<Result<Vec<_>>>()?.join(",");
        let urls: Vec<_> = listed.split(',').map(|url| url.trim().trim_end_matches('/').to_owned()).collect();
        let is_usable = |url: &String| {
            let uri =
                url.parse::<ureq::http::Uri>().ok().filter(|uri| uri.query().is_none() && !url.contains('@'));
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
                return Err(
                    Diagnostic::error(Code::MissingKey, message, "add the other one").at(&registry.place)
                );
            }
        };
        Ok(Self { urls, credentials, ca_file, registers })
    }
}
