//! The metrics' recent past, so that the charts are full when a page opens.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use prometheus::core::Collector;
use prometheus::proto::Metric;
use serde::Serialize;
use walmask_engine::observe::Metrics;

const SPAN: Duration = Duration::from_secs(15 * 60);
/// How often a sample is taken while nobody looks.
const PACE: Duration = Duration::from_secs(10);
/// However many pages ask.
const FASTEST_PACE: Duration = Duration::from_millis(1500);
/// A pipeline that delivers reads its slot every second.
const LONGEST_SILENCE: Duration = Duration::from_secs(5);
/// One that is blocked does so at each try.
const LONGEST_SILENCE_WHILE_BLOCKED: Duration = Duration::from_secs(15);

pub struct Timeline {
    pub metrics: Arc<Metrics>,
    samples: Mutex<VecDeque<(Instant, Sample)>>,
}

/// Counters since the start, and gauges.
#[derive(Clone, Copy, Serialize)]
pub struct Sample {
    /// In seconds.
    age: f64,
    masking: Timed,
    delivery: Timed,
    /// Both are `None` while the source does not tell them.
    lag_bytes: Option<i64>,
    retained_bytes: Option<i64>,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Timed {
    events: u64,
    seconds: f64,
}

impl Timed {
    fn with(self, metric: &Metric) -> Self {
        let histogram = metric.get_histogram();
        Self {
            events: self.events + histogram.get_sample_count(),
            seconds: self.seconds + histogram.get_sample_sum(),
        }
    }
}

fn series(collector: &impl Collector) -> impl Iterator<Item = Metric> {
    collector.collect().into_iter().flat_map(|mut family| family.take_metric())
}

fn label(metric: &Metric, name: &str) -> String {
    metric.get_label().iter().find(|it| it.name() == name).map(|it| it.value().to_owned()).unwrap_or_default()
}

/// A counter's sums by one of its labels, without those that are zero.
pub fn counts_by(counter: &impl Collector, name: &str) -> BTreeMap<String, f64> {
    let mut counts = BTreeMap::new();
    for metric in series(counter).filter(|it| it.get_counter().get_value() > 0.0) {
        *counts.entry(label(&metric, name)).or_default() += metric.get_counter().get_value();
    }
    counts
}

pub fn times_by(histogram: &impl Collector, name: &str) -> BTreeMap<String, Timed> {
    series(histogram).map(|metric| (label(&metric, name), Timed::default().with(&metric))).collect()
}

fn total(histogram: &impl Collector) -> Timed {
    series(histogram).fold(Timed::default(), |total, metric| total.with(&metric))
}

impl Timeline {
    pub fn new(metrics: Arc<Metrics>) -> Self {
        Self { metrics, samples: Mutex::default() }
    }

    /// Whether the source has told the slot's position lately, so that a lag means something.
    pub fn knows_slot(&self) -> bool {
        let is_delivering = self.metrics.activity().is_delivering;
        let longest = if is_delivering { LONGEST_SILENCE } else { LONGEST_SILENCE_WHILE_BLOCKED };
        self.metrics.slot_age().is_some_and(|age| age < longest)
    }

    /// Until the process ends.
    pub fn keep_recording(self: &Arc<Self>) {
        let timeline = self.clone();
        let record = move || {
            loop {
                timeline.record();
                thread::sleep(PACE);
            }
        };
        // Without the thread, the charts still fill while a page is open.
        let _ = thread::Builder::new().name("timeline".to_owned()).spawn(record);
    }

    /// Takes a sample if one is due, and gives all, the oldest first.
    pub fn record(&self) -> Vec<Sample> {
        let mut samples = self.samples.lock().unwrap_or_else(PoisonError::into_inner);
        if samples.back().is_none_or(|(taken, _)| taken.elapsed() >= FASTEST_PACE) {
            let (events, seconds) = self.metrics.by_table.overhead();
            let knows_slot = self.knows_slot();
            let sample = Sample {
                age: 0.0,
                masking: Timed { events, seconds },
                delivery: total(&self.metrics.commit_to_sink),
                lag_bytes: knows_slot.then(|| self.metrics.slot_lag.get()),
                retained_bytes: knows_slot.then(|| self.metrics.retained_wal.get()),
            };
            samples.push_back((Instant::now(), sample));
        }
        samples.retain(|(taken, _)| taken.elapsed() <= SPAN);
        let now = Instant::now();
        samples.iter().map(|&(taken, sample)| Sample { age: (now - taken).as_secs_f64(), ..sample }).collect()
    }
}
