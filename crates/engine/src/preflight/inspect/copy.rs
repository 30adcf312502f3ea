//! Preflight for `copy` and `check --copy`.

use std::collections::HashMap;
use std::sync::Arc;

use walmask_core::diagnostic::{Code, Diagnostic, Result, merge_by_audience};
use walmask_core::event::TableName;
use walmask_core::policy::{AcceptedSchema, TableStatus};
use walmask_postgres::source::CatalogSnapshot;
use walmask_sink::postgres::ReplicaPlan;
use walmask_sink::{CopyRole, ExistingData, SinkCheckpoint};

use super::accepted::{identify_database, load_for_copy, load_precedents};
use super::sinks::inspect_sinks;
use crate::audience::Masking;
use crate::masks;
use crate::preflight::review::Review;
use crate::preflight::review::copy::increments;
use crate::preflight::review::copy::loads::LoadPlanner;
use crate::preflight::review::copy::old_rows::{left_behind, settle_changed_rules};
use crate::preflight::review::copy::planned_table::{PlannedTable, planned_tables};
use crate::preflight::review::copy::subsets::changed_subsets;
use crate::preflight::review::inputs::Inputs;
use crate::source::Source;
use crate::state::{AuditTrail, Command, Printed, ShownColumns, StateDir};

#[derive(Clone, Copy)]
pub struct CopyRequest<'a> {
    pub(crate) role: CopyRole,
    pub(crate) accept_change: bool,
    /// Whether to go without the high-water marks of incremental tables.
    pub(crate) full: bool,
    /// That of the job which asks. With one, a sink's commit that was cut short is finished first.
    pub(crate) epoch: Option<&'a str>,
    pub(crate) printed: Printed<'a>,
}

impl<'a> CopyRequest<'a> {
    /// Asks what a copy would find before its snapshot.
    pub fn dry_run(accept_change: bool, printed: Printed<'a>) -> Self {
        Self { role: CopyRole::Alone, accept_change, full: false, epoch: None, printed }
    }
}

pub struct CopyPlan {
    pub catalog: CatalogSnapshot,
    /// For each audience. Their problems are among the plan's.
    pub reviews: Vec<Review>,
    /// All that were found. The rest holds only if none is an error.
    pub problems: Vec<Diagnostic>,
    /// Identifies the server and the database.
    pub(crate) origin: String,
    pub(crate) audiences: Vec<AudiencePlan>,
}

/// What one audience gets. Its sinks are numbered among themselves.
pub(crate) struct AudiencePlan {
    pub is_first: bool,
    /// Those that others refer to come first.
    pub tables: Vec<PlannedTable>,
    /// The former names of the tables that are dropped, or are copied under a new one.
    pub superseded: Vec<TableName>,
    /// For each sink, as is the next.
    pub checkpoints: Vec<SinkCheckpoint>,
    pub replicas: Vec<Option<ReplicaPlan>>,
}

/// Checks the rules, the sinks, the incremental tables and the mapping store, and plans what each sink gets.
///
/// # Errors
/// Only if the source or the state cannot be read. All else that is wrong is among the plan's problems.
pub async fn for_copy(
    source: &Source<'_>,
    audiences: &[Masking],
    request: CopyRequest<'_>,
) -> Result<CopyPlan> {
    let origin = identify_database(source).await?;
    let accepted = audiences.iter().map(|it| load_for_copy(&it.config.state(), &origin));
    let accepted = accepted.collect::<Result<Vec<_>>>()?;
    let known: Vec<_> = accepted.iter().flatten().collect();
    let catalog = source.catalog(true, &known).await?;

    let (mut reviews, mut plans, mut problems, mut inspected) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    let mut with_a_past = Vec::new();
    for (Masking { config, mask_registry }, accepted) in audiences.iter().zip(&accepted) {
        let inputs = Inputs {
            precedents: &load_precedents(source, config, accepted.as_ref(), true).await?,
            accept_change: request.accept_change,
            starting: true,
            is_copy: true,
            shown: &ShownColumns::load(config),
            ..Inputs::new(config, &source.server, mask_registry, &catalog, accepted.as_ref())
        };
        let mut review = Review::of(inputs);
        let mut own = std::mem::take(&mut review.problems);
        retire_omitted_tables(&mut review);
        if !matches!(request.role, CopyRole::Shard(_)) {
            let sinks = inspect_sinks(source, inputs, &review, (&[], &[]), &inspected).await;
            for sink in sinks.iter().flatten() {
                own.extend(
                    sink.as_ref().map_or_else(|problem| vec![problem.clone()], |it| it.problems.clone()),
                );
            }
            inspected.extend(config.recipients.places.iter().copied().zip(sinks));
        }
        plans.push(plan_audience(source, (inputs, &review), (request, &origin), &mut own).await);
        with_a_past.extend((!inputs.is_first_review()).then_some(config));
        reviews.push(review);
        problems.push((&config.recipients.audience, own));
    }
    // Until here each sink's plan was needed to find a later sink that writes to the same tables.
    let mut replicas: HashMap<_, _> =
        inspected.into_iter().filter_map(|(place, sink)| Some((place, sink?.ok()?.replica?))).collect();
    for (plan, audience) in plans.iter_mut().zip(audiences) {
        plan.replicas = audience.sinks().iter().map(|place| replicas.remove(place)).collect();
    }
    let mut problems = merge_by_audience(problems);
    if request.epoch.is_none() {
        with_a_past.into_iter().for_each(|config| ShownColumns::add(config, &problems, request.printed));
    }
    if let Some(audience) = audiences.iter().find(|it| it.config.rule_config.rules.need_mappings()) {
        problems.extend(masks::check_mappings(&audience.mask_registry).await.err());
    }
    let is_final = request.epoch.is_some() && !matches!(request.role, CopyRole::Shard(_));
    if request.accept_change && is_final && !problems.iter().any(Diagnostic::is_error) {
        for ((audience, before), review) in audiences.iter().zip(&accepted).zip(&reviews) {
            AuditTrail::accept(&audience.config, Command::Copy, before.as_ref(), &review.accepted_schema)?;
        }
    }
    Ok(CopyPlan { catalog, reviews, problems, origin, audiences: plans })
}

/// A table stays active while its changed rules are in question, even if they omit every column.
fn retire_omitted_tables(review: &mut Review) {
    for record in Arc::make_mut(&mut review.accepted_schema).tables.iter_mut().filter(|it| it.is_active()) {
        if record.live_columns().all(|it| it.fate.is_some_and(|fate| !fate.leaves())) {
            record.status = TableStatus::Unused;
        }
    }
}

/// The plan has no replicas yet.
async fn plan_audience(
    source: &Source<'_>,
    (inputs, review): (Inputs<'_>, &Review),
    (request, origin): (CopyRequest<'_>, &str),
    problems: &mut Vec<Diagnostic>,
) -> AudiencePlan {
    let CopyRequest { role, accept_change, full, epoch, .. } = request;
    let Inputs { config, catalog, accepted, .. } = inputs;
    let mut tables = planned_tables(catalog, review);
    problems.extend(increments::assign(config, catalog, &mut tables));
    let names: Vec<_> = tables.iter().map(|planned| planned.table.name.clone()).collect();
    let mut checkpoints = Vec::new();
    for settings in &config.sinks {
        if epoch.is_some() && !matches!(role, CopyRole::Shard(_)) {
            // What keeps it from being finished shows again below, or as the sink opens.
            let _ = walmask_sink::finish_commit(settings, source.context()).await;
        }
        let existing_data =
            walmask_sink::existing_data(settings, source.context(), &names).await.unwrap_or_else(|problem| {
                // Inspecting the sink has most likely said so already.
                problems.extend((!problems.iter().any(|it| it.code == problem.code)).then_some(problem));
                ExistingData { checkpoint: SinkCheckpoint::default(), filled: <_>::default() }
            });
        let planner = LoadPlanner {
            sink: settings,
            existing_data,
            mode: config.copy.mode,
            accept_change,
            full,
            keyring: &inputs.mask_registry.keyring,
            database: origin,
        };
        for planned in &mut tables {
            let is_done = epoch == Some(&planner.existing_data.checkpoint.epoch);
            let load = (!is_done).then(|| planner.choose(planned, problems));
            planned.loads.push(load);
        }
        checkpoints.push(planner.existing_data.checkpoint);
    }
    *problems = settle_changed_rules(std::mem::take(problems), &tables);
    let nothing = AcceptedSchema::default();
    let before = accepted.unwrap_or(&nothing);
    problems.extend(changed_subsets(before, review, &tables, accept_change));
    problems.extend(left_behind(before, &review.accepted_schema, &tables, &checkpoints));
    problems.extend(lost_mappings(&config.state(), &tables));
    let superseded = superseded(catalog, review, &tables);
    AudiencePlan { is_first: accepted.is_none(), tables, superseded, checkpoints, replicas: Vec::new() }
}

fn superseded(catalog: &CatalogSnapshot, review: &Review, copied: &[PlannedTable]) -> Vec<TableName> {
    let is_left_out = |oid| {
        let exists = catalog.listed.iter().any(|it| it.oid == oid) || catalog.views().any(|it| it.oid == oid);
        exists && copied.iter().all(|planned| planned.table.oid != oid)
    };
    let records = review.accepted_schema.tables.iter();
    records.filter(|it| !it.is_active() && !is_left_out(it.oid)).map(|it| it.name.clone()).collect()
}

fn lost_mappings(state: &StateDir, tables: &[PlannedTable]) -> Option<Diagnostic> {
    let planned = tables.iter().find(|planned| planned.masker.has_guarantee() && planned.adds_to_rows())?;
    let message = format!(
        "a sink has rows of {}, but the state has no mapping store, so their results would change",
        planned.table.name
    );
    let remedy = "restore the state directory, or copy afresh with mode = \"replace\" and --full";
    (!state.mapping_store().has_store()).then(|| Diagnostic::error(Code::MappingsUnusable, message, remedy))
}
