//! What only `check` reports. A pipeline needs none of it to start, or finds it out as it goes.

use walmask_core::diagnostic::{Diagnostic, Result};
use walmask_postgres::source::CatalogSnapshot;
use walmask_postgres::source::slot::Slot;

use super::json_paths;
use crate::preflight::review::Review;
use crate::preflight::review::stale::stale_warning;
use crate::source::Source;
use crate::state::StateDir;

/// JSON paths that match nothing in a sample, tables that need a resync, schemas that a registry would refuse, and a
/// slot that something else is reading.
pub async fn check_only_problems(
    source: &Source<'_>,
    catalog: &CatalogSnapshot,
    review: &Review,
    is_copy: bool,
) -> Result<Vec<Diagnostic>> {
    let config = source.config;
    let mut problems = json_paths::unmatched(&source.sql, catalog, review, &config.rule_config.rules).await?;
    problems.extend(review.accepted_schema.tables.iter().filter_map(stale_warning));
    let relations = review.outputs();
    for sink in &config.sinks {
        // A registry that cannot be reached has been reported.
        if !review
            .problems
            .iter()
            .any(|it| it.is_error() && it.is_about_sink(&sink.name) && it.table.is_none())
        {
            problems.extend(sink.schema_problems(&source.server.database, &relations).await);
        }
    }
    if !is_copy && source.server.wal_refusal.is_none() && !StateDir::new(&config.state_dir).is_locked() {
        let slot = Slot::read(&source.sql, &config.source.slot).await?;
        problems.extend(slot.and_then(|slot| slot.check_idle(&config.source.slot).err()));
    }
    Ok(problems)
}
