//! The publication, the slot, snapshots and the stream of changes.

mod batch;
mod catalog_snapshot;
pub mod chunk;
mod computed;
pub mod connection;
mod copy_text;
mod error;
pub mod guard;
pub mod increment;
pub mod insert_publication;
pub mod key_lookup;
pub mod key_match;
pub mod key_order;
mod pacing;
pub mod partition_rows;
pub mod pgoutput;
pub mod publication;
pub mod replication;
mod settings;
pub mod slot;
pub mod snapshot;
pub mod sql_decoding;
pub mod synchronous;
mod table_reader;
pub mod table_versions;
pub mod transactions;
pub mod unfit;
pub mod unstreamed;
mod visibility;
mod wire;
pub mod writers;

pub use batch::{BATCH_BYTES, BATCH_ROWS, BatchBuilder};
pub use catalog_snapshot::CatalogSnapshot;
pub use settings::{Incremental, Overlap, SourceSettings};
pub use visibility::Visibility;
pub use wire::row_too_large;
