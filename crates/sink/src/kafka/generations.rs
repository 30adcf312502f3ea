//! Numbers the lives of a table in its topics, so that the keys of an earlier one can be told apart. No I/O.
//!
//! A generation begins with a backfill or a truncate. Once it is whole, each row of the table has a message of it.

use std::collections::BTreeMap;

use walmask_core::checksum::{sha256, unique_name};
use walmask_core::diagnostic::Result;
use walmask_core::event::TableName;

use crate::checkpoint::{Sweep, TopicNotes};
use crate::settings::TopicTemplate;
use crate::{SinkCheckpoint, SinkContext};

/// Its value is the sender, a dash and the generation.
pub const STAMP_HEADER: &str = "walmask.generation";

pub struct Generations {
    /// The database, the slot and the sink.
    pipeline: String,
    /// The source's system identifier. A `copy` has none, and stamps nothing.
    server: Option<String>,
    topic: TopicTemplate,
    /// By table name.
    notes: BTreeMap<String, TopicNotes>,
}

fn digest(text: &str) -> String {
    sha256(text.as_bytes())[..12].to_owned()
}

impl Generations {
    /// Takes the notes out of the checkpoint, which the engine then keeps without them.
    pub fn take(
        checkpoint: &mut SinkCheckpoint,
        (sink, topic): (&str, &TopicTemplate),
        context: SinkContext<'_>,
    ) -> Self {
        let notes = checkpoint.tables.iter_mut();
        Self {
            pipeline: format!("{}\0{}\0{sink}", context.database, context.slot),
            server: None,
            topic: topic.clone(),
            notes: notes.filter_map(|(name, sync)| Some((name.clone(), *sync.notes.take()?))).collect(),
        }
    }

    /// The checkpoint as it is saved.
    pub fn added_to(&mut self, checkpoint: &SinkCheckpoint) -> SinkCheckpoint {
        let mut checkpoint = checkpoint.clone();
        for (name, sync) in &mut checkpoint.tables {
            sync.notes =
                Some(self.of(name)).filter(|it| **it != TopicNotes::default()).cloned().map(Box::new);
        }
        checkpoint
    }

    fn of(&mut self, name: &str) -> &mut TopicNotes {
        let own_topic = || self.topic.own_label(&TableName::from_shown(name)?);
        let new = || TopicNotes { own_topic: own_topic(), ..<_>::default() };
        self.notes.entry(name.to_owned()).or_insert_with(new)
    }

    pub fn set_server(&mut self, server: &str) {
        self.server = Some(server.to_owned());
    }

    fn sender(&self, name: &str) -> Option<String> {
        Some(digest(&format!("{}\0{}\0{name}", self.server.as_ref()?, self.pipeline)))
    }

    /// For the table's messages, until its next generation.
    pub fn stamp(&mut self, table: &TableName) -> Option<String> {
        let name = table.to_string();
        let (sender, notes) = (self.sender(&name)?, self.of(&name));
        let stamp = format!("{sender}-{}", notes.generation);
        if !notes.senders.contains(&sender) {
            notes.senders.push(sender);
        }
        Some(stamp)
    }

    /// For a backfill, which may also change how keys are encoded.
    pub fn begin(&mut self, table: &TableName, may_have_keys: bool) -> Result<()> {
        let notes = self.of(&table.to_string());
        notes.key_encodings.clear();
        if may_have_keys {
            (notes.generation, notes.sweep) = (new_generation()?, Some(Sweep::AfterBackfill));
        }
        Ok(())
    }

    pub fn truncate(&mut self, table: &TableName) -> Result<()> {
        let notes = self.of(&table.to_string());
        notes.generation = new_generation()?;
        notes.sweep.get_or_insert(Sweep::Due);
        Ok(())
    }

    /// The table's backfill has sent every row.
    pub fn make_whole(&mut self, table: &TableName) {
        self.of(&table.to_string()).sweep.iter_mut().for_each(|sweep| *sweep = Sweep::Due);
    }

    /// For a sink that is about to send messages without a stamp, which a later sweep would take for stale.
    /// Gives the tables that had one pending.
    pub fn cancel_sweeps(&mut self) -> Vec<String> {
        self.notes.iter_mut().filter_map(|(name, notes)| notes.sweep.take().map(|_| name.clone())).collect()
    }

    pub fn is_due(&mut self, table: &TableName) -> bool {
        self.of(&table.to_string()).sweep == Some(Sweep::Due)
    }

    /// The tables whose topics are to be swept. One that misses changes is left until its next backfill.
    pub fn due<'a>(&'a self, checkpoint: &'a SinkCheckpoint) -> impl Iterator<Item = Generation> + 'a {
        let is_whole = |name: &str| checkpoint.tables.get(name).is_some_and(|it| it.snapshot_lsn.is_some());
        let due = self.notes.iter().filter(move |(name, it)| it.sweep == Some(Sweep::Due) && is_whole(name));
        due.filter_map(|(name, notes)| {
            let senders = notes.senders.iter().cloned().chain(self.sender(name)).collect();
            Some(Generation { table: TableName::from_shown(name)?, name: notes.generation.clone(), senders })
        })
    }

    fn is_current(&mut self, generation: &Generation) -> bool {
        self.of(&generation.table.to_string()).generation == generation.name
    }

    /// The topics hold no key of an earlier generation.
    pub fn end_sweep(&mut self, generation: &Generation) {
        if self.is_current(generation) {
            self.of(&generation.table.to_string()).sweep = None;
        }
    }

    /// Whether a key is encoded as it was for the topic's earlier messages. If nothing is known of those, it counts as
    /// such. `encoding` is what, besides its values, decides a key's bytes.
    pub fn keeps_encoding(&mut self, table: &TableName, topic: &str, encoding: &str) -> bool {
        let (notes, encoding) = (self.of(&table.to_string()), digest(encoding));
        notes.key_encodings.insert(digest(topic), encoding.clone()).is_none_or(|earlier| earlier == encoding)
    }
}

fn new_generation() -> Result<String> {
    Ok(unique_name()?[..8].to_owned())
}

/// A table's generation, with all that has sent the table under this sink's state.
#[derive(Clone)]
pub struct Generation {
    pub table: TableName,
    pub name: String,
    pub senders: Vec<String>,
}

#[cfg(test)]
mod tests {
    use walmask_core::event::Lsn;

    use super::*;
    use crate::TableSync;

    fn open(checkpoint: &mut SinkCheckpoint, server: &str) -> Generations {
        let context = SinkContext { database: "shop", slot: "walmask", state_dir: "state".as_ref() };
        let mut generations = Generations::take(checkpoint, ("bus", &TopicTemplate::under("shop")), context);
        generations.set_server(server);
        generations
    }

    fn holding(table: &TableName) -> SinkCheckpoint {
        let tables = [(table.to_string(), TableSync::whole(1, Lsn(1)))].into();
        SinkCheckpoint { tables, ..<_>::default() }
    }

    #[test]
    fn a_sweep_waits_for_the_whole_backfill_even_after_a_truncate_and_outlives_a_restart() {
        let table = TableName::new("public", "Odd.\"name");
        let mut checkpoint = holding(&table);
        let mut generations = open(&mut checkpoint, "1");
        let first = generations.stamp(&table).unwrap();
        generations.begin(&table, true).unwrap();
        generations.truncate(&table).unwrap();
        assert_eq!(generations.due(&checkpoint).count(), 0);

        generations.make_whole(&table);
        let mut saved = generations.added_to(&checkpoint);
        let mut generations = open(&mut saved, "another server");
        assert_eq!(saved, checkpoint);
        let due = generations.due(&checkpoint).next().unwrap();
        assert!(due.table == table && due.senders.len() == 2 && first == format!("{}-", due.senders[0]));

        generations.truncate(&table).unwrap();
        generations.end_sweep(&due);
        let due = generations.due(&checkpoint).next().unwrap();
        generations.end_sweep(&due);
        assert_eq!(generations.due(&checkpoint).count(), 0);
    }
}
