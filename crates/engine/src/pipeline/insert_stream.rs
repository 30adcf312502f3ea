//! Brings the publication of inserts into use: it is created, the transactions that were open then end, the place is
//! stored from which streams name it, and only then does it get tables.
//!
//! That place is chosen between two attempts, when no stream can have passed it.

use std::time::Duration;

use tokio::time::sleep;
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::Lsn;
use walmask_postgres::source::publication::{self, Publication};
use walmask_postgres::source::writers::Writers;
use walmask_postgres::source::{CatalogSnapshot, Visibility, insert_publication};

use super::context::Context;
use super::outcome::{Ending, Reconnect};
use super::publisher::insert_only;
use crate::preflight::{Review, admitted};
use crate::source::Source;

const POLL: Duration = Duration::from_millis(200);

pub async fn read(source: &Source<'_>) -> Result<Option<Publication>> {
    let slot = &source.config.source.slot;
    Publication::read(&source.sql, &source.server, &insert_publication::name(slot), slot).await
}

/// For a start that has no stored place. Creates the publication if a table needs it. One that has tables is replaced,
/// since their inserts were not streamed, unless the slot is new too.
pub async fn prepare(
    source: &Source<'_>,
    catalog: &mut CatalogSnapshot,
    reviews: &[Review],
    is_slot_new: bool,
) -> Result<()> {
    let slot = &source.config.source.slot;
    if !is_slot_new && catalog.own_insert_publication().is_some_and(|it| !it.members.is_empty()) {
        publication::remove(&source.sql, &insert_publication::name(slot)).await?;
        catalog.insert_publication = None;
    }
    if catalog.insert_publication.is_none() && !insert_only(catalog, &admitted(catalog, reviews)).is_empty() {
        // A table may be in both for a moment, and a slot cannot pass one whose publications differ in this.
        let options = publication::option_changes(None, &insert_publication::name(slot), &source.server);
        publication::apply(&source.sql, &(insert_publication::create(slot) + &options)).await?;
        catalog.insert_publication = read(source).await?;
    }
    Ok(())
}

/// A place from which every transaction is newer than the publication, if there is one yet.
pub async fn find_start(source: &Source<'_>, has_waited: bool) -> Result<Option<Lsn>> {
    if !has_waited && !Writers::of_database(&source.sql).await?.is_empty() {
        return Ok(None);
    }
    source.sql.reachable_wal_end().await.map(Some)
}

/// Ends the attempt when a table needs the publication, and the next start can take it a step further.
pub async fn await_need(context: &Context<'_>) -> Result<Ending> {
    let tracker = context.tracker;
    let mut schemas = tracker.subscribe();
    let _ = schemas
        .wait_for(|it| {
            (context.tracker.identities.inserts_from.get().is_none()
                || it.catalog.own_insert_publication().is_none())
                && !insert_only(&it.catalog, &tracker.admitted(&it.catalog)).is_empty()
        })
        .await;
    if let Some(publication) = tracker.current().catalog.own_insert_publication().map(|it| it.oid) {
        let mut writers = tracker.ask(Writers::of_database).await?;
        while !writers.is_empty() {
            sleep(POLL).await;
            writers.forget_ended(&tracker.ask(Visibility::now).await?);
            if !writers.is_empty() {
                let message =
                    format!("the first table with no replica identity waits for {}", writers.holder());
                let remedy = "let it finish or end it; the other tables go on";
                context.reporter.warn([Diagnostic::warning(Code::SlotWaiting, message, remedy)]);
            }
        }
        tracker.identities.awaited_publication.set(Some(publication));
    }
    Ok(Ending::Reconnect(Reconnect::InsertsPublished))
}
