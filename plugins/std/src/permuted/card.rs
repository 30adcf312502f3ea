use walmask_sdk::{Mask, Result, Setup};

use super::number::{Number, is_digits};
use super::text::{separated_digits, write_in_layout};
use super::{Digits, Format};

const SHORTEST: usize = 12;
const LONGEST: usize = 19;
/// Enough to tell the card's network, and not its bank.
const KEPT: usize = 2;

pub fn bind(setup: &mut Setup) -> Result<Mask> {
    super::text_or_number(Card, CardAsNumber, setup)
}

struct Card;

impl Format for Card {
    type Form = ();

    fn read(&self, value: &str) -> Option<()> {
        separated_digits::<LONGEST>(value).filter(|(_, count)| *count >= SHORTEST).map(drop)
    }

    fn write(&self, (): (), value: &str, digits: &mut Digits, out: &mut String) {
        let Some((mut number, count)) = separated_digits::<LONGEST>(value) else { return };
        let Some((check, body)) = number[..count].split_last_mut() else { return };
        // Mistyped numbers that differ only in the check digit get unrelated results, not the same one.
        let error = (10 + *check - check_digit(body)) % 10;
        digits.tweak(u64::from_le_bytes([error, body[0], body[1], 0, 0, 0, 0, 0]));
        body[KEPT..].iter_mut().for_each(|digit| *digit = digits.swap((*digit).into(), 10) as u8);
        *check = check_digit(body);
        write_in_layout(value, &number, out);
    }
}

/// Luhn's formula.
fn check_digit(body: &[u8]) -> u8 {
    const DOUBLED: [u8; 10] = [0, 2, 4, 6, 8, 1, 3, 5, 7, 9];
    let weighted = |(at, &digit): (usize, &u8)| if at % 2 == 0 { DOUBLED[usize::from(digit)] } else { digit };
    (10 - body.iter().rev().enumerate().map(weighted).sum::<u8>() % 10) % 10
}

struct CardAsNumber;

impl Format for CardAsNumber {
    type Form = ();

    fn read(&self, value: &str) -> Option<()> {
        Number.read(value)
    }

    fn write(&self, (): (), value: &str, digits: &mut Digits, out: &mut String) {
        // Another number of 19 digits might overflow bigint.
        if (SHORTEST..LONGEST).contains(&value.len()) && is_digits(value) && !value.starts_with('0') {
            Card.write((), value, digits, out)
        } else {
            Number.write((), value, digits, out)
        }
    }
}
