//! Reaching the source and logging in, on the SQL and the replication connection alike.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener};

use crate::harness::{Lab, Options, ops};

const ITEMS: &str = "create table items (id int primary key); insert into items values (1)";

/// The snapshot needs the one kind of connection, and the stream the other.
#[track_caller]
fn assert_copies_and_streams(lab: &Lab) {
    lab.catch_up();
    lab.sql("insert into items values (2)");
    lab.catch_up();
    assert_eq!(ops(&lab.events()), "rc");
}

#[test]
fn password_md5_and_scram_all_log_in_and_all_refuse_a_wrong_password() {
    let hba = &[
        "host all by_password 127.0.0.1/32 password",
        "host all by_md5 127.0.0.1/32 md5",
        "host all by_scram 127.0.0.1/32 scram-sha-256",
    ];
    let server = Lab::alone(Options { settings: &[("log_connections", "on")], hba }, "");
    for (role, stored_as, method) in [
        ("by_password", "md5", "password"),
        ("by_md5", "md5", "md5"),
        ("by_scram", "scram-sha-256", "scram-sha-256"),
    ] {
        let lab = server.neighbour(ITEMS);
        lab.sql(&format!(
            "set password_encryption = '{stored_as}'; create role {role} superuser login password 'p@ss/wörd '"
        ));

        for wrong in [lab.url_as(role, "wrong"), lab.url_as(role, "").replace(":@", "@")] {
            lab.env("SOURCE_URL", &wrong);
            lab.assert_refused("authentication-failed");
        }

        lab.env("SOURCE_URL", &lab.url_as(role, "p%40ss%2Fw%C3%B6rd%20"));
        assert_copies_and_streams(&lab);
        assert!(lab.cluster.log().contains(&format!("identity=\"{role}\" method={method}")));
    }
}

#[test]
fn a_unix_socket_works_in_a_url_and_in_key_value_form() {
    for template in
        ["postgres://postgres@/DB?host=FOLDER&port=PORT", "host=FOLDER port=PORT user=postgres dbname=DB"]
    {
        let lab = Lab::start(ITEMS);
        // With no password, only the socket lets it in.
        let url = template.replace("DB", &lab.name).replace("PORT", &lab.cluster.port().to_string());
        lab.env("SOURCE_URL", &url.replace("FOLDER", lab.cluster.socket_folder().to_str().unwrap()));
        assert_copies_and_streams(&lab);
    }
}

#[test]
fn a_url_that_requires_tls_never_falls_back_to_plain_text() {
    let lab = Lab::start(ITEMS);
    lab.env("SOURCE_URL", &format!("{}?sslmode=require", lab.url()));

    lab.try_catch_up().exited(2).says("TLS");
    assert_eq!(lab.events(), []);
}

#[test]
fn run_waits_for_a_server_that_is_down_but_until_caught_up_gives_up() {
    let lab = Lab::alone(Options::default(), ITEMS);
    lab.cluster.stop().unwrap();
    lab.try_catch_up().refused("source-unreachable");

    let waiting = lab.spawn();
    waiting.wait_for_log("[source-unreachable]");
    waiting.stop();

    let running = lab.spawn();
    running.wait_for_log("[source-unreachable]");
    lab.cluster.resume().unwrap();
    lab.wait_for_events(&running, 1);
    running.stop();
}

#[test]
fn a_pooler_that_refuses_the_login_is_named_as_the_cause() {
    let lab = Lab::start(ITEMS);
    // It answers as PgBouncer does to a login that has settings.
    let pooler = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    lab.env("SOURCE_URL", &format!("postgres://app@{}/app?sslmode=disable", pooler.local_addr().unwrap()));
    pooler.set_nonblocking(true).unwrap();
    let running = lab.spawn();

    let (mut client, _) = running.wait_for("a connection", || pooler.accept().ok());
    client.set_nonblocking(false).unwrap();
    assert!(client.read(&mut [0; 4096]).unwrap() > 0);
    let fields = b"SFATAL\0C08P01\0Munsupported startup parameter: options\0\0";
    client.write_all(&[&b"E"[..], &(fields.len() as u32 + 4).to_be_bytes(), fields].concat()).unwrap();

    running.wait().refused("unsupported-server").says("pooler");
}
