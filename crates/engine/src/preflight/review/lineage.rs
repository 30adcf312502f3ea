//! Rows that come to stand under another name: a renamed table, a detached partition, a child that stops inheriting.

use std::collections::{BTreeMap, BTreeSet};
use std::ptr;

use walmask_core::diagnostic::{Code, Diagnostic};
use walmask_core::event::{Oid, Table, TableName};
use walmask_core::policy::{Fate, MaskRule, PlacedCondition, Rule, TableRecord, TableRules};

use super::inputs::Inputs;

/// The names that decide each table's rules. A partition has only its root's.
pub fn all(inputs: Inputs<'_>) -> BTreeMap<Oid, Vec<TableName>> {
    let lineages = inputs.catalog.listed.iter().map(|table| {
        let skipped = if table.is_partition { table.ancestors.len() } else { 0 };
        (table.oid, table.lineage().skip(skipped).cloned().collect())
    });
    lineages.collect()
}

/// A table's lineage at the last review. For a new root, those of the partitions that it has taken over.
pub fn last<'a>(inputs: Inputs<'a>, table: &Table) -> BTreeSet<&'a Vec<TableName>> {
    let of = |oid: &Oid| inputs.accepted?.lineages.get(oid);
    match of(&table.oid) {
        Some(own) => BTreeSet::from([own]),
        None => table.leaves.iter().filter_map(|leaf| of(&leaf.oid)).collect(),
    }
}

/// Holds back a table that has slipped out of a rule or an `except` which protected its rows, until the config says
/// what is to become of them.
pub fn hold_back(
    inputs: Inputs<'_>,
    table: &Table,
    record: &mut TableRecord,
    former_lineages: Vec<Vec<TableName>>,
) -> Option<Diagnostic> {
    let (config, lineages) = (Protections { inputs, table }, &mut record.protecting_lineages);
    if lineages.is_empty() {
        // An older state has only the name.
        lineages.extend(record.protected_as.take().map(|name| vec![name]));
    }
    for former in former_lineages {
        let has_slipped = config.is_excepted(&former) || config.lost_rules(&former).any(Rule::hides);
        if has_slipped && !lineages.contains(&former) {
            lineages.push(former);
        }
    }
    lineages.retain(|former| config.problem(former).is_some());

    // The lineage is remembered all the same, for when that `omit` is taken out.
    let omits_all = || config.own_rules().any(|rule| rule.omit.iter().any(|it| it.text == "*"));
    let former = lineages.last().filter(|_| !omits_all());
    record.protected_as = former.and_then(|former| config.former_name(former).cloned());
    config.problem(former?)
}

/// What the config says of a table, and of a lineage that it had.
#[derive(Clone, Copy)]
struct Protections<'a> {
    inputs: Inputs<'a>,
    table: &'a Table,
}

impl<'a> Protections<'a> {
    fn own_rules(self) -> impl Iterator<Item = &'a Rule> {
        let name = &self.table.name;
        let rules = self.inputs.rule_config.rules.rules.iter().map(|rule| &**rule);
        rules.filter(move |rule| rule.selection.names(name) && !rule.selection.excepts(name))
    }

    fn lost_names(self, former: &[TableName]) -> impl Iterator<Item = &TableName> {
        former.iter().filter(move |name| !self.table.lineage().any(|own| own == *name))
    }

    fn lost_rules(self, former: &[TableName]) -> impl Iterator<Item = &'a Rule> {
        let rules = self.inputs.rule_config.rules.rules.iter().map(|rule| &**rule);
        rules.filter(move |it| it.selection.reaches(former) && !it.selection.reaches(self.table.lineage()))
    }

    /// `None` once the table has that lineage again. A new ancestor in a rule's `except` can also cut that rule off.
    fn former_name(self, former: &[TableName]) -> Option<&TableName> {
        self.lost_names(former).next().or(former.last().filter(|_| self.lost_rules(former).any(Rule::hides)))
    }

    fn is_excepted(self, former: &[TableName]) -> bool {
        self.lost_names(former).any(|name| self.inputs.config.source.selection.excepts(name))
    }

    /// A `where` that the table's own rules neither repeat nor waive.
    fn lost_filter(self, former: &[TableName]) -> Option<&'a PlacedCondition> {
        let is_settled = |lost: &PlacedCondition| {
            let mut own = self.own_rules().filter_map(|rule| rule.filter.as_deref());
            own.any(|own| ["true", source(lost)].contains(&source(own)))
        };
        self.lost_rules(former).filter_map(|rule| rule.filter.as_deref()).find(|lost| !is_settled(lost))
    }

    /// A rule that names the table is not enough for a `where` or an `except`, since `init --update` writes one for
    /// any table that seems new.
    fn problem(self, former: &[TableName]) -> Option<Diagnostic> {
        let (name, former_name) = (&self.table.name, self.former_name(former)?);
        let (selection, filter) = (&self.inputs.config.source.selection, self.lost_filter(former));
        let mut steps = Vec::new();
        if self.is_excepted(former) && !selection.names(name) {
            // The whole list, since the config may have none, and the name alone would deselect all other tables.
            let tables = selection.tables.iter().map(|it| it.text.clone()).chain([name.to_string()]);
            steps.push(format!("set `tables = {}` under [source]", serde_json::Value::from_iter(tables)));
        }
        if filter.is_some() {
            steps.push(format!(
                "give it a rule that names it and repeats the `where` of {former_name}, \
                 or has `where = \"true\"` to deliver all its rows"
            ));
        } else if self.own_rules().next().is_none() {
            steps.push("give it a rule that names it".to_owned());
        }
        if steps.is_empty() {
            return None;
        }
        let message = format!(
            "{name} is left out: its rows were protected as those of {former_name}, and no longer would be"
        );
        let remedy = format!("{}; or add it to `except` under [source]", steps.join(", and "));
        let problem = Diagnostic::error(Code::TableLeftOut, message, remedy).in_table(name);
        Some(match filter {
            Some(filter) => problem.at(&filter.place),
            None => problem,
        })
    }
}

fn source(placed: &PlacedCondition) -> &str {
    placed.condition.source().trim()
}

/// The rules that a table has gained and lost with its ancestors, as by `INHERIT` and `NO INHERIT`.
pub struct InheritedRules<'a> {
    before: TableRules<'a>,
    now: &'a TableRules<'a>,
    gained: Vec<&'a Rule>,
    lost: Vec<&'a Rule>,
}

impl<'a> InheritedRules<'a> {
    pub fn since(inputs: Inputs<'a>, before: &TableRecord, now: &'a TableRules<'a>) -> Self {
        let before = inputs.rule_config.rules.for_table(before.lineage());
        let only = |these: &[&'a Rule], others: &[&Rule]| {
            these.iter().copied().filter(|rule| !others.iter().any(|it| ptr::eq(*it, *rule))).collect()
        };
        Self { gained: only(&now.rules, &before.rules), lost: only(&before.rules, &now.rules), before, now }
    }

    /// [`hold_back`] has seen to a `where` that is lost.
    pub fn explain_filter(&self) -> bool {
        self.gained.iter().chain(&self.lost).any(|rule| rule.filter.is_some())
    }

    /// Whether they account for a column's new fate or mask, and surely leave it no less hidden.
    pub fn explain_column(&self, column: &str, old: Fate, new: Fate) -> bool {
        match (old, new) {
            (Fate::Keep, Fate::Mask | Fate::Omit) | (Fate::Mask, Fate::Omit) => {
                self.before.rule_match(column) != self.now.rule_match(column)
            }
            (Fate::Mask, Fate::Mask) => {
                let (gained, lost) = (masks(&self.gained, column), masks(&self.lost, column));
                let is_among = |mask: &MaskRule, rules: &TableRules<'_>| {
                    masks(&rules.rules, column).iter().any(|it| hide_alike(it, mask))
                };
                // A path lets out a part of a document that was pruned, and an argument brings in another column.
                let only_hides = |mask: &MaskRule| mask.paths.is_empty() && mask.args.is_none();
                let mut documents = self.gained.iter().chain(&self.lost).flat_map(|rule| &rule.documents);
                // A mask that looks for something may not find it in what an earlier one has changed.
                let is_gained = |mask: &&MaskRule| gained.iter().any(|it| ptr::eq(*it, *mask));
                let mut later = masks(&self.now.rules, column).into_iter().skip_while(|it| !is_gained(it));
                !(gained.is_empty() && lost.is_empty())
                    && later.all(|mask| is_gained(&mask) || !mask.passes_some())
                    && lost.iter().all(|mask| is_among(mask, self.now))
                    && gained.iter().all(|mask| only_hides(mask) || is_among(mask, &self.before))
                    && !documents.any(|it| it.covers(column))
            }
            _ => false,
        }
    }
}

fn masks<'a>(rules: &[&'a Rule], column: &str) -> Vec<&'a MaskRule> {
    rules.iter().flat_map(|rule| &rule.masks).map(|mask| &**mask).filter(|mask| mask.covers(column)).collect()
}

/// Two labels give different results, and hide as much.
fn hide_alike(one: &MaskRule, other: &MaskRule) -> bool {
    let describe = |it: &MaskRule| {
        let paths: Vec<_> = it.paths.iter().map(|path| path.source()).collect();
        let args: Vec<_> = it.args.iter().flatten().map(|arg| arg.as_ref().map(|it| &it.text)).collect();
        let (mask, when) = (&it.mask, it.when.as_deref().map(source));
        serde_json::json!([mask.plugin, mask.name, mask.options, it.mask_nulls, paths, args, when])
    };
    describe(one) == describe(other)
}
