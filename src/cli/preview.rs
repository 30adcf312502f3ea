use std::path::Path;

use walmask_core::diagnostic::{Code, Diagnostic, Failure};
use walmask_core::event::{Batch, Cell, Table};
use walmask_core::policy::TableStatus;
use walmask_engine::config::{Config, Needs};
use walmask_engine::masks;
use walmask_engine::preflight::{self, Inputs, Review};
use walmask_engine::snapshot_subset::{Sampler, deciding_tables};
use walmask_engine::source::Source;
use walmask_mask::Access;
use walmask_postgres::source::CatalogSnapshot;
use walmask_postgres::source::unfit::NonTable;

use super::output::{Exit, columns, print};
use super::resync::{find_sink, find_tables};

const WIDEST_CELL: usize = 200;

const EXAMPLES: &str = "\
Examples:
  walmask preview customers               Five masked rows
  walmask preview crm.people --rows 20    More, from another schema
  walmask preview customers --show-raw    With their originals
  walmask preview orders --sink partner   Under one sink's rules, key and subset";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// Its name, with or without the schema
    table: String,
    /// How many rows to show
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..=1000))]
    rows: u16,
    /// Only as this sink would get them [default: as each would, where they differ]
    #[arg(long, value_name = "NAME")]
    sink: Option<String>,
    /// Also show the originals, which are personal data
    #[arg(long)]
    show_raw: bool,
}

pub async fn main(config: &Path, arguments: Arguments) -> Result<(), Exit> {
    let config = &Config::load(config, Needs { sinks: false, ..Needs::ALL })?;
    let sink =
        arguments.sink.as_deref().map(|name| config.audience_of(find_sink(config, name).unwrap_or(name)));
    let audiences = match sink {
        Some(audience) => vec![audience?],
        None => config.audiences()?,
    };
    let mut previews = Vec::new();
    for audience in &audiences {
        previews.push(preview(audience, &arguments).await?);
    }
    if let [first, others @ ..] = &previews[..]
        && others.iter().all(|other| other == first)
    {
        return print(first);
    }
    let mut previews = audiences.iter().zip(previews);
    previews.try_for_each(|(audience, rows)| {
        print(format_args!("For {}:\n\n{rows}", audience.recipients.audience))
    })
}

/// What one audience would get.
async fn preview(config: &Config, arguments: &Arguments) -> Result<String, Exit> {
    let audience = &config.recipients.audience;
    let mask_registry = &masks::load(config, Access::Rehearse)?;
    let source = Source::connect(config).await?;
    let accepted = preflight::latest_accepted_schema(&source).await?;
    let is_only_for_copy = source.is_only_for_copy().await?;
    let catalog = &source.catalog(is_only_for_copy, &Vec::from_iter(&accepted)).await?;
    let table = find_table(&arguments.table, catalog)?;

    let inputs = Inputs::new(config, &source.server, mask_registry, catalog, accepted.as_ref());
    // Those of a copy are what either command has accepted.
    let precedents = &preflight::load_precedents(&source, config, accepted.as_ref(), true).await?;
    let review_for = |is_copy| Review::of(Inputs { starting: true, is_copy, precedents, ..inputs });
    let mut review = review_for(is_only_for_copy);
    // Only `run` needs a key on each table of a subset.
    if obstacles(&review, table).iter().any(|problem| problem.code == Code::SubsetBroken) {
        review = review_for(true);
    }
    let problems = obstacles(&review, table);
    let masker = review.tables.iter().find(|it| it.oid == table.oid).and_then(|it| it.masker.as_ref());
    let Some(masker) = masker.filter(|_| problems.is_empty()) else {
        return Err(Failure(problems).of_audience(audience).into());
    };
    if masker.output.fields.is_empty() && (masker.plan.is_narrowed || !arguments.show_raw) {
        return Ok(format!("{} is not delivered, as none of its columns is\n\n", table.name));
    }

    let sampler = Sampler::open(&source, catalog, &review, &[table]).await?;
    let rows = sampler.rows(table, masker, arguments.rows.into(), usize::MAX).await?;
    let raw = arguments.show_raw.then(|| rows.clone());
    let masked =
        masker.mask(rows, |_| {}).map_err(|problem| Exit::Failed(problem.of_audience(audience).into()))?;
    if masked.changes.is_empty() {
        return Ok(format!("{} has no row to show\n\n", table.name));
    }
    let rows = masked.changes.iter().zip(1..).map(|(change, shown)| {
        format!("Row {shown}\n{}\n", describe(&masked, raw.as_ref(), change.origin.position.ordinal))
    });
    Ok(rows.collect())
}

/// A preview is for trying out changed rules, and needs no replication. What could expose a value still stops it, also
/// in a table that decides which rows of this one are in a subset.
fn obstacles(review: &Review, table: &Table) -> Vec<Diagnostic> {
    let mut names = deciding_tables(review, [table.oid]);
    names.insert(table.name.to_string());
    let matters = |problem: &&Diagnostic| {
        let is_harmless =
            matches!(problem.code, Code::RulesChanged | Code::NoReplicaIdentity | Code::PartitionIdentity);
        !is_harmless && problem.table.as_ref().is_none_or(|name| names.contains(name))
    };
    let records = review.accepted_schema.tables.iter().filter(|it| names.contains(&it.name.to_string()));
    let held_back = records.flat_map(|record| match &record.status {
        TableStatus::Waiting(reasons) | TableStatus::Suspended(reasons) => &reasons[..],
        _ => &[],
    });
    review.problems.iter().filter(|it| it.is_error()).chain(held_back).filter(matters).cloned().collect()
}

/// A partition stands for its root.
fn find_table<'a>(argument: &str, catalog: &'a CatalogSnapshot) -> Result<&'a Table, Diagnostic> {
    let names: Vec<_> = catalog.listed.iter().map(|table| &table.name).collect();
    let found = find_tables(argument, &names, "table").map_err(|unknown| {
        let is_meant = |it: &&NonTable| find_tables(argument, &[&it.name], "table").is_ok();
        catalog.non_tables.iter().find(is_meant).map_or(unknown, |it| it.problem(true))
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
