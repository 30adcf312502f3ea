//! Runs plans. Raw values end here.

mod binding;
mod fingerprint;
mod guarantee;
mod keyring;
mod library;
mod mappings;
mod masker;
mod nested;
mod plugins;
mod rows;
mod step;
mod wasm;
mod workbench;

use std::ops::Deref;

pub use guarantee::Sharer;
pub use keyring::Keyring;
pub use library::Library;
pub use mappings::{Access, Mappings};
pub use masker::{Draft, Masker, Outcome, StepCost};
pub use plugins::{MaskReport, PluginReport, Plugins};
pub use wasm::check_plugin_column;
pub use workbench::{BoundMask, Usage, Workbench};

use crate::event::Batch;

/// Rows that have been through their table's plan. Only this module can make one.
pub struct Masked(Batch);

impl Deref for Masked {
    type Target = Batch;

    fn deref(&self) -> &Batch {
        &self.0
    }
}
