//! What each column with no rule could get, best first. The review then says which of these works.

use std::collections::{HashMap, VecDeque};

use walmask_core::diagnostic::Diagnostic;
use walmask_core::event::{Table, TableColumn};

use super::gaps::{ColumnGap, TableGaps};
use super::treatment::{Copier, Treatment};
use crate::discover::choice::{MaskChoice, Remedy};
use crate::discover::decision::{Decision, Scan};
use crate::discover::evidence::TableEvidence;
use crate::discover::finding::{Certainty, Classification, Finding};
use crate::discover::groups::{connect, foreign_keys, groups};
use crate::discover::joins::{ColumnId, References, is_unique};
use crate::discover::{Category, Purpose};

/// Columns that need a rule and that foreign keys tie together, so that they get the same one.
pub struct Choice {
    pub members: Vec<ColumnId>,
    /// Never empty. The first is the present one.
    candidates: VecDeque<Candidate>,
}

struct Candidate {
    /// Parallel to the members.
    decisions: Vec<Vec<Decision>>,
    /// Whether it rests on a join that was only inferred, and so is not worth a warning.
    is_guess: bool,
}

impl Choice {
    pub fn decisions(&self) -> impl Iterator<Item = (ColumnId, &Vec<Decision>)> {
        self.members.iter().copied().zip(self.candidates.iter().take(1).flat_map(|it| &it.decisions))
    }

    /// Moves on to the next candidate if these problems rule out the present one, and says whether it did.
    pub fn reconsider(&mut self, problems: &[&Diagnostic]) -> bool {
        let is_guess = self.candidates.front().is_some_and(|it| it.is_guess);
        let moves_on = self.candidates.len() > 1 && problems.iter().any(|it| is_guess || it.is_error());
        if moves_on {
            self.candidates.pop_front();
        }
        moves_on
    }
}

/// `gaps`, `samples` and `classifications` are parallel to `tables`.
pub fn choices(
    tables: &[Table],
    gaps: &[TableGaps<'_>],
    (samples, mut classifications): (&[TableEvidence], Vec<Vec<Classification>>),
    copier: Copier<'_>,
    purpose: Purpose,
) -> Vec<Choice> {
    let all = gaps
        .iter()
        .enumerate()
        .flat_map(|(table, it)| (0..it.columns.len()).map(move |column| (table, column)));
    let gap = |(table, column): ColumnId| &gaps[table].columns[column];
    let doubts = all.clone().filter(|&id| gap(id).needs_rule());
    let doubts = doubts
        .filter_map(|id @ (table, column)| Some((id, doubt(&classifications[table][column])?)))
        .collect();
    all.clone()
        .for_each(|id @ (table, column)| defer_to_config(&mut classifications[table][column], gap(id)));

    let joined = groups(tables, samples, &classifications);
    let chooser = Chooser {
        scanned: Scan { tables, samples, classifications: &classifications, purpose }.decide(),
        foreign_keys: foreign_keys(tables, &References::new(tables)),
        joined: joined
            .iter()
            .flat_map(|group| group.members.iter().map(|&id| (id, &group.members[..])))
            .collect(),
        classifications: &classifications,
        tables,
        gaps,
        doubts,
        copier,
    };
    let carried = all.clone().filter_map(|id| match gap(id) {
        ColumnGap::Carried(treatment, reason) => Some(Choice {
            members: vec![id],
            candidates: [chooser.giving(treatment, &[id], reason, false)].into(),
        }),
        _ => None,
    });
    let open = all.clone().filter(|&id| matches!(gap(id), ColumnGap::Open { .. })).collect();
    let tied = connect(open, &chooser.foreign_keys, &[]).into_iter();
    carried.chain(tied.map(|group| chooser.open(group.members))).collect()
}

/// The sign of personal data in a column, if it shows one.
fn doubt(classification: &Classification) -> Option<String> {
    match classification {
        Classification::Hide(finding) if finding.certainty < Certainty::Precaution => {
            Some(finding.reason.clone())
        }
        _ => None,
    }
}

/// What the config says of a column outweighs the scan, also for the columns that join it.
fn defer_to_config(classification: &mut Classification, gap: &ColumnGap<'_>) {
    let hide = |category, reason| Classification::Hide(Finding::new(Certainty::Unsure, category, reason));
    *classification = match (gap.treatment(), gap) {
        (Some(Treatment::Keep), _) => Classification::Keep("the config keeps it".to_owned()),
        _ if doubt(classification).is_some() => return,
        (Some(_), _) => hide(Category::Identifier, "the config hides it"),
        (None, ColumnGap::Open { was_hidden: true }) => {
            hide(Category::FreeText, "it has values that were hidden")
        }
        _ => return,
    };
}

struct Chooser<'a> {
    tables: &'a [Table],
    gaps: &'a [TableGaps<'a>],
    classifications: &'a [Vec<Classification>],
    scanned: Vec<Vec<Vec<Decision>>>,
    foreign_keys: Vec<[ColumnId; 2]>,
    /// For each column, all that it joins or shares by inheritance.
    joined: HashMap<ColumnId, &'a [ColumnId]>,
    doubts: HashMap<ColumnId, String>,
    copier: Copier<'a>,
}

impl<'a> Chooser<'a> {
    fn column(&self, (table, column): ColumnId) -> (&'a Table, &'a TableColumn) {
        (&self.tables[table], &self.tables[table].columns[column])
    }

    fn name(&self, id: ColumnId) -> String {
        let (table, column) = self.column(id);
        table.name.column(&column.name)
    }

    fn gap(&self, (table, column): ColumnId) -> &'a ColumnGap<'a> {
        &self.gaps[table].columns[column]
    }

    fn open(&self, members: Vec<ColumnId>) -> Choice {
        let is_key =
            members.iter().map(|&id| self.column(id)).any(|(table, it)| table.key().contains(&it.name));
        let was_hidden =
            members.iter().any(|&id| matches!(self.gap(id), ColumnGap::Open { was_hidden: true }));
        let ends = self.other_ends(&members);
        let usable = ends.iter().find(|(_, treatment)| match treatment {
            Treatment::Omit => !is_key,
            Treatment::Mask(masking) => !masking.is_conditional() && self.copier.stands_alone(masking),
            Treatment::Keep => !was_hidden,
        });
        let mut candidates = VecDeque::new();
        if let Some(&(end, treatment)) = usable {
            let reason = format!("must match {}, by a foreign key", self.name(end));
            candidates.push_back(self.giving(treatment, &members, &reason, false));
        } else {
            candidates.extend(self.by_inferred_join(&members));
            let decisions =
                members.iter().map(|&(table, column)| self.scanned[table][column].clone()).collect();
            candidates.push_back(Candidate { decisions, is_guess: false });
        }
        // A hash that is too long for a new column is for the user to mend.
        let is_password = members.iter().any(|&(table, column)| {
            matches!(&self.classifications[table][column], Classification::Hide(it) if it.remedy == Remedy::Mask(MaskChoice::password()))
        });
        if !is_key && !is_password {
            let reason = match ends.first() {
                Some(&(end, _)) => {
                    format!("it cannot be masked like {}, which it must match", self.name(end))
                }
                None => "no mask fits it".to_owned(),
            };
            candidates.push_back(self.giving(&Treatment::Omit, &members, &reason, true));
        }
        Choice { members, candidates }
    }

    /// The columns at the other end of their foreign keys whose fate is settled, the strictest first.
    fn other_ends(&self, members: &[ColumnId]) -> Vec<(ColumnId, &'a Treatment<'a>)> {
        let touching = self.foreign_keys.iter().filter(|pair| pair.iter().any(|end| members.contains(end)));
        let mut ends: Vec<_> =
            touching.flatten().filter_map(|&id| Some((id, self.gap(id).treatment()?))).collect();
        ends.sort_by_key(|(_, treatment)| match treatment {
            Treatment::Omit => 0,
            Treatment::Mask(_) => 1,
            Treatment::Keep => 2,
        });
        ends
    }

    /// Follows the settled column that they seem to join, a key before any other. A guess alone keeps nothing.
    fn by_inferred_join(&self, members: &[ColumnId]) -> Option<Candidate> {
        let joined = self.joined.get(members.first()?)?;
        let settled = joined.iter().filter_map(|&id| Some((id, self.gap(id).treatment()?)));
        let (model, treatment) = settled.min_by_key(|&(id, treatment)| {
            let (table, column) = self.column(id);
            (!is_unique(table, column), matches!(treatment, Treatment::Keep))
        })?;
        let applies = match treatment {
            Treatment::Keep => {
                members.iter().all(|&(table, column)| self.classifications[table][column].keeps())
            }
            Treatment::Mask(masking) => masking.is_plain() && self.copier.stands_alone(masking),
            Treatment::Omit => false,
        };
        let reason = format!("as for {}, which it seems to join", self.name(model));
        applies.then(|| Candidate { is_guess: true, ..self.giving(treatment, members, &reason, false) })
    }

    fn giving(
        &self,
        treatment: &Treatment<'_>,
        members: &[ColumnId],
        reason: &str,
        review: bool,
    ) -> Candidate {
        let decide = |&id: &ColumnId| {
            let (table, column) = self.column(id);
            let doubt = self.doubts.get(&id).filter(|_| matches!(treatment, Treatment::Keep));
            let reason = doubt.map_or_else(|| reason.to_owned(), |doubt| format!("{reason}; but {doubt}"));
            self.copier.decisions(treatment, (table, &column.name), &reason, review || doubt.is_some())
        };
        Candidate { decisions: members.iter().map(decide).collect(), is_guess: false }
    }
}
