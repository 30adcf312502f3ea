//! A connection for statements, with the settings that fix how values are printed.

use std::error::Error as _;
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, NoTls, Row};

use super::{Address, Endpoint, ServerError, connection_lost};
use crate::diagnostic::{Code, Diagnostic, Result};

/// How long anything may make no progress before the pipeline starts again.
pub const STALL: Duration = Duration::from_secs(60);

const SETTINGS: &[(&str, &str)] = &[
    ("statement_timeout", "0"),
    ("lock_timeout", "0"),
    ("idle_in_transaction_session_timeout", "0"),
    ("idle_session_timeout", "0"),
    ("client_encoding", "UTF8"),
    ("DateStyle", "ISO,YMD"),
    ("TimeZone", "UTC"),
    ("IntervalStyle", "postgres"),
    ("bytea_output", "hex"),
    ("extra_float_digits", "3"),
    ("lc_monetary", "C"),
    ("array_nulls", "on"),
    ("xmloption", "content"),
    ("search_path", "pg_catalog"),
    ("row_security", "off"),
    ("standard_conforming_strings", "on"),
    ("quote_all_identifiers", "off"),
    ("client_min_messages", "warning"),
    ("default_transaction_read_only", "off"),
    ("jit", "off"),
    ("wal_sender_timeout", "60s"),
];

/// Settings that older servers lack, and would refuse at login.
const NEWER_SETTINGS: &str = "select set_config(name, '0', false) from pg_settings \
    where name = 'transaction_timeout'";

pub struct Sql {
    pub client: Client,
    /// The address that answered. Further connections use it too, so that they reach the same server.
    pub address: Address,
    connection: JoinHandle<()>,
}

/// The `options` to log in with, and statements that repeat them for a pooler that drops those.
/// Given at login, they also beat a timeout so short that no `SET` would get through.
pub fn session_options(endpoint: &Endpoint) -> (String, String) {
    let own = endpoint.0.get_options().unwrap_or_default().to_owned();
    let options = SETTINGS.iter().fold(own, |options, (name, value)| format!("{options} -c {name}={value}"));
    let statements: String =
        SETTINGS.iter().map(|(name, value)| format!("set {name} = '{value}'; ")).collect();
    (options, statements + NEWER_SETTINGS)
}

/// Safe under `standard_conforming_strings`, which every connection pins.
pub fn quote_literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// `doing` completes "cannot …", here and in the methods of [`Sql`].
pub async fn within_stall<T>(doing: &str, work: impl Future<Output = T>) -> Result<T> {
    tokio::time::timeout(STALL, work).await.map_err(|_| {
        let message = format!("cannot {doing}: no answer in {} s", STALL.as_secs());
        Diagnostic::error(Code::Stalled, message, "check the server, its locks and the network")
    })
}

impl Sql {
    pub async fn connect(endpoint: &Endpoint) -> Result<Self> {
        let mut last = connection_lost("connect");
        for address in endpoint.addresses() {
            match Self::connect_to(endpoint, &address).await {
                Err(problem) if problem.code.is_transient() => last = problem,
                connected => return connected,
            }
        }
        Err(last)
    }

    pub async fn connect_to(endpoint: &Endpoint, address: &Address) -> Result<Self> {
        let doing = format!("log in to {address}");
        let (options, statements) = session_options(endpoint);
        let mut config = endpoint.0.clone();
        let login = config.options(options).connect_raw(endpoint.open(address).await?, NoTls);
        let (client, connection) = within_stall(&doing, login).await?.map_err(|error| {
            if error.source().is_some_and(|cause| cause.to_string() == "password missing") {
                let message = format!("cannot {doing}: the server asks for a password");
                return Diagnostic::error(Code::AuthenticationFailed, message, "add the password to the URL");
            }
            Self::diagnose(&doing, &error)
        })?;
        // The client's own calls report whatever ends the connection.
        let connection = tokio::spawn(async move { drop(connection.await) });
        let sql = Self { client, address: address.clone(), connection };
        sql.execute("set up the connection", &statements).await?;
        Ok(sql)
    }

    pub fn diagnose(doing: &str, error: &tokio_postgres::Error) -> Diagnostic {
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
    pub async fn execute_on_tables(&self, doing: &str, statements: &str) -> Result<()> {
        within_stall(doing, self.client.batch_execute(statements)).await?.map_err(|error| {
            if !matches!(error.code().map(|code| code.code()), Some("42P01" | "3F000" | "42704" | "42710")) {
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
