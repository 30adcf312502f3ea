//! Packs the varying parts of each value into numbers, has them permuted, and unpacks them.

use std::ops::Range;

use walmask_sdk::{Key, Member, Result};

#[derive(Clone, Copy)]
pub enum Permute {
    Forward,
    #[cfg(not(target_family = "wasm"))]
    Reverse,
}

const EMPTY: Member = Member { value: 0, size: 1, tweak: 0 };

/// A batch of values, each a number in mixed radix that is cut into words of up to 128 bits.
pub struct Digits {
    words: Vec<Member>,
    /// Each value's words. There is always a first.
    values: Vec<Range<usize>>,
    /// The word that is being packed or unpacked.
    word: Member,
    /// Once the words are permuted, which one that is.
    unpacking: Option<usize>,
}

impl Default for Digits {
    fn default() -> Self {
        Self { words: Vec::new(), values: Vec::new(), word: EMPTY, unpacking: None }
    }
}

impl Digits {
    /// Takes a digit below `radix`. Gives it back while gathering, and its replacement afterwards.
    #[inline]
    pub fn swap(&mut self, digit: u64, radix: u64) -> u64 {
        // Most words are short, and in WebAssembly multiplying 128 bits is a slow library call.
        let (Member { value, size, .. }, is_unpacking) = (self.word, self.unpacking.is_some());
        if (value | size) >> 56 != 0 || radix >> 8 != 0 {
            return self.swap_wide(digit, radix);
        }
        let (value, size) = (value as u64, size as u64);
        self.word.size = (size * radix).into();
        self.word.value = if is_unpacking { value / radix } else { value + size * digit }.into();
        if is_unpacking { value % radix } else { digit }
    }

    #[inline(never)]
    fn swap_wide(&mut self, digit: u64, radix: u64) -> u64 {
        if self.word.size.leading_zeros() < u64::BITS - radix.leading_zeros() {
            self.next_word();
        }
        let (Member { value, size, .. }, wide_radix) = (self.word, u128::from(radix));
        self.word.size = size * wide_radix;
        if self.unpacking.is_none() {
            self.word.value = value + size * u128::from(digit);
            return digit;
        }
        // Dividing 128 bits is a slow library call.
        let rest = u64::try_from(value).map_or_else(|_| value / wide_radix, |value| (value / radix).into());
        self.word.value = rest;
        (value as u64).wrapping_sub((rest as u64).wrapping_mul(radix))
    }

    /// Swaps a number for another in `range`.
    pub fn swap_within(&mut self, number: u64, range: Range<u64>) -> u64 {
        range.start + self.swap(number - range.start, range.end - range.start)
    }

    /// Swaps an ASCII character for another from `first` to `last`.
    #[inline]
    pub fn swap_ascii(&mut self, character: u8, first: u8, last: u8) -> char {
        char::from(first + self.swap((character - first).into(), (last - first + 1).into()) as u8)
    }

    /// Selects the permutation for this value. It comes before the value's first digit.
    pub fn tweak(&mut self, tweak: u64) {
        self.word.tweak = tweak;
    }

    pub fn end_value(&mut self) {
        self.next_word();
        if self.unpacking.is_none() {
            let start = self.values.last().map_or(0, |words| words.end);
            self.values.push(start..self.words.len());
        }
    }

    fn next_word(&mut self) {
        match self.unpacking {
            Some(at) => self.unpack(at + 1),
            None => self.words.push(std::mem::replace(&mut self.word, EMPTY)),
        }
    }

    fn unpack(&mut self, at: usize) {
        self.unpacking = Some(at);
        self.word = Member { value: self.words.get(at).map_or(0, |word| word.value), ..EMPTY };
    }

    /// Ends the gathering.
    ///
    /// Were a long value's words permuted one by one, values that share a part would show it. So the first
    /// word is tweaked by a digest of the rest, and the rest by the first word's image.
    pub fn permute(&mut self, key: &Key, permute: Permute) -> Result<()> {
        match permute {
            Permute::Forward => {
                self.permute_heads(key, Key::permute_all)?;
                self.permute_tails(key, Key::permute_all)?;
            }
            #[cfg(not(target_family = "wasm"))]
            Permute::Reverse => {
                self.permute_tails(key, Key::unpermute_all)?;
                self.permute_heads(key, Key::unpermute_all)?;
            }
        }
        self.unpack(0);
        Ok(())
    }

    fn long_values(&self) -> impl Iterator<Item = Range<usize>> {
        self.values.iter().filter(|words| words.len() > 1).cloned()
    }

    fn permute_heads(&mut self, key: &Key, permute: fn(&Key, &mut [Member]) -> Result<()>) -> Result<()> {
        let (mut messages, mut ends) = (Vec::new(), Vec::new());
        for words in self.long_values() {
            messages.extend_from_slice(b"tail\xff");
            self.words[words][1..]
                .iter()
                .for_each(|word| messages.extend_from_slice(&word.value.to_le_bytes()));
            ends.push(messages.len() as u32);
        }
        let mut digests =
            if ends.is_empty() { Vec::new() } else { key.digest_all(&messages, &ends) }.into_iter();
        let head = |words: &Range<usize>| {
            let digest = if words.len() > 1 { digests.next() } else { None }.unwrap_or_default();
            let head = self.words[words.start];
            Member { tweak: head.tweak ^ u64::from_le_bytes(digest.as_chunks().0[0]), ..head }
        };
        let mut heads: Vec<_> = self.values.iter().map(head).collect();
        permute(key, &mut heads)?;
        for (words, head) in self.values.iter().zip(heads) {
            self.words[words.start].value = head.value;
        }
        Ok(())
    }

    fn permute_tails(&mut self, key: &Key, permute: fn(&Key, &mut [Member]) -> Result<()>) -> Result<()> {
        let mut tails = Vec::new();
        for words in self.long_values() {
            let head = self.words[words.start].value as u64;
            let tweaked = |(word, at): (&Member, u64)| Member { tweak: head.wrapping_add(at), ..*word };
            tails.extend(self.words[words][1..].iter().zip(1..).map(tweaked));
        }
        permute(key, &mut tails)?;
        let places = self.values.iter().flat_map(|words| words.start + 1..words.end);
        places.zip(tails).for_each(|(at, tail)| self.words[at].value = tail.value);
        Ok(())
    }
}
