//! Makes sure that topics exist before anything is sent to them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rdkafka::admin::{NewTopic, TopicReplication};
use rdkafka::types::RDKafkaErrorCode as Error;
use walmask_core::diagnostic::{Result, Severity};

use super::admin::Admin;
use super::client::Connector;
use super::errors;
use super::producer::{MessageTarget, Producer};
use super::reader::Reader;
use crate::settings::NewTopics;

/// How long a new topic may take to be known to every broker.
const PROPAGATION_TIMEOUT: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(10);
const BROKERS_CHOICE: i32 = -1;
/// After these, a broker may still create a topic by itself. A request times out where there is no controller to ask.
const NOT_ALLOWED: [Error; 5] = [
    Error::TopicAuthorizationFailed,
    Error::ClusterAuthorizationFailed,
    Error::UnsupportedFeature,
    Error::UnsupportedVersion,
    Error::OperationTimedOut,
];

pub struct Topics {
    settings: NewTopics,
    admin: Arc<Admin>,
    known: BTreeSet<String>,
    /// Those that were there at first, each with the number of its partitions.
    pub listed: Vec<(String, i32)>,
}

/// The number of a new topic's partitions, and its settings.
type Layout<'a> = (Option<i32>, &'a [(&'a str, &'a str)]);

impl Topics {
    pub fn list(producer: &Producer, connector: Connector, settings: NewTopics) -> Result<Self> {
        let metadata = producer.metadata(None)?;
        let usable = metadata.topics().iter().filter(|topic| topic.error().is_none());
        let listed = Vec::from_iter(usable.map(|it| (it.name().to_owned(), it.partitions().len() as i32)));
        let known = listed.iter().map(|(name, _)| name.clone()).collect();
        Ok(Self { settings, admin: Admin::new(connector).into(), known, listed })
    }

    pub fn reader(&self) -> Reader {
        Reader::new(self.admin.clone())
    }

    pub fn exists(&self, name: &str) -> bool {
        self.known.contains(name)
    }

    pub fn ensure(
        &mut self,
        producer: &Producer,
        name: &str,
        target: &MessageTarget,
        has_keys: bool,
    ) -> Result<()> {
        // A compacted topic rejects messages without a key.
        let policy = if has_keys { self.settings.cleanup_policy } else { Some("delete") };
        let policy = policy.map(|policy| ("cleanup.policy", policy));
        let is_default = self.settings.are_defaults();
        self.ensure_with(producer, name, target, (self.settings.partitions, policy.as_slice()), is_default)
    }

    /// `is_default` is whether the broker's own settings would do as well.
    pub fn ensure_with(
        &mut self,
        producer: &Producer,
        name: &str,
        target: &MessageTarget,
        layout: Layout<'_>,
        is_default: bool,
    ) -> Result<()> {
        if self.known.contains(name) {
            return Ok(());
        }
        let label = &target.topic_label;
        let failed = |verb, error| target.about(errors::of_request(&format!("{verb} topic {label}"), error));
        let is_final = |error: &Error| !failed("use", *error).code.is_transient();
        // A broker may create a topic when it is asked about one, but only with its own settings.
        let mut absence =
            if is_default { look_up(producer, name)? } else { Some(Error::UnknownTopicOrPartition) };
        let mut refusal = None;
        if absence.is_some_and(|error| !is_final(&error)) {
            refusal = self.create(name, layout)?.err().filter(|error| *error != Error::TopicAlreadyExists);
            if let Some(error) = refusal.filter(|error| !NOT_ALLOWED.contains(error)) {
                return Err(failed("create", error));
            }
        }
        let began = Instant::now();
        while absence.is_some_and(|error| !is_final(&error)) && began.elapsed() < PROPAGATION_TIMEOUT {
            sleep(POLL + began.elapsed() / 2);
            absence = look_up(producer, name)?;
        }
        // A broker that may not create a topic for this user answers as if the user may not see it.
        if absence == Some(Error::TopicAuthorizationFailed) && self.is_missing(name)? {
            (absence, refusal) = (Some(Error::UnknownTopicOrPartition), absence);
        }
        match (absence, refusal) {
            (Some(Error::UnknownTopicOrPartition), Some(error)) => {
                return Err(failed("create", error).with_remedy("create the topic, or allow this user to"));
            }
            (Some(error), _) => return Err(failed("use", error)),
            (None, Some(error)) if !is_default => {
                let remedy = "the broker made it with its own settings, so check those";
                failed("create", error).with_severity(Severity::Warning).with_remedy(remedy).log();
            }
            (None, _) => {}
        }
        self.known.insert(name.to_owned());
        Ok(())
    }

    fn is_missing(&self, name: &str) -> Result<bool> {
        let error = self.admin.metadata(Some(name))?.topics().first().and_then(|topic| topic.error());
        Ok(error.map(Error::from) == Some(Error::UnknownTopicOrPartition))
    }

    fn create(&self, name: &str, (partitions, settings): Layout<'_>) -> Result<Result<(), Error>> {
        let replication = TopicReplication::Fixed(self.settings.replication.unwrap_or(BROKERS_CHOICE));
        let topic = NewTopic::new(name, partitions.unwrap_or(BROKERS_CHOICE), replication);
        self.admin.create_topic(&settings.iter().fold(topic, |topic, (key, value)| topic.set(key, value)))
    }
}

/// Why a topic cannot be written to, if it cannot.
fn look_up(producer: &Producer, name: &str) -> Result<Option<Error>> {
    let metadata = producer.metadata(Some(name))?;
    Ok(match metadata.topics().first().map(|topic| (topic.error(), topic.partitions())) {
        Some((Some(error), _)) => Some(error.into()),
        Some((None, [_, ..])) => None,
        _ => Some(Error::UnknownTopicOrPartition),
    })
}
