//! Runs a table's plan on its rows, with built-in masks or sandboxed WebAssembly plugins. It also holds the key, the
//! mapping store and watermarks. Raw values end here: only this crate can make a [`Masked`].

mod binding;
mod error;
mod fingerprint;
mod guarantee;
mod keyring;
mod known_results;
mod mappings;
mod masker;
mod nested;
mod option_files;
mod outcome;
mod plugins;
mod pruning;
mod registry;
mod repeats;
mod request;
mod rows;
mod seal;
mod signature;
mod step;
mod step_input;
mod trial;
mod wasm;
pub mod watermark;
mod workbench;

use std::ops::Deref;
use std::sync::Arc;

pub use guarantee::Sharer;
pub use keyring::Keyring;
pub use mappings::{Access, Mappings, StoreFolder, StoreVersion};
pub use masker::{Draft, Masker, StepCost};
pub use outcome::Outcome;
pub use plugins::{MaskReport, PluginReport, Plugins};
pub use registry::MaskRegistry;
pub use seal::Sealer;
pub use signature::Signature;
pub use trial::{TrialRow, joining_remedy, joins, specimens};
use walmask_core::event::Batch;
pub use wasm::{Asked, PluginSettings, WasiCall, check_plugin_column};
pub use workbench::{BoundMask, Usage, Workbench};

/// Rows that have been through their table's plan.
#[derive(Clone)]
pub struct Masked {
    batch: Batch,
    /// For each field, the name that the config knows it by, which is newer than its own after a rename.
    rule_names: Arc<[String]>,
}

impl Masked {
    pub fn has_shape_of(&self, other: &Self) -> bool {
        (&self.relation, &self.rule_names) == (&other.relation, &other.rule_names)
    }

    /// Adds the changes of a later batch, which must have its shape.
    pub fn append(&mut self, later: &Self) {
        self.batch.append(later);
    }
}

impl Deref for Masked {
    type Target = Batch;

    fn deref(&self) -> &Batch {
        &self.batch
    }
}
