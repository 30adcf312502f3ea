//! Reads what topics hold, and how they are set up.

use std::cell::OnceCell;
use std::ops::Range;
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::{BorrowedMessage, Headers};
use rdkafka::types::RDKafkaErrorCode as Error;
use rdkafka::{Message as _, Offset, TopicPartitionList};
use walmask_core::diagnostic::{Code, Diagnostic, Result};

use super::admin::{Admin, REQUEST_TIMEOUT};
use super::errors;
use super::login::LoginContext;

const CONSUMER: [(&str, &str); 9] = [
    // librdkafka wants a group, but none is joined.
    ("group.id", "walmask"),
    ("enable.auto.commit", "false"),
    ("allow.auto.create.topics", "false"),
    ("isolation.level", "read_committed"),
    ("auto.offset.reset", "earliest"),
    ("enable.partition.eof", "true"),
    ("queued.max.messages.kbytes", "4096"),
    ("fetch.queue.backoff.ms", "5"),
    ("fetch.wait.max.ms", "20"),
];
const LONGEST_SILENCE: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(20);

/// Its clients are started only once they are needed.
pub struct Reader {
    admin: Arc<Admin>,
    consumer: OnceCell<Arc<BaseConsumer<LoginContext>>>,
}

#[derive(Clone, Copy)]
pub struct Partition<'a> {
    pub topic: &'a str,
    /// Without any row's value.
    pub label: &'a str,
    pub number: i32,
}

impl Partition<'_> {
    fn failed(&self, error: &KafkaError) -> Diagnostic {
        let error = error.rdkafka_error_code().unwrap_or(Error::Unknown);
        let problem = errors::of_request(&format!("read topic {}", self.label), error);
        match problem.code {
            Code::MissingPrivilege => problem.with_remedy("allow this user to read the topic"),
            _ => problem,
        }
    }
}

impl Reader {
    pub fn new(admin: Arc<Admin>) -> Self {
        Self { admin, consumer: OnceCell::new() }
    }

    /// Another one, for another thread.
    pub fn another(&self) -> Self {
        Self::new(self.admin.clone())
    }

    fn consumer(&self) -> Result<&BaseConsumer<LoginContext>> {
        if let Some(consumer) = self.consumer.get() {
            return Ok(consumer);
        }
        let consumer = self.admin.connector.create(&CONSUMER, |login| login, BaseConsumer::client)?;
        Ok(self.consumer.get_or_init(|| consumer))
    }

    /// Each topic that this user may see, with the number of its partitions.
    pub fn topics(&self) -> Result<Vec<(String, i32)>> {
        let metadata = self.admin.metadata(None)?;
        Ok(metadata.topics().iter().map(|it| (it.name().to_owned(), it.partitions().len() as i32)).collect())
    }

    /// `None` if the broker does not say.
    pub fn is_compacted(&self, topic: &str) -> Result<Option<bool>> {
        Ok(self.admin.topic_setting(topic, "cleanup.policy")?.map(|policy| policy.contains("compact")))
    }

    /// The offsets that the partition has now.
    pub fn written(&self, partition: Partition<'_>) -> Result<Range<i64>> {
        let marks = self.admin.watermarks(partition.topic, partition.number)?;
        marks.map(|(start, end)| start..end).map_err(|error| partition.failed(&error))
    }

    /// The same, once the transactions among them have ended. It waits for as long as `may_wait` allows.
    pub fn offsets(&self, partition: Partition<'_>, may_wait: &dyn Fn() -> bool) -> Result<Range<i64>> {
        let Partition { topic, number, label } = partition;
        let failed = |error| partition.failed(&error);
        let Range { start, end } = self.written(partition)?;
        while start < end
            && self.consumer()?.fetch_watermarks(topic, number, REQUEST_TIMEOUT).map_err(failed)?.1 < end
        {
            if !may_wait() {
                let message = format!("a transaction on topic {label} has not ended");
                return Err(Diagnostic::error(Code::TargetUnreachable, message, "wait until it times out"));
            }
            sleep(POLL);
        }
        Ok(start..end)
    }

    /// Gives `each` the committed messages among these of [`Self::offsets`].
    pub fn read(
        &self,
        partition: Partition<'_>,
        offsets: Range<i64>,
        mut each: impl FnMut(&BorrowedMessage<'_>) -> Result<()>,
    ) -> Result<()> {
        if offsets.is_empty() {
            return Ok(());
        }
        let (consumer, failed) = (self.consumer()?, |error| partition.failed(&error));
        let mut assignment = TopicPartitionList::new();
        assignment
            .add_partition_offset(partition.topic, partition.number, Offset::Offset(offsets.start))
            .and_then(|()| consumer.assign(&assignment))
            .map_err(failed)?;
        let mut heard = Instant::now();
        loop {
            match consumer.poll(POLL) {
                Some(Ok(message)) if message.offset() < offsets.end => {
                    each(&message)?;
                    heard = Instant::now();
                }
                Some(Ok(_) | Err(KafkaError::PartitionEOF(_))) => return consumer.unassign().map_err(failed),
                Some(Err(error)) if error.rdkafka_error_code() == Some(Error::TopicAuthorizationFailed) => {
                    return Err(failed(error));
                }
                // librdkafka retries after the other errors. One is that the group is denied, which does no harm.
                _ if heard.elapsed() < LONGEST_SILENCE => {}
                _ => return Err(errors::unreachable(&format!("topic {} cannot be read", partition.label))),
            }
        }
    }
}

/// The value of a message's first header of this name.
pub fn header<'a>(message: &'a BorrowedMessage<'_>, name: &str) -> Option<&'a [u8]> {
    message.headers()?.iter().find(|header| header.key == name)?.value
}
