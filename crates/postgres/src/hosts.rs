//! Choosing among the hosts of a connection string.

use std::fmt;

use walmask_core::diagnostic::Result;

use super::address::{Address, DEFAULT_SOCKET_FOLDERS};
use super::conninfo::Parameters;

const DEFAULT_PORT: u16 = 5432;

#[derive(Clone)]
pub struct Hosts {
    listed: Vec<Address>,
    wanted: Wanted,
    shuffled: bool,
}

/// `target_session_attrs`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Wanted {
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
    PreferStandby,
}

/// What a session was at login.
#[derive(Clone, Copy)]
pub struct Attributes {
    pub standby: bool,
    pub read_only: bool,
}

impl Hosts {
    pub fn read(parameters: &Parameters) -> Result<Self> {
        let wanted = [
            ("any", Wanted::Any),
            ("read-write", Wanted::ReadWrite),
            ("read-only", Wanted::ReadOnly),
            ("primary", Wanted::Primary),
            ("standby", Wanted::Standby),
            ("prefer-standby", Wanted::PreferStandby),
        ];
        Ok(Self {
            listed: listed(parameters)?,
            wanted: parameters.choice("target_session_attrs", &wanted)?.unwrap_or(Wanted::Any),
            shuffled: parameters.choice("load_balance_hosts", &[("disable", false), ("random", true)])?
                == Some(true),
        })
    }

    /// In the order to try them.
    pub fn candidates(&self) -> Vec<Address> {
        self.in_order(self.listed.clone())
    }

    /// Why `target_session_attrs` rules a session out, if it does.
    pub fn objection(&self, session: Attributes) -> Option<&'static str> {
        match self.wanted {
            Wanted::ReadWrite if session.read_only => Some("is read-only"),
            Wanted::ReadOnly if !session.read_only => Some("is not read-only"),
            Wanted::Primary if session.standby => Some("is a standby"),
            Wanted::Standby | Wanted::PreferStandby if !session.standby => Some("is not a standby"),
            _ => None,
        }
    }

    /// Whether a session that is ruled out will do, if there is no other.
    pub fn accepts_second_best(&self) -> bool {
        self.wanted == Wanted::PreferStandby
    }

    pub fn in_order(&self, mut addresses: Vec<Address>) -> Vec<Address> {
        if self.shuffled {
            addresses.sort_by_cached_key(|_| getrandom::u64().unwrap_or_default());
        }
        addresses
    }
}

fn listed(parameters: &Parameters) -> Result<Vec<Address>> {
    let [names, ips, ports] = ["host", "hostaddr", "port"].map(|keyword| parameters.list(keyword));
    let count = names.len().max(ips.len()).max(1);
    let miscounted =
        |keyword| parameters.refuse(keyword, "does not fit the list of hosts", "give one for each host");
    if !names.is_empty() && !ips.is_empty() && names.len() != ips.len() {
        return Err(miscounted("hostaddr"));
    }
    if ports.len() > 1 && ports.len() != count {
        return Err(miscounted("port"));
    }
    let bad_port = || parameters.refuse("port", "is not a port", "give a number from 1 to 65535");
    let bad_ip = |_| parameters.refuse("hostaddr", "is not an IP address", "give a name as `host`");
    let mut listed = Vec::new();
    for index in 0..count {
        let [name, ip] = [&names, &ips].map(|list| list.get(index).copied().filter(|it| !it.is_empty()));
        let port = match ports.get(index).or(ports.first()).filter(|port| !port.is_empty()) {
            Some(port) => port.parse().ok().filter(|&port| port > 0).ok_or_else(bad_port)?,
            None => DEFAULT_PORT,
        };
        if name.is_some_and(|name| !name.starts_with('/') && name.contains(['@', '=', '/', ' '])) {
            let remedy = "give a name, an IP address, or the absolute path of a socket's folder";
            return Err(parameters.refuse("host", "is not a host", remedy));
        }
        let hosts = name.or(ip).map_or(DEFAULT_SOCKET_FOLDERS.into(), |host| vec![host]);
        let ip = ip.map(str::parse).transpose().map_err(bad_ip)?;
        listed.extend(hosts.into_iter().map(|host| Address {
            host: host.to_owned(),
            port,
            ip,
            reached: None,
            receive_buffer: None,
        }));
    }
    Ok(listed)
}

impl fmt::Display for Hosts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.listed.iter().map(Address::to_string).collect::<Vec<_>>().join(", "))
    }
}
