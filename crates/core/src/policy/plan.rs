//! What happens to each column of one shape of a table.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::step::{PlannedCondition, Step};
use super::{ColumnPattern, MaskRule, MaskSpec, PlacedCondition, Pruning, RuleMatch, TableRules, Unlisted};
use crate::diagnostic::{Code, Diagnostic, Place, suggest};
use crate::event::{DataType, Field, TableName};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Fate {
    Keep,
    Mask,
    Omit,
    /// No rule covers it, so it does not leave.
    Unlisted,
    /// The rules would keep it, but it has or may have hidden values, so it does not leave.
    Withheld,
    Generated,
    /// Outside the publication's column list.
    Unpublished,
}

impl Fate {
    pub fn leaves(self) -> bool {
        matches!(self, Self::Keep | Self::Mask)
    }

    /// Whether a rule stands between its raw values and the sinks.
    pub fn is_hidden(self) -> bool {
        matches!(self, Self::Mask | Self::Omit)
    }

    /// Whether it stays in until a person decides.
    pub fn is_undecided(self) -> bool {
        matches!(self, Self::Unlisted | Self::Withheld)
    }

    /// Whether it is no part of the rows that walmask reads.
    pub fn is_unread(self) -> bool {
        matches!(self, Self::Generated | Self::Unpublished)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Keep => "keep",
            Self::Mask => "mask",
            Self::Omit => "omit",
            Self::Unlisted => "unlisted",
            Self::Withheld => "withheld",
            Self::Generated => "generated",
            Self::Unpublished => "unpublished",
        }
    }
}

/// Which `keep` rules may let a column out, from the most generous to the least.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exposure {
    ByPattern,
    ByName,
    Never,
    /// Nor may a mask that passes over some of it.
    NoPart,
}

#[derive(Clone)]
pub struct PlanColumn {
    pub field: Field,
    /// What rules call it: its name today, which an old change may not have used.
    pub rule_name: String,
    pub exposure: Exposure,
    /// Whether a migration may have filled it from a hidden column, so that its values are compared with those.
    pub is_watched: bool,
}

/// Columns are indexes into `columns`.
pub struct Plan {
    pub table: TableName,
    pub columns: Vec<PlanColumn>,
    pub fates: Vec<Fate>,
    pub steps: Vec<Step>,
    pub prunings: Vec<Pruning>,
    pub filters: Vec<PlannedCondition>,
    /// Whether a subset decides which of its rows leave, before they are masked.
    pub is_narrowed: bool,
}

impl Plan {
    /// Plans a table, and lists what is wrong with its rules. The plan is safe to run even so: a column that a
    /// mask should cover and does not is omitted. That serves old changes, which may lack a column of today's rules.
    pub fn new(
        table: &TableName,
        columns: Vec<PlanColumn>,
        rules: &TableRules<'_>,
        outputs_of: impl Fn(&MaskSpec) -> usize,
    ) -> (Self, Vec<Diagnostic>) {
        let mut fates: Vec<_> = columns.iter().map(|column| fate(column, rules)).collect();
        let mut planner = Planner { table, columns: &columns, problems: Vec::new() };
        let mut steps = Vec::new();
        let mut filters = Vec::new();
        let mut steps_before = Vec::new();
        for rule in &rules.rules {
            steps_before.push(steps.len());
            // A `where` that names no column would drop every row, so it is never optional.
            filters.extend(rule.filter.iter().map(|filter| planner.condition(filter, false)));
            for mask in &rule.masks {
                let mut uses = planner.uses(mask, outputs_of(&mask.mask));
                uses.retain(|outputs| outputs.iter().flatten().any(|&column| fates[column] == Fate::Mask));
                steps.extend(uses.into_iter().map(|outputs| planner.step(mask, outputs, rule.optional)));
            }
        }
        for (column, fate) in fates.iter_mut().enumerate() {
            let mut masks = rules.rules.iter().flat_map(|rule| &rule.masks);
            if *fate == Fate::Mask
                && !steps.iter().any(|step: &Step| step.outputs.contains(&Some(column)))
                && masks.any(|mask| mask.covers(&columns[column].rule_name))
            {
                *fate = Fate::Omit;
            }
        }
        let masked = columns.iter().enumerate().filter(|(column, _)| fates[*column] == Fate::Mask);
        let prunings = masked
            .filter_map(|(column, it)| Pruning::of(column, &it.rule_name, rules, &steps, &steps_before))
            .collect();
        // There may be thousands of plans.
        steps.shrink_to_fit();
        let problems = planner.problems;
        (
            Self { table: table.clone(), columns, fates, steps, prunings, filters, is_narrowed: false },
            problems,
        )
    }

    /// Plans a further condition on its rows.
    pub fn condition(&self, placed: &Arc<PlacedCondition>) -> Result<PlannedCondition, Vec<Diagnostic>> {
        let mut planner = Planner { table: &self.table, columns: &self.columns, problems: Vec::new() };
        let planned = planner.condition(placed, false);
        if planner.problems.is_empty() { Ok(planned) } else { Err(planner.problems) }
    }

    /// The columns from which the masked values of these are made, and they themselves.
    pub fn inputs_of(&self, columns: &[usize]) -> Vec<usize> {
        let mut needed: BTreeSet<_> = columns.iter().copied().collect();
        for step in self.steps.iter().rev() {
            if step.written().any(|column| needed.contains(&column)) {
                needed.extend(step.read().chain(step.written()));
            }
        }
        needed.into_iter().collect()
    }

    pub fn name(&self, column: usize) -> &str {
        &self.columns[column].field.name
    }

    /// The masks that a column goes through, in order.
    pub fn masks_of(&self, column: usize) -> impl Iterator<Item = &MaskSpec> {
        self.steps.iter().filter(move |step| step.outputs.contains(&Some(column))).map(|step| &step.rule.mask)
    }

    pub fn pruning(&self, column: usize) -> Option<&Pruning> {
        self.prunings.iter().find(|pruning| pruning.column == column)
    }

    /// Whether a masked column's masks pass over some of it: some rows, parts of a document, or unmatched text.
    pub fn is_partly_raw(&self, column: usize) -> bool {
        let steps = self.steps.iter().filter(|step| step.outputs.contains(&Some(column)));
        steps.fold(self.fates[column] == Fate::Mask, |was_raw, step| {
            let reads_another = step.inputs.first().is_some_and(|input| *input != Some(column));
            was_raw && step.rule.passes_some() || step.rule.passes_text() && reads_another
        })
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.field.name == name)
    }
}

fn fate(column: &PlanColumn, rules: &TableRules<'_>) -> Fate {
    match (rules.rule_match(&column.rule_name), column.exposure) {
        (RuleMatch::Mask, Exposure::NoPart) if !rules.hides_whole(&column.rule_name) => Fate::Withheld,
        (RuleMatch::Mask, _) => Fate::Mask,
        (RuleMatch::Omit, _) => Fate::Omit,
        (RuleMatch::Silent, _) if rules.unlisted == Unlisted::Omit => Fate::Omit,
        (_, Exposure::Never | Exposure::NoPart) => Fate::Withheld,
        (RuleMatch::KeepByName, _) | (RuleMatch::KeepByPattern, Exposure::ByPattern) => Fate::Keep,
        _ => match rules.unlisted {
            Unlisted::Withhold | Unlisted::Stop => Fate::Unlisted,
            Unlisted::Omit => Fate::Omit,
            Unlisted::Keep => Fate::Keep,
        },
    }
}

struct Planner<'a> {
    table: &'a TableName,
    columns: &'a [PlanColumn],
    problems: Vec<Diagnostic>,
}

impl Planner<'_> {
    fn matching(&self, matches: impl Fn(&str) -> bool) -> Vec<usize> {
        (0..self.columns.len()).filter(|&column| matches(&self.columns[column].rule_name)).collect()
    }

    fn report(&mut self, code: Code, message: String, remedy: impl Into<String>, place: &Place) {
        self.problems.push(Diagnostic::error(code, message, remedy).at(place).in_table(self.table));
    }

    /// The outputs of each use of a mask in this table.
    fn uses(&mut self, rule: &MaskRule, outputs: usize) -> Vec<Vec<Option<usize>>> {
        let covered = self.matching(|name| rule.covers(name));
        if outputs == 1 || covered.is_empty() {
            return covered.into_iter().map(|column| vec![Some(column)]).collect();
        }
        let named: Vec<_> = rule.columns.iter().map(|name| self.named(name, "columns", false)).collect();
        if named.len() == outputs { vec![named] } else { Vec::new() }
    }

    fn step(&mut self, rule: &Arc<MaskRule>, outputs: Vec<Option<usize>>, optional: bool) -> Step {
        let inputs = match &rule.args {
            Some(args) => args.iter().map(|arg| self.named(arg.as_ref()?, "args", optional)).collect(),
            None => outputs.clone(),
        };
        let when = rule.when.as_ref().map(|when| self.condition(when, optional));
        Step { rule: rule.clone(), inputs, outputs, when }
    }

    fn named(&mut self, name: &ColumnPattern, key: &str, optional: bool) -> Option<usize> {
        let found = self.matching(|column| name.matches(column));
        self.only(&found, &name.text, &format!("`{key}`"), &name.place, optional)
    }

    fn condition(&mut self, placed: &Arc<PlacedCondition>, optional: bool) -> PlannedCondition {
        let mut reads = Vec::new();
        for name in placed.condition.columns() {
            let mut found = self.matching(|column| column == name);
            if found.is_empty() {
                found = self.matching(|column| column.to_lowercase() == name.to_lowercase());
            }
            reads.push(self.only(&found, name, "this condition", &placed.place, optional));
        }
        let type_of = |read: &Option<usize>| {
            read.map_or_else(
                || DataType::named("text"),
                |column| self.columns[column].field.data_type.clone(),
            )
        };
        let types: Vec<_> = reads.iter().map(type_of).collect();
        if let Some(Err(why)) = reads.iter().all(Option::is_some).then(|| placed.condition.check(&types)) {
            let message = format!("this condition cannot work on {}: {why}", self.table);
            self.report(
                Code::BadCondition,
                message,
                "compare each column with a value of its type",
                &placed.place,
            );
        }
        PlannedCondition { placed: placed.clone(), reads, types }
    }

    fn only(
        &mut self,
        found: &[usize],
        name: &str,
        user: &str,
        place: &Place,
        optional: bool,
    ) -> Option<usize> {
        let table = self.table;
        match found {
            [column] => return Some(*column),
            [] if optional => {}
            [] => {
                let names = self.columns.iter().map(|column| column.rule_name.as_str());
                let remedy = suggest(name, names, "correct the name, or take the table out of this rule");
                let message = format!("{user} needs a column `{name}`, which {table} does not deliver");
                self.report(Code::UnknownColumn, message, remedy, place);
            }
            _ => {
                let message = format!("`{name}` in {user} fits several columns of {table}");
                self.report(Code::UnknownColumn, message, "spell it exactly, in double quotes", place);
            }
        }
        None
    }
}
