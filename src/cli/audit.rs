use std::path::Path;

use walmask_core::diagnostic::Failure;
use walmask_engine::config::Needs;
use walmask_engine::observe::log;

use super::output::{Exit, print};
use super::resync::find_sink;
use super::shard::ShardOption;
use crate::audit::{self, Page, Request, Verdict};

const EXAMPLES: &str = "\
Examples:
  walmask audit > audit.html                    A page for a reviewer
  walmask audit --sink partner > partner.html   Only what one sink gets
  walmask audit --json --rows 10000             For a script, from a larger sample

The exit status is 1 if a sample holds personal data or a hidden value, or a table could not be sampled.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// Print one JSON object, in place of HTML
    #[arg(long)]
    json: bool,
    /// Only this sink
    #[arg(long, value_name = "NAME")]
    sink: Option<String>,
    /// How many rows of each table to sample
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    rows: u32,
    /// Report what `copy` would deliver, also where `run` could
    #[arg(long, conflicts_with = "shard")]
    copy: bool,
    #[command(flatten)]
    shard: ShardOption,
}

pub async fn main(path: &Path, arguments: Arguments) -> Result<(), Exit> {
    // A reviewer need not have the sinks' credentials.
    let config = arguments.shard.load(path, Needs { sinks: false, ..Needs::ALL })?;
    let config = if config.sinks.is_empty() { arguments.shard.load(path, Needs::ALL)? } else { config };
    let sink = arguments.sink.map(|wanted| find_sink(&config, &wanted)).transpose()?;
    let request = Request { sink, rows: arguments.rows as usize, as_copy: arguments.copy };
    let report = audit::report(&config, request).await?;
    if arguments.json {
        print(format_args!("{:#}\n", serde_json::json!(report)))?;
    } else {
        print(Page(&report))?;
    }
    report.history.warning().iter().for_each(log::report);
    match report.verdict {
        Verdict::Clean => Ok(()),
        Verdict::Refused => Err(Exit::Refused(Failure(report.errors))),
        Verdict::Found | Verdict::Incomplete => Err(Exit::Failed(Failure(report.errors))),
    }
}
