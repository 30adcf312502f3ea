//! Uses every type and import of the plugin interface, through the SDK's first functions alone.
//!
//! `tests/fixtures/plugin-*` hold builds of it, and `benches/plugins.py` times `echo`.

use std::fmt::Write;

use walmask_sdk::{Definition, Mask, Member, Result, Setup};

fn hex(bytes: &[u8], out: &mut String) -> Result<()> {
    Ok(bytes.iter().try_for_each(|byte| write!(out, "{byte:02x}"))?)
}

fn digest(setup: &mut Setup) -> Result<Mask> {
    let bytes: u8 = setup.option("bytes")?.unwrap_or(32);
    let mask = Mask::per_value(move |_, row, out| hex(&row.digest(0)[..bytes.into()], out));
    Ok(mask.longest(2 * u32::from(bytes)).version("2").collision_free(bytes >= 10))
}

fn permute(_: &mut Setup) -> Result<Mask> {
    let mask = Mask::per_value(|value, row, out| {
        let value = value.parse::<i64>().unwrap_or_default().unsigned_abs().into();
        let mut members = [Member { value, size: 1 << 64, tweak: 7 }];
        row.key().permute_all(&mut members)?;
        Ok(write!(out, "{}", members[0].value as i64)?)
    });
    Ok(mask.keeps_type())
}

fn random(_: &mut Setup) -> Result<Mask> {
    Ok(Mask::per_value(|_, row, out| hex(&row.key().random(16)?, out)).not_deterministic())
}

fn types(setup: &mut Setup) -> Result<Mask> {
    let types: Vec<_> = setup.inputs.iter().map(|input| input.to_string() + &input.labels.concat()).collect();
    Ok(Mask::per_value(move |_, _, out| Ok(out.write_str(&types.join(" "))?)))
}

fn echo(_: &mut Setup) -> Result<Mask> {
    let mask = Mask::per_row(3, |row, outputs| {
        outputs.iter_mut().enumerate().for_each(|(index, output)| output.push(row.input(index)));
        Ok(())
    });
    Ok(mask.nullable())
}

const MASKS: &[Definition] = &[
    Definition::new("digest", "The keyed digest in hex", digest),
    Definition::new("permute", "Another bigint", permute),
    Definition::new("random", "Random hex digits", random),
    Definition::new("types", "The types of the inputs", types),
    Definition::new("echo", "Copies three columns, row by row", echo).with_outputs(3),
];
walmask_sdk::export!(MASKS);
