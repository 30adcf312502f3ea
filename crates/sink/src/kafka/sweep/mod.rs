//! Sends a tombstone for each key that a compacted topic still has from before a backfill or a truncate.
//!
//! A thread reads the topics while the sink goes on. So a key that it calls stale may have been sent again since. The
//! sink passes over every key that it may have sent meanwhile, and then sweeps that table once more.

mod scan;
mod sorter;
mod stale_keys;

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::time::{Duration, Instant};

use rdkafka::message::{Header, OwnedHeaders};
use scan::{Finding, Scan, Task};
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::TableName;

use super::compaction::Compaction;
use super::generations::{Generation, Generations};
use super::producer::{MessageTarget, Producer, Record};
use super::publisher::ID_HEADER;
use crate::SinkCheckpoint;
use crate::settings::TopicTemplate;
use crate::threads::no_thread;

/// How long tombstones may keep the stream waiting at a time, and how long the sink waits for more of them.
const LONGEST_TURN: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_millis(5);
/// Of the Bloom filter. It mistakes one key in 500 once it has a million and a half.
const FILTER_BITS: u64 = 1 << 25;

pub struct Sweep {
    /// The first is the one that the findings are about.
    generations: VecDeque<Generation>,
    findings: Receiver<Result<Finding>>,
    is_wanted: Arc<AtomicBool>,
    topic: TopicTemplate,
    /// A Bloom filter of the keys that were sent since it began.
    sent: Vec<u64>,
    hasher: RandomState,
    removed: u64,
    has_passed_over: bool,
}

impl Sweep {
    /// To be called just after a commit, so that the topics show all that was sent.
    pub fn start(
        generations: Vec<Generation>,
        checkpoint: &SinkCheckpoint,
        compaction: &Compaction,
        state_dir: &Path,
    ) -> Result<Self> {
        let (topic, mut users) = (compaction.topic.clone(), HashMap::<_, usize>::new());
        for table in checkpoint.tables.keys().filter_map(|name| TableName::from_shown(name)) {
            *users.entry(topic.label(&table)).or_default() += 1;
        }
        let tasks = generations.iter().map(|generation| Task {
            has_own_topic: topic.columns().is_empty()
                && users.get(&topic.label(&generation.table)) == Some(&1),
            generation: generation.clone(),
        });
        let (tasks, (sender, findings)): (Vec<_>, _) = (tasks.collect(), sync_channel(32));
        let is_wanted = Arc::new(AtomicBool::new(true));
        let scan = Scan {
            compaction: compaction.another(),
            state_dir: state_dir.to_owned(),
            findings: sender,
            is_wanted: is_wanted.clone(),
        };
        std::thread::Builder::new()
            .name("sweep".to_owned())
            .spawn(move || scan.run(&tasks))
            .map_err(no_thread)?;
        Ok(Self {
            generations: generations.into(),
            findings,
            is_wanted,
            topic,
            sent: vec![0; (FILTER_BITS / 64) as usize],
            hasher: RandomState::new(),
            removed: 0,
            has_passed_over: false,
        })
    }

    fn bits(&self, topic: &str, key: &[u8]) -> [(usize, u64); 3] {
        let hash = self.hasher.hash_one((topic, key));
        [0, 19, 38]
            .map(|shift| (hash >> shift) % FILTER_BITS)
            .map(|bit| ((bit / 64) as usize, 1 << (bit % 64)))
    }

    pub fn note_sent(&mut self, topic: &str, key: &[u8]) {
        self.bits(topic, key).into_iter().for_each(|(word, bit)| self.sent[word] |= bit);
    }

    /// Sends the tombstones that are waiting. Tells whether it has come to its end.
    pub fn advance(&mut self, generations: &mut Generations, producer: &mut Producer) -> Result<bool> {
        let began = Instant::now();
        while let Some(generation) =
            self.generations.front().filter(|_| began.elapsed() < LONGEST_TURN).cloned()
        {
            match self.findings.recv_timeout(LONGEST_PAUSE) {
                Err(RecvTimeoutError::Timeout) => break,
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(Diagnostic::error(Code::Internal, "a sweep crashed", "run it again"));
                }
                Ok(finding) => match finding? {
                    // They stay stale through a later truncate or backfill, unless they were sent again.
                    Finding::Stale { topic, keys } => self.remove(&generation, &topic, keys, producer)?,
                    Finding::End => self.end_table(&generation, generations),
                },
            }
        }
        Ok(self.generations.is_empty())
    }

    fn remove(
        &mut self,
        generation: &Generation,
        topic: &str,
        keys: Vec<((i32, i64), Vec<u8>)>,
        producer: &mut Producer,
    ) -> Result<()> {
        let table = &generation.table;
        let target =
            Arc::new(MessageTarget { table: Some(table.clone()), topic_label: self.topic.label(table) });
        for ((partition, offset), key) in keys {
            if self.bits(topic, &key).into_iter().all(|(word, bit)| self.sent[word] & bit != 0) {
                self.has_passed_over = true;
                continue;
            }
            let id = format!("{}-{partition}-{offset}-{}-stale", generation.name, self.removed);
            let record = Record::with_opaque_to(topic, target.clone())
                .partition(partition)
                .headers(OwnedHeaders::new().insert(Header { key: ID_HEADER, value: Some(&id) }));
            producer.send(record.key(&key))?.map_err(|error| target.failed("a tombstone", error))?;
            self.removed += 1;
        }
        Ok(())
    }

    fn end_table(&mut self, generation: &Generation, generations: &mut Generations) {
        if self.removed > 0 {
            tracing::info!(
                "sent tombstones for {} keys that {} no longer has",
                self.removed,
                generation.table
            );
        }
        if !self.has_passed_over {
            generations.end_sweep(generation);
        }
        (self.removed, self.has_passed_over) = (0, false);
        self.generations.pop_front();
    }
}

impl Drop for Sweep {
    fn drop(&mut self) {
        self.is_wanted.store(false, Ordering::Relaxed);
    }
}
