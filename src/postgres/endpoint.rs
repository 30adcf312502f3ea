use std::path::PathBuf;
use std::time::Duration;
use std::{fmt, io};

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio_postgres::config::{ChannelBinding, Host, SslMode};

use crate::diagnostic::{Code, Diagnostic, Result};

const DEFAULT_PORT: u16 = 5432;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_SOCKET_FOLDERS: [&str; 2] = ["/var/run/postgresql", "/tmp"];

/// A server and how to log in to it. It has no `Debug`, since it holds a password.
#[derive(Clone)]
pub struct Endpoint(pub(super) tokio_postgres::Config);

#[derive(Clone)]
pub enum Address {
    Tcp(String, u16),
    Unix(PathBuf),
}

pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

impl Endpoint {
    /// Reads a URL or a `key=value` string. Errors quote none of it, since any part may be a misplaced password.
    pub fn parse(url: &str) -> Result<Self> {
        let parsed = Some(url.trim()).filter(|url| !url.is_empty()).and_then(|url| url.parse().ok());
        let mut config: tokio_postgres::Config = parsed.ok_or_else(|| {
            Diagnostic::error(
                Code::BadValue,
                "the URL is not a Postgres connection string, or has an option that walmask does not know",
                "write postgres://user:password@host:port/database, with special characters percent-encoded",
            )
        })?;
        if !matches!(config.get_ssl_mode(), SslMode::Disable | SslMode::Prefer)
            || config.get_channel_binding() == ChannelBinding::Require
        {
            return Err(Diagnostic::error(
                Code::BadValue,
                "the URL requires TLS, which walmask does not speak",
                "connect over a Unix socket, loopback or a TLS tunnel, and remove `sslmode`",
            ));
        }
        if config.get_application_name().is_none() {
            config.application_name("walmask");
        }
        Ok(Self(config))
    }

    pub fn password(&self) -> Option<&[u8]> {
        self.0.get_password()
    }

    /// Where to try, in order.
    pub(super) fn addresses(&self) -> Vec<Address> {
        let mut hosts: Vec<_> = self.0.get_hostaddrs().iter().map(|ip| Host::Tcp(ip.to_string())).collect();
        if hosts.is_empty() {
            hosts
                .extend(self.0.get_hosts().iter().filter(|host| **host != Host::Tcp(String::new())).cloned());
        }
        if hosts.is_empty() {
            hosts.extend(DEFAULT_SOCKET_FOLDERS.map(|folder| Host::Unix(folder.into())));
        }
        let ports = self.0.get_ports();
        let address = |(index, host)| {
            let port = ports.get(index).or(ports.first()).copied().unwrap_or(DEFAULT_PORT);
            match host {
                Host::Tcp(host) => Address::Tcp(host, port),
                Host::Unix(folder) => Address::Unix(folder.join(format!(".s.PGSQL.{port}"))),
            }
        };
        hosts.into_iter().enumerate().map(address).collect()
    }

    pub async fn open(&self, address: &Address) -> Result<Box<dyn Socket>> {
        let open = async {
            io::Result::Ok(match address {
                Address::Unix(path) => Box::new(UnixStream::connect(path).await?) as Box<dyn Socket>,
                Address::Tcp(host, port) => {
                    let socket = TcpStream::connect((host.as_str(), *port)).await?;
                    socket.set_nodelay(true)?;
                    Box::new(socket)
                }
            })
        };
        let timeout = self.0.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT);
        let opened = tokio::time::timeout(timeout, open).await.unwrap_or(Err(io::ErrorKind::TimedOut.into()));
        opened.map_err(|error| {
            Diagnostic::error(
                Code::SourceUnreachable,
                format!("cannot connect to {address}: {error}"),
                "check that Postgres is running, and the host and port in the URL",
            )
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(host, port) => write!(f, "{host}:{port}"),
            Self::Unix(path) => path.display().fmt(f),
        }
    }
}
