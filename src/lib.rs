//! Masks a Postgres change stream. The `walmask` binary is the interface; this library is its inside.

pub mod demo;
pub mod diagnostic;
pub mod event;

/// Property tests run the same cases every time.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
