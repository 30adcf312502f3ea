//! The hidden files of the commit in progress.

use std::collections::HashMap;
use std::fs::{File, OpenOptions};
use std::io;
use std::path::PathBuf;

use super::layout;
use super::manifest::CommittedFile;
use crate::config::FileSettings;
use crate::durable;
use crate::failpoint::{self, Point};

/// Well under the usual limit of 1,024, however many tables are written.
const MAX_OPEN_FILES: usize = 128;

/// The disk is set to work on a file each time it has grown by this much.
const WRITE_BACK_BYTES: u64 = 4 << 20;

pub struct Spool {
    root: PathBuf,
    roll_bytes: u64,
    first_number: u64,
    /// In the order of their numbers.
    files: Vec<Spooled>,
    /// For each folder, the index of its file that still has room.
    growing: HashMap<String, usize>,
    open_files: usize,
}

struct Spooled {
    folder: String,
    bytes: u64,
    handle: Option<File>,
}

impl Spool {
    pub fn new(settings: &FileSettings, first_number: u64) -> Self {
        let (root, roll_bytes) = (settings.path.clone(), settings.roll_bytes);
        Self { root, roll_bytes, first_number, files: Vec::new(), growing: HashMap::new(), open_files: 0 }
    }

    pub fn next_number(&self) -> u64 {
        self.first_number + self.files.len() as u64
    }

    pub fn has_full_file(&self) -> bool {
        self.files.len() > self.growing.len()
    }

    /// The bytes that a folder's file takes before it rolls; never zero.
    pub fn room(&self, folder: &str) -> usize {
        (self.roll_bytes - self.growing.get(folder).map_or(0, |&index| self.files[index].bytes)) as usize
    }

    pub fn append(&mut self, folder: &str, lines: &[u8]) -> io::Result<()> {
        let index = self.growing.get(folder).copied().unwrap_or_else(|| {
            self.growing.insert(folder.to_owned(), self.files.len());
            self.files.push(Spooled { folder: folder.to_owned(), bytes: 0, handle: None });
            self.files.len() - 1
        });
        let (before, after) = (self.files[index].bytes, self.files[index].bytes + lines.len() as u64);
        let handle = self.handle(index)?;
        failpoint::write_all(Point::Spooling, handle, lines)?;
        if after / WRITE_BACK_BYTES > before / WRITE_BACK_BYTES {
            durable::start_writing_back(handle);
        }
        self.files[index].bytes = after;
        if self.files[index].bytes >= self.roll_bytes {
            self.growing.remove(folder);
        }
        Ok(())
    }

    fn handle(&mut self, index: usize) -> io::Result<&File> {
        if self.files[index].handle.is_none() && self.open_files == MAX_OPEN_FILES {
            self.files.iter_mut().for_each(|file| file.handle = None);
            self.open_files = 0;
        }
        let file = &mut self.files[index];
        let handle = match file.handle.take() {
            Some(handle) => handle,
            None => {
                self.open_files += 1;
                let path = layout::unfinished(&self.root, self.first_number + index as u64);
                OpenOptions::new().append(true).create_new(file.bytes == 0).open(path)?
            }
        };
        Ok(file.handle.insert(handle))
    }

    /// Makes the files durable and hands them over.
    pub fn sync(&mut self) -> io::Result<Vec<CommittedFile>> {
        let numbered: Vec<_> = self.files.iter().zip(self.first_number..).collect();
        durable::sync_each(&numbered, |(file, number)| match &file.handle {
            Some(handle) => handle.sync_data(),
            None => File::options().append(true).open(layout::unfinished(&self.root, *number))?.sync_data(),
        })?;
        if !self.files.is_empty() {
            durable::sync_parent(&layout::unfinished(&self.root, self.first_number))?;
            failpoint::reach(Point::SpoolSynced);
        }
        let numbers = self.first_number..;
        self.first_number = self.next_number();
        self.growing.clear();
        self.open_files = 0;
        Ok(self
            .files
            .drain(..)
            .zip(numbers)
            .map(|(file, number)| CommittedFile { number, folder: file.folder })
            .collect())
    }
}
