//! The few statements that the sink's own role runs, on a connection that never meets the source's code.

use walmask_core::diagnostic::{Diagnostic, Result};
use walmask_core::event::quote_identifier;
use walmask_postgres::quote_literal;

use crate::postgres::backfill::LockRetry;
use crate::postgres::follow::Refusal;
use crate::postgres::owner::Owner;
use crate::postgres::plan::ReplicaPlan;
use crate::postgres::search_path::await_turn_to_grant;
use crate::postgres::session::{Session, log_in};

/// It commits at once. The statement must not come from the target.
pub async fn run_privileged(replica: &ReplicaPlan, statement: &str) -> Result<Refusal> {
    let session = Session::new(log_in(&replica.settings, Some(&replica.address)).await?);
    match session.execute(&format!("{}; {statement}", LockRetry::LONG_LIMIT)).await {
        Err(problem) if problem.code.is_transient() => Err(problem.without_sql()),
        result => Ok(result.err().map(Diagnostic::without_sql)),
    }
}

/// The table is the one that the target's PostGIS names, since the source's code could have made another of that name.
pub async fn add_coordinate_systems(replica: &ReplicaPlan, rows: &str) -> Result<Refusal> {
    let block = format!(
        "BEGIN EXECUTE (SELECT 'INSERT INTO ' || extconfig[1]::regclass || {} FROM pg_extension WHERE extname = 'postgis'); END",
        quote_literal(&format!(" {rows} ON CONFLICT DO NOTHING"))
    );
    run_privileged(replica, &format!("DO {}", quote_literal(&block))).await
}

/// Makes the schemas that a plan needs, and the owner role with its rights.
pub async fn prepare_target(replica: &ReplicaPlan) -> Result<()> {
    if replica.new_schemas.is_empty() && !replica.has_owner {
        return Ok(());
    }
    let session = Session::new(log_in(&replica.settings, Some(&replica.address)).await?);
    if replica.has_owner && Owner::lacks_rights(&session.sql, replica).await? {
        await_turn_to_grant(&session.sql).await?;
    }
    let owner =
        if replica.has_owner { Some(Owner::establish(&session.sql, &replica.settings).await?) } else { None };
    for schema in &replica.new_schemas {
        let given = owner
            .as_ref()
            .map_or(String::new(), |it| format!(" AUTHORIZATION {}", quote_identifier(&it.name)));
        session.execute(&format!("CREATE SCHEMA IF NOT EXISTS {}{given}", quote_identifier(schema))).await?;
    }
    match owner {
        Some(owner) => owner.equip(replica).await,
        None => Ok(()),
    }
}
