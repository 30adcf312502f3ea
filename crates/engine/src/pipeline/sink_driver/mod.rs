//! Feeds one sink: skips what it holds, keeps its checkpoint, and commits when that is due.

mod commit;
mod inlet;
mod journal;
mod pace;
mod subset;
mod tables;
mod writer;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use commit::UnfinishedCommit;
use inlet::Inlet;
pub use journal::Journal;
use prometheus::Histogram;
use tables::SinkTables;
use tokio::sync::mpsc::UnboundedSender;
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::{Audience, Change, Lsn, Op, TableName};
use walmask_io::failpoint::{self, Point, Timer};
use walmask_mask::Masked;
use walmask_sink::{
    BackfillCursor, BatchSlice, Capabilities, Flushed, OldRows, Sink, SinkCheckpoint, SnapshotStart,
};
use writer::{Writer, after};

use super::progress::SinkProgress;
use super::stages::Busy;
use super::stages::item::{Delivered, Report, SnapshotStep, Step, StreamProgress};
use super::supervisor::{JobId, SinkId};
use crate::config::Config;
use crate::state::LastCommit;
use crate::subset::Store;

/// Progress without rows is committed at this pace, whatever a sink's own, so that an idle slot holds no WAL.
const IDLE_COMMIT_INTERVAL: Duration = Duration::from_secs(1);
/// A sink commits once the stream is this far ahead of it, so that a long interval holds little WAL on a busy server.
const MOST_UNCOMMITTED_WAL: u64 = 256 << 20;
const COMMIT_POLL: Duration = Duration::from_millis(100);
const REFUSALS_OF_A_ROW: [Code; 4] =
    [Code::BadTopic, Code::MessageTooLarge, Code::TargetRefused, Code::ValueUnsupported];

pub struct SinkDriver {
    pub id: SinkId,
    pub name: String,
    audience: Audience,
    pub capabilities: Capabilities,
    writer: Writer,
    tables: SinkTables,
    /// `None` for a `copy`, which commits its sinks itself, once all are sealed.
    commits: Option<Commits>,
    /// For the checkpoint's position, if this attempt has brought it there.
    last_commit: Option<LastCommit>,
    /// Whether the source had nothing more after the last stretch of the stream.
    is_latest: bool,
    uncommitted_since: Option<Instant>,
    committed_lsn: Lsn,
    /// The commit times of the uncommitted changes, in milliseconds, and how many have each.
    commit_times: Vec<(i64, usize)>,
    /// The table of which the saved checkpoint has a chunk in doubt.
    in_doubt: Option<String>,
    /// The tables of which it has got a snapshot's rows since its last commit. A broker refuses one only later.
    with_rows_out: BTreeSet<String>,
    /// The snapshots that it shows, and has more work to do on.
    unsettled: Vec<(TableName, u64)>,
    /// Whether it has such work from an earlier run, or tables to reshape.
    is_settling: bool,
    /// Whether it has a part of the next stretch of the stream already.
    is_inside_stretch: bool,
    unfinished: Option<UnfinishedCommit>,
    reports: Vec<Report>,
}

/// What a sink of `run` needs to commit by itself.
pub struct Commits {
    pub progress: SinkProgress,
    pub latency: Histogram,
    pub journal: Journal,
    /// The chunk that the checkpoint has in doubt.
    pub unsent: Vec<Masked>,
    pub subset: Option<Arc<Store>>,
}

impl SinkDriver {
    pub fn new(
        config: &Config,
        (id, audience): (SinkId, &Audience),
        (sink, checkpoint): (Box<dyn Sink>, SinkCheckpoint),
        commits: Option<Commits>,
    ) -> Result<Self> {
        let (name, capabilities) = (config.sinks[id].name.clone(), config.sinks[id].capabilities());
        let is_settling = sink.is_settling();
        commits.iter().for_each(|it| it.progress.note_settling(is_settling));
        Ok(Self {
            id,
            audience: audience.clone(),
            capabilities,
            writer: Writer { sink, watermark: config.watermark(&name)?, rows: BTreeMap::new() },
            name,
            committed_lsn: checkpoint.position.lsn,
            tables: SinkTables::new(checkpoint, capabilities.old_rows),
            commits,
            last_commit: None,
            is_latest: false,
            uncommitted_since: None,
            commit_times: Vec::new(),
            in_doubt: None,
            with_rows_out: BTreeSet::new(),
            unsettled: Vec::new(),
            is_settling,
            is_inside_stretch: false,
            unfinished: None,
            reports: Vec::new(),
        })
    }

    pub fn at_work(&self) -> Option<Arc<AtomicBool>> {
        self.writer.sink.at_work()
    }

    /// The sink, and how many rows of each table it has not committed.
    pub fn into_sink(self) -> (Box<dyn Sink>, BTreeMap<String, u64>) {
        (self.writer.sink, self.writer.rows)
    }

    pub fn run(
        &mut self,
        queue: Receiver<Delivered>,
        busy: &Busy,
        reporter: &UnboundedSender<Report>,
    ) -> Result<()> {
        self.take_all(&mut Inlet::new(queue), busy, reporter).map_err(|error| {
            let refused = error.table.as_ref().filter(|_| REFUSALS_OF_A_ROW.contains(&error.code));
            let is_in_doubt = refused.is_some() && refused == self.in_doubt.as_ref();
            // The row may be mended in the source, and must then be read again.
            self.commits.iter().filter(|_| is_in_doubt).for_each(|commits| commits.journal.discard());
            let has_rows_out = is_in_doubt || refused.is_some_and(|table| self.with_rows_out.contains(table));
            if has_rows_out { error.in_snapshot() } else { error }.of_sink(&self.name)
        })
    }

    fn take_all(&mut self, inlet: &mut Inlet, busy: &Busy, reporter: &UnboundedSender<Report>) -> Result<()> {
        loop {
            if self.unfinished.is_some() {
                busy.during(|| self.finish_commit(false))?;
            }
            self.reports.drain(..).for_each(|report| drop(reporter.send(report)));
            let may_commit = || {
                self.commits.is_some()
                    && !self.is_inside_stretch
                    && self.writer.sink.may_commit(&self.tables.checkpoint)
            };
            let due_since = self.uncommitted_since.filter(|_| may_commit());
            let item = match due_since.map(|since| self.commit_interval().saturating_sub(since.elapsed())) {
                // Only a sink that is full waits for its last commit to end.
                Some(Duration::ZERO) if self.unfinished.is_none() || self.commit_interval().is_zero() => {
                    Err(RecvTimeoutError::Timeout)
                }
                Some(_) if self.is_latest && !self.commit_times.is_empty() => {
                    match inlet.take(Duration::ZERO) {
                        Ok(item) => Ok(item),
                        Err(_) => {
                            busy.during(|| self.flush())?;
                            continue;
                        }
                    }
                }
                // Time alone may let it commit, or end a commit.
                left if self.unfinished.is_some() || left.is_none() && self.uncommitted_since.is_some() => {
                    match inlet.take(COMMIT_POLL) {
                        Err(RecvTimeoutError::Timeout) => continue,
                        item => item,
                    }
                }
                left => inlet.take(left.unwrap_or(Duration::MAX)),
            };
            match item {
                Ok(mut item) => {
                    let joins = self.capabilities.awaits_each_write && !self.tables.lacks_snapshots();
                    if joins {
                        inlet.join(&mut item, &self.audience)?;
                    }
                    let (Delivered { batches, step, cost, _room }, began) = (item, Instant::now());
                    let batches = batches.open(&self.audience)?;
                    // Rows that are passed over say nothing of the sink's pace.
                    let is_new =
                        matches!(&step, Step::Stream(it) if it.position > self.tables.checkpoint.position);
                    busy.during(|| self.take(batches, step))?;
                    if joins && is_new {
                        inlet.pace.note(batches, began.elapsed());
                    }
                    cost.note(began.elapsed());
                    busy.count_item();
                }
                Err(RecvTimeoutError::Timeout) => busy.during(|| self.start_commit())?,
                Err(RecvTimeoutError::Disconnected) if due_since.is_some() => {
                    return busy.during(|| self.commit());
                }
                Err(RecvTimeoutError::Disconnected) => return busy.during(|| self.finish_commit(true)),
            }
        }
    }

    fn commit_interval(&self) -> Duration {
        // A new sink has no position to measure from.
        let wal = self.tables.checkpoint.position.lsn.0.saturating_sub(self.committed_lsn.0);
        if wal >= MOST_UNCOMMITTED_WAL && self.committed_lsn != Lsn::default() {
            return Duration::ZERO;
        }
        let is_idle = self.writer.rows.is_empty() && !self.has_snapshots_to_show();
        failpoint::shorten(
            Timer::Pace,
            if is_idle { IDLE_COMMIT_INTERVAL } else { self.writer.sink.commit_interval() },
        )
    }

    fn has_snapshots_to_show(&self) -> bool {
        self.tables.whole().next().is_some() || !self.unsettled.is_empty() || self.is_settling
    }

    fn take(&mut self, batches: &[Masked], step: Step) -> Result<()> {
        let has_worked = match step {
            Step::Stream(progress) => self.stream(batches, progress)?,
            // This comes first, and the checkpoint may have been prepared for a new slot, so it counts as work.
            Step::Expect(tables, replica) => {
                let relations: Vec<_> =
                    self.tables.expect(tables).iter().map(|it| self.writer.marked(it)).collect();
                self.writer.sink.expect_snapshots(&relations, replica.map(|it| *it))?;
                let names = relations.iter().map(|relation| &relation.name);
                let frozen = names.filter(|name| self.tables.floor(&name.to_string()).is_none());
                self.writer.sink.freeze_old_rows(&frozen.cloned().collect::<Vec<_>>())?;
                self.send_again().map(|()| true)?
            }
            Step::Tables(tables) => {
                let live = tables.iter().filter(|it| self.tables.is_live(&it.name.to_string()));
                let live: Vec<_> = live.map(|it| self.writer.marked(it)).collect();
                self.writer.sink.note_tables(&live, tables.iter().map(|it| it.name.clone()).collect())?
            }
            Step::Replan(replica) => self.writer.sink.replan(*replica).map(|()| true)?,
            Step::Reshape(reshaping, _hold) => {
                self.writer.sink.reshape(reshaping);
                self.note_settling();
                true
            }
            Step::Subset { progress, are_former } => {
                self.note_subset(progress, batches)?;
                self.take_between(batches, are_former).map(|()| true)?
            }
            Step::OldOrphans { successors } => {
                self.remove_old_orphans(batches, &successors).map(|()| true)?
            }
            Step::Snapshot { job, table, step } => {
                self.snapshot(batches, job, &table, step).map(|()| true)?
            }
        };
        if has_worked {
            self.uncommitted_since.get_or_insert_with(Instant::now);
        }
        Ok(())
    }

    /// Tells whether there was anything that the sink lacked.
    fn stream(&mut self, batches: &[Masked], progress: StreamProgress) -> Result<bool> {
        let (mut shown, mut has_unshown) = (Vec::new(), self.note_subset(progress.subset, batches)?);
        for batch in batches {
            let table = batch.relation.name.to_string();
            if self.write_in_step(batch, &table)? {
                has_unshown = true;
                continue;
            }
            let lacking = self.tables.floor(&table).and_then(|floor| after(batch, Some(floor)));
            if self.tables.takes_only_tombstones(&table) {
                self.remove_stored(lacking.as_slice())?;
            } else if let Some(lacking) = lacking.filter(|_| self.tables.takes_only_deletes(&table)) {
                let changes = lacking.changes.iter().filter(|change| change.old.is_some());
                let changes: Vec<_> =
                    changes.map(|&change| Change { op: Op::Delete, new: None, ..change }).collect();
                let deletes = Some(BatchSlice { batch, changes: &changes }).filter(|_| !changes.is_empty());
                self.writer.count(deletes.as_slice());
                self.writer.write(deletes.as_slice(), |sink, slices| sink.write(slices))?;
                has_unshown = true;
            } else {
                shown.extend(lacking);
            }
            has_unshown |= self.stream_to_snapshot(batch, &table)?;
        }
        for change in shown.iter().flat_map(|slice| slice.changes) {
            match (self.commit_times.last_mut(), change.origin.micros / 1000) {
                (Some((last, count)), millis) if *last == millis => *count += 1,
                (_, millis) => self.commit_times.push((millis, 1)),
            }
        }
        self.writer.count(&shown);
        self.writer.write(&shown, |sink, slices| sink.write(slices))?;
        (self.is_latest, self.is_inside_stretch) = (progress.is_latest, false);
        let is_further = self.tables.advance(progress.position);
        if is_further {
            self.last_commit = Some(progress.last_commit);
            self.commits.iter().for_each(|it| it.progress.note_taken(progress.position.lsn));
            self.writer.reach(Point::Written);
        }
        Ok(is_further || has_unshown || !shown.is_empty())
    }

    /// Keeps a snapshot that waits to be shown at the stream's position. Tells whether the table has one.
    fn stream_to_snapshot(&mut self, batch: &Masked, table: &str) -> Result<bool> {
        let Some(load) = self.tables.whole_load(table) else { return Ok(false) };
        if load.relation.shape() == batch.relation.shape()
            && batch.changes.iter().all(|it| it.op != Op::Truncate)
        {
            self.writer
                .write(after(batch, None).as_slice(), |sink, slices| sink.write_to_snapshot(slices))?;
        } else {
            self.tables.abandon(table);
            let (table, number) = (batch.relation.name.clone(), self.tables.number(table));
            self.reports.push(Report::Voided { sink: self.id, table, number });
        }
        Ok(true)
    }

    fn snapshot(
        &mut self,
        batches: &[Masked],
        job: JobId,
        name: &TableName,
        step: SnapshotStep,
    ) -> Result<()> {
        let table = &name.to_string();
        let slices = |floor| batches.iter().filter_map(|batch| after(batch, floor)).collect::<Vec<_>>();
        match step {
            SnapshotStep::Begin { relation, origin, number, cursor, is_resumed } => {
                if is_resumed && self.tables.load_of(table, job).is_none() {
                    return Ok(());
                }
                let is_in_step = cursor.as_ref().is_some_and(|cursor| cursor.is_in_step);
                let is_known = is_resumed || self.tables.begin(job, relation.clone(), number, cursor);
                // A truncate event cannot be taken back either, and no change for the old rows may follow it.
                if (is_known || is_in_step)
                    && !is_resumed
                    && !self.capabilities.is_atomic
                    && self.commits.is_some()
                {
                    // A backfill that resumes sends no truncate, so none may until that is sure to be out.
                    let read = self.tables.cursor(table).and_then(|cursor| cursor.read.take());
                    self.commit()?;
                    self.tables.cursor(table).into_iter().for_each(|cursor| cursor.read.clone_from(&read));
                    self.tables.load_of(table, job).into_iter().for_each(|load| load.is_recorded = true);
                }
                let relation = &self.writer.marked(&relation);
                self.writer.sink.begin_snapshot(SnapshotStart { relation, origin, is_known, is_resumed })?;
                failpoint::reach(Point::Reset);
            }
            SnapshotStep::Leftover => {
                if self.tables.load_of(table, job).is_some_and(|load| !load.is_recorded)
                    && !self.capabilities.is_atomic
                {
                    self.commit()?;
                }
                let Some(floor) = self.tables.release(table) else { return Ok(()) };
                let slices = slices(Some(floor));
                if self.tables.takes_only_tombstones(table) {
                    self.remove_stored(&slices)?;
                } else {
                    self.writer.count(&slices);
                    self.writer.write(&slices, |sink, slices| sink.write_to_snapshot(slices))?;
                }
                let last = slices.last().and_then(|slice| slice.changes.last()).map(|it| it.origin.position);
                self.tables.cursor(table).into_iter().for_each(|it| it.position = last.unwrap_or(floor));
            }
            SnapshotStep::Abandon => self.tables.abandon(table),
            _ if self.tables.load_of(table, job).is_none() => {}
            SnapshotStep::Rows { cursor, follows_changes, is_last } => {
                let slices = slices(None);
                self.move_cursor((job, table), cursor, if slices.is_empty() { &[] } else { batches })?;
                self.writer.count(&slices);
                self.with_rows_out.insert(table.clone());
                let written = self.writer.write(&slices, |sink, slices| {
                    if follows_changes { sink.write_to_snapshot(slices) } else { sink.write_rows(slices) }
                });
                written.map_err(Diagnostic::in_snapshot)?;
                self.writer.reach(Point::Written);
                if is_last {
                    self.writer.sink.end_rows(name)?;
                }
            }
            SnapshotStep::Changes { cursor } => {
                let slices = slices(None);
                self.writer.count(&slices);
                self.writer.write(&slices, |sink, slices| sink.write_to_snapshot(slices))?;
                self.tables.cursor(table).into_iter().for_each(|own| *own = cursor.clone());
            }
            SnapshotStep::Unread => self.remove_stored(&slices(None))?,
            SnapshotStep::End => {
                self.tables.load_of(table, job).into_iter().for_each(|load| load.is_whole = true);
                // Rows that are replaced stay locked from the switch to the commit, so that comes just before one.
                if self.capabilities.old_rows != OldRows::Replaced {
                    self.switch()?;
                    self.report_settled()?;
                }
            }
        }
        Ok(())
    }

    fn remove_stored(&mut self, slices: &[BatchSlice<'_>]) -> Result<()> {
        self.writer.write(slices, |sink, slices| slices.iter().try_for_each(|it| sink.remove_stored(*it)))
    }

    /// Comes before the rows that take the backfill to this cursor. Rows that cannot be taken back leave only once
    /// the saved checkpoint says that they may be out. That also holds for the changes that follow a chunk with no rows.
    fn move_cursor(
        &mut self,
        (job, table): (JobId, &str),
        cursor: Option<BackfillCursor>,
        rows: &[Masked],
    ) -> Result<()> {
        let Some(cursor) = cursor else { return Ok(()) };
        let (needs_record, is_chunk) = (!self.capabilities.is_atomic, cursor.read.is_some());
        let is_in_doubt = needs_record && is_chunk && !rows.is_empty();
        if is_in_doubt && self.in_doubt.is_some() {
            // The journal has room for one chunk.
            self.commit()?;
        }
        self.commits.iter().filter(|_| is_in_doubt).try_for_each(|it| it.journal.save(rows, &cursor))?;
        self.tables
            .cursor(table)
            .into_iter()
            .for_each(|own| *own = BackfillCursor { is_in_doubt, ..cursor.clone() });
        let load = self.tables.load_of(table, job).filter(|_| needs_record);
        if load.is_some_and(|load| !std::mem::replace(&mut load.is_recorded, true) || is_chunk) {
            self.commit()?;
            self.tables.cursor(table).into_iter().for_each(|own| own.is_in_doubt = false);
            self.in_doubt = is_in_doubt.then(|| table.to_owned());
        }
        Ok(())
    }

    /// Sends the chunk that was in doubt when the sink opened.
    fn send_again(&mut self) -> Result<()> {
        let unsent = self.commits.as_mut().map(|it| std::mem::take(&mut it.unsent)).unwrap_or_default();
        let Some(table) = unsent.first().map(|batch| batch.relation.name.to_string()) else { return Ok(()) };
        let slices: Vec<_> = unsent.iter().filter_map(|batch| after(batch, None)).collect();
        self.tables.cursor(&table).into_iter().for_each(|cursor| cursor.is_in_doubt = false);
        self.in_doubt = Some(table);
        self.writer.count(&slices);
        self.writer.write(&slices, |sink, slices| sink.write_to_snapshot(slices))
    }

    fn switch(&mut self) -> Result<()> {
        let whole: Vec<_> = self.tables.whole().cloned().collect();
        for table in if whole.is_empty() { whole } else { self.writer.sink.switch(&whole)? } {
            let name = table.to_string();
            self.tables.switch(&name);
            self.unsettled.push((table, self.tables.number(&name)));
        }
        Ok(())
    }

    fn note_settling(&mut self) {
        self.is_settling = true;
        self.commits.iter().for_each(|it| it.progress.note_settling(true));
    }

    fn report_settled(&mut self) -> Result<()> {
        let is_settled = (self.is_settling || !self.unsettled.is_empty()) && self.writer.sink.is_settled()?;
        for table in self.writer.sink.take_dropped() {
            self.tables.checkpoint.tables.remove(&table.to_string());
        }
        if is_settled {
            self.reports.extend(std::mem::take(&mut self.is_settling).then_some(Report::Settled));
            self.commits.iter().for_each(|it| it.progress.note_settling(false));
            let sink = self.id;
            self.reports.extend(self.unsettled.drain(..).map(|(table, number)| Report::Switched {
                sink,
                table,
                number,
            }));
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        self.is_latest = false;
        match self.writer.sink.flush()? {
            Flushed::None => {}
            Flushed::Delivered => {
                let commit_times = std::mem::take(&mut self.commit_times);
                self.observe_latencies(commit_times)
            }
            Flushed::Commit => self.commit()?,
        }
        Ok(())
    }
}
