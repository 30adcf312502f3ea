//! What only `check` reports. A pipeline needs none of it to start, or finds it out as it goes.

use walmask_core::diagnostic::{Diagnostic, Result, merge_by_audience};
use walmask_postgres::source::CatalogSnapshot;
use walmask_postgres::source::slot::Slot;

use super::{json_paths, reference_indexes, views};
use crate::config::Config;
use crate::preflight::review::Review;
use crate::preflight::review::stale::stale_warning;
use crate::source::Source;
use crate::state::StateDir;

/// JSON paths that match nothing in a sample, references without an index, views that cannot be read, tables that need a resync, schemas that a
/// registry would refuse, and a slot that something else is reading.
///
/// `reviews` has each audience's config and review, and `known` are the problems that preflight has found.
pub async fn check_only_problems(
    source: &Source<'_>,
    catalog: &CatalogSnapshot,
    reviews: &[(&Config, &Review)],
    known: &[Diagnostic],
    is_copy: bool,
) -> Result<Vec<Diagnostic>> {
    let mut of_audiences = Vec::new();
    for (config, review) in reviews {
        let mut own = json_paths::unmatched(&source.sql, catalog, review, &config.rule_config.rules).await?;
        if is_copy {
            own.extend(views::unreadable(&source.sql, catalog, review).await?);
        } else {
            own.extend(reference_indexes::missing(&source.sql, catalog, &review.subset).await?);
        }
        own.extend(review.accepted_schema.tables.iter().filter_map(stale_warning));
        let relations = review.outputs();
        for sink in &config.sinks {
            // A registry that cannot be reached has been reported.
            if !known.iter().any(|it| it.is_error() && it.is_about_sink(&sink.name) && it.table.is_none()) {
                own.extend(sink.schema_problems(&source.server.database, &relations).await);
            }
        }
        of_audiences.push((&config.recipients.audience, own));
    }
    let (config, mut problems) = (source.config, merge_by_audience(of_audiences));
    if !is_copy && source.server.wal_refusal.is_none() && !StateDir::new(&config.state_dir).is_locked() {
        let slot = Slot::read(&source.sql, &config.source.slot).await?;
        problems.extend(slot.and_then(|slot| slot.check_idle(&config.source.slot).err()));
    }
    Ok(problems)
}
