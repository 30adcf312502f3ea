//! What one sink is to get of each table, given what it holds.

use super::CopyOptions;
use super::bookmark::{Reached, basis, outdated};
use super::plan::PlannedTable;
use crate::config::{CopyMode, SinkKind, SinkSettings};
use crate::diagnostic::{Code, Diagnostic};
use crate::event::TableName;
use crate::mask::Keyring;
use crate::preflight::null_comparisons::{UNDO, changed_meanings};
use crate::sink::{Basis, Bookmark, Holdings, Treatment};
use crate::source::increment::Increment;

pub struct Need {
    pub treatment: Treatment,
    /// Where it continues from.
    pub reached: Option<Reached>,
    pub basis: Basis,
}

pub struct Chooser<'a> {
    pub sink: &'a SinkSettings,
    pub holdings: Holdings,
    pub mode: CopyMode,
    pub options: CopyOptions,
    pub keyring: &'a Keyring,
    pub database: &'a str,
}

impl Chooser<'_> {
    pub fn choose(&self, planned: &PlannedTable, problems: &mut Vec<Diagnostic>) -> Need {
        let (name, basis) = (&planned.table.name, basis(self.database, planned, self.sink, self.keyring));
        let fresh = |treatment| Need { treatment, reached: None, basis: basis.clone() };
        if !self.holdings.filled.contains(name) {
            return fresh(Treatment::Fill);
        }
        let bookmark = self.holdings.ledger.bookmarks.get(&name.to_string()).filter(|_| !self.options.full);
        if let Some((increment, bookmark)) = planned.increment.as_ref().zip(bookmark) {
            let about = |why: &str| format!("the high mark of {name} in sink {} {why}", self.sink.name);
            let warning = |why: &str, remedy| {
                Diagnostic::warning(Code::IncrementalUnfit, about(why), remedy).in_table(name)
            };
            match self.open(bookmark, increment, planned, &basis) {
                Ok(reached) => {
                    // A restored or upgraded database is another one too, and its marks still hold.
                    let remedy =
                        "unless this one descends from it, copy afresh with mode = \"replace\" and --full";
                    let has_moved = bookmark.basis.database != basis.database;
                    problems.extend(has_moved.then(|| warning("was set in another database", remedy)));
                    return Need { reached: Some(reached), ..fresh(Treatment::Continue) };
                }
                Err((why, _)) if self.mode == CopyMode::Replace => {
                    problems.push(warning(&why, "nothing to do: the table is copied afresh"));
                }
                Err((why, remedy)) => {
                    problems
                        .push(Diagnostic::error(Code::IncrementalUnfit, about(&why), remedy).in_table(name));
                    return fresh(Treatment::Fill);
                }
            }
        }
        match self.mode {
            _ if matches!(self.sink.kind, SinkKind::StandardOutput(_)) => fresh(Treatment::Fill),
            CopyMode::Append => fresh(Treatment::Append),
            CopyMode::Replace => {
                problems.extend(self.sink.kafka().map(|_| self.cannot_replace()));
                fresh(Treatment::Replace)
            }
            CopyMode::Fail => {
                problems.push(self.not_empty(name));
                fresh(Treatment::Fill)
            }
        }
    }

    /// # Errors
    /// With what completes "the high mark …", and the remedy.
    fn open(
        &self,
        bookmark: &Bookmark,
        increment: &Increment,
        planned: &PlannedTable,
        basis: &Basis,
    ) -> Result<Reached, (String, String)> {
        let reached = Reached::open(bookmark, increment, basis, self.keyring).map_err(|why| {
            let remedy = "undo that change, empty the sink, or copy afresh with mode = \"replace\"";
            (why.to_owned(), remedy.to_owned())
        })?;
        let why = outdated(&bookmark.basis, basis, &planned.masker, self.keyring)
            .or_else(|| compared_null_as_a_value(bookmark, planned));
        why.filter(|_| !self.options.accept_change).map_or(Ok(reached), Err)
    }

    fn not_empty(&self, table: &TableName) -> Diagnostic {
        let message = format!("sink {} already has rows of {table}", self.sink.name);
        let remedy = "set mode = \"replace\" or \"append\" under [copy], or give it an empty place";
        Diagnostic::error(Code::TargetNotEmpty, message, remedy).in_table(table)
    }

    fn cannot_replace(&self) -> Diagnostic {
        let message =
            format!("sink {} cannot take messages back, so a row that was deleted stays", self.sink.name);
        Diagnostic::warning(
            Code::TargetNotEmpty,
            message,
            "have consumers act on truncate events, or use new topics",
        )
    }
}

/// Like [`outdated`], for a mark of 0.1.0, which has no coverage. The state tells the same, but a copy may keep none.
fn compared_null_as_a_value(bookmark: &Bookmark, planned: &PlannedTable) -> Option<(String, String)> {
    let (what, _) = changed_meanings(&planned.masker.plan).pop().filter(|_| bookmark.coverage.is_none())?;
    Some((
        format!("was set before the upgrade, since which a comparison with NULL is unknown, so {what}"),
        format!("copy afresh with mode = \"replace\"; or {UNDO}"),
    ))
}
