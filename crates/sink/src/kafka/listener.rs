//! Collects what librdkafka reports to a producer: deliveries, and the errors of connections.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;
use rdkafka::message::DeliveryResult;
use rdkafka::producer::ProducerContext;
use rdkafka::types::RDKafkaErrorCode as Error;
use walmask_core::diagnostic::Diagnostic;

use super::login::{ConnectionError, LoginContext};
use super::producer::MessageTarget;

pub struct Listener {
    pub login: LoginContext,
    reports: Mutex<DeliveryReports>,
    pub arrived: Condvar,
}

#[derive(Default)]
pub struct DeliveryReports {
    pub delivered: u64,
    /// The number of deliveries that someone is waiting for.
    pub awaited: Option<u64>,
    pub failure: Option<Diagnostic>,
    /// Why the last connection failed.
    pub last_connection_error: Option<String>,
    /// How often no broker could be reached.
    pub outages: u64,
}

impl Listener {
    pub fn new(login: LoginContext) -> Self {
        Self { login, reports: Mutex::default(), arrived: Condvar::new() }
    }

    pub fn reports(&self) -> MutexGuard<'_, DeliveryReports> {
        self.reports.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Once one message has failed, all after it are purged, and their reports may come first.
    fn fail(&self, problem: Diagnostic) {
        let mut reports = self.reports();
        if reports
            .failure
            .as_ref()
            .is_none_or(|known| known.code.is_transient() && !problem.code.is_transient())
        {
            reports.failure = Some(problem);
        }
        self.arrived.notify_all();
    }
}

impl ClientContext for Listener {
    fn log(&self, _: RDKafkaLogLevel, _: &str, _: &str) {}

    fn stats_raw(&self, _: &[u8]) {}

    fn error(&self, error: KafkaError, reason: &str) {
        let error = error.rdkafka_error_code().unwrap_or(Error::Unknown);
        match error {
            Error::AllBrokersDown => self.reports().outages += 1,
            Error::BrokerTransportFailure | Error::Resolve | Error::SSL | Error::Authentication => {
                match self.login.judge(error, reason) {
                    ConnectionError::Refused(problem) => self.fail(problem),
                    ConnectionError::Passing(why) => self.reports().last_connection_error = Some(why),
                }
            }
            _ => {}
        }
    }
}

impl ProducerContext for Listener {
    type DeliveryOpaque = Arc<MessageTarget>;

    fn delivery(&self, result: &DeliveryResult<'_>, target: Arc<MessageTarget>) {
        if let Err((error, _)) = result {
            return self
                .fail(target.failed("a message", error.rdkafka_error_code().unwrap_or(Error::Unknown)));
        }
        let mut reports = self.reports();
        reports.delivered += 1;
        if reports.awaited == Some(reports.delivered) {
            self.arrived.notify_all();
        }
    }
}
