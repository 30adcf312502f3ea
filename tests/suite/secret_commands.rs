//! Passwords and the masking key from commands.

use std::fs;

use rustix::process::{Pid, Signal, test_kill_process};
use walmask_io::failpoint::Timer;

use crate::harness::{Certificates, KEY, Lab, Options, hash, wait_until};

const USERS: &str = "create table users (id int primary key, email text); insert into users values (1, 'a')";

fn shell(script: &str) -> Vec<&str> {
    vec!["sh", "-c", script]
}

fn lines(lab: &Lab, file: &str) -> Vec<String> {
    fs::read_to_string(lab.path(file)).unwrap_or_default().lines().map(str::to_owned).collect()
}

#[test]
fn each_connection_gets_a_fresh_token_and_a_command_that_has_worked_is_waited_for() {
    let lab = Lab::alone(Options { settings: &[], hba: &["hostssl all cloud 127.0.0.1/32 password"] }, USERS);
    let certificates = Certificates::new();
    certificates.issue("root", "localhost", Certificates::LOCALHOST);
    lab.serve_tls(&certificates, "localhost");
    // About as long as an RDS token can be, and as Postgres itself can check.
    let issue = |number: u32| {
        let token = format!("canary-{number}?Action=connect&X-Amz-Signature={}", "a%2F".repeat(240));
        lab.sql(&format!("alter role cloud password '{token}'"));
        lab.write("token", format!("{token}\r\n"));
    };
    lab.sql("create role cloud superuser login");
    issue(1);
    lab.env("SOURCE_URL", &format!("{}?sslmode=require", lab.url_as("cloud", "outdated")));
    lab.set(
        "source.password_command",
        shell("echo $WALMASK_DB_USER@$WALMASK_DB_HOST:$WALMASK_DB_PORT >> asked; cat token"),
    );
    lab.set("masking.on_error", "stop");
    let running = lab.stream();
    lab.wait_for_events(&running, 1);

    fs::remove_file(lab.path("token")).unwrap();
    lab.sql("select pg_terminate_backend(pid) from pg_stat_activity where usename = 'cloud'");
    running.wait_for_log("`password_command` exited with status 1");
    issue(2);
    lab.sql("insert into users values (2, 'b')");
    lab.wait_for_events(&running, 2);
    running.stop();

    for command in [&["check"][..], &["status"], &["preview", "users"], &["teardown"]] {
        lab.walmask(command).succeeded();
    }
    // As in CI, where the URL is that of a scratch database.
    fs::remove_file(lab.path("token")).unwrap();
    lab.env("SOURCE_URL", &lab.url());
    lab.walmask(&["init", "--update"]).succeeded();
    let asked = format!("cloud@127.0.0.1:{}", lab.cluster.port());
    assert!(lines(&lab, "asked").iter().all(|line| *line == asked));
    lab.assert_nowhere("canary");
}

#[test]
fn a_postgres_sink_has_its_own_command_which_runs_beside_the_config() {
    let lab = Lab::start(USERS);
    let replica = lab.replica("");
    replica.connect_with(&replica.url().replace(&format!(":{}@", replica.cluster.password()), "@"));
    lab.write("password", replica.cluster.password());
    std::os::unix::fs::symlink("/bin/cat", lab.path("cat")).unwrap();
    lab.walmask(&["copy"]).refused("authentication-failed");

    lab.set("sinks.0.password_command", vec!["./cat", "password"]);
    let config = lab.path("config.toml");
    let mut copy = lab.command(&["copy", "--config", config.to_str().unwrap()]);
    lab.launch(copy.current_dir(lab.path("captured"))).wait().succeeded();

    replica.assert_equal("users");
}

#[test]
fn a_command_that_fails_is_explained_without_its_output() {
    let lab = Lab::start(USERS);
    for (command, said) in [
        (shell("echo canary; echo canary >&2; exit 3"), "exited with status 3"),
        (shell("echo canary; kill $$"), "signal 15"),
        (shell("echo"), "printed nothing"),
        (shell("printf 'canary\\377'"), "not text"),
        (shell("printf 'canary\\0'"), "not text"),
        (shell("echo canary"), "have `password_command` print"),
        (shell("yes canary | tr -d '\\n' | head -c 20000"), "have `password_command` print"),
        (vec!["yes", "canary"], "more than 60 KB"),
        (vec!["./canary"], "cannot be started"),
        (vec!["echo canary"], "no shell"),
    ] {
        lab.set("source.password_command", command);
        lab.walmask(&["run"]).refused("authentication-failed").says(said).never_says("canary");
    }

    lab.failpoints().shorten(Timer::Stall, 1000);
    lab.set("source.password_command", shell("sleep 600 & echo $! > child; wait"));
    lab.walmask(&["check"]).says("did not end within");
    let child = Pid::from_raw(lines(&lab, "child")[0].parse().unwrap()).unwrap();
    let is_zombie = || fs::read_to_string(format!("/proc/{child}/stat")).is_ok_and(|it| it.contains(") Z "));
    wait_until("its child to end", || test_kill_process(child).is_err() || is_zombie());
}

#[test]
fn the_key_s_command_runs_once_and_only_where_something_is_masked() {
    let lab = Lab::start(USERS);
    lab.mask("users.email", "hash");
    lab.set("masking.key_command", shell("echo >> asked; cat key"));
    lab.walmask(&["check"]).refused("bad-value").says("both `key` and `key_command`");
    lab.unset("masking.key");
    lab.walmask(&["run"]).refused("config-unreadable").says("`key_command` exited with status 1");
    for (output, code) in [("canary", "short-key"), (&*format!("canary\n{KEY}"), "bad-value")] {
        lab.write("key", output);
        lab.walmask(&["run"]).refused(code).never_says("canary");
    }
    fs::remove_file(lab.path("asked")).unwrap();

    lab.write("key", format!("{KEY}\r\n"));
    let running = lab.stream();
    lab.write("key", KEY.to_uppercase());
    running.signal(Signal::HUP);
    running.wait_for_log("reloaded the rules");
    lab.sql("insert into users values (2, 'a')");
    assert!(lab.wait_for_events(&running, 2).iter().all(|event| *event.after("email") == hash("a")));

    lab.set("masking.key_command", shell("echo edited >> asked; cat key"));
    running.signal(Signal::HUP);
    running.wait_for_log("error[restart-needed]");
    running.stop();
    for command in [&["status"][..], &["init", "--update"], &["resync", "--all"], &["teardown"]] {
        lab.walmask(command).succeeded();
    }

    assert_eq!(lines(&lab, "asked"), [""]);
    lab.assert_nowhere(KEY);
}
