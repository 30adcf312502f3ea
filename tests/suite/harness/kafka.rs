//! Brokers for a lab's Kafka sink, and a consumer.

use std::collections::{BTreeMap, HashSet};
use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use rdkafka::admin::{AdminClient, AdminOptions, AlterConfig, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{BorrowedMessage, Headers};
use rdkafka::{ClientConfig, Message as _, Offset, TopicPartitionList};
use serde_json::Value;

use super::kafka_server::{PASSWORD, PREFIX, SERVER, Server, USER, allow};
use super::mock_cluster::MockCluster;
use super::{Lab, wait_for, wait_until};

const PATIENCE: Duration = Duration::from_secs(60);
static PREFIXES: AtomicUsize = AtomicUsize::new(0);

/// One test's topics. Their names start with a prefix of its own, which the methods here add and remove.
pub struct Broker {
    /// Without TLS or a login, for the test's own clients.
    pub address: String,
    /// How walmask reaches it.
    pub login: Option<Login>,
    prefix: String,
    mock: Option<MockCluster>,
}

/// Over TLS, with SCRAM, as [`USER`].
pub struct Login {
    pub address: String,
    /// For a sink's `properties`.
    pub properties: toml::Table,
}

#[derive(Clone, Debug)]
pub struct Message {
    pub topic: String,
    pub partition: i32,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: BTreeMap<String, String>,
}

impl Broker {
    /// On the Apache Kafka that tests share. A topic gets four partitions unless its creator says otherwise.
    pub fn shared() -> Self {
        Self::on(&SERVER)
    }

    pub fn on(server: &Server) -> Self {
        let prefix = format!("{PREFIX}{:04}_", PREFIXES.fetch_add(1, Ordering::Relaxed));
        let properties = format!(
            "security.protocol = 'SASL_SSL'
             ssl.ca.location = '{}'
             sasl = {{ mechanism = 'SCRAM-SHA-512', username = '{USER}', password = '{PASSWORD}' }}",
            server.certificates.path("root.crt").display()
        );
        let login = Some(Login { address: server.sasl.clone(), properties: properties.parse().unwrap() });
        Self { address: server.plaintext.clone(), login, prefix, mock: None }
    }

    /// librdkafka's mock cluster, for a test that injects faults. Its topics have no prefix. It makes a topic of four
    /// partitions when asked about one, and keeps only a partition's last few megabytes.
    pub fn mock(brokers: i32) -> Self {
        let cluster = MockCluster::start(brokers);
        Self { address: cluster.address.clone(), login: None, prefix: String::new(), mock: Some(cluster) }
    }

    #[track_caller]
    pub fn faults(&self) -> &MockCluster {
        self.mock.as_ref().expect("only a mock injects faults")
    }

    /// The name that the broker knows a topic by. It also takes a template, or the start of a name.
    pub fn prefixed(&self, topic: &str) -> String {
        format!("{}{topic}", self.prefix)
    }

    fn client_config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.address);
        config
    }

    fn consumer(&self, isolation: &str) -> BaseConsumer {
        let mut config = self.client_config();
        config.set("isolation.level", isolation);
        config.set("group.id", "tests").set("enable.auto.commit", "false");
        // A broker that has dropped old messages must not pass for one that has them all.
        config.set("auto.offset.reset", "error");
        config.set("fetch.wait.max.ms", "20").set("fetch.error.backoff.ms", "20");
        config.set("enable.partition.eof", "true").create().unwrap()
    }

    fn admin(&self) -> AdminClient<DefaultClientContext> {
        self.client_config().create().unwrap()
    }

    /// With one partition.
    #[track_caller]
    pub fn create_topic(&self, topic: &str) {
        let name = self.prefixed(topic);
        let new = NewTopic::new(&name, 1, TopicReplication::Fixed(1));
        answer(self.admin().create_topics([&new], &AdminOptions::new())).unwrap().remove(0).unwrap();
        wait_until("the new topic", || self.topics().contains_key(topic));
    }

    #[track_caller]
    pub fn topic_setting(&self, topic: &str, key: &str) -> String {
        let (name, admin) = (self.prefixed(topic), self.admin());
        let described =
            answer(admin.describe_configs([&ResourceSpecifier::Topic(&name)], &AdminOptions::new()));
        described.unwrap().remove(0).unwrap().get(key).unwrap().value.clone().unwrap()
    }

    /// The topic's other settings return to their defaults.
    #[track_caller]
    pub fn configure_topic(&self, topic: &str, key: &str, value: &str) {
        let name = self.prefixed(topic);
        let change = AlterConfig::new(ResourceSpecifier::Topic(&name)).set(key, value);
        answer(self.admin().alter_configs([&change], &AdminOptions::new())).unwrap().remove(0).unwrap();
        wait_until("the topic's new setting", || self.topic_setting(topic, key) == value);
    }

    /// Adds an ACL, for an operation such as `WRITE`.
    #[track_caller]
    pub fn allow(&self, user: &str, topic: &str, operation: &str) {
        self.allow_for(user, ("TOPIC", topic), &[operation]);
    }

    #[track_caller]
    pub fn allow_for(&self, user: &str, (kind, name): (&str, &str), operations: &[&str]) {
        allow(&self.address, user, (kind, &self.prefixed(name)), operations);
    }

    /// With the number of each one's partitions.
    pub fn topics(&self) -> BTreeMap<String, usize> {
        self.topics_through(&self.consumer("read_committed"))
    }

    fn topics_through(&self, consumer: &BaseConsumer) -> BTreeMap<String, usize> {
        let metadata = consumer.fetch_metadata(None, PATIENCE).unwrap();
        let own = metadata.topics().iter().filter_map(|topic| {
            Some((topic.name().strip_prefix(&self.prefix)?.to_owned(), topic.partitions().len()))
        });
        own.collect()
    }

    /// The committed ones, by topic, partition and offset. It has all of them only if nothing is being sent.
    #[track_caller]
    pub fn messages(&self) -> Vec<Message> {
        self.read("read_committed")
    }

    /// Also those of open and aborted transactions.
    #[track_caller]
    pub fn uncommitted_messages(&self) -> Vec<Message> {
        self.read("read_uncommitted")
    }

    /// What compaction would leave of a topic, once its tombstones have expired.
    #[track_caller]
    pub fn compacted(&self, topic: &str) -> Vec<Message> {
        let own = self.messages().into_iter().filter(|message| message.topic == topic);
        let last: BTreeMap<_, _> = own.map(|it| ((it.partition, it.key.clone()), it)).collect();
        last.into_values().filter(|message| message.value.is_some()).collect()
    }

    #[track_caller]
    fn read(&self, isolation: &str) -> Vec<Message> {
        let (consumer, mut assignment) = (self.consumer(isolation), TopicPartitionList::new());
        let topics = self.topics_through(&consumer).into_iter();
        for (topic, partitions) in topics.filter(|(topic, _)| !topic.ends_with(".checkpoint")) {
            for partition in 0..partitions as i32 {
                assignment
                    .add_partition_offset(&self.prefixed(&topic), partition, Offset::Offset(0))
                    .unwrap();
            }
        }
        consumer.assign(&assignment).unwrap();
        let (mut messages, mut ended) = (Vec::new(), 0);
        while ended < assignment.count() {
            match wait_for("a message", || consumer.poll(Duration::from_millis(50))) {
                Ok(message) => messages.push(Message::read(&message, &self.prefix)),
                Err(KafkaError::PartitionEOF(_)) => ended += 1,
                Err(error) => assert_ne!(error.rdkafka_error_code(), Some(RDKafkaErrorCode::AutoOffsetReset)),
            }
        }
        messages.sort_by(|one, other| (&one.topic, one.partition).cmp(&(&other.topic, other.partition)));
        messages
    }

    /// Without those whose id came before, as a careful consumer reads them.
    #[track_caller]
    pub fn distinct_messages(&self) -> Vec<Message> {
        let mut seen = HashSet::new();
        self.messages().into_iter().filter(|message| seen.insert(message.id().to_owned())).collect()
    }

    #[track_caller]
    pub fn assert_nowhere(&self, value: &str) {
        for message in self.messages() {
            let Message { topic, key, value: body, headers, .. } = &message;
            let texts = headers.values().chain([topic]).map(|text| text.as_bytes());
            let mut parts = texts.chain(key.as_deref()).chain(body.as_deref());
            assert!(
                parts.all(|part| memchr::memmem::find(part, value.as_bytes()).is_none()),
                "{topic} has `{value}`"
            );
        }
    }
}

#[track_caller]
fn answer<T>(request: impl Future<Output = T>) -> T {
    let mut request = pin!(request);
    wait_for("the broker's answer", || request.as_mut().now_or_never())
}

impl Message {
    fn read(message: &BorrowedMessage<'_>, prefix: &str) -> Self {
        let headers = message.headers().into_iter().flat_map(|headers| headers.iter());
        let text = |bytes: Option<&[u8]>| String::from_utf8(bytes.unwrap().to_vec()).unwrap();
        Self {
            topic: message.topic()[prefix.len()..].to_owned(),
            partition: message.partition(),
            key: message.key().map(Vec::from),
            value: message.payload().map(Vec::from),
            headers: headers.map(|header| (header.key.to_owned(), text(header.value))).collect(),
        }
    }

    pub fn id(&self) -> &str {
        &self.headers["walmask.id"]
    }

    pub fn key_text(&self) -> Option<&str> {
        self.key.as_deref().map(|key| str::from_utf8(key).unwrap())
    }

    /// Null for a tombstone.
    #[track_caller]
    pub fn json(&self) -> Value {
        self.value.as_ref().map_or(Value::Null, |value| serde_json::from_slice(value).unwrap())
    }
}

impl Lab {
    /// Makes a Kafka sink named `bus` the only one. `settings` are more of its lines of TOML.
    pub fn send_to(&self, broker: &Broker, settings: &str) {
        self.edit_config(|config| config.sinks().clear());
        self.also_send_to(broker, settings);
    }

    /// The broker's prefix goes before `topic`, or else before the `server_name` that the default topic starts with.
    pub fn also_send_to(&self, broker: &Broker, settings: &str) {
        let sink = format!("name = 'bus'\ntype = 'kafka'\nbrokers = '{}'\n{settings}", broker.address);
        let mut sink: toml::Table = sink.parse().unwrap();
        if let Some(Login { address, properties }) = &broker.login {
            sink.insert("brokers".to_owned(), address.as_str().into());
            let own = sink.entry("properties").or_insert(toml::Table::new().into());
            own.as_table_mut().unwrap().extend(properties.clone());
        }
        if !broker.prefix.is_empty() {
            let key = if sink.contains_key("topic") { "topic" } else { "server_name" };
            let name = broker.prefixed(sink.get(key).map_or("walmask", |name| name.as_str().unwrap()));
            sink.insert(key.to_owned(), name.into());
        }
        self.edit_config(|config| config.sinks().push(sink.into()));
    }
}
