//! The masking key under one label: computed here in a native build, and by the host in the sandbox.

#[cfg(not(target_family = "wasm"))]
mod ff1;
#[cfg(not(target_family = "wasm"))]
mod native;
#[cfg(target_family = "wasm")]
mod sandboxed;
#[cfg(not(target_family = "wasm"))]
mod swap_or_not;

#[cfg(not(target_family = "wasm"))]
pub use native::Key;
#[cfg(target_family = "wasm")]
pub use sandboxed::Key;

/// HMAC-SHA256(HMAC-SHA256(key, label), message).
pub type Digest = [u8; 32];

/// A number and the range that it belongs to, for [`Key::permute_all`]. Like a column, it has no `Debug`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Member {
    /// Below `size`.
    pub value: u128,
    pub size: u128,
    /// Selects one of many unrelated permutations. It need not be secret.
    pub tweak: u64,
}

impl Member {
    const PACKED_BYTES: usize = 40;
    /// The host cannot interrupt its own work, so one call from the sandbox must be short.
    const MOST_PER_CALL: usize = 1 << 16;
}

#[cfg(not(target_family = "wasm"))]
#[derive(Clone, Copy)]
enum Direction {
    Forward,
    Reverse,
}
