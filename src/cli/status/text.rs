//! The status, for a person.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use walmask_core::diagnostic::counted;
use walmask_core::event::moment::now_micros;
use walmask_engine::observe::activity::{BackfillPhase, BackfillReport, SinkState, Wait};

use super::Status;
use super::sinks::SinkReport;
use super::tables::{Refreshed, TableReport};
use crate::cli::output::columns;

const MOST_BACKFILLS: usize = 20;
const MOST_LEFT_OUT: usize = 20;

impl Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "walmask is {}\n", if self.running { "running" } else { "not running" })?;
        let slot = &self.slot;
        let note = match slot.exists {
            Some(true) => "",
            Some(false) => " does not exist",
            None => " could not be read",
        };
        let figures = [
            ("confirmed position", slot.confirmed.map(|lsn| lsn.to_string())),
            ("lag", slot.lag_bytes.map(size)),
            ("retained WAL", slot.retained_wal_bytes.map(size)),
        ];
        let figures: Vec<_> =
            figures.into_iter().filter_map(|(name, figure)| Some(vec![name.to_owned(), figure?])).collect();
        writeln!(f, "Slot {}{note}\n{}", slot.name, columns(&figures))?;
        let sinks = self.sinks.iter().zip(self.sink_health.values());
        let sinks: Vec<_> =
            sinks.map(|((name, position), report)| sink(name, position.as_deref(), report)).collect();
        writeln!(f, "Sinks\n{}", columns(&sinks))?;
        let tables: Vec<_> = self.tables.iter().map(table).collect();
        write!(
            f,
            "Tables{}\n{}",
            if self.running || tables.is_empty() { "" } else { ", as the last run left them" },
            if tables.is_empty() { "  none yet\n".to_owned() } else { columns(&tables) }
        )?;
        // After the tables, of which there may be thousands.
        if !self.backfills.is_empty() {
            let shown: Vec<_> = self.backfills.iter().take(MOST_BACKFILLS).map(backfill).collect();
            let more = self.backfills.len() + self.unlisted_backfills - shown.len();
            let more = if more > 0 { format!("  and {more} more\n") } else { String::new() };
            write!(f, "\nBackfills\n{}{more}", columns(&shown))?;
        }
        for (name, report) in self.sink_health.iter().filter(|(_, it)| !it.left_out_objects.is_empty()) {
            let all = &report.left_out_objects;
            let shown: Vec<_> =
                all.iter().take(MOST_LEFT_OUT).map(|(what, why)| vec![what.clone(), why.clone()]).collect();
            let more = if all.len() > shown.len() { "  --json lists them all\n" } else { "" };
            write!(
                f,
                "\nSink {name} leaves out {}\n{}{more}",
                counted(all.len() as u64, "object"),
                columns(&shown)
            )?;
        }
        if !self.running && !self.problems.is_empty() {
            writeln!(
                f,
                "\nThe last run's problems stay listed until the next. `walmask check` shows which still hold."
            )?;
        }
        self.problems.iter().try_for_each(|problem| writeln!(f, "\n{problem}"))
    }
}

fn table(report: &TableReport) -> Vec<String> {
    let note = match report.refreshed {
        Some(Refreshed::NoReplicaIdentity) => "no replica identity: backfilled after an update or delete",
        Some(Refreshed::PartitionWithoutWal) => {
            "backfilled after a change to a foreign or unlogged partition"
        }
        None => "",
    };
    let mut by_state = BTreeMap::<_, Vec<&str>>::new();
    report.sinks.iter().for_each(|(sink, state)| by_state.entry(state).or_default().push(sink));
    let states: Vec<_> =
        by_state.iter().map(|(state, sinks)| format!("{state} for {}", sinks.join(", "))).collect();
    let state = if states.is_empty() { report.state.to_owned() } else { states.join("; ") };
    vec![report.table.clone(), state, note.to_owned()]
}

fn sink(name: &str, position: Option<&str>, report: &SinkReport) -> Vec<String> {
    let position = position.unwrap_or(if report.answers { "nothing yet" } else { "could not be read" });
    let lag = report.lag_bytes.map(|bytes| format!("{} behind", size(bytes as i64)));
    let age = duration(
        report.since.map_or(0, |since| (now_micros() / 1_000_000).saturating_sub(since).max(0) as u64),
    );
    let state = report.state.map(|state| match state {
        SinkState::Starting => "not open yet".to_owned(),
        SinkState::Up => "up".to_owned(),
        SinkState::CatchingUp => format!("catching up on its own stream for {age}"),
        SinkState::SetAside => {
            format!("set aside for {age}: {}", report.cause.as_ref().map_or("", |cause| cause.code.name()))
        }
    });
    vec![name.to_owned(), position.to_owned(), lag.unwrap_or_default(), state.unwrap_or_default()]
}

fn backfill(report: &BackfillReport) -> Vec<String> {
    let rows = match (report.estimated_rows, report.share) {
        _ if report.phase == BackfillPhase::CatchingUp => format!("all {}", counted(report.rows, "row")),
        (Some(all), Some(share)) => {
            format!("{} of about {} ({}%)", report.rows, counted(all, "row"), (share * 100.0) as u32)
        }
        _ => counted(report.rows, "row"),
    };
    let phase = match (report.waits_for, report.phase, report.seconds_left) {
        (Some(wait), ..) => format!("pending, waits for {}", awaited(wait)),
        (_, BackfillPhase::CatchingUp, _) => "catching up".to_owned(),
        (.., Some(seconds)) => format!("loading, about {} left", duration(seconds)),
        _ => "loading".to_owned(),
    };
    let sinks = format!("to {}", report.sinks.join(", "));
    vec![report.table.clone(), report.reason.name().to_owned(), sinks, rows, phase]
}

fn awaited(wait: Wait) -> &'static str {
    match wait {
        Wait::Transaction => "an open transaction",
        Wait::Publication => "the publication",
        Wait::Stream => "the stream to reach its start",
        Wait::Sink => "its sink",
        Wait::Pipeline => "the pipeline to run",
        Wait::Turn => "a free turn",
    }
}

fn size(bytes: i64) -> String {
    let units = [("GB", 1 << 30), ("MB", 1 << 20), ("kB", 1 << 10)];
    let unit = units.into_iter().find(|(_, size)| bytes >= *size);
    unit.map_or(format!("{bytes} bytes"), |(name, size)| format!("{:.1} {name}", bytes as f64 / size as f64))
}

fn duration(seconds: u64) -> String {
    match (seconds / 86_400, seconds / 3600 % 24, seconds / 60 % 60) {
        (0, 0, 0) => format!("{seconds} s"),
        (0, 0, minutes) => format!("{minutes} min"),
        (0, hours, minutes) => format!("{hours} h {minutes} min"),
        (days, hours, _) => format!("{days} d {hours} h"),
    }
}
