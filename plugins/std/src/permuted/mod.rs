//! Masks that map each value to another of the same layout, one to one.
//!
//! A [`Format`] walks over a value and hands each part that may vary to [`Digits::swap`]. It is run twice:
//! once to gather a batch's parts, which the host then permutes, and once to write the results.

pub mod card;
mod digits;
pub mod fpe;
pub mod iban;
pub mod ip;
mod number;
pub mod phone;
pub mod ssn;
mod text;
pub mod uuid;

use std::ops::Range;

use digits::{Digits, Permute};
use walmask_sdk::{ColumnType, Error, Key, Kind, Mask, Result, Setup};

use crate::columns::{declare_like, unpadded};
use crate::redact::zero;

trait Format: Send + Sync + 'static {
    /// What a result must have in common with its original, so that values of two forms cannot collide.
    type Form: Copy + PartialEq;

    /// `None` for a value that is not in this format.
    fn read(&self, value: &str) -> Option<Self::Form>;

    /// What it asks of `digits` must not depend on the answers, and must be the same for the result.
    fn write(&self, form: Self::Form, value: &str, digits: &mut Digits, out: &mut String);

    fn write_unread(&self, value: &str, digits: &mut Digits, out: &mut String) {
        text::hide(value, digits, out);
    }
}

/// A format on values of one type.
struct Permuter<F> {
    format: F,
    padded: bool,
    /// What an unreadable value becomes in a type that cannot hold any text.
    fallback: Option<String>,
}

impl<F: Format> Permuter<F> {
    fn new(format: F, input: &ColumnType) -> Self {
        Self { format, padded: input.is_padded(), fallback: zero(input).map(str::to_owned) }
    }

    /// Gives the results end to end, and where each one is.
    fn run(&self, values: &[&str], key: &Key, permute: Permute) -> Result<(String, Vec<Range<usize>>)> {
        let forms: Vec<_> = values.iter().map(|value| self.format.read(value)).collect();
        let mut results = String::new();
        let mut spans = vec![0..0; values.len()];
        let mut pending: Vec<_> = (0..values.len()).collect();
        let mut turn = String::new();
        let mut first_turn = true;
        // A result that has lost its original's form is permuted again (cycle walking). This ends, at the
        // latest when the cycle is back at the original.
        while !pending.is_empty() {
            let mut digits = Digits::default();
            let current = |row: usize, span| if first_turn { values[row] } else { &results[span] };
            for &row in &pending {
                self.write(forms[row], current(row, spans[row].clone()), &mut digits, &mut turn);
                turn.clear();
            }
            digits.permute(key, permute)?;
            for &row in &pending {
                let start = results.len() + turn.len();
                self.write(forms[row], current(row, spans[row].clone()), &mut digits, &mut turn);
                spans[row] = start..results.len() + turn.len();
            }
            results.push_str(&turn);
            pending.retain(|&row| {
                let fell_back = forms[row].is_none() && self.fallback.is_some();
                !fell_back && self.format.read(&results[spans[row].clone()]) != forms[row]
            });
            first_turn = false;
        }
        Ok((results, spans))
    }

    fn write(&self, form: Option<F::Form>, value: &str, digits: &mut Digits, out: &mut String) {
        match (form, &self.fallback) {
            (Some(form), _) => self.format.write(form, value, digits, out),
            (None, Some(fallback)) => out.push_str(fallback),
            (None, None) => self.format.write_unread(value, digits, out),
        }
        digits.end_value();
    }
}

fn mask(format: impl Format, setup: &Setup) -> Result<Mask> {
    let input = setup.value()?;
    let permuter = Permuter::new(format, &input);
    let mask = Mask::per_batch(1, move |rows, inputs, key, outputs| {
        let whole = |row| inputs.first().and_then(|input| input.get(row)).unwrap_or_default();
        let values: Vec<_> = (0..rows).map(|row| unpadded(whole(row), permuter.padded)).collect();
        let (results, spans) = permuter.run(&values, key, Permute::Forward)?;
        spans.into_iter().enumerate().try_for_each(|(row, span)| {
            outputs[0].push_with(|out| {
                out.push_str(&results[span]);
                out.push_str(&whole(row)[values[row].len()..]);
                Ok(())
            })
        })
    });
    declare_like(mask.collision_free(true), &input, setup)
}

/// For an identifier that is made of digits, and so is also kept in number columns.
fn text_or_number(text: impl Format, number: impl Format, setup: &Setup) -> Result<Mask> {
    let input = setup.value()?;
    if input.kind() == Kind::Text {
        mask(text, setup)
    } else if number::is_exact(&input)? {
        mask(number, setup)
    } else {
        Err(Error::new(format!("it takes text, integers and numeric, not {input}")))
    }
}
