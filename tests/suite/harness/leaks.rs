//! Searching all that walmask wrote for a value.

use std::fs;
use std::path::{Path, PathBuf};

use memchr::memmem;

use super::Lab;

impl Lab {
    /// Asserts that a value is in no output, log, HTTP answer, state file or file name of this lab.
    #[track_caller]
    pub fn assert_nowhere(&self, value: &str) {
        self.assert_not_under("", value);
    }

    /// Like [`Self::assert_nowhere`], for one folder: `out`, `state`, or `captured` for what commands printed.
    #[track_caller]
    pub fn assert_not_under(&self, folder: &str, value: &str) {
        let inputs = self.inputs.lock().unwrap().clone();
        let written = files_under(&self.path(folder)).into_iter().filter(|file| !inputs.contains(file));
        for file in written {
            // A running pipeline may have renamed the file since it was listed.
            let contents = fs::read(&file).unwrap_or_default();
            let name = file.strip_prefix(self.path("")).unwrap().as_os_str().as_encoded_bytes();
            for spelling in spellings(value) {
                let has = |bytes| memmem::find(bytes, spelling.as_bytes()).is_some();
                assert!(!has(&contents) && !has(name), "{} has `{spelling}`", file.display());
            }
        }
    }

    /// Every file under a folder of the lab, hidden ones too.
    pub fn all_files(&self, folder: &str) -> Vec<PathBuf> {
        files_under(&self.path(folder))
    }
}

/// The value as text, as hex, and as `Debug` prints its bytes.
fn spellings(value: &str) -> [String; 3] {
    let listed = format!("{:?}", value.as_bytes());
    [value.to_owned(), super::oracle::hex(value.as_bytes()), listed.trim_matches(['[', ']']).to_owned()]
}

pub fn files_under(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files_under(&entry.unwrap().path())).collect(),
        Err(_) if path.is_file() => vec![path.to_owned()],
        Err(_) => Vec::new(),
    }
}
