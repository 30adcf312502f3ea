//! What a file sink asks of the place that keeps its files.

use std::io;
use std::path::Path;

use walmask_core::diagnostic::Diagnostic;

/// A hidden file, and the place that it takes.
pub struct Move {
    pub hidden: String,
    /// It may have two levels, with `/` between them, and neither need exist yet.
    pub folder: String,
    pub name: String,
}

pub trait Store: Send {
    /// Finds what would keep it from taking files, and changes nothing.
    fn check(&self) -> io::Result<()>;

    /// The same for a table's folder.
    fn check_folder(&self, folder: &str) -> io::Result<()>;

    /// Makes ready for [`Self::stage`], and gives the local folder in which files are written.
    fn temp_folder(&mut self) -> io::Result<&Path>;

    /// Keeps other writers out. Fails with [`io::ErrorKind::WouldBlock`] if one is there.
    fn lock(&mut self) -> io::Result<()>;

    fn read_hidden(&mut self, name: &str) -> io::Result<Option<Vec<u8>>>;

    /// Replaces a hidden file in one step.
    fn save_hidden(&mut self, name: &str, bytes: &[u8]) -> io::Result<()>;

    fn list_hidden(&self) -> io::Result<Vec<String>>;

    fn remove_hidden(&self, names: &[String]) -> io::Result<()>;

    /// Makes whole files of the temporary folder durable, as hidden files of the same names.
    fn stage(&self, names: &[&str]) -> io::Result<()>;

    /// Moves the files into place, each folder's in order. One that is no longer hidden was moved before.
    fn publish(&self, moves: &[Move]) -> io::Result<()>;

    /// Those in a folder, or with `""` at the top. Files may be among them.
    fn folders(&self, parent: &str) -> io::Result<Vec<String>>;

    /// A folder that does not exist is empty.
    fn list(&self, folder: &str) -> io::Result<Vec<String>>;

    /// Up to this many bytes of a finished file, and none of one that a reader has taken away.
    fn read_start(&self, folder: &str, name: &str, bytes: u64) -> io::Result<Vec<u8>>;

    fn remove(&self, folder: &str, names: &[String]) -> io::Result<()>;

    fn diagnose(&self, error: &io::Error) -> Diagnostic;
}
