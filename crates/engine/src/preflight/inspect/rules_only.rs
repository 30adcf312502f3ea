//! The review of the rules alone, for `init --update` and `check --baseline`. It needs no replication and no sink.

use std::sync::Arc;

use walmask_core::diagnostic::{Failure, Result};
use walmask_core::policy::AcceptedSchema;
use walmask_mask::{Access, Mappings, MaskRegistry};
use walmask_postgres::source::CatalogSnapshot;

use super::accepted::{forget_oids, identify_database, load_for_copy};
use crate::config::{Config, RuleConfig, StateUse};
use crate::masks;
use crate::preflight::review::Review;
use crate::preflight::review::inputs::Inputs;
use crate::source::Source;
use crate::state::CopyAcceptedSchema;

/// One look at the source, which several sets of rules can be held against.
pub struct RuleReviewer<'a> {
    source: &'a Source<'a>,
    pub mask_registry: MaskRegistry,
    pub catalog: CatalogSnapshot,
    pub audiences: Vec<AudienceState>,
    is_copy: bool,
}

pub struct AudienceState {
    pub config: Arc<Config>,
    pub accepted: Option<AcceptedSchema>,
}

impl<'a> RuleReviewer<'a> {
    /// Takes no lock and writes nothing, so a pipeline may be running. The config is from [`Config::for_rules`].
    pub async fn open(source: &'a Source<'a>, state: StateUse) -> Result<Self, Failure> {
        let config = source.config;
        let mask_registry = masks::load_with_mappings(config, Mappings::new(None, Access::Rehearse))?;
        let mut audiences = Vec::new();
        if state == StateUse::Read {
            for config in config.audiences()? {
                audiences.push(AudienceState { accepted: accepted_schema(source, &config).await?, config });
            }
        } else {
            let afresh = config.audiences_afresh().into_iter();
            audiences.extend(afresh.map(|config| AudienceState { config, accepted: None }));
        }
        let known: Vec<_> = audiences.iter().flat_map(|it| &it.accepted).collect();
        let is_copy = source.is_only_for_copy().await?;
        let catalog = source.catalog(is_copy, &known).await?;
        Ok(Self { source, mask_registry, catalog, audiences, is_copy })
    }

    /// What the next start would find under these rules, which are the audience's own.
    pub fn review(&self, audience: &AudienceState, rule_config: &RuleConfig) -> Review {
        self.review_after(audience.accepted.as_ref(), &audience.config, rule_config)
    }

    /// What a first start would find. There the errors of a new table are not softened to warnings.
    pub fn review_afresh(&self, audience: &AudienceState, rule_config: &RuleConfig) -> Review {
        self.review_after(None, &audience.config, rule_config)
    }

    fn review_after(
        &self,
        accepted: Option<&AcceptedSchema>,
        config: &Config,
        rule_config: &RuleConfig,
    ) -> Review {
        let inputs = Inputs::new(config, &self.source.server, &self.mask_registry, &self.catalog, accepted);
        Review::of(Inputs { rule_config, starting: true, is_copy: self.is_copy, ..inputs })
    }
}

/// What `run` has accepted, or else `copy`. That may be in another database than the one at hand, such as a scratch copy.
async fn accepted_schema(source: &Source<'_>, audience: &Config) -> Result<Option<AcceptedSchema>> {
    let state = audience.state();
    let (slot, mut accepted) = state.load_pipeline()?;
    if accepted.is_none() && state.load::<CopyAcceptedSchema>()?.is_some() {
        accepted = load_for_copy(&state, &identify_database(source).await?)?;
    }
    if let Some((slot, accepted)) = slot.zip(accepted.as_mut()) {
        let origin = identify_database(source).await?;
        // It is empty if the role may not ask.
        let system = origin.split('/').next().unwrap_or_default();
        if slot.database != source.server.database || !system.is_empty() && system != slot.system_id {
            forget_oids(accepted);
            accepted.lineages.clear();
        }
    }
    Ok(accepted)
}
