//! TLS on the SQL and the replication connection alike. `check` opens one of each.

mod clients;
mod modes;
mod servers;

use crate::harness::{Certificates, Lab, Options, Outcome};

const PASSWORD: &str = "the-password-of-every-role";

/// A server whose certificate `localhost` is from `root`, with a superuser for each way in.
struct Site {
    lab: Lab,
    certificates: Certificates,
}

impl Site {
    const OPTIONS: Options<'static> = Options {
        settings: &[("log_connections", "on")],
        hba: &[
            "hostnossl all tls_only 127.0.0.1/32 reject",
            "hostssl all plain_only 127.0.0.1/32 reject",
            "hostssl all by_certificate 127.0.0.1/32 cert",
            "hostssl all by_password 127.0.0.1/32 password",
            "hostssl all trusted 127.0.0.1/32 trust",
        ],
    };

    fn start() -> Self {
        Self::on(Lab::alone(Self::OPTIONS, ""))
    }

    fn on(lab: Lab) -> Self {
        lab.sql("create table items (id int primary key, body text); insert into items values (1)");
        for role in ["either", "tls_only", "plain_only", "by_certificate", "by_password", "trusted"] {
            lab.sql(&format!("create role {role} superuser login password '{PASSWORD}'"));
        }
        let site = Self { lab, certificates: Certificates::new() };
        site.present("root", "localhost", Certificates::LOCALHOST);
        site
    }

    fn present(&self, issuer: &str, name: &str, extensions: &str) {
        self.certificates.issue(issuer, name, extensions);
        self.serve(name);
    }

    fn serve(&self, name: &str) {
        self.lab.serve_tls(&self.certificates, name);
    }

    /// Later options replace earlier ones. Whatever the host is called, it is reached on loopback.
    fn url(&self, options: &str) -> String {
        let (port, database) = (self.lab.cluster.port(), &self.lab.name);
        let usual = format!("host=localhost hostaddr=127.0.0.1 port={port} dbname={database} user=either");
        format!("{usual} password={PASSWORD} {}", self.certificates.locate(options))
    }

    fn check(&self, options: &str) -> Outcome {
        eprintln!("options: {options}");
        self.lab.env("SOURCE_URL", &self.url(options));
        self.lab.walmask(&["check"]).never_says(PASSWORD)
    }

    /// Asserts that both connections log in, and tells whether the server saw TLS on them.
    #[track_caller]
    fn is_encrypted(&self, options: &str) -> bool {
        let before = self.lab.cluster.log().len();
        self.check(options).succeeded();
        let log = self.lab.cluster.log().split_off(before);
        let logins: Vec<_> = log.lines().filter(|line| line.contains("connection authorized")).collect();
        let [sql, replication] = logins[..] else { panic!("{log}") };
        assert!(replication.contains("replication connection"), "{log}");
        assert_eq!(sql.contains("SSL enabled"), replication.contains("SSL enabled"), "{log}");
        sql.contains("SSL enabled")
    }

    /// Asserts that `run` ends at once with this cause, where it would keep trying after a transient fault.
    #[track_caller]
    fn refuses(&self, options: &str, code: &str, cause: &str) -> Outcome {
        eprintln!("options: {options}");
        self.lab.env("SOURCE_URL", &self.url(options));
        let running = self.lab.spawn();
        running
            .wait_until("a verdict", || ["error[", "streaming"].iter().any(|it| running.log().contains(it)));
        assert!(!running.log().contains("trying again") && running.log().contains("error["));
        running.wait().refused(code).says(cause).never_says(PASSWORD)
    }
}
