//! An audience with its masks loaded.

use std::sync::Arc;

use walmask_core::diagnostic::{Failure, Result, merge_by_audience};
use walmask_core::event::Audience;
use walmask_mask::{Access, Mappings, MaskRegistry};

use crate::config::Config;
use crate::masks;

/// All that masks the rows of the sinks which have the same rules and key.
pub struct Masking {
    /// One of [`Config::audiences`].
    pub config: Arc<Config>,
    pub mask_registry: MaskRegistry,
}

impl Masking {
    /// One for each audience of a whole config. They share the mapping store, whose entries depend on the key.
    pub fn load_all(config: &Config, access: Access) -> Result<Vec<Self>, Failure> {
        Self::load_with_mappings(config, &Mappings::new(Some(config.state().mapping_store()), access))
    }

    /// For a reload, which goes on with the store that is open.
    pub(crate) fn load_with_mappings(
        config: &Config,
        mappings: &Arc<Mappings>,
    ) -> Result<Vec<Self>, Failure> {
        let (audiences, mut loaded, mut problems) = (config.audiences()?, Vec::new(), Vec::new());
        for config in &audiences {
            match masks::load_with_mappings(config, mappings.clone()) {
                Ok(mask_registry) => loaded.push(Self { config: config.clone(), mask_registry }),
                Err(Failure(own)) => problems.push((&config.recipients.audience, own)),
            }
        }
        problems.extend(loaded.iter().map(|it| (it.audience(), Vec::new())));
        Failure::check(merge_by_audience(problems))?;
        Ok(loaded)
    }

    pub fn audience(&self) -> &Audience {
        &self.config.recipients.audience
    }

    /// The places of its sinks among all sinks.
    pub fn sinks(&self) -> &[usize] {
        &self.config.recipients.places
    }
}

/// Stores which history each sink has.
pub(crate) fn save_histories(audiences: &[Masking]) -> Result<()> {
    let sinks = audiences.iter().flat_map(|Masking { config, .. }| {
        config.sinks.iter().map(|sink| (&*sink.name, &config.recipients.history))
    });
    audiences.first().map_or(Ok(()), |first| first.config.state().save_histories(sinks))
}
