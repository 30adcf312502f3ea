use std::path::Path;

use walmask_core::diagnostic::{Code, Diagnostic, Failure, Result};
use walmask_engine::config::{Config, Needs};
use walmask_sink::settings::FileSettings;
use walmask_sink::views;

use super::output::{Exit, print};
use super::resync::find_sink;

const EXAMPLES: &str = "\
Examples:
  walmask views --dialect duckdb | duckdb lake.db              Then: SELECT * FROM public.orders
  walmask views --dialect spark --sink lake > views.sql        For one of several file sinks
  walmask views --dialect duckdb --root /mnt/lake > views.sql  For a reader that has the files elsewhere";

#[derive(Clone, Copy, clap::ValueEnum)]
enum Dialect {
    Duckdb,
    Spark,
}

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// Whose SQL to print
    #[arg(long, ignore_case = true)]
    dialect: Dialect,
    /// The file sink [default: the only one]
    #[arg(long, value_name = "NAME")]
    sink: Option<String>,
    /// The path or URL at which the reader finds the sink's folder [default: its `path`]
    #[arg(long, value_name = "PATH", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    root: Option<String>,
}

pub fn main(config: &Path, arguments: Arguments) -> Result<(), Exit> {
    let config = Config::load(config, Needs { sinks: true, ..Needs::default() })?;
    let dialect = match arguments.dialect {
        Dialect::Duckdb => views::Dialect::DuckDb,
        Dialect::Spark => views::Dialect::Spark,
    };
    let sink = file_sink(&config, arguments.sink.as_deref())?;
    let views = views::create(sink, dialect, arguments.root.as_deref())?;
    print(&views.sql)?;
    let exit = if views.sql.is_empty() { Exit::Refused } else { Exit::Failed };
    Failure::check(views.problems).map_err(exit)?.iter().for_each(Diagnostic::log);
    Ok(())
}

fn file_sink<'a>(config: &'a Config, wanted: Option<&str>) -> Result<&'a FileSettings> {
    let wanted = wanted.map(|name| find_sink(config, name)).transpose()?;
    let sinks = config.sinks.iter().filter(|sink| wanted.is_none_or(|name| name == sink.name));
    let files: Vec<_> = sinks.filter_map(|sink| Some((&*sink.name, sink.file()?))).collect();
    let (message, remedy) = match (&files[..], wanted) {
        ([(_, file)], _) => return Ok(file),
        ([], Some(name)) => (format!("sink {name} writes no files"), "name a file sink".to_owned()),
        ([], None) => {
            ("no sink writes files".to_owned(), "add one with type = \"file\" and a folder".to_owned())
        }
        _ => {
            let names: Vec<_> = files.iter().map(|(name, _)| *name).collect();
            ("several sinks write files".to_owned(), format!("give --sink with one of {}", names.join(", ")))
        }
    };
    Err(Diagnostic::error(Code::Usage, message, remedy))
}
