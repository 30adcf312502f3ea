//! Digests without a key, for files and names. Never for a row's value, which could be guessed from one.

use sha2::{Digest, Sha256};

/// In hex, as `sha256sum` prints it.
pub fn sha256(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}
