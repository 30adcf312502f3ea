//! What the pages are told of the running pipeline.

use serde_json::{Value, json};

use super::Console;
use super::timeline::{counts_by, times_by};
use crate::config::SinkSettings;
use crate::diagnostic::Diagnostic;
use crate::mask::MaskReport;
use crate::observe::Readiness;

const BUSIEST_TABLES: usize = 6;

/// What changes from moment to moment.
pub fn state(console: &Console) -> Value {
    let (board, metrics) = (console.board().clone(), &console.timeline.metrics);
    let tables_to_copy = metrics.snapshot_tables_left.get();
    let (phase, blockers) = match console.health.readiness() {
        Readiness::Starting => ("starting", Vec::new()),
        Readiness::Ready if tables_to_copy > 0 => ("copying", Vec::new()),
        Readiness::Ready => ("streaming", Vec::new()),
        Readiness::Blocked(problems) => ("blocked", problems),
    };
    let discreet = |problem: &Diagnostic| match &board.reviewed {
        Some(reviewed) => reviewed.discretion.problem(problem),
        None => problem.clone(),
    };
    let mut busiest = Vec::from_iter(counts_by(&metrics.events, "table"));
    busiest.sort_by(|(_, one), (_, other)| other.total_cmp(one));
    busiest.truncate(BUSIEST_TABLES);
    json!({
        "version": env!("CARGO_PKG_VERSION"),
        "uptime_seconds": console.started.elapsed().as_secs(),
        "revision": board.revision,
        "phase": phase,
        "tables_to_copy": tables_to_copy,
        "problems": blockers.iter().map(discreet).chain(board.refused_reload.clone()).collect::<Vec<_>>(),
        "samples": console.timeline.record(),
        "sinks": times_by(&metrics.commit_to_sink, "sink"),
        "busiest": busiest,
        "errors": counts_by(&metrics.errors, "code"),
    })
}

/// What changes with the catalog or the rules. It is `null` until the first review.
pub fn review(console: &Console) -> Value {
    let board = console.board().clone();
    let Some(reviewed) = &board.reviewed else { return Value::Null };
    let (config, server) = (&reviewed.config, &reviewed.server);
    let files = config.rulebook.excerpts.iter().map(|it| json!({ "name": it.file, "text": it.text() }));
    json!({
        "source": { "database": server.database, "version": server.major_version, "slot": config.source.slot },
        "sinks": config.sinks.iter().map(|it| json!({ "name": it.name, "type": kind(it) })).collect::<Value>(),
        "tables": reviewed.coverage.tables,
        "totals": reviewed.coverage.totals,
        "problems": reviewed.warnings.iter().chain(&board.stale).collect::<Vec<_>>(),
        "plugins": reviewed.plugin_reports,
        "standard_masks": MaskReport::standard(),
        "files": files.collect::<Value>(),
    })
}

fn kind(sink: &SinkSettings) -> &'static str {
    sink.postgres().map(|_| "postgres").or(sink.kafka().map(|_| "kafka")).unwrap_or("file")
}
