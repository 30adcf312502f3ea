//! Keeps exactly the delivered tables in walmask's publication, without holding the stream up.

use std::convert::Infallible;
use std::time::Duration;

use walmask_core::diagnostic::{Code, Diagnostic, Failure, Result};
use walmask_core::event::Table;
use walmask_postgres::Sql;
use walmask_postgres::source::{CatalogSnapshot, SourceSettings, insert_publication, publication};

use super::context::Context;
use super::retry::Backoff;
use crate::preflight;
use crate::source::Source;

/// Each table takes a place in the server's lock table until the transaction ends.
const TABLES_IN_A_TRANSACTION: usize = 200;
pub const SHORT_WAIT: Duration = Duration::from_millis(100);
/// Longer than the usual `deadlock_timeout`, after which an autovacuum gives way.
const LONG_WAIT: Duration = Duration::from_secs(2);

/// Runs the statements, and tells whether it could have the lock for each within `patience`.
pub async fn publish(sql: &Sql, changes: &[String], patience: Duration) -> Result<bool> {
    let mut is_whole = true;
    for some in changes.chunks(TABLES_IN_A_TRANSACTION) {
        if !publication::try_apply(sql, &some.concat(), SHORT_WAIT).await? {
            for statement in some {
                is_whole &= publication::try_apply(sql, statement, patience).await?;
            }
        }
    }
    Ok(is_whole)
}

/// The tables that belong in the publication of inserts.
pub fn insert_only<'a>(catalog: &CatalogSnapshot, admitted: &[&'a Table]) -> Vec<&'a Table> {
    let mut tables = admitted.to_vec();
    tables.retain(|table| table.is_insert_only() && catalog.is_publication_own());
    tables
}

/// The statements that put each delivered table in its publication. That of inserts gets none until streams name it.
pub fn changes(
    source: &SourceSettings,
    catalog: &CatalogSnapshot,
    admitted: &[&Table],
    has_inserts: bool,
) -> Vec<String> {
    let mut tables = admitted.to_vec();
    tables.retain(|table| !table.is_insert_only());
    let mut changes = publication::changes(catalog.publication.as_ref(), &source.publication, &tables);
    if let Some(second) = catalog.own_insert_publication().filter(|_| has_inserts) {
        let name = insert_publication::name(&source.slot);
        changes.extend(publication::changes(Some(second), &name, &insert_only(catalog, admitted)));
    }
    changes
}

/// Runs until it meets an error that cannot pass.
pub async fn keep_publishing(context: &Context<'_>) -> Failure {
    let Err(error) = follow_schema(context).await;
    error.into()
}

async fn follow_schema(context: &Context<'_>) -> Result<Infallible> {
    let (source, mut schemas, mut backoff) =
        (context.source, context.tracker.subscribe(), Backoff::default());
    let mut last_changes = Vec::new();
    loop {
        let schema = schemas.borrow_and_update().clone();
        let changes = changes(
            &source.config.source,
            &schema.catalog,
            &context.tracker.admitted(&schema.catalog),
            context.tracker.identities.inserts_from.get().is_some(),
        );
        if changes.is_empty() || schema.catalog.publication.is_none() {
            let _ = schemas.changed().await;
            continue;
        }
        let published = async {
            publish(&Sql::connect_to(source.endpoint, &source.sql.address).await?, &changes, LONG_WAIT).await
        };
        match published.await {
            Ok(true) => backoff = Backoff::default(),
            Ok(false) => context.reporter.warn([waiting_warning()]),
            // The next look shows why, as when the table was taken out for losing its replica identity.
            Err(error) if error.code == Code::CatalogChanged && changes != last_changes => {}
            Err(error) if error.code.is_transient() => backoff.wait_after([&error]).await,
            Err(error) => return Err(error),
        }
        last_changes = changes;
        context.tracker.rescan().await;
    }
}

fn waiting_warning() -> Diagnostic {
    let message = "a change to the publication waits for a table's lock, as during VACUUM or CREATE INDEX";
    Diagnostic::warning(
        Code::SlotWaiting,
        message,
        "nothing to do: the other tables go on, and this one follows",
    )
}

/// Takes out of walmask's publication the tables that have lost their replica identity. No other problem may
/// delay that, since the application cannot update them meanwhile.
pub async fn unpublish_broken(source: &Source<'_>, catalog: &CatalogSnapshot) -> Result<()> {
    let Some(publication) = catalog.publication.as_ref().filter(|it| it.managed || it.is_shared_charge())
    else {
        return Ok(());
    };
    let published = catalog.tables.iter().filter(|table| publication.members.contains_key(&table.oid));
    let broken = published.filter(|table| preflight::breaks_writes(table)).map(|table| &table.name);
    let Some(statement) = publication::alter_statement(&source.config.source.publication, "DROP", broken)
    else {
        return Ok(());
    };
    match publication::apply(&source.sql, &statement).await {
        // The identity watch was quicker.
        Err(error) if error.code == Code::CatalogChanged && publication.managed => Ok(()),
        applied => applied,
    }
}
