//! Changes to the author's files. Text that the author has not seen is never replaced before a version holds it.

use std::sync::{Arc, Mutex, MutexGuard};

use serde::Deserialize;
use walmask_core::diagnostic::Result;

use super::folder::{Files, Folder, Modes, changed_on_disk, check_path, check_size, digest, folders_above};
use super::process::lock;
use super::stopping;
use super::versions::Versions;

#[derive(Deserialize)]
pub struct Edit {
    pub path: String,
    /// `None` removes the file.
    pub text: Option<String>,
    /// The digest of the text that the edit began from, or `None` for a new file.
    pub base: Option<String>,
}

/// Whose text a file gets, if it changed both on the page and on disk.
#[derive(Deserialize, Clone, Copy, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum Winner {
    Page,
    Disk,
}

pub struct Workspace {
    pub folder: Arc<Folder>,
    pub versions: Versions,
    /// Held during a change.
    is_open: Mutex<bool>,
}

impl Workspace {
    pub fn open(folder: Arc<Folder>) -> Result<Self> {
        let files = folder.list()?.files;
        let versions = Versions::open(folder.clone())?;
        versions.keep("As the editor found it", &files, None)?;
        Ok(Self { folder, versions, is_open: Mutex::new(true) })
    }

    pub fn close(&self) {
        *lock(&self.is_open) = false;
    }

    /// Without a `winner`, it refuses a file that changed on disk. With one, the loser's text becomes a version.
    pub fn write(&self, edit: &Edit, winner: Option<Winner>) -> Result<()> {
        let (_turn, before) = self.begin()?;
        let Edit { path, text, base } = edit;
        check_path(path)?;
        let mut after = before.clone();
        match text {
            Some(text) => after.insert(path.clone(), text.clone()),
            None => after.remove(path),
        };
        check_size(&after)?;
        let on_disk = before.get(path).map(String::as_str);
        match winner {
            Some(Winner::Disk) => {
                return self.versions.keep(&format!("Discarded edits to {path}"), &after, None);
            }
            Some(Winner::Page) => self.versions.keep(&format!("Before overwriting {path}"), &before, None)?,
            None if on_disk.map(digest) != *base && after != before => return Err(changed_on_disk(path)),
            None if text.is_none() => {
                self.versions.keep(&format!("Before removing {path}"), &before, None)?
            }
            None => {}
        }
        self.folder.replace(path, on_disk, text.as_deref(), &Modes::new())?;
        if text.is_none() {
            self.remove_emptied_folders(path);
        }
        Ok(())
    }

    /// `plugin_of` gives the digest of the component that was built from some files.
    pub fn save(&self, note: &str, plugin_of: impl Fn(&Files) -> Option<String>) -> Result<()> {
        let (_turn, files) = self.begin()?;
        self.versions.save(note, &files, plugin_of(&files).as_deref())
    }

    pub fn restore(&self, number: usize, plugin_of: impl Fn(&Files) -> Option<String>) -> Result<()> {
        let (_turn, present) = self.begin()?;
        let (wanted, modes) = (self.versions.files(number)?, self.versions.modes(number)?);
        let in_the_way = self.folders_in_the_way(&present, &wanted)?;
        let note = format!("Before restoring version {number}");
        self.versions.keep(&note, &present, plugin_of(&present).as_deref())?;
        let replace = |path: &String| {
            let [before, after] = [&present, &wanted].map(|files| files.get(path).map(String::as_str));
            self.folder.replace(path, before, after, &modes)
        };
        // These go first, since the version may need a file's name for a folder, or a folder's for a file.
        let extra = present.keys().filter(|path| !wanted.contains_key(*path));
        extra.clone().try_for_each(replace)?;
        in_the_way.iter().for_each(|folder| self.folder.remove_if_empty(folder));
        wanted.keys().try_for_each(replace)?;
        extra.for_each(|path| self.remove_emptied_folders(path));
        Ok(())
    }

    /// The folders that must give way to wanted files, innermost first. A link or a binary file in the way is an
    /// error, which stops a restore before its first write.
    fn folders_in_the_way(&self, present: &Files, wanted: &Files) -> Result<Vec<String>> {
        let mut folders = Vec::new();
        for path in wanted.keys() {
            check_path(path)?;
            if let Some(tree) = self.folder.folders_holding_only(path, present) {
                folders.extend(tree);
            } else if !folders_above(path).any(|name| present.contains_key(name)) {
                self.folder.read(path)?;
            }
        }
        Ok(folders)
    }

    fn remove_emptied_folders(&self, removed: &str) {
        folders_above(removed).for_each(|folder| self.folder.remove_if_empty(folder));
    }

    fn begin(&self) -> Result<(MutexGuard<'_, bool>, Files)> {
        let is_open = lock(&self.is_open);
        if !*is_open {
            return Err(stopping());
        }
        Ok((is_open, self.folder.list()?.files))
    }
}
