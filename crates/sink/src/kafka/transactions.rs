//! A producer's transactions. One begins with its first message.

use std::thread::sleep;
use std::time::{Duration, Instant};

use rdkafka::error::KafkaError;
use rdkafka::producer::{Producer as _, PurgeConfig};
use rdkafka::types::RDKafkaErrorCode as Error;
use walmask_core::diagnostic::{Code, Diagnostic, Result};

use super::errors;
use super::producer::Producer;

/// librdkafka's.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
/// The next producer with the same id aborts what is left.
const ABORT_TIMEOUT: Duration = Duration::from_secs(2);
const FENCED: [Error; 4] =
    [Error::Fenced, Error::ProducerFenced, Error::InvalidProducerEpoch, Error::TransactionCoordinatorFenced];

pub struct Transactions {
    id: String,
    pub timeout: Duration,
    open_since: Option<Instant>,
    /// Whether all is sent in one transaction, so that trying again does not help if it takes too long.
    pub is_single: bool,
}

impl Transactions {
    /// librdkafka refuses a `timeout_ms` that is not a number.
    pub fn new(id: &str, timeout_ms: Option<&str>) -> Self {
        let timeout =
            timeout_ms.and_then(|it| it.trim().parse().ok()).map_or(DEFAULT_TIMEOUT, Duration::from_millis);
        Self { id: id.to_owned(), timeout, open_since: None, is_single: false }
    }

    /// Whether the open one must be committed now, to leave time for its last messages.
    pub fn is_nearly_over(&self) -> bool {
        self.open_since.is_some_and(|since| since.elapsed() > self.timeout.mul_f32(0.8))
    }

    /// What the error says about the transactions themselves.
    pub fn problem(&self, error: Error) -> Option<Diagnostic> {
        let (id, seconds) = (&self.id, self.timeout.as_secs_f32());
        // The brokers end a transaction that is over its time by fencing its producer.
        let has_timed_out = self.open_since.is_some_and(|since| since.elapsed() >= self.timeout);
        let (code, message, remedy) = match error {
            _ if has_timed_out => (
                if self.is_single { Code::SinkFailed } else { Code::TargetUnreachable },
                format!("a transaction took over {seconds} s, and is aborted"),
                "raise transaction.timeout.ms in `properties`, up to the brokers' transaction.max.timeout.ms",
            ),
            _ if FENCED.contains(&error) => (
                Code::SinkInUse,
                format!("another process has taken over transactional id {id}"),
                "stop one of the two; if they read different sources, give each its own `transactional_id`",
            ),
            Error::TransactionalIdAuthorizationFailed => (
                Code::MissingPrivilege,
                format!("this user may not use transactional id {id}"),
                "allow this user to describe and write to that transactional id",
            ),
            Error::InvalidTransactionTimeout => (
                Code::BadValue,
                format!("the brokers allow no transaction of {seconds} s"),
                "lower transaction.timeout.ms in `properties` to the brokers' transaction.max.timeout.ms",
            ),
            _ => return None,
        };
        Some(Diagnostic::error(code, message, remedy))
    }
}

impl Producer {
    /// Fences every earlier producer with this id, and ends the transaction that it left open.
    pub fn take_over(&self) -> Result<()> {
        self.inner.init_transactions(REQUEST_TIMEOUT).map_err(|error| match self.failed("begin", &error) {
            problem if problem.code.is_transient() => problem.with_remedy(
                "check the brokers, and that there are as many as transaction.state.log.replication.factor",
            ),
            problem => problem,
        })
    }

    pub(super) fn begin(&mut self) -> Result<()> {
        let Some(transactions) = self.transactions.as_mut().filter(|it| it.open_since.is_none()) else {
            return Ok(());
        };
        transactions.open_since = Some(Instant::now());
        self.inner.begin_transaction().map_err(|error| self.failed("begin", &error))
    }

    pub fn commit(&mut self) -> Result<()> {
        self.flush()?;
        // The last report is counted just before it is freed, and the `rdkafka` crate would wait 100 ms for that.
        let began = Instant::now();
        while self.inner.in_flight_count() > 0 && began.elapsed() < ABORT_TIMEOUT {
            sleep(Duration::from_micros(50));
        }
        self.inner.commit_transaction(REQUEST_TIMEOUT).map_err(|error| self.failed("commit", &error))?;
        self.transactions.iter_mut().for_each(|it| it.open_since = None);
        Ok(())
    }

    fn failed(&self, verb: &str, error: &KafkaError) -> Diagnostic {
        let error = error.rdkafka_error_code().unwrap_or(Error::Unknown);
        self.transaction_problem(error)
            .unwrap_or_else(|| errors::of_request(&format!("{verb} a transaction"), error))
    }

    pub(super) fn transaction_problem(&self, error: Error) -> Option<Diagnostic> {
        let fatal = self.inner.client().fatal_error().map(|(error, _)| error);
        fatal.into_iter().chain([error]).find_map(|error| self.transactions.as_ref()?.problem(error))
    }
}

impl Drop for Producer {
    /// An open transaction holds up every reader of committed messages.
    fn drop(&mut self) {
        if self.transactions.as_ref().is_some_and(|it| it.open_since.is_some()) {
            self.inner.purge(PurgeConfig::default().queue());
            let _ = self.inner.abort_transaction(ABORT_TIMEOUT);
        }
    }
}
