//! Logins by token, and refusals that pass.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use toml::Table;
use walmask_io::failpoint::Timer;

use super::security::{certificate, secured};
use crate::harness::identity_provider::{IdentityProvider, instance_metadata};
use crate::harness::kafka::Broker;
use crate::harness::kafka_server::{PASSWORD, SERVER};
use crate::harness::login_gate::{LoginGate, signed_url};
use crate::harness::{Lab, Running};

const TOPIC: &str = "shop.public.t";
const AWS_SECRET: &str = "the-right-aws-secret";
const SESSION_TOKEN: &str = "a/session+token/that/is/as/long/as/any/of/aws==";

fn with_oidc(provider: &IdentityProvider) -> (Lab, Broker) {
    let (lab, broker) = secured(
        &SERVER.sasl,
        &format!(
            "sasl.oauthbearer = {{ method = 'oidc', token.endpoint.url = '{}', client.id = 'ada', \
             client.secret = '${{SECRET}}', scope = 'kafka' }}, https.ca.location = 'ca.pem', debug = 'all'",
            provider.url
        ),
    );
    lab.env("SECRET", PASSWORD);
    lab.env("RUST_LOG", "trace");
    (lab, broker)
}

fn assert_no_secret(lab: &Lab, provider: &IdentityProvider) {
    lab.assert_nowhere("-password");
    provider.issued().iter().for_each(|(token, _)| lab.assert_nowhere(token.rsplit('.').next().unwrap()));
}

#[track_caller]
fn assert_delivers(lab: &Lab, broker: &Broker, running: &Running) {
    let rows: usize = lab.value("insert into t select max(id) + 1 from t returning id").parse().unwrap();
    running.wait_until("the new row", || broker.distinct_messages().len() == rows);
}

#[test]
fn an_oidc_client_creates_its_topic_and_each_refusal_names_its_cause() {
    let provider = IdentityProvider::start(Duration::from_secs(600));
    let (lab, broker) = with_oidc(&provider);
    let refused = || lab.walmask(&["run"]).refused("authentication-failed");
    lab.set("sinks.0.properties.https.ca.location", certificate("stranger.crt"));
    refused().says("https.ca.location");
    lab.set("sinks.0.properties.https.ca.location", "ca.pem");

    lab.env("SECRET", "the-wrong-password");
    refused().says("401 invalid_client").says("sasl.oauthbearer.client.secret");
    lab.env("SECRET", PASSWORD);

    lab.set("sinks.0.properties.sasl.oauthbearer.scope", "other");
    refused().says("invalid_token").says("audience");
    lab.set("sinks.0.properties.sasl.oauthbearer.scope", "kafka");

    lab.set("sinks.0.replication", 2);
    lab.walmask(&["copy"]).says("error[target-refused]").says("cannot create topic");
    lab.unset("sinks.0.replication");

    // A broker would make neither of these by itself.
    lab.set("sinks.0.partitions", 3);
    lab.set("sinks.0.cleanup_policy", "compact");
    lab.catch_up().never_says("its own settings");
    assert_eq!((broker.topics()[TOPIC], &*broker.topic_setting(TOPIC, "cleanup.policy")), (3, "compact"));
    assert_eq!(broker.messages().len(), 1);
    assert_no_secret(&lab, &provider);
}

#[test]
fn a_token_is_renewed_in_time_and_a_provider_that_is_down_is_waited_for() {
    let provider = IdentityProvider::start(Duration::from_secs(10));
    let (lab, broker) = with_oidc(&provider);
    let set_down = |is_down| provider.state.lock().unwrap().is_down = is_down;
    lab.set("masking.on_error", "stop");
    set_down(true);
    let running = lab.spawn();
    running.wait_for_log("it answered 503");
    set_down(false);
    running.wait_for_log("streaming from");
    assert_delivers(&lab, &broker, &running);

    // The broker ends a session when its token expires.
    let (first, expiry) = provider.issued().pop().unwrap();
    set_down(true);
    running.wait_for_log("keeping the old token");
    assert!(SystemTime::now() < expiry, "the renewal came too late");
    set_down(false);
    running.wait_until("the first token's end", || SystemTime::now() > expiry + Duration::from_secs(1));
    assert_delivers(&lab, &broker, &running);

    assert_ne!(provider.issued().pop().unwrap().0, first);
    running.stop();
    assert_no_secret(&lab, &provider);
}

#[test]
fn every_client_sends_the_extensions_with_its_token() {
    let gate = LoginGate::start(|message| {
        match message.ends_with("\x01logicalCluster=lkc-a\x01identityPoolId=b\x01\x01") {
            true => Ok(()),
            false => Err("1 extensions are invalid".to_owned()),
        }
    });
    let provider = IdentityProvider::start(Duration::from_secs(600));
    let (lab, broker) = with_oidc(&provider);
    lab.set("sinks.0.brokers", gate.address.as_str());
    lab.set("sinks.0.partitions", 2);
    lab.set("sinks.0.delivery", "exactly-once");
    lab.walmask(&["check"]).refused("authentication-failed").says("extensions are invalid");
    lab.set("sinks.0.properties.sasl.oauthbearer.extensions", "pool-1=a");
    lab.walmask(&["check"]).refused("bad-value").says("a name of letters");
    lab.set("sinks.0.properties.sasl.oauthbearer.extensions", "logicalCluster=lkc-a, identityPoolId=b");

    // The second reads the checkpoint topic.
    lab.catch_up();
    lab.catch_up();

    assert_eq!(broker.topics()[TOPIC], 2);
}

#[test]
fn msk_gets_a_presigned_request_from_given_credentials_or_the_instance_s_role() {
    let accepted = Arc::<Mutex<Vec<String>>>::default();
    let seen = accepted.clone();
    let gate = LoginGate::start(move |message| {
        let token =
            message.strip_prefix("n,,\x01auth=Bearer ").and_then(|it| it.strip_suffix("\x01\x01")).unwrap();
        let url =
            signed_url(token, AWS_SECRET).ok_or(format!("Access denied to {token} of {SESSION_TOKEN}"))?;
        seen.lock().unwrap().push(url.into());
        Ok(())
    });
    let assert_signed = |parts: &[&str]| {
        let urls = std::mem::take(&mut *accepted.lock().unwrap());
        let start = "https://kafka.eu-west-1.amazonaws.com/?Action=kafka-cluster%3AConnect&";
        let is_right = |url: &String| url.starts_with(start) && parts.iter().all(|part| url.contains(part));
        assert!(!urls.is_empty() && urls.iter().all(is_right), "{urls:#?}");
    };
    let metadata = instance_metadata("ROLE", AWS_SECRET, SESSION_TOKEN);
    let (lab, broker) = secured(&gate.address, "debug = 'all'");
    lab.env("AWS_METADATA_ENDPOINT", &format!("http://127.0.0.1:{}", metadata.port));
    lab.env("RUST_LOG", "trace");
    lab.set("sinks.0.msk_iam", "region = 'eu-west-1'".parse::<Table>().unwrap());
    lab.set("sinks.0.partitions", 2);
    lab.walmask(&["check"]).refused("authentication-failed").says("msk_iam = { instance_role = true }");

    lab.set("sinks.0.msk_iam.instance_role", true);
    lab.catch_up();
    assert_eq!((broker.topics()[TOPIC], broker.messages().len()), (2, 1));
    assert_signed(&["X-Amz-Credential=ROLE%2F", "X-Amz-Security-Token=a%2Fsession%2Btoken", "&User-Agent="]);

    lab.env("AWS_ACCESS_KEY_ID", "USER");
    lab.env("AWS_SECRET_ACCESS_KEY", "the-wrong-aws-secret");
    lab.walmask(&["check"])
        .refused("authentication-failed")
        .says("Access denied")
        .says("kafka-cluster:Connect");
    lab.env("AWS_SECRET_ACCESS_KEY", AWS_SECRET);
    lab.walmask(&["check"]).succeeded();
    assert_signed(&[
        "X-Amz-Credential=USER%2F",
        "%2Feu-west-1%2Fkafka-cluster%2Faws4_request",
        "Expires=900",
    ]);

    // The last is how every token starts.
    ["-aws-secret", SESSION_TOKEN, "aHR0cHM6Ly9rYWZrYS5"]
        .iter()
        .for_each(|secret| lab.assert_nowhere(secret));
}

/// A lab with a password, behind a gate that refuses some logins.
fn refusing(is_refused: impl Fn() -> bool + Send + Sync + 'static) -> (Lab, Broker, LoginGate) {
    let gate = LoginGate::start(move |_| match is_refused() {
        true => Err("Invalid username or password".to_owned()),
        false => Ok(()),
    });
    let (lab, broker) = secured(
        &gate.address,
        "security.protocol = 'SASL_SSL', sasl = { mechanism = 'PLAIN', username = 'ada', password = 'any' }",
    );
    (lab, broker, gate)
}

#[test]
fn a_copy_outlasts_refusals_once_its_login_has_worked() {
    let logins = Arc::new(AtomicUsize::new(0));
    let counted = logins.clone();
    // Of the second copy's, the first works and the next two do not.
    let (lab, broker, _gate) =
        refusing(move || matches!(counted.fetch_add(1, Ordering::Relaxed), 0..=99 | 101 | 102));
    lab.set("copy.mode", "append");
    lab.walmask(&["copy"]).says("error[authentication-failed]").says("sasl.password");
    logins.store(100, Ordering::Relaxed);

    lab.walmask(&["copy"]).succeeded();

    assert!(logins.load(Ordering::Relaxed) > 103, "no login was refused");
    assert_eq!(broker.distinct_messages().len(), 1);
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn a_run_outlasts_a_refusal_that_passes_and_stops_at_one_that_stays() {
    let refusals = Arc::new(AtomicUsize::new(0));
    let left = refusals.clone();
    let (lab, broker, gate) = refusing(move || {
        left.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |it| it.checked_sub(1)).is_ok()
    });
    let failpoints = lab.failpoints();
    lab.set("masking.on_error", "stop");
    let running = lab.stream();
    assert_delivers(&lab, &broker, &running);

    refusals.store(2, Ordering::Relaxed);
    gate.cut();
    assert_delivers(&lab, &broker, &running);
    running.wait_for_log("connects again");

    refusals.store(usize::MAX, Ordering::Relaxed);
    gate.cut();
    lab.sql("insert into t values (0)");
    running.wait_for_log("a login that has worked is refused");
    failpoints.shorten(Timer::Stall, 3000);
    running.wait().failed("authentication-failed").says("sasl.password");
}
