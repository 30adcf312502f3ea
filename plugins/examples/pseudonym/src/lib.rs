//! The plugin that `walmask demo` runs. After a change here, `make demo-plugin` refreshes the embedded copy.

use std::fmt::Write;

use walmask_sdk::{Definition, Mask, Result, Setup};

/// `Ada Lovelace` becomes `A. L.`
fn initials(setup: &mut Setup) -> Result<Mask> {
    setup.text_value()?;
    Ok(Mask::per_value(|name, _, out| {
        for (index, initial) in name.split_whitespace().filter_map(|word| word.chars().next()).enumerate() {
            write!(out, "{}{initial}.", if index == 0 { "" } else { " " })?;
        }
        Ok(())
    }))
}

/// A stable address at a reserved domain, made from the keyed digest of the original.
fn address(setup: &mut Setup) -> Result<Mask> {
    setup.text_value()?;
    let mask = Mask::per_value(|_, row, out| {
        let number = row.digest(0)[..10].iter().fold(0u128, |number, &byte| number << 8 | u128::from(byte));
        Ok(write!(out, "{number:020x}@example.com")?)
    });
    Ok(mask.longest(32).collision_free(true))
}

const MASKS: &[Definition] = &[
    Definition::new("initials", "The first letter of each word", initials),
    Definition::new("address", "A stable address at example.com", address),
];
walmask_sdk::export!(MASKS);
