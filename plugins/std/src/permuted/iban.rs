use walmask_sdk::{Mask, Result, Setup};

use super::{Digits, Format, text};

pub const LENGTHS: std::ops::RangeInclusive<usize> = 15..=34;

pub fn bind(setup: &mut Setup) -> Result<Mask> {
    setup.text_value()?;
    super::mask(Iban, setup)
}

/// Splits off the country and the check digits.
pub fn split(value: &str) -> Option<(&str, u8, &str)> {
    let [a, b, tens @ b'0'..=b'9', ones @ b'0'..=b'9'] = *value.as_bytes().first_chunk()? else {
        return None;
    };
    (a.is_ascii_alphabetic() && b.is_ascii_alphabetic())
        .then(|| (&value[..2], (tens - b'0') * 10 + ones - b'0', &value[4..]))
}

/// The check digits of ISO 7064, MOD 97-10.
pub fn check_digits(country: &str, account: &str) -> u8 {
    let numerals = account.chars().chain(country.chars()).filter_map(|character| character.to_digit(36));
    let rest = numerals.fold(0, |rest, numeral| (rest * if numeral < 10 { 10 } else { 100 } + numeral) % 97);
    (98 - rest * 100 % 97) as u8
}

struct Iban;

impl Format for Iban {
    type Form = ();

    fn read(&self, value: &str) -> Option<()> {
        split(value.trim_ascii_start())?;
        let plain = value
            .chars()
            .all(|character| character.is_ascii_alphanumeric() || " -\u{a0}".contains(character));
        (plain && LENGTHS.contains(&value.bytes().filter(u8::is_ascii_alphanumeric).count())).then_some(())
    }

    fn write(&self, (): (), value: &str, digits: &mut Digits, out: &mut String) {
        let trimmed = value.trim_ascii_start();
        let Some((country, check, account)) = split(trimmed) else { return };
        // Mistyped numbers that differ only in the check digits get unrelated results, not the same one.
        let error = check.wrapping_sub(check_digits(country, account));
        let letter = |at: usize| country.as_bytes()[at].to_ascii_uppercase();
        digits.tweak(u64::from_le_bytes([error, letter(0), letter(1), 0, 0, 0, 0, 0]));

        out.push_str(&value[..value.len() - account.len()]);
        let start = out.len();
        text::write(account, digits, out);
        let check = check_digits(country, &out[start..]);
        let check = [b'0' + check / 10, b'0' + check % 10];
        out.replace_range(start - 2..start, str::from_utf8(&check).unwrap_or_default());
    }
}
