//! `copy`: one masked copy from one snapshot, with no slot.

mod bookmark;
mod deliver;
mod gaps;
mod increments;
mod keys;
mod lent;
mod needs;
mod passes;
mod plan;
mod removal;
mod rendezvous;
mod selection;

use std::collections::HashSet;
use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::{FIRST_BACKOFF, Halt, LONGEST_BACKOFF, Outcome, PATIENCE_AT_START, internal, listen_for_signals};
use crate::checksum::unique_name;
use crate::config::Config;
use crate::diagnostic::{Code, Diagnostic, Failure};
use crate::failpoint::{self, Timer};
use crate::mask::{Access, Library, Mappings};
use crate::observe::Metrics;
use crate::sink::{Ledger, Role};
use crate::state::{Receipt, StateDir};

#[derive(Clone, Copy)]
pub struct CopyOptions {
    pub role: Role,
    pub accept_change: bool,
    /// Whether to go without the high marks of incremental tables.
    pub full: bool,
    /// How long a leader and its shards wait for each other.
    pub patience: Duration,
}

/// What lasts from one attempt to the next.
struct Job<'a> {
    config: &'a Config,
    options: CopyOptions,
    library: Library,
    state: StateDir,
    metrics: Arc<Metrics>,
    stop: watch::Receiver<bool>,
    /// Committed with the rows, so that a later attempt knows a sink that has them, even if the answer was lost.
    epoch: String,
    /// `None` until rows may have moved.
    receipt: Option<Receipt>,
    /// Shards do their part once, so a leader that has called them cannot take another snapshot.
    has_called_shards: bool,
    logged: HashSet<Diagnostic>,
    _lock: Option<File>,
}

pub async fn copy(config: &Config, options: CopyOptions) -> Outcome {
    let mut job = match Job::new(config, options) {
        Ok(job) => job,
        Err(failure) => return Outcome { receipt: None, result: Err(failure) },
    };
    let result = job.supervise().await;
    Outcome { receipt: job.receipt, result }
}

impl<'a> Job<'a> {
    fn new(config: &'a Config, options: CopyOptions) -> Result<Self, Failure> {
        if options.role != Role::Alone {
            config.refuse_guarantees_for_shards()?;
        }
        let (state, (stop, _)) = (StateDir::new(&config.state_dir), listen_for_signals()?);
        let lock = (!matches!(options.role, Role::Shard(_))).then(|| state.lock()).transpose()?;
        let library = Library::load(config.keyring.clone()?, &config.rulebook.plugins, &config.state_dir)?;
        Ok(Self {
            library: library.with_mappings(Mappings::new(Some(state.clone()), Access::Write)),
            config,
            options,
            state,
            metrics: Arc::default(),
            stop,
            epoch: format!("{}{}", Ledger::COPY_EPOCH, unique_name()?),
            receipt: None,
            has_called_shards: false,
            logged: HashSet::new(),
            _lock: lock,
        })
    }

    async fn supervise(&mut self) -> Result<(), Failure> {
        let (launched, mut backoff, mut retries) = (Instant::now(), FIRST_BACKOFF, self.config.copy.retries);
        loop {
            let failure = match self.attempt().await {
                Ok(()) => return Ok(()),
                Err(Halt::Failed(failure)) => failure,
                Err(Halt::Stop) => return Err(stopped()),
                Err(Halt::Restart) => return Err(internal("a stage of the copy ended early").into()),
            };
            // Nobody is there to free a disk or to alter a table, as someone is for `run`.
            let may_pass = |error: &Diagnostic| {
                error.code.is_transient() && !matches!(error.code, Code::DiskFull | Code::TargetSchema)
            };
            let never_began = self.receipt.is_none() && launched.elapsed() > PATIENCE_AT_START;
            if retries == 0 || never_began || self.has_called_shards || !failure.errors().all(may_pass) {
                return Err(failure);
            }
            (retries, backoff) = (retries - 1, (backoff * 2).min(LONGEST_BACKOFF));
            failure.errors().for_each(|error| error.log_as_cause_of(&format!("trying again in {backoff:?}")));
            let pause = async {
                sleep(failpoint::shorten(Timer::Pace, backoff)).await;
                Ok(())
            };
            super::unless_stopped(&self.stop, pause).await.map_err(|_| stopped())?;
        }
    }

    /// Logs each warning once, however many attempts find it.
    fn warn(&mut self, warnings: impl IntoIterator<Item = Diagnostic>) {
        let new = warnings.into_iter().filter(|warning| self.logged.insert(warning.clone()));
        new.for_each(|warning| warning.log());
    }
}

fn stopped() -> Failure {
    Diagnostic::error(Code::CopyStopped, "a signal stopped the copy before its end", "run it again").into()
}
