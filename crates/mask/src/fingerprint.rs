//! Fingerprints of what a plan does. They are stored, so the descriptions here never change.

use serde_json::{Value, json};
use walmask_core::policy::{JsonPath, PlannedCondition, Rest};

use super::{Keyring, Masker};

impl Masker {
    /// Equal for columns that are masked alike, and `None` for one that is not masked.
    /// `identify` names the other columns that the masks read.
    pub fn fingerprint(
        &self,
        column: usize,
        keyring: &Keyring,
        identify: &dyn Fn(usize) -> Value,
    ) -> Option<String> {
        let (rest, keep_paths) =
            self.plan.pruning(column).map_or((Rest::Keep, &[][..]), |it| (it.rest, &it.keep_paths));
        self.fingerprint_with(column, rest, keep_paths, keyring, identify)
    }

    /// If `stored` is a column's fingerprint under another `rest`: what changed, and the edit that undoes it.
    pub fn changed_rest(
        &self,
        column: usize,
        stored: Option<&str>,
        keyring: &Keyring,
        identify: &dyn Fn(usize) -> Value,
    ) -> Option<(String, String)> {
        let now = self.plan.pruning(column)?;
        let mut others =
            [&now.keep_paths[..], &[]].into_iter().flat_map(|kept| Rest::ALL.map(|rest| (rest, kept)));
        let (rest, kept) = others.find(|&(rest, kept)| {
            self.fingerprint_with(column, rest, kept, keyring, identify).as_deref() == stored
        })?;
        let (was, is) = (rest.name(), now.rest.name());
        let without = if kept.len() < now.keep_paths.len() { " and no `keep_paths`" } else { "" };
        (rest != now.rest).then(|| {
            (
                format!("from \"{was}\" to \"{is}\""),
                format!("set rest = \"{was}\"{without} to go on as before"),
            )
        })
    }

    fn fingerprint_with(
        &self,
        column: usize,
        rest: Rest,
        keep_paths: &[JsonPath],
        keyring: &Keyring,
        identify: &dyn Fn(usize) -> Value,
    ) -> Option<String> {
        let refer =
            |other: &Option<usize>| other.map(|it| if it == column { json!({}) } else { identify(it) });
        let steps =
            self.plan.steps.iter().zip(&self.steps).filter(|(step, _)| step.outputs.contains(&Some(column)));
        let mut descriptions: Vec<_> = steps
            .map(|(step, bound)| {
                let rule = &step.rule;
                // A table that a mask takes as data is the same table however its file is laid out.
                let given = &bound.binding.request.options;
                let is_data = !rule.mask.option_files.is_empty() && *given != rule.mask.options_json();
                let description = json!([
                    rule.mask.name,
                    bound.binding.declarations.version,
                    rule.mask.label,
                    if is_data { json!(given) } else { json!(rule.mask.options) },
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
        if rest != Rest::Keep || !keep_paths.is_empty() {
            let keep_paths: Vec<_> = keep_paths.iter().map(JsonPath::source).collect();
            descriptions.push(json!([rest.name(), keep_paths]));
        }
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
    let description = json!([planned.placed.condition.source().trim(), reads]);
    if planned.placed.cascades { json!([description, "cascade"]) } else { description }
}
