//! A mask registry's plugins apart from its key and its store: to describe, and to try rules with.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use serde::Serialize;

use super::wasm::Plugin;
use super::{Keyring, MaskRegistry};

#[derive(Clone)]
pub struct Plugins(BTreeMap<String, Arc<Plugin>>);

#[derive(Serialize)]
pub struct PluginReport {
    name: String,
    sha256: String,
    pinned: bool,
    interface: Option<String>,
    memory_mb: usize,
    timeout_ms: u64,
    masks: Vec<MaskReport>,
}

#[derive(Serialize)]
pub struct MaskReport {
    pub name: String,
    summary: String,
    /// A plugin declares a version as it binds, so its mask has none until a rule uses it.
    versions: BTreeSet<String>,
}

impl Plugins {
    /// A mask registry with no store, whose plugins run in instances that have seen no row, and only until `deadline`.
    pub fn for_trial(&self, keyring: Keyring, deadline: Instant) -> MaskRegistry {
        let apart = |(name, plugin): (&String, &Arc<Plugin>)| (name.clone(), plugin.apart(deadline).into());
        MaskRegistry::of(keyring, self.0.iter().map(apart).collect())
    }
}

impl MaskRegistry {
    pub fn plugins(&self) -> Plugins {
        Plugins(self.plugins.clone())
    }

    /// Each plugin's name, and the SHA-256 of its file.
    pub fn plugin_digests(&self) -> impl Iterator<Item = (String, String)> {
        self.plugins.iter().map(|(name, plugin)| (name.clone(), plugin.sha256.clone()))
    }

    pub fn describe_plugins(&self) -> Vec<PluginReport> {
        let describe = |(name, plugin): (&String, &Arc<Plugin>)| {
            let masks = plugin.masks.iter().map(|mask| MaskReport {
                name: format!("{name}.{}", mask.name),
                summary: mask.summary.clone(),
                versions: self.bound_versions(name, &mask.name.to_lowercase()),
            });
            PluginReport {
                name: name.clone(),
                sha256: plugin.sha256.clone(),
                pinned: plugin.settings.sha256.is_some(),
                interface: plugin.interface.version.clone(),
                memory_mb: plugin.settings.memory_bytes >> 20,
                timeout_ms: plugin.settings.timeout.as_millis() as u64,
                masks: masks.collect(),
            }
        };
        self.plugins.iter().map(describe).collect()
    }
}

impl PluginReport {
    /// Adds what the same plugin has declared in another registry.
    pub fn add_versions(&mut self, other: Self) {
        self.masks.iter_mut().zip(other.masks).for_each(|(own, other)| own.versions.extend(other.versions));
    }
}

impl MaskReport {
    pub fn standard() -> Vec<Self> {
        let describe = |mask: &walmask_sdk::Definition| Self {
            name: mask.name.to_owned(),
            summary: mask.summary.to_owned(),
            versions: [walmask_std::VERSION.to_owned()].into(),
        };
        walmask_std::MASKS.iter().map(describe).collect()
    }
}
