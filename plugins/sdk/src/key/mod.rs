//! The masking key under one label: computed here in a native build, and by the host in the sandbox.

#[cfg(not(target_family = "wasm"))]
mod ff1;
#[cfg(not(target_family = "wasm"))]
mod ff1_cipher;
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

impl Key {
    /// Maps a number below `size` to another, one to one. [`Self::permute_all`] is faster for many.
    ///
    /// # Errors
    /// If the value is not below the size.
    pub fn permute_one(&self, value: u128, size: u128) -> crate::Result<u128> {
        if value >= size {
            return Err(crate::Error::new("a value to permute is not below its size"));
        }
        let mut members = [Member { value, size, tweak: 0 }];
        self.permute_all(&mut members)?;
        Ok(members[0].value)
    }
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
