use super::Source;
use super::continuity::check_same_slot;
use crate::diagnostic::Result;
use crate::source::publication::{self, Publication};
use crate::source::slot::{self, Slot};
use crate::state::{Anchor, StateDir};

impl Source<'_> {
    /// Drops the slot, and unless `slot_only` the state and a publication that walmask made. Tells what it dropped.
    pub async fn tear_down(&self, slot_only: bool) -> Result<Vec<String>> {
        let (source, state) = (&self.config.source, StateDir::new(&self.config.state_dir));
        let had_state = state.path().exists();
        let _lock = had_state.then(|| state.lock()).transpose()?;
        // A damaged state is a reason to tear down, not an obstacle.
        if let Ok(Some(anchor)) = state.load::<Anchor>() {
            check_same_slot(&anchor, source)?;
        }
        let mut dropped = Vec::new();
        if Slot::read_idle(&self.sql, &source.slot).await?.is_some() {
            slot::remove(&self.sql, &source.slot).await?;
            dropped.push(format!("slot {}", source.slot));
        }
        if slot_only {
            return Ok(dropped);
        }
        let found = Publication::read(&self.sql, &self.server, &source.publication, &source.slot).await?;
        if found.is_some_and(|publication| publication.managed) {
            publication::remove(&self.sql, &source.publication).await?;
            dropped.push(format!("publication {}", source.publication));
        }
        if had_state {
            state.erase()?;
            dropped.push(format!("the state in {}", state.path().display()));
        }
        Ok(dropped)
    }
}
