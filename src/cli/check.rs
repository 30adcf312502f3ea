use std::collections::{BTreeMap, HashSet};
use std::fmt::{self, Display};
use std::path::Path;

use serde::Serialize;

use super::{Exit, columns, print};
use crate::config::{Config, Needs};
use crate::diagnostic::{Diagnostic, Failure, Printable};
use crate::event::{Table, display_identifier};
use crate::mask::Library;
use crate::pipeline::{Inspection, Source};
use crate::policy::{Fate, MaskRule, Standing};
use crate::preflight::{ReviewedTable, stale_warning};
use crate::source::slot::Slot;
use crate::state::StateDir;

#[derive(clap::Args)]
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
}

#[derive(Default, Serialize)]
struct Report {
    ok: bool,
    tables: Vec<TableReport>,
    /// The number of tables, of columns, and of columns with each fate.
    totals: BTreeMap<&'static str, usize>,
    problems: Vec<Diagnostic>,
}

#[derive(Serialize)]
struct TableReport {
    table: String,
    left_out: bool,
    #[serde(rename = "where")]
    filters: Vec<String>,
    columns: Vec<ColumnReport>,
}

#[derive(Serialize)]
struct ColumnReport {
    column: String,
    #[serde(rename = "type")]
    data_type: String,
    fate: Fate,
    masks: Vec<String>,
}

pub async fn main(config: &Path, arguments: Arguments) -> Result<(), Exit> {
    let mut report = examine(config, arguments.accept_change)
        .await
        .unwrap_or_else(|Failure(problems)| Report { problems, ..Report::default() });
    report.ok = !report.problems.iter().any(Diagnostic::is_error);
    if arguments.json {
        print(format_args!("{:#}\n", serde_json::json!(report)))?;
    } else if arguments.sql {
        // What a statement solves is the answer to this question, and no failure of it.
        print(statements(&report.problems))?;
        report.problems.retain(|problem| problem.is_error() && problem.sql.is_none());
        return Ok(Failure::check(report.problems).map(drop)?);
    } else {
        print(&report)?;
    }
    if report.ok { Ok(()) } else { Err(Failure(Vec::new()).into()) }
}

async fn examine(config: &Path, accept_change: bool) -> Result<Report, Failure> {
    let config = Config::load(config, Needs::ALL)?;
    let library = Library::load(config.keyring.clone()?, &config.rulebook.plugins, &config.state_dir)?;
    let source = Source::connect(&config).await?;
    let Inspection { survey, review, .. } = source.inspect(&library, true, accept_change).await?;
    let mut problems = review.problems;
    problems.extend(review.history.tables.iter().filter_map(stale_warning));
    if !StateDir::new(&config.state_dir).is_locked() {
        let slot = Slot::read(&source.sql, &config.source.slot).await?;
        problems.extend(slot.and_then(|slot| slot.check_idle(&config.source.slot).err()));
    }
    problems.sort_by_key(|problem| problem.severity);

    let tables: Vec<_> =
        review.tables.iter().filter_map(|it| Some(TableReport::new(survey.table(it.oid)?, it))).collect();
    let mut totals = BTreeMap::from(["columns", "keep", "mask", "omit", "unlisted"].map(|name| (name, 0)));
    totals.insert("tables", tables.len());
    for name in
        tables.iter().flat_map(|table| &table.columns).flat_map(|column| ["columns", column.fate.name()])
    {
        *totals.entry(name).or_default() += 1;
    }
    Ok(Report { ok: false, tables, totals, problems })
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

impl TableReport {
    fn new(table: &Table, reviewed: &ReviewedTable) -> Self {
        let plan = reviewed.masker.as_ref().map(|masker| &masker.plan);
        let masks = |name: &str| {
            let column = plan?.position(name);
            Some(
                plan?
                    .steps
                    .iter()
                    .filter(|it| column.is_some() && it.outputs.contains(&column))
                    .map(|it| describe(&it.rule))
                    .collect(),
            )
        };
        let columns = table.columns.iter().zip(&reviewed.fates).map(|(column, &fate)| ColumnReport {
            column: column.name.clone(),
            data_type: column.data_type.to_string(),
            fate,
            masks: masks(&column.name).filter(|_| fate == Fate::Mask).unwrap_or_default(),
        });
        Self {
            table: table.name.to_string(),
            left_out: matches!(reviewed.standing, Standing::Waiting(_) | Standing::Suspended(_)),
            filters: plan
                .iter()
                .flat_map(|plan| &plan.filters)
                .map(|it| it.placed.condition.source().to_owned())
                .collect(),
            columns: columns.collect(),
        }
    }
}

fn describe(rule: &MaskRule) -> String {
    let mut text = rule.mask.title.clone();
    text.extend(rule.mask.guarantee.map(|guarantee| format!(" ({})", guarantee.name())));
    if !rule.paths.is_empty() {
        text +=
            &format!(" at {}", rule.paths.iter().map(|path| path.source()).collect::<Vec<_>>().join(", "));
    }
    text.extend(rule.when.iter().map(|when| format!(" when {}", when.condition.source())));
    text
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for table in &self.tables {
            let filters: String = table.filters.iter().map(|filter| format!(" where {filter}")).collect();
            let row = |it: &ColumnReport| {
                let fate = format!("{} {}", it.fate.name(), it.masks.join(", then "));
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
        let count = |name| self.totals.get(name).copied().unwrap_or(0);
        if !self.totals.is_empty() {
            let [tables, all, kept, masked, unlisted] =
                ["tables", "columns", "keep", "mask", "unlisted"].map(count);
            let omitted = all - kept - masked - unlisted;
            writeln!(
                f,
                "Tables: {tables}. Columns: {all} ({masked} masked, {omitted} omitted, {kept} kept, {unlisted} without a rule)."
            )?;
        }
        let errors = self.problems.iter().filter(|problem| problem.is_error()).count();
        writeln!(f, "Errors: {errors}. Warnings: {}.", self.problems.len() - errors)
    }
}
