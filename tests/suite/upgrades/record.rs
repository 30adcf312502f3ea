//! Writes the fixtures of a format. See `tests/fixtures/upgrades/README.md`.

use std::fs;
use std::process::Command;

use super::FORMATS;
use super::fixture::{configure, fixture, ids, read, source};
use crate::harness::Lab;

#[test]
#[ignore = "it writes fixtures, and is run once for each new format"]
fn record_the_current_format() {
    for scenario in ["run", "copy", "meanings"] {
        let lab = source();
        let replica = configure(&lab, scenario);
        if scenario == "copy" {
            lab.walmask(&["copy"]).succeeded();
        } else {
            lab.catch_up();
        }
        if scenario == "run" {
            leave_notes(&lab);
        }

        let folder = fixture(&format!("format-{}/{scenario}", FORMATS[FORMATS.len() - 1]));
        assert!(!folder.exists(), "this format has its fixtures");
        let save = |name: &str, content: &[u8]| {
            fs::create_dir_all(folder.join(name).parent().unwrap()).unwrap();
            fs::write(folder.join(name), content).unwrap();
        };
        for file in [lab.all_files("state"), lab.all_files("out")].concat() {
            if !file.ends_with("lock") {
                save(file.strip_prefix(lab.path("")).unwrap().to_str().unwrap(), &fs::read(&file).unwrap());
            }
        }
        save("ids.json", &serde_json::to_vec_pretty(&ids(&lab)).unwrap());
        save("target.sql", dump(&replica, &["--inserts"], |_| true).as_bytes());
        if scenario != "copy" {
            save(
                "publication.sql",
                dump(&lab, &["--schema-only"], |line| line.contains(" PUBLICATION ")).as_bytes(),
            );
        }
    }
}

/// A request for a resync, and the reason for a refusal.
fn leave_notes(lab: &Lab) {
    lab.walmask(&["resync", "--all", "--sink", "pipe"]).succeeded();
    lab.sql("alter table users add phone text");
    lab.write("config.toml", read("run.toml").replace("[masking]", "[masking]\nunlisted = \"stop\""));
    lab.try_catch_up().refused("new-column");
}

/// Without the settings and psql's commands, which differ between versions of Postgres.
fn dump(lab: &Lab, options: &[&str], is_wanted: fn(&str) -> bool) -> String {
    let output =
        Command::new(lab.cluster.program("pg_dump")).arg("--no-owner").args(options).arg(lab.url()).output();
    let text = String::from_utf8(output.unwrap().stdout).unwrap();
    let is_noise =
        |line: &str| line.is_empty() || ["--", "\\", "SET ", "SELECT "].iter().any(|it| line.starts_with(it));
    text.lines().filter(|line| !is_noise(line) && is_wanted(line)).flat_map(|line| [line, "\n"]).collect()
}
