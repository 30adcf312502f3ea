//! Fingerprints of what a plan does. They are stored, so the descriptions here never change.

use serde_json::{Value, json};

use super::{Keyring, Masker};
use crate::policy::PlannedCondition;

impl Masker {
    /// Equal for columns that are masked alike, and `None` for one that is not masked.
    /// `identify` names the other columns that the masks read.
    pub fn fingerprint(
        &self,
        column: usize,
        keyring: &Keyring,
        identify: &dyn Fn(usize) -> Value,
    ) -> Option<String> {
        let refer =
            |other: &Option<usize>| other.map(|it| if it == column { json!({}) } else { identify(it) });
        let steps =
            self.plan.steps.iter().zip(&self.steps).filter(|(step, _)| step.outputs.contains(&Some(column)));
        let descriptions: Vec<_> = steps
            .map(|(step, bound)| {
                let rule = &step.rule;
                let description = json!([
                    rule.mask.name,
                    bound.binding.declarations.version,
                    rule.mask.label,
                    rule.mask.options,
                    step.inputs.iter().map(refer).collect::<Vec<_>>(),
                    step.outputs.iter().position(|output| *output == Some(column)),
                    rule.mask_nulls,
                    rule.paths.iter().map(|path| path.source()).collect::<Vec<_>>(),
                    step.when.as_ref().map(|when| describe(when, identify)),
                ]);
                let Some(guarantee) = rule.mask.guarantee else { return description };
                let originals: Vec<_> = step.outputs.iter().map(refer).collect();
                json!([description, guarantee.name(), originals, rule.distinct])
            })
            .collect();
        (!descriptions.is_empty()).then(|| keyring.fingerprint(&Value::from(descriptions).to_string()))
    }

    /// The fingerprint of the `where` conditions, if there are any.
    pub fn filter_fingerprint(&self, keyring: &Keyring, identify: &dyn Fn(usize) -> Value) -> Option<String> {
        let mut filters: Vec<_> =
            self.plan.filters.iter().map(|it| describe(it, identify).to_string()).collect();
        filters.sort();
        (!filters.is_empty()).then(|| keyring.fingerprint(&filters.concat()))
    }
}

fn describe(planned: &PlannedCondition, identify: &dyn Fn(usize) -> Value) -> Value {
    let reads: Vec<_> = planned.reads.iter().map(|read| read.map(identify)).collect();
    json!([planned.placed.condition.source().trim(), reads])
}
