//! The binary format of `COPY … FROM`, for the common types. It spares the target a quarter of its work, most of it in
//! parsing times.
//!
//! It takes only the form in which Postgres prints a value. For any other, the caller uses the text format.

use walmask_std::Date;

/// The signature, no flags and no extension. The trailer may be left out.
pub const HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const EPOCH_DAYS: i64 = Date { year: 2000, month: 1, day: 1 }.days();

#[derive(Clone, Copy)]
pub enum BinaryType {
    Text,
    Jsonb,
    Boolean,
    SmallInt,
    Integer,
    BigInt,
    Uuid,
    Date,
    /// With what follows the time.
    Timestamp(&'static str),
}

impl BinaryType {
    /// `name` is what `format_type` gives.
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "text" | "character varying" | "bpchar" | "json" => Self::Text,
            "jsonb" => Self::Jsonb,
            "boolean" => Self::Boolean,
            "smallint" => Self::SmallInt,
            "integer" => Self::Integer,
            "bigint" => Self::BigInt,
            "uuid" => Self::Uuid,
            "date" => Self::Date,
            "timestamp without time zone" => Self::Timestamp(""),
            "timestamp with time zone" => Self::Timestamp("+00"),
            _ => return None,
        })
    }

    /// Appends a field with its length.
    #[inline]
    pub fn write(self, value: Option<&str>, out: &mut Vec<u8>) -> Option<()> {
        let Some(text) = value else {
            write_null(out);
            return Some(());
        };
        let mut field = |parts: &[&[u8]]| {
            let length = i32::try_from(parts.iter().map(|part| part.len()).sum::<usize>()).ok()?;
            out.extend_from_slice(&length.to_be_bytes());
            parts.iter().for_each(|part| out.extend_from_slice(part));
            Some(())
        };
        match self {
            Self::Text => field(&[text.as_bytes()]),
            Self::Jsonb => field(&[&[1], text.as_bytes()]),
            Self::Boolean => field(&[&[["f", "t"].iter().position(|it| *it == text)? as u8]]),
            Self::SmallInt => field(&[&text.parse::<i16>().ok()?.to_be_bytes()]),
            Self::Integer => field(&[&text.parse::<i32>().ok()?.to_be_bytes()]),
            Self::BigInt => field(&[&text.parse::<i64>().ok()?.to_be_bytes()]),
            Self::Uuid => field(&[&uuid(text)?.to_be_bytes()]),
            Self::Date => field(&[&(days(text)? as i32).to_be_bytes()]),
            Self::Timestamp(zone) => field(&[&micros(text.strip_suffix(zone)?)?.to_be_bytes()]),
        }
    }
}

pub fn write_null(out: &mut Vec<u8>) {
    out.extend_from_slice(&(-1i32).to_be_bytes());
}

/// The numbers of a text that has exactly these counts of digits, with the separator between them.
fn numbers<const N: usize>(text: &str, lengths: [usize; N], separator: u8, radix: u32) -> Option<[i64; N]> {
    let (mut numbers, mut rest) = ([0; N], text.as_bytes());
    for (place, length) in lengths.into_iter().enumerate() {
        rest = if place == 0 { rest } else { rest.strip_prefix(&[separator])? };
        for &digit in rest.split_off(..length)? {
            numbers[place] =
                numbers[place] * i64::from(radix) + i64::from(char::from(digit).to_digit(radix)?);
        }
    }
    rest.is_empty().then_some(numbers)
}

fn uuid(text: &str) -> Option<u128> {
    const LENGTHS: [usize; 5] = [8, 4, 4, 4, 12];
    let groups = numbers(text, LENGTHS, b'-', 16)?.into_iter().zip(LENGTHS);
    Some(groups.fold(0, |uuid, (group, length)| uuid << (4 * length) | group as u128))
}

/// Since 2000.
fn days(text: &str) -> Option<i64> {
    let [year @ 1..=9999, month @ 1..=12, day @ 1..=31] = numbers(text, [4, 2, 2], b'-', 10)? else {
        return None;
    };
    let days = Date { year, month, day }.days();
    (day <= 28 || Date::from_days(days).month == month).then_some(days - EPOCH_DAYS)
}

/// Since 2000.
fn micros(text: &str) -> Option<i64> {
    let (date, time) = text.split_once(' ')?;
    let (clock, fraction) = time.split_once('.').unwrap_or((time, "0"));
    let [hour @ 0..=23, minute @ 0..=59, second @ 0..=59] = numbers(clock, [2, 2, 2], b':', 10)? else {
        return None;
    };
    let missing = 6usize.checked_sub(fraction.len()).filter(|_| !fraction.is_empty())?;
    let [fraction] = numbers(fraction, [fraction.len()], b'.', 10)?;
    Some(
        (((days(date)? * 24 + hour) * 60 + minute) * 60 + second) * 1_000_000
            + fraction * 10i64.pow(missing as u32),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_postgres_might_read_otherwise_or_refuse_is_left_to_it() {
        let texts: [(_, &[_]); 5] = [
            ("smallint", &["32768", " 1", "1.0", ""]),
            ("boolean", &["true", ""]),
            ("uuid", &["a0eebc999c0b4ef8bb6d6bb9bd380a11", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a1é"]),
            (
                "date",
                &[
                    "2023-02-29",
                    "2024-04-31",
                    "2024-01-99",
                    "0000-01-01",
                    "2024-1-1",
                    "0044-03-15 BC",
                    "infinity",
                ],
            ),
            (
                "timestamp with time zone",
                &[
                    "2024-01-01 00:00:00",
                    "2024-01-01 00:00:00+05",
                    "2024-01-01 24:00:00+00",
                    "2024-01-01 00:00:00.1234567+00",
                ],
            ),
        ];
        for (name, texts) in texts {
            for text in texts {
                assert!(
                    BinaryType::named(name).unwrap().write(Some(text), &mut Vec::new()).is_none(),
                    "{text}"
                );
            }
        }
        assert_eq!(micros("1999-12-31 23:59:59.5"), Some(-500_000));
    }
}
