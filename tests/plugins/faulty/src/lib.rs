//! Masks that give a value's length, until they meet one that starts with `poison`.
//!
//! With the option `cured = true` they never misbehave, which stands for a mended plugin.

use std::fmt::Write;
use std::hint::black_box;
use std::sync::atomic::{AtomicU32, Ordering};

use walmask_sdk::{Column, Definition, Error, Mask, Result, Setup};

const LONGEST: u32 = 8;
const MEBIBYTE: usize = 1 << 20;

type Fault = fn(&str, &mut String) -> Result<()>;

fn length_until_poisoned(setup: &mut Setup, fault: Fault) -> Result<Mask> {
    setup.text_value()?;
    let cured = setup.option("cured")?.unwrap_or(false);
    let mask = Mask::per_value(move |value, _, out| {
        if value.starts_with("poison") && !cured {
            fault(value, out)?;
        }
        Ok(write!(out, "{}", value.len())?)
    });
    Ok(mask.longest(LONGEST))
}

fn spin(_: &str, _: &mut String) -> Result<()> {
    loop {
        black_box(());
    }
}

/// Takes a fixed amount, so that a test can set the limit on either side of it.
fn allocate(_: &str, _: &mut String) -> Result<()> {
    black_box(Vec::<u8>::with_capacity(48 * MEBIBYTE));
    Ok(())
}

/// Writes how many inputs are not NULL, and their total length.
fn measure(setup: &mut Setup) -> Result<Mask> {
    let inputs = setup.inputs.len();
    Ok(Mask::per_row(2, move |row, outputs| {
        let values = || (0..inputs).filter_map(|input| row.input(input));
        outputs[0].push(Some(&values().count().to_string()));
        outputs[1].push(Some(&values().map(str::len).sum::<usize>().to_string()));
        Ok(())
    }))
}

fn count() -> u32 {
    static CALLS: AtomicU32 = AtomicU32::new(0);
    CALLS.fetch_add(1, Ordering::Relaxed)
}

fn leak(_: &mut Setup) -> Result<Mask> {
    Ok(Mask::per_batch(1, |rows, _, _, outputs| {
        std::mem::forget(black_box(Vec::<u8>::with_capacity(MEBIBYTE)));
        outputs[0] = Column::repeated(Some("ok"), rows);
        Ok(())
    }))
}

const MASKS: &[Definition] = &[
    Definition::new("fail", "Fails with an error that quotes the value", |setup| {
        length_until_poisoned(setup, |value, _| Err(Error::new(format!("cannot mask {value}"))))
    }),
    Definition::new("panic", "Panics with a message that quotes the value", |setup| {
        length_until_poisoned(setup, |value, _| panic!("cannot mask {value}"))
    }),
    Definition::new("overrun", "Gives the value back, which is longer than it declared", |setup| {
        length_until_poisoned(setup, |value, out| Ok(out.write_str(value)?))
    }),
    Definition::new("spin", "Never returns", |setup| length_until_poisoned(setup, spin)),
    Definition::new("allocate", "Takes 48 MiB", |setup| length_until_poisoned(setup, allocate)),
    Definition::new("leak", "Loses 1 MiB with each batch", leak),
    Definition::new("measure", "Has two outputs and no fault", measure).with_outputs(2),
    Definition::new("count", "Falsely claims to be deterministic", |setup| Mask::function(setup, count)),
    Definition::new("seeded", "Falsely claims to be random", |setup| {
        Ok(Mask::function(setup, count)?.not_deterministic())
    }),
    Definition::new("length", "Falsely claims to be collision-free", |setup| {
        Ok(Mask::function(setup, str::len)?.collision_free(true))
    }),
    Definition::new("trim", "Hides next to nothing", |setup| {
        Mask::function(setup, |value: &str| value.trim().to_owned())
    }),
];
walmask_sdk::export!(MASKS);
