use std::path::PathBuf;

use tokio::signal::unix::{SignalKind, signal};
use walmask_core::diagnostic::{Code, Diagnostic};

use crate::authoring::editor::Editor;
use crate::cli::output::{Exit, print};

const EXAMPLES: &str = "\
Examples:
  walmask plugin edit acme               Print the address of a page that edits acme/
  walmask plugin edit acme --port 9188   On a port of your choice, as for an SSH tunnel";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// The plugin's folder
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// The port on 127.0.0.1 [default: a free one]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
}

pub async fn main(arguments: Arguments) -> Result<(), Exit> {
    let catch = |kind| {
        signal(kind).map_err(|error| {
            let remedy = "check this process's resource limits";
            Diagnostic::error(Code::Internal, format!("cannot catch signals: {error}"), remedy)
        })
    };
    let mut interrupt = catch(SignalKind::interrupt())?;
    let mut terminate = catch(SignalKind::terminate())?;
    let mut hangup = catch(SignalKind::hangup())?;
    let editor = Editor::start(&arguments.dir, arguments.port.unwrap_or(0))?;
    print(format_args!(
        "Edit {} at\n\n  {}\n\nWhoever has this address can run code as you. Ctrl-C stops the editor.\n",
        arguments.dir.display(),
        editor.url
    ))?;
    tokio::select! {
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
        _ = hangup.recv() => {}
    }
    editor.stop();
    Ok(())
}
