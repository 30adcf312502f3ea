//! What a line of the audit trail says.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use walmask_core::checksum::sha256;
use walmask_core::diagnostic::Failure;
use walmask_core::stored::Stored;

use crate::audience::Masking;
use crate::config::Config;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// In RFC 3339, to the second.
    pub at: String,
    #[serde(flatten)]
    pub event: Event,
}

impl Stored for Entry {
    const FORMAT_VERSION: u32 = 1;
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", tag = "event")]
pub enum Event {
    Started {
        /// Its end has the same number.
        run: i64,
        command: Command,
        accept_change: bool,
        #[serde(flatten)]
        build: Build,
    },
    Ended {
        run: i64,
        outcome: RunOutcome,
        codes: BTreeSet<String>,
        /// The events that each sink committed.
        rows: BTreeMap<String, u64>,
    },
    Reloaded {
        #[serde(flatten)]
        build: Build,
    },
    ReloadRefused {
        codes: BTreeSet<String>,
    },
    /// `None` is all of them.
    Resync {
        tables: Option<Vec<String>>,
        sink: Option<String>,
        new_mappings: bool,
    },
    Accepted {
        command: Command,
        sinks: Vec<String>,
        config: String,
        /// Of the masks and filters that were accepted. Unlike `config`, it changes with the key.
        fingerprint: String,
        changes: Vec<AcceptedChange>,
    },
    /// Stands for the oldest lines, which made room for newer ones.
    Trimmed {
        lines: u64,
        /// How many of them were accepted changes.
        accepted: u64,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Command {
    Run,
    Copy,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RunOutcome {
    Completed,
    /// By a signal.
    Stopped,
    /// Before any row moved.
    Refused,
    Failed,
}

/// All the code and settings that rows are masked by.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Build {
    pub version: String,
    /// See [`Config::digest`].
    pub config: String,
    /// The SHA-256 of each plugin's file.
    pub plugins: BTreeMap<String, String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AcceptedChange {
    pub table: String,
    pub column: Option<String>,
    pub change: String,
}

impl Entry {
    pub fn now(event: Event) -> Self {
        Self { at: Self::time_now(), event }
    }

    pub fn time_now() -> String {
        humantime::format_rfc3339_seconds(SystemTime::now().max(SystemTime::UNIX_EPOCH)).to_string()
    }
}

impl Event {
    pub(crate) fn reload_refused(failure: &Failure) -> Self {
        Self::ReloadRefused { codes: codes(failure) }
    }

    /// The sinks of an accepted change.
    pub(super) fn accepted_for(&self) -> &[String] {
        if let Self::Accepted { sinks, .. } = self { sinks } else { &[] }
    }

    /// Whether a change that was accepted before it may have been undone by now.
    pub(super) fn may_change_accepted(&self) -> bool {
        matches!(
            self,
            Self::Ended { outcome: RunOutcome::Completed | RunOutcome::Stopped, .. }
                | Self::Reloaded { .. }
                | Self::Resync { .. }
        )
    }
}

impl Build {
    /// With the plugins as they were loaded.
    pub fn of(config: &Config, audiences: &[Masking]) -> Self {
        Self::with(config, audiences.iter().take(1).flat_map(|it| it.mask_registry.plugin_digests()))
    }

    /// With the plugins as their files are now.
    pub(crate) fn of_files(config: &Config) -> Self {
        let plugins = config.rule_config.plugins.iter();
        Self::with(
            config,
            plugins.filter_map(|(name, it)| Some((name.clone(), sha256(&fs::read(&it.path).ok()?)))),
        )
    }

    fn with(config: &Config, plugins: impl Iterator<Item = (String, String)>) -> Self {
        Self {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            config: config.digest(),
            plugins: plugins.collect(),
        }
    }
}

impl Command {
    pub fn name(self) -> &'static str {
        match self {
            Self::Run => "run",
            Self::Copy => "copy",
        }
    }
}

pub(super) fn codes(failure: &Failure) -> BTreeSet<String> {
    failure.errors().map(|error| error.code.name().to_owned()).collect()
}
