//! Certificates, keys and revocation lists on disk, as PEM or DER.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use openssl::error::ErrorStack;
use openssl::pkey::{PKey, Private};
use openssl::ssl::{SslContextBuilder, SslFiletype};
use openssl::x509::X509;
use openssl::x509::store::{X509Lookup, X509StoreBuilder};
use tempfile::NamedTempFile;
use walmask_io::secret_file;

use super::error::TlsError;
use crate::conninfo::Parameters;

#[derive(Clone)]
pub enum File {
    /// It must exist. libpq would go on without it, and so without the protection that was asked for.
    Named(PathBuf),
    /// In `~/.postgresql`, and used if it is there.
    Usual(Option<PathBuf>),
}

impl File {
    pub fn new(parameters: &Parameters, keyword: &str, usual: &str) -> Self {
        let usual = || Self::Usual(parameters.in_home(".postgresql").map(|folder| folder.join(usual)));
        parameters.path(keyword).map_or_else(usual, Self::Named)
    }

    pub fn is_named(&self) -> bool {
        matches!(self, Self::Named(_))
    }

    pub fn find(&self) -> Option<&Path> {
        match self {
            Self::Named(path) => Some(path),
            Self::Usual(path) => path.as_deref().filter(|path| path.exists()),
        }
    }
}

fn unreadable(path: &Path, error: &io::Error) -> TlsError {
    let remedy = "check the path, and that this user has the rights to it";
    TlsError::new(format!("cannot read {}: {error}", path.display()), remedy)
}

fn lacks(path: &Path, kind: &str) -> TlsError {
    TlsError::new(format!("{} holds no readable {kind}", path.display()), "give a whole PEM or DER file")
}

/// At least one.
pub fn certificates(path: &Path) -> Result<Vec<X509>, TlsError> {
    let bytes = secret_file::read_bytes(path).map_err(|error| unreadable(path, &error))?;
    let found = match secret_file::decode(&bytes) {
        Some(text) => X509::stack_from_pem(text.as_bytes()),
        None => X509::from_der(&bytes).map(|certificate| vec![certificate]),
    };
    found.ok().filter(|found| !found.is_empty()).ok_or_else(|| lacks(path, "certificate"))
}

/// `SSL_CERT_FILE` or `SSL_CERT_DIR` replaces them all. OpenSSL's own lookup would keep the system's beside either.
pub fn system_authorities() -> Result<Vec<X509>, TlsError> {
    let found = rustls_native_certs::load_native_certs().certs;
    let found: Vec<_> = found.iter().flat_map(|der| X509::from_der(der)).collect();
    Some(found).filter(|found| !found.is_empty()).ok_or_else(|| {
        let remedy = "install the ca-certificates package, or set SSL_CERT_FILE";
        TlsError::new("this system has no trusted authorities", remedy)
    })
}

/// Of a folder it takes the files that `openssl rehash` names, such as `1a2b3c4d.r0`.
pub fn revocation_files(file: Option<&Path>, folder: Option<&Path>) -> Result<Vec<PathBuf>, TlsError> {
    let mut paths: Vec<_> = file.map(Path::to_owned).into_iter().collect();
    if let Some(folder) = folder {
        let entries = fs::read_dir(folder).map_err(|error| unreadable(folder, &error))?;
        let is_list = |path: &PathBuf| {
            let number = path.extension().and_then(|extension| extension.to_str()?.strip_prefix('r'));
            number.is_some_and(|number| number.parse::<u32>().is_ok())
        };
        paths.extend(entries.flatten().map(|entry| entry.path()).filter(is_list));
        if paths.is_empty() {
            let why = format!("{} holds no revocation list under its hashed name", folder.display());
            return Err(TlsError::new(why, "run `openssl rehash` on it"));
        }
    }
    Ok(paths)
}

pub fn load_revocations(store: &mut X509StoreBuilder, path: &Path) -> Result<(), TlsError> {
    let bytes = secret_file::read_bytes(path).map_err(|error| unreadable(path, &error))?;
    let text = secret_file::decode(&bytes);
    let (format, content) =
        text.as_ref().map_or((SslFiletype::ASN1, &bytes[..]), |text| (SslFiletype::PEM, text.as_bytes()));
    // The `openssl` crate takes a list only by a path in UTF-8, and OpenSSL cannot read UTF-16, so those need a copy.
    let is_utf16 = text.is_some() && str::from_utf8(&bytes).is_err();
    let copy = (is_utf16 || path.to_str().is_none()).then(|| temporary_copy(path, content)).transpose()?;
    let name = copy.as_ref().map_or(path, NamedTempFile::path).to_string_lossy();
    let loaded = store.add_lookup(X509Lookup::file())?.load_crl_file(&*name, format);
    loaded.map(drop).map_err(|_| lacks(path, "revocation list"))
}

fn temporary_copy(path: &Path, content: &[u8]) -> Result<NamedTempFile, TlsError> {
    NamedTempFile::new().and_then(|mut copy| copy.write_all(content).map(|()| copy)).map_err(|error| {
        let why = format!("cannot make a temporary copy of {}: {error}", path.display());
        TlsError::new(why, "save it as UTF-8, or set TMPDIR to a folder that this user can write to")
    })
}

/// Has the client present its certificate, if it has one.
pub fn load_identity(
    context: &mut SslContextBuilder,
    certificate: &File,
    key: &File,
) -> Result<(), TlsError> {
    let Some(certificate_path) = certificate.find() else { return Ok(()) };
    let shown = certificate_path.display();
    let mut intermediates = certificates(certificate_path)?;
    let own = intermediates.remove(0);
    let key_path = (key.find())
        .ok_or_else(|| TlsError::new(format!("{shown} comes without its key"), "give that as `sslkey`"))?;
    let key = private_key(key_path)?;
    if !own.public_key().is_ok_and(|public| public.public_eq(&key)) {
        return Err(TlsError::new(
            format!("{} is not the key of {shown}", key_path.display()),
            "correct `sslkey`, and put the client's own certificate first in `sslcert`",
        ));
    }
    let load = || {
        context.set_certificate(&own)?;
        context.set_private_key(&key)?;
        intermediates.into_iter().try_for_each(|intermediate| context.add_extra_chain_cert(intermediate))
    };
    load().map_err(|errors| TlsError::unusable_identity(certificate_path, &errors))
}

fn private_key(path: &Path) -> Result<PKey<Private>, TlsError> {
    let metadata = path.metadata().map_err(|error| unreadable(path, &error))?;
    // libpq's rule: root may share a key with a group, as secret volumes do.
    let forbidden = if metadata.uid() == 0 { 0o037 } else { 0o077 };
    if metadata.mode() & forbidden != 0 {
        let path = path.display();
        let remedy = format!("run `chmod 600 {path}`; a key that root owns may have mode 640");
        return Err(TlsError::new(format!("other users have access to the key in {path}"), remedy));
    }
    let bytes = secret_file::read_bytes(path).map_err(|error| unreadable(path, &error))?;
    let mut is_encrypted = false;
    // Without this, OpenSSL would ask for the passphrase on the terminal.
    let no_passphrase = |_: &mut [u8]| {
        is_encrypted = true;
        Err(ErrorStack::get())
    };
    let key = match secret_file::decode(&bytes) {
        Some(text) => PKey::private_key_from_pem_callback(text.as_bytes(), no_passphrase),
        None => PKey::private_key_from_der(&bytes),
    };
    if is_encrypted {
        let path = path.display();
        let remedy = format!("give as `sslkey` what `openssl pkey -in {path}` prints");
        return Err(TlsError::new(format!("the key in {path} is encrypted, which is not supported"), remedy));
    }
    key.map_err(|_| lacks(path, "private key"))
}
