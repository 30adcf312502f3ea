//! A schema registry, through the few requests that Confluent's and Karapace answer alike.

use std::error::Error;
use std::io::Read;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use reqwest::Method;
use reqwest::blocking::Client;
use serde_json::{Value, json};
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::TableName;

use super::http::{self, is_distrust, root_cause};
use crate::format::subject::Stored;
use crate::settings::RegistrySettings;

const MEDIA_TYPE: &str = "application/vnd.schemaregistry.v1+json";
const TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_ANSWER: u64 = 16 << 20;
/// Confluent's reasons go on to quote the whole old schema.
const LONGEST_REASON: usize = 600;
/// The `error_code` for a subject that has no version. Any other 404 comes from a wrong path.
const NO_SUCH_SUBJECT: u64 = 40401;

pub struct Registry {
    settings: RegistrySettings,
    schema_type: &'static str,
    client: Client,
    /// The URL that answered last.
    current: usize,
}

pub struct Subject<'a> {
    /// It may hold a row's value.
    pub name: String,
    /// For people.
    pub label: String,
    pub table: &'a TableName,
}

/// The registry's no to a schema.
pub enum Refusal {
    /// With the registry's reason.
    Incompatible(String),
    Missing,
    /// One that has nothing to do with the table's columns.
    Other(Diagnostic),
}

impl Subject<'_> {
    fn reason(&self, given: Option<&str>) -> String {
        format!("{:.LONGEST_REASON$}", given.unwrap_or("no reason given").replace(&self.name, &self.label))
    }

    fn refusal(&self, status: u16, answer: &Value) -> Refusal {
        match status {
            409 => Refusal::Incompatible(self.reason(answer["message"].as_str())),
            _ => Refusal::Other(self.failed(status, answer)),
        }
    }

    fn failed(&self, status: u16, answer: &Value) -> Diagnostic {
        let (code, remedy) = match status {
            403 => {
                (Code::MissingPrivilege, "give the registry's user the rights to read and write this subject")
            }
            _ => (Code::SchemaRefused, "check that `urls` names a schema registry that takes this format"),
        };
        let reason = self.reason(answer["message"].as_str());
        let message = format!("the registry answered {status} for subject {}: {reason}", self.label);
        Diagnostic::error(code, message, remedy).in_table(self.table)
    }
}

impl Registry {
    pub fn new(settings: RegistrySettings, schema_type: &'static str) -> Result<Self> {
        let client = http::client(settings.ca_file.as_deref(), "`ca_file`")?;
        Ok(Self { settings, schema_type, client, current: 0 })
    }

    /// Tries the address, its path and the credentials.
    pub fn greet(&mut self) -> Result<()> {
        // Registries that know only Avro lack the first. A user with rights to some subjects only may be refused both.
        let mut last_status = 0;
        for path in ["/schemas/types", "/subjects"] {
            match self.request(&Method::GET, path, "")? {
                (403, _) | (200, Value::Array(_)) => return Ok(()),
                (status, _) => last_status = status,
            }
        }
        let url = &self.settings.urls[self.current];
        let message =
            format!("{url} is not a schema registry: it answered {last_status}, and listed no subjects");
        Err(Diagnostic::error(
            Code::BadValue,
            message,
            "correct the path in `urls`, so that /subjects can follow it",
        ))
    }

    /// The names of all that this user may see.
    pub fn subjects(&mut self) -> Result<Vec<String>> {
        let (status, answer) = self.request(&Method::GET, "/subjects", "")?;
        serde_json::from_value(answer).map_err(|_| {
            let message = format!("the registry answered {status}, and listed no subjects");
            let remedy = "allow the registry's user to list subjects, which topics with {column.NAME} need";
            Diagnostic::error(Code::MissingPrivilege, message, remedy)
        })
    }

    /// In the order of their registration.
    pub fn versions(&mut self, subject: &Subject<'_>) -> Result<Vec<Stored>> {
        let path = format!("/subjects/{}/versions", subject.name);
        let mut numbers: Vec<_> = match self.request(&Method::GET, &path, "")? {
            (200, Value::Array(numbers)) => numbers.iter().filter_map(Value::as_u64).collect(),
            (404, answer) if answer["error_code"] == NO_SUCH_SUBJECT => Vec::new(),
            (status, answer) => return Err(subject.failed(status, &answer)),
        };
        numbers.sort_unstable();
        let versions = numbers.into_iter().map(|number| {
            let (status, answer) = self.request(&Method::GET, &format!("{path}/{number}"), "")?;
            let stored = id_in(status, &answer).zip(answer["schema"].as_str());
            stored
                .map(|(id, text)| Stored { id, text: text.to_owned() })
                .ok_or_else(|| subject.failed(status, &answer))
        });
        versions.collect()
    }

    /// Gives the schema's id.
    pub fn register(&mut self, subject: &Subject<'_>, schema: &str) -> Result<Result<u32, Refusal>> {
        let (status, answer) = self.post(&format!("/subjects/{}/versions", subject.name), schema)?;
        Ok(id_in(status, &answer).ok_or_else(|| subject.refusal(status, &answer)))
    }

    pub fn look_up(&mut self, subject: &Subject<'_>, schema: &str) -> Result<Result<u32, Refusal>> {
        let (status, answer) = self.post(&format!("/subjects/{}", subject.name), schema)?;
        let refusal = || if status == 404 { Refusal::Missing } else { subject.refusal(status, &answer) };
        Ok(id_in(status, &answer).ok_or_else(refusal))
    }

    /// Whether [`Self::register`] would work.
    pub fn test(&mut self, subject: &Subject<'_>, schema: &str) -> Result<Result<(), Refusal>> {
        // Only the first minds a transitive level in Confluent's registry, and some others have only the second.
        for against in ["", "/latest"] {
            let path = format!("/compatibility/subjects/{}/versions{against}?verbose=true", subject.name);
            let (status, answer) = self.post(&path, schema)?;
            return Ok(match (status, answer["is_compatible"].as_bool()) {
                (404 | 405, _) => continue,
                (200, Some(true)) => Ok(()),
                (200, Some(false)) => {
                    let reasons: Vec<_> = answer["messages"]
                        .as_array()
                        .into_iter()
                        .flatten()
                        .filter_map(Value::as_str)
                        .collect();
                    Err(Refusal::Incompatible(
                        subject.reason(Some(&*reasons.join("; ")).filter(|it| !it.is_empty())),
                    ))
                }
                _ => Err(subject.refusal(status, &answer)),
            });
        }
        // The subject has no version to contradict.
        Ok(Ok(()))
    }

    fn post(&mut self, path: &str, schema: &str) -> Result<(u16, Value)> {
        let mut body = json!({"schema": schema});
        if self.schema_type != "AVRO" {
            body["schemaType"] = self.schema_type.into();
        }
        self.request(&Method::POST, path, &body.to_string())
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

fn id_in(status: u16, answer: &Value) -> Option<u32> {
    answer["id"].as_u64().filter(|_| status == 200)?.try_into().ok()
}
