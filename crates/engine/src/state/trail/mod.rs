//! The audit trail: a line for each start, end, reload, resync and accepted change. It holds names, counts and digests.
//!
//! Only the process that has the state's lock appends to it.

mod accepted;
mod entry;
mod file;
mod retention;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::PathBuf;

pub use entry::{AcceptedChange, Build, Command, Entry, Event, RunOutcome};
pub use file::Line;
use walmask_core::diagnostic::{Code, Failure, Result, Severity};
use walmask_core::event::moment::now_micros;
use walmask_core::policy::AcceptedSchema;

use super::{Receipt, StateDir, failed};
use crate::config::Config;

pub(super) const FILES: [&str; 2] = ["audit.jsonl", "audit.new"];

pub struct AuditTrail(PathBuf);

/// A `run` or a `copy` whose start is in the trail. Without an end, it counts as killed.
pub(crate) struct OpenRun {
    trail: AuditTrail,
    run: i64,
}

impl AuditTrail {
    pub fn of(state: &StateDir) -> Self {
        Self(state.path().join(FILES[0]))
    }

    /// Oldest first. There are none before the first run.
    pub fn read(&self) -> Result<Vec<Line>> {
        file::read(&self.0).map_err(|error| failed("read", &self.0, &error))
    }

    fn append(&self, event: Event) -> Result<()> {
        file::append(&self.0, &Entry::now(event)).map_err(|error| failed("write", &self.0, &error))
    }

    /// Rows flow even if this cannot be written.
    pub(crate) fn note(&self, event: Event) {
        let trim = |()| retention::trim(&self.0).map_err(|error| failed("trim", &self.0, &error));
        if let Err(problem) = self.append(event).and_then(trim) {
            problem.with_severity(Severity::Warning).log();
        }
    }

    pub(crate) fn start(self, command: Command, build: Build, accept_change: bool) -> OpenRun {
        let run = now_micros();
        self.note(Event::Started { run, command, accept_change, build });
        OpenRun { trail: self, run }
    }

    /// Records what `--accept-change` makes of an audience's accepted schema. Call it before that takes effect.
    ///
    /// # Errors
    /// If it cannot be written, since nothing is accepted without a record.
    pub(crate) fn accept(
        config: &Config,
        command: Command,
        before: Option<&AcceptedSchema>,
        after: &AcceptedSchema,
    ) -> Result<()> {
        // A new audience may accept what is withheld from the others.
        let nothing = AcceptedSchema::default();
        let before = before.or((config.recipients.history.number > 0).then_some(&nothing));
        let changes = before.map(|before| accepted::changes(before, after)).unwrap_or_default();
        if changes.is_empty() {
            return Ok(());
        }
        let event = Event::Accepted {
            command,
            sinks: config.sinks.iter().map(|sink| sink.name.clone()).collect(),
            config: config.digest(),
            fingerprint: accepted::fingerprint(after),
            changes,
        };
        Self::of(&config.state()).append_once(event)
    }

    /// A start that fails over and over accepts the same changes each time. Only the sinks' newest line can be such a
    /// repeat, since it may have undone an older one.
    fn append_once(&self, accepted: Event) -> Result<()> {
        let lines = self.read()?;
        let newest_first = lines.iter().rev().filter_map(|line| Some(&line.entry.as_ref()?.event));
        let mut recent = newest_first.take_while(|event| !event.may_change_accepted());
        let shares_sink =
            |event: &&Event| event.accepted_for().iter().any(|it| accepted.accepted_for().contains(it));
        if recent.find(shares_sink) == Some(&accepted) { Ok(()) } else { self.append(accepted) }
    }
}

impl OpenRun {
    /// `receipt` is `None` if no row could move.
    pub fn end(self, receipt: Option<&Receipt>, result: &Result<(), Failure>, was_signalled: bool) {
        let outcome = match result {
            Ok(()) if was_signalled => RunOutcome::Stopped,
            Ok(()) => RunOutcome::Completed,
            Err(failure) if failure.errors().any(|it| it.code == Code::CopyStopped) => RunOutcome::Stopped,
            Err(_) if receipt.is_none() => RunOutcome::Refused,
            Err(_) => RunOutcome::Failed,
        };
        let sinks = receipt.into_iter().flat_map(|receipt| &receipt.sinks);
        let rows: BTreeMap<_, _> = sinks.map(|(name, it)| (name.clone(), it.rows.values().sum())).collect();
        let codes = result.as_ref().err().map(entry::codes).unwrap_or_default();
        self.trail.note(Event::Ended { run: self.run, outcome, codes, rows });
    }
}
