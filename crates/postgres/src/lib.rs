//! Talks to Postgres: connections as libpq makes them, the catalog, and in [`source`] the publication, the slot,
//! snapshots and the `pgoutput` stream.

mod address;
mod auth_policy;
mod authentication;
pub mod catalog;
mod conninfo;
mod derivation;
mod endpoint;
mod error;
mod handover;
mod hosts;
mod login;
mod paced;
mod password_command;
mod sample;
mod search_path;
mod server;
mod session;
pub mod source;
mod sql;
mod stall;
mod tls;
mod types;

pub use address::Address;
use address::Socket;
pub use endpoint::Endpoint;
pub use error::ServerError;
use error::connection_lost;
pub use sample::{TableSampler, try_query};
pub use search_path::SearchPaths;
pub use server::Server;
pub use sql::{Sql, quote_literal};
pub use stall::{STALL, stall, within_stall};
pub use types::Types;
