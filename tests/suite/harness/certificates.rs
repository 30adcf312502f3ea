//! Certificates made with the `openssl` command, and a server that presents them.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use walmask::demo::cleanup::Scratch;

use super::{Lab, wait_until};

const NEW_KEY: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
static INSTALLED: AtomicUsize = AtomicUsize::new(0);

/// A folder in which `NAME` has `NAME.crt` and `NAME.key`. It starts with the authority `root`.
pub struct Certificates(Scratch);

impl Certificates {
    pub const AUTHORITY: &str = "basicConstraints = critical, CA:TRUE";
    pub const LOCALHOST: &str = "subjectAltName = DNS:localhost";

    pub fn new() -> Self {
        let certificates = Self(Scratch::new().unwrap());
        certificates.root("root");
        certificates
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.0.path().join(file)
    }

    /// Makes each `=@file` in a connection string the path of that file.
    pub fn locate(&self, options: &str) -> String {
        options.replace("=@", &format!("={}/", self.0.path().display()))
    }

    #[track_caller]
    pub fn openssl(&self, arguments: &str) {
        let mut command = Command::new("openssl");
        let output = command.args(arguments.split_whitespace()).current_dir(self.0.path()).output();
        let output = output.expect("these tests need the `openssl` command");
        assert!(output.status.success(), "openssl {arguments}: {}", String::from_utf8_lossy(&output.stderr));
    }

    pub fn root(&self, name: &str) {
        self.openssl(&format!(
            "req -x509 {NEW_KEY} -days 2 -subj /CN={name} -keyout {name}.key -out {name}.crt"
        ));
    }

    /// `name` is also the common name, up to any `+`. With no extensions, OpenSSL before 3.2 makes version 1.
    pub fn issue(&self, issuer: &str, name: &str, extensions: &str) {
        self.issue_with(issuer, name, extensions, "-days 2");
    }

    /// Like [`Self::issue`], with arguments for `openssl ca`.
    pub fn issue_with(&self, issuer: &str, name: &str, extensions: &str, arguments: &str) {
        let common_name = name.split('+').next().unwrap();
        self.openssl(&format!("req -new {NEW_KEY} -subj /CN={common_name} -keyout {name}.key -out request"));
        fs::write(self.path("extensions"), extensions).unwrap();
        let extensions = if extensions.is_empty() { "" } else { "-extfile extensions" };
        self.ca(issuer, &format!("-batch -in request -out {name}.crt {extensions} {arguments}"));
    }

    /// Runs `openssl ca` as an authority.
    #[track_caller]
    pub fn ca(&self, issuer: &str, arguments: &str) {
        let settings = format!(
            "[ca]\ndefault_ca = own\n[own]\ndatabase = {issuer}.index\ncrlnumber = {issuer}.number\nnew_certs_dir = .
             certificate = {issuer}.crt\nprivate_key = {issuer}.key\nrand_serial = yes\nunique_subject = no
             default_md = sha256\ndefault_crl_days = 2\npolicy = policy\n[policy]\ncommonName = supplied\n"
        );
        if !self.path(&format!("{issuer}.index")).exists() {
            fs::write(self.path(&format!("{issuer}.index")), "").unwrap();
            fs::write(self.path(&format!("{issuer}.number")), "01\n").unwrap();
        }
        fs::write(self.path("ca.cnf"), settings).unwrap();
        self.openssl(&format!("ca -config ca.cnf {arguments}"));
    }

    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.path(file)).unwrap()
    }

    pub fn concatenate(&self, files: &[&str], into: &str) {
        fs::write(self.path(into), files.iter().map(|file| self.read(file)).collect::<String>()).unwrap();
    }
}

impl Lab {
    /// Has this lab's own server present `name`, and accept the clients of `root`.
    pub fn serve_tls(&self, certificates: &Certificates, name: &str) {
        let number = INSTALLED.fetch_add(1, Ordering::Relaxed);
        let install = |file: &str| {
            let path = self.cluster.write(&format!("{number}-{file}"), &certificates.read(file)).unwrap();
            path.to_str().unwrap().to_owned()
        };
        self.reload(&[
            ("ssl", "on"),
            ("ssl_ca_file", &install("root.crt")),
            ("ssl_key_file", &install(&format!("{name}.key"))),
            ("ssl_cert_file", &install(&format!("{name}.crt"))),
        ]);
        assert!(!self.cluster.log().contains("SSL configuration was not reloaded"), "{}", self.cluster.log());
    }

    /// Changes settings of this lab's own server, and waits until new connections have them.
    pub fn reload(&self, settings: &[(&str, &str)]) {
        for (name, value) in settings {
            self.sql(&format!("alter system set {name} = '{value}'"));
        }
        self.sql("select pg_reload_conf()");
        for (name, value) in settings {
            let shown = || self.connect().query(&format!("show {name}")).unwrap();
            wait_until("the server to reload", || shown() == [[Some((*value).to_owned())]]);
        }
    }
}
