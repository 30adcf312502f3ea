//! The replication connection: logging in, and the commands that come before streaming.

use std::io;

use bytes::BytesMut;
use postgres_protocol::message::frontend;
use tokio::io::{AsyncWriteExt, BufWriter, ReadHalf, WriteHalf};
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::{Lsn, quote_identifier};

use super::error::diagnose;
use super::pacing::Pacer;
use super::slot::{Exported, READER_LOCK};
use super::wire::{Cursor, Frames, malformed};
use crate::session::setup_statements;
use crate::{
    Address, Endpoint, Server, ServerError, Socket, connection_lost, quote_literal, stall, within_stall,
};

/// In bytes of WAL, which the server must read within the stall limit. No range starts further from its slot.
const LONGEST_ADVANCE: u64 = 4 << 30;

pub(super) type Reader = Frames<ReadHalf<Box<dyn Socket>>>;

/// The buffer keeps the message of a cancelled send, since OpenSSL needs an unfinished write repeated as it was.
pub(super) struct Writer(BufWriter<WriteHalf<Box<dyn Socket>>>);

pub struct Connection {
    pub(super) reader: Reader,
    pub(super) writer: Writer,
    pub(super) pacer: Pacer,
    /// The walsender's process id.
    pub pid: i32,
    /// Whether the server has yet to say that it is done with the last command, as after an error or a cancelled call.
    is_busy: bool,
}

/// Which server this is, and which branch of its history.
pub struct System {
    pub id: String,
    pub timeline: u32,
    pub wal_end: Lsn,
}

impl Writer {
    pub async fn send(&mut self, write: impl FnOnce(&mut BytesMut) -> io::Result<()>) -> Result<()> {
        let doing = "write to the replication connection";
        let mut message = BytesMut::new();
        write(&mut message).map_err(|_| {
            Diagnostic::error(Code::BadValue, "a name or password holds a NUL character", "correct the URL")
        })?;
        let write = async { self.0.write_all(&message).await.and(self.0.flush().await) };
        within_stall(doing, write).await?.map_err(|_| connection_lost(doing))
    }

    pub async fn terminate(&mut self) -> Result<()> {
        self.send(|out| {
            frontend::terminate(out);
            Ok(())
        })
        .await
    }
}

impl Connection {
    /// `address` is that of an SQL connection, and this one reaches the same server.
    pub async fn open(endpoint: &Endpoint, address: &Address, server: &Server) -> Result<Self> {
        let (pacer, paced) = Pacer::new(address);
        let socket = endpoint.log_in(&paced, Some(&server.database)).await?.socket;
        Self::over(socket, pacer, address, "open a replication connection").await
    }

    /// An ordinary session, for answers that are too long for [`crate::Sql`] to read quickly.
    pub(super) async fn open_for_sql(endpoint: &Endpoint, address: &Address) -> Result<Self> {
        let socket = endpoint.log_in(address, None).await?.socket;
        Self::over(socket, Pacer::new(address).0, address, "open a connection").await
    }

    async fn over(socket: Box<dyn Socket>, pacer: Pacer, address: &Address, doing: &str) -> Result<Self> {
        let (reader, writer) = tokio::io::split(socket);
        let (reader, writer) = (Frames::new(reader), Writer(BufWriter::new(writer)));
        let mut connection = Self { reader, writer, pacer, pid: 0, is_busy: false };
        let description = within_stall(doing, connection.set_up(doing)).await??;
        address.check_same_server(description.first().map_or("", String::as_str))?;
        Ok(connection)
    }

    async fn set_up(&mut self, doing: &str) -> Result<Vec<String>> {
        loop {
            match self.reader.next().await? {
                (b'K', key) => self.pid = Cursor(key).u32().unwrap_or(0) as i32,
                (b'E', error) => return Err(ServerError::parse(error).diagnose(doing)),
                (b'Z', _) => return self.command(doing, &setup_statements()).await,
                _ => {}
            }
        }
    }

    /// Runs a command with no time limit, and gives the fields of its last row.
    pub(super) async fn command(&mut self, doing: &str, command: &str) -> Result<Vec<String>> {
        self.writer.send(|_| Ok(())).await?;
        while self.is_busy {
            self.is_busy = self.reader.next().await?.0 != b'Z';
        }
        self.is_busy = true;
        self.writer.send(|out| frontend::query(command, out)).await?;
        let mut row = Vec::new();
        loop {
            match self.reader.next().await? {
                (b'D', body) => row = data_row(Cursor(body)).ok_or_else(|| malformed("a row"))?,
                (b'E', body) => return Err(diagnose(body, doing)),
                (b'Z' | b'W', _) => {
                    self.is_busy = false;
                    return Ok(row);
                }
                _ => {}
            }
        }
    }

    pub async fn identify(&mut self) -> Result<System> {
        let doing = "identify the server";
        let row = within_stall(doing, self.command(doing, "IDENTIFY_SYSTEM")).await??;
        let read = || {
            let [id, timeline, wal_end, ..] = &row[..] else { return None };
            Some(System { id: id.clone(), timeline: timeline.parse().ok()?, wal_end: wal_end.parse().ok()? })
        };
        read().ok_or_else(|| malformed("an identity"))
    }

    /// Where the server's history left the timeline `earlier`, if it was ever on it.
    pub async fn fork_point(&mut self, system: &System, earlier: u32) -> Result<Option<Lsn>> {
        if system.timeline < earlier {
            return Ok(None);
        }
        let (doing, command) = ("read the timeline history", format!("TIMELINE_HISTORY {}", system.timeline));
        let history = within_stall(doing, self.command(doing, &command)).await??.pop().unwrap_or_default();
        Ok(history.lines().find_map(|line| {
            let mut fields = line.split_whitespace();
            fields.next().filter(|timeline| timeline.parse() == Ok(earlier)).and(fields.next())?.parse().ok()
        }))
    }

    /// The name of the one temporary slot that this connection may have.
    pub fn temporary_slot(&self) -> String {
        format!("walmask_copy_{}", self.pid)
    }

    /// Makes the temporary slot a copy of another, which may be in use.
    pub async fn copy_slot(&mut self, name: &str) -> Result<()> {
        self.copy_slot_as(name, &self.temporary_slot()).await
    }

    pub(super) async fn copy_slot_as(&mut self, name: &str, copy: &str) -> Result<()> {
        let doing = "copy the slot";
        let query =
            format!("select pg_copy_logical_replication_slot({}, '{copy}', true)", quote_literal(name));
        within_stall(doing, self.command(doing, &query)).await?.map(drop)
    }

    /// Has the server end this session soon after this process has gone or fallen silent, as it does a walsender's.
    pub(super) async fn limit_lingering(&mut self) -> Result<()> {
        let (doing, limit) = ("set up a connection", stall().as_millis());
        let statements = format!("set statement_timeout = {limit}; set idle_session_timeout = {limit}");
        within_stall(doing, self.command(doing, &statements)).await??;
        // Not every system has it.
        within_stall(doing, self.command(doing, "set client_connection_check_interval = 100")).await.map(drop)
    }

    /// Has this session count as the reader of a slot that it does not stream yet. It must not idle from now on.
    pub async fn stand_in_for_walsender(&mut self, slot: &str) -> Result<()> {
        self.limit_lingering().await?;
        let doing = "mark the slot as in use";
        let query =
            format!("select pg_advisory_lock_shared({READER_LOCK}, hashtext({}))", quote_literal(slot));
        within_stall(doing, self.command(doing, &query)).await?.map(drop)
    }

    /// Moves a slot that no walsender reads towards `to`, if it is behind that.
    pub async fn advance_slot(&mut self, name: &str, to: Lsn) -> Result<()> {
        let doing = "advance the slot";
        let mut advance = async |to: &str, condition: &str| {
            let query = format!(
                "select restart_lsn, pg_replication_slot_advance(slot_name, {to}) from pg_replication_slots
                 where slot_name = {} and {condition}",
                quote_literal(name)
            );
            within_stall(doing, self.command(doing, &query)).await?
        };
        let capped = format!("least('{to}', confirmed_flush_lsn + {LONGEST_ADVANCE})");
        let before = advance(&capped, &format!("confirmed_flush_lsn < '{to}'")).await?;
        // That frees the WAL only up to the first place from which decoding can restart. A second pass frees the rest.
        let Some(restart) = before.first() else { return Ok(()) };
        advance("confirmed_flush_lsn", &format!("restart_lsn > {}", quote_literal(restart))).await.map(drop)
    }

    pub async fn terminate(mut self) -> Result<()> {
        self.writer.terminate().await
    }

    /// Creates the named slot, or a temporary one. It waits for every transaction that has written to end.
    pub async fn create_slot(&mut self, server: &Server, name: Option<&str>) -> Result<Exported> {
        let slot = name.map_or_else(|| format!("{} TEMPORARY", self.temporary_slot()), quote_identifier);
        let failover = server.major_version >= 17 && name.is_some() && !server.standby;
        let options = if failover { "(SNAPSHOT 'export', FAILOVER true)" } else { "EXPORT_SNAPSHOT" };
        let command = format!("CREATE_REPLICATION_SLOT {slot} LOGICAL pgoutput {options}");
        let row = self.command("create the slot", &command).await?;
        let read = || Some(Exported { lsn: row.get(1)?.parse().ok()?, name: row.get(2)?.clone() });
        read().ok_or_else(|| malformed("a new slot"))
    }
}

/// NULL reads as empty.
fn data_row(mut body: Cursor<'_>) -> Option<Vec<String>> {
    let fields = (0..body.u16()?).map(|_| {
        let length = usize::try_from(body.u32()? as i32).unwrap_or(0);
        Some(String::from_utf8_lossy(body.bytes(length)?).into_owned())
    });
    fields.collect()
}
