//! From a socket to an authenticated session, for SQL and for replication alike.

use std::io;

use bytes::BytesMut;
use postgres_protocol::message::frontend;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::quote_identifier;
use zeroize::Zeroize;

use super::authentication::{AuthStatus, Exchange};
use super::session::startup_options;
use super::tls::{self, Mode};
use super::{Address, Endpoint, ServerError, Socket, connection_lost};

/// No message of a login is longer; what claims to be is not from Postgres.
const LONGEST_MESSAGE: u32 = 64 << 10;

/// A socket on which the server has just accepted the credentials. Its next message is still unread.
pub(crate) struct LoggedIn {
    pub socket: Box<dyn Socket>,
    pub encrypted: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Transport {
    Plain,
    TlsIfOffered,
    Tls,
}

/// One try at logging in, on one socket.
struct Login<'a> {
    endpoint: &'a Endpoint,
    address: &'a Address,
    startup: &'a [(&'a str, &'a str)],
    began_tls: bool,
    /// Whether `pg_hba.conf` turned it away, which may depend on the transport.
    was_ruled_out: bool,
}

impl Endpoint {
    /// `replicated` is the database of a replication connection.
    pub(crate) async fn log_in(&self, address: &Address, replicated: Option<&str>) -> Result<LoggedIn> {
        let (settings, options) =
            (&*self.0, startup_options(&self.0.options, self.0.may_read_views && replicated.is_none()));
        let mut startup = vec![("user", &*settings.user), ("options", &options), ("client_encoding", "UTF8")];
        match replicated {
            // The name tells walmask's walsenders from those of standbys.
            Some(database) => {
                startup.extend([
                    ("database", database),
                    ("replication", "database"),
                    ("application_name", "walmask"),
                ]);
            }
            None => {
                startup.extend([
                    ("database", &*settings.database),
                    ("application_name", &settings.application_name),
                ]);
            }
        }
        // Before the socket is opened, so that neither the server's nor the URL's time limit covers the command.
        let endpoint = self.with_fresh_password(address).await?;
        let login = tokio::time::timeout(self.login_timeout(), endpoint.negotiate(address, &startup));
        login.await.unwrap_or_else(|_| Err(address.unreachable("the login timed out")))
    }

    /// Tries with and without TLS in the order that `sslmode` gives.
    async fn negotiate(&self, address: &Address, startup: &[(&str, &str)]) -> Result<LoggedIn> {
        let tls = &self.0.tls;
        let (transport, fallback) = match (&address.reached, tls.mode) {
            _ if address.is_unix() => (Transport::Plain, None),
            (Some(reached), _) => (if reached.encrypted { Transport::Tls } else { Transport::Plain }, None),
            (None, Mode::Disable) => (Transport::Plain, None),
            (None, Mode::Allow) => (Transport::Plain, Some(Transport::Tls)),
            // Whoever names a certificate wants to hear that it is wrong, and not to go on without it.
            (None, Mode::Prefer) if tls.names_files() => (Transport::Tls, None),
            (None, Mode::Prefer) => (Transport::TlsIfOffered, Some(Transport::Plain)),
            (None, Mode::Require | Mode::VerifyCa | Mode::VerifyFull) => (Transport::Tls, None),
        };
        let begin = || Login { endpoint: self, address, startup, began_tls: false, was_ruled_out: false };
        let (mut first, mut second) = (begin(), begin());
        let problem = match first.run(transport).await {
            Ok(logged_in) => return Ok(logged_in),
            Err(problem) => problem,
        };
        let may_forgo_tls = problem.code == Code::TlsFailed;
        let would_differ = |fallback: &Transport| first.began_tls == (*fallback == Transport::Plain);
        let Some(fallback) = fallback.filter(would_differ).filter(|_| first.was_ruled_out || may_forgo_tls)
        else {
            return Err(problem);
        };
        match second.run(fallback).await {
            Ok(logged_in) if may_forgo_tls => {
                let message = format!("{}; sslmode=prefer goes on without TLS", problem.message);
                Diagnostic::warning(Code::TlsFailed, message, &problem.remedy).log();
                Ok(logged_in)
            }
            Err(other) if !second.began_tls && (second.was_ruled_out || other.code == Code::TlsFailed) => {
                Err(problem)
            }
            result => result,
        }
    }

    /// An error that the server gave between the first message and the first statement.
    pub(super) fn login_refused(
        &self,
        address: &Address,
        encrypted: bool,
        error: &ServerError,
    ) -> Diagnostic {
        let problem = error.diagnose(&format!("log in to {address}"));
        let unsupported = |why: &str, remedy| {
            let message = format!("cannot log in to {address}: {why} (SQLSTATE {})", error.sqlstate);
            Diagnostic::error(Code::UnsupportedServer, message, remedy)
        };
        match (&*error.sqlstate, &*error.routine, self.passfile()) {
            // Postgres itself names a routine in every error.
            ("08P01", "", _) => {
                unsupported("the URL points at a connection pooler", "point it at Postgres itself")
            }
            // It lacks `idle_session_timeout`. Later versions refuse an unknown setting in another routine.
            ("42704", "set_config_option", _) => {
                unsupported("the server is Postgres 13 or older", "use Postgres 14 or later")
            }
            ("55000", ..) => Diagnostic::error(
                Code::SourceUnreachable,
                format!("cannot log in to {address}: {} (SQLSTATE 55000)", error.message),
                "wait, or have an administrator allow connections to the database",
            )
            .with_sqlstate(&error.sqlstate),
            // RDS checks its tokens through PAM, which refuses with the second code.
            ("28P01" | "28000", "auth_failed", _) if self.0.password_command.is_some() => problem
                .with_remedy("correct the user, or have `password_command` print a password or token for it and this host"),
            ("28P01", _, Some(file)) => {
                problem.with_remedy(format!("correct the user, or its password in {}", file.display()))
            }
            ("28000", "ClientAuthentication" | "auth_failed", _) if encrypted => problem.with_remedy(
                "correct the user, or allow it in pg_hba.conf; if that asks for a certificate, \
                 give `sslcert` and `sslkey` of one that the server trusts, whose CN is the user",
            ),
            ("28000", "ClientAuthentication", _) if !address.is_unix() => problem.with_remedy(
                "set sslmode=require if the server asks for TLS, or allow the user in pg_hba.conf",
            ),
            ("42501", "CheckMyDatabase", _) => {
                let [database, user] = [&self.0.database, &self.0.user].map(|name| quote_identifier(name));
                let message = format!("{}, so nothing else could be checked", problem.message);
                (problem.with_message(message).with_remedy("have an administrator grant it, and check again"))
                    .with_sql(format!("GRANT CONNECT ON DATABASE {database} TO {user};"))
            }
            _ => problem,
        }
    }
}

impl Login<'_> {
    async fn run(&mut self, transport: Transport) -> Result<LoggedIn> {
        let (endpoint, address) = (self.endpoint, self.address);
        let mut socket = endpoint.open(address).await?;
        let mut binding = None;
        if transport != Transport::Plain {
            self.began_tls = endpoint.0.tls.direct || self.is_tls_offered(&mut socket).await?;
            if self.began_tls {
                (socket, binding) = tls::handshake(&endpoint.0.tls, socket, address).await?;
            } else if transport == Transport::Tls {
                let remedy = "set ssl = on there; or, on a network that you trust, sslmode=disable";
                return Err(tls::TlsError::new("the server does not offer it", remedy).at(address));
            }
        }

        let mut exchange = Exchange::new(endpoint, address, self.began_tls, binding);
        let mut out = BytesMut::new();
        frontend::startup_message(self.startup.iter().copied(), &mut out).map_err(|_| self.not_postgres())?;
        loop {
            // A server that hung up has often said why first, which the read then finds.
            let _ = async { socket.write_all(&out).await.and(socket.flush().await) }.await;
            out[..].zeroize();
            out.clear();
            match self.receive(&mut socket).await? {
                (b'R', request) => match exchange.answer(&request, &mut out)? {
                    AuthStatus::Accepted => return Ok(LoggedIn { socket, encrypted: self.began_tls }),
                    AuthStatus::Continue => {}
                },
                (b'E', body) => {
                    let error = ServerError::parse(&body);
                    // LDAP, PAM and RADIUS refuse a password with this code too, and theirs is sent as it is.
                    self.was_ruled_out = error.sqlstate == "28000" && !exchange.has_begun();
                    return Err(endpoint.login_refused(address, self.began_tls, &error));
                }
                _ => {}
            }
        }
    }

    async fn is_tls_offered(&self, socket: &mut Box<dyn Socket>) -> Result<bool> {
        let mut request = BytesMut::new();
        frontend::ssl_request(&mut request);
        socket.write_all(&request).await.map_err(|error| self.broken(&error))?;
        // One byte and no more, so that nothing sent in the clear can pass for part of the encrypted session.
        match socket.read_u8().await.map_err(|error| self.broken(&error))? {
            b'S' => Ok(true),
            b'N' => Ok(false),
            b'E' => Err(self.address.unreachable("the server cannot take a connection now")),
            _ => Err(self.not_postgres()),
        }
    }

    /// Reads one message and nothing beyond it.
    async fn receive(&self, socket: &mut Box<dyn Socket>) -> Result<(u8, Vec<u8>)> {
        let mut header = [0; 5];
        socket.read_exact(&mut header).await.map_err(|error| self.broken(&error))?;
        let [tag, length @ ..] = header;
        let length @ 4..=LONGEST_MESSAGE = u32::from_be_bytes(length) else {
            return Err(self.not_postgres());
        };
        let mut body = vec![0; length as usize - 4];
        socket.read_exact(&mut body).await.map_err(|error| self.broken(&error))?;
        Ok((tag, body))
    }

    /// Under TLS 1.3 the server's verdict on the client's certificate comes only after the handshake.
    fn broken(&self, error: &io::Error) -> Diagnostic {
        let lost = || connection_lost(&format!("log in to {}", self.address));
        tls::TlsError::of(error).map_or_else(lost, |error| error.at(self.address))
    }

    fn not_postgres(&self) -> Diagnostic {
        self.address.unreachable("what answers there is not Postgres")
    }
}
