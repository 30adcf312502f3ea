//! Requests about topics.

use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::thread::sleep;
use std::time::Duration;

use futures_util::FutureExt;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::metadata::Metadata;
use rdkafka::types::RDKafkaErrorCode as Error;
use walmask_core::diagnostic::Result;

use super::client::Connector;
use super::errors;
use super::login::LoginContext;

pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the controller may take over a request.
const OPERATION_TIMEOUT: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(1);

/// It connects only once it is used. In its methods, the inner error is the cluster's answer.
pub struct Admin {
    pub connector: Connector,
    client: OnceLock<Arc<AdminClient<LoginContext>>>,
}

impl Admin {
    pub fn new(connector: Connector) -> Self {
        Self { connector, client: OnceLock::new() }
    }

    fn client(&self) -> Result<&AdminClient<LoginContext>> {
        if let Some(client) = self.client.get() {
            return Ok(client);
        }
        let overrides = [("allow.auto.create.topics", "false"), ("isolation.level", "read_uncommitted")];
        let client = self.connector.create(&overrides, |login| login, AdminClient::inner)?;
        Ok(self.client.get_or_init(|| client))
    }

    /// Of one topic, or of all that this user may see.
    pub fn metadata(&self, topic: Option<&str>) -> Result<Metadata> {
        let metadata = self.client()?.inner().fetch_metadata(topic, REQUEST_TIMEOUT);
        metadata.map_err(|_| errors::unreachable("a request timed out"))
    }

    /// A partition's first offset and its next, with what open transactions have written.
    pub fn watermarks(&self, topic: &str, partition: i32) -> Result<KafkaResult<(i64, i64)>> {
        Ok(self.client()?.inner().fetch_watermarks(topic, partition, REQUEST_TIMEOUT))
    }

    pub fn create_topic(&self, topic: &NewTopic<'_>) -> Result<Result<(), Error>> {
        let options = options().operation_timeout(Some(OPERATION_TIMEOUT));
        let results = wait_for(self.client()?.create_topics([topic], &options));
        Ok(results
            .and_then(|all| all.into_iter().try_for_each(|it| it.map(drop).map_err(|(_, error)| error))))
    }

    /// Gives `None` if the broker does not say, as when this user may not describe the topic's settings.
    pub fn topic_setting(&self, topic: &str, name: &str) -> Result<Option<String>> {
        // Not every server that speaks Kafka's protocol names a controller, which would be asked otherwise.
        let metadata = self.metadata(Some(topic))?;
        let broker = Some(metadata.orig_broker_id()).filter(|id| *id >= 0);
        let options = options().broker_id(broker.or(metadata.brokers().first().map(|it| it.id())));
        match wait_for(self.client()?.describe_configs([&ResourceSpecifier::Topic(topic)], &options)) {
            Ok(described) => Ok(described.iter().flatten().find_map(|it| it.get(name)?.value.clone())),
            Err(Error::UnsupportedFeature | Error::UnsupportedVersion) => Ok(None),
            Err(error) => Err(errors::unreachable(&error.to_string())),
        }
    }
}

fn options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(REQUEST_TIMEOUT))
}

/// The answer comes within its request's time limit.
fn wait_for<T>(answer: impl Future<Output = KafkaResult<T>>) -> Result<T, Error> {
    let mut answer = pin!(answer);
    loop {
        match answer.as_mut().now_or_never() {
            None => sleep(POLL),
            Some(Err(KafkaError::AdminOp(error))) => return Err(error),
            Some(answer) => return answer.map_err(|_| Error::Unknown),
        }
    }
}
