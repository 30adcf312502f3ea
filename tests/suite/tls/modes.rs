//! `sslmode`, and the options that shape the handshake.

use super::{PASSWORD, Site};
use crate::harness::{Lab, Options, hash_sql, ops};

#[test]
fn each_sslmode_takes_the_transport_that_libpq_would() {
    let site = Site::start();
    for (options, encrypted) in [
        ("", true),
        ("sslmode=disable", false),
        ("sslmode=allow", false),
        ("sslmode=allow user=tls_only", true),
        ("sslmode=prefer user=plain_only", false),
        ("sslmode=require", true),
        ("sslmode=verify-ca sslrootcert=@root.crt host=another.test", true),
        ("sslmode=verify-full sslrootcert=@root.crt", true),
    ] {
        assert_eq!(site.is_encrypted(options), encrypted);
    }
    site.refuses("sslmode=disable user=tls_only", "authentication-failed", "sslmode=require");
    site.refuses("sslmode=require user=plain_only", "authentication-failed", "pg_hba.conf");
    site.refuses("sslmode=verify-ca", "tls-failed", "`sslrootcert`");
    site.refuses(
        "sslmode=verify-full sslrootcert=@root.crt host=another.test",
        "tls-failed",
        "is for localhost",
    );

    // A wrong password is not sent again in the clear.
    site.refuses("user=by_password password=wrong", "authentication-failed", "28P01");
    assert_eq!(site.lab.cluster.log().matches("password authentication failed").count(), 1);

    site.refuses("user=plain_only sslrootcert=@root.crt", "authentication-failed", "pg_hba.conf");

    site.lab.env("PGSSLMODE", "disable");
    assert!(site.is_encrypted("requiressl=1"));
    site.refuses("sslmode=''", "bad-value", "`sslmode` in the URL");

    site.lab.reload(&[("ssl", "off")]);
    assert!(!site.is_encrypted("sslmode=prefer"));
    for mode in ["prefer", "require", "verify-ca", "verify-full"] {
        site.refuses(&format!("sslmode={mode} sslrootcert=@root.crt"), "tls-failed", "does not offer it");
    }
}

#[test]
fn a_password_that_another_service_refuses_is_not_sent_again_in_the_clear() {
    // It never answers, and Postgres then gives the code of a rule in pg_hba.conf.
    let radius = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
    let port = radius.local_addr().unwrap().port();
    let rule = format!(
        "host all either 127.0.0.1/32 radius radiusservers=127.0.0.1 radiusports={port} radiussecrets=x"
    );
    let site = Site::on(Lab::alone(Options { hba: &[&rule], ..Site::OPTIONS }, ""));

    site.refuses("", "authentication-failed", "28000");

    assert_eq!(site.lab.cluster.log().matches("RADIUS authentication failed").count(), 1);
}

#[test]
fn a_copy_and_a_stream_reach_files_and_postgres_over_tls() {
    let site = Site::start();
    let lab = &site.lab;
    let options = "user=tls_only sslmode=verify-full sslrootcert=@root.crt channel_binding=require";
    let target = Site::start();
    let replica = lab.add_sink("staging", target.lab.neighbour(""));
    let target_url = |site: &Site| {
        let place = format!("port={} dbname={}", target.lab.cluster.port(), replica.name);
        site.url(&format!("{options} {place}"))
    };
    lab.mask("items.body", "hash");
    lab.env("SOURCE_URL", &site.url(options));
    lab.env("RUST_LOG", "trace");

    replica.connect_with(&target_url(&site));
    lab.walmask(&["run"]).refused("tls-failed").says("sink staging");

    replica.connect_with(&target_url(&target));
    let running = replica.follow();
    lab.sql("insert into items select n, repeat('canary', 100000) from generate_series(2, 4) n");
    assert_eq!(ops(&lab.wait_for_events(&running, 4)), "rccc");
    running.stop();
    lab.catch_up();
    replica.assert_masked("items", &format!("id, {}", hash_sql("body")));
    lab.walmask(&["verify"]).succeeded();
    lab.assert_nowhere(PASSWORD);
}

#[test]
fn both_protocol_versions_work_and_their_limits_hold() {
    let site = Site::start();
    let verified = "sslmode=verify-full sslrootcert=@root.crt channel_binding=require";
    assert!(site.is_encrypted(&format!("{verified} ssl_max_protocol_version=TLSv1.2")));
    let log = site.lab.cluster.log();
    assert!(log.contains("protocol=TLSv1.2") && !log.contains("protocol=TLSv1.3"));

    site.lab.reload(&[("ssl_max_protocol_version", "TLSv1.2")]);
    site.refuses("sslmode=require ssl_min_protocol_version=TLSv1.3", "tls-failed", "handshake");
    site.check("sslmode=prefer ssl_min_protocol_version=TLSv1.3").succeeded().says("goes on without TLS");
}

#[test]
fn channel_binding_and_require_auth_refuse_a_weaker_login() {
    let site = Site::start();
    site.certificates.issue_with("root", "localhost+384", "", "-days 2 -md sha384");
    site.serve("localhost+384");
    for options in ["channel_binding=require", "channel_binding=disable", "require_auth=scram-sha-256"] {
        assert!(site.is_encrypted(options));
    }
    assert!(site.is_encrypted("user=by_password require_auth=!md5,!none"));

    for (options, cause) in [
        ("channel_binding=require sslmode=disable", "has no TLS"),
        ("channel_binding=require user=by_password", "does not ask for SCRAM"),
        ("channel_binding=require user=trusted", "does not ask for SCRAM"),
        ("require_auth=scram-sha-256 user=by_password", "`password`"),
        ("require_auth=!none user=trusted", "`none`"),
    ] {
        site.refuses(options, "authentication-failed", cause);
    }
    // Those are the two connections that were allowed to send a password.
    assert_eq!(site.lab.cluster.log().matches("identity=\"by_password\"").count(), 2);
}

#[test]
fn direct_negotiation_works_from_postgres_17_on() {
    let site = Site::on(Lab::at_least(17, Site::OPTIONS, ""));
    assert!(site.is_encrypted("sslnegotiation=direct sslmode=verify-full sslrootcert=@root.crt"));

    site.lab.reload(&[("ssl", "off")]);
    site.check("sslnegotiation=direct sslmode=require").exited(2).says("ssl = on");
}
