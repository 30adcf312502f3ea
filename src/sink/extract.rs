//! A sink during `copy`, which delivers all or nothing where the sink allows that.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::postgres::{self, PostgresExtract, Replica};
use super::sent::SentExtract;
use super::{Feed, Ledger, Portion, aside, file, kafka, stdout};
use crate::config::{SinkKind, SinkSettings};
use crate::diagnostic::Result;
use crate::event::{Origin, Relation, Shard, TableName};

/// What a copy asks of one sink.
#[derive(Clone)]
pub struct Order {
    /// The same for all processes that share a snapshot, and for no others. It is letters and digits.
    pub job: String,
    pub role: Role,
    pub origin: Origin,
    /// Those that others refer to come first.
    pub tables: Vec<(Arc<Relation>, Treatment)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Alone,
    /// Holds the snapshot, and commits what the shards have written.
    Leader {
        shards: u32,
    },
    Shard(Shard),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Treatment {
    /// The sink has no rows of the table.
    Fill,
    Replace,
    Append,
    /// An incremental copy after the first.
    Continue,
}

impl Treatment {
    /// Whether rows that the sink has stay.
    pub fn adds(self) -> bool {
        matches!(self, Self::Append | Self::Continue)
    }
}

pub struct Holdings {
    pub ledger: Ledger,
    /// Of the tables that were asked about, those that it has rows of.
    pub filled: BTreeSet<TableName>,
}

/// What was not committed is given up when it is dropped, apart from a shard's sealed rows.
pub trait Extract: Send {
    fn write(&mut self, portion: Portion<'_>) -> Result<()>;

    /// Does all that can fail short of showing the rows. A leader's shards must have sealed theirs.
    fn seal(&mut self) -> Result<()>;

    /// By table name, once a leader is sealed. Only what holds rows back for the leader can tell.
    fn rows_of_shards(&self) -> BTreeMap<String, u64> {
        BTreeMap::new()
    }

    /// Only Postgres can delete rows.
    fn postgres(&mut self) -> Option<&mut PostgresExtract> {
        None
    }

    /// Never for a shard.
    fn commit(&mut self, ledger: &Ledger) -> Result<()>;
}

/// Puts the files in place that a crash has left committed but hidden.
pub async fn finish_commit(settings: &SinkSettings, feed: Feed<'_>) -> Result<()> {
    let Some(file) = settings.file().cloned() else { return Ok(()) };
    aside(feed, move |feed| file::finish_commit(&file, feed)).await
}

/// Changes nothing. Kafka and standard output are taken to hold what was sent to them.
pub async fn holdings(settings: &SinkSettings, feed: Feed<'_>, tables: &[TableName]) -> Result<Holdings> {
    let sent = |ledger: Ledger| {
        let filled = tables.iter().filter(|table| ledger.tables.contains_key(&table.to_string()));
        Holdings { filled: filled.cloned().collect(), ledger }
    };
    match &settings.kind {
        SinkKind::File(file) => {
            let (file, tables) = (file.clone(), tables.to_vec());
            aside(feed, move |feed| file::holdings(&file, feed, &tables)).await
        }
        SinkKind::Postgres(target) => postgres::holdings(target, feed, tables).await,
        SinkKind::StandardOutput(_) => stdout::saved_ledger(&settings.name, feed).load().map(sent),
        SinkKind::Kafka(kafka) => kafka::saved_ledger(kafka, feed).await?.load().map(sent),
    }
}

/// Also gives the ledger as it is now that other copies are kept out.
pub async fn open_extract(
    settings: &SinkSettings,
    feed: Feed<'_>,
    replica: Option<Replica>,
    order: Order,
) -> Result<(Box<dyn Extract>, Ledger)> {
    fn boxed<T: Extract + 'static>((extract, ledger): (T, Ledger)) -> (Box<dyn Extract>, Ledger) {
        (Box::new(extract), ledger)
    }
    let name = settings.name.clone();
    match &settings.kind {
        SinkKind::File(file) => {
            let file = file.clone();
            aside(feed, move |feed| file::FileExtract::open(&file, feed, order).map(boxed)).await
        }
        SinkKind::Postgres(target) => {
            let target = target.clone();
            aside(feed, move |feed| PostgresExtract::open(&target, feed, replica, order).map(boxed)).await
        }
        SinkKind::StandardOutput(options) => {
            let sink = stdout::StandardOutput::new(&name, options, feed).unrecorded();
            let saved = stdout::saved_ledger(&name, feed);
            aside(feed, move |_| SentExtract::open(Box::new(sink), saved, &order).map(boxed)).await
        }
        SinkKind::Kafka(kafka) => {
            let (sink, saved) = kafka::KafkaSink::open(kafka, feed).await?;
            let sink = sink.unrecorded(order.role)?;
            aside(feed, move |_| SentExtract::open(Box::new(sink), saved, &order).map(boxed)).await
        }
    }
}
