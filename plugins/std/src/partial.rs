use std::iter::repeat_n;

use walmask_sdk::{Error, Kind, Mask, Result, Setup};

const DEFAULT_KEEP_LAST: usize = 4;

pub fn bind(setup: &mut Setup) -> Result<Mask> {
    let input = setup.value()?;
    let keep_first: Option<u16> = setup.option("keep_first")?;
    let keep_last: Option<u16> = setup.option("keep_last")?;
    let fill: char = setup.option("fill")?.unwrap_or('*');
    if fill == '\0' {
        return Err(Error::new("option `fill` cannot be NUL"));
    }
    let first = keep_first.map_or(0, usize::from);
    let last = keep_last.map_or(if keep_first.is_some() { 0 } else { DEFAULT_KEEP_LAST }, usize::from);
    let padded = input.is_padded();

    let mask = Mask::per_value(move |value, _, out| {
        // Counting the padding of char(n) would let a short value through whole.
        let value = if padded { value.trim_end_matches(' ') } else { value };
        let length = value.chars().count();
        if length <= first + last {
            out.extend(repeat_n(fill, length));
        } else {
            out.extend(value.chars().take(first));
            out.extend(repeat_n(fill, length - first - last));
            out.extend(value.chars().skip(length - last));
        }
        Ok(())
    });
    Ok(mask.longest(input.length.filter(|_| input.kind() == Kind::Text)))
}
