//! Logging in with a certificate.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use super::Site;
use crate::harness::ops;

fn identity(name: &str) -> String {
    format!("user=by_certificate password='' sslmode=require sslcert=@{name}.crt sslkey=@{name}.key")
}

#[test]
fn a_client_certificate_logs_in_and_is_renewed_without_a_restart() {
    let site = Site::start();
    let (lab, certificates) = (&site.lab, &site.certificates);
    certificates.issue("root", "by_certificate", "");
    certificates.openssl("pkey -in by_certificate.key -outform der -out key.der");
    certificates.openssl("ec -in by_certificate.key -out key.sec1");
    for options in ["sslkey=@key.der", "sslkey=@key.sec1", "ssl_max_protocol_version=TLSv1.2", ""] {
        assert!(site.is_encrypted(&format!("{} {options}", identity("by_certificate"))));
    }

    lab.env("RUST_LOG", "trace");
    let running = lab.stream();
    // From here on the server trusts only a new authority.
    certificates.root("root");
    certificates.issue("root", "by_certificate", "extendedKeyUsage = clientAuth");
    site.serve("localhost");
    lab.sql("select pg_terminate_backend(pid) from pg_stat_activity where usename = 'by_certificate'");
    running.wait_for_log("trying again");
    lab.sql("insert into items values (2)");
    assert_eq!(ops(&lab.wait_for_events(&running, 2)), "rc");
    running.stop();
    lab.assert_nowhere(certificates.read("by_certificate.key").lines().nth(2).unwrap());

    fs::create_dir_all(lab.path("home/.postgresql")).unwrap();
    for kind in ["crt", "key"] {
        let usual = lab.path(format!("home/.postgresql/postgresql.{kind}"));
        fs::copy(certificates.path(&format!("by_certificate.{kind}")), usual).unwrap();
    }
    lab.env("HOME", lab.path("home").to_str().unwrap());
    assert!(site.is_encrypted("user=by_certificate"));
    site.refuses(
        "user=by_certificate sslmode=require sslcertmode=disable",
        "authentication-failed",
        "`sslcert`",
    );
}

#[test]
fn a_wrong_client_certificate_or_key_is_refused_with_its_cause() {
    let site = Site::start();
    let certificates = &site.certificates;
    certificates.root("other");
    certificates.issue("other", "by_certificate+foreign", "");
    certificates.issue("root", "someone_else", "");
    certificates.issue("root", "by_certificate", "");
    certificates.openssl("pkey -in by_certificate.key -aes256 -passout pass:passphrase -out locked.key");
    let own = identity("by_certificate");

    for version in ["TLSv1.2", "TLSv1.3"] {
        let options = format!("{} ssl_max_protocol_version={version}", identity("by_certificate+foreign"));
        site.refuses(&options, "tls-failed", "refused the client's certificate");
    }
    site.refuses(&identity("someone_else"), "authentication-failed", "whose CN is the user");
    site.refuses(&format!("{own} sslkey=@someone_else.key"), "tls-failed", "is not the key of");
    site.refuses(&format!("{own} sslkey=''"), "tls-failed", "without its key");
    site.refuses(&format!("{own} sslkey=@locked.key sslpassword=passphrase"), "tls-failed", "openssl pkey")
        .never_says("passphrase");
    fs::set_permissions(certificates.path("by_certificate.key"), Permissions::from_mode(0o644)).unwrap();
    site.refuses(&own, "tls-failed", "chmod 600");
}
