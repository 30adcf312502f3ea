//! `s3://`, on a real server.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use toml::Table;
use walmask_io::failpoint::{Point, Timer};

use super::faults::{create_odd_tables, folders};
use super::{
    add_items, copy, csv_ids, finished, lab_with_items, overtake, parquet_ids, texts_of, unfinished, up_to,
};
use crate::harness::s3::{READER, SECRET, WRITER};
use crate::harness::{Lab, ops};

fn lab_in_s3(format: &str, rows: u32) -> Lab {
    let lab = lab_with_items(format, rows);
    lab.use_s3();
    lab
}

fn assert_nothing_is_left_over(lab: &Lab) {
    let left = [unfinished(lab), lab.all_files("tmp")].concat();
    assert!(left.is_empty(), "{left:?}");
}

#[test]
fn a_replace_takes_the_old_objects_only_once_it_is_whole() {
    let lab = lab_in_s3("csv", 10);
    lab.env("RUST_LOG", "trace");
    lab.set("sinks.0.roll_mb", 0.02);
    copy(&lab);
    lab.walmask(&["copy"]).refused("target-not-empty");
    lab.download();
    let old = finished(&lab);
    add_items(&lab, 11, 2000);
    lab.set("copy.mode", "replace");

    let crash = lab.failpoints().arm(Point::SpoolSynced, None, "crash after 1");
    crash.wait_for_crash(lab.launch(&mut lab.command(&["copy"])));
    lab.download();
    assert!(finished(&lab) == old && !unfinished(&lab).is_empty());
    let [left] = fs::read_dir(lab.path("tmp")).unwrap().collect::<Vec<_>>().try_into().unwrap();
    assert_eq!(left.unwrap().metadata().unwrap().permissions().mode() & 0o777, 0o700);

    copy(&lab);
    lab.download();
    assert_eq!(csv_ids(&lab), up_to(2000));
    assert_nothing_is_left_over(&lab);
    lab.assert_nowhere(SECRET);
}

#[test]
fn an_incremental_copy_finds_its_mark_in_the_bucket() {
    let lab = lab_in_s3("parquet", 10);
    lab.set("copy.incremental", "'public.items' = 'id'".parse::<Table>().unwrap());
    copy(&lab);
    add_items(&lab, 11, 15);
    fs::remove_dir_all(lab.path("state")).unwrap();

    copy(&lab).says("Copied 5 rows");

    lab.download();
    assert_eq!(parquet_ids(&lab.files()), up_to(15));
}

#[test]
fn shards_need_no_shared_disk() {
    let lab = lab_in_s3("csv", 5000);

    let shards = ["0/2", "1/2"].map(|shard| lab.launch(&mut lab.command(&["copy", "--shard", shard])));
    lab.walmask(&["copy", "--shards", "2"]).succeeded();

    for shard in shards {
        shard.wait().succeeded();
    }
    lab.download();
    assert_eq!(csv_ids(&lab), up_to(5000));
    assert_nothing_is_left_over(&lab);
}

#[test]
fn a_large_file_goes_up_in_parts() {
    let lab = lab_in_s3("csv", 9);
    lab.sql("update items set body = repeat(body, 32768)");

    copy(&lab);

    lab.download();
    let expected = lab.value(r"select E'id,body\n' || string_agg(id || ',' || body || E'\n', '') from items");
    assert!(texts_of(&lab, "out", "items") == [expected]);
}

#[test]
fn few_files_wait_on_the_local_disk_however_many_tables_there_are() {
    let lab = lab_in_s3("csv", 200);
    (0..8).for_each(|n| drop(lab.sql(&format!("create table t{n} as table items"))));
    lab.set("sinks.0.roll_mb", 0.01);
    let hang = lab.failpoints().arm(Point::SpoolSynced, None, "hang");

    let running = lab.launch(&mut lab.command(&["copy"]));
    running.wait_for_log(&hang.mark);
    assert_eq!(lab.s3_objects().iter().filter(|name| name.ends_with(".part")).count(), 2);
    drop(hang);

    running.wait().succeeded();
    lab.download();
    assert_eq!(lab.files().len(), 9);
}

#[test]
fn any_table_s_name_makes_a_key_under_the_prefix() {
    let lab = Lab::start("");
    let expected = create_odd_tables(&lab);
    lab.use_s3();
    lab.set("copy.mode", "replace");

    copy(&lab);
    copy(&lab);

    lab.download();
    assert_eq!(folders(&lab), expected);
}

#[test]
fn a_stream_has_each_change_once_across_kills() {
    let lab = lab_in_s3("json", 10);
    let failpoints = lab.failpoints();
    lab.catch_up();
    for (point, id) in [Point::SpoolSynced, Point::FilePublished, Point::Committed].into_iter().zip(11..) {
        add_items(&lab, id, id);
        failpoints.arm(point, None, "crash").wait_for_crash(lab.spawn());
        lab.wait_for_idle_slots();
    }
    lab.sql("update items set body = 'new' where id = 1; delete from items where id = 2");

    lab.catch_up();

    lab.download();
    assert_eq!(ops(&lab.events()), "rrrrrrrrrrcccud");
    lab.assert_replays("items", "id", |_| ());
    assert_nothing_is_left_over(&lab);
    let status = lab.walmask(&["status", "--json"]).succeeded().json();
    assert!(status["sinks"]["lake"].is_string(), "{status}");
}

#[test]
fn of_two_writers_the_earlier_one_commits_nothing() {
    let lab = lab_in_s3("csv", 10);
    lab.set("copy.mode", "replace");
    let hang = lab.failpoints().arm(Point::Committing, None, "hang");
    let earlier = lab.launch(&mut lab.command(&["copy"]));
    earlier.wait_for_log(&hang.mark);

    overtake(&lab);
    drop(hang);

    earlier.wait().failed("sink-in-use");
    lab.download();
    assert_eq!(csv_ids(&lab), up_to(20));
}

#[test]
fn wrong_credentials_and_a_missing_bucket_are_told_apart() {
    let lab = lab_in_s3("csv", 1);
    let copy_with = |variables: &[(&str, &str)]| {
        lab.launch(lab.command(&["copy"]).envs(variables.iter().copied())).wait()
    };

    copy_with(&[("AWS_SECRET_ACCESS_KEY", "a-wrong-secret")]).refused("authentication-failed");
    copy_with(&[("AWS_ACCESS_KEY_ID", "nobody")]).refused("authentication-failed");
    copy_with(&[("AWS_ACCESS_KEY_ID", READER)]).refused("missing-privilege");
    let half_a_role =
        [("AWS_ACCESS_KEY_ID", ""), ("AWS_SECRET_ACCESS_KEY", ""), ("AWS_WEB_IDENTITY_TOKEN_FILE", "token")];
    copy_with(&half_a_role[..2]).refused("authentication-failed").says("has no credentials");
    copy_with(&half_a_role).refused("authentication-failed").says("has no credentials");
    lab.set("sinks.0.path", "s3://missing/prefix");
    copy_with(&[]).refused("sink-failed").says("NoSuchBucket");
    lab.assert_refused("sink-failed").says("s3://missing/prefix");

    assert_eq!(lab.s3_objects(), [""; 0]);
    lab.assert_nowhere(SECRET);
    lab.assert_nowhere("a-wrong-secret");
}

#[test]
fn the_config_s_credentials_beat_all_those_of_the_environment() {
    let lab = lab_in_s3("csv", 1);
    for name in ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"] {
        lab.env(name, "stale");
    }
    lab.write("secret", format!("{SECRET}\n"));
    lab.set("sinks.0.s3.access_key_id", WRITER);
    lab.set("sinks.0.s3.secret_access_key", "${file:secret}");

    copy(&lab);

    lab.download();
    assert_eq!(csv_ids(&lab), [1]);
}

#[test]
fn a_stream_and_a_copy_outlast_an_outage() {
    for command in [&["run", "--until-caught-up"][..], &["copy"]] {
        let lab = lab_in_s3("csv", 100);
        lab.set("copy.retries", 1000);
        let (proxy, failpoints) = (lab.s3_proxy(), lab.failpoints());
        failpoints.shorten(Timer::Pace, 50);
        let hang = failpoints.arm(Point::SpoolSynced, None, "hang");
        let running = lab.launch(&mut lab.command(command));
        running.wait_for_log(&hang.mark);

        proxy.refuse(true);
        drop(hang);
        running.wait_for_log("[target-unreachable]");
        proxy.refuse(false);

        running.wait().succeeded();
        lab.download();
        // A backfill whose first commit had no row yet starts over, with a truncate.
        let texts = texts_of(&lab, "out", "items");
        let rows =
            texts.iter().flat_map(|text| text.lines().skip(1)).skip_while(|row| row.starts_with(",,t,"));
        let mut ids: Vec<u32> = rows.map(|row| row.split(',').next().unwrap().parse().unwrap()).collect();
        ids.sort_unstable();
        assert_eq!(ids, up_to(100));
        assert_nothing_is_left_over(&lab);
    }
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn a_slow_upload_is_no_stall() {
    let lab = lab_in_s3("csv", 10);
    let failpoints = lab.failpoints();
    failpoints.shorten(Timer::Stall, 2000);
    let hang = failpoints.arm(Point::SpoolSynced, None, "hang");
    let running = lab.launch(&mut lab.command(&["run", "--until-caught-up"]));
    running.wait_for_log(&hang.mark);

    std::thread::sleep(std::time::Duration::from_millis(2500));
    drop(hang);

    running.wait().succeeded().never_says("sink lake has made no progress");
}

#[test]
fn an_upload_that_takes_long_holds_up_no_other_sink_and_a_kill_then_loses_nothing() {
    let lab = lab_in_s3("json", 1);
    let replica = lab.add_replica("staging", "");
    let failpoints = lab.failpoints();
    lab.catch_up();
    lab.set("sinks.0.roll_seconds", 3600);
    lab.set("sinks.0.roll_mb", 0.1);
    let (running, hang) = (lab.stream(), failpoints.arm(Point::SpoolSynced, Some("lake"), "hang"));
    lab.sql("insert into items values (2, repeat('long', 30000))");
    running.wait_for_log(&hang.mark);

    // More batches than a sink's queue has room for.
    for id in 3..=40 {
        lab.sql(&format!("insert into items values ({id}, 'short')"));
        running.wait_until("the row", || replica.value("select max(id) from items") == id.to_string());
    }
    assert!(!running.log().contains("sink-slow"));
    running.kill();
    drop(hang);
    lab.catch_up();

    lab.download();
    assert_eq!(ops(&lab.events()), format!("r{}", "c".repeat(39)));
}
