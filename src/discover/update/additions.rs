//! Turns the present choices into rules.

use walmask_core::event::Table;
use walmask_postgres::catalog::Listed;

use super::choices::Choice;
use super::file::RuleText;
use super::gaps::{ColumnGap, TableGaps};
use super::treatment::Copier;
use crate::discover::evidence::TableEvidence;
use crate::discover::render::{NO_ROWS, TableSpelling, WHY_NO_ROWS, column_lists, list};
use crate::discover::{Totals, sample_note};

const ORIGIN: &str = "Added by `walmask init --update`.";

/// `gaps`, `samples` and `emptied` are parallel to `tables`.
pub struct Additions<'a> {
    pub listed: &'a [Listed],
    pub tables: &'a [Table],
    pub gaps: &'a [TableGaps<'a>],
    pub samples: &'a [TableEvidence],
    pub emptied: &'a [bool],
    pub copier: Copier<'a>,
}

impl Additions<'_> {
    pub fn rules(&self, choices: &[Choice]) -> Vec<RuleText> {
        let mut decisions: Vec<_> = self.tables.iter().map(|it| vec![Vec::new(); it.columns.len()]).collect();
        for ((table, column), chosen) in choices.iter().flat_map(Choice::decisions) {
            decisions[table][column].clone_from(chosen);
        }
        let spelling = TableSpelling::new(self.listed.iter().map(|it| &it.name));
        let mut rules = Vec::new();
        for (index, gaps) in self.gaps.iter().enumerate().filter(|(_, gaps)| gaps.needs_rule()) {
            let table = &self.tables[index];
            let rule = |comment: String, pairs: Vec<String>| RuleText {
                comment,
                pairs: [self.selection(table, &spelling), pairs].concat(),
            };
            let lists = column_lists(table, &decisions[index]);
            let Some(protection) = &gaps.protection else {
                let is_new = !gaps.columns.iter().any(|it| matches!(it, ColumnGap::Ruled(_)));
                if is_new && self.emptied[index] {
                    rules.push(rule(
                        format!("{ORIGIN} {WHY_NO_ROWS}"),
                        [vec![NO_ROWS.to_owned()], lists].concat(),
                    ));
                    continue;
                }
                rules.push(rule(format!("{ORIGIN} {}", sample_note(&self.samples[index])), lists));
                continue;
            };
            let comment = format!("{ORIGIN} Its rows were protected as those of {}", protection.former_name);
            if protection.is_total {
                let comment = format!("REVIEW: {comment}, so none of it leaves");
                rules.push(rule(comment, vec!["omit = [\"*\"]".to_owned()]));
                continue;
            }
            // A rule has room for one `where`.
            let filters = protection.filters.iter().map(|it| self.copier.value(it.condition.source()));
            let mut filters = filters.map(|condition| format!("where = {condition}"));
            rules.push(rule(comment.clone(), filters.next().into_iter().chain(lists).collect()));
            rules.extend(filters.map(|filter| rule(comment.clone(), vec![filter])));
        }
        rules
    }

    /// The rule is for this table alone, as its heirs have fates of their own. It is optional, so that it stops no
    /// start once a later migration has dropped or renamed what it names.
    fn selection(&self, table: &Table, spelling: &TableSpelling) -> Vec<String> {
        let heirs = self.listed.iter().filter(|it| !it.is_partition && it.ancestors.contains(&table.name));
        let heirs: Vec<_> = heirs.map(|it| spelling.table(&it.name)).collect();
        let mut pairs = vec![format!("tables = {}", list([spelling.table(&table.name)]))];
        pairs.extend((!heirs.is_empty()).then(|| format!("except = {}", list(heirs))));
        pairs.push("optional = true".to_owned());
        pairs
    }

    pub fn totals(&self, choices: &[Choice]) -> Totals {
        let tables = self.gaps.iter().filter(|it| it.needs_rule()).count();
        let mut totals = Totals::of(tables, choices.iter().flat_map(Choice::decisions).map(|(_, it)| it));
        for (table, gaps) in self.tables.iter().zip(self.gaps) {
            if gaps.protection.as_ref().is_some_and(|it| it.is_total) {
                totals.omitted += table.columns.len();
                totals.to_review += table.columns.len();
            }
        }
        totals
    }
}
