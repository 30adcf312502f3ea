//! The backfills that are unfinished: as the run reports them, or else as the sinks' checkpoints have them.

use walmask_core::policy::TableRecord;
use walmask_engine::observe::activity::{
    Activity, BackfillPhase, BackfillReport, Reason, RowCount, SinkState, Wait,
};

use super::AudienceRecords;
use super::sinks::AskedSink;

/// `activity` may be what an earlier run left. Also gives how many more the run has than it lists.
pub fn gather(
    audiences: &[AudienceRecords],
    sinks: &[AskedSink<'_>],
    activity: &Activity,
) -> (Vec<BackfillReport>, usize) {
    let mut backfills = Vec::new();
    for sink in sinks {
        let listed = activity.backfills.iter().filter(|it| it.sinks.iter().any(|name| name == sink.name));
        let listed = listed.map(|it| BackfillReport { sinks: vec![sink.name.to_owned()], ..it.clone() });
        let is_set_aside = sink.health.is_some_and(|it| it.state == SinkState::SetAside);
        let wait = if is_set_aside { Wait::Sink } else { Wait::Pipeline };
        if sink.is_followed() {
            backfills.extend(listed);
        } else if sink.checkpoint.is_err() {
            backfills.extend(listed.map(|it| it.waiting_for(wait)));
        } else {
            let listed: Vec<_> = listed.collect();
            let records =
                audiences.iter().filter(|it| it.config.has_sink(sink.name)).flat_map(|it| &it.records);
            let lacking = records.filter_map(|record| from_checkpoint(record, sink, sinks, &listed));
            backfills.extend(lacking.map(|it| it.waiting_for(wait)));
        }
    }
    let is_current = sinks.iter().any(AskedSink::is_followed);
    let unlisted =
        if is_current { activity.totals.backfills().saturating_sub(activity.backfills.len()) } else { 0 };
    (BackfillReport::merged(backfills), unlisted)
}

/// A checkpoint has the rows that the next run goes on from. The estimate is only in what the last run `listed`.
fn from_checkpoint(
    record: &TableRecord,
    sink: &AskedSink<'_>,
    all: &[AskedSink<'_>],
    listed: &[BackfillReport],
) -> Option<BackfillReport> {
    let holds = |sink: &AskedSink<'_>| sink.holding().is_some_and(|it| it.holds(record, sink.name));
    if !record.is_active() || holds(sink) {
        return None;
    }
    let (table, number) = (record.name.to_string(), record.snapshot_for(sink.name));
    let sync = sink.holding().and_then(|it| it.tables.get(&table)).filter(|it| it.snapshot_number == number);
    let cursor = sync.and_then(|it| it.backfill.as_ref()).filter(|cursor| cursor.read.is_some());
    let earlier = listed.iter().find(|it| it.table == table);
    let reason = match earlier {
        _ if number != record.snapshot_number => Reason::Resync,
        Some(earlier) if earlier.reason != Reason::Resync => earlier.reason,
        _ if sink.holding().is_none() && all.iter().any(holds) => Reason::NewSink,
        _ if record.late => Reason::NewTable,
        _ => Reason::FirstCopy,
    };
    let (rows, estimate) = (cursor.map_or(0, |it| it.rows), earlier.and_then(|it| it.estimated_rows));
    let count = RowCount { rows, estimate, seconds_left: None };
    Some(BackfillReport::new(table, sink.name.to_owned(), reason, BackfillPhase::Pending, count))
}
