//! Turns a row's inputs into the choices that a mask makes for it.

use walmask_sdk::{ColumnType, ColumnView, Digest, Key, Mask, Result, Setup};

use crate::columns::unpadded;

/// Lower-case letters and digits, five bits each.
const BASE32: &[u8; 32] = b"abcdefghijklmnopqrstuvwxyz234567";
/// 80 bits: among a billion values, the chance of any collision is under one in a million.
pub const COLLISION_FREE_TOKEN: u32 = 16;

/// Numbers drawn from 256 secret bits. The secrecy is the digest's; this only spreads it.
pub struct Dice {
    seed: [u64; 4],
    rolls: u64,
}

impl Dice {
    fn new(seed: &Digest) -> Self {
        let words = seed.as_chunks().0;
        Self { seed: std::array::from_fn(|at| u64::from_le_bytes(words[at])), rolls: 0 }
    }

    /// Dice for a part of a value, which fall the same in whatever value it is.
    pub fn for_part(purpose: &str, part: &str, key: &Key) -> Self {
        // As in the messages of `Seed`, the separator is no part of UTF-8.
        let message = [purpose.as_bytes(), &[0xff], part.as_bytes()].concat();
        Self::new(&key.digest_all(&message, &[message.len() as u32])[0])
    }

    /// Dice for one named choice, which fall the same whatever was rolled before.
    pub fn named(&self, name: &str) -> Self {
        let salt = name.bytes().fold(0, |salt, byte| mix(salt ^ u64::from(byte)));
        Self { seed: self.seed.map(|word| mix(word ^ salt)), rolls: 0 }
    }

    pub fn roll(&mut self) -> u64 {
        let word = self.seed[(self.rolls % 4) as usize];
        self.rolls += 1;
        mix(word.wrapping_add(self.rolls.wrapping_mul(0x9e37_79b9_7f4a_7c15)))
    }

    pub fn below(&mut self, bound: u64) -> u64 {
        ((u128::from(self.roll()) * u128::from(bound)) >> 64) as u64
    }

    /// `items` is not empty.
    pub fn pick<'a, T>(&mut self, items: &'a [T]) -> &'a T {
        &items[self.below(items.len() as u64) as usize]
    }

    /// A decimal digit from `least` to 9.
    pub fn digit(&mut self, least: u8) -> char {
        char::from(b'0' + least + self.below(u64::from(10 - least)) as u8)
    }

    pub fn write_token(&mut self, length: u32, out: &mut String) {
        let mut bits = 0;
        for at in 0..length {
            bits = if at % 8 == 0 { self.roll() } else { bits >> 5 };
            // The mask tells the compiler that it is one byte.
            out.push(char::from(BASE32[(bits & 31) as usize] & 0x7f));
        }
    }
}

/// The finaliser of SplitMix64, which is one to one.
fn mix(mut word: u64) -> u64 {
    word = (word ^ (word >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    word = (word ^ (word >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ (word >> 31)
}

/// What a mask's dice depend on.
pub struct Seed {
    /// Keeps apart masks that share a label, so that one's results say nothing about another's.
    purpose: &'static str,
    /// How many of the leading inputs play no part.
    skipped: usize,
    padded: Vec<bool>,
}

impl Seed {
    /// All the inputs. If there are none, the dice are fresh for every row.
    pub fn inputs(purpose: &'static str, setup: &Setup) -> Self {
        Self { purpose, skipped: 0, padded: setup.inputs.iter().map(ColumnType::is_padded).collect() }
    }

    /// The inputs after the value, which name its subject; the value itself if it is alone.
    pub fn subject(purpose: &'static str, setup: &Setup) -> Self {
        Self { skipped: usize::from(setup.inputs.len() > 1), ..Self::inputs(purpose, setup) }
    }

    pub fn fresh() -> Self {
        Self { purpose: "", skipped: 0, padded: Vec::new() }
    }

    /// A mask that writes each result from the first input, with NULL as empty, and the row's dice.
    pub fn mask(
        self,
        write: impl Fn(&str, &mut Dice, &mut String) -> Result<()> + Send + Sync + 'static,
    ) -> Mask {
        self.mask_with(move |value, dice, (): &mut (), out| write(value, dice, out))
    }

    /// Like [`Self::mask`], with working space that lasts for a batch.
    pub fn mask_with<Scratch: Default>(
        self,
        write: impl Fn(&str, &mut Dice, &mut Scratch, &mut String) -> Result<()> + Send + Sync + 'static,
    ) -> Mask {
        let fresh = self.padded.is_empty();
        let mask = Mask::per_batch(1, move |rows, inputs, key, outputs| {
            let seeds = if fresh { fresh_seeds(rows, key)? } else { self.digests(rows, inputs, key) };
            let mut scratch = Scratch::default();
            seeds.iter().enumerate().try_for_each(|(row, seed)| {
                let value = inputs.first().and_then(|input| input.get(row)).unwrap_or_default();
                let value = unpadded(value, self.padded.first() == Some(&true));
                outputs[0].push_with(|out| write(value, &mut Dice::new(seed), &mut scratch, out))
            })
        });
        if fresh { mask.not_deterministic() } else { mask }
    }

    fn digests(&self, rows: usize, inputs: &[ColumnView<'_>], key: &Key) -> Vec<Digest> {
        // UTF-8 has neither byte, so no two rows share a message, and `hash` can never be given one.
        const SEPARATOR: u8 = 0xff;
        const NULL: &[u8] = &[0xfe];
        let bytes: usize = inputs.iter().map(|input| input.data.len() + rows).sum();
        let mut messages = Vec::with_capacity(bytes + rows * self.purpose.len());
        let mut ends = Vec::with_capacity(rows);
        for row in 0..rows {
            messages.extend_from_slice(self.purpose.as_bytes());
            for (input, &padded) in inputs.iter().zip(&self.padded).skip(self.skipped) {
                messages.push(SEPARATOR);
                messages.extend_from_slice(
                    input.get(row).map_or(NULL, |value| unpadded(value, padded).as_bytes()),
                );
            }
            ends.push(messages.len() as u32);
        }
        key.digest_all(&messages, &ends)
    }
}

fn fresh_seeds(rows: usize, key: &Key) -> Result<Vec<Digest>> {
    const MOST_PER_CALL: usize = (1 << 20) / size_of::<Digest>();
    let mut seeds = Vec::with_capacity(rows);
    for done in (0..rows).step_by(MOST_PER_CALL) {
        let bytes = (rows - done).min(MOST_PER_CALL) * size_of::<Digest>();
        seeds.extend_from_slice(key.random(bytes as u32)?.as_chunks().0);
    }
    Ok(seeds)
}
