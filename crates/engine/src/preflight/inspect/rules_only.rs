//! The review of the rules alone, for `init --update` and `check --baseline`. It needs no replication and no sink.

use walmask_core::diagnostic::{Failure, Result};
use walmask_core::policy::AcceptedSchema;
use walmask_mask::{Access, Mappings, MaskRegistry};
use walmask_postgres::source::CatalogSnapshot;

use super::accepted::{forget_oids, identify_database, latest_accepted_schema};
use crate::config::{RuleConfig, StateUse};
use crate::masks;
use crate::preflight::review::Review;
use crate::preflight::review::inputs::Inputs;
use crate::source::Source;
use crate::state::{SlotCheckpoint, StateDir};

/// One look at the source, which several sets of rules can be held against.
pub struct RuleReviewer<'a> {
    source: &'a Source<'a>,
    pub mask_registry: MaskRegistry,
    pub catalog: CatalogSnapshot,
    pub accepted: Option<AcceptedSchema>,
}

impl<'a> RuleReviewer<'a> {
    /// Takes no lock and writes nothing, so a pipeline may be running.
    pub async fn open(source: &'a Source<'a>, state: StateUse) -> Result<Self, Failure> {
        let config = source.config;
        let mask_registry = masks::load_with_mappings(config, Mappings::new(None, Access::Rehearse))?;
        let accepted = match state {
            StateUse::Read => accepted_schema(source).await?,
            StateUse::Ignore => None,
        };
        let known = &Vec::from_iter(&accepted);
        let catalog = CatalogSnapshot::take(&source.sql, &source.server, &config.source, known).await?;
        Ok(Self { source, mask_registry, catalog, accepted })
    }

    /// What the next start would find.
    pub fn review(&self, rule_config: &RuleConfig) -> Review {
        self.review_after(self.accepted.as_ref(), rule_config)
    }

    /// What a first start would find. There the errors of a new table are not softened to warnings.
    pub fn review_afresh(&self, rule_config: &RuleConfig) -> Review {
        self.review_after(None, rule_config)
    }

    fn review_after(&self, accepted: Option<&AcceptedSchema>, rule_config: &RuleConfig) -> Review {
        let Source { config, server, .. } = self.source;
        let inputs = Inputs::new(config, server, &self.mask_registry, &self.catalog, accepted);
        Review::of(Inputs { rule_config, starting: true, ..inputs })
    }
}

/// The state may be that of another database than the one at hand, such as a scratch copy.
async fn accepted_schema(source: &Source<'_>) -> Result<Option<AcceptedSchema>> {
    let Some(mut accepted) = latest_accepted_schema(source).await? else { return Ok(None) };
    if let Some(slot) = StateDir::new(&source.config.state_dir).load::<SlotCheckpoint>()? {
        let origin = identify_database(source).await?;
        // It is empty if the role may not ask.
        let system = origin.split('/').next().unwrap_or_default();
        if slot.database != source.server.database || !system.is_empty() && system != slot.system_id {
            forget_oids(&mut accepted);
            accepted.lineages.clear();
        }
    }
    Ok(Some(accepted))
}
