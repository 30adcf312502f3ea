use std::path::Path;

use walmask_core::diagnostic::{Code, Diagnostic, Place, Result, suggest};
use walmask_core::event::TableName;
use walmask_core::policy::{AcceptedSchema, TablePattern};
use walmask_engine::config::{Config, Needs};
use walmask_engine::source::Source;
use walmask_engine::state::{Resync, StateDir};
use walmask_postgres::catalog;

use super::output::{Exit, print};
use super::shard::ShardOption;

const EXAMPLES: &str = "\
Examples:
  walmask resync public.users 'crm.*'   These tables, to every sink
  walmask resync --all --sink bus       Every table, to one sink
  walmask resync --all                  Start afresh, such as after a lost slot";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// Names or patterns, as in a rule
    #[arg(value_name = "TABLE", required_unless_present = "all", conflicts_with = "all")]
    tables: Vec<String>,
    /// Every table; after a gap, this also replaces the slot
    #[arg(long)]
    all: bool,
    /// Only for this sink
    #[arg(long, value_name = "NAME")]
    sink: Option<String>,
    /// Also give up the results that `guarantee` has stored, such as after the loss of the store
    #[arg(long, requires = "all", conflicts_with_all = ["sink", "tables"])]
    new_mappings: bool,
    #[command(flatten)]
    shard: ShardOption,
}

pub async fn main(config: &Path, arguments: Arguments) -> Result<(), Exit> {
    let config = arguments.shard.load(config, Needs { sinks: true, ..Needs::default() })?;
    let state = StateDir::new(&config.state_dir);
    // A table that a sink refuses for its rows is not in the state yet, and nor may anything else be.
    let may_be_refused = config.has_sink_that(|it| it.may_have_foreign_rows);
    let mut accepted = Vec::new();
    for audience in config.audiences()? {
        // One that has yet to start is held to what the others have accepted.
        let has_started = audience.state().load_pipeline()?.1.is_some();
        for state in if has_started { vec![audience.state()] } else { audience.state().other_histories()? } {
            accepted.extend(state.load_pipeline()?.1.map(|schema| (audience.clone(), schema)));
        }
    }
    if accepted.is_empty() && !may_be_refused && !arguments.new_mappings {
        let message = format!("{} holds no state, so there is nothing to resync", state.path().display());
        let remedy = "`walmask run` copies every table; `walmask teardown` drops an old slot";
        return Err(Diagnostic::error(Code::Usage, message, remedy).into());
    }
    let sink = arguments.sink.map(|wanted| find_sink(&config, &wanted).map(str::to_owned));
    let sink = sink.transpose()?.filter(|_| config.sinks.len() > 1);

    let concerned =
        || accepted.iter().filter(|(audience, _)| sink.as_ref().is_none_or(|it| audience.has_sink(it)));
    let own = concerned().next().filter(|_| sink.is_some());
    let mut known: Vec<_> = concerned().flat_map(|(_, schema)| delivered(schema)).collect();
    let is_unknown = |pattern: &String| find_tables(pattern, &known, "").is_err();
    let mut listed = Vec::new();
    if may_be_refused && arguments.tables.iter().any(is_unknown) {
        listed = catalog::list(&Source::connect(&config).await?.sql).await?;
    }
    let selected =
        listed.iter().filter(|it| !it.is_partition && config.source.selection.includes(it.lineage()));
    known.extend(selected.map(|table| &table.name));
    known.sort();
    known.dedup();
    let audience = own.map(|(it, _)| it.recipients.audience.clone()).unwrap_or_default();
    let tables =
        find_delivered(&arguments.tables, &known).map_err(|problem| problem.of_audience(&audience))?;
    let what = if arguments.all {
        "Every table".to_owned()
    } else {
        tables.iter().map(TableName::to_string).collect::<Vec<_>>().join(", ")
    };
    let whom = sink.as_ref().map(|sink| format!(", for sink {sink}")).unwrap_or_default();
    if arguments.new_mappings {
        Resync::request_new_mappings(&state)?;
    } else {
        Resync::request(&state, (!arguments.all).then_some(tables), sink)?;
    }
    print(format_args!(
        "{what} will be copied afresh by the {} run{whom}\n",
        if state.is_locked() { "current" } else { "next" }
    ))
}

/// The config's spelling of a sink's name.
pub fn find_sink<'a>(config: &'a Config, wanted: &str) -> Result<&'a str> {
    let sinks = || config.sinks.iter().map(|sink| sink.name.as_str());
    sinks().find(|name| name.eq_ignore_ascii_case(wanted)).ok_or_else(|| {
        let remedy = suggest(wanted, sinks(), "give the `name` of one of the [[sinks]]");
        Diagnostic::error(Code::Usage, format!("there is no sink `{wanted}`"), remedy)
    })
}

/// The tables that the sinks have rows of.
pub fn delivered(accepted_schema: &AcceptedSchema) -> Vec<&TableName> {
    accepted_schema.tables.iter().filter(|it| it.is_active() || it.is_held_up()).map(|it| &it.name).collect()
}

pub fn find_delivered(arguments: &[String], known: &[&TableName]) -> Result<Vec<TableName>> {
    let mut tables = Vec::new();
    for pattern in arguments {
        tables.extend(find_tables(pattern, known, "table that is delivered")?.into_iter().cloned());
    }
    Ok(tables)
}

/// The tables that an argument names. On the command line the schema may be left out.
pub fn find_tables<'a>(argument: &str, known: &[&'a TableName], kind: &str) -> Result<Vec<&'a TableName>> {
    let parse = |text: &str| TablePattern::parse(text, &Place::default());
    let pattern = parse(argument).or_else(|problem| parse(&format!("*.{argument}")).map_err(|_| problem))?;
    let found: Vec<_> = known.iter().copied().filter(|table| pattern.matches(table)).collect();
    if found.is_empty() {
        let names: Vec<_> = known.iter().map(ToString::to_string).collect();
        let qualified =
            pattern.text.strip_prefix("*.").map_or(pattern.text.clone(), |name| format!("public.{name}"));
        let remedy =
            suggest(&qualified, names.iter().map(String::as_str), "`walmask check` lists the tables");
        return Err(Diagnostic::error(Code::UnknownTable, format!("`{argument}` matches no {kind}"), remedy));
    }
    Ok(found)
}
