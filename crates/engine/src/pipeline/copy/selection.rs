//! Which rows of an incremental table a copy reads, and which of them it remembers.
//!
//! Transaction ids tell which rows were written since the last copy. Digests tell which of those have changed, and
//! stand in for the ids where there are none. A small table has a digest of each row, and a large one from its floor up.

use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::{RelationKind, Table};
use walmask_postgres::source::increment::Changes;
use walmask_postgres::source::snapshot::Snapshot;
use walmask_sink::CopyRole;

use super::delivered_rows::{MOST_SEEN, digest_columns};
use super::digest_budget::DigestBudget;
use crate::preflight::{OpenCursor, PlannedTable, ScanCoverage};

/// Some of a table's rows.
pub struct RowRange {
    pub condition: String,
    /// Whether those that have no digest yet go to the sinks.
    pub is_sent: bool,
    pub is_remembered: bool,
}

pub struct Selection<'a> {
    floor: Option<String>,
    coverage: ScanCoverage,
    /// The condition for the rows to remember. `None` for all.
    edge: Option<String>,
    wanted: Wanted<'a>,
    /// `None` for a first copy, and where transaction ids cannot tell.
    pub changes: Option<Changes>,
    /// Whether the earlier `xmin` summary is of no use, so that rows below the floor may be missed.
    pub has_lost_track: bool,
    /// For a cursor without transaction ids: the condition for the unwanted rows that its copies may have passed over.
    pub doubtful: Option<String>,
}

/// The rows that the sinks may lack.
enum Wanted<'a> {
    All,
    /// Every one of these is new. The digests that are `inherited` still hold, and so do not have to be made again.
    Added {
        condition: Option<String>,
        inherited: Option<&'a [u64]>,
    },
    /// These, unless their digests are `known`. The rows of `recounted` use theirs up first, as rows may be equal.
    UnlessKnown {
        condition: String,
        known: &'a [u64],
        recounted: Option<String>,
    },
}

impl<'a> Selection<'a> {
    /// Gives `None` unless the table is incremental.
    pub async fn make(
        planned: &PlannedTable,
        earlier: Option<&'a OpenCursor>,
        (snapshot, role): (&Snapshot, CopyRole),
        budget: DigestBudget,
    ) -> Result<Option<Self>> {
        let (table, plan) = (&planned.table, &planned.masker.plan);
        let Some(increment) = &planned.increment else { return Ok(None) };
        let horizon = snapshot.horizon(table).await?;
        let small = match table.kind {
            RelationKind::Table if horizon.is_some() => budget.table,
            RelationKind::Table => MOST_SEEN,
            // A refresh gives every row of a materialized view a new id, so only digests keep them from being sent again.
            _ => budget.view,
        };
        let (is_whole, mut floor) = (!snapshot.has_more_rows(table, "true", small).await?, None);
        if !is_whole {
            horizon.as_ref().ok_or_else(|| no_transaction_ids(table, small))?;
            floor = snapshot.floor(table, increment).await?;
            if snapshot.has_more_rows(table, &increment.at_least(floor.as_deref()), MOST_SEEN).await? {
                return Err(too_many_ties(table, &increment.column));
            }
        }

        let before = earlier.and_then(|earlier| earlier.coverage.as_ref());
        let (mut xmin_summary, mut changes) = (None, None);
        if let Some(horizon) = horizon.as_ref().filter(|_| !matches!(role, CopyRole::Shard(_))) {
            let taken =
                snapshot.xmin_summary(table, horizon, before.and_then(|it| it.xmin_summary.as_ref())).await?;
            (xmin_summary, changes) = (Some(taken.0), taken.1);
        }
        let columns =
            digest_columns(plan, Some(increment)).into_iter().map(|it| plan.name(it).to_owned()).collect();
        let coverage = ScanCoverage { is_whole, columns, xmin_summary };
        let edge = (!is_whole).then(|| increment.at_least(floor.as_deref()));

        let (mut wanted, mut doubtful) = (Wanted::All, None);
        if let Some(OpenCursor { floor, seen: known, first_snapshot, .. }) = earlier {
            let was_whole = before.is_some_and(|it| it.is_whole);
            let digests_hold = before.is_some_and(|it| it.columns == coverage.columns);
            let old_edge = if was_whole { "true".to_owned() } else { increment.at_least(floor.as_deref()) };
            wanted = match (&changes, &horizon) {
                (Some(Changes { written, is_append: true, .. }), _) => Wanted::Added {
                    condition: written.clone(),
                    inherited: (was_whole && is_whole && digests_hold).then_some(known),
                },
                (Some(Changes { written, .. }), _) => {
                    let written = written.as_deref().unwrap_or("false");
                    match digests_hold {
                        true => Wanted::UnlessKnown {
                            condition: format!("{old_edge} or {written}"),
                            known,
                            recounted: None,
                        },
                        false => Wanted::UnlessKnown {
                            condition: written.to_owned(),
                            known,
                            recounted: Some(old_edge),
                        },
                    }
                }
                (None, Some(horizon)) if !was_whole => {
                    let (floor, first) = (floor.as_deref(), first_snapshot.as_deref());
                    let missed = snapshot.passed_over((table, increment), horizon, floor, first).await?;
                    let condition = format!("{old_edge} or {missed}");
                    let since = first.and_then(|first| horizon.perhaps_written_since(first));
                    doubtful = since.map(|since| format!("{since} and ({condition}) is not true"));
                    Wanted::UnlessKnown { condition, known, recounted: None }
                }
                (None, _) => Wanted::UnlessKnown { condition: old_edge, known, recounted: None },
            };
        }
        let has_lost_track = changes.is_none() && before.is_some_and(|it| !it.is_whole);
        Ok(Some(Self { floor, coverage, edge, wanted, changes, has_lost_track, doubtful }))
    }

    /// Takes the doubtful rows that meet this condition too.
    pub fn add(&mut self, rows: &str) {
        if let Wanted::UnlessKnown { condition, .. } = &mut self.wanted {
            *condition += &format!(" or {rows}");
        }
    }

    /// The same for a sink that is to get every row.
    pub fn of_all(&self) -> Self {
        let (floor, coverage, edge) = (self.floor.clone(), self.coverage.clone(), self.edge.clone());
        Self {
            floor,
            coverage,
            edge,
            wanted: Wanted::All,
            changes: None,
            has_lost_track: false,
            doubtful: None,
        }
    }

    pub fn warning(&self, planned: &PlannedTable) -> Option<Diagnostic> {
        let name = &planned.table.name;
        let message = format!(
            "transaction ids do not tell which rows of {name} are new, so this copy takes those from the high mark up"
        );
        let remedy = "if rows below it were written since the last copy, copy afresh with mode = \"replace\" and --full";
        self.has_lost_track
            .then(|| Diagnostic::warning(Code::IncrementalUnfit, message, remedy).in_table(name))
    }

    /// The digests of the rows that are not to be sent again.
    pub fn known(&self) -> &'a [u64] {
        match self.wanted {
            Wanted::UnlessKnown { known, .. } => known,
            Wanted::All | Wanted::Added { .. } => &[],
        }
    }

    pub fn ranges(&self) -> Vec<RowRange> {
        let (wanted, recounted) = match &self.wanted {
            Wanted::All => (Some("true"), None),
            Wanted::Added { condition, .. } => (condition.as_deref(), None),
            Wanted::UnlessKnown { condition, recounted, .. } => (Some(&**condition), recounted.as_deref()),
        };
        let not = |condition: &str| format!("({condition}) is not true");
        let unwanted = not(wanted.unwrap_or("false"));
        let edge = self.edge.as_deref().unwrap_or("true");
        let bulk = self.edge.as_deref().map(not);
        let has_old_edge = !matches!(self.wanted, Wanted::All | Wanted::Added { inherited: Some(_), .. });
        let parts = [
            (has_old_edge.then(|| format!("{edge} and {unwanted}")), false, true),
            (
                recounted.zip(bulk.as_ref()).map(|(old, bulk)| format!("{old} and {bulk} and {unwanted}")),
                false,
                false,
            ),
            (wanted.zip(bulk.as_ref()).map(|(wanted, bulk)| format!("({wanted}) and {bulk}")), true, false),
            (wanted.map(|wanted| format!("({wanted}) and {edge}")), true, true),
        ];
        let range = |(condition, is_sent, is_remembered): (Option<_>, _, _)| {
            Some(RowRange { condition: condition?, is_sent, is_remembered })
        };
        parts.into_iter().filter_map(range).collect()
    }

    /// `seen` has the digests of the ranges that are remembered.
    pub fn reached(&self, mut seen: Vec<u64>) -> OpenCursor {
        if let Wanted::Added { inherited: Some(inherited), .. } = self.wanted {
            seen.extend(inherited);
        }
        OpenCursor {
            floor: self.floor.clone(),
            seen,
            coverage: Some(self.coverage.clone()),
            first_snapshot: None,
        }
    }
}

fn too_many_ties(table: &Table, column: &str) -> Diagnostic {
    let column = table.name.column(column);
    let message = format!("more than {MOST_SEEN} rows tie with the greatest {column}, or lie in its overlap");
    let remedy = "shorten the `overlap`, go by a finer column, or wait for a newer row";
    Diagnostic::error(Code::IncrementalUnfit, message, remedy).in_table(&table.name)
}

fn no_transaction_ids(table: &Table, most: usize) -> Diagnostic {
    let name = &table.name;
    let message = format!(
        "{name} has more than {most} rows, and without their transaction ids a late one would be lost"
    );
    let remedy = match table.kind.is_stored() {
        true => format!(
            "run GRANT SELECT (xmin, ctid, tableoid) ON {} TO the source's role; if it has a foreign partition, take it out of `incremental`",
            name.sql()
        ),
        false => format!(
            "{} has none: take it out of `incremental`, or other views that share the limit, or copy a view of its recent rows",
            table.kind.name()
        ),
    };
    Diagnostic::error(Code::IncrementalUnfit, message, remedy).in_table(name)
}
