//! `init --update`: adds rules to a config for the columns that have none.
//!
//! ```text
//! review ─▶ gaps (with each table's history) ─▶ scan ─▶ choices ─▶ additions ─▶ review again ─▶ file
//!                                                          ▲──── a mask that does not fit ────┘
//! ```
//!
//! Each audience goes through this under its own rules. What they do not all need is added for their sinks alone.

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
use walmask_core::diagnostic::{Code, Diagnostic, Failure, Result, Severity, merge_by_audience};
use walmask_core::event::{ForeignKey, Table};
use walmask_core::policy::{ColumnPattern, ReferenceEnd, Rule, Rules, Selection, TableStatus};
use walmask_engine::config::{Config, StateUse};
use walmask_engine::preflight::{AudienceState, Review, RuleReviewer};
use walmask_engine::source::Source;
use walmask_postgres::Endpoint;
use walmask_postgres::source::CatalogSnapshot;

use super::render::REPLICA_MARK;
use super::{IdentifyRule, Purpose, Totals, classify, judge, not_sampled, select};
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

/// Some sinks that have the same rules, and what those come to today.
struct AudienceReview<'a> {
    state: &'a AudienceState,
    before: Review,
    copier: Copier<'a>,
}

pub async fn update(mut request: UpdateRequest<'_>) -> Result<Update, Failure> {
    let file = ConfigFile::read(request.config)?;
    let mut config = Config::for_rules(&file.path, &file.bytes, StateUse::Read)?;
    config.source.endpoint = request.endpoint.take().map_or(config.source.endpoint, Ok);
    let source = Source::connect(&config).await?;
    let reviewer = RuleReviewer::open(&source, StateUse::Read).await?;
    let (mut tables, mut audiences) = (Vec::new(), Vec::new());
    for state in &reviewer.audiences {
        let before = reviewer.review(state, &state.config.rule_config);
        let copier =
            Copier { rule_config: &state.config.rule_config, mask_registry: &reviewer.mask_registry };
        audiences.push(AudienceReview { state, before, copier });
    }
    let mut gaps = Vec::new();
    for audience in &audiences {
        let own;
        (tables, own) = find_gaps(&reviewer.catalog, audience, &request)?;
        gaps.push(own);
    }
    let each = || audiences.iter().zip(&gaps);
    let remaining = |reviews: Vec<&Review>| {
        let of_audiences = each().zip(reviews).map(|((audience, gaps), review)| {
            let warnings = gaps.iter().flat_map(|it| it.warnings.clone()).chain(remaining_problems(review));
            (&audience.state.config.recipients.audience, warnings.collect())
        });
        merge_by_audience(of_audiences.collect())
    };
    let needs_rule = |table: usize| gaps.iter().any(|own| own[table].needs_rule());
    if !(0..tables.len()).any(needs_rule) {
        let warnings = remaining(audiences.iter().map(|it| &it.before).collect());
        return Ok(Update { added: String::new(), totals: Totals::default(), warnings });
    }

    let written_for = if file.has_line(REPLICA_MARK) { Purpose::Replica } else { Purpose::Analysis };
    let purpose = request.purpose.unwrap_or(written_for);
    // Every table is sampled, since a new column may join any.
    let (samples, classifications) = classify(&source.sql, &tables, request.identify, purpose).await?;
    let judged = (0..tables.len()).filter(|&table| needs_rule(table));
    let mut warnings: Vec<_> =
        judged.filter_map(|table| not_sampled(&tables[table], &samples[table])).collect();
    // The choices revise the classifications by an audience's rules, so each needs its own.
    let more = std::iter::repeat_with(|| judge(&tables, &samples, request.identify, purpose));
    let choices = each().zip([classifications].into_iter().chain(more)).map(|((audience, gaps), own)| {
        choices::choices(&tables, gaps, (&samples, own), audience.copier, purpose)
    });
    let (mut choices, emptied): (Vec<_>, _) = (choices.collect(), purpose.emptied(&tables));

    // Each round but the last uses up a candidate.
    let (rules, totals, bytes, amended) = loop {
        let of_audiences = each().zip(&choices).map(|((audience, gaps), choices)| {
            let (listed, copier) = (&reviewer.catalog.listed, audience.copier);
            let additions =
                Additions { listed, tables: &tables, gaps, samples: &samples, emptied: &emptied, copier };
            (audience.state.config.sink_names(), additions.rules(choices))
        });
        let (rules, totals) = additions::merge(of_audiences.collect());
        let bytes = file.with_rules(&rules)?;
        let amended = Config::for_rules(&file.path, &bytes, StateUse::Read)?.rule_config;
        let mut has_changed = false;
        for (AudienceReview { state, .. }, choices) in audiences.iter().zip(&mut choices) {
            let own = state.config.own_rules(&amended);
            has_changed |=
                reconsider(choices, &tables, &own.rules, &reviewer.review_afresh(state, &own).problems);
        }
        if !has_changed {
            break (rules, totals, bytes, amended);
        }
    };
    let after = audiences.iter().map(|it| reviewer.review(it.state, &it.state.config.own_rules(&amended)));
    let after: Vec<_> = after.collect();
    for ((audience, gaps), after) in each().zip(&after) {
        check_fates_stay(&tables, gaps, &audience.before, after)
            .map_err(|problem| problem.of_audience(&audience.state.config.recipients.audience))?;
    }
    file.replace(&bytes)?;
    warnings.extend(remaining(after.iter().collect()));
    let added = rules.iter().map(|rule| rule.under_header("rules")).collect();
    Ok(Update { added, totals, warnings })
}

/// The selected tables, which are the same for every audience, and this one's gaps in each.
fn find_gaps<'a>(
    catalog: &'a CatalogSnapshot,
    audience: &'a AudienceReview<'a>,
    request: &UpdateRequest<'a>,
) -> Result<(Vec<Table>, Vec<TableGaps<'a>>), Failure> {
    let AudienceReview { state: AudienceState { config, accepted }, before: review, copier } = audience;
    let (source, accepted, copier) = (&config.source.selection, accepted.as_ref(), *copier);
    let baseline = request.baseline.map(|it| it.of_sinks(&config.sink_names()));
    let narrowed = !request.selection.tables.is_empty();
    let wanted = narrowed.then(|| select(&catalog.listed, request.selection)).transpose()?;
    let listed = catalog.listed.iter().map(|it| &it.name);
    let known = listed.chain(accepted.iter().flat_map(|it| &it.tables).map(|it| &it.name));
    let keeps_rows_in = |rule: &&Rule| rule.filter.is_some() || rule.omit.iter().any(|it| it.text == "*");
    let protecting = config.rule_config.rules.rules.iter().map(|rule| &**rule).filter(keeps_rows_in);
    let protections = protecting.flat_map(|rule| &rule.selection.tables).chain(&source.except);
    let unmatched =
        protections.clone().find(|it| it.is_literal() && !known.clone().any(|name| it.matches(name)));
    let found = review.tables.iter().filter_map(|reviewed| {
        let table = catalog.table(reviewed.oid)?;
        let record =
            review.accepted_schema.tables.iter().find(|it| it.oid == table.oid && it.name == table.name)?;
        let history = History::of(table, record, accepted);
        // With no state, only its columns show that a table has made way for a new one of its name.
        let is_twin = |other: &&Table| {
            other.columns.iter().map(|it| &it.name).eq(table.columns.iter().map(|it| &it.name))
        };
        let mut twins = catalog.tables.iter().filter(|it| accepted.is_none() && is_twin(it));
        let lost =
            |twin: &Table| protections.clone().find(|it| it.matches(&twin.name) && !it.matches(&table.name));
        let possible_protection =
            unmatched.or_else(|| twins.find_map(lost)).filter(|_| !request.selection.names(&table.name));
        let is_outside_subset = !review.subset.tables.is_empty()
            && review.subset.table(table.oid).is_none()
            && !request.selection.names(&table.name);
        let has_state = accepted.is_some();
        let finder =
            GapFinder { table, history, copier, baseline, has_state, possible_protection, is_outside_subset };
        let mut gaps = finder.find(&reviewed.fates, source);
        let is_wanted = wanted.as_ref().is_none_or(|wanted| wanted.iter().any(|it| it.oid == table.oid));
        if !is_wanted || table.from_extension && !source.names(&table.name) {
            gaps.ignore();
        }
        Some((with_references(table, catalog, &config.rule_config.rules), gaps))
    });
    Ok(found.unzip())
}

/// With its `[[references]]` among its foreign keys, since they bind the masks alike.
fn with_references(table: &Table, catalog: &CatalogSnapshot, rules: &Rules) -> Table {
    let columns = |table: &Table, end: &ReferenceEnd| -> Option<Vec<_>> {
        let find = |pattern: &ColumnPattern| table.columns.iter().find(|it| pattern.matches(&it.name));
        end.columns.iter().map(|pattern| Some(find(pattern)?.name.clone())).collect()
    };
    let own = rules.references.iter().filter(|it| it.from.table.matches(&table.name));
    let keys = own.filter_map(|reference| {
        let target = catalog.tables.iter().find(|it| reference.to.table.matches(&it.name))?;
        Some(ForeignKey {
            name: reference.from.text.clone(),
            columns: columns(table, &reference.from)?,
            target: target.oid,
            target_columns: columns(target, &reference.to)?,
        })
    });
    Table { foreign_keys: table.foreign_keys.iter().cloned().chain(keys).collect(), ..table.clone() }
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
        tables.iter().zip(gaps).zip(fates).filter(|((_, it), _)| it.protection.is_none() && !it.is_omitted)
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
