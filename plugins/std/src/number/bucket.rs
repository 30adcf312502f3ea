use serde_json::Number;
use walmask_sdk::{Error, Mask, Result, Setup};

use super::{Decimal, NumberType};
use crate::columns::declare_like;

const DEFAULT_WIDTH: u8 = 10;
const MOST_UNITS: u64 = 10_u64.pow(18) - 1;

/// `units` × 10^`-scale`.
#[derive(Clone, Copy)]
struct Width {
    units: u64,
    scale: i64,
}

pub fn bind(setup: &mut Setup) -> Result<Mask> {
    let width = setup.option::<Number>("width")?.unwrap_or_else(|| DEFAULT_WIDTH.into());
    let width = Width::read(&width.to_string()).ok_or_else(|| {
        Error::new("option `width` is a number above 0, with at most 18 significant digits")
    })?;
    let input = setup.value()?;
    let numbers = NumberType::required(&input)?;
    if numbers.scale.is_some_and(|scale| width.scale > scale) {
        return Err(Error::new(format!("option `width` has finer digits than {input} holds")));
    }
    if numbers.scale == Some(width.scale) && width.units == 1 {
        return Err(Error::new(format!("this `width` would leave every {input} as it is; use a larger one")));
    }

    let mask = Mask::per_batch(1, move |rows, inputs, _, outputs| {
        let mut scratch = Default::default();
        (0..rows).try_for_each(|row| {
            let value = inputs.first().and_then(|input| input.get(row)).unwrap_or_default();
            outputs[0].push_with(|out| {
                // The lowest bucket may start below the type's range, and then joins the next.
                if ![true, false].into_iter().any(|down| width.write(value, down, numbers, &mut scratch, out))
                {
                    numbers.write_unread(value, out);
                }
                Ok(())
            })
        })
    });
    declare_like(mask, &input, setup)
}

impl Width {
    fn read(text: &str) -> Option<Self> {
        let mut width = Decimal::default();
        if !width.read(text) || width.negative || width.is_zero() {
            return None;
        }
        width.rescale(width.least_scale());
        Some(Self { units: width.units().filter(|&units| units <= MOST_UNITS)?, scale: width.scale() })
    }

    /// Writes the value rounded down, or else towards zero, and says whether it could.
    fn write(
        self,
        value: &str,
        down: bool,
        numbers: NumberType,
        scratch: &mut [Decimal; 2],
        out: &mut String,
    ) -> bool {
        let [number, step] = scratch;
        if !number.read(value) {
            return false;
        }
        let has_finer_digits = number.least_scale() > self.scale;
        number.rescale(self.scale);
        let excess = number.remainder(self.units);
        let away_from_zero = down && number.negative && (excess > 0 || has_finer_digits);
        step.set_units(if away_from_zero { self.units - excess } else { excess });
        number.step(step, away_from_zero);
        numbers.write(number, out)
    }
}
