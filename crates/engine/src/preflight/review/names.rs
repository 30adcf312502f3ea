//! Checks that the names in a config exist.

use std::collections::{BTreeSet, HashSet};

use walmask_core::diagnostic::{Code, Diagnostic, Severity, suggest};
use walmask_core::event::{TableName, display_identifier};
use walmask_core::policy::{ColumnPattern, Pattern, Rule, RuleMatch, Selection, TablePattern, TableRecord};

use super::inputs::Inputs;

pub fn problems(inputs: Inputs<'_>, records: &[&TableRecord]) -> Vec<Diagnostic> {
    if !inputs.starting {
        return Vec::new();
    }
    let names = Names { inputs, records };
    let (source, rule_config) = (&inputs.config.source, inputs.rule_config);
    let mut problems: Vec<_> = names.check_tables(&source.selection).collect();
    for rule in &rule_config.rules.rules {
        if !rule.optional {
            problems.extend(names.check_tables(&rule.selection));
            problems.extend(names.check_columns(rule));
        }
        problems.extend(names.check_partitions(rule));
        for entry in &rule.masks {
            match inputs.mask_registry.outputs(&entry.mask, rule_config.masks.keys()) {
                Err(unknown) => problems.push(unknown),
                Ok(1) => {}
                Ok(outputs)
                    if outputs == entry.columns.len() && entry.columns.iter().all(|it| it.is_literal()) => {}
                Ok(outputs) => {
                    let message = format!("`{}` writes {outputs} columns at once", entry.mask.title);
                    let remedy = format!("give `columns` exactly {outputs} names, and no pattern");
                    problems
                        .push(Diagnostic::error(Code::MaskOutputs, message, remedy).at(&entry.mask.place));
                }
            }
        }
    }
    problems
}

/// The names in the catalog, and those that the state remembers: a backlog may still use them.
#[derive(Clone, Copy)]
struct Names<'a> {
    inputs: Inputs<'a>,
    records: &'a [&'a TableRecord],
}

impl<'a> Names<'a> {
    fn tables(self) -> impl Iterator<Item = &'a TableName> {
        let listed =
            self.inputs.catalog.listed.iter().filter(|table| !table.is_partition).map(|table| &table.name);
        listed.chain(self.records.iter().map(|record| &record.name))
    }

    fn check_tables(self, selection: &'a Selection) -> impl Iterator<Item = Diagnostic> {
        let patterns = selection.tables.iter().chain(&selection.except);
        let unmatched = patterns.filter(move |pattern| !self.tables().any(|table| pattern.matches(table)));
        unmatched.map(move |pattern| self.unmatched_table(pattern))
    }

    fn unmatched_table(self, pattern: &TablePattern) -> Diagnostic {
        let partition = self.inputs.catalog.listed.iter().find(|table| pattern.matches(&table.name));
        let non_table = self.inputs.catalog.non_tables.iter().find(|it| pattern.matches(&it.name));
        if let Some(problem) =
            non_table.filter(|_| partition.is_none()).map(|it| it.problem(self.inputs.is_copy))
        {
            let unknown =
                unmatched(pattern, pattern.is_literal(), problem.code, "table", problem.remedy.clone());
            let message = format!("{}: {}", unknown.message, problem.message);
            return unknown.with_message(message);
        }
        let remedy = match partition.and_then(|partition| partition.ancestors.last()) {
            Some(root) => format!("a partition takes its root's name and rules: write {root}"),
            None => {
                let names: Vec<_> = self.tables().map(TableName::to_string).collect();
                suggest(&pattern.text, names.iter().map(String::as_str), OTHERWISE)
            }
        };
        unmatched(pattern, pattern.is_literal(), Code::UnknownTable, "table", remedy)
    }

    /// A rule for partitions alone hides nothing, which neither a glob nor `optional` may let pass.
    fn check_partitions(self, rule: &Rule) -> Option<Diagnostic> {
        let (catalog, rules) = (self.inputs.catalog, &self.inputs.rule_config.rules);
        let mut partitions =
            catalog.listed.iter().filter(|it| it.is_partition && rule.selection.reaches([&it.name]));
        partitions.find_map(|partition| {
            let root = catalog.tables.iter().find(|table| partition.ancestors.last() == Some(&table.name))?;
            let own = rules.for_table(root.lineage());
            let is_hidden = |name: &str| rule.omit.iter().chain(rule.masked()).any(|it| it.matches(name));
            let column = root
                .columns
                .iter()
                .find(|it| is_hidden(&it.name) && own.rule_match(&it.name) < RuleMatch::Mask)?;
            let message =
                format!("this rule hides {}, but that is a partition", partition.name.column(&column.name));
            let remedy = format!("a partition takes its root's name and rules: write {}", root.name);
            (!rule.selection.excepts(&root.name))
                .then(|| Diagnostic::error(Code::UnknownTable, message, remedy).at(&rule.place))
        })
    }

    fn check_columns(self, rule: &Rule) -> Vec<Diagnostic> {
        let tables = self.inputs.catalog.tables.iter().chain(&self.inputs.catalog.other_bases);
        let tables = tables.filter(|table| rule.selection.reaches(table.lineage()));
        let records = self.records.iter().filter(|record| rule.selection.reaches(record.lineage()));
        let columns: BTreeSet<&str> = (tables.flat_map(|table| &table.columns).map(|column| &*column.name))
            .chain(records.flat_map(|record| record.known_names()))
            .collect();
        if columns.is_empty() {
            return self.unselected(rule).into_iter().collect();
        }
        let unmatched_column = |pattern: &ColumnPattern| {
            let names: Vec<_> = columns.iter().map(|name| display_identifier(name)).collect();
            let remedy = suggest(&pattern.text, names.iter().map(|name| &**name), OTHERWISE);
            unmatched(
                pattern,
                pattern.is_literal(),
                Code::UnknownColumn,
                "column of this rule's tables",
                remedy,
            )
        };
        let mut seen = HashSet::new();
        let patterns = rule.column_patterns().filter(|pattern| seen.insert(&pattern.text));
        patterns
            .filter(|pattern| !columns.iter().any(|column| pattern.matches(column)))
            .map(unmatched_column)
            .collect()
    }

    fn unselected(self, rule: &Rule) -> Option<Diagnostic> {
        let table = self.tables().find(|table| rule.selection.reaches([*table]))?;
        let message = format!("this rule has no effect, since [source] does not select {table}");
        Some(
            Diagnostic::warning(Code::UnmatchedPattern, message, "add it to `tables` under [source]")
                .at(&rule.place),
        )
    }
}

const OTHERWISE: &str =
    "correct it or remove it; in a rule, optional = true allows names that a migration will add";

fn unmatched<M>(pattern: &Pattern<M>, literal: bool, code: Code, kind: &str, remedy: String) -> Diagnostic {
    let (code, severity) =
        if literal { (code, Severity::Error) } else { (Code::UnmatchedPattern, Severity::Warning) };
    let message = format!("`{}` matches no {kind}", pattern.text);
    Diagnostic::error(code, message, remedy).with_severity(severity).at(&pattern.place)
}
