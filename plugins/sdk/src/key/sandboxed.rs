use crate::guest::bindings::walmask::plugin::keys;
use crate::{Digest, Member, Result};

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

    /// Replaces each member's value by its image under the keyed permutation of its size and tweak.
    ///
    /// A value that is not below its size traps.
    pub fn permute_all(&self, members: &mut [Member]) -> Result<()> {
        for members in members.chunks_mut(Member::MOST_PER_CALL) {
            let mut packed = Vec::with_capacity(members.len() * Member::PACKED_BYTES);
            for member in &*members {
                packed.extend_from_slice(&member.value.to_le_bytes());
                packed.extend_from_slice(&member.size.to_le_bytes());
                packed.extend_from_slice(&member.tweak.to_le_bytes());
            }
            for (member, image) in members.iter_mut().zip(keys::permute(&packed).as_chunks().0) {
                member.value = u128::from_le_bytes(*image);
            }
        }
        Ok(())
    }

    /// Fresh random bytes, up to 1 MiB a call, for a mask that is declared not deterministic.
    pub fn random(&self, length: u32) -> Result<Vec<u8>> {
        Ok(keys::random(length))
    }
}
