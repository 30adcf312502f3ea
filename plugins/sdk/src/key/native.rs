use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use crate::{Digest, Error, Result};

/// The masking key under one label.
#[derive(Clone)]
pub struct Key {
    mac: Hmac<Sha256>,
}

impl Key {
    pub fn derive(master: &[u8], label: &str) -> Self {
        let label_key = Self::keyed(master).digest(label.as_bytes());
        Self::keyed(&label_key)
    }

    fn keyed(key: &[u8]) -> Self {
        Self { mac: Hmac::new_from_slice(key).expect("HMAC takes a key of any length") }
    }

    pub fn digest(&self, message: &[u8]) -> Digest {
        self.mac.clone().chain_update(message).finalize().into_bytes().into()
    }

    /// The digest of each packed message. It stops at the first offset that does not fit.
    pub fn digest_all(&self, messages: &[u8], ends: &[u32]) -> Vec<Digest> {
        let mut digests = Vec::with_capacity(ends.len());
        let mut start = 0;
        for &end in ends {
            let Some(message) = messages.get(start..end as usize) else { break };
            digests.push(self.digest(message));
            start = end as usize;
        }
        digests
    }

    /// Fresh random bytes, up to 1 MiB a call, for a mask that is declared not deterministic.
    pub fn random(&self, length: u32) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length as usize];
        getrandom::fill(&mut bytes).map_err(|_| Error::new("the system gave no randomness"))?;
        Ok(bytes)
    }
}
