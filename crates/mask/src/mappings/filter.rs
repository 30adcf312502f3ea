//! A Bloom filter whose bits for one id lie in one cache line. It is never stored.

/// It takes the hashes as they are, since they are parts of digests.
pub struct Filter(Box<[Line]>);

#[derive(Clone, Copy, Default)]
#[repr(align(32))]
struct Line([u32; 8]);

/// One in each word, from the hash's lower 40 bits.
fn bits(hash: u64) -> [u32; 8] {
    std::array::from_fn(|word| 1 << (hash >> (5 * word) & 31))
}

impl Filter {
    /// With 10 bits for each, about one absent hash in 80 seems to be there, and with 16 one in 800.
    pub fn new(hashes: impl ExactSizeIterator<Item = u64>, bits_each: usize) -> Self {
        let lines = (hashes.len() * bits_each).div_ceil(8 * size_of::<Line>()).max(1);
        let mut filter = Self(vec![Line::default(); lines].into());
        for hash in hashes {
            let Line(words) = &mut filter.0[filter.line_of(hash)];
            words.iter_mut().zip(bits(hash)).for_each(|(word, bit)| *word |= bit);
        }
        filter
    }

    fn line_of(&self, hash: u64) -> usize {
        (((hash >> 40) * self.0.len() as u64) >> 24) as usize
    }

    #[inline]
    pub fn may_have(&self, hash: u64) -> bool {
        let Line(words) = &self.0[self.line_of(hash)];
        words.iter().zip(bits(hash)).fold(0, |missing, (word, bit)| missing | bit & !word) == 0
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.0)
    }
}

#[cfg(test)]
mod tests {
    use sha2::{Digest, Sha256};

    use super::*;

    #[test]
    fn it_has_every_member_and_few_others() {
        let hash =
            |number: u32| u64::from_le_bytes(*Sha256::digest(number.to_le_bytes()).first_chunk().unwrap());
        let filter = Filter::new((0..10_000).map(hash), 10);

        assert!((0..10_000).map(hash).all(|hash| filter.may_have(hash)));
        assert!((10_000..20_000).map(hash).filter(|&hash| filter.may_have(hash)).count() < 200);
        assert!(!Filter::new(std::iter::empty(), 10).may_have(hash(0)));
    }
}
