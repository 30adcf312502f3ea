//! A sink's end of its queue, which can join the stretches of the stream that are waiting into one.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use walmask_core::diagnostic::Result;
use walmask_core::event::Audience;
use walmask_mask::Masked;

use super::pace::Pace;
use crate::pipeline::stages::item::{Delivered, Step};

pub struct Inlet {
    queue: Receiver<Delivered>,
    /// Taken from the queue, to see whether they could be joined.
    next: VecDeque<Delivered>,
    pub pace: Pace,
}

impl Inlet {
    pub fn new(queue: Receiver<Delivered>) -> Self {
        Self { queue, next: VecDeque::new(), pace: Pace::default() }
    }

    pub fn take(&mut self, within: Duration) -> Result<Delivered, RecvTimeoutError> {
        self.next.pop_front().map_or_else(|| self.queue.recv_timeout(within), Ok)
    }

    /// Adds the waiting items to this one.
    pub fn join(&mut self, first: &mut Delivered, audience: &Audience) -> Result<()> {
        self.next.extend(self.queue.try_iter());
        let stretches = std::iter::once(&*first).chain(&self.next).map_while(|item| match &item.step {
            Step::Stream(progress) => Some((item.batches.open(audience).ok()?, progress.position)),
            _ => None,
        });
        let joined =
            if self.next.is_empty() { 0 } else { self.pace.joinable(stretches, Masked::has_shape_of) };
        if joined == 0 {
            return Ok(());
        }
        let batches = Arc::make_mut(&mut first.batches).open_mut(audience)?;
        let mut places: HashMap<_, _> =
            batches.iter().map(|batch| batch.relation.name.clone()).zip(0..).collect();
        for item in self.next.drain(..joined) {
            for batch in item.batches.open(audience)? {
                let place = *places.entry(batch.relation.name.clone()).or_insert(batches.len());
                match batches.get_mut(place) {
                    Some(earlier) => earlier.append(batch),
                    None => batches.push(batch.clone()),
                }
            }
            first.step = item.step;
        }
        Ok(())
    }
}
