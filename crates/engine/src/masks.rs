//! From a config to the masks that its rules can name, and their mapping store.

use std::sync::Arc;

use walmask_core::diagnostic::{Failure, Result};
use walmask_mask::{Access, Mappings, MaskRegistry, StoreVersion};

use crate::config::Config;
use crate::error::internal;
use crate::state::StateDir;

/// Compiles the config's plugins. `access` says what guarantees may do with the state's mapping store.
pub fn load(config: &Config, access: Access) -> Result<MaskRegistry, Failure> {
    load_with_mappings(config, Mappings::new(Some(StateDir::new(&config.state_dir).mapping_store()), access))
}

pub(crate) fn load_with_mappings(config: &Config, mappings: Arc<Mappings>) -> Result<MaskRegistry, Failure> {
    MaskRegistry::load(
        config.masking_key.keyring()?,
        &config.rule_config.plugins,
        &config.state_dir,
        mappings,
    )
    .map(|registry| registry.for_audience(config.recipients.audience.clone()))
}

pub(crate) async fn check_mappings(mask_registry: &MaskRegistry) -> Result<()> {
    run_blocking(mask_registry, Mappings::check).await
}

pub(crate) async fn prepare_mappings(mask_registry: &MaskRegistry) -> Result<Option<StoreVersion>> {
    run_blocking(mask_registry, Mappings::prepare).await
}

pub(crate) async fn replace_mappings(mask_registry: &MaskRegistry) -> Result<Option<StoreVersion>> {
    run_blocking(mask_registry, Mappings::replace).await
}

/// Opening the store reads all of it, so that is kept off the main thread.
async fn run_blocking<T: Send + 'static>(
    mask_registry: &MaskRegistry,
    work: fn(&Mappings) -> Result<T>,
) -> Result<T> {
    let mappings = mask_registry.mappings.clone();
    let done = tokio::task::spawn_blocking(move || work(&mappings)).await;
    done.map_err(|_| internal("opening the mapping store failed"))?
}
