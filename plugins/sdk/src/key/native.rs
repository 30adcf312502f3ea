use std::cell::LazyCell;
use std::sync::Arc;

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use zeroize::Zeroizing;

use super::Direction;
use super::ff1::{Ff1, SMALLEST_SIZE};
use super::swap_or_not::SwapOrNot;
use crate::{Digest, Error, Member, Result};

/// The masking key under one label.
#[derive(Clone)]
pub struct Key {
    mac: Hmac<Sha256>,
    /// The key of FF1, and the shuffle.
    permutations: Arc<(Zeroizing<Digest>, SwapOrNot)>,
}

fn keyed(key: &[u8]) -> Hmac<Sha256> {
    Hmac::new_from_slice(key).expect("HMAC takes a key of any length")
}

impl Key {
    pub fn derive(master: &[u8], label: &str) -> Self {
        let master = keyed(master);
        let subkey = |purpose: &[u8]| -> Digest {
            master.clone().chain_update(purpose).chain_update(label).finalize().into_bytes().into()
        };
        // The cipher keys come from the master key, which `digest` never uses. No label has the byte 0xFF,
        // so they are not another label's digest key either.
        let permutations =
            (Zeroizing::new(subkey(b"\xffff1\xff")), SwapOrNot::new(&subkey(b"\xffswap-or-not\xff")));
        Self { mac: keyed(&subkey(b"")), permutations: Arc::new(permutations) }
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

    /// Replaces each member's value by its image under the keyed permutation of its size and tweak.
    ///
    /// # Errors
    /// If a value is not below its size.
    pub fn permute_all(&self, members: &mut [Member]) -> Result<()> {
        self.permute(members, Direction::Forward)
    }

    /// Undoes [`Self::permute_all`]. The sandbox has no such function.
    pub fn unpermute_all(&self, members: &mut [Member]) -> Result<()> {
        self.permute(members, Direction::Reverse)
    }

    /// The host's side of the `permute` import, which describes the packing.
    ///
    /// # Errors
    /// On more than 65,536 members, on part of one, and on a value that is not below its size.
    pub fn permute_packed(&self, packed: &[u8]) -> Result<Vec<u8>> {
        let (packed, rest) = packed.as_chunks::<{ Member::PACKED_BYTES }>();
        if !rest.is_empty() || packed.len() > Member::MOST_PER_CALL {
            return Err(Error::new("`permute` takes up to 65,536 members of 40 bytes each"));
        }
        let unpack = |bytes: &[u8; Member::PACKED_BYTES]| Member {
            value: u128::from_le_bytes(std::array::from_fn(|at| bytes[at])),
            size: u128::from_le_bytes(std::array::from_fn(|at| bytes[16 + at])),
            tweak: u64::from_le_bytes(std::array::from_fn(|at| bytes[32 + at])),
        };
        let mut members: Vec<_> = packed.iter().map(unpack).collect();
        self.permute_all(&mut members)?;
        Ok(members.iter().flat_map(|member| member.value.to_le_bytes()).collect())
    }

    fn permute(&self, members: &mut [Member], direction: Direction) -> Result<()> {
        if members.iter().any(|member| member.value >= member.size) {
            return Err(Error::new("a value to permute is not below its size"));
        }
        let (ff1_key, swap_or_not) = &*self.permutations;
        let ff1 = LazyCell::new(|| Ff1::new(ff1_key));
        let small = members.iter_mut().filter(|member| (2..SMALLEST_SIZE).contains(&member.size));
        swap_or_not.permute(small, direction);
        let mut large = members.iter_mut().filter(|member| member.size >= SMALLEST_SIZE);
        large.try_for_each(|member| ff1.permute(member, direction))
    }

    /// Fresh random bytes, up to 1 MiB a call, for a mask that is declared not deterministic.
    pub fn random(&self, length: u32) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length as usize];
        getrandom::fill(&mut bytes).map_err(|_| Error::new("the system gave no randomness"))?;
        Ok(bytes)
    }
}
