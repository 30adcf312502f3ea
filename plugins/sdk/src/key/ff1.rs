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
        let mut word = Word { value: member.value, radix: 2, length: (member.size - 1).ilog2() + 1 };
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

/// `length` numerals, held as the number that they spell. Each half must fit 64 bits.
struct Word {
    value: u128,
    radix: u32,
    length: u32,
}

struct Half {
    word: Word,
    /// The radix to the power of the length.
    modulus: u128,
}

impl Half {
    fn reduce(&self, number: u128) -> u128 {
        if self.word.radix == 2 { number & (self.modulus - 1) } else { number % self.modulus }
    }

    /// FF1 draws at most 12 bytes for a half of 64 bits.
    fn reduce_bytes(&self, bytes: impl Iterator<Item = u8>) -> u128 {
        self.reduce(bytes.fold(0, |number, byte| number << 8 | u128::from(byte)))
    }
}

impl NumeralString for Word {
    type Ops = Half;

    fn is_valid(&self, radix: u32) -> bool {
        radix == self.radix
    }

    fn numeral_count(&self) -> usize {
        self.length as usize
    }

    fn split(&self) -> (Half, Half) {
        let half =
            |length| Half { word: Self { length, ..*self }, modulus: u128::from(self.radix).pow(length) };
        let (mut front, mut back) = (half(self.length / 2), half(self.length.div_ceil(2)));
        front.word.value = self.value / back.modulus;
        back.word.value = back.reduce(self.value);
        (front, back)
    }

    fn concat(front: Half, back: Half) -> Self {
        Self {
            value: front.word.value * back.modulus + back.word.value,
            radix: front.word.radix,
            length: front.word.length + back.word.length,
        }
    }
}

/// The last `count` bytes of a big-endian number.
struct LowBytes {
    bytes: [u8; 16],
    count: usize,
}

impl AsRef<[u8]> for LowBytes {
    fn as_ref(&self) -> &[u8] {
        &self.bytes[16 - self.count..]
    }
}

impl Operations for Half {
    type Bytes = LowBytes;

    fn numeral_count(&self) -> usize {
        self.word.numeral_count()
    }

    fn to_be_bytes(&self, _: u32, count: usize) -> LowBytes {
        LowBytes { bytes: self.word.value.to_be_bytes(), count }
    }

    fn add_mod_exp(mut self, other: impl Iterator<Item = u8>, _: u32, _: usize) -> Self {
        self.word.value = self.reduce(self.word.value + self.reduce_bytes(other));
        self
    }

    fn sub_mod_exp(mut self, other: impl Iterator<Item = u8>, _: u32, _: usize) -> Self {
        self.word.value = self.reduce(self.word.value + self.modulus - self.reduce_bytes(other));
        self
    }
}

#[cfg(test)]
mod tests {
    use aes::cipher::{BlockCipherEncrypt, KeyInit};
    use aes::{Aes128Enc, Aes192Enc};
    use fpe::ff1::FlexibleNumeralString;

    use super::*;

    const NIST_KEY: &[u8; 32] = b"\x2b\x7e\x15\x16\x28\xae\xd2\xa6\xab\xf7\x15\x88\x09\xcf\x4f\x3c\
                                  \xef\x43\x59\xd8\xd5\x80\xaa\x4f\x7f\x03\x6d\x6f\x04\xfc\x6a\x94";

    fn check_samples<Aes: BlockCipherEncrypt + KeyInit + Clone>(key_bytes: usize, expected: [&str; 3]) {
        let samples = [
            (10, "", "0123456789"),
            (10, "9876543210", "0123456789"),
            (36, "7777pqrs777", "0123456789abcdefghi"),
        ];
        for ((radix, tweak, plain), expected) in samples.into_iter().zip(expected) {
            let ff1 = FF1::<Aes>::new(&NIST_KEY[..key_bytes], radix).unwrap();
            let word = |text| Word {
                value: u128::from_str_radix(text, radix).unwrap(),
                radix,
                length: plain.len() as u32,
            };
            assert_eq!(ff1.encrypt(tweak.as_bytes(), &word(plain)).unwrap().value, word(expected).value);
            assert_eq!(ff1.decrypt(tweak.as_bytes(), &word(expected)).unwrap().value, word(plain).value);
        }
    }

    #[test]
    fn the_nine_nist_samples_pass() {
        check_samples::<Aes128Enc>(16, ["2433477484", "6124200773", "a9tv40mll9kdu509eum"]);
        check_samples::<Aes192Enc>(24, ["2830668132", "2496655549", "xbj3kv35jrawxv32ysr"]);
        check_samples::<Ff1Cipher>(32, ["6657667009", "1001623463", "xs8a0azh2avyalyzuwd"]);
    }

    /// NIST has no sample in radix 2.
    #[test]
    fn words_of_bits_agree_with_big_integer_arithmetic() {
        let Ff1(ff1) = Ff1::new(NIST_KEY);
        for length in 20..=128 {
            let bits = |value: u128| (0..length).rev().map(|at| (value >> at & 1) as u16).collect::<Vec<_>>();
            let value = 0xfedc_ba98_7654_3210_0f1e_2d3c_4b5a_6978 >> (128 - length);
            let ours = ff1.encrypt(b"tweak", &Word { value, radix: 2, length }).unwrap();
            let theirs = ff1.encrypt(b"tweak", &FlexibleNumeralString::from(bits(value))).unwrap();
            assert_eq!(bits(ours.value), Vec::from(theirs));
        }
    }
}
