//! Brokers for a lab's Kafka sink, and a consumer.

use std::collections::{BTreeMap, HashSet};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{BorrowedMessage, Headers};
use rdkafka::{ClientConfig, Message as _, Offset, TopicPartitionList};
use serde_json::Value;

use super::mock_cluster::MockCluster;
use super::{Lab, Running, wait_for};

const PATIENCE: Duration = Duration::from_secs(60);

pub struct Broker {
    pub address: String,
    mock: Option<MockCluster>,
    _process: Option<Running>,
}

#[derive(Clone, Debug)]
pub struct Message {
    pub topic: String,
    pub partition: i32,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: BTreeMap<String, String>,
}

/// A port that nothing listens on yet.
pub fn free_port() -> u16 {
    TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap().port()
}

impl Broker {
    /// The real one, unless `make test BROKER=mock` has spared its build. A mock takes no request to create a topic,
    /// so it starts with these, of one partition each.
    #[track_caller]
    pub fn standard(topics: &[&str]) -> Self {
        if std::env::var("WALMASK_TEST_BROKER").as_deref() != Ok("mock") {
            return Self::real();
        }
        let broker = Self::mock(1);
        topics.iter().for_each(|topic| broker.faults().create_topic(topic));
        broker
    }

    /// Tansu, which keeps everything in memory.
    #[track_caller]
    pub fn real() -> Self {
        let program = concat!(env!("CARGO_MANIFEST_DIR"), "/target/tansu");
        assert!(std::fs::exists(program).unwrap(), "run scripts/test-kafka, as `make test` does");
        let address = format!("127.0.0.1:{}", free_port());
        let url = format!("tcp://{address}");
        let mut command = Command::new(program);
        command.args(["broker", "--listener-url", &url, "--advertised-listener-url", &url]);
        let process = Running::start(
            command.args(["--storage-engine", "memory://t/"]).env_clear().stdin(Stdio::null()),
        );
        process.wait_until("the broker to listen", || TcpStream::connect(&address).is_ok());
        Self { address, mock: None, _process: Some(process) }
    }

    /// librdkafka's mock cluster, which can inject faults. It makes a topic of four partitions when asked about one,
    /// and keeps only a partition's last few megabytes.
    pub fn mock(brokers: i32) -> Self {
        let cluster = MockCluster::start(brokers);
        Self { address: cluster.address.clone(), mock: Some(cluster), _process: None }
    }

    #[track_caller]
    pub fn faults(&self) -> &MockCluster {
        self.mock.as_ref().expect("only a mock injects faults")
    }

    fn consumer(&self) -> BaseConsumer {
        let mut config = ClientConfig::new();
        config
            .set("bootstrap.servers", &self.address)
            .set("group.id", "tests")
            .set("enable.auto.commit", "false");
        // A broker that has dropped old messages must not pass for one that has them all.
        config.set("auto.offset.reset", "error");
        config.set("fetch.wait.max.ms", "20").set("enable.partition.eof", "true").create().unwrap()
    }

    /// With the number of each one's partitions.
    pub fn topics(&self) -> BTreeMap<String, usize> {
        let metadata = self.consumer().fetch_metadata(None, PATIENCE).unwrap();
        metadata.topics().iter().map(|topic| (topic.name().to_owned(), topic.partitions().len())).collect()
    }

    /// By topic, partition and offset. It has all of them only if nothing is being sent.
    #[track_caller]
    pub fn messages(&self) -> Vec<Message> {
        let (consumer, mut assignment) = (self.consumer(), TopicPartitionList::new());
        for topic in consumer.fetch_metadata(None, PATIENCE).unwrap().topics() {
            for partition in topic.partitions() {
                assignment.add_partition_offset(topic.name(), partition.id(), Offset::Offset(0)).unwrap();
            }
        }
        consumer.assign(&assignment).unwrap();
        // Tansu answers a request for a partition's end with the start of its last batch, so the end is read up to.
        let (mut messages, mut ended) = (Vec::new(), 0);
        while ended < assignment.count() {
            match wait_for("a message", || consumer.poll(Duration::from_millis(50))) {
                Ok(message) => messages.push(Message::from(&message)),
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

impl From<&BorrowedMessage<'_>> for Message {
    fn from(message: &BorrowedMessage<'_>) -> Self {
        let headers = message.headers().into_iter().flat_map(|headers| headers.iter());
        let text = |bytes: Option<&[u8]>| String::from_utf8(bytes.unwrap().to_vec()).unwrap();
        Self {
            topic: message.topic().to_owned(),
            partition: message.partition(),
            key: message.key().map(Vec::from),
            value: message.payload().map(Vec::from),
            headers: headers.map(|header| (header.key.to_owned(), text(header.value))).collect(),
        }
    }
}

impl Message {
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

    pub fn also_send_to(&self, broker: &Broker, settings: &str) {
        let sink = format!("name = 'bus'\ntype = 'kafka'\nbrokers = '{}'\n{settings}", broker.address);
        self.edit_config(|config| config.sinks().push(sink.parse::<toml::Table>().unwrap().into()));
    }
}
