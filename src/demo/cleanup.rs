//! Folders and processes that do not outlive this process, however it ends.

use std::ffi::OsStr;
use std::fs::Permissions;
use std::io::{self, PipeWriter};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};

const RUN_AT_END_OF_INPUT: &str = r#"trap '' HUP INT TERM; while read -r _; do :; done; "$@""#;

/// A command that runs once this value and all its leases are gone.
///
/// A shell waits for a pipe to close. Unlike a destructor, that also works for a static and after `kill -9`.
pub(super) struct Cleanup {
    pipe: Option<PipeWriter>,
    shell: Child,
}

impl Cleanup {
    /// `prepare` may give the command a user or a standard output.
    pub fn arm(words: &[&OsStr], prepare: impl FnOnce(&mut Command)) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", RUN_AT_END_OF_INPUT, "walmask-cleanup"]).args(words);
        shell.current_dir("/").process_group(0).stdin(reader).stdout(Stdio::null()).stderr(Stdio::null());
        prepare(&mut shell);
        Ok(Self { shell: shell.spawn()?, pipe: Some(writer) })
    }

    /// The cleanup waits for any process that has this as one of its standard streams.
    pub fn lease(&self) -> io::Result<Stdio> {
        self.pipe.as_ref().map_or_else(|| Ok(Stdio::null()), |pipe| Ok(pipe.try_clone()?.into()))
    }

    fn disarm(&mut self) {
        let _ = self.shell.kill();
    }
}

impl Drop for Cleanup {
    fn drop(&mut self) {
        self.pipe = None;
        let _ = self.shell.wait();
    }
}

/// A temporary folder that only its owner can enter.
pub struct Scratch {
    path: PathBuf,
    removal: Cleanup,
}

impl Scratch {
    pub fn new() -> io::Result<Self> {
        Self::inside(&std::env::temp_dir())
    }

    pub fn inside(parent: &Path) -> io::Result<Self> {
        let folder = (tempfile::Builder::new().prefix("walmask-"))
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(parent.canonicalize()?)?;
        let removal = Cleanup::arm(&["rm".as_ref(), "-rf".as_ref(), folder.path().as_ref()], |_| ())?;
        Ok(Self { path: folder.keep(), removal })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The folder stays while a process has this as one of its standard streams.
    pub(super) fn lease(&self) -> io::Result<Stdio> {
        self.removal.lease()
    }
}

/// A child process that is killed when this value goes.
pub struct Process {
    child: Child,
    killer: Cleanup,
}

impl Process {
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        // In a group of its own, it does not get the terminal's Ctrl-C, so its parent decides when it ends.
        let mut child = command.process_group(0).spawn()?;
        let id = child.id().to_string();
        match Cleanup::arm(&["kill", "-KILL", &id].map(OsStr::new), |_| ()) {
            Ok(killer) => Ok(Self { child, killer }),
            Err(error) => child.kill().and(child.wait()).and(Err(error)),
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Does nothing once the process has ended.
    pub fn signal(&mut self, signal: Signal) -> io::Result<()> {
        if self.status()?.is_none() {
            kill_process(Pid::from_child(&self.child), signal)?;
        }
        Ok(())
    }

    /// How it ended, if it has.
    pub fn status(&mut self) -> io::Result<Option<ExitStatus>> {
        let status = self.child.try_wait()?;
        if status.is_some() {
            // Its id is now free for another process.
            self.killer.disarm();
        }
        Ok(status)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.killer.disarm();
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
