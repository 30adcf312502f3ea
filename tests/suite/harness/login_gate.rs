//! Stands before the tests' broker, and decides SASL logins in its place.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use memchr::memmem;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Url;
use sha2::{Digest, Sha256};

use super::identity_provider::Acceptor;
use super::kafka_server::SERVER;
use super::oracle::{hex, hmac};

const SASL_HANDSHAKE: [u8; 2] = [0, 17];
const SASL_AUTHENTICATE: [u8; 2] = [0, 36];
const SASL_AUTHENTICATION_FAILED: [u8; 2] = [0, 58];
const UNRESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// It speaks TLS, and takes any mechanism that has one step.
pub struct LoginGate {
    pub address: String,
    clients: Arc<Mutex<Vec<TcpStream>>>,
    _acceptor: Acceptor,
}

impl LoginGate {
    /// `judge` gets a client's SASL message, and gives the reason for a refusal.
    pub fn start(judge: impl Fn(&str) -> Result<(), String> + Send + Sync + 'static) -> Self {
        Self::open(judge, None)
    }

    /// Lets everyone in, and replaces a text in their requests with another of the same length.
    pub fn replacing(text: &'static str, with: &'static str) -> Self {
        Self::open(|_| Ok(()), Some((text, with)))
    }

    fn open(
        judge: impl Fn(&str) -> Result<(), String> + Send + Sync + 'static,
        replaced: Option<(&'static str, &'static str)>,
    ) -> Self {
        let (clients, tls) = (Arc::<Mutex<Vec<_>>>::default(), SERVER.tls_acceptor());
        let shared = clients.clone();
        let acceptor = Acceptor::start(move |socket| {
            let (port, own) = (socket.local_addr()?.port(), socket.try_clone()?);
            shared.lock().unwrap().push(socket.try_clone()?);
            socket.set_nodelay(true)?;
            let _ = tls.accept(socket).map(|client| relay(client, port, &judge, replaced));
            own.shutdown(Shutdown::Both)
        });
        Self { address: format!("127.0.0.1:{}", acceptor.port), clients, _acceptor: acceptor }
    }

    /// Has every client log in again.
    pub fn cut(&self) {
        self.clients.lock().unwrap().drain(..).for_each(|client| drop(client.shutdown(Shutdown::Both)));
    }
}

fn relay(
    mut client: impl Read + Write,
    port: u16,
    judge: &impl Fn(&str) -> Result<(), String>,
    replaced: Option<(&str, &str)>,
) -> io::Result<()> {
    let mut broker = TcpStream::connect(&SERVER.plaintext)?;
    let advertised = |port: u16| [&b"127.0.0.1"[..], &i32::from(port).to_be_bytes()].concat();
    let (theirs, ours) = (advertised(broker.peer_addr()?.port()), advertised(port));
    loop {
        let mut request = receive(&mut client)?;
        replaced.inspect(|(text, with)| replace(&mut request, text.as_bytes(), with.as_bytes()));
        let (key, correlation_id) = ([request[0], request[1]], &request[4..8]);
        let mut response = match key {
            SASL_HANDSHAKE => [correlation_id, &[0; 6]].concat(),
            SASL_AUTHENTICATE => {
                let client_id_length = usize::from(request[9]);
                let refusal = judge(&String::from_utf8_lossy(&request[14 + client_id_length..])).err();
                let code = refusal.as_ref().map_or([0; 2], |_| SASL_AUTHENTICATION_FAILED);
                let reason = refusal.unwrap_or_default();
                // There is no challenge, and no end to the session.
                [correlation_id, &code, &(reason.len() as u16).to_be_bytes(), reason.as_bytes(), &[0; 12]]
                    .concat()
            }
            _ => send(&mut broker, &request).and_then(|()| receive(&mut broker))?,
        };
        replace(&mut response, &theirs, &ours);
        send(&mut client, &response)?;
    }
}

fn replace(frame: &mut [u8], bytes: &[u8], with: &[u8]) {
    if let Some(at) = memmem::find(frame, bytes) {
        frame[at..at + bytes.len()].copy_from_slice(with);
    }
}

fn receive(stream: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    let mut frame = vec![0; u32::from_be_bytes(length) as usize];
    stream.read_exact(&mut frame).map(|()| frame)
}

fn send(stream: &mut impl Write, frame: &[u8]) -> io::Result<()> {
    stream.write_all(&[&(frame.len() as u32).to_be_bytes(), frame].concat())
}

/// The URL in an MSK token, if it is signed with this secret. It is worked out with none of walmask's code.
pub fn signed_url(token: &str, secret: &str) -> Option<Url> {
    let url = Url::parse(str::from_utf8(&BASE64_URL_SAFE_NO_PAD.decode(token).ok()?).ok()?).ok()?;
    let parameter =
        |wanted: &str| url.query_pairs().find(|(name, _)| name == wanted).map(|(_, it)| it.into_owned());
    let signed = url.query_pairs().filter(|(name, _)| !["X-Amz-Signature", "User-Agent"].contains(&&**name));
    let mut query: Vec<_> =
        signed.map(|(name, value)| format!("{name}={}", utf8_percent_encode(&value, UNRESERVED))).collect();
    query.sort();
    let digest = |text: &str| hex(&Sha256::digest(text));
    let request = format!("GET\n/\n{}\nhost:{}\n\nhost\n{}", query.join("&"), url.host_str()?, digest(""));

    let credential = parameter("X-Amz-Credential")?;
    let scope = credential.split_once('/')?.1;
    let text = format!("AWS4-HMAC-SHA256\n{}\n{scope}\n{}", parameter("X-Amz-Date")?, digest(&request));
    let parts = scope.split('/').chain([&*text]);
    let signature = parts.fold(format!("AWS4{secret}").into_bytes(), |key, part| hmac(&key, part.as_bytes()));
    (hex(&signature) == parameter("X-Amz-Signature")?).then_some(url)
}
