//! Connecting to Postgres, its errors and its catalog.

pub mod catalog;
mod endpoint;
mod error;
mod server;
mod sql;
mod types;

pub use endpoint::{Address, Endpoint, Socket};
pub use error::{ServerError, connection_lost};
pub use server::Server;
pub use sql::{STALL, Sql, quote_literal, session_options, within_stall};
pub use types::Types;
