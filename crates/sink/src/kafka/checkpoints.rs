//! Where a Kafka sink keeps its checkpoint. At least once, it is saved in the state after the delivery reports.
//! Exactly once, it is committed with the messages, and the state gets a copy.

use std::path::Path;

use walmask_core::diagnostic::Result;

use super::checkpoint_topic::CheckpointTopic;
use super::producer::Producer;
use super::publisher::Publisher;
use super::reader::Reader;
use crate::SinkCheckpoint;
use crate::checkpoint_file::CheckpointFile;

pub struct Checkpoints {
    file: CheckpointFile,
    topic: Option<CheckpointTopic>,
}

impl Checkpoints {
    /// Also gives what the sink holds. With a `transactional_id`, it fences any other process first.
    pub fn open(
        publisher: &mut Publisher,
        reader: &Reader,
        transactional_id: Option<&str>,
        state_dir: &Path,
    ) -> Result<(Self, SinkCheckpoint)> {
        let mut file = publisher.checkpoint_file(state_dir)?;
        let Some(name) = transactional_id.map(|id| format!("{id}.checkpoint")) else {
            return file.load().map(|checkpoint| (Self { file, topic: None }, checkpoint));
        };
        let Publisher { producer, topics, .. } = publisher;
        producer.take_over()?;
        let topic = CheckpointTopic::open(name.clone(), topics, producer, reader)?;
        let checkpoint = file.load_as_copy_of(name, topic.read(reader)?)?;
        Ok((Self { file, topic: Some(topic) }, checkpoint))
    }

    /// Records the destination, and where the checkpoint is kept, before anything is sent.
    pub fn take_over(&mut self, producer: &mut Producer, checkpoint: &SinkCheckpoint) -> Result<()> {
        match self.topic {
            None => self.file.take_over().map(drop),
            Some(_) if checkpoint.epoch.is_empty() => Ok(()),
            Some(_) => self.commit(producer, checkpoint),
        }
    }

    pub fn commit(&mut self, producer: &mut Producer, checkpoint: &SinkCheckpoint) -> Result<()> {
        match &mut self.topic {
            None => producer.flush()?,
            Some(topic) => {
                topic.send(producer, checkpoint, &self.file.destination).and_then(|()| producer.commit())?;
            }
        }
        self.file.save(checkpoint)
    }
}
