//! Joins the source, the masks and the sinks. It reads the config, runs preflight, keeps the state directory, and
//! drives `run`, `copy` and `verify`, with their logs and metrics.

pub mod audience;
pub mod config;
mod error;
pub mod masks;
pub mod observe;
pub mod pipeline;
pub mod preflight;
pub mod snapshot_subset;
pub mod source;
pub mod state;
mod subset;
mod table_order;
pub mod verify;
