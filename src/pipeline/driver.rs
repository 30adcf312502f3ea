//! Feeds one sink: skips what it holds, keeps its ledger, and commits when that is due.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use prometheus::Histogram;

use super::stages::{Item, Parcel, Progress};
use super::watchdog::Busy;
use crate::diagnostic::Result;
use crate::event::Position;
use crate::event::moment::now_micros;
use crate::failpoint::{self, Point, Timer};
use crate::mask::Masked;
use crate::observe::observe_repeatedly;
use crate::sink::{Ledger, Mark, Portion, Sink};
use crate::state::SinkReceipt;

/// Progress without rows is committed at this pace, whatever a sink's own, so that an idle slot holds no WAL.
const IDLE_PATIENCE: Duration = Duration::from_secs(1);

pub struct Driver {
    sink: Box<dyn Sink>,
    /// With the work that is not committed yet.
    ledger: Ledger,
    index: usize,
    progress: Progress,
    latency: Histogram,
    uncommitted_since: Option<Instant>,
    rows: BTreeMap<String, u64>,
    /// The commit times of the uncommitted changes, in milliseconds, and how many have each.
    commit_times: Vec<(i64, usize)>,
}

impl Driver {
    pub fn new(
        sink: Box<dyn Sink>,
        ledger: Ledger,
        index: usize,
        progress: Progress,
        latency: Histogram,
    ) -> Self {
        // The ledger may have been prepared for a new slot, so it counts as work.
        let uncommitted_since = Some(Instant::now());
        Self {
            sink,
            ledger,
            index,
            progress,
            latency,
            uncommitted_since,
            rows: BTreeMap::new(),
            commit_times: Vec::new(),
        }
    }

    pub fn run(mut self, inlet: &Receiver<Arc<Parcel<Masked>>>, busy: &Busy) -> Result<()> {
        loop {
            let patience = if self.rows.is_empty() { IDLE_PATIENCE } else { self.sink.patience() };
            let patience = failpoint::shorten(Timer::Pace, patience);
            let due_since = self.uncommitted_since.filter(|_| self.sink.may_commit(&self.ledger));
            let item = match due_since.map(|since| patience.saturating_sub(since.elapsed())) {
                None => inlet.recv().map_err(RecvTimeoutError::from),
                Some(Duration::ZERO) => Err(RecvTimeoutError::Timeout),
                Some(left) => inlet.recv_timeout(left),
            };
            match item {
                Ok(parcel) => busy.during(|| self.take(&parcel.item))?,
                Err(RecvTimeoutError::Timeout) => busy.during(|| self.commit())?,
                Err(RecvTimeoutError::Disconnected) if due_since.is_some() => {
                    return busy.during(|| self.commit());
                }
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
            }
        }
    }

    fn take(&mut self, item: &Item<Masked>) -> Result<()> {
        match item {
            Item::Copies(tables) => {
                let own = tables.iter().filter(|(_, copies)| copies[self.index].is_some());
                self.sink.expect_copies(&own.map(|(relation, _)| relation.clone()).collect::<Vec<_>>())?;
            }
            Item::Reset { relation, origin, copies } => {
                let Some(copy) = copies[self.index] else { return Ok(()) };
                let known =
                    self.ledger.tables.insert(relation.name.to_string(), Mark { copy, copied_at: None });
                self.sink.reset(relation, *origin, &self.ledger, known.is_some())?;
                failpoint::reach(Point::Reset);
            }
            Item::Copied { table, at } => {
                let Some(mark) = self.ledger.tables.get_mut(table).filter(|it| it.copied_at.is_none()) else {
                    return Ok(());
                };
                mark.copied_at = Some(*at);
                self.sink.end_copy()?;
            }
            Item::Rows { batches, through } => {
                let portions: Vec<_> =
                    batches.iter().filter_map(|batch| self.portion(batch, *through)).collect();
                if portions.is_empty() && through.is_none_or(|through| through <= self.ledger.position) {
                    return Ok(());
                }
                self.sink.write(&portions)?;
                self.reach(Point::Written);
                self.ledger.position = self.ledger.position.max(through.unwrap_or_default());
            }
        }
        self.uncommitted_since.get_or_insert_with(Instant::now);
        Ok(())
    }

    /// The part of a batch that the sink lacks, which is counted as uncommitted.
    fn portion<'a>(&mut self, batch: &'a Masked, through: Option<Position>) -> Option<Portion<'a>> {
        let table = batch.relation.name.to_string();
        let held = match (through, self.ledger.floor(&table)) {
            (Some(_), Some(floor)) => batch.changes.partition_point(|change| change.origin.position <= floor),
            (None, None) => 0,
            // A copy for other sinks, or changes to a table of which this one has no whole copy.
            _ => return None,
        };
        let changes = Some(&batch.changes[held..]).filter(|changes| !changes.is_empty())?;
        *self.rows.entry(table).or_default() += changes.len() as u64;
        for millis in changes.iter().filter(|_| through.is_some()).map(|change| change.origin.micros / 1000) {
            match self.commit_times.last_mut() {
                Some((last, count)) if *last == millis => *count += 1,
                _ => self.commit_times.push((millis, 1)),
            }
        }
        Some(Portion { batch, changes })
    }

    /// A failpoint shows something only while rows are at stake.
    fn reach(&self, point: Point) {
        if !self.rows.is_empty() {
            failpoint::reach(point);
        }
    }

    fn commit(&mut self) -> Result<()> {
        self.reach(Point::Committing);
        self.sink.commit(&self.ledger)?;
        self.reach(Point::Committed);
        self.uncommitted_since = None;
        let now = now_micros() / 1000;
        let latencies =
            self.commit_times.drain(..).map(|(millis, count)| ((now - millis).max(0) as f64 / 1e3, count));
        observe_repeatedly(&self.latency, latencies);

        let (name, receipt) = &mut self.progress.lock()[self.index];
        receipt.add(SinkReceipt { position: self.ledger.position, rows: std::mem::take(&mut self.rows) });
        tracing::debug!("sink {name} holds everything through {}", self.ledger.position);
        Ok(())
    }
}
