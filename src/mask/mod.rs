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
mod pruning;
mod rows;
mod seal;
mod step;
mod trial;
mod wasm;
pub mod watermark;
mod workbench;

use std::ops::Deref;
use std::sync::Arc;

pub use guarantee::Sharer;
pub use keyring::Keyring;
pub use library::Library;
pub use mappings::{Access, Mappings};
pub use masker::{Draft, Masker, Outcome, StepCost};
pub use plugins::{MaskReport, PluginReport, Plugins};
pub use trial::{TrialRow, joining_remedy, joins, specimens};
pub use wasm::{PluginSettings, check_plugin_column};
pub use workbench::{BoundMask, Usage, Workbench};

use crate::event::Batch;

/// Rows that have been through their table's plan. Only this module can make one.
pub struct Masked {
    batch: Batch,
    /// For each field, the name that the config knows it by, which is newer than its own after a rename.
    rule_names: Arc<[String]>,
}

impl Deref for Masked {
    type Target = Batch;

    fn deref(&self) -> &Batch {
        &self.batch
    }
}
