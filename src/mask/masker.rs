//! A plan with its masks bound.

use std::sync::Arc;
use std::time::{Duration, Instant};

use walmask_sdk::{ColumnType, Kind, Output};

use super::rows::Rows;
use super::step::BoundStep;
use super::{Library, Masked};
use crate::diagnostic::{Diagnostic, Result};
use crate::event::{Batch, DataType, Field, Oid, Provenance, Relation};
use crate::policy::{Fate, Plan};

pub struct Masker {
    pub plan: Plan,
    /// For each of the plan's columns.
    pub outcomes: Vec<Outcome>,
    /// The shape of the rows that it takes.
    pub input: Arc<Relation>,
    pub output: Arc<Relation>,
    /// For each of the plan's steps.
    pub(super) steps: Vec<BoundStep>,
}

/// What the masks' declarations add up to for one column.
#[derive(Clone)]
pub struct Outcome {
    /// The type of the results. For text, its length is the most that they can have.
    pub data_type: DataType,
    pub deterministic: bool,
    pub collision_free: bool,
    /// Whether a mask may turn a value into NULL.
    pub makes_null: bool,
}

pub struct StepCost<'a> {
    pub mask: &'a str,
    pub values: usize,
    pub time: Duration,
}

impl Masker {
    /// # Errors
    /// With each mask that refuses its columns.
    pub fn bind(oid: Oid, plan: Plan, library: &Library) -> Result<Self, Vec<Diagnostic>> {
        let mut outcomes: Vec<_> = plan.columns.iter().map(|column| Outcome::kept(&column.field)).collect();
        let mut steps = Vec::new();
        let mut problems = Vec::new();
        for step in &plan.steps {
            let bound = match BoundStep::bind(&plan, step, &outcomes, library) {
                Ok(bound) => bound,
                Err(problem) => {
                    problems.push(problem);
                    continue;
                }
            };
            let declared = &bound.binding.declarations;
            let varies = step.inputs.iter().flatten().any(|&input| !outcomes[input].deterministic);
            for (&column, output) in step.outputs.iter().zip(&declared.outputs) {
                let Some(outcome) = column.map(|column| &mut outcomes[column]) else { continue };
                outcome.deterministic &= declared.deterministic && !varies;
                // Inside a document, numbers and booleans are forced back into their JSON types.
                outcome.collision_free &=
                    declared.collision_free && step.inputs.contains(&column) && step.rule.paths.is_empty();
                if step.rule.paths.is_empty() {
                    outcome.apply(output, step.when.is_some());
                }
            }
            steps.push(bound);
        }
        if !problems.is_empty() {
            return Err(problems);
        }

        let fields = || plan.columns.iter().map(|column| &column.field);
        let leaving = fields().zip(&outcomes).zip(&plan.fates).filter(|(_, fate)| fate.leaves());
        let masked = leaving.map(|((field, outcome), fate)| Field {
            data_type: outcome.data_type.clone(),
            source: Provenance {
                masked: *fate == Fate::Mask,
                makes_null: outcome.makes_null,
                ..field.source
            },
            ..field.clone()
        });
        let relation = |fields| Arc::new(Relation { oid, name: plan.table.clone(), fields });
        let (input, output) = (relation(fields().cloned().collect()), relation(masked.collect()));
        Ok(Self { plan, outcomes, input, output, steps })
    }

    /// Masks a batch of the shape of `self.input`, and tells `meter` what each mask cost.
    pub fn mask(&self, batch: Batch, mut meter: impl FnMut(StepCost<'_>)) -> Result<Masked> {
        let mut rows = Rows::new(&self.plan, batch)?;
        for (step, bound) in self.plan.steps.iter().zip(&self.steps) {
            let started = Instant::now();
            let values = bound.run(step, &mut rows)?;
            meter(StepCost { mask: &step.rule.mask.title, values, time: started.elapsed() });
        }
        Ok(Masked(rows.into_batch(self.output.clone())))
    }
}

impl Outcome {
    fn kept(field: &Field) -> Self {
        Self {
            data_type: field.data_type.clone(),
            deterministic: true,
            collision_free: true,
            makes_null: false,
        }
    }

    fn apply(&mut self, output: &Output, conditional: bool) {
        self.makes_null |= output.nullable && !self.data_type.is_array();
        let scalar = &mut self.data_type.scalar;
        if !output.text {
            return;
        }
        let unmasked =
            if conditional { scalar.length.filter(|_| scalar.kind() == Kind::Text) } else { Some(0) };
        let length = output.longest.zip(unmasked).map(|(masked, unmasked)| masked.max(unmasked));
        *scalar =
            ColumnType { length, ..ColumnType::named(if length.is_some() { "varchar" } else { "text" }) };
    }
}
