//! What an earlier release stored opens whole, and its pipeline goes on with no new copy.

mod fixture;
mod meanings;
mod record;

use std::fs;

use fixture::{restore, source};
use serde_json::{Value, json};

use crate::harness::{Event, Lab, Replica, ops};

const FORMATS: [u32; 3] = [1, 2, 3];
const ADA_AGAIN: &str = "insert into users select 3, email, name, nick, password, region, note, bio, score from users where id = 1";

/// Ada's second row is masked as her first was, in the files and in the target, whose old rows were not written again.
fn assert_continued(lab: &Lab, replica: &Replica<'_>, written_by: &str) {
    let events = lab.events();
    assert_eq!(events.len(), 3);
    for column in ["email", "name", "nick", "note", "bio"] {
        assert_eq!(events[2].after(column), events[0].after(column), "{column}");
    }
    assert_eq!(events[2].after("nick"), "A. K.");
    assert_eq!(replica.values("select id from users order by id"), ["1", "2", "3"]);
    assert_eq!(replica.value("select count(distinct (email, name, nick)) from users"), "2");
    assert_eq!(first_writes(replica), written_by);
}

fn first_writes(replica: &Replica<'_>) -> String {
    replica.value("select array_agg(xmin::text) from users where id < 3")
}

/// As a crash leaves it: the manifest names a file that is not in its place yet.
fn interrupt_the_last_commit(lab: &Lab) {
    const MANIFEST: &str = "out/.walmask/manifest.json";
    let mut manifest: Value = serde_json::from_slice(&fs::read(lab.path(MANIFEST)).unwrap()).unwrap();
    manifest["files"] = json!([{"number": 1, "folder": "public.users"}]);
    lab.write(MANIFEST, manifest.to_string());
    fs::rename(&lab.files()[0], lab.path("out/.walmask/1.part")).unwrap();
}

#[test]
fn a_run_goes_on_with_the_same_results_and_no_new_copy() {
    for format in FORMATS {
        let lab = source();
        let replica = restore(&lab, format, "run");
        let written_by = first_writes(&replica);
        let status = lab.walmask(&["status", "--json"]).succeeded().json();
        assert_eq!(status["tables"], json!([{"table": "public.users", "state": "resync-requested"}]));
        assert_eq!(status["problems"][0]["code"], "new-column");
        interrupt_the_last_commit(&lab);
        lab.sql(ADA_AGAIN);

        let printed = Event::parse_lines(&lab.catch_up().stdout);

        assert_continued(&lab, &replica, &written_by);
        assert_eq!(ops(&printed), "trrr", "the resync of one sink is still wanted");
        lab.walmask(&["verify"]).succeeded();

        lab.walmask(&["teardown"]).succeeded();
        assert_eq!((lab.slots(), lab.publications()), (vec![], vec![]), "it still knows them as its own");
    }
}

#[test]
fn a_replica_s_tables_are_still_known_as_walmask_s_own() {
    let lab = source();
    let replica = restore(&lab, 1, "run");
    let config = fixture::read("run.toml").replace(r#"keep = ["id","#, r#"keep = ["id", "plan","#);
    lab.write("config.toml", config);
    lab.sql("alter table users add plan text; update users set plan = 'free' where id = 2");

    lab.catch_up();

    assert_eq!(replica.value("select plan from users where id = 2"), "free");
}

#[test]
fn an_incremental_copy_goes_on_from_its_marks() {
    for format in FORMATS {
        let lab = source();
        let replica = restore(&lab, format, "copy");
        let written_by = first_writes(&replica);
        lab.sql(ADA_AGAIN);

        lab.walmask(&["copy"]).succeeded();
        lab.walmask(&["copy"]).succeeded();

        assert_continued(&lab, &replica, &written_by);
    }
}

#[test]
fn a_later_format_or_a_damaged_record_is_refused_and_left_as_it_is() {
    let lab = source();
    let replica = restore(&lab, 1, "run");
    for (file, code) in [
        ("state/position.json", "state-unusable"),
        ("state/tables.json", "state-unusable"),
        ("out/.walmask/manifest.json", "sink-failed"),
    ] {
        let read = || fs::read_to_string(lab.path(file)).unwrap();
        let released = read();
        let later = released.replace(r#""format_version": 1"#, r#""format_version": 999"#);
        lab.write(file, &later);

        lab.assert_refused(code).says("newer walmask");
        assert_eq!(read(), later);
        lab.write(file, released);
    }
    for change in ["format_version = 999", "format_version = 1, tables = '[]'"] {
        let before = replica.sql(&format!("update walmask.sinks set {change} returning *"));

        lab.assert_refused("sink-failed").says("newer walmask");
        assert_eq!(replica.sql("table walmask.sinks"), before);
    }
}
