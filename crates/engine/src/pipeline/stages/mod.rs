//! The masking threads, the sinks' threads, and the queues between them.
//!
//! An item gets its room in each sink's queue before it is masked. So no thread waits for a sink, and a sink that is
//! set aside holds nothing that the others need.

mod addressed;
mod gate;
pub mod item;
mod masking;
mod outlet;
mod thread;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::mpsc::channel;
use std::time::Duration;

use futures_util::future::join_all;
pub use gate::Gate;
use item::{Cost, Raw, Report, Step, Unmasked};
pub use masking::InProgress;
use masking::MaskingPool;
pub use outlet::SinkThread;
use outlet::{LEAST_ITEM_BYTES, Outlet, QUEUED_BYTES};
pub use thread::{Busy, Thread};
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::{Instant, sleep, timeout};
use walmask_core::diagnostic::{Code, Diagnostic, Failure, Result};
use walmask_core::event::Audience;
use walmask_io::failpoint::{self, Point};
use walmask_postgres::stall;

use super::sink_driver::SinkDriver;
use super::supervisor::SinkId;
use crate::config::Config;
use crate::observe::Metrics;

/// A sink is set aside once it has kept the stream from the others for this long, without the stream ever catching up.
const LONGEST_HOLD_UP: Duration = Duration::from_secs(2);
/// Or a backfill, in one step. Setting it aside then has the source read twice.
const LONGEST_BACKFILL_HOLD_UP: Duration = Duration::from_secs(5);
const WATCH_INTERVAL: Duration = Duration::from_millis(100);

pub struct Stages {
    gates: RefCell<BTreeMap<Audience, Rc<Gate>>>,
    queue: mpsc::UnboundedSender<Unmasked>,
    outlets: RefCell<BTreeMap<SinkId, Rc<Outlet>>>,
    /// How many chunks may be on their way to a sink.
    chunks: usize,
    /// Whether a sink may keep it waiting for any time. No slot holds WAL for a `copy`, which must start again if a
    /// sink is missing.
    is_patient: bool,
    masking: InProgress,
    masking_threads: Vec<Thread>,
    reporter: mpsc::UnboundedSender<Report>,
    reports: Mutex<mpsc::UnboundedReceiver<Report>>,
}

/// Which of a sink's room an item takes.
#[derive(Clone)]
pub enum Priority {
    Stream,
    /// The stages note in the cost how long the chunk takes them.
    Chunk(Cost),
}

impl Stages {
    pub fn start(config: &Config, metrics: &Arc<Metrics>, is_patient: bool) -> Result<Self> {
        let ((queue, unmasked), (reporter, reports)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let pool = Arc::new(MaskingPool::new(unmasked, metrics.clone()));
        let masking = pool.in_progress();
        let masking_threads = std::iter::repeat_n(pool, config.masking_threads).map(|pool| {
            let reporter = reporter.clone();
            Thread::spawn(
                "mask",
                move || pool.work(),
                move |error| drop(reporter.send(Report::MaskingFailed(error))),
            )
        });
        Ok(Self {
            masking_threads: masking_threads.collect::<Result<_>>()?,
            gates: RefCell::default(),
            queue,
            outlets: RefCell::default(),
            chunks: config.masking_threads.min(3) + 1,
            is_patient,
            masking,
            reporter,
            reports: Mutex::new(reports),
        })
    }

    /// `done` gets the driver on the sink's thread, once it has taken every item.
    pub fn add_sink(
        &self,
        mut driver: SinkDriver,
        done: impl FnOnce(SinkDriver) + Send + 'static,
    ) -> Result<SinkThread> {
        let (sink, name, at_work) = (driver.id, driver.name.clone(), driver.at_work());
        let detects_stalls = driver.capabilities.detects_stalls;
        let ((queue, inlet), busy) = (channel(), Busy::default());
        let (own_busy, reporter, on_error) = (busy.clone(), self.reporter.clone(), self.reporter.clone());
        let work = move || driver.run(inlet, &own_busy, &reporter).map(|()| done(driver));
        let thread =
            Thread::spawn(&name, work, move |cause| drop(on_error.send(Report::SinkLeft { sink, cause })))?;
        let thread = SinkThread { name, thread, busy, detects_stalls };
        let [room, chunk_room] = [QUEUED_BYTES, self.chunks].map(|permits| Arc::new(Semaphore::new(permits)));
        let outlet = Outlet {
            queue,
            room,
            chunk_room,
            at_work,
            held_up: <_>::default(),
            awaited_until: <_>::default(),
            thread: thread.clone(),
        };
        self.outlets.borrow_mut().insert(sink, Rc::new(outlet));
        Ok(thread)
    }

    /// Keeps a sink from being set aside as slow for this long.
    pub fn wait_for(&self, sink: SinkId, time: Duration) {
        let until = Some(Instant::now() + time);
        self.outlets.borrow().get(&sink).into_iter().for_each(|outlet| outlet.awaited_until.set(until));
    }

    pub fn gate(&self, audience: &Audience) -> Rc<Gate> {
        self.gates.borrow_mut().entry(audience.clone()).or_default().clone()
    }

    pub fn sinks(&self) -> Vec<SinkId> {
        self.outlets.borrow().keys().copied().collect()
    }

    /// Whether the masks and every sink keep up with the stream.
    pub fn want_more(&self) -> bool {
        self.outlets.borrow().values().all(|outlet| outlet.wants_more())
    }

    pub fn masking(&self) -> InProgress {
        self.masking.clone()
    }

    /// Has one audience's batches masked, and each sink take its step. Waits while a sink's queue is full. Cancelling it sends
    /// nothing.
    pub async fn send(&self, batches: Vec<Raw>, steps: Vec<(SinkId, Step)>, priority: Priority) {
        if let Some((masker, _)) = batches.first() {
            failpoint::reach(Point::Read);
            if matches!(priority, Priority::Stream) {
                self.gate(&masker.audience).wait().await;
            }
        }
        let bytes = batches.iter().map(|(_, batch)| batch.bytes()).sum::<usize>();
        let is_latest = steps.iter().any(|(_, step)| matches!(step, Step::Stream(it) if it.is_latest));
        let mut recipients = Vec::with_capacity(steps.len());
        for (sink, step) in steps {
            let Some(outlet) = self.outlets.borrow().get(&sink).cloned() else { continue };
            if is_latest {
                outlet.held_up.take();
            }
            let room = self.wait_for_room(sink, &outlet, bytes, &priority).await;
            recipients.extend(room.map(|room| (sink, (outlet.queue.clone(), step, room))));
        }
        // A sink that has left meanwhile may have missed an earlier item.
        recipients.retain(|(sink, _)| self.outlets.borrow().contains_key(sink));
        let recipients: Vec<_> = recipients.into_iter().map(|(_, recipient)| recipient).collect();
        let cost = if let Priority::Chunk(cost) = priority { cost } else { Cost::default() };
        let has_sinks = !self.outlets.borrow().is_empty();
        if !has_sinks
            || !recipients.is_empty() && self.queue.send(Unmasked { batches, recipients, cost }).is_err()
        {
            // A report says why, and ends the caller.
            std::future::pending::<()>().await;
        }
    }

    /// Gives `None` if the sink leaves meanwhile.
    async fn wait_for_room(
        &self,
        sink: SinkId,
        outlet: &Outlet,
        bytes: usize,
        priority: &Priority,
    ) -> Option<OwnedSemaphorePermit> {
        let (room, permits) = match priority {
            Priority::Stream => (&outlet.room, bytes.clamp(LEAST_ITEM_BYTES, QUEUED_BYTES) as u32),
            Priority::Chunk(_) => (&outlet.chunk_room, 1),
        };
        if let Ok(room) = room.clone().try_acquire_many_owned(permits) {
            return Some(room);
        }
        let mut acquiring = std::pin::pin!(room.clone().acquire_many_owned(permits));
        let (mut working_at, mut items) = (Instant::now(), outlet.thread.busy.items());
        loop {
            let began = Instant::now();
            let acquired = timeout(WATCH_INTERVAL, &mut acquiring).await;
            let others = || self.outlets.borrow().iter().any(|(id, it)| *id != sink && it.wants_more());
            let holds_others_up = !self.is_patient && outlet.awaited_until.get() < Some(began) && others();
            let is_too_slow = match priority {
                Priority::Stream if holds_others_up => {
                    outlet.held_up.update(|held_up| held_up + began.elapsed());
                    outlet.held_up.get() > LONGEST_HOLD_UP
                }
                Priority::Stream => false,
                Priority::Chunk(_) => {
                    holds_others_up && outlet.thread.busy.elapsed() > LONGEST_BACKFILL_HOLD_UP
                }
            };
            let has_taken_any = std::mem::replace(&mut items, outlet.thread.busy.items()) != items;
            if self.is_patient || has_taken_any || outlet.is_at_work() {
                working_at = Instant::now();
            }
            if is_too_slow {
                self.remove(sink, outlet.thread.too_slow());
            } else if acquired.is_err() && working_at.elapsed() > stall() {
                let (name, seconds) = (&outlet.thread.name, stall().as_secs());
                let message = format!("cannot hand rows to sink {name}: no answer in {seconds} s");
                self.remove(
                    sink,
                    Diagnostic::error(Code::Stalled, message, "check its disk, reader and locks"),
                );
            }
            if let Ok(acquired) = acquired {
                return acquired.ok();
            }
        }
    }

    /// Sends the sink no more items, and reports that.
    pub fn remove(&self, sink: SinkId, cause: Diagnostic) {
        if self.close(sink) {
            let _ = self.reporter.send(Report::SinkLeft { sink, cause });
        }
    }

    fn close(&self, sink: SinkId) -> bool {
        let outlet = self.outlets.borrow_mut().remove(&sink);
        outlet.inspect(|outlet| [&outlet.room, &outlet.chunk_room].iter().for_each(|it| it.close())).is_some()
    }

    /// A sink may be reported to have left twice: for being slow, and then for an error.
    pub async fn next_report(&self) -> Report {
        let mut reports = self.reports.lock().await;
        loop {
            tokio::select! {
                Some(report) = reports.recv() => {
                    if let Report::SinkLeft { sink, .. } = &report {
                        self.close(*sink);
                    }
                    return report;
                }
                () = sleep(stall() / 60), if !self.is_patient => {
                    let stalls: Vec<_> = self.outlets.borrow().iter().map(|(id, it)| (*id, it.thread.stall())).collect();
                    stalls.into_iter().for_each(|(sink, stall)| stall.into_iter().for_each(|it| self.remove(sink, it)));
                }
            }
        }
    }

    /// Resolves with the first error of any stage.
    pub async fn failure(&self) -> Diagnostic {
        loop {
            if let Report::SinkLeft { cause, .. } | Report::MaskingFailed(cause) = self.next_report().await {
                return cause;
            }
        }
    }

    /// Lets the threads end once they have taken what is on its way. Gives the masking threads.
    pub fn close_all(self) -> Vec<Thread> {
        self.masking_threads
    }
}

/// Waits for the threads, and gives the errors of those that failed.
pub async fn join(threads: impl IntoIterator<Item = Thread>) -> Result<(), Failure> {
    let results = join_all(threads.into_iter().map(async |thread| thread.ended().await)).await;
    Failure::check(results.into_iter().filter_map(Result::err).collect()).map(drop)
}
