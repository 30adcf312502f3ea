//! The TLS options of a connection string.

use std::path::PathBuf;

use openssl::ssl::SslVersion;
use walmask_core::diagnostic::Result;

use super::files::File;
use crate::conninfo::Parameters;

/// `sslmode`, from the weakest to the strictest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

/// Its files are read at each handshake, so that they can be renewed under a running process.
#[derive(Clone)]
pub struct Settings {
    pub mode: Mode,
    /// Whether the handshake starts without asking first, as Postgres 17 allows.
    pub direct: bool,
    pub(super) min_version: SslVersion,
    pub(super) max_version: SslVersion,
    /// `sslsni`.
    pub(super) sends_name: bool,
    pub(super) trusts_system: bool,
    pub(super) authorities: File,
    pub(super) revocations: File,
    pub(super) revocation_folder: Option<PathBuf>,
    /// The client's certificate and its key.
    pub(super) identity: Option<(File, File)>,
}

impl Settings {
    pub fn read(parameters: &Parameters) -> Result<Self> {
        let trusts_system = parameters.get("sslrootcert") == Some("system");
        let mode = read_mode(parameters, trusts_system)?;
        let direct =
            parameters.choice("sslnegotiation", &[("postgres", false), ("direct", true)])? == Some(true);
        if direct && mode < Mode::Require {
            let remedy = "set sslmode to require or stricter";
            return Err(parameters.refuse(
                "sslnegotiation",
                "is direct, which cannot do without TLS",
                remedy,
            ));
        }
        let file = |keyword, usual| File::new(parameters, keyword, usual);
        let sends_certificate = parameters.choice("sslcertmode", &[("disable", false), ("allow", true)])?;
        let [min_version, max_version] = read_versions(parameters)?;
        Ok(Self {
            mode,
            direct,
            min_version,
            max_version,
            sends_name: parameters.number("sslsni")? != Some(0),
            trusts_system,
            authorities: file("sslrootcert", "root.crt"),
            revocations: file("sslcrl", "root.crl"),
            revocation_folder: parameters.path("sslcrldir"),
            identity: (sends_certificate != Some(false))
                .then(|| (file("sslcert", "postgresql.crt"), file("sslkey", "postgresql.key"))),
        })
    }

    /// Whether any of its files was asked for, and not just found in the usual place.
    pub fn names_files(&self) -> bool {
        self.authorities.is_named()
            || self.names_revocations()
            || self.identity.as_ref().is_some_and(|(certificate, _)| certificate.is_named())
    }

    pub(super) fn names_revocations(&self) -> bool {
        self.revocations.is_named() || self.revocation_folder.is_some()
    }
}

fn read_mode(parameters: &Parameters, trusts_system: bool) -> Result<Mode> {
    let modes = [
        ("disable", Mode::Disable),
        ("allow", Mode::Allow),
        ("prefer", Mode::Prefer),
        ("require", Mode::Require),
        ("verify-ca", Mode::VerifyCa),
        ("verify-full", Mode::VerifyFull),
    ];
    match parameters.choice("sslmode", &modes)? {
        Some(weak) if trusts_system && weak != Mode::VerifyFull => Err(parameters.refuse(
            "sslmode",
            "is too weak for sslrootcert=system, since anyone can get a certificate from those authorities",
            "use verify-full",
        )),
        Some(mode) => Ok(mode),
        None if trusts_system => Ok(Mode::VerifyFull),
        None if parameters.get("requiressl") == Some("1") => Ok(Mode::Require),
        None => Ok(Mode::Prefer),
    }
}

/// Nothing older than TLS 1.2 is spoken, whatever the minimum allows.
fn read_versions(parameters: &Parameters) -> Result<[SslVersion; 2]> {
    let minors = [("TLSv1", 0), ("TLSv1.1", 1), ("TLSv1.2", 2), ("TLSv1.3", 3)];
    let oldest = parameters.choice("ssl_min_protocol_version", &minors)?.unwrap_or(2);
    let newest = parameters.choice("ssl_max_protocol_version", &minors[2..])?.unwrap_or(3);
    if newest < oldest {
        return Err(parameters.refuse("ssl_max_protocol_version", "is below the minimum", "raise it"));
    }
    Ok([oldest, newest].map(|minor| if minor == 3 { SslVersion::TLS1_3 } else { SslVersion::TLS1_2 }))
}
