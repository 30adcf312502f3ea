//! The file that lists a sink's last commit, with its checkpoint.

use serde::{Deserialize, Serialize};
use walmask_core::stored::Stored;

use super::index::Entries;
use super::layout;
use super::store::Move;
use crate::format_settings::FormatSettings;
use crate::{Command, SinkCheckpoint};

/// Saving it is the commit: from then on its files count as written, whether or not they are in place yet.
#[derive(Default, Serialize, Deserialize)]
pub struct Manifest {
    pub database: String,
    pub slot: String,
    #[serde(rename = "ledger")]
    pub checkpoint: SinkCheckpoint,
    /// Names the [`crate::table_list::TableList`] that has the rest of the saved checkpoint's tables.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub table_list: Option<String>,
    /// The number of the next file. One series serves all tables.
    pub next_file: u64,
    /// The sequence number of the last change.
    #[serde(default)]
    pub last_seq: u64,
    /// The newest date's folder. A clock that is set back must not put later files before it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub date_folder: Option<String>,
    /// What the last commit changes in the index.
    #[serde(default, skip_serializing_if = "Entries::is_empty")]
    pub index_changes: Entries,
    /// The files of the last commit.
    pub files: Vec<CommittedFile>,
    /// The folders in which those take the place of all earlier files.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replaced: Vec<String>,
    /// Differs for each process that takes a bucket over, so that the one before it can commit no more.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub writer: Option<String>,
    /// That of the last commit. Where it is missing, only the files can tell.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub format: Option<FormatSettings>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct CommittedFile {
    pub number: u64,
    /// Its table's, and any date's folder after a `/`.
    pub folder: String,
    /// Its name while it is hidden, if that is not its number's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hidden: Option<String>,
}

impl Stored for Manifest {
    /// Version 1 has no `table_list`.
    const FORMAT_VERSION: u32 = 2;
}

impl Manifest {
    /// The one that made the last commit, if there was one.
    pub fn command(&self) -> Option<Command> {
        let command = if self.checkpoint.is_of_a_copy() { Command::Copy } else { Command::Run };
        Some(command).filter(|_| !self.checkpoint.epoch.is_empty())
    }
}

impl CommittedFile {
    pub fn to_move(&self) -> Move {
        let hidden = self.hidden.clone().unwrap_or_else(|| format!("{}{}", self.number, layout::UNFINISHED));
        Move { name: layout::finished(self.number, &hidden), hidden, folder: self.folder.clone() }
    }
}
