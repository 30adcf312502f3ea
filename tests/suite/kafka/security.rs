//! TLS and credentials, for brokers and the registry.

use super::{ops_by_key, pairs, with_kafka};
use crate::harness::Lab;
use crate::harness::kafka::Broker;
use crate::harness::kafka_server::{PASSWORD, SERVER};
use crate::harness::python::Server;

const ROWS: &str =
    "create table t (id int primary key, body text); insert into t values (1, repeat('n', 999))";

pub fn certificate(file: &str) -> String {
    SERVER.certificates.path(file).to_str().unwrap().to_owned()
}

/// A lab that trusts the broker's authority, and reaches it at one of its TLS listeners.
pub fn secured(listener: &str, properties: &str) -> (Lab, Broker) {
    let (lab, mut broker) = (Lab::start(ROWS), Broker::shared());
    broker.login = None;
    lab.send_to(
        &broker,
        &format!("server_name = 'shop'\nproperties = {{ ssl.ca.location = 'ca.pem', {properties} }}"),
    );
    lab.write("ca.pem", SERVER.certificates.read("root.crt"));
    lab.set("sinks.0.brokers", listener);
    (lab, broker)
}

#[test]
fn brokers_are_reached_over_tls_with_each_login_and_compression() {
    let (lab, broker) = secured(
        &SERVER.sasl,
        "security.protocol = 'SASL_SSL', sasl.username = 'ada', sasl.password = '${PASSWORD}', debug = 'all'",
    );
    lab.env("RUST_LOG", "trace");

    for (id, (mechanism, codec)) in
        (2..).zip([("PLAIN", "gzip"), ("SCRAM-SHA-256", "lz4"), ("SCRAM-SHA-512", "zstd")])
    {
        lab.set("sinks.0.properties.sasl.mechanism", mechanism);
        lab.set("sinks.0.properties.compression.type", codec);
        lab.env("PASSWORD", "the-wrong-password");
        lab.walmask(&["run"]).refused("authentication-failed").says("sasl.password");

        lab.env("PASSWORD", PASSWORD);
        lab.sql(&format!("insert into t values ({id}, repeat('n', 999))"));
        lab.catch_up();
        assert_eq!(broker.messages().len(), id);
    }
    lab.set("sinks.0.properties.ssl.ca.location", certificate("stranger.crt"));
    lab.walmask(&["run"]).refused("authentication-failed").says("ssl.ca.location");
    lab.assert_nowhere("-password");
}

#[test]
fn a_broker_is_refused_under_a_name_that_its_certificate_lacks() {
    let (lab, broker) = secured(
        &SERVER.tls.replace("127.0.0.1", "localhost"),
        "security.protocol = 'SSL', broker.address.family = 'v4'",
    );
    lab.walmask(&["run"]).refused("authentication-failed").says("certificate");

    lab.set("sinks.0.brokers", &*SERVER.tls);
    lab.catch_up();
    assert_eq!(broker.messages().len(), 1);
}

#[test]
fn a_missing_or_untrusted_client_certificate_stops_the_run() {
    let (lab, broker) = secured(&SERVER.mutual_tls, "security.protocol = 'SSL'");
    let present = |name: &str| {
        lab.set("sinks.0.properties.ssl.certificate.location", certificate(&format!("{name}.crt")));
        lab.set("sinks.0.properties.ssl.key.location", certificate(&format!("{name}.key")));
    };
    lab.walmask(&["run"]).refused("authentication-failed").says("client certificate");
    present("stranger");
    lab.walmask(&["run"]).refused("authentication-failed").says("client certificate");

    present("ada");
    lab.catch_up();
    assert_eq!(broker.messages().len(), 1);
}

#[test]
fn a_topic_that_may_not_be_described_created_or_written_stops_the_run() {
    const TOPIC: &str = "shop.public.t";
    let (lab, broker) = secured(
        &SERVER.sasl,
        "security.protocol = 'SASL_SSL', sasl.mechanism = 'PLAIN', sasl.username = 'guest', sasl.password = '${PASSWORD}'",
    );
    lab.set("masking.on_error", "stop");
    lab.env("PASSWORD", PASSWORD);
    let denied = || lab.try_catch_up().failed("missing-privilege");

    denied().says(TOPIC).says("describe");
    broker.allow("guest", TOPIC, "DESCRIBE");
    denied().says(TOPIC).says("create the topic");
    broker.allow("guest", TOPIC, "CREATE");
    // A user who may write to no topic at all is refused a producer id, before any message.
    denied().says("cannot produce").says("write to the topic");
    broker.allow("guest", "other", "WRITE");
    denied().says(TOPIC).says("write to the topic");

    broker.allow("guest", TOPIC, "WRITE");
    lab.catch_up();
    assert_eq!(ops_by_key(&broker.messages()), pairs([(r#"{"id":1}"#, "r")]));
}

#[test]
fn a_registry_is_reached_with_a_private_ca_and_a_password() {
    let (lab, broker) =
        with_kafka(ROWS, "format = 'avro'\nregistry = { username = 'ada', password = '${PASSWORD}' }");
    let registry = Server::start(
        "registry.py",
        &["--tls", &certificate("broker.pem"), "--credentials", &format!("ada:{PASSWORD}")],
    );
    lab.set("sinks.0.registry.urls", format!("https://127.0.0.1:{}/", registry.port));
    lab.env("PASSWORD", "the-wrong-password");
    lab.walmask(&["run"]).refused("authentication-failed").says("ca_file");

    lab.write("trusted/root.pem", SERVER.certificates.read("root.crt"));
    lab.env("SSL_CERT_DIR", lab.path("trusted").to_str().unwrap());
    lab.walmask(&["run"]).refused("authentication-failed").says("`password`");

    lab.set("sinks.0.registry.ca_file", certificate("stranger.crt"));
    lab.walmask(&["run"]).refused("authentication-failed").says("ca_file");

    lab.write("ca.pem", SERVER.certificates.read("root.crt"));
    lab.set("sinks.0.registry.ca_file", "ca.pem");
    lab.walmask(&["run"]).refused("authentication-failed").says("`password`");

    lab.env("PASSWORD", PASSWORD);
    lab.catch_up();
    assert_eq!(broker.messages().len(), 1);
    lab.assert_nowhere("-password");
}

#[test]
fn a_registry_s_ca_file_may_hold_only_an_intermediate_ca() {
    let certificates = crate::harness::Certificates::new();
    certificates.issue("root", "intermediate", "basicConstraints = CA:TRUE");
    certificates.issue("intermediate", "registry", "subjectAltName = IP:127.0.0.1");
    certificates.concatenate(&["registry.key", "registry.crt"], "registry.pem");
    let registry =
        Server::start("registry.py", &["--tls", certificates.path("registry.pem").to_str().unwrap()]);
    let (lab, broker) = with_kafka(ROWS, "format = 'avro'\nregistry = { ca_file = 'ca.pem' }");
    lab.set("sinks.0.registry.urls", format!("https://127.0.0.1:{}/", registry.port));
    lab.write("ca.pem", certificates.read("intermediate.crt"));

    lab.catch_up();

    assert_eq!(broker.messages().len(), 1);
}
