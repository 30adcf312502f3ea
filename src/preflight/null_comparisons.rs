//! The upgrade of a table whose rows were delivered while a comparison with NULL was true or false.

use walmask_sdk::Kind;

use super::Inputs;
use super::changes::afresh;
use super::table::Candidate;
use crate::diagnostic::{Code, Diagnostic};
use crate::event::{Field, Table};
use crate::policy::{Plan, PlannedCondition};

pub fn check(inputs: Inputs<'_>, candidates: &mut [Candidate<'_>]) {
    for Candidate { table, record, masker, problems, .. } in candidates {
        let keeps_rows = record.is_active() && !inputs.accept_change && !inputs.is_resynced(table);
        if std::mem::take(&mut record.compared_null_as_a_value) && keeps_rows {
            problems.extend(masker.iter().flat_map(|masker| changed_meanings(inputs, table, &masker.plan)));
        }
    }
}

/// The conditions that would now treat some row differently. An unknown `when` masks as a true one does, and an
/// unknown `where` drops as a false one does, so only the opposite answers can be lost.
fn changed_meanings(inputs: Inputs<'_>, table: &Table, plan: &Plan) -> Vec<Diagnostic> {
    let may_lose = |planned: &PlannedCondition, answer| {
        let is_nullable =
            |read: &Option<usize>| read.is_some_and(|it| may_hold_null(&plan.columns[it].field));
        let nullable: Vec<_> = planned.reads.iter().map(is_nullable).collect();
        planned.placed.condition.may_be_unknown_instead_of(answer, &nullable)
    };
    let refuse = |planned: &PlannedCondition, what: String| {
        let message = format!("since the upgrade, a comparison with NULL is unknown, so {what}");
        let remedy = format!(
            "{}; or to decide as before, write `x == 1` as `(x != null && x == 1)` and `x != 1` as \
             `(x == null || x != 1)`, and run once with --accept-change",
            afresh(inputs, &table.name, "")
        );
        Diagnostic::error(Code::RulesChanged, message, remedy).at(&planned.placed.place).in_table(&table.name)
    };
    let filters = plan.filters.iter().filter(|filter| may_lose(filter, true));
    let filters =
        filters.map(|it| refuse(it, format!("the `where` of {} drops rows that it delivered", table.name)));
    let masks = plan.steps.iter().filter_map(|step| {
        let when = step.when.as_ref().filter(|when| may_lose(when, false))?;
        let column = table.name.column(plan.name(step.written().next()?));
        Some(refuse(when, format!("the `when` of {column} masks values that it kept")))
    });
    filters.chain(masks).collect()
}

fn may_hold_null(field: &Field) -> bool {
    !field.source.not_null || field.data_type.is_array() || field.data_type.scalar.kind() == Kind::Json
}
