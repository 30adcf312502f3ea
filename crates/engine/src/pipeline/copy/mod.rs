//! `copy`: one masked copy from one snapshot, with no slot.

mod audience_copy;
mod copy_sink;
mod delivered_rows;
mod digest_budget;
mod gaps;
mod job;
mod keys;
mod passes;
mod removal;
mod selection;
mod shard_coordination;

use job::CopyJob;
pub use job::CopyOptions;
use tokio::time::Instant;
use walmask_core::diagnostic::{Code, Diagnostic, Failure};
use walmask_io::failpoint::{self, Timer};
use walmask_sink::CopyRole;

use super::outcome::{Halt, Outcome};
use super::retry::{Attempts, FIRST_CONNECTION_TIMEOUT, Retry, retry};
use crate::audience::Masking;
use crate::config::Config;
use crate::state::{AuditTrail, Build, Command, Printed, ShownColumns};

/// Makes the copy, and tries again after a transient fault as often as `[copy] retries` allows.
pub async fn run(config: &Config, options: CopyOptions) -> Outcome {
    let mut job = match CopyJob::new(config, options) {
        Ok(job) => job,
        Err(failure) => return Outcome { receipt: None, result: Err(failure) },
    };

    // A shard does not have the state's lock. Its leader's lines stand for it.
    let trail = (!matches!(options.role, CopyRole::Shard(_))).then(|| AuditTrail::of(&config.state()));
    let open_run = trail.map(|it| it.start(Command::Copy, Build::of_files(config), options.accept_change));
    let stop = job.stop.clone();
    let mut attempts = CopyAttempts { job: &mut job, launched: Instant::now(), retries: config.copy.retries };
    let result = retry(&mut attempts, &stop).await.map_err(|halt| match halt {
        Halt::Failed(failure) => failure,
        Halt::Stop => stopped(),
    });
    for Masking { config, .. } in job.audiences.iter() {
        let state = config.state();
        match &result {
            Ok(()) => drop(state.remove::<ShownColumns>()),
            Err(Failure(problems)) if state.has_accepted() => {
                ShownColumns::add(config, problems, Printed::All);
            }
            Err(_) => {}
        }
    }
    open_run.into_iter().for_each(|it| it.end(job.receipt.as_ref(), &result, false));
    Outcome { receipt: job.receipt, result }
}

struct CopyAttempts<'a, 'c> {
    job: &'a mut CopyJob<'c>,
    launched: Instant,
    retries: u32,
}

impl Attempts for CopyAttempts<'_, '_> {
    type Output = ();

    async fn attempt(&mut self) -> Result<(), Halt> {
        self.job.attempt().await
    }

    fn after_failure(&mut self, failure: &Failure) -> Result<Retry, Failure> {
        // Nobody is there to free a disk or to alter a table, as someone is for `run`.
        let may_pass = |error: &Diagnostic| {
            error.code.is_transient() && !matches!(error.code, Code::DiskFull | Code::TargetSchema)
        };
        let patience = failpoint::shorten(Timer::FirstConnection, FIRST_CONNECTION_TIMEOUT);
        let never_began = !self.job.has_begun && self.launched.elapsed() > patience;
        if self.retries == 0 || never_began || self.job.has_announced || !failure.errors().all(may_pass) {
            return Ok(Retry::Never);
        }
        self.retries -= 1;
        Ok(Retry::Later)
    }
}

fn stopped() -> Failure {
    Diagnostic::error(Code::CopyStopped, "a signal stopped the copy before its end", "run it again").into()
}
