//! The part of preflight that reads the source, the sinks and the state directory.

pub mod accepted;
pub mod audit;
pub mod check;
pub mod continuity;
pub mod copy;
mod detect_restore;
mod guard;
mod json_paths;
mod reference_indexes;
pub mod rules_only;
pub mod run;
pub mod sinks;
pub mod slot;
mod views;
