//! Tells a statement that takes long from a connection that has gone silent.
//!
//! An index, a change of type or a commit may take any time, so the stall limit cannot be held against them.

use tokio::time::sleep;

use super::Replica;
use super::session::query;
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::postgres::{Address, Endpoint, Sql, stall};

const NO_ROOM: &str = "SQLSTATE 53300";

pub struct Vigil {
    endpoint: Endpoint,
    address: Address,
    backend: i32,
}

impl Vigil {
    pub async fn over(sql: &Sql, replica: &Replica) -> Result<Self> {
        let rows = query(sql, "select pg_backend_pid()", &[]).await?;
        Ok(Self {
            endpoint: replica.settings.endpoint.clone()?,
            address: sql.address.clone(),
            backend: rows.first().map_or(0, |row| row.get(0)),
        })
    }

    /// Waits for the work for as long as the target is at it.
    pub async fn keep<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            result = work => result,
            silent = self.silence() => Err(silent),
        }
    }

    async fn silence(&self) -> Diagnostic {
        loop {
            sleep(stall()).await;
            // A server that refuses a second login, or has no room for it, may well be at work on the first.
            let is_gone =
                |problem: Diagnostic| problem.code.is_transient() && !problem.message.contains(NO_ROOM);
            if self.is_idle().await.unwrap_or_else(is_gone) {
                let message = "the connection to the target has gone silent";
                return Diagnostic::error(Code::Stalled, message, "check the target and the network");
            }
        }
    }

    /// Whether the server's end is gone, or has long been waiting for this one.
    async fn is_idle(&self) -> Result<bool> {
        let sql = Sql::connect_to(&self.endpoint, &self.address).await?;
        let at_work = "select from pg_stat_activity where pid = $1
                       and (wait_event_type = 'Client' and state_change < now() - make_interval(secs => $2)) is not true";
        let seconds = stall().as_secs_f64() / 2.0;
        Ok(query(&sql, at_work, &[&self.backend, &seconds]).await?.is_empty())
    }
}
