//! The end of an attempt: the sinks commit what is on its way to them.

use std::future::pending;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::select_all;
use tokio::time::sleep;
use walmask_core::diagnostic::{Code, Diagnostic, Failure};
use walmask_core::event::TableName;
use walmask_io::failpoint::{self, Timer};

use super::context::Context;
use super::lane::{MAIN_LANE, context_of};
use super::outcome::{Ending, Halt};
use super::signals::StopSignal;
use super::stages::{SinkThread, Stages, join};

/// Under the 30 s that Kubernetes gives a process to stop.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(25);
/// How long the next attempt waits for a sink once another is ready for it.
const STRAGGLER_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Drain<'a> {
    pub contexts: &'a [Context<'a>],
    pub stop: &'a StopSignal,
    /// How the attempt ended.
    pub after: &'a Result<Ending, Halt>,
}

impl Drain<'_> {
    /// Gives the errors of the stages that fail. `on_stall` is called if it must wait for a sink that has stalled.
    pub async fn run(&self, stages: Stages, on_stall: impl FnOnce()) -> Result<(), Failure> {
        let Context { control, reporter, run_state, .. } = self.contexts[0];
        // A sink that was set aside has had its say, but a stop still lets it commit.
        let is_stopping = matches!(self.after, Err(Halt::Stop));
        let is_awaited = |(sink, last): &(_, SinkThread)| {
            control.all.lane_of(*sink).is_some() || is_stopping && !last.thread.has_ended()
        };
        let sinks: Vec<_> = run_state.threads.borrow().clone().into_iter().filter(is_awaited).collect();
        let masking = stages.masking();
        let threads = stages.close_all().into_iter().chain(sinks.iter().map(|(_, sink)| sink.thread.clone()));

        // A write to a disk or a pipe cannot be called off, so all that is left is to say so.
        let mut stuck = None;
        let report_stuck = async {
            let (stall, index, _) = select_all(
                sinks.iter().map(|(_, it)| it.stalled().boxed_local()).chain([pending().boxed_local()]),
            )
            .await;
            stall.log_as_cause_of("waiting");
            reporter.blocked(vec![stall.clone()]);
            reporter.sink_down(&stuck.insert(&sinks[index].1).name, &stall);
            on_stall();
            pending().await
        };
        let drained = tokio::select! {
            drained = join(threads) => drained,
            never = report_stuck => never,
            () = self.leave_stragglers(&sinks) => Ok(()),
            () = self.stop.requested().then(|()| sleep(failpoint::shorten(Timer::Drain, DRAIN_TIMEOUT))) => {
                Err(too_slow_to_stop(masking.earliest()).into())
            }
        };
        // Their errors have been given, and must not be found again by a later attempt.
        run_state.threads.borrow_mut().retain(|_, last| !last.thread.has_ended());
        if let Some(sink) = stuck.filter(|_| drained.is_ok() && !matches!(self.after, Err(Halt::Failed(_)))) {
            if sink.thread.has_ended() {
                reporter.sink_up(&sink.name, MAIN_LANE);
            }
            reporter.ready()?;
        }
        drained
    }

    /// Resolves once the next attempt should start without the sinks that are still busy.
    async fn leave_stragglers(&self, sinks: &[(usize, SinkThread)]) {
        let goes_on = match self.after {
            Ok(ending) => *ending != Ending::CaughtUp,
            Err(Halt::Failed(failure)) => failure.errors().all(|error| error.code.is_transient()),
            Err(Halt::Stop) => false,
        };
        let threads = self.contexts[0].run_state.threads.borrow().clone();
        if !goes_on || self.contexts[0].config.sinks.len() == 1 {
            return pending().await;
        }
        if threads.len() == self.contexts[0].config.sinks.len() {
            drop(select_all(threads.values().map(|sink| sink.thread.ended().boxed_local())).await);
        }
        sleep(STRAGGLER_TIMEOUT).await;
        for (sink, last) in sinks.iter().filter(|(_, last)| !last.thread.has_ended()) {
            context_of(self.contexts, *sink).set_aside(*sink, last.too_slow());
        }
    }
}

/// `masking` is a table whose rows are still being masked.
fn too_slow_to_stop(masking: Option<TableName>) -> Diagnostic {
    let Some(table) = masking else {
        let remedy = "check its disk or its reader; what it had not committed comes with the next run";
        return Diagnostic::error(Code::SinkFailed, "a sink did not finish its work in time", remedy);
    };
    let message = format!("the masks and conditions of {table} did not finish their work in time");
    let remedy = "make them cheaper; what was not delivered comes with the next run";
    Diagnostic::error(Code::MaskFailed, message, remedy).in_table(&table)
}
