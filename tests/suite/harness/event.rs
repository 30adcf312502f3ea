//! Reading what the file sink wrote, as a consumer would.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{Lab, Running};

#[derive(Clone, PartialEq)]
pub struct Event {
    /// As it was written, for numbers that parsing would round.
    pub line: String,
    pub json: Value,
}

impl Event {
    #[track_caller]
    pub fn parse_lines(text: &str) -> Vec<Self> {
        assert!(text.is_empty() || text.ends_with('\n'), "the last line is cut short");
        let parse = |line: &str| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}"));
        // Only a file's events have `seq`, and without it they equal those of other sinks.
        let without_seq = |line: &str| match line.rsplit_once("},\"seq\":") {
            Some((event, seq)) if seq[..seq.len() - 1].parse::<u64>().is_ok() => format!("{event}}}}}"),
            _ => line.to_owned(),
        };
        text.lines().map(without_seq).map(|line| Self { json: parse(&line), line }).collect()
    }

    pub fn id(&self) -> &str {
        self.json["id"].as_str().unwrap()
    }

    pub fn op(&self) -> &str {
        self.json["op"].as_str().unwrap()
    }

    pub fn table(&self) -> &str {
        self.json["source"]["table"].as_str().unwrap()
    }

    /// A column of the old row. It must be there, since absent is not NULL.
    #[track_caller]
    pub fn before(&self, column: &str) -> &Value {
        self.json["before"].get(column).unwrap_or_else(|| panic!("no old {column} in {self:?}"))
    }

    #[track_caller]
    pub fn after(&self, column: &str) -> &Value {
        self.json["after"].get(column).unwrap_or_else(|| panic!("no new {column} in {self:?}"))
    }

    pub fn unchanged(&self) -> Vec<&str> {
        self.json["unchanged"].as_array().into_iter().flatten().map(|name| name.as_str().unwrap()).collect()
    }
}

impl std::fmt::Debug for Event {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:.600}", self.line)
    }
}

/// The operations in one string, such as `rrcud`.
pub fn ops(events: &[Event]) -> String {
    events.iter().map(Event::op).collect()
}

/// The JSON of a row's values in `key`, which is a column or several, such as `shop, id`.
pub(super) fn key_of(row: &Value, key: &str) -> Option<String> {
    let values: Option<Vec<_>> = key.split(", ").map(|column| Some(row.get(column)?.to_string())).collect();
    Some(values?.join(", "))
}

/// The rows that one table's events give, by [`key_of`].
///
/// It fails on a repeated id, a second insert of a row, and a change to a row that is not there.
#[track_caller]
pub(super) fn replay(events: &[Event], key: &str) -> BTreeMap<String, Value> {
    let (mut rows, mut ids) = (BTreeMap::<String, Value>::new(), HashSet::new());
    for event in events {
        assert!(ids.insert(event.id()), "a repeated id: {event:?}");
        let new_key = || key_of(&event.json["after"], key).unwrap_or_else(|| panic!("no key in {event:?}"));
        let mut row = match event.op() {
            "t" => {
                rows.clear();
                continue;
            }
            "r" | "c" => Value::Null,
            _ => {
                let old_key = key_of(&event.json["before"], key).unwrap_or_else(new_key);
                rows.remove(&old_key).unwrap_or_else(|| panic!("no such row: {event:?}"))
            }
        };
        if event.op() != "d" {
            let mut after = event.json["after"].clone();
            for column in event.unchanged() {
                after[column] = row[column].take();
            }
            assert!(rows.insert(new_key(), after).is_none(), "a second row with this key: {event:?}");
        }
    }
    rows
}

impl Lab {
    /// The finished files in `out`, by table and then by name.
    pub fn files(&self) -> Vec<PathBuf> {
        visible_entries(&self.path("out")).iter().flat_map(|table| visible_entries(table)).collect()
    }

    /// All that has been delivered so far, a table after another.
    #[track_caller]
    pub fn events(&self) -> Vec<Event> {
        read_events(&self.files())
    }

    /// What has been delivered for a table, named without its schema.
    #[track_caller]
    pub fn events_of(&self, table: &str) -> Vec<Event> {
        self.events().into_iter().filter(|event| event.table() == table).collect()
    }

    /// Like [`Self::events_of`] for a table of `public`, without the time that parsing takes.
    pub fn lines_of(&self, table: &str) -> Vec<String> {
        let files = visible_entries(&self.path(format!("out/public.{table}")));
        let text: String = files.iter().map(|file| fs::read_to_string(file).unwrap()).collect();
        text.lines().map(str::to_owned).collect()
    }

    /// What has been delivered for `schema.table`, without reading any other table's files.
    #[track_caller]
    pub fn events_in(&self, table: &str) -> Vec<Event> {
        read_events(&visible_entries(&self.path("out").join(table)))
    }

    /// Catches up, and gives the events that this delivered.
    #[track_caller]
    pub fn new_events(&self) -> Vec<Event> {
        let old = self.files();
        self.catch_up();
        read_events(self.files().iter().filter(|file| !old.contains(file)))
    }

    /// Catches up, which must deliver exactly `N` events.
    #[track_caller]
    pub fn deliver<const N: usize>(&self) -> [Event; N] {
        match self.new_events().try_into() {
            Ok(events) => events,
            Err(events) => panic!("expected {N} events, got {events:#?}"),
        }
    }

    /// Waits for a running pipeline to have delivered at least `count` events in all.
    #[track_caller]
    pub fn wait_for_events(&self, running: &Running, count: usize) -> Vec<Event> {
        let lines = |file| memchr::memchr_iter(b'\n', &fs::read(file).unwrap()).count();
        let delivered = || self.files().into_iter().map(lines).sum::<usize>();
        running.wait_until(&format!("{count} events"), || delivered() >= count);
        self.events()
    }

    /// The rows that a [`replay`] of a table's events gives.
    #[track_caller]
    pub fn replay(&self, table: &str, key: &str) -> BTreeMap<String, Value> {
        replay(&self.events_of(table), key)
    }

    /// Asserts that replaying a table gives its rows in the source, once `mask` has edited each.
    ///
    /// The source's rows come from `to_jsonb`, so this suits integers, text and booleans.
    #[track_caller]
    pub fn assert_replays(&self, table: &str, key: &str, mask: impl Fn(&mut Value)) {
        let mut replayed = self.replay(table, key);
        for row in self.values(&format!("select to_jsonb(t) from \"{}\" t", table.replace('"', "\"\""))) {
            let mut row: Value = serde_json::from_str(&row).unwrap();
            mask(&mut row);
            assert_eq!(replayed.remove(&row[key].to_string()), Some(row), "the sink (left) differs");
        }
        assert!(
            replayed.is_empty(),
            "{} rows too many, such as {:?}",
            replayed.len(),
            replayed.first_key_value()
        );
    }
}

#[track_caller]
fn read_events<'a>(files: impl IntoIterator<Item = &'a PathBuf>) -> Vec<Event> {
    files.into_iter().flat_map(|file| Event::parse_lines(&fs::read_to_string(file).unwrap())).collect()
}

fn visible_entries(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().map(Result::unwrap);
    let visible = entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let mut paths: Vec<_> = visible.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}
