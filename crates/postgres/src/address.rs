//! One way to one server.

use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;
use std::{fmt, io};

use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpSocket, TcpStream, UnixStream};
use walmask_core::diagnostic::{Code, Diagnostic, Result};

use super::conninfo::Parameters;

/// Where the builds of libpq look when no host is given.
pub(super) const DEFAULT_SOCKET_FOLDERS: [&str; 2] = ["/var/run/postgresql", "/tmp"];

pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

#[derive(Clone)]
pub struct Address {
    /// As it was written: a name, an IP address or a socket's folder.
    pub(super) host: String,
    pub(super) port: u16,
    /// A name is looked up once, since it may stand for several servers.
    pub(super) ip: Option<IpAddr>,
    pub(super) reached: Option<Reached>,
    pub(super) receive_buffer: Option<u32>,
}

/// What the first connection found, which further ones must find too.
#[derive(Clone)]
pub(super) struct Reached {
    pub encrypted: bool,
    /// To the microsecond, so it tells servers apart that share an address and a system identifier.
    pub server_start: String,
}

#[derive(Clone)]
pub(super) struct TcpOptions {
    keepalive: Option<TcpKeepalive>,
    #[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only Linux has this option"))]
    user_timeout: Option<Duration>,
}

impl Address {
    pub(crate) fn is_unix(&self) -> bool {
        self.ip.is_none() && self.host.starts_with('/')
    }

    /// When the server that answered here was started.
    pub fn server_start(&self) -> Option<&str> {
        self.reached.as_ref().map(|reached| &*reached.server_start)
    }

    /// A snapshot, a slot and a catalog mean nothing on another server, where a load balancer may lead.
    pub(crate) fn check_same_server(&self, server_start: &str) -> Result<()> {
        if self.server_start().is_none_or(|first| first == server_start) {
            return Ok(());
        }
        Err(Diagnostic::error(
            Code::SourceUnreachable,
            format!("{self} now leads to another server than it did, or that server has restarted"),
            "if it is a load balancer, list the servers' own addresses in the URL instead",
        ))
    }

    pub(crate) fn is_loopback(&self) -> bool {
        self.ip.is_some_and(|ip| ip.is_loopback())
    }

    pub(crate) fn with_receive_buffer(&self, bytes: Option<u32>) -> Self {
        Self { receive_buffer: bytes, ..self.clone() }
    }

    pub(super) fn name_in_passfile(&self) -> &str {
        if DEFAULT_SOCKET_FOLDERS.contains(&&*self.host) { "localhost" } else { &self.host }
    }

    pub(super) async fn open(&self, options: &TcpOptions, timeout: Duration) -> Result<Box<dyn Socket>> {
        let open = async {
            let Some(ip) = self.ip else {
                return Ok(
                    Box::new(UnixStream::connect(Path::new(&self.to_string())).await?) as Box<dyn Socket>
                );
            };
            let socket = if ip.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            self.receive_buffer.map_or(Ok(()), |bytes| socket.set_recv_buffer_size(bytes))?;
            let socket = socket.connect((ip, self.port).into()).await?;
            options.apply(&socket)?;
            Ok(Box::new(socket) as Box<dyn Socket>)
        };
        self.within(timeout, open).await
    }

    /// This address with each IP address that its name has.
    pub(super) async fn resolve(&self, timeout: Duration) -> Result<Vec<Self>> {
        if self.ip.is_some() || self.is_unix() {
            return Ok(vec![self.clone()]);
        }
        let found = self.within(timeout, tokio::net::lookup_host((&*self.host, self.port))).await?;
        Ok(found.map(|found| Self { ip: Some(found.ip()), ..self.clone() }).collect())
    }

    async fn within<T>(&self, timeout: Duration, work: impl Future<Output = io::Result<T>>) -> Result<T> {
        let result = tokio::time::timeout(timeout, work).await.unwrap_or(Err(io::ErrorKind::TimedOut.into()));
        result.map_err(|error| self.unreachable(error))
    }

    pub(super) fn unreachable(&self, why: impl fmt::Display) -> Diagnostic {
        Diagnostic::error(
            Code::SourceUnreachable,
            format!("cannot connect to {self}: {why}"),
            "check that Postgres is running, and the host and port in the URL",
        )
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port, .. } = self;
        if self.is_unix() {
            write!(f, "{}/.s.PGSQL.{port}", host.trim_end_matches('/'))
        } else if host.contains(':') {
            write!(f, "[{host}]:{port}")
        } else {
            write!(f, "{host}:{port}")
        }
    }
}

impl TcpOptions {
    pub fn read(parameters: &Parameters) -> Result<Self> {
        // Zero leaves the system's own setting.
        let positive = |keyword| parameters.number(keyword).map(|number| number.filter(|&it| it > 0));
        let mut keepalive = TcpKeepalive::new();
        if let Some(seconds) = positive("keepalives_idle")? {
            keepalive = keepalive.with_time(Duration::from_secs(seconds.into()));
        }
        if let Some(seconds) = positive("keepalives_interval")? {
            keepalive = keepalive.with_interval(Duration::from_secs(seconds.into()));
        }
        if let Some(count) = positive("keepalives_count")? {
            keepalive = keepalive.with_retries(count);
        }
        Ok(Self {
            keepalive: (parameters.number("keepalives")? != Some(0)).then_some(keepalive),
            user_timeout: positive("tcp_user_timeout")?.map(|millis| Duration::from_millis(millis.into())),
        })
    }

    fn apply(&self, socket: &TcpStream) -> io::Result<()> {
        socket.set_nodelay(true)?;
        let socket = SockRef::from(socket);
        #[cfg(target_os = "linux")]
        if self.user_timeout.is_some() {
            socket.set_tcp_user_timeout(self.user_timeout)?;
        }
        self.keepalive.as_ref().map_or(Ok(()), |keepalive| socket.set_tcp_keepalive(keepalive))
    }
}
