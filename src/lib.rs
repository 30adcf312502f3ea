//! Masks a Postgres change stream. The `walmask` binary is the interface; this library is its inside.

pub mod authoring;
mod checksum;
pub mod cli;
pub mod config;
pub mod console;
pub mod demo;
pub mod diagnostic;
pub mod discover;
pub mod durable;
pub mod event;
#[doc(hidden)]
pub mod failpoint;
pub mod format;
pub mod import;
pub mod mask;
pub mod observe;
pub mod pipeline;
pub mod policy;
pub mod postgres;
pub mod preflight;
mod secret_file;
pub mod sink;
pub mod source;
pub mod state;
pub mod trace;
pub mod verify;

/// Property tests run the same cases every time.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
