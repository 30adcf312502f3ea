//! Reads a table once for each group of sinks that need the same rows of it.

use std::cell::RefCell;

use walmask_core::diagnostic::{Diagnostic, Printable, Result, counted};
use walmask_postgres::source::snapshot::Snapshot;
use walmask_sink::{CopyRole, IncrementalCursor};

use super::delivered_rows::DeliveredRowFilter;
use super::digest_budget::DigestBudget;
use super::selection::{RowRange, Selection};
use crate::audience::Masking;
use crate::observe::{Metrics, TableProgress};
use crate::pipeline::snapshot::SnapshotJob;
use crate::pipeline::stages::{Priority, Stages};
use crate::pipeline::supervisor::{Member, Needs};
use crate::preflight::{OpenCursor, PlannedTable};
use crate::snapshot_subset::{SnapshotSubset, SubsetRows};

/// Keeps the shards' row numbers apart, and so their events' ids.
const ROWS_OF_A_SHARD: u64 = 1 << 40;

pub struct Pass<'a> {
    pub planned: &'a PlannedTable,
    /// For each sink, whether it is for that one.
    pub sinks: Vec<bool>,
    /// `None` unless the table is incremental.
    pub selection: Option<Selection<'a>>,
    /// Whether shards share it. They have no part in an increment, which the leader reads.
    is_first: bool,
}

pub async fn plan<'a>(
    tables: &'a [PlannedTable],
    snapshot: &Snapshot,
    role: CopyRole,
) -> Result<Vec<Pass<'a>>> {
    let incremental: Vec<_> =
        tables.iter().filter(|it| it.increment.is_some()).map(|it| it.table.kind).collect();
    let (mut passes, budget) = (Vec::new(), DigestBudget::share(&incremental));
    for planned in tables {
        let mut done: Vec<Option<&OpenCursor>> = Vec::new();
        for earlier in planned.loads.iter().flatten().map(|load| load.reached.as_ref()) {
            if done.contains(&earlier) || earlier.is_some() && matches!(role, CopyRole::Shard(_)) {
                continue;
            }
            done.push(earlier);
            let loads = planned.loads.iter();
            let sinks =
                loads.map(|load| load.as_ref().is_some_and(|it| it.reached.as_ref() == earlier)).collect();
            let selection = Selection::make(planned, earlier, (snapshot, role), budget).await?;
            passes.push(Pass { planned, sinks, selection, is_first: earlier.is_none() });
        }
    }
    Ok(passes)
}

impl Pass<'_> {
    pub fn warning(&self) -> Option<Diagnostic> {
        self.selection.as_ref().filter(|_| self.sinks.contains(&true))?.warning(self.planned)
    }

    /// Hands one of its sinks to a pass that takes every row.
    pub fn split_off(&mut self, sink: usize) -> Self {
        self.sinks[sink] = false;
        let sinks = (0..self.sinks.len()).map(|index| index == sink).collect();
        Self { sinks, selection: self.selection.as_ref().map(Selection::of_all), ..*self }
    }

    fn ranges(&self, role: CopyRole) -> Vec<RowRange> {
        let all = || vec![RowRange { condition: "true".to_owned(), is_sent: true, is_remembered: false }];
        let mut ranges = self.selection.as_ref().map_or_else(all, Selection::ranges);
        ranges.retain(|range| match role {
            CopyRole::Alone => true,
            CopyRole::Leader { .. } => range.is_remembered || !self.is_first,
            CopyRole::Shard(_) => !range.is_remembered,
        });
        ranges
    }

    /// Sends its rows to the sinks, and gives for each sink the cursor that goes with them, if there are any.
    pub async fn read(
        &self,
        (snapshot, role): (&Snapshot, CopyRole),
        (audience, subset): (&Masking, &SnapshotSubset),
        stages: &Stages,
        metrics: &Metrics,
    ) -> Result<Vec<Option<IncrementalCursor>>> {
        let keyring = &audience.mask_registry.keyring;
        let PlannedTable { table, masker, row_filter, increment, loads } = self.planned;
        let ranges = self.ranges(role);
        if !self.sinks.contains(&true) || ranges.is_empty() && self.is_first {
            return Ok(Vec::new());
        }
        let members = audience.sinks().iter().zip(&self.sinks).filter(|(_, is_for)| **is_for);
        let members = members.map(|(&sink, _)| Member { sink, number: 1, needs: Needs::Read, cursor: None });
        let job = SnapshotJob {
            id: 0,
            table: table.name.clone(),
            stages,
            members: RefCell::new(members.collect()),
        };
        job.begin(masker, snapshot.origin, None).await;
        let (mut ordinal, parts) = match role {
            CopyRole::Shard(shard) => {
                (ROWS_OF_A_SHARD * u64::from(shard.index + 1), Some(u64::from(shard.count)))
            }
            CopyRole::Alone => (0, self.is_first.then_some(1)),
            CopyRole::Leader { .. } => (0, None),
        };
        let estimate = snapshot.estimate_rows(table).await?.zip(parts).map(|(rows, parts)| rows / parts);
        let is_filtered = increment.is_none() && (masker.plan.is_narrowed || !masker.plan.filters.is_empty());
        let progress = TableProgress::start(metrics, &table.name, estimate.filter(|_| !is_filtered));
        let known = self.selection.as_ref().map_or(&[][..], Selection::known);
        let mut delivered_filter = DeliveredRowFilter::new(keyring, &masker.plan, increment.as_ref(), known);
        let (mut ranges, mut reading) = (ranges.into_iter(), None);
        let next = async || loop {
            let Some((reader, RowRange { is_sent, is_remembered, .. })) = &mut reading else {
                let Some(range) = ranges.next() else { return Ok(None) };
                let filter =
                    format!("({}) and ({})", row_filter.as_deref().unwrap_or("true"), range.condition);
                let rows = match increment {
                    // Its cursor also remembers the rows that `where` leaves out.
                    Some(_) => subset.read_plain(snapshot, (table, masker), Some(filter), None),
                    None => subset.read(snapshot, (table, masker), Some(&filter)).await?,
                };
                reading = Some((rows.after(ordinal), range));
                continue;
            };
            let Some(batch) = SubsetRows::next_batch(reader).await? else {
                reading = None;
                continue;
            };
            ordinal += batch.changes.len() as u64;
            let batch = delivered_filter.filter(batch, *is_remembered);
            if *is_sent && !batch.changes.is_empty() {
                return Ok(Some(batch));
            }
        };
        job.send_rows(masker, (None, Priority::Stream), &progress, next).await?;
        tracing::info!(
            "read {} of {}",
            counted(progress.finish(), "row"),
            Printable(&table.name.to_string())
        );

        let Some((increment, selection)) = increment.as_ref().zip(self.selection.as_ref()) else {
            return Ok(Vec::new());
        };
        let reached = selection.reached(delivered_filter.seen);
        let cursors = loads.iter().zip(&self.sinks).map(|(load, is_for)| {
            let load = load.as_ref().filter(|_| *is_for);
            load.map(|load| reached.clone().seal(increment, load.basis.clone(), keyring)).transpose()
        });
        cursors.collect()
    }
}
