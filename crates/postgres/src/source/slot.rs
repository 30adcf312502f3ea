use std::time::Duration;

use tokio::time::{Instant, sleep};
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::Lsn;

use crate::Sql;

/// After a crash, the old walsender takes a moment to notice.
const LINGER: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(100);

/// The first key of the advisory lock of a session that stands in for a walsender. The slot's name gives the second.
pub(super) const READER_LOCK: &str = "hashtext('walmask reads')";

pub struct Slot {
    /// Whether it is a `pgoutput` slot of the connected database.
    pub fits: bool,
    /// Whether it is a standby's copy of the primary's slot, which cannot be read or dropped there.
    awaits_promotion: bool,
    /// The walsender, or the session that stands in for it while a backlog is read through SQL.
    pub reader_pid: Option<i32>,
    pub invalidated: bool,
    /// `None` while it is being created.
    pub confirmed: Option<Lsn>,
    pub lag_bytes: i64,
    pub retained_bytes: i64,
}

/// A snapshot that holds exactly what committed before `lsn`. It lasts until its connection's next command.
pub struct Exported {
    pub name: String,
    pub lsn: Lsn,
}

/// Changes are missing between what the sinks hold and what the source can send.
pub fn gap(why: &str) -> Diagnostic {
    let remedy = "run `walmask resync --all`, and the next run copies every table afresh";
    Diagnostic::error(Code::Gap, format!("there is a gap in the changes: {why}"), remedy)
}

impl Slot {
    pub async fn read(sql: &Sql, name: &str) -> Result<Option<Self>> {
        let query = format!("
            select coalesce(plugin = 'pgoutput' and database = current_database(), false),
                   coalesce(active_pid, (select min(pid) from pg_locks where locktype = 'advisory'
                                         and (classid, objid, objsubid) = ({READER_LOCK}::oid, hashtext(slot_name)::oid, 2))),
                   coalesce(wal_status = 'lost' or to_jsonb(s) ->> 'conflicting' = 'true'
                            or to_jsonb(s) ->> 'invalidation_reason' is not null, false),
                   (confirmed_flush_lsn - '0/0')::int8,
                   greatest(now - confirmed_flush_lsn, 0)::int8, greatest(now - restart_lsn, 0)::int8,
                   coalesce(to_jsonb(s) ->> 'synced' = 'true' and pg_is_in_recovery(), false)
            from pg_replication_slots s,
                 (select case when pg_is_in_recovery() then pg_last_wal_replay_lsn() else pg_current_wal_lsn() end) w(now)
            where slot_name = $1");
        let rows = sql.query("read the slot", &query, &[&name]).await;
        // A server that only `copy` reads may refuse the WAL functions, and has no slot.
        if rows.as_ref().is_err_and(|problem| !problem.code.is_transient()) {
            let query = "select from pg_replication_slots where slot_name = $1";
            if sql.query("read the slot", query, &[&name]).await.is_ok_and(|found| found.is_empty()) {
                return Ok(None);
            }
        }
        Ok(rows?.pop().map(|row| Self {
            fits: row.get(0),
            reader_pid: row.get(1),
            invalidated: row.get(2),
            confirmed: row.get::<_, Option<i64>>(3).map(|lsn| Lsn(lsn as u64)),
            lag_bytes: row.get(4),
            retained_bytes: row.get(5),
            awaits_promotion: row.get(6),
        }))
    }

    /// Reads the slot once nobody else does, and refuses one that walmask could not read at all.
    pub async fn read_idle(sql: &Sql, name: &str) -> Result<Option<Self>> {
        let deadline = Instant::now() + LINGER;
        loop {
            let Some(slot) = Self::read(sql, name).await? else { return Ok(None) };
            slot.check_fits(name)?;
            match slot.check_idle(name) {
                Err(_) if Instant::now() < deadline => sleep(POLL).await,
                idle => return idle.map(|()| Some(slot)),
            }
        }
    }

    pub fn check_fits(&self, name: &str) -> Result<()> {
        if self.awaits_promotion {
            let message = format!(
                "this server is a standby, and its copy of slot {name} is of use only once it is promoted"
            );
            let remedy = "wait for the failover, or set target_session_attrs=primary in the URL";
            return Err(Diagnostic::error(Code::SourceUnreachable, message, remedy));
        }
        if self.fits {
            return Ok(());
        }
        let message = format!("slot {name} exists, but is not a pgoutput slot of this database");
        Err(Diagnostic::error(Code::SlotUnusable, message, "set another `slot` under [source]"))
    }

    pub fn check_idle(&self, name: &str) -> Result<()> {
        let Some(pid) = self.reader_pid else { return Ok(()) };
        let message = format!("slot {name} is in use by process {pid}");
        Err(Diagnostic::error(
            Code::SlotInUse,
            message,
            "stop the other reader, or set another `slot` under [source]",
        ))
    }
}

pub async fn remove(sql: &Sql, name: &str) -> Result<()> {
    let query = "select pg_drop_replication_slot(slot_name) from pg_replication_slots where slot_name = $1";
    sql.query("drop the slot", query, &[&name]).await.map(drop)
}

/// Ends a walsender of this process that may be waiting or decoding, where it would not notice a closed socket.
pub async fn end_walsender(sql: &Sql, pid: i32) -> Result<()> {
    let query = "select pg_terminate_backend(pid, 5000) from pg_stat_activity
                 where pid = $1 and backend_type = 'walsender' and usename = session_user";
    sql.query("end a walsender", query, &[&pid]).await.map(drop)
}

/// What a walsender that is creating a slot waits for, if anything.
pub async fn blocker(sql: &Sql, walsender: i32) -> Result<Option<Diagnostic>> {
    let row = sql
        .query_one("find locks", "select pg_blocking_pids($1), pg_is_in_recovery()", &[&walsender])
        .await?;
    if row.get(1) {
        let message =
            "creating a slot on a standby waits for the primary to log which transactions are running";
        let remedy = "on an idle primary, run this; otherwise let its open transactions finish";
        return Ok(Some(
            Diagnostic::warning(Code::SlotWaiting, message, remedy)
                .with_sql("SELECT pg_log_standby_snapshot();"),
        ));
    }
    let blockers: Vec<i32> = row.get(0);
    Ok(blockers.first().map(|pid| {
        let holder = match pid {
            0 => "a prepared transaction".to_owned(),
            _ => format!("the open transaction of process {pid}"),
        };
        let remedy = "let it finish or end it: a snapshot can start only after the writes in progress";
        Diagnostic::warning(Code::SlotWaiting, format!("creating the slot waits for {holder}"), remedy)
    }))
}
