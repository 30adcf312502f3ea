//! Delivers masked rows to files, S3, Kafka, standard output or Postgres. A [`Sink`] takes snapshots and the stream,
//! for `run` and `copy` alike. It commits a [`SinkCheckpoint`] with its rows, and takes nothing but
//! [`walmask_mask::Masked`].
//!
//! The Cargo features `kafka`, `s3`, `hdfs` and `parquet` each add that destination or format, with its dependencies.
//! [`settings`] is the same in every build, so that a config can be read and told which feature it needs.

// Some shared code serves only one feature. A build with all of them still finds what is really dead.
#![cfg_attr(
    not(all(feature = "kafka", feature = "s3", feature = "hdfs", feature = "parquet")),
    allow(dead_code)
)]

#[cfg(any(feature = "kafka", feature = "s3"))]
mod aws;
mod bulk_load;
mod capabilities;
mod checkpoint;
mod checkpoint_file;
mod feature;
mod file;
pub mod format;
mod format_settings;
#[cfg(feature = "kafka")]
mod kafka;
mod open;
#[cfg(any(feature = "kafka", feature = "s3", feature = "hdfs"))]
mod own_runtime;
pub mod postgres;
mod readable;
pub mod settings;
mod sink;
mod stdout;
mod subjects;
mod table_check;
mod table_list;
mod threads;

pub use bulk_load::{CopyRole, ExistingData, LoadRequest, WriteMode};
pub use capabilities::{Capabilities, OldRows, Storage};
pub use checkpoint::{
    BackfillCursor, CursorBasis, IncrementalCursor, SinkCheckpoint, SubsetVersion, TableSync,
};
pub use file::views;
pub use open::{
    InspectedSink, existing_data, finish_commit, inspect, open, open_bulk_load, read_checkpoint,
    read_left_out,
};
pub use readable::ReadableSink;
pub use sink::{BatchSlice, Command, Flushed, Sink, SinkContext, SnapshotStart};
