//! The topic that gets an exactly-once sink's checkpoint, in the transaction that has the messages.
//!
//! It has one partition, and two documents: the checkpoint, and the [list](crate::table_list) that it may name.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::Message as _;
use rdkafka::message::{Header, OwnedHeaders};
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::stored::{self, Stored};

use super::producer::{MessageTarget, Producer, Record};
use super::reader::{Partition, Reader, header};
use super::topics::Topics;
use crate::SinkCheckpoint;
use crate::checkpoint_file::{Destination, Saved};
use crate::table_list::SavedList;

const CHECKPOINT: &str = "checkpoint";
const TABLES: &str = "tables";
const PARTS_HEADER: &str = "walmask.parts";
/// Well under a topic's default limit.
const PART_BYTES: usize = 256 << 10;
/// A segment is compacted only once it is full, and a start may read the whole topic. Confluent Cloud allows no
/// smaller one.
const SETTINGS: [(&str, &str); 2] = [("cleanup.policy", "compact"), ("segment.bytes", "52428800")];
const LONGEST_WAIT: Duration = Duration::from_secs(30);

pub struct CheckpointTopic {
    target: Arc<MessageTarget>,
    tables: SavedList,
}

/// By key, the last message's value and how many parts its document has.
type Parts = HashMap<Vec<u8>, (Vec<u8>, usize)>;

impl CheckpointTopic {
    pub fn open(name: String, topics: &mut Topics, producer: &Producer, reader: &Reader) -> Result<Self> {
        let target = Arc::new(MessageTarget { table: None, topic_label: name });
        let name = &target.topic_label;
        let mut create = |settings| topics.ensure_with(producer, name, &target, (Some(1), settings), false);
        match create(&SETTINGS) {
            // Not every hosted service lets a client choose a segment's size.
            Err(problem) if problem.code == Code::TargetRefused => create(&SETTINGS[..1])?,
            created => created?,
        }
        if reader.is_compacted(name)? == Some(false) {
            let message = format!("topic {name} is not compacted, so its checkpoint would expire");
            return Err(Diagnostic::error(
                Code::TargetMismatch,
                message,
                "set its cleanup.policy to compact",
            ));
        }
        Ok(Self { target, tables: SavedList::default() })
    }

    fn name(&self) -> &str {
        &self.target.topic_label
    }

    /// The last one that was committed. It reads ever more of the topic's end, until that has both documents.
    pub fn read(&self, reader: &Reader) -> Result<Option<Saved>> {
        let (partition, began) =
            (Partition { topic: self.name(), label: self.name(), number: 0 }, Instant::now());
        let offsets = reader.offsets(partition, &|| began.elapsed() < LONGEST_WAIT)?;
        let mut window = 64;
        loop {
            let (start, mut parts) = (offsets.start.max(offsets.end - window), Parts::new());
            reader.read(partition, start..offsets.end, |message| {
                let count =
                    header(message, PARTS_HEADER).and_then(|it| str::from_utf8(it).ok()?.parse().ok());
                let part = message.payload().map(Vec::from).zip(count);
                parts.extend(message.key().map(Vec::from).zip(part));
                Ok(())
            })?;
            let saved = self.join(&parts)?;
            if saved.is_some() || start == offsets.start {
                return Ok(saved);
            }
            window *= 16;
        }
    }

    fn join(&self, parts: &Parts) -> Result<Option<Saved>> {
        let Some(mut saved) = self.document::<Saved>(parts, CHECKPOINT)? else { return Ok(None) };
        let Some(name) = saved.table_list.take() else { return Ok(Some(saved)) };
        Ok(self.document(parts, TABLES)?.map(|list| {
            SavedList::join(name, list, &mut saved.checkpoint);
            saved
        }))
    }

    fn document<T: Stored>(&self, parts: &Parts, name: &str) -> Result<Option<T>> {
        let part = |index: usize| parts.get(format!("{name}/{index}").as_bytes());
        let all = part(0).and_then(|(_, count)| (0..*count).map(|it| Some(&*part(it)?.0)).collect());
        all.map(|all: Vec<&[u8]>| stored::decode(&all.concat())).transpose().map_err(|error| {
            let message = format!("cannot read the checkpoint in topic {}: {error}", self.name());
            let remedy = "use the walmask that wrote it, or delete the topic to go on from the state's copy";
            Diagnostic::error(Code::StateUnusable, message, remedy)
        })
    }

    pub fn send(
        &mut self,
        producer: &mut Producer,
        checkpoint: &SinkCheckpoint,
        destination: &Destination,
    ) -> Result<()> {
        let target = &self.target;
        let checkpoint = self.tables.split(checkpoint, |_, list| send(producer, target, TABLES, list))?;
        let (destination, table_list) = (Some(destination.clone()), self.tables.name.clone());
        send(producer, target, CHECKPOINT, &Saved { checkpoint, destination, table_list, copy_of: None })
    }
}

fn send(
    producer: &mut Producer,
    target: &Arc<MessageTarget>,
    name: &str,
    content: &impl Stored,
) -> Result<()> {
    let unwritten =
        |error| Diagnostic::error(Code::Internal, format!("cannot encode {name}: {error}"), "report it");
    let bytes = stored::encode(content).map_err(unwritten)?;
    let count = bytes.chunks(PART_BYTES).len().to_string();
    bytes.chunks(PART_BYTES).enumerate().try_for_each(|(index, part)| {
        let key = format!("{name}/{index}");
        let record = Record::with_opaque_to(&target.topic_label, target.clone())
            .partition(0)
            .headers(OwnedHeaders::new().insert(Header { key: PARTS_HEADER, value: Some(&count) }));
        producer
            .send(record.key(key.as_bytes()).payload(part))?
            .map_err(|error| target.failed("the checkpoint", error))
    })
}
