//! Apache Kafka, as one broker for all tests. Its settings are in `tests/kafka/server.properties`.

use std::fs;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use openssl::ssl::{SslAcceptor, SslFiletype, SslMethod};

use super::{Certificates, Running, identity_provider, manual, python};

/// Who walmask logs in as, unless a test says otherwise. It has the ACLs that `docs/kafka.md` lists, and no others.
pub const USER: &str = "sidecar";
/// Starts the name of each topic and transactional id that [`USER`] may use.
pub const PREFIX: &str = "t";
/// That of [`USER`], of `ada`, who may do anything, and of `guest` (only PLAIN) and `bo` (only SCRAM), who start with no permission.
pub const PASSWORD: &str = "the-right-password";
const CLUSTER_ID: &str = "walmask-tests-clusterA";

/// It starts when a test first needs it, and is killed when the tests' process ends.
pub static SERVER: LazyLock<Server> = LazyLock::new(Server::start);

pub struct Server {
    pub plaintext: String,
    pub tls: String,
    /// Requires a client certificate.
    pub mutual_tls: String,
    /// Over TLS.
    pub sasl: String,
    /// The URL of the keys that sign tokens.
    jwks: String,
    process: Option<Running>,
    /// `root` has signed the broker's certificate and that of the client `ada`. `stranger` has signed only its own.
    pub certificates: Certificates,
}

impl Server {
    pub fn start() -> Self {
        let certificates = Certificates::new();
        certificates.issue("root", "broker", "subjectAltName = IP:127.0.0.1");
        certificates.concatenate(&["broker.key", "broker.crt"], "broker.pem");
        certificates.issue("root", "ada", "extendedKeyUsage = clientAuth");
        certificates.root("stranger");

        let jwks = certificates.path("jwks.json");
        fs::write(&jwks, identity_provider::jwks().to_string()).unwrap();
        let jwks = format!("file:{}", jwks.display());

        let [controller, plaintext, tls, mutual_tls, sasl] =
            [(); 5].map(|()| format!("127.0.0.1:{}", free_port()));
        let settings = format!(
            "{}controller.quorum.voters=1@{controller}\n\
             sasl.oauthbearer.jwks.endpoint.url={jwks}\n\
             listeners=CONTROLLER://{controller},PLAINTEXT://{plaintext},TLS://{tls},MUTUAL_TLS://{mutual_tls},SASL://{sasl}\n",
            fs::read_to_string(manual::path("tests/kafka/server.properties")).unwrap()
        );
        fs::write(certificates.path("server.properties"), settings).unwrap();

        let mut format = java("kafka.tools.StorageTool");
        format.args(["format", "--config", "server.properties", "--cluster-id", CLUSTER_ID]);
        for (bits, user) in [(256, "ada"), (512, "ada"), (512, "bo"), (512, USER)] {
            format.args(["--add-scram", &format!("SCRAM-SHA-{bits}=[name={user},password={PASSWORD}]")]);
        }
        Running::start(format.current_dir(certificates.path(""))).wait().succeeded();
        let mut server = Self { plaintext, tls, mutual_tls, sasl, jwks, process: None, certificates };
        server.launch(&[]);
        let all = &format!("{PREFIX}*");
        allow(&server.plaintext, USER, ("TOPIC", all), &["WRITE", "CREATE", "READ", "DESCRIBE_CONFIGS"]);
        allow(&server.plaintext, USER, ("TRANSACTIONAL_ID", all), &["WRITE"]);
        server
    }

    fn launch(&mut self, overrides: &[&str]) {
        let mut broker = java("kafka.Kafka");
        broker.env(
            "JDK_JAVA_OPTIONS",
            format!("-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={}", self.jwks),
        );
        broker.arg("server.properties").args(overrides.iter().flat_map(|setting| ["--override", setting]));
        let process = Running::start(broker.current_dir(self.certificates.path("")));
        process.wait_for_log("Kafka Server started");
        self.process = Some(process);
    }

    pub fn kill_and_restart(&mut self) {
        self.process.take().unwrap().kill();
        // It cannot register again until the killed one's session has ended.
        self.launch(&["broker.session.timeout.ms=2000", "broker.heartbeat.interval.ms=300"]);
    }

    /// For a mock that presents the broker's certificate.
    pub fn tls_acceptor(&self) -> SslAcceptor {
        let mut acceptor = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls()).unwrap();
        acceptor.set_certificate_chain_file(self.certificates.path("broker.crt")).unwrap();
        acceptor.set_private_key_file(self.certificates.path("broker.key"), SslFiletype::PEM).unwrap();
        acceptor.build()
    }
}

/// Adds ACLs, for operations such as `WRITE`. The `rdkafka` crate has no call for that.
#[track_caller]
pub fn allow(address: &str, user: &str, (kind, name): (&str, &str), operations: &[&str]) {
    Running::start(python::script("allow.py").args([address, user, kind, name]).args(operations))
        .wait()
        .succeeded();
}

/// With the options that start soonest and cost least on a small machine.
fn java(class: &str) -> Command {
    let jars = manual::path("target/kafka");
    assert!(jars.exists(), "run scripts/test-kafka, as `make test` does");
    let mut command = Command::new("java");
    command.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xms64m", "-Xmx384m"]);
    // A killed JVM would leave its counters and unpacked libraries in the system's temporary folder.
    command.args(["-XX:-UsePerfData", "-Djava.io.tmpdir=."]);
    command.arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=warn");
    command.arg("-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info");
    command.arg("-cp").arg(jars.join("*")).arg(class).stdin(Stdio::null());
    command
}

/// A port that nothing listens on yet.
///
/// It is left in TIME_WAIT, so for a minute the system gives it to no one else. A server that sets `SO_REUSEADDR`,
/// as most do, can still bind it.
pub fn free_port() -> u16 {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let address = listener.local_addr().unwrap();
    let _client = TcpStream::connect(address).unwrap();
    drop(listener.accept().unwrap());
    address.port()
}
