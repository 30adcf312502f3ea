//! Masked rows as bytes. No I/O.

pub mod json;
mod json_value;
