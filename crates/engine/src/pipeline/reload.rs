//! SIGHUP: new rules and plugins take over between two attempts, or not at all.
//!
//! The files are read and the plugins compiled while the stream goes on. The attempt then ends between two
//! transactions, and the new rules face the preflight of a start. The old plugins are in memory until that passes.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::sync::Arc;

use futures_util::FutureExt;
use tokio::signal::unix::Signal;
use tokio::sync::Mutex;
use walmask_core::diagnostic::{Code, Diagnostic, Failure, Result};
use walmask_mask::Mappings;
use walmask_postgres::source::slot::Slot;

use super::outcome::Halt;
use super::reporter::Reporter;
use super::retry::is_transient;
use super::signals::StopSignal;
use super::supervisor::SinkId;
use crate::audience::Masking;
use crate::config::excerpt::{self, Excerpt};
use crate::config::{Config, Needs};
use crate::error::internal;
use crate::preflight::{self, RunRequest};
use crate::source::Source;
use crate::state::{AuditTrail, Build, Event, Printed, Resync, StateDir};

/// A config and its plugins, as the files were at one moment.
pub struct ReloadedConfig {
    pub config: Arc<Config>,
    pub audiences: Vec<Masking>,
}

pub struct Reloader<'a> {
    /// The one that the process started with.
    config: &'a Config,
    mappings: Arc<Mappings>,
    reporter: &'a Reporter,
    /// Held while files are read.
    loading: Mutex<()>,
    /// Loaded, and yet to pass preflight.
    waiting: RefCell<Option<ReloadedConfig>>,
    /// Whether the last reload was refused with a resync for its remedy.
    awaits_resync: Cell<bool>,
    /// How many resyncs were pending when a reload last had its turn.
    resyncs_seen: Cell<usize>,
}

impl<'a> Reloader<'a> {
    pub fn new(config: &'a Config, mappings: Arc<Mappings>, reporter: &'a Reporter) -> Self {
        let (loading, waiting, awaits_resync, resyncs_seen) = Default::default();
        Self { config, mappings, reporter, loading, waiting, awaits_resync, resyncs_seen }
    }

    /// Signals that come during a load are answered by one more.
    pub async fn listen(&self, mut hangup: Signal) -> Infallible {
        while hangup.recv().await.is_some() {
            self.load().await;
        }
        std::future::pending().await
    }

    pub fn is_waiting(&self) -> bool {
        self.waiting.borrow().is_some()
    }

    /// Whether a reload must have its turn before these resyncs. If they ran under the old rules, the new rules would
    /// still be refused as a change.
    pub fn must_precede(&self, resyncs: &[Resync]) -> bool {
        let is_under_way = self.loading.try_lock().is_err() || self.is_waiting() || self.awaits_resync.get();
        is_under_way && resyncs.len() > self.resyncs_seen.get()
    }

    /// The pending resyncs have been accepted.
    pub fn note_no_resyncs(&self) {
        self.resyncs_seen.set(0);
    }

    async fn prepare_for(&self, resyncs: &[Resync]) {
        self.resyncs_seen.set(resyncs.len());
        if resyncs.is_empty() {
            return;
        }
        drop(self.loading.lock().await);
        if self.awaits_resync.get() && !self.is_waiting() {
            self.load().await;
        }
    }

    async fn load(&self) {
        let _loading = self.loading.lock().await;
        tracing::info!("reloading {}", self.config.path.display());
        let (running, mappings) = (self.config.clone(), self.mappings.clone());
        let read = move || {
            let config = Config::load(&running.path, Needs::ALL)?.for_shard(running.shard)?;
            // First, since the keys are those of the running sinks.
            Failure::check(config.fixed.changes_since(&running.fixed))?;
            let config = Arc::new(config.with_keys_of(&running));
            Ok::<_, Failure>(ReloadedConfig {
                audiences: Masking::load_with_mappings(&config, &mappings)?,
                config,
            })
        };
        let quoting = move || read().map_err(|failure| (excerpt::of_failure(&failure), failure));
        let read = tokio::task::spawn_blocking(quoting).await;
        let loaded = read.unwrap_or_else(|_| Err((Vec::new(), internal("reading the config failed").into())));
        self.waiting.replace(loaded.map_err(|(rules, failure)| self.refuse(&failure, &rules)).ok());
    }

    fn refuse(&self, failure: &Failure, rules: &[Excerpt]) {
        let awaits_resync = failure.errors().any(|error| error.code == Code::RulesChanged);
        self.awaits_resync.set(awaits_resync);
        let remedy = if awaits_resync {
            "solve the problems below: one `walmask resync` of all their tables, without --sink if they name \
             several, tries the reload again, and --accept-change takes a restart"
        } else {
            "solve the problems below, and send SIGHUP again"
        };
        let refusal = Diagnostic::error(
            Code::ReloadRefused,
            "the reload was refused, so the old rules and plugins stay",
            remedy,
        );

        AuditTrail::of(&self.config.state()).note(Event::reload_refused(failure));
        self.reporter.reload_refused(&refusal, failure.errors(), rules);
    }

    /// Gives the config that takes over, if one is waiting and passes preflight. Call it between attempts.
    ///
    /// # Errors
    /// If a stop is asked for, or a server cannot be reached. The config then goes on waiting.
    pub async fn take_vetted(
        &self,
        stop: &StopSignal,
        has_started: bool,
        accept_change: bool,
        skipped_sinks: &[SinkId],
    ) -> Result<Option<ReloadedConfig>, Halt> {
        let resyncs = Resync::pending(&StateDir::new(&self.config.state_dir))?;
        stop.unless_stopped(self.prepare_for(&resyncs).map(Ok::<_, Halt>)).await?;
        let Some(reloaded) = self.waiting.take() else { return Ok(None) };
        let is_inconclusive =
            |error: &Diagnostic| is_transient(error, has_started) && error.code != Code::TargetSchema;
        match stop.unless_stopped(reloaded.vet(accept_change, skipped_sinks)).await {
            Ok(warnings) => {
                self.reporter.warn(warnings);
                self.awaits_resync.set(false);
                let build = Build::of(&reloaded.config, &reloaded.audiences);
                AuditTrail::of(&self.config.state()).note(Event::Reloaded { build });
                self.reporter.reloaded()?;
                Ok(Some(reloaded))
            }
            Err(Halt::Failed(failure)) if !failure.errors().all(is_inconclusive) => {
                self.refuse(&failure, &reloaded.config.rule_config.excerpts);
                Ok(None)
            }
            Err(halt) => {
                self.waiting.borrow_mut().get_or_insert(reloaded);
                Err(halt)
            }
        }
    }
}

impl ReloadedConfig {
    /// Runs the preflight of a start, and gives its warnings. A sink that is down does not hold it up.
    async fn vet(&self, accept_change: bool, skipped_sinks: &[SinkId]) -> Result<Vec<Diagnostic>, Failure> {
        let source = Source::connect(&self.config).await?;
        Slot::read_idle(&source.sql, &self.config.source.slot).await?;
        let request = RunRequest {
            skipped_sinks: Some(skipped_sinks),
            ..RunRequest::dry_run(accept_change, Printed::All)
        };
        let plan = preflight::for_run(&source, &self.audiences, request).await?;
        Failure::check(plan.problems)
    }
}
