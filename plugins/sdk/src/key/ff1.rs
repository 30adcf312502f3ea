//! FF1 (NIST SP 800-38G) on numbers of up to 128 bits.
//!
//! The algorithm is the `fpe` crate's. This supplies its arithmetic in machine words, where the crate's own
//! numeral strings allocate big integers in every round.

use fpe::ff1::{FF1, NumeralString, Operations};

use super::Direction;
use super::ff1_cipher::Ff1Cipher;
use crate::{Error, Member, Result};

/// NIST allows FF1 no smaller domain.
pub const SMALLEST_SIZE: u128 = 1_000_000;

pub struct Ff1(FF1<Ff1Cipher>);

impl Ff1 {
    pub fn new(key: &[u8; 32]) -> Self {
        Self(FF1::new(key, 2).expect("2 is a valid radix"))
    }

    /// Enciphers the value's bits until the result is below the size again (cycle walking).
    /// Over half of all results are, so that takes fewer than two turns on average.
    pub fn permute(&self, member: &mut Member, direction: Direction) -> Result<()> {
        let mut tweak = [0; 24];
        tweak[..16].copy_from_slice(&member.size.to_be_bytes());
        tweak[16..].copy_from_slice(&member.tweak.to_be_bytes());
        let mut word = Word { value: member.value, length: (member.size - 1).ilog2() + 1 };
        loop {
            word = match direction {
                Direction::Forward => self.0.encrypt(&tweak, &word),
                Direction::Reverse => self.0.decrypt(&tweak, &word),
            }
            .map_err(|_| Error::new("the size is too small for FF1"))?;
            if word.value < member.size {
                member.value = word.value;
                return Ok(());
            }
        }
    }
}

/// `length` bits, at least two.
struct Word {
    value: u128,
    length: u32,
}

struct Half {
    value: u64,
    length: u32,
}

impl Half {
    /// Keeps the lowest `length` bits.
    fn new(value: u64, length: u32) -> Self {
        Self { value: value & u64::MAX >> (u64::BITS - length), length }
    }
}

/// A big-endian number modulo 2⁶⁴, of which every half's modulus is a divisor.
#[inline]
fn low_bits(bytes: impl Iterator<Item = u8>) -> u64 {
    bytes.fold(0, |number, byte| number << 8 | u64::from(byte))
}

impl NumeralString for Word {
    type Ops = Half;

    fn is_valid(&self, radix: u32) -> bool {
        radix == 2
    }

    fn numeral_count(&self) -> usize {
        self.length as usize
    }

    fn split(&self) -> (Half, Half) {
        let back = self.length.div_ceil(2);
        (Half::new((self.value >> back) as u64, self.length / 2), Half::new(self.value as u64, back))
    }

    fn concat(front: Half, back: Half) -> Self {
        Self {
            value: u128::from(front.value) << back.length | u128::from(back.value),
            length: front.length + back.length,
        }
    }
}

/// The last `count` bytes of a big-endian number.
struct LowBytes {
    bytes: [u8; 8],
    count: usize,
}

impl AsRef<[u8]> for LowBytes {
    fn as_ref(&self) -> &[u8] {
        &self.bytes[8 - self.count..]
    }
}

impl Operations for Half {
    type Bytes = LowBytes;

    fn numeral_count(&self) -> usize {
        self.length as usize
    }

    fn to_be_bytes(&self, _: u32, count: usize) -> LowBytes {
        LowBytes { bytes: self.value.to_be_bytes(), count }
    }

    #[inline]
    fn add_mod_exp(self, other: impl Iterator<Item = u8>, _: u32, _: usize) -> Self {
        Self::new(self.value.wrapping_add(low_bits(other)), self.length)
    }

    #[inline]
    fn sub_mod_exp(self, other: impl Iterator<Item = u8>, _: u32, _: usize) -> Self {
        Self::new(self.value.wrapping_sub(low_bits(other)), self.length)
    }
}

#[cfg(test)]
mod tests {
    use fpe::ff1::FlexibleNumeralString;

    use super::*;

    const NIST_KEY: &[u8; 32] = b"\x2b\x7e\x15\x16\x28\xae\xd2\xa6\xab\xf7\x15\x88\x09\xcf\x4f\x3c\
                                  \xef\x43\x59\xd8\xd5\x80\xaa\x4f\x7f\x03\x6d\x6f\x04\xfc\x6a\x94";

    fn check_samples(expected: [&str; 3]) {
        let samples = [
            (10, "", "0123456789"),
            (10, "9876543210", "0123456789"),
            (36, "7777pqrs777", "0123456789abcdefghi"),
        ];
        for ((radix, tweak, plain), expected) in samples.into_iter().zip(expected) {
            let ff1 = FF1::<Ff1Cipher>::new(NIST_KEY, radix).unwrap();
            let numerals =
                |text: &str| Vec::from_iter(text.chars().map(|it| it.to_digit(radix).unwrap() as u16));
            let encrypted =
                ff1.encrypt(tweak.as_bytes(), &FlexibleNumeralString::from(numerals(plain))).unwrap();
            assert_eq!(Vec::from(encrypted), numerals(expected));
        }
    }

    #[test]
    fn nist_s_samples_for_aes_256_pass() {
        check_samples(["6657667009", "1001623463", "xs8a0azh2avyalyzuwd"]);
    }

    /// NIST has no sample in radix 2.
    #[test]
    fn words_of_bits_agree_with_big_integer_arithmetic() {
        let Ff1(ff1) = Ff1::new(NIST_KEY);
        for length in 20..=128 {
            let bits = |value: u128| (0..length).rev().map(|at| (value >> at & 1) as u16).collect::<Vec<_>>();
            let value = 0xfedc_ba98_7654_3210_0f1e_2d3c_4b5a_6978 >> (128 - length);
            let ours = ff1.encrypt(b"tweak", &Word { value, length }).unwrap();
            let theirs = ff1.encrypt(b"tweak", &FlexibleNumeralString::from(bits(value))).unwrap();
            assert_eq!(bits(ours.value), Vec::from(theirs));
            assert_eq!(ff1.decrypt(b"tweak", &ours).unwrap().value, value);
        }
    }
}
