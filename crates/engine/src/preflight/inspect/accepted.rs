//! Loads the accepted schema that a review compares with, which may be from another database.

use walmask_core::diagnostic::Result;
use walmask_core::policy::{AcceptedSchema, TableStatus};

use crate::config::Config;
use crate::preflight::review::copy::origin::is_same_database;
use crate::source::Source;
use crate::state::{CopyAcceptedSchema, StateDir};

/// What `run` has accepted, or where it has not run, what `copy` has.
pub async fn latest_accepted_schema(source: &Source<'_>) -> Result<Option<AcceptedSchema>> {
    let state = source.config.state();
    match state.load_pipeline()?.1 {
        None if state.load::<CopyAcceptedSchema>()?.is_some() => {
            load_for_copy(&state, &identify_database(source).await?)
        }
        of_run => Ok(of_run),
    }
}

/// Until a copy has its own, what `run` accepted holds for it too.
pub fn load_for_copy(state: &StateDir, origin: &str) -> Result<Option<AcceptedSchema>> {
    let (is_same, accepted_schema) = match (state.load::<CopyAcceptedSchema>()?, state.load_pipeline()?) {
        (Some(own), _) => (is_same_database(&own.origin, origin), Some(own.accepted_schema)),
        (None, (slot_checkpoint, accepted_schema)) => (
            slot_checkpoint.is_some_and(|it| origin.starts_with(&format!("{}/", it.system_id))),
            accepted_schema,
        ),
    };
    let Some(mut accepted_schema) = accepted_schema else { return Ok(None) };
    for record in accepted_schema.tables.iter_mut().filter(|record| record.is_admitted()) {
        record.status = TableStatus::Active;
        record.suspended_in.clear();
    }
    if !is_same {
        forget_oids(&mut accepted_schema);
    }
    Ok(Some(accepted_schema))
}

/// For an audience that has accepted nothing, what the other histories have. Otherwise none.
pub async fn load_precedents(
    source: &Source<'_>,
    audience: &Config,
    own: Option<&AcceptedSchema>,
    is_copy: bool,
) -> Result<Vec<AcceptedSchema>> {
    let others = if own.is_none() { audience.state().other_histories()? } else { Vec::new() };
    if others.is_empty() {
        return Ok(Vec::new());
    }
    let origin = identify_database(source).await?;
    let load = |state: &StateDir| match is_copy {
        true => load_for_copy(state, &origin),
        false => load_for_run(source, state, &origin),
    };
    others.iter().filter_map(|state| load(state).transpose()).collect()
}

fn load_for_run(source: &Source<'_>, state: &StateDir, origin: &str) -> Result<Option<AcceptedSchema>> {
    let (Some(slot), Some(mut accepted)) = state.load_pipeline()? else { return Ok(None) };
    // It is empty if the role may not ask.
    let system = origin.split('/').next().unwrap_or_default();
    if slot.database != source.server.database || !system.is_empty() && system != slot.system_id {
        forget_oids(&mut accepted);
        accepted.lineages.clear();
    }
    Ok(Some(accepted))
}

/// `SYSTEM/OID`, which tells whether OIDs from an earlier look still mean the same. The first part may be empty.
pub async fn identify_database(source: &Source<'_>) -> Result<String> {
    let (doing, system) =
        ("identify the database", source.sql.system_identifier().await?.unwrap_or_default());
    let database = "select oid::text from pg_database where datname = current_database()";
    Ok(format!("{system}/{}", source.sql.query_one(doing, database, &[]).await?.get::<_, &str>(0)))
}

/// Another database's OIDs mean nothing here. Its tables are matched by name, as if each had been replaced.
pub fn forget_oids(accepted_schema: &mut AcceptedSchema) {
    for record in &mut accepted_schema.tables {
        (record.oid, record.status) = (0, TableStatus::Unused);
    }
}
