//! The jobs in `deploy/` that run a copy in shards.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use walmask_io::failpoint::Point;

use super::{copy, csv_ids, lab_with_items, texts_of, unfinished, up_to};
use crate::harness::manual::{path, read};
use crate::harness::{KEY, Lab, Outcome, Running, environment_of};

/// A command with the lab's environment, and with `script` as the `walmask` on its `PATH`.
fn with_walmask_as(lab: &Lab, script: &str, program: impl AsRef<std::ffi::OsStr>) -> Command {
    let binary = lab.command(&[]);
    lab.write("bin/walmask", format!("#!/bin/sh\n{script}\nexec \"$REAL_WALMASK\" \"$@\"\n"));
    fs::set_permissions(lab.path("bin/walmask"), Permissions::from_mode(0o755)).unwrap();
    let mut command = Command::new(program);
    command.current_dir(lab.path("")).env_clear().envs(environment_of(&binary));
    command.env("PATH", format!("{}:{}", lab.path("bin").display(), std::env::var("PATH").unwrap()));
    command.env("REAL_WALMASK", binary.get_program()).env("LAB", lab.path(""));
    command
}

/// Four tasks, two at a time and with three tries each. Each start of walmask adds a line to `calls`.
fn submit(lab: &Lab, script: &str) -> Outcome {
    let (script, tools) = (format!("echo \"$*\" >>\"$LAB/calls\"\n{script}"), path("target/test-venv/bin"));
    let mut command = with_walmask_as(lab, &script, tools.join("spark-submit"));
    command.env("PYSPARK_PYTHON", tools.join("python")).env("PYSPARK_DRIVER_PYTHON", tools.join("python"));
    command
        .env("SPARK_LOCAL_IP", "127.0.0.1")
        .env("SPARK_LOCAL_DIRS", lab.path("spark"))
        .env("RUST_LOG", "warn");
    command.args([
        "--master",
        "local[2,3]",
        "--driver-java-options",
        "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
    ]);
    for setting in
        ["driver.bindAddress=127.0.0.1", "driver.host=127.0.0.1", "ui.enabled=false", "logConf=true"]
    {
        command.args(["--conf", &format!("spark.{setting}")]);
    }
    command.arg(path("deploy/spark/masked_copy.py")).args(["--config", "config.toml", "--shards", "4"]);
    lab.launch(&mut command).wait()
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn spark_with_a_task_that_fails_once_gives_the_rows_of_one_process() {
    let lab = lab_with_items("csv", 10_000);
    lab.spread("items");
    lab.mask("items.body", "hash");
    // The first try of one shard dies with all its files handed in.
    lab.write(&format!("doomed/{:?}", Point::Committing), "crash");
    let script = r#"case "$*" in *2/4) mkdir "$LAB/tried" 2>/dev/null && export WALMASK_FAILPOINTS="$LAB/doomed";; esac"#;

    submit(&lab, script)
        .succeeded()
        .says("shard 2/4 ended with status -9")
        .never_says("handed in 0 rows")
        .says("Copied 10000 rows to lake");

    let calls = fs::read_to_string(lab.path("calls")).unwrap();
    let mut roles: Vec<_> = calls.lines().map(|call| call.rsplit(' ').next().unwrap()).collect();
    roles.sort_unstable();
    assert_eq!(roles, ["0/4", "1/4", "2/4", "2/4", "3/4", "4"]);
    assert!(unfinished(&lab).is_empty());
    lab.assert_nowhere(KEY);
    lab.assert_nowhere(lab.cluster.password());

    lab.set("sinks.0.path", "alone");
    copy(&lab);
    let [by_spark, alone] = ["out", "alone"].map(|sink| {
        let texts = texts_of(&lab, sink, "items");
        let mut rows: Vec<_> =
            texts.iter().flat_map(|text| text.lines().skip(1)).map(str::to_owned).collect();
        rows.sort();
        rows
    });
    assert!(by_spark == alone && alone.len() == 10_000);
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn a_spark_job_that_fails_ends_its_leader_and_shows_no_row() {
    let lab = lab_with_items("csv", 1000);

    submit(&lab, r#"case "$*" in *3/4) exit 1;; esac"#).failed("copy-stopped").says("The Spark job failed");

    assert!(lab.files().is_empty());
    lab.wait_for_sql("select count(*) = 1 from pg_stat_activity where datname = current_database()");
}

fn start_pods(lab: &Lab, indexes: std::ops::Range<u32>) -> Vec<Running> {
    let job = read("deploy/kubernetes/copy-job.yaml");
    let between = |start, end| job.split_once(start).unwrap().1.split_once(end).unwrap().0;
    let shards = between("{ name: SHARDS, value: \"", "\"");
    for key in ["completions: ", "parallelism: "] {
        assert_eq!(between(key, "\n").parse(), Ok(shards.parse::<u32>().unwrap() + 1));
    }
    let mut pod = with_walmask_as(lab, "", "/bin/sh");
    pod.args(["-c", between("- |\n", "env:")]).env("SHARDS", shards);
    indexes.map(|index| lab.launch(pod.env("JOB_COMPLETION_INDEX", index.to_string()))).collect()
}

#[test]
fn the_pods_of_the_indexed_job_make_one_copy() {
    let lab = lab_with_items("csv", 5000);
    lab.spread("items");

    for pod in start_pods(&lab, 0..5) {
        pod.wait().succeeded();
    }

    assert_eq!(csv_ids(&lab), up_to(5000));
}

#[test]
fn a_leader_s_pod_that_is_stopped_ends_with_the_status_that_fails_the_job() {
    let lab = lab_with_items("csv", 1);
    let leader = start_pods(&lab, 0..1).remove(0);
    leader.wait_for_log("holding snapshot");

    leader.signal(rustix::process::Signal::TERM);

    leader.wait().exited(2).says("copy-stopped");
}

#[test]
fn a_shard_s_pod_never_ends_with_that_status() {
    let lab = lab_with_items("csv", 1);
    let shard = start_pods(&lab, 1..2).remove(0);
    shard.wait_for_log("waiting for the leader");

    shard.signal(rustix::process::Signal::TERM);

    shard.wait().exited(1).says("copy-stopped");
}

#[test]
fn the_cron_job_runs_that_same_job() {
    let spec = |name: &str| {
        let text = read(format!("deploy/kubernetes/{name}.yaml"));
        text[text.find("completionMode").unwrap()..].to_owned()
    };
    let [job, cron_job] = ["copy-job", "copy-cronjob"].map(spec);
    assert!(job.lines().map(str::trim).eq(cron_job.lines().map(str::trim)));
}
