//! `walmask copy`, and shards.

mod foreign_tables;
mod incremental;
mod late_rows;
mod leaks;
mod modes;
mod removed_rows;
mod shards;
mod sources;
mod streaming_shards;
mod view_leaks;
mod views;
mod without_wal;

use std::collections::BTreeMap;

use crate::harness::{Lab, Outcome, Replica, hash, hash_sql};

/// `users` has this many rows, and its `email` is masked.
fn users(rows: u32) -> Lab {
    let lab = Lab::start(&format!(
        "create table users (id int primary key, email text);
         insert into users select n, 'canary-' || n from generate_series(1, {rows}) n"
    ));
    lab.mask("users.email", "hash");
    lab
}

#[track_caller]
fn copy(lab: &Lab) -> Outcome {
    lab.walmask(&["copy"]).succeeded()
}

/// Copies, and gives the number of rows that each sink got of a table.
#[track_caller]
fn copied(lab: &Lab, table: &str) -> BTreeMap<String, u64> {
    let receipt = lab.walmask(&["copy", "--json"]).succeeded().json();
    let rows = |sink: &serde_json::Value| sink["rows"][format!("public.{table}")].as_u64().unwrap();
    receipt["sinks"].as_object().unwrap().iter().map(|(name, sink)| (name.clone(), rows(sink))).collect()
}

#[track_caller]
fn assert_files_have_users(lab: &Lab) {
    lab.assert_replays("users", "id", |row| row["email"] = hash(row["email"].as_str().unwrap()).into());
}

#[track_caller]
fn assert_both_have_users(lab: &Lab, replica: &Replica<'_>) {
    assert_files_have_users(lab);
    replica.assert_masked("users", &format!("id, {}", hash_sql("email")));
}
