use walmask_sdk::{Mask, Result, Setup};

use super::number::Number;
use super::{Digits, Format, text};

/// With fewer digits, keeping a prefix would leave too little to hide.
const SHORTEST: usize = 7;

pub fn bind(setup: &mut Setup) -> Result<Mask> {
    super::text_or_number(Phone, Number, setup)
}

struct Phone;

impl Format for Phone {
    type Form = ();

    fn read(&self, value: &str) -> Option<()> {
        value.bytes().filter(u8::is_ascii_digit).nth(SHORTEST - 1).map(drop)
    }

    fn write(&self, (): (), value: &str, digits: &mut Digits, out: &mut String) {
        let prefix = international_prefix(value);
        // A leading 0 or 1 says what kind of number follows: it stays, and no other digit becomes one.
        let mut leading = prefix..=prefix;
        let mut seen = 0;
        for character in value.chars() {
            out.push(match character {
                '0'..='9' if seen < prefix => character,
                '0' if seen == prefix => {
                    leading = prefix..=prefix + 1;
                    character
                }
                '0' | '1' if leading.contains(&seen) => character,
                '2'..='9' if leading.contains(&seen) => digits.swap_ascii(character as u8, b'2', b'9'),
                _ => text::swap(character, digits),
            });
            seen += usize::from(character.is_ascii_digit());
        }
    }
}

/// How many digits the country code takes, with any `00` before it.
fn international_prefix(value: &str) -> usize {
    let mut digits = value.bytes().filter(u8::is_ascii_digit).map(|digit| digit - b'0');
    let mut pair = || digits.next().unwrap_or(0) * 10 + digits.next().unwrap_or(0);
    let has_plus = value.bytes().take_while(|byte| !byte.is_ascii_digit()).any(|byte| byte == b'+');
    match pair() {
        code if has_plus => country_code_length(code),
        0 => 2 + country_code_length(pair()),
        _ => 0,
    }
}

/// The length of an E.164 country code follows from its first two digits.
fn country_code_length(first_two: u8) -> usize {
    match first_two {
        10..=19 | 70..=79 => 1,
        20 | 27 | 30..=34 | 36 | 39..=41 | 43..=49 | 51..=58 | 60..=66 | 81 | 82 | 84 | 86 | 90..=95 | 98 => {
            2
        }
        _ => 3,
    }
}
