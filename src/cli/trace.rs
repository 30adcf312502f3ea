use std::path::{Path, PathBuf};

use walmask_core::diagnostic::{Code, Diagnostic, Failure, Printable, Result, suggest};
use walmask_core::event::TableName;
use walmask_core::policy::parse_name;
use walmask_engine::config::{Config, Needs, parse_recipient};
use walmask_mask::Keyring;

use super::output::{Exit, columns, print};
use crate::trace::{self, Evidence, Finding, Test, Tracer};

const EXAMPLES: &str = "\
Examples:
  walmask trace leak.csv --table public.orders
  walmask trace leak.jsonl --table public.orders --recipient former-vendor --column remark

It exits 1 if the file carries no candidate's watermark.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// The leaked rows, as CSV or JSON Lines
    file: PathBuf,
    /// The table that they came from
    #[arg(long)]
    table: String,
    /// A candidate besides the recipients in the config, such as a former one; may be repeated
    #[arg(long = "recipient", value_name = "NAME")]
    recipients: Vec<String>,
    /// A column of the file to test besides the watermarked ones, such as a renamed one; may be repeated
    #[arg(long = "column", value_name = "NAME")]
    columns: Vec<String>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn main(config: &Path, arguments: Arguments) -> Result<(), Exit> {
    let config = Config::load(config, Needs { key: true, ..Needs::default() })?;
    let table = parse_table(&arguments.table)?;
    let watermarks = || config.sinks.iter().filter_map(|sink| sink.watermark.as_deref());
    let mut marked: Vec<_> =
        watermarks().flat_map(|it| it.columns_of(&table)).map(|it| it.text.clone()).collect();
    if marked.is_empty() && arguments.recipients.is_empty() {
        let known = watermarks().flat_map(|it| &it.columns).map(|it| it.table.text.as_str());
        let otherwise = "use the config that made the file, or give its recipient with --recipient";
        let remedy = suggest(&table.to_string(), known, otherwise);
        return Err(Diagnostic::error(Code::Usage, format!("no sink watermarks {table}"), remedy).into());
    }
    marked.extend(arguments.columns);
    marked.sort();
    marked.dedup();
    let given = arguments.recipients.iter().map(|name| parse_recipient(name));
    let tracers = tracers(&config, &given.collect::<Result<Vec<_>>>()?)?;

    let mut evidence = Evidence::new(&marked);
    trace::file::read(&arguments.file, &table, &mut evidence)?;
    let mut findings = trace::weigh(&tracers, &evidence);
    findings.retain(Finding::is_conclusive);
    let problems =
        Vec::from_iter(findings.is_empty().then(|| no_match(&arguments.file, &table, &marked, &evidence)));

    let (rows, candidates) = (evidence.rows_read, trace::candidates(&tracers));
    if arguments.json {
        let all = serde_json::json!({"matches": findings, "rows": rows, "candidates": candidates, "problems": problems});
        print(format_args!("{all:#}\n"))?;
    } else {
        let found: String = findings.iter().map(describe).collect();
        print(format_args!("{found}Rows: {rows}. Candidates: {candidates}. Matches: {}.\n", findings.len()))?;
    }
    Failure::check(problems).map(drop).map_err(Exit::Failed)
}

/// A sink's recipient is tried under that sink's key alone, so that whoever holds one key cannot frame another
/// recipient. The `given` ones may have had any key.
fn tracers(config: &Config, given: &[String]) -> Result<Vec<Tracer>> {
    let mut candidates = Vec::<(Keyring, Vec<String>)>::new();
    let mut add = |keyring: Keyring, names: Vec<String>| match candidates
        .iter_mut()
        .find(|(known, _)| known.is_same_as(&keyring))
    {
        Some((_, known)) => known.extend(names),
        None => candidates.push((keyring, names)),
    };
    for audience in config.audiences_afresh() {
        let own = audience.sinks.iter().flat_map(|sink| &sink.watermark).map(|it| &it.recipient);
        let names: Vec<_> = own.chain(given).cloned().collect();
        if !names.is_empty() {
            add(audience.masking_key.keyring()?, names);
        }
    }
    // No sink may be left that has it.
    if let Some(keyring) =
        Some(config).filter(|_| !given.is_empty()).and_then(|it| it.masking_key.keyring().ok())
    {
        add(keyring, given.to_vec());
    }
    Ok(candidates.into_iter().map(|(keyring, names)| Tracer::new(&keyring, names)).collect())
}

fn parse_table(text: &str) -> Result<TableName> {
    match parse_name(text).as_deref() {
        Some([name]) => Ok(TableName::new("public", name)),
        Some([schema, name]) => Ok(TableName::new(schema, name)),
        _ => Err(Diagnostic::error(
            Code::Usage,
            format!("`{text}` is not a table's name"),
            "give --table one name, such as public.orders",
        )),
    }
}

fn describe(Finding { recipient, false_match_chance, evidence }: &Finding) -> String {
    let row = |Test { column, anchors, tally, .. }: &Test| {
        let carrier = match column {
            None => "zero-width characters".to_owned(),
            Some(column) if anchors.is_empty() => format!("lowest digit of {column}"),
            Some(column) => format!("lowest digit of {column}, by {}", anchors.join(" and ")),
        };
        vec![carrier, format!("{} of {} distinct values match", tally.matching, tally.values)]
    };
    format!(
        "{}: the chance of a false match is at most 1e{}\n{}",
        Printable(recipient),
        false_match_chance.log10().ceil(),
        columns(&evidence.iter().map(row).collect::<Vec<_>>())
    )
}

/// It names no candidate, since the nearest miss is no suspect.
fn no_match(file: &Path, table: &TableName, marked: &[String], evidence: &Evidence) -> Diagnostic {
    let (why, remedy) = if evidence.rows_read == 0 {
        (format!("it has no row of {table}"), "check the file and --table")
    } else if evidence.tags().len() > 0 {
        (
            "its text has marks, but for another recipient or key, or was rewritten".to_owned(),
            "add former recipients with --recipient, and use the key that the file was made with",
        )
    } else if evidence.marked_columns().is_empty() {
        (
            format!("its text has no marks, and no column is named {}", any_of(marked)),
            "give CSV a header line, and name a renamed number column with --column",
        )
    } else {
        (
            "its text has no marks, and its numbers do not single anyone out".to_owned(),
            "try more rows with all their columns and in the original encoding, or add former recipients with --recipient",
        )
    };
    let message = format!("{} carries no candidate's watermark: {why}", file.display());
    Diagnostic::error(Code::NoWatermark, message, remedy).in_table(table)
}

fn any_of(names: &[String]) -> String {
    if names.is_empty() { "by --column".to_owned() } else { names.join(" or ") }
}
