//! The author's files. Each is reached from the folder's descriptor a name at a time, without following a link,
//! so no path leads out of the folder.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Mode, OFlags, RawMode, fchmod, mkdirat, open, openat, renameat, statat, unlinkat};
use rustix::io::Errno;
use walmask_core::checksum::{sha256, unique_name};
use walmask_core::diagnostic::{Code, Diagnostic, Result};

use super::refusal;

const LARGEST_FILE: usize = 1 << 20;
const MOST_BYTES: usize = 8 << 20;
const MOST_FILES: usize = 500;
const LONGEST_PATH: usize = 200;
/// Tools fill these folders, at the top and at any depth.
const TOOLS_AT_TOP: &[&str] = &["target", "vendor", "packages", "venv", "walmask_sdk"];
const TOOLS_ANYWHERE: &[&str] = &["__pycache__", "node_modules"];
const DIRECTORY: OFlags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// Each file's text, by its path in the folder.
pub type Files = BTreeMap<String, String>;
/// The permission bits of files and of the folders that hold them, by path.
pub type Modes = BTreeMap<String, u32>;

#[derive(Default)]
pub struct Listing {
    pub files: Files,
    /// Links, and files that are not text or are too large. The editor never changes them.
    pub skipped: Vec<String>,
}

pub struct Folder {
    path: PathBuf,
    root: OwnedFd,
}

pub fn digest(text: &str) -> String {
    sha256(text.as_bytes())
}

/// The SHA-256 of what `sha256sum` prints for these files.
pub fn digest_of_all<'a>(files: impl IntoIterator<Item = (&'a String, &'a String)>) -> String {
    digest(&files.into_iter().map(|(path, text)| format!("{}  {path}\n", digest(text))).collect::<String>())
}

fn belongs_to_tools(path: &str) -> bool {
    path.split('/').next().is_some_and(|top| TOOLS_AT_TOP.contains(&top))
        || path.split('/').any(|name| name.starts_with('.') || TOOLS_ANYWHERE.contains(&name))
        || path.ends_with(".wasm")
}

/// The folders that hold `path`, innermost first.
pub fn folders_above(path: &str) -> impl Iterator<Item = &str> {
    path.rmatch_indices('/').map(|(slash, _)| &path[..slash])
}

pub fn check_path(path: &str) -> Result<()> {
    let is_odd =
        path.contains(|it: char| it.is_control() || it == '\\') || path.split('/').any(str::is_empty);
    if is_odd || path.len() > LONGEST_PATH || belongs_to_tools(path) {
        return Err(refusal(
            format!("{path:?} is not a path that the editor may write"),
            "give one inside the plugin's folder, such as `src/names.rs`, of up to 200 bytes, with no name that \
             starts with a dot, and outside the tools' folders",
        ));
    }
    Ok(())
}

/// Refuses files that could not be listed again once they are written.
pub fn check_size(files: &Files) -> Result<()> {
    if let Some((path, _)) = files.iter().find(|(_, text)| text.len() > LARGEST_FILE || text.contains('\0')) {
        let message = format!("`{path}` is larger than 1 MB, or has a NUL character");
        return Err(refusal(message, "shorten it, or write it with another editor"));
    }
    let is_within = files.len() <= MOST_FILES && files.values().map(String::len).sum::<usize>() <= MOST_BYTES;
    if is_within { Ok(()) } else { Err(too_much()) }
}

fn too_much() -> Diagnostic {
    refusal(
        "the editor takes up to 500 files and 8 MB of text in a plugin's folder",
        "move what is not the plugin's source elsewhere, or into a folder whose name starts with a dot",
    )
}

pub fn changed_on_disk(path: &str) -> Diagnostic {
    refusal(format!("`{path}` has changed on disk"), "look at it as it is now, then try again")
}

impl Folder {
    pub fn open(path: &Path) -> Result<Self> {
        let opened = path.canonicalize().and_then(|path| Ok((open(&path, DIRECTORY, Mode::empty())?, path)));
        let (root, path) = opened.map_err(|error| Diagnostic::io(Code::Usage, "open", path, &error))?;
        Ok(Self { path, root })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn list(&self) -> Result<Listing> {
        let (mut listing, mut folders) = (Listing::default(), vec![String::new()]);
        while let Some(prefix) = folders.pop() {
            let entries = fs::read_dir(self.path.join(&prefix));
            for entry in entries.map_err(|error| self.failed("list", &prefix, &error))?.flatten() {
                let path = format!("{prefix}{}", entry.file_name().to_string_lossy());
                if belongs_to_tools(&path) {
                    continue;
                }
                if entry.file_type().is_ok_and(|it| it.is_dir()) && entry.path().read_dir().is_ok() {
                    folders.extend(entry.file_name().to_str().map(|_| path + "/"));
                } else if let Ok(Some(text)) = self.read(&path) {
                    listing.files.insert(path, text);
                } else {
                    listing.skipped.push(path);
                }
                let bytes: usize = listing.files.values().map(String::len).sum();
                if listing.files.len().max(listing.skipped.len()) > MOST_FILES || bytes > MOST_BYTES {
                    return Err(too_much());
                }
            }
        }
        listing.skipped.sort();
        Ok(listing)
    }

    /// Gives `None` if there is no such file.
    pub fn read(&self, path: &str) -> Result<Option<String>> {
        check_path(path)?;
        let unfit = || {
            refusal(
                format!("`{path}` is not a text file of up to 1 MB, or is reached through a symbolic link"),
                "move it or the link out of the way, or use another name",
            )
        };
        // Without NONBLOCK, opening a named pipe would wait for a writer.
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let opened =
            self.parent(path, None).and_then(|(parent, name)| openat(parent, name, flags, Mode::empty()));
        let file = match opened {
            Ok(file) => File::from(file),
            Err(Errno::NOENT) => return Ok(None),
            Err(Errno::LOOP | Errno::NOTDIR) => return Err(unfit()),
            Err(error) => return Err(self.failed("read", path, &error.into())),
        };
        if !file.metadata().is_ok_and(|it| it.is_file() && it.len() <= LARGEST_FILE as u64) {
            return Err(unfit());
        }
        let mut bytes = Vec::new();
        let read = file.take(LARGEST_FILE as u64 + 1).read_to_end(&mut bytes);
        read.map_err(|error| self.failed("read", path, &error))?;
        let text = String::from_utf8(bytes).ok().filter(|it| it.len() <= LARGEST_FILE && !it.contains('\0'));
        text.map(Some).ok_or_else(unfit)
    }

    /// Leaves out a file that is not on disk.
    pub fn modes(&self, files: &Files) -> Modes {
        let paths = files.keys().flat_map(|path| folders_above(path).chain([path.as_str()]));
        let mode = |path: &str| {
            let metadata = self.path.join(path).symlink_metadata().ok().filter(|it| !it.is_symlink())?;
            Some((path.to_owned(), metadata.mode() & 0o777))
        };
        paths.filter_map(mode).collect()
    }

    /// The folder `path` and those in it, innermost first, if they hold nothing but some of `files`.
    pub fn folders_holding_only(&self, path: &str, files: &Files) -> Option<Vec<String>> {
        // This fails for a link, which `read_dir` would follow.
        self.parent(path, None)
            .and_then(|(parent, name)| openat(parent, name, DIRECTORY, Mode::empty()))
            .ok()?;
        let mut folders = Vec::new();
        for entry in fs::read_dir(self.path.join(path)).ok()? {
            let inner = format!("{path}/{}", entry.ok()?.file_name().to_str()?);
            if !files.contains_key(&inner) {
                check_path(&inner).ok()?;
                folders.extend(self.folders_holding_only(&inner, files)?);
            }
        }
        folders.push(path.to_owned());
        Some(folders)
    }

    /// Leaves alone a folder that is not empty, and whatever is not a folder.
    pub fn remove_if_empty(&self, path: &str) {
        let _ = self.parent(path, None).and_then(|(parent, name)| unlinkat(parent, name, AtFlags::REMOVEDIR));
    }

    /// Replaces a file in one step, if it still holds `before`. `None` is a file that does not exist.
    /// `modes` is for the file and the folders that it has to create.
    pub fn replace(
        &self,
        path: &str,
        before: Option<&str>,
        after: Option<&str>,
        modes: &Modes,
    ) -> Result<()> {
        let is_unchanged =
            || if self.read(path)?.as_deref() == before { Ok(()) } else { Err(changed_on_disk(path)) };
        let failed = |error: Errno| self.failed("write", path, &error.into());
        is_unchanged()?;
        if before == after {
            return Ok(());
        }
        let (parent, name) = self.parent(path, Some(modes)).map_err(failed)?;
        let Some(text) = after else { return unlinkat(parent, name, AtFlags::empty()).map_err(failed) };
        let partial = format!(".walmask-{}.part", unique_name()?);
        let present =
            statat(&parent, name, AtFlags::SYMLINK_NOFOLLOW).map(|it| Mode::from_raw_mode(it.st_mode));
        let mode = present.ok().or_else(|| mode_of(path, modes));
        let written = write_new(&parent, &partial, mode, text)
            .map_err(|error| self.failed("write", path, &error))
            // The sync was slow enough for another program to write meanwhile.
            .and_then(|()| is_unchanged())
            .and_then(|()| renameat(&parent, &partial, &parent, name).map_err(failed));
        written.inspect_err(|_| _ = unlinkat(&parent, &partial, AtFlags::empty()))
    }

    /// For a name that another program writes to, and that would follow a link.
    pub fn refuse_link(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = self.path.join(path);
        if path.is_symlink() {
            let message = format!(
                "{} is a symbolic link, and the editor writes only inside the folder",
                path.display()
            );
            return Err(refusal(message, "remove the link"));
        }
        Ok(())
    }

    /// With `create`, it makes the folders that are missing.
    fn parent<'p>(&self, path: &'p str, create: Option<&Modes>) -> rustix::io::Result<(OwnedFd, &'p str)> {
        let (folders, name) = path.rsplit_once('/').unwrap_or(("", path));
        let mut parent = openat(&self.root, ".", DIRECTORY, Mode::empty())?;
        for (folder, (end, _)) in folders.split_terminator('/').zip(path.match_indices('/')) {
            let mode = create.map(|modes| mode_of(&path[..end], modes).unwrap_or(Mode::from_raw_mode(0o777)));
            match mode.map(|mode| mkdirat(&parent, folder, mode | Mode::RWXU)) {
                Some(Err(error)) if error != Errno::EXIST => return Err(error),
                _ => parent = openat(&parent, folder, DIRECTORY, Mode::empty())?,
            }
        }
        Ok((parent, name))
    }

    fn failed(&self, action: &str, path: &str, error: &io::Error) -> Diagnostic {
        Diagnostic::io(Code::Usage, action, &self.path.join(path), error)
    }
}

fn mode_of(path: &str, modes: &Modes) -> Option<Mode> {
    modes.get(path).map(|mode| Mode::from_raw_mode((mode & 0o777) as RawMode))
}

/// Without a `mode`, the umask decides.
fn write_new(parent: &OwnedFd, name: &str, mode: Option<Mode>, text: &str) -> io::Result<()> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mut file = File::from(openat(parent, name, flags, mode.unwrap_or(Mode::from_raw_mode(0o666)))?);
    if let Some(mode) = mode {
        fchmod(&file, mode)?;
    }
    file.write_all(text.as_bytes())?;
    file.sync_data()
}
