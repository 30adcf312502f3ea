use crate::guest::bindings::walmask::plugin::keys;
use crate::{Digest, Result};

/// The masking key under one label, which the host holds.
pub struct Key(pub(crate) ());

impl Key {
    pub fn digest(&self, message: &[u8]) -> Digest {
        self.digest_all(message, &[message.len() as u32])[0]
    }

    /// The digest of each packed message.
    pub fn digest_all(&self, messages: &[u8], ends: &[u32]) -> Vec<Digest> {
        keys::digest(messages, ends).as_chunks().0.to_vec()
    }

    /// Fresh random bytes, up to 1 MiB a call, for a mask that is declared not deterministic.
    pub fn random(&self, length: u32) -> Result<Vec<u8>> {
        Ok(keys::random(length))
    }
}
