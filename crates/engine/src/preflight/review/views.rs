//! Keeps a view from letting out what the rules hold back in the tables that it reads.

use std::collections::{BTreeSet, HashMap};

use walmask_core::diagnostic::{Code, Diagnostic, Severity};
use walmask_core::event::{ColumnOrigin, Oid, Table, TableColumn, TableName};
use walmask_core::policy::{Fate, Rule, RuleMatch, TableRules};

use super::candidate::Candidate;
use super::inputs::Inputs;
use super::reach::Reach;

pub fn check(inputs: Inputs<'_>, reach: &Reach, candidates: &mut [Candidate<'_>]) {
    let is_view = |it: &Candidate<'_>| it.table.derivation != <_>::default() && it.is_wanted();
    for place in 0..candidates.len() {
        if is_view(&candidates[place]) {
            let problems = ViewReview::new(inputs, reach, candidates, place).problems();
            candidates[place].problems.extend(problems);
        }
    }
}

/// A relation whose rows a view may show: one that it reads, or an heir of that. It need not be selected.
struct Base<'a> {
    oid: Oid,
    name: &'a TableName,
    rules: TableRules<'a>,
    is_excepted: bool,
    selected: Option<&'a Candidate<'a>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Protection {
    Masked,
    KeptIn,
}

impl Base<'_> {
    fn protection(&self, column: &str) -> Option<Protection> {
        match self.selected.map(|it| (it, it.fate(column))) {
            Some((_, Some(Fate::Keep))) => None,
            Some((_, Some(Fate::Mask))) => Some(Protection::Masked),
            // It may be made of any other column.
            Some((table, Some(Fate::Generated))) => table
                .fates
                .iter()
                .any(|it| !matches!(it, Fate::Keep | Fate::Generated))
                .then_some(Protection::KeptIn),
            Some(_) => Some(Protection::KeptIn),
            None => match self.rules.rule_match(column) {
                RuleMatch::Mask => Some(Protection::Masked),
                found => (found == RuleMatch::Omit || self.is_excepted).then_some(Protection::KeptIn),
            },
        }
    }
}

struct ViewReview<'a> {
    inputs: Inputs<'a>,
    reach: &'a Reach,
    view: &'a Candidate<'a>,
    /// The rules that single the view out. Only they show that someone has thought about it.
    own_rules: Vec<&'a Rule>,
    /// By the root of the relation that it reads.
    bases: HashMap<Oid, Vec<Base<'a>>>,
}

impl<'a> ViewReview<'a> {
    fn new(inputs: Inputs<'a>, reach: &'a Reach, candidates: &'a [Candidate<'a>], place: usize) -> Self {
        let (view, rules, listed) = (&candidates[place], &inputs.rule_config.rules, &inputs.catalog.listed);
        let base = |oid: Oid, name: &'a TableName, ancestors: &'a [TableName]| Base {
            oid,
            name,
            rules: rules.for_table([name].into_iter().chain(ancestors)),
            is_excepted: [name]
                .into_iter()
                .chain(ancestors)
                .any(|it| inputs.config.source.selection.excepts(it)),
            selected: candidates.iter().find(|it| it.table.oid == oid),
        };
        let bases = view.table.derivation.bases.iter().map(|read| {
            let Some(root) = listed.iter().find(|it| it.oid == read.root) else {
                return (read.root, vec![base(read.oid, &read.name, &[])]);
            };
            let heirs = listed.iter().filter(|it| !it.is_partition && it.ancestors.contains(&root.name));
            (
                read.root,
                [root].into_iter().chain(heirs).map(|it| base(it.oid, &it.name, &it.ancestors)).collect(),
            )
        });
        let mut own_rules = rules.for_table(view.table.lineage()).rules;
        own_rules.retain(|rule| rule.selection.names(&view.table.name));
        Self { inputs, reach, view, own_rules, bases: bases.collect() }
    }

    fn problems(&self) -> Vec<Diagnostic> {
        let table = self.view.table;
        let kept = table.columns.iter().zip(&self.view.fates).filter(|(_, fate)| **fate == Fate::Keep);
        let of_columns = kept.filter_map(|(column, _)| {
            Some(self.column_problem(table, column)?.in_column(&table.name, &column.name))
        });
        of_columns.chain(self.row_problem(table)).collect()
    }

    fn column_problem(&self, view: &Table, column: &TableColumn) -> Option<Diagnostic> {
        let name = view.name.column(&column.name);
        let mut keeps = self.own_rules.iter().flat_map(|rule| &rule.keep);
        let is_named = keeps.any(|it| it.is_literal() && it.matches(&column.name));
        let protected = |origin: &ColumnOrigin| {
            let bases = self.bases.get(&origin.base)?.iter();
            let (protection, base) =
                bases.filter_map(|it| Some((it.protection(&origin.base_column)?, it.name))).min()?;
            Some((!origin.is_direct, protection, base.column(&origin.base_column)))
        };
        let remedy = format!(
            "mask or omit it; if it may leave as it is, name it in `keep` in a rule that names {}",
            view.name
        );
        let message = match view.derivation.origins_of(column.number).filter_map(protected).min() {
            Some((false, Protection::Masked, origin)) => {
                let message = format!("{name} is kept, but has the values of {origin}, which is masked");
                return Some(Diagnostic::error(Code::HiddenValue, message, "mask or omit it too"));
            }
            Some((.., origin)) => {
                format!("{name} is kept, but is made of {origin}, which does not leave as it is")
            }
            None if !is_named && view.derivation.opaque.contains(&column.number) && self.hides_anything() => {
                format!(
                    "{name} is kept by a pattern, but comes from a function that may read any hidden column"
                )
            }
            None => return None,
        };
        let problem = Diagnostic::error(Code::HiddenValue, message, remedy);
        Some(match is_named {
            // The view may have been redefined since that rule was written.
            true => {
                problem.with_severity(Severity::Warning).with_remedy("mask or omit it, unless it is harmless")
            }
            false => problem,
        })
    }

    fn hides_anything(&self) -> bool {
        let Inputs { config, rule_config, .. } = self.inputs;
        !config.source.selection.except.is_empty() || rule_config.rules.rules.iter().any(|rule| rule.hides())
    }

    /// A `where` that holds for both is applied to both.
    fn row_problem(&self, view: &Table) -> Option<Diagnostic> {
        if self.reach.narrows(view.oid) || self.own_rules.iter().any(|rule| rule.filter.is_some()) {
            return None;
        }
        let is_filtered = |base: &&Base<'_>| {
            let is_lost = |rule: &&Rule| rule.filter.is_some() && !rule.selection.reaches(view.lineage());
            self.reach.narrows(base.oid)
                || self.inputs.catalog.row_filter(base.oid).is_some()
                || base.rules.rules.iter().any(is_lost)
        };
        let filtered: BTreeSet<_> =
            self.bases.values().flatten().filter(is_filtered).map(|it| it.name).collect();
        let message =
            format!("{} reads every row of {}, of which only some may leave", view.name, filtered.first()?);
        let remedy = "give it a `where` in a rule that names it, or a reference into the subset; \
                      `where = \"true\"` delivers all its rows";
        Some(Diagnostic::error(Code::SubsetBroken, message, remedy).in_table(&view.name))
    }
}
