//! The masking key under one label: computed here in a native build, and by the host in the sandbox.

#[cfg(not(target_family = "wasm"))]
mod native;
#[cfg(target_family = "wasm")]
mod sandboxed;

#[cfg(not(target_family = "wasm"))]
pub use native::Key;
#[cfg(target_family = "wasm")]
pub use sandboxed::Key;

/// HMAC-SHA256(HMAC-SHA256(key, label), message).
pub type Digest = [u8; 32];
