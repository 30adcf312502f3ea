//! Compares a sink's schema with what `run` would now give it.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use walmask_core::diagnostic::Result;
use walmask_postgres::source::CatalogSnapshot;
use walmask_sink::postgres::SchemaDifference;

use super::Verifier;
use crate::preflight::{Inputs, Review, inspect_sink};

const PAUSE: Duration = Duration::from_millis(500);

impl Verifier<'_> {
    /// A running `run` gets two rescans to follow a migration.
    pub(super) async fn compare_schema(&self, sink: &str) -> Result<Vec<SchemaDifference>> {
        let deadline = Instant::now() + self.max_wait.min(self.source.config.source.rescan * 2 + PAUSE);
        loop {
            let differences = self.schema_differences(sink).await?;
            if differences.is_empty() || Instant::now() > deadline || !self.is_running().await? {
                return Ok(differences);
            }
            sleep(PAUSE).await;
        }
    }

    async fn schema_differences(&self, sink: &str) -> Result<Vec<SchemaDifference>> {
        let (source, config) = (&self.source, self.source.config);
        let accepted = config.state().load_pipeline()?.1.unwrap_or_default();
        let catalog =
            &CatalogSnapshot::take(&source.sql, &source.server, &config.source, &[&accepted]).await?;
        let inputs = Inputs::new(config, &source.server, self.mask_registry, catalog, Some(&accepted));
        let sink = config.sinks.iter().position(|it| it.name == sink).unwrap_or_default();
        match inspect_sink(source, inputs, &Review::of(inputs), sink, (&[], None)).await?.replica {
            Some(plan) => plan.compare_schema(self.tables.as_deref()).await,
            None => Ok(Vec::new()),
        }
    }
}
