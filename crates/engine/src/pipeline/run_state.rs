//! What the attempts of one run leave for the next.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use walmask_core::diagnostic::{Code, Diagnostic};
use walmask_core::event::{Attachment, Lsn, Oid, TableName};
use walmask_core::policy::TableRecord;
use walmask_sink::postgres::ReplicaPlan;

use super::backfill_pacing::BackfillPacing;
use super::progress::Progress;
use super::recovery::Tries;
use super::refresh::Witnessed;
use super::retry::{Backoff, FIRST_CONNECTION_TIMEOUT};
use super::stages::SinkThread;
use super::supervisor::{GivenUp, SinkId};
use crate::config::Config;
use crate::preflight::Review;
use crate::state::Resync;
use crate::subset::Store;

pub struct RunState {
    launched: Instant,
    /// Whether an attempt has passed preflight and has its slot.
    pub has_started: Cell<bool>,
    /// With `--until-caught-up`, the end of the WAL when the server was first reached.
    pub goal: Cell<Option<Lsn>>,
    pub progress: Progress,
    /// Each sink's last thread. One that hangs outlasts its attempt.
    pub threads: RefCell<BTreeMap<SinkId, SinkThread>>,
    /// The sinks that are not open, and why.
    pub set_aside: RefCell<BTreeMap<SinkId, Diagnostic>>,
    /// The sinks that the next attempt starts with, however far behind they are, and how long the others then wait.
    pub returning: RefCell<BTreeMap<SinkId, Duration>>,
    /// How long each sink last had to keep to a stream of its own, or without one might hold up the others.
    pub probation: RefCell<BTreeMap<SinkId, Duration>>,
    /// When each sink last rejoined the others, and the pause before that.
    pub returns: RefCell<BTreeMap<SinkId, (Instant, Backoff)>>,
    /// The resyncs that were accepted, and that a sink may not have heard of. They allow it to replace a table's rows.
    pub claims: RefCell<Vec<Resync>>,
    /// The tables whose old rows got changes in the last attempt while they waited for a snapshot, each with the sink.
    pub fed: RefCell<BTreeSet<(String, String)>>,
    /// Those that get no more, since one could not be delivered.
    pub given_up: RefCell<GivenUp>,
    /// For the next review: what has gone wrong with single tables, and the suspended ones that it is to admit again.
    pub faults: RefCell<Vec<Diagnostic>>,
    /// Each with the number of its audience's history, as in the next.
    pub retried: RefCell<Vec<(u32, TableName)>>,
    audiences: RefCell<BTreeMap<u32, Rc<AudienceState>>>,
    /// The partitions that each replica itself drops when they are lost, as its last plan says.
    prunes: RefCell<BTreeMap<(SinkId, TableName), BTreeSet<Attachment>>>,
    /// They stay open, since opening one reads all of it.
    pub subset_stores: RefCell<BTreeMap<SinkId, Arc<Store>>>,
    /// How many attempts have left the whole pipeline blocked.
    pub failures: Cell<usize>,
}

/// The part that each audience has for itself.
#[derive(Default)]
pub struct AudienceState {
    pub tries: RefCell<Tries>,
    pub pacing: RefCell<BackfillPacing>,
    pub witnessed: Witnessed,
    /// The tables in which `--until-caught-up` has looked for the unstreamed changes from before its goal.
    pub compared: RefCell<BTreeSet<Oid>>,
}

impl RunState {
    pub fn new(config: &Config) -> Self {
        let (has_started, goal, threads, set_aside, returning, probation, returns, claims, fed, given_up) =
            <_>::default();
        let (faults, retried, audiences, prunes, subset_stores, failures) = <_>::default();
        let progress = Progress::new(config.sinks.iter().map(|sink| &sink.name));
        Self {
            launched: Instant::now(),
            has_started,
            goal,
            progress,
            threads,
            set_aside,
            returning,
            probation,
            returns,
            claims,
            fed,
            given_up,
            faults,
            retried,
            audiences,
            prunes,
            subset_stores,
            failures,
        }
    }

    pub fn of_audience(&self, config: &Config) -> Rc<AudienceState> {
        self.audiences.borrow_mut().entry(config.recipients.history.number).or_default().clone()
    }

    pub fn note_plan(&self, sink: SinkId, plan: &ReplicaPlan) {
        let tables = plan.prunes.iter().map(|(table, prunes)| ((sink, table.clone()), prunes.clone()));
        self.prunes.borrow_mut().extend(tables);
    }

    /// Whether a sink needs no backfill for the partitions that a table has lost.
    pub fn prunes(&self, sink: SinkId, record: &TableRecord) -> bool {
        let prunes = self.prunes.borrow();
        prunes.get(&(sink, record.name.clone())).is_some_and(|it| it.is_superset(&record.lost_partitions))
            && !self.set_aside.borrow().contains_key(&sink)
    }

    /// A fault of a table that is unknown stays, so that it is not taken for a new one when it comes again.
    pub fn note_reviewed(&self, reviews: &[Review]) {
        let records = || reviews.iter().flat_map(|review| &review.accepted_schema.tables);
        let is_known = |fault: &Diagnostic| records().any(|it| fault.is_about(&it.name));
        self.faults.borrow_mut().retain(|fault| !is_known(fault));
        self.retried.take();
    }

    /// Whether the run stays up through an error that only a person can mend.
    pub fn waits_for_a_person(&self, config: &Config, error: &Diagnostic) -> bool {
        // Nobody can open a closed standard output again.
        let mut sinks = config.sinks.iter().filter(|sink| error.sink.as_ref() == Some(&sink.name));
        let is_final =
            error.code == Code::SinkFailed && sinks.any(|it| it.capabilities().takes_standard_output);
        self.has_started.get() && self.goal.get().is_none() && !config.stops_at(error) && !is_final
    }

    /// Whether `--until-caught-up` has tried long enough a server that it has never reached.
    pub fn is_out_of_patience(&self, error: &Diagnostic) -> bool {
        matches!(error.code, Code::SourceUnreachable | Code::TargetUnreachable)
            && self.launched.elapsed() > FIRST_CONNECTION_TIMEOUT
    }

    pub fn has_absent_sinks(&self) -> bool {
        !self.set_aside.borrow().is_empty() || !self.returning.borrow().is_empty()
    }

    /// Whether `--until-caught-up` goes without this sink.
    pub fn has_given_up_on(&self, sink: SinkId) -> bool {
        !self.progress.has_opened(sink)
            && self.set_aside.borrow().get(&sink).is_some_and(|it| self.is_out_of_patience(it))
    }

    /// The sinks that an attempt starts without, so that the others need not wait for them: those that are down,
    /// unless all are, and those whose threads have not ended.
    pub fn skipped_sinks(&self, sinks: usize) -> Vec<SinkId> {
        let is_busy =
            |sink: &SinkId| self.threads.borrow().get(sink).is_some_and(|it| !it.thread.has_ended());
        let is_absent = |sink: &SinkId| is_busy(sink) || self.set_aside.borrow().contains_key(sink);
        let absent: Vec<_> = (0..sinks).filter(is_absent).collect();
        if absent.len() < sinks {
            return absent;
        }
        // A fault that needs a person fails the whole attempt, so the sinks then take turns.
        let take_turns = self.set_aside.borrow().values().any(|cause| !cause.code.is_transient());
        (0..sinks)
            .filter(|sink| is_busy(sink) || take_turns && *sink != self.failures.get() % sinks)
            .collect()
    }
}
