//! Makes librdkafka's clients, with a sink's settings and login.

use std::sync::Arc;

use rdkafka::client::Client;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::error::KafkaError;
use rdkafka::{ClientConfig, ClientContext};
use walmask_core::diagnostic::{Code, Diagnostic, Result};

use super::login::LoginContext;
use crate::settings::{FIXED_PROPERTIES, KafkaSettings};

/// As for a Java producer.
const LARGEST_MESSAGE: usize = 1 << 20;
/// Bounds what waits for the brokers. librdkafka's own limit is a gigabyte.
const QUEUE_BYTES: usize = 16 << 20;
const QUEUE_MESSAGES: usize = 32_768;

#[derive(Clone)]
pub struct Connector {
    pub config: ClientConfig,
    pub login: LoginContext,
}

impl Connector {
    /// Under a login by token, it blocks until it has the first.
    pub fn new(settings: &KafkaSettings) -> Result<Self> {
        Ok(Self { config: config(settings)?, login: LoginContext::new(settings)? })
    }

    /// `client` gives the part of it that takes the login's tokens.
    pub fn create<C: ClientContext + 'static, T: FromClientConfigAndContext<C> + Send + Sync + 'static>(
        &self,
        overrides: &[(&str, &str)],
        context: impl FnOnce(LoginContext) -> C,
        client: fn(&T) -> &Client<C>,
    ) -> Result<Arc<T>> {
        let mut config = self.config.clone();
        config.extend(overrides.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())));
        let created = Arc::new(config.create_with_context(context(self.login.clone())).map_err(refused)?);
        self.login.tokens().map_or(Ok(()), |tokens| tokens.supply(&created, client)).map(|()| created)
    }
}

fn config(settings: &KafkaSettings) -> Result<ClientConfig> {
    let properties = settings.properties.as_ref().map_err(Clone::clone)?;
    let largest =
        properties.get("message.max.bytes").and_then(|bytes| bytes.parse().ok()).unwrap_or(LARGEST_MESSAGE);
    let mut config = ClientConfig::new();
    config
        .set_log_level(RDKafkaLogLevel::Emerg)
        .set("client.id", "walmask")
        .set("socket.nagle.disable", "true")
        .set("socket.keepalive.enable", "true")
        .set("message.max.bytes", largest.to_string())
        .set("queue.buffering.max.kbytes", (QUEUE_BYTES.saturating_add(largest) >> 10).to_string())
        .set("queue.buffering.max.messages", QUEUE_MESSAGES.to_string());
    for (names, values, _) in FIXED_PROPERTIES {
        values.first().map(|value| config.set(names[0], *value));
    }
    // A broker with no record of a producer takes any sequence number, so a request could overtake a failed one.
    if !properties.keys().any(|key| key.starts_with("max.in.flight")) {
        config.set("max.in.flight", "1");
    }
    // A backlog's batches fill while the one before is in flight.
    if !["linger.ms", "queue.buffering.max.ms"].iter().any(|key| properties.contains_key(*key)) {
        config.set("linger.ms", "1");
    }
    config.extend(properties.clone());
    Ok(config)
}

fn refused(error: KafkaError) -> Diagnostic {
    let reason = match error {
        // Its own text would add the value, which may be a password.
        KafkaError::ClientConfig(_, reason, _, value) if value.len() > 3 => reason.replace(&value, "…"),
        KafkaError::ClientConfig(_, reason, ..) => reason,
        other => other.to_string(),
    };
    let remedy = "correct `properties`, which takes librdkafka's names and not Java's";
    Diagnostic::error(Code::BadValue, format!("librdkafka refuses its settings: {reason}"), remedy)
}
