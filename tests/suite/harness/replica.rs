//! A target database for a lab, and the Postgres sink that fills it.

use std::ops::Deref;
use std::sync::Arc;

use toml::{Table, Value};

use super::servers::{TARGETS, scram_secret};
use super::{Lab, Running};

const PASSWORD: &str = "the-password-of-the-owner";

/// The database of a Postgres sink. It derefs to a [`Lab`], for `sql`, `value` and the like on the target.
pub struct Replica<'a> {
    source: &'a Lab,
    target: Lab,
    /// The variable from which the config reads the sink's URL.
    variable: String,
}

impl Lab {
    /// Makes a database with this schema, and makes the sink `staging`, which fills it, the only sink.
    #[track_caller]
    pub fn replica(&self, schema: &str) -> Replica<'_> {
        self.replica_in(Self::target(schema))
    }

    /// Like [`Self::replica`], in a database that the test made.
    pub fn replica_in(&self, target: Self) -> Replica<'_> {
        self.set("sinks", Value::Array(Vec::new()));
        self.add_sink("staging", target)
    }

    /// Like [`Self::replica`], after the sinks that there are.
    #[track_caller]
    pub fn add_replica(&self, name: &str, schema: &str) -> Replica<'_> {
        self.add_sink(name, Self::target(schema))
    }

    #[track_caller]
    fn target(schema: &str) -> Self {
        Self::on(Arc::clone(&TARGETS), "", schema)
    }

    /// Like [`Self::add_replica`], in a database that the test made.
    pub fn add_sink(&self, name: &str, target: Self) -> Replica<'_> {
        let variable = format!("{}_URL", name.to_uppercase());
        let sink: Table =
            format!("name = {name:?}\ntype = 'postgres'\nurl = '${{{variable}}}'").parse().unwrap();
        self.edit_config(|config| config.sinks().push(sink.into()));
        self.env(&variable, &target.url());
        Replica { source: self, target, variable }
    }
}

impl Replica<'_> {
    /// Has the sink log in as the database's owner, who cannot set `session_replication_role`.
    ///
    /// Gives the role's name. Tables that the test makes are the superuser's, unless it says `set role`.
    pub fn without_superuser(&self) -> String {
        let (database, role) = (&self.name, format!("{}_owner", self.name));
        let secret = scram_secret(PASSWORD);
        self.sql(&format!(
            "create role {role} login password '{secret}'; alter database {database} owner to {role}"
        ));
        self.connect_with(&self.url_as(&role, PASSWORD));
        role
    }

    /// Makes a role with these options, which may create in `public` and `walmask`.
    pub fn url_of_new_role(&self, options: &str) -> String {
        let (role, secret) = (format!("{}_other", self.name), scram_secret(PASSWORD));
        self.sql(&format!(
            "create role {role} login password '{secret}' {options}; grant create on schema public, walmask to {role}"
        ));
        self.url_as(&role, PASSWORD)
    }

    /// Starts `run`, and waits until the target has committed its first copies, which is after streaming begins.
    #[track_caller]
    pub fn follow(&self) -> Running {
        let running = self.source.stream();
        self.wait_for_copies(&running);
        running
    }

    #[track_caller]
    pub fn wait_for_copies(&self, running: &Running) {
        let marks =
            "select key, value ->> 'copied_at' is not null from walmask.sinks, jsonb_each(tables -> 'marks')";
        running.wait_until("the copies to switch", || {
            let (marks, log) = (self.sql(marks), running.log());
            let is_marked =
                |line: &str| marks.iter().flat_map(|mark| &mark[0]).any(|table| line.contains(table));
            !marks.is_empty()
                && marks.iter().all(|mark| mark[1].as_deref() == Some("t"))
                && log.lines().filter(|line| line.contains(" copying ")).all(is_marked)
        });
    }

    /// Has the sink use this URL.
    pub fn connect_with(&self, url: &str) {
        self.source.env(&self.variable, url);
    }

    /// Asserts that a table has the source's rows, with the columns in the same order.
    #[track_caller]
    pub fn assert_equal(&self, table: &str) {
        self.assert_masked(table, "*");
    }

    /// Asserts that a table has the rows of `select {masked}` from the source's, such as `id, upper(name)`.
    #[track_caller]
    pub fn assert_masked(&self, table: &str, masked: &str) {
        self.assert_rows(&format!("select * from {table}"), &format!("select {masked} from {table}"));
    }

    /// Asserts that two queries give the same text, in any order.
    #[track_caller]
    pub fn assert_rows(&self, on_target: &str, on_source: &str) {
        let (mut actual, mut expected) = (self.sql(on_target), self.source.sql(on_source));
        actual.sort();
        expected.sort();
        let rows = actual.len().max(expected.len());
        if let Some(row) = (0..rows).find(|&row| actual.get(row) != expected.get(row)) {
            panic!(
                "`{on_target}` has {} rows for the source's {}; the first difference:\ntarget: {:.2000}\nsource: {:.2000}",
                actual.len(),
                expected.len(),
                format!("{:?}", actual.get(row)),
                format!("{:?}", expected.get(row)),
            );
        }
    }
}

impl Deref for Replica<'_> {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.target
    }
}
