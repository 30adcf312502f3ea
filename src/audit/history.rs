//! The audit trail as a reviewer reads it: each run with its end, and what happened in between.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use walmask_core::diagnostic::{Code, Diagnostic, Severity};
use walmask_engine::state::{AuditTrail, Build, Command, Entry, Event, Line, RunOutcome, StateDir};

/// Each list has the oldest first.
#[derive(Default, Serialize)]
pub struct History {
    pub runs: Vec<Run>,
    pub accepted: Vec<Entry>,
    /// Reloads and resyncs.
    pub events: Vec<Entry>,
    pub damaged_lines: Vec<usize>,
    pub trimmed_lines: u64,
    pub trimmed_accepted: u64,
    /// Why there is nothing else, if the trail cannot be read.
    pub problem: Option<Diagnostic>,
}

#[derive(Serialize)]
pub struct Run {
    #[serde(skip)]
    number: i64,
    pub command: Command,
    pub started_at: String,
    pub ended_at: Option<String>,
    pub outcome: Ending,
    pub codes: BTreeSet<String>,
    pub accept_change: bool,
    #[serde(flatten)]
    pub build: Build,
    pub rows: BTreeMap<String, u64>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Ending {
    Running,
    Killed,
    /// A line that may be its end is damaged.
    Unknown,
    #[serde(untagged)]
    Recorded(RunOutcome),
}

impl History {
    /// With a sink, it leaves out what concerns only others.
    pub fn read(state: &StateDir, sink: Option<&str>) -> Self {
        // Asked twice, so that a run which starts or ends meanwhile is not taken for a killed one.
        let was_running = state.is_locked();
        match AuditTrail::of(state).read() {
            Ok(lines) => Self::of(lines, was_running || state.is_locked(), sink),
            Err(problem) => Self { problem: Some(problem), ..Self::default() },
        }
    }

    /// That some or all of it cannot be read.
    pub fn warning(&self) -> Option<Diagnostic> {
        let lines: Vec<_> = self.damaged_lines.iter().map(usize::to_string).collect();
        let damage = (!lines.is_empty()).then(|| {
            let message = format!(
                "these lines of `audit.jsonl` are damaged, or from a newer walmask: {}",
                lines.join(", ")
            );
            Diagnostic::warning(Code::StateUnusable, message, "nothing to do: the other lines are read")
        });
        self.problem.clone().or(damage).map(|problem| problem.with_severity(Severity::Warning))
    }

    fn of(lines: Vec<Line>, is_running: bool, only: Option<&str>) -> Self {
        let (mut history, is_wanted) = (Self::default(), |sink: &String| only.is_none_or(|it| it == sink));
        for Line { number, entry, .. } in lines {
            let Some(entry) = entry else {
                history.damaged_lines.push(number);
                history.open_run().into_iter().for_each(|run| run.outcome = Ending::Unknown);
                continue;
            };
            match entry.event {
                Event::Started { run, command, accept_change, build } => history.runs.push(Run {
                    number: run,
                    command,
                    started_at: entry.at,
                    ended_at: None,
                    outcome: Ending::Killed,
                    codes: BTreeSet::new(),
                    accept_change,
                    build,
                    rows: BTreeMap::new(),
                }),
                Event::Ended { run, outcome, codes, mut rows } => {
                    let Some(run) = history.open_run().filter(|it| it.number == run) else { continue };
                    rows.retain(|sink, _| is_wanted(sink));
                    (run.ended_at, run.outcome) = (Some(entry.at), Ending::Recorded(outcome));
                    (run.codes, run.rows) = (codes, rows);
                }
                Event::Trimmed { lines, accepted } => {
                    (history.trimmed_lines, history.trimmed_accepted) = (lines, accepted);
                }
                Event::Accepted { ref sinks, .. } if !sinks.iter().any(is_wanted) => {}
                Event::Resync { sink: Some(ref sink), .. } if !is_wanted(sink) => {}
                Event::Accepted { .. } => history.accepted.push(entry),
                Event::Reloaded { .. } | Event::ReloadRefused { .. } | Event::Resync { .. } => {
                    history.events.push(entry)
                }
            }
        }
        history.open_run().filter(|_| is_running).into_iter().for_each(|run| run.outcome = Ending::Running);
        history
    }

    fn open_run(&mut self) -> Option<&mut Run> {
        self.runs.last_mut().filter(|run| run.ended_at.is_none())
    }
}
