//! A plan with its masks bound.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use walmask_core::diagnostic::{Diagnostic, Result};
use walmask_core::event::{
    Audience, Batch, Cell, Change, Column, Field, MissingValue, Oid, Provenance, Relation,
};
use walmask_core::policy::{Fate, Plan, Rest, Step};
use walmask_sdk::Kind;

use super::known_results::shown_type;
use super::outcome::Outcome;
use super::rows::Rows;
use super::step::BoundStep;
use super::{Mappings, MaskRegistry, Masked, Sharer, pruning, repeats};

pub struct Masker {
    pub plan: Plan,
    /// The only sinks that may get its results.
    pub audience: Audience,
    /// For each of the plan's columns.
    pub outcomes: Vec<Outcome>,
    /// The shape of the rows that it takes.
    pub input: Arc<Relation>,
    pub output: Arc<Relation>,
    /// Those of the output's fields.
    pub(super) rule_names: Arc<[String]>,
    /// For each of the plan's steps.
    pub(super) steps: Vec<BoundStep>,
    /// `None` if no step has a guarantee.
    mappings: Option<Arc<Mappings>>,
}

/// Masked rows that may not leave yet, since a crash could make the mapping store forget their results.
pub struct Draft {
    masked: Masked,
    mappings: Option<Arc<Mappings>>,
}

impl Draft {
    /// Syncs the results of every draft so far, so the drafts of several tables share one sync.
    pub fn finish(self) -> Result<Masked> {
        self.mappings.iter().try_for_each(|mappings| mappings.sync())?;
        Ok(self.masked)
    }
}

impl Deref for Draft {
    type Target = Batch;

    fn deref(&self) -> &Batch {
        &self.masked
    }
}

pub struct StepCost<'a> {
    pub mask: &'a str,
    pub values: usize,
    pub time: Duration,
}

impl Masker {
    /// # Errors
    /// With each mask that refuses its columns.
    pub fn bind(oid: Oid, plan: Plan, registry: &MaskRegistry) -> Result<Self, Vec<Diagnostic>> {
        let mut outcomes: Vec<_> = plan.columns.iter().map(|column| Outcome::kept(&column.field)).collect();
        let mut steps = Vec::with_capacity(plan.steps.len());
        let mut problems: Vec<_> =
            plan.prunings.iter().filter_map(|it| pruning::refusal(&plan, it)).collect();
        for pruning in &plan.prunings {
            outcomes[pruning.column].collision_free = pruning.rest == Rest::Keep;
        }
        for step in &plan.steps {
            let bound = match BoundStep::bind(&plan, step, &outcomes, registry) {
                Ok(bound) => bound,
                Err(problem) => {
                    problems.push(problem);
                    continue;
                }
            };
            let sources = if step.is_consistent() { &step.outputs } else { &step.inputs };
            let varies = sources.iter().flatten().any(|&source| !outcomes[source].deterministic);
            for (position, column) in step.outputs.iter().enumerate() {
                let Some(column) = *column else { continue };
                outcomes[column].chain(step, position, &bound.binding.declarations, varies);
            }
            steps.push(bound);
        }
        if !problems.is_empty() {
            return Err(problems);
        }

        let fields = || plan.columns.iter().map(|column| &column.field);
        let leaving =
            fields().zip(&outcomes).zip(&plan.fates).enumerate().filter(|(_, (_, fate))| fate.leaves());
        let masked = leaving.map(|(column, ((field, outcome), fate))| Field {
            data_type: shown_type(&plan, &steps, column, &outcome.data_type),
            constant: field.source.not_null.then(|| constant(&plan, &steps, column)).flatten(),
            missing: masked_missing(&plan, &steps, column).filter(|_| outcome.deterministic),
            source: Provenance {
                masked: *fate == Fate::Mask,
                makes_null: outcome.makes_null,
                ..field.source
            },
            ..field.clone()
        });
        let relation = |fields| Arc::new(Relation { oid, name: plan.table.clone(), fields });
        let (input, output) = (relation(fields().cloned().collect()), relation(masked.collect()));
        let mappings = steps.iter().any(|step| step.guarantor.is_some()).then(|| registry.mappings.clone());
        let leaving = plan.columns.iter().zip(&plan.fates).filter(|(_, fate)| fate.leaves());
        let rule_names = leaving.map(|(column, _)| column.rule_name.clone()).collect();
        Ok(Self {
            plan,
            audience: registry.audience.clone(),
            outcomes,
            input,
            output,
            rule_names,
            steps,
            mappings,
        })
    }

    /// Masks a batch of the shape of `self.input`, and tells `meter` what each mask cost.
    pub fn mask(&self, batch: Batch, meter: impl FnMut(StepCost<'_>)) -> Result<Masked> {
        self.draft(batch, meter)?.finish()
    }

    /// The first half of [`Self::mask`].
    pub fn draft(&self, batch: Batch, mut meter: impl FnMut(StepCost<'_>)) -> Result<Draft> {
        let mut rows = Rows::new(&self.plan, batch)?;
        repeats::check(&self.plan, &rows.raw)?;
        let mut clock = self.clock();
        for (index, (step, bound)) in self.plan.steps.iter().zip(&self.steps).enumerate() {
            self.prune_before(index, &mut rows);
            let values = bound.run(step, &mut rows)?;
            let started = std::mem::replace(&mut clock, self.clock());
            meter(StepCost { mask: &step.rule.mask.title, values, time: clock.saturating_sub(started) });
        }
        self.prune_before(self.steps.len(), &mut rows);
        let masked =
            Masked { batch: rows.into_batch(self.output.clone()), rule_names: self.rule_names.clone() };
        Ok(Draft { masked, mappings: self.mappings.clone() })
    }

    fn prune_before(&self, step: usize, rows: &mut Rows<'_>) {
        for pruning in self.plan.prunings.iter().filter(|it| it.before == step) {
            // Without a mask to write it, the column needs its copy even if all of it is kept.
            if pruning.rest != Rest::Keep || pruning.paths.is_empty() {
                pruning::run(pruning, rows);
            }
        }
    }

    /// What costs are measured on: this thread's CPU time, which a busy machine does not inflate. Under a guarantee
    /// it is elapsed time, since waiting for the store's disk is part of the cost.
    pub fn clock(&self) -> Duration {
        let clock = if self.has_guarantee() { ClockId::Monotonic } else { ClockId::ThreadCPUTime };
        clock_gettime(clock).try_into().unwrap_or_default()
    }

    pub fn has_guarantee(&self) -> bool {
        self.mappings.is_some()
    }

    /// Whether the rows that are older than a column have NULL in it, after its masks.
    pub fn is_null_in_older_rows(&self, column: usize) -> bool {
        let fills_nulls = |step: &Step| step.rule.mask_nulls && step.outputs.contains(&Some(column));
        self.plan.columns[column].field.missing.is_none() && !self.plan.steps.iter().any(fills_nulls)
    }

    /// The outputs of the masks that have a guarantee.
    pub fn sharers(&self) -> impl Iterator<Item = Sharer<'_>> {
        let steps = self.plan.steps.iter().zip(&self.steps);
        steps
            .filter_map(|(step, bound)| Some(bound.guarantor.as_ref()?.sharers(step, &bound.binding)))
            .flatten()
    }

    /// Whether a column's masks keep the rows of a unique key apart. A guarantee on several outputs does that only
    /// for a key that has them all, unless the column is `distinct`.
    pub fn keeps_apart(&self, column: usize, key: &[String]) -> bool {
        let is_whole = |step: &Step| {
            let is_in_key = |it| key.iter().any(|name| name == self.plan.name(it));
            step.rule.mask.guarantee.is_some()
                && self.plan.pruning(column).is_none()
                && step.written().all(|it| is_in_key(it) && self.plan.masks_of(it).count() == 1)
        };
        self.outcomes[column].collision_free
            || self.plan.steps.iter().any(|step| step.outputs.contains(&Some(column)) && is_whole(step))
    }

    /// Whether, in a unique key, a column's result may equal a value that `when` left alone in another row.
    pub fn may_meet_kept(&self, column: usize, key: &[String]) -> bool {
        // Rows that agree in the rest of the key are then masked either all or not at all.
        let is_rest_of_key = |it: &usize| *it != column && key.iter().any(|name| name == self.plan.name(*it));
        let is_partial = |step: &Step| {
            step.when.as_ref().is_some_and(|when| !when.reads.iter().flatten().all(is_rest_of_key))
        };
        let looks_real = |step: &Step, bound: &BoundStep| match &step.rule.mask {
            mask if mask.plugin.is_some() => bound.binding.keeps_type(),
            mask => !["hash", "email", "uuid", "null"].contains(&&*mask.name),
        };
        let mut steps = self.plan.steps.iter().zip(&self.steps);
        // There are too many UUIDs for two to meet.
        self.outcomes[column].data_type.kind() != Kind::Uuid
            && steps.any(|(step, bound)| {
                step.outputs.contains(&Some(column)) && is_partial(step) && looks_real(step, bound)
            })
    }
}

/// What a column's masks make of its missing value, if that is the same in every row.
fn masked_missing(plan: &Plan, bound: &[BoundStep], column: usize) -> Option<MissingValue> {
    let missing = plan.columns[column].field.missing.as_ref().filter(|_| plan.pruning(column).is_none())?;
    let mut raw = vec![Column::from_iter([Cell::Null]); plan.columns.len()];
    raw[column] = Column::from_iter([Cell::Text(&missing.0)]);
    let mut rows = Rows::unfiltered(plan, vec![Change::made_up(0, 0)], raw);
    for (step, bound) in plan.steps.iter().zip(bound).filter(|(step, _)| step.outputs.contains(&Some(column)))
    {
        (!step.involves_others() && step.rule.mask.guarantee.is_none()).then_some(())?;
        bound.run(step, &mut rows).ok()?;
    }
    rows.current(column).get(0).text().map(|text| MissingValue(text.to_owned()))
}

/// The one result of a column's last mask, if that is a mask with only one.
fn constant(plan: &Plan, bound: &[BoundStep], column: usize) -> Option<String> {
    let (step, bound) =
        plan.steps.iter().zip(bound).rfind(|(step, _)| step.outputs.contains(&Some(column)))?;
    let is_whole =
        step.when.is_none() && step.rule.paths.is_empty() && !plan.columns[column].field.data_type.is_array();
    if !is_whole || !["redact", "constant"].contains(&bound.binding.request.mask.as_str()) {
        return None;
    }
    let empty: Column = [Cell::Text("")].into_iter().collect();
    let results = bound.binding.apply(1, &vec![empty.view(); step.inputs.len()]).ok()?;
    results.first()?.get(0).text().map(str::to_owned)
}
