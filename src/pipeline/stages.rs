//! The masking thread, the sinks' threads, and the queues between them.

use std::cell::Cell;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, mpsc};

use super::driver::Driver;
use super::ledgers::Ledgers;
use super::watchdog::{Busy, Watchdog};
use super::{Halt, internal};
use crate::config::Config;
use crate::diagnostic::{Failure, Printable, Result};
use crate::event::{Batch, Lsn, Op, Origin, Position, Relation};
use crate::failpoint::{self, Point};
use crate::mask::{Draft, Masked, Masker};
use crate::observe::{Metrics, observe_repeatedly};
use crate::postgres::within_stall;
use crate::sink::Sink;
use crate::state::{Receipt, SinkReceipt};

const MASK_QUEUE: usize = 2;
/// Enough to keep reading while a sink syncs.
const SINK_QUEUE: usize = 16;
/// The most raw bytes in all queues together, which ordinary batches never reach. A larger row travels alone.
const QUEUED_BYTES: usize = 32 << 20;

pub enum Item<B> {
    /// The tables that are about to be copied, each with the `copies` of its reset.
    Copies(Vec<(Arc<Relation>, Vec<Option<u64>>)>),
    /// A table's copy begins, for the sinks that have a number in `copies`.
    Reset {
        relation: Arc<Relation>,
        origin: Origin,
        copies: Vec<Option<u64>>,
    },
    /// Rows of the copy in progress, or else the stream up to and including `through`.
    Rows {
        batches: Vec<B>,
        through: Option<Position>,
    },
    Copied {
        table: String,
        at: Lsn,
    },
}

type Raw = (Arc<Masker>, Batch);

/// An item, and its share of [`QUEUED_BYTES`], which is free again once the last sink has taken it.
pub struct Parcel<B> {
    pub item: Item<B>,
    room: OwnedSemaphorePermit,
}

/// What each sink has committed in this attempt, in the order of the config.
#[derive(Clone)]
pub struct Progress(Arc<Mutex<Vec<(String, SinkReceipt)>>>);

impl Progress {
    pub fn lock(&self) -> MutexGuard<'_, Vec<(String, SinkReceipt)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Every sink holds all that committed before this place. That is true of a sink inside a transaction too,
    /// since its position names the start of that transaction's commit.
    pub fn lowest(&self) -> Lsn {
        self.lock().iter().map(|(_, sink)| sink.position.lsn).min().unwrap_or_default()
    }

    pub fn add_to(&self, receipt: &mut Receipt) {
        for (name, sink) in self.lock().iter() {
            receipt.sinks.entry(name.clone()).or_default().add(sink.clone());
        }
    }
}

pub struct Stages {
    queue: mpsc::Sender<Parcel<Raw>>,
    room: Arc<Semaphore>,
    watchdog: Watchdog,
    threads: Vec<JoinHandle<Result<()>>>,
    ended: Arc<Notify>,
    progress: Progress,
    patient_until: Cell<Option<Lsn>>,
}

/// Signals the end of a thread, also of one that panics.
struct EndSignal(Arc<Notify>);

impl Drop for EndSignal {
    fn drop(&mut self) {
        self.0.notify_one();
    }
}

impl Stages {
    pub fn start(
        config: &Config,
        sinks: Vec<Option<Box<dyn Sink>>>,
        ledgers: &Ledgers,
        metrics: &Arc<Metrics>,
    ) -> Result<Self> {
        let receipts = config.sinks.iter().zip(&ledgers.0).map(|(sink, ledger)| {
            (sink.name.clone(), SinkReceipt { position: ledger.position, ..SinkReceipt::default() })
        });
        let (queue, unmasked) = mpsc::channel(MASK_QUEUE);
        let progress = Progress(Arc::new(Mutex::new(receipts.collect())));
        let mut stages = Self {
            queue,
            room: Arc::new(Semaphore::new(QUEUED_BYTES)),
            watchdog: Watchdog::default(),
            threads: Vec::new(),
            ended: Arc::default(),
            progress,
            patient_until: Cell::new(None),
        };

        let mut outlets = Vec::new();
        for (index, (sink, ledger)) in sinks.into_iter().zip(&ledgers.0).enumerate() {
            // A sink that sits this attempt out keeps its position, and so holds the slot.
            let Some(sink) = sink else { continue };
            let (outlet, inlet) = sync_channel(SINK_QUEUE);
            let (name, busy) = (&config.sinks[index].name, Busy::default());
            // A target may take any time over one statement, so its sink asks the server whether it is at work.
            if config.sinks[index].postgres().is_none() {
                stages.watchdog.watch(name, busy.clone());
            }
            let latency = metrics.commit_to_sink.with_label_values(&[name]);
            let driver = Driver::new(sink, ledger.clone(), index, stages.progress(), latency);
            stages.spawn(name, move || driver.run(&inlet, &busy))?;
            outlets.push(outlet);
        }
        let metrics = metrics.clone();
        stages.spawn("mask", move || mask_all(unmasked, &outlets, &metrics))?;
        Ok(stages)
    }

    fn spawn(&mut self, name: &str, work: impl FnOnce() -> Result<()> + Send + 'static) -> Result<()> {
        let signal = EndSignal(self.ended.clone());
        let thread = thread::Builder::new().name(name.to_owned()).spawn(move || {
            let _signal = signal;
            work()
        });
        self.threads.push(thread.map_err(|error| internal(&format!("cannot start a thread: {error}")))?);
        Ok(())
    }

    pub fn progress(&self) -> Progress {
        self.progress.clone()
    }

    pub fn watchdog(&self) -> Watchdog {
        self.watchdog.clone()
    }

    /// Lifts the stall limit until the sinks have committed past `lsn`. Emptying a large table and building
    /// its indexes take long, and starting again would only repeat them.
    pub fn be_patient_until(&self, lsn: Lsn) {
        self.patient_until.set(Some(lsn));
    }

    /// Whether the sinks would commit their copies if the stream ended at `lsn`.
    pub fn may_end_at(&self, lsn: Lsn) -> bool {
        self.patient_until.get().is_none_or(|copied_at| lsn >= copied_at)
    }

    fn is_patient(&self) -> bool {
        self.patient_until.get().is_some_and(|lsn| self.progress.lowest() <= lsn)
    }

    /// Waits while the queues are full.
    pub async fn send(&self, item: Item<Raw>) -> Result<(), Halt> {
        let batches = if let Item::Rows { batches, .. } = &item { &batches[..] } else { &[] };
        if !batches.is_empty() {
            failpoint::reach(Point::Read);
        }
        let columns = batches.iter().flat_map(|(_, batch)| &batch.columns);
        let bytes = columns.map(|column| column.view().data.len()).sum::<usize>().min(QUEUED_BYTES);
        let wait_for_room = async || {
            let room = self.room.clone().acquire_many_owned(bytes as u32).await.ok()?;
            Some((self.queue.reserve().await.ok()?, room))
        };
        loop {
            match within_stall("hand rows to the sinks", wait_for_room()).await {
                Ok(Some((place, room))) => {
                    place.send(Parcel { item, room });
                    return Ok(());
                }
                // A stage has failed, and `finish` will say why.
                Ok(None) => return Err(Halt::Restart),
                Err(_) if self.is_patient() => {}
                Err(stall) => {
                    return Err(stall.with_remedy("check the sinks' disks, readers and locks").into());
                }
            }
        }
    }

    /// Resolves when a stage has failed.
    pub async fn broken(&self) {
        self.ended.notified().await;
    }

    /// Lets the sinks commit what is on its way, and gives the errors of the stages that failed.
    pub async fn finish(self) -> Result<(), Failure> {
        let Self { queue, threads, .. } = self;
        drop(queue);
        let crashed = || internal("a thread of the pipeline crashed");
        let join = move || {
            threads.into_iter().filter_map(|it| it.join().unwrap_or_else(|_| Err(crashed())).err()).collect()
        };
        Failure::check(tokio::task::spawn_blocking(join).await.map_err(|_| crashed())?).map(drop)
    }
}

fn mask_all(
    mut unmasked: mpsc::Receiver<Parcel<Raw>>,
    outlets: &[SyncSender<Arc<Parcel<Masked>>>],
    metrics: &Metrics,
) -> Result<()> {
    while let Some(Parcel { item, room }) = unmasked.blocking_recv() {
        let item = match item {
            Item::Reset { relation, origin, copies } => Item::Reset { relation, origin, copies },
            Item::Copied { table, at } => Item::Copied { table, at },
            Item::Copies(tables) => Item::Copies(tables),
            Item::Rows { batches, through } => {
                let drafts = batches.into_iter().map(|(masker, batch)| mask(&masker, batch, metrics));
                let masked = drafts.collect::<Result<Vec<_>>>()?.into_iter().map(Draft::finish);
                Item::Rows { batches: masked.collect::<Result<_>>()?, through }
            }
        };
        let parcel = Arc::new(Parcel { item, room });
        if outlets.iter().any(|outlet| outlet.send(parcel.clone()).is_err()) {
            break;
        }
    }
    Ok(())
}

fn mask(masker: &Masker, batch: Batch, metrics: &Metrics) -> Result<Draft> {
    let table = masker.plan.table.to_string();
    let events = batch.changes.len();
    let started = Instant::now();
    let masked = masker.draft(batch, |cost| {
        metrics.mask_seconds.with_label_values(&[&table, cost.mask]).inc_by(cost.time.as_secs_f64());
        metrics.mask_values.with_label_values(&[&table, cost.mask]).inc_by(cost.values as u64);
    })?;
    let overhead = started.elapsed().as_secs_f64() / events as f64;
    observe_repeatedly(&metrics.event_overhead.with_label_values(&[&table]), [(overhead, events)]);

    let mut counts = [0; Op::ALL.len()];
    masked.changes.iter().for_each(|change| counts[change.op as usize] += 1);
    for (op, count) in Op::ALL.into_iter().zip(counts).filter(|(_, count)| *count > 0) {
        metrics.events.with_label_values(&[&table, op.letter()]).inc_by(count);
    }
    failpoint::reach(Point::Masked);
    tracing::trace!("masked {events} events of {}", Printable(&table));
    Ok(masked)
}
