//! The mapping store as an attempt starts. Opening it reads all of it, so that is kept off the main thread.

use super::{Pipeline, internal};
use crate::diagnostic::Result;
use crate::mask::{Library, Mappings};
use crate::state::{Anchor, MappingsMark, Resync};

pub async fn check(library: &Library) -> Result<()> {
    aside(library, Mappings::check).await
}

async fn aside<T: Send + 'static>(library: &Library, work: fn(&Mappings) -> Result<T>) -> Result<T> {
    let mappings = library.mappings.clone();
    let done = tokio::task::spawn_blocking(move || work(&mappings)).await;
    done.map_err(|_| internal("opening the mapping store failed"))?
}

impl Pipeline<'_> {
    /// Gives the mark for the anchor. Rules without a guarantee leave the store alone, for when one comes back.
    pub(super) async fn prepare_mappings(
        &self,
        anchor: Option<&Anchor>,
        resyncs: &[Resync],
    ) -> Result<Option<MappingsMark>> {
        if resyncs.iter().any(|resync| resync.new_mappings) {
            tracing::info!("starting a new mapping store");
            aside(&self.library, Mappings::replace).await
        } else if self.config.rulebook.rules.need_mappings() {
            aside(&self.library, Mappings::prepare).await
        } else {
            Ok(anchor.and_then(|anchor| anchor.mappings))
        }
    }
}
