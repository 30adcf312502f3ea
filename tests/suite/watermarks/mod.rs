//! Watermarks on the way to the sinks, and `trace`.

mod changes;
mod delivery;
mod files;
mod refusals;
mod tracing;

use serde_json::Value;
use toml::Table;

use crate::harness::{Lab, Outcome};

const ZERO_WIDTH: [char; 4] = ['\u{200b}', '\u{200c}', '\u{200d}', '\u{2060}'];

/// `columns` are `table.column`, of schema `public`.
fn watermark(recipient: &str, columns: &[&str]) -> Table {
    let columns: Vec<_> = columns.iter().map(|column| format!("public.{column}")).collect();
    format!("recipient = {recipient:?}\ncolumns = {columns:?}").parse().unwrap()
}

fn visible(text: &str) -> String {
    text.replace(ZERO_WIDTH, "")
}

fn is_marked(value: &Value) -> bool {
    value.as_str().unwrap().matches(ZERO_WIDTH).count() == 16
}

/// Rows as `COPY … (FORMAT csv, HEADER)` writes them, after an SQL `select` of the given columns.
fn csv(database: &Lab, columns: &str, rest: &str) -> String {
    let quoted = |value: Option<String>| match value {
        Some(value) if value.is_empty() || value.contains([',', '"', '\n']) => {
            format!("\"{}\"", value.replace('"', "\"\""))
        }
        value => value.unwrap_or_default(),
    };
    let line = |row: Vec<_>| row.into_iter().map(quoted).collect::<Vec<_>>().join(",") + "\n";
    let rows: String = database.sql(&format!("select {columns} from {rest}")).into_iter().map(line).collect();
    format!("{columns}\n{rows}")
}

/// Runs `trace` where there is neither a source nor any state.
fn trace(lab: &Lab, table: &str, leak: impl AsRef<[u8]>, more: &[&str]) -> Outcome {
    lab.write("elsewhere/config.toml", std::fs::read(lab.path("config.toml")).unwrap());
    lab.write("leak", leak);
    let mut command = lab.command(&["trace", "leak", "--config", "elsewhere/config.toml", "--table", table]);
    let outcome = lab.launch(command.args(more).env_remove("SOURCE_URL").env_remove("STAGING_URL")).wait();
    assert!(!lab.path("elsewhere/state").exists());
    outcome
}

/// The recipients that `trace` names.
#[track_caller]
fn named(lab: &Lab, table: &str, leak: impl AsRef<[u8]>) -> Vec<String> {
    let outcome = trace(lab, table, leak, &["--json"]);
    let matches = outcome.json()["matches"].as_array().unwrap().clone();
    outcome.exited(i32::from(matches.is_empty()));
    matches.iter().map(|it| it["recipient"].as_str().unwrap().to_owned()).collect()
}
