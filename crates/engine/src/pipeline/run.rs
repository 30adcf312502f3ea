//! `run`: makes one attempt after another, until a signal or `triage` ends it.

use std::sync::Arc;

use walmask_core::diagnostic::{Code, Failure, Result, Severity, merge_by_audience};
use walmask_core::policy::{AcceptedSchema, TableRecord, TableStatus, Unlisted};
use walmask_mask::Access;

use super::attempt::Attempt;
use super::identities::Identities;
use super::observer::Observer;
use super::outcome::{Ending, Halt, Outcome};
use super::reload::Reloader;
use super::reporter::Reporter;
use super::retry::{Attempts, Retry, retry};
use super::run_state::RunState;
use super::signals::{StopSignal, listen_for_signals};
use super::triage::{RecentFaults, Triage};
use crate::audience::Masking;
use crate::config::Config;
use crate::observe::{Health, Metrics};
use crate::preflight::status_problems;
use crate::state::{AuditTrail, Build, Command, RefusedReload, StateDir};

#[derive(Clone, Copy)]
pub struct Options {
    pub until_caught_up: bool,
    pub accept_change: bool,
}

/// What lasts from one attempt to the next.
struct Run<'a> {
    /// A reload replaces this and the audiences.
    config: Arc<Config>,
    audiences: Vec<Masking>,
    options: Options,
    state: &'a StateDir,
    reporter: &'a Reporter,
    reloader: &'a Reloader<'a>,
    stop: &'a StopSignal,
    run_state: RunState,
    identities: &'a Identities,
    recent: RecentFaults,
}

/// Runs the pipeline until a signal stops it, it has caught up as asked, or an error cannot pass.
///
/// `serve` is called once the state is locked, to publish the metrics and the health.
pub async fn run(
    config: &Arc<Config>,
    options: Options,
    serve: impl FnOnce(&Arc<Metrics>, &Arc<Health>) -> Result<Option<Arc<dyn Observer>>>,
) -> Outcome {
    let state = &StateDir::new(&config.state_dir);
    let run_state = RunState::new(config);
    let ready = listen_for_signals().map_err(Failure::from).and_then(|signals| {
        let lock = state.lock()?;
        state.remove::<RefusedReload>()?;
        let reporter = Reporter::start(config, run_state.progress.clone(), serve)?;
        Ok((lock, signals, reporter, Masking::load_all(config, Access::Write)?))
    });
    let (_lock, (stop, hangup), reporter, audiences) = match ready {
        Ok(ready) => ready,
        Err(failure) => return Outcome { receipt: None, result: Err(failure) },
    };
    let open_run =
        AuditTrail::of(state).start(Command::Run, Build::of(config, &audiences), options.accept_change);
    let reloader = Reloader::new(config, audiences[0].mask_registry.mappings.clone(), &reporter);
    let identities = &Identities::default();
    let mut run = Run {
        config: config.clone(),
        audiences,
        options,
        state,
        reporter: &reporter,
        reloader: &reloader,
        stop: &stop,
        run_state,
        identities,
        recent: RecentFaults::default(),
    };
    let ended = tokio::select! {
        ended = retry(&mut run, &stop) => ended,
        never = identities.watch.run(&config.source) => match never {},
        never = reloader.listen(hangup) => match never {},
    };
    reporter.stopped();
    let was_signalled = matches!(ended, Err(Halt::Stop));
    let mut result = match ended {
        Ok(()) => run.refuse_incomplete(),
        Err(Halt::Stop) => Ok(()),
        Err(Halt::Failed(failure)) => Err(failure),
    };
    let receipt = run.has_started().then(|| reporter.take_receipt());
    if let Some(receipt) = &receipt {
        result = result.and(state.save(receipt).map_err(Failure::from));
    }
    open_run.end(receipt.as_ref(), &result, was_signalled);
    Outcome { receipt, result }
}

impl Attempts for Run<'_> {
    type Output = ();

    /// The one recovery path: whatever went wrong, the next attempt starts from what the sinks hold.
    async fn attempt(&mut self) -> Result<(), Halt> {
        while let Ending::Reconnect(why) = self.reload_and_attempt().await? {
            tracing::debug!("opening the stream again: {why:?}");
        }
        Ok(())
    }

    fn after_failure(&mut self, failure: &Failure) -> Result<Retry, Failure> {
        let Self { config, audiences, state, reporter, stop, run_state, recent, .. } = self;
        Triage { config, audiences, state, reporter, stop, run_state, recent }
            .decide(failure, self.options.until_caught_up)
    }
}

impl Run<'_> {
    async fn reload_and_attempt(&mut self) -> Result<Ending, Halt> {
        let Options { until_caught_up, accept_change } = self.options;
        // `--accept-change` speaks of the files as they were at the launch, so it holds only until a start has passed.
        let accept_change = accept_change && !self.has_started();
        let skipped = self.run_state.skipped_sinks(self.config.sinks.len());
        if let Some(reloaded) =
            self.reloader.take_vetted(self.stop, self.has_started(), accept_change, &skipped).await?
        {
            (self.config, self.audiences) = (reloaded.config, reloaded.audiences);
            self.audiences.iter().for_each(|it| drop(self.run_state.of_audience(&it.config).tries.take()));
        }
        let attempt = Attempt {
            config: &self.config,
            audiences: &self.audiences,
            until_caught_up,
            accept_change,
            state: self.state,
            reporter: self.reporter,
            reloader: self.reloader,
            stop: self.stop,
            run_state: &self.run_state,
            identities: self.identities,
        };
        attempt.run().await
    }

    fn has_started(&self) -> bool {
        self.run_state.has_started.get()
    }

    /// A run that has caught up is complete only if it has reached every sink, no table that it used to deliver is held
    /// up, and nothing is withheld.
    fn refuse_incomplete(&self) -> Result<(), Failure> {
        let withholds = self.config.rule_config.rules.unlisted == Unlisted::Withhold;
        let is_missed = |record: &&TableRecord| match &record.status {
            TableStatus::Waiting(reasons) => {
                record.is_held_up() || withholds && reasons.iter().any(|it| it.code != Code::TableLeftOut)
            }
            _ => true,
        };
        let mut problems = Vec::new();
        for masking in &self.audiences {
            let records = masking.config.state().load::<AcceptedSchema>()?.unwrap_or_default().tables;
            problems.push((
                masking.audience(),
                records.iter().filter(is_missed).flat_map(status_problems).collect(),
            ));
        }
        let problems =
            merge_by_audience(problems).into_iter().chain(self.run_state.set_aside.take().into_values());
        Failure::check(problems.map(|problem| problem.with_severity(Severity::Error)).collect()).map(drop)
    }
}
