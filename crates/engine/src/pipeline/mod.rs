//! Wires source, masks and sinks together, and starts again after a transient fault.
//!
//! `run` makes one `attempt` after another. An attempt runs preflight, creates the publication and the slot (`start`),
//! and then streams (`follow`). The `supervisor` keeps each table's state in each sink, and starts a `backfill` beside
//! the stream for each table that a sink lacks. A sink that fails is set aside, and returns by way of `catch_up`.
//!
//! Sinks with the same rules and key are an audience, which has its own schema, supervisor and routes over the one
//! stream. A `live_subset` narrows the stream for a sink whose rules cascade.
//!
//! One thread reads and decodes (`batcher`), several mask, and each sink has its own (`sink_driver`). Bounded queues
//! join them (`stages`). The `copy` command runs the same `snapshot` job through the same threads, without a slot.

mod activity;
mod attempt;
mod backfill;
mod backfill_pacing;
mod batcher;
mod catalog_tracker;
mod catch_up;
mod checkpoints;
mod confirmer;
mod context;
mod control;
pub mod copy;
mod create_slot;
mod drain;
mod follow;
mod identities;
mod identity_watch;
mod insert_stream;
mod junction;
mod lane;
mod live_subset;
mod mappings;
mod monitor;
mod new_partitions;
mod observer;
mod outcome;
mod partitions;
mod progress;
mod publisher;
mod recovery;
mod refresh;
mod reload;
mod reporter;
mod reshaper;
mod retry;
mod routes;
mod run;
mod run_state;
mod schema_tracker;
mod signals;
mod sink_driver;
mod slot_reader;
mod snapshot;
mod stages;
mod start;
mod stream_evidence;
mod supervisor;
mod teardown;
mod triage;

pub use observer::Observer;
pub use outcome::Outcome;
pub use run::{Options, run};
pub use teardown::tear_down;
