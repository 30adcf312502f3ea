//! Lays a recorded pipeline over a new source, with this server's ids and positions in the place of its own.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use regex::{Captures, Regex};

use crate::harness::manual::path;
use crate::harness::{Lab, Replica, files_under};

/// What differs from one server to the next.
const IDS: [&str; 8] = [
    "select current_database()",
    "select system_identifier from pg_control_system()",
    "select oid from pg_database where datname = current_database()",
    "select 'users'::regclass::oid",
    "select 'orders'::regclass::oid",
    "select xmin from pg_attribute where attrelid = 'users'::regclass and attnum = 1",
    "select oid from pg_publication",
    "select oid from pg_publication_rel",
];

pub fn fixture(name: &str) -> PathBuf {
    path("tests/fixtures/upgrades").join(name)
}

pub fn read(name: &str) -> String {
    fs::read_to_string(fixture(name)).unwrap()
}

pub fn source() -> Lab {
    let lab = Lab::start(&read("source.sql"));
    lab.write("plugin.wasm", fs::read(fixture("plugin.wasm")).unwrap());
    lab.env("SLOT", &lab.name);
    lab
}

/// Gives the lab a target and the scenario's config. The lab's own ways to edit a config would replace that.
pub fn configure<'a>(lab: &'a Lab, scenario: &str) -> Replica<'a> {
    let replica = lab.replica("");
    lab.write("config.toml", read(&format!("{scenario}.toml")));
    replica
}

/// The answer to each of [`IDS`] that has one.
pub fn ids(lab: &Lab) -> BTreeMap<String, String> {
    IDS.iter().filter_map(|&query| Some((query.to_owned(), lab.values(query).pop()?))).collect()
}

/// Makes a fresh [`source`], its folder and a target look as the scenario left them in that format.
pub fn restore<'a>(lab: &'a Lab, format: u32, scenario: &str) -> Replica<'a> {
    let replica = configure(lab, scenario);
    let folder = format!("format-{format}/{scenario}");
    let recorded: BTreeMap<String, String> =
        serde_json::from_str(&read(&format!("{folder}/ids.json"))).unwrap();
    let position = if scenario == "copy" {
        lab.value("select pg_current_wal_lsn()")
    } else {
        let publication = read(&format!("{folder}/publication.sql"));
        lab.sql(&publication.replace(&recorded[IDS[0]], &lab.name));
        lab.value(&format!("select lsn from pg_create_logical_replication_slot('{}', 'pgoutput')", lab.name))
    };
    let snapshot = format!("\"{}\"", lab.value("select pg_current_snapshot()"));
    let own = ids(lab);
    let own: BTreeMap<_, _> = recorded.iter().map(|(query, id)| (id.as_str(), own[query].as_str())).collect();
    let word = Regex::new(r#"(?<lsn>\b0/[0-9A-F]{6,8}\b)|(?<snapshot>"\d+:\d+:[\d,]*")|\w+"#).unwrap();
    let translate = |text: &str| {
        let translated = word.replace_all(text, |found: &Captures<'_>| match &found[0] {
            _ if found.name("lsn").is_some() => position.clone(),
            _ if found.name("snapshot").is_some() => snapshot.clone(),
            other => own.get(other).map_or(other, |id| id).to_owned(),
        });
        translated.into_owned()
    };

    let root = fixture(&folder);
    for file in ["state", "out"].into_iter().flat_map(|part| files_under(&root.join(part))) {
        let name = file.strip_prefix(&root).unwrap().to_str().unwrap();
        match name.ends_with(".json") {
            true => lab.write(name, translate(&fs::read_to_string(&file).unwrap())),
            false => lab.write(name, fs::read(&file).unwrap()),
        }
    }
    replica.sql(&translate(&read(&format!("{folder}/target.sql"))));
    replica
}
