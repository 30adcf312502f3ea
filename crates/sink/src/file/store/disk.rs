//! A folder of this machine.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use rustix::fs::Access;
use walmask_core::diagnostic::{Code, Diagnostic};
use walmask_io::durable;
use walmask_io::failpoint::{self, Point};

use super::{Move, Store};
use crate::file::layout;
use crate::settings::FileSettings;

pub struct Disk {
    root: PathBuf,
    hidden: PathBuf,
    lock: Option<File>,
}

impl Disk {
    pub fn new(settings: &FileSettings) -> Self {
        Self { root: settings.path.clone(), hidden: settings.path.join(&settings.hidden_folder), lock: None }
    }
}

impl Store for Disk {
    fn check(&self) -> io::Result<()> {
        check_writable(&self.root)
    }

    fn check_folder(&self, folder: &str) -> io::Result<()> {
        check_writable(&self.root.join(folder))
            .map_err(|error| io::Error::new(error.kind(), format!("{folder}: {error}")))
    }

    fn temp_folder(&mut self) -> io::Result<&Path> {
        durable::create_folder(&self.hidden, 0o777).map(|()| &*self.hidden)
    }

    fn lock(&mut self) -> io::Result<()> {
        let lock = durable::try_lock(&self.temp_folder()?.join("lock"))?;
        self.lock = Some(lock.ok_or(io::ErrorKind::WouldBlock)?);
        Ok(())
    }

    fn read_hidden(&mut self, name: &str) -> io::Result<Option<Vec<u8>>> {
        durable::read_if_present(&self.hidden.join(name))
    }

    fn save_hidden(&mut self, name: &str, bytes: &[u8]) -> io::Result<()> {
        let path = self.hidden.join(name);
        // Whoever may read the tables' files needs the index to query a view.
        if layout::is_index(name) {
            durable::save_shared(&path, bytes)
        } else {
            durable::save_parts(&path, [Ok(bytes)])
        }
    }

    fn list_hidden(&self) -> io::Result<Vec<String>> {
        names_in(&self.hidden)
    }

    fn remove_hidden(&self, names: &[String]) -> io::Result<()> {
        names.iter().try_for_each(|name| durable::remove_if_present(&self.hidden.join(name)))
    }

    fn stage(&self, names: &[&str]) -> io::Result<()> {
        durable::sync_each(names, |name| {
            File::options().append(true).open(self.hidden.join(name))?.sync_data()
        })?;
        File::open(&self.hidden)?.sync_all()
    }

    fn publish(&self, moves: &[Move]) -> io::Result<()> {
        let mut waiting = Vec::new();
        for file in moves {
            waiting.extend(self.hidden.join(&file.hidden).try_exists()?.then_some(file));
        }
        let new: BTreeSet<_> =
            waiting.iter().map(|file| self.root.join(&file.folder)).filter(|it| !it.is_dir()).collect();
        new.iter().try_for_each(fs::create_dir_all)?;
        let parents = new.iter().flat_map(|folder| folder.ancestors().skip(1));
        let parents: BTreeSet<_> = parents.filter(|it| it.starts_with(&self.root)).collect();
        durable::sync_each(&Vec::from_iter(parents), |folder| File::open(folder)?.sync_all())?;
        for file in waiting {
            fs::rename(self.hidden.join(&file.hidden), self.root.join(&file.folder).join(&file.name))?;
            failpoint::reach(Point::FilePublished);
        }
        let folders: BTreeSet<_> = moves.iter().map(|file| self.root.join(&file.folder)).collect();
        let folders: Vec<_> = folders.into_iter().filter(|folder| folder.exists()).collect();
        durable::sync_each(&folders, |folder| File::open(folder)?.sync_all())
    }

    fn folders(&self, parent: &str) -> io::Result<Vec<String>> {
        self.list(parent)
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        names_in(&self.root.join(folder))
    }

    fn read_start(&self, folder: &str, name: &str, bytes: u64) -> io::Result<Vec<u8>> {
        let mut start = Vec::new();
        match File::open(self.root.join(folder).join(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(start),
            file => file?.take(bytes).read_to_end(&mut start).map(|_| start),
        }
    }

    fn remove(&self, folder: &str, names: &[String]) -> io::Result<()> {
        let folder = self.root.join(folder);
        names.iter().try_for_each(|name| durable::remove_if_present(&folder.join(name)))?;
        File::open(&folder)?.sync_all()?;
        // A date's folder goes with its last file.
        if folder.parent() != Some(&self.root) {
            let _ = fs::remove_dir(folder);
        }
        Ok(())
    }

    fn diagnose(&self, error: &io::Error) -> Diagnostic {
        Diagnostic::io(Code::SinkFailed, "write files in", &self.root, error)
    }
}

/// A folder that is missing must be one that can be made.
fn check_writable(folder: &Path) -> io::Result<()> {
    let existing = folder.ancestors().find(|path| path.symlink_metadata().is_ok()).unwrap_or(Path::new("."));
    if !existing.is_dir() {
        return Err(io::ErrorKind::NotADirectory.into());
    }
    Ok(rustix::fs::access(existing, Access::WRITE_OK | Access::EXEC_OK)?)
}

/// A name that is not UTF-8 is none of walmask's.
fn names_in(folder: &Path) -> io::Result<Vec<String>> {
    if !folder.is_dir() {
        return Ok(Vec::new());
    }
    let entries = fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?;
    Ok(entries.iter().filter_map(|entry| entry.file_name().into_string().ok()).collect())
}
