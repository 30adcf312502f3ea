//! Arguments, and output for people.

mod audit;
mod check;
mod completions;
mod config_schema;
mod copy;
mod import;
mod init;
mod output;
mod plugin;
mod preview;
mod receipt;
mod resync;
mod run;
mod schemas;
mod shard;
mod status;
mod teardown;
#[cfg(test)]
mod tests;
mod trace;
mod try_mask;
mod verify;
mod views;

use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use output::Exit;
use walmask_core::diagnostic::{Code, Diagnostic};
use walmask_engine::observe;

const DEFAULT_CONFIG: &str = "config.toml";

const EXAMPLES: &str = "\
Examples:
  walmask demo                                     See the whole job on a throwaway Postgres
  walmask init --url \"$SOURCE_URL\" > config.toml   Find personal data, and propose rules
  walmask check                                    See what happens to each column, and every problem
  walmask run                                      Deliver a masked copy, then live changes
  walmask run --help                               Every command has examples

The exit status is 0 when complete, 1 after a failure, and 2 after a refusal before any row moved.";

const DEMO_EXAMPLES: &str = "\
Examples:
  walmask demo
  WALMASK_PG_BIN=/usr/lib/postgresql/17/bin walmask demo

It needs Postgres's server programs, and no config.";

/// Masks a Postgres change stream with built-in or WebAssembly masks.
#[derive(Parser)]
#[command(version, after_help = EXAMPLES)]
struct Arguments {
    /// The config file; paths in it are relative to it [default: config.toml]
    #[arg(long, short, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// How logs and diagnostics are written to standard error
    #[arg(long, global = true, value_name = "FORMAT", default_value = "text", ignore_case = true)]
    log_format: observe::log::Format,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Snapshot the tables that need it, then stream their changes
    Run(run::Arguments),
    /// Make one masked copy, with no slot and no replication privilege
    Copy(copy::Arguments),
    /// Show what happens to each column and every problem, and change nothing
    Check(check::Arguments),
    /// Scan a database for personal data, and print a config for it or add to one
    Init(init::Arguments),
    /// Print the config that does what another tool's does
    #[command(subcommand)]
    Import(import::Tool),
    /// Show a few masked rows of a table
    Preview(preview::Arguments),
    /// Mask the lines of standard input, without a database
    Try(try_mask::Arguments),
    /// Compare each Postgres sink with the masked source
    Verify(verify::Arguments),
    /// Print SQL that makes views of the current rows in a file sink
    Views(views::Arguments),
    /// Report what each sink gets, and look for personal data in a sample of it
    Audit(audit::Arguments),
    /// Name the recipient whose watermark a leaked file carries
    Trace(trace::Arguments),
    /// Show positions, lag, each table's state and what blocks the pipeline
    Status(status::Arguments),
    /// Ask the current or the next run for a new snapshot of tables
    Resync(resync::Arguments),
    /// Drop the slot, the state and a publication that walmask made
    Teardown(teardown::Arguments),
    /// Write, build and test your own masks, without a database
    #[command(subcommand)]
    Plugin(plugin::Command),
    /// Print the schemas that a Kafka sink would register
    #[command(after_help = schemas::EXAMPLES)]
    Schemas,
    /// Run the whole job on a throwaway Postgres
    #[command(after_help = DEMO_EXAMPLES)]
    Demo,
    /// Print a shell's completion script
    #[command(after_help = completions::EXAMPLES)]
    Completions(completions::Arguments),
    /// Print the config's JSON Schema, for an editor
    #[command(after_help = config_schema::EXAMPLES)]
    ConfigSchema,
}

pub fn main() -> ExitCode {
    let Arguments { config, log_format, command } = Arguments::parse();
    observe::log::start(log_format);
    let (failure, status) =
        match panic::catch_unwind(AssertUnwindSafe(|| dispatch(config.as_deref(), command))) {
            Ok(Ok(())) => return ExitCode::SUCCESS,
            Ok(Err(Exit::Refused(failure))) => (failure, 2),
            Ok(Err(Exit::Failed(failure))) => (failure, 1),
            Err(_) => return ExitCode::FAILURE,
        };
    failure.0.iter().for_each(observe::log::report);
    ExitCode::from(status)
}

fn dispatch(given_config: Option<&Path>, command: Command) -> Result<(), Exit> {
    let config = given_config.unwrap_or(Path::new(DEFAULT_CONFIG));
    match command {
        Command::Run(arguments) => block_on(run::main(config, arguments)),
        Command::Copy(arguments) => block_on(copy::main(config, arguments)),
        Command::Check(arguments) => block_on(check::main(config, arguments)),
        Command::Init(arguments) => block_on(init::main(config, arguments)),
        Command::Import(tool) => import::main(tool),
        Command::Preview(arguments) => block_on(preview::main(config, arguments)),
        Command::Try(arguments) => {
            try_mask::main(given_config.or(config.exists().then_some(config)), arguments)
        }
        Command::Verify(arguments) => block_on(verify::main(config, arguments)),
        Command::Views(arguments) => views::main(config, arguments),
        Command::Audit(arguments) => block_on(audit::main(config, arguments)),
        Command::Trace(arguments) => trace::main(config, arguments),
        Command::Status(arguments) => block_on(status::main(config, arguments)),
        Command::Resync(arguments) => block_on(resync::main(config, arguments)),
        Command::Teardown(arguments) => block_on(teardown::main(config, arguments)),
        Command::Plugin(command) => plugin::main(command),
        Command::Schemas => block_on(schemas::main(config)),
        Command::Demo => crate::demo::run().map_err(Exit::Failed),
        Command::Completions(arguments) => completions::main(arguments, Arguments::command()),
        Command::ConfigSchema => config_schema::main(),
    }
}

fn block_on(command: impl Future<Output = Result<(), Exit>>) -> Result<(), Exit> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(|error| {
        Diagnostic::error(
            Code::Internal,
            format!("cannot start: {error}"),
            "check this process's resource limits",
        )
    })?;
    let result = runtime.block_on(command);
    // A name lookup that hangs must not keep the process alive.
    runtime.shutdown_background();
    result
}
