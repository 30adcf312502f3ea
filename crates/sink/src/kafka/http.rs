//! The HTTP client for a schema registry and for a token endpoint.

use std::error::Error;
use std::io;
use std::path::Path;

use reqwest::blocking::Client;
use reqwest::redirect::Policy;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_io::secret_file::{read_text, unreadable};

/// It trusts the CAs in `ca_file`, which the config gives as `setting`, or else the system's.
pub fn client(ca_file: Option<&Path>, setting: &str) -> Result<Client> {
    let failed = |error: &(dyn Error + 'static)| {
        let message = format!("cannot set up an HTTP client: {}", root_cause(error));
        Diagnostic::error(Code::SinkFailed, message, "check this process's resource limits")
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match ca_file {
        Some(path) => private_roots(path, setting)?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    #[expect(deprecated, reason = "the other provider needs aws-lc, a long C build")]
    let provider = rustls::crypto::ring::default_provider();
    let tls = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .map_err(|error| failed(&error))?
        .with_root_certificates(roots)
        .with_no_client_auth();
    // A redirect or a proxy from the environment would take the credentials elsewhere.
    let builder = Client::builder().redirect(Policy::none()).no_proxy().http1_only().user_agent("walmask");
    builder.tls_backend_preconfigured(tls).build().map_err(|error| failed(&error))
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    // The `source` of an I/O error skips the error that it wraps.
    std::iter::successors(Some(error), |&cause| match cause.downcast_ref::<io::Error>() {
        Some(wrapper) => wrapper.get_ref().map(|inner| inner as _),
        None => cause.source(),
    })
}

pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    causes(error).last().unwrap_or(error).to_string()
}

pub fn is_distrust(error: &(dyn Error + 'static)) -> bool {
    causes(error).any(|cause| matches!(cause.downcast_ref(), Some(rustls::Error::InvalidCertificate(_))))
}

fn private_roots(path: &Path, setting: &str) -> Result<Vec<CertificateDer<'static>>> {
    let pem = read_text(path).map_err(|error| unreadable(path, &error))?;
    let found: Vec<_> = CertificateDer::pem_slice_iter(pem.as_bytes()).map_while(Result::ok).collect();
    Some(found).filter(|all| !all.is_empty()).ok_or_else(|| {
        let message = format!("{} holds no certificate", path.display());
        Diagnostic::error(Code::BadValue, message, format!("give {setting} a PEM file"))
    })
}
