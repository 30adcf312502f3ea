//! What the faults of a running pipeline do to a table's record, and how a suspension ends.

use walmask_core::diagnostic::{Code, Diagnostic};
use walmask_core::event::Table;
use walmask_core::policy::{AcceptedSchema, Healing, TableRecord, TableStatus};

use super::inputs::Inputs;
use crate::state::Resync;

/// Withholds the columns that were found to repeat a hidden one.
pub fn withhold_repeats(inputs: Inputs<'_>, table: &Table, record: &mut TableRecord) {
    for fault in inputs.faults_of(&table.name).filter(|fault| fault.code == Code::HiddenValue) {
        let watched = record.columns.iter_mut().filter(|column| column.is_watched());
        for column in watched.filter(|column| column.name.is_none() || column.name == fault.column) {
            column.repeats_hidden = true;
        }
    }
}

/// Ends a suspension that is to be tried again. The table is then admitted like a new one, with a backfill for every
/// sink, since each has missed its changes.
pub fn lift(inputs: Inputs<'_>, table: &Table, record: &mut TableRecord) -> bool {
    let is_asked = |resync: &Resync| {
        resync.names(&table.name) && resync.sink.as_ref().is_none_or(|sink| inputs.config.has_sink(sink))
    };
    let is_lifted = matches!(record.status, TableStatus::Suspended(_))
        && (inputs.resyncs.iter().any(is_asked)
            || inputs.retried.contains(&table.name)
            || inputs.accept_change && record.awaits_word()
            // It returns with the table that it refers to, which in a cycle may in turn wait for it.
            || record.suspensions().iter().all(|cause| cause.code == Code::SubsetBroken));
    if is_lifted {
        (record.status, record.recovered_at) = (TableStatus::Unused, inputs.catalog.lsn);
    }
    is_lifted
}

/// The faults that suspend a table in every sink.
pub fn causes(inputs: Inputs<'_>, record: &TableRecord) -> Vec<Diagnostic> {
    let is_for_all = |fault: &&Diagnostic| match fault.code {
        Code::HiddenValue | Code::TargetStale => false,
        _ => fault.sink.is_none() || inputs.config.sinks.len() == 1,
    };
    inputs.faults_of(&record.name).filter(is_for_all).cloned().collect()
}

/// For an active table: suspends it in the sinks that have failed on it, and has it backfilled in those that it
/// returns to or that have asked for that.
pub fn follow_sinks(inputs: Inputs<'_>, record: &mut TableRecord, accepted_schema: &mut AcceptedSchema) {
    let (sinks, name) = (&inputs.config.sinks, record.name.clone());
    record.suspended_in.retain(|suspended, _| sinks.iter().any(|sink| sink.name == *suspended));
    for sink in sinks.iter().map(|sink| &sink.name) {
        let faults = inputs.faults_of(&name).filter(|fault| fault.is_about_sink(sink));
        let (stale, causes): (Vec<_>, Vec<_>) = faults.cloned().partition(|it| it.code == Code::TargetStale);
        let is_retried =
            inputs.retried.contains(&name) || inputs.resyncs.iter().any(|it| it.covers(&name, sink));
        if !causes.is_empty() {
            record.suspended_in.insert(sink.clone(), causes);
        } else if is_retried && record.suspended_in.remove(sink).is_some() || !stale.is_empty() {
            record.resync(sink, accepted_schema.next_snapshot_number(), inputs.catalog.lsn);
            record.healing = Some(if stale.is_empty() { Healing::Recovery } else { Healing::Stale });
            record.outgrown.insert(sink.clone(), accepted_schema.last_snapshot_number);
        }
    }
}

/// One for the table, or one for each sink that it is suspended in.
pub fn warnings(record: &TableRecord) -> Vec<Diagnostic> {
    let table = &record.name;
    let warning = |place: String, causes: &[Diagnostic]| {
        let cause = causes.first().map_or("", |cause| &cause.message);
        let remedy = if record.awaits_word() {
            format!("make its rules say what may leave, send SIGHUP, then run `walmask resync {table}`")
        } else {
            format!(
                "remove the cause, with a SIGHUP after any change to the rules or a plugin, and it is backfilled by \
                 itself; `walmask resync {table}` tries at once"
            )
        };
        Diagnostic::warning(Code::TableSuspended, format!("{table} is suspended{place}: {cause}"), remedy)
            .in_table(table)
    };
    match &record.status {
        TableStatus::Suspended(causes) => vec![warning(String::new(), causes)],
        TableStatus::Active => record
            .suspended_in
            .iter()
            .map(|(sink, causes)| warning(format!(" in sink {sink}"), causes))
            .collect(),
        _ => Vec::new(),
    }
}
