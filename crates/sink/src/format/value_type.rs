//! The types that a table's columns have in Parquet and in views. Spark, DuckDB and PyArrow all read them.

use serde::{Deserialize, Serialize};
use walmask_core::event::array::{self, Token};
use walmask_core::event::{Column, DataType};
use walmask_sdk::{ColumnType, Kind};

/// The most digits that 16 bytes hold. Few readers take more.
const MOST_DIGITS: u32 = 38;
/// The last year whose microseconds since 1970 all fit in 64 bits.
const LAST_YEAR: u32 = 294_246;

#[derive(Clone, Copy, PartialEq, Eq, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scalar {
    Boolean,
    Integer {
        bits: i8,
    },
    Float,
    Double,
    Decimal {
        precision: u32,
        scale: u32,
    },
    Date,
    Timestamp {
        utc: bool,
    },
    Bytes,
    Json,
    /// Also `uuid` and `time`, since Spark reads neither of Parquet's types for them.
    Text,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug, Serialize, Deserialize)]
pub struct ValueType {
    #[serde(rename = "type")]
    pub scalar: Scalar,
    /// For a list, the byte between its elements in Postgres's text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub array_delimiter: Option<u8>,
}

impl Scalar {
    pub const MONEY: Self = Self::Decimal { precision: 19, scale: 2 };

    fn of(column: &ColumnType) -> Self {
        match column.kind() {
            Kind::Boolean => Self::Boolean,
            Kind::SmallInt => Self::Integer { bits: 16 },
            Kind::Integer => Self::Integer { bits: 32 },
            Kind::BigInt => Self::Integer { bits: 64 },
            Kind::Real => Self::Float,
            Kind::Double => Self::Double,
            Kind::Money => Self::MONEY,
            Kind::Numeric => column.precision.zip(column.scale).and_then(decimal).unwrap_or(Self::Text),
            Kind::Date => Self::Date,
            Kind::Timestamp => Self::Timestamp { utc: false },
            Kind::TimestampTz => Self::Timestamp { utc: true },
            Kind::Bytea => Self::Bytes,
            Kind::Json => Self::Json,
            _ => Self::Text,
        }
    }

    #[inline]
    fn is_unfit(self, text: &str) -> bool {
        let is_far =
            || text.split('-').next().and_then(|it| it.parse().ok()).is_some_and(|it: u32| it > LAST_YEAR);
        match self {
            Self::Decimal { .. } => text == "NaN",
            Self::Date => text.ends_with('y'),
            Self::Timestamp { .. } => {
                text.as_bytes().get(4) != Some(&b'-') && (text.ends_with('y') || is_far())
            }
            _ => false,
        }
    }
}

/// Parquet has no scale that is negative or beyond the precision.
fn decimal((precision, scale): (u32, i32)) -> Option<Scalar> {
    let precision = if scale < 0 { precision + scale.unsigned_abs() } else { precision.max(scale as u32) };
    (precision <= MOST_DIGITS).then_some(Scalar::Decimal { precision, scale: scale.max(0) as u32 })
}

impl ValueType {
    pub const TEXT: Self = Self { scalar: Scalar::Text, array_delimiter: None };

    pub fn of(data_type: &DataType) -> Self {
        Self { scalar: Scalar::of(&data_type.scalar), array_delimiter: data_type.array_delimiter }
    }

    /// Whether Postgres's type has this value and this one does not: infinity, a far year, NaN or a nested array.
    pub fn is_unfit(self, text: &str) -> bool {
        let Some(delimiter) = self.array_delimiter else { return self.scalar.is_unfit(text) };
        let (mut opened, mut has_unfit) = (0, false);
        let _ = array::scan(text, delimiter, |token| match token {
            Token::Open => opened += 1,
            Token::Element(element) => has_unfit |= self.scalar.is_unfit(&element),
            _ => {}
        });
        has_unfit || opened > 1
    }

    pub fn can_be_unfit(self) -> bool {
        self.array_delimiter.is_some()
            || matches!(self.scalar, Scalar::Decimal { .. } | Scalar::Date | Scalar::Timestamp { .. })
    }

    /// Every batch is asked, so a search of the column's bytes first rules most of them out.
    pub fn has_unfit(self, column: &Column) -> bool {
        let view = column.view();
        let has = |part: &str| memchr::memmem::find(view.data.as_bytes(), part.as_bytes()).is_some();
        let may_have = match self.scalar {
            Scalar::Decimal { .. } => has("N"),
            Scalar::Date => has("y"),
            Scalar::Timestamp { .. } => has("y") || has("2942"),
            _ => false,
        };
        (may_have || self.array_delimiter.is_some() && has("{{"))
            && view.iter().flatten().any(|text| self.is_unfit(text))
    }
}

#[cfg(test)]
mod tests {
    use walmask_core::event::Cell;

    use super::*;

    #[test]
    fn only_what_a_type_lacks_is_unfit() {
        let (price, moment) = (Scalar::Decimal { precision: 4, scale: 2 }, Scalar::Timestamp { utc: true });
        for (scalar, array_delimiter, fit, unfit) in [
            (price, None, "1.00", "NaN"),
            (price, Some(b','), "{1.00,NULL}", "{1.00,NaN}"),
            (Scalar::Date, None, "5874897-12-31", "-infinity"),
            (moment, None, "2942-01-01 00:00:00+00 BC", "infinity"),
            (moment, None, "294246-12-31 23:59:59+00", "294247-01-01 00:00:00+00"),
            (moment, Some(b','), r#"{"2942-01-01 00:00:00+00"}"#, r#"{"294276-01-01 00:00:00+00"}"#),
            (Scalar::Text, Some(b','), r#"{"{{",infinity}"#, "[0:0][1:1]={{a}}"),
        ] {
            let has_unfit = |texts: &[&str]| {
                let column = texts.iter().map(|text| Cell::Text(text)).chain([Cell::Null]).collect();
                ValueType { scalar, array_delimiter }.has_unfit(&column)
            };
            assert!(!has_unfit(&[fit]) && has_unfit(&[fit, unfit]), "{unfit}");
        }
    }
}
