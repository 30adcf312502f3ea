//! Which files hold each table's current rows, and in what shapes. No I/O.
//!
//! A view reads its table's entry at every query, so the names of the stored fields are part of each view's SQL.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Not, Range};

use serde::{Deserialize, Serialize};
use walmask_core::checksum::sha256;
use walmask_core::event::TableName;
use walmask_core::stored::Stored;

use super::layout;
use super::shape::Shape;
use super::spool::Label;
use crate::SinkCheckpoint;

/// By [`key_of`].
pub type Entries = BTreeMap<String, Entry>;

/// One of up to 16 files, so that a change to one of thousands of tables rewrites little.
#[derive(Serialize, Deserialize)]
pub struct IndexPart {
    pub tables: Entries,
}

impl Stored for IndexPart {
    const FORMAT_VERSION: u32 = 1;
}

#[derive(Clone, Default, PartialEq, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub table: TableName,
    /// Changes whenever the views that were made before could be wrong from then on.
    pub stamp: String,
    /// The last whole copy, and the changes since.
    pub current: Option<Span>,
    /// The backfill that is to take its place.
    pub loading: Option<Span>,
    /// The files from this number on are those of backfills that have not ended.
    pub until: Option<u64>,
    /// Whether it is dropped, renamed, suspended or no longer selected, so that its rows are not kept current.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub is_left_out: bool,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub is_incremental: bool,
}

/// A table's files from one number on.
#[derive(Clone, PartialEq, Debug, Serialize, Deserialize)]
pub struct Span {
    pub first: u64,
    /// The `__seq` of the truncate that it begins with, or 0.
    pub after: u64,
    /// It has `files` files up to this number. Later changes are not counted, since each would rewrite the index.
    pub last: u64,
    pub files: u64,
    /// How many of those have rows, which a query must find in as many.
    pub files_with_rows: u64,
    /// Never empty. While there is no file, it has the shape that one would have.
    pub segments: Vec<Segment>,
}

/// The files of one shape, up to the next segment's.
#[derive(Clone, PartialEq, Debug, Serialize, Deserialize)]
pub struct Segment {
    pub first: u64,
    pub shape: Shape,
    pub has_rows: bool,
}

/// What the index needs to know of a commit beside its files.
#[derive(Default)]
pub struct Notes {
    pub starts: Vec<Start>,
    /// All the tables that the sink gets, if that may have changed.
    pub delivered: Option<BTreeSet<TableName>>,
    /// Those whose last backfill has ended. The checkpoint does not say so once the next is due.
    pub ended: BTreeSet<TableName>,
}

/// Something begins with a table's next file.
pub struct Start {
    pub of: Beginning,
    pub table: TableName,
    pub shape: Shape,
    /// How many files of the commit come before it.
    pub files_before: usize,
    /// Whether a backfill has ended before it, since the last commit.
    pub follows_end: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Beginning {
    /// A backfill, or a copy of every row.
    Whole,
    Increment,
    /// A shape that no row has had yet.
    Shape,
}

/// What a commit adds to the index.
pub struct Commit<'a> {
    pub notes: Notes,
    /// Each file's folder and label. They are numbered from `first_file` on.
    pub files: Vec<(&'a str, Option<&'a Label>)>,
    pub first_file: u64,
    pub checkpoint: &'a SinkCheckpoint,
    /// One that no entry has had.
    pub stamp: String,
    pub is_csv: bool,
    /// Whether the files before it had other settings.
    pub is_new_format: bool,
    /// The keys of tables that are left out, and whose files have been deleted.
    pub emptied: BTreeSet<String>,
}

/// Needs no escaping in a JSON path.
pub fn key_of(folder: &str) -> String {
    format!("t{}", &sha256(folder.as_bytes())[..32])
}

/// The hidden file that has the entry with this key.
pub fn part_of(key: &str) -> String {
    format!("{}{}.json", layout::INDEX, key.get(1..2).unwrap_or_default())
}

impl Segment {
    fn new(first: u64, shape: Shape) -> Self {
        Self { first, shape, has_rows: false }
    }
}

impl Span {
    fn new(first: u64, after: u64, shape: Shape) -> Self {
        Self {
            first,
            after,
            last: first,
            files: 0,
            files_with_rows: 0,
            segments: vec![Segment::new(first, shape)],
        }
    }

    /// The numbers and the shape of each segment that a view reads: the last, and those with rows. One without may
    /// show a migration too early, before the last rows of the shape before it.
    pub fn parts(&self) -> impl DoubleEndedIterator<Item = (Range<u64>, &Shape)> {
        self.segments.iter().enumerate().filter_map(|(place, segment)| {
            let end = self.segments.get(place + 1).map(|next| next.first);
            (segment.has_rows || end.is_none())
                .then(|| (segment.first..end.unwrap_or(layout::END), &segment.shape))
        })
    }

    pub fn shapes(&self) -> impl DoubleEndedIterator<Item = &Shape> {
        self.parts().map(|(_, shape)| shape)
    }

    fn reshape(&mut self, number: u64, shape: &Shape) {
        if self.files == 0 {
            self.segments = vec![Segment::new(self.first, shape.clone())];
        } else if self.shapes().next_back() != Some(shape) {
            self.segments.pop_if(|last| last.first == number);
            self.segments.push(Segment::new(number, shape.clone()));
        }
    }

    fn add(&mut self, number: u64, label: &Label, is_counted: bool) {
        if let Some(after) = label.truncated_at {
            *self = Self::new(number, after, label.shape.clone());
        }
        self.reshape(number, &label.shape);
        self.segments.last_mut().into_iter().for_each(|last| last.has_rows |= label.has_rows);
        if is_counted || self.files == 0 {
            (self.last, self.files) = (number, self.files + 1);
            self.files_with_rows += u64::from(label.has_rows);
        }
    }
}

impl Entry {
    pub fn last_shape(&self) -> Option<&Shape> {
        self.loading.as_ref().or(self.current.as_ref())?.shapes().next_back()
    }

    /// The span that its next file belongs to.
    fn growing(&mut self) -> Option<&mut Span> {
        self.loading.as_mut().or(self.current.as_mut())
    }

    fn begin(&mut self, start: Start, next_file: u64) {
        self.table = start.table;
        if start.follows_end {
            self.end_loading();
        }
        match start.of {
            Beginning::Whole => {
                self.until.get_or_insert(next_file);
                self.loading = Some(Span::new(next_file, 0, start.shape));
            }
            Beginning::Increment | Beginning::Shape => {
                self.growing().into_iter().for_each(|span| span.reshape(next_file, &start.shape));
            }
        }
    }

    fn end_loading(&mut self) {
        if let Some(span) = self.loading.take() {
            (self.current, self.until, self.is_left_out) = (Some(span), None, false);
        }
    }

    /// Whether the views of `before` are still right. The files from `first_file` on are new to them.
    fn keeps_views_of(&self, before: &Self, commit: &Commit<'_>) -> bool {
        let (Some(old), Some(new)) = (&before.current, &self.current) else {
            return before.current.is_none() && self.current.is_none();
        };
        let unseen = before.until.unwrap_or(commit.first_file);
        let added = new.segments.iter().filter(|it| it.first >= unseen || old.files == 0).map(|it| &it.shape);
        let shapes: Vec<_> = old.shapes().next_back().into_iter().chain(added).collect();
        before.is_incremental == self.is_incremental
            && !commit.is_new_format
            && shapes.windows(2).all(|pair| pair[1].extends(pair[0], commit.is_csv))
    }
}

impl Commit<'_> {
    /// The entries that it changes. One that is to go is the default.
    pub fn changes(mut self, index: &Entries) -> Entries {
        let (mut changed, mut started) = (Entries::new(), BTreeSet::new());
        let mut starts = std::mem::take(&mut self.notes.starts).into_iter().peekable();
        let known = |key: &String| index.get(key).cloned().unwrap_or_default();
        for (place, number) in (self.first_file..).enumerate().take(self.files.len() + 1) {
            while let Some(start) = starts.next_if(|start| start.files_before <= place) {
                let key = key_of(&layout::table_folder(&start.table));
                started.extend((start.of != Beginning::Shape).then(|| key.clone()));
                changed.entry(key).or_insert_with_key(known).begin(start, number);
            }
            let Some((folder, Some(label))) = self.files.get(place) else { continue };
            let key = key_of(folder);
            let is_started = started.contains(&key);
            let entry = changed.entry(key).or_insert_with_key(known);
            let is_counted = is_started || entry.loading.is_some();
            entry.growing().into_iter().for_each(|span| span.add(number, label, is_counted));
        }

        let delivered = self.notes.delivered.as_ref();
        let is_left_out = |table: &TableName| delivered.map(|it| !it.contains(table));
        for (key, entry) in index {
            if entry.loading.is_some()
                || self.emptied.contains(key)
                || is_left_out(&entry.table) == Some(!entry.is_left_out)
            {
                changed.entry(key.clone()).or_insert_with_key(known);
            }
        }
        // Without an entry, a table that the checkpoint lists would pass for one that needs a resync.
        let listed = delivered.iter().flat_map(|_| self.checkpoint.tables.keys());
        for table in
            listed.filter_map(|name| TableName::from_shown(name)).filter(|it| is_left_out(it) == Some(true))
        {
            let entry = changed.entry(key_of(&layout::table_folder(&table))).or_insert_with_key(known);
            entry.table = table;
        }

        changed.retain(|key, entry| {
            let (before, name) = (known(key), entry.table.to_string());
            let is_whole = self.checkpoint.is_of_a_copy()
                || self.checkpoint.tables.get(&name).is_some_and(|sync| sync.snapshot_lsn.is_some());
            if is_whole || self.notes.ended.contains(&entry.table) {
                entry.end_loading();
            }
            match is_left_out(&entry.table).filter(|_| entry.table != TableName::default()) {
                Some(true) => entry.is_left_out = true,
                Some(false) if is_whole => entry.is_left_out = false,
                _ => {}
            }
            if started.contains(key) {
                entry.is_incremental = self.checkpoint.cursors.contains_key(&name);
            }
            if !entry.keeps_views_of(&before, &self) {
                entry.stamp.clone_from(&self.stamp);
            }
            if self.emptied.contains(key) && *entry == before {
                let name_alone = Entry { table: before.table.clone(), is_left_out: true, ..Entry::default() };
                *entry =
                    if self.checkpoint.tables.contains_key(&name) { name_alone } else { Entry::default() };
            }
            *entry != before
        });
        changed
    }
}

#[cfg(test)]
mod tests;
