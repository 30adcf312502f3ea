//! Masked batches that only the sinks which they were masked for can open.

use walmask_core::diagnostic::Result;
use walmask_core::event::Audience;
use walmask_mask::{Masked, Masker};

use crate::error::internal;

/// A sink's queue carries nothing else, so no mistake in routing can give it rows under another sink's rules or key.
#[derive(Clone, Default)]
pub struct Addressed {
    audience: Audience,
    batches: Vec<Masked>,
}

impl Addressed {
    /// `masker` has made the batch.
    pub fn push(&mut self, masker: &Masker, batch: Masked) -> Result<()> {
        self.open_mut(&masker.audience)?.push(batch);
        Ok(())
    }

    pub fn open(&self, audience: &Audience) -> Result<&[Masked]> {
        let is_meant = self.batches.is_empty() || self.audience == *audience;
        is_meant.then_some(&self.batches[..]).ok_or_else(|| internal("rows were masked for another sink"))
    }

    pub fn open_mut(&mut self, audience: &Audience) -> Result<&mut Vec<Masked>> {
        self.open(audience)?;
        self.audience = audience.clone();
        Ok(&mut self.batches)
    }
}
