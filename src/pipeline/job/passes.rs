//! Reads a table once for each group of sinks that need the same rows of it.

use super::bookmark::{MOST_SEEN, Reached, Sieve};
use super::plan::PlannedTable;
use crate::diagnostic::{Code, Diagnostic, Printable, Result, counted};
use crate::failpoint::{self, Point};
use crate::mask::Keyring;
use crate::observe::{Metrics, TableProgress};
use crate::pipeline::Halt;
use crate::pipeline::stages::{Item, Stages};
use crate::sink::{Bookmark, Role};
use crate::source::increment::Measure;
use crate::source::snapshot::Snapshot;

/// Keeps the shards' row numbers apart, and so their events' ids.
const ROWS_OF_A_SHARD: u64 = 1 << 40;

pub struct Pass<'a> {
    pub planned: &'a PlannedTable,
    /// For each sink, whether it is for that one.
    pub sinks: Vec<bool>,
    earlier: Option<&'a Reached>,
    /// `None` unless the table is incremental.
    measure: Option<Measure>,
}

/// Some of a table's rows.
struct Stretch {
    condition: String,
    /// Whether the next copy will read it again.
    is_edge: bool,
}

/// A shard has no part in an increment, which the leader reads.
pub async fn plan<'a>(planned: &'a PlannedTable, snapshot: &Snapshot, role: Role) -> Result<Vec<Pass<'a>>> {
    let mut passes: Vec<Pass<'a>> = Vec::new();
    for earlier in planned.needs.iter().flatten().map(|need| need.reached.as_ref()) {
        if passes.iter().any(|pass| pass.earlier == earlier)
            || earlier.is_some() && matches!(role, Role::Shard(_))
        {
            continue;
        }
        let sinks =
            planned.needs.iter().map(|need| need.as_ref().is_some_and(|it| it.reached.as_ref() == earlier));
        let mut pass = Pass { planned, sinks: sinks.collect(), earlier, measure: None };
        if let Some(increment) = &planned.increment {
            let (table, floor) = (&planned.table, earlier.and_then(|earlier| earlier.floor.as_deref()));
            let first = earlier.and_then(|earlier| earlier.first_snapshot.as_deref());
            let measure = pass.measure.insert(snapshot.measure(table, increment, floor, first).await?);
            if snapshot.has_more_rows(table, &increment.at_least(measure.floor.as_deref()), MOST_SEEN).await?
            {
                let column = table.name.column(&increment.column);
                let message = format!(
                    "more than {MOST_SEEN} rows tie with the greatest {column}, or lie in its overlap"
                );
                let remedy = "shorten the `overlap`, go by a finer column, or wait for a newer row";
                return Err(Diagnostic::error(Code::IncrementalUnfit, message, remedy).in_table(&table.name));
            }
        }
        passes.push(pass);
    }
    Ok(passes)
}

impl Pass<'_> {
    pub fn warnings(&self) -> impl Iterator<Item = Diagnostic> {
        self.null_warning().into_iter().chain(self.mark_warning())
    }

    fn mark_warning(&self) -> Option<Diagnostic> {
        let (table, increment) = (&self.planned.table.name, self.planned.increment.as_ref()?);
        self.measure.as_ref().filter(|measure| measure.is_floor_ahead)?;
        let message = format!(
            "the high mark of {} is in the future or above every row, and new rows below it are not copied",
            table.column(&increment.column)
        );
        let remedy = "if a wrong value or a restarted count caused that, mend it, then copy afresh with mode = \"replace\" and --full";
        Some(Diagnostic::warning(Code::IncrementalUnfit, message, remedy).in_column(table, &increment.column))
    }

    fn null_warning(&self) -> Option<Diagnostic> {
        let (table, increment) = (&self.planned.table.name, self.planned.increment.as_ref()?);
        let measure = self.measure.as_ref()?;
        let more = measure.nulls.saturating_sub(self.earlier?.nulls);
        let missed = Some(more.max(measure.later_nulls)).filter(|missed| *missed > 0)?;
        let rows = if missed == 1 { "1 row is".to_owned() } else { format!("{missed} rows are") };
        let message = format!("{rows} not copied, for having NULL in {}", table.column(&increment.column));
        let remedy = "give them a value there, or copy afresh with mode = \"replace\" and --full";
        Some(Diagnostic::warning(Code::IncrementalNull, message, remedy).in_column(table, &increment.column))
    }

    fn stretches(&self, role: Role) -> Vec<Stretch> {
        let is_leader = matches!(role, Role::Leader { .. });
        let Some((increment, measure)) = self.planned.increment.as_ref().zip(self.measure.as_ref()) else {
            return Vec::from_iter(
                (!is_leader).then(|| Stretch { condition: "true".to_owned(), is_edge: false }),
            );
        };
        let floor = measure.floor.as_deref();
        let bulk = match self.earlier {
            Some(earlier) => Some(format!(
                "{} and {}",
                increment.at_least(earlier.floor.as_deref()),
                increment.below(floor)
            )),
            None => (!is_leader).then(|| format!("{} or {}", increment.below(floor), increment.is_null())),
        };
        let edge = (!matches!(role, Role::Shard(_))).then(|| increment.at_least(floor));
        let both = [(bulk, false), (edge, true)].into_iter();
        both.filter_map(|(condition, is_edge)| Some(Stretch { condition: condition?, is_edge })).collect()
    }

    /// Sends its rows to the sinks, and gives for each sink the bookmark that goes with them, if there are any.
    pub async fn read(
        &self,
        (snapshot, role): (&Snapshot, Role),
        stages: &Stages,
        keyring: &Keyring,
        metrics: &Metrics,
    ) -> Result<Vec<Option<Bookmark>>, Halt> {
        let PlannedTable { table, masker, row_filter, increment, needs } = self.planned;
        let stretches = self.stretches(role);
        if stretches.is_empty() {
            return Ok(Vec::new());
        }
        let copies = self.sinks.iter().map(|is_for| is_for.then_some(1)).collect();
        stages.send(Item::Reset { relation: masker.output.clone(), origin: snapshot.origin, copies }).await?;
        let (mut ordinal, parts) = match role {
            Role::Shard(shard) => {
                (ROWS_OF_A_SHARD * u64::from(shard.index + 1), Some(u64::from(shard.count)))
            }
            Role::Alone => (0, self.earlier.is_none().then_some(1)),
            Role::Leader { .. } => (0, None),
        };
        let estimate = snapshot.estimate_rows(table).await?.zip(parts).map(|(rows, parts)| rows / parts);
        let progress = TableProgress::start(metrics, &table.name, estimate);
        let seen = self.earlier.map_or(&[][..], |earlier| &earlier.seen);
        let mut sieve = Sieve::new(keyring, &masker.plan, increment.as_ref(), seen);
        for Stretch { condition, is_edge } in stretches {
            let filter = format!("({}) and ({condition})", row_filter.as_deref().unwrap_or("true"));
            let mut reader = snapshot.read(table, &masker.input, Some(&filter), None).await?.after(ordinal);
            while let Some(batch) = reader.next_batch().await? {
                ordinal += batch.changes.len() as u64;
                let batch = sieve.sift(batch, is_edge);
                progress.advance(batch.changes.len());
                if !batch.changes.is_empty() {
                    stages.send(Item::Rows { batches: vec![(masker.clone(), batch)], through: None }).await?;
                }
            }
        }
        failpoint::reach(Point::TableRead);
        tracing::info!(
            "read {} of {}",
            counted(progress.finish(), "row"),
            Printable(&table.name.to_string())
        );
        stages.send(Item::Copied { table: table.name.to_string(), at: snapshot.origin.position.lsn }).await?;

        let Some((increment, measure)) = increment.as_ref().zip(self.measure.as_ref()) else {
            return Ok(Vec::new());
        };
        let (nulls, first_snapshot) = match self.earlier {
            Some(earlier) => (earlier.nulls.min(measure.nulls), earlier.first_snapshot.clone()),
            None => (measure.nulls, Some(measure.snapshot.clone())),
        };
        let reached = Reached { floor: measure.floor.clone(), seen: sieve.seen, nulls, first_snapshot };
        let bookmarks = needs.iter().zip(&self.sinks).map(|(need, is_for)| {
            let need = need.as_ref().filter(|_| *is_for);
            need.map(|need| reached.clone().seal(increment, need.basis.clone(), keyring)).transpose()
        });
        Ok(bookmarks.collect::<Result<_>>()?)
    }
}
