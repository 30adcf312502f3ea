//! Reaching S3, and the services that give AWS credentials, from code that blocks.

mod transport;

use std::error::Error;
use std::time::Duration;
use std::{env, io};

use object_store::RetryConfig;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Setting};
use tokio::runtime::Builder;
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_io::failpoint::{self, Timer};
use zeroize::Zeroizing;

pub use self::transport::Cause;
use self::transport::{Connector, Refusal};
use crate::own_runtime::OwnRuntime;
use crate::settings::AwsSettings;

/// Longer outages are for the pipeline's own retries, which say what is wrong.
const RETRY_TIMEOUT: Duration = Duration::from_secs(5);
const RETRIES: usize = 4;

pub struct Client {
    pub s3: AmazonS3,
    url: String,
    runtime: OwnRuntime,
}

impl Client {
    /// The config's settings beat the `AWS_*` variables. `url` is what errors call the other side.
    pub fn new(url: &str, bucket: &str, settings: &AwsSettings) -> Result<Self> {
        #[expect(deprecated, reason = "the other provider needs aws-lc, a long C build")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let own = settings.options.clone()?;
        // A token is valid only with the key that it came with.
        let has_own_key = own.iter().any(|(name, key)| {
            *name == "access_key_id" && env::var("AWS_ACCESS_KEY_ID").ok().as_deref() != Some(key.as_str())
        });
        let variables = env::vars_os().filter_map(|(name, value)| {
            let name = name.into_string().ok().filter(|name| name.starts_with("AWS_"))?;
            let is_foreign = has_own_key && name == "AWS_SESSION_TOKEN";
            let value = Zeroizing::new(value.into_string().ok()?);
            (!is_foreign).then(|| (name.to_ascii_lowercase(), value))
        });
        let own = own.into_iter().map(|(name, value)| match name {
            "endpoint" => ("aws_endpoint_url_s3".to_owned(), value),
            _ => (name.to_owned(), value),
        });
        let mut builder = AmazonS3Builder::new();
        for (name, value) in variables.chain(own) {
            let value = value.trim_start_matches('\u{feff}').trim();
            let Some(setting) = name.parse::<Setting>().ok().filter(|_| !value.is_empty()) else { continue };
            // These go into headers and host names.
            let is_signed = matches!(
                setting,
                Setting::AccessKeyId | Setting::Token | Setting::Region | Setting::DefaultRegion
            );
            if is_signed && !value.bytes().all(|byte| byte.is_ascii_graphic()) {
                let message = format!("the {name} for {url} has a space or a character that is not ASCII");
                return Err(Diagnostic::error(Code::BadValue, message, "copy it again"));
            }
            builder = builder.with_config(setting, value);
        }
        let builder = builder.with_bucket_name(bucket);
        if !settings.instance_role && !has_credentials(&builder) {
            let remedy = format!(
                "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or {} = {{ instance_role = true }} on EC2",
                settings.key
            );
            return Err(Diagnostic::error(
                Code::AuthenticationFailed,
                format!("{url} has no credentials"),
                remedy,
            ));
        }
        let endpoint =
            [Setting::S3Endpoint, Setting::Endpoint].iter().find_map(|it| builder.get_config_value(it));
        if endpoint.as_ref().is_some_and(|endpoint| !is_endpoint(endpoint)) {
            let message = format!("the endpoint of {url} is not a URL");
            return Err(Diagnostic::error(Code::BadValue, message, "write it as https://host:port"));
        }
        let retry_timeout = failpoint::shorten(Timer::Pace, RETRY_TIMEOUT);
        let s3 = builder
            .with_allow_http(endpoint.is_some_and(|endpoint| endpoint.starts_with("http://")))
            .with_http_connector(Connector)
            .with_retry(RetryConfig { max_retries: RETRIES, retry_timeout, ..RetryConfig::default() })
            .build();
        let refused = |why: String| {
            Diagnostic::error(
                Code::BadValue,
                format!("cannot use {url}: {why}"),
                format!("correct `{}` or the AWS_* variables", settings.key),
            )
        };
        let s3 = s3.map_err(|error| refused(error.to_string()))?;
        let runtime = OwnRuntime::new(Builder::new_current_thread());
        Ok(Self { s3, url: url.to_owned(), runtime: runtime.map_err(|it| refused(it.to_string()))? })
    }

    pub fn run<T: Send>(&self, work: impl Future<Output = io::Result<T>> + Send) -> io::Result<T> {
        self.runtime.run(work)
    }

    /// Gives `None` for an error of this machine.
    pub fn diagnose(&self, error: &io::Error) -> Option<Diagnostic> {
        error.get_ref()?.downcast_ref::<object_store::Error>()?;
        let Some(refusal) = refusal(error) else {
            let message = format!("cannot reach {}: {}", self.url, root_cause(error));
            let remedy = "check the endpoint, the region and the network";
            return Some(Diagnostic::error(Code::TargetUnreachable, message, remedy));
        };
        let (code, remedy) = match refusal.cause() {
            Cause::Login => {
                (Code::AuthenticationFailed, "check the access key, its secret and its session token")
            }
            Cause::Privilege => (
                Code::MissingPrivilege,
                "check the credentials, and let them list, read, write and delete there",
            ),
            Cause::Transient => (Code::TargetUnreachable, "wait for the server"),
            Cause::Other => (Code::SinkFailed, "check the bucket's name, the region and the endpoint"),
        };
        Some(Diagnostic::error(code, format!("{} answered {refusal}", self.url), remedy))
    }
}

/// The server's answer, if there was one.
pub fn refusal(error: &io::Error) -> Option<&Refusal> {
    causes(error).find_map(|cause| cause.downcast_ref())
}

pub fn root_cause(error: &io::Error) -> String {
    causes(error).last().unwrap_or(error).to_string()
}

fn causes(error: &io::Error) -> impl Iterator<Item = &(dyn Error + 'static)> {
    std::iter::successors(error.source(), |&cause| cause.source())
}

/// With only a part of one source's settings, object_store would ask the metadata service instead.
fn has_credentials(builder: &AmazonS3Builder) -> bool {
    let sources: [&[Setting]; 4] = [
        &[Setting::AccessKeyId, Setting::SecretAccessKey],
        &[Setting::WebIdentityTokenFile, Setting::RoleArn],
        &[Setting::ContainerCredentialsRelativeUri],
        &[Setting::ContainerCredentialsFullUri, Setting::ContainerAuthorizationTokenFile],
    ];
    sources.iter().any(|source| source.iter().all(|setting| builder.get_config_value(setting).is_some()))
}

fn is_endpoint(text: &str) -> bool {
    let is_web = |url: reqwest::Url| ["http", "https"].contains(&url.scheme()) && url.password().is_none();
    reqwest::Url::parse(text).is_ok_and(is_web) && !text.contains(char::is_whitespace)
}
