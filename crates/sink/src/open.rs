//! Opens, checks and reads a sink of whichever kind its settings name.

use std::collections::BTreeMap;

use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::TableName;

use crate::checkpoint_file::CheckpointFile;
use crate::postgres::{self, DeliveredTable, PostgresBulkLoad, ReplicaPlan, Upstream};
use crate::settings::{CopyMode, SinkKind, SinkSettings};
use crate::{Command, ExistingData, LoadRequest, Sink, SinkCheckpoint, SinkContext, file, stdout};

/// Opens a sink and finishes what a crash left half done. Gives what it holds.
/// `replica` is what preflight made of a Postgres sink.
pub async fn open(
    settings: &SinkSettings,
    context: SinkContext<'_>,
    replica: Option<ReplicaPlan>,
) -> Result<(Box<dyn Sink>, SinkCheckpoint)> {
    let unopened =
        || Diagnostic::error(Code::Internal, format!("sink {} did not open", settings.name), "run it again");
    match &settings.kind {
        SinkKind::File(file) => {
            let file = file.clone();
            let (sink, checkpoint) =
                run_blocking(context, move |context| file::FileSink::open(&file, context)).await?;
            Ok((Box::new(sink), checkpoint))
        }
        SinkKind::StandardOutput(options) => {
            let sink = stdout::StandardOutput::new(&settings.name, options, context);
            Ok((Box::new(sink), stdout::checkpoint_file(&settings.name, context).take_over()?))
        }
        #[cfg(not(feature = "kafka"))]
        SinkKind::Kafka(_) => Err(crate::feature::Feature::Kafka.missing()),
        #[cfg(feature = "kafka")]
        SinkKind::Kafka(kafka) => {
            let (sink, checkpoint) = crate::kafka::KafkaSink::open(kafka, context, None).await?;
            Ok((Box::new(sink), checkpoint))
        }
        SinkKind::Postgres(_) => {
            let replica = replica.ok_or_else(unopened)?;
            let (sink, checkpoint) = run_blocking(context, |_| postgres::PostgresSink::open(replica)).await?;
            Ok((Box::new(sink), checkpoint))
        }
    }
}

/// What a sink holds, without opening it.
pub async fn read_checkpoint(settings: &SinkSettings, context: SinkContext<'_>) -> Result<SinkCheckpoint> {
    match &settings.kind {
        SinkKind::File(file) => {
            let file = file.clone();
            run_blocking(context, move |_| Ok(file::Archive::read(&file)?.manifest.checkpoint)).await
        }
        SinkKind::StandardOutput(_) | SinkKind::Kafka(_) => {
            CheckpointFile::read(&settings.name, context.state_dir)
        }
        SinkKind::Postgres(target) => {
            postgres::read_checkpoint(&postgres::connect(target).await?, &settings.name, context).await
        }
    }
}

/// What a replica goes without, each with why. Other sinks have no schema to leave anything out of.
pub async fn read_left_out(
    settings: &SinkSettings,
    context: SinkContext<'_>,
) -> Result<Option<BTreeMap<String, String>>> {
    let Some(target) = settings.postgres() else { return Ok(None) };
    postgres::read_left_out(&postgres::connect(target).await?, &settings.name, context).await.map(Some)
}

pub struct InspectedSink {
    pub checkpoint: SinkCheckpoint,
    /// For a sink that needs a plan to open.
    pub replica: Option<ReplicaPlan>,
    pub problems: Vec<Diagnostic>,
}

/// Finds what would keep a sink from opening or from taking these tables, changes nothing, and gives what it holds.
///
/// # Errors
/// If the sink cannot be read.
pub async fn inspect(
    settings: &SinkSettings,
    context: SinkContext<'_>,
    (command, mode): (Command, CopyMode),
    upstream: Upstream<'_>,
    tables: &[DeliveredTable<'_>],
) -> Result<InspectedSink> {
    let checkpoint = match &settings.kind {
        #[cfg(not(feature = "kafka"))]
        SinkKind::Kafka(_) => Err(crate::feature::Feature::Kafka.missing()),
        #[cfg(feature = "kafka")]
        SinkKind::Kafka(kafka) => crate::kafka::check(kafka, context).await,
        SinkKind::File(file) => {
            let (file, may_replace) = (file.clone(), command == Command::Copy && mode == CopyMode::Replace);
            run_blocking(context, move |context| file::check(&file, context, command, may_replace)).await
        }
        SinkKind::StandardOutput(_) => stdout::checkpoint_file(&settings.name, context).load(),
        SinkKind::Postgres(target) => {
            let (replica, problems) =
                postgres::inspect(settings, target, context, command, upstream, tables).await?;
            return Ok(InspectedSink {
                checkpoint: replica.checkpoint.clone(),
                replica: Some(replica),
                problems,
            });
        }
    };
    Ok(InspectedSink { checkpoint: checkpoint?, replica: None, problems: Vec::new() })
}

/// Puts the files in place that a crash has left committed but hidden.
pub async fn finish_commit(settings: &SinkSettings, context: SinkContext<'_>) -> Result<()> {
    let Some(file) = settings.file().cloned() else { return Ok(()) };
    run_blocking(context, move |context| file::finish_commit(&file, context)).await
}

/// Changes nothing. Kafka and standard output are taken to hold what was sent to them.
pub async fn existing_data(
    settings: &SinkSettings,
    context: SinkContext<'_>,
    tables: &[TableName],
) -> Result<ExistingData> {
    let sent = |checkpoint: SinkCheckpoint| {
        let filled = tables.iter().filter(|table| checkpoint.tables.contains_key(&table.to_string()));
        ExistingData { filled: filled.cloned().collect(), checkpoint }
    };
    match &settings.kind {
        SinkKind::File(file) => {
            let (file, tables) = (file.clone(), tables.to_vec());
            run_blocking(context, move |context| file::existing_data(&file, context, &tables)).await
        }
        SinkKind::Postgres(target) => postgres::existing_data(target, context, tables).await,
        SinkKind::StandardOutput(_) => stdout::checkpoint_file(&settings.name, context).load().map(sent),
        #[cfg(not(feature = "kafka"))]
        SinkKind::Kafka(_) => Err(crate::feature::Feature::Kafka.missing()),
        #[cfg(feature = "kafka")]
        SinkKind::Kafka(kafka) => crate::kafka::saved_checkpoint(kafka, context).await.map(sent),
    }
}

/// Also gives the checkpoint as it is now that other copies are kept out.
pub async fn open_bulk_load(
    settings: &SinkSettings,
    context: SinkContext<'_>,
    replica: Option<ReplicaPlan>,
    request: LoadRequest,
) -> Result<(Box<dyn Sink>, SinkCheckpoint)> {
    fn boxed<T: Sink + 'static>(
        (bulk_load, checkpoint): (T, SinkCheckpoint),
    ) -> (Box<dyn Sink>, SinkCheckpoint) {
        (Box::new(bulk_load), checkpoint)
    }
    let name = settings.name.clone();
    match &settings.kind {
        SinkKind::File(file) => {
            let file = file.clone();
            run_blocking(context, move |context| file::FileBulkLoad::open(&file, context, request).map(boxed))
                .await
        }
        SinkKind::Postgres(target) => {
            let target = target.clone();
            run_blocking(context, move |context| {
                PostgresBulkLoad::open(&target, context, replica, request).map(boxed)
            })
            .await
        }
        #[cfg(not(feature = "kafka"))]
        SinkKind::Kafka(_) => Err(crate::feature::Feature::Kafka.missing()),
        #[cfg(feature = "kafka")]
        SinkKind::Kafka(kafka) => {
            crate::kafka::KafkaSink::open(kafka, context, Some(request)).await.map(boxed)
        }
        SinkKind::StandardOutput(options) => {
            let mut sink = stdout::StandardOutput::new(&name, options, context);
            let checkpoint = stdout::checkpoint_file(&name, context).load()?;
            run_blocking(context, move |_| sink.begin_copy(&request).map(|()| boxed((sink, checkpoint))))
                .await
        }
    }
}

/// Keeps work that blocks off the runtime's thread.
pub(crate) async fn run_blocking<T: Send + 'static>(
    context: SinkContext<'_>,
    work: impl FnOnce(SinkContext<'_>) -> Result<T> + Send + 'static,
) -> Result<T> {
    let (database, slot, state_dir) =
        (context.database.to_owned(), context.slot.to_owned(), context.state_dir.to_owned());
    let work = move || work(SinkContext { database: &database, slot: &slot, state_dir: &state_dir });
    let crashed = |_| Diagnostic::error(Code::Internal, "a sink crashed", "run it again");
    tokio::task::spawn_blocking(work).await.map_err(crashed)?
}
