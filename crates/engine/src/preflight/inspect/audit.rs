//! Preflight for `audit`: each audience's rules against the catalog. It opens no replication connection and no sink, and
//! writes nothing.

use walmask_core::diagnostic::{Diagnostic, Result, merge_by_audience};
use walmask_postgres::source::CatalogSnapshot;

use super::accepted::{forget_oids, identify_database, load_for_copy, load_precedents};
use crate::audience::Masking;
use crate::preflight::review::Review;
use crate::preflight::review::inputs::Inputs;
use crate::preflight::review::server::server_problems;
use crate::preflight::review::stale::stale_warning;
use crate::source::Source;
use crate::state::{Command, Resync};

pub struct AuditPlan {
    /// Whose preflight it is.
    pub command: Command,
    pub catalog: CatalogSnapshot,
    /// For each audience. Their problems are among the plan's.
    pub reviews: Vec<Review>,
    pub problems: Vec<Diagnostic>,
}

/// Reviews for the command that has used the state, or else for `run` if this role could and the config suits it.
///
/// # Errors
/// Only if the source or the state cannot be read.
pub async fn for_audit(source: &Source<'_>, audiences: &[Masking], as_copy: bool) -> Result<AuditPlan> {
    let (server, state) = (&source.server, source.config.state());
    let is_copy = as_copy
        || state.is_of_copies_only()
        || !state.has_accepted() && !server_problems(server).is_empty()
        || source.is_only_for_copy().await?;
    let (origin, mut accepted) = (identify_database(source).await?, Vec::new());
    // It is empty if the role may not ask.
    let system = origin.split('/').next().unwrap_or_default();
    for state in audiences.iter().map(|audience| audience.config.state()) {
        if is_copy {
            accepted.push(load_for_copy(&state, &origin)?);
            continue;
        }
        let (slot, mut own) = state.load_pipeline()?;
        if slot
            .is_some_and(|it| it.database != server.database || !system.is_empty() && system != it.system_id)
        {
            own.iter_mut().for_each(forget_oids);
        }
        accepted.push(own);
    }

    let known: Vec<_> = accepted.iter().flatten().collect();
    let catalog = source.catalog(is_copy, &known).await?;
    let (command, resyncs) = match is_copy {
        true => (Command::Copy, Vec::new()),
        false => (Command::Run, Resync::pending(&state)?),
    };
    let (mut reviews, mut problems) = (Vec::new(), Vec::new());
    for (audience, accepted) in audiences.iter().zip(&accepted) {
        let inputs =
            Inputs::new(&audience.config, server, &audience.mask_registry, &catalog, accepted.as_ref());
        let precedents = &load_precedents(source, &audience.config, accepted.as_ref(), is_copy).await?;
        let mut review =
            Review::of(Inputs { starting: true, is_copy, precedents, resyncs: &resyncs, ..inputs });
        let mut own = std::mem::take(&mut review.problems);
        own.extend(review.accepted_schema.tables.iter().filter(|_| !is_copy).filter_map(stale_warning));
        problems.push((audience.audience(), own));
        reviews.push(review);
    }
    Ok(AuditPlan { command, catalog, reviews, problems: merge_by_audience(problems) })
}
