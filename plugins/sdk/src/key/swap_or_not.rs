//! The swap-or-not shuffle (Hoang, Morris and Rogaway, CRYPTO 2012), for domains too small for FF1.
//!
//! It needs no table, so neither memory nor start-up time grows with the number of labels, sizes and tweaks.

use aes::cipher::{BlockCipherEncrypt, KeyInit};
use aes::{Aes256Enc, Block};

use super::Direction;
use crate::Member;

/// Over nine rounds for each bit of the largest domain.
const ROUNDS: usize = 192;
/// Members go through the rounds side by side, as AES is several times faster on independent blocks.
const LANES: usize = 64;

pub struct SwapOrNot(Aes256Enc);

struct Lane<'a> {
    member: &'a mut Member,
    value: u32,
    partner: u32,
    /// Which of the lanes' key schedules is this member's.
    schedule: usize,
}

/// Every input to AES is distinct: a size and a point have 20 bits each, and a round has 8.
fn block(member: &Member, round: usize, point: u32) -> Block {
    let low = (member.size as u64) << 40 | (round as u64) << 32 | u64::from(point);
    (u128::from(member.tweak) << 64 | u128::from(low)).to_le_bytes().into()
}

impl SwapOrNot {
    pub fn new(key: &[u8; 32]) -> Self {
        Self(Aes256Enc::new(key.into()))
    }

    /// Each size must be below 2²⁰, and each value below its size.
    pub fn permute<'a>(&self, members: impl Iterator<Item = &'a mut Member>, direction: Direction) {
        let mut members = members.peekable();
        let mut lanes: Vec<Lane<'_>> = Vec::new();
        let mut schedules = Vec::new();
        while members.peek().is_some() {
            for member in members.by_ref().take(LANES) {
                let alike =
                    |lane: &&Lane<'_>| (lane.member.size, lane.member.tweak) == (member.size, member.tweak);
                let schedule = lanes.iter().find(alike).map(|lane| lane.schedule).unwrap_or_else(|| {
                    schedules.push(self.round_keys(member));
                    schedules.len() - 1
                });
                lanes.push(Lane { value: member.value as u32, partner: 0, schedule, member });
            }
            self.shuffle(&mut lanes, &schedules, direction);
            lanes.drain(..).for_each(|lane| lane.member.value = lane.value.into());
            schedules.clear();
        }
    }

    fn round_keys(&self, member: &Member) -> [u32; ROUNDS] {
        let mut blocks: [Block; ROUNDS] = std::array::from_fn(|round| block(member, round, u32::MAX));
        self.0.encrypt_blocks(&mut blocks);
        // Scaling 96 random bits to the size leaves no bias that matters.
        blocks.map(|block| (((u128::from_le_bytes(block.into()) >> 32) * member.size) >> 96) as u32)
    }

    fn shuffle(&self, lanes: &mut [Lane<'_>], schedules: &[[u32; ROUNDS]], direction: Direction) {
        let mut coins = [Block::default(); LANES];
        let coins = &mut coins[..lanes.len()];
        for step in 0..ROUNDS {
            // Each round is its own inverse.
            let round = match direction {
                Direction::Forward => step,
                Direction::Reverse => ROUNDS - 1 - step,
            };
            for (lane, coin) in lanes.iter_mut().zip(&mut *coins) {
                // The round key less the value, modulo the size, without a branch to mispredict.
                let difference = schedules[lane.schedule][round].wrapping_sub(lane.value);
                lane.partner = difference.min(difference.wrapping_add(lane.member.size as u32));
                *coin = block(lane.member, round, lane.value.max(lane.partner));
            }
            self.0.encrypt_blocks(coins);
            for (lane, coin) in lanes.iter_mut().zip(&*coins) {
                lane.value = std::hint::select_unpredictable(coin[0] & 1 == 1, lane.partner, lane.value);
            }
        }
    }
}
