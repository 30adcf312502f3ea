use walmask_sdk::{Error, Mask, Result, Setup};

use super::{Date, FIRST_DAY, MomentType};
use crate::columns::declare_like;

const MIDNIGHT: &str = " 00:00:00";

type Start = fn(Date) -> Date;

/// Each unit's name, its first day, and how many bytes of the time it keeps.
const UNITS: &[(&str, Start, usize)] = &[
    ("decade", |date| Date { year: date.year - date.year.rem_euclid(10), month: 1, day: 1 }, 0),
    ("year", |date| Date { month: 1, day: 1, ..date }, 0),
    ("quarter", |date| Date { month: date.month - (date.month - 1) % 3, day: 1, ..date }, 0),
    ("month", |date| Date { day: 1, ..date }, 0),
    // 1970 began three days after a Monday.
    ("week", |date| Date::from_days(date.days() - (date.days() + 3).rem_euclid(7)), 0),
    ("day", |date| date, 0),
    ("hour", |date| date, " 00".len()),
    ("minute", |date| date, " 00:00".len()),
    ("second", |date| date, MIDNIGHT.len()),
];

pub fn bind(setup: &mut Setup) -> Result<Mask> {
    let unit =
        setup.option::<String>("unit")?.map_or_else(|| "month".to_owned(), |unit| unit.to_ascii_lowercase());
    let Some(&(_, start, kept)) = UNITS.iter().find(|(name, ..)| *name == unit) else {
        let names: Vec<_> = UNITS.iter().map(|(name, ..)| *name).collect();
        return Err(Error::new(format!("option `unit` is one of `{}`", names.join("`, `"))));
    };
    let input = setup.value()?;
    let moments = MomentType::of(&input)?;
    if !moments.has_time && (unit == "day" || kept > 0) {
        return Err(Error::new(format!(
            "unit `{unit}` would leave a date as it is; use `week` or a longer one"
        )));
    }

    let mask = Mask::per_value(move |value, _, out| {
        moments.rewrite(value, out, |date, time, out| {
            let date = Date::from_days(start(date).days().max(FIRST_DAY));
            if time.is_empty() {
                return date.write("", out);
            }
            let zone = &time[time.find(['+', '-']).unwrap_or(time.len())..];
            date.write(format_args!("{}{}{zone}", &time[..kept], &MIDNIGHT[kept..]), out)
        })
    });
    declare_like(mask, &input, setup)
}
