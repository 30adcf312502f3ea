use walmask_sdk::{Digest, Error, Mask, Result, Setup};

const FULL_LENGTH: u32 = 64;
/// 80 bits: among a billion values, the chance of any collision is under one in a million.
const COLLISION_FREE_LENGTH: u32 = 20;

pub fn bind(setup: &mut Setup) -> Result<Mask> {
    setup.value()?;
    let length = setup.option("length")?.unwrap_or(FULL_LENGTH);
    if !(1..=FULL_LENGTH).contains(&length) {
        return Err(Error::new("option `length` counts hex digits, from 1 to 64"));
    }
    let mask = Mask::per_value(move |_, row, out| {
        out.push_str(str::from_utf8(&hex(&row.digest(0))[..length as usize]).unwrap_or_default());
        Ok(())
    });
    Ok(mask.longest(length).collision_free(length >= COLLISION_FREE_LENGTH))
}

/// Arithmetic, unlike a table, is compiled to vector instructions.
fn hex(digest: &Digest) -> [u8; FULL_LENGTH as usize] {
    let mut digits = [0; FULL_LENGTH as usize];
    for (pair, byte) in digits.as_chunks_mut().0.iter_mut().zip(digest) {
        *pair = (u16::from(byte >> 4) | u16::from(byte & 15) << 8).to_le_bytes();
    }
    digits.iter_mut().for_each(|digit| *digit += if *digit < 10 { b'0' } else { b'a' - 10 });
    digits
}
