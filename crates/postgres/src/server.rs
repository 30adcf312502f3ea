use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::Lsn;

use super::Sql;

const OLDEST_VERSION: i32 = 14;

/// What a connection tells of its server and role.
#[derive(Clone, Default)]
pub struct Server {
    pub major_version: i32,
    minor_version: i32,
    pub database: String,
    pub user: String,
    pub wal_level: String,
    pub standby: bool,
    pub may_replicate: bool,
    /// The role through which a managed service grants replication.
    pub replication_role: Option<String>,
    pub may_create: bool,
    pub has_wal_senders: bool,
    pub free_slots: i64,
    /// Whether `synchronous_standby_names` matches walmask, and no standby is connected.
    pub lacks_synchronous_standby: bool,
    pub hot_standby_feedback: bool,
    /// Why the server does not tell its place in the WAL, as Aurora does not unless `wal_level` is logical.
    pub wal_refusal: Option<Diagnostic>,
    /// Changes once a standby is promoted or follows another that was.
    standby_timeline: Option<i32>,
}

impl Server {
    /// An SQL condition. A standby's own walsenders are never synchronous.
    pub(crate) const NAMES_WALMASK_AS_STANDBY: &str = "not pg_is_in_recovery()
    and current_setting('synchronous_standby_names') ~* '[*]|(^|[^[:alnum:]_])walmask($|[^[:alnum:]_])'";
    /// An SQL condition.
    pub(crate) const HAS_OTHER_STANDBY: &str =
        "exists (select from pg_stat_replication where application_name <> 'walmask')";

    pub async fn read(sql: &Sql) -> Result<Self> {
        // Managed services grant replication through a role of their own, and not by the attribute.
        let query = "
            select current_setting('server_version_num')::int / 10000, current_database()::text, session_user::text,
                   current_setting('wal_level'), pg_is_in_recovery(),
                   exists (select from pg_roles where rolname = session_user and (rolreplication or rolsuper)
                                                   or rolname = 'rds_replication' and pg_has_role(oid, 'member')),
                   has_database_privilege(current_database(), 'create'),
                   current_setting('max_wal_senders')::int > 0,
                   current_setting('max_replication_slots')::int - (select count(*) from pg_replication_slots),
                   (select rolname::text from pg_roles where rolname = 'rds_replication'),
                   current_setting('hot_standby_feedback')::bool, current_setting('server_version_num')::int % 10000";
        let row = sql.query_one("read the server's settings", query, &[]).await?;
        let ((standby_timeline, lacks_synchronous_standby), wal_refusal) =
            match read_wal(sql, row.get(4)).await {
                Ok(found) => (found, None),
                Err(problem) if problem.code.is_transient() => return Err(problem),
                Err(refusal) => ((None, false), Some(refusal)),
            };
        let server = Self {
            major_version: row.get(0),
            minor_version: row.get(11),
            database: row.get(1),
            user: row.get(2),
            wal_level: row.get(3),
            standby: row.get(4),
            may_replicate: row.get(5),
            may_create: row.get(6),
            has_wal_senders: row.get(7),
            free_slots: row.get(8),
            lacks_synchronous_standby,
            replication_role: row.get(9),
            hot_standby_feedback: row.get(10),
            wal_refusal,
            standby_timeline,
        };
        if server.major_version < OLDEST_VERSION {
            let message = format!("the server is Postgres {}", server.major_version);
            return Err(Diagnostic::error(Code::UnsupportedServer, message, "use Postgres 14 or later"));
        }
        Ok(server)
    }

    /// [`Sql::wal_end`], or 0/0 where that is refused. Only a stream needs more, and its preflight reports the refusal.
    pub async fn wal_end_if_shown(&self, sql: &Sql) -> Result<Lsn> {
        if self.wal_refusal.is_some() { Ok(Lsn::default()) } else { sql.wal_end().await }
    }

    /// Whether a walsender can go on leaving out a table that joined its publication during a transaction.
    pub fn may_miss_joined_tables(&self) -> bool {
        matches!((self.major_version, self.minor_version), (14, ..18) | (15, ..13) | (16, ..9) | (17, ..5))
    }

    /// Whether `pg_replication_slot_advance` can let vacuum take catalog rows that the slot still needs.
    pub fn may_advance_too_far(&self) -> bool {
        // The same minor releases fixed both.
        self.may_miss_joined_tables()
    }

    /// A standby's connections outlast a promotion, after which its WAL is that of another timeline.
    pub async fn has_left_its_timeline(&self, sql: &Sql) -> Result<bool> {
        Ok(self.standby && standby_timeline(sql).await? != self.standby_timeline)
    }
}

/// Tries the WAL functions outside a transaction, which a refusal would end. Gives a standby's timeline, and
/// [`Server::lacks_synchronous_standby`].
async fn read_wal(sql: &Sql, is_standby: bool) -> Result<(Option<i32>, bool)> {
    sql.wal_end().await?;
    let query = format!("select {} and not {}", Server::NAMES_WALMASK_AS_STANDBY, Server::HAS_OTHER_STANDBY);
    let lacks_standby = sql.query_one("look for standbys", &query, &[]).await?.get(0);
    Ok((if is_standby { standby_timeline(sql).await? } else { None }, lacks_standby))
}

async fn standby_timeline(sql: &Sql) -> Result<Option<i32>> {
    let query =
        "select case when pg_is_in_recovery() then greatest(timeline_id, min_recovery_end_timeline) end
                 from pg_control_checkpoint(), pg_control_recovery()";
    Ok(sql.query_one("read the standby's timeline", query, &[]).await?.get(0))
}

impl Sql {
    /// Gives `None` if the server refuses to tell. No transaction may be open.
    pub async fn system_identifier(&self) -> Result<Option<String>> {
        let query = "select system_identifier::text from pg_control_system()";
        match self.query_one("identify the server", query, &[]).await {
            Err(problem) if !problem.code.is_transient() => Ok(None),
            row => Ok(Some(row?.get(0))),
        }
    }

    /// A place in the WAL beyond every commit that is visible so far.
    pub async fn wal_end(&self) -> Result<Lsn> {
        let query = "select (case when pg_is_in_recovery() then pg_last_wal_replay_lsn()
                                  else pg_current_wal_insert_lsn() end - '0/0')::int8";
        let rows = Self::call("read the WAL position", self.client.query_typed(query, &[])).await?;
        Ok(Lsn(rows.first().map_or(0, |row| row.get::<_, i64>(0) as u64)))
    }

    /// Like [`Self::wal_end`], and also beyond a commit that a standby is replaying at this instant, which is visible
    /// before it counts as replayed.
    pub(crate) async fn end_of_visible_wal(&self) -> Result<Lsn> {
        if !self.is_standby() {
            return self.wal_end().await;
        }
        let query = "select (case when pg_is_in_recovery() then replayed else pg_current_wal_insert_lsn() end - '0/0')::int8
                            + coalesce(pg_is_in_recovery() and pg_last_wal_receive_lsn() > replayed, false)::int
                     from pg_last_wal_replay_lsn() replayed";
        Ok(Lsn(self.query_one("read the WAL position", query, &[]).await?.get::<_, i64>(0) as u64))
    }

    /// Like [`Self::wal_end`], and sure to be reached by a walsender soon.
    pub async fn reachable_wal_end(&self) -> Result<Lsn> {
        let end = self.wal_end().await?;
        self.flush_wal(end).await.map(|()| end)
    }

    /// Has the server flush its WAL up to here, since a walsender sends only what is flushed. No transaction may be open.
    pub async fn flush_wal(&self, up_to: Lsn) -> Result<()> {
        let doing = "flush the WAL";
        let is_behind = "select case when not pg_is_in_recovery() then (pg_current_wal_flush_lsn() - '0/0')::int8 < $1 else false end,
                                (select bool_and(has_function_privilege(oid, 'execute')) from pg_proc where proname = 'pg_logical_emit_message')";
        let row = self.query_one(doing, is_behind, &[&(up_to.0 as i64)]).await?;
        // A commit that has written WAL flushes it at once, and any other leaves that to the WAL writer. No slot
        // decodes a message that was rolled back.
        let commit = match (row.get(0), row.get(1)) {
            (false, _) => return Ok(()),
            (true, false) => "select txid_current()",
            (true, true) => {
                "begin; set local synchronous_commit = local; savepoint unsent;
                 select pg_logical_emit_message(true, 'walmask', ''); rollback to unsent; commit"
            }
        };
        self.execute(doing, commit).await
    }
}
