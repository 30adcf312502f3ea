//! Reads and masks a suspended table without delivering it. A backfill that failed halfway would leave some sinks with
//! a part of the table, where they now have all of it as it was.

use std::rc::Rc;
use std::sync::Arc;

use tokio::time::Instant;
use walmask_core::diagnostic::Result;
use walmask_core::event::{Batch, Oid};
use walmask_mask::Masker;
use walmask_postgres::source::chunk::Wanted;
use walmask_postgres::source::key_order::Key;

use super::table_plan::TablePlan;
use crate::error::internal;
use crate::pipeline::context::Context;
use crate::pipeline::schema_tracker::Schema;

const CHUNK_ROWS: u64 = 8192;

/// Reads the rows after `sound_through`, and moves that on as they pass.
pub async fn rehearse(
    context: &Context<'_>,
    schema: &Rc<Schema>,
    table: Oid,
    sound_through: &mut Option<Key>,
) -> Result<()> {
    let masker = schema.review.tables.iter().find(|it| it.oid == table).and_then(|it| it.masker.clone());
    // A guarantee would store results for rows that never leave, and rows outside a subset need not pass at all.
    let Some((table, masker)) =
        schema.catalog.table(table).zip(masker.filter(|it| !it.has_guarantee() && !it.plan.is_narrowed))
    else {
        return Ok(());
    };
    let (plan, readers) =
        (TablePlan::of(schema.clone(), table.clone(), masker, context.tracker).await?, &context.readers);
    let Some((order, fields)) = &plan.key else {
        let (snapshot, _) = readers.connect().await?.into_snapshot(table, plan.paths.clone()).await?;
        let mut reader = snapshot.read(table, &plan.masker.input, plan.read().row_filter, None).await?;
        while let Some(batch) = reader.next_batch().await? {
            mask(&plan.masker, vec![batch]).await?;
        }
        return Ok(());
    };
    let memory = tokio::sync::Semaphore::new(readers.range_bytes());
    let mut idle = None;
    loop {
        let (reading, began) = (readers.reading(&memory, false).await, Instant::now());
        let reader = match idle.take() {
            Some(reader) => reader,
            None => readers.connect().await?,
        };
        let (rows, bytes) = (CHUNK_ROWS.min(readers.most_rows()), readers.range_bytes());
        let wanted =
            Wanted::Range { after: sound_through.as_ref(), up_to: None, rows, bytes, in_disk_order: false };
        let moment = reader.begin_chunk(table, order).await?;
        let chunk = reader.read((moment, &[]), plan.read(), (order, fields), wanted).await?;
        readers.note_read(chunk.batches.iter().map(|batch| batch.changes.len() as u64).sum(), began);
        drop(reading);
        idle = Some(reader).filter(|_| !chunk.was_cut_short);
        mask(&plan.masker, chunk.batches).await?;
        *sound_through = chunk.ends_at;
        if sound_through.is_none() {
            return Ok(());
        }
    }
}

async fn mask(masker: &Arc<Masker>, batches: Vec<Batch>) -> Result<()> {
    let masker = masker.clone();
    let mask = move || batches.into_iter().try_for_each(|batch| masker.mask(batch, |_| {}).map(drop));
    tokio::task::spawn_blocking(mask).await.map_err(|_| internal("masking failed"))?
}
