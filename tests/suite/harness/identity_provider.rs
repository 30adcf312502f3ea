//! Mocks that give credentials over HTTP: an OAuth token endpoint, and AWS's metadata service.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Mutex};
use std::thread;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use openssl::hash::MessageDigest;
use openssl::pkey::{PKey, Private};
use openssl::rsa::Rsa;
use openssl::sign::Signer;
use serde_json::{Value, json};

use super::kafka_server::{PASSWORD, SERVER};

static SIGNING_KEY: LazyLock<PKey<Private>> =
    LazyLock::new(|| PKey::from_rsa(Rsa::generate(2048).unwrap()).unwrap());

/// What the broker checks tokens against.
pub fn jwks() -> Value {
    let key = SIGNING_KEY.rsa().unwrap();
    let [n, e] = [key.n(), key.e()].map(|number| BASE64_URL_SAFE_NO_PAD.encode(number.to_vec()));
    json!({"keys": [{"kty": "RSA", "kid": "tests", "alg": "RS256", "use": "sig", "n": n, "e": e}]})
}

fn jwt(claims: &Value) -> String {
    let parts = [&json!({"alg": "RS256", "kid": "tests"}), claims];
    let signed = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let mut signer = Signer::new(MessageDigest::sha256(), &SIGNING_KEY).unwrap();
    format!(
        "{signed}.{}",
        BASE64_URL_SAFE_NO_PAD.encode(signer.sign_oneshot_to_vec(signed.as_bytes()).unwrap())
    )
}

/// Gives each connection a thread, on loopback, until it is dropped.
pub struct Acceptor {
    pub port: u16,
    is_closed: Arc<AtomicBool>,
}

impl Acceptor {
    pub fn start(serve: impl Fn(TcpStream) -> io::Result<()> + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let acceptor = Self { port: listener.local_addr().unwrap().port(), is_closed: Arc::default() };
        let (is_closed, serve) = (acceptor.is_closed.clone(), Arc::new(serve));
        thread::spawn(move || {
            for socket in listener.incoming().flatten().take_while(|_| !is_closed.load(Ordering::Relaxed)) {
                let serve = serve.clone();
                thread::spawn(move || serve(socket));
            }
        });
        acceptor
    }
}

impl Drop for Acceptor {
    fn drop(&mut self) {
        self.is_closed.store(true, Ordering::Relaxed);
        let _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port));
    }
}

/// Serves one request. `answer` gets its head and its body, and gives a status and a body.
fn serve_http(stream: impl Read + Write, answer: impl Fn(&str, &str) -> (u16, String)) -> io::Result<()> {
    let (mut stream, mut head) = (BufReader::new(stream), String::new());
    while stream.read_line(&mut head)? > 2 {}
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    stream.read_exact(&mut body)?;
    let (status, body) = answer(&head, &String::from_utf8_lossy(&body));
    write!(
        stream.get_mut(),
        "HTTP/1.1 {status} -\r\ncontent-length: {}\r\nconnection: close\r\n\r\n{body}",
        body.len()
    )
}

/// Over TLS, with the broker's certificate. Its one client is `ada`, whose tokens have their scope for an audience.
pub struct IdentityProvider {
    pub url: String,
    pub state: Arc<Mutex<ProviderState>>,
    _acceptor: Acceptor,
}

#[derive(Default)]
pub struct ProviderState {
    pub is_down: bool,
    /// Each token, with its expiry.
    pub issued: Vec<(String, SystemTime)>,
}

impl IdentityProvider {
    pub fn start(lifetime: Duration) -> Self {
        let (state, tls) = (Arc::<Mutex<ProviderState>>::default(), SERVER.tls_acceptor());
        let shared = state.clone();
        let acceptor = Acceptor::start(move |socket| {
            let stream = tls.accept(socket).map_err(io::Error::other)?;
            serve_http(stream, |head, body| shared.lock().unwrap().answer(head, body, lifetime))
        });
        Self { url: format!("https://127.0.0.1:{}/token", acceptor.port), state, _acceptor: acceptor }
    }

    pub fn issued(&self) -> Vec<(String, SystemTime)> {
        self.state.lock().unwrap().issued.clone()
    }
}

impl ProviderState {
    /// A refusal quotes the credentials, which walmask must not pass on.
    fn answer(&mut self, head: &str, body: &str, lifetime: Duration) -> (u16, String) {
        let basic =
            head.lines().find_map(|line| line.strip_prefix("authorization: Basic ")).unwrap_or_default();
        let credentials = String::from_utf8(BASE64_STANDARD.decode(basic).unwrap()).unwrap();
        let refusal =
            |status, error| (status, json!({"error": error, "error_description": credentials}).to_string());
        match body.strip_prefix("grant_type=client_credentials&scope=") {
            _ if self.is_down => refusal(503, "temporarily_unavailable"),
            _ if credentials != format!("ada:{PASSWORD}") => refusal(401, "invalid_client"),
            Some(scope) if head.starts_with("POST /token ") => {
                let (now, expiry) = (SystemTime::now(), SystemTime::now() + lifetime);
                let [iat, exp] = [now, expiry].map(|time| time.duration_since(UNIX_EPOCH).unwrap().as_secs());
                let token =
                    jwt(&json!({"iss": "tests", "sub": "ada", "aud": scope, "iat": iat, "exp": exp + 1}));
                self.issued.push((token.clone(), expiry));
                (200, json!({"access_token": token, "expires_in": lifetime.as_secs()}).to_string())
            }
            _ => refusal(400, "invalid_request"),
        }
    }
}

/// EC2's metadata service, with one role that has these credentials.
pub fn instance_metadata(key_id: &str, secret: &str, token: &str) -> Acceptor {
    let credentials = json!({"AccessKeyId": key_id, "SecretAccessKey": secret, "Token": token, "Expiration": "2100-01-01T00:00:00Z"});
    Acceptor::start(move |socket| {
        serve_http(socket, |head, _| match head.split(' ').nth(1) {
            Some("/latest/api/token") => (200, "session".to_owned()),
            Some("/latest/meta-data/iam/security-credentials/") => (200, "role".to_owned()),
            Some("/latest/meta-data/iam/security-credentials/role") => (200, credentials.to_string()),
            _ => (404, String::new()),
        })
    })
}
