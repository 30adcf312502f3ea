use walmask_sdk::{Error, Kind, Mask, Result, Setup};

use super::{Decimal, NumberType};
use crate::columns::{declare_like, first_input};
use crate::dice::Seed;

const DEFAULT_PERCENT: f64 = 10.0;
/// Shares of a value are counted in billionths.
const SHARE_SCALE: i64 = 9;
const WHOLE: f64 = 1e9;

#[derive(Clone, Copy)]
struct Change {
    share: u32,
    largest_share: u32,
    grows: bool,
}

pub fn bind(setup: &mut Setup) -> Result<Mask> {
    let percent = setup.option("percent")?.unwrap_or(DEFAULT_PERCENT);
    if !(0.001..=100.0).contains(&percent) {
        return Err(Error::new("option `percent` is from 0.001 to 100"));
    }
    let largest_share = (percent * (WHOLE / 100.0)).round() as u32;
    let input = first_input(setup)?;
    let numbers = NumberType::required(&input)?;

    let mask = Seed::subject("noise", setup).mask_with(move |value, dice, scratch, out| {
        let share = 1 + dice.below(largest_share.into()) as u32;
        let change = Change { share, largest_share, grows: dice.below(2) == 1 };
        // A value that would outgrow its type shrinks instead.
        let mut changes = [change, Change { grows: false, ..change }].into_iter();
        if !changes.any(|change| change.write(value, numbers, scratch, out)) {
            numbers.write_unread(value, out);
        }
        Ok(())
    });
    declare_like(mask, &input, setup)
}

impl Change {
    /// Writes the changed value, and says whether it could.
    fn write(self, value: &str, numbers: NumberType, scratch: &mut [Decimal; 2], out: &mut String) -> bool {
        if matches!(numbers.kind, Kind::Real | Kind::Double) {
            let share = f64::from(self.share) / WHOLE;
            let factor = if self.grows { 1.0 + share } else { 1.0 - share };
            return value.parse().is_ok_and(|float: f64| numbers.write_float(float * factor, out));
        }
        let [number, step] = scratch;
        if !number.read(value) {
            return false;
        }
        number.rescale(numbers.scale.unwrap_or(number.scale()));
        let take = |step: &mut Decimal, share| {
            step.copy_from(number);
            step.multiply(share, SHARE_SCALE);
        };
        take(step, self.share);
        if step.is_zero() {
            // The share is lost in rounding. Move by one in the last place, if the limit allows that.
            take(step, self.largest_share);
            step.set_units(u64::from(!step.is_zero()));
        }
        number.step(step, self.grows);
        numbers.write(number, out)
    }
}
