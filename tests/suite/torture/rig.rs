//! One pipeline with every kind of sink, and all the handles to hurt it by.

use std::cell::RefCell;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use walmask_io::failpoint::Timer;

use super::chunked;
use super::oracle::{self, Finding, STRAY_ID};
use super::requests::Requests;
use super::workload::{LATER, NEVER_RESYNCED, RESYNCED, RULES, SCHEMA};
use crate::harness::kafka::Broker;
use crate::harness::{Failpoints, Lab, Options, Proxy, Replica, Running, files_under};

pub const FILES: &str = "lake";
pub const POSTGRES: &str = "staging";
pub const KAFKA: &str = "bus";
pub const SINKS: [&str; 3] = [FILES, POSTGRES, KAFKA];
const RATE: &str = "source.backfill_rows_per_second";
/// The mock broker keeps only a few megabytes of a partition, and a short outage should be a short wait.
const KAFKA_SETTINGS: &str = "topic = '{table}'
    format = 'json'
    properties = { 'compression.type' = 'lz4', 'reconnect.backoff.ms' = '20', 'reconnect.backoff.max.ms' = '100' }";

/// A source and a target that no other test uses, so they may be restarted.
pub struct Servers {
    source: Lab,
    target: Lab,
}

pub struct Rig<'a> {
    pub source: &'a Lab,
    pub target: Replica<'a>,
    pub broker: Broker,
    pub to_source: Proxy,
    pub to_target: Proxy,
    pub failpoints: Failpoints,
    pub requests: RefCell<Requests>,
}

impl Servers {
    pub fn start() -> Self {
        // The temporary slots of killed processes linger.
        let settings = &[
            ("max_replication_slots", "32"),
            ("max_wal_senders", "32"),
            ("autovacuum", "off"),
            ("jit", "off"),
            ("deadlock_timeout", "50ms"),
            ("max_wal_size", "32MB"),
            ("min_wal_size", "32MB"),
        ];
        let start = || Lab::alone(Options { settings, hba: &[] }, "");
        Self { source: start(), target: start() }
    }

    pub fn source(&self) -> Lab {
        self.source.neighbour(&format!("{SCHEMA}; {}", chunked::schema()))
    }
}

impl<'a> Rig<'a> {
    pub fn new(source: &'a Lab, servers: &Servers) -> Self {
        source.rules(RULES);
        source.set("source.rescan_seconds", 1);
        // The backlog after most faults is then read through SQL.
        source.set("source.catch_up_mb", 0.125);
        source.set(RATE, chunked::ROWS_PER_SECOND);
        source.set("sinks.0.roll_mb", 0.03);
        source.env("RUST_LOG", "trace");
        let target = source.add_sink(POSTGRES, servers.target.neighbour(""));
        let broker = Broker::mock(1);
        // In one partition, a truncate is in order with the other events.
        let tables = [&NEVER_RESYNCED[..], &RESYNCED, &chunked::TABLES, &LATER, &["beacons"]].concat();
        tables.iter().for_each(|table| broker.faults().create_topic(table));
        source.also_send_to(&broker, KAFKA_SETTINGS);
        let failpoints = source.failpoints();
        failpoints.shorten(Timer::Pace, 60);
        let (to_source, to_target) = (source.proxy(), target.proxy());
        Self { source, target, broker, to_source, to_target, failpoints, requests: RefCell::default() }
    }

    /// Waits until the slot is confirmed up to now, which shows that every sink works.
    #[track_caller]
    pub fn wait_for_progress(&self, running: &Running) {
        let (now, slot) = (self.source.value("select pg_current_wal_flush_lsn()"), &self.source.name);
        let confirmed = format!(
            "select from pg_replication_slots where slot_name = '{slot}' and confirmed_flush_lsn >= '{now}'"
        );
        // Before that, the slot may not exist.
        running.wait_until("a start", || running.get("/readyz").status == 200);
        running.wait_until("the slot to advance", || !self.source.sql(&confirmed).is_empty());
    }

    /// Writes a row, and waits until a reader of each of these sinks sees it.
    #[track_caller]
    pub fn wait_for_beacon(&self, running: &Running, sinks: &[&str]) {
        let id = self.source.value("insert into beacons default values returning id");
        let is_beacon = |event: &[u8]| {
            memchr::memmem::find(event, format!(r#""after":{{"id":{id}}}"#).as_bytes()).is_some()
        };
        for &sink in sinks {
            let what = format!("beacon {id} in {sink}");
            match sink {
                FILES => running.wait_until(&what, || {
                    let files = files_under(&self.source.path("out/public.beacons"));
                    files.iter().any(|file| is_beacon(&std::fs::read(file).unwrap_or_default()))
                }),
                POSTGRES => {
                    running.wait_until(&what, || {
                        self.target.value("select to_regclass('beacons') is not null") == "t"
                    });
                    running.wait_until(&what, || {
                        !self.target.sql(&format!("select from beacons where id = {id}")).is_empty()
                    });
                }
                _ => {
                    let consumer = self.consumer_of("beacons");
                    let mut messages = std::iter::from_fn(|| consumer.poll(Duration::ZERO));
                    running.wait_until(&what, || {
                        messages.any(|it| it.is_ok_and(|it| it.payload().is_some_and(is_beacon)))
                    });
                }
            }
        }
    }

    fn consumer_of(&self, topic: &str) -> BaseConsumer {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.broker.address).set("fetch.wait.max.ms", "20");
        let consumer: BaseConsumer =
            config.set("group.id", "tests").set("enable.auto.commit", "false").create().unwrap();
        let mut assignment = TopicPartitionList::new();
        assignment.add_partition_offset(topic, 0, Offset::Offset(0)).unwrap();
        consumer.assign(&assignment).unwrap();
        consumer
    }

    /// Without a sink, for all of them.
    pub fn resync(&self, table: &str, sink: Option<&str>) {
        self.requests.borrow_mut().note_resync(table, sink);
        self.resync_behind_the_oracle_s_back(table, sink);
    }

    pub fn resync_behind_the_oracle_s_back(&self, table: &str, sink: Option<&str>) {
        let mut command = self.source.command(&["resync", &format!("public.{table}")]);
        command.args(sink.into_iter().flat_map(|sink| ["--sink", sink]));
        self.source.launch(command.env_remove("WALMASK_FAILPOINTS")).wait().succeeded();
    }

    pub fn limit_backfills(&self, rows_per_second: i64) {
        self.source.set(RATE, rows_per_second);
    }

    /// Finishes every backfill, at full speed. Any later snapshot needs a later request.
    #[track_caller]
    pub fn settle(&self) {
        self.source.unset(RATE);
        self.source.catch_up();
        self.limit_backfills(chunked::ROWS_PER_SECOND);
        let mut requests = self.requests.borrow_mut();
        for table in NEVER_RESYNCED.iter().filter(|_| !requests.has_settled()) {
            self.target.sql(&format!("insert into {table} (id) values ({STRAY_ID})"));
        }
        requests.note_settled();
    }

    pub fn judge(&self) -> Vec<Finding> {
        oracle::judge(self.source, &self.target, &self.broker.messages(), &self.requests.borrow())
    }

    /// Nothing may be writing any more.
    #[track_caller]
    pub fn assert_faithful(&self) {
        self.settle();
        let mut findings = self.judge();
        let count = findings.len();
        // One fault in a table often causes many.
        findings.dedup_by(|one, other| {
            (one.violation, &one.place, &one.table) == (other.violation, &other.place, &other.table)
        });
        let logs = self.source.all_files("captured").into_iter().flat_map(std::fs::read_to_string);
        let reasons = logs.flat_map(|log| {
            Vec::from_iter(log.lines().filter(|it| it.contains("is stale")).map(str::to_owned))
        });
        let shown = &findings[..findings.len().min(20)];
        assert!(count == 0, "{count} findings, such as {shown:#?}, after {:#?}", Vec::from_iter(reasons));
    }
}
