//! The thread that reads compacted topics, and names their stale keys.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::SyncSender;

use rdkafka::Message as _;
use walmask_core::diagnostic::{Code, Diagnostic, Result};

use super::stale_keys::{Claim, RUN_LENGTH, StaleKeys};
use crate::kafka::compaction::Compaction;
use crate::kafka::generations::{Generation, STAMP_HEADER};
use crate::kafka::publisher::ID_HEADER;
use crate::kafka::reader::{Partition, header};

const BATCH_BYTES: usize = 64 << 10;

/// For one table.
pub struct Task {
    pub generation: Generation,
    /// Whether the sink sends no other table to its topic.
    pub has_own_topic: bool,
}

pub enum Finding {
    /// Each with its partition and the offset of its last message.
    Stale { topic: String, keys: Vec<((i32, i64), Vec<u8>)> },
    /// The next findings are those of the next task.
    End,
}

pub struct Scan {
    pub compaction: Compaction,
    pub state_dir: PathBuf,
    pub findings: SyncSender<Result<Finding>>,
    pub is_wanted: Arc<AtomicBool>,
}

impl Scan {
    pub fn run(&self, tasks: &[Task]) {
        let scanned = self.compaction.reader.topics().and_then(|topics| {
            tasks.iter().try_for_each(|task| {
                let table = &task.generation.table;
                for (topic, partitions) in self.compaction.topics_of(table, &topics)? {
                    self.scan(task, topic, *partitions).map_err(|problem| problem.in_table(table))?;
                }
                self.report(Finding::End)
            })
        });
        scanned.unwrap_or_else(|problem| drop(self.findings.send(Err(problem))));
    }

    fn is_wanted(&self) -> bool {
        self.is_wanted.load(Ordering::Relaxed)
    }

    fn go_on(&self) -> Result<()> {
        let ended = || Diagnostic::error(Code::Internal, "the sink has closed", "nothing to do");
        self.is_wanted().then_some(()).ok_or_else(ended)
    }

    fn report(&self, finding: Finding) -> Result<()> {
        let _ = self.findings.send(Ok(finding));
        self.go_on()
    }

    /// It reads the topic twice, so that its temporary file holds only digests of keys.
    fn scan(&self, task: &Task, topic: &str, partitions: i32) -> Result<()> {
        let (reader, generation) = (&self.compaction.reader, &task.generation);
        let label = &self.compaction.topic.label(&generation.table);
        let unsorted =
            |error: io::Error| Diagnostic::io(Code::StateUnusable, "sort keys in", &self.state_dir, &error);
        let (mut keys, mut ends) =
            (StaleKeys::new(&self.state_dir, RUN_LENGTH, task.has_own_topic), Vec::new());
        for number in 0..partitions {
            let partition = Partition { topic, label, number };
            let offsets = reader.offsets(partition, &|| self.is_wanted())?;
            ends.push(offsets.end);
            reader.read(partition, offsets, |message| {
                let Some(key) = message.key() else { return Ok(()) };
                let claim = message.payload().map_or(Claim::Tombstone, |_| {
                    Claim::of(header(message, STAMP_HEADER), header(message, ID_HEADER).is_some(), generation)
                });
                keys.add((number, message.offset()), key, claim).map_err(unsorted).and(self.go_on())
            })?;
        }
        let (mut places, mut keys, mut bytes) = (keys.finish().map_err(unsorted)?, Vec::new(), 0);
        while let Some((number, first)) = places.first() {
            let end = ends[number as usize];
            reader.read(Partition { topic, label, number }, first..end, |message| {
                let (place, key) = ((number, message.offset()), message.key().unwrap_or_default());
                if places.pass(place).map_err(unsorted)? {
                    bytes += key.len() + size_of::<(i64, i64, Vec<u8>)>();
                    keys.push((place, key.to_vec()));
                }
                if bytes < BATCH_BYTES {
                    return self.go_on();
                }
                bytes = 0;
                self.report(Finding::Stale { topic: topic.to_owned(), keys: std::mem::take(&mut keys) })
            })?;
            // Compaction may have taken the last ones meanwhile.
            places.pass((number, end)).map_err(unsorted)?;
        }
        self.report(Finding::Stale { topic: topic.to_owned(), keys })
    }
}
