//! Turns the verdicts on single columns into fates that keys and types allow.

use walmask_core::event::{Table, TableColumn};
use walmask_sdk::ColumnType;

use super::Purpose;
use super::category::Category;
use super::choice::{Demands, MaskChoice, Remedy, choose};
use super::evidence::{ColumnEvidence, TableEvidence};
use super::finding::{Certainty, Classification, Finding};
use super::groups::groups;
use super::joins::ColumnId;

/// One line of a rule.
#[derive(Clone)]
pub struct Decision {
    pub action: ProposedAction,
    pub reason: String,
    pub review: bool,
}

#[derive(Clone)]
pub enum ProposedAction {
    Keep,
    Omit,
    KeepPath(String),
    Mask {
        mask: MaskChoice,
        path: Option<String>,
    },
    /// An entry of `mask` in TOML, after one that the config has. Entries apply in the order of their `rank`.
    Copied {
        entry: String,
        rank: usize,
    },
}

/// The tables, and what is known of each.
pub struct Scan<'a> {
    pub tables: &'a [Table],
    pub samples: &'a [TableEvidence],
    pub classifications: &'a [Vec<Classification>],
    pub purpose: Purpose,
}

/// A column, with all that is known of it.
#[derive(Clone, Copy)]
struct Member<'a> {
    id: ColumnId,
    table: &'a Table,
    column: &'a TableColumn,
    seen: &'a ColumnEvidence,
    classification: &'a Classification,
    purpose: Purpose,
}

impl<'a> Scan<'a> {
    /// For each table and column, its decisions: none if it is generated, and one for each path in JSON.
    pub fn decide(&self) -> Vec<Vec<Vec<Decision>>> {
        let mut decisions: Vec<_> =
            self.tables.iter().map(|table| vec![Vec::new(); table.columns.len()]).collect();
        for group in groups(self.tables, self.samples, self.classifications) {
            let members: Vec<_> = group.members.iter().map(|&id| self.member(id)).collect();
            let shared = shared_decision(&members, group.joined);
            for member in members {
                decisions[member.id.0][member.id.1] = match &shared {
                    Some((_, Decision { action: ProposedAction::Keep, .. }))
                        if member.classification.keeps() =>
                    {
                        member.alone()
                    }
                    Some((origin, decision)) if origin.id == member.id => vec![decision.clone()],
                    Some((origin, decision)) => {
                        let origin = origin.table.name.column(&origin.column.name);
                        vec![Decision {
                            reason: format!("must match {origin}: {}", decision.reason),
                            ..decision.clone()
                        }]
                    }
                    None => member.alone(),
                };
            }
        }
        for (table, view) in self.tables.iter().enumerate() {
            for (place, column) in view.columns.iter().enumerate() {
                if let Some(inherited) = self.inherited(&decisions, (table, place), view, column) {
                    decisions[table][place] = inherited;
                }
            }
        }
        decisions
    }

    /// A view's column that shows a hidden one is hidden alike, and one that is or may be computed from it is not kept.
    fn inherited(
        &self,
        decisions: &[Vec<Vec<Decision>>],
        (table, place): ColumnId,
        view: &Table,
        column: &TableColumn,
    ) -> Option<Vec<Decision>> {
        let is_kept = |lines: &[Decision]| matches!(lines, [Decision { action: ProposedAction::Keep, .. }]);
        let omitted = |reason: String| {
            let omitted = Decision { action: ProposedAction::Omit, reason, review: true };
            is_kept(&decisions[table][place]).then(|| vec![omitted])
        };
        let found = view.derivation.origins_of(column.number).find_map(|origin| {
            let (base, lines) = self.tables.iter().zip(decisions).find(|(it, _)| it.oid == origin.base)?;
            let (hidden, lines) =
                base.columns.iter().zip(lines).find(|(it, _)| it.name == origin.base_column)?;
            (!is_kept(lines)).then_some((origin, base, hidden, lines))
        });
        let Some((origin, base, hidden, lines)) = found else {
            let is_opaque = view.derivation.opaque.contains(&column.number);
            return omitted("may be made of any column of any table".to_owned()).filter(|_| is_opaque);
        };
        let name = base.name.column(&hidden.name);
        if origin.is_direct && hidden.data_type == column.data_type && !lines.is_empty() {
            let alike =
                |it: &Decision| Decision { reason: format!("shows {name}: {}", it.reason), ..it.clone() };
            return Some(lines.iter().map(alike).collect());
        }
        omitted(format!("made of {name}"))
    }

    fn member(&self, id @ (table, column): ColumnId) -> Member<'a> {
        Member {
            id,
            table: &self.tables[table],
            column: &self.tables[table].columns[column],
            seen: &self.samples[table].columns[column],
            classification: &self.classifications[table][column],
            purpose: self.purpose,
        }
    }
}

/// The column whose verdict binds the others, and what it comes to.
fn shared_decision<'a>(members: &[Member<'a>], joined: bool) -> Option<(Member<'a>, Decision)> {
    let demands = demands(members, joined);
    let in_part = Finding::new(Certainty::Unsure, Category::FreeText, "JSON in a key cannot leave in part");
    let findings = members.iter().filter_map(|member| match member.classification {
        Classification::Hide(finding) => Some((*member, finding)),
        Classification::InParts(_) if demands.unique => Some((*member, &in_part)),
        _ => None,
    });
    let (origin, finding) = findings.min_by_key(|&(_, finding)| finding.rank())?;
    if finding.certainty >= Certainty::Precaution {
        if !joined {
            return None;
        }
        let speaks_for_all = |kept: &&Member<'_>| {
            kept.classification.keeps()
                && members.iter().all(|it| it.classification.keeps() || it.holds_no_more_than(kept))
        };
        if let Some(kept) = members.iter().find(speaks_for_all) {
            return kept.alone().pop().map(|decision| (*kept, decision));
        }
    }
    Some((origin, hide(finding, &demands, origin.purpose)))
}

impl Member<'_> {
    fn is_foreign(&self) -> bool {
        self.table.foreign_keys.iter().any(|key| key.columns.contains(&self.column.name))
    }

    /// Whether what shows `other`, which it joins, to be harmless shows the same of it.
    fn holds_no_more_than(&self, other: &Self) -> bool {
        let (own, others) = (&self.seen.values.tally, &other.seen.values.tally);
        self.is_foreign() || own.values == 0 || own.is_mostly_in(others)
    }

    fn alone(&self) -> Vec<Decision> {
        let whole = |finding: &Finding| vec![hide(finding, &demands(&[*self], false), self.purpose)];
        match self.classification {
            Classification::Keep(reason) | Classification::KeepAsTold(reason) => {
                vec![Decision { action: ProposedAction::Keep, reason: reason.clone(), review: false }]
            }
            Classification::Hide(finding) => whole(finding),
            Classification::InParts(parts) => {
                let lines: Vec<_> =
                    parts.iter().filter_map(|(path, classification)| part(path, classification)).collect();
                let reason = "JSON with nothing in it that is evidently harmless";
                if lines.is_empty() {
                    whole(&Finding::new(Certainty::Precaution, Category::FreeText, reason))
                } else {
                    lines
                }
            }
        }
    }
}

/// What has neither a reason to be kept nor a mask that suits it gets no path, and so stays in.
fn part(path: &str, classification: &Classification) -> Option<Decision> {
    let finding = match classification {
        Classification::Keep(reason) | Classification::KeepAsTold(reason) => {
            return Some(Decision {
                action: ProposedAction::KeepPath(path.to_owned()),
                reason: reason.clone(),
                review: false,
            });
        }
        Classification::Hide(finding) if finding.certainty < Certainty::Precaution => finding,
        _ => return None,
    };
    // Masks see what a path leads to as text.
    let text = ColumnType::named("text");
    let decision = hide(
        finding,
        &Demands { types: vec![&text], not_null: true, ..Demands::default() },
        Purpose::Analysis,
    );
    match decision.action {
        ProposedAction::Mask { mask, .. }
            if mask.name != "redact" || finding.certainty == Certainty::Told =>
        {
            Some(Decision { action: ProposedAction::Mask { mask, path: Some(path.to_owned()) }, ..decision })
        }
        _ => None,
    }
}

fn demands<'a>(members: &[Member<'a>], joined: bool) -> Demands<'a> {
    let mut demands = Demands { unique: joined, required: joined, ..Demands::default() };
    for member @ &Member { table, column, seen, .. } in members {
        let is_key = table.key().contains(&column.name) || member.is_foreign();
        if !demands.types.contains(&&column.data_type.scalar) {
            demands.types.push(&column.data_type.scalar);
        }
        let is_alike =
            |it: &&TableColumn| it.data_type == column.data_type && it.collation == column.collation;
        if joined && !demands.joined.iter().any(is_alike) {
            demands.joined.push(column);
        }
        // NULL could bring a row under `where deleted is null`.
        demands.not_null |= column.not_null || seen.declared.in_unique_condition;
        demands.unique |= is_key || table.unique_keys.iter().any(|key| key.columns.contains(&column.name));
        demands.required |= is_key;
        demands.checks.push_str(&seen.checks);
    }
    demands
}

fn hide(finding: &Finding, demands: &Demands<'_>, purpose: Purpose) -> Decision {
    // The user's own `omit` holds for a replica too.
    let purpose = if finding.certainty == Certainty::Told { Purpose::Analysis } else { purpose };
    let mask = choose(&finding.remedy, demands, purpose);
    if purpose == Purpose::Replica {
        let lack =
            if mask.is_none() { "; no mask gives a value that fits it, so it stays empty" } else { "" };
        return Decision {
            review: finding.certainty >= Certainty::Unsure || mask.is_none(),
            action: mask.map_or(ProposedAction::Omit, |mask| ProposedAction::Mask { mask, path: None }),
            reason: format!("{}{lack}", finding.reason),
        };
    }
    let first_choice = match &finding.remedy {
        Remedy::Mask(mask) => Some(mask.name.as_str()),
        Remedy::For(category) => category.masks().first().map(|(name, _)| *name),
    };
    let chosen = mask.as_ref().map(|mask| mask.name.as_str());
    let mut reason = finding.reason.clone();
    let overruled = chosen != first_choice;
    if overruled {
        let what = match demands {
            _ if !demands.joined.is_empty() => "a join of these columns",
            Demands { unique: true, .. } => "a unique column of this type and length",
            _ => "this column",
        };
        reason += &match first_choice {
            Some(name) => format!("; `{name}` does not fit {what}"),
            None => "; a key cannot be omitted".to_owned(),
        };
    }
    Decision {
        review: finding.certainty >= Certainty::Unsure || overruled && finding.certainty == Certainty::Told,
        action: mask.map_or(ProposedAction::Omit, |mask| ProposedAction::Mask { mask, path: None }),
        reason,
    }
}
