//! The audit trail on disk: JSON Lines, each with its own `format_version`.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use walmask_core::stored;
use walmask_io::durable;

use super::Entry;

pub struct Line {
    /// From 1.
    pub number: usize,
    /// `None` if it is damaged, or from a newer walmask.
    pub entry: Option<Entry>,
    /// Without its line break.
    pub(super) bytes: Vec<u8>,
}

pub fn read(path: &Path) -> io::Result<Vec<Line>> {
    let content = durable::read_if_present(path)?.unwrap_or_default();
    let lines = content.split(|&byte| byte == b'\n').zip(1..).filter(|(bytes, _)| !bytes.is_empty());
    let line =
        |(bytes, number): (&[u8], _)| Line { number, entry: stored::decode(bytes).ok(), bytes: bytes.into() };
    Ok(lines.map(line).collect())
}

/// Returns once the line is on the disk.
pub fn append(path: &Path, entry: &Entry) -> io::Result<()> {
    let mut file = OpenOptions::new().read(true).append(true).create(true).mode(0o600).open(path)?;
    let (length, mut last) = (file.metadata()?.len(), [b'\n']);
    if length > 0 {
        file.read_exact_at(&mut last, length - 1)?;
    }
    // A line that a crash cut short must not take this one with it.
    let start: &[u8] = if last == [b'\n'] { b"" } else { b"\n" };
    file.write_all(&[start, &stored::encode_line(entry)?].concat())?;
    file.sync_data()?;
    if length == 0 { durable::sync_parent(path) } else { Ok(()) }
}
