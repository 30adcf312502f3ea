//! Turns the present choices into rules.

use std::collections::BTreeMap;

use walmask_core::event::Table;
use walmask_postgres::catalog::Listed;

use super::choices::Choice;
use super::file::RuleText;
use super::gaps::{ColumnGap, TableGaps};
use super::treatment::Copier;
use crate::discover::decision::Decision;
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

/// The rules for one table, and what they come to.
pub struct Addition {
    table: usize,
    rules: Vec<RuleText>,
    totals: Totals,
}

/// Takes each audience's sinks and additions. Only what all of them need alike is added for every sink.
pub fn merge(of_audiences: Vec<(Vec<String>, Vec<Addition>)>) -> (Vec<RuleText>, Totals) {
    let (all, mut by_table) = (of_audiences.len(), BTreeMap::<_, Vec<(Addition, Vec<_>)>>::new());
    for (sinks, additions) in of_audiences {
        for addition in additions {
            let known = by_table.entry(addition.table).or_default();
            match known.iter_mut().find(|(it, _)| it.rules == addition.rules) {
                Some((_, audiences)) => audiences.push(sinks.clone()),
                None => known.push((addition, vec![sinks.clone()])),
            }
        }
    }
    let (mut rules, mut totals) = (Vec::new(), Totals { tables: by_table.len(), ..Totals::default() });
    for (addition, audiences) in by_table.into_values().flatten() {
        for mut rule in addition.rules {
            if audiences.len() < all {
                rule.pairs.insert(1, format!("sinks = {}", list(audiences.concat())));
            }
            rules.push(rule);
        }
        totals.kept += addition.totals.kept;
        totals.masked += addition.totals.masked;
        totals.omitted += addition.totals.omitted;
        totals.to_review += addition.totals.to_review;
    }
    (rules, totals)
}

impl Additions<'_> {
    pub fn rules(&self, choices: &[Choice]) -> Vec<Addition> {
        let mut decisions: Vec<_> = self.tables.iter().map(|it| vec![Vec::new(); it.columns.len()]).collect();
        let mut decided = vec![Vec::new(); self.tables.len()];
        for ((table, column), chosen) in choices.iter().flat_map(Choice::decisions) {
            decisions[table][column].clone_from(chosen);
            decided[table].push(chosen);
        }
        let spelling = TableSpelling::new(self.listed.iter().map(|it| &it.name));
        let needing = self.gaps.iter().enumerate().filter(|(_, gaps)| gaps.needs_rule());
        let additions = needing.map(|(index, gaps)| {
            let mut totals = Totals::of(1, decided[index].iter().copied());
            if gaps.is_omitted || gaps.protection.as_ref().is_some_and(|it| it.is_total) {
                (totals.omitted, totals.to_review) = (gaps.columns.len(), gaps.columns.len());
            }
            Addition { table: index, rules: self.of_table(index, &decisions[index], &spelling), totals }
        });
        additions.collect()
    }

    fn of_table(&self, index: usize, decisions: &[Vec<Decision>], spelling: &TableSpelling) -> Vec<RuleText> {
        let (table, gaps) = (&self.tables[index], &self.gaps[index]);
        let rule = |comment: String, pairs: Vec<String>| RuleText {
            comment,
            pairs: [self.selection(table, spelling), pairs].concat(),
        };
        let omit_all = |why: &str| vec![rule(format!("REVIEW: {why}"), vec!["omit = [\"*\"]".to_owned()])];
        if gaps.is_omitted {
            return omit_all(&format!("{ORIGIN} The subset does not narrow it, so all its rows would leave"));
        }
        let lists = column_lists(table, decisions);
        let Some(protection) = &gaps.protection else {
            let is_new = !gaps.columns.iter().any(|it| matches!(it, ColumnGap::Ruled(_)));
            if is_new && self.emptied[index] {
                return vec![rule(
                    format!("{ORIGIN} {WHY_NO_ROWS}"),
                    [vec![NO_ROWS.to_owned()], lists].concat(),
                )];
            }
            return vec![rule(format!("{ORIGIN} {}", sample_note(&self.samples[index])), lists)];
        };
        let comment = format!("{ORIGIN} Its rows were protected as those of {}", protection.former_name);
        if protection.is_total {
            return omit_all(&format!("{comment}, so none of it leaves"));
        }
        // A rule has room for one `where`.
        let mut filters = protection.filters.iter().map(|it| {
            let condition = format!("where = {}", self.copier.value(it.condition.source()));
            [condition]
                .into_iter()
                .chain(it.cascades.then(|| "cascade = true".to_owned()))
                .collect::<Vec<_>>()
        });
        let first = rule(comment.clone(), filters.next().into_iter().flatten().chain(lists).collect());
        [first].into_iter().chain(filters.map(|filter| rule(comment.clone(), filter))).collect()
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
}
