//! Brings suspended tables back.
//!
//! A table is tried once its rules fit it, and again after ever longer pauses. The try is a backfill, for which the
//! stream is opened again: a sink that needs the table's deletes has kept them in the slot.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use tokio::time::sleep;
use walmask_core::diagnostic::{Code, Severity};
use walmask_core::policy::TableRecord;
use walmask_io::failpoint::{self, Timer};
use walmask_postgres::source::key_order::Key;

use super::backfill::rehearse;
use super::context::Context;
use super::outcome::{Ending, Reconnect};

const POLL: Duration = Duration::from_millis(250);
const FIRST_PAUSE: Duration = Duration::from_secs(1);
/// After a rehearsal, which no sink notices, and after a backfill, which may have emptied the table in some.
const LONGEST_AFTER_REHEARSAL: Duration = Duration::from_secs(15);
const LONGEST_AFTER_BACKFILL: Duration = Duration::from_secs(600);
/// After this long, the pauses start afresh.
const QUIET: Duration = Duration::from_secs(6 * 3600);
/// The faults that a rehearsal would meet again.
const FAULTS_OF_ROWS: [Code; 3] = [Code::MaskFailed, Code::InvalidEncoding, Code::RowTooLarge];

/// The tables that this run has tried.
#[derive(Default)]
pub struct Tries(BTreeMap<String, Try>);

struct Try {
    at: Instant,
    pause: Duration,
    /// The key up to which a rehearsal has found nothing wrong.
    sound_through: Option<Key>,
}

impl Tries {
    /// Has the next try wait for a pause from now on.
    pub fn postpone(&mut self, table: &str) {
        match self.0.get_mut(table).filter(|last| last.at.elapsed() < QUIET) {
            Some(last) => last.at = Instant::now(),
            None => self.note(table, LONGEST_AFTER_BACKFILL, None),
        }
    }

    fn note(&mut self, table: &str, longest: Duration, sound_through: Option<Key>) {
        let recent = self.0.get(table).filter(|last| last.at.elapsed() < QUIET);
        let pause = recent.map_or(FIRST_PAUSE, |last| (last.pause * 2).min(longest));
        self.0.insert(table.to_owned(), Try { at: Instant::now(), pause, sound_through });
    }
}

/// Whether a suspended table is to be tried now. `--until-caught-up` tries each once.
pub fn is_due(context: &Context<'_>, record: &TableRecord) -> bool {
    let is_over = |last: &Try| {
        context.run_state.goal.get().is_none()
            && last.at.elapsed() >= failpoint::shorten(Timer::Pace, last.pause)
    };
    context.own.tries.borrow().0.get(&record.name.to_string()).is_none_or(is_over)
}

/// Runs until some tables are to get their backfills.
pub async fn recover_tables(context: &Context<'_>) -> Ending {
    let run_state = context.run_state;
    while run_state.retried.borrow().is_empty() {
        let schema = context.tracker.current();
        let may_try = |record: &&TableRecord| is_due(context, record);
        for record in schema.mendable().filter(may_try) {
            let table = &record.name.to_string();
            let mut sound_through =
                context.own.tries.borrow().0.get(table).and_then(|it| it.sound_through.clone());
            let is_row_fault = record.suspensions().iter().any(|cause| FAULTS_OF_ROWS.contains(&cause.code));
            let rehearsed = if is_row_fault && !record.is_active() {
                // No table that is ready waits for another's rehearsal.
                if !run_state.retried.borrow().is_empty() {
                    continue;
                }
                rehearse(context, &schema, record.oid, &mut sound_through).await
            } else {
                Ok(())
            };
            match rehearsed {
                Err(fault)
                    if FAULTS_OF_ROWS.contains(&fault.code)
                        || fault.code.is_transient()
                        || fault.is_lock_timeout() =>
                {
                    context
                        .reporter
                        .warn([fault.with_severity(Severity::Warning).of_audience(context.audience())]);
                    context.own.tries.borrow_mut().note(table, LONGEST_AFTER_REHEARSAL, sound_through);
                }
                // The backfill copes with all else.
                _ => {
                    context.own.tries.borrow_mut().note(table, LONGEST_AFTER_BACKFILL, None);
                    run_state
                        .retried
                        .borrow_mut()
                        .push((context.masking.config.recipients.history.number, record.name.clone()));
                }
            }
            context.control.wake();
        }
        if run_state.retried.borrow().is_empty() {
            sleep(POLL).await;
        }
    }
    // Opening the stream again would have a table without a key start over.
    while context.readers.has_long_read() {
        sleep(POLL).await;
    }
    Ending::Reconnect(Reconnect::SuspensionsChanged)
}
