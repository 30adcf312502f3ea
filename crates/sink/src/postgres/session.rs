//! The connection to the target, and its errors.

use std::collections::HashMap;
use std::pin::Pin;
use std::sync::OnceLock;

use bytes::Bytes;
use futures_util::SinkExt;
use tokio::runtime::Runtime;
use tokio_postgres::types::ToSql;
use tokio_postgres::{CopyInSink, Row, Statement};
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::TableName;
use walmask_postgres::{Address, Sql, within_stall};

use super::follow::Refusal;
use super::owner::Owner;
use super::search_path::{self, PathGuard};
use super::statements::TableWriter;
use crate::format::copy_binary;
use crate::settings::PostgresSettings;

/// Statements find rows by key, however few rows a table had when they were planned.
pub const KEYED_PLANS: &str =
    "set enable_seqscan = off; set enable_hashjoin = off; set enable_mergejoin = off";
pub const FREE_PLANS: &str = "reset enable_seqscan; reset enable_hashjoin; reset enable_mergejoin";
/// A condition that is false for the sink's own writes.
pub const IS_NOT_THE_SINK: &str = "(current_setting('walmask.sink'::text, true) IS NULL)";
const BEGIN: &str = "begin; set constraints all deferred";
const MAX_PREPARED: usize = 4096;

pub struct Session {
    pub sql: Sql,
    in_transaction: bool,
    /// What follows each `begin`, if this is the sink's own role. See [`PathGuard`].
    guard: Option<String>,
    prepared: HashMap<String, Statement>,
    /// The table of a deferred check that has failed, by the target's name. That ends the session.
    pub refused_by: OnceLock<TableName>,
}

/// For a sink that runs its connection on its own thread.
pub fn start_runtime() -> Result<Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(|error| {
        Diagnostic::error(
            Code::Internal,
            format!("cannot start a sink: {error}"),
            "check this process's limits",
        )
    })
}

/// Connects as the owner role if the target has one, and otherwise as the sink's own.
pub async fn connect(settings: &PostgresSettings) -> Result<Sql> {
    Ok(connect_both(settings).await?.0)
}

/// Also gives the connection of the sink's own role, if that is another.
pub async fn connect_both(settings: &PostgresSettings) -> Result<(Sql, Option<Sql>)> {
    connect_at(settings, None).await.map(|(sql, sink, _)| (sql, sink))
}

/// Like [`connect`], with nothing but `pg_catalog` on the search path. It keeps no other sink waiting.
pub async fn connect_bare(settings: &PostgresSettings) -> Result<Sql> {
    let sink = log_in(settings, None).await?;
    let owner = async {
        match Owner::find(&sink, settings).await? {
            Some(owner) => owner.log_in().await.map_err(blame_target).map(Some),
            None => Ok(None),
        }
    };
    Ok(owner.await.map_err(in_sink(&settings.name))?.unwrap_or(sink))
}

async fn connect_at(
    settings: &PostgresSettings,
    address: Option<&Address>,
) -> Result<(Sql, Option<Sql>, Option<PathGuard>)> {
    let sink = log_in(settings, address).await?;
    let connected = async {
        search_path::hold_grants(&sink).await?;
        let Some(owner) = Owner::find(&sink, settings).await? else {
            return Ok((None, Some(search_path::extend(&sink, false).await?)));
        };
        search_path::let_grants_go_on(&sink).await?;
        let owner = owner.log_in().await.map_err(blame_target)?;
        search_path::extend(&owner, true).await.map(|_| (Some(owner), None))
    };
    Ok(match connected.await.map_err(in_sink(&settings.name))? {
        (Some(owner), _) => (owner, Some(sink), None),
        (None, guard) => (sink, None, guard),
    })
}

/// As the sink's own role, with nothing but `pg_catalog` on the search path.
pub async fn log_in(settings: &PostgresSettings, address: Option<&Address>) -> Result<Sql> {
    let endpoint = settings.endpoint.as_ref().map_err(Clone::clone)?;
    let connected = match address {
        Some(address) => Sql::connect_to(endpoint, address).await,
        None => Sql::connect(endpoint).await,
    };
    connected.map_err(|problem| {
        let message = format!("the target of sink {}: {}", settings.name, problem.message);
        // What `check --sql` prints is for the source.
        let remedy =
            problem.sql.as_ref().map_or(problem.remedy.clone(), |sql| format!("on the target, run {sql}"));
        blame_target(Diagnostic::error(problem.code, message, remedy))
    })
}

/// Code that is shared with the source reports the source's error codes. This turns them into the target's.
pub fn blame_target(problem: Diagnostic) -> Diagnostic {
    match problem.code {
        code if code.is_transient() => problem.with_code(Code::TargetUnreachable),
        Code::SourceFailed | Code::SourceProtocol => problem.with_code(Code::SinkFailed),
        _ => problem,
    }
}

pub fn in_sink(sink: &str) -> impl Fn(Diagnostic) -> Diagnostic {
    move |problem| {
        let message = format!("sink {sink}: {}", problem.message);
        problem.with_message(message)
    }
}

/// Gives the SQLSTATE and the names that the server supplies, and none of its texts, which quote rows.
/// `doing` completes "cannot …".
pub fn diagnose(doing: &str, error: &tokio_postgres::Error) -> Diagnostic {
    let Some(error) = error.as_db_error() else {
        let message = format!("cannot {doing}: the connection to the target was lost");
        return Diagnostic::error(Code::TargetUnreachable, message, "check the target and the network");
    };
    let state = error.code().code();
    let names = [("table", error.table()), ("column", error.column()), ("constraint", error.constraint())];
    let names: String =
        names.iter().filter_map(|(kind, name)| Some(format!(", {kind} {}", (*name)?))).collect();
    let message = format!("cannot {doing}: the target answered SQLSTATE {state}{names}");
    let (code, remedy) = match state {
        "53200" => (
            Code::TargetUnreachable,
            "see the target's log; if its lock table is full, raise max_locks_per_transaction",
        ),
        "55P03" | "25006" => (Code::TargetUnreachable, "wait for the target"),
        _ if ["08", "40", "53", "57"].contains(&&state[..2]) => {
            (Code::TargetUnreachable, "see the target's log")
        }
        "42501" => (Code::MissingPrivilege, "grant the sink's role the rights to it"),
        "23503" => (
            Code::TargetRejected,
            "let the sink's role set session_replication_role, or correct the target, and run again; nothing is lost",
        ),
        "23505" => {
            (Code::TargetRejected, "remove the row in its way, or set conflicts = \"upsert\", and run again")
        }
        _ => (
            Code::TargetRejected,
            "its text is in the target's log; correct the target and run again, and nothing is lost",
        ),
    };
    Diagnostic::error(code, message, remedy).with_sqlstate(state)
}

pub async fn call<T>(doing: &str, call: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T> {
    within_stall(doing, call).await?.map_err(|error| diagnose(doing, &error))
}

pub async fn query(sql: &Sql, query: &str, parameters: &[&(dyn ToSql + Sync)]) -> Result<Vec<Row>> {
    call("read the target", sql.client.query(query, parameters)).await
}

/// For a read of whole catalogs, which [`KEYED_PLANS`] would make slow.
pub async fn with_free_plans<T>(sql: &Sql, reading: impl Future<Output = Result<T>>) -> Result<T> {
    if query(sql, "select where not current_setting('enable_seqscan')::bool", &[]).await?.is_empty() {
        return reading.await;
    }
    let set = async |plans: &str| call("read the target", sql.client.batch_execute(plans)).await;
    set(&format!("{FREE_PLANS}; reset plan_cache_mode")).await?;
    let read = reading.await?;
    set(&format!("{KEYED_PLANS}; set plan_cache_mode = force_generic_plan")).await.map(|()| read)
}

/// Whether the role may apply rows as a subscription does, without triggers and foreign-key checks.
pub async fn try_replica_role(sql: &Sql) -> bool {
    let set = "select set_config('session_replication_role', 'replica', false) where current_setting('session_replication_role') <> 'replica'";
    call("set the role", sql.client.batch_execute(set)).await.is_ok()
}

impl Session {
    /// Connects to the server that was checked.
    pub async fn open(settings: &PostgresSettings, address: &Address, replica_role: bool) -> Result<Self> {
        let (sql, _, guard) = connect_at(settings, Some(address)).await?;
        Self::set_up(sql, guard, replica_role).await.map_err(in_sink(&settings.name))
    }

    async fn set_up(sql: Sql, guard: Option<PathGuard>, replica_role: bool) -> Result<Self> {
        // A commit that the target could still lose must not be confirmed to the source.
        let settings = format!(
            "select set_config('synchronous_commit', 'local', false) where current_setting('synchronous_commit') = 'off';
             set default_transaction_isolation = 'read committed'; set plan_cache_mode = force_generic_plan; {KEYED_PLANS};
             set walmask.sink = on"
        );
        call("set up the target's connection", sql.client.batch_execute(&settings)).await?;
        if replica_role {
            try_replica_role(&sql).await;
        }
        let guard = match guard {
            Some(guard) => Some(guard.prepare(&sql).await?),
            None => None,
        };
        Ok(Self { guard, ..Self::new(sql) })
    }

    /// Takes the lock of the sink with this `key`. That also waits for the last commit of a session that was cut off.
    pub async fn lock(&self, key: &str) -> Result<()> {
        let lock = "select pg_advisory_lock(hashtextextended('walmask ' || $1, 0))";
        call("lock this sink's place in the target", self.sql.client.execute(lock, &[&key])).await.map(drop)
    }

    pub fn new(sql: Sql) -> Self {
        Self {
            sql,
            in_transaction: false,
            guard: None,
            prepared: HashMap::new(),
            refused_by: OnceLock::new(),
        }
    }

    /// For one that [`Self::open`] gave.
    pub fn is_owner_role(&self) -> bool {
        self.guard.is_none()
    }

    pub fn is_in_transaction(&self) -> bool {
        self.in_transaction
    }

    /// A table with checks still to run cannot be altered.
    pub async fn run_deferred_checks(&self) -> Result<()> {
        self.run("check the constraints", "SET CONSTRAINTS ALL IMMEDIATE; SET CONSTRAINTS ALL DEFERRED").await
    }

    /// Runs SQL that reads or writes whole tables, without the stall limit, and with the plans that suit that.
    pub async fn run_in_bulk(&self, doing: &str, statements: &str) -> Result<()> {
        self.run(doing, &format!("{FREE_PLANS}; {statements}; {KEYED_PLANS}")).await
    }

    async fn run(&self, doing: &str, statements: &str) -> Result<()> {
        self.sql.client.batch_execute(statements).await.map_err(|error| {
            let table = error.as_db_error().and_then(|it| it.schema().zip(it.table()));
            if let Some((schema, name)) = table {
                self.refused_by.get_or_init(|| TableName::new(schema, name));
            }
            diagnose(doing, &error)
        })
    }

    /// Sets the savepoint that [`Self::end_attempt`] ends.
    pub async fn begin_attempt(&self) -> Result<()> {
        call("set a savepoint", self.sql.client.batch_execute("SAVEPOINT attempt")).await
    }

    /// Keeps or undoes what was done since [`Self::begin_attempt`].
    pub async fn end_attempt(&self, is_kept: bool) -> Result<()> {
        let statements = if is_kept { "RELEASE attempt" } else { "ROLLBACK TO attempt; RELEASE attempt" };
        call("end a savepoint", self.sql.client.batch_execute(statements)).await
    }

    /// Runs SQL that the target may refuse without harm to the open transaction. It must have no deferred checks to run.
    pub async fn attempt(&self, statement: &str) -> Result<Refusal> {
        self.begin_attempt().await?;
        let result = self.execute(statement).await.map_err(Diagnostic::without_sql);
        self.end_attempt(result.is_ok()).await?;
        match result {
            Err(problem) if problem.code.is_transient() => Err(problem),
            result => Ok(result.err()),
        }
    }

    pub async fn begin(&mut self) -> Result<()> {
        if !std::mem::replace(&mut self.in_transaction, true) {
            self.begin_now().await?;
        }
        Ok(())
    }

    async fn begin_now(&self) -> Result<()> {
        let statements = format!("{BEGIN}; {}", self.guard.as_deref().unwrap_or_default());
        PathGuard::check(&call("begin", self.sql.client.simple_query(&statements)).await?)
    }

    /// Lets other sinks' owner roles gain schemas between its transactions. It must run nothing outside one from now on.
    pub async fn yield_between_transactions(&self) -> Result<()> {
        if !self.is_owner_role() {
            search_path::let_grants_go_on(&self.sql).await?;
        }
        Ok(())
    }

    pub async fn commit(&mut self) -> Result<()> {
        self.in_transaction = false;
        self.run("commit", "commit").await
    }

    /// Runs SQL that contains no row's value, without the stall limit, since it may take long.
    pub async fn execute(&self, statement: &str) -> Result<()> {
        self.sql.client.batch_execute(statement).await.map_err(|error| {
            let problem = diagnose("change the target's schema", &error).with_sql(statement);
            // These classes are about objects and never about values.
            let is_safe = |error: &&tokio_postgres::error::DbError| {
                ["0A", "2B", "3F", "42", "58"].contains(&&error.code().code()[..2])
                    && error.where_().is_none()
            };
            match error.as_db_error().filter(is_safe) {
                Some(error) => {
                    problem.clone().with_message(format!("{}: {}", problem.message, error.message()))
                }
                None => problem,
            }
        })
    }

    /// Like [`Self::execute`], but the same message commits the open transaction. So the server finishes and keeps
    /// the work even if this connection is cut meanwhile. It then begins the next.
    pub async fn execute_and_commit(&self, statement: &str) -> Result<()> {
        self.execute(&format!("{statement}; COMMIT")).await?;
        self.begin_now().await
    }

    pub async fn begin_copy(
        &self,
        doing: &str,
        table: &TableWriter,
        is_binary: bool,
    ) -> Result<Pin<Box<CopyInSink<Bytes>>>> {
        let statement = table.copy_statement() + if is_binary { " (FORMAT binary)" } else { "" };
        let mut copy = Box::pin(call(doing, self.sql.client.copy_in(&statement)).await?);
        if is_binary {
            call(doing, copy.feed(Bytes::from_static(copy_binary::HEADER))).await?;
        }
        Ok(copy)
    }

    pub async fn prepare(&mut self, doing: &str, statement: &str) -> Result<Statement> {
        if let Some(prepared) = self.prepared.get(statement) {
            return Ok(prepared.clone());
        }
        if self.prepared.len() >= MAX_PREPARED {
            self.prepared.clear();
        }
        let prepared = call(doing, self.sql.client.prepare(statement)).await?;
        self.prepared.insert(statement.to_owned(), prepared.clone());
        Ok(prepared)
    }
}
