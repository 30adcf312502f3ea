use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

const MOST_ITEMS: usize = 10_000;
const MOST_BYTES: usize = 32 << 20;

/// The distinct items with the lowest hashes: a fair sample of a file of any size, whatever its order.
pub struct Sample<T> {
    /// By hash, each with its size.
    items: BTreeMap<u64, (T, usize)>,
    bytes: usize,
    /// The lowest hash that was put out for lack of room.
    ceiling: u64,
}

impl<T> Sample<T> {
    pub fn new() -> Self {
        Self { items: BTreeMap::new(), bytes: 0, ceiling: u64::MAX }
    }

    /// `make` gives the item and its size, and is called only if that is wanted.
    pub fn offer(&mut self, identity: impl Hash, make: impl FnOnce() -> (T, usize)) {
        let mut hasher = DefaultHasher::new();
        identity.hash(&mut hasher);
        let hash = hasher.finish();
        if hash >= self.ceiling {
            return;
        }
        self.items.entry(hash).or_insert_with(|| {
            let (item, bytes) = make();
            self.bytes += bytes;
            (item, bytes)
        });
        while (self.items.len() > MOST_ITEMS || self.bytes > MOST_BYTES)
            && let Some((hash, (_, bytes))) = self.items.pop_last()
        {
            (self.ceiling, self.bytes) = (hash, self.bytes - bytes);
        }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &T> {
        self.items.values().map(|(item, _)| item)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_bounded_and_the_same_in_any_order() {
        for (size, kept) in [(1, MOST_ITEMS), (MOST_BYTES / 100, 100)] {
            let sample = |numbers: &mut dyn Iterator<Item = usize>| {
                let mut sample = Sample::new();
                numbers.for_each(|number| sample.offer(number, || (number, size)));
                sample.iter().copied().collect::<Vec<_>>()
            };
            let forward = sample(&mut (0..15_000).chain(0..100));
            assert_eq!(forward.len(), kept);
            assert_eq!(forward, sample(&mut (0..15_000).rev()));
        }
    }
}
