//! `hdfs://`, on a real NameNode and DataNode.

use std::net::TcpListener;

use rustix::process::Signal;
use toml::Table;
use walmask_io::failpoint::{Point, Timer};

use super::faults::{create_odd_tables, folders};
use super::{add_items, copy, csv_ids, finished, lab_with_items, overtake, parquet_ids, texts_of, up_to};
use crate::harness::hdfs::{Hdfs, SHARED, WRITER, write_site};
use crate::harness::{Lab, Proxy, ops};

/// The files are staged, the manifest is uploaded, the claim is checked, the manifest is renamed, one file is, and all are.
const COMMIT: [Point; 6] = [
    Point::SpoolSynced,
    Point::Saving,
    Point::SaveSynced,
    Point::SaveRenamed,
    Point::FilePublished,
    Point::Committed,
];

fn lab_in(hdfs: &Hdfs, format: &str, rows: u32) -> Lab {
    let lab = lab_with_items(format, rows);
    hdfs.serve(&lab);
    lab
}

/// Only the manifest, what it names and the last writer's claim stay.
#[track_caller]
fn assert_nothing_is_left_over(lab: &Lab) {
    let mut left = [lab.all_files("out/.walmask"), lab.all_files("tmp")].concat();
    let claim = left.iter().position(|file| file.extension().is_some_and(|it| it == "writer"));
    left.remove(claim.unwrap());
    let names: Vec<_> = left.iter().map(|file| file.file_name().unwrap().to_str().unwrap()).collect();
    let count = |start| names.iter().filter(|it| it.starts_with(start) && it.ends_with(".json")).count();
    let [manifests, lists, parts] = ["manifest", "tables-", "index-"].map(count);
    // A test here has at most two tables.
    assert!(manifests == 1 && lists <= 1 && parts <= 2 && names.len() == 1 + lists + parts, "{names:?}");
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn a_stream_killed_at_each_step_of_a_commit_has_each_change_once() {
    let lab = lab_in(&SHARED, "json", 2);
    lab.sql("create table others (id int primary key)");
    let failpoints = lab.failpoints();
    lab.catch_up();
    for (point, id) in COMMIT.into_iter().zip(3..) {
        let running = lab.stream();
        let crash = failpoints.arm(point, Some("lake"), "hang");
        lab.sql(&format!("insert into items values ({id}); insert into others values ({id})"));
        running.wait_for_log(&crash.mark);
        running.kill();
        drop(crash);
        lab.wait_for_idle_slots();

        SHARED.download(&lab);
        let shown = lab.events().len() - 2 * (id - 2);
        assert!(
            shown <= 2 && (shown == 0 || [Point::FilePublished, Point::Committed].contains(&point)),
            "{point:?}"
        );
        lab.catch_up();
    }

    SHARED.download(&lab);
    assert_eq!([ops(&lab.events_of("items")), ops(&lab.events_of("others"))], ["rrcccccc", "cccccc"]);
    lab.assert_replays("items", "id", |_| ());
    assert_nothing_is_left_over(&lab);
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn an_incremental_copy_killed_at_each_step_of_its_commit_has_each_row_once() {
    let lab = lab_in(&SHARED, "csv", 100);
    lab.set("copy.incremental", "'public.items' = 'id'".parse::<Table>().unwrap());
    let failpoints = lab.failpoints();
    copy(&lab);
    for (point, last) in COMMIT.into_iter().zip((200..).step_by(100)) {
        add_items(&lab, last - 99, last);
        // Taking over saves the manifest too, so the kill is armed only once the rows are staged.
        let staged = failpoints.arm(
            if point == Point::SpoolSynced { Point::SnapshotBegun } else { Point::Committing },
            None,
            "hang",
        );
        let running = lab.launch(&mut lab.command(&["copy"]));
        running.wait_for_log(&staged.mark);
        let crash = failpoints.arm(point, None, "crash");
        drop(staged);
        crash.wait_for_crash(running);
        SHARED.download(&lab);
        let is_shown = [Point::FilePublished, Point::Committed].contains(&point);
        assert_eq!(csv_ids(&lab), up_to(if is_shown { last } else { last - 100 }), "{point:?}");

        copy(&lab);

        SHARED.download(&lab);
        assert_eq!(csv_ids(&lab), up_to(last), "{point:?}");
        assert_nothing_is_left_over(&lab);
    }
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn of_two_writers_the_earlier_one_commits_nothing_wherever_it_was_held_up() {
    for point in [Point::Committing, Point::Saving, Point::SaveSynced] {
        let lab = lab_in(&SHARED, "csv", 10);
        lab.set("copy.mode", "replace");
        let failpoints = lab.failpoints();
        let mut hang = failpoints.arm(Point::Committing, None, "hang");
        let earlier = lab.launch(&mut lab.command(&["copy"]));
        earlier.wait_for_log(&hang.mark);
        if point != Point::Committing {
            hang = failpoints.arm(point, None, "hang");
            earlier.wait_for_log(&hang.mark);
        }

        overtake(&lab);
        drop(hang);

        earlier.wait().failed("sink-in-use");
        lab.unset("copy.mode");
        lab.walmask(&["copy"]).refused("target-not-empty");
        SHARED.download(&lab);
        assert_eq!(csv_ids(&lab), up_to(20));
    }
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn a_writer_whose_upload_a_later_one_has_removed_does_not_come_back() {
    let lab = lab_in(&SHARED, "csv", 10);
    lab.sql("update items set body = repeat(body, 32768)");
    lab.set("copy.mode", "replace");
    let hang = lab.failpoints().arm(Point::Uploading, None, "hang");
    let earlier = lab.launch(&mut lab.command(&["copy"]));
    earlier.wait_for_log(&hang.mark);

    overtake(&lab);
    drop(hang);

    earlier.wait().failed("sink-in-use");
    SHARED.download(&lab);
    assert_eq!(csv_ids(&lab), up_to(20));
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn another_database_is_refused_and_does_not_disturb_the_writer() {
    let lab = lab_in(&SHARED, "json", 1);
    lab.catch_up();
    let (running, other) = (lab.stream(), lab_in(&SHARED, "json", 1));
    other.set("sinks.0.path", format!("hdfs://127.0.0.1:{}/lake/{}", SHARED.port, lab.name));

    other.walmask(&["copy"]).refused("sink-in-use");
    other.assert_refused("sink-in-use");

    add_items(&lab, 2, 2);
    running.wait_until("the row", || (SHARED.download(&lab), ops(&lab.events())).1 == "rc");
    running.stop().never_says("sink-in-use");
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn shards_write_parquet_and_a_file_may_have_several_blocks() {
    let lab = lab_in(&SHARED, "parquet", 5000);
    lab.spread("items");
    let shards = ["0/2", "1/2"].map(|shard| lab.launch(&mut lab.command(&["copy", "--shard", shard])));
    lab.walmask(&["copy", "--shards", "2"]).succeeded();
    for shard in shards {
        shard.wait().succeeded();
    }
    SHARED.download(&lab);
    let mut ids = parquet_ids(&lab.files());
    ids.sort_unstable();
    assert_eq!(ids, up_to(5000));

    lab.sql("delete from items where id > 9; update items set body = repeat(body, 32768)");
    lab.set("sinks.0.format", "csv");
    lab.set("copy.mode", "replace");
    copy(&lab);

    SHARED.download(&lab);
    let expected = lab.value(r"select E'id,body\n' || string_agg(id || ',' || body || E'\n', '') from items");
    assert!(texts_of(&lab, "out", "items") == [expected]);
    assert_nothing_is_left_over(&lab);
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn any_table_s_name_without_a_colon_makes_a_folder() {
    let lab = Lab::start(r#"create table "~:" (id int primary key); insert into "~:" values (1)"#);
    let expected = create_odd_tables(&lab);
    SHARED.serve(&lab);
    lab.set("copy.mode", "replace");
    lab.walmask(&["copy"]).refused("sink-failed").says("HDFS allows no `:`");
    lab.set("source.except", vec![r#"public."~:""#]);

    copy(&lab);
    copy(&lab);

    SHARED.download(&lab);
    assert_eq!(folders(&lab), expected);
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn a_denied_folder_is_refused_before_any_row_and_the_remedy_works() {
    let lab = lab_in(&SHARED, "csv", 1);
    lab.env("HADOOP_USER_NAME", "stranger");
    for command in [&["check", "--copy"][..], &["copy"], &["run", "--until-caught-up"]] {
        lab.walmask(command).refused("missing-privilege").says("user=stranger").never_says("\tat ");
    }
    let folder = format!("lake/{}", lab.name);
    SHARED.make_folder(&folder, "stranger");
    SHARED.make_folder(&format!("{folder}/public.items"), WRITER);
    lab.walmask(&["copy"]).refused("missing-privilege").says("public.items");
    SHARED.download(&lab);
    assert!(!lab.path("out").exists());

    SHARED.make_folder(&format!("{folder}/public.items"), "stranger");
    copy(&lab);

    for path in ["probe", "probe/below"] {
        lab.set("sinks.0.path", format!("hdfs://127.0.0.1:{}/{path}", SHARED.port));
        lab.walmask(&["copy"]).refused("sink-failed").says("/probe");
    }
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn a_name_service_is_found_in_hadoop_s_settings_past_a_silent_and_a_dead_name_node() {
    let (lab, down) = (lab_in(&SHARED, "csv", 3), Proxy::start(SHARED.port));
    down.refuse(true);
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let settings = [
        ("fs.defaultFS", "hdfs://ours".to_owned()),
        ("dfs.ha.namenodes.ours", "silent, down,\n up".to_owned()),
        ("dfs.namenode.rpc-address.ours.silent", silent.local_addr().unwrap().to_string()),
        ("dfs.namenode.rpc-address.ours.down", format!("127.0.0.1:{}", down.port)),
        ("dfs.namenode.rpc-address.ours.up", format!(" 127.0.0.1:{} ", SHARED.port)),
    ];
    write_site(&lab.path("hadoop"), &settings);
    let site = std::fs::read_to_string(lab.path("hadoop/hdfs-site.xml")).unwrap();
    lab.write("hadoop/hdfs-site.xml", format!("\u{feff}{}", site.replace('\n', "\r\n")));
    lab.env("HADOOP_CONF_DIR", "hadoop");
    lab.set("copy.mode", "append");

    for service in ["ours", ""] {
        lab.set("sinks.0.path", format!("hdfs://{service}/lake/{}", lab.name));
        copy(&lab);
    }

    SHARED.download(&lab);
    assert_eq!(csv_ids(&lab), [1, 1, 2, 2, 3, 3]);
    lab.write("hadoop/hdfs-site.xml", "<configuration>");
    lab.walmask(&["copy"]).refused("bad-value").says("XML");
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn a_stream_outlasts_each_outage() {
    let mut hdfs = Hdfs::start();
    let lab = lab_in(&hdfs, "json", 1);
    let failpoints = lab.failpoints();
    failpoints.shorten(Timer::Pace, 500);
    lab.catch_up();
    let running = lab.stream();
    type Step = fn(&mut Hdfs);
    let outages: [(&str, Step, Step); 4] = [
        (
            "SafeMode",
            |it| it.administer(&["-safemode", "enter"]),
            |it| it.administer(&["-safemode", "leave"]),
        ),
        ("target-unreachable", |it| it.data_node.take().unwrap().kill(), Hdfs::revive),
        ("target-unreachable", |it| it.name_node.take().unwrap().kill(), Hdfs::revive),
        (
            "quota",
            |it| it.administer(&["-setSpaceQuota", "1", "/lake"]),
            |it| it.administer(&["-clrSpaceQuota", "/lake"]),
        ),
    ];
    for ((told, begin, end), id) in outages.into_iter().zip(2..) {
        begin(&mut hdfs);
        let logged = running.log().len();
        add_items(&lab, id, id);
        running.wait_until(told, || running.log()[logged..].contains(told));
        end(&mut hdfs);
        running.wait_until("the row", || (hdfs.download(&lab), lab.events().len()).1 >= id as usize);
    }
    // The NameNode still offered the dead DataNode.
    running.stop().says("an upload broke off, and starts again");

    lab.catch_up();
    hdfs.download(&lab);
    assert_eq!(ops(&lab.events()), "rcccc");
    assert_nothing_is_left_over(&lab);
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn a_copy_shows_no_file_while_a_node_hangs_or_is_dead() {
    let mut hdfs = Hdfs::start();
    let lab = lab_in(&hdfs, "csv", 9);
    lab.set("copy.mode", "replace");
    copy(&lab);
    hdfs.download(&lab);
    let (old, failpoints) = (finished(&lab), lab.failpoints());
    lab.sql("update items set body = repeat(body, 32768)");
    failpoints.shorten(Timer::Stall, 8000);
    lab.set("copy.retries", 0);

    // The first DataNode hangs in the middle of the upload, and leaves a file that is not whole.
    let hang = failpoints.arm(Point::Uploading, None, "hang");
    let running = lab.launch(&mut lab.command(&["copy"]));
    running.wait_for_log(&hang.mark);
    hdfs.data_node.as_ref().unwrap().signal(Signal::STOP);
    drop(hang);
    running.wait().failed("target-unreachable").says("no answer");
    hdfs.data_node.take().unwrap().kill();
    hdfs.revive();
    hdfs.download(&lab);
    assert!(finished(&lab) == old);

    lab.set("copy.retries", 1000);
    failpoints.shorten(Timer::Pace, 500);
    let hang = failpoints.arm(Point::Written, None, "hang");
    let running = lab.launch(&mut lab.command(&["copy"]));
    running.wait_for_log(&hang.mark);
    hdfs.name_node.take().unwrap().kill();
    drop(hang);
    running.wait_for_log("target-unreachable");
    hdfs.revive();
    running.wait().succeeded();

    hdfs.download(&lab);
    assert_eq!((csv_ids(&lab), finished(&lab).len()), (up_to(9), 1));
    assert_nothing_is_left_over(&lab);
}
