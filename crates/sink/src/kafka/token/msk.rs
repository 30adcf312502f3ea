//! Tokens for Amazon MSK. Each is a presigned request to connect, which the broker has IAM judge.

use std::io;
use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{self, SignableBody, SignableRequest, SignatureLocation, SigningSettings};
use aws_sigv4::sign::v4::SigningParams;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use object_store::aws::AwsCredential;
use reqwest::Url;
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use zeroize::Zeroizing;

use crate::aws::{self, Cause, Client};
use crate::settings::MskSettings;

const SERVICE: &str = "kafka-cluster";
/// As in AWS's own signers.
const SIGNED_FOR: Duration = Duration::from_secs(900);
/// A token ends with its credentials, and object_store gives none that have less than this left.
const LIFETIME: Duration = Duration::from_secs(300);

pub struct MskSigner {
    region: String,
    aws: Client,
}

impl MskSigner {
    pub fn new(settings: &MskSettings) -> Result<Self> {
        // object_store gives its credential chain only with a bucket's client. No bucket is asked.
        Ok(Self { region: settings.region.clone(), aws: Client::new("`msk_iam`", "unused", &settings.aws)? })
    }

    /// Gives a token and its lifetime.
    pub fn sign(&self) -> Result<(Zeroizing<String>, Duration)> {
        let fetch = async { self.aws.s3.credentials().get_credential().await.map_err(io::Error::other) };
        let credential = self.aws.run(fetch).map_err(|error| no_credentials(&error))?;
        let mut url = self.presign(&credential).ok_or_else(|| {
            let message = "cannot sign a token for MSK with these credentials";
            Diagnostic::error(Code::AuthenticationFailed, message, "check the access key's id and the region")
        })?;
        // MSK expects this one outside the signature.
        url.query_pairs_mut().append_pair("User-Agent", "walmask");
        Ok((URL_SAFE_NO_PAD.encode(url.as_str()).into(), LIFETIME))
    }

    fn presign(&self, AwsCredential { key_id, secret_key, token }: &AwsCredential) -> Option<Url> {
        let url = format!("https://kafka.{}.amazonaws.com/?Action={SERVICE}%3AConnect", self.region);
        let identity = Credentials::new(key_id, secret_key, token.clone(), None, "walmask").into();
        let mut settings = SigningSettings::default();
        (settings.signature_location, settings.expires_in) =
            (SignatureLocation::QueryParams, Some(SIGNED_FOR));
        let signing = SigningParams::builder().identity(&identity).region(&self.region).name(SERVICE);
        let signing = signing.time(SystemTime::now()).settings(settings).build().ok()?;
        let request = SignableRequest::new("GET", &url, std::iter::empty(), SignableBody::Bytes(&[])).ok()?;
        let (signed, _) = http_request::sign(request, &signing.into()).ok()?.into_parts();
        Url::parse_with_params(&url, signed.params()).ok()
    }
}

fn no_credentials(error: &io::Error) -> Diagnostic {
    let (is_transient, why) = match aws::refusal(error) {
        Some(refusal) => (refusal.cause() == Cause::Transient, format!("their source answered {refusal}")),
        None => (true, aws::root_cause(error)),
    };
    Diagnostic::error(
        if is_transient { Code::TargetUnreachable } else { Code::AuthenticationFailed },
        format!("cannot get AWS credentials for MSK: {why}"),
        "check the role of this instance, task or service account, and the AWS_* variables",
    )
}
