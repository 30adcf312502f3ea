//! Masks the elements of arrays and the targets of JSON paths, and puts the results back in their places.

use std::sync::Arc;

use super::binding::{Binding, Fault};
use super::guarantee::Guarantor;
use super::rows::Rows;
use super::step::Setback;
use crate::event::array::{self, Token};
use crate::event::{Cell, Column, is_json_number};
use crate::policy::Step;
use crate::policy::json_path::{JsonScalar, MAX_DEPTH, find_leaves};

/// As many digits as every JSON reader holds exactly.
const DERIVED_DIGITS: usize = 15;

/// A mask bound to each JSON type that it takes: string, number and boolean.
pub struct JsonBindings([Option<Arc<Binding>>; 3]);

impl JsonBindings {
    pub fn new(
        string: Option<Arc<Binding>>,
        number: Option<Arc<Binding>>,
        boolean: Option<Arc<Binding>>,
    ) -> Self {
        let (string, number) = (string.clone().or_else(|| number.clone()), number.or(string));
        Self([string, number, boolean.filter(|binding| binding.keeps_type())])
    }

    pub fn any(&self) -> Option<Arc<Binding>> {
        self.0.iter().flatten().next().cloned()
    }
}

/// Values to mask, and the image that each came from.
#[derive(Default)]
pub struct Values {
    pub cells: Column,
    pub images: Vec<usize>,
    /// Tells apart the calls for one document's strings, numbers and booleans.
    pub json_type: usize,
}

impl Values {
    fn push(&mut self, cell: Cell<'_>, image: usize) {
        self.cells.push(cell);
        self.images.push(image);
    }

    pub fn select(&self, chosen: &[usize]) -> Self {
        let mut selected = Self { json_type: self.json_type, ..Self::default() };
        chosen.iter().for_each(|&index| selected.push(self.cells.get(index), self.images[index]));
        selected
    }

    fn iter(&self) -> impl Iterator<Item = (Cell<'_>, usize)> {
        self.images.iter().enumerate().map(|(index, &image)| (self.cells.get(index), image))
    }
}

pub struct Nested<'a> {
    pub step: &'a Step,
    pub rows: &'a Rows<'a>,
    /// The column that is taken apart.
    pub own: usize,
    pub binding: &'a Binding,
    pub json: Option<&'a JsonBindings>,
    pub guarantor: Option<&'a Guarantor>,
}

impl Nested<'_> {
    /// The results of `values`, a column for each output.
    pub fn call(&self, binding: &Binding, values: &Values) -> Result<Vec<Column>, Setback> {
        match self.guarantor {
            Some(guarantor) => guarantor.apply(self, binding, values),
            None => Ok(self.draw(binding, values)?),
        }
    }

    /// Calls a mask with `values` for its own column, and with its other inputs as their rows have them.
    pub fn draw(&self, binding: &Binding, values: &Values) -> Result<Vec<Column>, Fault> {
        let gather = |input: &Option<usize>| {
            let cell = |&image| input.map_or(Cell::Null, |column| self.rows.current(column).get(image));
            (*input != Some(self.own)).then(|| values.images.iter().map(cell).collect())
        };
        let gathered: Vec<Option<Column>> = self.step.inputs.iter().map(gather).collect();
        let inputs: Vec<_> =
            gathered.iter().map(|input| input.as_ref().unwrap_or(&values.cells).view()).collect();
        binding.apply(values.images.len(), &inputs)
    }

    fn call_for_one(&self, binding: &Binding, values: &Values) -> Result<Column, Setback> {
        Ok(self.call(binding, values)?.pop().unwrap_or_default())
    }

    pub fn mask_scalars(&self, values: &Values) -> Result<Column, Setback> {
        match self.json {
            Some(bindings) => self.mask_documents(values, bindings),
            None => self.call_for_one(self.binding, values),
        }
    }

    pub fn mask_arrays(&self, arrays: &Values, delimiter: u8) -> Result<Column, Setback> {
        let malformed = |_| Fault::from("a value is not an array");
        let mask_nulls = self.step.rule.mask_nulls;
        let mut elements = Values::default();
        for (text, image) in arrays.iter().filter_map(|(cell, image)| Some((cell.text()?, image))) {
            let collect = |token| match token {
                Token::Element(element) => elements.push(Cell::Text(&element), image),
                Token::Null if mask_nulls => elements.push(Cell::Null, image),
                _ => {}
            };
            array::scan(text, delimiter, collect).map_err(malformed)?;
        }

        let results = self.mask_scalars(&elements)?;
        let mut next = 0;
        rewrite(arrays, |text, out| {
            let splice = |mut token| {
                if matches!(token, Token::Element(_)) || matches!(token, Token::Null) && mask_nulls {
                    token =
                        results.get(next).text().map_or(Token::Null, |result| Token::Element(result.into()));
                    next += 1;
                }
                array::write(&token, delimiter, out);
            };
            array::scan(text, delimiter, splice).map_err(malformed)
        })
    }

    fn mask_documents(&self, documents: &Values, bindings: &JsonBindings) -> Result<Column, Setback> {
        let mut by_type = [0, 1, 2].map(|json_type| Values { json_type, ..Values::default() });
        let mut targets = Vec::new();
        for (text, image) in documents.iter().filter_map(|(cell, image)| Some((cell.text()?, image))) {
            let leaves = find_leaves(text, &self.step.rule.paths).map_err(|_| {
                Fault(format!("a value is not JSON, or is nested deeper than {MAX_DEPTH} levels"))
            })?;
            for leaf in &leaves {
                let text = match &leaf.value {
                    JsonScalar::String(text) => text,
                    JsonScalar::Number(number) => *number,
                    JsonScalar::Boolean(flag) => {
                        if *flag {
                            "t"
                        } else {
                            "f"
                        }
                    }
                };
                by_type[type_index(&leaf.value)].push(Cell::Text(text), image);
            }
            targets.push(leaves);
        }

        let mut results: [Option<Column>; 3] = Default::default();
        for ((result, binding), values) in results.iter_mut().zip(&bindings.0).zip(&by_type) {
            *result = binding.as_ref().map(|binding| self.call_for_one(binding, values)).transpose()?;
        }
        let mut next = [0; 3];
        let mut targets = targets.into_iter();
        rewrite(documents, |text, out| {
            let mut copied = 0;
            for leaf in targets.next().unwrap_or_default() {
                let index = type_index(&leaf.value);
                // A type that the mask does not take becomes "", 0 or false.
                let result =
                    results[index].as_ref().map_or(Some(""), |results| results.get(next[index]).text());
                next[index] += 1;
                out.push_str(&text[copied..leaf.range.start]);
                write_like(&leaf.value, result, out);
                copied = leaf.range.end;
            }
            out.push_str(&text[copied..]);
            Ok(())
        })
    }
}

fn type_index(value: &JsonScalar<'_>) -> usize {
    match value {
        JsonScalar::String(_) => 0,
        JsonScalar::Number(_) => 1,
        JsonScalar::Boolean(_) => 2,
    }
}

/// Writes a result in the JSON type of the value that it replaces.
fn write_like(original: &JsonScalar<'_>, result: Option<&str>, out: &mut String) {
    let Some(result) = result else { return out.push_str("null") };
    match original {
        JsonScalar::String(_) => out.push_str(&serde_json::Value::from(result).to_string()),
        JsonScalar::Boolean(_) => out.push_str(if result == "t" { "true" } else { "false" }),
        JsonScalar::Number(_) if is_json_number(result) => out.push_str(result),
        JsonScalar::Number(_) => {
            let digits = result.chars().filter(char::is_ascii_digit).skip_while(|&digit| digit == '0');
            let start = out.len();
            out.extend(digits.take(DERIVED_DIGITS));
            if out.len() == start {
                out.push('0');
            }
        }
    }
}

/// Replaces each value that has text with what `write` makes of it.
fn rewrite(
    values: &Values,
    mut write: impl FnMut(&str, &mut String) -> Result<(), Fault>,
) -> Result<Column, Setback> {
    let mut rewritten = Column::default();
    let mut out = String::new();
    for (cell, _) in values.iter() {
        let Cell::Text(text) = cell else {
            rewritten.push(cell);
            continue;
        };
        out.clear();
        write(text, &mut out)?;
        rewritten.push(Cell::Text(&out));
    }
    Ok(rewritten)
}
