//! Saved versions: a commit each, whose trailers hold its digests and modes.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use similar::TextDiff;
use walmask_core::diagnostic::Result;

use super::folder::{Files, Folder, Modes, digest_of_all};
use super::git::{Commit, Repository};
use super::refusal;

const SOURCE: &str = "Source-SHA256: ";
const PLUGIN: &str = "Plugin-SHA256: ";
/// As in `Mode: 600 names.txt`. A git tree has no room for more than the executable bit.
const MODE: &str = "Mode: ";
const LONGEST_NOTE: usize = 200;
/// After this long on a file, its diff is still right but may not be the shortest.
const DIFF_TIME: Duration = Duration::from_millis(200);

#[derive(Serialize)]
pub struct Version {
    /// The first is 1.
    number: usize,
    commit: String,
    time: u64,
    note: String,
    source: Option<String>,
    /// Of `plugin.wasm`, if it was built from these files.
    plugin: Option<String>,
    #[serde(skip)]
    modes: Modes,
}

#[derive(Serialize)]
pub struct FileDiff {
    path: String,
    change: &'static str,
    hunks: String,
}

pub struct Versions {
    folder: Arc<Folder>,
    repository: Repository,
}

fn modes_in(message: &str) -> Modes {
    let mode = |line: &str| {
        let (mode, path) = line.strip_prefix(MODE)?.split_once(' ')?;
        Some((path.to_owned(), u32::from_str_radix(mode, 8).ok()?))
    };
    message.lines().skip(1).filter_map(mode).collect()
}

impl Version {
    fn of(number: usize, Commit { id, time, message }: Commit) -> Self {
        let trailer = |name| message.lines().skip(1).find_map(|it| it.strip_prefix(name)).map(str::to_owned);
        let note = message.lines().next().unwrap_or_default().to_owned();
        Self {
            number,
            commit: id,
            time,
            note,
            source: trailer(SOURCE),
            plugin: trailer(PLUGIN),
            modes: modes_in(&message),
        }
    }
}

impl Versions {
    pub fn open(folder: Arc<Folder>) -> Result<Self> {
        Ok(Self { repository: Repository::open(folder.clone())?, folder })
    }

    /// Oldest first.
    pub fn list(&self) -> Result<Vec<Version>> {
        Ok((1..).zip(self.repository.log()?).map(|(number, commit)| Version::of(number, commit)).collect())
    }

    pub fn save(&self, note: &str, files: &Files, plugin: Option<&str>) -> Result<()> {
        let note = note.trim();
        if note.is_empty() || note.chars().count() > LONGEST_NOTE || note.contains(char::is_control) {
            return Err(refusal(
                "a version needs a note",
                "say what changed, in one line of up to 200 characters",
            ));
        }
        self.add(self.list()?.last(), note, files, plugin)
    }

    /// Saves files that are about to be replaced, unless a version has them already, with the same modes.
    pub fn keep(&self, note: &str, files: &Files, plugin: Option<&str>) -> Result<()> {
        let (versions, source) = (self.list()?, Some(digest_of_all(files)));
        let modes = self.folder.modes(files);
        if versions.iter().any(|version| version.source == source && version.modes == modes) {
            return Ok(());
        }
        self.add(versions.last(), note, files, plugin)
    }

    pub fn files(&self, number: usize) -> Result<Files> {
        self.repository.files(&self.commit(number)?)
    }

    pub fn modes(&self, number: usize) -> Result<Modes> {
        Ok(modes_in(&self.commit(number)?.message))
    }

    fn commit(&self, number: usize) -> Result<Commit> {
        let log = self.repository.log()?;
        let commit = number.checked_sub(1).and_then(|index| log.into_iter().nth(index));
        commit.ok_or_else(|| refusal(format!("there is no version {number}"), "choose a listed one"))
    }

    fn add(&self, last: Option<&Version>, note: &str, files: &Files, plugin: Option<&str>) -> Result<()> {
        let mut message = format!("{note}\n\n{SOURCE}{}\n", digest_of_all(files));
        message.extend(plugin.map(|plugin| format!("{PLUGIN}{plugin}\n")));
        message
            .extend(self.folder.modes(files).iter().map(|(path, mode)| format!("{MODE}{mode:03o} {path}\n")));
        self.repository.commit(last.map(|version| &*version.commit), &message, files)
    }
}

pub fn diff(old: &Files, new: &Files) -> Vec<FileDiff> {
    let paths: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    let compare = |path: &String| {
        let (old, new) = (old.get(path).map(String::as_str), new.get(path).map(String::as_str));
        let change = match (old, new) {
            _ if old == new => return None,
            (None, _) => "added",
            (_, None) => "removed",
            _ => "changed",
        };
        let lines = TextDiff::configure().timeout(DIFF_TIME).diff_lines(old.unwrap_or(""), new.unwrap_or(""));
        Some(FileDiff { path: path.clone(), change, hunks: lines.unified_diff().to_string() })
    };
    paths.into_iter().filter_map(compare).collect()
}
