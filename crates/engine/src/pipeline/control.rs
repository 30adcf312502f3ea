//! The supervisors as the tasks of one attempt share them. Each audience has one.

use std::cell::{Ref, RefCell};

use tokio::sync::watch;

use super::supervisor::{Event, LaneId, SinkId, Supervisor};

pub struct Supervisors {
    each: Vec<RefCell<Supervisor>>,
    changed: watch::Sender<()>,
}

/// One audience's supervisor. To it, the other audiences' sinks are always set aside.
#[derive(Clone, Copy)]
pub struct Control<'a> {
    pub all: &'a Supervisors,
    own: &'a RefCell<Supervisor>,
}

impl Supervisors {
    pub fn new(each: impl Iterator<Item = Supervisor>) -> Self {
        Self { each: each.map(RefCell::new).collect(), changed: watch::Sender::new(()) }
    }

    pub fn of(&self, audience: usize) -> Control<'_> {
        Control { all: self, own: &self.each[audience] }
    }

    pub fn iter(&self) -> impl Iterator<Item = Ref<'_, Supervisor>> {
        self.each.iter().map(RefCell::borrow)
    }

    /// `None` for a sink that is set aside.
    pub fn lane_of(&self, sink: SinkId) -> Option<LaneId> {
        self.iter().find_map(|supervisor| supervisor.lane_of(sink))
    }

    pub fn has_backfills(&self) -> bool {
        self.iter().any(|supervisor| supervisor.has_backfills())
    }
}

impl<'a> Control<'a> {
    pub fn tell(self, event: Event<'_>) {
        self.own.borrow_mut().handle(event);
        self.wake();
    }

    /// Has the lanes look again at whether their streams end.
    pub fn wake(self) {
        self.all.changed.send_replace(());
    }

    /// The borrow must end before the next `await`.
    pub fn read(self) -> Ref<'a, Supervisor> {
        self.own.borrow()
    }

    /// For taking what the supervisor has for a lane.
    pub fn take<T>(self, take: impl FnOnce(&mut Supervisor) -> T) -> T {
        take(&mut self.own.borrow_mut())
    }

    /// Tells of each event from now on, whichever audience it concerns.
    pub fn subscribe(self) -> watch::Receiver<()> {
        self.all.changed.subscribe()
    }
}
