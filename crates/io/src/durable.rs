//! Small files that survive a crash whole, and the locks that keep them to one process.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::thread;

use walmask_core::stored::{self, Stored, decode, encode};

use crate::failpoint::{self, Point};

/// Syncs that are under way together share the disk's flushes.
const MOST_SYNCS_AT_ONCE: usize = 16;

const PRIVATE: u32 = 0o600;

/// Gives `None` if there is no such file.
pub fn load<T: Stored>(path: &Path) -> io::Result<Option<T>> {
    read_if_present(path)?.map(|bytes| decode(&bytes)).transpose()
}

pub fn read_if_present(path: &Path) -> io::Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some),
    }
}

/// Replaces the file in one step, readable by its owner only.
pub fn save<T: Stored>(path: &Path, content: &T) -> io::Result<()> {
    replace(path, PRIVATE, |file| stored::write(content, BufWriter::with_capacity(64 << 10, file)))
}

/// Like [`save`], for bytes that need not all be in memory at once.
pub fn save_parts(
    path: &Path,
    parts: impl IntoIterator<Item = io::Result<impl AsRef<[u8]>>>,
) -> io::Result<()> {
    replace(path, PRIVATE, |mut file| parts.into_iter().try_for_each(|part| file.write_all(part?.as_ref())))
}

/// Like [`save`], but readable by all whom the umask allows.
pub fn save_shared(path: &Path, bytes: &[u8]) -> io::Result<()> {
    replace(path, 0o666, |mut file| file.write_all(bytes))
}

/// The next version of a file.
struct Saving<'a>(&'a File);

impl Write for Saving<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        failpoint::write_all(Point::Saving, self.0, bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn replace(path: &Path, mode: u32, write: impl FnOnce(Saving<'_>) -> io::Result<()>) -> io::Result<()> {
    let (temporary, file) = create_beside(path, mode)?;
    write(Saving(&file))?;
    file.sync_data()?;
    failpoint::reach(Point::SaveSynced);
    fs::rename(&temporary, path)?;
    failpoint::reach(Point::SaveRenamed);
    sync_parent(path)
}

/// Like [`save`] for a reader, but a power cut may leave the file empty.
pub fn save_unsynced<T: Stored>(path: &Path, content: &T) -> io::Result<()> {
    let (temporary, mut file) = create_beside(path, PRIVATE)?;
    file.write_all(&encode(content)?)?;
    fs::rename(&temporary, path)
}

fn create_beside(path: &Path, mode: u32) -> io::Result<(PathBuf, File)> {
    let temporary = path.with_extension("new");
    let file = OpenOptions::new().write(true).create(true).truncate(true).mode(mode).open(&temporary)?;
    Ok((temporary, file))
}

/// Writes over a saved file in place, under its lock and without a sync. For content of less than a disk sector
/// that never gets shorter, so that a crash leaves the old or the new.
pub fn overwrite<T: Stored>(path: &Path, content: &T) -> io::Result<()> {
    let mut file = OpenOptions::new().write(true).open(path)?;
    file.lock()?;
    file.write_all(&encode(content)?)
}

/// Makes a file's name durable.
pub fn sync_parent(path: &Path) -> io::Result<()> {
    let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty());
    File::open(parent.unwrap_or(Path::new(".")))?.sync_all()
}

/// Calls `sync` on each item, several at a time.
pub fn sync_each<T: Sync>(items: &[T], sync: impl Fn(&T) -> io::Result<()> + Sync) -> io::Result<()> {
    let mut shares = items.chunks(items.len().div_ceil(MOST_SYNCS_AT_ONCE).max(1));
    let sync_all = |share: &[T]| share.iter().try_for_each(&sync);
    thread::scope(|scope| {
        let own = shares.next().unwrap_or_default();
        let others = shares.map(|share| thread::Builder::new().spawn_scoped(scope, || sync_all(share)));
        let others = others.collect::<io::Result<Vec<_>>>()?;
        sync_all(own)?;
        others
            .into_iter()
            .try_for_each(|other| other.join().unwrap_or_else(|_| Err(io::ErrorKind::Other.into())))
    })
}

/// Has the disk start on what was written, so that a later sync has less to wait for.
pub fn start_writing_back(file: &File) {
    #[cfg(target_os = "linux")]
    let _ = rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed);
    #[cfg(not(target_os = "linux"))]
    let _ = file;
}

/// Creates a folder and its missing parents, durably. `mode` applies to the folder itself.
pub fn create_folder(path: &Path, mode: u32) -> io::Result<()> {
    use std::os::unix::fs::DirBuilderExt;
    if path.as_os_str().is_empty() || path.is_dir() {
        return Ok(());
    }
    path.parent().map_or(Ok(()), |parent| create_folder(parent, 0o777))?;
    fs::DirBuilder::new().recursive(true).mode(mode).create(path)?;
    sync_parent(path)
}

/// Makes a folder its owner's alone if it is new or empty. One that holds other things keeps its mode.
pub fn create_private_folder(path: &Path) -> io::Result<()> {
    use std::os::unix::fs::PermissionsExt;
    create_folder(path, 0o700)?;
    if fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_none()) {
        // A mounted volume may belong to someone else. The files in it are private all the same.
        let _ = fs::set_permissions(path, fs::Permissions::from_mode(0o700));
    }
    Ok(())
}

pub fn remove_if_present(path: &Path) -> io::Result<()> {
    fs::remove_file(path)
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// Holds the lock until the file is closed or the process dies. Gives `None` if another holds it.
pub fn try_lock(path: &Path) -> io::Result<Option<File>> {
    let file = OpenOptions::new().write(true).create(true).truncate(false).mode(PRIVATE).open(path)?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}
