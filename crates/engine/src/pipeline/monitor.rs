//! Looks at the slot and the state beside the stream, on a timer of its own.

use std::time::Duration;

use tokio::time::sleep;
use walmask_core::diagnostic::Failure;
use walmask_io::failpoint::{self, Point, Timer};
use walmask_postgres::source::slot::Slot;

use super::context::Context;
use super::outcome::{Ending, Reconnect};
use super::reload::Reloader;
use crate::state::Resync;

const MONITOR_INTERVAL: Duration = Duration::from_secs(1);

/// Keeps the gauges current, accepts resyncs and heals stale tables, until the stream must be opened again or the source is lost.
pub async fn monitor(context: &Context<'_>, reloader: &Reloader<'_>) -> Result<Ending, Failure> {
    let Context { config, source, reporter, tracker, run_state, .. } = *context;
    let state = config.state();
    loop {
        reporter.show_backfills(context.control.all);
        tracker.heal_all()?;
        reporter.gauge_slot(Slot::read(&source.sql, &config.source.slot).await?);
        if source.server.has_left_its_timeline(&source.sql).await? {
            tracing::info!("the standby is on a new timeline");
            return Ok(Ending::Reconnect(Reconnect::TimelineChanged));
        }
        let resyncs = Resync::pending(&state)?;
        if reloader.must_precede(&resyncs) {
            return Ok(Ending::Reconnect(Reconnect::RulesReloaded));
        } else if resyncs.iter().any(|resync| resync.new_mappings) {
            return Ok(Ending::Reconnect(Reconnect::MappingsReplaced));
        } else if !resyncs.is_empty() {
            run_state.claims.borrow_mut().extend(resyncs.iter().cloned());
            if let Some(ending) = tracker.look(&resyncs).await? {
                return Ok(ending);
            }
            failpoint::reach(Point::SchemaSaved);
            resyncs.iter().try_for_each(Resync::done)?;
        } else if !context.control.all.has_backfills() && !run_state.has_absent_sinks() {
            run_state.claims.take();
        }
        reloader.note_no_resyncs();
        sleep(failpoint::shorten(Timer::Pace, MONITOR_INTERVAL)).await;
    }
}
