//! The Postgres sink: a masked copy that stays current, and that an application can run on.

mod atomicity;
mod changes;
mod constraints;
mod creation;
mod existing_tables;
mod following;
mod hazards;
mod large_tables;
mod literals;
mod migrations;
mod other_people;
mod outages;
mod pgbench;
mod random_workload;
mod recovery;
mod refusals;
mod rejections;
mod schema;
mod sequences;
mod several_sinks;
mod switches;
mod values;

use crate::harness::{Lab, Replica, hash_sql};

const USERS: &str = "create table users (id int primary key, email text)";
const ADA: &str = "insert into users values (1, 'canary-ada')";

/// A source with one user, whose address is hashed.
fn users() -> Lab {
    let lab = Lab::start(&format!("{USERS}; {ADA}"));
    lab.mask("users.email", "hash");
    lab
}

#[track_caller]
fn assert_users(replica: &Replica<'_>) {
    replica.assert_masked("users", &format!("id, {}", hash_sql("email")));
}

fn resync(lab: &Lab, table: &str) {
    lab.walmask(&["resync", table]).succeeded();
}

/// Runs a story with a superuser on the target, and again with a role whose writes constraints still check.
fn under_both_roles(schema: &str, story: impl Fn(&Lab, &Replica<'_>)) {
    for is_superuser in [true, false] {
        eprintln!("superuser on the target: {is_superuser}");
        let lab = Lab::start(schema);
        let replica = lab.replica("");
        if !is_superuser {
            replica.without_superuser();
        }
        story(&lab, &replica);
    }
}

/// Checks after the copy, and again after each step has been delivered.
#[track_caller]
fn after_each(lab: &Lab, steps: &[&str], check: impl Fn()) {
    for step in [&[""], steps].concat() {
        eprintln!("step: {step}");
        lab.sql(step);
        lab.catch_up();
        check();
    }
}

/// The type of a column, as SQL.
#[track_caller]
fn type_of(database: &Lab, table: &str, column: &str) -> String {
    database.value(&format!(
        "select format_type(atttypid, atttypmod) from pg_attribute
         where attrelid = '{table}'::regclass and attname = '{column}'"
    ))
}

/// Asserts that the server refuses a statement with this text.
#[track_caller]
fn assert_violates(database: &Lab, statement: &str, text: &str) {
    let error = database.connect().query(statement).expect_err(statement);
    assert!(error.message.contains(text), "{statement}: {}", error.message);
}
