//! Masks items on several threads, and hands them to the sinks in the order in which they came.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use tokio::sync::mpsc::UnboundedReceiver;
use walmask_core::diagnostic::{Printable, Result};
use walmask_core::event::{Batch, TableName};
use walmask_io::failpoint::{self, Point};
use walmask_mask::{Draft, Masker};

use super::addressed::Addressed;
use super::item::{Delivered, Raw, Unmasked};
use crate::observe::Metrics;

pub struct MaskingPool {
    /// With the number of the next item.
    unmasked: Mutex<(UnboundedReceiver<Unmasked>, u64)>,
    /// The number of the item that leaves next, or `None` once no more may.
    turn: Mutex<Option<u64>>,
    turned: Condvar,
    metrics: Arc<Metrics>,
    in_progress: InProgress,
}

/// The table of each batch that is being masked, by its item's number.
#[derive(Clone, Default)]
pub struct InProgress(Arc<Mutex<BTreeMap<u64, Arc<Masker>>>>);

impl InProgress {
    pub fn earliest(&self) -> Option<TableName> {
        lock(&self.0).values().next().map(|masker| masker.plan.table.clone())
    }

    fn during<T>(&self, item: u64, masker: &Arc<Masker>, work: impl FnOnce() -> T) -> T {
        lock(&self.0).insert(item, masker.clone());
        let result = work();
        lock(&self.0).remove(&item);
        result
    }
}

/// An item's place in the order. Dropped without being passed on, as in a panic, it lets no later item leave.
struct Ticket<'a> {
    masking: &'a MaskingPool,
    number: u64,
    has_passed: bool,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Ticket<'_> {
    /// Waits until all earlier items have left. Gives `false` if one never will.
    fn wait_for_turn(&self) -> bool {
        let is_waiting = |turn: &mut Option<u64>| turn.is_some_and(|turn| turn != self.number);
        let turn = self.masking.turned.wait_while(lock(&self.masking.turn), is_waiting);
        turn.unwrap_or_else(PoisonError::into_inner).is_some()
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        let mut turn = lock(&self.masking.turn);
        *turn = turn.and(self.has_passed.then_some(self.number + 1));
        self.masking.turned.notify_all();
    }
}

impl MaskingPool {
    pub fn new(unmasked: UnboundedReceiver<Unmasked>, metrics: Arc<Metrics>) -> Self {
        let (unmasked, turn) = (Mutex::new((unmasked, 0)), Mutex::new(Some(0)));
        Self { unmasked, turn, turned: Condvar::new(), metrics, in_progress: InProgress::default() }
    }

    pub fn in_progress(&self) -> InProgress {
        self.in_progress.clone()
    }

    /// One thread's part. Only the earliest item that fails gives its error, after all before it have left.
    pub fn work(&self) -> Result<()> {
        while let Some((Unmasked { batches, recipients, cost }, mut ticket)) = self.next() {
            // Which original gets which result under a guarantee depends on the order.
            let is_ordered = batches.iter().any(|(masker, _)| masker.has_guarantee());
            if is_ordered && !ticket.wait_for_turn() {
                break;
            }
            let has_rows = recipients.iter().any(|(_, step, _)| step.has_rows());
            let began = Instant::now();
            let masked = self.mask_item(ticket.number, batches);
            cost.note(began.elapsed());
            if !ticket.wait_for_turn() {
                break;
            }
            let batches = Arc::new(masked.map_err(|it| if has_rows { it.in_snapshot() } else { it })?);
            for (queue, step, _room) in recipients {
                // A sink that has failed has said so itself.
                let _ = queue.send(Delivered { batches: batches.clone(), step, cost: cost.clone(), _room });
            }
            ticket.has_passed = true;
        }
        Ok(())
    }

    fn next(&self) -> Option<(Unmasked, Ticket<'_>)> {
        let (unmasked, number) = &mut *lock(&self.unmasked);
        let item = unmasked.blocking_recv()?;
        *number += 1;
        Some((item, Ticket { masking: self, number: *number - 1, has_passed: false }))
    }

    fn mask_item(&self, number: u64, batches: Vec<Raw>) -> Result<Addressed> {
        let drafts = batches.into_iter().map(|(masker, batch)| {
            let draft = self.in_progress.during(number, &masker, || mask(&masker, batch, &self.metrics));
            Ok((draft.map_err(|error| error.of_audience(&masker.audience))?, masker))
        });
        let mut masked = Addressed::default();
        for (draft, masker) in drafts.collect::<Result<Vec<_>>>()? {
            masked.push(&masker, draft.finish()?)?;
        }
        Ok(masked)
    }
}

fn mask(masker: &Masker, batch: Batch, metrics: &Metrics) -> Result<Draft> {
    let table = masker.plan.table.to_string();
    let events = batch.changes.len();
    let started = masker.clock();
    let masked = masker.draft(batch, |cost| {
        metrics
            .by_table
            .update_masking(&table, |it| it.count_mask(cost.mask, cost.time.as_secs_f64(), cost.values));
    })?;
    let overhead = masker.clock().saturating_sub(started).as_secs_f64();
    metrics.by_table.update_masking(&table, |masking| {
        masking.count_overhead(overhead, events);
        masked.changes.iter().for_each(|change| masking.events[change.op as usize] += 1);
    });
    failpoint::reach(Point::Masked);
    tracing::trace!("masked {events} events of {}", Printable(&table));
    Ok(masked)
}
