use std::fmt::Write;
use std::sync::Arc;

use walmask_sdk::Key;
use zeroize::{ZeroizeOnDrop, Zeroizing};

use crate::diagnostic::{Code, Diagnostic, Result};

const SHORTEST_KEY: usize = 32;
/// No config can name this label, since its strings hold no NUL.
const FINGERPRINT_LABEL: &str = "\0fingerprint";

/// A derived key is the state of these two, which wipe it only with a feature of their crates.
const _: () = {
    const fn is_wiped<T: ZeroizeOnDrop>() {}
    is_wiped::<aes::Aes256Enc>();
    is_wiped::<sha2::Sha256>();
};

/// The masking key. Its clones share one copy, which is wiped with the last of them.
#[derive(Clone)]
pub struct Keyring(Arc<Zeroizing<String>>);

impl Keyring {
    pub fn new(key: String) -> Result<Self> {
        let key = Zeroizing::new(key);
        if key.len() < SHORTEST_KEY {
            return Err(Diagnostic::error(
                Code::ShortKey,
                format!("the masking key is shorter than {SHORTEST_KEY} bytes"),
                "make one with `openssl rand -hex 32`, and keep it: another key gives other results",
            ));
        }
        Ok(Self(Arc::new(key)))
    }

    pub fn labelled(&self, label: &str) -> Key {
        Key::derive(self.0.as_bytes(), label)
    }

    /// Changes with the key and with the description, and gives away neither.
    pub fn fingerprint(&self, description: &str) -> String {
        let digest = self.labelled(FINGERPRINT_LABEL).digest(description.as_bytes());
        digest[..12].iter().fold(String::new(), |mut hex, byte| {
            let _ = write!(hex, "{byte:02x}");
            hex
        })
    }
}
