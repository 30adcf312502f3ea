//! Recognises values as Postgres prints them.

use std::net::IpAddr;

use crate::{ColumnType, Kind};

impl ColumnType {
    /// Whether `text` is a value of this type in the form that Postgres prints, with ISO dates.
    ///
    /// The length of text is not held against it, and any text passes for a type that is not known here.
    pub fn accepts(&self, text: &str) -> bool {
        match self.kind() {
            Kind::Boolean => matches!(text, "t" | "f"),
            Kind::SmallInt => is_decimal(text) && text.parse::<i16>().is_ok(),
            Kind::Integer => is_decimal(text) && text.parse::<i32>().is_ok(),
            Kind::BigInt => is_decimal(text) && text.parse::<i64>().is_ok(),
            Kind::Real => is_not_finite(text) || is_float(text) && text.parse().is_ok_and(f32::is_finite),
            Kind::Double => is_not_finite(text) || is_float(text) && text.parse().is_ok_and(f64::is_finite),
            Kind::Numeric => self.accepts_numeric(text),
            Kind::Bytea => text.strip_prefix("\\x").is_some_and(|hex| hex.len() % 2 == 0 && is_hex(hex)),
            Kind::Date => is_moment(text, |date, time| is_date(date, text) && time.is_none()),
            Kind::Timestamp => is_moment(text, |date, time| is_date(date, text) && time.is_some_and(is_time)),
            Kind::TimestampTz => {
                is_moment(text, |date, time| is_date(date, text) && time.is_some_and(is_zoned_time))
            }
            Kind::Time => is_time(text),
            Kind::TimeTz => is_zoned_time(text),
            Kind::Uuid => text
                .split('-')
                .map(|group| is_hex(group).then_some(group.len()))
                .eq([8, 4, 4, 4, 12].map(Some)),
            Kind::Json => serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok(),
            Kind::Inet | Kind::Cidr => is_network(text),
            Kind::Enum => self.labels.iter().any(|label| label == text),
            Kind::Money | Kind::Text | Kind::Interval | Kind::Other => true,
        }
    }

    fn accepts_numeric(&self, text: &str) -> bool {
        let Some(precision) = self.precision else { return is_not_finite(text) || is_decimal(text) };
        let whole = text.trim_start_matches(['-', '0']).split('.').next().unwrap_or_default();
        let room = (i64::from(precision) - i64::from(self.scale.unwrap_or(0))).max(0);
        text == "NaN" || is_decimal(text) && whole.len() as i64 <= room
    }
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn is_not_finite(text: &str) -> bool {
    matches!(text, "NaN" | "Infinity" | "-Infinity")
}

fn is_decimal(text: &str) -> bool {
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, "0"));
    is_digits(whole) && (whole == "0" || !whole.starts_with('0')) && is_digits(fraction)
}

fn is_float(text: &str) -> bool {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    is_decimal(mantissa) && is_digits(exponent.strip_prefix(['+', '-']).unwrap_or(exponent))
}

fn is_moment(text: &str, check: impl Fn(&str, Option<&str>) -> bool) -> bool {
    let moment = text.strip_suffix(" BC").unwrap_or(text);
    matches!(text, "infinity" | "-infinity")
        || moment.split_once(' ').map_or_else(|| check(moment, None), |(date, time)| check(date, Some(time)))
}

/// The three numbers of `2024-02-29` or `23:59:59`.
fn triple(text: &str, separator: char, first_width: usize) -> Option<[u32; 3]> {
    let mut fields = text.split(separator);
    let mut next = |fits: &dyn Fn(usize) -> bool| {
        fields.next().filter(|field| is_digits(field) && fits(field.len()))?.parse().ok()
    };
    let numbers =
        [next(&|width| width >= first_width)?, next(&|width| width == 2)?, next(&|width| width == 2)?];
    fields.next().is_none().then_some(numbers)
}

fn is_date(date: &str, whole_text: &str) -> bool {
    let Some([year @ 1..=5_874_897, month @ 1..=12, day @ 1..=31]) = triple(date, '-', 4) else {
        return false;
    };
    // There is no year 0, so 1 BC is the leap year.
    let cycle = if whole_text.ends_with(" BC") { year - 1 } else { year };
    let leap = cycle % 4 == 0 && (cycle % 100 != 0 || cycle % 400 == 0);
    day <= match month {
        2 => 28 + u32::from(leap),
        4 | 6 | 9 | 11 => 30,
        _ => 31,
    }
}

fn is_time(text: &str) -> bool {
    let (clock, fraction) = text.split_once('.').unwrap_or((text, "0"));
    text == "24:00:00" || is_digits(fraction) && matches!(triple(clock, ':', 2), Some([0..24, 0..60, 0..60]))
}

fn is_zoned_time(text: &str) -> bool {
    text.split_once(['+', '-']).is_some_and(|(time, zone)| {
        is_time(time) && zone.split(':').all(|part| part.len() == 2 && is_digits(part))
    })
}

fn is_network(text: &str) -> bool {
    let (address, prefix) = text.split_once('/').unwrap_or((text, "0"));
    let (Ok(address), Ok(prefix)) = (address.parse::<IpAddr>(), prefix.parse::<u8>()) else { return false };
    prefix <= if address.is_ipv4() { 32 } else { 128 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_type_takes_its_own_values_only() {
        let cases: [(&str, &[&str], &[&str]); 10] = [
            ("bool", &["t", "f"], &["true", ""]),
            ("int2", &["0", "-32768"], &["32768", "+1", "01", "1.0", ""]),
            ("float4", &["-0", "1.5e+10", "NaN"], &["1e99", "inf", ".5"]),
            ("numeric", &["12.50", "-Infinity"], &["1e3", "1."]),
            ("date", &["2024-02-29", "0001-02-29 BC", "infinity"], &["2023-02-29", "0000-01-01", "24-01-01"]),
            ("timestamptz", &["294276-12-31 23:59:59.5+05:30"], &["2024-01-01 00:00:00", "2024-01-01"]),
            ("time", &["24:00:00", "01:02:03.4"], &["24:00:01", "1:02:03"]),
            ("uuid", &["0b9f2f3e-5c1d-4a56-9d0e-1f2a3b4c5d6e"], &["0b9f2f3e5c1d4a569d0e1f2a3b4c5d6e"]),
            ("jsonb", &["{\"a\": [1e999]}"], &["{", "1 2"]),
            ("inet", &["192.0.2.9/24", "::1"], &["192.0.2.9/33", "host"]),
        ];
        for (name, good, bad) in cases {
            let column = ColumnType::named(name);
            good.iter().for_each(|text| assert!(column.accepts(text), "{name} {text}"));
            bad.iter().for_each(|text| assert!(!column.accepts(text), "{name} {text}"));
        }
    }

    #[test]
    fn a_numeric_must_fit_its_precision() {
        let price = ColumnType { precision: Some(4), scale: Some(2), ..ColumnType::named("numeric") };
        assert!(price.accepts("-99.99") && !price.accepts("100.00") && !price.accepts("Infinity"));
    }
}
