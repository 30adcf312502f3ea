//! The login that a sink's clients share, and what it means when a broker refuses it.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaErrorCode as Error;
use walmask_core::diagnostic::{Diagnostic, Result};
use walmask_io::failpoint::{self, Timer};

use super::errors;
use super::token::Tokens;
use crate::settings::KafkaSettings;

/// How long brokers may refuse a login that has worked before it counts as revoked.
const LONGEST_REFUSAL: Duration = Duration::from_secs(60);

/// The sinks whose login has worked in this process, each with the time since when it is refused. This outlasts
/// attempts and reloads, which cannot change a sink.
static WORKED: Mutex<BTreeMap<String, Option<Instant>>> = Mutex::new(BTreeMap::new());

/// A client's context. It keeps librdkafka's own messages out of the log.
#[derive(Clone)]
pub struct LoginContext(Arc<Login>);

struct Login {
    sink: String,
    tokens: Option<Tokens>,
    /// Whether a broker has taken it since the sink last connected.
    is_accepted: AtomicBool,
}

pub enum ConnectionError {
    /// Waiting would not end it.
    Refused(Diagnostic),
    /// librdkafka connects again by itself. This is why it has to.
    Passing(String),
}

fn worked() -> MutexGuard<'static, BTreeMap<String, Option<Instant>>> {
    WORKED.lock().unwrap_or_else(PoisonError::into_inner)
}

impl LoginContext {
    pub fn new(settings: &KafkaSettings) -> Result<Self> {
        let tokens =
            settings.token_login.as_ref().map_err(Clone::clone)?.as_ref().map(Tokens::new).transpose()?;
        Ok(Self(Arc::new(Login { sink: settings.name.clone(), tokens, is_accepted: false.into() })))
    }

    pub fn tokens(&self) -> Option<&Tokens> {
        self.0.tokens.as_ref()
    }

    /// A broker has answered a request.
    pub fn note_accepted(&self) {
        self.0.is_accepted.store(true, Ordering::Relaxed);
        worked().insert(self.0.sink.clone(), None);
    }

    /// A broker that restarts, or cannot reach its own source of credentials, refuses a good login for a while.
    pub fn judge(&self, error: Error, reason: &str) -> ConnectionError {
        let tokens = self.tokens().filter(|_| error == Error::Authentication);
        let reason = tokens.map_or_else(|| reason.to_owned(), |tokens| tokens.redact(reason));
        let Some(mut refusal) = errors::of_connection(error, &reason) else {
            return ConnectionError::Passing(reason);
        };
        if let Some(tokens) = tokens {
            refusal = refusal.with_remedy(tokens.remedy);
        }
        if !self.may_pass() {
            return ConnectionError::Refused(refusal);
        }
        refusal.log_as_cause_of(&format!("sink {} connects again", self.0.sink));
        ConnectionError::Passing(format!("a login that has worked is refused: {reason}"))
    }

    /// Clients that were accepted never give up. If they get no further, the sink connects anew, and that decides.
    fn may_pass(&self) -> bool {
        let longest = failpoint::shorten(Timer::Stall, LONGEST_REFUSAL);
        let is_recent =
            |since: &mut Option<Instant>| since.get_or_insert_with(Instant::now).elapsed() < longest;
        self.0.is_accepted.load(Ordering::Relaxed) || worked().get_mut(&self.0.sink).is_some_and(is_recent)
    }
}

impl ClientContext for LoginContext {
    fn log(&self, _: RDKafkaLogLevel, _: &str, _: &str) {}

    fn stats_raw(&self, _: &[u8]) {}

    fn error(&self, _: KafkaError, _: &str) {}
}

impl ConsumerContext for LoginContext {}
