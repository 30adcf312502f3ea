//! `walmask plugin …`

mod bench;
mod built;
mod edit;
mod inspect;
mod test;

use std::path::{Path, PathBuf};

use built::PluginArguments;

use super::output::{Exit, print};
use crate::authoring::build::Builder;
use crate::authoring::{Language, scaffold};

const EXAMPLES: &str = "\
Examples:
  walmask plugin new acme     Start a plugin in acme/
  walmask plugin build acme   Compile it
  walmask plugin test acme    Run its cases";

const NEW_EXAMPLES: &str = "\
Examples:
  walmask plugin new acme                 In Rust
  walmask plugin new acme --lang python   In Python
  walmask plugin new acme --lang js       In JavaScript or TypeScript
  walmask plugin new acme --lang go       In Go";

const BUILD_EXAMPLES: &str = "\
Examples:
  walmask plugin build acme           Write acme/plugin.wasm
  walmask plugin build --update-sdk   Build this folder's, after an upgrade of walmask";

const TEST_EXAMPLES: &str = "\
Examples:
  walmask plugin test acme                           Each mask, with acme/cases.toml
  walmask plugin test acme --mask example            One of them
  walmask plugin test acme.wasm --cases cases.toml   A component, with these cases";

#[derive(clap::Subcommand)]
#[command(after_help = EXAMPLES)]
pub enum Command {
    /// Start a plugin with one working mask, `example`, and its tests
    #[command(after_help = NEW_EXAMPLES)]
    New {
        /// A new or empty folder
        dir: PathBuf,
        /// The language to write it in
        #[arg(long, value_enum, ignore_case = true, default_value = "rust")]
        lang: Language,
    },
    /// Compile a plugin to DIR/plugin.wasm
    #[command(after_help = BUILD_EXAMPLES)]
    Build {
        /// The plugin's folder
        #[arg(default_value = ".")]
        dir: PathBuf,
        /// First overwrite the plugin's copy of the SDK with this walmask's
        #[arg(long)]
        update_sdk: bool,
    },
    /// Show a plugin's masks, declarations, imports and checksum
    Inspect(inspect::Arguments),
    /// Run a plugin's cases, then made-up inputs that try its declarations
    #[command(after_help = TEST_EXAMPLES)]
    Test(PluginArguments),
    /// Time a plugin's masks
    Bench(bench::Arguments),
    /// Edit, build and test a plugin in the browser, and keep its versions
    Edit(edit::Arguments),
}

pub fn main(command: Command) -> Result<(), Exit> {
    match command {
        Command::New { dir, lang } => new(&dir, lang),
        Command::Build { dir, update_sdk } => build(&dir, update_sdk),
        Command::Inspect(arguments) => inspect::main(&arguments),
        Command::Test(arguments) => test::main(&arguments),
        Command::Bench(arguments) => bench::main(&arguments),
        Command::Edit(arguments) => super::block_on(edit::main(arguments)),
    }
}

fn new(folder: &Path, language: Language) -> Result<(), Exit> {
    scaffold::create(folder, language)?;
    let source = folder.join(language.source_file());
    let (source, folder) = (source.display(), folder.display());
    let install = if language == Language::JavaScript {
        format!("  (cd {folder} && npm install)\n")
    } else {
        String::new()
    };
    print(format_args!(
        "The mask `example` is in {source}. Next:\n\n{install}  walmask plugin build {folder}\n  walmask plugin test {folder}\n"
    ))
}

fn build(folder: &Path, update_sdk: bool) -> Result<(), Exit> {
    let builder = Builder::find(folder)?;
    if update_sdk {
        builder.update_sdk()?;
    }
    let component = builder.build().map_err(|problem| Exit::Failed(problem.into()))?;
    print(format_args!("Wrote {}\n", component.display()))
}
