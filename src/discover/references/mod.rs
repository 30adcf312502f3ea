//! Suggests `[[references]]` for the columns that refer to a table without a foreign key.
//!
//! Names and shared values give the guesses, and a lookup of sampled values confirms or refutes each.

mod lookup;
mod polymorphic;

use std::collections::BTreeMap;

use lookup::Hits;
use walmask_core::diagnostic::Result;
use walmask_core::event::{Table, TableColumn};
use walmask_core::policy::subset::Folding;
use walmask_postgres::Sql;

use super::decision::{Decision, ProposedAction};
use super::evidence::TableEvidence;
use super::joins::{ColumnId, References, is_unique, undeclared};
use super::names;

pub struct Suggestion {
    pub from: ColumnId,
    /// `None` where there is only the note.
    pub to: Option<ColumnId>,
    pub when: Option<String>,
    pub note: String,
    /// Whether `check` would take it. If not, it is written as a comment.
    pub is_usable: bool,
}

#[derive(Clone, Copy)]
struct Guess {
    to: ColumnId,
    /// Whether its name alone is reason enough.
    is_named: bool,
    /// Whether the masks were chosen with this join in mind.
    is_fitted: bool,
}

struct Suggester<'a> {
    sql: &'a Sql,
    tables: &'a [Table],
    samples: &'a [TableEvidence],
    decisions: &'a [Vec<Vec<Decision>>],
    references: References<'a>,
}

/// `samples` and `decisions` are parallel to `tables`.
pub async fn suggest(
    sql: &Sql,
    tables: &[Table],
    samples: &[TableEvidence],
    decisions: &[Vec<Vec<Decision>>],
) -> Result<Vec<Suggestion>> {
    let suggester = Suggester { sql, tables, samples, decisions, references: References::new(tables) };
    let (guesses, mut suggestions) = (suggester.guesses(), Vec::new());
    for (index, table) in tables.iter().enumerate() {
        for (position, column) in table.columns.iter().enumerate() {
            if column.generated || table.foreign_keys.iter().any(|key| key.columns.contains(&column.name)) {
                continue;
            }
            let (from, guess) = ((index, position), guesses.get(&(index, position)));
            match (suggester.polymorphic(from, guess.is_some()).await?, guess) {
                (Some(found), _) => suggestions.extend(found),
                (None, Some(&guess)) => suggestions.extend(suggester.confirm(from, guess, None).await?),
                (None, None) => {}
            }
        }
    }
    Ok(suggestions)
}

impl<'a> Suggester<'a> {
    fn column(&self, (table, column): ColumnId) -> (&'a Table, &'a TableColumn) {
        (&self.tables[table], &self.tables[table].columns[column])
    }

    fn is_key(&self, id: ColumnId) -> bool {
        let (table, column) = self.column(id);
        is_unique(table, column) && !column.generated
    }

    /// A table's primary key, if that is one column.
    fn key_of(&self, table: usize) -> Option<ColumnId> {
        let [name] = self.tables[table].key() else { return None };
        let position = self.tables[table].columns.iter().position(|it| it.name == *name)?;
        Some((table, position)).filter(|&id| self.is_key(id))
    }

    fn has_rows(&self, table: usize) -> bool {
        self.samples[table].rows != Some(0) && self.samples[table].failure.is_none()
    }

    /// The best for each column.
    fn guesses(&self) -> BTreeMap<ColumnId, Guess> {
        let joins = undeclared(self.tables, self.samples, &self.references);
        // Of two keys with the same values, nothing shows which refers to the other.
        let shared = joins.by_shared_values.into_iter().filter(|&[from, _]| !self.is_key(from));
        let shared = shared.map(|[from, to]| (from, Guess { to, is_named: false, is_fitted: true }));
        let parents = self.tables.iter().enumerate().filter_map(|(index, table)| {
            let parent = table.columns.iter().position(|it| names::split(&it.name) == ["parent", "id"])?;
            Some(((index, parent), Guess { to: self.key_of(index)?, is_named: true, is_fitted: false }))
        });
        let named = joins.by_table_name.into_iter();
        let named = named.map(|[from, to]| (from, Guess { to, is_named: true, is_fitted: true }));
        let mut guesses = BTreeMap::new();
        for (from, guess) in named.chain(parents).chain(shared) {
            if from != guess.to && self.is_key(guess.to) {
                guesses.entry(from).or_insert(guess);
            }
        }
        guesses
    }

    /// `only` is a column of the referring table, and the value that it has in the rows that are meant.
    async fn confirm(
        &self,
        from: ColumnId,
        guess: Guess,
        only: Option<(&TableColumn, &str)>,
    ) -> Result<Option<Suggestion>> {
        let (own, key) = (self.column(from), self.column(guess.to));
        if own.1.data_type.is_array() || key.1.data_type.is_array() {
            return Ok(None);
        }
        let are_comparable = Folding::between(own.1, key.1).is_some();
        let can_look = are_comparable && self.has_rows(from.0);
        let hits = if can_look { lookup::hits(self.sql, own, key, only).await? } else { Hits::default() };
        let counted = format!("{} of {} sampled values are there", hits.found, hits.values);
        // Without a foreign key, some rows outlive the row that they refer to.
        let mut note = match hits {
            Hits { values: 0, .. } if guess.is_named => "REVIEW: by its name alone".to_owned(),
            Hits { values: 0, .. } => return Ok(None),
            Hits { values, found } if found * 10 >= values * 9 => counted,
            Hits { values, found } if found * 2 >= values && guess.is_named => {
                format!("REVIEW: only {counted}")
            }
            _ => return Ok(None),
        };
        let obstacle = match are_comparable {
            true => (!self.are_masked_alike(from, guess)).then_some("; give both ends the same mask first"),
            false => Some("; but a subset cannot compare their types"),
        };
        note.extend(obstacle);
        let when = only.map(|(column, value)| polymorphic::condition(column, value));
        Ok(Some(Suggestion { from, to: Some(guess.to), when, note, is_usable: obstacle.is_none() }))
    }

    fn are_masked_alike(&self, from: ColumnId, Guess { to, is_fitted, .. }: Guess) -> bool {
        use ProposedAction::{Keep, Mask, Omit};
        let [own, key] = [from, to].map(|id| self.column(id).1);
        let [one, other] = [from, to].map(|(table, column)| match &self.decisions[table][column][..] {
            [only] => Some(&only.action),
            _ => None,
        });
        match one.zip(other) {
            Some((Omit, _) | (_, Omit) | (Keep, Keep)) => true,
            Some((Mask { mask, path: None }, Mask { mask: other, path: None })) => {
                let is_exact =
                    own.data_type == key.data_type && Folding::between(own, key) == Some(<_>::default());
                mask == other && mask.when.is_none() && (is_fitted || is_exact)
            }
            _ => false,
        }
    }
}
