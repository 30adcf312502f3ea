//! Tokens from an identity provider, by OAuth's client credentials grant (RFC 6749, section 4.4).

use std::error::Error;
use std::io::Read;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::blocking::Client;
use serde_json::Value;
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use zeroize::Zeroizing;

use crate::kafka::http::{self, is_distrust, root_cause};
use crate::settings::OidcSettings;

const TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_ANSWER: u64 = 1 << 20;
/// For a token that does not say how long it lasts.
const USUAL_SECONDS: f64 = 300.0;
const MOST_SECONDS: f64 = 86_400.0;
/// The rest of a refusal is free text, which may quote the request.
const KNOWN_REFUSALS: [&str; 7] = [
    "access_denied",
    "invalid_client",
    "invalid_grant",
    "invalid_request",
    "invalid_scope",
    "unauthorized_client",
    "unsupported_grant_type",
];
const CHECK_URL: &str = "set sasl.oauthbearer.token.endpoint.url to the provider's `token_endpoint`";

pub struct TokenEndpoint {
    pub settings: OidcSettings,
    client: Client,
}

impl TokenEndpoint {
    pub fn new(settings: OidcSettings) -> Result<Self> {
        Ok(Self { client: http::client(settings.ca_file.as_deref(), "https.ca.location")?, settings })
    }

    /// Gives a token and its lifetime.
    pub fn request(&self) -> Result<(Zeroizing<String>, Duration)> {
        let answer = self.call().map_err(|error| {
            let (code, remedy) = match is_distrust(&*error) {
                true => (
                    Code::AuthenticationFailed,
                    "set https.ca.location in `properties` to the CA of its certificate, and use a host that the \
                     certificate names",
                ),
                false => (Code::TargetUnreachable, "check the identity provider and the network"),
            };
            Diagnostic::error(code, root_cause(&*error), remedy)
        });
        answer.and_then(|(status, body)| interpret(status, &body, SystemTime::now())).map_err(|problem| {
            let url = self.settings.url.split('?').next().unwrap_or_default();
            let message = format!("cannot get a token from {url}: {}", problem.message);
            problem.with_message(message)
        })
    }

    fn call(&self) -> Result<(u16, Value), Box<dyn Error>> {
        let OidcSettings { url, client_id, client_secret, scope, .. } = &self.settings;
        let scope =
            scope.iter().map(|scope| format!("&scope={}", utf8_percent_encode(scope, NON_ALPHANUMERIC)));
        // As librdkafka and Kafka's Java client do by default, the credentials go as they are, not URL-encoded.
        let request = (self.client.post(url).timeout(TIMEOUT))
            .basic_auth(client_id, Some(client_secret.as_str()))
            .header("Accept", "application/json")
            .header("Content-Type", "application/x-www-form-urlencoded")
            .body(format!("grant_type=client_credentials{}", scope.collect::<String>()));
        let response = request.send().map_err(reqwest::Error::without_url)?;
        let (status, mut body) = (response.status().as_u16(), Zeroizing::new(Vec::new()));
        response.take(LONGEST_ANSWER).read_to_end(&mut body)?;
        Ok((status, serde_json::from_slice(&body).unwrap_or_default()))
    }
}

fn interpret(status: u16, body: &Value, now: SystemTime) -> Result<(Zeroizing<String>, Duration)> {
    let refused =
        |message: String, remedy| Err(Diagnostic::error(Code::AuthenticationFailed, message, remedy));
    let reason = KNOWN_REFUSALS.iter().find(|known| body["error"] == **known);
    let answered = format!("it answered {status}{}", reason.map_or(String::new(), |it| format!(" {it}")));
    let token = body["access_token"].as_str();
    let token = token.filter(|it| !it.is_empty() && it.bytes().all(|byte| byte.is_ascii_graphic()));
    match (status, token) {
        (200..300, Some(token)) => match seconds_left(token, &body["expires_in"], now) {
            seconds if seconds >= 1.0 => {
                Ok((token.to_owned().into(), Duration::from_secs_f64(seconds.min(MOST_SECONDS))))
            }
            _ => refused("its token has already expired".to_owned(), "check the clocks here and there"),
        },
        (200..300, None) => refused(format!("{answered}, with no usable `access_token`"), CHECK_URL),
        (408 | 429 | 500.., _) => {
            Err(Diagnostic::error(Code::TargetUnreachable, answered, "wait for the identity provider"))
        }
        (400 | 401 | 403, _) => refused(
            answered,
            "check sasl.oauthbearer.client.id, sasl.oauthbearer.client.secret and sasl.oauthbearer.scope in \
             `properties`, and that the client may use the client credentials grant",
        ),
        _ => refused(answered, CHECK_URL),
    }
}

/// `expires_in` comes first, since it does not depend on this machine's clock. Some providers send it as a string.
fn seconds_left(token: &str, expires_in: &Value, now: SystemTime) -> f64 {
    let by_claim = || {
        let claims = URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
        let expiry = serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_f64()?;
        Some(expiry - now.duration_since(UNIX_EPOCH).ok()?.as_secs_f64())
    };
    let given = expires_in.as_f64().or_else(|| expires_in.as_str()?.parse().ok());
    given.or_else(by_claim).unwrap_or(USUAL_SECONDS)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn at_second_1000(status: u16, body: &Value) -> Result<u64> {
        interpret(status, body, UNIX_EPOCH + Duration::from_secs(1000))
            .map(|(_, lifetime)| lifetime.as_secs())
    }

    fn expiring_at(second: u32) -> String {
        format!("canary.{}.canary", URL_SAFE_NO_PAD.encode(json!({"exp": second}).to_string()))
    }

    #[test]
    fn a_token_lasts_as_long_as_the_answer_says_or_else_its_claim() {
        for (body, seconds) in [
            (json!({"access_token": expiring_at(1), "expires_in": 60}), 60),
            (json!({"access_token": "opaque", "expires_in": "3599"}), 3599),
            (json!({"access_token": "opaque", "expires_in": 1e300}), 86_400),
            (json!({"access_token": expiring_at(1090)}), 90),
            (json!({"access_token": "opaque"}), 300),
        ] {
            assert_eq!(at_second_1000(200, &body), Ok(seconds), "{body}");
        }
    }

    #[test]
    fn only_a_busy_provider_is_transient_and_no_answer_is_quoted() {
        for (status, body, is_transient, said) in [
            (503, json!("canary"), true, "503"),
            (429, json!({"error": "canary"}), true, "429"),
            (
                401,
                json!({"error": "invalid_client", "error_description": "canary"}),
                false,
                "401 invalid_client",
            ),
            (302, Value::Null, false, "`token_endpoint`"),
            (200, json!({"access_token": "canary\u{1}"}), false, "`access_token`"),
            (200, json!({"access_token": expiring_at(999)}), false, "expired"),
            (200, json!({"access_token": "canary", "expires_in": "NaN"}), false, "expired"),
        ] {
            let problem = at_second_1000(status, &body).unwrap_err();
            let text = problem.to_string();
            assert!(text.contains(said) && !text.contains("canary"), "{text}");
            assert_eq!(problem.code.is_transient(), is_transient, "{text}");
        }
    }
}
