use walmask_sdk::{Error, Kind, Mask, Result, Setup};

use super::{Digits, Format};

const VERSION_DIGIT: usize = 12;
const VARIANT_DIGIT: usize = 16;

pub fn bind(setup: &mut Setup) -> Result<Mask> {
    let input = setup.value()?;
    match input.kind() {
        Kind::Text => super::mask(Uuid { any_layout: true }, setup),
        Kind::Uuid => super::mask(Uuid::HYPHENATED, setup),
        _ => Err(Error::new(format!("it takes uuid and text, not {input}"))),
    }
}

/// The letter case of hex digits.
#[derive(Clone, Copy, PartialEq)]
pub enum Case {
    Lower,
    Upper,
}

impl Case {
    /// `None` if the text has both.
    pub fn of(text: &str) -> Option<Self> {
        if !text.bytes().any(|byte| byte.is_ascii_uppercase()) {
            return Some(Self::Lower);
        }
        (!text.bytes().any(|byte| byte.is_ascii_lowercase())).then_some(Self::Upper)
    }

    /// The lowest four bits, in hex.
    pub fn hex_digit(self, bits: u64) -> char {
        let digits = if self == Self::Upper { b"0123456789ABCDEF" } else { b"0123456789abcdef" };
        char::from(digits[(bits & 15) as usize])
    }
}

pub struct Uuid {
    /// Whether braces may be there, and hyphens anywhere or nowhere.
    any_layout: bool,
}

impl Uuid {
    pub const HYPHENATED: Self = Self { any_layout: false };
}

impl Format for Uuid {
    type Form = Case;

    fn read(&self, value: &str) -> Option<Case> {
        let laid_out = if self.any_layout {
            value.bytes().all(|byte| byte.is_ascii_hexdigit() || b"-{}".contains(&byte))
        } else {
            value.len() == 36 && [8, 13, 18, 23].iter().all(|&at| value.as_bytes()[at] == b'-')
        };
        (laid_out && value.bytes().filter(u8::is_ascii_hexdigit).count() == 32).then(|| Case::of(value))?
    }

    fn write(&self, case: Case, value: &str, digits: &mut Digits, out: &mut String) {
        let mut nibbles = [0; 32];
        let given = value.chars().filter_map(|character| character.to_digit(16));
        nibbles.iter_mut().zip(given).for_each(|(nibble, given)| *nibble = u64::from(given));

        let variant = nibbles[VARIANT_DIGIT] & 0b1100;
        digits.tweak(nibbles[VERSION_DIGIT] << 4 | variant);
        nibbles[VARIANT_DIGIT] = variant | digits.swap(nibbles[VARIANT_DIGIT] & 0b11, 4);
        for run in [0..VERSION_DIGIT, VERSION_DIGIT + 1..VARIANT_DIGIT, VARIANT_DIGIT + 1..32] {
            let run = &mut nibbles[run];
            let number = run.iter().fold(0, |number, nibble| number << 4 | nibble);
            let image = digits.swap(number, 1 << (4 * run.len()));
            run.iter_mut().rev().enumerate().for_each(|(place, nibble)| *nibble = image >> (4 * place));
        }

        let mut images = nibbles.into_iter().map(|nibble| case.hex_digit(nibble));
        for character in value.chars() {
            out.push(if character.is_ascii_hexdigit() { images.next().unwrap_or('0') } else { character });
        }
    }
}
