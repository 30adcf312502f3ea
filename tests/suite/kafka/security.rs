//! TLS and credentials, for brokers and the registry.

use std::process::Command;

use super::mocked;
use crate::harness::kafka::Broker;
use crate::harness::python::Server;
use crate::harness::{Lab, Running};

const ROWS: &str =
    "create table t (id int primary key, body text); insert into t values (1, repeat('n', 999))";
const PASSWORD: &str = "the-right-password";

/// Writes `ca.pem`, `other-ca.pem` and `server.pem`, which the first has signed, and gives the last one's path.
fn certify(lab: &Lab) -> String {
    let script = "
        new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2'
        $new -subj /CN=ca -keyout ca.key -out ca.pem
        $new -subj /CN=other -keyout other.key -out other-ca.pem
        $new -subj /CN=server -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key \
            -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE
        cat server.key >> server.pem";
    Running::start(Command::new("sh").args(["-ec", script]).current_dir(lab.path(""))).wait().succeeded();
    lab.path("server.pem").to_str().unwrap().to_owned()
}

#[test]
fn brokers_are_reached_over_tls_with_each_login_and_compression() {
    let (lab, broker) = (Lab::start(ROWS), Broker::standard(&[]));
    let port = broker.address.rsplit(':').next().unwrap();
    let gate = Server::start("gate.py", &[port, &certify(&lab), "ada", PASSWORD]);
    lab.send_to(
        &broker,
        "properties = { security.protocol = 'SASL_SSL', ssl.ca.location = 'ca.pem', sasl.username = 'ada', \
         sasl.password = '${PASSWORD}', debug = 'all' }",
    );
    lab.set("sinks.0.brokers", format!("127.0.0.1:{}", gate.port));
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
    lab.set("sinks.0.properties.ssl.ca.location", "other-ca.pem");
    lab.walmask(&["run"]).refused("authentication-failed").says("ssl.ca.location");
    lab.assert_nowhere("-password");
}

#[test]
fn a_registry_is_reached_with_a_private_ca_and_a_password() {
    let (lab, broker) =
        mocked(ROWS, "format = 'avro'\nregistry = { username = 'ada', password = '${PASSWORD}' }");
    let registry =
        Server::start("registry.py", &["--tls", &certify(&lab), "--credentials", &format!("ada:{PASSWORD}")]);
    lab.set("sinks.0.registry.urls", format!("https://127.0.0.1:{}/", registry.port));
    lab.set("sinks.0.registry.ca_file", "other-ca.pem");
    lab.env("PASSWORD", "the-wrong-password");
    lab.walmask(&["run"]).refused("authentication-failed").says("ca_file");

    lab.set("sinks.0.registry.ca_file", "ca.pem");
    lab.walmask(&["run"]).refused("authentication-failed").says("`password`");

    lab.env("PASSWORD", PASSWORD);
    lab.catch_up();
    assert_eq!(broker.messages().len(), 1);
    lab.assert_nowhere("-password");
}
