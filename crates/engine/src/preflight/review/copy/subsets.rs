//! Keeps a copy from adding the rows of one subset to those of another.

use std::collections::HashMap;

use walmask_core::diagnostic::{Code, Diagnostic};
use walmask_core::policy::AcceptedSchema;

use super::planned_table::PlannedTable;
use crate::preflight::review::Review;

/// For the tables that keep their old rows, and whose part in a subset has changed, or that of a table above them.
pub fn changed_subsets(
    before: &AcceptedSchema,
    review: &Review,
    tables: &[PlannedTable],
    accept_change: bool,
) -> Vec<Diagnostic> {
    let earlier: HashMap<_, _> = before.tables.iter().map(|record| (&record.name, &record.subset)).collect();
    let records = review.accepted_schema.tables.iter().filter(|record| record.is_active());
    let changed = records.filter(|record| earlier.get(&record.name).is_some_and(|it| **it != record.subset));
    let changed = review.subset.with_descendants(changed.map(|record| record.oid));
    let mixed =
        tables.iter().filter(|planned| changed.contains(&planned.table.oid) && planned.adds_to_rows());
    let problems = mixed.map(|planned| {
        let (name, afresh) = (&planned.table.name, "copy afresh with mode = \"replace\" and --full");
        let what = format!("the subset that decides on the rows of {name} changed");
        if accept_change {
            let message = format!("accepted: {what}, and the rows already delivered stay as they are");
            Diagnostic::warning(Code::ChangeAccepted, message, format!("to change them too, {afresh}"))
        } else {
            let remedy = format!("{afresh}, or --accept-change to leave old rows as they are");
            Diagnostic::error(Code::RulesChanged, format!("{what} after rows were delivered"), remedy)
        }
        .in_table(name)
    });
    problems.collect()
}
