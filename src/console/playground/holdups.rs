//! The tables and columns that are held back, and whether the edited rules would let them flow.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde::Serialize;
use walmask_core::event::Oid;
use walmask_core::policy::{AcceptedSchema, TableRecord, TableStatus};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Holdup {
    pub table: String,
    column: Option<String>,
    state: State,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
enum State {
    Suspended,
    LeftOut,
    Withheld,
}

/// What a reload with the edited rules does to a holdup, from the worst to the best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outlook {
    Stays,
    /// A row or a sink caused it, and the playground sees neither.
    Retried,
    EndsAfterResync,
    Ends,
}

#[derive(Serialize)]
pub struct Forecast {
    #[serde(flatten)]
    pub holdup: Holdup,
    pub outlook: Outlook,
}

/// Where sinks differ, it has the worst outlook.
#[derive(Default)]
pub struct Holdups(BTreeMap<Holdup, Outlook>);

impl Holdups {
    /// Adds those of one audience. `misfits` are the tables that its running rules do not fit.
    pub fn compare(&mut self, before: &AcceptedSchema, after: &AcceptedSchema, misfits: &HashSet<Oid>) {
        let remaining: BTreeSet<_> = after.tables.iter().flat_map(holdups_of).collect();
        let held_tables: HashSet<_> =
            remaining.iter().filter(|it| it.column.is_none()).map(|it| &it.table).collect();
        for record in &before.tables {
            for holdup in holdups_of(record).into_iter().filter(|it| !held_tables.contains(&it.table)) {
                let outlook = match holdup.state {
                    State::Suspended if record.awaits_word() => Outlook::EndsAfterResync,
                    State::Suspended if !misfits.contains(&record.oid) => Outlook::Retried,
                    _ => Outlook::Ends,
                };
                self.note(holdup, outlook);
            }
        }
        remaining.into_iter().for_each(|holdup| self.note(holdup, Outlook::Stays));
    }

    fn note(&mut self, holdup: Holdup, outlook: Outlook) {
        self.0.entry(holdup).and_modify(|known| *known = outlook.min(*known)).or_insert(outlook);
    }

    /// Those that the edits end come first.
    pub fn forecasts(self) -> Vec<Forecast> {
        let mut all: Vec<_> =
            self.0.into_iter().map(|(holdup, outlook)| Forecast { holdup, outlook }).collect();
        all.sort_by_key(|it| std::cmp::Reverse(it.outlook));
        all
    }
}

fn holdups_of(record: &TableRecord) -> Vec<Holdup> {
    let holdup = |state, column| Holdup { table: record.name.to_string(), column, state };
    match record.status {
        TableStatus::Waiting(_) => vec![holdup(State::LeftOut, None)],
        _ if !record.suspensions().is_empty() => vec![holdup(State::Suspended, None)],
        _ => record.withheld_columns().map(|column| holdup(State::Withheld, column.name.clone())).collect(),
    }
}
