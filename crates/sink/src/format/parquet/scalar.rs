//! Postgres's types as Parquet's, and its text as their values.

use parquet::basic::{LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::errors::Result;
use parquet::schema::types::Type;
use walmask_std::Date;

use crate::format::debezium::time::clock_micros;
use crate::format::value_type::Scalar;

const DAY_MICROS: i64 = 86_400_000_000;
/// The most digits that 8 bytes hold.
const INT64_DIGITS: u32 = 18;

impl Scalar {
    pub fn schema(self, name: &str) -> Result<Type> {
        let (physical, logical) = match self {
            Self::Boolean => (Physical::BOOLEAN, None),
            Self::Integer { bits: 64 } => (Physical::INT64, None),
            Self::Integer { bits } => (Physical::INT32, Some(LogicalType::integer(bits, true))),
            Self::Float => (Physical::FLOAT, None),
            Self::Double => (Physical::DOUBLE, None),
            Self::Decimal { precision, scale } => (
                if precision <= INT64_DIGITS { Physical::INT64 } else { Physical::FIXED_LEN_BYTE_ARRAY },
                Some(LogicalType::decimal(scale as i32, precision as i32)),
            ),
            Self::Date => (Physical::INT32, Some(LogicalType::Date)),
            Self::Timestamp { utc } => (Physical::INT64, Some(LogicalType::timestamp(utc, TimeUnit::MICROS))),
            Self::Bytes => (Physical::BYTE_ARRAY, None),
            Self::Json => (Physical::BYTE_ARRAY, Some(LogicalType::Json)),
            Self::Text => (Physical::BYTE_ARRAY, Some(LogicalType::String)),
        };
        let mut builder = Type::primitive_type_builder(name, physical).with_logical_type(logical);
        if physical == Physical::FIXED_LEN_BYTE_ARRAY {
            builder = builder.with_length(16);
        }
        if let Self::Decimal { precision, scale } = self {
            builder = builder.with_precision(precision as i32).with_scale(scale as i32);
        }
        builder.with_repetition(Repetition::OPTIONAL).build()
    }

    /// The number that stands for a value. `None` if there is none that is exact.
    pub fn number(self, text: &str) -> Option<i128> {
        match self {
            Self::Decimal { precision, scale } => {
                unscaled(text, scale as usize).filter(|number| number.unsigned_abs() < 10u128.pow(precision))
            }
            Self::Date => Some(Date::read(text)?.0.days().into()),
            Self::Timestamp { .. } => utc_micros(text),
            _ => text.parse().ok(),
        }
    }

    /// Completes "… holds", for a value that has no number.
    pub fn misfit(self) -> &'static str {
        match self {
            Self::Decimal { .. } => "NaN or a number with too many digits",
            Self::Date | Self::Timestamp { .. } => "infinity or a year past 294246",
            _ => "a value of another type",
        }
    }
}

/// Postgres prints UTC here, but a mask may give any offset.
fn utc_micros(timestamp: &str) -> Option<i128> {
    let (date, time) = Date::read(timestamp)?;
    let (clock, offset) = time.find(['+', '-']).map_or((time, "+00"), |sign| time.split_at(sign));
    let micros = clock_micros(clock.trim_start())?.checked_sub(clock_micros(offset)?)?;
    Some(i128::from(date.days()) * i128::from(DAY_MICROS) + i128::from(micros))
}

/// Also reads `money`, which has a `$` and commas.
fn unscaled(text: &str, scale: usize) -> Option<i128> {
    let unsigned = text.trim_start_matches(['-', '$']);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let padding = scale.checked_sub(fraction.trim_end_matches('0').len())?;
    let digits = whole.chars().filter(|c| *c != ',').chain(fraction.trim_end_matches('0').chars());
    let number = (digits.chain(std::iter::repeat_n('0', padding)))
        .try_fold(0i128, |number, digit| number.checked_mul(10)?.checked_add(digit.to_digit(10)?.into()))?;
    Some(if text.starts_with('-') { -number } else { number })
}

/// From Postgres's `\x` form.
pub fn bytes(text: &str) -> Option<Vec<u8>> {
    let digit = |byte: u8| char::from(byte).to_digit(16).map(|digit| digit as u8);
    let (pairs, []) = text.strip_prefix("\\x")?.as_bytes().as_chunks() else { return None };
    pairs.iter().map(|&[high, low]| Some(digit(high)? << 4 | digit(low)?)).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn what_has_no_exact_number_gets_none() {
        let price = Scalar::Decimal { precision: 4, scale: 2 };
        let unfit = [
            (price, "NaN"),
            (price, "1.234"),
            (price, "100.00"),
            (Scalar::Date, "infinity"),
            (Scalar::Timestamp { utc: true }, "-infinity"),
        ];
        for (scalar, text) in unfit {
            assert_eq!(scalar.number(text), None, "{text}");
        }
    }

    proptest! {
        #![proptest_config(walmask_core::seeded())]

        #[test]
        fn a_decimal_keeps_every_digit(number in -(10i128.pow(38) - 1)..10i128.pow(38), scale in 1u32..38) {
            let digits = format!("{:039}", number.unsigned_abs());
            let (whole, fraction) = digits.split_at(digits.len() - scale as usize);
            let text = format!("{}{whole}.{fraction}", if number < 0 { "-" } else { "" });
            let scalar = Scalar::Decimal { precision: 38, scale };
            prop_assert_eq!(scalar.number(&text), Some(number));
        }
    }
}
