//! How far a table's snapshot has come: metrics, and a bar where standard error is a terminal.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle};
use walmask_core::diagnostic::Printable;
use walmask_core::event::TableName;

use super::Metrics;
use super::activity::{RowCount, Wait};
use super::table_metrics::TableMetrics;

const WITH_ESTIMATE: &str = "{prefix} {wide_bar} {human_pos} of about {human_len} rows, {eta} left";
const WITHOUT_ESTIMATE: &str = "{prefix} {spinner} {human_pos} rows in {elapsed}";
/// So that the times stay true while no rows come.
const REDRAW: Duration = Duration::from_millis(200);
/// More would leave no room for the log.
const MOST_BARS: usize = 8;
/// After so long without a row, the earlier pace says nothing of the time that is left.
const PACE_LIFETIME: Duration = Duration::from_secs(60);

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);
static BARS_SHOWN: AtomicUsize = AtomicUsize::new(0);
static HEADING: Mutex<Option<ProgressBar>> = Mutex::new(None);

/// Draws no bars from now on.
pub fn hide() {
    BARS.set_draw_target(ProgressDrawTarget::hidden());
}

/// Takes the bars off the screen while `write` prints.
pub(super) fn above_the_bars(write: impl FnOnce()) {
    BARS.suspend(write);
}

/// Gives the number above the bars, while there are too many tables for each to have one.
pub(crate) fn show_tables_left(tables: usize) {
    let mut heading = HEADING.lock().unwrap_or_else(PoisonError::into_inner);
    if tables > MOST_BARS {
        let add = || BARS.insert(0, hidden_bar(None, "{human_pos} tables left to copy"));
        heading.get_or_insert_with(add).set_position(tables as u64);
    } else if let Some(heading) = heading.take() {
        remove(&heading);
    }
}

fn hidden_bar(length: Option<u64>, template: &str) -> ProgressBar {
    ProgressBar::with_draw_target(length, ProgressDrawTarget::hidden())
        .with_style(ProgressStyle::with_template(template).expect("the templates are valid"))
}

fn remove(bar: &ProgressBar) {
    bar.finish_and_clear();
    BARS.remove(bar);
}

/// What a backfill tells of itself while it runs.
pub(crate) struct ReadProgress {
    /// `None` once it reads.
    pub waits_for: Cell<Option<Wait>>,
    /// With the time at which it was counted.
    count: Cell<(RowCount, Instant)>,
}

impl ReadProgress {
    /// `rows` were read earlier.
    pub fn after(rows: u64) -> Rc<Self> {
        let count = Cell::new((RowCount { rows, ..RowCount::default() }, Instant::now()));
        Rc::new(Self { waits_for: Cell::new(Some(Wait::Turn)), count })
    }

    pub fn count(&self) -> RowCount {
        let (count, at) = self.count.get();
        RowCount { seconds_left: count.seconds_left.filter(|_| at.elapsed() < PACE_LIFETIME), ..count }
    }
}

/// One table's snapshot. Its bar is removed when it is dropped, also after a failure.
pub(crate) struct TableProgress {
    bar: ProgressBar,
    is_shown: Cell<bool>,
    read: Rc<ReadProgress>,
    table: String,
    metrics: Arc<TableMetrics>,
}

impl TableProgress {
    pub fn start(metrics: &Metrics, table: &TableName, estimated_rows: Option<u64>) -> Self {
        Self::resume(metrics, table, estimated_rows, &ReadProgress::after(0))
    }

    /// Counts on from the rows that `read` has, and keeps it current.
    pub fn resume(
        metrics: &Metrics,
        table: &TableName,
        estimated_rows: Option<u64>,
        read: &Rc<ReadProgress>,
    ) -> Self {
        let table = table.to_string();
        let template = if estimated_rows.is_some() { WITH_ESTIMATE } else { WITHOUT_ESTIMATE };
        let bar = hidden_bar(estimated_rows, template)
            .with_position(read.count().rows)
            .with_prefix(Printable(&table).to_string());
        // The earlier rows must not count towards the pace.
        bar.tick();
        bar.reset_eta();
        read.waits_for.set(None);
        let progress = Self {
            bar,
            is_shown: Cell::new(false),
            read: read.clone(),
            table,
            metrics: metrics.by_table.clone(),
        };
        progress.advance(0);
        progress
    }

    pub fn rows(&self) -> u64 {
        self.bar.position()
    }

    pub fn advance(&self, rows: usize) {
        let done = self.bar.position() + rows as u64;
        if self.bar.length().is_some_and(|estimate| estimate < done) {
            self.bar.set_length(done);
        }
        self.bar.inc(rows as u64);
        self.show_if_there_is_room();

        let (estimate, pace) = (self.bar.length(), self.bar.per_sec());
        // A table that has outgrown its estimate may have any number of rows left.
        let rows_left = estimate.map(|all| all - done).filter(|&left| left > 0 && pace.is_normal());
        let seconds_left = rows_left.map(|left| (left as f64 / pace).ceil() as u64);
        self.report(RowCount { rows: done, estimate, seconds_left });
    }

    /// Replaces the estimate with the number of rows, and gives that.
    pub fn finish(self) -> u64 {
        let rows = self.rows();
        self.report(RowCount { rows, estimate: Some(rows), seconds_left: None });
        rows
    }

    fn report(&self, count: RowCount) {
        self.metrics
            .update(&self.table, |series| series.snapshot = Some((count.rows, count.estimate.unwrap_or(0))));
        self.read.count.set((count, Instant::now()));
    }

    fn show_if_there_is_room(&self) {
        if self.is_shown.get() || BARS_SHOWN.load(Ordering::Relaxed) >= MOST_BARS {
            return;
        }
        BARS_SHOWN.fetch_add(1, Ordering::Relaxed);
        self.is_shown.set(true);
        if !BARS.add(self.bar.clone()).is_hidden() {
            self.bar.tick();
            self.bar.enable_steady_tick(REDRAW);
        }
    }
}

impl Drop for TableProgress {
    fn drop(&mut self) {
        if self.is_shown.get() {
            BARS_SHOWN.fetch_sub(1, Ordering::Relaxed);
            remove(&self.bar);
        }
    }
}
