//! What the host computes for a guest. An error here traps the guest.

use std::fmt;
use std::sync::Arc;

use walmask_sdk::Key;
use wasmtime::{Result, ensure};

use super::Transcript;
use super::wit::walmask::plugin::{console, keys, types};

pub const MAX_RANDOM_BYTES: u32 = 1 << 20;
pub const NOT_RANDOM: &str = "it asked for randomness, but is declared deterministic";
pub const TOO_RANDOM: &str = "it asked for more than 1 MiB of randomness at once";

pub struct Imports {
    /// Set only while a mask is applied.
    pub grant: Option<Grant>,
    /// Whether WASI's randomness is real. Such an instance runs no deterministic mask.
    pub has_entropy: bool,
    /// No answer can be larger than the memory that has to receive it.
    pub memory_bytes: usize,
    pub transcript: Option<Transcript>,
}

pub struct Grant {
    pub key: Arc<Key>,
    pub deterministic: bool,
}

/// A rule of the interface that a guest broke. The text is walmask's own, so it may be shown.
#[derive(Debug)]
pub struct Misuse(pub &'static str);

impl fmt::Display for Misuse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

impl std::error::Error for Misuse {}

impl Imports {
    fn grant(&self) -> Result<&Grant, Misuse> {
        self.grant.as_ref().ok_or(Misuse("it used the key before it was given a value to mask"))
    }
}

impl console::Host for Imports {
    fn print(&mut self, text: String) -> Result<()> {
        self.transcript.iter().for_each(|transcript| transcript.print(&text));
        Ok(())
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
        if grant.deterministic {
            return Err(Misuse(NOT_RANDOM).into());
        }
        if length > MAX_RANDOM_BYTES {
            return Err(Misuse(TOO_RANDOM).into());
        }
        Ok(grant.key.random(length)?)
    }
}
