use std::path::Path;
use std::time::Duration;

use walmask_core::diagnostic::{Code, Diagnostic, Failure, Result, counted};
use walmask_core::event::display_identifier;
use walmask_engine::audience::Masking;
use walmask_engine::config::{Config, Needs};
use walmask_engine::source::Source;
use walmask_engine::verify::{ComparisonResult, SinkReport, TableReport, Verifier};
use walmask_mask::Access;
use walmask_sink::ReadableSink;

use super::output::{Exit, columns, print};
use super::resync::{delivered, find_delivered, find_sink};
use super::shard::ShardOption;

const EXAMPLES: &str = "\
Examples:
  walmask verify                          Every table of every Postgres sink
  walmask verify 'crm.*' --sink staging   One schema in one sink
  walmask verify --wait 600 --json        Wait longer, and answer for a script

It exits 1 if a table or the schema differs.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// Names or patterns, as in a rule [default: every table that is delivered]
    #[arg(value_name = "TABLE")]
    tables: Vec<String>,
    /// Only this sink
    #[arg(long, value_name = "NAME")]
    sink: Option<String>,
    /// How long to wait for the source's open transactions, and for a running `run` to catch up
    #[arg(long, value_name = "SECONDS", default_value_t = 60)]
    wait: u32,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    shard: ShardOption,
}

pub async fn main(config: &Path, arguments: Arguments) -> Result<(), Exit> {
    let config = &arguments.shard.load(config, Needs::ALL)?;
    let sinks = choose_sinks(config, arguments.sink.as_deref())?;
    let (mut slot_checkpoint, mut accepted) = (None, Vec::new());
    for audience in config.audiences()? {
        let own;
        (slot_checkpoint, own) = audience.state().load_pipeline()?;
        accepted.extend(
            own.filter(|_| sinks.iter().any(|sink| audience.recipients.audience.includes(sink.name()))),
        );
    }
    let Some(slot_checkpoint) = slot_checkpoint.filter(|_| !accepted.is_empty()) else {
        let message = format!("{} holds no state, so there is nothing to verify", config.state_dir.display());
        let remedy = "`walmask run` fills the sinks; `verify` needs that run's [state] dir";
        return Err(Diagnostic::error(Code::Usage, message, remedy).into());
    };
    let known: Vec<_> = accepted.iter().flat_map(delivered).collect();
    let tables = Some(find_delivered(&arguments.tables, &known)?).filter(|tables| !tables.is_empty());
    let (audiences, mut verifiers) = (Masking::load_all(config, Access::Recall)?, Vec::new());
    for audience in audiences.iter().filter(|it| sinks.iter().any(|sink| it.audience().includes(sink.name())))
    {
        verifiers.push(Verifier {
            tables: tables.clone(),
            mask_registry: &audience.mask_registry,
            source: Source::connect(&audience.config).await?,
            max_wait: Duration::from_secs(arguments.wait.into()),
            slot_checkpoint: slot_checkpoint.clone(),
        });
    }

    // A sink that is down does not keep the others from being compared.
    let (mut reports, mut problems, mut began) = (Vec::new(), Vec::new(), false);
    for sink in sinks {
        let is_own = |it: &&Verifier<'_>| it.source.config.recipients.audience.includes(sink.name());
        let Some(verifier) = verifiers.iter().find(is_own) else { continue };
        let compared = match verifier.start(sink).await {
            Ok(round) => {
                began = true;
                round.compare().await.map_err(Failure::from)
            }
            Err(failure) => Err(failure.of_audience(&verifier.source.config.recipients.audience)),
        };
        match compared {
            Ok(report) => {
                if !arguments.json {
                    print(describe(&report))?;
                }
                problems.extend(report.problems());
                reports.push(report);
            }
            Err(Failure(errors)) => {
                let new: Vec<_> =
                    errors.into_iter().filter(|it| it.is_error() && !problems.contains(it)).collect();
                problems.extend(new);
            }
        }
    }
    if arguments.json {
        let all = serde_json::json!({ "equal": problems.is_empty(), "sinks": reports, "problems": problems });
        print(format_args!("{all:#}\n"))?;
    }
    Failure::check(problems).map(drop).map_err(if began { Exit::Failed } else { Exit::Refused })
}

fn choose_sinks<'a>(config: &'a Config, wanted: Option<&str>) -> Result<Vec<ReadableSink<'a>>> {
    let wanted = wanted.map(|name| find_sink(config, name)).transpose()?;
    let sinks = config.sinks.iter().filter(|sink| wanted.is_none_or(|name| sink.name == name));
    let sinks: Vec<_> = sinks.filter_map(|sink| sink.readable()).collect();
    if sinks.is_empty() {
        let message = wanted.map_or_else(
            || "there is no Postgres sink".to_owned(),
            |name| format!("sink {name} is not a Postgres sink"),
        );
        return Err(Diagnostic::error(
            Code::Usage,
            message,
            "`verify` compares sinks of type = \"postgres\"",
        ));
    }
    Ok(sinks)
}

fn describe(report: &SinkReport) -> String {
    let SinkReport { sink, source_position, sink_position, tables, schema } = report;
    let equal = tables.iter().filter(|table| table.result == ComparisonResult::Equal).count();
    format!(
        "Sink {sink} at {sink_position}, source at {source_position}: {equal} of {} tables equal\n{}The schema has {}.\n",
        tables.len(),
        columns(&tables.iter().map(describe_table).collect::<Vec<_>>()),
        counted(schema.len() as u64, "difference")
    )
}

fn describe_table(TableReport { table, result, counts, skipped_columns }: &TableReport) -> Vec<String> {
    let rows = format!("{} rows", counts.rows);
    let (state, mut notes) = match result {
        ComparisonResult::Equal => ("equal", vec![rows]),
        ComparisonResult::Differs => ("differs", vec![rows, counts.to_string()]),
        ComparisonResult::Behind => ("behind", vec![rows, counts.to_string()]),
        ComparisonResult::Unfit { reason } => ("differs", vec![reason.clone()]),
        ComparisonResult::NotCopied => ("not copied", Vec::new()),
        ComparisonResult::NotDelivered => ("not delivered", Vec::new()),
    };
    if counts.key_only > 0 {
        notes.push(format!("{} being updated, and compared by key alone", counts.key_only));
    }
    if counts.moving > 0 {
        notes.push(format!("{} entering or leaving the subset, and not compared", counts.moving));
    }
    if !skipped_columns.is_empty() {
        let names: Vec<_> = skipped_columns.iter().map(|name| display_identifier(name)).collect();
        notes.push(format!("skipped, as the mask is not deterministic: {}", names.join(", ")));
    }
    vec![table.clone(), state.to_owned(), notes.join("; ")]
}
