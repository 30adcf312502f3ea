//! What `run` does about an attempt that failed: try again, go on without a table or a sink, wait, or give up.

use std::collections::BTreeSet;

use walmask_core::diagnostic::{Code, Diagnostic, Failure, Printable, Result};
use walmask_core::event::TableName;
use walmask_core::policy::AcceptedSchema;
use walmask_sink::OldRows;

use super::reporter::Reporter;
use super::retry::{Retry, is_transient};
use super::run_state::RunState;
use super::signals::StopSignal;
use crate::audience::Masking;
use crate::config::Config;
use crate::state::{Resync, StateDir};

/// The errors that one change to a table can cause.
const CAUSES_IN_CHANGES: [Code; 13] = [
    Code::BadTopic,
    Code::IdentityReads,
    Code::InvalidEncoding,
    Code::MaskFailed,
    Code::MaskRefused,
    Code::MessageTooLarge,
    Code::RowTooLarge,
    Code::ShapeUnknown,
    Code::TargetConflict,
    Code::TargetRejected,
    Code::TargetStale,
    Code::UnchangedInput,
    Code::ValueUnsupported,
];

/// To tell a fault that has come again from a new one.
#[derive(Default)]
pub struct RecentFaults {
    rejection: Option<Diagnostic>,
    of_tables: Vec<Diagnostic>,
}

pub struct Triage<'a> {
    pub config: &'a Config,
    pub audiences: &'a [Masking],
    pub state: &'a StateDir,
    pub reporter: &'a Reporter,
    pub stop: &'a StopSignal,
    pub run_state: &'a RunState,
    pub recent: &'a mut RecentFaults,
}

/// An audience's config, and what the state has accepted for it.
type Accepted<'a> = (&'a Config, AcceptedSchema);

fn concerned<'a>(accepted: &'a [Accepted<'a>], error: &Diagnostic) -> impl Iterator<Item = &'a Accepted<'a>> {
    accepted.iter().filter(|(config, _)| config.sinks.iter().any(|sink| error.affects_sink(&sink.name)))
}

impl Triage<'_> {
    pub fn decide(&mut self, failure: &Failure, until_caught_up: bool) -> Result<Retry, Failure> {
        // The next run meets the same table, and backfills it.
        if self.stop.is_requested() && failure.errors().all(|error| error.code == Code::TargetStale) {
            return Ok(Retry::Later);
        }
        // What went wrong as it stopped is the run's result.
        if self.stop.is_requested() && !failure.errors().all(|error| error.code.is_transient()) {
            return Ok(Retry::Never);
        }
        // The source may have had a migration that the stream does not announce. The next attempt finds it, so only
        // the same rejection twice is final.
        let rejection = failure
            .errors()
            .find(|error| matches!(error.code, Code::TargetRejected | Code::TargetConflict))
            .cloned();
        if rejection.is_some()
            && std::mem::replace(&mut self.recent.rejection, rejection.clone()) != rejection
        {
            return Ok(Retry::AtOnce);
        }
        let accepted =
            self.audiences.iter().map(|it| Ok((&*it.config, it.config.state().load()?.unwrap_or_default())));
        let accepted = accepted.collect::<Result<Vec<_>>>()?;
        if self.stop_feeding(failure, &accepted) {
            return Ok(Retry::AtOnce);
        }
        failure.errors().for_each(|error| self.reporter.metrics.count_error(error));
        if self.isolate_tables(failure, &accepted)? {
            let faults: Vec<_> = failure.errors().cloned().collect();
            let is_repeated = std::mem::replace(&mut self.recent.of_tables, faults) == self.recent.of_tables;
            return Ok(if is_repeated { Retry::Later } else { Retry::AtOnce });
        }
        if self.set_sinks_aside(failure) {
            return Ok(Retry::AtOnce);
        }
        self.run_state.failures.update(|failures| failures + 1);
        self.reporter.blocked(failure.errors().cloned().collect());
        let gives_up = until_caught_up
            && !self.run_state.has_started.get()
            && failure.errors().any(|error| self.run_state.is_out_of_patience(error));
        let may_pass = |error| {
            is_transient(error, self.run_state.has_started.get())
                || self.run_state.waits_for_a_person(self.config, error)
        };
        Ok(if !gives_up && failure.errors().all(may_pass) { Retry::Later } else { Retry::Never })
    }

    /// A backfill is the remedy for a change that cannot be delivered, so such a change must not hold it up.
    /// Has the tables that a failure is about go without changes until then, and tells whether there were any.
    fn stop_feeding(&self, failure: &Failure, accepted: &[Accepted<'_>]) -> bool {
        let fed = self.run_state.fed.take();
        let fed_to = |error: &Diagnostic| {
            let own = fed.iter().filter(|(_, sink)| error.affects_sink(sink));
            own.map(|(table, _)| table).collect::<BTreeSet<_>>()
        };
        let tables_of = |error: &Diagnostic| match &error.table {
            _ if error.is_in_snapshot => Vec::new(),
            Some(table) if CAUSES_IN_CHANGES.contains(&error.code) => {
                Vec::from_iter(fed_to(error).take(table))
            }
            // A target names no table for a constraint that it checks at the commit.
            None if error.code == Code::TargetRejected => Vec::from_iter(fed_to(error)),
            _ => Vec::new(),
        };
        if failure.errors().any(|error| tables_of(error).is_empty()) {
            return false;
        }
        for error in failure.errors() {
            let mut sinks = self.config.sinks.iter().filter(|sink| error.affects_sink(&sink.name));
            let keeps_rows = sinks.any(|sink| sink.capabilities().old_rows.need_deletes());
            for (config, accepted_schema) in concerned(accepted, error) {
                let sinks = config.sinks.iter().filter(|sink| error.affects_sink(&sink.name));
                let own = sinks
                    .flat_map(|sink| tables_of(error).into_iter().map(|it| (it.clone(), sink.name.clone())));
                self.run_state
                    .given_up
                    .borrow_mut()
                    .extend(own.map(|it| (it, accepted_schema.last_snapshot_number)));
            }
            if let Some(table) = error.table.as_ref().filter(|_| keeps_rows) {
                let message =
                    format!("the changes to {table} before its fresh copy are skipped: {}", error.message);
                let remedy = "rows that they deleted stay in `debezium` files and in topics that are not compacted, until you remove them";
                self.reporter.warn([Diagnostic::warning(Code::Gap, message, remedy).in_table(table)]);
            }
        }
        true
    }

    /// Leaves the faults of single tables to the next review, which withholds a column, asks for a backfill, or suspends
    /// the table. Tells whether that lets the rest go on.
    fn isolate_tables(&self, failure: &Failure, accepted: &[Accepted<'_>]) -> Result<bool> {
        let (retried, resyncs) = (self.run_state.retried.borrow(), Resync::pending(self.state)?);
        let mut faults = self.run_state.faults.borrow_mut();
        let is_isolated = |error: &Diagnostic| {
            let sink = error.sink.as_deref().unwrap_or_default();
            // One that was being tried again is still suspended in the state.
            let is_suspended = concerned(accepted, error).all(|(config, accepted_schema)| {
                let is_tried = |table: &TableName| {
                    retried.contains(&(config.recipients.history.number, table.clone()))
                        || resyncs.iter().any(|it| it.names(table))
                };
                let mut own = accepted_schema.tables.iter().filter(|record| error.is_about(&record.name));
                own.any(|record| record.is_suspended_in(sink) && !is_tried(&record.name))
            });
            let is_mended = matches!(error.code, Code::HiddenValue | Code::TargetStale);
            error.table.is_some()
                && !error.code.is_transient()
                && (is_mended || !self.config.stops_at(error))
                && !is_suspended
                && !faults.contains(error)
        };
        if !self.run_state.has_started.get() || !failure.errors().all(is_isolated) {
            return Ok(false);
        }
        for error in failure.errors() {
            match error.code {
                Code::TargetStale => tracing::info!("{}", Printable(&error.message)),
                _ => error.log(),
            }
            // A backfill gets past a change, but one that fails leaves files and topics with a part of the table.
            let mut sinks = self.config.sinks.iter().filter(|sink| error.is_about_sink(&sink.name));
            let would_fail_again = error.is_in_snapshot
                || matches!(error.code, Code::GuaranteeExhausted | Code::GuaranteeUnfit)
                || sinks.any(|sink| sink.capabilities().old_rows != OldRows::Replaced);
            if let Some(table) =
                error.table.as_ref().filter(|_| would_fail_again && error.code != Code::HiddenValue)
            {
                concerned(accepted, error).for_each(|(config, _)| {
                    self.run_state.of_audience(config).tries.borrow_mut().postpone(table)
                });
            }
            faults.push(error.clone());
        }
        Ok(true)
    }

    /// Has the next attempt start without the sinks whose faults need a person. Tells whether others are left for it.
    fn set_sinks_aside(&self, failure: &Failure) -> bool {
        let (sinks, mut set_aside) = (&self.config.sinks, self.run_state.set_aside.borrow_mut());
        let mut has_new_one = false;
        for error in failure.errors().filter(|it| !it.code.is_transient()) {
            let sink = sinks.iter().position(|sink| error.is_about_sink(&sink.name));
            if let Some(sink) = sink.filter(|_| self.run_state.waits_for_a_person(self.config, error)) {
                self.reporter.sink_down(&sinks[sink].name, error);
                has_new_one |= set_aside.insert(sink, error.clone()).is_none();
            }
        }
        let goes_on = has_new_one && set_aside.len() < sinks.len();
        failure.errors().filter(|_| goes_on).for_each(|error| error.log_as_cause_of("the other sinks go on"));
        goes_on
    }
}
