//! `walmask plugin edit`: a page on loopback for writing a plugin. It runs a compiler, so `run` never serves it.

mod assets;
mod folder;
mod git;
mod jobs;
mod problems;
mod process;
mod routes;
mod syntax;
mod typed_rows;
mod versions;
mod workspace;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;

use folder::Folder;
use jobs::Jobs;
use syntax::SyntaxChecker;
use walmask_core::checksum::unique_name;
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use workspace::Workspace;

use super::Language;
use crate::console;

pub struct Editor {
    /// The page's address, with the token.
    pub url: String,
    workspace: Arc<Workspace>,
    jobs: Arc<Jobs>,
    syntax: Arc<SyntaxChecker>,
}

impl Editor {
    /// Serves on a thread of its own. Port 0 is any free one.
    pub fn start(path: &Path, port: u16) -> Result<Self> {
        Language::of(path)?;
        let folder = Arc::new(Folder::open(path)?);
        let (workspace, jobs) = (Arc::new(Workspace::open(folder.clone())?), Arc::new(Jobs::new(folder)));
        let (address, token) =
            (SocketAddr::from((Ipv4Addr::LOCALHOST, port)), unique_name()? + &unique_name()?);
        let syntax = Arc::new(SyntaxChecker::default());
        let routes = routes::new(workspace.clone(), jobs.clone(), syntax.clone(), address, &token)?;
        let bound = console::spawn(address, routes).map_err(|error| {
            let remedy = "give another --port, or leave it out to get a free one";
            Diagnostic::error(Code::ListenFailed, format!("cannot listen on {address}: {error}"), remedy)
        })?;
        // A browser sends a fragment to no server, so the token is in no request line or Referer.
        Ok(Self { url: format!("http://{bound}/#token={token}"), workspace, jobs, syntax })
    }

    /// Ends a compiler or a parser that still runs, and lets a write or a restore finish.
    pub fn stop(self) {
        self.jobs.close();
        self.syntax.close();
        self.workspace.close();
    }
}

fn refusal(message: impl Into<String>, remedy: impl Into<String>) -> Diagnostic {
    Diagnostic::error(Code::Usage, message, remedy)
}

fn stopping() -> Diagnostic {
    refusal("the editor is stopping", "run `walmask plugin edit` again")
}
