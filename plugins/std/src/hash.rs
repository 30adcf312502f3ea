use walmask_sdk::{Error, Mask, Result, Setup};

const FULL_LENGTH: u32 = 64;
/// 80 bits: among a billion values, the chance of any collision is under one in a million.
const COLLISION_FREE_LENGTH: u32 = 20;
const HEX: &[u8; 16] = b"0123456789abcdef";

pub fn bind(setup: &mut Setup) -> Result<Mask> {
    setup.value()?;
    let length = setup.option("length")?.unwrap_or(FULL_LENGTH);
    if !(1..=FULL_LENGTH).contains(&length) {
        return Err(Error::new("option `length` counts hex digits, from 1 to 64"));
    }
    let mask = Mask::per_value(move |_, row, out| {
        let digits = row.digest(0).map(|byte| [HEX[usize::from(byte >> 4)], HEX[usize::from(byte & 15)]]);
        out.push_str(str::from_utf8(&digits.as_flattened()[..length as usize]).unwrap_or_default());
        Ok(())
    });
    Ok(mask.longest(length).collision_free(length >= COLLISION_FREE_LENGTH))
}
