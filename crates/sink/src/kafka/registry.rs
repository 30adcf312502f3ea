//! A schema registry, through the few requests that Confluent's and Karapace answer alike.

use std::collections::HashMap;
use std::error::Error;
use std::io::{self, Read};
use std::path::Path;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use reqwest::Method;
use reqwest::blocking::Client;
use reqwest::redirect::Policy;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use serde_json::{Value, json};
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_io::secret_file::{read_text, unreadable};

use super::producer::MessageTarget;
use crate::settings::RegistrySettings;

const MEDIA_TYPE: &str = "application/vnd.schemaregistry.v1+json";
const TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_ANSWER: u64 = 16 << 20;
/// Confluent's reasons go on to quote the whole old schema.
const LONGEST_REASON: usize = 600;

pub struct Registry {
    settings: RegistrySettings,
    schema_type: &'static str,
    client: Client,
    /// The URL that answered last.
    current: usize,
    /// By subject and schema.
    ids: HashMap<(String, String), u32>,
}

impl Registry {
    pub fn new(settings: RegistrySettings, schema_type: &'static str) -> Result<Self> {
        let failed = |error: &(dyn Error + 'static)| {
            let message = format!("cannot set up the schema registry's client: {}", root_cause(error));
            Diagnostic::error(Code::SinkFailed, message, "check this process's resource limits")
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &settings.ca_file {
            Some(path) => private_roots(path)?,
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
        let builder =
            Client::builder().redirect(Policy::none()).no_proxy().http1_only().user_agent("walmask");
        let client = builder.tls_backend_preconfigured(tls).build().map_err(|error| failed(&error))?;
        Ok(Self { settings, schema_type, client, current: 0, ids: HashMap::new() })
    }

    /// Tries the address and the credentials. A user with rights to some subjects only may be refused this.
    pub fn greet(&mut self) -> Result<()> {
        self.request(&Method::GET, "/schemas/types", "").map(drop)
    }

    /// `role` is `key` or `value`.
    pub fn id(&mut self, topic: &str, role: &str, schema: &str, about: &MessageTarget) -> Result<u32> {
        let entry = (format!("{topic}-{role}"), schema.to_owned());
        if let Some(&id) = self.ids.get(&entry) {
            return Ok(id);
        }
        let mut body = json!({"schema": schema});
        if self.schema_type != "AVRO" {
            body["schemaType"] = self.schema_type.into();
        }
        let path = format!("/subjects/{}{}", entry.0, if self.settings.registers { "/versions" } else { "" });
        let (status, answer) = self.request(&Method::POST, &path, &body.to_string())?;
        if let Some(id) = answer["id"].as_u64().and_then(|id| id.try_into().ok()).filter(|_| status == 200) {
            self.ids.insert(entry, id);
            return Ok(id);
        }
        // The subject's name may hold a row's value.
        let label = format!("{}-{role}", about.topic_label);
        let reason = answer["message"].as_str().unwrap_or("no reason given").replace(&entry.0, &label);
        let (code, remedy) = match status {
            403 => (Code::MissingPrivilege, "give the registry's user the rights to this subject"),
            404 if !self.settings.registers => {
                (Code::SchemaRefused, "register what `walmask schemas` prints, or set mode = \"register\"")
            }
            409 => (
                Code::SchemaRefused,
                "relax the subject's compatibility level, or send to a new topic; nothing is lost",
            ),
            _ => (Code::SchemaRefused, "check that `urls` names a schema registry that takes this format"),
        };
        let message =
            format!("the registry answered {status} for subject {label}: {reason:.LONGEST_REASON$}");
        Err(about.about(Diagnostic::error(code, message, remedy)))
    }

    /// Asks each URL in turn, until one gives an answer that another would give too.
    fn request(&mut self, method: &Method, path: &str, body: &str) -> Result<(u16, Value)> {
        let mut failures = Vec::new();
        for _ in 0..self.settings.urls.len() {
            let url = &self.settings.urls[self.current];
            match self.call(method, &format!("{url}{path}"), body) {
                Ok((401, _)) => {
                    let message = format!("the registry at {url} does not accept the credentials");
                    return Err(Diagnostic::error(
                        Code::AuthenticationFailed,
                        message,
                        "check `username` and `password`",
                    ));
                }
                Ok((status @ (408 | 429 | 500..), _)) => {
                    failures.push((format!("{url} answered {status}"), false))
                }
                Ok(answer) => return Ok(answer),
                Err(error) => {
                    failures.push((format!("{url}: {}", root_cause(&*error)), is_distrust(&*error)))
                }
            }
            self.current = (self.current + 1) % self.settings.urls.len();
        }
        let (reasons, distrusts): (Vec<_>, Vec<_>) = failures.into_iter().unzip();
        let message = format!("cannot reach the schema registry: {}", reasons.join("; "));
        Err(if distrusts.contains(&false) {
            Diagnostic::error(Code::TargetUnreachable, message, "check the registry and the network")
        } else {
            Diagnostic::error(
                Code::AuthenticationFailed,
                message,
                "set `ca_file` to the CA of its certificate, and use a host that the certificate names",
            )
        })
    }

    fn call(&self, method: &Method, url: &str, body: &str) -> Result<(u16, Value), Box<dyn Error>> {
        // Unlike the client's timeout, a request's covers the whole answer.
        let mut request =
            self.client.request(method.clone(), url).timeout(TIMEOUT).header("Accept", MEDIA_TYPE);
        if let Some(credentials) = &self.settings.credentials {
            request = request.header("Authorization", format!("Basic {}", STANDARD.encode(credentials)));
        }
        if !body.is_empty() {
            request = request.header("Content-Type", MEDIA_TYPE).body(body.to_owned());
        }
        // The URL has the subject, which may hold a row's value.
        let response = request.send().map_err(reqwest::Error::without_url)?;
        let (status, mut answer) = (response.status().as_u16(), Vec::new());
        if response.take(LONGEST_ANSWER + 1).read_to_end(&mut answer)? as u64 > LONGEST_ANSWER {
            return Err("the answer is larger than 16 MB".into());
        }
        Ok((status, serde_json::from_slice(&answer).unwrap_or_default()))
    }
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    // The `source` of an I/O error skips the error that it wraps.
    std::iter::successors(Some(error), |&cause| match cause.downcast_ref::<io::Error>() {
        Some(wrapper) => wrapper.get_ref().map(|inner| inner as _),
        None => cause.source(),
    })
}

fn root_cause(error: &(dyn Error + 'static)) -> String {
    causes(error).last().unwrap_or(error).to_string()
}

fn is_distrust(error: &(dyn Error + 'static)) -> bool {
    causes(error).any(|cause| matches!(cause.downcast_ref(), Some(rustls::Error::InvalidCertificate(_))))
}

fn private_roots(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let pem = read_text(path).map_err(|error| unreadable(path, &error))?;
    let found: Vec<_> = CertificateDer::pem_slice_iter(pem.as_bytes()).map_while(Result::ok).collect();
    Some(found).filter(|all| !all.is_empty()).ok_or_else(|| {
        let message = format!("{} holds no certificate", path.display());
        Diagnostic::error(Code::BadValue, message, "give `ca_file` a PEM file")
    })
}
