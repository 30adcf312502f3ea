//! Masks of quantities, and the limits and printed forms of the number types.

pub mod bucket;
mod decimal;
mod float;
pub mod noise;

pub use decimal::Decimal;
use walmask_sdk::{ColumnType, Error, Kind, Result};

/// The most digits that `numeric` has before the point.
const MOST_WHOLE_DIGITS: i64 = 131_072;

pub fn is_not_finite(text: &str) -> bool {
    matches!(text, "NaN" | "Infinity" | "-Infinity")
}

#[derive(Clone, Copy)]
pub struct NumberType {
    kind: Kind,
    /// The decimal places of every value, if the type fixes them.
    scale: Option<i64>,
    whole_digits: i64,
}

impl NumberType {
    pub fn of(column: &ColumnType) -> Option<Self> {
        let kind = column.kind();
        let scale = match kind {
            Kind::Money => Some(2),
            Kind::Numeric => column.precision.map(|_| column.scale.unwrap_or(0).into()),
            Kind::Real | Kind::Double => None,
            _ if kind.is_integer() => Some(0),
            _ => return None,
        };
        let whole_digits = column.precision.zip(scale).map(|(precision, scale)| i64::from(precision) - scale);
        Some(Self { kind, scale, whole_digits: whole_digits.unwrap_or(MOST_WHOLE_DIGITS) })
    }

    fn required(column: &ColumnType) -> Result<Self> {
        Self::of(column).ok_or_else(|| Error::new(format!("it takes numbers and money, not {column}")))
    }

    /// A number as Postgres would print it in this type, if it fits without rounding.
    pub fn reprint(self, text: &str) -> Option<String> {
        if is_not_finite(text) && self.kind != Kind::Money {
            return Some(text.to_owned());
        }
        let (mut number, mut out) = (Decimal::default(), String::new());
        let exact = number.read(text) && self.scale.is_none_or(|scale| number.least_scale() <= scale);
        (exact && self.write(&mut number, &mut out)).then_some(out)
    }

    /// For a value with no amount to change: NaN and infinity stay, and what is not a number becomes zero.
    fn write_unread(self, value: &str, out: &mut String) {
        if is_not_finite(value) && matches!(self.kind, Kind::Numeric | Kind::Real | Kind::Double) {
            out.push_str(value);
        } else {
            self.write(&mut Decimal::default(), out);
        }
    }

    /// Writes the number as Postgres would, or nothing if it is out of range, and says which.
    fn write(self, number: &mut Decimal, out: &mut String) -> bool {
        number.rescale(self.scale.unwrap_or(number.scale()));
        let fits_bits =
            |bits: u32| number.units().is_some_and(|units| units < (1 << bits) + u64::from(number.negative));
        let fits = match self.kind {
            Kind::SmallInt => fits_bits(15),
            Kind::Integer => fits_bits(31),
            Kind::BigInt | Kind::Money => fits_bits(63),
            _ => number.whole_digits() <= self.whole_digits,
        };
        if !fits {
            return false;
        }
        let start = out.len();
        number.write(out);
        match self.kind {
            Kind::Money => punctuate_money(out, start),
            Kind::Real | Kind::Double => {
                let float = out[start..].parse().unwrap_or(f64::NAN);
                out.truncate(start);
                return self.write_float(float, out);
            }
            _ => {}
        }
        true
    }

    /// Like [`Self::write`], for the float types.
    fn write_float(self, float: f64, out: &mut String) -> bool {
        float::write(float, self.kind == Kind::Real, out).is_some()
    }
}

/// Turns the `-1234.50` that begins at `start` into `-$1,234.50`.
fn punctuate_money(out: &mut String, start: usize) {
    let first_digit = start + usize::from(out[start..].starts_with('-'));
    let point = out.len() - ".00".len();
    (first_digit + 1..=point).rev().step_by(3).skip(1).for_each(|at| out.insert(at, ','));
    out.insert(first_digit, '$');
}
