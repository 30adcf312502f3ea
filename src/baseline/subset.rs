//! Finds where a branch lets rows out that a subset has kept in.

use walmask_core::diagnostic::{Code, Diagnostic};
use walmask_engine::preflight::{FollowedReference, NarrowedBy};

use super::{Baseline, TableFacts};

const OTHERWISE: &str = "if those rows may leave, give the table a rule with where = \"true\"";

/// Only the table at which the subset breaks is reported, and not those that refer to it.
pub fn losses(before: &Baseline, after: &Baseline) -> Vec<Diagnostic> {
    let mut problems = Vec::new();
    for table in
        after.tables.values().filter(|it| leaves(it) && !it.filters.iter().any(|it| it.trim() == "true"))
    {
        let Some(old) = before.tables.get(&table.table).map(|it| &it.narrowed_by) else { continue };
        let mut report = |lost: String, remedy: &str| {
            let message = format!("{lost}, so rows outside the subset would leave");
            let problem = Diagnostic::error(Code::SubsetBroken, message, format!("{remedy}; {OTHERWISE}"));
            problems.push(problem.in_table(&table.table));
        };
        if table.narrowed_by.cascade.len() < old.cascade.len() {
            report(format!("{} has lost a `where` with `cascade`", table.table), "bring it back");
        }
        let is_whole_again =
            |name| after.tables.get(name).is_some_and(|it| it.narrowed_by == NarrowedBy::default());
        for lost in lost_references(old, &table.narrowed_by).filter(|it| !is_whole_again(&it.parent)) {
            let when = lost.when.as_ref().map(|when| format!(" when {when}")).unwrap_or_default();
            report(
                format!("{} no longer follows {}{when}", lost.from, lost.to),
                "bring the reference back, as a foreign key or in [[references]]",
            );
        }
    }
    problems
}

fn leaves(table: &TableFacts) -> bool {
    !table.left_out && table.columns.iter().any(|it| it.treatment.fate.leaves())
}

/// A new reference takes the place of one with which it shares an end, as after a rename, if it covers as many rows.
fn lost_references<'a>(
    old: &'a NarrowedBy,
    new: &'a NarrowedBy,
) -> impl Iterator<Item = &'a FollowedReference> {
    let mut added: Vec<_> = new.references.iter().filter(|it| !old.references.contains(it)).collect();
    old.references.iter().filter(|it| !new.references.contains(it)).filter(move |gone| {
        let succeeds = |it: &&FollowedReference| {
            (it.from == gone.from || it.to == gone.to) && (it.when.is_none() || it.when == gone.when)
        };
        added.iter().position(succeeds).map(|place| added.remove(place)).is_none()
    })
}
