//! Masks a table's sample, and searches what would leave. Values end here: only columns' names and counts come out.

use std::collections::{HashMap, HashSet};

use walmask_core::diagnostic::Result;
use walmask_core::event::{Batch, Field};
use walmask_core::policy::json_path::{JsonValue, find_leaves};
use walmask_core::policy::{Fate, Plan};
use walmask_mask::Masker;
use walmask_sdk::Kind;

use super::exposure::Exposure;
use super::parts::{Part, Role, parts};
use super::personal::Detector;
use super::repeats;
use super::report::{Evidence, Found, SampleReport, SampleState};
use super::sample::Sample;
use crate::discover::names::{self, Entity, Hint};
use crate::discover::{Category, category_by_name};

/// # Errors
/// If a mask fails. That error quotes no value.
pub fn scan(sample: Sample, masker: &Masker, entity: Entity) -> Result<SampleReport> {
    let (Sample { batches, rows, is_whole_table, oversized_rows }, plan) = (sample, &masker.plan);
    let mut scanner = Scanner::new(plan, entity);
    let mut texts = Vec::new();
    for raw in batches {
        let masked = masker.mask(raw.clone(), |_| {})?;
        // The sample has only rows that meet the `where`, so each has the same place in both.
        texts.extend(
            (0..raw.changes.len().min(masked.changes.len())).map(|row| scanner.add(&raw, &masked, row)),
        );
    }

    let mut findings = Vec::new();
    for (column, detector) in scanner.outputs.into_iter().filter_map(|it| Some((it.column, it.detector?))) {
        let found = detector.finish().into_iter();
        findings.extend(
            found.map(|(it, values)| (column, Evidence::PersonalData { category: it.noun(), values })),
        );
    }
    for ((column, hidden), rows) in repeats::find(&texts) {
        findings.push((column, Evidence::HiddenValue { hidden_column: plan.name(hidden).to_owned(), rows }));
    }
    findings.sort_by_key(|(column, _)| *column);
    let findings =
        findings.into_iter().map(|(it, evidence)| Found { column: plan.name(it).to_owned(), evidence });
    Ok(SampleReport {
        state: SampleState::Sampled { rows, is_whole_table, oversized_rows },
        findings: findings.collect(),
    })
}

struct Scanner<'a> {
    plan: &'a Plan,
    entity: Entity,
    outputs: Vec<Output<'a>>,
    /// The hidden columns whose values could be told in another.
    hidden: Vec<usize>,
    /// Whether each JSON key that was met is named for personal data.
    personal_keys: HashMap<String, bool>,
}

/// A column that leaves, and may have something raw in it.
struct Output<'a> {
    /// Its place in the plan, and in the masked rows.
    column: usize,
    field: usize,
    exposure: Exposure,
    inputs: Vec<usize>,
    detector: Option<Detector<'a>>,
}

impl<'a> Scanner<'a> {
    fn new(plan: &'a Plan, entity: Entity) -> Self {
        let columns = || 0..plan.columns.len();
        let outputs =
            columns().filter(|&it| plan.fates[it].leaves()).enumerate().map(|(field, column)| Output {
                column,
                field,
                exposure: Exposure::of(plan, column),
                inputs: plan.inputs_of(&[column]),
                detector: Detector::new(&plan.columns[column].field, entity),
            });
        let is_hidden = |&column: &usize| {
            (plan.fates[column].is_hidden() || plan.fates[column] == Fate::Withheld)
                && is_telling(&plan.table.name, &plan.columns[column].field)
        };
        Self {
            plan,
            entity,
            outputs: outputs.filter(|output| output.exposure != Exposure::Nothing).collect(),
            hidden: columns().filter(is_hidden).collect(),
            personal_keys: HashMap::new(),
        }
    }

    fn add(&mut self, raw: &Batch, masked: &Batch, row: usize) -> repeats::Row {
        let parts_of = |batch: &Batch, field: usize| {
            let value = batch.columns[field].get(row).text();
            value.map(|value| parts(value, &batch.relation.fields[field].data_type)).unwrap_or_default()
        };
        let raw_parts: Vec<_> = (0..raw.columns.len()).map(|column| parts_of(raw, column)).collect();
        // A copy of a whole document shows, even if none of its members does.
        let document = |column: usize| {
            let is_document = raw_parts[column].iter().any(|part| part.role == Role::Key);
            raw.columns[column].get(row).text().filter(|_| is_document)
        };
        let (mut texts, mut let_out) = (repeats::Row::default(), HashSet::new());
        for Output { column, field, exposure, inputs, detector } in &mut self.outputs {
            let inputs = inputs.iter().flat_map(|&input| &raw_parts[input]);
            if *exposure == Exposure::All {
                document(*column).into_iter().for_each(|whole| texts.show(*column, whole));
            }
            let is_partly_raw = self.plan.is_partly_raw(*column);
            for part in exposure.raw_parts(parts_of(masked, *field), &raw_parts[*column], inputs) {
                detector.iter_mut().for_each(|detector| detector.add(&part));
                texts.show(*column, &part.text);
                let_out.extend(is_partly_raw.then_some((*column, part)));
            }
        }
        for &column in &self.hidden {
            if !self.plan.is_partly_raw(column) {
                document(column).into_iter().for_each(|whole| texts.hide(column, whole));
            }
            let masked_texts = at_masked_paths(self.plan, column, raw.columns[column].get(row).text());
            for part in &raw_parts[column] {
                // A document also repeats what is public in its row, such as its id and its status.
                let is_secret = match &part.role {
                    Role::Member(key) => {
                        let is_personal = || matches!(names::hint(key, self.entity), Hint::Sure(_));
                        masked_texts.contains(&part.text)
                            || *self.personal_keys.entry(key.clone()).or_insert_with(is_personal)
                    }
                    role => *role == Role::Scalar,
                };
                if is_secret && !let_out.contains(&(column, Part::clone(part))) {
                    texts.hide(column, &part.text);
                }
            }
        }
        texts
    }
}

/// Two columns often have the same moment or flag. Only a date of birth is someone's own.
fn is_telling(table: &str, field: &Field) -> bool {
    match field.data_type.kind() {
        Kind::Boolean | Kind::Time | Kind::TimeTz | Kind::Interval | Kind::Timestamp | Kind::TimestampTz => {
            false
        }
        Kind::Date => category_by_name(table, &field.name) == Some(Category::BirthDate),
        _ => true,
    }
}

fn at_masked_paths(plan: &Plan, column: usize, document: Option<&str>) -> HashSet<String> {
    let leaves = plan.pruning(column).zip(document).map(|(pruning, it)| find_leaves(it, &pruning.paths));
    let texts = leaves.into_iter().flatten().filter_map(|leaf| match leaf.value {
        JsonValue::String(text) => Some(text.trim().to_owned()),
        JsonValue::Number(number) => Some(number.to_owned()),
        JsonValue::Boolean(_) | JsonValue::Unreadable(_) => None,
    });
    texts.collect()
}
