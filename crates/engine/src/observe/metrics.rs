use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use prometheus::core::Collector;
use prometheus::{
    GaugeVec, Histogram, HistogramOpts, HistogramVec, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
    TextEncoder,
};
use std::collections::HashSet;
use walmask_core::diagnostic::{Code, Diagnostic};
use walmask_core::policy::{TableRecord, TableStatus};
use walmask_mask::Masker;

use super::activity::{Activity, Reason};
use super::activity_metrics;
use super::table_metrics::TableMetrics;

pub(super) const PREFIX: &str = "walmask";
const LATENCY_BUCKETS: [f64; 15] =
    [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0, 300.0, 600.0, 3600.0];

pub struct Metrics {
    registry: Registry,
    pub by_table: Arc<TableMetrics>,
    pub commit_to_sink: HistogramVec,
    pub roll_seconds: GaugeVec,
    pub slot_lag: IntGauge,
    pub retained_wal: IntGauge,
    pub(crate) ready: IntGauge,
    pub errors: IntCounterVec,
    tables: IntGaugeVec,
    activity: Mutex<Arc<Activity>>,
    slot_read: Mutex<Option<Instant>>,
}

impl Default for Metrics {
    fn default() -> Self {
        Self::new().expect("the metrics' names are valid and distinct")
    }
}

impl Metrics {
    fn new() -> prometheus::Result<Self> {
        let registry = Registry::new_custom(Some(PREFIX.to_owned()), None)?;
        let gauge = |name: &str, help: &str| register(&registry, IntGauge::new(name, help));
        let latency = HistogramOpts::new(
            "commit_to_sink_seconds",
            "Time from an event's commit until the sink holds it durably.",
        );
        let roll = Opts::new("sink_roll_seconds", "How long a file sink may let a change wait.");
        let errors = Opts::new("errors_total", "Errors, by diagnostic code.");
        let tables = Opts::new("tables", "Selected tables that are active, left out, suspended or stale.");
        let metrics = Self {
            by_table: Arc::default(),
            commit_to_sink: register(
                &registry,
                HistogramVec::new(latency.buckets(LATENCY_BUCKETS.to_vec()), &["sink"]),
            )?,
            roll_seconds: register(&registry, GaugeVec::new(roll, &["sink"]))?,
            slot_lag: gauge("slot_lag_bytes", "WAL written since the slot's confirmed position.")?,
            retained_wal: gauge("retained_wal_bytes", "WAL that the source keeps for the slot.")?,
            ready: gauge(
                "ready",
                "1 while every sink gets rows, and 0 while walmask starts, is blocked or has a sink set aside.",
            )?,
            errors: register(&registry, IntCounterVec::new(errors, &["code"]))?,
            tables: register(&registry, IntGaugeVec::new(tables, &["state"]))?,
            registry,
            activity: Mutex::default(),
            slot_read: Mutex::default(),
        };
        // An alert on an increase misses the first one of a series that did not exist before.
        Code::ALL.iter().for_each(|code| metrics.errors.with_label_values(&[code.name()]).reset());
        Ok(metrics)
    }

    pub fn render(&self) -> String {
        let mut families = self.registry.gather();
        families.extend(activity_metrics::gather(&self.activity()).unwrap_or_default());
        let mut text = TextEncoder::new().encode_to_string(&families).unwrap_or_default();
        self.by_table.render(&mut text);
        text
    }

    pub fn activity(&self) -> Arc<Activity> {
        self.activity.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(crate) fn set_activity(&self, activity: Activity) {
        *self.activity.lock().unwrap_or_else(PoisonError::into_inner) = Arc::new(activity);
    }

    /// How old `slot_lag` and `retained_wal` are. `None` until the slot is read, and while the source is down.
    pub fn slot_age(&self) -> Option<Duration> {
        self.slot_read.lock().unwrap_or_else(PoisonError::into_inner).map(|read| read.elapsed())
    }

    pub(crate) fn set_slot_read(&self, read: Option<Instant>) {
        *self.slot_read.lock().unwrap_or_else(PoisonError::into_inner) = read;
    }

    pub(crate) fn count_error(&self, error: &Diagnostic) {
        self.errors.with_label_values(&[error.code.name()]).inc();
    }

    /// Creates a table's series, so that they read zero before its first event.
    pub(crate) fn create_series(&self, masker: &Masker) {
        self.by_table.update_masking(&masker.plan.table.to_string(), |masking| {
            masker.plan.steps.iter().for_each(|step| masking.count_mask(&step.rule.mask.title, 0.0, 0));
        });
    }

    pub(crate) fn count_backfill(&self, table: &str, reason: Reason) {
        self.by_table.update(table, |series| series.backfills.get_or_insert_default()[reason as usize] += 1);
    }

    /// Also creates the series of their backfills.
    /// A table has a record for each audience, and counts for a state if it is in that for any.
    pub(crate) fn count_tables<'a>(&self, records: impl Iterator<Item = &'a TableRecord> + Clone) {
        let set = |state: &str, wanted: &dyn Fn(&TableRecord) -> bool| {
            let names: HashSet<_> = records.clone().filter(|it| wanted(it)).map(|it| &it.name).collect();
            self.tables.with_label_values(&[state]).set(names.len() as i64);
        };
        set("active", &|table| table.is_active());
        set("left_out", &|table| matches!(table.status, TableStatus::Waiting(_)));
        set("suspended", &|table| !table.suspensions().is_empty());
        set("stale", &|table| table.is_active() && table.stale.is_some());
        self.by_table.update_all(|series| series.columns_withheld = None);
        for record in records.filter(|it| it.is_active()) {
            self.by_table.update(&record.name.to_string(), |series| {
                series.columns_withheld =
                    series.columns_withheld.max(Some(record.withheld_columns().count()));
                series.backfills.get_or_insert_default();
            });
        }
    }
}

pub(super) fn register<M: Collector + Clone + 'static>(
    registry: &Registry,
    metric: prometheus::Result<M>,
) -> prometheus::Result<M> {
    let metric = metric?;
    registry.register(Box::new(metric.clone()))?;
    Ok(metric)
}

/// Counts a figure once for each event that shares it.
pub fn observe_repeatedly(histogram: &Histogram, figures: impl IntoIterator<Item = (f64, usize)>) {
    let local = histogram.local();
    for (figure, events) in figures {
        (0..events).for_each(|_| local.observe(figure));
    }
    local.flush();
}
