//! Decides what S3's answers mean, and how long to wait for them, beneath object_store's retries.
//!
//! S3 may answer 200 before it has done the work, and report a failure in the body. object_store takes most of those
//! for success, and keeps an error's status and code to itself.

use std::fmt;
use std::pin::Pin;
use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
    ReqwestConnector,
};
use regex::bytes::Regex;
use reqwest::{Method, StatusCode};

/// How long a request that may rightly be slow can go without a byte in answer.
const LONGEST_SILENCE: Duration = Duration::from_secs(600);
/// From this size on, an upload that runs out of time may only have a slow link.
const LARGE_UPLOAD_BYTES: usize = 1 << 20;
const REFUSED_LOGINS: [&str; 4] =
    ["InvalidAccessKeyId", "SignatureDoesNotMatch", "InvalidToken", "ExpiredToken"];
/// Whatever status they come with.
const TRANSIENT_CODES: [&str; 18] = [
    "BadDigest",
    "BandwidthLimitExceeded",
    "ConditionalRequestConflict",
    "IDPCommunicationError",
    "IncompleteBody",
    "InternalError",
    "KMS.ThrottlingException",
    // An upload was completed and the answer lost, or it was aborted. The next attempt makes another.
    "NoSuchUpload",
    "OperationAborted",
    "PriorRequestNotComplete",
    "RequestLimitExceeded",
    "RequestThrottled",
    "RequestTimeout",
    "RequestTimeoutException",
    "ServiceUnavailable",
    "SlowDown",
    "Throttling",
    "ThrottlingException",
];

static ROOT: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"^(?:[^<]|<\?[^>]*>)*<([A-Za-z]+)").ok());
static CODE: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"<Code>\s*([A-Za-z0-9.]{1,63})\s*</Code>").ok());

/// An answer that reports a failure. Its body can repeat a token, so only the code is kept.
#[derive(Debug)]
pub struct Refusal {
    status: StatusCode,
    code: String,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Cause {
    Login,
    Privilege,
    Transient,
    Other,
}

impl Refusal {
    pub fn cause(&self) -> Cause {
        match (self.status.as_u16(), &*self.code) {
            (_, code) if REFUSED_LOGINS.contains(&code) => Cause::Login,
            (_, code) if TRANSIENT_CODES.contains(&code) => Cause::Transient,
            (401 | 403, _) | (_, "AccessDenied") => Cause::Privilege,
            (200..300 | 408 | 429 | 500 | 502.., _) => Cause::Transient,
            _ => Cause::Other,
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.code {
            "" if self.status.is_success() => write!(f, "{} without a result", self.status.as_u16()),
            "" => write!(f, "{}", self.status.as_u16()),
            code => write!(f, "{} {code}", self.status.as_u16()),
        }
    }
}

impl std::error::Error for Refusal {}

#[derive(Debug)]
pub struct Connector;

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let connect = |options: &ClientOptions| ReqwestConnector::default().connect(options);
        let patient = options.clone().with_timeout_disabled().with_read_timeout(LONGEST_SILENCE);
        Ok(HttpClient::new(Transport { prompt: connect(options)?, patient: connect(&patient)? }))
    }
}

#[derive(Debug)]
struct Transport {
    prompt: HttpClient,
    patient: HttpClient,
}

impl HttpService for Transport {
    fn call<'s: 'f, 'f>(
        &'s self,
        request: HttpRequest,
    ) -> Pin<Box<dyn Future<Output = Result<HttpResponse, HttpError>> + Send + 'f>>
    where
        Self: 'f,
    {
        Box::pin(async move {
            let (head, body) = self.send(&request).await?.into_parts();
            let body = body.bytes().await?;
            let Some(refusal) = refusal(&request, head.status, &body) else {
                // object_store would quote a failure's body in its error, and the body can repeat a token.
                let body = if head.status.is_success() { body } else { Bytes::new() };
                return Ok(HttpResponse::from_parts(head, body.into()));
            };
            // object_store retries the first kind, whatever the method, and never the second.
            let is_transient = refusal.cause() == Cause::Transient;
            let kind = if is_transient { HttpErrorKind::Request } else { HttpErrorKind::Unknown };
            Err(HttpError::new(kind, refusal))
        })
    }
}

impl Transport {
    async fn send(&self, request: &HttpRequest) -> Result<HttpResponse, HttpError> {
        if awaited_result(request).is_none() {
            let is_large = request.body().content_length() >= LARGE_UPLOAD_BYTES;
            match self.prompt.execute(request.clone()).await {
                Err(error) if is_large && error.kind() == HttpErrorKind::Timeout => {}
                answer => return answer,
            }
        }
        self.patient.execute(request.clone()).await
    }
}

/// For the requests that S3 answers before it is done, the end of the body that says it is.
fn awaited_result(request: &HttpRequest) -> Option<&'static str> {
    if request.headers().contains_key("x-amz-copy-source") {
        return Some("</CopyObjectResult>");
    }
    let has_upload = request.uri().query().is_some_and(|query| query.contains("uploadId="));
    (request.method() == Method::POST && has_upload).then_some("</CompleteMultipartUploadResult>")
}

/// Gives `None` for a success, and for the failures that object_store acts on by their status.
fn refusal(request: &HttpRequest, status: StatusCode, body: &[u8]) -> Option<Refusal> {
    let find = |pattern: &Option<Regex>| {
        Some(String::from_utf8_lossy(&pattern.as_ref()?.captures(body)?[1]).into_owned())
    };
    let has = |header: &str| request.headers().contains_key(header);
    let is_conditional = has("if-match") || has("if-none-match");
    let reads_object = request.method().is_safe() && request.uri().query().is_none();
    let refusal = Refusal { status, code: find(&CODE).unwrap_or_default() };
    let passes = match status.as_u16() {
        200..300 if reads_object => true,
        200..300 => match awaited_result(request) {
            Some(end) => memchr::memmem::find(body, end.as_bytes()).is_some(),
            None => find(&ROOT).is_none_or(|root| root != "Error"),
        },
        403 => has("x-aws-ec2-metadata-token-ttl-seconds"),
        404 => (reads_object || is_conditional) && refusal.code != "NoSuchBucket",
        409 | 412 => is_conditional && refusal.cause() != Cause::Transient,
        _ => false,
    };
    (!passes).then_some(refusal)
}
