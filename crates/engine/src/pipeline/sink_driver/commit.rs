//! A sink's commit. One that uploads files goes on taking rows meanwhile.

use std::time::Instant;

use walmask_core::diagnostic::Result;
use walmask_core::event::Lsn;
use walmask_core::event::moment::now_micros;
use walmask_io::failpoint::{self, Point};

use super::{Commits, SinkDriver};
use crate::observe::observe_repeatedly;
use crate::state::{LastCommit, SinkReceipt};

/// What the rest of the pipeline is told once a commit has ended.
pub struct UnfinishedCommit {
    receipt: SinkReceipt,
    held: Lsn,
    last_commit: Option<LastCommit>,
    subset_version: Option<u64>,
    commit_times: Vec<(i64, usize)>,
}

impl SinkDriver {
    pub(super) fn commit(&mut self) -> Result<()> {
        self.start_commit()?;
        self.finish_commit(true)
    }

    pub(super) fn start_commit(&mut self) -> Result<()> {
        self.finish_commit(true)?;
        self.switch()?;
        self.tables.advance_cursors();
        self.writer.reach(Point::Committing);
        self.sync_subset()?;
        let checkpoint = &self.tables.checkpoint;
        self.writer.sink.commit(checkpoint)?;
        self.with_rows_out.clear();
        (self.committed_lsn, self.uncommitted_since) = (checkpoint.position.lsn, None);
        let held = checkpoint.held_position();
        self.unfinished = Some(UnfinishedCommit {
            receipt: SinkReceipt {
                position: checkpoint.position,
                rows: std::mem::take(&mut self.writer.rows),
            },
            held: held.lsn,
            last_commit: self.last_commit.filter(|_| held == checkpoint.position),
            subset_version: checkpoint.subset.as_ref().map(|subset| subset.version),
            commit_times: std::mem::take(&mut self.commit_times),
        });
        self.finish_commit(false)
    }

    /// Unless it `waits`, it does nothing while the sink is still at work on the commit.
    pub(super) fn finish_commit(&mut self, waits: bool) -> Result<()> {
        let has_ended = self.unfinished.is_some() && self.writer.sink.finish_commit(waits)?;
        let Some(commit) = self.unfinished.take_if(|_| has_ended) else { return Ok(()) };
        if !commit.receipt.rows.is_empty() {
            failpoint::reach(Point::Committed);
        }
        if self.unsettled.is_empty() && self.writer.sink.has_begun_settling() {
            self.note_settling();
        }
        if let Some(Commits { progress, journal, subset, .. }) = &self.commits {
            if let Some((store, version)) = subset.as_ref().zip(commit.subset_version) {
                store.note_committed(version);
                store.note_shown(self.unsettled.iter().map(|(table, number)| (table.to_string(), *number)));
            }
            progress.note_commit(commit.receipt, commit.held, commit.last_commit);
            if self.in_doubt.take().is_some() {
                journal.discard();
            }
        }
        self.observe_latencies(commit.commit_times);
        self.report_settled()?;
        if self.has_snapshots_to_show() {
            self.uncommitted_since.get_or_insert_with(Instant::now);
        }
        Ok(())
    }

    pub(super) fn observe_latencies(&self, commit_times: Vec<(i64, usize)>) {
        let now = now_micros() / 1000;
        let latencies =
            commit_times.into_iter().map(|(millis, count)| ((now - millis).max(0) as f64 / 1e3, count));
        if let Some(commits) = &self.commits {
            observe_repeatedly(&commits.latency, latencies);
        }
    }
}
