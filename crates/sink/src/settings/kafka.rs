//! The settings of a Kafka sink.

use std::collections::BTreeMap;
use std::path::PathBuf;

use walmask_core::diagnostic::{Diagnostic, Place, Result};

use super::kafka_login::TokenLogin;
use super::topic::TopicTemplate;
use crate::SinkContext;
use crate::format::options::{MessageOptions, push_topic_text};

/// What delivery depends on: each property's names, the values that keep the promise, and what others would risk.
/// The first name is set to the first value.
pub const FIXED_PROPERTIES: [(&[&str], &[&str], &str); 9] = [
    (&["acks", "request.required.acks"], &["all", "-1"], "lose changes with a broker"),
    (&["enable.idempotence"], &["true", "t", "1"], "reorder a key's changes"),
    (&["enable.gapless.guarantee"], &["true", "t", "1"], "let a change overtake one that failed"),
    (&["message.timeout.ms", "delivery.timeout.ms"], &["0"], "let a change overtake one that timed out"),
    (&["delivery.report.only.error"], &["false", "f", "0"], "hide the delivery reports"),
    (&["partitioner"], &["murmur2_random", "murmur2"], "move keys between partitions"),
    (&["transactional.id"], &[], "contradict `delivery` and `transactional_id`"),
    (&["test.mock.num.brokers"], &[], "send changes to no real broker"),
    (&["bootstrap.servers", "metadata.broker.list"], &[], "contradict `brokers`"),
];

#[derive(Clone)]
pub struct KafkaSettings {
    pub name: String,
    pub place: Place,
    /// librdkafka's, with the brokers. An error here is one that only the commands that connect have to mind.
    pub properties: Result<BTreeMap<String, String>>,
    pub token_login: Result<Option<TokenLogin>>,
    pub topic: TopicTemplate,
    pub messages: MessageOptions,
    pub new_topics: NewTopics,
    pub exactly_once: Option<ExactlyOnce>,
    pub allows_key_collisions: bool,
    pub registry: Option<Result<RegistrySettings>>,
}

impl KafkaSettings {
    /// Whether the two would fence each other. Default ids differ, since they have the sinks' names.
    pub fn shares_transactional_id(&self, other: &Self) -> bool {
        let id = |sink: &Self| sink.exactly_once.as_ref()?.transactional_id.clone();
        id(self).is_some()
            && id(self) == id(other)
            && self.brokers().any(|own| other.brokers().any(|it| it == own))
    }

    pub(super) fn brokers(&self) -> impl Iterator<Item = &str> {
        let list = self.properties.iter().filter_map(|it| it.get("bootstrap.servers"));
        list.flat_map(|list| list.split(',').map(str::trim))
    }
}

#[derive(Clone)]
pub struct ExactlyOnce {
    pub transactional_id: Option<String>,
}

impl ExactlyOnce {
    /// With room for `.checkpoint` in a topic's name.
    pub const LONGEST_ID: usize = 238;

    /// The default starts like the topics, which tells apart the pipelines of staging and production.
    pub fn transactional_id(&self, sink: &KafkaSettings, context: SinkContext<'_>) -> String {
        self.transactional_id.clone().unwrap_or_else(|| {
            let mut id = String::new();
            let prefix = sink.topic.prefix().unwrap_or("walmask");
            push_topic_text(
                &format!("{prefix}-{}-{}-{}", context.database, context.slot, sink.name),
                &mut id,
            );
            id
        })
    }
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
    /// What keeps it from connecting.
    pub(super) fn deferred_problems(&self) -> impl Iterator<Item = &Diagnostic> {
        self.properties
            .as_ref()
            .err()
            .into_iter()
            .chain(self.token_login.as_ref().err())
            .chain(self.registry.iter().filter_map(|it| it.as_ref().err()))
    }
}

impl NewTopics {
    pub(crate) fn are_defaults(&self) -> bool {
        self.partitions.is_none() && self.replication.is_none() && self.cleanup_policy.is_none()
    }

    pub fn are_compacted(&self) -> bool {
        self.cleanup_policy.is_some_and(|policy| policy.starts_with("compact"))
    }
}
