//! One plugin in the sandbox that `run` uses, but under a public key and with its own words kept.

use std::collections::BTreeMap;
use std::sync::Arc;

use walmask_core::diagnostic::Result;
use walmask_core::event::Column;
use walmask_core::policy::{MaskSpec, OptionData};
use walmask_sdk::{ColumnType, ColumnView, Declarations, TEST_KEY};

use super::binding::Binding;
use super::error::MaskError;
use super::wasm::{GuestOutput, Plugin, Runtime, Transcript};
use super::{Keyring, MaskRegistry, PluginSettings};

pub struct Workbench {
    pub plugin: Arc<Plugin>,
    name: String,
    registry: MaskRegistry,
    transcript: Transcript,
}

/// A mask with its options and column types.
#[derive(Clone)]
pub struct Usage {
    pub mask: String,
    /// The mask's name, unless it is given.
    pub label: Option<String>,
    pub options: serde_json::Map<String, serde_json::Value>,
    /// As in a [`MaskSpec`].
    pub option_files: BTreeMap<String, OptionData>,
    pub inputs: Vec<ColumnType>,
    pub outputs: Vec<ColumnType>,
}

pub struct BoundMask(Arc<Binding>);

impl Workbench {
    pub fn open(name: &str, settings: &PluginSettings) -> Result<Self> {
        let transcript = Transcript::default();
        let runtime = Runtime::start("".as_ref())?.recording(transcript.clone());
        let plugin = Arc::new(Plugin::load(&runtime, name, settings).map_err(|problem| {
            // Such as a panic in a Go package's `init`.
            let printed = transcript.take().printed;
            let Some(said) = printed.lines().find(|line| !line.trim().is_empty()) else { return problem };
            let message = format!("{}; it said {said:?}", problem.message);
            problem.with_message(message)
        })?);
        let registry =
            MaskRegistry::of(Keyring::new(TEST_KEY.to_owned())?, [(name.to_owned(), plugin.clone())].into());
        Ok(Self { plugin, name: name.to_owned(), registry, transcript })
    }

    /// # Errors
    /// With the mask's reason, if it refuses.
    pub fn bind(&self, usage: &Usage) -> Result<BoundMask, String> {
        self.bind_in(Some(self.name.clone()), usage)
    }

    /// The standard mask of the same name, if there is one and it accepts.
    pub fn bind_built_in(&self, usage: &Usage) -> Option<BoundMask> {
        self.bind_in(None, usage).ok()
    }

    fn bind_in(&self, plugin: Option<String>, usage: &Usage) -> Result<BoundMask, String> {
        let name = usage.mask.to_lowercase();
        let spec = MaskSpec {
            plugin,
            label: usage.label.clone().unwrap_or_else(|| name.clone()),
            options: usage.options.clone().into_iter().collect(),
            option_files: usage.option_files.clone(),
            name,
            ..MaskSpec::new(&usage.mask, &<_>::default())
        };
        self.registry.bind(&spec, usage.inputs.clone(), usage.outputs.clone()).map(BoundMask)
    }

    /// What the plugin has said since the last call.
    pub fn words(&self) -> GuestOutput {
        self.transcript.take()
    }
}

impl BoundMask {
    pub fn declarations(&self) -> &Declarations {
        &self.0.declarations
    }

    /// # Errors
    /// With what `run` would say.
    pub fn apply(&self, rows: usize, inputs: &[ColumnView<'_>]) -> Result<Vec<Column>, String> {
        self.0.apply(rows, inputs).map_err(|MaskError(reason)| reason)
    }
}
