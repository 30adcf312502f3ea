use std::fs;

use walmask_core::event::TableName;
use walmask_core::policy::{ColumnRecord, Fate, TableRecord, TableStatus};

use super::*;

fn acceptance(fingerprint: &str) -> Event {
    acceptance_for("lake", fingerprint)
}

fn acceptance_for(sink: &str, fingerprint: &str) -> Event {
    let (command, sinks, fingerprint) = (Command::Copy, vec![sink.to_owned()], fingerprint.to_owned());
    Event::Accepted { command, sinks, config: String::new(), fingerprint, changes: Vec::new() }
}

/// A long line, so that a few fill their share.
fn start(run: i64) -> Event {
    let build = Build { config: "0".repeat(40 << 10), ..Build::default() };
    Event::Started { run, command: Command::Run, accept_change: true, build }
}

fn events(trail: &AuditTrail) -> Vec<Option<Event>> {
    trail.read().unwrap().into_iter().map(|line| Some(line.entry?.event)).collect()
}

#[test]
fn a_crash_loop_neither_grows_the_trail_nor_repeats_or_pushes_out_an_accepted_change() {
    let folder = tempfile::tempdir().unwrap();
    let trail = AuditTrail::of(&StateDir::new(folder.path()));
    trail.append_once(acceptance("first")).unwrap();
    for run in 0..40 {
        trail.note(start(run));
        trail.append_once(acceptance("second")).unwrap();
        assert!(fs::metadata(&trail.0).unwrap().len() < 520 << 10);
    }
    let resync = Event::Resync { tables: None, sink: None, new_mappings: false };
    trail.note(resync.clone());
    trail.append_once(acceptance("second")).unwrap();

    let events: Vec<_> = events(&trail).into_iter().flatten().collect();
    let starts = events.iter().filter(|event| matches!(event, Event::Started { .. })).count() as u64;
    let trimmed = Event::Trimmed { lines: 40 - starts, accepted: 0 };
    assert!(events.starts_with(&[trimmed, acceptance("first"), acceptance("second")]));
    assert!(events.ends_with(&[start(39), resync, acceptance("second")]));
}

#[test]
fn a_change_that_was_undone_is_recorded_again_whatever_other_sinks_accept() {
    let folder = tempfile::tempdir().unwrap();
    let trail = AuditTrail::of(&StateDir::new(folder.path()));
    let starts = ["keep", "mask", "keep"].map(|fate| ["lake", "partner"].map(|it| acceptance_for(it, fate)));
    for start in &starts {
        start.iter().chain(start).for_each(|event| trail.append_once(event.clone()).unwrap());
    }
    assert_eq!(events(&trail).into_iter().flatten().collect::<Vec<_>>(), starts.as_flattened());
}

#[test]
fn a_line_that_is_cut_short_damaged_or_newer_hides_no_other() {
    let folder = tempfile::tempdir().unwrap();
    let trail = AuditTrail::of(&StateDir::new(folder.path()));
    trail.note(acceptance("first"));
    let whole = fs::read_to_string(&trail.0).unwrap();
    let newer = whole.replace("\"format_version\":1", "\"format_version\":2");
    fs::write(&trail.0, [b"\xff\0\n", whole.as_bytes(), newer.as_bytes(), &whole.as_bytes()[..30]].concat())
        .unwrap();
    trail.note(acceptance("second"));
    assert_eq!(events(&trail), [None, Some(acceptance("first")), None, None, Some(acceptance("second"))]);
}

#[test]
fn what_was_accepted_is_named_also_in_another_database() {
    let schema = |oid, columns: &[(&str, Fate, &str)], filter: Option<&str>| {
        let columns = columns.iter().zip(1..).map(|(&(name, fate, mask), number)| ColumnRecord {
            number,
            name: Some(name.to_owned()),
            fate: Some(fate),
            fingerprint: Some(mask.to_owned()),
            ..ColumnRecord::default()
        });
        let table = TableRecord {
            oid,
            name: TableName::new("public", "users"),
            status: TableStatus::Active,
            snapshot_number: 1,
            columns: columns.collect(),
            filter: filter.map(str::to_owned),
            watermarks: [("lake".to_owned(), filter.map(str::to_owned))].into(),
            ..TableRecord::default()
        };
        AcceptedSchema { tables: vec![table], ..AcceptedSchema::default() }
    };
    let (keep, mask) = (Fate::Keep, Fate::Mask);
    let after = schema(7, &[("a", keep, ""), ("b", keep, ""), ("c", mask, "2"), ("d", keep, "")], None);
    for oid in [7, 0] {
        let before = schema(oid, &[("a", keep, ""), ("b", mask, "1"), ("c", mask, "1")], Some("1"));
        let changes = accepted::changes(&before, &after).into_iter();
        assert_eq!(
            changes.map(|it| format!("{}: {}", it.column.unwrap_or(it.table), it.change)).collect::<Vec<_>>(),
            [
                "public.users: its `where` was removed",
                "public.users: the watermark of sink lake was removed",
                "b: from mask to keep",
                "c: its mask, the mask's options or the key changed",
                "d: new, and kept",
            ]
        );
    }
    assert_eq!(accepted::changes(&after, &after), []);
}
