use std::fmt::Write;
use std::sync::Arc;

use walmask_core::checksum::sha256;
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_sdk::Key;
use zeroize::{ZeroizeOnDrop, Zeroizing};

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
    /// In bytes.
    pub const SHORTEST: usize = 32;

    pub fn new(key: String) -> Result<Self> {
        let key = Zeroizing::new(key);
        if key.len() < Self::SHORTEST {
            return Err(Diagnostic::error(
                Code::ShortKey,
                format!("the masking key is shorter than {} bytes", Self::SHORTEST),
                "make one with `openssl rand -hex 32`, and keep it: another key gives other results",
            ));
        }
        Ok(Self(Arc::new(key)))
    }

    /// Whether it begins or ends with white space, which is part of it and so of every result.
    pub fn is_padded(&self) -> bool {
        self.0.trim().len() < self.0.len()
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        self.fingerprint("") == other.fingerprint("")
    }

    /// A random key, whose results say nothing about those of any other.
    pub fn throwaway() -> Result<Self> {
        let mut bytes = [0; Self::SHORTEST];
        getrandom::fill(&mut bytes).map_err(|error| {
            let message = format!("the system gives no random numbers: {error}");
            Diagnostic::error(Code::Internal, message, "let walmask call getrandom or read /dev/urandom")
        })?;
        Self::new(sha256(&bytes))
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
