//! Which problems fail a branch: those of its migrations and rules, and none of the database that it is tried on.

use walmask_core::diagnostic::{Code, Diagnostic, Severity};
use walmask_core::event::Table;
use walmask_core::policy::{Fate, RuleMatch, TableStatus};
use walmask_engine::config::Config;
use walmask_engine::preflight::Review;
use walmask_postgres::source::CatalogSnapshot;

use super::Baseline;

/// How a rule and a reference say that a name is not in the database.
const GONE: [&str; 2] = ["` matches no ", "` in a reference matches 0 "];

/// `config` is an audience's, and `review` is one without a state. With no baseline, no column counts as newly raw.
pub fn problems(
    config: &Config,
    catalog: &CatalogSnapshot,
    review: &Review,
    baseline: Option<&Baseline>,
) -> Vec<Diagnostic> {
    let mut problems = Vec::new();
    for reviewed in &review.tables {
        let is_wanted = |it: &&Table| !it.from_extension || config.source.selection.names(&it.name);
        let Some(table) = catalog.table(reviewed.oid).filter(is_wanted) else { continue };
        let rules = config.rule_config.rules.for_table(table.lineage());
        let is_left_out = matches!(reviewed.status, TableStatus::Waiting(_));
        for (column, fate) in table.columns.iter().map(|it| &it.name).zip(&reviewed.fates) {
            let former = baseline.and_then(|it| it.fate(&table.name, column));
            let is_news =
                || !is_left_out && baseline.is_some_and(|it| !it.accounts_for_raw(&table.name, column));
            let (name, rule_match) = (table.name.column(column), rules.rule_match(column));
            let problem = match fate {
                Fate::Unlisted if former != Some(Fate::Unpublished) => unlisted(&name),
                Fate::Keep if rule_match != RuleMatch::KeepByName && is_news() => {
                    newly_raw(&name, former, rule_match)
                }
                _ => continue,
            };
            problems.push(problem.in_column(&table.name, column));
        }
    }
    problems.extend(review.problems.iter().filter_map(|problem| weigh(problem, baseline)));
    problems
}

fn unlisted(name: &str) -> Diagnostic {
    let remedy = "run `walmask init --update`, or name it in `keep`, `mask` or `omit`";
    Diagnostic::error(Code::UnlistedColumn, format!("{name} has no rule"), remedy)
}

fn newly_raw(name: &str, former: Option<Fate>, rule_match: RuleMatch) -> Diagnostic {
    let through =
        if rule_match == RuleMatch::KeepByPattern { "a `keep` pattern" } else { "unlisted = \"keep\"" };
    let message = match former {
        Some(Fate::Mask) => format!("{name} was masked, and now leaves raw through {through}"),
        Some(Fate::Omit) => format!("{name} was omitted, and now leaves raw through {through}"),
        _ => format!("{name} newly leaves raw through {through}"),
    };
    let remedy = "run `walmask init --update` with this --baseline, or name it in `keep`, `mask` or `omit`";
    Diagnostic::error(Code::NewColumn, message, remedy)
}

/// What becomes of a problem that the review found. A warning that the baseline has too is no news.
pub(super) fn weigh(problem: &Diagnostic, baseline: Option<&Baseline>) -> Option<Diagnostic> {
    let is_known =
        baseline.is_some_and(|it| it.problems.iter().any(|known| known.message == problem.message));
    let mut problem = problem.clone();
    let is_excused = match problem.code {
        // The first is reported above, and the others are about this role and this database.
        Code::UnlistedColumn | Code::MissingPrivilege | Code::RowSecurity | Code::PublicationUnusable => {
            return None;
        }
        // A pipeline's state remembers the names that were dropped, by this branch or an earlier one.
        Code::UnknownTable | Code::UnknownColumn
            if problem.table.is_none() && GONE.iter().any(|it| problem.message.contains(it)) =>
        {
            problem =
                problem.with_remedy("correct it; if a migration dropped it, remove it once that is deployed");
            true
        }
        // An administrator may have run the statement in production.
        _ => problem.sql.is_some(),
    };
    match (problem.is_error() && !is_excused, is_known) {
        (true, false) => Some(problem),
        (false, true) => None,
        _ => Some(problem.with_severity(Severity::Warning)),
    }
}
