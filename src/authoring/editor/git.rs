//! The editor's own git repository. It has no work tree and no index, and takes none of the author's settings, so
//! it cannot disturb a repository that the plugin lies in.

use std::fs::{DirBuilder, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::{env, fs, thread};

use walmask_core::checksum::unique_name;
use walmask_core::diagnostic::{Code, Diagnostic, Result};

use super::folder::{Files, Folder};

const HOME: &str = ".walmask";
/// `git clean` spares a folder that has a `.git`.
const REPOSITORY: &str = ".walmask/versions/.git";
const BRANCH: &str = "refs/heads/versions";
const CONFIG: &str = "[core]\n\trepositoryformatversion = 0\n\tbare = true\n";
/// The versions hold copies of files that only their owner may read.
const PRIVATE: u32 = 0o700;

pub struct Commit {
    pub id: String,
    /// In seconds since 1970.
    pub time: u64,
    pub message: String,
}

pub struct Repository {
    folder: Arc<Folder>,
    path: PathBuf,
}

impl Repository {
    pub fn open(folder: Arc<Folder>) -> Result<Self> {
        let repository = Self { path: folder.path().join(REPOSITORY), folder };
        repository.run(&["--version"], b"")?;
        repository.prepare()?;
        Ok(repository)
    }

    /// Oldest first.
    pub fn log(&self) -> Result<Vec<Commit>> {
        if !self.path.exists() {
            return Ok(Vec::new());
        }
        let log = self
            .run(&["log", "-z", "--reverse", "--format=%H %ct %B", "--ignore-missing", BRANCH, "--"], b"")?;
        let commit = |record: &str| {
            let (id, rest) = record.split_once(' ')?;
            let (time, message) = rest.split_once(' ')?;
            Some(Commit { id: id.to_owned(), time: time.parse().ok()?, message: message.to_owned() })
        };
        Ok(String::from_utf8_lossy(&log).split('\0').filter_map(commit).collect())
    }

    /// Fails if the branch has moved on from `parent`, as under a second editor.
    pub fn commit(&self, parent: Option<&str>, message: &str, files: &Files) -> Result<()> {
        self.prepare()?;
        let data = |text: &str| format!("data {}\n{text}\n", text.len());
        let mut script = format!("commit {BRANCH}\ncommitter walmask plugin edit <> now\n{}", data(message));
        script.extend(parent.map(|parent| format!("from {parent}\n")));
        script += "deleteall\n";
        for (path, text) in files {
            script += &format!("M 100644 inline \"{}\"\n{}", path.replace('"', "\\\""), data(text));
        }
        script += "done\n";
        self.run(&["fast-import", "--quiet", "--done", "--date-format=now"], script.as_bytes()).map(drop)
    }

    pub fn files(&self, commit: &Commit) -> Result<Files> {
        let tree =
            String::from_utf8_lossy(&self.run(&["ls-tree", "-r", "-z", &commit.id], b"")?).into_owned();
        let entries = tree.split('\0').filter_map(|entry| {
            let (about, path) = entry.split_once('\t')?;
            Some((about.rsplit(' ').next()?, path))
        });
        let wanted: String = entries.clone().map(|(blob, _)| format!("{blob}\n")).collect();
        let blobs = self.run(&["cat-file", "--batch=%(objectsize)"], wanted.as_bytes())?;
        let mut rest = str::from_utf8(&blobs).unwrap_or_default();
        let files = entries.map(|(_, path)| {
            let (size, after) = rest.split_once('\n')?;
            let (text, after) = after.split_at_checked(size.parse().ok()?)?;
            rest = after.strip_prefix('\n')?;
            Some((path.to_owned(), text.to_owned()))
        });
        files.collect::<Option<_>>().ok_or_else(|| self.damaged("a file is missing, or is not text"))
    }

    /// Runs before each write, since the author may have removed the repository meanwhile.
    fn prepare(&self) -> Result<()> {
        let home = self.folder.path().join(HOME);
        self.refuse_links(&home)?;
        if self.path.join("commondir").exists() {
            let message =
                format!("{} has a `commondir` file, which makes git write elsewhere", self.path.display());
            let remedy = format!("move {} away to begin a new history", home.display());
            return Err(Diagnostic::error(Code::StateUnusable, message, remedy));
        }
        let made = DirBuilder::new().recursive(true).mode(PRIVATE).create(&self.path);
        made.and_then(|()| fs::set_permissions(&home, Permissions::from_mode(PRIVATE)))
            .map_err(|error| Diagnostic::io(Code::StateUnusable, "write", &home, &error))?;
        // This hides the folder from the author's `git status` and `git add`.
        overwrite(&home.join(".gitignore"), "*\n")?;
        // A config that came with the folder could name programs for git to run.
        overwrite(&self.path.join("config"), CONFIG)?;
        if !self.path.join("HEAD").exists() {
            self.run(&["init", "--quiet", "--bare", "--template="], b"")?;
            self.run(&["symbolic-ref", "HEAD", BRANCH], b"")?;
        }
        Ok(())
    }

    fn refuse_links(&self, path: &Path) -> Result<()> {
        self.folder.refuse_link(path)?;
        path.read_dir().into_iter().flatten().flatten().try_for_each(|entry| self.refuse_links(&entry.path()))
    }

    fn run(&self, arguments: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        let mut git = Command::new("git");
        // A variable such as GIT_INDEX_FILE or GIT_OBJECT_DIRECTORY would point at the author's repository.
        git.env_clear().envs(env::var_os("PATH").map(|path| ("PATH", path)));
        git.env("GIT_DIR", &self.path).env("GIT_CONFIG_NOSYSTEM", "1").current_dir(self.folder.path());
        git.args(["-c", "core.hooksPath=/dev/null"]).args(arguments);
        let output = git.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let output = output.and_then(|mut child| {
            let mut stdin = child.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?;
            thread::scope(|scope| {
                scope.spawn(move || stdin.write_all(input));
                child.wait_with_output()
            })
        });
        let output = output.map_err(|error| {
            let message = format!("the editor keeps versions with `git`, which does not run: {error}");
            Diagnostic::error(Code::PluginToolchain, message, "install git, and have it on the PATH")
        })?;
        if output.status.success() {
            return Ok(output.stdout);
        }
        Err(self.damaged(String::from_utf8_lossy(&output.stderr).trim()))
    }

    fn damaged(&self, why: &str) -> Diagnostic {
        let home = self.folder.path().join(HOME);
        Diagnostic::error(
            Code::StateUnusable,
            format!("git cannot use the plugin's versions: {why}"),
            format!("try again, or move {} away to begin a new history", home.display()),
        )
    }
}

/// In one step, since a second editor's git may be reading the file.
fn overwrite(path: &Path, text: &str) -> Result<()> {
    let partial = path.with_extension(unique_name()?);
    fs::write(&partial, text).and_then(|()| fs::rename(&partial, path)).map_err(|error| {
        let _ = fs::remove_file(&partial);
        Diagnostic::io(Code::StateUnusable, "write", path, &error)
    })
}
