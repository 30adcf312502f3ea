//! A real application on a replica: Wagtail, under the config of `init --for replica`, before and after a migration.

use std::process::{Command, Stdio};

use rustix::process::Signal;

use crate::discovery::replica::{assert_not_in, propose};
use crate::harness::{Lab, Running};

const PASSWORD: &str = "known on staging";

/// Runs a step of `tests/wagtail/drive.py` on a database. The site's files are in the folder of `site`.
#[track_caller]
fn drive(site: &Lab, database: &Lab, release: &str, step: &[&str]) -> String {
    let root = env!("CARGO_MANIFEST_DIR");
    let python = format!("{root}/target/wagtail-venv/bin/python");
    assert!(std::fs::exists(&python).unwrap(), "run scripts/test-wagtail, as `make test-long` does");
    let mut command = Command::new(python);
    command.arg(format!("{root}/tests/wagtail/drive.py")).args(step).stdin(Stdio::null());
    command
        .current_dir(site.path(""))
        .env_clear()
        .env("DATABASE_URL", database.url())
        .env("RELEASE", release);
    command.env("PYTHONPYCACHEPREFIX", site.path("bytecode"));
    Running::start(&mut command).wait().succeeded().stdout
}

/// Waits until the replica has each of the source's tables, columns and foreign keys, and each row that is to leave.
fn wait_for_replica(source: &Lab, target: &Lab, running: &Running) {
    let columns = "select table_name || '.' || column_name from information_schema.columns where table_schema = 'public'
                   union all
                   select conname from pg_constraint where contype = 'f' and connamespace = 'public'::regnamespace
                   order by 1";
    running.wait_until("the schema", || target.values(columns) == source.values(columns));
    let tables = "select table_name from information_schema.columns
                  where table_schema = 'public' and column_name = 'id' and data_type in ('integer', 'bigint')";
    for table in source.values(tables) {
        let ids = format!("select id from {table}");
        let wanted = source.values(&ids);
        running.wait_until(&table, || {
            let found = target.values(&ids);
            wanted.iter().all(|id| found.contains(id))
        });
    }
}

fn assert_nothing_personal(source: &Lab, target: &Lab) {
    let secrets = "select password from auth_user
                   union all select session_key from django_session union all select session_data from django_session";
    let secrets = source.values(secrets);
    assert!(secrets.len() > 3, "the source has a session");
    for canary in secrets.iter().map(String::as_str).chain(["canary", "867 5309"]) {
        assert_not_in(target, canary);
    }
    ["canary", "Canary"].iter().for_each(|canary| source.assert_nowhere(canary));
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn wagtail_runs_on_the_replica_before_and_after_a_migration() {
    let source = Lab::start("select");
    // Only the target's folder may have raw files, such as the uploads.
    let target = source.neighbour("select");
    target.write("press_migrations/__init__.py", "");
    let on_source = |release, step: &[&str]| drive(&target, &source, release, step);
    let on_replica = |release, step: &[&str]| drive(&target, &target, release, step);
    on_source("1", &["migrate"]);
    on_source("1", &["fill"]);

    propose(&source, &target, on_source("1", &["hash_password", PASSWORD]).trim());
    source.walmask(&["check"]).succeeded();
    let running = source.stream();
    wait_for_replica(&source, &target, &running);
    assert_eq!(target.value("select count(*) from django_session"), "0");
    on_replica("1", &["work", PASSWORD, "Edited on staging"]);
    assert_nothing_personal(&source, &target);

    on_source("2", &["migrate"]);
    on_source("2", &["fill_more"]);
    source.walmask(&["init", "--update"]).succeeded().says("contact_email").says("press_subscriber");
    running.signal(Signal::HUP);
    running.wait_for_log("reloaded the rules");
    wait_for_replica(&source, &target, &running);
    target.wait_for_sql("select bool_and(coalesce(contact_email, '') ~ '@') from press_articlepage");
    on_replica("2", &["work", PASSWORD, "Edited again"]);
    assert_nothing_personal(&source, &target);
    running.stop().succeeded();
}
