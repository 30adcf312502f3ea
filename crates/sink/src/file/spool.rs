//! The files that are being written, on this machine's disk.

use std::collections::HashMap;
use std::fs::{self, File, OpenOptions};
use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use walmask_core::checksum::unique_name;
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_io::durable;
use walmask_io::failpoint::{self, Point};

use super::layout;
use super::shape::Shape;
use crate::settings::FileSettings;

/// Well under the usual limit of 1,024, however many tables are written.
const MAX_OPEN_FILES: usize = 128;

/// The disk is set to work on a file each time it has grown by this much.
const WRITE_BACK_BYTES: u64 = 4 << 20;

/// A commit is due at this many full files' bytes, however many tables share them. That bounds the room that the spool
/// takes, and what a stop has left to upload.
const MOST_FILES_OF_BYTES: u64 = 4;

pub struct Spool {
    temp_folder: PathBuf,
    roll_bytes: u64,
    extension: &'static str,
    /// Keeps its files' names apart from those of every other process.
    writer: String,
    begun: u64,
    /// By folder.
    growing: HashMap<String, Growing>,
    /// By folder, for its next file to end.
    labels: HashMap<String, Label>,
    ended: Vec<Spooled>,
    has_full_file: bool,
    /// Since files were last handed over.
    bytes: u64,
    open_files: usize,
}

/// A whole file, and the folder that it is for.
#[derive(Clone, Serialize, Deserialize)]
pub struct Spooled {
    pub name: String,
    pub folder: String,
    /// `None` for a file with no bytes.
    pub label: Option<Label>,
}

/// What the index needs to know of a file.
#[derive(Clone, Serialize, Deserialize)]
pub struct Label {
    pub shape: Shape,
    /// The sequence number of its last truncate.
    pub truncated_at: Option<u64>,
    /// Without rows, it only shows the columns.
    pub has_rows: bool,
}

struct Growing {
    serial: u64,
    bytes: u64,
    handle: Option<File>,
}

impl Spool {
    pub fn new(temp_folder: PathBuf, settings: &FileSettings) -> Result<Self> {
        let extension = layout::extension(settings.table_format.as_ref());
        let (roll_bytes, writer) = (settings.roll_bytes, unique_name()?);
        let (begun, growing, labels, ended, has_full_file, bytes, open_files) = <_>::default();
        Ok(Self {
            temp_folder,
            roll_bytes,
            extension,
            writer,
            begun,
            growing,
            labels,
            ended,
            has_full_file,
            bytes,
            open_files,
        })
    }

    pub fn is_full(&self) -> bool {
        self.has_full_file || self.bytes >= self.roll_bytes * MOST_FILES_OF_BYTES
    }

    pub fn ended_files(&self) -> usize {
        self.ended.len()
    }

    /// That of the file which the folder's next rows go to. A file of another shape must have ended.
    pub fn label(&mut self, folder: &str, shape: &Shape) -> &mut Label {
        let new = || Label { shape: shape.clone(), truncated_at: None, has_rows: false };
        let label = self.labels.entry(folder.to_owned()).or_insert_with(new);
        if label.shape != *shape {
            *label = new();
        }
        label
    }

    pub fn is_growing(&self, folder: &str) -> bool {
        self.growing.contains_key(folder)
    }

    /// Whether a folder has no growing file yet, and those of the others add up to a full one.
    pub fn is_crowded_beside(&self, folder: &str) -> bool {
        !self.is_growing(folder)
            && self.growing.values().map(|file| file.bytes).sum::<u64>() >= self.roll_bytes
    }

    /// The bytes that a folder's file takes before it is full.
    pub fn room(&self, folder: &str) -> usize {
        self.roll_bytes.saturating_sub(self.growing.get(folder).map_or(0, |file| file.bytes)) as usize
    }

    /// Begins a file for the folder if none is growing.
    pub fn append(&mut self, folder: &str, bytes: &[u8]) -> Result<()> {
        self.write(folder, bytes)
            .map_err(|error| Diagnostic::io(Code::SinkFailed, "write files in", &self.temp_folder, &error))
    }

    /// For lines, after any of which a file may end.
    pub fn append_lines(&mut self, folder: &str, lines: &[u8]) -> Result<()> {
        self.append(folder, lines)?;
        if self.room(folder) == 0 {
            self.end(folder);
        }
        Ok(())
    }

    fn write(&mut self, folder: &str, bytes: &[u8]) -> io::Result<()> {
        if self.open_files == MAX_OPEN_FILES {
            self.growing.values_mut().for_each(|file| file.handle = None);
            self.open_files = 0;
        }
        let file = self.growing.entry(folder.to_owned()).or_insert_with(|| {
            self.begun += 1;
            Growing { serial: self.begun, bytes: 0, handle: None }
        });
        let handle = match &mut file.handle {
            Some(handle) => handle,
            closed => {
                let path =
                    self.temp_folder.join(layout::unfinished(&self.writer, file.serial, self.extension));
                let handle = OpenOptions::new().append(true).create(file.bytes == 0).open(path)?;
                self.open_files += 1;
                closed.insert(handle)
            }
        };
        failpoint::write_all(Point::Spooling, handle, bytes)?;
        let after = file.bytes + bytes.len() as u64;
        if after / WRITE_BACK_BYTES > file.bytes / WRITE_BACK_BYTES {
            durable::start_writing_back(handle);
        }
        file.bytes = after;
        self.bytes += bytes.len() as u64;
        Ok(())
    }

    pub fn end(&mut self, folder: &str) {
        let Some((folder, file)) = self.growing.remove_entry(folder) else { return };
        self.has_full_file |= file.bytes >= self.roll_bytes;
        self.open_files -= usize::from(file.handle.is_some());
        let label = self.labels.get_mut(&folder).filter(|_| file.bytes > 0);
        let label = label.map(|it| Label { truncated_at: it.truncated_at.take(), ..it.clone() });
        let name = layout::unfinished(&self.writer, file.serial, self.extension);
        self.ended.push(Spooled { name, folder, label });
    }

    pub fn end_all(&mut self) {
        let mut growing: Vec<_> =
            self.growing.iter().map(|(folder, file)| (file.serial, folder.clone())).collect();
        growing.sort();
        growing.iter().for_each(|(_, folder)| self.end(folder));
    }

    /// Hands over the files that have ended, each folder's in order.
    pub fn take_ended(&mut self) -> Vec<Spooled> {
        (self.has_full_file, self.bytes) = (false, 0);
        std::mem::take(&mut self.ended)
    }
}

impl Drop for Spool {
    /// What was not handed over may be what fills the disk.
    fn drop(&mut self) {
        self.end_all();
        for file in &self.ended {
            let _ = fs::remove_file(self.temp_folder.join(&file.name));
        }
    }
}
