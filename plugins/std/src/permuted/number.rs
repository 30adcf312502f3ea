//! Permutes an exact number within its band, whatever its column's type.

use std::ops::Range;

use walmask_sdk::{ColumnType, Error, Kind, Result};

use super::{Digits, Format, text};
use crate::number::{Decimal, is_not_finite};

/// The most digits that always fit 64 bits.
const WORD_DIGITS: usize = 19;

/// Whether this is an integer or `numeric` type. One whose values do not fill their bands is refused.
pub fn is_exact(column: &ColumnType) -> Result<bool> {
    let scale = i64::from(column.scale.unwrap_or(0));
    if scale < 0 || column.precision.is_some_and(|precision| scale > precision.into()) {
        return Err(Error::new(format!(
            "it cannot fit {column}, whose scale is negative or above its precision"
        )));
    }
    Ok(column.kind().is_integer() || column.kind() == Kind::Numeric)
}

pub struct Number;

impl Format for Number {
    type Form = ();

    fn read(&self, value: &str) -> Option<()> {
        (parts(value).is_some() || is_not_finite(value) || Decimal::default().read(value)).then_some(())
    }

    fn write(&self, (): (), value: &str, digits: &mut Digits, out: &mut String) {
        let mut decimal = Decimal::default();
        if let Some(parts) = parts(value) {
            write_parts(parts, digits, out);
        } else if decimal.read(value) {
            // JSON may have an exponent.
            let mut plain = String::new();
            decimal.write(&mut plain);
            parts(&plain).into_iter().for_each(|parts| write_parts(parts, digits, out));
        } else {
            out.push_str(value);
        }
    }
}

pub fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// A number as Postgres prints it.
pub struct Parts<'a> {
    negative: bool,
    whole: &'a str,
    fraction: Option<&'a str>,
}

pub fn parts(value: &str) -> Option<Parts<'_>> {
    let unsigned = value.strip_prefix('-').unwrap_or(value);
    let (whole, fraction) =
        unsigned.split_once('.').map_or((unsigned, None), |(whole, rest)| (whole, Some(rest)));
    let sound =
        is_digits(whole) && (whole == "0" || !whole.starts_with('0')) && fraction.is_none_or(is_digits);
    sound.then_some(Parts { negative: unsigned.len() < value.len(), whole, fraction })
}

pub fn write_parts(Parts { negative, whole, fraction }: Parts<'_>, digits: &mut Digits, out: &mut String) {
    if negative {
        digits.tweak(1);
        out.push('-');
    }
    match whole.parse() {
        Ok(magnitude) if whole.len() <= WORD_DIGITS => {
            let image = digits.swap_within(magnitude, band(magnitude, negative));
            out.push_str(itoa::Buffer::new().format(image));
        }
        _ => {
            out.push(digits.swap_ascii(whole.as_bytes()[0], b'1', b'9'));
            text::write(&whole[1..], digits, out);
        }
    }
    let Some(fraction) = fraction else { return };
    out.push('.');
    // 1.5 and 1.50 are one number, so trailing zeros stay and no other digit may become one.
    let significant = fraction.trim_end_matches('0');
    if let Some(&last) = significant.as_bytes().last() {
        text::write(&significant[..significant.len() - 1], digits, out);
        out.push(digits.swap_ascii(last, b'1', b'9'));
    }
    out.push_str(&fraction[significant.len()..]);
}

/// The magnitudes that have as many digits and fit the same integer types.
fn band(magnitude: u64, negative: bool) -> Range<u64> {
    let Some(power) = magnitude.checked_ilog10() else { return 0..1 };
    let decade = 10_u64.pow(power)..10_u64.pow(power + 1);
    // Each type reaches one further below zero than above.
    let mut cuts = [15, 31, 63].into_iter().map(|bits| (1 << bits) + u64::from(negative));
    match cuts.find(|cut| decade.contains(cut)) {
        Some(cut) if magnitude < cut => decade.start..cut,
        Some(cut) => cut..decade.end,
        None => decade,
    }
}
