//! Finds the rows that were missed by copies which went by a column's value alone, without transaction ids. The cursor
//! does not tell which rows those are, but a Postgres target can be asked which keys it lacks.

use std::sync::Arc;

use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::{Batch, quote_identifier};
use walmask_mask::{MaskRegistry, Masker};
use walmask_postgres::quote_literal;
use walmask_postgres::source::snapshot::Snapshot;
use walmask_sink::postgres::KeyLookup;
use walmask_sink::settings::PostgresSettings;

use super::keys::{is_masked_alike, key_masker, target_key};
use super::passes::Pass;
use crate::config::Config;
use crate::error::internal;
use crate::preflight::{AudiencePlan, PlannedTable, entry_with_deletes};

/// A target that lacks more has most likely been pruned on purpose.
const MOST_LACKING: usize = 10_000;

/// Adds them to their pass, since the other sinks with that cursor had the same copies. It may give warnings.
pub async fn find(
    config: &Config,
    plan: &AudiencePlan,
    passes: &mut [Pass<'_>],
    snapshot: &Snapshot,
    mask_registry: &MaskRegistry,
) -> Result<Vec<Diagnostic>> {
    let mut warnings = Vec::new();
    for Pass { planned, sinks, selection, .. } in passes {
        let Some(selection) = selection else { continue };
        let Some(doubtful) = selection.doubtful.take() else { continue };
        // Other people may have deleted rows from a target that takes upserts.
        let target = config.sinks.iter().enumerate().find_map(|(index, sink)| {
            let replica = plan.replicas[index].as_ref().filter(|it| sinks[index] && !it.settings().upsert)?;
            let key = target_key(planned, sink, replica)?;
            let then = &plan.checkpoints[index].cursors.get(&planned.table.name.to_string())?.basis;
            let now = &planned.loads[index].as_ref()?.basis;
            is_masked_alike(planned, &key, then, now).then_some((replica.settings(), key))
        });
        let Some((settings, key)) = target else { continue };
        let keys = Arc::new(key_masker(planned, &key, mask_registry)?);
        let lacking = lacking_rows((planned, &doubtful), &keys, settings, snapshot).await?;
        if lacking.len() > MOST_LACKING {
            warnings.push(too_many(planned, &settings.name));
        } else if !lacking.is_empty() {
            let columns: Vec<_> = keys.input.fields.iter().map(|it| quote_identifier(&it.name)).collect();
            let (columns, lacking) = (columns.join(", "), lacking.join(", "));
            selection.add(&format!("{doubtful} and concat_ws(',', {columns}) = any(array[{lacking}])"));
        }
    }
    Ok(warnings)
}

/// Gives a literal for each, and stops soon after there are too many.
async fn lacking_rows(
    (planned, doubtful): (&PlannedTable, &str),
    keys: &Arc<Masker>,
    settings: &PostgresSettings,
    snapshot: &Snapshot,
) -> Result<Vec<String>> {
    let lookup = KeyLookup::open(settings, &keys.output).await?;
    let filter = format!("({}) and {doubtful}", planned.row_filter.as_deref().unwrap_or("true"));
    let mut reader = snapshot.read(&planned.table, &keys.input, Some(&filter), None).await?;
    let mut lacking = Vec::new();
    while lacking.len() <= MOST_LACKING
        && let Some(batch) = reader.next_batch().await?
    {
        let (literals, keys) = (literals(&batch), keys.clone());
        let masked = tokio::task::spawn_blocking(move || keys.mask(batch, |_| {})).await;
        let ordinals = lookup.lacking(&masked.map_err(|_| internal("a mask crashed"))??).await?;
        let found = literals.into_iter().filter(|(ordinal, _)| ordinals.contains(ordinal));
        lacking.extend(found.map(|(_, literal)| literal));
    }
    Ok(lacking)
}

/// Each row's ordinal, and its raw values as `concat_ws` joins them.
fn literals(batch: &Batch) -> Vec<(u64, String)> {
    let literal = |row| {
        let values: Vec<_> = batch.columns.iter().filter_map(|column| column.get(row).text()).collect();
        quote_literal(&values.join(","))
    };
    batch.changes.iter().enumerate().map(|(row, it)| (it.origin.position.ordinal, literal(row))).collect()
}

fn too_many(planned: &PlannedTable, sink: &str) -> Diagnostic {
    let name = &planned.table.name;
    let message = format!("sink {sink} lacks more than {MOST_LACKING} rows of {name} below its high mark");
    let remedy = format!("unless they were deleted on purpose, set {}", entry_with_deletes(planned, true));
    Diagnostic::warning(Code::IncrementalUnfit, message, remedy).in_table(name)
}
