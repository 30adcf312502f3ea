//! The replication connection: logging in, and the commands that come before streaming.

use std::io;

use bytes::BytesMut;
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::frontend;
use tokio::io::{AsyncWriteExt, ReadHalf, WriteHalf};

use super::wire::{Cursor, Frames, malformed, server_error};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::event::Lsn;
use crate::postgres::{Address, Endpoint, Server, Socket, connection_lost, session_options, within_stall};

pub type Reader = Frames<ReadHalf<Box<dyn Socket>>>;

pub struct Writer(WriteHalf<Box<dyn Socket>>);

pub struct Connection {
    pub(super) reader: Reader,
    pub(super) writer: Writer,
    pub(super) over_unix_socket: bool,
    /// The walsender's process id.
    pub pid: i32,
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
        within_stall(doing, self.0.write_all(&message)).await?.map_err(|_| connection_lost(doing))
    }
}

impl Connection {
    pub async fn open(endpoint: &Endpoint, address: &Address, server: &Server) -> Result<Self> {
        let (reader, writer) = tokio::io::split(endpoint.open(address).await?);
        let over_unix_socket = matches!(address, Address::Unix(_));
        let mut connection =
            Self { reader: Frames::new(reader), writer: Writer(writer), over_unix_socket, pid: 0 };
        within_stall("open a replication connection", connection.log_in(endpoint, server)).await??;
        Ok(connection)
    }

    async fn log_in(&mut self, endpoint: &Endpoint, server: &Server) -> Result<()> {
        let doing = "open a replication connection";
        let (options, statements) = session_options(endpoint);
        let parameters = [
            ("user", server.user.as_str()),
            ("database", &server.database),
            ("replication", "database"),
            ("application_name", "walmask"),
            ("options", &options),
        ];
        self.writer.send(|out| frontend::startup_message(parameters, out)).await?;
        let mut scram = None;
        loop {
            match self.reader.next().await? {
                (b'R', request) => {
                    authenticate(request, endpoint, server, &mut scram, &mut self.writer).await?
                }
                (b'K', key) => self.pid = Cursor(key).u32().unwrap_or(0) as i32,
                (b'E', error) => return Err(server_error(error).diagnose(doing)),
                (b'Z', _) => return self.command(doing, &statements).await.map(drop),
                _ => {}
            }
        }
    }

    /// Runs a command with no time limit, and gives the fields of its last row.
    pub(super) async fn command(&mut self, doing: &str, command: &str) -> Result<Vec<String>> {
        self.writer.send(|out| frontend::query(command, out)).await?;
        let mut row = Vec::new();
        loop {
            match self.reader.next().await? {
                (b'D', body) => row = data_row(Cursor(body)).ok_or_else(|| malformed("a row"))?,
                (b'E', body) => return Err(super::replication::diagnose(&server_error(body), doing)),
                (b'Z' | b'W', _) => return Ok(row),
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
}

async fn authenticate(
    request: &[u8],
    endpoint: &Endpoint,
    server: &Server,
    scram: &mut Option<ScramSha256>,
    writer: &mut Writer,
) -> Result<()> {
    let refused = |why: &str, remedy: &str| {
        Diagnostic::error(
            Code::AuthenticationFailed,
            format!("cannot open a replication connection: {why}"),
            remedy,
        )
    };
    let password = || endpoint.password().ok_or_else(|| refused("it needs a password", "add it to the URL"));
    let unproven =
        |_| refused("the server did not prove that it knows the password", "check the host in the URL");
    let mut request = Cursor(request);
    match (request.u32(), &mut *scram) {
        (Some(0), None) => Ok(()),
        (Some(3), None) => {
            let password = password()?;
            writer.send(|out| frontend::password_message(password, out)).await
        }
        (Some(5), None) => {
            let salt = request.u32().ok_or_else(|| malformed("a salt"))?.to_be_bytes();
            let hash = md5_hash(server.user.as_bytes(), password()?, salt);
            writer.send(|out| frontend::password_message(hash.as_bytes(), out)).await
        }
        (Some(10), None) => {
            let exchange = scram.insert(ScramSha256::new(password()?, ChannelBinding::unsupported()));
            writer.send(|out| frontend::sasl_initial_response(SCRAM_SHA_256, exchange.message(), out)).await
        }
        (Some(11), Some(exchange)) => {
            exchange.update(request.0).map_err(unproven)?;
            writer.send(|out| frontend::sasl_response(exchange.message(), out)).await
        }
        (Some(12), Some(exchange)) => exchange.finish(request.0).map(|()| *scram = None).map_err(unproven),
        _ => Err(refused(
            "its login method is not supported",
            "use scram-sha-256, md5 or password in pg_hba.conf",
        )),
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
