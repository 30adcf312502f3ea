//! What the pages are told of the running pipeline.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use walmask_core::diagnostic::Diagnostic;
use walmask_core::event::moment::now_micros;
use walmask_engine::config::standard_options;
use walmask_engine::observe::Readiness;
use walmask_mask::{Keyring, MaskReport};

use super::state::Console;
use super::timeline::{counts_by, times_by};

const BUSIEST_TABLES: usize = 6;
/// For all plugins to tell their signatures. A call that hangs may take as long again.
const SIGNATURE_TIME: Duration = Duration::from_secs(5);

/// What changes from moment to moment.
pub fn state(console: &Console) -> Value {
    let (published, metrics) = (console.published().clone(), &console.timeline.metrics);
    let mut activity = (*metrics.activity()).clone();
    let tables_to_copy = activity.totals.tables;
    let knows_slot = console.timeline.knows_slot();
    let silence = metrics.slot_age().filter(|_| !knows_slot && activity.is_delivering);
    let is_waiting = silence.is_some() || activity.sinks.values().any(|it| it.waiting_seconds.is_some());
    let (phase, blockers) = match console.health.readiness() {
        Readiness::Starting => ("starting", Vec::new()),
        Readiness::Ready if is_waiting => ("waiting", Vec::new()),
        Readiness::Ready if tables_to_copy > 0 => ("copying", Vec::new()),
        Readiness::Ready => ("streaming", Vec::new()),
        Readiness::Blocked(problems) if activity.is_delivering => ("degraded", problems),
        Readiness::Blocked(problems) => ("blocked", problems),
    };
    let redacted = |problem: &Diagnostic| match &published.reviewed {
        Some(reviewed) => reviewed.redactor.problem(problem),
        None => problem.clone(),
    };
    for sink in activity.sinks.values_mut() {
        sink.cause = sink.cause.as_ref().map(redacted);
        sink.lag_bytes = sink.lag_bytes.filter(|_| knows_slot);
    }
    let mut busiest = metrics.by_table.events();
    busiest.sort_by(|(_, one), (_, other)| other.cmp(one));
    busiest.truncate(BUSIEST_TABLES);
    json!({
        "version": env!("CARGO_PKG_VERSION"),
        "uptime_seconds": console.started.elapsed().as_secs(),
        "now": now_micros() / 1_000_000,
        "revision": published.revision,
        "phase": phase,
        "source_silent_seconds": silence.map(|it| it.as_secs()),
        "tables_to_copy": tables_to_copy,
        "backfills": activity.backfills,
        "backfill_totals": activity.totals,
        "sink_health": activity.sinks,
        "problems": blockers.iter().map(redacted).chain(published.refused_reload.clone()).collect::<Vec<_>>(),
        "samples": console.timeline.record(),
        "sinks": times_by(&metrics.commit_to_sink, "sink"),
        "busiest": busiest,
        "errors": counts_by(&metrics.errors, "code"),
    })
}

/// What changes with the catalog or the rules. It is `null` until the first review.
pub fn review(console: &Console) -> Value {
    let published = console.published().clone();
    let Some(reviewed) = &published.reviewed else { return Value::Null };
    let (config, server) = (&reviewed.config, &reviewed.server);
    let files = config.rule_config.excerpts.iter().map(|it| json!({ "name": it.file, "text": it.text() }));
    json!({
        "source": { "database": server.database, "version": server.major_version, "slot": config.source.slot },
        "sinks": config.sinks.iter().map(|it| json!({ "name": it.name, "type": it.type_name() })).collect::<Value>(),
        "tables": reviewed.coverage.widest.tables,
        "totals": reviewed.coverage.widest.totals,
        "audiences": reviewed.coverage.audiences,
        "problems": reviewed.warnings.iter().chain(&published.stale).collect::<Vec<_>>(),
        "plugins": reviewed.plugin_reports,
        "standard_masks": MaskReport::standard(),
        "files": files.collect::<Value>(),
    })
}

/// What each mask takes. It is `null` until the first review.
pub fn masks(console: &Console) -> Value {
    let reviewed = console.published().reviewed.clone();
    let (Some(reviewed), Ok(keyring)) = (reviewed, Keyring::throwaway()) else { return Value::Null };
    let find = || reviewed.plugins.for_trial(keyring, Instant::now() + SIGNATURE_TIME).signatures();
    json!({
        "signatures": reviewed.signatures.get_or_init(find),
        "standard_options": standard_options()["properties"],
    })
}
