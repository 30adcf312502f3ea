//! Masked rows as bytes. No I/O.

mod connect;
pub mod copy_text;
mod debezium;
pub mod json;
#[doc(hidden)]
pub mod json_value;
pub mod message;
pub mod options;
mod scan;
