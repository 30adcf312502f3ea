//! The binary, while it runs and when it has ended.

use std::ffi::OsStr;
use std::fmt;
use std::fs::{self, File, OpenOptions};
use std::io::{Seek, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::process::Signal;
use walmask::demo::cleanup::{Process, Scratch};
use walmask::demo::scrape::{self, Metrics, Response};

use super::wait_for;

static PROCESSES: AtomicUsize = AtomicUsize::new(0);

/// The binary, with none of the developer's settings and with a compile cache that tests share.
pub fn walmask(arguments: &[&str]) -> Command {
    let inherited = ["PATH", "TMPDIR", "WALMASK_PG_BIN", "LD_LIBRARY_PATH", "LLVM_PROFILE_FILE"];
    let mut command = Command::new(env!("CARGO_BIN_EXE_walmask"));
    command.args(arguments).stdin(Stdio::null()).env_clear();
    command.envs(std::env::vars_os().filter(|(name, _)| inherited.iter().any(|wanted| name == wanted)));
    command.env("XDG_CACHE_HOME", Path::new(env!("CARGO_TARGET_TMPDIR")).join("cache"));
    // Without these it would find the developer's `~/.pgpass`, `~/.postgresql` and service files.
    let nowhere = Path::new(env!("CARGO_TARGET_TMPDIR")).join("no-home");
    command.env("HOME", &nowhere).env("PGSYSCONFDIR", &nowhere);
    // Building a plugin still needs the toolchain.
    for (name, usual) in [("CARGO_HOME", ".cargo"), ("RUSTUP_HOME", ".rustup")] {
        let folder =
            std::env::var_os(name).map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(usual)));
        command.envs(folder.map(|folder| (name, folder)));
    }
    command
}

/// The variables that a command was given, for another command to have too.
pub fn environment_of(command: &Command) -> impl Iterator<Item = (&OsStr, &OsStr)> {
    command.get_envs().filter_map(|(name, value)| Some((name, value?)))
}

/// A command that is killed when this value goes. If the test is failing, its log is shown.
pub struct Running {
    process: Mutex<Process>,
    /// Its output is kept in files with this name and an extension.
    capture: PathBuf,
    own_folder: Option<Scratch>,
}

impl Running {
    /// For a command that needs no lab.
    pub fn start(command: &mut Command) -> Self {
        let folder = Scratch::new().unwrap();
        let mut running = Self::start_in(folder.path(), command);
        running.own_folder = Some(folder);
        running
    }

    /// Like [`Self::start`], with this as standard input.
    pub fn with_input(command: &mut Command, input: impl AsRef<[u8]>) -> Self {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(input.as_ref()).and_then(|()| file.rewind()).unwrap();
        Self::start(command.stdin(file))
    }

    pub(super) fn start_in(folder: &Path, command: &mut Command) -> Self {
        let capture = folder.join(PROCESSES.fetch_add(1, Ordering::Relaxed).to_string());
        let create = |extension| File::create(capture.with_extension(extension)).unwrap();
        let process = Process::spawn(command.stdout(create("stdout")).stderr(create("stderr"))).unwrap();
        Self { process: Mutex::new(process), capture, own_folder: None }
    }

    pub fn stdout(&self) -> String {
        self.captured("stdout")
    }

    pub fn log(&self) -> String {
        self.captured("stderr")
    }

    /// Polls until `probe` finds something, and fails at once if the process has ended without it.
    #[track_caller]
    pub fn wait_for<T>(&self, what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
        let result = wait_for(what, || {
            let ended = self.status();
            probe().map(Ok).or(ended.map(Err))
        });
        match result {
            Ok(found) => found,
            Err(status) => panic!("walmask ended ({status}) during the wait for {what}"),
        }
    }

    #[track_caller]
    pub fn wait_until(&self, what: &str, mut holds: impl FnMut() -> bool) {
        self.wait_for(what, || holds().then_some(()));
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        self.wait_until(&format!("`{text}` in the log"), || self.log().contains(text));
    }

    #[track_caller]
    pub fn address(&self) -> SocketAddr {
        self.wait_for("the HTTP address", || scrape::announced_address(&self.log()))
    }

    /// The answer is kept with the output, so that it is searched for leaks too.
    #[track_caller]
    pub fn get(&self, path: &str) -> Response {
        let response = scrape::get(self.address(), path).unwrap();
        let mut kept = OpenOptions::new().create(true).append(true).open(self.capture.with_extension("http"));
        kept.as_mut().unwrap().write_all(response.body.as_bytes()).unwrap();
        response
    }

    #[track_caller]
    pub fn metrics(&self) -> Metrics {
        let response = self.get("/metrics");
        assert_eq!(response.status, 200);
        Metrics(response.body)
    }

    /// Its resident memory now, which is 0 once it has ended. Linux's `ps` is too slow to poll.
    #[cfg(target_os = "linux")]
    pub fn megabytes(&self) -> u64 {
        let id = self.process.lock().unwrap().id();
        let status = fs::read_to_string(format!("/proc/{id}/status")).unwrap_or_default();
        let kilobytes = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"));
        kilobytes.map_or(0, |kilobytes| kilobytes.trim().parse::<u64>().unwrap() / 1024)
    }

    #[cfg(not(target_os = "linux"))]
    pub fn megabytes(&self) -> u64 {
        let id = self.process.lock().unwrap().id().to_string();
        let kilobytes = Command::new("ps").args(["-o", "rss=", "-p", &id]).output().unwrap().stdout;
        String::from_utf8(kilobytes).unwrap().trim().parse::<u64>().unwrap_or(0) / 1024
    }

    /// How often a text is in the main thread's heap, freed parts included.
    #[cfg(target_os = "linux")]
    pub fn copies_on_the_heap(&self, text: &str) -> usize {
        use std::os::unix::fs::FileExt;
        let id = self.process.lock().unwrap().id();
        let maps = fs::read_to_string(format!("/proc/{id}/maps")).unwrap();
        let memory = File::open(format!("/proc/{id}/mem")).unwrap();
        let count = |line: &str| {
            let mut bounds = line.split(['-', ' ']).map(|hex| u64::from_str_radix(hex, 16).unwrap());
            let (start, end) = (bounds.next().unwrap(), bounds.next().unwrap());
            let mut heap = vec![0; (end - start) as usize];
            // The heap may have shrunk since it was listed.
            let length = memory.read_at(&mut heap, start).unwrap_or(0);
            memchr::memmem::find_iter(&heap[..length], text).count()
        };
        maps.lines().filter(|line| line.ends_with("[heap]")).map(count).sum()
    }

    pub fn signal(&self, signal: Signal) {
        self.process.lock().unwrap().signal(signal).unwrap();
    }

    /// Sends SIGTERM, on which it must exit 0.
    #[track_caller]
    pub fn stop(self) -> Outcome {
        self.signal(Signal::TERM);
        self.wait().succeeded()
    }

    /// `kill -9`, on a process that must still be running.
    #[track_caller]
    pub fn kill(self) {
        self.signal(Signal::KILL);
        let outcome = self.wait();
        assert_eq!(outcome.status.code(), None, "it had already ended: {outcome}");
    }

    #[track_caller]
    pub fn wait(self) -> Outcome {
        let status = wait_for("walmask to end", || self.status());
        let outcome = Outcome { status, stdout: self.stdout(), stderr: self.log() };
        let bug = outcome.stderr.lines().find(|line| line.contains("error[internal]"));
        assert_eq!(bug, None, "walmask has a bug");
        outcome
    }

    /// `None` while it runs.
    pub fn status(&self) -> Option<ExitStatus> {
        self.process.lock().unwrap().status().unwrap()
    }

    fn captured(&self, extension: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.capture.with_extension(extension)).unwrap_or_default()).into()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- walmask's log ---\n{}", tail(&self.log()));
        }
    }
}

pub struct Outcome {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn succeeded(self) -> Self {
        self.exited(0)
    }

    /// Asserts exit status 1, and an error with this code.
    #[track_caller]
    pub fn failed(self, code: &str) -> Self {
        self.exited(1).explains(code)
    }

    /// Asserts exit status 2, and an error with this code.
    #[track_caller]
    pub fn refused(self, code: &str) -> Self {
        self.exited(2).explains(code)
    }

    #[track_caller]
    pub fn exited(self, status: i32) -> Self {
        assert_eq!(self.status.code(), Some(status), "{self}");
        self
    }

    /// Asserts that either stream has this text.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.mentions(text), "expected `{text}`: {self}");
        self
    }

    #[track_caller]
    pub fn never_says(self, text: &str) -> Self {
        assert!(!self.mentions(text), "did not expect `{text}`: {self}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self}"))
    }

    /// Asserts an error with this code, followed by its remedy.
    #[track_caller]
    fn explains(self, code: &str) -> Self {
        let heading = format!("error[{code}]");
        let has_remedy =
            |stream: &String| stream.split_once(&heading).is_some_and(|(_, rest)| rest.contains("  = "));
        assert!([&self.stdout, &self.stderr].into_iter().any(has_remedy), "expected {heading}: {self}");
        self
    }

    fn mentions(&self, text: &str) -> bool {
        self.stdout.contains(text) || self.stderr.contains(text)
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}\n--- stdout ---\n{}\n--- stderr ---\n{}",
            self.status,
            tail(&self.stdout),
            tail(&self.stderr)
        )
    }
}

fn tail(text: &str) -> &str {
    const LINES: usize = 60;
    text.rmatch_indices('\n').nth(LINES).map_or(text, |(index, _)| &text[index + 1..])
}
