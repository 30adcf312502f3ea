//! Masks of dates and timestamps.

pub mod calendar;
pub mod shift;
pub mod trunc;

use std::ops::RangeInclusive;

use calendar::Date;
use walmask_sdk::{ColumnType, Error, Kind, Result};

use crate::redact::zero;

/// The first day that Postgres has: 24 November 4714 BC.
const FIRST_DAY: i64 = Date { year: -4713, month: 11, day: 24 }.days();

/// `date`, `timestamp` or `timestamptz`.
struct MomentType {
    days: RangeInclusive<i64>,
    has_time: bool,
    epoch: String,
}

impl MomentType {
    fn of(column: &ColumnType) -> Result<Self> {
        let (year, has_time) = match column.kind() {
            Kind::Date => (5_874_897, false),
            Kind::Timestamp | Kind::TimestampTz => (294_276, true),
            _ => return Err(Error::new(format!("it takes date, timestamp and timestamptz, not {column}"))),
        };
        let last_day = Date { year, month: 12, day: 31 }.days();
        Ok(Self { days: FIRST_DAY..=last_day, has_time, epoch: zero(column).unwrap_or_default().to_owned() })
    }

    /// Hands `edit` the date and the rest, such as ` 10:30:00+00`. Infinity stays, and what is not a
    /// value of the type becomes the epoch.
    fn rewrite(
        &self,
        value: &str,
        out: &mut String,
        edit: impl FnOnce(Date, &str, &mut String) -> std::fmt::Result,
    ) -> Result<()> {
        let is_time = |time: &str| {
            if !self.has_time {
                return time.is_empty();
            }
            time.len() >= " 00:00:00".len()
                && time.bytes().all(|byte| byte.is_ascii_digit() || b" :.+-".contains(&byte))
        };
        match Date::read(value).filter(|(date, time)| self.days.contains(&date.days()) && is_time(time)) {
            Some((date, time)) => edit(date, time, out)?,
            None if matches!(value, "infinity" | "-infinity") => out.push_str(value),
            None => out.push_str(&self.epoch),
        }
        Ok(())
    }
}
