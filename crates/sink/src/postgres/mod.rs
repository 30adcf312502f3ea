//! A masked replica in another Postgres.
//!
//! The checkpoint is a row in the target, written in the same transaction as the data. That transaction ends only
//! between source transactions, so each change lands exactly once and a reader never sees part of one.

mod apply;
mod backfill;
mod bulk_load;
mod checkpoint_table;
mod compact;
mod design;
mod designer;
mod expression;
mod follow;
mod foreign_objects;
mod incremental;
mod liveness;
mod loosen;
mod objects;
mod owner;
mod partitions;
mod plan;
mod refill;
mod schema_comparison;
mod search_path;
mod sequences;
mod session;
mod sink;
mod source_ddl;
mod staging;
mod statements;
mod target;
mod target_check;
mod writer;

pub use bulk_load::PostgresBulkLoad;
pub(crate) use bulk_load::existing_data;
pub use checkpoint_table::{read_checkpoint, read_left_out};
pub use incremental::KeyLookup;
pub use objects::SchemaWatch;
pub use plan::{DeliveredTable, Opening, ReplicaPlan, Reshaping};
pub use schema_comparison::SchemaDifference;
pub use session::{call, connect, diagnose};
pub(crate) use sink::PostgresSink;
pub use target::TargetTable;
pub use target_check::{Upstream, inspect};
