use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::layout;
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::durable::{self, Stored};
use crate::sink::Ledger;

/// Saving it is the commit: from then on its files count as written, whether or not they are in place yet.
#[derive(Serialize, Deserialize)]
pub struct Manifest {
    pub database: String,
    pub slot: String,
    pub ledger: Ledger,
    /// The number of the next file. One series serves all tables.
    pub next_file: u64,
    /// The files of the last commit.
    pub files: Vec<CommittedFile>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct CommittedFile {
    pub number: u64,
    pub folder: String,
}

impl Stored for Manifest {
    const FORMAT_VERSION: u32 = 1;
}

fn path(root: &Path) -> PathBuf {
    layout::private(root).join("manifest.json")
}

impl Manifest {
    pub fn load(root: &Path) -> Result<Option<Self>> {
        let path = path(root);
        durable::load(&path).map_err(|error| {
            let problem = Diagnostic::io(Code::SinkFailed, "read", &path, &error);
            match error.kind() {
                io::ErrorKind::InvalidData => {
                    problem.with_remedy("restore it, or delete it to have every table copied afresh")
                }
                _ => problem,
            }
        })
    }

    pub fn save(&self, root: &Path) -> io::Result<()> {
        durable::save(&path(root), self)
    }
}
