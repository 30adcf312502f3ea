//! `[http]`: where to listen, and who may use the console.

use std::net::{SocketAddr, ToSocketAddrs};

use subtle::ConstantTimeEq;
use walmask_core::checksum::sha256;
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use zeroize::Zeroizing;

use super::key::{Defaulted, Key, key, keys};
use super::section::Section;
use super::value_type::{List, TEXT, Text};

const SHORTEST_TOKEN: usize = 16;

keys! { pub KEYS:
    const TOKEN: Key<Text> = key(
        "token",
        "The console's access token: 16 or more ASCII characters, with no space. Without one, the console is \
         disabled unless `listen` is a loopback address.",
        TEXT.matching("^[!-~]{16,}$"),
    )
    .example("\"${WALMASK_CONSOLE_TOKEN}\"");
    const HOSTS: Key<List<Text>> = key(
        "hosts",
        "Host names that the console accepts, besides localhost.",
        List(Text::checked("a host's name, with no scheme or port", is_host_name).matching("^[A-Za-z0-9._-]+$")),
    );
    const LISTEN: Defaulted<Text> = key("listen", "The host and port to listen on.", TEXT).or("127.0.0.1:9187");
}

#[derive(Clone)]
pub struct HttpSettings {
    pub listen: SocketAddr,
    /// An error where its variable is unset or it is too weak, which only the commands that deliver report.
    pub token: Option<Result<Token>>,
    /// The names that the console answers to, besides `localhost`.
    pub hosts: Vec<String>,
}

/// Only its digest is kept, so a comparison does not show its length either.
#[derive(Clone)]
pub struct Token(String);

impl Token {
    pub fn new(token: &str) -> Result<Self> {
        if token.len() < SHORTEST_TOKEN || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            let message = format!("`token` must be {SHORTEST_TOKEN} or more ASCII characters, with no space");
            return Err(Diagnostic::error(Code::BadValue, message, "make one with `openssl rand -hex 16`"));
        }
        Ok(Self(sha256(token.as_bytes())))
    }

    pub fn matches(&self, offered: &str) -> bool {
        self.0.as_bytes().ct_eq(sha256(offered.as_bytes()).as_bytes()).into()
    }
}

impl HttpSettings {
    pub(super) fn read(mut http: Section<'_>) -> Option<Self> {
        let token = TOKEN.get(&mut http).map(|token| {
            Token::new(&Zeroizing::new(token.try_text()?)).map_err(|problem| problem.at(&token.place))
        });
        let hosts = HOSTS.read(&mut http).unwrap_or_default();
        let listen =
            LISTEN.key.get(&mut http).map_or_else(|| address(LISTEN.default).ok(), |it| it.parse(address))?;
        Some(Self { listen, token, hosts })
    }

    pub(super) fn deferred_problem(&self) -> Option<&Diagnostic> {
        self.token.as_ref()?.as_ref().err()
    }
}

fn is_host_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|it| it.is_ascii_alphanumeric() || b".-_".contains(&it))
}

fn address(text: &str) -> Result<SocketAddr> {
    text.to_socket_addrs().ok().and_then(|mut addresses| addresses.next()).ok_or_else(|| {
        let message = format!("`{text}` is not an address to listen on");
        Diagnostic::error(Code::BadValue, message, "give a host and a port, such as \"127.0.0.1:9187\"")
    })
}
