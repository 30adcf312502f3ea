//! walmask from outside: the binary against real servers. One test binary, since each takes long to link.
#![allow(clippy::unwrap_used, reason = "a panic is how a test or its harness fails")]

mod harness;

mod absent_values;
mod bad_input;
mod connections;
mod demo;
mod file_sink;
mod masking;
mod metrics;
mod no_leaks;
mod plugin_host;
mod publications;
mod recovery;
mod slots;
mod snapshot;
mod stream;
mod throwaway_server;
mod types;
