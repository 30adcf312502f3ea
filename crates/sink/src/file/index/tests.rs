use walmask_core::event::Lsn;

use super::*;
use crate::TableSync;
use crate::file::shape::ShapeColumn;
use crate::format::value_type::ValueType;

/// The index of a sink with the table `public.t`.
#[derive(Default)]
struct Sink {
    index: Entries,
    files: u64,
    commits: u32,
    /// For the next commit: whether a backfill has ended before it.
    has_ended: bool,
}

fn shape(names: &str) -> Shape {
    let column = |name: char| ShapeColumn {
        name: name.to_string(),
        number: Some(name as i16),
        value_type: ValueType::TEXT,
        is_numeric: false,
        has_default: false,
        has_unfit: false,
    };
    Shape { columns: names.chars().map(column).collect(), ..Shape::default() }
}

impl Sink {
    /// `files` are the columns of each, a letter a column.
    fn commit(&mut self, begins: bool, files: &[&str], is_whole: bool) -> Entry {
        let table = TableName::new("public", "t");
        let sync = if is_whole { TableSync::whole(1, Lsn(1)) } else { TableSync::default() };
        let checkpoint = SinkCheckpoint { tables: [(table.to_string(), sync)].into(), ..<_>::default() };
        let labels: Vec<_> =
            files.iter().map(|it| Label { shape: shape(it), truncated_at: None, has_rows: true }).collect();
        let follows_end = std::mem::take(&mut self.has_ended);
        let ended = (follows_end && !begins).then(|| table.clone()).into_iter().collect();
        let start = Start { of: Beginning::Whole, table, shape: shape("a"), files_before: 0, follows_end };
        self.commits += 1;
        let commit = Commit {
            notes: Notes { starts: begins.then_some(start).into_iter().collect(), delivered: None, ended },
            files: labels.iter().map(|label| ("public.t", Some(label))).collect(),
            first_file: self.files + 1,
            checkpoint: &checkpoint,
            stamp: self.commits.to_string(),
            is_csv: false,
            is_new_format: false,
            emptied: BTreeSet::new(),
        };
        self.index.extend(commit.changes(&self.index));
        self.files += files.len() as u64;
        self.index.get(&key_of("public.t")).cloned().unwrap_or_default()
    }
}

#[test]
fn plain_changes_leave_the_index_alone() {
    let mut sink = Sink::default();
    let copied = sink.commit(true, &["a", "a"], true);
    assert_eq!(sink.commit(false, &["a"], true), copied);
}

#[test]
fn files_without_a_backfill_get_no_entry() {
    let mut sink = Sink::default();
    sink.commit(false, &["a"], true);
    assert!(sink.index.is_empty());
}

#[test]
fn the_old_rows_stay_current_through_backfills_that_do_not_end() {
    let mut sink = Sink::default();
    let copied = sink.commit(true, &["a"], true);
    sink.commit(true, &["a"], false);
    let again = sink.commit(true, &["a"], false);
    assert_eq!((&again.current, again.until), (&copied.current, Some(2)));

    let ended = sink.commit(false, &["a"], true);
    let span = ended.current.unwrap();
    assert_eq!((span.first, span.last, span.files, ended.until), (3, 4, 2, None));
    assert_eq!(ended.stamp, copied.stamp);
}

#[test]
fn a_backfill_that_has_ended_is_current_although_the_next_is_due_or_has_begun() {
    for begins in [false, true] {
        let mut sink = Sink::default();
        let first = sink.commit(true, &["ab"], true).stamp;
        sink.commit(true, &["a"], false);
        sink.has_ended = true;
        let entry = sink.commit(begins, &["a"], false);
        assert_eq!((entry.current.unwrap().first, entry.until), (2, begins.then_some(3)));
        assert_ne!(entry.stamp, first);
    }
}

#[test]
fn a_view_passes_over_a_shape_that_came_before_its_time() {
    let mut span = Span::new(1, 0, shape("a"));
    for (number, (names, has_rows)) in (1..).zip([("a", true), ("ab", false), ("a", true), ("ab", false)]) {
        span.add(number, &Label { shape: shape(names), truncated_at: None, has_rows }, true);
    }
    let parts: Vec<_> = span.parts().map(|(numbers, shape)| (numbers, shape.columns.len())).collect();
    assert_eq!(parts, [(1..2, 1), (3..4, 1), (4..layout::END, 2)]);
    assert_eq!((span.files, span.files_with_rows), (4, 2));
}

#[test]
fn views_outlive_an_added_column_and_not_a_dropped_one() {
    let mut sink = Sink::default();
    let first = sink.commit(true, &["a"], true).stamp;
    assert_eq!(sink.commit(false, &["ab"], true).stamp, first);
    let dropped = sink.commit(false, &["a", "ab"], true).stamp;
    assert_ne!(dropped, first);
    assert_eq!(sink.commit(true, &["b"], false).stamp, dropped);
    assert_ne!(sink.commit(false, &[], true).stamp, dropped);
}
