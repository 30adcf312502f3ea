//! Made-up or typed rows, and what the edited rules make of them.

use serde::Serialize;
use walmask_core::event::{Batch, Cell, Change, Field, Table};
use walmask_engine::preflight::{Review, TableCoverage};
use walmask_mask::Masker;
use walmask_sdk::Kind;

use super::synthetic::{self, SampleRow};

const MOST_ROWS: usize = 20;
const LONGEST_VALUE: usize = 64 << 10;

#[derive(Serialize)]
pub struct Sample {
    /// `None` if the rules did not get as far as a review.
    coverage: Option<TableCoverage>,
    rows: Vec<TriedRow>,
}

#[derive(Serialize)]
struct TriedRow {
    input: SampleRow,
    /// `None` if the table's masks could not be bound.
    result: Option<RowResult>,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum RowResult {
    Delivered(SampleRow),
    /// By a `where`.
    Dropped,
    Failed(String),
}

/// A column that a typed row lacks is NULL.
pub fn of(table: &Table, review: Option<&Review>, typed: Option<Vec<SampleRow>>) -> Result<Sample, String> {
    let rows = typed.unwrap_or_else(|| synthetic::rows(table));
    let mut values = rows.iter().flat_map(SampleRow::values).flatten();
    if rows.len() > MOST_ROWS || values.any(|value| value.len() > LONGEST_VALUE) {
        return Err(format!("the playground takes up to {MOST_ROWS} rows, with values of up to 64 kB"));
    }
    let reviewed = review.and_then(|review| review.tables.iter().find(|it| it.oid == table.oid));
    let masker = reviewed.and_then(|it| it.masker.as_deref());
    let tried = (1..).zip(rows).map(|(number, input)| TriedRow {
        result: masker.map(|masker| mask(masker, number, &input).unwrap_or_else(RowResult::Failed)),
        input,
    });
    Ok(Sample {
        coverage: reviewed.zip(review).map(|(it, review)| {
            TableCoverage::new(table, it, &[], &str::to_owned).in_subset(it, &review.subset, &str::to_owned)
        }),
        rows: tried.collect(),
    })
}

/// Each row is a batch of its own, so that one which fails leaves the others their results.
fn mask(masker: &Masker, number: u64, row: &SampleRow) -> Result<RowResult, String> {
    let column = |field: &Field| {
        let value = row.get(&field.name).and_then(Option::as_deref);
        value.map_or(Ok(()), |value| check(field, value))?;
        Ok([Cell::from(value)].into_iter().collect())
    };
    let columns = masker.input.fields.iter().map(column).collect::<Result<_, String>>()?;
    let batch = Batch { relation: masker.input.clone(), changes: vec![Change::made_up(number, 0)], columns };
    let masked = masker.mask(batch, |_| {}).map_err(|problem| problem.message.clone())?;
    if masked.changes.is_empty() {
        return Ok(RowResult::Dropped);
    }
    let results = masked.relation.fields.iter().zip(&masked.columns).map(|(field, column)| {
        let shown = |text: &str| text[..text.floor_char_boundary(LONGEST_VALUE)].to_owned();
        (field.name.clone(), column.get(0).text().map(shown))
    });
    Ok(RowResult::Delivered(results.collect()))
}

/// Masks and conditions count on getting only what Postgres could have sent.
fn check(field: &Field, value: &str) -> Result<(), String> {
    let (name, data_type) = (&field.name, &field.data_type);
    if value.contains('\0') {
        return Err(format!("{name} has a NUL, which Postgres cannot store"));
    }
    if data_type.is_array() {
        return Ok(());
    }
    let longest = data_type.scalar.length.filter(|_| data_type.kind() == Kind::Text);
    if longest.is_some_and(|longest| value.chars().count() > longest as usize) {
        return Err(format!("{name} is too long for {data_type}"));
    }
    if data_type.scalar.accepts(value) {
        return Ok(());
    }
    let example = synthetic::of_type(&data_type.scalar, 0).map(|it| format!(", such as {it}"));
    Err(format!("{name} takes {data_type} as Postgres prints it{}", example.unwrap_or_default()))
}
