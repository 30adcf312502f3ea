//! Gives each message its topic, its schemas' ids and its headers.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use rdkafka::message::{Header, OwnedHeaders};
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::{Lsn, Relation, TableName};

use super::client::Connector;
use super::generations::STAMP_HEADER;
use super::producer::{MessageTarget, Producer, Record};
use super::schemas::{Registered, Schemas, TableSchema};
use super::topics::Topics;
use crate::SinkCheckpoint;
use crate::checkpoint_file::{CheckpointFile, Destination};
use crate::format::connect::Serializers;
use crate::format::message::{Codec, Message, Table};
use crate::format::options::ROUTE_SEPARATOR;
use crate::settings::KafkaSettings;

pub const ID_HEADER: &str = "walmask.id";
/// Routing by a column with a value for each row would otherwise flood the cluster with topics.
const MOST_TOPICS_OF_A_TABLE: usize = 1000;

pub struct Publisher {
    settings: KafkaSettings,
    pub producer: Producer,
    pub topics: Topics,
    registry: Option<Schemas>,
    /// By the table's index and generation.
    routes: HashMap<usize, (u64, Routes)>,
    framed: [Vec<u8>; 2],
}

/// The registry's refusals are kept too, since each of many changes may meet one before it is sent in another way.
type Routes = HashMap<String, Result<Arc<TopicRoute>>>;

/// Where the messages of one table with one set of routing values go.
pub struct TopicRoute {
    pub topic: String,
    target: Arc<MessageTarget>,
    /// The schema ids of keys and of values.
    pub ids: [Option<u32>; 2],
    serializers: Option<Arc<Serializers>>,
}

impl Publisher {
    pub fn connect(settings: KafkaSettings, transactional_id: Option<&str>) -> Result<Self> {
        let mut registry = Schemas::new(&settings)?;
        let connector = Connector::new(&settings)?;
        let producer = Producer::new(&connector, transactional_id)?;
        let topics = Topics::list(&producer, connector, settings.new_topics.clone())?;
        registry.as_mut().map_or(Ok(()), Schemas::greet)?;
        Ok(Self { settings, producer, topics, registry, routes: HashMap::new(), framed: <_>::default() })
    }

    pub fn checkpoint_file(&self, state_dir: &Path) -> Result<CheckpointFile> {
        let (cluster, topic) = (self.producer.cluster_id(), self.settings.topic.pattern());
        CheckpointFile::of(&self.settings.name, state_dir, Destination::Kafka { cluster, topic })
            .with_topics(self.settings.topic.clone())
            .with_unnamed_destination(|checkpoint| self.lacks_every_topic(checkpoint))
    }

    /// A copy creates its table's topic, so a cluster that has none of those did not get the checkpoint's copies.
    fn lacks_every_topic(&self, checkpoint: &SinkCheckpoint) -> bool {
        let copied = checkpoint.tables.iter().filter(|(_, sync)| sync.snapshot_lsn > Some(Lsn::default()));
        let topics = copied.filter_map(|(shown, _)| self.topic(&TableName::from_shown(shown)?, "").ok());
        let topics: Vec<_> = topics.collect();
        self.settings.messages.route_columns.is_empty()
            && !topics.is_empty()
            && !topics.iter().any(|topic| self.topics.exists(topic))
    }

    /// So that consumers find a table's topic even while it has no rows.
    pub fn create_topics(&mut self, relations: &[Arc<Relation>]) -> Result<()> {
        for relation in relations.iter().filter(|_| self.settings.messages.route_columns.is_empty()) {
            let (topic, target) = (self.topic(&relation.name, "")?, self.target(&relation.name));
            self.topics.ensure(&self.producer, &topic, &target, !relation.key().is_empty())?;
        }
        Ok(())
    }

    fn target(&self, table: &TableName) -> Arc<MessageTarget> {
        Arc::new(MessageTarget { table: Some(table.clone()), topic_label: self.settings.topic.label(table) })
    }

    fn topic(&self, table: &TableName, route: &str) -> Result<String> {
        self.settings.topic.name(table, route.split(ROUTE_SEPARATOR)).ok_or_else(|| {
            let message = format!(
                "a row makes {} empty, or longer than 249 characters",
                self.settings.topic.label(table)
            );
            Diagnostic::error(Code::BadTopic, message, "route by a column with short values").in_table(table)
        })
    }

    fn destination(&mut self, codec: &Codec, topic: String) -> Result<Arc<TopicRoute>> {
        let target = self.target(&codec.relation.name);
        self.topics.ensure(&self.producer, &topic, &target, codec.has_key())?;
        let (relation, label) = (&codec.relation, &target.topic_label);
        let registry = self.registry.as_mut().zip(codec.serializers());
        let registered =
            registry.map(|(it, plain)| it.settle(TableSchema { relation, plain, label }, &topic));
        let (ids, serializers) =
            registered.transpose()?.map(|Registered { ids, serializers }| (ids, serializers)).unzip();
        Ok(Arc::new(TopicRoute { ids: ids.unwrap_or_default(), serializers, topic, target }))
    }

    /// How the registry's subjects for this route want the table's messages written.
    pub fn serializers(
        &mut self,
        table: (Table, &Codec),
        route: &str,
        check_values: impl FnOnce() -> Result<()>,
    ) -> Result<Option<Arc<Serializers>>> {
        if self.registry.is_none() {
            return Ok(None);
        }
        Ok(self.find_route(table, route, check_values)?.serializers.clone())
    }

    /// Whether a row's routing values name a topic that does not exist, and that would be refused.
    pub fn is_dead_end(&self, (table, codec): (Table, &Codec), route: &str) -> bool {
        let routes = self.routes.get(&table.index).filter(|(generation, _)| *generation == table.generation);
        if self.settings.messages.route_columns.is_empty()
            || routes.is_some_and(|(_, it)| it.contains_key(route))
        {
            return false;
        }
        let is_full = routes.is_some_and(|(_, it)| it.len() >= MOST_TOPICS_OF_A_TABLE);
        let topic = self.settings.topic.name(&codec.relation.name, route.split(ROUTE_SEPARATOR));
        topic.is_none_or(|topic| is_full && !self.topics.exists(&topic))
    }

    pub fn route(&mut self, message: &Message<'_>) -> Result<Arc<TopicRoute>> {
        self.find_route((message.table, message.codec), message.route, || Ok(()))
    }

    /// `before_new` runs only if these columns have not been sent there yet.
    fn find_route(
        &mut self,
        (table, codec): (Table, &Codec),
        route: &str,
        before_new: impl FnOnce() -> Result<()>,
    ) -> Result<Arc<TopicRoute>> {
        let name = &codec.relation.name;
        let (generation, routes) = self.routes.entry(table.index).or_default();
        if std::mem::replace(generation, table.generation) != table.generation {
            routes.clear();
        }
        if let Some(destination) = routes.get(route) {
            return destination.clone();
        }
        if routes.len() >= MOST_TOPICS_OF_A_TABLE {
            let message = format!(
                "{} stands for more than {MOST_TOPICS_OF_A_TABLE} topics",
                self.settings.topic.label(name)
            );
            return Err(Diagnostic::error(Code::BadTopic, message, "route by a column with few values")
                .in_table(name));
        }
        before_new()?;
        let destination = self.destination(codec, self.topic(name, route)?);
        if destination.as_ref().err().is_none_or(|problem| problem.code == Code::SchemaRefused) {
            self.routes.entry(table.index).or_default().1.insert(route.to_owned(), destination.clone());
        }
        destination
    }

    /// Gives the key as it was sent.
    pub fn produce<'a>(
        &'a mut self,
        destination: &TopicRoute,
        message: &Message<'a>,
        stamp: Option<&str>,
    ) -> Result<Option<&'a [u8]>> {
        let mut headers =
            OwnedHeaders::new_with_capacity(3).insert(Header { key: ID_HEADER, value: Some(message.id) });
        for (key, value) in message.header.into_iter().chain(stamp.map(|it| (STAMP_HEADER, it.as_bytes()))) {
            headers = headers.insert(Header { key, value: Some(value) });
        }
        let mut record =
            Record::with_opaque_to(&destination.topic, destination.target.clone()).headers(headers);
        let [key, value] = &mut self.framed;
        let key = message.key.map(|body| frame(destination.ids[0], body, key));
        record.key = key;
        record.payload = message.value.map(|body| frame(destination.ids[1], body, value));
        self.producer.send(record)?.map(|()| key).map_err(|error| {
            let bytes = message.key.iter().chain(&message.value).map(|it| it.len()).sum::<usize>();
            let what = format!("the {bytes} bytes at {}", message.origin.position);
            destination.target.failed(&what, error)
        })
    }
}

/// Confluent's wire format: a zero, the schema's id, and the data.
fn frame<'a>(id: Option<u32>, body: &'a [u8], out: &'a mut Vec<u8>) -> &'a [u8] {
    let Some(id) = id else { return body };
    out.clear();
    [&[0][..], &id.to_be_bytes(), body].iter().for_each(|part| out.extend_from_slice(part));
    out
}
