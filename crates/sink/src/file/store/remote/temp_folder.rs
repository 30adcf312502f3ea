//! The folder in `TMPDIR` where files grow until they are uploaded.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tempfile::TempDir;

const PREFIX: &str = "walmask-upload-";
/// Gets this name only once it is locked, so whoever can lock it knows that its process has gone.
const LOCK: &str = "lock";

pub struct TempFolder {
    folder: TempDir,
    _lock: File,
}

impl TempFolder {
    /// Also removes those that killed processes have left.
    pub fn new() -> io::Result<Self> {
        let parent = tempfile::env::temp_dir();
        for entry in fs::read_dir(&parent).into_iter().flatten().flatten() {
            if entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())
                && is_abandoned(&entry.path())
            {
                let _ = fs::remove_dir_all(entry.path());
            }
        }
        let private = Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix(PREFIX).permissions(private).tempdir_in(parent)?;
        let lock = tempfile::NamedTempFile::new_in(&folder)?;
        lock.as_file().lock()?;
        Ok(Self { _lock: lock.persist(folder.path().join(LOCK))?, folder })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

fn is_abandoned(folder: &Path) -> bool {
    let lock = folder.join(LOCK);
    lock.is_file() && File::options().write(true).open(lock).is_ok_and(|lock| lock.try_lock().is_ok())
}
