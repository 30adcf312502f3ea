//! The tokens of a SASL OAUTHBEARER login, which a sink's clients share.

mod handover;
mod msk;
mod oidc;

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, SystemTime};

use msk::MskSigner;
use oidc::TokenEndpoint;
use rdkafka::ClientContext;
use rdkafka::client::Client;
use walmask_core::diagnostic::Result;
use zeroize::Zeroizing;

use crate::settings::TokenLogin;
use crate::threads::no_thread;

/// No word of an explanation is this long, and the secret part of any token is.
const SHORTEST_SECRET: usize = 40;
const SHORTEST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(10);

struct Token {
    value: Zeroizing<String>,
    expiry: SystemTime,
    /// Sent with it, as name and value.
    extensions: Vec<(String, String)>,
}

/// A thread renews them until this is dropped.
pub struct Tokens {
    supply: Arc<Mutex<Supply>>,
    /// What to do when a broker refuses a token.
    pub remedy: &'static str,
    _stop: mpsc::Sender<()>,
}

/// Gives a client a token, or gives `None` if the client is gone.
type Holder = Box<dyn Fn(&Token) -> Option<Result<()>> + Send>;

struct Supply {
    current: Arc<Token>,
    holders: Vec<Holder>,
}

enum Issuer {
    Oidc(TokenEndpoint),
    Msk(MskSigner),
}

impl Token {
    fn remaining(&self) -> Duration {
        self.expiry.duration_since(SystemTime::now()).unwrap_or_default()
    }
}

impl Issuer {
    fn issue(&self) -> Result<Token> {
        let issued = SystemTime::now();
        let ((value, lifetime), extensions) = match self {
            Self::Oidc(endpoint) => (endpoint.request()?, endpoint.settings.extensions.clone()),
            Self::Msk(signer) => (signer.sign()?, Vec::new()),
        };
        Ok(Token { value, expiry: issued + lifetime, extensions })
    }

    fn remedy(&self) -> &'static str {
        match self {
            Self::Oidc(_) => {
                "check that this listener takes OAUTHBEARER, and the issuer, audience and scope that it expects"
            }
            Self::Msk(_) => {
                "check the AWS credentials, the region, the clock, that `brokers` are those for IAM, \
                 and that the policy allows kafka-cluster:Connect"
            }
        }
    }

    /// Gives the time until the next renewal. If this one fails, the old token serves while it lasts.
    fn renew(&self, supply: &Mutex<Supply>) -> Duration {
        match self.issue() {
            Ok(token) => {
                let wait = (token.remaining() / 2).max(SHORTEST_RETRY);
                // A client may be dropped here. That waits for its threads, which may be waiting for the lock.
                let (token, mut holders) = (Arc::new(token), Vec::new());
                let mut guard = lock(supply);
                guard.current = token.clone();
                holders.append(&mut guard.holders);
                drop(guard);
                holders.retain(|give| give(&token).map(|given| given.map_err(|it| it.log())).is_some());
                lock(supply).holders.append(&mut holders);
                wait
            }
            Err(problem) => {
                problem.log_as_cause_of("keeping the old token for Kafka");
                (lock(supply).current.remaining() / 4).clamp(SHORTEST_RETRY, LONGEST_RETRY)
            }
        }
    }
}

fn lock(supply: &Mutex<Supply>) -> MutexGuard<'_, Supply> {
    supply.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Tokens {
    /// Gets the first token, so that a failure is reported with its cause and not as brokers that are silent.
    pub fn new(login: &TokenLogin) -> Result<Self> {
        let issuer = match login {
            TokenLogin::Oidc(settings) => Issuer::Oidc(TokenEndpoint::new(settings.clone())?),
            TokenLogin::MskIam(settings) => Issuer::Msk(MskSigner::new(settings)?),
        };
        let (current, remedy, (stop, stopped)) = (issuer.issue()?, issuer.remedy(), mpsc::channel());
        let mut wait = current.remaining() / 2;
        let supply = Arc::new(Mutex::new(Supply { current: current.into(), holders: Vec::new() }));
        let shared = supply.clone();
        let renewal = thread::Builder::new().name("kafka-token".to_owned()).spawn(move || {
            while stopped.recv_timeout(wait) == Err(RecvTimeoutError::Timeout) {
                wait = issuer.renew(&shared);
            }
        });
        renewal.map(|_| Self { supply, remedy, _stop: stop }).map_err(no_thread)
    }

    /// Gives a client the current token, and each later one for as long as it lives.
    pub fn supply<C: ClientContext + 'static, T: Send + Sync + 'static>(
        &self,
        owner: &Arc<T>,
        client: fn(&T) -> &Client<C>,
    ) -> Result<()> {
        let mut supply = lock(&self.supply);
        handover::set_token(client(owner), &supply.current)?;
        let owner = Arc::downgrade(owner);
        supply
            .holders
            .push(Box::new(move |token| owner.upgrade().map(|it| handover::set_token(client(&it), token))));
        Ok(())
    }

    /// A broker's reason for a refusal may quote the token, or the session token within it.
    pub fn redact(&self, reason: &str) -> String {
        without_long_words(&reason.replace(lock(&self.supply).current.value.as_str(), "…"))
    }
}

fn without_long_words(text: &str) -> String {
    let is_gap = |c: char| !c.is_ascii_alphanumeric() && !"-_+/=%".contains(c);
    let pieces = text.split_inclusive(is_gap).flat_map(|piece| {
        let (word, gap) = piece.split_at(piece.trim_end_matches(is_gap).len());
        [if word.len() < SHORTEST_SECRET { word } else { "…" }, gap]
    });
    pieces.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reason_keeps_its_words_and_hosts_and_loses_what_could_be_a_token() {
        let host = "sasl_ssl://b-1.production-cluster.abc123.c2.kafka.eu-west-1.amazonaws.com:9098/1";
        let reason = format!("{host}: bad «{}», Access denied", "Zm9v%2B/".repeat(5));
        assert_eq!(without_long_words(&reason), format!("{host}: bad «…», Access denied"));
    }
}
