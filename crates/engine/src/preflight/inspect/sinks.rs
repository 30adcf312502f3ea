//! Has each sink checked by its own crate: that it can be reached, and that it can take the rows.

use std::collections::{BTreeSet, HashMap};

use walmask_core::diagnostic::Result;
use walmask_core::event::TableName;
use walmask_sink::Command;
pub use walmask_sink::InspectedSink;
use walmask_sink::postgres::{DeliveredTable, Upstream};

use crate::preflight::review::Review;
use crate::preflight::review::inputs::Inputs;
use crate::source::Source;
use crate::state::Resync;

/// For each sink of the audience, with `None` for those that are `skipped`.
pub async fn inspect_sinks(
    source: &Source<'_>,
    inputs: Inputs<'_>,
    review: &Review,
    (skipped, claims): (&[usize], &[Resync]),
    // Those of other audiences, by their places.
    earlier: &[(usize, Option<Result<InspectedSink>>)],
) -> Vec<Option<Result<InspectedSink>>> {
    let (delivered, mut sinks) =
        (delivered_tables(inputs, review, claims), Vec::<Option<Result<InspectedSink>>>::new());
    for &sink in &inputs.config.recipients.places {
        let mut inspected = if skipped.contains(&sink) {
            None
        } else {
            Some(inspect(source, inputs, sink, &delivered).await)
        };
        if let Some(Ok(InspectedSink { replica: Some(replica), problems, .. })) = &mut inspected {
            let others = earlier.iter().map(|(_, it)| it).chain(&sinks);
            let mut others = others.flatten().flatten().filter_map(|other| other.replica.as_ref());
            problems.splice(..0, others.find_map(|other| replica.clash(other, &delivered)));
        }
        sinks.push(inspected);
    }
    sinks
}

/// `claims` are resyncs that were accepted earlier, which the sink may not have heard of. The plan may be for `only`
/// some tables.
///
/// # Errors
/// If the sink cannot be read.
pub async fn inspect_sink(
    source: &Source<'_>,
    inputs: Inputs<'_>,
    review: &Review,
    sink: usize,
    (claims, only): (&[Resync], Option<&BTreeSet<TableName>>),
) -> Result<InspectedSink> {
    let mut delivered = delivered_tables(inputs, review, claims);
    delivered
        .iter_mut()
        .for_each(|it| it.is_planned = only.is_some_and(|only| !only.contains(&it.table.name)));
    inspect(source, inputs, sink, &delivered).await
}

async fn inspect(
    source: &Source<'_>,
    inputs: Inputs<'_>,
    sink: usize,
    delivered: &[DeliveredTable<'_>],
) -> Result<InspectedSink> {
    let (settings, context) = (&source.config.sinks[sink], source.context());
    let command = if inputs.is_copy { Command::Copy } else { Command::Run };
    let upstream = Upstream {
        settings: &source.config.source,
        sql: &source.sql,
        keyring: &inputs.mask_registry.keyring,
        owns: &|table| source.config.owns(table),
    };
    let delivered = delivered.iter().filter(|it| !it.record.is_suspended_in(&settings.name));
    let (job, delivered): (_, Vec<_>) = ((command, source.config.copy.mode), delivered.cloned().collect());
    let inspected = walmask_sink::inspect(settings, context, job, upstream, &delivered).await;
    let mut inspected = inspected.map_err(|problem| problem.of_sink(&settings.name))?;
    inspected.problems = inspected.problems.into_iter().map(|it| it.of_sink(&settings.name)).collect();
    Ok(inspected)
}

fn delivered_tables<'a>(
    inputs: Inputs<'a>,
    review: &'a Review,
    claims: &[Resync],
) -> Vec<DeliveredTable<'a>> {
    let catalog = inputs.catalog;
    let records: HashMap<_, _> =
        review.accepted_schema.tables.iter().filter(|it| it.is_active()).map(|it| (it.oid, it)).collect();
    let delivered = review.tables.iter().filter_map(|reviewed| {
        let masker = reviewed.masker.as_ref()?;
        // A subset leaves no row behind that refers to one which it drops.
        let filtered = !masker.plan.is_narrowed
            && (!masker.plan.filters.is_empty() || catalog.row_filter(reviewed.oid).is_some());
        let (table, record) = (catalog.table(reviewed.oid)?, records.get(&reviewed.oid)?);
        // A copy has its own rule for a table that has rows.
        let is_asked = |sink: &&str| {
            inputs.is_copy
                || inputs.resyncs.iter().chain(claims).any(|resync| resync.covers(&table.name, sink))
        };
        let resynced_for = inputs.config.sinks.iter().map(|sink| &*sink.name).filter(is_asked).collect();
        Some(DeliveredTable {
            table,
            masker,
            record,
            filtered,
            resynced_for,
            is_first_run: inputs.is_copy || inputs.accepted.is_none(),
            is_planned: false,
        })
    });
    delivered.collect()
}
