//! Sends messages, and waits for their delivery reports.

use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};

use rdkafka::metadata::Metadata;
use rdkafka::producer::{BaseRecord, Producer as _, PurgeConfig, ThreadedProducer};
use rdkafka::types::RDKafkaErrorCode as Error;
use walmask_core::diagnostic::{Diagnostic, Result};
use walmask_core::event::TableName;

use super::client::Connector;
use super::errors;
use super::listener::{DeliveryReports, Listener};
use super::transactions::Transactions;

/// After this long without a report, the brokers are asked whether they are there at all.
const PROBE_AFTER: Duration = Duration::from_secs(2);
/// Under the pipeline's own limit, so that the cause is named.
const LONGEST_SILENCE: Duration = Duration::from_secs(45);
const METADATA_TIMEOUT: Duration = Duration::from_secs(15);
const FIRST_METADATA_WAIT: Duration = Duration::from_millis(250);

/// What a message is about, for an error that comes long after it was sent.
pub struct MessageTarget {
    /// `None` for a checkpoint.
    pub table: Option<TableName>,
    /// Without any row's value.
    pub topic_label: String,
}

impl MessageTarget {
    pub fn failed(&self, what: &str, error: Error) -> Diagnostic {
        let of = self.table.as_ref().map(|table| format!(" of {table}")).unwrap_or_default();
        self.about(errors::of_request(&format!("send {what}{of} to {}", self.topic_label), error))
    }

    pub fn about(&self, problem: Diagnostic) -> Diagnostic {
        self.table.iter().fold(problem, |problem, table| problem.in_table(table))
    }
}

pub type Record<'a> = BaseRecord<'a, [u8], [u8], Arc<MessageTarget>>;

pub struct Producer {
    pub(super) inner: Arc<ThreadedProducer<Listener>>,
    pub transactions: Option<Transactions>,
    sent: u64,
}

impl Producer {
    pub fn new(connector: &Connector, transactional_id: Option<&str>) -> Result<Self> {
        let id = transactional_id.map(|id| ("transactional.id", id));
        let inner = connector.create(id.as_slice(), Listener::new, ThreadedProducer::client)?;
        let timeout = connector.config.get("transaction.timeout.ms");
        Ok(Self { inner, transactions: transactional_id.map(|id| Transactions::new(id, timeout)), sent: 0 })
    }

    fn listener(&self) -> &Listener {
        self.inner.context()
    }

    /// Of one topic, which a broker may then create by itself, or of all.
    pub fn metadata(&self, topic: Option<&str>) -> Result<Metadata> {
        let (began, outages) = (Instant::now(), self.listener().reports().outages);
        let mut wait = FIRST_METADATA_WAIT;
        loop {
            if let Ok(metadata) = self.inner.client().fetch_metadata(topic, wait) {
                self.listener().login.note_accepted();
                return Ok(metadata);
            }
            let reports = self.listener().reports();
            reports.failure.clone().map_or(Ok(()), Err)?;
            if reports.outages > outages && wait > FIRST_METADATA_WAIT
                || began.elapsed() + wait > METADATA_TIMEOUT
            {
                return Err(errors::unreachable(
                    reports.last_connection_error.as_deref().unwrap_or("a request timed out"),
                ));
            }
            wait *= 2;
        }
    }

    /// It comes with the first metadata.
    pub fn cluster_id(&self) -> Option<String> {
        self.inner.client().fetch_cluster_id(FIRST_METADATA_WAIT).filter(|id| !id.is_empty())
    }

    /// Waits while the queue is full. The inner error is why librdkafka refuses this very message.
    pub fn send(&mut self, mut record: Record<'_>) -> Result<Result<(), Error>> {
        self.begin()?;
        let mut was_empty = false;
        while let Err((error, returned)) = self.inner.send(record) {
            match error.rdkafka_error_code().unwrap_or(Error::Unknown) {
                Error::QueueFull if was_empty => return Ok(Err(Error::MessageSizeTooLarge)),
                Error::QueueFull => {
                    was_empty = self.inner.in_flight_count() == 0;
                    let delivered = self.listener().reports().delivered;
                    self.wait_for(delivered + (self.sent - delivered).div_ceil(4))?;
                }
                Error::Fatal | Error::State => return self.flush().and(Err(self.fatal())),
                error => return Ok(Err(error)),
            }
            record = returned;
        }
        self.sent += 1;
        Ok(Ok(()))
    }

    /// Returns once the brokers hold every message that was sent.
    pub fn flush(&self) -> Result<()> {
        // It only cuts the wait for fuller batches short.
        let _ = self.inner.flush(Duration::ZERO);
        self.wait_for(self.sent)
    }

    fn wait_for(&self, deliveries: u64) -> Result<()> {
        let listener = self.listener();
        let (mut seen, mut silent_since) = (0, Instant::now());
        loop {
            let mut reports = listener.reports();
            reports.awaited = Some(deliveries);
            let is_pending =
                |reports: &mut DeliveryReports| reports.delivered < deliveries && reports.failure.is_none();
            let waited = listener.arrived.wait_timeout_while(reports, PROBE_AFTER, is_pending);
            let (reports, _) = waited.unwrap_or_else(PoisonError::into_inner);
            let (delivered, failure) = (reports.delivered, reports.failure.clone());
            drop(reports);
            match failure {
                Some(failure) => return Err(self.root_cause(failure)),
                None if delivered >= deliveries => return Ok(()),
                None if delivered > seen => (seen, silent_since) = (delivered, Instant::now()),
                None if silent_since.elapsed() < LONGEST_SILENCE => self.metadata(None).map(drop)?,
                None => {
                    let message = "the brokers have taken no message for 45 s".to_owned();
                    let remedy = "check that each partition has a leader and enough replicas in sync";
                    return Err(errors::unreachable("").with_message(message).with_remedy(remedy));
                }
            }
        }
    }

    /// Lets the remaining reports come in, since the one that tells the cause may be among them.
    fn root_cause(&self, first: Diagnostic) -> Diagnostic {
        self.inner.purge(PurgeConfig::default().queue().inflight());
        let _ = self.inner.flush(PROBE_AFTER);
        let reported = self.listener().reports().failure.clone().unwrap_or(first);
        if reported.code.is_transient() && !self.fatal().code.is_transient() {
            self.fatal()
        } else {
            reported
        }
    }

    fn fatal(&self) -> Diagnostic {
        let error = self.inner.client().fatal_error().map_or(Error::Fatal, |(error, _)| error);
        self.transaction_problem(error).unwrap_or_else(|| errors::of_request("produce", error))
    }
}
