//! A sink's end of its queue, which can give several stretches of the stream at once.

use std::collections::{HashMap, VecDeque};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use crate::pipeline::stages::item::{Delivered, Step};

/// Under half of what a queue holds, so that it fills again while the sink works.
const MOST_JOINED: usize = 8;

pub struct Inlet {
    queue: Receiver<Delivered>,
    /// Taken from the queue, to see whether they could be joined.
    next: VecDeque<Delivered>,
}

impl Inlet {
    pub fn new(queue: Receiver<Delivered>) -> Self {
        Self { queue, next: VecDeque::new() }
    }

    pub fn take(&mut self, within: Duration) -> Result<Delivered, RecvTimeoutError> {
        self.next.pop_front().map_or_else(|| self.queue.recv_timeout(within), Ok)
    }

    /// The items that are waiting and can be written together with this one. A table has one shape in all of them, and
    /// they end between two transactions if any does, so that the sink can commit there.
    pub fn take_joined(&mut self, first: &Delivered) -> Vec<Delivered> {
        self.next.extend(self.queue.try_iter().take((MOST_JOINED - 1).saturating_sub(self.next.len())));
        let mut shapes = HashMap::new();
        let ends = [first].into_iter().chain(&self.next).map_while(|item| {
            let Step::Stream(progress) = &item.step else { return None };
            let mut relations = item.batches.iter().map(|batch| &batch.relation);
            let fits =
                relations.all(|relation| *shapes.entry(&relation.name).or_insert(relation) == relation);
            fits.then_some(progress.position.is_between_transactions())
        });
        let ends: Vec<_> = ends.collect();
        let others = ends.iter().rposition(|&is_between| is_between).unwrap_or(ends.len().saturating_sub(1));
        self.next.drain(..others).collect()
    }
}
