//! The series that each table has.
//!
//! They are plain numbers until they are scraped. As the `prometheus` crate's series they would take 7 kB for each
//! table, and several times that during a scrape.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};

use walmask_core::event::Op;

use super::activity::Reason;
use super::metrics::PREFIX;

const OVERHEAD_BUCKETS: [f64; 14] =
    [5e-8, 1e-7, 2.5e-7, 5e-7, 1e-6, 2.5e-6, 5e-6, 1e-5, 2.5e-5, 1e-4, 1e-3, 1e-2, 0.1, f64::INFINITY];

/// By table name.
#[derive(Default)]
pub struct TableMetrics(Mutex<BTreeMap<String, TableSeries>>);

/// What is `None` is not shown.
#[derive(Clone, Default)]
pub(crate) struct TableSeries {
    pub masking: Option<Masking>,
    /// In the order of [`Reason::ALL`].
    pub backfills: Option<[u64; Reason::ALL.len()]>,
    pub columns_withheld: Option<usize>,
    /// The rows that its latest copy has read, and those that were expected.
    pub snapshot: Option<(u64, u64)>,
}

#[derive(Clone, Default)]
pub(crate) struct Masking {
    /// In the order of [`Op::ALL`].
    pub events: [u64; Op::ALL.len()],
    /// How many events fell in each bucket, before any was dropped by `where`.
    overhead: [u64; OVERHEAD_BUCKETS.len()],
    seconds: f64,
    masks: Vec<MaskUse>,
}

#[derive(Clone)]
struct MaskUse {
    title: String,
    seconds: f64,
    values: u64,
}

impl Masking {
    pub fn count_mask(&mut self, title: &str, seconds: f64, values: usize) {
        let place = self.masks.iter().position(|it| it.title == title).unwrap_or_else(|| {
            self.masks.reserve_exact(1);
            self.masks.push(MaskUse { title: title.to_owned(), seconds: 0.0, values: 0 });
            self.masks.len() - 1
        });
        self.masks[place].seconds += seconds;
        self.masks[place].values += values as u64;
    }

    /// `seconds` is what all these events took together.
    pub fn count_overhead(&mut self, seconds: f64, events: usize) {
        let bucket = OVERHEAD_BUCKETS.partition_point(|&bound| bound < seconds / events.max(1) as f64);
        self.overhead[bucket] += events as u64;
        self.seconds += seconds;
    }
}

impl TableMetrics {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<String, TableSeries>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn update(&self, table: &str, change: impl FnOnce(&mut TableSeries)) {
        change(self.lock().entry(table.to_owned()).or_default());
    }

    pub(crate) fn update_masking(&self, table: &str, change: impl FnOnce(&mut Masking)) {
        self.update(table, |series| change(series.masking.get_or_insert_default()));
    }

    pub(super) fn update_all(&self, change: impl FnMut(&mut TableSeries)) {
        self.lock().values_mut().for_each(change);
    }

    /// The events of each table that has had any.
    pub fn events(&self) -> Vec<(String, u64)> {
        let tables = self.lock();
        let counts =
            tables.iter().filter_map(|(table, it)| Some((table, it.masking.as_ref()?.events.iter().sum())));
        counts.filter(|(_, events)| *events > 0).map(|(table, events)| (table.clone(), events)).collect()
    }

    /// The count and the sum of `event_overhead_seconds`, over all tables.
    pub fn overhead(&self) -> (u64, f64) {
        let add = |(events, seconds), it: &Masking| {
            (events + it.overhead.iter().sum::<u64>(), seconds + it.seconds)
        };
        self.lock().values().filter_map(|series| series.masking.as_ref()).fold((0, 0.0), add)
    }

    /// Appends Prometheus's text format.
    pub(super) fn render(&self, out: &mut String) {
        // A copy, so that no masking thread waits for the text.
        let tables: Vec<_> =
            self.lock().iter().map(|(table, series)| (label("table", table), series.clone())).collect();
        let mut family = |name, kind, help, write: &dyn Fn(&mut Family<'_>, &str, &TableSeries)| {
            let mut family = Family { name, heading: Some((kind, help)), out };
            tables.iter().for_each(|(table, series)| write(&mut family, table, series));
        };
        family("events_total", "counter", "Events masked.", &|family, table, series| {
            for (op, events) in series.masking.iter().flat_map(|it| Op::ALL.iter().zip(it.events)) {
                family.sample("", &[&label("op", op.letter()), table], events);
            }
        });
        family("event_overhead_seconds", "histogram", "Masking time per event.", &|family, table, series| {
            let (Some(masking), mut events) = (&series.masking, 0) else { return };
            for (bound, own) in OVERHEAD_BUCKETS.iter().zip(masking.overhead) {
                let bound = if bound.is_finite() { bound.to_string() } else { "+Inf".to_owned() };
                events += own;
                family.sample("_bucket", &[table, &label("le", &bound)], events);
            }
            family.sample("_sum", &[table], masking.seconds);
            family.sample("_count", &[table], events);
        });
        family("mask_seconds_total", "counter", "Time spent in each mask.", &|family, table, series| {
            for mask in series.masking.iter().flat_map(|it| &it.masks) {
                family.sample("", &[&label("mask", &mask.title), table], mask.seconds);
            }
        });
        family("mask_values_total", "counter", "Values given to each mask.", &|family, table, series| {
            for mask in series.masking.iter().flat_map(|it| &it.masks) {
                family.sample("", &[&label("mask", &mask.title), table], mask.values);
            }
        });
        family("backfills_total", "counter", "Backfills begun.", &|family, table, series| {
            for (reason, count) in Reason::ALL.iter().zip(series.backfills.iter().flatten()) {
                family.sample("", &[&label("reason", reason.name()), table], count);
            }
        });
        let help = "Columns that stay in until they have a rule.";
        family("columns_withheld", "gauge", help, &|family, table, series| {
            series.columns_withheld.iter().for_each(|columns| family.sample("", &[table], columns));
        });
        family("snapshot_rows", "gauge", "Rows read by a table's latest copy.", &|family, table, series| {
            series.snapshot.iter().for_each(|(rows, _)| family.sample("", &[table], rows));
        });
        let help = "Rows expected of a table's latest copy, or 0 if unknown.";
        family("snapshot_estimated_rows", "gauge", help, &|family, table, series| {
            series.snapshot.iter().for_each(|(_, expected)| family.sample("", &[table], expected));
        });
    }
}

fn label(name: &str, value: &str) -> String {
    format!("{name}=\"{}\"", value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
}

struct Family<'a> {
    name: &'a str,
    /// Its type and its help, until its first sample.
    heading: Option<(&'a str, &'a str)>,
    out: &'a mut String,
}

impl Family<'_> {
    fn sample(&mut self, suffix: &str, labels: &[&str], value: impl Display) {
        let Self { name, heading, out } = self;
        if let Some((kind, help)) = heading.take() {
            let _ = writeln!(out, "# HELP {PREFIX}_{name} {help}\n# TYPE {PREFIX}_{name} {kind}");
        }
        let _ = writeln!(out, "{PREFIX}_{name}{suffix}{{{}}} {value}", labels.join(","));
    }
}

#[cfg(test)]
mod tests {
    use prometheus::{HistogramOpts, HistogramVec, Registry, TextEncoder};

    use super::*;

    #[test]
    fn a_histogram_and_an_awkward_name_read_as_the_prometheus_crate_writes_them() {
        const TABLE: &str = "public.a\"b\\c\nd";
        let options = HistogramOpts::new("walmask_event_overhead_seconds", "Masking time per event.");
        let theirs = HistogramVec::new(options.buckets(OVERHEAD_BUCKETS.to_vec()), &["table"]).unwrap();
        let ours = TableMetrics::default();
        for (each, events) in [(0.0, 3), (0.1, 1), (0.0625, 2), (4.0, 1)] {
            (0..events).for_each(|_| theirs.with_label_values(&[TABLE]).observe(each));
            ours.update_masking(TABLE, |it| it.count_overhead(each * events as f64, events));
        }
        let (registry, mut text) = (Registry::new(), String::new());
        registry.register(Box::new(theirs)).unwrap();

        ours.render(&mut text);

        assert!(text.ends_with(&TextEncoder::new().encode_to_string(&registry.gather()).unwrap()), "{text}");
        assert_eq!(ours.overhead(), (7, 4.225));
    }
}
