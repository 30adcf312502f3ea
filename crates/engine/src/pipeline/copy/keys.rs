//! Masks only the columns by which a target finds a table's rows.

use std::collections::BTreeSet;

use walmask_core::diagnostic::Result;
use walmask_core::policy::{Fate, Plan, PlannedCondition, Pruning, Step};
use walmask_mask::{MaskRegistry, Masker};
use walmask_sink::CursorBasis;
use walmask_sink::postgres::ReplicaPlan;
use walmask_sink::settings::SinkSettings;

use crate::error::internal;
use crate::preflight::PlannedTable;

/// The plan's columns of the key by which the target replaces rows, if it has them as the masks give them in every copy.
pub fn target_key(planned: &PlannedTable, sink: &SinkSettings, replica: &ReplicaPlan) -> Option<Vec<usize>> {
    let (table, Masker { plan, outcomes, .. }) = (&planned.table, &*planned.masker);
    let leaving = |name: &String| plan.position(name).filter(|&column| plan.fates[column].leaves());
    let mut keys = replica.keys.get(&table.name)?.iter();
    let key: Vec<_> = keys.find_map(|key| key.iter().map(leaving).collect())?;
    let is_stable = |&column: &usize| {
        let name = plan.name(column);
        let is_marked = sink.watermark.as_ref().is_some_and(|it| it.marks(&table.name, name));
        outcomes[column].deterministic && !is_marked && !table.column(name).is_some_and(|it| it.generated)
    };
    key.iter().all(is_stable).then_some(key)
}

/// Whether a row has the key that an earlier copy gave it, despite any change that was accepted.
pub fn is_masked_alike(planned: &PlannedTable, key: &[usize], then: &CursorBasis, now: &CursorBasis) -> bool {
    let mut names = key.iter().map(|&column| planned.masker.plan.name(column));
    names.all(|name| then.columns.get(name) == now.columns.get(name))
}

/// It drops the same rows as the table's own masker, and takes only the columns that it needs.
pub fn key_masker(planned: &PlannedTable, key: &[usize], mask_registry: &MaskRegistry) -> Result<Masker> {
    let plan = &planned.masker.plan;
    let (mut needed, mut steps): (BTreeSet<_>, _) = (key.iter().copied().collect(), Vec::new());
    let mut places = Vec::new();
    // A mask reads what earlier ones have made of its inputs.
    for (index, step) in plan.steps.iter().enumerate().rev() {
        if step.written().any(|column| needed.contains(&column)) {
            needed.extend(step.read().chain(step.written()));
            steps.push(step);
            places.push(index);
        }
    }
    let prunings: Vec<_> = plan.prunings.iter().filter(|it| needed.contains(&it.column)).collect();
    needed.extend(plan.filters.iter().flat_map(|filter| &filter.reads).flatten());

    let renumber = |columns: &[Option<usize>]| {
        columns.iter().map(|column| column.map(|column| needed.range(..column).count())).collect()
    };
    let condition = |it: &PlannedCondition| PlannedCondition {
        placed: it.placed.clone(),
        reads: renumber(&it.reads),
        types: it.types.clone(),
    };
    let step = |it: &Step| Step {
        rule: it.rule.clone(),
        inputs: renumber(&it.inputs),
        outputs: renumber(&it.outputs),
        when: it.when.as_ref().map(condition),
    };
    let pruning = |it: &Pruning| Pruning {
        column: needed.range(..it.column).count(),
        before: places.iter().filter(|place| **place < it.before).count(),
        ..it.clone()
    };
    let narrow = Plan {
        table: plan.table.clone(),
        columns: needed.iter().map(|&column| plan.columns[column].clone()).collect(),
        fates: needed.iter().map(|it| if key.contains(it) { plan.fates[*it] } else { Fate::Omit }).collect(),
        steps: steps.into_iter().rev().map(step).collect(),
        prunings: prunings.into_iter().map(pruning).collect(),
        filters: plan.filters.iter().map(condition).collect(),
        is_narrowed: plan.is_narrowed,
    };
    Masker::bind(planned.table.oid, narrow, mask_registry)
        .map_err(|mut problems| problems.pop().unwrap_or_else(|| internal("cannot mask a key")))
}
