mod backfills;
mod sinks;
mod tables;
mod text;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use serde::Serialize;
use sinks::SinkReport;
use tables::TableReport;
use walmask_core::diagnostic::{Diagnostic, Failure, Result, merge_by_audience};
use walmask_core::event::Lsn;
use walmask_core::policy::TableRecord;
use walmask_engine::config::{Config, Needs};
use walmask_engine::observe::activity::BackfillReport;
use walmask_engine::preflight::status_problems;
use walmask_engine::source::Source;
use walmask_engine::state::{Blocked, RefusedReload, Resync, StateDir};
use walmask_postgres::source::slot::{Slot, gap};
use walmask_sink::SinkContext;

use super::output::{Exit, print};
use super::shard::ShardOption;

const EXAMPLES: &str = "\
Examples:
  walmask status               Where the pipeline, its sinks and its backfills are, and what blocks it
  walmask status --json        The same, for a script
  walmask status --shard 0/2   The same, for one shard";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    shard: ShardOption,
}

#[derive(Serialize)]
struct Status {
    running: bool,
    slot: SlotStatus,
    /// Each sink's position, if it has one.
    sinks: BTreeMap<String, Option<String>>,
    sink_health: BTreeMap<String, SinkReport>,
    backfills: Vec<BackfillReport>,
    /// How many more there are.
    unlisted_backfills: usize,
    tables: Vec<TableReport>,
    problems: Vec<Diagnostic>,
}

#[derive(Serialize)]
struct SlotStatus {
    name: String,
    /// `None` if the source could not be asked.
    exists: Option<bool>,
    confirmed: Option<Lsn>,
    lag_bytes: Option<i64>,
    retained_wal_bytes: Option<i64>,
}

/// What the state has of the tables of some sinks that get the same rows.
struct AudienceRecords {
    config: Arc<Config>,
    records: Vec<TableRecord>,
}

/// It reports what it can also when the source is down, and then exits 1.
pub async fn main(config: &Path, arguments: Arguments) -> Result<(), Exit> {
    let loaded = arguments.shard.load(config, Needs { source: true, ..Needs::default() });
    let config = loaded.map_err(|failure| with_refusal(config, failure))?;
    let (status, slot) = Status::gather(&config).await?;
    if arguments.json { print(format_args!("{:#}\n", serde_json::json!(status))) } else { print(status) }?;
    slot.map_err(|problem| Exit::Failed(problem.into()))
}

/// A config that does not load may be one that a running pipeline has refused, and goes on without.
fn with_refusal(config: &Path, mut failure: Failure) -> Failure {
    let state = StateDir::new(&Config::likely_state_dir(config));
    let refused = state.load::<RefusedReload>().ok().flatten().filter(|_| state.is_locked());
    failure.0.splice(..0, refused.and_then(|it| it.problems.into_iter().next()));
    failure
}

impl Status {
    /// Also gives whether the source could be asked.
    async fn gather(config: &Config) -> Result<(Self, Result<()>)> {
        let state = StateDir::new(&config.state_dir);
        let (mut slot_checkpoint, mut audiences) = (None, Vec::new());
        for config in config.audiences()? {
            let accepted_schema;
            (slot_checkpoint, accepted_schema) = config.state().load_pipeline()?;
            audiences.push(AudienceRecords { config, records: accepted_schema.unwrap_or_default().tables });
        }
        let resyncs = Resync::pending(&state)?;
        let (running, activity) = (state.is_locked(), state.load_activity());

        let database = slot_checkpoint.as_ref().map_or("", |slot_checkpoint| &slot_checkpoint.database);
        let context = SinkContext { database, slot: &config.source.slot, state_dir: state.path() };
        let epoch = slot_checkpoint.as_ref().map(|slot_checkpoint| &*slot_checkpoint.epoch);
        let (answer, sinks) = tokio::join!(
            async { Slot::read(&Source::connect(config).await?.sql, &config.source.slot).await },
            sinks::ask(config, context, epoch, running.then_some(&activity)),
        );
        let asked = answer.as_ref().ok();
        let (backfills, unlisted_backfills) = backfills::gather(&audiences, &sinks, &activity);

        let confirmed = slot_checkpoint.and_then(|slot_checkpoint| slot_checkpoint.confirmed);
        let slot = asked.and_then(Option::as_ref);
        let mut problems = state.load::<Blocked>()?.map_or(Vec::new(), |blocked| blocked.problems);
        if problems.is_empty()
            && confirmed.is_some()
            && asked.is_some()
            && slot.is_none_or(|slot| slot.invalidated)
        {
            problems.push(gap(&format!("slot {} was dropped or invalidated", config.source.slot)));
        }
        problems.extend(
            state.load::<RefusedReload>()?.filter(|_| running).into_iter().flat_map(|it| it.problems),
        );
        for unreadable in sinks.iter().filter_map(|sink| sink.checkpoint.as_ref().err()) {
            problems.extend((!problems.contains(unreadable)).then(|| unreadable.clone()));
        }
        let of_audiences = audiences.iter().map(|AudienceRecords { config, records }| {
            (&config.recipients.audience, records.iter().flat_map(status_problems).collect())
        });
        let of_tables = merge_by_audience(of_audiences.collect());
        problems
            .retain(|problem| !of_tables.iter().any(|it| problem.clone().of_audience(&it.audience) == *it));
        problems.extend(of_tables);
        let status = Self {
            running,
            slot: SlotStatus {
                name: config.source.slot.clone(),
                exists: asked.map(Option::is_some),
                confirmed: confirmed.or(slot.and_then(|slot| slot.confirmed)),
                lag_bytes: slot.map(|slot| slot.lag_bytes),
                retained_wal_bytes: slot.map(|slot| slot.retained_bytes),
            },
            tables: tables::gather(&audiences, &sinks, &backfills, &resyncs),
            sinks: sinks
                .iter()
                .map(|it| (it.name.to_owned(), it.holding().map(|it| it.position.to_string())))
                .collect(),
            sink_health: sinks.iter().map(|sink| (sink.name.to_owned(), sink.report(slot))).collect(),
            backfills,
            unlisted_backfills,
            problems,
        };
        Ok((status, answer.map(drop)))
    }
}
