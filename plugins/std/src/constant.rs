//! `constant` and `null`, and the reading of values that are given as options.

use serde_json::Value;
use walmask_sdk::{Column, ColumnType, Error, Kind, Mask, Result, Setup};

use crate::columns::{refuse_nul, required};
use crate::number::NumberType;
use crate::permuted::ip::is_network;
use crate::redact::zero;

pub fn bind(setup: &mut Setup) -> Result<Mask> {
    let value: Option<Value> = setup.option("value")?;
    let must_fit = setup.option("must_fit")?.unwrap_or(false);
    let column = setup.output()?;
    let value = literal("value", &required(setup, "value", value)?, &column)?;
    let length = value.chars().count();
    if must_fit && column.length.is_some_and(|room| length > room as usize) {
        return Err(Error::new(format!("option `value` has {length} characters, and does not fit {column}")));
    }
    let mask = fixed(value);
    Ok(if column.kind() == Kind::Text { mask } else { mask.keeps_type() })
}

pub fn bind_null(_: &mut Setup) -> Result<Mask> {
    Ok(repeating(None).keeps_type().nullable().longest(0))
}

pub fn fixed(value: String) -> Mask {
    let length = u32::try_from(value.chars().count()).ok();
    repeating(Some(value)).longest(length)
}

fn repeating(value: Option<String>) -> Mask {
    Mask::per_batch(1, move |rows, _, _, outputs| {
        outputs[0] = Column::repeated(value.as_deref(), rows);
        Ok(())
    })
}

/// An option's value as Postgres would print it in this column.
pub fn literal(option: &str, value: &Value, column: &ColumnType) -> Result<String> {
    let text = match value {
        Value::String(text) => text.clone(),
        Value::Number(_) | Value::Bool(_) => value.to_string(),
        _ if column.kind() == Kind::Json => value.to_string(),
        _ => return Err(Error::new(format!("option `{option}` takes text, numbers and booleans"))),
    };
    refuse_nul(option, &text)?;
    printed(text, column).filter(|text| column.accepts(text)).ok_or_else(|| {
        let example =
            zero(column).map(|zero| format!(", which is written like `{zero}`")).unwrap_or_default();
        Error::new(format!("option `{option}` does not fit {column}{example}"))
    })
}

fn printed(text: String, column: &ColumnType) -> Option<String> {
    if let Some(number) = NumberType::of(column) {
        return number.reprint(&text);
    }
    Some(match (column.kind(), text.as_str()) {
        (Kind::Boolean, "true") => "t".to_owned(),
        (Kind::Boolean, "false") => "f".to_owned(),
        (Kind::Uuid | Kind::Bytea, _) => text.to_ascii_lowercase(),
        (Kind::Cidr, _) if !is_network(&text) => return None,
        (Kind::Timestamp | Kind::TimestampTz, _) => {
            let text = text.replacen('T', " ", 1).replacen('Z', "+00", 1);
            let completions = ["", "+00", " 00:00:00", " 00:00:00+00"];
            completions.iter().map(|end| format!("{text}{end}")).find(|text| column.accepts(text))?
        }
        _ => text,
    })
}
