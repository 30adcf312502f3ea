//! Preflight for `run` and `check`.

use walmask_core::diagnostic::{Code, Diagnostic, Result, Severity, merge_by_audience};
use walmask_core::event::TableName;
use walmask_core::policy::AcceptedSchema;
use walmask_postgres::source::CatalogSnapshot;
use walmask_postgres::source::connection::{Connection, System};
use walmask_postgres::source::publication::Publication;
use walmask_postgres::source::synchronous::no_standby_warning;
use walmask_sink::postgres::ReplicaPlan;

use super::accepted::{forget_oids, load_precedents};
use super::continuity::SlotPlan;
use super::sinks::{InspectedSink, inspect_sinks};
use super::slot::{plan_slot, read_slot, sharing_problem};
use crate::audience::Masking;
use crate::error::internal;
use crate::masks;
use crate::preflight::review::Review;
use crate::preflight::review::inputs::Inputs;
use crate::preflight::review::publication::{publication_problems, unsharded_problem};
use crate::preflight::review::server::{server_problems, standby_warning};
use crate::source::Source;
use crate::state::{Printed, Resync, ShownColumns, SlotCheckpoint};

#[derive(Clone, Copy)]
pub struct RunRequest<'a> {
    pub(crate) starting: bool,
    pub(crate) accept_change: bool,
    /// Only the pipeline itself may stream from the slot, since a reader keeps all others out.
    pub(crate) may_read_slot: bool,
    /// If the run can go without a sink that is down, those that it does not look at.
    pub(crate) skipped_sinks: Option<&'a [usize]>,
    /// The resyncs that were accepted earlier, which a sink may not have heard of.
    pub(crate) claims: &'a [Resync],
    /// See [`Inputs`].
    pub(crate) faults: &'a [Diagnostic],
    /// By the number of the audience's history.
    pub(crate) retried: &'a [(u32, TableName)],
    pub(crate) may_suspend: bool,
    pub(crate) printed: Printed<'a>,
}

impl<'a> RunRequest<'a> {
    /// Asks what a start would find, also while a pipeline is running.
    pub fn dry_run(accept_change: bool, printed: Printed<'a>) -> Self {
        Self {
            starting: true,
            accept_change,
            may_read_slot: false,
            skipped_sinks: None,
            claims: &[],
            faults: &[],
            retried: &[],
            may_suspend: false,
            printed,
        }
    }
}

/// The plan of a sink that needs one to open, or else why it could not be inspected, unless it was skipped.
pub type SinkPlan = Result<Option<ReplicaPlan>, Option<Diagnostic>>;

pub struct RunPlan {
    pub catalog: CatalogSnapshot,
    /// For each audience. Their problems are among the plan's.
    pub reviews: Vec<Review>,
    /// All that were found, also those of the server, the slot and the sinks.
    pub problems: Vec<Diagnostic>,
    pub(crate) slot_checkpoint: Option<SlotCheckpoint>,
    pub(crate) resyncs: Vec<Resync>,
    pub(crate) sinks: Vec<SinkPlan>,
    /// `None` only where a problem is an error.
    pub(crate) replication: Option<(Connection, System, SlotPlan)>,
}

/// Checks the server, the rules, the publication, the slot, the sinks and the mapping store.
///
/// # Errors
/// Only if the source or the state cannot be read. All else that is wrong is among the plan's problems.
pub async fn for_run(source: &Source<'_>, audiences: &[Masking], request: RunRequest<'_>) -> Result<RunPlan> {
    let RunRequest {
        starting,
        accept_change,
        may_read_slot,
        skipped_sinks,
        claims,
        faults,
        retried,
        may_suspend,
        printed,
    } = request;
    let (config, server) = (source.config, &source.server);
    // A source that has turned into a standby under a run is in the middle of a failover.
    if !starting && server.standby && server.major_version < 16 {
        let message = "the source has become a standby, which cannot decode changes before Postgres 16";
        return Err(Diagnostic::error(
            Code::SourceUnreachable,
            message,
            "promote it, or point the URL at the primary",
        ));
    }
    let state = config.state();
    let resyncs = Resync::pending(&state)?;
    let (mut slot_checkpoint, mut accepted) = (None, Vec::new());
    for audience in audiences {
        let own;
        (slot_checkpoint, own) = audience.config.state().load_pipeline()?;
        accepted.push(own);
    }
    let mut problems = server_problems(server);
    let mut opened = None;
    if problems.is_empty() {
        let mut connection = source.replication().await?;
        let system = connection.identify().await?;
        if slot_checkpoint
            .as_ref()
            .is_some_and(|it| it.system_id != system.id || it.database != server.database)
        {
            accepted.iter_mut().flatten().for_each(forget_oids);
        }
        opened = Some(connection);
    }

    let known: Vec<_> = accepted.iter().flatten().collect();
    let catalog = CatalogSnapshot::take(&source.sql, server, &config.source, &known).await?;
    let mut notes = Vec::new();
    for (Masking { config, .. }, accepted) in audiences.iter().zip(&accepted) {
        let own = retried.iter().filter(|(history, _)| *history == config.recipients.history.number);
        let retried: Vec<_> = own.map(|(_, table)| table.clone()).collect();
        let precedents = load_precedents(source, config, accepted.as_ref(), false).await?;
        notes.push((ShownColumns::load(config), retried, precedents));
    }
    let all_inputs = audiences.iter().zip(&accepted).zip(&notes).map(
        |((audience, accepted), (shown, retried, precedents))| Inputs {
            precedents,
            resyncs: &resyncs,
            accept_change,
            starting,
            shown,
            faults,
            retried,
            may_suspend,
            ..Inputs::new(&audience.config, server, &audience.mask_registry, &catalog, accepted.as_ref())
        },
    );
    let all_inputs: Vec<_> = all_inputs.collect();
    // For what all audiences have in common.
    let inputs = *all_inputs.first().ok_or_else(|| internal("a config has no audience"))?;
    let mut reviews: Vec<_> = all_inputs.iter().map(|&inputs| Review::of(inputs)).collect();
    problems.extend(standby_warning(server));
    if server.lacks_synchronous_standby && slot_checkpoint.is_none() {
        // Creating the publication would wait for ever. A pipeline that has begun goes on, with the warning.
        problems.push(no_standby_warning().with_code(Code::UnsupportedServer).with_severity(Severity::Error));
    }
    problems.extend(publication_problems(inputs, &reviews));
    problems.extend(super::guard::problem(source, &catalog, starting).await?);
    if let Some(name) = config.unsharded_publication() {
        let unsharded = Publication::read(&source.sql, server, name, &config.source.slot).await?;
        problems.extend(unsharded_problem(inputs, name, unsharded.as_ref()));
    }

    // A running pipeline commits its sinks, saves the slot checkpoint and moves the slot, in that order. They are read in
    // the reverse order, and the WAL's end last, so that none seems to be ahead of what it follows.
    let slot = if opened.is_some() { Some(read_slot(source, slot_checkpoint.as_ref()).await) } else { None };
    let mut inspected = Vec::new();
    for (&inputs, review) in all_inputs.iter().zip(&reviews) {
        let own =
            inspect_sinks(source, inputs, review, (skipped_sinks.unwrap_or_default(), claims), &inspected)
                .await;
        inspected.extend(inputs.config.recipients.places.iter().zip(own).map(|(&place, it)| (place, it)));
    }
    inspected.sort_by_key(|(place, _)| *place);
    let inspected: Vec<_> = inspected.into_iter().map(|(_, it)| it).collect();
    let may_go_without = skipped_sinks.is_some() && inspected.iter().flatten().any(Result::is_ok);
    let (mut sink_problems, mut checkpoints) = (Vec::new(), Vec::new());
    let sinks = inspected.into_iter().map(|inspected| {
        checkpoints.push(inspected.iter().flatten().next().map(|sink| sink.checkpoint.clone()));
        match inspected.ok_or(None)? {
            Ok(InspectedSink { replica, mut problems, .. }) => {
                sink_problems.append(&mut problems);
                Ok(replica)
            }
            Err(problem) => {
                sink_problems
                    .extend((!may_go_without || !problem.code.is_transient()).then(|| problem.clone()));
                Err(Some(problem))
            }
        }
    });
    let sinks = sinks.collect();
    let mut replication = None;
    if let Some((connection, slot)) = opened.zip(slot) {
        let planned = async {
            let of_sink = |sink| audiences.iter().zip(&reviews).find(|(it, _)| it.sinks().contains(&sink));
            let accepted: Vec<&AcceptedSchema> = (0..config.sinks.len())
                .filter_map(of_sink)
                .map(|(_, review)| &*review.accepted_schema)
                .collect();
            plan_slot(source, inputs, &accepted, slot?, &checkpoints, connection, may_read_slot).await
        };
        replication = planned.await.map_err(|problem| problems.push(problem)).ok();
    }
    if let Some(problem) =
        replication.as_ref().and_then(|(.., plan)| sharing_problem(source, &catalog, *plan))
    {
        // These would advise altering the other pipeline's publication.
        reviews
            .iter_mut()
            .for_each(|review| review.problems.retain(|problem| problem.code != Code::TableLeftOut));
        problems.push(problem);
    }
    if config.rule_config.rules.need_mappings() && !resyncs.iter().any(|resync| resync.new_mappings) {
        problems.extend(masks::check_mappings(inputs.mask_registry).await.err());
    }
    problems.append(&mut sink_problems);
    let of_reviews = audiences.iter().zip(&mut reviews);
    problems.extend(merge_by_audience(
        of_reviews.map(|(it, review)| (it.audience(), std::mem::take(&mut review.problems))).collect(),
    ));
    problems.dedup();
    // A run that starts has them in its accepted schema.
    let is_refused = problems.iter().any(|it| it.is_error() && !it.code.is_transient());
    for inputs in all_inputs.iter().filter(|it| !it.is_first_review() && (is_refused || !may_read_slot)) {
        ShownColumns::add(inputs.config, &problems, printed);
    }
    Ok(RunPlan { catalog, reviews, problems, slot_checkpoint, resyncs, sinks, replication })
}
