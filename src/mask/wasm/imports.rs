//! What the host computes for a guest. An error here traps the guest.

use std::sync::Arc;

use walmask_sdk::Key;
use wasmtime::{Result, ensure, format_err};

use super::wit::walmask::plugin::{keys, types};

const MAX_RANDOM_BYTES: u32 = 1 << 20;

pub struct Imports {
    /// Set only while a mask is applied.
    pub grant: Option<Grant>,
    /// No answer can be larger than the memory that has to receive it.
    pub memory_bytes: usize,
}

pub struct Grant {
    pub key: Arc<Key>,
    pub deterministic: bool,
}

impl Imports {
    fn grant(&self) -> Result<&Grant> {
        self.grant.as_ref().ok_or_else(|| format_err!("the key is available only during apply"))
    }
}

impl types::Host for Imports {}

impl keys::Host for Imports {
    fn digest(&mut self, messages: Vec<u8>, ends: Vec<u32>) -> Result<Vec<u8>> {
        ensure!(ends.len() <= self.memory_bytes / 32, "too many messages");
        let digests = self.grant()?.key.digest_all(&messages, &ends);
        ensure!(digests.len() == ends.len(), "offsets that do not fit the messages");
        Ok(digests.into_flattened())
    }

    fn permute(&mut self, members: Vec<u8>) -> Result<Vec<u8>> {
        Ok(self.grant()?.key.permute_packed(&members)?)
    }

    fn random(&mut self, length: u32) -> Result<Vec<u8>> {
        let grant = self.grant()?;
        ensure!(!grant.deterministic && length <= MAX_RANDOM_BYTES, "randomness refused");
        Ok(grant.key.random(length)?)
    }
}
