use std::ops::RangeInclusive;

use walmask_sdk::{Error, Mask, Result, Setup};

use super::{Date, MomentType};
use crate::columns::{declare_like, first_input};
use crate::dice::Seed;

const DEFAULT_DAYS: i64 = 30;
const MOST_DAYS: i64 = 365_000;
/// Many programs read no other years, and their first and last days are common stand-ins for "never".
const FOUR_DIGIT_YEARS: RangeInclusive<i64> =
    Date { year: 1, month: 1, day: 1 }.days()..=Date { year: 9999, month: 12, day: 31 }.days();

pub fn bind(setup: &mut Setup) -> Result<Mask> {
    let days = setup.option("days")?.unwrap_or(DEFAULT_DAYS);
    if !(1..=MOST_DAYS).contains(&days) {
        return Err(Error::new(format!("option `days` is from 1 to {MOST_DAYS}")));
    }
    let input = first_input(setup)?;
    let moments = MomentType::of(&input)?;

    let mask = Seed::subject("date_shift", setup).mask(move |value, dice, out| {
        let shift = (1 + dice.below(days.unsigned_abs()) as i64) * dice.pick(&[-1, 1]);
        moments.rewrite(value, out, |date, time, out| {
            let day = date.days();
            let range = if FOUR_DIGIT_YEARS.contains(&day) { &FOUR_DIGIT_YEARS } else { &moments.days };
            let shifted = if range.contains(&(day + shift)) { day + shift } else { day - shift };
            Date::from_days(shifted).write(time, out)
        })
    });
    declare_like(mask, &input, setup)
}
