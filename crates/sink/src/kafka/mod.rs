//! Kafka, at least once or exactly once.

mod admin;
mod checkpoint_topic;
mod checkpoints;
mod client;
mod compaction;
mod errors;
mod format_record;
mod generations;
mod http;
mod listener;
mod login;
mod output;
pub mod preview;
mod producer;
mod publisher;
mod reader;
mod registry;
mod schemas;
mod sweep;
mod token;
mod topics;
mod transactions;

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use checkpoints::Checkpoints;
use compaction::Compaction;
use format_record::FormatRecord;
use generations::Generations;
use output::Output;
use publisher::Publisher;
use sweep::Sweep;
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::{Op, Relation, TableName};

use super::{BatchSlice, CopyRole, Flushed, LoadRequest, Sink, SinkCheckpoint, SinkContext, SnapshotStart};
use crate::format::message::Composer;
use crate::postgres::ReplicaPlan;
use crate::settings::KafkaSettings;

/// Messages leave at once. This is how often their reports are awaited and the checkpoint is committed.
const COMMIT_INTERVAL: Duration = Duration::from_millis(100);
/// The same for transactions while more rows are waiting, since nothing is sent during a commit.
const BUSY_COMMIT_INTERVAL: Duration = Duration::from_secs(1);

pub struct KafkaSink {
    name: String,
    state_dir: PathBuf,
    composer: Composer,
    output: Output,
    checkpoints: Checkpoints,
    format: FormatRecord,
    /// The tables whose backfills have begun, and are not whole.
    loading: HashSet<TableName>,
    /// Whether a sweep is to start at the next commit.
    is_sweep_due: bool,
    /// Whether the source has had nothing more to send since the last commit.
    is_level: bool,
}

/// Finds what would keep the sink from opening, changes nothing, and gives what it holds.
pub async fn check(settings: &KafkaSettings, context: SinkContext<'_>) -> Result<SinkCheckpoint> {
    FormatRecord::check(settings, context.state_dir)?;
    saved_checkpoint(settings, context).await
}

/// The state's. That in a checkpoint topic may be one commit further.
pub async fn saved_checkpoint(settings: &KafkaSettings, context: SinkContext<'_>) -> Result<SinkCheckpoint> {
    run_blocking(settings, context, |settings, context| {
        Publisher::connect(settings.clone(), None)?.checkpoint_file(context.state_dir)?.load()
    })
    .await
}

/// librdkafka blocks, also as a client is dropped.
async fn run_blocking<T: Send + 'static>(
    settings: &KafkaSettings,
    context: SinkContext<'_>,
    work: impl FnOnce(&KafkaSettings, SinkContext<'_>) -> Result<T> + Send + 'static,
) -> Result<T> {
    let own = settings.clone();
    let done = crate::open::run_blocking(context, move |context| work(&own, context)).await;
    done.map_err(|problem| in_sink(&settings.name, problem).at(&settings.place))
}

fn in_sink(name: &str, problem: Diagnostic) -> Diagnostic {
    let message = format!("sink {name}: {}", problem.message);
    problem.with_message(message)
}

impl KafkaSink {
    /// `copy` is what that command asks for, and `None` for `run`.
    pub async fn open(
        settings: &KafkaSettings,
        context: SinkContext<'_>,
        copy: Option<LoadRequest>,
    ) -> Result<(Self, SinkCheckpoint)> {
        let format = FormatRecord::check(settings, context.state_dir)?;
        let is_sharded = copy.as_ref().is_some_and(|request| request.role != CopyRole::Alone);
        if is_sharded && settings.exactly_once.is_some() {
            let message =
                format!("sink {} cannot commit the shards of a copy in one transaction", settings.name);
            let remedy = "copy in one process, or set delivery = \"at-least-once\"";
            return Err(Diagnostic::error(Code::BadValue, message, remedy).at(&settings.place));
        }
        let role = copy.as_ref().map(|request| request.role);
        let connect =
            move |settings: &_, context: SinkContext<'_>| Self::connect(settings, context, format, role);
        let (mut sink, checkpoint) = run_blocking(settings, context, connect).await?;
        let Some(request) = copy else { return Ok((sink, checkpoint)) };
        crate::open::run_blocking(context, move |_| sink.begin_copy(&request).map(|()| (sink, checkpoint)))
            .await
    }

    fn connect(
        settings: &KafkaSettings,
        context: SinkContext<'_>,
        format: FormatRecord,
        role: Option<CopyRole>,
    ) -> Result<(Self, SinkCheckpoint)> {
        let is_copy = role.is_some();
        let id = settings.exactly_once.as_ref().map(|it| it.transactional_id(settings, context));
        let mut publisher = Publisher::connect(settings.clone(), id.as_deref())?;
        publisher.producer.transactions.iter_mut().for_each(|it| it.is_single = is_copy);
        let reader = publisher.topics.reader();
        let (mut checkpoints, mut checkpoint) =
            Checkpoints::open(&mut publisher, &reader, id.as_deref(), context.state_dir)?;
        let mut generations = Generations::take(&mut checkpoint, (&settings.name, &settings.topic), context);
        let sweeps = settings.messages.sends_tombstones() && !is_copy;
        let cancelled = if sweeps { Vec::new() } else { generations.cancel_sweeps() };
        // The copy may never commit. The next `run` must then still remove those keys, which takes a backfill.
        for (_, sync) in checkpoint.tables.iter_mut().filter(|(name, _)| is_copy && cancelled.contains(name))
        {
            (sync.snapshot_lsn, sync.replaces) = (None, Some(0));
            sync.forget_progress();
        }
        let opening = generations.added_to(&checkpoint);
        match role {
            // A shard does not write to the state.
            Some(CopyRole::Shard(_)) => {}
            _ if !cancelled.is_empty() => checkpoints.commit(&mut publisher.producer, &opening)?,
            Some(_) if id.is_none() => {}
            _ => checkpoints.take_over(&mut publisher.producer, &opening)?,
        }
        let is_sweep_due = generations.due(&checkpoint).next().is_some();
        let sink = Self {
            name: settings.name.clone(),
            state_dir: context.state_dir.to_owned(),
            composer: Composer::new(context.database, &settings.messages),
            is_sweep_due,
            output: Output {
                publisher,
                compaction: Compaction::new(settings, reader),
                generations,
                sweep: None,
                sweeps,
                awaited: HashMap::new(),
                tables: Vec::new(),
            },
            checkpoints,
            format,
            loading: HashSet::new(),
            is_level: false,
        };
        Ok((sink, checkpoint))
    }

    fn begin_copy(&mut self, request: &LoadRequest) -> Result<()> {
        match request.role {
            CopyRole::Alone => {}
            CopyRole::Leader { .. } => self.format.save()?,
            CopyRole::Shard(_) => self.format.leave_to_leader(),
        }
        self.expect_snapshots(&request.relations(), None)?;
        self.run(|composer, output| {
            request.to_truncate().try_for_each(|it| composer.reset(it, request.origin, output))
        })?;
        self.deliver()
    }

    fn run(&mut self, work: impl FnOnce(&mut Composer, &mut Output) -> Result<()>) -> Result<()> {
        work(&mut self.composer, &mut self.output).map_err(|problem| {
            // What came before a message that stops the run still goes out.
            if !problem.code.is_transient() {
                let _ = self.output.publisher.producer.flush();
            }
            in_sink(&self.name, problem)
        })
    }

    /// Returns once the brokers have all that was written.
    fn deliver(&mut self) -> Result<()> {
        self.run(|composer, output| {
            composer.release_held(output).and_then(|()| output.publisher.producer.flush())
        })
    }

    fn is_transactional(&self) -> bool {
        self.output.publisher.producer.transactions.is_some()
    }
}

/// Composes the changes, and begins a table's next generation at each of its truncates.
fn compose(composer: &mut Composer, output: &mut Output, slices: &[BatchSlice<'_>]) -> Result<()> {
    let swept = slices.iter().filter(|slice| output.sweeps_table(&slice.batch.relation));
    let mut truncates = Vec::from_iter(swept.flat_map(|slice| {
        let own = slice.changes.iter().filter(|change| change.op == Op::Truncate);
        own.map(|change| (change.origin.position, &slice.batch.relation.name))
    }));
    truncates.sort();
    let mut rest = slices.to_vec();
    for (position, table) in truncates {
        let mut before = rest.clone();
        for (before, rest) in before.iter_mut().zip(&mut rest) {
            let count = rest.changes.partition_point(|change| change.origin.position <= position);
            (before.changes, rest.changes) = rest.changes.split_at(count);
        }
        composer.compose_in_order(&before, output)?;
        output.tables.clear();
        output.generations.truncate(table)?;
    }
    composer.compose_in_order(&rest, output)
}

impl Sink for KafkaSink {
    fn set_server(&mut self, system_id: &str) {
        self.output.generations.set_server(system_id);
    }

    fn expect_snapshots(&mut self, relations: &[Arc<Relation>], _: Option<ReplicaPlan>) -> Result<()> {
        self.composer.expect_snapshots(relations);
        let awaited = relations.iter().filter(|relation| !self.loading.contains(&relation.name));
        self.output.awaited = awaited.map(|relation| (relation.name.clone(), relation.clone())).collect();
        self.run(|_, output| output.publisher.create_topics(relations))
    }

    fn begin_snapshot(&mut self, start: SnapshotStart<'_>) -> Result<()> {
        self.output.awaited.remove(&start.relation.name);
        self.loading.insert(start.relation.name.clone());
        if start.is_resumed {
            return Ok(());
        }
        self.run(|composer, output| {
            if start.is_known {
                composer.reset(start.relation, start.origin, output)?;
            }
            output.begin_generation(start.relation, start.is_known)
        })
    }

    fn remove_stored(&mut self, slice: BatchSlice<'_>) -> Result<()> {
        self.run(|composer, output| composer.remove_stored(slice, output))
    }

    fn end_rows(&mut self, table: &TableName) -> Result<()> {
        self.run(|composer, output| composer.end_rows(table, output))
    }

    fn switch(&mut self, whole: &[TableName]) -> Result<Vec<TableName>> {
        for table in whole.iter().filter(|_| self.output.sweeps) {
            self.output.generations.make_whole(table);
            self.is_sweep_due |= self.output.generations.is_due(table);
        }
        self.loading.retain(|table| !whole.contains(table));
        Ok(whole.to_vec())
    }

    fn is_settled(&mut self) -> Result<bool> {
        Ok(!self.is_settling())
    }

    fn is_settling(&self) -> bool {
        self.is_sweep_due || self.output.sweep.is_some()
    }

    fn has_begun_settling(&self) -> bool {
        self.is_settling()
    }

    fn write(&mut self, slices: &[BatchSlice<'_>]) -> Result<()> {
        self.run(|composer, output| compose(composer, output, slices))?;
        if slices.is_empty() { Ok(()) } else { self.format.save() }
    }

    fn may_commit(&self, checkpoint: &SinkCheckpoint) -> bool {
        let transactions = self.output.publisher.producer.transactions.as_ref();
        transactions.is_none_or(|it| checkpoint.position.is_between_transactions() || it.is_nearly_over())
    }

    fn seal(&mut self) -> Result<std::collections::BTreeMap<String, u64>> {
        self.deliver().map(|()| <_>::default())
    }

    fn commit(&mut self, checkpoint: &SinkCheckpoint) -> Result<()> {
        self.run(|composer, output| composer.release_held(output).and_then(|()| output.advance_sweep()))?;
        let Output { publisher, generations, sweep, compaction, .. } = &mut self.output;
        let committed = self.checkpoints.commit(&mut publisher.producer, &generations.added_to(checkpoint));
        committed.map_err(|problem| in_sink(&self.name, problem))?;
        (self.is_level, self.is_sweep_due) = (false, false);
        let due = Vec::from_iter(generations.due(checkpoint).take_while(|_| sweep.is_none()));
        if !due.is_empty() {
            *sweep = Some(Sweep::start(due, checkpoint, compaction, &self.state_dir)?);
        }
        Ok(())
    }

    fn commit_interval(&self) -> Duration {
        match &self.output.publisher.producer.transactions {
            Some(transactions) if !self.is_level && !self.is_settling() => {
                BUSY_COMMIT_INTERVAL.min(transactions.timeout / 10)
            }
            _ => COMMIT_INTERVAL,
        }
    }

    fn flush(&mut self) -> Result<Flushed> {
        self.is_level = true;
        if self.is_transactional() { Ok(Flushed::None) } else { self.deliver().map(|()| Flushed::Delivered) }
    }
}
