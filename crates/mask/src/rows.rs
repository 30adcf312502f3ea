//! A batch on its way through a plan.

use std::sync::Arc;

use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::{Batch, Change, Column, Image, Op, Relation};
use walmask_core::policy::{Fate, Plan, PlannedCondition};

pub struct Rows<'a> {
    pub plan: &'a Plan,
    pub changes: Vec<Change>,
    /// Conditions read these, whatever the masks have done so far.
    pub raw: Vec<Column>,
    masked: Vec<Option<Column>>,
}

impl<'a> Rows<'a> {
    /// Drops the rows that the plan's filters leave out, so that no mask can fail on one.
    pub fn new(plan: &'a Plan, batch: Batch) -> Result<Self> {
        let mut rows = Self::unfiltered(plan, batch.changes, batch.columns);
        plan.filters.iter().try_for_each(|filter| rows.filter(filter))?;
        Ok(rows)
    }

    pub fn unfiltered(plan: &'a Plan, changes: Vec<Change>, raw: Vec<Column>) -> Self {
        Self { plan, changes, masked: vec![None; raw.len()], raw }
    }

    pub fn images(&self) -> usize {
        self.raw.first().map_or(0, Column::len)
    }

    pub fn current(&self, column: usize) -> &Column {
        self.masked[column].as_ref().unwrap_or(&self.raw[column])
    }

    pub fn replace(&mut self, column: usize, values: Column) {
        self.masked[column] = Some(values);
    }

    /// What a condition says of each image.
    pub fn decide(&self, planned: &PlannedCondition) -> Vec<Option<bool>> {
        planned.decide(&self.raw)
    }

    fn filter(&mut self, filter: &PlannedCondition) -> Result<()> {
        let verdicts = self.decide(filter);
        // A subset knows which rows a sink has, and needs no whole image for that.
        let is_vouched_for =
            |image: usize| self.plan.is_narrowed && filter.absences(&self.raw, image).any(|it| it);
        let passes =
            |image: &Image| verdicts[*image as usize].unwrap_or_else(|| is_vouched_for(*image as usize));
        let mut changes = Vec::new();
        for &change in &self.changes {
            let (old, new) =
                (change.old.filter(|it| self.plan.is_narrowed || passes(it)), change.new.filter(passes));
            let op = match (change.op, old, new) {
                (Op::Truncate, ..) => Op::Truncate,
                (_, None, None) => continue,
                (Op::Update, Some(_), None) => Op::Delete,
                // An update without an old row left the identity alone, and a filter reads nothing else.
                (Op::Update, None, Some(new)) if change.old.is_some() => {
                    self.require_whole(&change, new)?;
                    Op::Insert
                }
                (op, ..) => op,
            };
            changes.push(Change { op, old, new, ..change });
        }

        let mut kept = Vec::new();
        for image in changes.iter_mut().flat_map(|change| [&mut change.old, &mut change.new]).flatten() {
            kept.push(*image as usize);
            *image = kept.len() as Image - 1;
        }
        if kept.len() < self.images() {
            self.raw =
                self.raw.iter().map(|column| kept.iter().map(|&image| column.get(image)).collect()).collect();
        }
        self.changes = changes;
        Ok(())
    }

    fn require_whole(&self, change: &Change, image: Image) -> Result<()> {
        let lacking = |&column: &usize| {
            self.plan.fates[column].leaves() && self.raw[column].get(image as usize).is_absent()
        };
        (0..self.raw.len())
            .find(lacking)
            .map_or(Ok(()), |column| Err(self.unsent(change, column, "the row has entered `where`")))
    }

    /// The error for a change that cannot be delivered without a value that Postgres left out.
    pub fn unsent(&self, change: &Change, column: usize, need: &str) -> Diagnostic {
        let (table, name) = (&self.plan.table, self.plan.name(column));
        Diagnostic::error(
            Code::UnchangedInput,
            format!("the change at {} lacks {}, but {need}", change.origin.position, table.column(name)),
            format!("set REPLICA IDENTITY FULL, so that Postgres sends unchanged values; under on_error = \"stop\", then run `walmask resync {table}`"),
        )
        .with_sql(table.full_identity_statement())
        .in_column(table, name)
    }

    pub fn into_batch(self, relation: Arc<Relation>) -> Batch {
        let columns = self.raw.into_iter().zip(self.masked).zip(&self.plan.fates);
        let leaving = columns.filter_map(|((raw, masked), fate)| match fate {
            Fate::Keep => Some(raw),
            // Should a step ever be missed, the column reads as absent and not as raw.
            Fate::Mask => Some(masked.unwrap_or_default()),
            _ => None,
        });
        Batch { relation, changes: self.changes, columns: leaving.collect() }
    }
}
