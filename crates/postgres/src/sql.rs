//! A connection for statements.

use tokio::task::JoinHandle;
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, Row, SimpleQueryMessage};
use walmask_core::diagnostic::{Code, Diagnostic, Result};

use super::address::Reached;
use super::handover::hand_over;
use super::hosts::Attributes;
use super::login::LoggedIn;
use super::paced::Paced;
use super::session::setup_statements;
use super::{Address, Endpoint, ServerError, connection_lost, within_stall};

/// In its methods, `doing` completes "cannot …".
pub struct Sql {
    pub client: Client,
    /// The address that answered. Further connections use it too, so that they reach the same server.
    pub address: Address,
    attributes: Attributes,
    connection: JoinHandle<()>,
}

/// Safe under `standard_conforming_strings`, which every connection pins.
pub fn quote_literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

impl Sql {
    /// Connects to the first host that answers and is of the kind wanted. As with libpq, a host that refuses the
    /// credentials ends the search.
    pub async fn connect(endpoint: &Endpoint) -> Result<Self> {
        let hosts = &endpoint.0.hosts;
        let (mut problems, mut second_best) = (Vec::new(), None);
        for host in hosts.candidates() {
            let addresses = host.resolve(endpoint.socket_timeout()).await.map_err(|it| problems.push(it));
            for address in hosts.in_order(addresses.unwrap_or_default()) {
                match Self::connect_to(endpoint, &address).await {
                    Ok(sql) => match hosts.objection(sql.attributes) {
                        None => return Ok(sql),
                        Some(_) if hosts.accepts_second_best() => {
                            second_best.get_or_insert(sql);
                        }
                        Some(objection) => problems.push(Diagnostic::error(
                            Code::SourceUnreachable,
                            format!("{address} {objection}, which target_session_attrs rules out"),
                            "wait for the failover, or correct the hosts or target_session_attrs",
                        )),
                    },
                    Err(problem) if problem.code.is_transient() => problems.push(problem),
                    Err(problem) => return Err(problem),
                }
            }
        }
        second_best.ok_or_else(|| {
            problems.dedup();
            let all = problems.iter().map(|problem| &*problem.message).collect::<Vec<_>>().join("; ");
            match problems.pop() {
                Some(last) => last.with_message(all),
                None => connection_lost(&format!("connect to {hosts}")),
            }
        })
    }

    pub async fn connect_to(endpoint: &Endpoint, address: &Address) -> Result<Self> {
        let doing = format!("log in to {address}");
        let LoggedIn { mut socket, encrypted } = endpoint.log_in(address, None).await?;
        // TLS gives one record for each read, which does not show whether more is waiting.
        if !encrypted && (address.is_loopback() || address.is_unix()) {
            socket = Box::new(Paced::new(socket));
        }
        let (client, connection) = within_stall(&doing, hand_over(socket)).await?.map_err(|error| {
            ServerError::of(&error)
                .map_or_else(|| connection_lost(&doing), |it| endpoint.login_refused(address, encrypted, &it))
        })?;
        // The client's own calls report whatever ends the connection.
        let connection = tokio::spawn(async move { drop(connection.await) });
        let attributes = Attributes { standby: false, read_only: false };
        let mut sql = Self { client, address: address.clone(), attributes, connection };

        let answers = Self::call(&doing, sql.client.simple_query(&setup_statements())).await?;
        let description = answers.iter().rev().find_map(|answer| match answer {
            SimpleQueryMessage::Row(row) => Some(row),
            _ => None,
        });
        let field = |index: usize| description.and_then(|row| row.try_get(index).ok()?).unwrap_or_default();
        address.check_same_server(field(0))?;
        sql.address.reached = Some(Reached { encrypted, server_start: field(0).to_owned() });
        sql.attributes = Attributes { standby: field(1) == "t", read_only: field(2) == "t" };
        Ok(sql)
    }

    /// Whether the server was a standby when this connection was made.
    pub fn is_standby(&self) -> bool {
        self.attributes.standby
    }

    pub fn diagnose(doing: &str, error: &tokio_postgres::Error) -> Diagnostic {
        let in_function = error.as_db_error().filter(|it| it.where_().is_some()).map(|it| it.code().code());
        if let Some(state @ ("42883" | "42704" | "42P01")) = in_function
            && !ServerError::of(error).is_some_and(|it| it.is_forwarded())
        {
            let message = format!(
                "cannot {doing}: a function on the server names something that walmask's search path lacks (SQLSTATE {state})"
            );
            let remedy =
                "the server's log names the function; give it a path with ALTER FUNCTION … SET search_path";
            return Diagnostic::error(Code::SourceFailed, message, remedy);
        }
        ServerError::of(error).map_or_else(|| connection_lost(doing), |error| error.diagnose(doing))
    }

    /// Awaits a call on the client, under the stall limit.
    pub async fn call<T>(
        doing: &str,
        call: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<T> {
        within_stall(doing, call).await?.map_err(|error| Self::diagnose(doing, &error))
    }

    pub async fn execute(&self, doing: &str, statements: &str) -> Result<()> {
        Self::call(doing, self.client.batch_execute(statements)).await
    }

    /// For statements about tables that a migration may have dropped or renamed since they were looked up.
    pub(crate) async fn execute_on_tables(&self, doing: &str, statements: &str) -> Result<()> {
        within_stall(doing, self.client.batch_execute(statements)).await?.map_err(|error| {
            // What a function or an event trigger misses would be missing at the next try too.
            let state = error.as_db_error().filter(|it| it.where_().is_none()).map(|it| it.code().code());
            if !matches!(state, Some("42P01" | "3F000" | "42704" | "42710")) {
                return Self::diagnose(doing, &error);
            }
            let message = format!("cannot {doing}: a table changed meanwhile");
            Diagnostic::error(Code::CatalogChanged, message, "nothing to do: walmask looks again")
        })
    }

    pub async fn query(
        &self,
        doing: &str,
        query: &str,
        parameters: &[&(dyn ToSql + Sync)],
    ) -> Result<Vec<Row>> {
        Self::call(doing, self.client.query(query, parameters)).await
    }

    pub async fn query_one(
        &self,
        doing: &str,
        query: &str,
        parameters: &[&(dyn ToSql + Sync)],
    ) -> Result<Row> {
        self.query(doing, query, parameters).await?.pop().ok_or_else(|| {
            Diagnostic::error(Code::CatalogChanged, format!("cannot {doing}: it is gone"), "try again")
        })
    }
}

impl Drop for Sql {
    /// Without this, a statement that is stuck would keep the connection open.
    fn drop(&mut self) {
        self.connection.abort();
    }
}
