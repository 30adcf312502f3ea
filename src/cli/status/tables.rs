//! The state of each table, over all the sinks that get it.

use std::collections::BTreeMap;

use serde::Serialize;
use walmask_core::policy::{TableRecord, TableStatus};
use walmask_engine::observe::activity::BackfillReport;
use walmask_engine::state::Resync;

use super::AudienceRecords;
use super::sinks::AskedSink;

/// The most pressing first. A table is gone only if it is so for every sink.
const STATES: [&str; 7] =
    ["suspended", "left-out", "resync-requested", "copying", "stale", "streaming", "gone"];

#[derive(Serialize)]
pub struct TableReport {
    pub table: String,
    pub state: &'static str,
    /// Where the rules make that differ, the sinks that get it, each with its own state.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub sinks: BTreeMap<String, &'static str>,
    /// Why some of its changes arrive by a backfill, if they do.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refreshed: Option<Refreshed>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Refreshed {
    NoReplicaIdentity,
    PartitionWithoutWal,
}

pub fn gather(
    audiences: &[AudienceRecords],
    sinks: &[AskedSink<'_>],
    backfills: &[BackfillReport],
    resyncs: &[Resync],
) -> Vec<TableReport> {
    let urgency = |state: &str| STATES.iter().position(|it| *it == state);
    let mut reports = BTreeMap::new();
    for AudienceRecords { config, records } in audiences {
        let own: Vec<_> = sinks.iter().filter(|sink| config.has_sink(sink.name)).collect();
        for record in records {
            let Some(state) = table_state(record, &own, backfills, resyncs) else { continue };
            let report = reports.entry(&record.name).or_insert_with(|| TableReport {
                table: record.name.to_string(),
                state,
                sinks: BTreeMap::new(),
                refreshed: None,
            });
            report.state = std::cmp::min_by_key(report.state, state, |it| urgency(it));
            report.sinks.extend(config.recipients.audience.names().iter().map(|sink| (sink.clone(), state)));
            report.refreshed = report.refreshed.or(refreshed(record));
        }
    }
    for report in reports.values_mut() {
        if report.sinks.len() == sinks.len() && report.sinks.values().all(|it| *it == report.state) {
            report.sinks.clear();
        }
    }
    reports.into_values().collect()
}

fn refreshed(record: &TableRecord) -> Option<Refreshed> {
    match record.is_insert_only {
        true => Some(Refreshed::NoReplicaIdentity),
        false => record.has_partition_without_wal.then_some(Refreshed::PartitionWithoutWal),
    }
    .filter(|_| record.is_admitted())
}

fn table_state(
    record: &TableRecord,
    sinks: &[&AskedSink<'_>],
    backfills: &[BackfillReport],
    resyncs: &[Resync],
) -> Option<&'static str> {
    let is_held = |sink: &&AskedSink<'_>| match &sink.checkpoint {
        // A sink that is down does not make every table a backfill.
        Err(_) if sink.is_followed() => {
            let table = record.name.to_string();
            !backfills.iter().any(|it| it.table == table && it.sinks.iter().any(|name| name == sink.name))
        }
        _ => sink.holding().is_some_and(|it| it.holds(record, sink.name)),
    };
    let is_requested =
        sinks.iter().any(|sink| resyncs.iter().any(|resync| resync.covers(&record.name, sink.name)));
    Some(match record.status {
        TableStatus::Unused => return None,
        TableStatus::Gone => "gone",
        TableStatus::Waiting(_) => "left-out",
        _ if is_requested => "resync-requested",
        TableStatus::Suspended(_) => "suspended",
        TableStatus::Active if !record.suspended_in.is_empty() => "suspended",
        TableStatus::Active if !sinks.iter().all(is_held) => "copying",
        TableStatus::Active if record.stale.is_some() => "stale",
        TableStatus::Active => "streaming",
    })
}
