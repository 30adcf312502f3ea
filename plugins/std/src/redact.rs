use walmask_sdk::{ColumnType, Kind, Mask, Result, Setup};

use crate::constant::fixed;

const MARKER: &str = "***MASKED***";

pub fn bind(setup: &mut Setup) -> Result<Mask> {
    let marker: Option<String> = setup.option("value")?;
    let column = setup.output()?;
    Ok(match zero(&column) {
        Some(zero) => fixed(zero.to_owned()).keeps_type(),
        None => fixed(marker.unwrap_or_else(|| MARKER.to_owned())),
    })
}

/// The value that says nothing, for a type that has one.
pub fn zero(column: &ColumnType) -> Option<&str> {
    Some(match column.kind() {
        kind if kind.is_number() => "0",
        Kind::Money => "$0.00",
        Kind::Boolean => "f",
        Kind::Date => "1970-01-01",
        Kind::Timestamp => "1970-01-01 00:00:00",
        Kind::TimestampTz => "1970-01-01 00:00:00+00",
        Kind::Time | Kind::Interval => "00:00:00",
        Kind::TimeTz => "00:00:00+00",
        Kind::Json => "{}",
        Kind::Uuid => "00000000-0000-0000-0000-000000000000",
        Kind::Inet => "0.0.0.0",
        Kind::Cidr => "0.0.0.0/32",
        Kind::Bytea => "\\x",
        Kind::Enum => column.labels.first()?,
        _ => return None,
    })
}
