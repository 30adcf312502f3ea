//! A sink's end of its queue, which can join the stretches of the stream that are waiting into one.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use walmask_mask::Masked;

use crate::pipeline::stages::item::{Delivered, Step};

/// How long a sink should take for what is joined. It can neither commit nor stop meanwhile.
const JOINED_TIME: Duration = Duration::from_millis(500);
/// Joining copies the rows.
const JOINED_BYTES: usize = 8 << 20;

pub struct Inlet {
    queue: Receiver<Delivered>,
    /// Taken from the queue, to see whether they could be joined.
    next: VecDeque<Delivered>,
    /// How many changes the sink is known to take within [`JOINED_TIME`].
    most_changes: usize,
}

fn changes(batches: &[Masked]) -> usize {
    batches.iter().map(|batch| batch.changes.len()).sum()
}

impl Inlet {
    pub fn new(queue: Receiver<Delivered>) -> Self {
        Self { queue, next: VecDeque::new(), most_changes: 0 }
    }

    pub fn take(&mut self, within: Duration) -> Result<Delivered, RecvTimeoutError> {
        self.next.pop_front().map_or_else(|| self.queue.recv_timeout(within), Ok)
    }

    /// Notes how long the sink took for a stretch of the stream.
    pub fn note_pace(&mut self, batches: &[Masked], time: Duration) {
        let changes = changes(batches);
        let at_this_pace = (changes as f64 * JOINED_TIME.div_duration_f64(time)) as usize;
        self.most_changes = at_this_pace.min(self.most_changes.max(4 * changes));
    }

    /// Adds the waiting items to this one.
    pub fn join(&mut self, first: &mut Delivered) {
        self.next.extend(self.queue.try_iter());
        let joined = self.joinable(first);
        if joined == 0 {
            return;
        }
        let mut batches = Arc::unwrap_or_clone(std::mem::take(&mut first.batches));
        let mut places: HashMap<_, _> =
            batches.iter().map(|batch| batch.relation.name.clone()).zip(0..).collect();
        for item in self.next.drain(..joined) {
            for batch in &*item.batches {
                let place = *places.entry(batch.relation.name.clone()).or_insert(batches.len());
                match batches.get_mut(place) {
                    Some(earlier) => earlier.append(batch),
                    None => batches.push(batch.clone()),
                }
            }
            first.step = item.step;
        }
        first.batches = Arc::new(batches);
    }

    /// How many of the waiting items can follow this one. A table has one shape in all of them, and they end between
    /// two transactions if any does, so that the sink can commit there.
    fn joinable(&self, first: &Delivered) -> usize {
        let (mut shapes, mut count, mut bytes) = (HashMap::new(), 0, 0);
        let ends = [first].into_iter().chain(&self.next).map_while(|item| {
            let Step::Stream(progress) = &item.step else { return None };
            count += changes(&item.batches);
            bytes += item.batches.iter().map(|batch| batch.bytes()).sum::<usize>();
            let fits = item
                .batches
                .iter()
                .all(|batch| shapes.entry(&batch.relation.name).or_insert(batch).has_shape_of(batch));
            (fits && count <= self.most_changes && bytes <= JOINED_BYTES)
                .then_some(progress.position.is_between_transactions())
        });
        let ends: Vec<_> = ends.collect();
        ends.iter().rposition(|&is_between| is_between).unwrap_or(ends.len().saturating_sub(1))
    }
}
