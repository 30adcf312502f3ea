//! A hash table in scratch space.

use walmask_core::diagnostic::Result;

use super::scratch::Scratch;

/// Of a key, under a masking key that is thrown away. Zero marks an empty slot.
pub type Digest = [u8; 16];
/// A digest that was never set has zeros.
pub type Value = [u64; 2];

const SLOT: usize = 32;
/// The slots that are read at once.
const BUCKET: usize = 8 * SLOT;

#[derive(Default)]
pub struct DigestMap {
    slots: Scratch,
    entries: u64,
}

impl DigestMap {
    pub fn get(&self, digest: &Digest) -> Result<Value> {
        if self.entries == 0 { Ok(Value::default()) } else { Ok(self.find(digest)?.1.unwrap_or_default()) }
    }

    /// Gives the value from before the change.
    pub fn update(&mut self, digest: &Digest, change: impl FnOnce(Value) -> Value) -> Result<Value> {
        if self.entries * SLOT as u64 >= self.slots.length() / 4 * 3 {
            self.double()?;
        }
        let (offset, old) = self.find(digest)?;
        self.entries += u64::from(old.is_none());
        let old = old.unwrap_or_default();
        let mut slot = [0; SLOT];
        slot[..16].copy_from_slice(digest);
        slot[16..].copy_from_slice(change(old).map(u64::to_le_bytes).as_flattened());
        self.slots.write(offset, &slot).map(|()| old)
    }

    /// The digest's slot, or the empty one that it would get.
    fn find(&self, digest: &Digest) -> Result<(u64, Option<Value>)> {
        let buckets = self.slots.length() / BUCKET as u64;
        // By its high bits, so that doubling goes through both files in order.
        let mut bucket = (((u128::from_be_bytes(*digest) >> 64) * u128::from(buckets)) >> 64) as u64;
        loop {
            let start = bucket * BUCKET as u64;
            let slots = self.slots.read::<BUCKET>(start)?;
            for ((own, value), offset) in parse(&slots).zip((start..).step_by(SLOT)) {
                if own == *digest || own == Digest::default() {
                    return Ok((offset, (own == *digest).then_some(value)));
                }
            }
            bucket = (bucket + 1) % buckets;
        }
    }

    fn double(&mut self) -> Result<()> {
        let slots = Scratch::zeroed((self.slots.length() * 2).max(BUCKET as u64))?;
        let old = std::mem::replace(self, Self { slots, entries: 0 }).slots;
        for start in (0..old.length()).step_by(BUCKET) {
            for (digest, value) in parse(&old.read::<BUCKET>(start)?).filter(|it| it.0 != Digest::default()) {
                self.update(&digest, |_| value)?;
            }
        }
        Ok(())
    }
}

fn parse(bucket: &[u8]) -> impl Iterator<Item = (Digest, Value)> {
    bucket.as_chunks::<16>().0.as_chunks().0.iter().map(|[digest, value]| {
        let value = u128::from_le_bytes(*value);
        (*digest, [value as u64, (value >> 64) as u64])
    })
}
