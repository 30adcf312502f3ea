//! Logs, metrics and health. None of them ever holds a value.

pub mod activity;
mod activity_metrics;
mod colour;
mod health;
pub mod log;
mod metrics;
pub mod progress;
mod table_metrics;

pub use colour::{Colours, Style};
pub use health::{Health, Readiness};
pub use metrics::Metrics;
pub(crate) use metrics::observe_repeatedly;
pub(crate) use progress::TableProgress;
