//! `audit`: what each sink gets, what a sample of that holds, and what has run so far. It changes nothing, and no value
//! gets past [`scan`].
//!
//! ```text
//! sample ─▶ masker ─▶ exposure (what is still raw) ─▶ personal, repeats ─▶ report ─▶ page
//! ```

mod exposure;
mod history;
mod page;
mod parts;
mod personal;
mod repeats;
mod report;
mod sample;
mod scan;
mod substrings;

use std::collections::HashMap;

use history::History;
pub use page::Page;
pub use report::Verdict;
use report::{Finding, Report, SampleReport, SinkReport, TableReport};
use walmask_core::diagnostic::{Code, Diagnostic, Failure, Result};
use walmask_core::event::{Oid, Table};
use walmask_core::policy::TableStatus;
use walmask_engine::audience::Masking;
use walmask_engine::config::Config;
use walmask_engine::preflight::{self, AuditPlan, Review, ReviewedTable};
use walmask_engine::snapshot_subset::Sampler;
use walmask_engine::source::Source;
use walmask_engine::state::{Build, Entry};
use walmask_mask::Access;
use walmask_postgres::source::CatalogSnapshot;

use crate::console::redactor::Redactor;
use crate::discover::names::Entity;

#[derive(Clone, Copy)]
pub struct Request<'a> {
    /// As the config spells it. `None` is all of them.
    pub sink: Option<&'a str>,
    /// For each table.
    pub rows: usize,
    pub as_copy: bool,
}

/// # Errors
/// If the masks cannot be loaded, or the source or the state cannot be read.
pub async fn report(config: &Config, request: Request<'_>) -> Result<Report, Failure> {
    let audiences = Masking::load_all(config, Access::Rehearse)?;
    let source = &Source::connect(config).await?;
    let AuditPlan { command, catalog, reviews, mut problems } =
        preflight::for_audit(source, &audiences, request.as_copy).await?;
    problems.retain(|problem| request.sink.is_none_or(|sink| problem.affects_sink(sink)));
    let redactor = &Redactor::new(&config.rule_config.excerpts);
    let auditor = Auditor {
        source,
        catalog: &catalog,
        entities: personal::entities(&catalog.tables),
        redactor,
        request,
    };
    let (mut sinks, mut findings, mut errors) = (Vec::new(), Vec::new(), Vec::new());
    for (masking, review) in audiences.iter().zip(&reviews) {
        let wanted = masking.sinks().iter().copied();
        let wanted: Vec<_> =
            wanted.filter(|&it| request.sink.is_none_or(|name| config.sinks[it].name == name)).collect();
        if wanted.is_empty() {
            continue;
        }
        let samples = auditor.sample_all(masking, review).await?;
        for (table, sample) in &samples {
            let own =
                sample.findings.iter().map(|found| found.diagnostic(&table.name)).chain(sample.failure());
            errors.extend(own.map(|error| error.of_audience(masking.audience())));
        }
        for place in wanted {
            let sink = &config.sinks[place].name;
            for (table, sample) in &samples {
                let finding = |found: &_| Finding {
                    sink: sink.clone(),
                    table: table.name.to_string(),
                    found: Clone::clone(found),
                };
                findings.extend(sample.findings.iter().map(finding));
            }
            sinks.push((place, auditor.describe(place, masking, review, &samples)));
        }
    }
    sinks.sort_by_key(|(place, _)| *place);

    let has_gaps = errors.iter().any(|error| error.code == Code::NotSampled);
    let mistakes: Vec<_> = problems.iter().filter(|problem| is_mistake(problem)).cloned().collect();
    let verdict = Verdict::of(!findings.is_empty(), !mistakes.is_empty(), has_gaps);
    errors.extend(mistakes);
    problems.sort_by_key(|problem| !problem.is_error());
    Ok(Report {
        ok: verdict == Verdict::Clean,
        verdict,
        created_at: Entry::time_now(),
        build: Build::of(config, &audiences),
        config_files: config.rule_config.excerpts.iter().map(|it| it.file.clone()).collect(),
        source: source.endpoint.place(),
        command,
        shard: config.shard.map(|shard| shard.to_string()),
        sample_rows: request.rows,
        findings,
        sinks: sinks.into_iter().map(|(_, sink)| sink).collect(),
        problems: problems.iter().map(|problem| redactor.problem(problem)).collect(),
        history: History::read(&config.state(), request.sink),
        errors,
    })
}

/// Whether the rules do not fit the database. What only this role lacks does not change what would leave.
fn is_mistake(problem: &Diagnostic) -> bool {
    problem.is_error() && !is_harmless(problem.code) && !is_of_this_role(problem.code)
}

/// What only a stream needs does not change what would leave, and neither does a change that awaits `--accept-change`.
fn is_harmless(code: Code) -> bool {
    use Code::{
        IdentityNotDeterministic, IdentityOmitted, IdentityReads, NoReplicaIdentity, PartitionIdentity,
        RulesChanged,
    };
    matches!(
        code,
        NoReplicaIdentity
            | PartitionIdentity
            | IdentityOmitted
            | IdentityNotDeterministic
            | IdentityReads
            | RulesChanged
    )
}

/// The pipeline's role may have the privileges that this one lacks.
fn is_of_this_role(code: Code) -> bool {
    matches!(code, Code::MissingPrivilege | Code::RowSecurity)
}

struct Auditor<'a> {
    source: &'a Source<'a>,
    catalog: &'a CatalogSnapshot,
    entities: HashMap<Oid, Entity>,
    redactor: &'a Redactor,
    request: Request<'a>,
}

impl<'a> Auditor<'a> {
    /// Has an entry for each table of the review that is this shard's.
    async fn sample_all(&self, masking: &Masking, review: &Review) -> Result<Vec<(&'a Table, SampleReport)>> {
        let is_sound = |table: &ReviewedTable| table.errors.iter().copied().all(is_harmless);
        let narrowed =
            review.tables.iter().filter(|it| is_sound(it) && review.subset.table(it.oid).is_some());
        let narrowed: Vec<_> = narrowed.filter_map(|it| self.catalog.table(it.oid)).collect();
        let (mut samples, mut subset) = (Vec::new(), Err(outside_subset()));
        if !narrowed.is_empty() {
            subset = Sampler::open(self.source, self.catalog, review, &narrowed).await;
        }
        for reviewed in &review.tables {
            let Some(table) = self.catalog.table(reviewed.oid).filter(|it| masking.config.owns(&it.name))
            else {
                continue;
            };
            let is_left_out = matches!(&reviewed.status, TableStatus::Waiting(why) if !why.iter().all(|it| is_of_this_role(it.code)));
            let sample = match &reviewed.masker {
                _ if is_left_out || !reviewed.fates.iter().any(|fate| fate.leaves()) => {
                    SampleReport::nothing_leaves()
                }
                None => SampleReport::failed(table, &refused_mask()),
                Some(masker) => {
                    let row_filter = self.catalog.row_filter(table.oid);
                    let rows = self.request.rows;
                    let drawn = match &subset {
                        _ if !masker.plan.is_narrowed => {
                            sample::draw(&self.source.sql, table, masker, row_filter, rows).await?
                        }
                        _ if !is_sound(reviewed) => Err(outside_subset()),
                        Ok(subset) => sample::first_of(subset, table, masker, rows).await,
                        Err(cause) => Err(cause.clone()),
                    };
                    let entity = self.entities.get(&table.oid).copied().unwrap_or(Entity::Unknown);
                    let scanned = drawn.and_then(|sample| scan::scan(sample, masker, entity));
                    scanned
                        .unwrap_or_else(|cause| SampleReport::failed(table, &self.redactor.problem(&cause)))
                }
            };
            samples.push((table, sample));
        }
        Ok(samples)
    }

    fn describe(
        &self,
        place: usize,
        masking: &Masking,
        review: &Review,
        samples: &[(&Table, SampleReport)],
    ) -> SinkReport {
        let config = self.source.config;
        let (sink, spell) = (&config.sinks[place], |text: &str| self.redactor.as_written(text));
        let reviewed: HashMap<_, _> = review.tables.iter().map(|it| (it.oid, it)).collect();
        let tables = samples.iter().filter_map(|(table, sample)| {
            let coverage = preflight::TableCoverage::new(
                table,
                reviewed.get(&table.oid)?,
                std::slice::from_ref(sink),
                &spell,
            );
            let is_published_in_part = self.catalog.row_filter(table.oid).is_some();
            Some(TableReport::new(
                coverage,
                (&review.subset, table.oid),
                is_published_in_part,
                sample.clone(),
            ))
        });
        SinkReport {
            name: sink.name.clone(),
            kind: sink.type_name(),
            destination: sink.destination(),
            own_key: config.has_own_key(place),
            key_fingerprint: masking.mask_registry.keyring.fingerprint("the key, for an audit"),
            watermark: sink.watermark.as_ref().map(|watermark| watermark.recipient.clone()),
            tables: tables.collect(),
        }
    }
}

fn refused_mask() -> Diagnostic {
    Diagnostic::error(
        Code::MaskRefused,
        "one of its masks cannot be used",
        "solve the table's other problems",
    )
}

fn outside_subset() -> Diagnostic {
    Diagnostic::error(Code::NotSampled, "its subset cannot be worked out", "solve preflight's problems")
}
