//! The mapping store as an attempt starts. Opening it reads all of it, so that is kept off the main thread.

use super::{Pipeline, internal};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::mask::{Library, Mappings};
use crate::sink::Ledger;
use crate::state::{Anchor, MappingsMark, Resync};

pub async fn check(library: &Library) -> Result<()> {
    aside(library, Mappings::check).await
}

pub async fn prepare(library: &Library) -> Result<Option<MappingsMark>> {
    aside(library, Mappings::prepare).await
}

async fn aside<T: Send + 'static>(library: &Library, work: fn(&Mappings) -> Result<T>) -> Result<T> {
    let mappings = library.mappings.clone();
    let done = tokio::task::spawn_blocking(move || work(&mappings)).await;
    done.map_err(|_| internal("opening the mapping store failed"))?
}

impl Pipeline<'_> {
    /// A slot that is adopted for a sink with rows means that the state was lost, and the store with it.
    pub(super) fn refuse_lost_mappings(&self, ledgers: &[Ledger]) -> Result<()> {
        let has_rows = ledgers.iter().any(|ledger| !ledger.tables.is_empty());
        if !has_rows || !self.config.rulebook.rules.need_mappings() || self.state.has_mapping_store() {
            return Ok(());
        }
        Err(Diagnostic::error(
            Code::MappingsUnusable,
            "a sink holds this slot's rows, but the state has no mapping store, so their results would change",
            "restore the state directory, or run `walmask teardown` and start afresh",
        ))
    }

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
            prepare(&self.library).await
        } else {
            Ok(anchor.and_then(|anchor| anchor.mappings))
        }
    }
}
