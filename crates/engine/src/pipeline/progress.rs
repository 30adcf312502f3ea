//! What each sink has committed in this run.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use walmask_core::event::{Lsn, Position};

use super::supervisor::SinkId;
use crate::state::{LastCommit, Receipt, SinkReceipt};

/// In the order of the config.
#[derive(Clone)]
pub struct Progress(Arc<Mutex<Vec<Committed>>>);

/// One sink's part, for as long as it is open.
pub struct SinkProgress {
    progress: Progress,
    sink: SinkId,
    opening: u64,
}

#[derive(Default)]
struct Committed {
    sink: String,
    /// `None` until it has opened.
    receipt: Option<SinkReceipt>,
    /// It needs no transaction that committed before this.
    held: Lsn,
    last_commit: Option<LastCommit>,
    /// How far it has taken the stream. It commits that as its attempt ends, at the latest.
    taken: Lsn,
    /// A thread that was set aside may still commit, and its positions may be those of another slot.
    opening: u64,
    /// Whether it is following the schema, or finishing the work that followed a switch in an earlier run.
    is_settling: bool,
    /// Lives while such work is on its way to it.
    announced: Weak<()>,
}

impl Progress {
    pub fn new<'a>(sinks: impl Iterator<Item = &'a String>) -> Self {
        let sinks = sinks.map(|name| Committed { sink: name.clone(), ..Committed::default() });
        Self(Arc::new(Mutex::new(sinks.collect())))
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Committed>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// As an attempt starts. Until a sink has opened, the slot stays where it is.
    pub fn hold_at(&self, confirmed: Lsn) {
        for sink in self.lock().iter_mut() {
            (sink.held, sink.last_commit, sink.opening) = (confirmed, None, sink.opening + 1);
        }
    }

    pub fn open(&self, sink: SinkId, position: Position, held: Lsn) -> SinkProgress {
        let committed = &mut self.lock()[sink];
        (committed.receipt.get_or_insert_default().position, committed.taken) = (position, position.lsn);
        (committed.held, committed.last_commit, committed.opening) = (held, None, committed.opening + 1);
        SinkProgress { progress: self.clone(), sink, opening: committed.opening }
    }

    pub fn has_opened(&self, sink: SinkId) -> bool {
        self.lock()[sink].receipt.is_some()
    }

    pub fn is_settling(&self, sink: SinkId) -> bool {
        let committed = &self.lock()[sink];
        committed.is_settling || committed.announced.strong_count() > 0
    }

    /// Has these sinks count as settling for as long as the result or a clone of it lives.
    pub fn hold_unsettled(&self, sinks: &[SinkId]) -> Arc<()> {
        let hold = Arc::new(());
        sinks.iter().for_each(|&sink| self.lock()[sink].announced = Arc::downgrade(&hold));
        hold
    }

    pub fn held_by(&self, sink: SinkId) -> Lsn {
        self.lock()[sink].held
    }

    pub fn taken_by(&self, sink: SinkId) -> Lsn {
        self.lock()[sink].taken
    }

    /// Every sink holds all that committed before this place. That is true of a sink inside a transaction too,
    /// since its position names the start of that transaction's commit.
    pub fn lowest(&self) -> (Lsn, Option<LastCommit>) {
        self.lock()
            .iter()
            .map(|sink| (sink.held, sink.last_commit))
            .min_by_key(|(lsn, _)| *lsn)
            .unwrap_or_default()
    }

    pub fn add_to(&self, receipt: &mut Receipt) {
        receipt
            .sinks
            .extend(self.lock().iter().filter_map(|it| Some((it.sink.clone(), it.receipt.clone()?))));
    }
}

impl SinkProgress {
    pub fn note_settling(&self, is_settling: bool) {
        self.progress.lock()[self.sink].is_settling = is_settling;
    }

    pub fn note_taken(&self, lsn: Lsn) {
        let committed = &mut self.progress.lock()[self.sink];
        if committed.opening == self.opening {
            committed.taken = lsn;
        }
    }

    pub fn note_commit(&self, receipt: SinkReceipt, held: Lsn, last_commit: Option<LastCommit>) {
        let committed = &mut self.progress.lock()[self.sink];
        tracing::debug!("sink {} holds everything through {}", committed.sink, receipt.position);
        committed.receipt.get_or_insert_default().add(receipt);
        if committed.opening == self.opening {
            (committed.held, committed.last_commit) = (held, last_commit);
        }
    }
}
