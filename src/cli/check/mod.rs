mod sql;
mod text;

use std::path::{Path, PathBuf};

use serde::Serialize;
use walmask_core::diagnostic::{Diagnostic, Failure};
use walmask_engine::audience::Masking;
use walmask_engine::config::{Config, Needs, StateUse};
use walmask_engine::preflight::{self, CopyRequest, CoverageBySink, Review, RuleReviewer, RunRequest};
use walmask_engine::source::Source;
use walmask_engine::state::Printed;
use walmask_io::secret_file;
use walmask_mask::Access;
use walmask_postgres::source::CatalogSnapshot;

use super::output::{Exit, print};
use super::resync::find_sink;
use super::shard::ShardOption;
use crate::baseline::{self, Baseline, Change, Comment};

const EXAMPLES: &str = "\
Examples:
  walmask check                      Review the rules against the database
  walmask check --json               The same, for a script
  walmask check --sink partner       What one sink gets
  walmask check --sql > grants.sql   Save the statements for an administrator
  walmask check --copy               Review them for `walmask copy`
  walmask check --rules-only --json > main.json   Record a schema's fates, with no key or sink
  walmask check --baseline main.json              List what a branch changes since then";

const PIPELINE_OPTIONS: [&str; 4] = ["sql", "accept_change", "copy", "shard"];

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// Print one JSON object
    #[arg(long, conflicts_with = "sql")]
    json: bool,
    /// Print only the statements that an administrator must run
    #[arg(long)]
    sql: bool,
    /// Show only what this sink gets; the errors of all sinks still count
    #[arg(long, value_name = "NAME")]
    sink: Option<String>,
    /// Check as `run --accept-change` would
    #[arg(long)]
    accept_change: bool,
    /// Check as `copy` would, which needs no replication
    #[arg(long, conflicts_with = "shard")]
    copy: bool,
    /// Check only the rules against the schema, with no state, key, sink or replication
    #[arg(long, conflicts_with_all = PIPELINE_OPTIONS)]
    rules_only: bool,
    /// Like --rules-only, and list what changed since this output of `check --json`
    #[arg(long, value_name = "FILE", conflicts_with_all = PIPELINE_OPTIONS)]
    baseline: Option<PathBuf>,
    #[command(flatten)]
    shard: ShardOption,
}

#[derive(Default, Serialize)]
struct Report {
    ok: bool,
    #[serde(flatten)]
    coverage: CoverageBySink,
    problems: Vec<Diagnostic>,
    #[serde(skip_serializing_if = "Option::is_none")]
    changes: Option<Vec<Change>>,
}

pub async fn main(config: &Path, arguments: Arguments) -> Result<(), Exit> {
    let examined = match arguments.baseline.as_deref() {
        None if !arguments.rules_only => examine(config, &arguments).await,
        baseline => examine_rules(config, baseline, arguments.sink.as_deref()).await,
    };
    let mut report = examined.unwrap_or_else(|Failure(problems)| Report { problems, ..Report::default() });
    report.ok = !report.problems.iter().any(Diagnostic::is_error);
    if arguments.json {
        print(format_args!("{:#}\n", serde_json::json!(report)))?;
    } else if arguments.sql {
        // What a statement solves is the answer to this question, and no failure of it.
        print(sql::statements(&report.problems))?;
        report.problems.retain(|problem| problem.is_error() && problem.sql.is_none());
        return Ok(Failure::check(report.problems).map(drop)?);
    } else if let Some(changes) = &report.changes {
        print(Comment { changes, problems: &report.problems })?;
    } else {
        print(&report)?;
    }
    if report.ok { Ok(()) } else { Err(Failure(Vec::new()).into()) }
}

async fn examine(config: &Path, arguments: &Arguments) -> Result<Report, Failure> {
    let config = arguments.shard.load(config, Needs::ALL)?;
    let sink = arguments.sink.as_deref().map(|name| find_sink(&config, name)).transpose()?;
    let audiences = Masking::load_all(&config, Access::Rehearse)?;
    let source = Source::connect(&config).await?;
    let printed = if arguments.sql { Printed::Errors } else { Printed::for_sink(sink) };
    let (catalog, reviews, mut problems) = if arguments.copy {
        let request = CopyRequest::dry_run(arguments.accept_change, printed);
        let plan = preflight::for_copy(&source, &audiences, request).await?;
        (plan.catalog, plan.reviews, plan.problems)
    } else {
        let request = RunRequest::dry_run(arguments.accept_change, printed);
        let plan = preflight::for_run(&source, &audiences, request).await?;
        (plan.catalog, plan.reviews, plan.problems)
    };
    let reviews: Vec<_> = audiences.iter().map(|it| &*it.config).zip(&reviews).collect();
    problems.extend(
        preflight::check_only_problems(&source, &catalog, &reviews, &problems, arguments.copy).await?,
    );
    Ok(Report::new(&catalog, &reviews, problems, sink))
}

async fn examine_rules(
    config: &Path,
    baseline: Option<&Path>,
    sink: Option<&str>,
) -> Result<Report, Failure> {
    let earlier = baseline.map(Baseline::load).transpose()?;
    let bytes = secret_file::read_bytes(config).map_err(|error| secret_file::unreadable(config, &error))?;
    let config = Config::for_rules(config, &bytes, StateUse::Ignore)?;
    let sink = sink.map(|name| find_sink(&config, name)).transpose()?;
    let source = Source::connect(&config).await?;
    let reviewer = RuleReviewer::open(&source, StateUse::Ignore).await?;
    let reviews: Vec<_> =
        reviewer.audiences.iter().map(|it| reviewer.review(it, &it.config.rule_config)).collect();
    let reviews: Vec<_> = reviewer.audiences.iter().map(|it| &*it.config).zip(&reviews).collect();
    let (problems, mut changes) = baseline::compare(&reviewer.catalog, &reviews, earlier.as_ref());
    changes.retain(|change| sink.is_none_or(|sink| change.sinks.includes(sink)));
    Ok(Report {
        changes: earlier.map(|_| changes),
        ..Report::new(&reviewer.catalog, &reviews, problems, sink)
    })
}

impl Report {
    /// Another sink's error is listed too, since it would stop the whole pipeline.
    fn new(
        catalog: &CatalogSnapshot,
        reviews: &[(&Config, &Review)],
        mut problems: Vec<Diagnostic>,
        only: Option<&str>,
    ) -> Self {
        problems.retain(|problem| Printed::for_sink(only).includes(problem));
        problems.sort_by_key(|problem| problem.severity);
        let shown =
            reviews.iter().copied().filter(|(config, _)| only.is_none_or(|sink| config.has_sink(sink)));
        Self { coverage: CoverageBySink::new(catalog, shown, &str::to_owned), problems, ..Self::default() }
    }
}
