//! Tells the outside what a run is doing: the log, the metrics, `/readyz`, the console, and the files that `status` reads.

use std::cell::RefCell;
use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use walmask_core::diagnostic::{Code, Diagnostic, Result, merge_by_audience};
use walmask_core::event::moment::now_micros;
use walmask_core::event::{Lsn, TableName};
use walmask_core::policy::{AcceptedSchema, TableRecord};
use walmask_postgres::Server;
use walmask_postgres::source::CatalogSnapshot;
use walmask_postgres::source::slot::Slot;

use super::activity::ActivityTracker;
use super::control::Supervisors;
use super::lane::MAIN_LANE;
use super::observer::Observer;
use super::progress::Progress;
use super::stages::Busy;
use super::supervisor::{LaneId, Member, SinkId};
use crate::audience::Masking;
use crate::config::Config;
use crate::config::excerpt::Excerpt;
use crate::observe::activity::{Activity, SinkState};
use crate::observe::progress::{ReadProgress, show_tables_left};
use crate::observe::{Health, Metrics};
use crate::preflight::{Review, status_problems, withheld_warnings};
use crate::state::{Blocked, Receipt, RefusedReload, StateDir};

pub struct Reporter {
    state: StateDir,
    pub metrics: Arc<Metrics>,
    health: Arc<Health>,
    /// `None` where nothing listens.
    observer: Option<Arc<dyn Observer>>,
    progress: Progress,
    tracker: RefCell<ActivityTracker>,
    /// What the state directory has.
    saved: RefCell<Option<Activity>>,
    logged: RefCell<HashSet<Diagnostic>>,
    receipt: RefCell<Receipt>,
    /// One for each suspended table.
    suspensions: RefCell<Vec<Diagnostic>>,
}

impl Reporter {
    /// Calls `serve` once the metrics have all the series that the config and the state tell of.
    pub fn start(
        config: &Config,
        progress: Progress,
        serve: impl FnOnce(&Arc<Metrics>, &Arc<Health>) -> Result<Option<Arc<dyn Observer>>>,
    ) -> Result<Self> {
        let state = StateDir::new(&config.state_dir);
        let names = config.sinks.iter().map(|sink| sink.name.clone());
        let tracker = RefCell::new(ActivityTracker::new(names, &state.load_activity().backfills, now()));
        let (metrics, health, saved, logged, receipt, suspensions) = <_>::default();
        let mut reporter = Self {
            state,
            metrics,
            health,
            observer: None,
            progress,
            tracker,
            saved,
            logged,
            receipt,
            suspensions,
        };
        // Preflight reports a state that cannot be read.
        let audiences = config.audiences().unwrap_or_default();
        let accepted: Vec<AcceptedSchema> =
            audiences.iter().filter_map(|it| it.state().load().ok()?).collect();
        reporter.metrics.count_tables(accepted.iter().flat_map(|it| &it.tables));
        reporter.show_activity();
        reporter.observer = serve(&reporter.metrics, &reporter.health)?;
        Ok(reporter)
    }

    /// Tells `/readyz` and `status` why nothing moves.
    pub fn blocked(&self, problems: Vec<Diagnostic>) {
        if problems.iter().any(|problem| problem.code == Code::SourceUnreachable) {
            self.metrics.set_slot_read(None);
        }
        self.tracker.borrow_mut().is_delivering = false;
        self.show_activity();
        self.show_blocked(problems);
    }

    fn show_blocked(&self, problems: Vec<Diagnostic>) {
        self.health.set_blocked(problems.clone());
        self.metrics.ready.set(0);
        // The state's disk may be the very problem.
        let _ = self.state.save(&Blocked { problems });
    }

    pub fn ready(&self) -> Result<()> {
        self.tracker.borrow_mut().is_delivering = true;
        self.show_activity();
        let problems = [self.tracker.borrow().sink_faults(), self.suspensions.borrow().clone()].concat();
        if !problems.is_empty() {
            self.show_blocked(problems);
            return Ok(());
        }
        self.health.set_ready();
        self.metrics.ready.set(1);
        self.state.remove::<Blocked>()
    }

    /// As the run ends.
    pub fn stopped(&self) {
        self.tracker.borrow_mut().is_delivering = false;
        self.show_activity();
    }

    pub fn sink_down(&self, sink: &str, cause: &Diagnostic) {
        self.show_sink(sink, SinkState::SetAside, Some(cause));
    }

    pub fn sink_up(&self, sink: &str, lane: LaneId) {
        self.show_sink(sink, if lane == MAIN_LANE { SinkState::Up } else { SinkState::CatchingUp }, None);
    }

    /// `busy` belongs to the thread that now feeds the sink.
    pub fn watch_sink(&self, sink: SinkId, busy: &Busy) {
        self.tracker.borrow_mut().watch_sink(sink, busy);
    }

    fn show_sink(&self, sink: &str, state: SinkState, cause: Option<&Diagnostic>) {
        let has_new_cause = self.tracker.borrow_mut().note_sink(sink, state, cause, now());
        if has_new_cause && self.tracker.borrow().is_delivering {
            // The state's disk may be the very problem.
            let _ = self.ready();
        } else {
            self.show_activity();
        }
    }

    /// Gives what a backfill for these sinks is to keep current.
    pub fn watch_backfill(&self, table: &TableName, members: &[Member]) -> Rc<ReadProgress> {
        let rows = members.iter().filter_map(|member| Some(member.cursor.as_ref()?.rows)).min();
        let read = ReadProgress::after(rows.unwrap_or(0));
        members.iter().for_each(|member| self.tracker.borrow_mut().watch(table, member.sink, &read));
        read
    }

    pub fn show_backfills(&self, supervisors: &Supervisors) {
        supervisors.iter().for_each(|supervisor| self.tracker.borrow_mut().follow(&supervisor));
        self.show_activity();
    }

    fn show_activity(&self) {
        let mut activity = self.tracker.borrow().activity(&self.progress);
        show_tables_left(if activity.is_delivering { activity.totals.tables } else { 0 });
        self.metrics.set_activity(activity.clone());
        // These change all the time, and `status` asks the sinks itself.
        activity.sinks.values_mut().for_each(|sink| (sink.lag_bytes, sink.waiting_seconds) = (None, None));
        let mut saved = self.saved.borrow_mut();
        if saved.as_ref() != Some(&activity) {
            // Rows flow even if this cannot be saved, and the next call tries again.
            *saved = self.state.save_activity(&activity).ok().map(|()| activity);
        }
    }

    /// Logs each warning once, however often a review finds it.
    pub fn warn(&self, warnings: impl IntoIterator<Item = Diagnostic>) {
        for warning in warnings {
            if self.logged.borrow_mut().insert(warning.clone()) {
                warning.log();
            }
        }
    }

    pub fn show_reviews(
        &self,
        audiences: (&Arc<Config>, &[Masking]),
        source: (&Server, &CatalogSnapshot),
        reviews: &[Review],
        problems: &[Diagnostic],
    ) {
        self.observer.iter().for_each(|observer| observer.show_reviews(audiences, source, reviews, problems));
    }

    pub fn gauge_slot(&self, slot: Option<Slot>) {
        let Some(slot) = slot else { return };
        self.metrics.set_slot_read(Some(Instant::now()));
        self.metrics.slot_lag.set(slot.lag_bytes);
        self.metrics.retained_wal.set(slot.retained_bytes);
        self.tracker.borrow_mut().slot = slot.confirmed.map(|lsn| (lsn, Lsn(lsn.0 + slot.lag_bytes as u64)));
        self.show_activity();
    }

    /// Has the console let go of them until they are next shown, so that changing them takes no copy.
    pub fn withdraw_accepted_schemas(&self, audiences: &[Masking]) {
        let none = Arc::default();
        self.observer
            .iter()
            .for_each(|observer| observer.show_accepted_schemas(&vec![&none; audiences.len()]));
    }

    /// Brings the metrics, `/readyz`, the console and the receipt up to date. Each audience has one.
    pub fn show_accepted_schemas(&self, audiences: &[Masking], accepted: &[&Arc<AcceptedSchema>]) {
        self.metrics.count_tables(accepted.iter().flat_map(|it| &it.tables));
        self.observer.iter().for_each(|observer| observer.show_accepted_schemas(accepted));
        let each = || audiences.iter().map(Masking::audience).zip(accepted);
        let merged = |problems: fn(&TableRecord) -> Vec<Diagnostic>| {
            merge_by_audience(
                each().map(|(it, own)| (it, own.tables.iter().flat_map(problems).collect())).collect(),
            )
        };
        self.health.set_warnings(merged(|record| withheld_warnings(record).collect()));
        self.suspensions.replace(merged(|record| {
            let problems =
                Some(record).filter(|it| !it.suspensions().is_empty()).into_iter().flat_map(status_problems);
            problems.filter(|it| it.code == Code::TableSuspended).collect()
        }));
        each().for_each(|(audience, own)| self.receipt.borrow_mut().note_fingerprints(audience, own));
    }

    /// `causes` are the errors of the new config, and `rules` its rules.
    pub fn reload_refused<'a>(
        &self,
        refusal: &Diagnostic,
        causes: impl Iterator<Item = &'a Diagnostic>,
        rules: &[Excerpt],
    ) {
        let refused =
            RefusedReload { problems: [refusal.clone()].into_iter().chain(causes.cloned()).collect() };
        // The stream goes on even if this cannot be saved.
        let _ = self.state.save(&refused);
        refused.problems.iter().for_each(|problem| self.metrics.count_error(problem));
        self.observer.iter().for_each(|observer| observer.show_refused_reload(&refused.problems, rules));
        let lines: Vec<_> = refused.problems.iter().map(Diagnostic::to_string).collect();
        tracing::error!(diagnostic = %refusal.json(), "{}", lines.join("\n"));
    }

    pub fn reloaded(&self) -> Result<()> {
        self.state.remove::<RefusedReload>()?;
        self.observer.iter().for_each(|observer| observer.show_refused_reload(&[], &[]));
        tracing::info!("reloaded the rules and plugins");
        Ok(())
    }

    pub fn take_receipt(&self) -> Receipt {
        let mut receipt = self.receipt.take();
        self.progress.add_to(&mut receipt);
        receipt
    }
}

/// In seconds since 1970.
fn now() -> i64 {
    now_micros() / 1_000_000
}
