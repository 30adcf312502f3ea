//! Feeds one sink: skips what it holds, keeps its ledger, and commits when that is due.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use prometheus::Histogram;

use super::progress::Progress;
use super::stages::{Item, Parcel};
use super::watchdog::Busy;
use crate::diagnostic::Result;
use crate::event::moment::now_micros;
use crate::event::{Position, Relation};
use crate::failpoint::{self, Point, Timer};
use crate::mask::Masked;
use crate::mask::watermark::Watermark;
use crate::observe::observe_repeatedly;
use crate::sink::{Haste, Ledger, Mark, Portion, Sink};
use crate::state::{Landmark, SinkReceipt};

/// Progress without rows is committed at this pace, whatever a sink's own, so that an idle slot holds no WAL.
const IDLE_PATIENCE: Duration = Duration::from_secs(1);

pub struct Driver {
    sink: Box<dyn Sink>,
    watermark: Option<Watermark>,
    /// With the work that is not committed yet.
    ledger: Ledger,
    /// For the ledger's position, if this attempt has brought it there.
    landmark: Option<Landmark>,
    /// Whether the source had nothing more after the last item.
    is_latest: bool,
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
        watermark: Option<Watermark>,
        ledger: Ledger,
        index: usize,
        progress: Progress,
        latency: Histogram,
    ) -> Self {
        // The ledger may have been prepared for a new slot, so it counts as work.
        let uncommitted_since = Some(Instant::now());
        Self {
            sink,
            watermark,
            ledger,
            landmark: None,
            is_latest: false,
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
                Some(Duration::ZERO) => Err(RecvTimeoutError::Timeout),
                Some(_) if self.is_latest && !self.commit_times.is_empty() => match inlet.try_recv() {
                    Ok(parcel) => Ok(parcel),
                    Err(_) => {
                        busy.during(|| self.hasten())?;
                        continue;
                    }
                },
                None => inlet.recv().map_err(RecvTimeoutError::from),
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
                let shapes: Vec<_> = own.map(|(relation, _)| self.shape(relation)).collect();
                self.sink.expect_copies(&shapes)?;
            }
            Item::Reset { relation, origin, copies } => {
                let Some(copy) = copies[self.index] else { return Ok(()) };
                let known =
                    self.ledger.tables.insert(relation.name.to_string(), Mark { copy, copied_at: None });
                self.sink.reset(&self.shape(relation), *origin, &self.ledger, known.is_some())?;
                failpoint::reach(Point::Reset);
            }
            Item::Copied { table, at } => {
                let Some(mark) = self.ledger.tables.get_mut(table).filter(|it| it.copied_at.is_none()) else {
                    return Ok(());
                };
                mark.copied_at = Some(*at);
                self.sink.end_copy()?;
            }
            Item::Rows { batches, through: reach } => {
                self.is_latest = reach.is_some_and(|reach| reach.is_latest);
                let through = reach.map(|reach| reach.position);
                let portions: Vec<_> =
                    batches.iter().filter_map(|batch| self.portion(batch, through)).collect();
                if portions.is_empty() && through.is_none_or(|through| through <= self.ledger.position) {
                    return Ok(());
                }
                self.write(&portions)?;
                self.reach(Point::Written);
                if let Some(reach) = reach.filter(|reach| reach.position > self.ledger.position) {
                    (self.ledger.position, self.landmark) = (reach.position, Some(reach.landmark));
                }
            }
        }
        self.uncommitted_since.get_or_insert_with(Instant::now);
        Ok(())
    }

    fn shape(&self, relation: &Arc<Relation>) -> Arc<Relation> {
        self.watermark.as_ref().map_or_else(|| relation.clone(), |watermark| watermark.shape(relation))
    }

    fn write(&mut self, portions: &[Portion<'_>]) -> Result<()> {
        let Some(watermark) = &self.watermark else { return self.sink.write(portions) };
        let marked = portions.iter().map(|it| watermark.apply(it.batch)).collect::<Result<Vec<_>>>()?;
        let portions = portions.iter().zip(&marked);
        let portions =
            portions.map(|(it, marked)| Portion { batch: marked.as_ref().unwrap_or(it.batch), ..*it });
        self.sink.write(&portions.collect::<Vec<_>>())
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

    fn hasten(&mut self) -> Result<()> {
        self.is_latest = false;
        match self.sink.hasten()? {
            Haste::None => {}
            Haste::Delivered => self.observe_latencies(),
            Haste::Commit => self.commit()?,
        }
        Ok(())
    }

    fn commit(&mut self) -> Result<()> {
        self.reach(Point::Committing);
        self.sink.commit(&self.ledger)?;
        self.reach(Point::Committed);
        self.uncommitted_since = None;
        let receipt = SinkReceipt { position: self.ledger.position, rows: std::mem::take(&mut self.rows) };
        self.progress.note_commit(self.index, receipt, self.landmark);
        self.observe_latencies();
        Ok(())
    }

    fn observe_latencies(&mut self) {
        let now = now_micros() / 1000;
        let latencies =
            self.commit_times.drain(..).map(|(millis, count)| ((now - millis).max(0) as f64 / 1e3, count));
        observe_repeatedly(&self.latency, latencies);
    }
}
