use walmask_sdk::{Mask, Result, Setup};

use super::number::Number;
use super::text::{separated_digits, write_in_layout};
use super::{Digits, Format};

/// The one area below 900 that is never issued, besides 000.
const UNUSED_AREA: u64 = 666;

pub fn bind(setup: &mut Setup) -> Result<Mask> {
    super::text_or_number(Ssn, Number, setup)
}

struct Ssn;

/// The area, group and serial of a number that could have been issued.
fn fields(value: &str) -> Option<[u64; 3]> {
    let (digits, 9) = separated_digits::<9>(value)? else { return None };
    let number = |digits: &[u8]| digits.iter().fold(0, |number, &digit| number * 10 + u64::from(digit));
    let fields = [&digits[..3], &digits[3..5], &digits[5..]].map(number);
    (matches!(fields, [1..900, 1..100, 1..10_000]) && fields[0] != UNUSED_AREA).then_some(fields)
}

impl Format for Ssn {
    type Form = ();

    fn read(&self, value: &str) -> Option<()> {
        fields(value).map(drop)
    }

    fn write(&self, (): (), value: &str, digits: &mut Digits, out: &mut String) {
        let Some([area, group, serial]) = fields(value) else { return };
        let area = digits.swap_within(area - u64::from(area > UNUSED_AREA), 1..899);
        let area = area + u64::from(area >= UNUSED_AREA);
        let group = digits.swap_within(group, 1..100);
        let mut number = (area * 100 + group) * 10_000 + digits.swap_within(serial, 1..10_000);
        let mut image = [0; 9];
        for digit in image.iter_mut().rev() {
            *digit = (number % 10) as u8;
            number /= 10;
        }
        write_in_layout(value, &image, out);
    }
}
