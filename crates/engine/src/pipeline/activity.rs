//! Puts a run's [`Activity`] together from what the supervisor, the backfills and the sinks report. No I/O.

use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use walmask_core::diagnostic::Diagnostic;
use walmask_core::event::{Lsn, TableName};

use super::progress::Progress;
use super::stages::Busy;
use super::supervisor::{Phase, SinkId, Supervisor};
use crate::observe::activity::{
    Activity, BackfillPhase, BackfillReport, BackfillTotals, RowCount, SinkHealth, SinkState, Wait,
};
use crate::observe::progress::ReadProgress;

/// Keeps the state file, the metrics and the console small however many tables wait.
const MOST_LISTED: usize = 100;
/// A healthy sink takes less for a write or a commit.
const NOTABLE_WAIT: Duration = Duration::from_secs(2);

pub struct ActivityTracker {
    pub is_delivering: bool,
    /// The slot's position and the end of the WAL, as the source last gave them.
    pub slot: Option<(Lsn, Lsn)>,
    /// In the order of the config.
    sinks: Vec<TrackedSink>,
}

struct TrackedSink {
    name: String,
    state: SinkState,
    since: i64,
    cause: Option<Diagnostic>,
    busy: Busy,
    /// As they were when it was last open.
    backfills: Vec<BackfillReport>,
    /// Each table's latest read, until the sink shows that table.
    reads: HashMap<TableName, Rc<ReadProgress>>,
}

impl ActivityTracker {
    /// `earlier` are the backfills that the last run left. Times are in seconds since 1970.
    pub fn new(sinks: impl Iterator<Item = String>, earlier: &[BackfillReport], now: i64) -> Self {
        let sinks = sinks.map(|name| {
            let own = earlier.iter().filter(|it| it.sinks.contains(&name));
            let backfills =
                own.map(|it| BackfillReport { sinks: vec![name.clone()], ..it.clone() }).collect();
            TrackedSink {
                name,
                state: SinkState::Starting,
                since: now,
                cause: None,
                busy: Busy::default(),
                backfills,
                reads: HashMap::new(),
            }
        });
        Self { is_delivering: false, slot: None, sinks: sinks.collect() }
    }

    /// Tells whether the cause is another than before.
    pub fn note_sink(&mut self, name: &str, state: SinkState, cause: Option<&Diagnostic>, now: i64) -> bool {
        let Some(sink) = self.sinks.iter_mut().find(|sink| sink.name == name) else { return false };
        if sink.state != state {
            (sink.state, sink.since) = (state, now);
        }
        std::mem::replace(&mut sink.cause, cause.cloned()).as_ref() != cause
    }

    /// Why each sink that is set aside is.
    pub fn sink_faults(&self) -> Vec<Diagnostic> {
        self.sinks.iter().filter_map(|sink| sink.cause.clone()).collect()
    }

    pub fn watch_sink(&mut self, sink: SinkId, busy: &Busy) {
        self.sinks[sink].busy = busy.clone();
    }

    pub fn watch(&mut self, table: &TableName, sink: SinkId, read: &Rc<ReadProgress>) {
        self.sinks[sink].reads.insert(table.clone(), read.clone());
    }

    pub fn follow(&mut self, supervisor: &Supervisor) {
        let open = self.sinks.iter_mut().enumerate().filter(|(id, _)| supervisor.lane_of(*id).is_some());
        let take = |(id, sink): (SinkId, &mut TrackedSink)| {
            sink.backfills.clear();
            (id, std::mem::take(&mut sink.reads))
        };
        let mut reads: HashMap<_, _> = open.map(take).collect();
        for (table, id, phase, reason) in supervisor.unfinished() {
            let sink = &mut self.sinks[id];
            let read =
                reads.get_mut(&id).and_then(|it| it.remove_entry(table)).filter(|_| phase != Phase::Pending);
            let (count, wait) = match &read {
                Some((_, read)) => (read.count(), read.waits_for.get()),
                None if supervisor.is_published(table) => (RowCount::default(), Some(Wait::Turn)),
                None => (RowCount::default(), Some(Wait::Publication)),
            };
            let report =
                |phase| BackfillReport::new(table.to_string(), sink.name.clone(), reason, phase, count);
            sink.backfills.push(match (phase, wait) {
                (Phase::CatchingUp, _) => report(BackfillPhase::CatchingUp),
                (_, Some(wait)) => report(BackfillPhase::Pending).waiting_for(wait),
                (_, None) => report(BackfillPhase::Loading),
            });
            sink.reads.extend(read);
        }
    }

    pub fn activity(&self, progress: &Progress) -> Activity {
        let (confirmed, wal_end) = self.slot.unzip();
        let (mut activity, mut backfills) = (Activity::default(), Vec::new());
        for (id, sink) in self.sinks.iter().enumerate() {
            let (is_set_aside, has_opened) = (sink.state == SinkState::SetAside, progress.has_opened(id));
            // A sink that has not opened keeps the slot where it is.
            let held = if has_opened { Some(progress.held_by(id)) } else { confirmed };
            let wait = Some(sink.busy.elapsed()).filter(|wait| sink.state.is_up() && *wait >= NOTABLE_WAIT);
            let health = SinkHealth {
                state: sink.state,
                since: sink.since,
                cause: sink.cause.clone(),
                has_opened,
                held: held.filter(|_| is_set_aside),
                lag_bytes: wal_end.zip(held).map(|(end, held)| end.0.saturating_sub(held.0)),
                waiting_seconds: wait.map(|wait| wait.as_secs()),
            };
            activity.sinks.insert(sink.name.clone(), health);
            backfills.extend(sink.backfills.iter().cloned().map(|backfill| match () {
                () if is_set_aside => backfill.waiting_for(Wait::Sink),
                () if !self.is_delivering => backfill.waiting_for(Wait::Pipeline),
                () => backfill,
            }));
        }
        let mut backfills = BackfillReport::merged(backfills);
        let totals = BackfillTotals::of(&backfills);
        backfills.truncate(MOST_LISTED);
        Activity { is_delivering: self.is_delivering, backfills, totals, ..activity }
    }
}
