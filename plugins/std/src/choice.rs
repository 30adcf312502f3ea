use serde_json::Value;
use walmask_sdk::{ColumnType, Error, Kind, Mask, Result, Setup};

use crate::columns::required;
use crate::constant::literal;
use crate::dice::Seed;

pub fn bind(setup: &mut Setup) -> Result<Mask> {
    let column = setup.output()?;
    let values = values(setup, &column)?;
    one_of(&required(setup, "values", values)?, &column, Seed::inputs("choice", setup))
}

/// The option `values`, which for an enum defaults to its labels.
pub fn values(setup: &mut Setup, column: &ColumnType) -> Result<Option<Vec<Value>>> {
    let labels = || column.labels.iter().map(|label| label.as_str().into()).collect();
    Ok(setup.option("values")?.or_else(|| (column.kind() == Kind::Enum).then(labels)))
}

pub fn one_of(values: &[Value], column: &ColumnType, seed: Seed) -> Result<Mask> {
    let values: Vec<_> =
        values.iter().map(|value| literal("values", value, column)).collect::<Result<_>>()?;
    let longest = values.iter().map(|value| value.chars().count() as u32).max();
    let longest = longest.ok_or_else(|| Error::new("option `values` needs at least one value"))?;
    let mask = seed.mask(move |_, dice, out| {
        out.push_str(dice.pick::<String>(&values));
        Ok(())
    });
    Ok(if column.kind() == Kind::Text { mask } else { mask.keeps_type() }.longest(longest))
}
