//! Running a program that prints a key or a password. Nothing that it prints is ever shown.

use std::io::{self, ErrorKind, Read};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{self, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use rustix::process::{Pid, Signal, kill_process_group};
use walmask_core::diagnostic::{Code, Diagnostic, Place};
use zeroize::Zeroizing;

use crate::failpoint::{self, Timer};
use crate::secret_file::decode;

/// How often to call [`RunningCommand::poll`].
pub const POLL: Duration = Duration::from_millis(5);
const TIME_LIMIT: Duration = Duration::from_secs(30);
/// Postgres takes a password of less than 64 KB.
const LONGEST_OUTPUT: usize = 60 << 10;

/// It has no `Debug`, since an argument may be a secret too.
#[derive(Clone)]
pub struct SecretCommand {
    /// The config's key, which errors name in place of the program.
    pub setting: &'static str,
    pub place: Place,
    pub program: Zeroizing<String>,
    pub arguments: Vec<Zeroizing<String>>,
    /// Where it runs, and what a program's relative path starts from.
    pub folder: PathBuf,
}

#[derive(Debug)]
pub enum CommandError {
    NotStarted(io::Error),
    Unreadable(io::Error),
    Failed(ExitStatus),
    TimedOut,
    TooLong,
    Empty,
    NotText,
}

/// If it is dropped before its end, it is killed with all that it has started.
pub struct RunningCommand {
    child: Child,
    /// It never grows, which would leave a copy behind.
    output: Zeroizing<Vec<u8>>,
    length: usize,
    deadline: Instant,
}

impl SecretCommand {
    /// `variables` are added to this process's own.
    pub fn start(&self, variables: &[(&str, &str)]) -> Result<RunningCommand, CommandError> {
        self.spawn(variables).map_err(CommandError::NotStarted)
    }

    fn spawn(&self, variables: &[(&str, &str)]) -> io::Result<RunningCommand> {
        let folder = path::absolute(self.folder.join("."))?;
        let program = self.program.as_str();
        let child = Command::new(if program.contains('/') { folder.join(program) } else { program.into() })
            .args(self.arguments.iter().map(|argument| argument.as_str()))
            .envs(variables.iter().copied())
            .current_dir(folder)
            .process_group(0)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        let deadline = Instant::now() + failpoint::shorten(Timer::Stall, TIME_LIMIT);
        let running =
            RunningCommand { child, output: vec![0; LONGEST_OUTPUT + 1].into(), length: 0, deadline };
        running.child.stdout.iter().try_for_each(|pipe| rustix::io::ioctl_fionbio(pipe, true))?;
        Ok(running)
    }

    /// Blocks until it ends.
    pub fn run(&self) -> Result<Zeroizing<String>, CommandError> {
        let mut running = self.start(&[])?;
        loop {
            match running.poll()? {
                Some(secret) => return Ok(secret),
                None => thread::sleep(POLL),
            }
        }
    }

    pub fn diagnose(&self, code: Code, error: &CommandError) -> Diagnostic {
        let remedy = match error {
            CommandError::NotStarted(_) if self.program.contains(char::is_whitespace) => {
                "no shell reads it, so write the program and each argument as an item of its own"
            }
            CommandError::NotStarted(_) => {
                "give a program that is on PATH, or the path of an executable file"
            }
            CommandError::Unreadable(_) | CommandError::Failed(_) => {
                "run it yourself as walmask's user to see why; its output may hold a secret, so walmask shows none"
            }
            CommandError::TimedOut => "check what it waits for; it has no terminal to ask at",
            CommandError::TooLong | CommandError::Empty | CommandError::NotText => {
                "have it print the secret, and nothing else, on standard output"
            }
        };
        Diagnostic::error(code, format!("`{}` {error}", self.setting), remedy).at(&self.place)
    }
}

impl RunningCommand {
    /// Gives the output, without its trailing line breaks, once the program has ended well. It never blocks.
    pub fn poll(&mut self) -> Result<Option<Zeroizing<String>>, CommandError> {
        // An agent that it has started may keep the pipe open, so the end is its exit.
        let status = self.child.try_wait().map_err(CommandError::Unreadable)?;
        self.read()?;
        match status {
            None if Instant::now() > self.deadline => Err(CommandError::TimedOut),
            None => Ok(None),
            Some(status) if status.success() => self.secret().map(Some),
            Some(status) => Err(CommandError::Failed(status)),
        }
    }

    fn read(&mut self) -> Result<(), CommandError> {
        let Some(pipe) = &mut self.child.stdout else { return Ok(()) };
        while self.length <= LONGEST_OUTPUT {
            match pipe.read(&mut self.output[self.length..]) {
                Ok(0) => return Ok(()),
                Ok(length) => self.length += length,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                Err(error) => return Err(CommandError::Unreadable(error)),
            }
        }
        Err(CommandError::TooLong)
    }

    fn secret(&self) -> Result<Zeroizing<String>, CommandError> {
        let text = decode(&self.output[..self.length]).filter(|text| !text.contains('\0'));
        match text.ok_or(CommandError::NotText)?.trim_end_matches(['\n', '\r']) {
            "" => Err(CommandError::Empty),
            secret => Ok(secret.to_owned().into()),
        }
    }
}

impl Drop for RunningCommand {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            // It may have left its group.
            let _ = self.child.kill().and_then(|()| self.child.wait());
        }
    }
}

/// Completes a sentence about the command.
impl fmt::Display for CommandError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotStarted(error) => write!(f, "cannot be started: {error}"),
            Self::Unreadable(error) => write!(f, "cannot be read from: {error}"),
            Self::Failed(status) => match status.code() {
                Some(code) => write!(f, "exited with status {code}"),
                None => write!(f, "was ended by signal {}", status.signal().unwrap_or_default()),
            },
            Self::TimedOut => write!(f, "did not end within {} s", TIME_LIMIT.as_secs()),
            Self::TooLong => write!(f, "printed more than {} KB", LONGEST_OUTPUT >> 10),
            Self::Empty => f.write_str("printed nothing"),
            Self::NotText => f.write_str("printed something that is not text"),
        }
    }
}
