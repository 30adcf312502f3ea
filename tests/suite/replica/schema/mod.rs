//! A replica has the source's whole schema, and keeps it current. `pg_dump` is the judge.

mod code;
mod exposure;
mod following;
mod partitions;
mod staging;
mod whole;

use std::process::Command;

use regex::Regex;

use crate::harness::{Lab, Replica};

const SHOP: &str = include_str!("shop.sql");
const SHOP_TABLES: [&str; 6] =
    ["customers", "invoices", "events", "only actions", "actions", "window_actions"];

/// As the manual makes a dump for a laptop. It fails if a table is dropped meanwhile.
fn try_dump(database: &Lab, options: &[&str]) -> Result<String, String> {
    let mut command = Command::new(database.cluster.program("pg_dump"));
    command.args(["--no-owner", "--no-privileges", "--no-publications", "--exclude-schema=walmask"]);
    let output = command.args(options).arg(database.url()).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

fn dump(database: &Lab, options: &[&str]) -> String {
    try_dump(database, options).unwrap()
}

fn statements(database: &Lab) -> Result<Vec<String>, String> {
    // Postgres 18 names each NOT NULL and tells whether it is inherited, which a replica does not follow.
    let not_null = Regex::new(r"\n    (CONSTRAINT \w+ )?NOT NULL \w+,| CONSTRAINT \w+( NOT NULL)").unwrap();
    let dumped = try_dump(database, &["--schema-only"])?;
    let dumped = not_null.replace_all(&dumped, "$2");
    let lines =
        dumped.lines().filter(|line| !line.is_empty() && !line.starts_with("--") && !line.starts_with('\\'));
    Ok((lines.collect::<Vec<_>>().join("\n") + "\n").split(";\n").map(str::to_owned).collect())
}

/// Fails with the statements that only one of the two dumps has.
fn compare_dumps(source: &Lab, target: &Lab) -> Result<(), String> {
    let (own, other) = (statements(source)?, statements(target)?);
    let only = |one: &[String], other: &[String]| {
        one.iter().filter(|it| !other.contains(it)).cloned().collect::<Vec<_>>().join("\n")
    };
    match (only(&own, &other), only(&other, &own)) {
        (lacking, surplus) if lacking.is_empty() && surplus.is_empty() => Ok(()),
        (lacking, surplus) => Err(format!("lacking:\n{lacking}\nsurplus:\n{surplus}")),
    }
}

#[track_caller]
fn assert_same_schema(source: &Lab, target: &Lab) {
    compare_dumps(source, target).unwrap_or_else(|differences| panic!("{differences}"));
}

/// What `status` says that the only sink goes without.
fn left_out(lab: &Lab) -> Vec<String> {
    let status = lab.walmask(&["status", "--json"]).succeeded().json();
    let sink = &status["sink_health"]["staging"];
    let names: Vec<_> =
        sink["left_out_objects"].as_object().into_iter().flatten().map(|it| it.0.clone()).collect();
    assert_eq!(sink["left_out"], names.len());
    names
}

#[track_caller]
fn assert_has(replica: &Replica<'_>, text: &str) {
    assert!(dump(replica, &["--schema-only"]).contains(text), "the target lacks {text}");
}
