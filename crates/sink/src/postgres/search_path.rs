//! The search path in the target, and how a sink's own role stays clear of the code of other sinks' sources.
//!
//! An extension's operators, and what a function or a trigger names without a schema, are found only on the path. But
//! whoever can create in a schema on it can stand in for Postgres's own functions. So a sink's own role keeps off its
//! path each schema in which an owner role may create, and works under a shared lock without which none gains that right.

use std::time::Duration;

use tokio_postgres::SimpleQueryMessage;
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::Oid;
use walmask_postgres::{Sql, quote_literal, within_stall};

use super::backfill::is_lock_failure;
use super::owner::{IS_OWN, IS_OWNER_HERE};
use super::session::{blame_target, call, query, with_free_plans};

/// An advisory lock's key. It is a literal, since no function on the path can be trusted to compute it.
const GRANTS: i64 = i64::from_be_bytes(*b"walmaskp");
const BARE: &str = "select pg_catalog.set_config('search_path', 'pg_catalog', false)";

/// What a session of the sink's own role needs to find out whether its path is still safe.
pub struct PathGuard {
    owner_roles: Vec<Oid>,
    schemas: Vec<Oid>,
    path: String,
}

/// Keeps owner roles from gaining a schema until [`let_grants_go_on`], or until the connection closes.
pub async fn hold_grants(sql: &Sql) -> Result<()> {
    query(sql, &format!("select pg_advisory_lock_shared({GRANTS})"), &[]).await.map(drop)
}

pub async fn let_grants_go_on(sql: &Sql) -> Result<()> {
    query(sql, &format!("select pg_advisory_unlock_shared({GRANTS})"), &[]).await.map(drop)
}

/// Waits until no sink's own role is at work, and keeps them out until the connection closes.
pub async fn await_turn_to_grant(sql: &Sql) -> Result<()> {
    const DOING: &str = "wait for the transactions of the target's other sinks";
    let lock = format!("set local lock_timeout = 500; select pg_advisory_lock({GRANTS})");
    let wait = async {
        // Others queue behind each try, and one of them may be what the holder waits for.
        for tries in 1.. {
            if tries == 8 {
                tracing::info!("the source's code waits for the transactions of the target's other sinks");
            }
            match call(DOING, sql.client.batch_execute(&lock)).await {
                Err(problem) if is_lock_failure(&problem) => {
                    tokio::time::sleep(Duration::from_millis(200)).await
                }
                result => return result,
            }
        }
        Ok(())
    };
    within_stall(DOING, wait).await?
}

/// Adds `public`, and the schemas of extensions and of an owner role's functions. Unless the session `is_owner` role's,
/// it goes without those in which another sink's may create.
pub async fn extend(sql: &Sql, is_owner: bool) -> Result<PathGuard> {
    let statement = format!("
        select set_config('search_path', concat_ws(', ', 'pg_catalog', string_agg(schema::regnamespace::text, ', '
                                                                                  order by schema <> to_regnamespace('public'), schema)), false),
               coalesce(array_agg(schema), '{{}}'), array(select oid from pg_roles r where {IS_OWNER_HERE})
        from (select oid from pg_namespace where nspname = 'public' union select extnamespace from pg_extension
              union select pronamespace from pg_proc where oid >= 16384 and $1 and pg_get_userbyid(proowner) = current_user) used(schema)
        where $1 or not exists (select from pg_roles r where {IS_OWNER_HERE} and not {IS_OWN} and has_schema_privilege(r.oid, schema, 'create'))");
    let row = call("read the target", sql.client.query_one(&statement, &[&is_owner])).await?;
    Ok(PathGuard { path: row.get(0), schemas: row.get(1), owner_roles: row.get(2) })
}

/// For a read whose names must come with their schemas.
pub async fn on_bare_path<T>(target: &Sql, reading: impl Future<Output = Result<T>>) -> Result<T> {
    let path = call("read the target", target.client.query_one("show search_path", &[])).await?;
    query(target, BARE, &[]).await?;
    let read = with_free_plans(target, reading).await.map_err(blame_target)?;
    query(target, "select set_config('search_path', $1, false)", &[&path.get::<_, &str>(0)])
        .await
        .map(|_| read)
}

impl PathGuard {
    /// Gives the statements that follow each `begin`, for a session that then holds the lock only in its transactions.
    pub async fn prepare(self, sql: &Sql) -> Result<String> {
        let [roles, schemas] = [&self.owner_roles, &self.schemas].map(|oids| {
            format!("'{{{}}}'::oid[]", oids.iter().map(Oid::to_string).collect::<Vec<_>>().join(","))
        });
        let prepare = format!(
            "prepare new_owner_roles as select from pg_roles r where {IS_OWNER_HERE} and (r.oid <> all ({roles})
                 or not {IS_OWN} and exists (select from unnest({schemas}) schema where has_schema_privilege(r.oid, schema, 'create')))"
        );
        call("set up the target's connection", sql.client.batch_execute(&prepare)).await?;
        Ok(format!(
            "select pg_catalog.pg_advisory_xact_lock_shared({GRANTS}); set local search_path = pg_catalog;
             execute new_owner_roles; select set_config('search_path', {}, true)",
            quote_literal(&self.path)
        ))
    }

    /// Takes the answers to those statements.
    pub fn check(answers: &[SimpleQueryMessage]) -> Result<()> {
        let has_found = answers.iter().any(|it| matches!(it, SimpleQueryMessage::Row(row) if row.is_empty()));
        if has_found { Err(Self::outdated()) } else { Ok(()) }
    }

    pub fn outdated() -> Diagnostic {
        let message = "another sink has brought code into the target";
        Diagnostic::error(Code::CatalogChanged, message, "nothing to do: the sink opens again")
    }
}
