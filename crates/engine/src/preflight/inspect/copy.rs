//! Preflight for `copy` and `check --copy`.

use std::collections::HashSet;
use std::sync::Arc;

use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::TableName;
use walmask_core::policy::TableStatus;
use walmask_mask::MaskRegistry;
use walmask_postgres::source::CatalogSnapshot;
use walmask_sink::postgres::ReplicaPlan;
use walmask_sink::{CopyRole, ExistingData, SinkCheckpoint};

use super::accepted::{identify_database, load_for_copy};
use super::sinks::inspect_sinks;
use crate::masks;
use crate::preflight::review::Review;
use crate::preflight::review::copy::increments;
use crate::preflight::review::copy::loads::LoadPlanner;
use crate::preflight::review::copy::old_rows::{left_behind, settle_changed_rules};
use crate::preflight::review::copy::planned_table::{PlannedTable, planned_tables};
use crate::preflight::review::inputs::Inputs;
use crate::source::Source;
use crate::state::{AuditTrail, Command, ShownColumns, StateDir};

#[derive(Clone, Copy)]
pub struct CopyRequest<'a> {
    pub(crate) role: CopyRole,
    pub(crate) accept_change: bool,
    /// Whether to go without the high-water marks of incremental tables.
    pub(crate) full: bool,
    /// That of the job which asks. With one, a sink's commit that was cut short is finished first.
    pub(crate) epoch: Option<&'a str>,
}

impl CopyRequest<'_> {
    /// Asks what a copy would find before its snapshot.
    pub fn dry_run(accept_change: bool) -> Self {
        Self { role: CopyRole::Alone, accept_change, full: false, epoch: None }
    }
}

pub struct CopyPlan {
    pub catalog: CatalogSnapshot,
    /// Its problems are all that were found. The rest holds only if none is an error.
    pub review: Review,
    /// Identifies the server and the database.
    pub(crate) origin: String,
    pub(crate) is_first: bool,
    /// Those that others refer to come first.
    pub(crate) tables: Vec<PlannedTable>,
    /// For each sink, as is the next.
    pub(crate) checkpoints: Vec<SinkCheckpoint>,
    pub(crate) replicas: Vec<Option<ReplicaPlan>>,
}

impl CopyPlan {
    /// The former names of the tables that are dropped, or are among those `copied` under a new one.
    pub(crate) fn superseded(&self, copied: &[PlannedTable]) -> Vec<TableName> {
        let is_left_out = |oid| {
            self.catalog.listed.iter().any(|it| it.oid == oid)
                && copied.iter().all(|planned| planned.table.oid != oid)
        };
        let records = self.review.accepted_schema.tables.iter();
        records.filter(|it| !it.is_active() && !is_left_out(it.oid)).map(|it| it.name.clone()).collect()
    }
}

/// Checks the rules, the sinks, the incremental tables and the mapping store, and plans what each sink gets.
///
/// # Errors
/// Only if the source or the state cannot be read. All else that is wrong is among the review's problems.
pub async fn for_copy(
    source: &Source<'_>,
    mask_registry: &MaskRegistry,
    request: CopyRequest<'_>,
) -> Result<CopyPlan> {
    let CopyRequest { role, accept_change, full, epoch } = request;
    let (config, origin) = (source.config, identify_database(source).await?);
    let state = StateDir::new(&config.state_dir);
    let accepted = load_for_copy(&state, &origin)?;
    let accepted_schema = accepted.as_ref().cloned().unwrap_or_default();
    let catalog = CatalogSnapshot::take(&source.sql, &source.server, &config.source, &[&accepted_schema])
        .await?
        .for_copy();
    let inputs = Inputs {
        accept_change,
        starting: true,
        is_copy: true,
        shown: &ShownColumns::load(&state),
        ..Inputs::new(config, &source.server, mask_registry, &catalog, accepted.as_ref())
    };
    let mut review = Review::of(inputs);
    let mut problems = std::mem::take(&mut review.problems);
    // A table stays active while its changed rules are in question, even if they omit every column.
    for record in
        Arc::make_mut(&mut review.accepted_schema).tables.iter_mut().filter(|record| record.is_active())
    {
        if record.live_columns().all(|it| it.fate.is_some_and(|fate| !fate.leaves())) {
            record.status = TableStatus::Unused;
        }
    }
    let replicas: Vec<_> = match role {
        CopyRole::Shard(_) => config.sinks.iter().map(|_| None).collect(),
        _ => {
            let inspected =
                inspect_sinks(source, inputs, &review, (&[], &[]), &[]).await.into_iter().flatten();
            let replicas = inspected.map(|inspected| {
                let mut sink = inspected.map_err(|problem| problems.push(problem)).ok()?;
                problems.append(&mut sink.problems);
                sink.replica
            });
            replicas.collect()
        }
    };

    let mut tables = planned_tables(&catalog, &review);
    problems.extend(increments::assign(config, &catalog, &mut tables));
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
            keyring: &mask_registry.keyring,
            database: &origin,
        };
        for planned in &mut tables {
            let is_done = epoch == Some(&planner.existing_data.checkpoint.epoch);
            let load = (!is_done).then(|| planner.choose(planned, &mut problems));
            planned.loads.push(load);
        }
        checkpoints.push(planner.existing_data.checkpoint);
    }
    problems = settle_changed_rules(problems, &tables);
    problems.extend(left_behind(&accepted_schema, &review.accepted_schema, &tables, &checkpoints));
    if config.rule_config.rules.need_mappings() {
        problems.extend(masks::check_mappings(mask_registry).await.err());
        problems.extend(lost_mappings(&state, &tables));
    }
    if accepted.is_some() && epoch.is_none() {
        ShownColumns::add(&state, &problems);
    }
    let is_final = epoch.is_some() && !matches!(role, CopyRole::Shard(_));
    if accept_change && is_final && !problems.iter().any(Diagnostic::is_error) {
        AuditTrail::accept(config, Command::Copy, accepted.as_ref(), &review.accepted_schema)?;
    }
    let mut seen = HashSet::new();
    review.problems = problems.into_iter().filter(|problem| seen.insert(problem.clone())).collect();
    Ok(CopyPlan { is_first: accepted.is_none(), catalog, review, origin, tables, checkpoints, replicas })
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
