//! A registry whose verdicts are Confluent's, and Confluent's Connect converters. See `tests/kafka/Confluent.java`.

use std::process::{Command, Stdio};
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::with_kafka;
use crate::harness::kafka::Broker;
use crate::harness::python::Server;
use crate::harness::{Lab, Running, http_client, manual};

/// One JVM for all tests, with its port. It is killed when the tests' process ends.
static CONFLUENT: LazyLock<(u16, Running)> = LazyLock::new(|| {
    let jars = manual::path("target/confluent");
    assert!(jars.exists(), "run scripts/test-confluent, as `make test` does");
    let mut java = Command::new("java");
    java.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Xmx256m", "-cp"]);
    let process = Running::start(
        java.arg(jars.join("*")).arg(manual::path("tests/kafka/Confluent.java")).stdin(Stdio::null()),
    );
    (process.wait_for("its port", || process.stdout().strip_suffix('\n')?.parse().ok()), process)
});

pub struct Registry {
    pub url: String,
    format: &'static str,
    _server: Server,
}

impl Registry {
    /// Each new schema must be able to read all earlier ones of its subject.
    pub fn start(format: &'static str) -> Self {
        let server = Server::start(
            "registry.py",
            &["--confluent", &CONFLUENT.0.to_string(), "--level", "BACKWARD_TRANSITIVE"],
        );
        Self { url: format!("http://127.0.0.1:{}", server.port), format, _server: server }
    }

    /// A lab that sends each table to a topic of one partition, named after the table unless `topic` differs.
    pub fn lab(&self, schema: &str, topic: &str) -> (Lab, Broker) {
        let Self { url, format, .. } = self;
        with_kafka(
            schema,
            &format!("format = '{format}'\ntopic = '{topic}'\npartitions = 1\nregistry.urls = '{url}'"),
        )
    }

    /// Its `subjects`, each with its versions, and the paths of the `posts` that it got.
    pub fn report(&self) -> Value {
        serde_json::from_str(
            &http_client().get(format!("{}/report", self.url)).send().unwrap().text().unwrap(),
        )
        .unwrap()
    }

    pub fn accept_anything(&self) {
        let request = http_client().put(format!("{}/config", self.url)).body(r#"{"compatibility": "NONE"}"#);
        assert!(request.send().unwrap().status().is_success());
    }

    pub fn versions(&self, subject: &str) -> Vec<String> {
        let versions = self.report()["subjects"][subject].take();
        versions
            .as_array()
            .into_iter()
            .flatten()
            .map(|it| it["schema"].as_str().unwrap().to_owned())
            .collect()
    }

    /// Posts lines such as `walmask schemas` prints, and gives their ids.
    #[track_caller]
    pub fn register<'a>(&self, lines: impl IntoIterator<Item = &'a str>) -> Vec<u64> {
        let ids = lines.into_iter().map(|line| {
            let line: Value = serde_json::from_str(line).unwrap();
            let answer =
                post(&format!("{}/subjects/{}/versions", self.url, line["subject"].as_str().unwrap()), &line);
            answer["id"].as_u64().unwrap_or_else(|| panic!("{answer}"))
        });
        ids.collect()
    }

    /// What Connect makes of a key or a value: its `schema` and its `payload`.
    #[track_caller]
    pub fn to_connect(&self, (topic, is_key): (&str, bool), bytes: &Option<Vec<u8>>) -> Value {
        self.convert("read", (topic, is_key), json!({"bytes": STANDARD.encode(bytes.as_ref().unwrap())}))
    }

    /// Registers Connect's `schema`, and gives its `payload` in the wire format.
    #[track_caller]
    pub fn send_from_connect(&self, place: (&str, bool), data: &Value, settings: &Value) -> Vec<u8> {
        let answer = self.convert("write", place, json!({"data": data, "settings": settings}));
        STANDARD.decode(answer.as_str().unwrap()).unwrap()
    }

    #[track_caller]
    fn convert(&self, action: &str, (topic, is_key): (&str, bool), mut question: Value) -> Value {
        question["settings"]["schema.registry.url"] = self.url.as_str().into();
        (question["format"], question["topic"], question["isKey"]) =
            (self.format.into(), topic.into(), is_key.into());
        let answer = post(&format!("http://127.0.0.1:{}/{action}", CONFLUENT.0), &question);
        assert!(answer.get("failure").is_none(), "{answer}");
        answer
    }
}

fn post(url: &str, body: &Value) -> Value {
    serde_json::from_str(&http_client().post(url).body(body.to_string()).send().unwrap().text().unwrap())
        .unwrap()
}
