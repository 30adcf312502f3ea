//! walmask from outside: the binary against real servers. One test binary, since each takes long to link.
#![allow(clippy::unwrap_used, reason = "a panic is how a test or its harness fails")]

mod harness;

mod absent_values;
mod bad_input;
mod conditions;
mod config_files;
mod connections;
mod demo;
mod discovery;
mod file_sink;
mod guarantees;
mod masking;
mod memory;
mod metrics;
mod nested_values;
mod no_leaks;
mod plugin_commands;
mod plugin_faults;
mod plugin_guide;
mod plugin_host;
mod preflight;
mod preview_and_try;
mod publications;
mod recovery;
mod reload;
mod replica;
mod rule_changes;
mod rule_language;
mod schema_changes;
mod slots;
mod snapshot;
mod standard_masks;
mod status;
mod stored_formats;
mod stream;
mod table_changes;
mod teardown;
mod throwaway_server;
mod types;
mod verify;
