//! What a run is doing: each sink's health and each backfill's progress. The metrics, the console and `status` show it.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};
use walmask_core::diagnostic::Diagnostic;
use walmask_core::event::Lsn;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Activity {
    /// Whether some sink gets rows.
    pub is_delivering: bool,
    pub sinks: BTreeMap<String, SinkHealth>,
    /// Those that are under way come first. Of many, only the first are here.
    pub backfills: Vec<BackfillReport>,
    /// Counts all backfills, also those that are not listed.
    pub totals: BackfillTotals,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SinkHealth {
    pub state: SinkState,
    /// When it came into that state, in seconds since 1970.
    pub since: i64,
    /// Why it is set aside.
    pub cause: Option<Diagnostic>,
    /// Whether this run has read its checkpoint. Until then, its backfills are those that the last run left.
    pub has_opened: bool,
    /// While it is set aside, the place from which it needs the stream.
    pub held: Option<Lsn>,
    /// The WAL that was written since the place from which it needs the stream.
    pub lag_bytes: Option<u64>,
    /// How long it has been at one write or commit, if it is open and that is unusually long.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting_seconds: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SinkState {
    /// It has neither opened nor failed yet.
    Starting,
    Up,
    /// It is back, and reads a stream of its own.
    CatchingUp,
    SetAside,
}

/// One table's backfill, for the sinks in which it has come equally far.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct BackfillReport {
    pub table: String,
    pub sinks: Vec<String>,
    pub reason: Reason,
    pub phase: BackfillPhase,
    pub waits_for: Option<Wait>,
    pub rows: u64,
    pub estimated_rows: Option<u64>,
    /// From 0 to 1.
    pub share: Option<f64>,
    /// Until the last row is read.
    pub seconds_left: Option<u64>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    #[default]
    FirstCopy,
    NewTable,
    NewSink,
    Resync,
    Stale,
    Recovery,
}

/// In the order in which backfills are listed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum BackfillPhase {
    Loading,
    /// The sink has every row, and has yet to show them.
    CatchingUp,
    Pending,
}

/// What a pending backfill waits for. Those that may need a person come first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Wait {
    /// An open transaction that has written to its table.
    Transaction,
    /// Its table to join the publication.
    Publication,
    /// The stream to reach the place where it begins.
    Stream,
    /// Its sink, which is set aside.
    Sink,
    /// The pipeline, which is stopped, starting or blocked.
    Pipeline,
    /// Other backfills.
    Turn,
}

/// How far a table has been read.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct RowCount {
    pub rows: u64,
    pub estimate: Option<u64>,
    pub seconds_left: Option<u64>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BackfillTotals {
    /// A table may have a backfill for each sink.
    pub tables: usize,
    pub pending: usize,
    pub loading: usize,
    pub catching_up: usize,
}

impl SinkState {
    pub fn is_up(self) -> bool {
        matches!(self, Self::Up | Self::CatchingUp)
    }
}

impl Reason {
    pub const ALL: [Self; 6] =
        [Self::FirstCopy, Self::NewTable, Self::NewSink, Self::Resync, Self::Stale, Self::Recovery];

    pub fn name(self) -> &'static str {
        match self {
            Self::FirstCopy => "first-copy",
            Self::NewTable => "new-table",
            Self::NewSink => "new-sink",
            Self::Resync => "resync",
            Self::Stale => "stale",
            Self::Recovery => "recovery",
        }
    }
}

impl BackfillPhase {
    pub fn name(self) -> &'static str {
        match self {
            Self::Loading => "loading",
            Self::CatchingUp => "catching-up",
            Self::Pending => "pending",
        }
    }
}

impl Wait {
    pub fn name(self) -> &'static str {
        match self {
            Self::Transaction => "transaction",
            Self::Publication => "publication",
            Self::Stream => "stream",
            Self::Sink => "sink",
            Self::Pipeline => "pipeline",
            Self::Turn => "turn",
        }
    }
}

impl BackfillReport {
    pub fn new(table: String, sink: String, reason: Reason, phase: BackfillPhase, count: RowCount) -> Self {
        let RowCount { rows, estimate, seconds_left } = count;
        let estimated_rows = estimate.map(|estimate| estimate.max(rows));
        let share = match phase {
            BackfillPhase::CatchingUp => Some(1.0),
            _ => estimated_rows.filter(|&all| all > 0).map(|all| rows as f64 / all as f64),
        };
        let sinks = vec![sink];
        Self { table, sinks, reason, phase, waits_for: None, rows, estimated_rows, share, seconds_left }
    }

    pub fn waiting_for(self, wait: Wait) -> Self {
        Self { phase: BackfillPhase::Pending, waits_for: Some(wait), seconds_left: None, ..self }
    }

    /// Joins the reports that differ only in their sinks, and puts those first that are under way or have come furthest.
    pub fn merged(mut reports: Vec<Self>) -> Vec<Self> {
        let rank = |it: &Self| (it.phase, it.waits_for, it.phase == BackfillPhase::Pending && it.rows == 0);
        reports.sort_by(|a, b| (rank(a), &a.table, a.rows).cmp(&(rank(b), &b.table, b.rows)));
        reports.dedup_by(|later, earlier| {
            let is_same = (rank(later), &later.table, later.rows, later.reason)
                == (rank(earlier), &earlier.table, earlier.rows, earlier.reason);
            if is_same {
                earlier.sinks.append(&mut later.sinks);
            }
            is_same
        });
        reports
    }
}

impl BackfillTotals {
    pub fn of(reports: &[BackfillReport]) -> Self {
        let count = |phase| reports.iter().filter(|it| it.phase == phase).count();
        Self {
            tables: reports.iter().map(|it| &it.table).collect::<HashSet<_>>().len(),
            pending: count(BackfillPhase::Pending),
            loading: count(BackfillPhase::Loading),
            catching_up: count(BackfillPhase::CatchingUp),
        }
    }

    pub fn backfills(&self) -> usize {
        self.pending + self.loading + self.catching_up
    }
}
