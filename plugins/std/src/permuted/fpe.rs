use walmask_sdk::{ColumnType, Error, Kind, Mask, Result, Setup};

use super::number::{self, Number};
use super::uuid::{Case, Uuid};
use super::{Digits, Format, text};

pub fn bind(setup: &mut Setup) -> Result<Mask> {
    super::mask(Fpe::on(&setup.value()?)?, setup)
}

/// Gives back the original of a value that `fpe` masked in a column of this type.
///
/// # Errors
/// If `fpe` does not take the type, or `masked` is not a value of it.
#[cfg(not(target_family = "wasm"))]
pub fn unmask_fpe(column: &ColumnType, key: &walmask_sdk::Key, masked: &str) -> Result<String> {
    let permuter = super::Permuter::new(Fpe::on(column)?, column);
    if !column.accepts(masked) {
        return Err(Error::new(format!("the text is not a value of {column}")));
    }
    let value = crate::columns::unpadded(masked, permuter.padded);
    let (results, spans) = permuter.run(&[value], key, super::Permute::Reverse)?;
    Ok(spans.into_iter().map(|span| &results[span]).chain([&masked[value.len()..]]).collect())
}

enum Fpe {
    Text,
    Uuid,
    Number,
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Number,
    /// Digits after a zero. The zero stays, or the result could be an integer's.
    ZeroPadded,
    Uuid(Case),
}

impl Fpe {
    fn on(column: &ColumnType) -> Result<Self> {
        match column.kind() {
            Kind::Text => Ok(Self::Text),
            Kind::Uuid => Ok(Self::Uuid),
            _ if number::is_exact(column)? => Ok(Self::Number),
            _ => Err(Error::new(format!("it takes text, integers, numeric and uuid, not {column}"))),
        }
    }
}

impl Format for Fpe {
    type Form = Form;

    fn read(&self, value: &str) -> Option<Form> {
        let unsigned = value.strip_prefix('-').unwrap_or(value);
        match self {
            Self::Number => Number.read(value).map(|()| Form::Number),
            // An id that is kept as text still joins its integer or uuid column.
            Self::Text if number::is_digits(unsigned) => {
                Some(if unsigned.starts_with('0') { Form::ZeroPadded } else { Form::Number })
            }
            Self::Text | Self::Uuid => Uuid::HYPHENATED.read(value).map(Form::Uuid),
        }
    }

    fn write(&self, form: Form, value: &str, digits: &mut Digits, out: &mut String) {
        match form {
            Form::Number => Number.write((), value, digits, out),
            Form::Uuid(case) => Uuid::HYPHENATED.write(case, value, digits, out),
            Form::ZeroPadded => {
                let (kept, rest) = value.split_at(if value.starts_with('-') { 2 } else { 1 });
                out.push_str(kept);
                text::write(rest, digits, out);
            }
        }
    }

    fn write_unread(&self, value: &str, digits: &mut Digits, out: &mut String) {
        text::write(value, digits, out);
    }
}
