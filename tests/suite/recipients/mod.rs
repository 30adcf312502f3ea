//! Rules and a key for each sink.

mod bad_input;
mod changes;
mod check;
mod delivery;
mod keys;

use std::fs;

use serde_json::{Value, json};

use crate::harness::{Event, Lab, files_under};

const PARTNER_KEY: &str = "the-key-of-the-partner-0123456789abcdef";

const USERS: &str = "create table users (id int primary key, email text, plan text);
                     insert into users values (1, 'one@canary.test', 'pro'), (2, 'two@canary.test', 'free')";
const HASHED: &str = "[[rules]]
tables = ['public.users']
keep = ['id', 'plan']
mask = [{ columns = ['email'], with = 'hash' }]
";

/// A file sink that writes to a folder of its name. `settings` are more of its lines.
fn files(name: &str, settings: &str) -> String {
    format!("[[sinks]]\nname = '{name}'\ntype = 'file'\npath = '{name}'\nroll_seconds = 0.1\n{settings}\n")
}

/// The sink `partner`, under its own key.
fn partner(lab: &Lab) -> String {
    lab.env("PARTNER_KEY", PARTNER_KEY);
    files("partner", "key = '${PARTNER_KEY}'")
}

/// A rule for one sink and one table of `public`.
fn rule(sink: &str, table: &str, settings: &str) -> String {
    format!("[[rules]]\ntables = ['public.{table}']\nsinks = ['{sink}']\n{settings}\n")
}

/// What a sink of [`files`] has of a table.
fn events(lab: &Lab, sink: &str, table: &str) -> Vec<Event> {
    let mut files = files_under(&lab.path(format!("{sink}/public.{table}")));
    files.retain(|file| !file.file_name().unwrap().as_encoded_bytes().starts_with(b"."));
    files.sort();
    files.iter().flat_map(|file| Event::parse_lines(&fs::read_to_string(file).unwrap())).collect()
}

/// One key of each item of a list.
fn each(list: &Value, key: &str) -> Value {
    json!(list.as_array().unwrap().iter().map(|it| &it[key]).collect::<Vec<_>>())
}
