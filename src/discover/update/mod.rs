//! `init --update`: adds rules to a config for the columns that have none.
//!
//! ```text
//! review ─▶ gaps (with each table's history) ─▶ scan ─▶ choices ─▶ additions ─▶ review again ─▶ file
//!                                                          ▲──── a mask that does not fit ────┘
//! ```

mod additions;
mod choices;
mod file;
mod gaps;
mod history;
mod treatment;

use std::path::Path;

use additions::Additions;
use choices::Choice;
use file::ConfigFile;
use gaps::{GapFinder, TableGaps};
use history::History;
use treatment::Copier;
use walmask_core::diagnostic::{Code, Diagnostic, Failure, Result, Severity};
use walmask_core::event::Table;
use walmask_core::policy::{Rule, Rules, Selection, TableStatus};
use walmask_engine::config::{Config, StateUse};
use walmask_engine::preflight::{Review, RuleReviewer};
use walmask_engine::source::Source;
use walmask_postgres::Endpoint;

use super::render::REPLICA_MARK;
use super::{IdentifyRule, Purpose, Totals, classify, not_sampled, select};
use crate::baseline::Baseline;

pub struct UpdateRequest<'a> {
    pub config: &'a Path,
    /// In place of the config's source.
    pub endpoint: Option<Endpoint>,
    /// The tables that may get rules, or all if it names none.
    pub selection: &'a Selection,
    pub identify: &'a [IdentifyRule],
    pub baseline: Option<&'a Baseline>,
    /// In place of the one that the config was proposed for.
    pub purpose: Option<Purpose>,
}

pub struct Update {
    /// The rules that were added, in TOML. If it is empty, the file was not touched.
    pub added: String,
    pub totals: Totals,
    /// They include what would still stop a table, and that no added rule can mend.
    pub warnings: Vec<Diagnostic>,
}

pub async fn update(mut request: UpdateRequest<'_>) -> Result<Update, Failure> {
    let file = ConfigFile::read(request.config)?;
    let mut config = Config::for_rules(&file.path, &file.bytes, StateUse::Read)?;
    config.source.endpoint = request.endpoint.take().map_or(config.source.endpoint, Ok);
    let source = Source::connect(&config).await?;
    let reviewer = RuleReviewer::open(&source, StateUse::Read).await?;
    let before = reviewer.review(&config.rule_config);
    let copier = Copier { rule_config: &config.rule_config, mask_registry: &reviewer.mask_registry };

    let (tables, gaps) = find_gaps(&config, &reviewer, &before, &request, copier)?;
    let mut warnings: Vec<_> = gaps.iter().flat_map(|it| it.warnings.clone()).collect();
    if !gaps.iter().any(TableGaps::needs_rule) {
        warnings.extend(remaining_problems(&before));
        return Ok(Update { added: String::new(), totals: Totals::default(), warnings });
    }

    let written_for = if file.has_line(REPLICA_MARK) { Purpose::Replica } else { Purpose::Analysis };
    let purpose = request.purpose.unwrap_or(written_for);
    // Every table is sampled, since a new column may join any.
    let (samples, classifications) = classify(&source.sql, &tables, request.identify, purpose).await?;
    let judged = tables.iter().zip(&samples).zip(&gaps).filter(|(_, gaps)| gaps.needs_rule());
    warnings.extend(judged.filter_map(|((table, seen), _)| not_sampled(table, seen)));
    let mut choices = choices::choices(&tables, &gaps, (&samples, classifications), copier, purpose);
    let additions = Additions {
        listed: &reviewer.catalog.listed,
        tables: &tables,
        gaps: &gaps,
        samples: &samples,
        emptied: &purpose.emptied(&tables),
        copier,
    };

    // Each round but the last uses up a candidate.
    let (rules, bytes, amended) = loop {
        let rules = additions.rules(&choices);
        let bytes = file.with_rules(&rules)?;
        let amended = Config::for_rules(&file.path, &bytes, StateUse::Read)?.rule_config;
        let trial = reviewer.review_afresh(&amended);
        if !reconsider(&mut choices, &tables, &amended.rules, &trial.problems) {
            break (rules, bytes, amended);
        }
    };
    let after = reviewer.review(&amended);
    check_fates_stay(&tables, &gaps, &before, &after)?;
    file.replace(&bytes)?;
    warnings.extend(remaining_problems(&after));
    let added = rules.iter().map(|rule| rule.under_header("rules")).collect();
    Ok(Update { added, totals: additions.totals(&choices), warnings })
}

/// The tables of the review, in its order, and the gaps of each.
fn find_gaps<'a>(
    config: &'a Config,
    reviewer: &'a RuleReviewer<'a>,
    review: &'a Review,
    request: &UpdateRequest<'a>,
    copier: Copier<'a>,
) -> Result<(Vec<Table>, Vec<TableGaps<'a>>), Failure> {
    let (source, accepted) = (&config.source.selection, reviewer.accepted.as_ref());
    let narrowed = !request.selection.tables.is_empty();
    let wanted = narrowed.then(|| select(&reviewer.catalog.listed, request.selection)).transpose()?;
    let listed = reviewer.catalog.listed.iter().map(|it| &it.name);
    let known = listed.chain(accepted.iter().flat_map(|it| &it.tables).map(|it| &it.name));
    let keeps_rows_in = |rule: &&Rule| rule.filter.is_some() || rule.omit.iter().any(|it| it.text == "*");
    let protecting = config.rule_config.rules.rules.iter().map(|rule| &**rule).filter(keeps_rows_in);
    let protections = protecting.flat_map(|rule| &rule.selection.tables).chain(&source.except);
    let unmatched =
        protections.clone().find(|it| it.is_literal() && !known.clone().any(|name| it.matches(name)));
    let found = review.tables.iter().filter_map(|reviewed| {
        let table = reviewer.catalog.table(reviewed.oid)?;
        let record =
            review.accepted_schema.tables.iter().find(|it| it.oid == table.oid && it.name == table.name)?;
        let history = History::of(table, record, accepted);
        // With no state, only its columns show that a table has made way for a new one of its name.
        let is_twin = |other: &&Table| {
            other.columns.iter().map(|it| &it.name).eq(table.columns.iter().map(|it| &it.name))
        };
        let mut twins = reviewer.catalog.tables.iter().filter(|it| accepted.is_none() && is_twin(it));
        let lost =
            |twin: &Table| protections.clone().find(|it| it.matches(&twin.name) && !it.matches(&table.name));
        let possible_protection =
            unmatched.or_else(|| twins.find_map(lost)).filter(|_| !request.selection.names(&table.name));
        let (baseline, has_state) = (request.baseline, accepted.is_some());
        let finder = GapFinder { table, history, copier, baseline, has_state, possible_protection };
        let mut gaps = finder.find(&reviewed.fates, source);
        let is_wanted = wanted.as_ref().is_none_or(|wanted| wanted.iter().any(|it| it.oid == table.oid));
        if !is_wanted || table.from_extension && !source.names(&table.name) {
            gaps.ignore();
        }
        Some((table.clone(), gaps))
    });
    Ok(found.unzip())
}

/// Shows each choice the problems at its lines of the config. Says whether any choice changed.
fn reconsider(choices: &mut [Choice], tables: &[Table], rules: &Rules, problems: &[Diagnostic]) -> bool {
    let mut has_changed = false;
    for choice in choices {
        let mut places = Vec::new();
        for &(table, column) in &choice.members {
            let name = &tables[table].columns[column].name;
            for rule in rules.for_table(tables[table].lineage()).rules {
                places.extend(rule.masks.iter().filter(|it| it.covers(name)).map(|it| &it.mask.place));
                places.extend(rule.documents.iter().filter(|it| it.covers(name)).map(|it| &it.place));
            }
        }
        let own = problems.iter().filter(|it| it.place.as_ref().is_some_and(|place| places.contains(&place)));
        has_changed |= choice.reconsider(&own.collect::<Vec<_>>());
    }
    has_changed
}

/// The last guard of the promise that only columns with no rule are affected.
fn check_fates_stay(tables: &[Table], gaps: &[TableGaps<'_>], before: &Review, after: &Review) -> Result<()> {
    let fates = before.tables.iter().zip(&after.tables).map(|(old, new)| old.fates.iter().zip(&new.fates));
    for ((table, gaps), fates) in
        tables.iter().zip(gaps).zip(fates).filter(|((_, it), _)| it.protection.is_none())
    {
        let mut columns = table.columns.iter().zip(&gaps.columns).zip(fates);
        if let Some(((column, _), _)) = columns.find(|((_, gap), (old, new))| !gap.needs_rule() && old != new)
        {
            let message =
                format!("the proposed rules would change the fate of {}", table.name.column(&column.name));
            let remedy = "write this table's rules by hand, and leave it out with --tables until then";
            return Err(Diagnostic::error(Code::RulesChanged, message, remedy));
        }
    }
    Ok(())
}

/// What would stop a start, or keep out a table or a column that has a rule, as warnings.
fn remaining_problems(review: &Review) -> Vec<Diagnostic> {
    let reasons = review.tables.iter().flat_map(|table| match &table.status {
        TableStatus::Waiting(reasons) | TableStatus::Suspended(reasons) => &reasons[..],
        _ => &[],
    });
    let problems =
        review.problems.iter().filter(|it| it.is_error() || it.code == Code::HiddenValue).chain(reasons);
    // Under a throwaway key, every mask seems to have changed.
    let real = problems.filter(|it| it.code != Code::RulesChanged);
    real.map(|it| it.clone().with_severity(Severity::Warning)).collect()
}
