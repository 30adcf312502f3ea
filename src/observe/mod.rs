//! Logs, metrics and health. None of them ever holds a value.

mod health;
pub mod http;
pub mod log;
mod metrics;

pub use health::Health;
pub use metrics::{Metrics, observe_repeatedly};
