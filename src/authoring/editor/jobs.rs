//! Builds, tests and typed rows, one job at a time. `plugin build` and `plugin test` run as child processes, so
//! that they can be stopped and their tools' output shown.

use std::collections::BTreeMap;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{env, fs, thread};

use serde::{Deserialize, Serialize};
use walmask_core::checksum::sha256;
use walmask_core::diagnostic::{Code, Diagnostic, Result};

use super::folder::{Files, Folder, digest, digest_of_all};
use super::problems::{self, Problem};
use super::process::{Ending, Runner, lock};
use super::typed_rows::{MaskedRow, TypedRows, workbench};
use super::{refusal, stopping};
use crate::authoring::build::program_in;
use crate::authoring::{Built, CASES_FILE, COMPONENT_FILE};

const TIME_LIMIT: Duration = Duration::from_secs(15 * 60);
/// As much as the main thread has, where `plugin test` runs a plugin.
const STACK: usize = 8 << 20;
const LOCK_FILE: &str = "Cargo.lock";
/// What a build writes to, following links.
const BUILD_OUTPUTS: &[&str] = &["target", LOCK_FILE, ".plugin.wasm.part", "__pycache__"];

#[derive(Deserialize)]
#[serde(tag = "task", rename_all = "lowercase")]
pub enum Task {
    Build,
    Test,
    Rows(TypedRows),
}

#[derive(Clone, Copy, Default, Serialize)]
#[serde(rename_all = "lowercase")]
enum Stage {
    #[default]
    Build,
    Test,
    Rows,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Outcome {
    Passed,
    Failed,
    Stopped,
}

#[derive(Clone, Default, Serialize)]
pub struct Report {
    id: u64,
    stage: Stage,
    /// `None` while it runs.
    outcome: Option<Outcome>,
    /// Of each file as the job began, since a problem's line holds only for that text.
    digests: BTreeMap<String, String>,
    problems: Vec<Problem>,
    output: String,
    rows: Vec<MaskedRow>,
}

#[derive(Clone, Serialize)]
pub struct Build {
    #[serde(skip)]
    code: String,
    pub sha256: String,
    masks: Vec<String>,
}

pub struct Jobs {
    folder: Arc<Folder>,
    /// Found at the start, since an upgrade may replace the binary later.
    walmask: PathBuf,
    latest: Mutex<Option<(Report, Arc<Runner>)>>,
    build: Mutex<Option<Build>>,
    is_closed: AtomicBool,
}

fn digest_without(files: &Files, left_out: &[&str]) -> String {
    digest_of_all(files.iter().filter(|(path, _)| !left_out.contains(&path.as_str())))
}

impl Jobs {
    pub fn new(folder: Arc<Folder>) -> Self {
        let walmask = env::current_exe().unwrap_or_else(|_| "walmask".into());
        Self { folder, walmask, latest: Mutex::default(), build: Mutex::default(), is_closed: false.into() }
    }

    pub fn report(&self) -> Option<Report> {
        let (report, runner) = lock(&self.latest).clone()?;
        Some(Report { output: problems::readable(&runner.output()), ..report })
    }

    /// The last build, if it was of this code.
    pub fn build_of(&self, files: &Files) -> Option<Build> {
        lock(&self.build).clone().filter(|build| build.code == digest_without(files, &[CASES_FILE]))
    }

    pub fn stop(&self) {
        lock(&self.latest).iter().for_each(|(_, runner)| runner.stop());
    }

    /// Ends the job that runs, and lets no other start.
    pub fn close(&self) {
        self.is_closed.store(true, Ordering::SeqCst);
        self.stop();
    }

    /// Gives the job's id.
    pub fn start(self: &Arc<Self>, task: Task) -> Result<u64> {
        if let Task::Rows(rows) = &task {
            rows.check_size()?;
        }
        BUILD_OUTPUTS.iter().try_for_each(|name| self.folder.refuse_link(name))?;
        let files = self.folder.list()?.files;
        let mut latest = lock(&self.latest);
        // Read under the lock, so that `close` either refuses this job or finds it.
        if self.is_closed.load(Ordering::SeqCst) {
            return Err(stopping());
        }
        if latest.as_ref().is_some_and(|(report, _)| report.outcome.is_none()) {
            return Err(refusal("a build or a test is still running", "wait for it, or stop it"));
        }
        let id = latest.as_ref().map_or(1, |(report, _)| report.id + 1);
        let digests = files.iter().map(|(path, text)| (path.clone(), digest(text))).collect();
        let runner = Arc::new(Runner::default());
        let (jobs, its_runner) = (self.clone(), runner.clone());
        let thread = thread::Builder::new().name("job".to_owned()).stack_size(STACK);
        thread.spawn(move || jobs.run(&task, &files, &its_runner)).map_err(|error| {
            Diagnostic::error(
                Code::Internal,
                format!("cannot start: {error}"),
                "check this process's resource limits",
            )
        })?;
        *latest = Some((Report { id, digests, ..Report::default() }, runner));
        Ok(id)
    }

    fn run(&self, task: &Task, files: &Files, runner: &Runner) {
        let result = panic::catch_unwind(AssertUnwindSafe(|| self.perform(task, files, runner)));
        let result = result.unwrap_or_else(|_| {
            Err(Diagnostic::error(Code::Internal, "walmask has a bug", "please report it"))
        });
        let mut problems = problems::find(&runner.output(), |path| own_file(path, self.folder.path(), files));
        let outcome = result.unwrap_or_else(|problem| {
            problems.insert(0, problem.into());
            Outcome::Failed
        });
        self.update(|report| (report.outcome, report.problems) = (Some(outcome), problems));
    }

    fn perform(&self, task: &Task, files: &Files, runner: &Runner) -> Result<Outcome> {
        if matches!(task, Task::Build) || !self.is_built(files) {
            let outcome = self.build(files, runner)?;
            if outcome != Outcome::Passed {
                return Ok(outcome);
            }
        }
        match task {
            Task::Build => Ok(Outcome::Passed),
            Task::Test => {
                self.update(|report| report.stage = Stage::Test);
                self.command("test", runner)
            }
            Task::Rows(typed) => {
                self.update(|report| report.stage = Stage::Rows);
                let rows = typed.mask(self.folder.path(), || runner.is_stopped())?;
                let outcome =
                    if rows.iter().any(MaskedRow::has_failed) { Outcome::Failed } else { Outcome::Passed };
                self.update(|report| report.rows = rows);
                Ok(if runner.is_stopped() { Outcome::Stopped } else { outcome })
            }
        }
    }

    fn is_built(&self, files: &Files) -> bool {
        self.build_of(files).is_some_and(|build| self.checksum().is_ok_and(|it| it == build.sha256))
            && Built::find(self.folder.path()).is_ok_and(|built| built.outdated.is_none())
    }

    fn build(&self, before: &Files, runner: &Runner) -> Result<Outcome> {
        let outcome = self.command("build", runner)?;
        // Cargo may have written its lock file, which is no change of the author's.
        if let Ok(Some(text)) = self.folder.read(LOCK_FILE) {
            self.update(|report| _ = report.digests.insert(LOCK_FILE.to_owned(), digest(&text)));
        }
        if outcome == Outcome::Passed {
            let (sha256, after) = (self.checksum()?, self.folder.list()?.files);
            let masks =
                workbench(self.folder.path())?.plugin.masks.iter().map(|it| it.name.clone()).collect();
            // If the code changed meanwhile, it is unknown which text was compiled.
            let [was, is] = [before, &after].map(|files| digest_without(files, &[CASES_FILE, LOCK_FILE]));
            let code = digest_without(&after, &[CASES_FILE]);
            *lock(&self.build) = (was == is).then_some(Build { code, sha256, masks });
        }
        Ok(outcome)
    }

    fn checksum(&self) -> Result<String> {
        let path = self.folder.path().join(COMPONENT_FILE);
        fs::read(&path)
            .map(|it| sha256(&it))
            .map_err(|error| Diagnostic::io(Code::PluginBuild, "read", &path, &error))
    }

    fn command(&self, name: &str, runner: &Runner) -> Result<Outcome> {
        let mut command = Command::new(&self.walmask);
        command.args(["--log-format", "json", "plugin", name]).current_dir(self.folder.path());
        command.env("CARGO_TERM_COLOR", "never");
        // These paths are relative to where the editor was started.
        for variable in ["CARGO", "RUSTC", "WALMASK_COMPONENTIZE_PY"] {
            command.envs(program_in(variable).map(|program| (variable, program)));
        }
        match runner.run(command, String::new(), TIME_LIMIT) {
            Ok(Ending::Succeeded) => Ok(Outcome::Passed),
            Ok(Ending::Failed) => Ok(Outcome::Failed),
            Ok(Ending::Stopped) => Ok(Outcome::Stopped),
            Ok(Ending::Overdue) => Err(refusal(
                format!("`plugin {name}` took longer than 15 minutes"),
                format!("run `walmask plugin {name}` in a terminal, where it has no limit"),
            )),
            Err(error) => Err(Diagnostic::io(Code::PluginBuild, "run", &self.walmask, &error)),
        }
    }

    fn update(&self, change: impl FnOnce(&mut Report)) {
        if let Some((report, _)) = &mut *lock(&self.latest) {
            change(report);
        }
    }
}

/// Cargo names a file from its workspace's root, which may be above the folder. componentize-py mounts the folder
/// under a number.
fn own_file(path: &str, folder: &Path, files: &Files) -> Option<String> {
    let mounted =
        path.strip_prefix('/').and_then(|it| it.split_once('/')).filter(|(top, _)| top.parse::<u8>().is_ok());
    let path = mounted.map_or(path, |(_, rest)| rest);
    let inside = |root: &Path| Some(root.join(path).strip_prefix(folder).ok()?.to_str()?.to_owned());
    folder.ancestors().filter_map(inside).find(|path| files.contains_key(path))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_job_starts_once_the_editor_is_stopping() {
        let folder = tempfile::tempdir().unwrap();
        let jobs = Arc::new(Jobs::new(Arc::new(Folder::open(folder.path()).unwrap())));
        jobs.close();
        assert!(jobs.start(Task::Build).is_err_and(|it| it.message == stopping().message));
    }
}
