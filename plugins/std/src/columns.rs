//! What masks share in dealing with column types.

use walmask_sdk::{ColumnType, Error, Kind, Mask, Result, Setup};

/// The value without the padding of `char(n)`, so that it masks as it would in `text`.
pub fn unpadded(value: &str, padded: bool) -> &str {
    if padded { value.trim_end_matches(' ') } else { value }
}

/// Cuts what was written from `start` on to at most `length` characters.
pub fn cut(out: &mut String, start: usize, length: Option<u32>) {
    let Some(length) = length.filter(|&length| out.len() - start > length as usize) else { return };
    if let Some((end, _)) = out[start..].char_indices().nth(length as usize) {
        out.truncate(start + end);
    }
}

/// The column of a mask that can only write text.
pub fn text_output(setup: &Setup) -> Result<ColumnType> {
    let column = setup.output()?;
    if column.kind() != Kind::Text {
        return Err(Error::new(format!("it writes text, not {column}; `hash` and `redact` take any type")));
    }
    Ok(column)
}

/// The first input of a mask whose further inputs name the subject that the value belongs to.
pub fn first_input(setup: &Setup) -> Result<ColumnType> {
    setup.inputs.first().cloned().ok_or_else(|| Error::new("it needs the value to mask first in `args`"))
}

/// Declares results that have the type and at most the length of `input`, which `args` may make another
/// type than the column's.
pub fn declare_like(mask: Mask, input: &ColumnType, setup: &Setup) -> Result<Mask> {
    Ok(match input.kind() {
        Kind::Text => mask.longest(input.length),
        _ if *input == setup.output()? => mask.keeps_type(),
        _ => mask,
    })
}

/// Refuses text that Postgres could not store.
pub fn refuse_nul(option: &str, text: &str) -> Result<()> {
    if text.contains('\0') {
        return Err(Error::new(format!("option `{option}` cannot hold NUL")));
    }
    Ok(())
}

/// Reads an option that has no default.
pub fn required<T>(setup: &Setup, name: &str, value: Option<T>) -> Result<T> {
    setup.refuse_unknown_options()?;
    value.ok_or_else(|| Error::new(format!("it needs the option `{name}`")))
}
