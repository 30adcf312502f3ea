//! The proleptic Gregorian calendar over Postgres's range, which is wider than that of the date crates.

use std::fmt::{self, Write};

/// The calendar repeats every 400 years.
const DAYS_IN_ERA: i64 = 146_097;
/// From 1 March of year 0 to 1970. Counting years from March puts the leap day last.
const DAYS_TO_EPOCH: i64 = 719_468;

#[derive(Clone, Copy)]
pub struct Date {
    /// 1 BC is year 0.
    pub year: i64,
    pub month: i64,
    pub day: i64,
}

impl Date {
    /// Reads an ISO date, and gives what stands between it and any ` BC`.
    pub fn read(text: &str) -> Option<(Self, &str)> {
        let moment = text.strip_suffix(" BC").unwrap_or(text);
        let (date, time) = moment.split_at(moment.find(' ').unwrap_or(moment.len()));
        let mut fields = date.splitn(3, '-').map(|field| field.parse::<u32>().ok().map(i64::from));
        let (year @ 1.., month @ 1..=12, day @ 1..=31) = (fields.next()??, fields.next()??, fields.next()??)
        else {
            return None;
        };
        Some((Self { year: if moment.len() < text.len() { 1 - year } else { year }, month, day }, time))
    }

    pub fn write(self, time: impl fmt::Display, out: &mut String) -> fmt::Result {
        let (year, era) = if self.year > 0 { (self.year, "") } else { (1 - self.year, " BC") };
        write!(out, "{year:04}-{:02}-{:02}{time}{era}", self.month, self.day)
    }

    /// Days since 1970.
    pub const fn days(self) -> i64 {
        let year = if self.month > 2 { self.year } else { self.year - 1 };
        let day_of_year = (153 * ((self.month + 9) % 12) + 2) / 5 + self.day - 1;
        year.div_euclid(400) * DAYS_IN_ERA + days_before(year.rem_euclid(400)) + day_of_year - DAYS_TO_EPOCH
    }

    pub fn from_days(days: i64) -> Self {
        let days = days + DAYS_TO_EPOCH;
        let (era, day_of_era) = (days.div_euclid(DAYS_IN_ERA), days.rem_euclid(DAYS_IN_ERA));
        let estimate = day_of_era / 365;
        let year_of_era = estimate - i64::from(days_before(estimate) > day_of_era);
        let day_of_year = day_of_era - days_before(year_of_era);
        let months_since_march = (5 * day_of_year + 2) / 153;
        let month = (months_since_march + 2) % 12 + 1;
        Self {
            year: era * 400 + year_of_era + i64::from(month <= 2),
            month,
            day: day_of_year - (153 * months_since_march + 2) / 5 + 1,
        }
    }
}

const fn days_before(year_of_era: i64) -> i64 {
    year_of_era * 365 + year_of_era / 4 - year_of_era / 100 + year_of_era / 400
}

#[cfg(test)]
mod tests {
    use walmask_sdk::ColumnType;

    use super::*;

    #[test]
    fn consecutive_days_are_distinct_valid_dates() {
        let column = ColumnType::named("date");
        for days in -DAYS_TO_EPOCH - DAYS_IN_ERA..-DAYS_TO_EPOCH + 800 {
            let mut text = String::new();
            Date::from_days(days).write("", &mut text).unwrap();
            assert!(column.accepts(&text), "{text}");
            assert_eq!(Date::read(&text).unwrap().0.days(), days);
        }
        assert_eq!(Date { year: 2000, month: 1, day: 1 }.days(), 10_957);
    }
}
