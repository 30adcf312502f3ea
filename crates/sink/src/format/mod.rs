//! Masked rows as bytes. No I/O.

pub(crate) mod connect;
pub mod copy_binary;
pub mod copy_text;
mod csv;
mod debezium;
pub mod flat;
mod json;
#[doc(hidden)]
pub mod json_value;
pub mod message;
pub mod options;
#[cfg(feature = "parquet")]
pub(crate) mod parquet;
mod scan;
pub(crate) mod subject;
pub(crate) mod value_type;
