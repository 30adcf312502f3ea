//! How long a file sink lets changes wait. No I/O.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use walmask_core::event::TableName;

/// A table without a replica identity may be backfilled every few seconds, and each must not end every table's file.
const EARLY_COMMIT_PAUSE: Duration = Duration::from_secs(60);

/// Someone waits for a first copy or a resync, so a long interval is cut short once the backfills have ended.
pub struct Roll {
    age: Duration,
    lacking: HashSet<TableName>,
    /// Both since the last commit.
    has_rows: bool,
    has_ended_backfill: bool,
    last_early: Option<Instant>,
}

impl Roll {
    pub fn new(age: Duration) -> Self {
        Self { age, lacking: HashSet::new(), has_rows: false, has_ended_backfill: false, last_early: None }
    }

    pub fn expect(&mut self, tables: impl Iterator<Item = TableName>) {
        self.lacking = tables.collect();
    }

    pub fn note_rows(&mut self) {
        self.has_rows = true;
    }

    pub fn note_ended(&mut self, tables: &[TableName]) {
        self.has_ended_backfill = self.has_rows;
        for table in tables {
            self.lacking.remove(table);
        }
    }

    pub fn note_commit(&mut self, now: Instant) {
        if self.is_early(now) {
            self.last_early = Some(now);
        }
        (self.has_rows, self.has_ended_backfill) = (false, false);
    }

    pub fn interval(&self, now: Instant) -> Duration {
        match () {
            () if self.is_early(now) => Duration::ZERO,
            () if self.is_awaited() => EARLY_COMMIT_PAUSE,
            () => self.age,
        }
    }

    fn is_awaited(&self) -> bool {
        self.has_ended_backfill && self.lacking.is_empty() && self.age > EARLY_COMMIT_PAUSE
    }

    fn is_early(&self, now: Instant) -> bool {
        self.is_awaited() && self.last_early.is_none_or(|last| now >= last + EARLY_COMMIT_PAUSE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_backfill_s_end_commits_early_once_a_minute() {
        let (age, now) = (Duration::from_secs(300), Instant::now());
        let tables = ["a", "b"].map(|name| TableName::new("public", name));
        let mut roll = Roll::new(age);
        roll.expect(tables.iter().cloned());
        roll.note_rows();
        roll.note_ended(&tables[..1]);
        assert_eq!(roll.interval(now), age);
        roll.note_ended(&tables[1..]);
        assert_eq!(roll.interval(now), Duration::ZERO);

        roll.note_commit(now);
        assert_eq!(roll.interval(now + age), age);
        roll.note_rows();
        roll.note_ended(&tables);
        assert_eq!(
            [now, now + EARLY_COMMIT_PAUSE].map(|at| roll.interval(at)),
            [EARLY_COMMIT_PAUSE, Duration::ZERO]
        );
    }
}
