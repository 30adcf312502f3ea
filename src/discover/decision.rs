//! Turns the verdicts on single columns into fates that keys and types allow.

use std::collections::BTreeMap;

use walmask_sdk::ColumnType;

use super::category::Category;
use super::choice::{Demands, MaskChoice, choose};
use super::finding::{Certainty, Finding, Remedy};
use super::groups::{ColumnId, groups};
use super::verdict::Verdict;
use crate::event::Table;

/// One line of a rule.
#[derive(Clone)]
pub struct Decision {
    pub action: Action,
    pub reason: String,
    pub review: bool,
}

#[derive(Clone)]
pub enum Action {
    Keep,
    Omit,
    Mask { mask: MaskChoice, path: Option<String> },
}

/// For each table and column, its decisions: none if it is generated, and one for each path in JSON.
pub fn decide(tables: &[Table], verdicts: &[Vec<Verdict>]) -> Vec<Vec<Vec<Decision>>> {
    let mut decisions: Vec<_> = tables.iter().map(|table| vec![Vec::new(); table.columns.len()]).collect();
    for members in groups(tables) {
        let group = Group::new(&members, tables, verdicts);
        members
            .iter()
            .for_each(|&(table, column)| decisions[table][column] = group.decisions((table, column)));
    }
    decisions
}

struct Group<'a> {
    tables: &'a [Table],
    verdicts: &'a [Vec<Verdict>],
    is_key: bool,
    /// The column whose finding binds the others, and what it comes to.
    whole: Option<(ColumnId, Decision)>,
}

impl<'a> Group<'a> {
    fn new(members: &[ColumnId], tables: &'a [Table], verdicts: &'a [Vec<Verdict>]) -> Self {
        let demands = demands(members, tables);
        let is_key = demands.unique;
        let in_part =
            Finding::new(Certainty::Unsure, Category::Narrative, "it is a key with personal data in it");
        let findings = members.iter().filter_map(|&(table, column)| match &verdicts[table][column] {
            Verdict::Hide(finding) => Some(((table, column), finding)),
            Verdict::HideParts(_) if is_key => Some(((table, column), &in_part)),
            _ => None,
        });
        // A precaution is for want of values, which another member may have had.
        let binding = findings.filter(|(_, found)| found.certainty < Certainty::Precaution);
        let whole = binding.min_by_key(|&(_, finding)| finding.rank());
        let whole = whole.map(|(id, finding)| (id, hide(finding, &demands, None)));
        Self { tables, verdicts, is_key, whole }
    }

    fn decisions(&self, id @ (table, column): ColumnId) -> Vec<Decision> {
        let keep =
            |reason: &str| vec![Decision { action: Action::Keep, reason: reason.to_owned(), review: false }];
        match (&self.whole, &self.verdicts[table][column]) {
            (Some((origin, decision)), _) if *origin == id => vec![decision.clone()],
            (Some(((table, column), decision)), _) => {
                let origin = self.tables[*table].name.column(&self.tables[*table].columns[*column].name);
                vec![Decision {
                    reason: format!("must match {origin}: {}", decision.reason),
                    ..decision.clone()
                }]
            }
            (None, _) if self.is_key => keep("a key, with no sign of personal data"),
            (None, Verdict::Keep(reason)) => keep(reason),
            (None, Verdict::Hide(finding)) => vec![hide(finding, &demands(&[id], self.tables), None)],
            (None, Verdict::HideParts(parts)) => hide_parts(parts),
        }
    }
}

fn demands<'a>(members: &[ColumnId], tables: &'a [Table]) -> Demands<'a> {
    let mut demands = Demands::default();
    for &(table, column) in members {
        let (table, column) = (&tables[table], &tables[table].columns[column]);
        let is_foreign = table.foreign_keys.iter().any(|key| key.columns.contains(&column.name));
        let is_key = table.key().contains(&column.name);
        if !demands.types.contains(&&column.data_type.scalar) {
            demands.types.push(&column.data_type.scalar);
        }
        demands.not_null |= column.not_null;
        demands.unique |=
            is_key || is_foreign || table.unique_keys.iter().any(|key| key.columns.contains(&column.name));
        demands.required |= is_key || is_foreign;
    }
    demands
}

fn hide(finding: &Finding, demands: &Demands<'_>, path: Option<&String>) -> Decision {
    let mask = choose(&finding.remedy, demands);
    let first_choice = match &finding.remedy {
        Remedy::Mask(mask) => Some(mask.name.as_str()),
        Remedy::For(category) => category.masks().first().map(|(name, _)| *name),
    };
    let chosen = mask.as_ref().map(|mask| mask.name.as_str());
    let mut reason = finding.reason.clone();
    let overruled = chosen != first_choice && path.is_none();
    if overruled {
        let what = if demands.unique { "a unique column of this type and length" } else { "this column" };
        reason += &match first_choice {
            Some(name) => format!("; `{name}` does not fit {what}"),
            None => "; a key cannot be omitted".to_owned(),
        };
    }
    Decision {
        review: finding.certainty >= Certainty::Unsure || overruled && finding.certainty == Certainty::Told,
        action: mask.map_or(Action::Omit, |mask| Action::Mask { mask, path: path.cloned() }),
        reason,
    }
}

/// Masks see what a path leads to as text.
fn hide_parts(parts: &BTreeMap<String, Finding>) -> Vec<Decision> {
    let text = ColumnType::named("text");
    let demands = Demands { types: vec![&text], not_null: true, unique: false, required: true };
    parts.iter().map(|(path, finding)| hide(finding, &demands, Some(path))).collect()
}
