//! A source that refuses the WAL and control functions, as Aurora does.

use super::incremental::{assert_copies, assert_each_row_once, go_by};
use crate::harness::{Lab, Options};

const LOGS: &str = "create table logs (id int primary key, at int); insert into logs values (1, 1), (2, 2)";
const FUNCTIONS: &str =
    "select oid::regprocedure from pg_proc where proname ~ '^pg_(control_|(.*_)?wal(file)?_)'";

/// Makes a role that may only read, and gives its name.
fn reader(lab: &Lab) -> String {
    let role = format!("{}_reader", lab.name);
    lab.sql(&format!("create role {role} login password 'reader'; grant select on logs to {role}"));
    lab.env("SOURCE_URL", &lab.url_as(&role, "reader"));
    role
}

fn change_functions(lab: &Lab, statement: &str) {
    lab.sql(&statement.replace('…', &format!("execute on function {}", lab.values(FUNCTIONS).join(", "))));
}

#[test]
fn an_incremental_copy_goes_on_when_the_functions_go_and_when_they_come_back() {
    let lab = Lab::start(LOGS);
    let (replica, role) = (lab.add_replica("staging", ""), reader(&lab));
    go_by(&lab, "'public.logs' = 'at'");
    assert_copies(&lab, 2);

    change_functions(&lab, "revoke … from public");
    lab.sql("insert into logs values (3, 3)");
    for command in
        [&["check", "--copy"][..], &["preview", "logs"], &["init", "--update"], &["copy"], &["status"]]
    {
        lab.walmask(command).succeeded().never_says("warning");
    }
    lab.walmask(&["init", "--url", &lab.url_as(&role, "reader")]).succeeded();
    lab.rules("[[rules]]\ntables = ['public.*']\nomit = ['secret']\nkeep = ['*']\noptional = true");
    lab.sql("alter table logs add secret text; insert into logs values (4, 4, 'canary')");
    assert_copies(&lab, 1);

    change_functions(&lab, "grant … to public");
    // Only the OID that the state has for the table tells that this is a rename.
    lab.sql("alter table logs rename secret to plain; insert into logs values (5, 5, 'canary')");
    lab.walmask(&["copy"]).succeeded().never_says("another database");

    lab.sql("alter table logs drop plain");
    assert_each_row_once(&lab, &replica);
    lab.assert_nowhere("canary");
    change_functions(&lab, "revoke … from public");
    lab.walmask(&["teardown"]).succeeded();
}

#[test]
fn a_standby_is_copied_but_not_onto_its_primary_and_a_run_is_told_what_it_lacks() {
    let lab = Lab::alone(Options { settings: &[("wal_level", "replica")], hba: &[] }, LOGS);
    let (replica, role) = (lab.replica(""), reader(&lab));
    change_functions(&lab, "revoke … from public");
    lab.walmask(&["check"]).refused("wal-level");
    lab.walmask(&["run"]).refused("wal-level");
    let standby = lab.standby(&[]);
    lab.wait_for_replay(&standby);
    lab.env("SOURCE_URL", &format!("postgres://{role}:reader@127.0.0.1:{}/{}", standby.port(), lab.name));

    assert_copies(&lab, 2);
    replica.assert_equal("logs");

    replica.connect_with(&lab.url());
    lab.walmask(&["copy"]).refused("target-is-source");
}
