//! When files are closed, and which folders they go to.

use std::fs;

use super::{add_items, copy, files_of, lab_with_items, parquet_ids, up_to};
use crate::harness::{Lab, Options, Running};

fn roll_seconds(running: &Running) -> Option<f64> {
    running.metrics().sum("walmask_sink_roll_seconds", &[("sink", "lake")])
}

#[test]
fn parquet_waits_minutes_but_not_after_a_backfill_a_stop_or_catching_up() {
    let lab = lab_with_items("parquet", 1);
    lab.unset("sinks.0.roll_seconds");
    let running = lab.stream();
    assert_eq!(roll_seconds(&running), Some(300.0));
    running.wait_until("the first copy", || lab.files().len() == 1);

    for id in 2..=4 {
        add_items(&lab, id, id);
        let seen = || running.metrics().sum("walmask_events_total", &[]);
        running.wait_until("the change", || seen() == Some(id.into()));
    }
    assert_eq!((running.get("/readyz").status, lab.files().len()), (200, 1));
    running.stop();
    add_items(&lab, 5, 5);
    lab.catch_up();

    assert_eq!((lab.files().len(), parquet_ids(&lab.files())), (3, up_to(5)));
}

#[test]
fn json_waits_minutes_only_in_a_bucket() {
    let lab = lab_with_items("json", 1);
    lab.unset("sinks.0.roll_seconds");
    for seconds in [1.0, 300.0] {
        let running = lab.stream();
        assert_eq!(roll_seconds(&running), Some(seconds));
        running.stop();
        lab.use_s3();
    }
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn a_long_wait_ends_once_it_holds_much_wal() {
    let lab = Lab::alone(Options::default(), super::ITEMS);
    lab.set("sinks.0.roll_seconds", 3600);
    lab.catch_up();
    let running = lab.stream();
    add_items(&lab, 1, 1);

    for _ in 0..18 {
        lab.sql("select pg_logical_emit_message(true, 'filler', ''); commit; select pg_switch_wal()");
    }

    lab.wait_for_events(&running, 1);
}

#[test]
fn date_folders_keep_the_files_in_order_and_are_part_of_the_format() {
    let lab = lab_with_items("parquet", 1);
    lab.set("sinks.0.date_folders", true);
    let today = || lab.value("select 'walmask_date=' || (now() at time zone 'UTC')::date");
    let before = today();
    copy(&lab);
    let folder = files_of(&lab, "out", "items")[0].parent().unwrap().to_owned();
    assert!([before, today()].iter().any(|date| folder.ends_with(date)), "{folder:?}");
    let earlier = folder.with_file_name("walmask_date=2000-01-01");
    fs::rename(folder, &earlier).unwrap();
    lab.walmask(&["copy"]).exited(2).says("public.items");

    lab.set("copy.mode", "append");
    add_items(&lab, 2, 2);
    fs::remove_dir_all(lab.path("out/.walmask")).unwrap();
    copy(&lab);
    let files = files_of(&lab, "out", "items");
    assert!(files[1].ends_with("000000000000002.parquet") && parquet_ids(&files) == [1, 1, 2], "{files:?}");

    lab.unset("sinks.0.date_folders");
    lab.walmask(&["copy"]).refused("target-mismatch").says("date_folders = true");
    lab.set("copy.mode", "replace");
    copy(&lab);
    assert_eq!(parquet_ids(&lab.files()), [1, 2]);
    assert!(!earlier.exists());
}
