use std::path::{Path, PathBuf};

use walmask_core::diagnostic::{Place, Result};
use walmask_core::policy::{Selection, TablePattern};
use walmask_engine::observe::log;
use walmask_postgres::{Endpoint, Sql};

use super::output::{Exit, print};
use crate::baseline::Baseline;
use crate::discover::{self, IdentifyRule, Purpose, Update, UpdateRequest};

const EXAMPLES: &str = "\
Examples:
  walmask init --url \"$SOURCE_URL\" > config.toml
  walmask init --url \"$SOURCE_URL\" --tables 'crm.*' --identify ours.toml > crm.toml
  walmask init --url \"$SOURCE_URL\" --for replica > config.toml
  walmask init --update   After a migration, add rules for what has none

The config is a draft: read it, then run `walmask check`.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// The database to scan, such as postgres://user@host/shop [default with --update: the config's]
    #[arg(long, required_unless_present = "update")]
    url: Option<String>,
    /// Propose a config for this use [default with --update: the one that the config was proposed for]
    #[arg(long = "for", value_name = "USE")]
    intended_use: Option<Use>,
    /// Add rules to the config, in place, for the columns that have none
    #[arg(long)]
    update: bool,
    /// With --update, also for those that `check --baseline FILE` finds newly raw
    #[arg(long, value_name = "FILE", requires = "update")]
    baseline: Option<PathBuf>,
    /// Scan only these tables, such as 'crm.*'; may be repeated [default: every schema]
    #[arg(long, value_name = "PATTERN")]
    tables: Vec<String>,
    /// A TOML file with identification rules of your own
    #[arg(long, value_name = "FILE")]
    identify: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Use {
    /// A Postgres database that the application runs on
    Replica,
}

pub async fn main(config: &Path, arguments: Arguments) -> Result<(), Exit> {
    let identify = &arguments.identify.as_deref().map(IdentifyRule::load).transpose()?.unwrap_or_default();
    let tables = arguments.tables.iter().map(|pattern| TablePattern::parse(pattern, &Place::default()));
    let selection = &Selection { tables: tables.collect::<Result<_>>()?, except: Vec::new() };
    let baseline = arguments.baseline.as_deref().map(Baseline::load).transpose()?;
    let purpose = arguments.intended_use.map(|Use::Replica| Purpose::Replica);
    match arguments.url.as_deref().map(Endpoint::parse).transpose()? {
        Some(endpoint) if !arguments.update => {
            propose(&endpoint, selection, identify, purpose.unwrap_or_default()).await
        }
        endpoint => {
            update(UpdateRequest {
                config,
                endpoint,
                selection,
                identify,
                baseline: baseline.as_ref(),
                purpose,
            })
            .await
        }
    }
}

async fn propose(
    endpoint: &Endpoint,
    selection: &Selection,
    identify: &[IdentifyRule],
    purpose: Purpose,
) -> Result<(), Exit> {
    let proposal = discover::propose(&Sql::connect(endpoint).await?, selection, identify, purpose).await?;
    print(&proposal)?;
    proposal.warnings.iter().for_each(log::report);
    log::note(&proposal.totals().to_string());
    Ok(())
}

async fn update(request: UpdateRequest<'_>) -> Result<(), Exit> {
    let config = request.config.display();
    let Update { added, totals, warnings } = discover::update(request).await?;
    print(added.trim_start())?;
    warnings.iter().for_each(log::report);
    if added.is_empty() {
        log::note(&format!("nothing to add to {config}"));
    } else {
        log::note(&format!("added to {config}: {totals}"));
        log::note("read the new rules; a running walmask takes them at SIGHUP");
    }
    Ok(())
}
