//! Takes the composed messages, and adds what keeps a compacted topic equal to its table.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::{Relation, TableName};

use super::compaction::Compaction;
use super::generations::Generations;
use super::publisher::{Publisher, TopicRoute};
use super::sweep::Sweep;
use crate::format::connect::Serializers;
use crate::format::message::{Codec, Message, MessageOutput, Table};

pub struct Output {
    pub publisher: Publisher,
    pub compaction: Compaction,
    pub generations: Generations,
    pub sweep: Option<Sweep>,
    /// Not for a `copy`, nor without tombstones, where no topic follows the deletes.
    pub sweeps: bool,
    /// The tables whose backfills have yet to begin, with the columns of those.
    pub awaited: HashMap<TableName, Arc<Relation>>,
    /// By the table's index. It is emptied when a generation begins.
    pub tables: Vec<Option<Stamped>>,
}

pub struct Stamped {
    shape: u64,
    stamp: Option<String>,
    /// The routes whose keys' encoding has been looked at.
    routes: BTreeSet<String>,
}

impl Output {
    pub fn sweeps_table(&self, relation: &Relation) -> bool {
        self.sweeps && !relation.key().is_empty()
    }

    /// For a backfill. `is_known` is whether the sink has had the table before.
    pub fn begin_generation(&mut self, relation: &Relation, is_known: bool) -> Result<()> {
        let table = &relation.name;
        if !self.sweeps_table(relation) {
            return Ok(());
        }
        // If the last sweep was denied, the table is not sent again just for the next one to be.
        if self.generations.is_due(table) {
            self.compaction.try_reading(table)?;
        }
        let may_have_keys = is_known || self.compaction.has_messages(table, &self.publisher.topics.listed)?;
        self.tables.clear();
        self.generations.begin(table, may_have_keys)
    }

    pub fn advance_sweep(&mut self) -> Result<()> {
        let Some(sweep) = &mut self.sweep else { return Ok(()) };
        if sweep.advance(&mut self.generations, &mut self.publisher.producer)? {
            self.sweep = None;
        }
        Ok(())
    }

    /// A key with other bytes is another key to Kafka, so its tombstone would miss the older messages.
    fn check_encoding(&mut self, message: &Message<'_>, route: &TopicRoute) -> Result<()> {
        let table = &message.codec.relation.name;
        let id = route.ids[0].map(|id| id.to_string());
        let Some(encoding) = id.as_deref().or(message.codec.key_layout()) else { return Ok(()) };
        if self.generations.keeps_encoding(table, &route.topic, encoding)
            || self.awaited.contains_key(table)
            || !self.compaction.applies_to(&route.topic)?
        {
            return Ok(());
        }
        let message = format!("the keys of {table} have another schema than those in its compacted topic");
        Err(Diagnostic::error(Code::TargetStale, message, "nothing to do: `run` backfills it")
            .in_table(table))
    }
}

impl MessageOutput for Output {
    const TAKES_KEYS: bool = true;

    fn serializers(
        &mut self,
        table: (Table, &Codec),
        route: &str,
        check_values: impl FnOnce() -> Result<()>,
    ) -> Result<Option<Arc<Serializers>>> {
        self.publisher.serializers(table, route, check_values)
    }

    fn is_dead_end(&self, table: (Table, &Codec), route: &str) -> bool {
        self.publisher.is_dead_end(table, route)
    }

    fn awaited(&self, table: &TableName) -> Option<Arc<Relation>> {
        self.awaited.get(table).cloned()
    }

    fn send(&mut self, message: Message<'_>) -> Result<()> {
        let route = self.publisher.route(&message)?;
        if !self.sweeps || !message.codec.has_key() {
            return self.publisher.produce(&route, &message, None).map(drop);
        }
        // A compacted topic would refuse a truncate event, and gets tombstones in its place.
        if message.key.is_none() && self.compaction.applies_to(&route.topic)? {
            return Ok(());
        }
        let (index, shape) = (message.table.index, message.table.generation);
        self.tables.resize_with(self.tables.len().max(index + 1), || None);
        let mut stamped =
            self.tables[index].take().filter(|it| it.shape == shape).unwrap_or_else(|| Stamped {
                shape,
                stamp: self.generations.stamp(&message.codec.relation.name),
                routes: BTreeSet::new(),
            });
        if stamped.stamp.is_some() && !stamped.routes.contains(message.route) {
            self.check_encoding(&message, &route)?;
            stamped.routes.insert(message.route.to_owned());
        }
        let stamp = self.tables[index].insert(stamped).stamp.as_deref();
        let key = self.publisher.produce(&route, &message, stamp)?;
        self.sweep.iter_mut().zip(key).for_each(|(sweep, key)| sweep.note_sent(&route.topic, key));
        Ok(())
    }
}
