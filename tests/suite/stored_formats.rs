//! The state and the manifest that an earlier release wrote still open, and a run goes on from them.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use regex::{Captures, Regex};
use serde_json::json;

use crate::harness::{Event, Lab, files_under, ops};

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1");

/// The source as the fixture's run left it, and the fixture with this server's ids and positions for its own.
fn upgraded() -> Lab {
    let lab = Lab::start(
        "create table users (id int primary key, email text, password text);
         insert into users values (1, 'ada@example.test', 'x'), (2, 'alan@example.test', 'x');
         create publication walmask for table users with (publish_via_partition_root)",
    );
    let position =
        lab.value(&format!("select lsn from pg_create_logical_replication_slot('{}', 'pgoutput')", lab.name));
    let ids = [
        ("fixture", "select current_database()"),
        ("7723232725385451050", "select system_identifier from pg_control_system()"),
        ("16387", "select 'users'::regclass::oid"),
        ("16394", "select oid from pg_publication"),
        ("16395", "select oid from pg_publication_rel"),
        ("727", "select xmin from pg_attribute where attrelid = 'users'::regclass and attnum = 1"),
    ];
    let ids = HashMap::from(ids.map(|(old, query)| (old, lab.value(query))));
    let word = Regex::new(r"[\w/]+").unwrap();
    let translate = |found: &Captures<'_>| match &found[0] {
        lsn if lsn.starts_with("0/") => position.clone(),
        other => ids.get(other).map_or(other, |id| id).to_owned(),
    };

    for file in files_under(Path::new(FIXTURE)) {
        let (name, text) =
            (file.strip_prefix(FIXTURE).unwrap().to_str().unwrap(), fs::read_to_string(&file).unwrap());
        lab.write(
            name,
            if name.ends_with(".json") { word.replace_all(&text, translate).into() } else { text },
        );
    }
    lab.env("SLOT", &lab.name);
    lab
}

#[test]
fn status_reads_format_1() {
    let status = upgraded().walmask(&["status", "--json"]).succeeded().json();

    assert_eq!(status["tables"], json!([{"table": "public.users", "state": "resync-requested"}]));
    assert_eq!(status["problems"][0]["code"], "gap");
    assert!(status["slot"]["confirmed"].is_string(), "{status}");
    assert_eq!([&status["sinks"]["lake"], &status["sinks"]["pipe"]], [&status["slot"]["confirmed"]; 2]);
}

#[test]
fn a_run_goes_on_from_format_1_with_the_same_fingerprints_and_results() {
    let lab = upgraded();
    lab.sql("update users set password = 'y' where id = 2");

    let printed = Event::parse_lines(&lab.catch_up().stdout);

    let events = lab.events();
    assert_eq!(ops(&events), "rcu", "the files are continued, after the one that the crash left");
    assert_eq!(events[2].json["after"], events[1].json["after"]);
    assert_eq!(ops(&printed), "trr", "the resync of the other sink is still wanted");
}

#[test]
fn a_later_format_is_refused_and_left_as_it_is() {
    for (file, code) in [
        ("state/position.json", "state-unusable"),
        ("state/tables.json", "state-unusable"),
        ("out/.walmask/manifest.json", "sink-failed"),
    ] {
        let lab = upgraded();
        let read = || fs::read_to_string(lab.path(file)).unwrap();
        let later = read().replace(r#""format_version": 1"#, r#""format_version": 999"#);
        lab.write(file, &later);

        lab.assert_refused(code).says("newer walmask");
        assert_eq!(read(), later);
    }
}
