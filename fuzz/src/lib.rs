//! Fuzz targets for all that walmask parses. Each holds a parser against a plain model or a round trip.

mod array;
mod config;
mod copy;
mod model;
mod pgoutput;
mod plugin_output;

#[derive(Clone, Copy)]
pub struct Target {
    /// Also the name of its folder in `fuzz/seeds`.
    pub name: &'static str,
    /// Tells whether the input was accepted, and panics if it shows a bug.
    pub run: fn(&[u8]) -> bool,
}

pub const TARGETS: [Target; 5] = [
    Target { name: "pgoutput", run: pgoutput::run },
    Target { name: "copy", run: copy::run },
    Target { name: "array", run: array::run },
    Target { name: "config", run: config::run },
    Target { name: "plugin-output", run: plugin_output::run },
];
