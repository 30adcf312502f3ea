//! Masked rows as bytes. No I/O.

pub mod copy_text;
pub mod json;
mod json_value;
