use std::path::Path;

use walmask_core::diagnostic::{Code, Diagnostic, Failure};
use walmask_core::event::{Batch, Cell, Table};
use walmask_core::policy::TableStatus;
use walmask_engine::config::{Config, Needs};
use walmask_engine::masks;
use walmask_engine::preflight::{self, Inputs, Review};
use walmask_engine::source::Source;
use walmask_mask::Access;
use walmask_postgres::Sql;
use walmask_postgres::source::CatalogSnapshot;
use walmask_postgres::source::snapshot::Snapshot;
use walmask_postgres::source::unfit::NonTable;

use super::output::{Exit, columns, print};
use super::resync::find_tables;

const WIDEST_CELL: usize = 200;
/// How many rows are read in search of ones that pass a `where`.
const FILTERED_SCAN: u64 = 100_000;

const EXAMPLES: &str = "\
Examples:
  walmask preview customers              Five masked rows
  walmask preview crm.people --rows 20   More, from another schema
  walmask preview customers --show-raw   With their originals";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// Its name, with or without the schema
    table: String,
    /// How many rows to show
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..=1000))]
    rows: u16,
    /// Also show the originals, which are personal data
    #[arg(long)]
    show_raw: bool,
}

pub async fn main(config: &Path, arguments: Arguments) -> Result<(), Exit> {
    let config = &Config::load(config, Needs { sinks: false, ..Needs::ALL })?;
    let mask_registry = &masks::load(config, Access::Rehearse)?;
    let source = Source::connect(config).await?;
    let accepted = preflight::latest_accepted_schema(&source).await?;
    let catalog =
        &CatalogSnapshot::take(&source.sql, &source.server, &config.source, &Vec::from_iter(&accepted))
            .await?;
    let table = find_table(&arguments.table, catalog)?;

    let review = Review::of(Inputs {
        starting: true,
        ..Inputs::new(config, &source.server, mask_registry, catalog, accepted.as_ref())
    });
    let reviewed = review.tables.iter().find(|reviewed| reviewed.oid == table.oid);
    // A preview is for trying out changed rules, and needs no replication. What could expose a value still stops it.
    let name = Some(table.name.to_string());
    let matters = |problem: &&Diagnostic| {
        let is_harmless =
            matches!(problem.code, Code::RulesChanged | Code::NoReplicaIdentity | Code::PartitionIdentity);
        !is_harmless && (problem.table.is_none() || problem.table == name)
    };
    let mut problems: Vec<_> =
        review.problems.iter().filter(|it| it.is_error()).filter(matters).cloned().collect();
    if let Some(TableStatus::Waiting(reasons) | TableStatus::Suspended(reasons)) =
        reviewed.map(|it| &it.status)
    {
        problems.extend(reasons.iter().filter(matters).cloned());
    }
    let Some(masker) = reviewed.and_then(|it| it.masker.as_ref()).filter(|_| problems.is_empty()) else {
        return Err(Failure(problems).into());
    };

    let sql = Sql::connect_to(source.endpoint, &source.sql.address).await?;
    let snapshot = Snapshot::begin(sql, None, catalog.lsn, &[table]).await?;
    snapshot.confirm_unchanged(&source.sql, &[table]).await?;
    let member = catalog.publication.as_ref().and_then(|publication| publication.members.get(&table.oid));
    let limit = if masker.plan.filters.is_empty() { arguments.rows.into() } else { FILTERED_SCAN };
    let mut reader = snapshot
        .read(table, &masker.input, member.and_then(|it| it.row_filter.as_deref()), Some(limit))
        .await?;
    let mut shown = 0;
    while shown < arguments.rows
        && let Some(batch) = reader.next_batch().await?
    {
        let raw = arguments.show_raw.then(|| batch.clone());
        let masked = masker.mask(batch, |_| {}).map_err(|problem| Exit::Failed(problem.into()))?;
        for change in masked.changes.iter().take((arguments.rows - shown).into()) {
            shown += 1;
            print(format_args!(
                "Row {shown}\n{}\n",
                describe(&masked, raw.as_ref(), change.origin.position.ordinal)
            ))?;
        }
    }
    if shown == 0 { print(format_args!("{} has no row to show\n", table.name)) } else { Ok(()) }
}

/// A partition stands for its root.
fn find_table<'a>(argument: &str, catalog: &'a CatalogSnapshot) -> Result<&'a Table, Diagnostic> {
    let names: Vec<_> = catalog.listed.iter().map(|table| &table.name).collect();
    let found = find_tables(argument, &names, "table").map_err(|unknown| {
        let is_meant = |it: &&NonTable| find_tables(argument, &[&it.name], "table").is_ok();
        catalog.non_tables.iter().find(is_meant).map_or(unknown, NonTable::problem)
    })?;
    let [name] = found[..] else {
        return Err(Diagnostic::error(
            Code::Usage,
            format!("`{argument}` matches several tables"),
            "name one, with its schema",
        ));
    };
    let partition = catalog.listed.iter().find(|table| table.name == *name && table.is_partition);
    let name = partition.and_then(|partition| partition.ancestors.last()).unwrap_or(name);
    catalog.tables.iter().find(|table| table.name == *name).ok_or_else(|| {
        Diagnostic::error(
            Code::UnknownTable,
            format!("{name} is not selected"),
            "add it to `tables` under [source]",
        )
    })
}

/// The row with this number in its table, a column a line.
fn describe(masked: &Batch, raw: Option<&Batch>, number: u64) -> String {
    let cell = |batch: &Batch, name: &str| {
        let change = batch.changes.iter().find(|change| change.origin.position.ordinal == number)?;
        let column = batch.relation.fields.iter().position(|field| field.name == name)?;
        Some(match batch.columns[column].get(change.new? as usize) {
            Cell::Text(text) if text.chars().count() > WIDEST_CELL => {
                text.chars().take(WIDEST_CELL).chain(['…']).collect()
            }
            Cell::Text(text @ ("" | "NULL")) => format!("'{text}'"),
            Cell::Text(text) => text.to_owned(),
            Cell::Null | Cell::Absent => "NULL".to_owned(),
        })
    };
    let lines = raw.unwrap_or(masked).relation.fields.iter().map(|field| {
        let result = cell(masked, &field.name).unwrap_or_else(|| "(omitted)".to_owned());
        match raw.and_then(|raw| cell(raw, &field.name)) {
            Some(original) => vec![field.name.clone(), original, format!("→  {result}")],
            None => vec![field.name.clone(), result],
        }
    });
    columns(&lines.collect::<Vec<_>>())
}
