//! Which of a sink's topics are compacted.

use walmask_core::diagnostic::Result;
use walmask_core::event::TableName;

use super::reader::{Partition, Reader};
use crate::settings::{KafkaSettings, TopicTemplate};

pub struct Compaction {
    pub reader: Reader,
    pub topic: TopicTemplate,
    /// What the config says, for a topic whose settings cannot be seen.
    is_configured: bool,
}

impl Compaction {
    pub fn new(settings: &KafkaSettings, reader: Reader) -> Self {
        Self { reader, topic: settings.topic.clone(), is_configured: settings.new_topics.are_compacted() }
    }

    /// Another one, for another thread.
    pub fn another(&self) -> Self {
        Self { reader: self.reader.another(), topic: self.topic.clone(), ..*self }
    }

    pub fn applies_to(&self, topic: &str) -> Result<bool> {
        Ok(self.reader.is_compacted(topic)?.unwrap_or(self.is_configured))
    }

    /// Of [`Reader::topics`], the compacted ones that may have the table's rows.
    pub fn topics_of<'a>(
        &self,
        table: &TableName,
        all: &'a [(String, i32)],
    ) -> Result<Vec<&'a (String, i32)>> {
        let label = self.topic.label(table);
        let (is_own, mut compacted) = (TopicTemplate::matcher(&label), Vec::new());
        for topic in all.iter().filter(|(name, _)| is_own(name)) {
            compacted.extend(self.applies_to(&topic.0)?.then_some(topic));
        }
        Ok(compacted)
    }

    pub fn has_messages(&self, table: &TableName, all: &[(String, i32)]) -> Result<bool> {
        let label = &self.topic.label(table);
        for (topic, partitions) in self.topics_of(table, all)? {
            for number in 0..*partitions {
                if !self.reader.written(Partition { topic, label, number })?.is_empty() {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// Fails if a sweep of the table would be denied.
    pub fn try_reading(&self, table: &TableName) -> Result<()> {
        let (all, label) = (self.reader.topics()?, &self.topic.label(table));
        for (topic, _) in self.topics_of(table, &all)? {
            let partition = Partition { topic, label, number: 0 };
            self.reader.read(partition, 0..1, |_| Ok(())).map_err(|problem| problem.in_table(table))?;
        }
        Ok(())
    }
}
