use std::io::{self, IsTerminal};
use std::path::Path;
use std::sync::Arc;

use super::{Exit, columns, print};
use crate::config::{Config, Needs, SinkKind};
use crate::observe::{log, progress};
use crate::pipeline::{self, Options, Outcome};
use crate::state::Receipt;

#[derive(clap::Args)]
pub struct Arguments {
    /// Exit once all that was committed before the start is delivered
    #[arg(long)]
    until_caught_up: bool,
    /// Accept changed rules and columns, and leave the rows already delivered as they are
    #[arg(long)]
    accept_change: bool,
}

pub async fn main(
    config: &Path,
    Arguments { until_caught_up, accept_change }: Arguments,
) -> Result<(), Exit> {
    let config = Arc::new(Config::load(config, Needs::ALL)?);
    let prints_events = config.sinks.iter().any(|sink| matches!(sink.kind, SinkKind::StandardOutput(_)));
    if prints_events && io::stdout().is_terminal() {
        progress::hide();
    }
    let Outcome { receipt, result } =
        pipeline::run(&config, Options { until_caught_up, accept_change }).await;
    let Some(receipt) = receipt else { return Ok(result?) };
    if prints_events {
        log::note(&describe(&receipt));
    } else {
        print(describe(&receipt))?;
    }
    result.map_err(Exit::Failed)
}

fn describe(receipt: &Receipt) -> String {
    let sinks = receipt.sinks.iter().map(|(name, sink)| {
        let rows: Vec<_> =
            sink.rows.iter().map(|(table, rows)| vec![table.clone(), rows.to_string()]).collect();
        let total: u64 = sink.rows.values().sum();
        format!("Delivered {total} events to {name}, through {}\n{}", sink.position, columns(&rows))
    });
    sinks.collect()
}
