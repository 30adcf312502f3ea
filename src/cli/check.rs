use std::collections::HashSet;
use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

use serde::Serialize;
use walmask_core::diagnostic::{Diagnostic, Failure, Printable};
use walmask_core::event::display_identifier;
use walmask_engine::audience::Masking;
use walmask_engine::config::{Config, Needs, StateUse};
use walmask_engine::preflight::{self, ColumnCoverage, CopyRequest, Coverage, RuleReviewer, RunRequest};
use walmask_engine::source::Source;
use walmask_io::secret_file;
use walmask_mask::Access;

use super::output::{Exit, columns, print};
use super::shard::ShardOption;
use crate::baseline::{self, Baseline, Change, Comment};

const EXAMPLES: &str = "\
Examples:
  walmask check                      Review the rules against the database
  walmask check --json               The same, for a script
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
    coverage: Coverage,
    problems: Vec<Diagnostic>,
    #[serde(skip_serializing_if = "Option::is_none")]
    changes: Option<Vec<Change>>,
}

pub async fn main(config: &Path, arguments: Arguments) -> Result<(), Exit> {
    let examined = match arguments.baseline.as_deref() {
        None if !arguments.rules_only => examine(config, &arguments).await,
        baseline => examine_rules(config, baseline).await,
    };
    let mut report = examined.unwrap_or_else(|Failure(problems)| Report { problems, ..Report::default() });
    report.ok = !report.problems.iter().any(Diagnostic::is_error);
    if arguments.json {
        print(format_args!("{:#}\n", serde_json::json!(report)))?;
    } else if arguments.sql {
        // What a statement solves is the answer to this question, and no failure of it.
        print(statements(&report.problems))?;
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
    let audiences = Masking::load_all(&config, Access::Rehearse)?;
    let source = Source::connect(&config).await?;
    let (catalog, review, mut problems) = if arguments.copy {
        let request = CopyRequest::dry_run(arguments.accept_change);
        let mut plan = preflight::for_copy(&source, &audiences, request).await?;
        (plan.catalog, plan.reviews.swap_remove(0), plan.problems)
    } else {
        let mut plan =
            preflight::for_run(&source, &audiences, RunRequest::dry_run(arguments.accept_change)).await?;
        (plan.catalog, plan.reviews.swap_remove(0), plan.problems)
    };
    let coverage = Coverage::new(&catalog, &review, &config.sinks, &str::to_owned);
    let review = preflight::Review { problems: problems.clone(), ..review };
    problems.extend(preflight::check_only_problems(&source, &catalog, &review, arguments.copy).await?);
    problems.sort_by_key(|problem| problem.severity);
    Ok(Report { coverage, problems, ..Report::default() })
}

async fn examine_rules(config: &Path, baseline: Option<&Path>) -> Result<Report, Failure> {
    let earlier = baseline.map(Baseline::load).transpose()?;
    let bytes = secret_file::read_bytes(config).map_err(|error| secret_file::unreadable(config, &error))?;
    let config = Config::for_rules(config, &bytes, StateUse::Ignore)?;
    let source = Source::connect(&config).await?;
    let reviewer = RuleReviewer::open(&source, StateUse::Ignore).await?;
    let review = reviewer.review(&config.rule_config);
    let coverage = Coverage::new(&reviewer.catalog, &review, &config.sinks, &str::to_owned);
    let mut problems = baseline::problems(&config, &reviewer.catalog, &review, earlier.as_ref());
    problems.sort_by_key(|problem| problem.severity);
    let changes = earlier.map(|earlier| baseline::changes(&earlier, &Baseline::of(&coverage)));
    Ok(Report { ok: false, coverage, problems, changes })
}

/// Each statement once, under the first problem that needs it. Those that only warnings ask for come last,
/// and are commented out.
fn statements(problems: &[Diagnostic]) -> String {
    let mut by_need: Vec<_> = problems.iter().collect();
    by_need.sort_by_key(|problem| !problem.is_error());
    let (mut seen, mut script) = (HashSet::new(), String::new());
    for problem in by_need {
        let unseen =
            split_statements(problem.sql.as_deref().unwrap_or_default()).filter(|sql| seen.insert(*sql));
        let line =
            |sql| if problem.is_error() { format!("{sql}\n") } else { format!("-- {}\n", Printable(sql)) };
        let lines: String = unseen.map(line).collect();
        if !lines.is_empty() {
            script += &format!("-- {}\n{lines}", Printable(&problem.message));
        }
    }
    if script.is_empty() { "-- Nothing to run.\n".to_owned() } else { script }
}

/// A semicolon in a quoted name ends nothing.
fn split_statements(sql: &str) -> impl Iterator<Item = &str> {
    let mut quote = None;
    let ends_statement = move |character| {
        match (quote, character) {
            (None, '"' | '\'') => quote = Some(character),
            (Some(open), _) if open == character => quote = None,
            _ => {}
        }
        character == ';' && quote.is_none()
    };
    sql.split_inclusive(ends_statement).map(str::trim)
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for table in &self.coverage.tables {
            let filters: String = table.filters.iter().map(|filter| format!(" where {filter}")).collect();
            let row = |it: &ColumnCoverage| {
                let mut fate =
                    format!("{} {}", it.fate.name(), it.masks.join(", then ")).trim_end().to_owned();
                if let Some(document) = &it.document {
                    if !document.keep_paths.is_empty() {
                        fate += &format!("; keep {}", document.keep_paths.join(", "));
                    }
                    fate += &format!("; {} the rest", document.rest);
                }
                fate.extend(it.partly_raw.then_some(" (partly raw)"));
                fate.extend(
                    it.watermarks.iter().map(|(sink, name)| format!("; watermark for {name} in {sink}")),
                );
                vec![display_identifier(&it.column).into_owned(), it.data_type.clone(), fate]
            };
            let heading =
                format!("{}{filters}{}", table.table, if table.left_out { " (left out)" } else { "" });
            writeln!(
                f,
                "{}\n{}",
                Printable(&heading),
                columns(&table.columns.iter().map(row).collect::<Vec<_>>())
            )?;
        }
        self.problems.iter().try_for_each(|problem| writeln!(f, "{problem}\n"))?;
        let count = |name| self.coverage.totals.get(name).copied().unwrap_or(0);
        if !self.coverage.totals.is_empty() {
            let [tables, all, kept, masked, unlisted] =
                ["tables", "columns", "keep", "mask", "unlisted"].map(count);
            let omitted = all - kept - masked - unlisted - count("withheld");
            writeln!(
                f,
                "Tables: {tables}. Columns: {all} ({masked} masked, {omitted} omitted, {kept} kept, {unlisted} without a rule)."
            )?;
        }
        if count("withheld") > 0 {
            writeln!(
                f,
                "Columns that are withheld, as they have or had hidden values: {}.",
                count("withheld")
            )?;
        }
        if count("partly_raw") > 0 {
            writeln!(f, "Masked columns that are partly raw: {}.", count("partly_raw"))?;
        }
        let errors = self.problems.iter().filter(|problem| problem.is_error()).count();
        writeln!(f, "Errors: {errors}. Warnings: {}.", self.problems.len() - errors)
    }
}
